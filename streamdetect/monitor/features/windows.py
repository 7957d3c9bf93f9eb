"""Turns events into observations of event-time windows: one for each event so far, and one for each window's close.

Window `n` ends at `(n + 1) * step`. Each open window of an entity is a cell, and an entity's cells form a linked
list from the oldest.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features import aggregates
from streamdetect.monitor.features.aggregates import COUNT, EXACT, MAX, add, read
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import ANY, Stateful, stored

# What an observation is of.
SO_FAR = 0  # an open window's fields that can only grow, which may therefore fire early
PROVISIONAL = 1  # all fields of an open window: a score for the event, but too noisy to fire
CLOSED = 2
CUT_SHORT = 3  # closed, but the stream was missing for a part of it

_CELL = record(window="i8", events="i8", next="i4")  # cell 0 stands for none
# `ttl` is how many more empty windows count as zero. `mean_events` is an EWMA of the events in a window.
_ENTITY = record(oldest="i4", ttl="i4", mean_events="f4", cells="i4")
# `gap_start` and `gap_end` bound the latest span in which the whole stream was missing.
_PROGRESS = record(
    step="i8", now="f8", first_open="i8", gap_start="f8", gap_end="f8", mean_events="f8",
    active="i8", free_cell="i8", cells_made="i8", cells_used="i8", pool_used="i8", written="i8",
)  # fmt: skip
_SETTINGS = record(step="f8", lateness="f8", span="i8", max_ttl="i8", per_entity="?", mixed="?", pooled="i8")
_ROW = record(step="i8", window="i8", events="i8", entity="i4", kind="u1")
_NEVER = -(2**62)
_CELLS_AHEAD = 16  # how many windows an entity may open beyond the watermark


class WindowRows(NamedTuple):
    values: Array
    rows: Array  # records: the step of the timeline, the window's number and events, the entity, the kind


class Windows(Stateful):
    """An empty window counts as zero for as long as the entity is expected back.

    Each window with events, after its first, adds three windows to the entity's TTL, up to a day's worth. Each empty
    window takes one away.
    """

    progress: Array = stored("progress")
    entities: Array = stored("entities", rows="entities")
    active: Array = stored("active", rows="entities")  # begins with the entities that have cells
    cells: Array = stored("cells", rows="cells")
    accumulators: Array = stored("accumulators", rows="cells")
    pool: Array = stored("pool", rows=ANY)

    def __init__(self, names: list[str], window: float, step: float, lateness: float, *, per_entity: bool) -> None:
        self.kinds = np.array([aggregates.KINDS.index(name) for name in names])
        self.step, self.lateness, self.span = step, lateness, round(window / step)
        ttl = max(86_400 / step, 8 * self.span) if np.isin(self.kinds, aggregates.ADDITIVE).any() else 0
        pooled = sum(kind == aggregates.DISTINCT or kind >= aggregates.P50 for kind in self.kinds)
        mixed = len(aggregates.growing(names)) < len(names)
        self.settings = np.array([(step, lateness, self.span, min(ttl, 2**30), per_entity, mixed, pooled)], _SETTINGS)
        self._pool_margin = int(pooled) * self.span * 2 * EXACT
        self.entities = np.zeros(0, _ENTITY)
        self.active = np.zeros(0, np.int32)
        self.clear()

    def clear(self) -> None:
        self.progress = np.zeros(1, _PROGRESS)
        self.progress["now"], self.progress["first_open"], self.progress["cells_made"] = UNSET, _NEVER, 1
        self.entities["oldest"] = self.entities["cells"] = self.entities["ttl"] = 0
        self.cells = np.zeros(1, _CELL)
        self.accumulators = np.zeros((1, len(self.kinds)), aggregates.ACCUMULATOR)
        self.pool = np.zeros(0, aggregates.ENTRY)

    @property
    def bytes_per_entity(self) -> int:
        cell = _CELL.itemsize + aggregates.ACCUMULATOR.itemsize * len(self.kinds)
        return _ENTITY.itemsize + self.active.itemsize + cell * (self.span + 1)

    def reserve(self, entities: int) -> None:
        self.entities, self.active = grown(self.entities, entities), grown(self.active, entities)

    def forget(self, entities: Array) -> None:
        _release_all(entities, self.kinds, self.progress, self.entities, self.cells, self.accumulators)
        self.entities[entities] = 0
        staying = self.active[: self.progress["active"][0]]
        staying = staying[self.entities["oldest"][staying] != 0]
        self.active[: len(staying)], self.progress["active"] = staying, len(staying)

    def observe(
        self, timeline: Timeline, entity: Array, values: Array, late: Array, *, last: bool = False
    ) -> Iterator[WindowRows]:
        """Follow the timeline, marking in `late` the events that no open window could take.

        With `last`, the stream ends here, and every window is closed as it stands.
        """
        progress, steps = self.progress[0], len(entity)
        progress["step"] = 0
        while progress["step"] < steps:
            self._make_room()
            room = 2 * (steps - progress["step"] + progress["active"]) + 1024
            rows, observed = np.empty(room, _ROW), np.empty((room, len(self.kinds)))
            progress["written"] = 0
            _follow(
                timeline.time, timeline.watermark, timeline.jumped, entity, values, last, self.kinds, self.settings,
                self.progress, self.entities, self.active, self.cells, self.accumulators, self.pool,
                rows, observed, late,
            )  # fmt: skip
            if written := progress["written"]:
                yield WindowRows(observed[:written], rows[:written])

    def _make_room(self) -> None:
        progress = self.progress[0]
        if progress["cells_used"] + self.span >= len(self.cells):
            size = len(self.cells) * 3 // 2 + 256
            self.cells, self.accumulators = grown(self.cells, size), grown(self.accumulators, size)
        if progress["pool_used"] + self._pool_margin > len(self.pool):
            self.pool, progress["pool_used"] = aggregates.compacted(self.accumulators, self.pool, self._pool_margin)


@kernel
def _follow(
    time: Array, now: Array, jumped: Array, entity: Array, values: Array, last: bool, kinds: Array, all_settings: Array,
    all_progress: Array, entities: Array, active: Array, cells: Array, accumulators: Array, pool: Array,
    rows: Array, observed: Array, late: Array,
) -> None:  # fmt: skip
    """Close the windows that are due, and add each event to its own. Returns early when it runs out of room."""
    settings, progress = all_settings[0], all_progress[0]
    while progress.step < len(entity):
        step = progress.step
        prefetch(entities, entity[min(step + AHEAD, len(entity) - 1)])
        # While the whole stream is missing, an empty window says nothing about its entity.
        outage = settings.per_entity and jumped[step] and now[step] - progress.now > 1.5 * settings.step
        if last or outage or progress.now == UNSET:
            progress.gap_start, progress.gap_end = progress.now, math.inf if last else now[step]
        progress.now = now[step]
        due = -_NEVER if last else math.floor((now[step] - settings.lateness) / settings.step)
        while progress.first_open < due:
            if progress.written + progress.active > len(rows):
                return
            _close_oldest(due, kinds, settings, progress, entities, active, cells, accumulators, pool, rows, observed)
        if entity[step] >= 0:
            if (
                progress.written + 2 > len(rows)
                or progress.cells_used + settings.span >= len(cells)
                or progress.pool_used + settings.pooled * settings.span * 2 * EXACT > len(pool)
            ):
                return
            chain, first = entities[entity[step]], math.floor(time[step] / settings.step)
            crowded = chain.cells >= 2 * settings.span + settings.lateness / settings.step + _CELLS_AHEAD
            late[step] = first < progress.first_open or (crowded and time[step] > now[step])
            if not late[step]:
                if not chain.oldest:
                    active[progress.active] = entity[step]
                    progress.active += 1
                before, fullest = 0, 0
                for window in range(first, first + settings.span):
                    cell = cells[before].next if before else chain.oldest
                    while cell and cells[cell].window < window:
                        before, cell = cell, cells[cell].next
                    if not cell or cells[cell].window > window:
                        cell = _open_cell(window, before, cell, chain, progress, cells)
                    cells[cell].events += 1
                    for column in range(len(kinds)):
                        if kinds[column] != COUNT and not math.isnan(values[step, column]):
                            accumulator, value = accumulators[cell, column], values[step, column]
                            progress.pool_used = add(accumulator, kinds[column], value, pool, progress.pool_used)
                    before, fullest = cell, fullest or cell
                nearly_full = cells[fullest].events >= 0.75 * (chain.mean_events or progress.mean_events)
                for kind in range(SO_FAR, PROVISIONAL + 1 if settings.mixed and nearly_full else PROVISIONAL):
                    _write(kind, entity[step], fullest, kinds, progress, cells, accumulators, pool, rows, observed)
        progress.step += 1


@kernel
def _open_cell(window: int, before: int, after: int, chain: Any, progress: Any, cells: Array) -> int:
    cell = progress.free_cell or progress.cells_made
    if progress.free_cell:
        progress.free_cell = cells[cell].next
    else:
        progress.cells_made += 1
    progress.cells_used += 1
    chain.cells += 1
    cells[cell].window, cells[cell].next = window, after
    if before:
        cells[before].next = cell
    else:
        chain.oldest = cell
    return cell


@kernel
def _release_oldest(chain: Any, kinds: Array, progress: Any, cells: Array, accumulators: Array) -> None:
    cell = chain.oldest
    chain.oldest = cells[cell].next
    chain.cells -= 1
    cells[cell].events, cells[cell].next, progress.free_cell = 0, progress.free_cell, cell
    progress.cells_used -= 1
    for column in range(len(kinds)):
        if kinds[column] != COUNT:  # a count is kept in the cell itself
            accumulators[cell, column] = accumulators[0, column]


@kernel
def _release_all(
    leaving: Array, kinds: Array, all_progress: Array, entities: Array, cells: Array, accumulators: Array
) -> None:
    for entity in leaving:
        while entities[entity].oldest:
            _release_oldest(entities[entity], kinds, all_progress[0], cells, accumulators)


@kernel
def _close_oldest(
    due: int, kinds: Array, settings: Any, progress: Any, entities: Array, active: Array,
    cells: Array, accumulators: Array, pool: Array, rows: Array, observed: Array,
) -> None:  # fmt: skip
    """Close window `first_open` for every entity, and move on to the next window that any entity has."""
    window, staying = progress.first_open, 0
    end = (window + 1) * settings.step
    cut_short = end > progress.gap_start and end - settings.span * settings.step < progress.gap_end
    following = window + 1
    if end >= progress.gap_start and progress.gap_end < math.inf:
        following = max(following, math.floor(progress.gap_end / settings.step))
    progress.first_open = due
    for place, entity in enumerate(active[: progress.active]):
        prefetch(entities, active[min(place + 2 * AHEAD, progress.active - 1)])
        prefetch(cells, entities[active[min(place + AHEAD, progress.active - 1)]].oldest)
        chain = entities[entity]
        if cells[chain.oldest].window == window:
            events = cells[chain.oldest].events
            if events or not cut_short:
                kind = CUT_SHORT if cut_short else CLOSED
                _write(kind, entity, chain.oldest, kinds, progress, cells, accumulators, pool, rows, observed)
            if events:
                chain.ttl = min(chain.ttl + 3, settings.max_ttl) if chain.mean_events else 0
                chain.mean_events += (events - chain.mean_events) / (4 if chain.mean_events else 1)
                progress.mean_events += (events - progress.mean_events) / (16 if progress.mean_events else 1)
            else:
                chain.ttl -= 1
            _release_oldest(chain, kinds, progress, cells, accumulators)
            expected_back = chain.ttl > 0 and progress.gap_end < math.inf
            if expected_back and (not chain.oldest or cells[chain.oldest].window > following):
                _open_cell(following, np.int64(0), np.int64(chain.oldest), chain, progress, cells)  # type: ignore[arg-type]
        if chain.oldest:
            active[staying] = entity
            staying += 1
            progress.first_open = min(progress.first_open, cells[chain.oldest].window)
    progress.active = staying


@kernel
def _write(
    kind: int, entity: int, cell: int, kinds: Array, progress: Any,
    cells: Array, accumulators: Array, pool: Array, rows: Array, observed: Array,
) -> None:  # fmt: skip
    row, known = rows[progress.written], kind < CLOSED
    row.step, row.window, row.events = progress.step, cells[cell].window, cells[cell].events
    row.entity, row.kind = entity, kind
    for column in range(len(kinds)):
        if kinds[column] == COUNT:
            value = float(row.events)
        elif kind == SO_FAR and kinds[column] > MAX:
            value = math.nan
        else:
            value = read(accumulators[cell, column], kinds[column], pool, kind >= CLOSED)
        observed[progress.written, column] = value
        known = known or not math.isnan(value)
    progress.written += known
