"""How a metric departs from its level in each half hour of the local day and week.

The observations of one half hour are a visit to two slots, the day's and the week's. A visit is learned as a whole once
it is over, so each day counts once however busy it is, and a departure cannot move its own forecast. Means are offsets
from the level, and variances are multiples of the metric's overall variance.
"""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel

DAY, WEEK = 48, 7 * 48  # slots. A table holds the day's, then the week's from Monday on.
ORDINARY, HOLIDAY, MONTH_END = range(3)  # kinds of day

# `peak` is the furthest value of the slot's latest excursion. `flagged` says that this was on its latest visit, and for
# `lenient` more visits values up to it are expected. `shared` is the part of `variance` that comes from a visit's mean
# error, in 255ths.
SLOT = record(mean="f4", variance="f4", peak="f4", visits="u1", flagged="?", lenient="u1", shared="u1")
# A slot's brief daily job: the size of its jump, the day of its latest run, and the evidence that it is one.
_BRIEF_JOB = record(jump="f4", day="i4", votes="u1")
SEASONS = record(
    # The visit under way: sums over its observations outside excursions, and the furthest of all.
    slot="i8", count="f8", total="f8", error="f8", square="f8", peak="f8", peak_error="f8", raw_score="f8",
    jump="f8",  # the largest step from the median of the last five values
    has_excursion="?", has_onset="?", was_lenient="?",
    overruns="i8",  # how many visits in a row went beyond what their own slots expected
    # An episode is a run of visits with excursions: where the latest began. `onsets` counts those of about a day,
    # and `onset_size` is their mean log error.
    in_episode="?", episode_start="i8", onsets="f8", onset_size="f8",
    # Means over visits: their size, the relative variance of their mean error, and where in a slot observations fall.
    visits="f8", per_visit="f8", noise="f8", phase="f8",
    quietest="f8",  # the lowest offset to expect of a first weekend
    # The special day under way, its totals, and for each kind the latest two ratios of them, less one.
    day="i8", kind="i8", day_total="f8", day_expected="f8", excess="(3,2)f8",
    jobs=(_BRIEF_JOB, DAY),
)  # fmt: skip

_REMEMBERED = (8, 4)  # visits to a slot of the day, and of the week
_PRIOR_OBSERVATIONS, _MOST_PER_VISIT = 6, 6  # a slot's variance is shrunk; errors within a visit are correlated
_LENIENT_VISITS, LENIENCY = 3, 1.5  # for this many visits, a new job may reach this multiple of its peak
SCHEDULED = 25.0  # a slot's relative variance above this comes from a job
_STEP, _STEEPER = 8.0, 4.0  # a step between slots is so many standard deviations, and times the step beside it
_MOST_OVERRUNS = 2  # slots by which a job may outlast all its recent runs
_GRACE = 0.3  # of a slot: how late a job may start, if the slot has later observations to miss it by
_HARMLESS = 6.0  # a raw score that is too small to page at the default budget
_JOB_REACH = 2  # slots by which a brief job may stray, as cron's random delays make it
_JOB_VOTES, _PUNCTUAL_VOTES, _NEARBY_VOTES = 6, 3, 2  # so it is known after two days in one slot, or three nearby
_JOB_DOUBT = 0.2  # the share by which a new job is taken to vary from day to day
_LONGEST_RECURRING = 0.8  # of a day or week. A longer excursion covers every slot, so it is no scheduled job.
_MOST_ONSETS = 6.0  # excursions begun in a day. With more, some would recur by chance, so none is taken for a job
_STANDS_OUT = 5.0  # unless it is this many times their usual size


