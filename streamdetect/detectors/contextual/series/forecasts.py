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
from streamdetect.calibration.calibrator import LIGHT, SPIKY, USUAL
from streamdetect.compiled import kernel
from streamdetect.detectors.contextual.series import seasons as season
from streamdetect.detectors.contextual.series.seasons import DAY, HOLIDAY, LENIENCY, ORDINARY, WEEK
from streamdetect.detectors.contract import PEEK, TOLERATE, TRUST
from streamdetect.detectors.statistical.transforms import decimal_step

# What a view is an EWMA of: either forecast's standardised error, or the root of the fast error's size, centred.
FAST, SLOW, ROUGHNESS = range(3)
# Averaging thins a tail, so the same size is rarer in a longer view, and weighs more.
VIEWS = np.array(
    [(FAST, 1, 1), (FAST, 3, 1.25), (SLOW, 1, 1), (SLOW, 3, 1.25), (SLOW, 10, 1.6), (SLOW, 40, 1.6),
     (ROUGHNESS, 40, 1.2)],
    record(signal="i8", span="f8", weight="f8"),
)  # fmt: skip
SLOW_ERROR, _SLOW_MEAN, _LONG_MEAN = 2, 4, 5  # the views of the slow error itself, and of its means over 10 and 40
_INDEPENDENT = 1 / (2 * VIEWS["span"] - 1)  # each view's variance if errors were independent
_INPUTS = 7
_ROUGHNESS_MEAN, _ROUGHNESS_DEVIATION = 0.822, 0.349  # of the root of a standard normal's size

# One field of one entity. Values are kept as (value - origin) / unit, which the seasons' single precision can hold.
TRACK = record(
    origin="f8", unit="f8", resolution="f8", lowest="f8", highest="f8",
    count="f8", changes="f8", position="f8", pace="f8", events="f8",
    level="f8", slow_variance="f8", fast_variance="f8", roughness="f8", sixth_moments="2f8", spike_rate="f8",
    views=f"{len(VIEWS)}f8", view_variances=f"{len(VIEWS)}f8",
    recent="5f8", short_mean="f8", long_mean="f8", recent_error="f8",
    inputs=f"{_INPUTS}f8", weights=f"{_INPUTS}f8", moments=f"{_INPUTS}f8", gram=f"({_INPUTS},{_INPUTS})f8",
    excursion="f8", excursion_start="f8", excursion_mean="f8", return_evidence="f8",
    fast_onset="f8", slow_onset="f8", onset_learned="f8", has_changed="i8",
)  # fmt: skip
# `recent` is a running mean, where only that is unusual. `chosen` is the view to tell of, or -1 if there was no value.
# `tail` is the calibration's stratum. `lasting` says that the value continues an excursion, and is not counted there.
NOTE = record(
    raw_score="f8", statistic="f8", recent="f8", expected="f8", low="f8", high="f8",
    chosen="i4", seasonal="?", excluded="?", tail="u1", lasting="?",
)  # fmt: skip
FIELD = record(up="?", down="?", growing="?", counted="?", averaged="?", follows="?", memory="f8")

PRIOR_COUNT = 16.0  # observations that `baseline` scores before a track starts from its level and variance
_EXCURSION = 8.0  # standard deviations of a slow view that begin an excursion: about what pages on a real metric
_RETURN = 6.0  # the log-likelihood ratio at which Page's test ends one: wrong about once in 400
_LEAST_SHIFT = 2.0  # standard deviations of the longest mean. A smaller shift is too near the forecast to test.
_USUAL = 2.0  # standard deviations each way: the usual range
CLIP = 4.0  # standard deviations: what is plainly unusual, and where errors are winsorised for learning
_VARIANCE_CLIP = 20.0  # the same for variances: a gross value moves them little, but frequent spikes become usual
# A single error counts for more in a metric with a light tail, and for less in one with a very heavy tail.
# The measure of that is the sixth root of the errors' sixth moment.
_USUAL_TAIL, _PRIOR_TAIL_COUNT = 2.6, 200.0  # that root for a usual real metric, and its weight in observations
_NORMAL_SIXTH_MOMENT, _TAIL_CLIP = 15.0, 12.0  # the least that is believed; where errors are winsorised for it
_HEAVY_TAIL = 3.5  # that root for a metric whose errors reach 8 standard deviations once in 150 values
_LIGHT_TAIL = 2.0  # that root for Student's t with about six degrees of freedom, under which a tail counts as light
_FULL_WEIGHT = 6.0  # standard deviations, under which a running mean's weight shrinks with its size
# A metric is spiky if this share of its values begin an excursion, and so many a day, which is too often for faults.
_SPIKY_RATE, _SPIKY_DAY = 0.002, 1.5
_YOUNG = 2000  # observations, after which no metric becomes spiky, so that an attack cannot make itself normal
_LONGEST_SPIKE = 12  # observations. The rest of a longer excursion is no normal behaviour, even for a spiky metric.
_DOUBT = 4.0  # spans: with so few observations learned, a view's variance is taken to be twice what it has shown
_LEAST = 0.3  # the standard deviation of rounding, in steps of the data
_HOLIDAY = 4.0  # times an ordinary day's variance, since no two holidays are alike
_LONGEST_MEMORY = 100_000.0  # observations
_FURTHEST = 1e18  # units from the origin, whose square single precision can still hold

