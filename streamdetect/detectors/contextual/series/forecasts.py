"""The kernel behind `series`: two forecasts of each value, and the size of their errors against the usual size.

The slow forecast is a level plus the seasons. The fast one corrects it from the latest values, by least squares. Each
error, and EWMAs of it, is divided by its own long-run RMS, and the largest of these views is the raw score.

A large slow error begins an excursion. Nothing is learned until the values are back at the slow forecast, so an outage
scores high to its end, and the recovery is no anomaly.
"""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contextual.series import seasons as season
from streamdetect.detectors.contextual.series.seasons import DAY, HOLIDAY, ORDINARY, WEEK
from streamdetect.detectors.contract import PEEK, TRUST

# What a view is an EWMA of: either forecast's standardised error, or the fast error's size less its usual size.
FAST, SLOW, ROUGHNESS = range(3)
VIEWS = np.array(
    [(signal, span) for signal in (FAST, SLOW) for span in (1, 3, 10, 40)] + [(ROUGHNESS, 40)],
    record(signal="i8", span="f8"),
)
SLOW_ERROR = 4  # the view of the slow error itself
_WEIGHTS = VIEWS["span"] ** 0.1  # averaging thins a tail, so the same size is rarer in a longer view
_INDEPENDENT = 1 / (2 * VIEWS["span"] - 1)  # each view's variance if errors were independent
_INPUTS = 7

# One field of one entity. Values are kept as (value - origin) / unit, which the seasons' single precision can hold.
TRACK = record(
    origin="f8", unit="f8", resolution="f8", lowest="f8", highest="f8",
    count="f8", changes="f8", position="f8", pace="f8", events="f8",
    level="f8", slow_variance="f8", fast_variance="f8", roughness="f8",
    views=f"{len(VIEWS)}f8", view_variances=f"{len(VIEWS)}f8",
    recent="5f8", short_mean="f8", long_mean="f8", recent_error="f8",
    inputs=f"{_INPUTS}f8", weights=f"{_INPUTS}f8", moments=f"{_INPUTS}f8", gram=f"({_INPUTS},{_INPUTS})f8",
    excursion="f8", excursion_start="f8", excursion_mean="f8", return_evidence="f8",
)  # fmt: skip
# `recent` is a running mean, where only that is unusual. `chosen` is the view to tell of, or -1 if there was no value.
NOTE = record(
    raw_score="f8", statistic="f8", recent="f8", expected="f8", low="f8", high="f8",
    chosen="i4", seasonal="i2", excluded="i2",
)  # fmt: skip
FIELD = record(up="?", down="?", growing="?", counted="?", averaged="?", follows="?", memory="f8")

PRIOR_COUNT = 16.0  # observations that a new track's level and variance are worth
_EXCURSION = 6.0  # a slow view this large begins one
_RETURN = 6.0  # the log-likelihood ratio at which Page's test ends one
_CLIP = 4.0  # standard deviations: errors are winsorised here for means, so that one spike moves none far
_FAST_CLIP, _VARIANCE_CLIP = 10.0, 20.0  # the same for the fast views, and for variances, which must allow for spikes
_DOUBT = 4.0  # a view's variance is raised by this many spans over the observations learned
_LEAST = 0.3  # the least standard deviation, in steps of the data
_SEASONAL_FAST = 9.0  # a slot's relative variance above this, as in a scheduled job, applies to the fast error too
_LONGEST_MEMORY = 100_000.0


@kernel
def score_and_learn(
    values: Array, events: Array, action: Array, partial: Array, positions: Array, kinds: Array, places: Array,
    priors: Array, fields: Array, tracks: Array, seasons: Array, slots: Array, notes: Array,
) -> None:  # fmt: skip
    """Each row's entity is at `places` in the tables. A new track starts from its `priors`, a mean and a variance."""
    for row, place in enumerate(places):
        for column in range(len(fields)):
            value, track, note = values[row, column], tracks[place, column], notes[row, column]
            note.chosen = -1
            if not track.count and action[row] != PEEK and math.isfinite(value + priors[row, column].variance):
                start(track, priors[row, column].mean, priors[row, column].variance, value, events[row], positions[row])
            if track.count and not math.isnan(value):
                _step(
                    value, events[row], positions[row], kinds[row], action[row], partial[row],
                    fields[column], track, seasons[place, column], slots[place, column], note,
                )  # fmt: skip


