"""The kernel behind `series`: one observation at a time is read in every view, judged, and perhaps learned.

A value far past the guard is gross, and changes nothing. One whose running means are far past it strays: it moves
those means, but not what is usual for them. Strays close together make a spell.
"""

import math
from typing import Any

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contextual.series.habits import is_habit, note_spell
from streamdetect.detectors.contextual.series.judging import judge
from streamdetect.detectors.contextual.series.ranges import follow_excursion, learn
from streamdetect.detectors.contextual.series.reading import read
from streamdetect.detectors.contextual.series.seasons import gather, turn
from streamdetect.detectors.contextual.series.sparse import catch_up, has_outgrown, is_sparse
from streamdetect.detectors.contextual.series.spikes import learn_swing
from streamdetect.detectors.contextual.series.views import ROUGHNESS, VALUE, VIEWS
from streamdetect.detectors.contract import PEEK, TRUST
from streamdetect.detectors.statistical.levels import decimal_step
from streamdetect.prefetch import AHEAD, prefetch, prefetch_whole

WATCH = record(up="?", down="?", follows="?", has_peers="?", memory="f8", seen="i8")

_GROWN = 32  # observations, from which a field is judged by its own views
_GROSS = 1.4  # guards
_FIRST_GUARD = 3.3  # while `baseline` judges: one wild value among the first would set the range for weeks
_SUSTAINED = 1.8
_EASED = 0.7  # times as far suffices to keep a spell going
_SETTLING = 4  # ordinary observations that end a spell
_BRIEF = 24  # strays
_LONG_HABIT = 0.75  # hours
_MOST_PERSISTENCE = 16.0

# While a watch is young, spells that keep coming are how the series behaves.
_YOUTH = 4096  # observations
_LEAST_SPELLS = 6.0
_COMMON = 0.008  # spells to an observation

_WEEK = 168.0  # hours
_LEAST_RATE = 1e-5  # single precision would lose a slower update
_RECENT_SPAN = 2.0
_JUMP_SPAN = 64.0


@kernel
def score_and_learn(
    values: Array, hours: Array, entity: Array, action: Array, partial: Array, compared: Array,
    scales: Array, growing: Array, watches: Array, low_guard: float, high_guard: float,
    followed: Array, tracks: Array, ranges: Array, days: Array, weeks: Array, spells: Array, looks: Array,
    raw_score: Array, statistic: Array, notes: Array,
) -> None:  # fmt: skip
    """`oddness` and `statistic` come in as `baseline` gave them, with its note on each field in `compared`."""
    watch = watches[0]
    for row in range(len(values)):
        soon = entity[min(row + AHEAD, len(values) - 1)]
        if followed[soon, 0]:
            prefetch(tracks, soon)
            prefetch_whole(ranges, soon)
        own, hour, held = entity[row], hours[row], action[row] == PEEK
        plain, plain_statistic = raw_score[row], statistic[row]
        if math.isnan(plain):  # still warming up
            for column in range(values.shape[1]):
                notes[row, column].oddest = -1
            continue
        watch.seen += action[row] != PEEK
        raw_score[row] = statistic[row] = 0.0
        for column in range(values.shape[1]):
            value, look, note = values[row, column], looks[column], notes[row, column]
            track, seen, day, week = tracks[own, column], ranges[own, column], days[own, column], weeks[own, column]
            note.oddest, note.raw_score, note.standing, note.youth, look.happened = -1, 0.0, 0.0, 0.0, False
            if math.isnan(value):
                continue
            rising, plainly = partial[row] and growing[column], compared[row, column]
            if watch.has_peers:
                note.standing = plainly.standing * (watch.up if plainly.standing > 0 else watch.down and not rising)
                note.youth = 1 - plainly.count / watch.memory
            note.raw_score = plain if plainly.departure == plain_statistic else 0.0
            if watch.has_peers and growing[column] and not followed[own, column]:
                if not has_outgrown(value, plainly, scales[column]):
                    if abs(note.raw_score) >= abs(raw_score[row]):
                        raw_score[row], statistic[row] = note.raw_score, plain_statistic
                    continue
                catch_up(plainly, scales[column], hour, track, seen)
            look.learnable = action[row] != PEEK and not rising
            look.happened = look.learnable or (watch.follows and not partial[row] and track.count >= _GROWN)
            followed[own, column] |= look.happened
            if look.learnable and not track.count:
                track.origin, track.unit, track.step, track.count = value, abs(value) or 1.0, 1.0, 1
                track.born = track.latest = hour
            if look.learnable and len(day):
                turn(track, day, week, hour)
            if look.learnable or track.count >= _GROWN:
                read(look, value, hour, rising, track, seen, day, week)
            if track.count >= _GROWN and not (growing[column] and is_sparse(value, track, seen[VALUE])):
                judge(look, note, watch.up, watch.down and not rising, watch.seen, track, seen)
            else:
                look.statistic, look.point, look.sustained = plain_statistic, abs(note.raw_score), 0.0
            guard = math.inf if action[row] == TRUST else high_guard if note.raw_score > 0 else -low_guard
            if track.count < _GROWN and action[row] != TRUST:
                guard = min(guard, _FIRST_GUARD)
            held |= _strays(look, note, guard, hour, watch.seen < _YOUTH, track, seen, spells[own, column])
            if watch.has_peers and track.count >= _GROWN:
                note.youth = 1 - seen[VALUE].count * _least_rate(hour, watch.memory, track)
            if abs(note.raw_score) >= abs(raw_score[row]):
                raw_score[row], statistic[row] = note.raw_score, look.statistic
        for column in range(values.shape[1]):
            look, track = looks[column], tracks[own, column]
            if look.happened:
                _take_in(look, values[row, column], hour, held, watch.memory, track, ranges[own, column])


