"""Judges observations by a watch's `rule`, in place of a model."""

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config.rules import FALLS, RISES, STAYS, Junction, Rule
from streamdetect.detectors.contract import Assessment, Detector, Explanation, Guard, Inputs, Layout, Observations
from streamdetect.events import Batch
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.incidents.threshold import RULE_SCORE


class WatchRule(Detector):
    """Scores 0 where the rule is not true. Where it is, RULE_SCORE, and as much again for each tenfold of a limit.

    Its explanation gives weight to the fields of the conditions that made the rule true, and each one's limit.
    """

    takes = Inputs(numbers=(0, 1000), categories=(0, 1000))

    def __init__(self, layout: Layout, rule: Rule) -> None:
        super().__init__(layout, None)
        self._rule = rule
        self._columns = [[rule.numbers.index(number) for number in each.numbers] for each in rule.conditions]
        self._names = [[layout.numbers + rule.names.index(name) for name in each.names] for each in rule.conditions]

    def expect(self, observed: Observed) -> None:
        """Give it what `Observations` lack, before each call of `assess`."""
        assert observed.terms is not None
        self._terms: Batch = observed.terms
        self._is_open = observed.of_event

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        conditions, size = self._rule.conditions, observations.size
        holds = np.array([each.formula.expression.holds(self._terms) for each in conditions])
        if self._is_open is not None:
            # Later events must not be able to undo a condition. Nor may the lack of events in a window cut short.
            for met, each in zip(holds, conditions, strict=True):
                if each.trend not in (RISES, STAYS):
                    met &= ~(observations.partial if each.trend == FALLS else self._is_open)
        rows, score = np.flatnonzero(_keep_reasons(self._rule.shape, holds)), np.zeros(size)
        limits, excess = np.full((len(conditions), len(rows)), np.nan), np.zeros(len(rows))
        for number, each in enumerate(conditions if len(rows) else ()):
            if each.limit:
                limit = limits[number] = each.limit.expression.evaluate(self._terms.take(rows)).numbers
                distance = np.abs(observations.values[rows, self._columns[number][0]] - limit)
                with np.errstate(over="ignore"):
                    relative = np.minimum(distance / np.where(limit, np.abs(limit), 1.0), 1e100)
                excess = np.fmax(excess, np.where(holds[number, rows], relative, 0.0))
        score[rows] = RULE_SCORE * (1 + np.log10(1 + excess))

        def explain(row: int) -> Explanation:
            met = np.flatnonzero(holds[:, row]).tolist()
            return self._explanation(met, limits[:, rows.searchsorted(row)] if met else np.zeros(0))

        return Assessment(score, (score > 0).astype(np.float64), explain)

    def _explanation(self, met: list[int], limits: Array) -> Explanation:
        expected, low, high = np.full((3, self.layout.numbers), np.nan)
        weight = np.zeros(self.layout.numbers + self.layout.categories)
        for number in met:
            weight[self._columns[number] + self._names[number]] = 1
            if (condition := self._rule.conditions[number]).limit:
                (high if condition.is_upper_limit else low)[self._columns[number]] = limits[number]
        return Explanation(expected, low, high, weight, conditions=tuple((each, limits.item(each)) for each in met))


def _keep_reasons(part: Junction | int, holds: Array) -> Array:
    """Where this part of the rule is true. Its conditions are cleared in `holds` wherever it is not."""
    if isinstance(part, int):
        return np.asarray(holds[part])
    join = np.logical_and if part.needs_all else np.logical_or
    is_true: Array = join.reduce([_keep_reasons(each, holds) for each in part.parts])
    holds[part.conditions] &= is_true
    return is_true
