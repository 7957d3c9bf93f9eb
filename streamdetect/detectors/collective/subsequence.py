"""A stretch of a signal that is unlike every earlier one: a discord in the matrix profile (Yeh and others, 2016)."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.collective.sequence import SequenceDetector, finding
from streamdetect.detectors.contract import (
    LEARN,
    TRUST,
    Assessment,
    Explanation,
    Layout,
    Observations,
    Parameters,
    happened,
)
from streamdetect.stateful import stored

# For each learned value, the segment that ends at it: its mean, its deviation and its squared gap to the latest one.
_VALUE, _MEAN, _DEVIATION, _GAP = range(4)
_SIGNAL = record(
    seen="i8", learned="i8", scored="f8", usual="f8", variance="f8", deviation="f8",
    repeats="f8", commonest="f8", lead="i4", fractional="i4",
)  # fmt: skip
_NOTE = record(distance="f8", raw_score="f8", start="f8")
_RECOMPUTE = 2048  # values, after which the running sums are worked out again, before rounding builds up
# A segment is divided by at least this share of the usual deviation, so that noise is not magnified into a shape.
_FLAT = 0.1
_PLAINLY_INSIDE = 3.0  # a value with a lower raw score is not checked against the history's range
# For the EWMA of peaks' raw scores: the multiple of it that is still ordinary, the cap on one peak, and its span.
_LIKE_PEAKS, _TALLEST_PEAKS, _PEAKS_REMEMBERED = 2.0, 8.0, 8
_PRIOR_SCALE = 0.4  # of the usual deviation: the least scale of the distances, when only `length` of them are known
_FEW = 16  # a history of fewer values has no reliable range


class SubsequenceParameters(Parameters, frozen=True):
    length: Annotated[int, msgspec.Meta(ge=4, le=4096)] = 64
    history: Annotated[int, msgspec.Meta(ge=64, le=262_144)] = 2048
    normalise: Literal["scale", "level", "none"] = "scale"
    entities: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 1024


class Subsequence(SequenceDetector):
    """Finds a stretch of a signal whose shape is unlike every earlier one, such as a skipped beat.

    The statistic is the Euclidean distance from the latest `length` values to their nearest earlier segment that does
    not overlap them, among the `history` values last learned. It goes by order and ignores time, so the signal should
    be evenly sampled. It misses a usual shape at the wrong moment. A value far outside the history's range is judged as
    by `baseline`, and left out.

    `normalise` says what is taken out of each segment: level and `scale` (z-normalisation), only `level`, or `none`.
    A history takes 32 bytes a value, so only the first `entities` have one; the others are judged as by `baseline`.
    """

    parameters = SubsequenceParameters

    # Only the first entities have a row here.
    signals: Array = stored("signals", rows="signals")
    recent: Array = stored("recent", rows="signals")
    histories: Array = stored("histories", rows="signals")
    peaks: Array = stored("peaks")  # an EWMA of the baseline's raw score for far values inside their entity's range

    def __init__(self, layout: Layout, params: SubsequenceParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers:
            raise ValueError("it compares a signal with its own past; remove `against`")
        if params.history < 8 * params.length:
            raise ValueError(f"`history` must be at least 8 times `length`, so {8 * params.length}")
        self.signals = np.zeros(0, _SIGNAL)
        self.recent = np.zeros((0, 2, params.length))  # values and times, oldest first
        self.histories = np.zeros((0, _GAP + 1, params.history))
        self.peaks = np.zeros(1)

    def entity_tables(self) -> list[Array]:
        return [*super().entity_tables(), self.signals, self.recent, self.histories] if self.layout.per_entity else []

    def fit_score(self, values: Array, codes: Array) -> Array:
        """The matrix profile: for the segment that ends at each row, the distance to the nearest on either side."""
        length = min(self.params.length, len(values) // 3)
        profiles = []
        for signal in (values, values[::-1]):
            self.signals = np.zeros(1, _SIGNAL)
            self.recent, self.histories = np.zeros((1, 2, length)), np.zeros((1, _GAP + 1, len(values) + 1))
            found = self.follow(Observations.of(signal, TRUST), np.zeros(len(values)), math.inf)
            profiles.append(found.statistic[length - 1 :])
        return np.pad(np.fmin(profiles[0], profiles[1][::-1]), (length - 1, 0), "edge")

    def follow(self, observations: Observations, alone: Array, guard: float) -> Assessment:
        # Room is made only for the entities that have come, since each takes so much.
        rows = min(1 << int(observations.entity.max(initial=0)).bit_length(), self.params.entities)
        self.signals, self.recent, self.histories = (
            grown(table, rows) for table in (self.signals, self.recent, self.histories)
        )
        notes, length = np.zeros(observations.size, _NOTE), self.recent.shape[2]
        notes["distance"] = np.nan
        _follow(
            np.where(observations.partial, np.nan, observations.values[:, 0]), observations.time, observations.entity,
            observations.action, happened(self.layout, observations), alone, guard,
            self.params.normalise != "none", self.params.normalise == "scale", self.signals, self.recent,
            self.histories, self.peaks, np.empty(length), np.empty((2, self.histories.shape[2])), notes,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            words = f"{{0}} took a shape over {length} values that is unlike any before"
            return finding(words, notes["start"][row], observations.time[row])

        return Assessment(notes["raw_score"], notes["distance"], explain)


@kernel
def _follow(
    values: Array, time: Array, entity: Array, action: Array, happened: Array, alone: Array, guard: float,
    centred: bool, scaled: bool, signals: Array, recent: Array, histories: Array, peaks: Array,
    segment: Array, scratch: Array, notes: Array,
) -> None:  # fmt: skip
    length, gaps = len(segment), scratch[0]
    for row in range(len(values)):
        if entity[row] >= len(signals) or math.isnan(values[row] + alone[row]):
            continue
        signal, history, note = signals[entity[row]], histories[entity[row]], notes[row]
        earlier, times = recent[entity[row], 0], recent[entity[row], 1]
        if alone[row] > _PLAINLY_INSIDE:
            # A beat's peak is far from the mean, and ordinary. So is one like the peaks that other entities have,
            # or an entity whose first values happened to hold none could never learn one.
            inside, like_peaks = _is_inside(values[row], history, signal), alone[row] < _LIKE_PEAKS * peaks[0]
            if inside and action[row] == LEARN:
                peaks[0] += (min(alone[row], _TALLEST_PEAKS) - peaks[0]) / _PEAKS_REMEMBERED
            if inside or like_peaks:
                alone[row] = 0.0
        if alone[row] > guard and action[row] != TRUST:
            continue
        for step in range(length):
            segment[step] = earlier[step + 1] if step + 1 < length else values[row]
        mean, deviation = _moments(segment)
        _slide(history, signal, segment, earlier[0], gaps)
        if signal.learned >= 2 * length - 1:
            tolerance = _tolerance(signal)
            unit = max(signal.deviation, tolerance / _FLAT, 1e-150)
            flat = _FLAT * unit if scaled else 0.0
            note.distance = _nearest(history, signal, gaps, length, mean, deviation, centred, flat, scratch[1])
            if scaled:
                unit, tolerance = 1.0, tolerance / max(deviation, flat)
            note.start, note.raw_score = times[1], _raw_score(note.distance, signal, length, unit, tolerance)
        if not happened[row]:
            continue
        signal.seen += 1
        for step in range(length):
            earlier[step], times[step] = segment[step], times[step + 1] if step + 1 < length else time[row]
        if action[row] == TRUST or (action[row] == LEARN and note.raw_score <= guard):
            _learn(history, signal, segment, note.distance, gaps)
        for end in range(signal.learned):
            history[_GAP, end] = gaps[end]


@kernel
def _is_inside(value: float, history: Array, signal: Any) -> bool:
    low = high = history[_VALUE, 0]
    for end in range(signal.learned):
        low, high = min(low, history[_VALUE, end]), max(high, history[_VALUE, end])
    return signal.learned >= _FEW and low - (high - low) / 2 <= value <= high + (high - low) / 2


@kernel
def _tolerance(signal: Any) -> float:
    """How far a value may move without changing a shape: a fixed price by a percent, a count by half a unit."""
    fixed = (0.01 * abs(signal.commonest) or 0.5) if signal.repeats > 0.85 else 0.0
    return fixed if signal.fractional else max(fixed, 0.5)


@kernel
def _moments(segment: Array) -> tuple[float, float]:
    total = squares = 0.0
    for value in segment:
        total, squares = total + (value - segment[0]), squares + (value - segment[0]) ** 2
    mean = total / len(segment)
    return segment[0] + mean, math.sqrt(max(squares / len(segment) - mean**2, 0.0))


@kernel
def _gap(history: Array, end: int, segment: Array) -> float:
    gap = 0.0
    for step in range(len(segment)):
        gap += (segment[step] - history[_VALUE, end + 1 - len(segment) + step]) ** 2
    return gap


@kernel
def _slide(history: Array, signal: Any, segment: Array, leaving: float, gaps: Array) -> None:
    """Each squared gap follows from the one a step earlier in both segments: a pair of values joins, and one leaves."""
    length, size, joining = len(segment), signal.learned, segment[-1]
    for end in range(length - 1, size if signal.seen % _RECOMPUTE == 0 else min(length, size)):
        gaps[end] = _gap(history, end, segment)
    if signal.seen % _RECOMPUTE:
        later, before, new, old = gaps[length:], history[_GAP, length - 1 :], history[_VALUE, length:], history[_VALUE]
        for place in range(size - length):
            later[place] = before[place] + (joining - new[place]) ** 2 - (leaving - old[place]) ** 2


@kernel
def _nearest(
    history: Array, signal: Any, gaps: Array, length: int, mean: float, deviation: float,
    centred: bool, flat: float, squares: Array,
) -> float:  # fmt: skip
    """Taking out level or scale needs only the means and deviations. `flat` is 0 unless scale is taken out."""
    count, own = signal.learned - 2 * length + 2, max(deviation, flat)
    raw, means, deviations = gaps[length - 1 :], history[_MEAN, length - 1 :], history[_DEVIATION, length - 1 :]
    for place in range(count):
        squares[place] = raw[place] - centred * length * (mean - means[place]) ** 2
    for place in range(count if flat else 0):
        other = max(deviations[place], flat)
        unequal = (deviation / own - deviations[place] / other) ** 2
        squares[place] = (squares[place] - length * (deviation - deviations[place]) ** 2) / (own * other)
        squares[place] += length * unequal
    least = math.inf
    for place in range(count):
        if squares[place] < least:
            least = squares[place]
    return math.sqrt(max(least, 0.0))


@kernel
def _raw_score(distance: float, signal: Any, length: int, unit: float, tolerance: float) -> float:
    """The z-score of the distance among the signal's usual ones, with a floor on their scale."""
    if signal.scored < length:
        return 0.0
    # Neighbouring segments overlap, so a short history has shown far less than its number of distances suggests.
    least = max(_PRIOR_SCALE * length / signal.scored, 0.01) * unit * math.sqrt(length)
    return max(distance - signal.usual, 0.0) / max(math.sqrt(signal.variance), least, tolerance)