# What is worked out for the value at hand, in the track's units. `slow` is the slow forecast, and `expected` the
# nearest value that a schedule or the calendar explains, from `low` to `high`. `base` is what a special day is compared
# with. `shared` is as `seasons.expect` gives it, and `fast_weight` is under 1 just after a step in the seasons.
STEP = record(
    given="f8", value="f8", position="f8", events="f8", zero="f8", least="f8",
    slow="f8", base="f8", low="f8", high="f8", expected="f8", slow_unit="f8", slow_scale="f8", slow_z="f8",
    median="f8", fitted="f8", fast="f8", fast_unit="f8", fast_scale="f8", fast_z="f8", roughness="f8",
    shared="f8", fast_weight="f8", kind="i4", excused="?", unsure="?", repeated="?", returned="?",
)  # fmt: skip


@kernel
def score_and_learn(
    values: Array, events: Array, action: Array, partial: Array, positions: Array, kinds: Array, places: Array,
    priors: Array, fields: Array, tracks: Array, all_seasons: Array, all_slots: Array, steps: Array, notes: Array,
) -> None:  # fmt: skip
    """Each row's entity is at `places` in the tables. A new track starts from `priors`, which are the baseline's."""
    step = steps[0]
    for row, place in enumerate(places):
        for column, field in enumerate(fields):
            track, seasons, slots = tracks[place, column], all_seasons[place, column], all_slots[place, column]
            note, prior = notes[row, column], priors[row, column]
            step.given, step.events = values[row, column], events[row]
            step.position, step.kind = positions[row], kinds[row]
            is_known = prior.count >= PRIOR_COUNT / 2 and math.isfinite(step.given + prior.variance)
            if not track.count and action[row] != PEEK and is_known:
                _start(track, step, prior)
            if not track.count or math.isnan(step.given):
                note.chosen = -1
                continue
            rising = partial[row] and field.growing  # an incomplete window, whose value can only be too low
            learns = action[row] != PEEK and not rising
            step.least = _least_variance(step.given, track)
            if learns and len(slots):
                season.turn(seasons, slots, step.position, max(track.slow_variance, step.least))
            _forecast_slowly(step, track, seasons, slots, field)
            _describe(note, step, track, slots)
            if not (learns or (field.follows and not partial[row])):  # it is only asked about
                watched = _watched(step.slow_z, field) and not (rising and step.slow_z < 0)
                note.raw_score = step.slow_z / _view_scale(track, SLOW_ERROR) if watched else 0.0
                continue

            _forecast_fast(step, track)
            step.returned = _has_returned(track, step)
            _remember(track, step.value, step.value - step.expected, step.returned)
            view, note.raw_score, begins = _update_views(track, step, field)
            is_brief = track.excursion <= _LONGEST_SPIKE
            jump = _largest_jump(step, seasons.jump)
            if learns:
                seasons.jump = jump
                seasons.raw_score = max(seasons.raw_score, abs(note.raw_score) if is_brief else math.inf)
            if len(slots) and is_brief:
                note.raw_score = season.discounted(seasons, step.position, jump, note.raw_score)
            if abs(step.slow_z) < CLIP < abs(note.raw_score):
                _describe_view(note, view, step, track)
            elif track.excursion and abs(step.slow_z) < CLIP:
                _set_recent(note, track.excursion_mean, step, track)
            if track.excursion or (begins and action[row] != TRUST):
                _follow_excursion(track, step, field, action[row] == TOLERATE)
            note.excluded = track.excursion > 0 and step.kind == ORDINARY and _watched(track.excursion_mean, field)
            note.lasting = track.excursion > (_LONGEST_SPIKE if note.tail == SPIKY else 1)
            if learns:
                _learn(step, track, seasons, slots, field)


