"""The classic rules on one number: z-score, median absolute deviation, Tukey's fences and Grubbs's test."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import (
    ENTITIES,
    GROUPS,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    youth_of,
)
from streamdetect.detectors.statistical.histories import (
    IQR,
    MEAN,
    MEDIAN,
    NOTE,
    QUARTILES,
    SUMMARY,
    score_and_learn,
    summarise,
)
from streamdetect.stateful import stored

_ENTITY_MEMORY = 64
_GROUP_MEMORY = 256
_LONE_MEMORY = 1024


class RuleParameters(Parameters, frozen=True):
    memory: Annotated[int, msgspec.Meta(ge=8, le=10_000)] | None = None
    min_history: Annotated[int, msgspec.Meta(ge=4, le=10_000)] = 20


class RuleDetector(Detector):
    """Scores each field alone, and reports the one farthest out. A method chooses the estimator and the statistic.

    An entity with fewer than `min_history` values is judged by its narrowest peer group that has them, or by everyone.
    """

    parameters = RuleParameters
    estimator = MEAN
    trim = 0.5  # the share cut from each end before the mean is taken, under the MEDIAN estimator

    entities: Array = stored("entities", rows=ENTITIES)
    entity_values: Array = stored("entity_values", rows=ENTITIES)
    groups: Array = stored("groups", rows=GROUPS)
    group_values: Array = stored("group_values", rows=GROUPS)

    def __init__(self, layout: Layout, params: RuleParameters) -> None:
        super().__init__(layout, params)
        memory = params.memory or max(_ENTITY_MEMORY if layout.per_entity else _LONE_MEMORY, params.min_history)
        if memory < params.min_history:
            raise ValueError(f"`params.min_history` is {params.min_history}, so `params.memory` must be at least that")
        self.entities, self.groups = (np.zeros((0, layout.numbers), SUMMARY) for _ in range(2))
        self.entity_values = np.zeros((0, layout.numbers, memory))
        self.group_values = np.zeros((0, layout.numbers, max(_GROUP_MEMORY, params.min_history)))
        self._growing = layout.growing_mask()

    def statistic(self, departure: Array, count: Array) -> Array:
        """From the departure, in scales, of a value that is not among the `count` which it is compared with."""
        return departure

    def remark(self, departure: float, count: int) -> str:
        return ""

    def fit_score(self, values: Array, codes: Array) -> Array:
        return self.statistic(*self._against_table(values))

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        raw_score, departure, count = np.empty((3, observations.size))
        notes = np.empty(observations.values.shape, NOTE)
        score_and_learn(
            observations.values, observations.entity, observations.peers, observations.action, observations.partial,
            self.layout.direction != "down", self.layout.direction != "up", self._growing, guard.low, guard.high,
            self.estimator, self.trim, self.params.min_history, self.layout.per_entity,
            self.entities, self.entity_values, self.groups, self.group_values, raw_score, departure, count, notes,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            note = notes[row]
            weight = np.minimum(np.abs(note["raw_score"]), 1e150) ** 2
            return Explanation(
                note["centre"], note["low"], note["high"], weight,
                against_peers=bool(note["from_peers"][weight.argmax()]),
                remark=self.remark(departure[row], int(count[row])),
            )  # fmt: skip

        youth = youth_of(np.where(notes["from_peers"].all(axis=1), 0, self.params.min_history))
        return Assessment(raw_score, self.statistic(departure, count), explain, youth)

    def _against_table(self, values: Array) -> tuple[Array, Array]:
        """Each row's greatest departure from the whole table, and how many values that field has."""
        departures, counts = np.full(values.shape, np.nan), np.count_nonzero(~np.isnan(values), axis=0)
        summary = np.zeros(1, SUMMARY)[0]
        for column in np.flatnonzero(counts):
            ordered = np.sort(values[:, column].astype(np.float64))[: counts[column]]
            summarise(ordered, self.estimator, self.trim, math.inf, summary)
            departures[:, column] = (values[:, column] - summary["centre"]) / summary["scale"]
        farthest = np.nan_to_num(np.abs(departures), nan=-1.0).argmax(axis=1)
        return departures[np.arange(len(values)), farthest], counts[farthest]


