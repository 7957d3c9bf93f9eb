"""What the methods that read one number as a sequence share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Assessment, Detector, Explanation, Guard, Inputs, Layout, Observations
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.detectors.wrappers import AgainstPeers
from streamdetect.stateful import stored


class SequenceDetector(Detector):
    """A baseline scores each value by itself too, which covers extreme values and entities with no sequence yet."""

    takes = Inputs(numbers=(1, 1), own_peers=True)
    baseline: Detector = stored("baseline")

    def __init__(self, layout: Layout, params: Any) -> None:
        super().__init__(layout, params)
        # Both sides, since an extreme value on an unwatched one would still distort the sequence.
        baseline = Baseline(replace(layout, direction="both"), BaselineParameters())
        self.baseline = AgainstPeers(baseline) if layout.against_peers else baseline

    @abstractmethod
    def follow(self, observations: Observations, alone: Array, guard: float) -> Assessment:
        """Score each row's sequence so far, leaving out a value whose raw score `alone` is NaN or past the guard.

        `alone` may be lowered in place, for a value that the sequence shows to be ordinary.
        """

    def parts(self) -> list[Detector]:
        return [self.baseline]

    def entity_tables(self) -> list[Array]:
        return self.baseline.entity_tables() if self.layout.per_entity else []

    def forget(self, entities: Array) -> None:
        self.baseline.forget(entities)
        for table in self.entity_tables():
            table[entities[entities < len(table)]] = 0

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        by_value = self.baseline.assess(observations, Guard(-guard.high, guard.high))
        alone = np.abs(by_value.raw_score)
        together = self.follow(observations, alone, guard.high)
        if self.layout.direction != "both":
            alone[by_value.raw_score < 0 if self.layout.direction == "up" else by_value.raw_score > 0] = 0.0

        def explain(row: int) -> Explanation:
            explanation = by_value.explain(row)
            if not together.raw_score[row] > alone[row]:
                return explanation
            run = together.explain(row)
            return explanation._replace(weight=run.weight, finding=run.finding, span=run.span)

        return Assessment(np.maximum(alone, together.raw_score), together.statistic, explain, by_value.youth)


def finding(words: str, first: float, last: float) -> Explanation:
    return Explanation.without_ranges(1, np.ones(1), finding=words, span=(min(first, last), max(first, last)))
