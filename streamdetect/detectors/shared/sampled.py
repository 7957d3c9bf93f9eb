"""What every method that is fitted to a sample of normal observations shares.

A method supplies a `Model` of a sample. `FittedModel` scales its input and turns its distances into raw scores, and
`SampleDetector` keeps the sample and refits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, reservoir
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    LEARN,
    PEEK,
    TRUST,
    Assessment,
    Detector,
    Explainer,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    usual_ranges,
)
from streamdetect.detectors.shared import dither
from streamdetect.detectors.shared.margins import Margins
from streamdetect.detectors.shared.points import OneHot, Scaling, largest_field, natural_bounds
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.stateful import State, checked_arrays, stored, under

_LEAST_ENTITY_GUARD = 5.0
_DRIFT_WEIGHT = 1 / 256  # an EWMA's weight; it follows a drift of one standard deviation in about 200 observations
_USUAL_RAW_SCORE = 1.0
_MARGINS_FROM = 2.0  # the raw score below which the margins' own score fades out, and the model's stands
# As `refit_share`: just under the default `refit_every` / `memory`, so no refit is skipped by default.
SMALL_REFIT_SHARE = 0.075


class Model(ABC):
    """What a method has fitted to one sample."""

    is_local = False  # it depends on the few nearest points, as a neighbour or density method does. See `Margins`

    @abstractmethod
    def score(self, points: Array) -> tuple[Array, Array]:
        """For each point, a distance from normal that never stops rising, and the method's own statistic."""

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        """The same for the points fitted. A neighbour method overrides this, since no point is its own neighbour."""
        return self.score(sample)

    def explain(self, point: Array, explanation: Explanation) -> Explanation:
        """Add what only this method knows about a scaled point: a remark, or better weights."""
        return explanation


