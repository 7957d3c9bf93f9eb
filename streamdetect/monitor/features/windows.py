"""Turns events into observations of event-time windows: one for each event so far, and one for each window's close.

Each entity's windows close on its own schedule: when the watermark has passed their end by the watch's wait, or by the
entity's own lag if that is longer. Those times are rounded up to slots, and one sweep closes all that a slot holds.
"""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features import aggregates
from streamdetect.monitor.features.aggregates import COUNT, read
from streamdetect.monitor.features.entities import row_copy
from streamdetect.monitor.features.panes import (
    NEVER,
    Panes,
    PaneTables,
    add_event,
    has_room,
    next_window,
    prefetch_panes,
    release,
    release_before,
    take_window,
)
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import State, Stateful, stored

# What an observation is of.
SO_FAR = 0  # an open window's fields that can only grow, which may therefore fire early
PROVISIONAL = 1  # all fields of an open window: a score for the event, but too noisy to fire
CLOSED = 2
CUT_SHORT = 3  # closed, but it may lack events: the stream was missing for a part of it, or some are coming late
QUIET = 4  # closed by a tick, with no new events because the whole stream has none

LONGEST_WAIT = 600.0  # seconds: the most that the wait grows to
_SLOT = 15.0  # seconds at most, and the width of a bin of delays
_LATE_SHARE = 0.001  # the wait covers all delays but this share
_HALF_LIFE = 3600.0  # of a delay's weight
_LAG_DECAY = 0.1  # seconds of an entity's lag that are forgotten in each second
_MOST_PANES = 4096  # of an entity, beyond which its events ahead of the watermark are dropped
_MOST_ROWS = 65_536  # written in one call of the kernel

# `next` is the next window to close, `open_from` the first that has not closed, and `unlearned` the first not learned.
# `is_known` is set by the entity's first event, and `is_active` while it is listed in `Windows.active`.
# `newest` is the latest event time, and `lag` a fading maximum of how far behind the watermark such times came.
# `ttl` is how many more empty windows count as zero. `mean_events` is an EWMA of the events in a window.
_ENTITY = record(
    next="i8", open_from="i8", unlearned="i8", newest="f8", lag="f4", ttl="i4", mean_events="f4",
    is_known="?", is_active="?",
)  # fmt: skip
# `reached` is the latest event time up to the watermark. `gap_start` and `gap_end` bound the latest span in which the
# whole stream was missing. `next_slot` is when the next sweep is due.
_PROGRESS = record(
    watermark="f8", reached="f8", gap_start="f8", gap_end="f8", wait="f8", wait_set_at="f8", mean_events="f8",
    next_slot="i8", active="i8",
)  # fmt: skip
# Where the kernel stopped for lack of room: its step, whether it had added that event, and its place in a sweep.
# So far in that sweep, `staying` entities remain active, and the first of them is due in slot `soonest`.
_CURSOR = record(step="i8", added="?", place="i8", staying="i8", soonest="i8", written="i8")
_SETTINGS = record(
    step="f8", slots="i8", lateness="f8", adapts="?", revises="?", max_ttl="i8", per_entity="?", provisional="?"
)
_ROW = record(step="i8", window="i8", events="i8", watermark="f8", entity="i4", kind="u1", repeated="?")


class WindowRows(NamedTuple):
    """`rows` are records. A closed window's `watermark` is when it was due, and it is `repeated` if already learned."""

    values: Array
    rows: Array


class _Tables(NamedTuple):
    """`Windows` and the rows that it is writing, for kernels."""

    settings: Array
    early: Array
    progress: Array
    cursor: Array
    entities: Array
    active: Array
    delays: Array
    rows: Array
    observed: Array