@kernel
def _start(track: Any, step: Any, prior: Any) -> None:
    deviation = math.sqrt(prior.variance)
    track.origin, track.unit = prior.mean, deviation or abs(prior.mean) or 1.0
    track.resolution, track.events, track.position = decimal_step(step.given, 1.0), step.events, step.position
    track.lowest, track.highest = min(prior.mean, step.given), max(prior.mean, step.given)
    track.count = track.changes = min(max(prior.count, PRIOR_COUNT), 4 * PRIOR_COUNT)
    track.slow_variance = track.fast_variance = (deviation / track.unit) ** 2
    track.sixth_moments[FAST] = track.sixth_moments[SLOW] = _USUAL_TAIL**6
    track.roughness = _ROUGHNESS_MEAN if deviation else 0.0
    for view in range(len(VIEWS)):
        track.view_variances[view] = _INDEPENDENT[view]


@kernel
def _forecast_slowly(step: Any, track: Any, seasons: Any, slots: Array, field: Any) -> None:
    """Also sets the scales of both errors."""
    step.value = min(max((step.given - track.origin) / track.unit, -_FURTHEST), _FURTHEST)
    step.zero, variance = -track.origin / track.unit, max(track.slow_variance, step.least)
    offset, relative, step.shared, low, high = 0.0, 1.0, 0.0, 0.0, 0.0
    if len(slots):
        offset, relative, step.shared, low, high = season.expect(seasons, slots, step.position, variance)
    step.slow = step.base = track.level + offset
    if step.kind == HOLIDAY:
        sunday = 6 * DAY + step.position % DAY
        step.base, relative = track.level + season.expect(seasons, slots, sunday, variance)[0], relative * _HOLIDAY
    if step.kind != ORDINARY:
        excess = season.usual_excess(seasons, step.kind)
        relative *= (1 + max(excess, 0.0)) ** 2
        for edge in (step.base, step.base + (step.base - step.zero) * excess):
            reach = offset + LENIENCY * (edge - step.slow)
            low, high = min(low, reach), max(high, reach)
    step.expected = min(max(step.value, track.level + low), track.level + high)
    step.excused = step.expected != step.slow

    # A mean of few events varies more. A count varies with its size, as Poisson's law has it, and can be one more.
    factor, least = max(track.events / max(step.events, 1.0), 1.0) if field.averaged else 1.0, step.least
    if field.counted and step.value >= step.expected:
        least = max(least, (max(step.expected - step.zero, 0.0) + 1 / track.unit) / track.unit)
    elif field.counted:
        factor = math.sqrt(
            (max(step.value - step.zero, 0.0) * track.unit + 1) / (max(step.expected - step.zero, 0.0) * track.unit + 1)
        )
    # The fast error's variance follows the slot's as far as the two errors are the same noise.
    fast_relative = 1 + min(track.fast_variance / variance, 1.0) * (relative - 1)
    step.slow_scale = math.sqrt(max(track.slow_variance * relative * factor, least))
    step.fast_scale = math.sqrt(max(track.fast_variance * fast_relative * factor, least))
    # What a z of 1 stands for, with the slot's and the window's own effects taken out.
    step.slow_unit = step.slow_scale**2 / (factor * relative)
    step.fast_unit = min(step.fast_scale**2 / (factor * fast_relative), max(track.fast_variance, least))

    step.unsure = step.value < step.expected and season.is_first_weekend(slots, step.position)
    step.low, step.high = track.level + (min(low, seasons.quietest) if step.unsure else low), track.level + high
    step.slow_z = _slow_error(step, 0.0) / step.slow_scale


@kernel
def _slow_error(step: Any, shift: float) -> float:
    """The value's distance from the expected interval, if that were moved by `shift`."""
    return float(step.value - min(max(step.value, step.low + shift), step.high + shift))