@kernel
def _learn(history: Array, signal: Any, segment: Array, distance: float, gaps: Array) -> None:
    length, room = len(segment), history.shape[1]
    if signal.learned == room:
        signal.learned -= room // 8
        for end in range(signal.learned):
            gaps[end] = gaps[end + room // 8]
            for column in range(_GAP):
                history[column, end] = history[column, end + room // 8]
    end = signal.learned
    history[_VALUE, end], signal.learned = segment[-1], end + 1
    signal.fractional |= segment[-1] != math.floor(segment[-1])
    if not signal.lead:  # Boyer and Moore's majority vote
        signal.commonest = segment[-1]
    signal.lead = min(signal.lead + (1 if segment[-1] == signal.commonest else -1), length)
    signal.repeats += ((segment[-1] == segment[-2]) - signal.repeats) / (end + 1)
    if end >= length - 1:
        history[_MEAN, end], history[_DEVIATION, end] = _moments(history[_VALUE, end + 1 - length : end + 1])
        gaps[end] = _gap(history, end, segment)
        signal.deviation += (history[_DEVIATION, end] - signal.deviation) / (end + 2 - length)
    if not math.isnan(distance):
        # The first distances, found in a short history, are far too large, so they are forgotten quickly.
        signal.scored = min(signal.scored + 1, 4.0 * room)
        rate, apart = min(4 / signal.scored, 1.0), distance - signal.usual
        signal.usual += rate * apart
        signal.variance = (1 - rate) * (signal.variance + rate * apart * apart)
