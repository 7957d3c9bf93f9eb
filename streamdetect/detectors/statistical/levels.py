"""The kernel behind `baseline`: each entity's level and spread, shrunk toward its peers', one observation at a time."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import LEARN, PEEK, TRUST
from streamdetect.detectors.statistical.scales import LINEAR, slope, straighten, unstraighten
from streamdetect.prefetch import AHEAD, prefetch

FIELD = record(unit="f8", step="f8", lowest="f8", dither="f8", borrowed="f8", kind="i4", growing="i4")
ENTITY = record(mean="f8", variance="f8", latest="f8", count="f4", repeats="f4", suspicion="f4")
GROUP = record(mean="f8", variance="f8", within="f8", weight="f4", within_weight="f4", members="f8")
# `departure` is from the entity's own centre, and `standing` from its peers', each in its spreads.
# A standing under 1 may be given as 0.
NOTE = record(
    straight="f8", departure="f8", standing="f8", centre="f8", spread="f8", lowest="f8", count="f8", within="f8"
)

_NEW = 8
_EXCUSE = 2.0  # spreads past the guard that an entity with under `_NEW` observations may be, and still be learned
GROWN = 100  # from here on an entity is judged by its own history alone
_BEND = 4.0  # spreads
_SPARSE = 4.0
_GROUP_MEMORY = 20_000.0


@kernel
def score_and_learn(
    values: Array, entity: Array, peers: Array, action: Array, partial: Array,
    up: bool, down: bool, low_guard: float, high_guard: float,
    memory: float, with_standing: bool, fields: Array, entities: Array, groups: Array,
    raw_score: Array, statistic: Array, notes: Array, learned: Array,
) -> None:  # fmt: skip
    clip = max(high_guard if up else 0.0, -low_guard if down else 0.0)  # binds on an unwatched side, and in youth
    for row in range(len(values)):
        prefetch(entities, entity[min(row + AHEAD, len(values) - 1)])
        raw_score[row] = statistic[row] = least_excusable = 0.0
        for column in range(len(fields)):
            value, field, note = values[row, column], fields[column], notes[row, column]
            own, everyone = entities[entity[row], column], groups[0, column]
            mean, variance, within = everyone.mean, everyone.variance, _within(everyone)
            if own.count < GROWN or with_standing:
                for level in range(peers.shape[1]):
                    if peers[row, level] >= 0:
                        mean, variance, within = _narrow(mean, variance, within, groups[peers[row, level] + 1, column])
            note.centre, own_variance = _expect(own, mean, variance, within, field.borrowed)
            note.spread = _spread(own_variance, note.centre, value, own, field)
            note.count, note.lowest, note.within = own.count, field.lowest, within
            note.straight = straighten(value, field)
            note.standing = 0.0
            if with_standing and (note.straight - mean) ** 2 > variance:
                note.standing = (note.straight - mean) / _spread(variance, mean, value, own, field)
            # A field that few events have held yet has no baseline to depart from.
            departure = (note.straight - note.centre) / note.spread if everyone.weight >= 4 else 0.0
            if departure < -_BEND and field.kind != LINEAR:
                departure = max(departure, _far_below(value, note, field))
            if math.isnan(value):
                departure = math.nan
            elif not (up if departure > 0 else down and not (partial[row] and field.growing)):
                departure = 0.0
            note.departure = departure
            departure = _smoothed(departure, value, note, field, action[row] == PEEK)
            odd = departure
            if abs(departure) > _BEND and _returns_to_peers(own, note, mean, variance):
                odd = math.copysign((note.straight - mean) / max(math.sqrt(variance), note.spread), odd)
            elif abs(departure) > clip:
                odd += math.copysign(min(_beyond_peers(note, mean, variance), abs(departure) - clip), odd)
            if abs(odd) > abs(raw_score[row]):
                raw_score[row], statistic[row] = odd, note.departure
            if departure and (own.count < GROWN or _is_fixed(own)):
                departure = _excused(departure, own, note, mean, variance, within, clip)
            if abs(departure) > abs(least_excusable):
                least_excusable = departure
        learned[row] = action[row] == TRUST or (action[row] == LEARN and low_guard <= least_excusable <= high_guard)
        # Trouble comes in spells: after an anomaly, the same entity's next departures count for a little more.
        own = entities[entity[row], 0]
        raw_score[row] += 0.6 * own.suspicion * min(max(raw_score[row], -3.0), 3.0)
        if action[row] != PEEK:
            past_guard = least_excusable / (high_guard if least_excusable > 0 else low_guard) - 1
            own.suspicion = min(0.875 * own.suspicion + 2 * max(past_guard, 0.0), 1.0)
        if not learned[row]:
            continue
        for column in range(len(fields)):
            value, field, own = values[row, column], fields[column], entities[entity[row], column]
            if math.isnan(value):
                continue
            field.step = decimal_step(value, field.step)
            if value < 0:
                field.lowest = -math.inf
            note = notes[row, column]
            reach = clip * note.spread if groups[0, column].weight >= 4 else math.inf
            if 2 < own.count < GROWN / 2:
                _adjust_borrowing(field, own, note)
            pull = min(max(note.straight - own.mean, -reach), reach) if own.count else note.straight
            _join(groups[0, column], own, pull)
            for level in range(peers.shape[1]):
                if peers[row, level] >= 0:
                    _join(groups[peers[row, level] + 1, column], own, pull)
            _learn(own, value, pull, memory)


@kernel
def _within(group: Any) -> float:
    """How much one member varies about its own mean: half of the whole, until members have come back."""
    return (group.within * group.within_weight + group.variance / 2) / (group.within_weight + 1)


@kernel
def _narrow(mean: float, variance: float, within: float, group: Any) -> tuple[float, float, float]:
    """Move from a wider group's figures to a narrower one's, as far as its number of members warrants."""
    doubt = (3 / (3 + group.members)) ** 2
    apart = group.mean - mean
    return (
        group.mean - doubt * apart,
        (1 - doubt) * group.variance + doubt * (variance + (1 - doubt) * apart * apart),
        (1 - doubt) * _within(group) + doubt * within,
    )


@kernel
def _expect(own: Any, mean: float, variance: float, within: float, borrowed: float) -> tuple[float, float]:
    """The centre and variance of the entity's next value: its own history, shrunk toward its peers'."""
    count = np.float64(own.count)
    if count == 0:
        return mean, variance
    if count >= GROWN:
        return own.mean, own.variance
    youth = 1 - count / GROWN
    peers_worth = youth * within / max(variance - within, within / 4, 1e-300)  # in observations of its own
    borrowed *= youth
    telling = count - 0.75 * min(own.repeats, count - 1)  # a run of zeros says little about the size of a swing
    spread = (own.variance * telling + within * borrowed) / (telling - 1 + borrowed)
    # An entity that is plainly unlike its peers is not dragged toward them.
    most = 2 * math.sqrt(spread / count)
    pull = min(max((mean - own.mean) * peers_worth / (count + peers_worth), -most), most)
    return own.mean + pull, spread * (1 + 1 / (count + peers_worth))


@kernel
def _adjust_borrowing(field: Any, own: Any, note: Any) -> None:
    """Borrow more of the peers' spread when it foretold this value better than the entity's own did, else less."""
    peers_excess = (note.within - own.variance) / (note.within + own.variance + 1e-300)
    misfit = min(((note.straight - note.centre) / note.spread) ** 2, 9.0) - 1
    field.borrowed = min(max(field.borrowed * (1 + 0.004 * misfit * peers_excess), 2.0), 50.0)


@kernel
def _far_below(value: float, note: Any, field: Any) -> float:
    """A logarithm plunges as values near zero, which would set the lowest normal ones apart. So go on in a line."""
    bend = unstraighten(note.centre - _BEND * note.spread, field)
    return (value - bend) * slope(bend, field) / note.spread - _BEND


@kernel
def _is_fixed(own: Any) -> bool:
    return own.repeats > 0.85 * own.count


@kernel
def _spread(variance: float, centre: float, value: float, own: Any, field: Any) -> float:
    """Data cannot be steadier than its last decimal place, and a fixed price may move by a percent."""
    spread = math.sqrt(variance)
    least = max(0.4 * decimal_step(value, field.step), abs(own.latest) * (0.01 if _is_fixed(own) else 1e-13))
    if spread >= least * slope(0.0, field):  # the steepest slope: spares most events an exponential
        return spread
    return max(spread, least * slope(unstraighten(centre, field), field))


@kernel
def _smoothed(departure: float, value: float, note: Any, field: Any, peeking: bool) -> float:
    """Take off an evenly varied part of one step, so that counts have a tail to fit and not a row of spikes."""
    if not peeking:
        field.dither += 0.6180339887498949 - (field.dither > 0.3819660112501051)
    if departure == 0:
        return 0.0
    part, size = 1.0 if peeking else field.dither, abs(departure)
    size = max(size - part * field.step * slope(max(abs(value) - field.step / 2, 0.0), field) / note.spread, size / 4)
    if size > 2 and field.step == 1 and field.lowest == 0 and (departure > 0 or (field.growing and note.count < _NEW)):
        # Where counts are near zero, chance alone bunches them: a rise is no odder than Poisson's law makes it.
        # Nor is a newcomer's fall, since it has yet to show that it keeps a beat.
        mean = max(unstraighten(note.centre, field), 0.25)
        count = max(value - part / 2, mean) if departure > 0 else max(value, 1e-9)
        if mean < _SPARSE:
            size = min(size, math.sqrt(max(2 * (count * math.log(count / mean) - count + mean), 4.0)))
    return math.copysign(size, departure)


@kernel
def _excused(departure: float, own: Any, note: Any, mean: float, variance: float, within: float, guard: float) -> float:
    """How the guard should see an entity that has yet to show its level or its swings."""
    size = abs(departure) / max(1.0, math.sqrt(within) / note.spread) - (_EXCUSE if own.count < _NEW else 0.0)
    # But it may not climb, one excuse after another, far beyond all its peers.
    spread = max(math.sqrt(variance), note.spread)
    if own.count < 3:  # it may have been the first value that was odd
        size = min(size, abs(note.straight - mean) / spread)
    if abs(note.centre - mean) < (guard + _EXCUSE) * spread and (note.straight > mean) == (departure > 0):
        size = max(size, abs(note.straight - mean) / spread - _EXCUSE)
    return math.copysign(max(size, 0.0), departure)


@kernel
def _returns_to_peers(own: Any, note: Any, mean: float, variance: float) -> bool:
    """If so, it may have been a newcomer's first value that was odd, and not this one."""
    return own.count < 4 and abs(note.centre - mean) > max(abs(note.straight - mean), math.sqrt(variance))