@kernel
def _strays(
    look: Any, note: Any, guard: float, hours: float, young: bool, track: Any, ranges: Array, spells: Array
) -> bool:
    """Whether to keep the value out of the model. A habit loses its oddness here, and a lasting spell gains some."""
    guard *= _EASED if track.unrest else 1.0
    look.gross = look.point > _GROSS * guard
    look.stray = look.gross or look.sustained > _SUSTAINED * guard
    if not (look.stray and (look.learnable or note.oddest >= 0)):
        return False
    departure = look.value - ranges[VALUE].centre
    if look.learnable:
        if len(spells):
            note_spell(track, spells, hours, departure)
        track.spells += not track.unrest
    if look.happened:
        track.unrest = _SETTLING
    habit = len(spells) > 0 and is_habit(track, spells, hours, departure)
    if habit:
        note.raw_score = look.statistic = 0.0
    # A brief habit is only excused. It may be chance, and one gross value learned would hide all its like.
    long_habit = habit and spells[track.latest_spell].hours >= _LONG_HABIT
    if long_habit or (young and track.spells >= max(_LEAST_SPELLS, _COMMON * track.count)):
        look.gross = look.stray = False
        look.taken = look.value
    elif note.oddest >= 0:
        note.raw_score *= math.sqrt(min(1.0 + track.strays, _MOST_PERSISTENCE))
    return bool(look.stray)


@kernel
def _least_rate(hours: float, memory: float, track: Any) -> float:
    """How fast a field forgets: over `memory` observations, or a week if that is longer."""
    return max(min(1 / memory, (hours - track.latest) / _WEEK), _LEAST_RATE) if hours else 1 / memory


@kernel
def _take_in(look: Any, value: float, hours: float, held: bool, memory: float, track: Any, ranges: Array) -> None:
    track.unrest = max(track.unrest - (not look.stray), 0)
    track.strays = min(track.strays + look.stray, 2**30)
    lasting, least_rate = track.strays > _BRIEF, _least_rate(hours, memory, track)
    track.latest = hours
    if look.learnable and not lasting and look.taken != track.previous:  # standing still is no swing
        learn_swing(look, track, ranges)
    for number in range(len(VIEWS)):
        reading, seen = look.readings[number], ranges[number]
        if math.isnan(reading):
            continue
        reading = min(max(reading, -1e30), 1e30)
        if look.learnable:
            follow_excursion(seen, reading - seen.centre, not track.unrest, lasting)
        if lasting and not track.unrest:  # the means start afresh, or the end of an attack would be learned
            seen.reading = seen.centre
            continue
        if not look.gross:
            seen.reading = reading
        if not (held or (lasting and number >= ROUGHNESS)):
            learn(seen, reading, least_rate, memory)
    if not track.unrest:
        track.strays = 0
    if look.gross:
        return
    jump, rate = (look.taken - track.recent) ** 2, 1 / min(track.count, _JUMP_SPAN)
    track.recent_jumps += rate * (jump - track.recent_jumps)
    track.recent += (look.taken - track.recent) / _RECENT_SPAN
    track.repeats += rate * ((look.taken == track.previous) - track.repeats)
    track.previous = look.taken
    if not held:
        track.usual_jumps += max(1 / track.count, least_rate) * (jump - track.usual_jumps)
        track.step = decimal_step(value, track.step)
        gather(track, hours, look.taken, look.daily, least_rate)
        track.count += 1