@kernel
def start(track: Any, mean: float, variance: float, value: float, events: float, position: float) -> None:
    deviation = math.sqrt(variance)
    track.origin, track.unit, track.resolution = mean, deviation or abs(mean) or 1.0, resolution(value, 1.0)
    track.lowest, track.highest = min(mean, value), max(mean, value)
    track.count = track.changes = PRIOR_COUNT
    track.events, track.position = events, position
    track.slow_variance = track.fast_variance = (deviation / track.unit) ** 2
    track.roughness = math.sqrt(2 / math.pi)
    for view in range(len(VIEWS)):
        track.view_variances[view] = _INDEPENDENT[view]


@kernel
def _step(
    given: float, events: float, position: float, kind: int, action: int, partial: bool,
    field: Any, track: Any, seasons: Any, slots: Array, note: Any,
) -> None:  # fmt: skip
    value = min(max((given - track.origin) / track.unit, -1e18), 1e18)
    rising = partial and field.growing  # an incomplete window, whose value can only be too low
    learns = action != PEEK and not rising
    happened = learns or (field.follows and not partial)
    least = _least_variance(given, track)
    variance = max(track.slow_variance, least)

    # The slow forecast, and around it the range of values that a schedule or the calendar explains.
    slow = low = high = base = track.level
    relative, zero = 1.0, -track.origin / track.unit
    if len(slots):
        if learns:
            season.turn(seasons, slots, position, variance)
        offset, relative, low, high = season.expect(seasons, slots, position, variance)
        slow, low, high = track.level + offset, track.level + low, track.level + high
        base = slow
        if kind == HOLIDAY:
            base = track.level + season.expect(seasons, slots, 6 * DAY + position % DAY, variance)[0]  # a Sunday's
        if kind != ORDINARY:
            lower, higher = season.special_range(seasons, kind, base - zero)
            low, high = min(low, zero + lower), max(high, zero + higher)
    expected = min(max(value, low), high)

    few = max(track.events / max(events, 1.0), 1.0) if field.averaged else 1.0  # a mean of few events varies more
    if field.counted and value > expected:  # a count varies as Poisson's law has it, and can always be one more
        least = max(least, (max(expected - zero, 0.0) + 1 / track.unit) / track.unit)
    slow_scale = math.sqrt(max(track.slow_variance * relative * few, least))
    fast_scale = math.sqrt(max(max(track.fast_variance, variance * (relative - _SEASONAL_FAST)) * few, least))
    slow_z, excused = (value - expected) / slow_scale, expected != slow
    unsure = season.is_first_weekend(slots, position) and value < expected
    if unsure:  # it may be as quiet as the nights, or half as busy as a weekday
        slow_z = min(value - min(track.level + seasons.lowest, (zero + expected) / 2), 0.0) / slow_scale
    note.statistic, note.excluded, note.chosen, note.recent = slow_z, False, SLOW_ERROR, math.nan
    note.seasonal = abs(expected - track.level) > 2 * slow_scale
    if not happened:
        note.raw_score = slow_z / _view_scale(track, SLOW_ERROR) if _watched(slow_z, field, rising) else 0.0
        _describe(note, expected, slow_scale, track)
        return

    median, fitted = _fast_forecast(track, slow)
    if track.excursion:  # a step back toward the slow forecast is no surprise
        fast = min(max(value, min(fitted, expected)), max(fitted, expected))
    else:  # nor is a step that the seasons foretell
        corrected = expected + track.recent_error
        fast = corrected if abs(value - corrected) < abs(value - fitted) else fitted
    fast_z = (value - fast) / fast_scale

    repeated, was_in_excursion = value == track.recent[0], track.excursion > 0
    _remember(track, value, value - expected, _has_returned(track, slow_z))
    view, note.raw_score, begins = _update_views(track, fast_z, slow_z, field)
    _describe(note, expected, slow_scale, track)
    if abs(note.raw_score) > _EXCURSION and abs(slow_z) < _CLIP:  # the value alone does not show what is unusual
        note.chosen = view
        if VIEWS[view].signal == SLOW:
            note.recent = track.origin + track.unit * (expected + track.views[view] * slow_scale)
        elif VIEWS[view].signal == FAST and abs(fast_z) > _CLIP:
            note.chosen = 0
            _describe(note, fast, fast_scale, track)

    if track.excursion or (begins and action != TRUST):
        _follow_excursion(track, slow_z, slow_scale, position, field)
    note.excluded = track.excursion > 0 and _watched(track.excursion_mean, field, False)
    if not learns:
        return

    error = value - slow if excused or unsure or track.excursion else min(max(slow_z, -_CLIP), _CLIP) * slow_scale
    if len(slots):
        season.gather_special(seasons, position, kind, value - zero, base - zero)
        if kind == ORDINARY:
            age = position - track.excursion_start if track.excursion else -1.0
            season.gather(seasons, position, slow + error - track.level, error, excused, age)
    rate = max(1 / track.count, _least_rate(track, position, field.memory))
    # Variances learn from the first value of an excursion too, or spikes that keep coming would never be usual.
    # A repeated value says nothing of how large a change is when there is one.
    if track.excursion <= 1 and not excused and not repeated:
        track.changes += 1
        changes_rate = rate if track.excursion else max(rate, 1 / track.changes)
        fast_unit = min(fast_scale**2 / few, max(track.fast_variance, least))
        _learn_variances(track, fast_z, slow_z, fast_unit, slow_scale**2 / few / relative, changes_rate, unsure)
    if track.excursion:
        return
    track.count += 1
    track.events += rate * (events - track.events)
    track.lowest, track.highest = min(track.lowest, given), max(track.highest, given)
    track.resolution = resolution(given, track.resolution)
    if not excused:
        track.level += max(1 / track.count, 1 / field.memory) * min(max(slow_z, -_CLIP), _CLIP) * slow_scale
        if not was_in_excursion:
            _learn_weights(track, value - median, (value - fitted) / fast_scale, fast_scale, rate)


