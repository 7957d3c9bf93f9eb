"""The mechanism behind every method that is fitted to a sample of normal observations."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from streamdetect.arrays import Array, reservoir_slots
from streamdetect.compiled import kernel
from streamdetect.detectors.blurred import GAPPED, Blurred
from streamdetect.detectors.contract import (
    LEARN,
    TRUST,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.fitted import Fitted, Model
from streamdetect.detectors.one_hot import OneHot
from streamdetect.detectors.sparse import SparseCounts
from streamdetect.stateful import State

_LEAST_ENTITY_GUARD = 5.0
_DRIFT_PACE = 1 / 256  # which follows a drift of up to one standard deviation in about 200 observations
_USUAL_ODDNESS = 1.0
# Just under the default `refit_every` over `memory`: it spares only refits more frequent than the default's.
SLIGHT_PATIENCE = 0.075


class ReferenceParameters(Parameters, frozen=True):
    sample: Annotated[int, msgspec.Meta(ge=32, le=100_000)] = 1024
    memory: Annotated[int, msgspec.Meta(ge=32)] = 50_000
    refit_every: Annotated[int, msgspec.Meta(ge=32, le=131_072)] = 4096
    per_entity: bool = False


class Reference(Detector):
    """Keeps the sample, scales it, fills gaps, refits, guards, explains and saves. A method supplies only `fit`.

    Under `by`, one model serves all entities, on values standardised by each entity's baseline.
    """

    parameters = ReferenceParameters
    patience = 0.0  # the share of the sample that must be new for a refit to be worth its cost, unless there is drift
    blurs_from = GAPPED
    saved: ClassVar[tuple[str, ...]] = ("sample", "codes", "admitted", "drift", "fitted_at", "fitted_on", "baselines")

    def __init__(self, layout: Layout, params: ReferenceParameters) -> None:
        super().__init__(layout, params)
        self.epoch = params.refit_every
        standardised = layout.per_entity and layout.numbers
        self.baselines = Blurred(layout, self.blurs_from) if standardised else None
        self.sample = np.zeros((params.sample, layout.numbers))
        self.codes = np.zeros((params.sample, layout.categories), np.uint64)
        self.admitted = 0
        self.drift = 0.0
        self.fitted_at = 0  # `admitted` at the latest fit
        self.fitted_on: list[Array] = []  # the sample and its codes, as they were at the latest fit
        self._fitted: Fitted | None = None
        self._sparse: SparseCounts | None = None

    @abstractmethod
    def fit(self, sample: Array) -> Model:
        """Fit to scaled points without gaps. The same sample must give the same model: only the sample is saved."""

    def fit_score(self, values: Array, codes: Array) -> Array:
        """On the values as they are, unscaled, as the textbook has it."""
        points = OneHot(codes).append(np.ascontiguousarray(values, np.float64), codes)
        return self.fit(points).score_sample(points)[1]

    def fitted(self, sample: Array, codes: Array) -> Fitted:
        """For a method that needs the sample unscaled, with its gaps."""
        return Fitted(self.layout, self.fit, sample, codes)

    def entity_tables(self) -> list[Array]:
        return self.baselines.entity_tables() if self.baselines else []

    def reserve(self, entities: int, groups: int) -> None:
        if self.baselines:
            self.baselines.reserve(entities, groups)

    def adopt(self, shadow: Observations) -> bool:
        self.forget(shadow.entity[:1])
        return self.baselines.adopt(shadow) if self.baselines else False

    def restore(self, state: State) -> None:
        super().restore(state)
        self._fit()

    def refit(self) -> None:
        if self.baselines:
            self.baselines.refit()
        fresh = self.admitted - self.fitted_at
        if fresh < self.patience * min(self.fitted_at, self.params.memory) and self.drift <= _USUAL_ODDNESS:
            return
        if self.admitted >= min(self.params.sample, 3 * self.layout.numbers + 16):
            self.fitted_at = self.admitted
            self.fitted_on = [self.sample[: self.admitted].copy(), self.codes[: self.admitted].copy()]
            self._fit()

    def _fit(self) -> None:
        self._fitted = self.fitted(*self.fitted_on) if self.fitted_on else None
        self._sparse = SparseCounts(*self.fitted_on) if self.fitted_on and not self.baselines else None

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        fitted, entity_view = self._fitted, None
        if self.baselines:
            reach = max(_LEAST_ENTITY_GUARD, 1.4 * fitted.reach if fitted else 0.0)
            entity_view, standardised = self.baselines.standardise(observations, Guard(-reach, reach))
            observations = observations._replace(values=standardised)
        points, codes, partial = observations.values, observations.codes, observations.partial
        raw_score, statistic = fitted.assess(points, codes, partial) if fitted else np.full((2, len(points)), np.nan)
        if fitted and self._sparse:
            self._sparse.temper(
                points, raw_score, lambda rows, other: fitted.assess(other, codes[rows], partial[rows])[0]
            )

        def explain(row: int) -> Explanation:
            assert fitted
            return fitted.explain(points[row], codes[row], partial[row])

        found = self.reconsider(observations, Assessment(raw_score, statistic, explain), guard)
        self._admit(points, codes, np.flatnonzero(self._admissible(observations, found.raw_score, guard)))
        if not entity_view:
            return found

        def explain_for_entity(row: int) -> Explanation:
            explanation = found.explain(row)
            return entity_view.explain(row)._replace(weight=explanation.weight, remark=explanation.remark)

        return found._replace(explain=explain_for_entity, youth=entity_view.youth)

    def reconsider(self, observations: Observations, alone: Assessment, guard: Guard) -> Assessment:
        """A method may add what the order of observations shows to what each shows alone."""
        return alone

    def _admissible(self, observations: Observations, raw_score: Array, guard: Guard) -> Array:
        passed, values = np.empty(observations.size, np.bool_), observations.values
        pace = 0.0 if self.baselines else _DRIFT_PACE  # an entity's baseline follows its own drift
        self.drift = _pass_guard(raw_score, observations.action, guard.high, pace, self.drift, passed)
        return np.asarray(passed & (~blank(values) if self.layout.numbers else observations.codes.any(axis=1)))

    def _admit(self, points: Array, codes: Array, rows: Array) -> None:
        """Reservoir sampling, which past `memory` points favours the recent ones."""
        size, numbers = self.params.sample, self.admitted + np.arange(len(rows))
        slots = reservoir_slots(numbers, size, self.params.memory)
        slots, chosen = slots[slots < size], rows[slots < size]
        self.sample[slots], self.codes[slots] = points[chosen], codes[chosen]
        self.admitted += len(rows)


@kernel
def _pass_guard(raw_score: Array, action: Array, guard: float, pace: float, drift: float, passed: Array) -> float:
    """The guard moves out with the mean oddness of what has lately passed it.

    A slow drift thus takes it along, where a fixed guard would stop the sample for ever. An attack outruns it.
    What is kept out draws the guard back, though too gently for a drift to be lost by a passing excursion.
    """
    for row in range(len(raw_score)):
        near = not raw_score[row] > guard + max(drift - _USUAL_ODDNESS, 0.0)
        passed[row] = action[row] == TRUST or (action[row] == LEARN and near)
        if action[row] == LEARN and raw_score[row] >= 0:
            drift += pace * (raw_score[row] - drift if near else -drift / 16)
    return drift


def blank(values: Array) -> Array:
    """The rows in which every number is missing."""
    suspect = np.isnan(values[:, 0])
    suspect[suspect] = np.isnan(values[suspect]).all(axis=1)
    return np.asarray(suspect)