class Windows(Stateful):
    """An event that is its entity's newest is never late: it opens its window again, which is how a backlog is scored.

    A rule learns nothing, so its closed windows can also be revised: a delayed event is added, and the window that ends
    with its pane is judged again (a late firing, in Akidau et al., "The Dataflow Model", 2015).

    An empty window counts as zero for as long as the entity is expected back. Each step with events, after its first,
    adds three windows to the entity's TTL, up to a day's worth. Each empty window takes one away.
    """

    progress: Array = stored("progress")
    entities: Array = stored("entities", rows="entities")
    active: Array = stored("active", rows="entities")  # begins with the entities that have a window to close
    delays: Array = stored("delays")  # a fading histogram
    panes: Panes = stored("panes")

    def __init__(
        self, names: list[str], window: float, step: float, lateness: float | None, *,
        per_entity: bool, early: Sequence[int], provisional: bool, zeros: bool, revises: bool = False,
    ) -> None:  # fmt: skip
        """With no `lateness`, the wait follows the delays seen, and `revises` lets events into closed windows.

        `early` are the columns of SO_FAR rows. `provisional` and `zeros` ask for PROVISIONAL rows and empty windows.
        """
        self._early = np.isin(np.arange(len(names)), early)
        self.kinds = np.array([aggregates.KINDS.index(name) for name in names])
        self.step, span, adapts = step, round(window / step), lateness is None
        self.lateness = min(step, 30.0) if lateness is None else lateness  # the shortest wait
        self.max_bytes = math.inf  # for the panes
        ttl = min(max(86_400 / step, 8 * span), 2**30) if zeros else 0
        slots = math.ceil(step / _SLOT)
        settings = step, slots, self.lateness, adapts, revises and adapts, ttl, per_entity, provisional
        self.settings = np.array([settings], _SETTINGS)
        self.entities, self.active = np.zeros(0, _ENTITY), np.zeros(0, np.int32)
        self.delays = np.zeros(round(LONGEST_WAIT / _SLOT) + 1)
        self.panes = Panes(self.kinds, span)
        self.dropped = 0  # entities whose open windows were lost to `max_bytes`, since this process started
        self.clear()

    def clear(self) -> None:
        self.progress = np.array([(UNSET, UNSET, 0, 0, self.lateness, UNSET, 0, NEVER, 0)], _PROGRESS)
        self.entities["is_known"] = self.entities["is_active"] = self.entities["ttl"] = 0
        self.panes.clear()

    def restore(self, state: State) -> None:
        super().restore(state)
        learned = self.progress["wait"][0] if self.settings["adapts"][0] else 0.0  # `lateness` may have been edited
        self.progress["wait"] = max(learned, self.lateness)

    @property
    def bytes_per_entity(self) -> int:
        """With one pane."""
        return _ENTITY.itemsize + self.active.itemsize + self.panes.bytes_per_entity + self.panes.bytes_per_cell

    @property
    def first_changeable(self) -> Array:
        """For each entity, the first window that is still open or may be revised."""
        return np.minimum(self.entities["open_from"], _first_revisable(self.settings, self.progress))

    def reserve(self, entities: int) -> None:
        self.entities, self.active = grown(self.entities, entities), grown(self.active, entities)
        self.panes.reserve(entities)

    def forget(self, entities: Array) -> None:
        self.panes.forget(entities)
        self.entities[entities] = 0
        staying = self.active[: self.progress["active"][0]]
        staying = staying[self.entities["is_active"][staying]]
        self.active[: len(staying)], self.progress["active"] = staying, len(staying)

    def copy_for(self, entity: int | None) -> "Windows":
        own = copy(self)
        own.progress, own.delays, own.max_bytes = self.progress.copy(), self.delays.copy(), math.inf
        own.entities, own.active = row_copy(self.entities, entity), np.zeros(1, np.int32)
        own.progress["active"], own.panes = own.entities["is_active"], self.panes.copy_for(entity)
        return own

    def observe(
        self, timeline: Timeline, entity: Array, values: Array, late: Array, *, last: bool = False
    ) -> Iterator[WindowRows]:
        """Follow the timeline, marking in `late` the events that no window could take.

        With `last`, the stream ends here, and every window is closed as it stands.
        """
        cursors = np.array([(0, False, 0, 0, NEVER, 0)], _CURSOR)
        cursor = cursors[0]
        while cursor["step"] < len(entity):
            room = min(2 * (len(entity) - cursor["step"] + self.progress["active"][0]) + 1024, _MOST_ROWS)
            rows, observed = np.empty(room, _ROW), np.empty((room, len(self.kinds)))
            tables = _Tables(
                self.settings, self._early, self.progress, cursors, self.entities, self.active, self.delays, rows,
                observed,
            )  # fmt: skip
            cursor["written"] = 0
            _follow(
                tables, self.panes.tables(), timeline.time, timeline.watermark, timeline.resumed, entity, values, last,
                late,
            )  # fmt: skip
            written = cursor["written"]
            if cursor["step"] < len(entity) and written + 2 <= room:
                self._make_room()
            if written:
                yield WindowRows(observed[:written], rows[:written])

    def _make_room(self) -> None:
        """Past `max_bytes`, drop the panes of idle entities, then of those with the fewest events, oldest first."""
        if self.panes.bytes_needed() > self.max_bytes:
            holders = np.flatnonzero(self.panes.lists["oldest"])
            own = self.entities[holders]
            holders = holders[np.lexsort((own["newest"], own["mean_events"], own["is_active"]))]
            for leaving in np.array_split(holders, 16):
                self.panes.forget(leaving)
                self.entities["ttl"][leaving] = 0
                self.dropped += int(np.count_nonzero(self.entities["is_active"][leaving]))
                if self.panes.bytes_needed() < 0.75 * self.max_bytes:
                    break
        self.panes.make_room()


