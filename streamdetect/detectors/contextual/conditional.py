"""The mechanism behind the methods that judge behaviour by its context."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Explanation
from streamdetect.detectors.shared.points import OneHot, Scaling, signed_largest
from streamdetect.detectors.shared.sampled import FittedModel, Model, SampleDetector

_FARTHEST = 1e100  # so that squares stay finite


class Expectation(NamedTuple):
    """The expected value and usual range of one row's behaviour, in its context."""

    expected: Array
    low: Array
    high: Array
    main_context: int  # the number, or after them the category, of the context that has most effect


class Relation(Model):
    """Its points are behaviour, then context, then categories as zeros and ones. Numbers are NaN where missing."""

    @abstractmethod
    def departures(self, points: Array) -> tuple[Array, Array]:
        """Each behaviour's signed raw score, 0 where it is missing, and a statistic for each behaviour or for all."""

    @abstractmethod
    def expect(self, point: Array) -> Expectation: ...

    def score(self, points: Array) -> tuple[Array, Array]:
        departures, statistic = self.departures(points)
        return np.abs(departures).max(axis=1), signed_largest(statistic)


class ConditionalDetector(SampleDetector):
    """Unlike other sample-fitted methods it imputes nothing, which would make up a relation or break a curved one."""

    @abstractmethod
    def relate(self, sample: Array, values: Array, widths: list[int]) -> Relation:
        """`values` are the numbers before scaling. `widths` says how many columns each category has."""

    def fit(self, sample: Array) -> Relation:
        return self.relate(sample, sample, [])

    def fit_score(self, values: Array, codes: Array) -> Array:
        return _FittedRelation(self, values, codes).assess(values, codes, np.zeros(len(values), np.bool_))[1]

    def fitted(self, sample: Array, codes: Array) -> FittedModel:
        return _FittedRelation(self, sample, codes)


class _FittedRelation(FittedModel):
    """One epoch's relation, with the scaling of its input."""

    def __init__(self, detector: ConditionalDetector, sample: Array, codes: Array) -> None:
        self.layout = layout = detector.layout
        self.behaviours = layout.numbers - layout.context
        self.scaling, self.one_hot = Scaling(sample, "both"), OneHot(codes)
        self.sample = sample
        widths = [len(levels) + 1 for levels in self.one_hot.levels]
        self.relation = detector.relate(self._scaled(sample, codes), sample, widths)

    def assess(self, values: Array, codes: Array, partial: Array) -> tuple[Array, Array]:
        departures, statistic = self._departures(values, codes, partial)
        return np.abs(departures).max(axis=1), statistic

    def explain(self, values: Array, codes: Array, partial: bool) -> Explanation:
        departures = self._departures(values[None], codes[None], np.array([partial]))[0][0]
        expectation, scaling = self.relation.expect(self._scaled(values[None], codes[None])[0]), self.scaling
        ranges = [scaling.centre.copy(), scaling.low.copy(), scaling.high.copy()]
        for whole, scaled in zip(ranges, expectation[:3], strict=True):
            whole[: self.behaviours] = scaling.centre[: self.behaviours] + scaling.scale[: self.behaviours] * scaled
        weight, main_context = np.zeros(len(values) + len(codes)), self.behaviours + expectation.main_context
        weight[: self.behaviours] = departures**2
        weight[main_context] = weight.max() / 3
        side = "high" if departures[np.abs(departures).argmax()] > 0 else "low"
        return Explanation(ranges[0], ranges[1], ranges[2], weight, remark=f"too {side} for this {{{main_context}}}")

    def _departures(self, values: Array, codes: Array, partial: Array) -> tuple[Array, Array]:
        points, context = self._scaled(values, codes), slice(self.behaviours, self.layout.numbers)
        points[:, context][partial[:, None] & self.layout.growing_mask()[context]] = np.nan  # not known until it closes
        departures, statistic = self.relation.departures(points)
        watched = self.layout.is_watched(departures, partial)
        return departures * watched, signed_largest(np.where(watched, statistic, 0.0))

    def _scaled(self, values: Array, codes: Array) -> Array:
        points = np.clip((values - self.scaling.centre) / self.scaling.scale, -_FARTHEST, _FARTHEST)
        # A missing category is a value like those never seen, and not the commonest.
        return self.one_hot.append(points, np.maximum(codes, np.uint64(1)))