@kernel
def expect(seasons: Any, slots: Array, position: float, variance: float) -> tuple[float, float, float, float, float]:
    """At `position`, in slots since a Monday: the offset, relative variance, shared part and range of expected offsets.

    The shared part is the share of the variance that all of a visit's errors have in common, as when a job is larger on
    one night than on another. Only what clearly passes the metric's usual share counts.
    """
    number = math.floor(position)
    offset, relative, shared = 0.0, 1.0, 0.0
    for first, size in ((0, DAY), (DAY, WEEK)):
        slot = slots[first + number % size]
        if slot.visits or size == DAY:
            # Each cycle corrects the one before, as far as the correction stands out by two standard errors.
            step = _interpolated(slots, first, size, number, position - number - seasons.phase) - offset
            doubt = (seasons.noise + shared) * variance * relative / max(slot.visits, 1)
            offset += step**3 / (step**2 + 4 * doubt + 1e-300)
            worth = slot.visits * min(seasons.per_visit, 1 / max(shared, 1 / _MOST_PER_VISIT))
            weight, common = worth / (worth + _PRIOR_OBSERVATIONS), shared * relative
            relative += weight * (slot.variance - relative)
            common += weight * (max(slot.shared / 255 - 2 * seasons.noise, 0.0) * slot.variance - common)
            shared = common / relative
    low = high = offset
    for slot in (slots[number % DAY], slots[DAY + number % WEEK]):
        if slot.lenient:
            reach = offset + LENIENCY * (slot.peak - offset)
            low, high = min(low, reach), max(high, reach)
    before, own, after = slots[(number - 1) % DAY], slots[number % DAY], slots[(number + 1) % DAY]
    late, early = _step_to(before, own, after, variance), _step_to(after, own, before, variance)
    # A job may end late, though not ever later. One that has not begun within a few minutes is missing.
    is_overdue = position - number >= _GRACE or seasons.per_visit * _GRACE < 1
    if late and (seasons.overruns >= _MOST_OVERRUNS or (is_overdue and _is_toward_the_middle(slots, own.mean, late))):
        late = 0.0
    return offset, relative, shared, min(low, offset + min(late, early)), max(high, offset + max(late, early))


@kernel
def _is_toward_the_middle(slots: Array, offset: float, step: float) -> bool:
    """The middle is the day's mean offset, since the level stays near wherever the metric began."""
    for slot in slots[:DAY]:
        offset -= slot.mean / DAY
    return abs(offset + step) < abs(offset)


@kernel
def _step_to(near: Any, own: Any, far: Any, variance: float) -> float:
    """How far a neighbouring slot's values reach from this slot's mean, if a step lies between them. Otherwise 0.

    Jobs do not keep to the minute, so such a step may come a slot early or late. `far` is the other neighbour.
    """
    step = (near.peak if near.lenient else near.mean) - own.mean
    if not own.visits or step**2 < _STEP**2 * variance:
        return 0.0
    if near.lenient:  # a long job that is being learned slot by slot must stay one excursion to its end
        return 0.0 if near.flagged and own.flagged else LENIENCY * step
    is_ramp = near.variance <= SCHEDULED and abs(step) <= _STEEPER * abs(own.mean - far.mean)
    return 0.0 if is_ramp or not near.visits else step + math.copysign(2 * math.sqrt(variance * near.variance), step)


@kernel
def is_usual_at_some_time(slots: Array, offset: float, margin: float) -> bool:
    """Whether the offset lies among the slots' means, or within the margin of them."""
    is_reached = is_passed = False
    for slot in slots:
        if slot.visits:
            is_reached |= offset <= slot.mean + margin
            is_passed |= offset >= slot.mean - margin
    return is_reached and is_passed


@kernel
def is_first_weekend(slots: Array, position: float) -> bool:
    number = math.floor(position) % WEEK
    return bool(len(slots) and number >= 5 * DAY and not slots[DAY + number].visits)


@kernel
def _interpolated(slots: Array, first: int, size: int, number: int, along: float) -> float:
    """Linear within the slot, with van Leer's limited slope: exact on a ramp, and flat beside a step."""
    before, after = slots[first + (number - 1) % size], slots[first + (number + 1) % size]
    mean = np.float64(slots[first + number % size].mean)
    left, right = mean - before.mean, after.mean - mean
    if before.visits and after.visits and left * right > 0:
        return mean + along * 2 * left * right / (left + right)
    return mean


@kernel
def gather(seasons: Any, position: float, offset: float, error: float, lenient: bool, excursion: float) -> None:
    """Add an observation to the visit under way. `excursion` is its number in one, counted from 1, or else 0."""
    if not (seasons.count or seasons.has_excursion) or abs(error) > abs(seasons.peak_error):
        seasons.peak, seasons.peak_error = offset, error
    if excursion:
        seasons.has_excursion, seasons.has_onset = True, seasons.has_onset or excursion == 1
        return
    seasons.count += 1
    seasons.total += offset
    seasons.error += error
    seasons.square += error * error
    seasons.was_lenient |= lenient
    seen = min(seasons.visits * seasons.per_visit + seasons.count, 1000.0)
    seasons.phase += (position - math.floor(position) - seasons.phase) / seen


