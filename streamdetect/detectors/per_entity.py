"""A model of its own for each entity, for a few entities that differ in shape and not just in level."""

from dataclasses import replace

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Assessment, Detector, Explanation, Guard, Observations
from streamdetect.detectors.reference import Reference
from streamdetect.stateful import State

MOST_MODELS = 1000
_ENOUGH = 200  # observations in an entity's own sample before its own model takes over


class PerEntity(Detector):
    """The shared model judges an entity until it has enough of a sample, and every entity past `MOST_MODELS`."""

    def __init__(self, shared: Reference) -> None:
        self.layout, self.params, self.epoch = shared.layout, shared.params, shared.epoch
        self.shared = shared
        self.models: dict[int, Reference] = {}
        self.fitted_at: dict[int, int] = {}  # how many observations each model had admitted

    @property
    def bytes_per_entity(self) -> int:
        return self.shared.bytes_per_entity + 3 * (self.shared.sample.nbytes + self.shared.codes.nbytes)

    def state(self) -> State:
        models = {entity: model.state() for entity, model in self.models.items()}
        return {"shared": self.shared.state(), "models": models, "fitted_at": dict(self.fitted_at)}

    def restore(self, state: State) -> None:
        self.shared.restore(state["shared"])
        self.models, self.fitted_at = {}, dict(state["fitted_at"])
        for entity, stored in state["models"].items():
            self._model(entity).restore(stored)

    def reserve(self, entities: int, groups: int) -> None:
        self.shared.reserve(entities, groups)

    def forget(self, entities: Array) -> None:
        self.shared.forget(entities)
        for entity in entities[entities < MOST_MODELS].tolist():
            self.models.pop(entity, None)
            self.fitted_at.pop(entity, None)

    def entity_tables(self) -> list[Array]:
        return self.shared.entity_tables()

    def entity_state(self, entity: int) -> State:
        own = self.models[entity].state() if entity in self.models else None
        return super().entity_state(entity) | {"own": own, "fitted_at": self.fitted_at.get(entity)}

    def restore_entity(self, entity: int, state: State) -> None:
        self.forget(np.array([entity]))
        super().restore_entity(entity, state)
        if state["own"] and entity < MOST_MODELS:
            self._model(entity).restore(state["own"])
            if state["fitted_at"]:
                self.fitted_at[entity] = state["fitted_at"]

    def adopt(self, shadow: Observations) -> bool:
        """The entity goes back to the shared model while it gathers a new sample."""
        self.forget(shadow.entity[:1])
        return self.shared.adopt(shadow)

    def refit(self) -> None:
        self.shared.refit()
        for entity, model in self.models.items():
            before = self.fitted_at.get(entity, 0)
            if model.admitted >= max(_ENOUGH, before + min(before // 4, self.epoch)):
                model.refit()
                self.fitted_at[entity] = model.admitted

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        shared = self.shared.assess(observations, guard)
        raw_score, statistic = shared.raw_score.copy(), shared.statistic.copy()
        alone = observations._replace(entity=np.zeros_like(observations.entity))  # each is its own model's only one
        own: dict[int, tuple[Array, Assessment]] = {}
        for entity in np.unique(observations.entity[observations.entity < MOST_MODELS]).tolist():
            rows = np.flatnonzero(observations.entity == entity)
            assessment = self._model(entity).assess(alone.take(rows), guard)
            if entity in self.fitted_at:
                raw_score[rows], statistic[rows], own[entity] = (
                    assessment.raw_score,
                    assessment.statistic,
                    (rows, assessment),
                )

        def explain(row: int) -> Explanation:
            if judged := own.get(int(observations.entity[row])):
                return judged[1].explain(int(judged[0].searchsorted(row)))
            return shared.explain(row)

        return Assessment(raw_score, statistic, explain)

    def _model(self, entity: int) -> Reference:
        if entity not in self.models:
            self.models[entity] = type(self.shared)(replace(self.layout, per_entity=False), self.params)
            self.models[entity].reserve(1, 0)
        return self.models[entity]
