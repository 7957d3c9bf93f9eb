"""Detectors that change whose history another detector compares an entity with."""

from dataclasses import replace

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Assessment, Detector, Explanation, Guard, Observations
from streamdetect.detectors.shared.sampled import SampleDetector
from streamdetect.stateful import State, stored

_MOST_MODELS = 1000
_ENOUGH = 200  # observations in an entity's own sample before its own model takes over


class AgainstPeers(Detector):
    """`against: peers`: runs a method with each entity's narrowest peer group in place of the entity.

    The entity has no history of its own, so behaviour that was wrong from its first day stands out.
    """

    inner: Detector = stored("inner", own_rows=True)

    def __init__(self, inner: Detector) -> None:
        self.layout, self.params, self.epoch = inner.layout, inner.params, inner.epoch
        self.inner, self.glitches = inner, inner.glitches

    def reserve(self, entities: int, groups: int) -> None:
        self.inner.reserve(groups + 1, groups)

    def refit(self) -> None:
        self.inner.refit()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        group = np.zeros(observations.size, np.int32)  # everyone
        for level in observations.peers.T:
            group = np.where(level >= 0, level + 1, group)
        wider = np.ascontiguousarray(observations.peers[:, :-1])
        found = self.inner.assess(observations._replace(entity=group, peers=wider), guard)
        return found._replace(explain=lambda row: found.explain(row)._replace(against_peers=True))


class PerEntity(Detector):
    """`per_entity`: a model for each entity, for a few entities that differ in shape and not just in level.

    The shared model scores an entity until its own sample is large enough, and every entity past the first thousand.
    """

    shared: SampleDetector = stored("shared")
    models: dict[int, SampleDetector] = stored("models")
    fitted_at: dict[int, int] = stored("fitted_at")  # how many observations each model had admitted at its latest fit

    def __init__(self, shared: SampleDetector) -> None:
        self.layout, self.params, self.epoch = shared.layout, shared.params, shared.epoch
        self.shared = shared
        self.models, self.fitted_at = {}, {}

    @property
    def bytes_per_entity(self) -> int:
        return self.shared.bytes_per_entity + 3 * (self.shared.sample.nbytes + self.shared.codes.nbytes)

    def restore(self, state: State) -> None:
        self.models = {}
        for entity in state["models"] if isinstance(state.get("models"), dict) else ():
            self._model(entity)
        super().restore(state)

    def parts(self) -> list[Detector]:
        return [self.shared]

    def forget(self, entities: Array) -> None:
        super().forget(entities)
        for entity in entities[entities < _MOST_MODELS].tolist():
            self.models.pop(entity, None)
            self.fitted_at.pop(entity, None)

    def entity_state(self, entity: int) -> State:
        own = self.models[entity].state() if entity in self.models else None
        return super().entity_state(entity) | {"own": own, "fitted_at": self.fitted_at.get(entity)}

    def restore_entity(self, entity: int, state: State) -> None:
        self.forget(np.array([entity]))
        super().restore_entity(entity, state)
        if state["own"] and entity < _MOST_MODELS:
            self._model(entity).restore(state["own"])
            if state["fitted_at"]:
                self.fitted_at[entity] = state["fitted_at"]

    def adopt(self, sample: Observations) -> bool:
        """The entity goes back to the shared model while it gathers a new sample."""
        self.forget(np.unique(sample.entity))
        return self.shared.adopt(sample)

    def begin_query(self, blank: int | None, action: int) -> None:
        self.models = {entity: model for entity, model in self.models.items() if entity != blank}
        self.fitted_at = {entity: count for entity, count in self.fitted_at.items() if entity != blank}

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
        alone = observations._replace(entity=np.zeros_like(observations.entity))  # each model has a single entity
        own: dict[int, tuple[Array, Assessment]] = {}
        for entity in np.unique(observations.entity[observations.entity < _MOST_MODELS]).tolist():
            rows = np.flatnonzero(observations.entity == entity)
            assessment = self._model(entity).assess(alone.take(rows), guard)
            if entity in self.fitted_at:
                raw_score[rows], statistic[rows] = assessment.raw_score, assessment.statistic
                own[entity] = rows, assessment

        def explain(row: int) -> Explanation:
            if found_alone := own.get(int(observations.entity[row])):
                return found_alone[1].explain(int(found_alone[0].searchsorted(row)))
            return shared.explain(row)

        return Assessment(raw_score, statistic, explain)

    def _model(self, entity: int) -> SampleDetector:
        if entity not in self.models:
            self.models[entity] = type(self.shared)(replace(self.layout, per_entity=False), self.params)
            self.models[entity].reserve(1, 0)
        return self.models[entity]