@kernel
def resolution(value: float, step: float) -> float:
    """The largest power of ten, up to `step`, of which the value is a multiple."""
    while step > 1e-100 and abs(value - step * np.rint(value / step)) > 1e-13 * abs(value):
        step /= 10
    return step


@kernel
def _least_variance(given: float, track: Any) -> float:
    """Data cannot be steadier than its last decimal place. But a fall to zero, as of a heartbeat, is never rounding."""
    step = min(track.resolution, track.lowest / 8) if given == 0 < track.lowest else track.resolution
    return (max(_LEAST * step, 1e-13 * abs(track.origin)) / track.unit) ** 2


@kernel
def _watched(departure: float, field: Any, rising: bool) -> bool:
    return bool(field.up if departure > 0 else field.down and not rising)


@kernel
def _least_rate(track: Any, position: float, memory: float) -> float:
    """How fast variances forget: over `memory` observations, or a week's if that is more."""
    track.pace += (min(max(position - track.position, 0.0), DAY) - track.pace) / min(track.count, 100.0)
    track.position = position
    return min(1 / memory, max(track.pace / WEEK, 1 / _LONGEST_MEMORY)) if position else 1 / memory


@kernel
def _fast_forecast(track: Any, slow: float) -> tuple[float, float]:
    """The median of the last five values, and the forecast, which is linear in inputs taken relative to that."""
    a, b, c, d, e = track.recent[0], track.recent[1], track.recent[2], track.recent[3], track.recent[4]
    lower, upper = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    forecast = median = min(max(e, min(lower, upper)), max(lower, upper))
    for index, each in enumerate(
        (a, b, track.short_mean, track.long_mean, track.level, slow, slow + track.recent_error)
    ):
        track.inputs[index] = each - median
        forecast += track.weights[index] * (each - median)
    return median, forecast


@kernel
def _learn_weights(track: Any, target: float, z: float, scale: float, rate: float) -> None:
    """Ridge regression with Huber's weights and forgetting. One Gauss-Seidel sweep keeps the solution current."""
    weight = min(1.0, _CLIP / abs(z)) / scale**2
    inputs, weights, moments, gram = track.inputs, track.weights, track.moments, track.gram
    for one in range(_INPUTS):
        moments[one] += weight * inputs[one] * target - rate * moments[one]
        rest = moments[one]
        for other in range(_INPUTS):
            gram[one, other] += weight * inputs[one] * inputs[other] - rate * gram[one, other]
            rest -= gram[one, other] * weights[other]
        weights[one] += (rest - weights[one]) / (gram[one, one] + 1)


@kernel
def _remember(track: Any, value: float, error: float, afresh: bool) -> None:
    """With `afresh`, an excursion has just ended, and no running mean keeps anything of it."""
    for index in range(len(track.recent) - 1, -1, -1):
        track.recent[index] = value if afresh or not index else track.recent[index - 1]
    short, long = (1.0, 1.0) if afresh else (1 / 4, 1 / 16)
    track.short_mean += short * (value - track.short_mean)
    track.long_mean += long * (value - track.long_mean)
    track.recent_error += short * (error - track.recent_error)
    if afresh:
        track.excursion = 0.0
        for view in range(len(VIEWS)):
            track.views[view] = 0.0