@kernel
def _forecast_fast(step: Any, track: Any) -> None:
    """Linear in inputs that are taken relative to the median of the last five values."""
    a, b, c, d, e = track.recent[0], track.recent[1], track.recent[2], track.recent[3], track.recent[4]
    lower, upper = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    step.fitted = step.median = min(max(e, min(lower, upper)), max(lower, upper))
    value, stepped = step.value, step.expected + track.recent_error
    for index, each in enumerate((a, b, track.short_mean, track.long_mean, track.level, step.expected, stepped)):
        track.inputs[index] = each - step.median
        step.fitted += track.weights[index] * track.inputs[index]

    step.fast = step.fitted
    foretold = step.excused or abs(stepped - step.fitted) > CLIP * step.fast_scale
    if step.excused and step.kind == ORDINARY and not step.unsure:  # a job may start or end at any moment
        step.fast = step.expected
    elif track.excursion:  # a step back toward the slow forecast is no surprise
        step.fast = min(max(value, min(step.fitted, step.expected)), max(step.fitted, step.expected))
    elif foretold and abs(value - stepped) < abs(value - step.fitted) / 2:  # nor is a step that the seasons foretell
        step.fast = stepped
    # Just after a step in the seasons, the latest values say little, so the step is added to the error's scale.
    seasonal_step = max(abs(stepped - track.short_mean) - CLIP * math.sqrt(step.slow_unit), 0.0)
    step.fast_weight = 1 / (1 + (seasonal_step / step.fast_scale) ** 2)
    step.fast_scale /= math.sqrt(step.fast_weight)
    step.fast_z, step.repeated = (value - step.fast) / step.fast_scale, value == a
    size = 0.0 if step.repeated else math.sqrt(min(abs(step.fast_z), CLIP))
    in_job = step.excused or step.fast_scale**2 > season.SCHEDULED * step.fast_unit  # calm there is not a stuck sensor
    step.roughness = 0.0 if in_job else (size - track.roughness) * step.fast_weight


@kernel
def _largest_jump(step: Any, earlier: float) -> float:
    """The visit's largest significant step so far. An opposite one must be clearly larger: it may be the job's end."""
    jump = step.value - step.median
    least = max(abs(earlier) * (LENIENCY if jump * earlier < 0 else 1.0), CLIP * math.sqrt(step.fast_unit))
    return float(jump if abs(jump) > least else earlier)


@kernel
def _learn(step: Any, track: Any, seasons: Any, slots: Array, field: Any) -> None:
    error = min(max(step.slow_z, -CLIP), CLIP) * step.slow_scale
    if len(slots):
        season.gather_special(seasons, step.position, step.kind, step.value - step.zero, step.base - step.zero)
    if len(slots) and step.kind == ORDINARY:
        whole = step.value - step.slow if step.excused or step.unsure or track.excursion else error
        lenient = abs(step.expected - step.slow) > CLIP * step.slow_scale
        season.gather(seasons, step.position, step.slow + whole - track.level, whole, lenient, track.excursion)
    least_rate = _least_rate(track, step.position, field.memory)
    if track.excursion <= 1 and (track.count < _YOUNG or _is_spiky(track)):
        track.spike_rate += max(1 / (track.count + 1 / _SPIKY_RATE), least_rate) * (track.excursion - track.spike_rate)
    if track.excursion:
        return
    rate = max(1 / track.count, least_rate)
    track.count += 1
    track.events += rate * (step.events - track.events)
    track.roughness += 2 * rate * step.roughness
    track.lowest, track.highest = min(track.lowest, step.given), max(track.highest, step.given)
    track.resolution = decimal_step(step.given, track.resolution)
    if step.excused:
        return
    most = CLIP * math.sqrt(step.slow_unit)  # or a large job's errors would move the level of the other hours
    track.level += rate * min(max(error, -most), most)
    if not step.returned:
        _learn_weights(
            track, step.value - step.median, (step.value - step.fitted) / step.fast_scale, step.fast_scale, rate
        )
    if not (step.repeated and step.given == 0 and track.has_changed):  # zeros say nothing of the other values' size
        _learn_variances(step, track, least_rate)


