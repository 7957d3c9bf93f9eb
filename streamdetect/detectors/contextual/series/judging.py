"""Says how odd a value's readings are, and what was expected of it."""

import math
from typing import Any

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contextual.series.ranges import READY, excess, limit
from streamdetect.detectors.contextual.series.reading import view_floor
from streamdetect.detectors.contextual.series.spikes import spike_oddness
from streamdetect.detectors.contextual.series.views import DAILY, JUMP, VALUE, VIEWS, WEEKLY

# `oddest` is the view that tells it best, or -1 where the field was left to `baseline`.
NOTE = record(expected="f8", low="f8", high="f8", raw_score="f8", oddest="i8", standing="f8", youth="f8")

_AT_LIMIT = 3.0  # oddness
_SETTLED = 16_384  # readings, after which earlier spikes no longer ease the guard
_TELLING = 3.5  # an oddness of the value itself that needs no subtler explanation


@kernel
def judge(look: Any, note: Any, up: bool, down: bool, watched_for: int, track: Any, ranges: Array) -> None:
    """Views that agree add up, by their eighth powers, so the oddest one decides most."""
    total = top = best = look.point = look.sustained = 0.0
    note.oddest, above = VALUE, True
    # A day unlike the others may be a weekend, so it stops the learning only if this day of the week agrees.
    weekly_agrees = look.readings[WEEKLY] / look.readings[DAILY] > 0.5
    for number in range(look.views):
        view, seen = VIEWS[number], ranges[number]
        departure = look.readings[number] - seen.centre
        # Roughness has no direction, and the way back from an unwatched side is a jump too.
        watched = up and down if view.signal >= JUMP else up if departure > 0 else down
        if not watched or math.isnan(departure) or seen.count < READY:
            continue
        size = _AT_LIMIT * view.weight * excess(seen, departure, view_floor(look, view))
        total += min(size, 1e30) ** 8
        top = max(top, size)
        telling = size * (1e10 if number < JUMP and size > _TELLING else 1.0)
        if telling > best:
            best, note.oddest, above = telling, number, departure > 0
        if view.signal != JUMP and (view.signal != DAILY or weekly_agrees):
            if number < JUMP:
                look.point = max(look.point, size)
                if seen.count > _SETTLED:  # or one chance extreme would let a recurring anomaly in for good
                    edge = limit(seen, int(departure > 0), view_floor(look, view))
                    look.point = max(look.point, _AT_LIMIT * view.weight * abs(departure) / edge)
            else:
                look.sustained = max(look.sustained, size)
    note.raw_score = max(math.sqrt(math.sqrt(math.sqrt(total))), top) * (1.0 if above else -1.0)
    spike = spike_oddness(look, track, ranges, watched_for)
    if abs(spike) > abs(note.raw_score) and (up if spike > 0 else down):
        note.raw_score, note.oddest = spike, JUMP
    _describe(look, note, track, ranges)


@kernel
def _describe(look: Any, note: Any, track: Any, ranges: Array) -> None:
    level, signal = ranges[VALUE], VIEWS[note.oddest].signal
    expected, deviation = 1.0 * level.centre, 1.0 * level.spread
    if signal == JUMP:
        expected, deviation = track.recent, math.sqrt(track.recent_jumps)
    elif signal in (DAILY, WEEKLY):
        expected, deviation = look.daily if signal == DAILY else look.weekly, look.spread * ranges[signal].spread
    look.statistic = (look.value - expected) / max(deviation, look.floors[VALUE] / 3)
    low = max(expected - 2 * deviation, min(expected, level.centre - level.reach[0]))
    high = min(expected + 2 * deviation, max(expected, level.centre + level.reach[1]))
    note.expected = track.origin + track.unit * expected
    note.low, note.high = track.origin + track.unit * low, track.origin + track.unit * high