@kernel
def _view_scale(track: Any, view: int) -> float:
    variance = max(track.view_variances[view], _INDEPENDENT[view])
    return math.sqrt(variance + _DOUBT * VIEWS[view].span / track.count)


@kernel
def _update_views(track: Any, fast_z: float, slow_z: float, field: Any) -> tuple[int, float, bool]:
    """The largest view on a watched side, its weighted size, and whether a slow view begins an excursion."""
    largest, raw_score, begins = SLOW_ERROR, 0.0, False
    for view in range(len(VIEWS)):
        signal, span = VIEWS[view].signal, VIEWS[view].span
        z, clip = (slow_z, _CLIP) if signal == SLOW else (fast_z, _FAST_CLIP)
        if signal == ROUGHNESS:
            z = min(abs(z), _CLIP) - track.roughness
        track.views[view] = (
            z if span == 1 else track.views[view] + (min(max(z, -clip), clip) - track.views[view]) / span
        )
        size = track.views[view] / _view_scale(track, view)
        begins |= signal == SLOW and abs(size) > _EXCURSION
        watched = field.up and field.down if signal == ROUGHNESS else _watched(size, field, False)
        if watched and abs(size) * _WEIGHTS[view] > abs(raw_score):
            largest, raw_score = view, size * _WEIGHTS[view]
    return largest, raw_score, begins


@kernel
def _learn_variances(
    track: Any, fast_z: float, slow_z: float, fast_unit: float, slow_unit: float, rate: float, unsure: bool
) -> None:
    """The units are the variances that a z of 1 stands for, with the slot's and the window's own effects taken out."""
    most = _VARIANCE_CLIP**2
    # The slow forecast improves as seasons are learned, so its early errors are forgotten sooner.
    slow_rate = 0.0 if unsure else max(rate, 2 / (track.count + 1))
    track.fast_variance += rate * (min(fast_z**2, most) * fast_unit - track.fast_variance)
    track.slow_variance += slow_rate * (min(slow_z**2, most) * slow_unit - track.slow_variance)
    track.roughness += rate * (min(abs(fast_z), _CLIP) - track.roughness)
    for view in range(len(VIEWS)):
        variance = track.view_variances[view]
        square = min(track.views[view] ** 2, most * max(variance, _INDEPENDENT[view]))
        track.view_variances[view] += (slow_rate if VIEWS[view].signal == SLOW else rate) * (square - variance)


@kernel
def _has_returned(track: Any, slow_z: float) -> bool:
    """Page's CUSUM test of the slow forecast against the excursion's mean. A large one ends at one ordinary value."""
    if not track.excursion:
        return False
    shift = track.excursion_mean
    track.return_evidence = max(track.return_evidence + shift * (shift / 2 - slow_z), 0.0)
    return bool(track.return_evidence > _RETURN)


@kernel
def _follow_excursion(track: Any, slow_z: float, slow_scale: float, position: float, field: Any) -> None:
    if not track.excursion:
        track.excursion_start, track.return_evidence = position, 0.0
        track.excursion_mean = slow_z if abs(slow_z) > _CLIP else track.views[SLOW_ERROR + 2]
    else:
        track.excursion_mean += (slow_z - track.excursion_mean) / min(track.excursion + 1, VIEWS[SLOW_ERROR + 2].span)
    track.excursion += 1
    # A change on an unwatched side opens no incident, and so is never adopted. After a day it becomes the level.
    lasting = position - track.excursion_start > DAY if position else track.excursion > field.memory
    if lasting and track.excursion > PRIOR_COUNT / 2 and not _watched(track.excursion_mean, field, False):
        track.level += track.excursion_mean * slow_scale
        _remember(track, track.recent[0], 0.0, True)


@kernel
def _describe(note: Any, expected: float, scale: float, track: Any) -> None:
    """The usual range is two standard deviations each way, within what the field has ever been."""
    note.expected = min(max(track.origin + track.unit * expected, track.lowest), track.highest)
    note.low = max(note.expected - 2 * scale * track.unit, track.lowest)
    note.high = min(note.expected + 2 * scale * track.unit, track.highest)