@kernel
def _beyond_peers(note: Any, mean: float, variance: float) -> float:
    """A departure that also leaves the range of all the entity's peers is odder than one that stays inside it."""
    side = math.copysign(1 / max(math.sqrt(variance), note.spread), note.departure)
    return max((note.straight - mean) * side - max(3.0, (note.centre - mean) * side), 0.0)


@kernel
def decimal_step(value: float, step: float) -> float:
    """The largest power of ten, up to `step`, of which the value is a multiple."""
    while step > 1e-100 and abs(value - step * np.rint(value / step)) > 1e-13 * abs(value):
        step /= 10
    return step


@kernel
def _join(group: Any, own: Any, pull: float) -> None:
    """An entity's later values count for less, so that one busy entity does not stand for its whole group."""
    count = np.float64(own.count)
    weight = 8 / (8 + min(count, GROWN))
    group.members += max(1 / (1 + count) ** 2, 0.02)
    group.weight = min(group.weight + weight, _GROUP_MEMORY)
    rate, apart = weight / group.weight, own.mean + pull - group.mean
    group.mean += rate * apart
    group.variance = (1 - rate) * (group.variance + rate * apart * apart)
    if count:
        group.within_weight = min(group.within_weight + weight, _GROUP_MEMORY)
        group.within += weight / group.within_weight * (pull * pull * count / (count + 1) - group.within)


@kernel
def _learn(own: Any, value: float, pull: float, memory: float) -> None:
    if own.count >= memory:
        own.repeats *= 1 - 1 / memory
    else:
        own.count += 1
    own.repeats += value == own.latest
    own.latest = value
    rate = 1 / np.float64(own.count)
    own.mean += rate * pull
    own.variance = (1 - rate) * (own.variance + rate * pull * pull)