@kernel
def turn(seasons: Any, slots: Array, position: float, variance: float) -> None:
    """Learn the visit under way if the clock has left its slot. A straggler from the slot before does not end it."""
    if seasons.slot - 1 <= position < seasons.slot + 1:
        return
    seasons.onsets = seasons.onsets * math.exp(-abs(position - seasons.slot) / DAY) + seasons.has_onset
    if seasons.has_excursion and not seasons.in_episode:
        seasons.episode_start = seasons.slot
    size = math.log(abs(seasons.peak_error) + 1e-300)
    troubled = seasons.onsets > _MOST_ONSETS and size < seasons.onset_size + math.log(_STANDS_OUT)
    if seasons.has_onset:
        seasons.onset_size += (size - seasons.onset_size) / seasons.onsets
    seasons.in_episode = seasons.has_excursion
    seasons.overruns = (seasons.overruns + 1) * (seasons.was_lenient and not slots[seasons.slot % DAY].lenient)
    if seasons.has_excursion and not troubled:
        _note_excursion(seasons, slots)
    elif seasons.count:
        seasons.was_lenient &= not troubled
        _learn_visit(seasons, slots, variance)
    before, now = slots[seasons.slot % DAY], slots[math.floor(position) % DAY]
    if seasons.jump and math.isfinite(seasons.raw_score) and seasons.per_visit >= 2 and not troubled:
        _note_jump(seasons)
    seasons.slot = math.floor(position)
    if not (now.visits or now.lenient):
        now.mean = before.mean  # until a time of day has been seen, it is expected to be like the one before
    if is_first_weekend(slots, position):
        # A metric may fall below its nightly low on a weekend, by a quarter of its range.
        lowest, highest = np.float64(slots[0].mean), np.float64(slots[0].mean)
        for slot in slots[:DAY]:
            lowest, highest = min(lowest, slot.mean), max(highest, slot.mean)
        seasons.quietest = lowest - (highest - lowest) / 4
    seasons.count = seasons.total = seasons.error = seasons.square = seasons.raw_score = 0.0
    seasons.jump *= seasons.has_excursion  # a job may run on into the next slot
    seasons.has_excursion = seasons.has_onset = seasons.was_lenient = False


@kernel
def _learn_visit(seasons: Any, slots: Array, variance: float) -> None:
    seasons.visits = min(seasons.visits + 1, WEEK)
    seasons.per_visit += (seasons.count - seasons.per_visit) / seasons.visits
    mean, error = seasons.total / seasons.count, seasons.error / seasons.count
    day, week = slots[seasons.slot % DAY], slots[DAY + seasons.slot % WEEK]
    unforeseen = day.visits > 0 and is_first_weekend(slots, seasons.slot)  # this must not update the day's slot
    if day.visits and not (seasons.was_lenient or unforeseen):
        relative = expect(seasons, slots, seasons.slot + seasons.phase, variance)[1]
        seasons.noise += (error**2 / (variance * relative) - seasons.noise) * min(2 / seasons.visits, 1.0)
    for cycle in range(int(unforeseen), 2):
        slot, remembered = week if cycle else day, _REMEMBERED[cycle]
        # On a first visit the forecast knew nothing of the slot, so its mean error says little of the next one's.
        bias = error if slot.visits else math.copysign(min(abs(error), math.sqrt(variance)), error)
        square, common = seasons.square / seasons.count - error**2 + bias**2, bias**2
        if seasons.was_lenient:  # a job that takes a moment of the slot must lie within three standard deviations
            common = max(common, (_JOB_DOUBT * error) ** 2)
            square = max(square, (seasons.peak_error - error) ** 2 / 9, common)
        slot.lenient = max(slot.lenient, 1) - 1 if slot.visits or seasons.was_lenient else 0
        slot.visits, slot.flagged = min(slot.visits + 1, remembered), False
        slot.mean += (mean - slot.mean) / slot.visits
        rate, before = 2 / (slot.visits + 1), slot.shared / 255 * slot.variance
        slot.variance += (min(square / variance, 1e30) - slot.variance) * rate
        slot.shared = round(255 * min((before + rate * (common / variance - before)) / (slot.variance + 1e-30), 1.0))


