"""Numbers and categories together."""

from dataclasses import replace

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.categorical.compression import MOST_CATEGORIES
from streamdetect.detectors.combined.within import Within
from streamdetect.detectors.contract import (
    MANY,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.scorer import Scorer

_MOST_CONTEXTS = 4
_CONTEXT_SHARE = 0.2  # of the chance, so that a number which is odd anywhere is not blamed on its category


class MixedParameters(Parameters, frozen=True):
    within_categories: bool = True


class Mixed(Detector):
    """Finds odd numbers, odd categories, and a number that is odd only for its category.

    The numbers and the categories each go to the method that `auto` gives them, with a guard and a calibration of
    their own, so that neither drowns the other. The score, and the statistic, is that of whichever found the most.

    With `within_categories`, the numbers are also compared with those of the same value of each of the first four
    categories. Not under `by`, where an entity's own level counts: there, add the category to `by`.
    """

    parameters = MixedParameters
    takes = Inputs(numbers=(0, MANY), categories=(0, MOST_CATEGORIES))
    saved = ("members",)

    def __init__(self, layout: Layout, params: MixedParameters) -> None:
        super().__init__(layout, params)
        parts = [replace(layout, categories=0), replace(layout, numbers=0, growing=())]
        detectors = [
            catalogue.build(catalogue.automatic(part), part, {}) for part in parts if part.numbers or part.categories
        ]
        shares = [1.0] * len(detectors)
        if params.within_categories and layout.numbers and not layout.per_entity:
            contexts = min(layout.categories, _MOST_CONTEXTS)
            detectors += [Within(layout, category) for category in range(contexts)]
            shares += [_CONTEXT_SHARE / contexts for _ in range(contexts)]
        self.members = [Scorer(detector) for detector in detectors]
        self._handicaps = -np.log10(np.array(shares) / sum(shares))[:, None]

    @property
    def bytes_per_entity(self) -> int:
        return sum(member.bytes_per_entity for member in self.members)

    def reserve(self, entities: int, groups: int) -> None:
        for member in self.members:
            member.reserve(entities, groups)

    def forget(self, entities: Array) -> None:
        for member in self.members:
            member.forget(entities)

    def entity_tables(self) -> list[Array]:
        return [table for member in self.members for table in member.detector.entity_tables()]

    def adopt(self, shadow: Observations) -> bool:
        detectors = [member.detector for member in self.members]
        return self.layout.per_entity and all(each.adopt(_as_seen_by(each.layout, shadow)) for each in detectors)

    def refit(self) -> None:
        for member in self.members:
            member.settle()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        scores = [member.score(_as_seen_by(member.detector.layout, observations)) for member in self.members]
        surprises = np.array([each.score for each in scores])
        weighed = np.logaddexp(0.0, np.log(10) * np.nan_to_num(surprises - self._handicaps, nan=-np.inf))
        best = weighed.argmax(axis=0)
        nats = np.where(np.isnan(surprises).all(axis=0), np.nan, weighed.max(axis=0))
        raw_score = np.sqrt(2 * nats - np.log1p(2 * nats))  # about where a normal curve is as surprising

        def explain(row: int) -> Explanation:
            return self._widened(scores[best[row]].explain(row), self.members[best[row]].detector.layout)

        return Assessment(raw_score, nats / np.log(10), explain, score=nats / np.log(10))

    def _widened(self, explanation: Explanation, part: Layout) -> Explanation:
        """A member's explanation, in terms of all the watch's fields."""
        numbers, categories = self.layout.numbers, self.layout.categories
        if part.numbers:
            return explanation._replace(weight=np.r_[explanation.weight, np.zeros(categories - part.categories)])
        unknown = np.full(numbers, np.nan)
        remark = explanation.remark.format(*(f"{{{numbers + category}}}" for category in range(categories)))
        return Explanation(unknown, unknown, unknown, np.r_[np.zeros(numbers), explanation.weight], remark=remark)


def _as_seen_by(part: Layout, observations: Observations) -> Observations:
    return observations._replace(
        values=observations.values[:, : part.numbers], codes=observations.codes[:, : part.categories]
    )
