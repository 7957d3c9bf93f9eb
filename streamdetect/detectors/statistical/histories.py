"""The kernel behind the classic rules: each entity and peer group keeps a sorted sample of its values."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import LEARN, TRUST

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


@kernel
def score_and_learn(
    values: Array, entity: Array, peers: Array, action: Array, partial: Array,
    up: bool, down: bool, growing: Array, low_guard: float, high_guard: float,
    estimator: int, trim: float, min_history: int, per_entity: bool,
    entities: Array, entity_values: Array, groups: Array, group_values: Array,
    raw_score: Array, departure: Array, count: Array, notes: Array,
) -> None:  # fmt: skip
    for row in range(len(values)):
        raw_score[row] = departure[row] = count[row] = math.nan
        ordinary = excusable = True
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
                # A newcomer at the edge of its peers must get to build a history, or it would be odd for ever.
                least, most = group_values[group, column, 0], group_values[group, column, usual.count - 1]
                ordinary = False
                excusable &= note.from_peers and abs(value - (least + most) / 2) <= most - least
        ordinary |= action[row] == TRUST
        if not (action[row] == TRUST or (action[row] == LEARN and excusable)):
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
                    summarise(kept[: summary.count], estimator, trim, _EXTREME, summary)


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
def summarise(ordered: Array, estimator: int, trim: float, cutoff: float, summary: Any) -> None:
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
