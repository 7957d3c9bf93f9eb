"""The classic rules on one number: z-score, median absolute deviation, Tukey's fences and Grubbs's test.

Each entity and peer group keeps a sorted sample of its values, from which its centre and scale are estimated.
"""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    GROUPS,
    LEARN,
    TRUST,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    youth_of,
)
from streamdetect.stateful import stored

MEAN, MEDIAN, QUARTILES = range(3)

# Each in standard deviations of a normal curve, so that every estimator's scale means the same.
IQR = 1.3489795003921634
_MAD = IQR / 2
_MEAN_DEVIATION = math.sqrt(2 / math.pi)

# `scale` is the textbook's. `floored_scale` is at least the data's resolution, and is the unit of the raw score.
# `phase` is a golden-ratio sequence, which stands in for uniform random draws.
SUMMARY = record(
    centre="f8", scale="f8", floored_scale="f8", low="f8", high="f8", phase="u4", count="u2", stale="u1", whole="?"
)
NOTE = record(raw_score="f8", centre="f8", low="f8", high="f8", from_peers="?")

_EXTREME = 10.0  # a value this many times the range of the others outside it is left out of the estimates
_GOLDEN_STEP = 0x9E3779B9  # of 2**32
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
        _score_and_learn(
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
            _summarise(ordered, self.estimator, self.trim, math.inf, summary)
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


@kernel
def _score_and_learn(
    values: Array, entity: Array, peers: Array, action: Array, partial: Array,
    up: bool, down: bool, growing: Array, low_guard: float, high_guard: float,
    estimator: int, trim: float, min_history: int, per_entity: bool,
    entities: Array, entity_values: Array, groups: Array, group_values: Array,
    raw_score: Array, departure: Array, count: Array, notes: Array,
) -> None:  # fmt: skip
    for row in range(len(values)):
        raw_score[row] = departure[row] = count[row] = math.nan
        ordinary = learnable = True
        for column in range(len(growing)):
            value, note, usual = values[row, column], notes[row, column], entities[entity[row], column]
            note.from_peers, group = usual.count < min_history, 0
            if note.from_peers:
                for level in range(peers.shape[1]):
                    if peers[row, level] >= 0 and groups[peers[row, level] + 1, column].count >= min_history:
                        group = peers[row, level] + 1
                usual = groups[group, column]
            if usual.count < min_history:
                note.raw_score, note.centre, note.low, note.high = 0.0, math.nan, math.nan, math.nan
                continue
            note.raw_score, note.centre, note.low, note.high = 0.0, usual.centre, usual.low, usual.high
            if math.isnan(value):
                continue
            apart = value - usual.centre
            if not (up if apart > 0 else down and not (partial[row] and growing[column])):
                apart = 0.0
            # Whole numbers are dithered by up to one unit, so that their raw scores have a continuous tail to fit.
            part = usual.whole * (usual.phase / 2**32)
            note.raw_score = math.copysign(max(abs(apart) - part, abs(apart) / 4), apart) / usual.floored_scale
            if not abs(note.raw_score) <= abs(raw_score[row]):
                raw_score[row] = note.raw_score
            if not abs(apart / usual.scale) <= abs(departure[row]):
                departure[row], count[row] = apart / usual.scale, usual.count
            if not low_guard <= note.raw_score <= high_guard:
                # A newcomer at the edge of its peers must get to build a history, or it would be an outlier for ever.
                least, most = group_values[group, column, 0], group_values[group, column, usual.count - 1]
                ordinary = False
                learnable &= note.from_peers and abs(value - (least + most) / 2) <= most - least
        ordinary |= action[row] == TRUST
        if not (action[row] == TRUST or (action[row] == LEARN and learnable)):
            continue
        for column in range(len(growing)):
            if math.isnan(values[row, column]):
                continue
            summary, kept = entities[entity[row], column], entity_values[entity[row], column]
            # An entity with a history adds one value in eight to its groups, so that a busy one does not dominate.
            shared = per_entity and ordinary and (summary.count < min_history or summary.phase >> 29 == 0)
            for level in range(-2, peers.shape[1] if shared else -1):  # its own, everyone's, then its peers'
                if level >= 0 and peers[row, level] < 0:
                    continue
                if level >= -1:
                    group = peers[row, level] + 1 if level >= 0 else 0
                    summary, kept = groups[group, column], group_values[group, column]
                _keep(values[row, column], summary, kept)
                if summary.count >= min_history and summary.stale > min(summary.count // 16, 254):
                    _summarise(kept[: summary.count], estimator, trim, _EXTREME, summary)


@kernel
def _keep(value: float, summary: Any, kept: Array) -> None:
    """Insert a value. Once the sample is full, it drops one at a quasi-random rank, so old values fade without bias."""
    summary.phase += _GOLDEN_STEP
    summary.stale = min(summary.stale + 1, 255)
    count = np.int64(summary.count)
    place, span = np.int64(0), count + 1
    while span > 1:
        half = span // 2
        place += half * (kept[place + half - 1] < value)
        span -= half
    if count < len(kept):
        hole = count
        summary.count += 1
    else:
        hole = np.int64(summary.phase) * count >> 32
        place -= hole < place
    # Unsigned ranks cannot count from the end, which lets the compiler move many values at once.
    for rank in range(hole, place):
        kept[np.uint64(rank)] = kept[np.uint64(rank + 1)]
    for rank in range(hole, place, -1):
        kept[np.uint64(rank)] = kept[np.uint64(rank - 1)]
    kept[place] = value


@kernel
def _summarise(ordered: Array, estimator: int, trim: float, cutoff: float, summary: Any) -> None:
    """Estimate the centre and scale of sorted values, ignoring those `cutoff` ranges outside the rest.

    Such values get in because there is no guard yet for the very first ones, and none on a side that is not watched.
    """
    start, stop = 0, len(ordered)
    extreme = min(2 + stop // 100, stop // 4)
    low, high = ordered[extreme], ordered[stop - 1 - extreme]
    summary.low, summary.high, summary.stale = ordered[stop // 50], ordered[stop - 1 - stop // 50], 0
    reach = cutoff * max(high - low, 1.0 if high == low else 0.0)
    while ordered[start] < low - reach:
        start, summary.low = start + 1, low
    while ordered[stop - 1] > high + reach:
        stop, summary.high = stop - 1, high
    lower, median, upper = _quantile(ordered, 0.25), _quantile(ordered, 0.5), _quantile(ordered, 0.75)
    trimmed = ordered[start:stop]
    if estimator == QUARTILES:
        centre, scale = (lower + upper) / 2, (upper - lower) / IQR
    elif estimator == MEDIAN and trim == 0.5:
        centre, scale = median, _median_deviation(ordered, median) / _MAD
    else:
        cut = int(trim * len(ordered))
        middle = trimmed if estimator == MEAN else ordered[cut : len(ordered) - cut]
        total = squares = 0.0
        for rank in range(len(middle)):  # about the median, so that a large offset costs no precision
            total += middle[rank] - median
            squares += (middle[rank] - median) ** 2
        centre, scale = median + total / len(middle), math.sqrt(squares / len(middle) - (total / len(middle)) ** 2)
        if estimator == MEDIAN:
            scale = _median_deviation(ordered, centre) / _MAD
    if scale == 0:  # most values are equal, so only the others can give a scale
        for rank in range(len(trimmed)):
            scale += abs(trimmed[rank] - centre) / (len(trimmed) * _MEAN_DEVIATION)
    # The floor is half a unit for counts, and 1% for a value that is mostly constant, such as a fixed price.
    summary.whole = low == np.rint(low) and high == np.rint(high)
    floored_scale = max(scale, 0.5 if summary.whole else 0.0, 0.01 * abs(centre) if lower == upper else 0.0)
    summary.centre, summary.scale, summary.floored_scale = centre, scale if scale else floored_scale, floored_scale


@kernel
def _quantile(ordered: Array, share: float) -> float:
    place = share * (len(ordered) - 1)
    below = int(place)
    return ordered[below] + (place - below) * (ordered[min(below + 1, len(ordered) - 1)] - ordered[below])


@kernel
def _median_deviation(ordered: Array, centre: float) -> float:
    """The nearer half of the values is a run, which a binary search finds."""
    size = len(ordered) // 2 + 1
    first, last = 0, len(ordered) - size
    while first < last:
        middle = (first + last) // 2
        if centre - ordered[middle] > ordered[middle + size] - centre:
            first = middle + 1
        else:
            last = middle
    last = first + size - 1
    farthest = max(centre - ordered[first], ordered[last] - centre)
    if len(ordered) % 2:
        return farthest
    if centre - ordered[first] > ordered[last] - centre:
        first += 1
    else:
        last -= 1
    return (farthest + max(centre - ordered[first], ordered[last] - centre)) / 2