@kernel
def _follow(
    tables: _Tables, panes: PaneTables, time: Array, watermark: Array, resumed: Array, entity: Array, values: Array,
    last: bool, late: Array,
) -> None:  # fmt: skip
    """Close the windows that are due, and add each event to its own. Returns early when it runs out of room."""
    settings, progress, cursor = tables.settings[0], tables.progress[0], tables.cursor[0]
    while cursor.step < len(entity):
        if entity[cursor.step] < 0 and not last and _skip_idle(tables, time, watermark, resumed, entity):
            continue
        step, upcoming = cursor.step, entity[min(cursor.step + 2 * AHEAD, len(entity) - 1)]
        prefetch(tables.entities, upcoming)
        prefetch_panes(panes, upcoming, entity[min(step + AHEAD, len(entity) - 1)])
        now, quiet = watermark[step], settings.per_entity and resumed[step] == math.inf
        # While the whole stream is missing, an empty window says nothing about its entity.
        if last or progress.watermark == UNSET:
            progress.gap_start, progress.gap_end = progress.watermark, math.inf if last else now
        elif settings.per_entity and progress.reached + 1.5 * settings.step < resumed[step] < math.inf:
            progress.gap_start, progress.gap_end = progress.reached, resumed[step]

        slot = _slot(now, settings, progress)
        if settings.adapts and slot >= progress.next_slot and not cursor.added:
            _update_wait(tables, now)
            slot = _slot(now, settings, progress)
        while progress.next_slot <= (NEVER - 1 if last else slot):
            if not _sweep(tables, panes, now, quiet):
                return
        progress.watermark = now
        if time[step] <= now:
            progress.reached = max(progress.reached, time[step])

        if entity[step] >= 0:
            if not cursor.added:
                if not _has_room(tables, panes):
                    return
                late[step], cursor.added = not _add(tables, panes, entity[step], time[step], values), True
            own = tables.entities[entity[step]]
            # An entity that is catching up has windows that are due before the watermark moves again.
            while _due(own, settings, progress) <= slot:
                if not _close(tables, panes, entity[step], now, False):
                    return
            progress.next_slot = min(progress.next_slot, _due(own, settings, progress))
        cursor.step, cursor.added = step + 1, False


@kernel
def _skip_idle(tables: _Tables, time: Array, watermark: Array, resumed: Array, entity: Array) -> bool:
    """Pass quickly over the steps that only move time on, as those of filtered events do. False if there are none."""
    settings, progress, cursor = tables.settings[0], tables.progress[0], tables.cursor[0]
    if progress.watermark == UNSET:
        return False
    step, reached = cursor.step, progress.reached
    while step < len(entity) and entity[step] < 0 and math.isnan(resumed[step]):
        if _slot(watermark[step], settings, progress) >= progress.next_slot:
            break
        reached = max(reached, time[step] if time[step] <= watermark[step] else reached)
        step += 1
    if step == cursor.step:
        return False
    cursor.step, progress.reached, progress.watermark = step, reached, watermark[step - 1]
    return True


@kernel
def _has_room(tables: _Tables, panes: PaneTables) -> bool:
    return tables.cursor[0].written + 2 <= len(tables.rows) and has_room(panes)