@kernel
def _learn_variances(step: Any, track: Any, least_rate: float) -> None:
    track.changes, track.has_changed = track.changes + 1, track.has_changed or not step.repeated
    # The slow forecast improves as seasons are learned, so its early errors are forgotten sooner.
    fast_rate = max(least_rate, 1 / track.changes) * step.fast_weight
    slow_rate = 0.0 if step.unsure else max(least_rate, 2 / track.changes)
    # An excursion's first value counts once it is over, or spikes that keep coming would never be usual.
    # With a history, at most one in twice the clip squared does, so that no attack can more than double a variance.
    fast_z, slow_z = step.fast_z, step.slow_z
    if step.returned and track.changes - track.onset_learned > min(track.changes / 8, 2 * _VARIANCE_CLIP**2):
        fast_z, slow_z, track.onset_learned = track.fast_onset, track.slow_onset, track.changes
    rate = max(least_rate, 1 / (track.changes + _PRIOR_TAIL_COUNT))
    for signal, z in enumerate((step.fast_z, step.slow_z)):
        size = min(abs(z) / _view_scale(track, signal * SLOW_ERROR), _TAIL_CLIP)
        track.sixth_moments[signal] += rate * (size**6 - track.sixth_moments[signal])
    track.fast_variance += fast_rate * (min(abs(fast_z), _VARIANCE_CLIP) ** 2 * step.fast_unit - track.fast_variance)
    track.slow_variance += slow_rate * (min(abs(slow_z), _VARIANCE_CLIP) ** 2 * step.slow_unit - track.slow_variance)
    for view in range(len(VIEWS)):
        variance, rate = track.view_variances[view], slow_rate if VIEWS[view].signal == SLOW else fast_rate
        square = min(track.views[view] ** 2, CLIP**2 * max(variance, _INDEPENDENT[view]))
        track.view_variances[view] += rate * (square - variance)


@kernel
def _is_spiky(track: Any) -> bool:
    return bool(track.spike_rate > max(_SPIKY_RATE, _SPIKY_DAY * track.pace / DAY))


@kernel
def _least_variance(given: float, track: Any) -> float:
    """Data cannot be steadier than its last decimal place. But a fall to zero, as of a heartbeat, is never rounding."""
    step = min(track.resolution, track.lowest / 8) if given == 0 < track.lowest else track.resolution
    return (max(_LEAST * step, 1e-13 * abs(track.origin)) / track.unit) ** 2


@kernel
def _watched(departure: float, field: Any) -> bool:
    return bool(field.up if departure > 0 else field.down)


@kernel
def _least_rate(track: Any, position: float, memory: float) -> float:
    """How fast a track forgets: over `memory` observations, or a week's if that is more."""
    track.pace += (min(max(position - track.position, 0.0), DAY) - track.pace) / min(track.count, 100.0)
    track.position = position
    return min(1 / memory, max(track.pace / WEEK, 1 / _LONGEST_MEMORY)) if position else 1 / memory


@kernel
def _learn_weights(track: Any, target: float, z: float, scale: float, rate: float) -> None:
    """Ridge regression with Huber's weights and forgetting. One Gauss-Seidel sweep keeps the solution current."""
    weight = min(1.0, CLIP / abs(z)) / scale**2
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
    # The doubt soon fades, or raw scores would go on growing for weeks, and stay ahead of their calibration.
    doubt = _DOUBT * VIEWS[view].span / track.count
    return math.sqrt(variance * (1 + doubt * min(doubt, 1.0)))


@kernel
def _update_views(track: Any, step: Any, field: Any) -> tuple[int, float, bool]:
    """The largest view on a watched side, its weighted size, and whether a slow view begins an excursion."""
    largest, raw_score, begins = SLOW_ERROR, 0.0, False
    for view in range(len(VIEWS)):
        signal, span = VIEWS[view].signal, VIEWS[view].span
        z = step.fast_z if signal == FAST else step.slow_z if signal == SLOW else step.roughness / _ROUGHNESS_DEVIATION
        scale, rate = _view_scale(track, view), 1 / span
        worth = 1 / (1 + step.shared / scale**2) if signal == SLOW else 1.0  # a visit's shared error never averages out
        if signal == SLOW and track.excursion:  # the means stay high through a job, in which the change cannot be seen
            rate *= 0.0 if step.excused else worth
        elif span > 1:  # so that one spike moves no mean far
            z = min(max(z, -_EXCURSION), _EXCURSION) * math.sqrt(worth)
        track.views[view] = z if span == 1 else track.views[view] + rate * (z - track.views[view])
        size = track.views[view] / scale
        begins |= signal == SLOW and abs(size) > _EXCURSION
        watched = field.up and field.down if signal == ROUGHNESS else _watched(size, field)
        if span == 1:
            tail = max(track.sixth_moments[signal], _NORMAL_SIXTH_MOMENT) ** (1 / 6)
            size *= min(max(tail, _USUAL_TAIL), _HEAVY_TAIL) / tail
        else:  # small means wander with the metric, and would crowd out the single errors that the tail is fitted to
            size *= VIEWS[view].weight * min(abs(size) / _FULL_WEIGHT, 1.0)
        if watched and abs(size) > abs(raw_score):
            largest, raw_score = view, size
    return largest, raw_score, begins


