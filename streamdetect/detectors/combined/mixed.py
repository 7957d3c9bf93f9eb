"""Numbers and categories together, each with its own method and calibration."""

from dataclasses import replace

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.categorical.compression import MOST_CATEGORIES
from streamdetect.detectors.contract import (
    MANY,
    PEEK,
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
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.stateful import Stateful, stored

_UNNUMBERED = 0  # the row of every code that has none of its own. Nothing may be learned in it
_MOST_VALUES = 1023  # of a category, that get a baseline each
_MOST_CONTEXTS = 4  # categories within which numbers are compared
# The members within categories share this weight, so that a number that is odd anywhere is not blamed on its category.
_CONTEXT_SHARE = 0.2


class _Numbering(Stateful):
    """Row numbers for codes, in the order in which they were first learned. Past `limit`, codes get none."""

    rows: dict[int, int] = stored("rows")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.rows = {}

    def admit(self, codes: Array) -> None:
        if len(self.rows) < self.limit:
            distinct, first = np.unique(codes, return_index=True)
            for code in distinct[first.argsort()].tolist():
                if code and len(self.rows) < self.limit:
                    self.rows.setdefault(code, len(self.rows) + 1)

    def find(self, codes: Array) -> Array:
        distinct, which = np.unique(codes, return_inverse=True)
        return np.array([self.rows.get(code, _UNNUMBERED) for code in distinct.tolist()], np.int32)[which]


class WithinCategory(Detector):
    """Numbers against those of the same category value: 900 is little for a flight and much for a coffee.

    It is a baseline whose entities are the category's first values. Later values are compared with all events.
    """

    takes = Inputs(categories=(1, MANY))
    values: _Numbering = stored("values")
    baseline: Baseline = stored("baseline", own_rows=True)

    def __init__(self, layout: Layout, category: int) -> None:
        super().__init__(layout, Parameters())
        self.category = category
        self.values = _Numbering(_MOST_VALUES)
        self.baseline = Baseline(Layout(layout.numbers, 0, True, layout.direction), BaselineParameters())
        self.baseline.reserve(_MOST_VALUES + 1, 0)

    def refit(self) -> None:
        self.baseline.refit()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        codes, learning = observations.codes[:, self.category], observations.action != PEEK
        self.values.admit(codes[learning])
        rows = self.values.find(codes)
        action = np.where(rows == _UNNUMBERED, np.uint8(PEEK), observations.action)
        assessment = self.baseline.assess(observations._replace(entity=rows, action=action), guard)

        def explain(row: int) -> Explanation:
            explanation, share = assessment.explain(row), np.eye(self.layout.categories)[self.category] / 2
            return explanation._replace(
                weight=np.r_[explanation.weight, share * explanation.weight.max()],
                against_peers=False,
                remark=f"unusual for this {{{self.layout.numbers + self.category}}}",
            )

        return Assessment(assessment.raw_score, assessment.statistic, explain)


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
    members: list[Scorer] = stored("members")

    def __init__(self, layout: Layout, params: MixedParameters) -> None:
        super().__init__(layout, params)
        parts = [replace(layout, categories=0), replace(layout, numbers=0, growing=())]
        detectors = [
            catalogue.build(catalogue.automatic(part), part, {}) for part in parts if part.numbers or part.categories
        ]
        shares = [1.0] * len(detectors)
        if params.within_categories and layout.numbers and not layout.per_entity:
            contexts = min(layout.categories, _MOST_CONTEXTS)
            detectors += [WithinCategory(layout, category) for category in range(contexts)]
            shares += [_CONTEXT_SHARE / contexts for _ in range(contexts)]
        self.members = [Scorer(detector) for detector in detectors]
        self._log_weights = -np.log10(np.array(shares) / sum(shares))[:, None]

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

    def adopt(self, sample: Observations) -> bool:
        detectors = [member.detector for member in self.members]
        return self.layout.per_entity and all(each.adopt(_as_seen_by(each.layout, sample)) for each in detectors)

    def refit(self) -> None:
        for member in self.members:
            member.settle()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        scores = [member.score(_as_seen_by(member.detector.layout, observations)) for member in self.members]
        member_scores = np.array([each.score for each in scores])
        # A weighted Bonferroni correction: each member's p-value is divided by its weight, and the least wins.
        weighed = np.logaddexp(0.0, np.log(10) * np.nan_to_num(member_scores - self._log_weights, nan=-np.inf))
        best = weighed.argmax(axis=0)
        nats = np.where(np.isnan(member_scores).all(axis=0), np.nan, weighed.max(axis=0))
        raw_score = np.sqrt(2 * nats - np.log1p(2 * nats))  # about the z that has this p-value

        def explain(row: int) -> Explanation:
            return self._widened(scores[best[row]].explain(row), self.members[best[row]].detector.layout)

        return Assessment(raw_score, nats / np.log(10), explain, score=nats / np.log(10))

    def _widened(self, explanation: Explanation, part: Layout) -> Explanation:
        """A member's explanation, in terms of all the watch's fields."""
        numbers, categories = self.layout.numbers, self.layout.categories
        if part.numbers:
            return explanation._replace(weight=np.r_[explanation.weight, np.zeros(categories - part.categories)])
        remark = explanation.remark.format(*(f"{{{numbers + category}}}" for category in range(categories)))
        return Explanation.without_ranges(numbers, np.r_[np.zeros(numbers), explanation.weight], remark=remark)


def _as_seen_by(part: Layout, observations: Observations) -> Observations:
    return observations._replace(
        values=observations.values[:, : part.numbers], codes=observations.codes[:, : part.categories]
    )