@kernel
def _slot(watermark: float, settings: Any, progress: Any) -> int:
    return math.floor((watermark - progress.wait) / settings.step * settings.slots)


@kernel
def _excess_lag(own: Any, progress: Any) -> float:
    """The entity's lag, if the wait does not cover it."""
    return own.lag * 1.0 if own.lag > progress.wait else 0.0


@kernel
def _due(own: Any, settings: Any, progress: Any) -> int:
    """The slot in which the entity's next window closes."""
    if own.next == NEVER:
        return NEVER
    slot = (own.next + 1) * settings.slots
    if _excess_lag(own, progress):
        slot += math.ceil((own.lag + settings.lateness - progress.wait) / settings.step * settings.slots)
    return slot


@kernel
def _update_wait(tables: _Tables, now: float) -> None:
    """A high quantile of the delays, and one bin more."""
    settings, progress, delays = tables.settings[0], tables.progress[0], tables.delays
    elapsed = now - progress.wait_set_at if progress.wait_set_at > UNSET else 0.0
    fading, total = 0.5 ** min(elapsed / _HALF_LIFE, 1.0), 0.0
    for index in range(len(delays)):
        delays[index] *= fading
        total += delays[index]
    index, beyond = len(delays) - 1, delays[-1]
    while index and beyond <= _LATE_SHARE * total:
        index -= 1
        beyond += delays[index]
    progress.wait = max(min((index + 1) * _SLOT, LONGEST_WAIT) if index else 0.0, settings.lateness)
    progress.wait_set_at = now


@kernel
def _add(tables: _Tables, panes: PaneTables, entity: int, time: float, values: Array) -> bool:
    """Add the current step's event, and write its window so far. False if it is late."""
    settings, progress, own = tables.settings[0], tables.progress[0], tables.entities[entity]
    window, now = math.floor(time / settings.step), progress.watermark
    if time > now and panes.lists[entity].length >= _MOST_PANES:
        return False
    if not own.is_known:
        own.next, own.open_from, own.unlearned, own.newest, own.is_known = NEVER, -NEVER, -NEVER, UNSET, True
    if time > own.newest:
        # A lag beyond the longest wait counts only while it lasts, so that a long stall is soon forgotten.
        own.lag = max(now - time, min(own.lag, LONGEST_WAIT) - _LAG_DECAY * (time - own.newest), 0.0)
        own.newest, own.open_from = max(own.newest, min(time, now)), min(own.open_from, window)
        tables.delays[0] += 1
    else:
        delay = now - time - _excess_lag(own, progress)
        if delay <= LONGEST_WAIT:
            tables.delays[math.ceil(delay / _SLOT) if delay > settings.lateness else 0] += 1
    is_closed = window < own.open_from
    if is_closed and window < _first_revisable(tables.settings, tables.progress):
        return False

    if window + panes.span > own.open_from:
        own.next = min(own.next, max(window, own.open_from))
    if not own.is_active:
        tables.active[progress.active], own.is_active = entity, True
        progress.active += 1
        _release_closed(tables, panes, entity)
    cell = add_event(panes, entity, window, values, tables.cursor[0].step)
    nearly_full = panes.cells[cell].events >= 0.75 * (own.mean_events or progress.mean_events)
    for kind in range(SO_FAR, PROVISIONAL + 1 if settings.provisional and nearly_full else PROVISIONAL):
        _write(tables, panes, kind, entity, window, cell, now)
    if is_closed:
        _write(tables, panes, CUT_SHORT, entity, window, cell, now)
    return True


@kernel
def _first_revisable(settings: Array, progress: Array) -> int:
    """The window of an event that is delayed by the longest wait, or by one step if that is longer."""
    step = settings[0].step
    return math.floor((progress[0].watermark - max(LONGEST_WAIT, step)) / step) if settings[0].revises else NEVER