@kernel
def _has_returned(track: Any, step: Any) -> bool:
    """Page's CUSUM test of the slow forecast against the same shifted by the excursion's mean.

    A large excursion ends at one ordinary value, but none ends in a noisy hour or a job, where both would fit.
    """
    if not track.excursion:
        return False
    deviation = math.sqrt(step.slow_unit)
    size = max(abs(track.excursion_mean) / deviation, _LEAST_SHIFT * _view_scale(track, _LONG_MEAN))
    if abs(step.slow_z) > _USUAL:  # a value still out of range is no return just because those before lay further
        size = min(size, _EXCURSION)
    shift = math.copysign(size * deviation, track.excursion_mean)
    # Inside an interval the error is 0, which is no better a fit than the usual squared error of 1.
    log_ratio = ((_slow_error(step, shift) / step.slow_scale) ** 2 - step.slow_z**2 - step.excused) / 2
    track.return_evidence = max(track.return_evidence + log_ratio, 0.0)
    return bool(track.return_evidence > _RETURN + math.log(track.excursion))  # a long one has more chances of error


@kernel
def _follow_excursion(track: Any, step: Any, field: Any, is_tolerated: bool) -> None:
    if not track.excursion:
        track.excursion_start, track.return_evidence = step.position, 0.0
        track.fast_onset, track.slow_onset = step.fast_z, step.slow_z
        track.excursion_mean = step.slow_scale * (step.slow_z if abs(step.slow_z) > CLIP else track.views[_SLOW_MEAN])
    else:
        precision = min(step.slow_unit / step.slow_scale**2, 1.0)
        rate = precision / min(track.excursion + 1, VIEWS[_SLOW_MEAN].span)
        track.excursion_mean += rate * _slow_error(step, track.excursion_mean)
    track.excursion += 1
    # A change that is tolerated, or on an unwatched side, is never adopted. After a day it becomes the level.
    lasting = step.position - track.excursion_start > DAY if step.position else track.excursion > field.memory
    if lasting and track.excursion > PRIOR_COUNT / 2 and (is_tolerated or not _watched(track.excursion_mean, field)):
        track.level += track.excursion_mean
        _remember(track, step.value, 0.0, True)


@kernel
def _describe(note: Any, step: Any, track: Any, slots: Array) -> None:
    note.statistic, note.chosen, note.recent, note.excluded = step.slow_z, SLOW_ERROR, math.nan, False
    is_light = max(track.sixth_moments[FAST], track.sixth_moments[SLOW]) < _LIGHT_TAIL**6
    note.lasting, note.tail = False, SPIKY if _is_spiky(track) else LIGHT if is_light else USUAL
    note.seasonal = abs(step.slow_z) > CLIP and track.lowest <= step.given <= track.highest
    if note.seasonal:
        margin = _USUAL * math.sqrt(step.slow_unit)
        note.seasonal = season.is_usual_at_some_time(slots, step.value - track.level, margin)
    _set_range(note, step.expected, step.slow_scale, track)


@kernel
def _describe_view(note: Any, view: int, step: Any, track: Any) -> None:
    """For a value that does not itself show what is unusual."""
    note.chosen, mean = view, view + SLOW_ERROR * (view < SLOW_ERROR)  # the slow view of the same span
    if VIEWS[view].signal == FAST and abs(step.fast_z) > CLIP:
        note.chosen = 0
        _set_range(note, step.fast, step.fast_scale, track)
    elif VIEWS[view].signal != ROUGHNESS and track.views[mean] * np.sign(note.raw_score) > 3 * _view_scale(track, mean):
        note.chosen = mean
        _set_recent(note, track.views[mean] * step.slow_scale, step, track)


@kernel
def _set_recent(note: Any, shift: float, step: Any, track: Any) -> None:
    recent = track.origin + track.unit * (step.expected + shift)
    note.recent = min(max(recent, min(track.lowest, step.given)), max(track.highest, step.given))


@kernel
def _set_range(note: Any, expected: float, scale: float, track: Any) -> None:
    """Within what the field has ever been."""
    note.expected = min(max(track.origin + track.unit * expected, track.lowest), track.highest)
    note.low = max(note.expected - _USUAL * scale * track.unit, track.lowest)
    note.high = min(note.expected + _USUAL * scale * track.unit, track.highest)