class ZScore(RuleDetector):
    """Finds a value many standard deviations from its entity's mean.

    Assumes a bell curve: skewed amounts often pass 3, and in a small table an outlier widens the deviation enough to
    hide itself. Blind to fields that are odd only together. The statistic is z, signed, with the variance divided by
    n; the usual `statistic_threshold` is 3.

    `memory` is how many values an entity keeps of each field, older ones fading out: 64 under `by`, else 1,024.
    An entity with fewer than `min_history` values is judged by its peers, or failing those by everyone.
    """


class MadParameters(RuleParameters, frozen=True):
    trim: Annotated[float, msgspec.Meta(ge=0.0, le=0.5)] = 0.5


class Mad(RuleDetector):
    """Finds a value far from its entity's median, even when up to half of the history is itself bad.

    Takes both sides to be alike, so skewed amounts score high. Blind to fields that are odd only together. The
    statistic is (x - median) / (1.4826 MAD), which reads like z; the usual `statistic_threshold` is 3.5. Where most
    values are equal, the mean absolute deviation stands in for the MAD.

    `trim` below 0.5 takes a trimmed mean for the centre, cutting that share from each end.
    `memory` and `min_history` are as for `zscore`.
    """

    parameters = MadParameters
    estimator = MEDIAN

    def __init__(self, layout: Layout, params: MadParameters) -> None:
        super().__init__(layout, params)
        self.trim = params.trim


class Iqr(RuleDetector):
    """Finds a value far outside its entity's quartiles, as a box plot does.

    Blind to fields that are odd only together, and to the gap between two heaps. The statistic is how many
    interquartile ranges the value lies beyond the nearer quartile, signed, so `statistic_threshold: 1.5` is Tukey's
    fence and 3 his outer one. Where the quartiles are equal, the mean absolute deviation stands in for their range.

    `memory` and `min_history` are as for `zscore`.
    """

    estimator = QUARTILES

    def statistic(self, departure: Array, count: Array) -> Array:
        ranges = departure / IQR  # from midway between the quartiles
        return ranges - np.clip(ranges, -0.5, 0.5)


class GrubbsParameters(RuleParameters, frozen=True):
    alpha: Annotated[float, msgspec.Meta(ge=1e-12, le=0.5)] = 0.05
    statistic: Literal["g", "ratio"] = "g"


def critical(count: Any, alpha: float) -> Any:
    """The G that the most extreme of `count` normal values exceeds with chance `alpha`."""
    from scipy.special import stdtrit  # slow to import, and the other rules do not need it

    t = stdtrit(count - 2, alpha / (2 * count))
    return (count - 1) / np.sqrt(count) * np.sqrt(t**2 / (count - 2 + t**2))


class Grubbs(RuleDetector):
    """Finds a value too extreme for a sample of its size, even a sample too small for the three-sigma rule.

    Assumes a bell curve and one outlier at a time: several in a table mask each other. Each value is the candidate,
    and is counted in the sample. The statistic is G, which cannot exceed the root of the sample's size.

    `statistic: ratio` divides G by its critical value at the level `alpha`, so that `statistic_threshold: 1` is the
    test itself. `memory` and `min_history` are as for `zscore`.
    """

    parameters = GrubbsParameters

    def statistic(self, departure: Array, count: Array) -> Array:
        return self._reported(_counted_in(departure, count), count + 1)

    def remark(self, departure: float, count: int) -> str:
        return f"G {_counted_in(departure, count):.2f} against a critical {critical(count + 1, self.params.alpha):.2f}"

    def fit_score(self, values: Array, codes: Array) -> Array:
        departure, count = self._against_table(values)
        return self._reported(np.abs(departure) * np.sqrt(1 - 1 / np.maximum(count, 1)), count)

    def _reported(self, g: Array, count: Array) -> Array:
        if self.params.statistic == "g":
            return g
        sizes, which = np.unique(np.maximum(count, 3), return_inverse=True)
        return g / critical(sizes, self.params.alpha)[which]


def _counted_in(departure: Any, count: Any) -> Any:
    """G for a value that joins `count` others, from its z against those alone."""
    return np.abs(departure) * count / (count + 1) / np.hypot(1, departure / np.sqrt(count + 1))