@kernel
def _note_excursion(seasons: Any, slots: Array) -> None:
    """It is not learned. But one that comes on two visits running is a schedule, and the slot starts again."""
    for first, size in ((DAY, WEEK), (0, DAY)):
        slot = slots[first + seasons.slot % size]
        if seasons.slot - seasons.episode_start > _LONGEST_RECURRING * size:
            slot.flagged = False
            continue
        recurs = slot.flagged and 1 / LENIENCY < (slot.peak - slot.mean) / (seasons.peak - slot.mean) < LENIENCY
        if recurs and size == DAY:  # the week's slots for this time of day would overrule the day's new mean
            for weekday in range(7):
                other = slots[DAY + weekday * DAY + seasons.slot % DAY]
                if other.visits:
                    other.peak, other.visits, other.lenient = other.mean, 0, _LENIENT_VISITS
        if recurs or (size == DAY and not slot.visits):  # one seen on the first day needs no second sighting
            slot.visits, slot.lenient = 0, _LENIENT_VISITS
        slot.peak, slot.flagged = seasons.peak, True


@kernel
def _note_jump(seasons: Any) -> None:
    """Count the visit's jump as a run of a brief job, in its own slot and in those to which such a job may stray.

    A jump that was not unusual only keeps a job in mind, since the slot may have learned to expect it.
    """
    is_unusual = seasons.raw_score > _HARMLESS or seasons.was_lenient
    for number in range(seasons.slot - _JOB_REACH, seasons.slot + _JOB_REACH + 1):
        day, slot = divmod(number, DAY)
        job = seasons.jobs[slot]
        is_known, is_alike = _is_known(job, day), 1 / LENIENCY < seasons.jump / job.jump < LENIENCY
        if is_alike and (is_known or day - job.day <= 1):
            job.jump += (seasons.jump - job.jump) / _LENIENT_VISITS
        elif is_unusual and not is_known:
            job.jump, job.votes, job.day = seasons.jump, 0, day - 1
        else:
            continue
        if is_unusual and day > job.day:
            job.votes = min(job.votes + (_PUNCTUAL_VOTES if number == seasons.slot else _NEARBY_VOTES), _JOB_VOTES)
        job.day = day


@kernel
def _is_known(job: Any, day: int) -> bool:
    return bool(job.votes >= _JOB_VOTES and day - job.day <= _LENIENT_VISITS)


@kernel
def discounted(seasons: Any, position: float, jump: float, raw_score: float) -> float:
    """The raw score is harmless if a brief job runs at about this time each day, and jumps that way and as far."""
    day, slot = divmod(math.floor(position), DAY)
    job = seasons.jobs[slot]
    is_job = _is_known(job, day) and 0 < jump / job.jump < LENIENCY and jump * raw_score > 0
    return min(max(raw_score, -_HARMLESS), _HARMLESS) if is_job else raw_score


@kernel
def usual_excess(seasons: Any, kind: int) -> float:
    """By what share both of the latest two days of this kind passed their forecast, or fell short of it."""
    latest, before = seasons.excess[kind, 0], seasons.excess[kind, 1]
    return math.copysign(min(abs(latest), abs(before)), latest) if latest * before > 0 else 0.0


@kernel
def gather_special(seasons: Any, position: float, kind: int, value: float, base: float) -> None:
    """Total the special day under way, against `base`. Its ratio is kept once another day has begun."""
    if math.floor(position / DAY) != seasons.day:
        if seasons.day_expected:
            excess = seasons.excess[seasons.kind]
            excess[0], excess[1] = seasons.day_total / seasons.day_expected - 1, excess[0]
        seasons.day, seasons.kind, seasons.day_total, seasons.day_expected = math.floor(position / DAY), kind, 0.0, 0.0
    if kind != ORDINARY:
        seasons.day_total += value
        seasons.day_expected += base