def median_and_scale(distance: Array) -> tuple[float, float]:
    """The median of a sample's distances, and a robust scale from their upper quantiles."""
    size = len(distance)
    median, far, farthest = np.sort(distance)[[size // 2, size * 9 // 10, max(size - 2 - size // 200, 0)]]
    # Where most points coincide the quantiles give no scale, and a change of one cent must not score high.
    least = 1.0 if far - median <= 1e-6 * abs(median) + 1e-12 else 0.02 * abs(median)
    return median, max((far - median) / 1.28, (farthest - median) / 4, least)


def _softplus(values: Array) -> Array:
    """log(1 + exp(x)): about x above 2, and falling smoothly to 0 below."""
    return np.asarray(np.maximum(values, 0.0) + np.log1p(np.exp(-np.abs(values))))


class FittedModel:
    """One epoch's model, with the scaling of its input and of its output."""

    def __init__(self, layout: Layout, fit: Callable[[Array], Model], sample: Array, codes: Array) -> None:
        self.growing = layout.growing_mask()
        self.scaling = Scaling(sample, layout.direction)
        self.one_hot = OneHot(codes)
        points = self.one_hot.append(self.scaling.apply(sample), codes)
        self.sample = sample
        self.model = fit(points)
        # Standardised by the sample's own distances, a raw score means the same from one refit to the next.
        self.median, self.scale = median_and_scale(self.model.score_sample(points)[0])
        self.margins = Margins(points[:, : layout.numbers]) if self.model.is_local and layout.numbers else None

    @cached_property
    def reach(self) -> float:
        """The 99.8th percentile of the sample's largest absolute field."""
        return float(np.quantile(np.fmax.reduce(np.abs(self.sample), axis=1, initial=0), 0.998))

    def assess(self, values: Array, codes: Array, partial: Array) -> tuple[Array, Array]:
        points = self._points(values, partial)
        raw_score, statistic = self._score(points, codes)
        if self.margins:
            # The model judges the point as if it lay no farther out than the edges, and the margins judge the rest.
            alone = self.margins.normal_score(points)
            rows = np.flatnonzero(raw_score > np.maximum(alone, _MARGINS_FROM))
            if len(rows):
                within = self._score(self.margins.winsorised(points[rows]), codes[rows])[0]
                raw_score[rows] = np.minimum(raw_score[rows], within)
            raw_score = np.maximum(raw_score, alone * np.minimum(alone / _MARGINS_FROM, 1.0))
        if partial.any():
            # An incomplete window has an unusual mix of fields, so it scores no higher than its most extreme field.
            raw_score = np.where(partial, np.minimum(raw_score, largest_field(points)), raw_score)
        return raw_score, statistic

    def explain(self, values: Array, codes: Array, partial: bool) -> Explanation:
        """Leave-one-out attribution: a field's weight is how far the distance falls when that field is imputed."""
        point, fields = self._points(values[None], np.array([partial])), len(values) + len(codes)
        left_out = np.eye(fields + 1, fields, -1, dtype=bool)  # nothing, then each field in turn
        numbers = self.scaling.fill(np.where(left_out[:, : len(values)], np.nan, point))
        distance = self.model.score(self.one_hot.append(numbers, codes * ~left_out[:, len(values) :]))[0]
        weight = np.maximum(distance[0] - distance[1:], 0.0)
        # When several fields are extreme, leaving one out gains little. The rest is shared out by their size.
        unexplained = max(distance[1:].min() - self.median, 1e-9)
        weight[: len(values)] += np.abs(point[0]) / max(np.abs(point).sum(), 1e-12) * unexplained
        explanation = Explanation(self.scaling.centre, self.scaling.low, self.scaling.high, weight)
        return self.model.explain(self.one_hot.append(point, codes[None])[0], explanation)

    def _score(self, points: Array, codes: Array) -> tuple[Array, Array]:
        distance, statistic = self.model.score(self.one_hot.append(points, codes))
        return _softplus((distance - self.median) / self.scale), statistic

    def _points(self, values: Array, partial: Array) -> Array:
        if partial.any():
            values = np.where(partial[:, None] & self.growing, np.maximum(values, self.scaling.centre), values)
        return self.scaling.apply(values)


class SampleParameters(Parameters, frozen=True):
    sample: Annotated[int, msgspec.Meta(ge=32, le=100_000)] = 1024
    memory: Annotated[int, msgspec.Meta(ge=32)] = 50_000
    refit_every: Annotated[int, msgspec.Meta(ge=32, le=131_072)] = 4096
    per_entity: bool = False


class SampleDetector(Detector):
    """Keeps the sample, scales it, fills gaps, refits, guards, explains and saves. A method supplies only `fit`.

    Under `by`, one model serves all entities, on values standardised by each entity's baseline.
    """

    parameters = SampleParameters
    refit_share = 0.0  # the share of the sample that must be new for a refit to be worth its cost, unless it drifts
    has_fixed_ranges = False  # its model's `explain` leaves the usual ranges alone, so they are alike for every row

    sample: Array = stored("sample")  # a reservoir sample of the observations that passed the guard
    codes: Array = stored("codes")  # their categories
    admitted: int = stored("admitted")
    drift: float = stored("drift")  # an EWMA of their raw scores
    fitted_at: int = stored("fitted_at")  # `admitted` at the latest fit
    fitted_on: list[Array] = stored("fitted_on")  # `sample` and `codes` at the latest fit
    baselines: Baseline | None = stored("baselines")
    drawn: int = stored("drawn")  # the observations so far, which number the draws for dithering

    def __init__(self, layout: Layout, params: SampleParameters) -> None:
        super().__init__(layout, params)
        self.epoch = params.refit_every
        each_field = Layout(layout.numbers, aggregates=layout.aggregates)
        self.baselines = Baseline(each_field, BaselineParameters()) if layout.per_entity and layout.numbers else None
        self.sample = np.zeros((params.sample, layout.numbers))
        self.codes = np.zeros((params.sample, layout.categories), np.uint64)
        self.admitted, self.drawn, self.drift, self.fitted_at, self.fitted_on = 0, 0, 0.0, 0, []
        self._fitted: FittedModel | None = None
        self._lattices = np.zeros(layout.numbers, dither.LATTICE)

    @abstractmethod
    def fit(self, sample: Array) -> Model:
        """Fit to scaled points without gaps. The same sample must give the same model: only the sample is saved."""

    def fit_score(self, values: Array, codes: Array) -> Array:
        """On the values as they are, unscaled, as the textbook has it."""
        points = OneHot(codes).append(np.ascontiguousarray(values, np.float64), codes)
        return self.fit(points).score_sample(points)[1]

    def fitted(self, sample: Array, codes: Array) -> FittedModel:
        """For a method that needs the sample unscaled, with its gaps."""
        return FittedModel(self.layout, self.fit, sample, codes)

    def parts(self) -> list[Detector]:
        return [self.baselines] if self.baselines else []

    def adopt(self, sample: Observations) -> bool:
        """When many entities change at once, so may the relations between fields that the shared fit holds."""
        return self.baselines is not None and not np.ptp(sample.entity) and self.baselines.adopt(sample)

    def restore(self, state: State) -> None:
        super().restore(state)
        if self.fitted_on:
            kept = slice(self.fitted_at)
            with under("fitted_on"):
                checked_arrays(self.fitted_on, [self.sample[kept], self.codes[kept]])
        self._fit()

    def refit(self) -> None:
        super().refit()
        fresh = self.admitted - self.fitted_at
        if fresh < self.refit_share * min(self.fitted_at, self.params.memory) and self.drift <= _USUAL_RAW_SCORE:
            return
        if self.admitted >= min(self.params.sample, 3 * self.layout.numbers + 16):
            self.fitted_at = self.admitted
            self.fitted_on = [self.sample[: self.admitted].copy(), self.codes[: self.admitted].copy()]
            self._fit()

    def _fit(self) -> None:
        self._fitted, self._lattices = None, np.zeros_like(self._lattices)
        if self.fitted_on:
            sample, codes = self.fitted_on
            if not self.baselines:  # under `by`, the normal scores of discrete values are randomised already
                self._lattices = dither.lattices(sample, codes, self.layout.context)
            self._fitted = self.fitted(dither.dithered(sample, self._lattices, np.arange(len(sample)), 0), codes)

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        fitted, lattices, values, by_entity = self._fitted, self._lattices, observations.values, None
        if self.baselines:
            reach = max(_LEAST_ENTITY_GUARD, 1.4 * fitted.reach if fitted else 0.0)
            by_entity, standardised = self.baselines.standardise(observations, Guard(-reach, reach))
            observations = observations._replace(values=standardised)
        counted, codes, partial = np.flatnonzero(observations.action != PEEK), observations.codes, observations.partial
        points = dither.dithered(observations.values, lattices, counted, self.drawn)
        self.drawn += len(counted)
        unscored = np.full((2, len(points)), np.nan)
        raw_score, statistic = self.judge(fitted, points, observations, guard) if fitted else unscored

        def explain(row: int) -> Explanation:
            assert fitted
            return fitted.explain(points[row], codes[row], partial[row])

        found = self.reconsider(observations, Assessment(raw_score, statistic, explain), guard)
        self._admit(observations, found.raw_score, guard)
        fitted_on = self.fitted_on

        def explain_in_own_units(row: int) -> Explanation:
            explanation = found.explain(row)
            if by_entity:
                explanation = with_ranges_of(by_entity.explain(row), explanation)
            else:
                ranges = _as_given(np.array(explanation[:3]), lattices, fitted_on[0])
                explanation = explanation._replace(expected=ranges[0], low=ranges[1], high=ranges[2])
            if len(explanation.weight) == 1 and explanation.low[0] <= values[row, 0] <= explanation.high[0]:
                return explanation._replace(remark=explanation.remark or "a value that seldom occurs")
            return explanation

        def ranges(rows: Array) -> Array:
            if by_entity or not self.has_fixed_ranges:
                return usual_ranges(by_entity.explain if by_entity else explain_in_own_units, rows, values.shape[1])
            assert fitted
            fixed = np.array([fitted.scaling.centre, fitted.scaling.low, fitted.scaling.high])
            return _as_given(fixed, lattices, fitted_on[0])[None].repeat(len(rows), axis=0)

        return found._replace(explain=Explainer(explain_in_own_units, ranges), youth=by_entity and by_entity.youth)

    def judge(self, fitted: FittedModel, points: Array, rows: Observations, guard: Guard) -> tuple[Array, Array]:
        """The raw scores and statistics of these rows' dithered values. A method may also learn from them here."""
        return fitted.assess(points, rows.codes, rows.partial)

    def reconsider(self, observations: Observations, alone: Assessment, guard: Guard) -> Assessment:
        """A method may revise the raw scores by the order of the observations, which a model does not see."""
        return alone

    def _admit(self, observations: Observations, raw_score: Array, guard: Guard) -> None:
        """Offer the sample the rows that pass the guard and are not empty."""
        passed, values = np.empty(observations.size, np.bool_), observations.values
        ewma_weight = 0.0 if self.baselines else _DRIFT_WEIGHT  # an entity's baseline follows its own drift
        self.drift = _pass_guard(raw_score, observations.action, guard.high, ewma_weight, self.drift, passed)
        rows = np.flatnonzero(passed & (~blank(values) if self.layout.numbers else observations.codes.any(axis=1)))
        slots, chosen = reservoir(self.admitted, rows, self.params.sample, self.params.memory)
        self.sample[slots], self.codes[slots] = values[chosen], observations.codes[chosen]
        self.admitted += len(rows)


class VarianceDetector(SampleDetector):
    """For a method that estimates variances, which on a stream need a floor and trimming, and on a table do not."""

    def fit(self, sample: Array) -> Model:
        return self.estimate(sample, scaled=True)

    def fit_score(self, values: Array, codes: Array) -> Array:
        table = np.ascontiguousarray(values, np.float64)
        return self.estimate(table, scaled=False).score_sample(table)[1]

    @abstractmethod
    def estimate(self, sample: Array, *, scaled: bool) -> Model:
        """A stream's points are `scaled`. A table's come in their own units."""


@kernel
def _pass_guard(
    raw_score: Array, action: Array, guard: float, ewma_weight: float, drift: float, passed: Array
) -> float:
    """Mark the rows to learn, and return the new `drift`. The guard widens with this EWMA of admitted raw scores.

    The sample thus follows a slow drift, which a fixed guard would shut out for ever, while an attack is too sudden to
    pass. Excluded rows shrink the EWMA at a sixteenth of the rate, so a brief excursion does not lose the drift.
    """
    for row in range(len(raw_score)):
        near = not raw_score[row] > guard + max(drift - _USUAL_RAW_SCORE, 0.0)
        passed[row] = action[row] == TRUST or (action[row] == LEARN and near)
        if action[row] == LEARN and raw_score[row] >= 0:
            drift += ewma_weight * (raw_score[row] - drift if near else -drift / 16)
    return drift


def _as_given(ranges: Array, lattices: Array, sample: Array) -> Array:
    """Ranges of dithered values, as values that the fields can have."""
    return np.asarray(np.clip(dither.undithered(ranges, lattices), *natural_bounds(sample)))


def with_ranges_of(by_entity: Explanation, explanation: Explanation) -> Explanation:
    """For a model of normal scores, whose own ranges would mean nothing to a reader."""
    expected, low, high = by_entity[:3]
    return explanation._replace(expected=expected, low=low, high=high, against_peers=by_entity.against_peers)


def blank(values: Array) -> Array:
    """A mask of the rows in which every number is missing."""
    suspect = np.isnan(values[:, 0])
    suspect[suspect] = np.isnan(values[suspect]).all(axis=1)
    return np.asarray(suspect)