@kernel
def _sweep(tables: _Tables, panes: PaneTables, now: float, quiet: bool) -> bool:
    """Close every window that is due by `next_slot`, and move that on. False if it ran out of room."""
    settings, progress, cursor, active = tables.settings[0], tables.progress[0], tables.cursor[0], tables.active
    due_at = min(max(progress.next_slot / settings.slots * settings.step + progress.wait, progress.watermark), now)
    while cursor.place < progress.active:
        upcoming = active[min(cursor.place + 2 * AHEAD, progress.active - 1)]
        prefetch(tables.entities, upcoming)
        prefetch_panes(panes, upcoming, active[min(cursor.place + AHEAD, progress.active - 1)])
        entity = active[cursor.place]
        own = tables.entities[entity]
        while _due(own, settings, progress) <= progress.next_slot:
            if not _close(tables, panes, entity, due_at, quiet):
                return False
        own.is_active = own.next < NEVER
        if own.is_active:
            active[cursor.staying], cursor.staying = entity, cursor.staying + 1
            cursor.soonest = min(cursor.soonest, _due(own, settings, progress))
        cursor.place += 1
    progress.active, progress.next_slot = cursor.staying, cursor.soonest
    cursor.place, cursor.staying, cursor.soonest = 0, 0, NEVER
    return True


@kernel
def _close(tables: _Tables, panes: PaneTables, entity: int, watermark: float, quiet: bool) -> bool:
    """Close the entity's next window. False if there is no room."""
    if not _has_room(tables, panes):
        return False
    settings, progress, own, usage = tables.settings[0], tables.progress[0], tables.entities[entity], panes.usage[0]
    window, pool_used = own.next, usage.pool_used
    cell, is_temporary, has_new_events = take_window(panes, entity, window)
    events, end = panes.cells[cell].events, (window + 1) * settings.step

    # When the window's events can have arrived. A lag may be overstated by up to the longest wait.
    kind, complete_at = CLOSED, end + _excess_lag(own, progress)
    begun_at = end - panes.span * settings.step + max(own.lag - LONGEST_WAIT, 0.0)
    if complete_at > progress.gap_start and begun_at < progress.gap_end:
        kind = CUT_SHORT
    elif quiet and complete_at > progress.reached:
        kind = CUT_SHORT if has_new_events or not settings.max_ttl else QUIET
    if events or (own.ttl and kind != CUT_SHORT):
        _write(tables, panes, kind, entity, window, cell, watermark)
        own.unlearned = own.unlearned if kind == CUT_SHORT else max(own.unlearned, window + 1)
    if is_temporary:
        release(panes, cell)
        usage.pool_used = pool_used

    if events:
        own.ttl = min(own.ttl + 3 * has_new_events, settings.max_ttl) if own.mean_events else 0
        own.mean_events += (events - own.mean_events) / (4 if own.mean_events else 1)
        progress.mean_events += (events - progress.mean_events) / (16 if progress.mean_events else 1)
    else:
        own.ttl = max(own.ttl - 1, 0)
    own.open_from = window + 1
    _release_closed(tables, panes, entity)
    own.next = next_window(panes, entity, window)
    if own.ttl and progress.gap_end < math.inf:
        after_gap = math.floor(progress.gap_end / settings.step) if end >= progress.gap_start else window
        own.next = min(own.next, max(window + 1, after_gap))
    return True


@kernel
def _release_closed(tables: _Tables, panes: PaneTables, entity: int) -> None:
    """Keep the panes of the windows that may be revised, and of the entity's newest, which a backlog would reopen."""
    own, revisable = tables.entities[entity], _first_revisable(tables.settings, tables.progress)
    first = min(own.open_from, math.floor(own.newest / tables.settings[0].step), revisable)
    release_before(panes, entity, first - panes.span + 1)


@kernel
def _write(
    tables: _Tables, panes: PaneTables, kind: int, entity: int, window: int, cell: int, watermark: float
) -> None:  # fmt: skip
    cursor = tables.cursor[0]
    row, known = tables.rows[cursor.written], kind < CLOSED
    row.step, row.window, row.events, row.watermark = cursor.step, window, panes.cells[cell].events, watermark
    row.entity, row.kind, row.repeated = entity, kind, window < tables.entities[entity].unlearned
    for column in range(len(panes.kinds)):
        if kind == SO_FAR and not tables.early[column]:
            value = math.nan
        elif panes.kinds[column] == COUNT:
            value = float(row.events)
        else:
            value = read(panes.accumulators[cell, column], panes.kinds[column], panes.pool, kind >= CLOSED)
        tables.observed[cursor.written, column] = value
        known = known or not math.isnan(value)
    cursor.written += known
