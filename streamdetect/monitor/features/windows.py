"""Turns events into observations of event-time windows: one for each event so far, and one for each window's close.

Window `n` ends at `(n + 1) * step`. An entity's open windows are cells, chained from the oldest.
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
from streamdetect.stateful import Stateful

# What an observation is of.
SO_FAR = 0  # an open window's fields that can only grow, which may therefore fire early
GLIMPSE = 1  # all fields of an open window: a score for the event, but too noisy to fire
CLOSED = 2
CUT_SHORT = 3  # closed, but the stream was missing for a part of it

_CELL = record(window="i8", events="i8", next="i4")  # cell 0 stands for none
_ENTITY = record(oldest="i4", patience="i4", usual="f4", cells="i4")
_LEDGER = record(
    step="i8", now="f8", first_open="i8", gap_start="f8", gap_end="f8", usual="f8",
    active="i8", free_cell="i8", cells_made="i8", cells_used="i8", pool_used="i8", written="i8",
)  # fmt: skip
_RULES = record(step="f8", lateness="f8", span="i8", most_patience="i8", per_entity="?", mixed="?", pooled="i8")
_ROW = record(step="i8", window="i8", events="i8", entity="i4", kind="u1")
_NEVER = -(2**62)
_CELLS_AHEAD = 16  # how many windows an entity may open beyond the clock


class WindowRows(NamedTuple):
    values: Array
    rows: Array  # records: the step of the timeline, the window's number and events, the entity, the kind


class Windows(Stateful):
    """An empty window counts as zero for as long as the entity is expected back.

    Each window with events, after its first, earns an entity three windows of patience, up to a day's worth.
    """

    saved = ("ledger", "entities", "active", "cells", "tallies", "pool")

    def __init__(self, names: list[str], window: float, step: float, lateness: float, *, per_entity: bool) -> None:
        self.kinds = np.array([aggregates.KINDS.index(name) for name in names])
        self.step, self.lateness, self.span = step, lateness, round(window / step)
        self.growing = tuple(column for column, kind in enumerate(self.kinds) if kind in aggregates.GROWING)
        patience = max(86_400 / step, 8 * self.span) if np.isin(self.kinds, aggregates.ADDITIVE).any() else 0
        pooled = sum(kind == aggregates.DISTINCT or kind >= aggregates.P50 for kind in self.kinds)
        mixed = len(self.growing) < len(names)
        self.rules = np.array([(step, lateness, self.span, min(patience, 2**30), per_entity, mixed, pooled)], _RULES)
        self._pool_margin = int(pooled) * self.span * 2 * EXACT
        self.entities = np.zeros(0, _ENTITY)
        self.active = np.zeros(0, np.int32)  # the entities that have cells
        self.clear()

    def clear(self) -> None:
        self.ledger = np.zeros(1, _LEDGER)
        self.ledger["now"], self.ledger["first_open"], self.ledger["cells_made"] = UNSET, _NEVER, 1
        self.entities["oldest"] = self.entities["cells"] = self.entities["patience"] = 0
        self.cells = np.zeros(1, _CELL)
        self.tallies = np.zeros((1, len(self.kinds)), aggregates.TALLY)
        self.pool = np.zeros(0, aggregates.ENTRY)

    @property
    def bytes_per_entity(self) -> int:
        cell = _CELL.itemsize + aggregates.TALLY.itemsize * len(self.kinds)
        return _ENTITY.itemsize + self.active.itemsize + cell * (self.span + 1)

    def reserve(self, entities: int) -> None:
        self.entities, self.active = grown(self.entities, entities), grown(self.active, entities)

    def forget(self, entities: Array) -> None:
        _release_all(entities, self.kinds, self.ledger, self.entities, self.cells, self.tallies)
        self.entities[entities] = 0
        staying = self.active[: self.ledger["active"][0]]
        staying = staying[self.entities["oldest"][staying] != 0]
        self.active[: len(staying)], self.ledger["active"] = staying, len(staying)

    def observe(
        self, timeline: Timeline, entity: Array, values: Array, late: Array, *, last: bool = False
    ) -> Iterator[WindowRows]:
        """Follow the timeline, marking in `late` the events that no open window could take.

        With `last`, the stream ends here, and every window is closed as it stands.
        """
        ledger, steps = self.ledger[0], len(entity)
        ledger["step"] = 0
        while ledger["step"] < steps:
            self._make_room()
            room = 2 * (steps - ledger["step"] + ledger["active"]) + 1024
            rows, observed = np.empty(room, _ROW), np.empty((room, len(self.kinds)))
            ledger["written"] = 0
            _follow(
                timeline.time, timeline.now, timeline.leapt, entity, values, last, self.kinds, self.rules,
                self.ledger, self.entities, self.active, self.cells, self.tallies, self.pool, rows, observed, late,
            )  # fmt: skip
            if written := ledger["written"]:
                yield WindowRows(observed[:written], rows[:written])

    def _make_room(self) -> None:
        ledger = self.ledger[0]
        if ledger["cells_used"] + self.span >= len(self.cells):
            size = len(self.cells) * 3 // 2 + 256
            self.cells, self.tallies = grown(self.cells, size), grown(self.tallies, size)
        if ledger["pool_used"] + self._pool_margin > len(self.pool):
            self.pool, ledger["pool_used"] = aggregates.compacted(self.tallies, self.pool, self._pool_margin)


@kernel
def _follow(
    time: Array, now: Array, leapt: Array, entity: Array, values: Array, last: bool, kinds: Array, all_rules: Array,
    ledgers: Array, entities: Array, active: Array, cells: Array, tallies: Array, pool: Array,
    rows: Array, observed: Array, late: Array,
) -> None:  # fmt: skip
    """Returns early, to be called again, when it runs out of room."""
    rules, ledger = all_rules[0], ledgers[0]
    while ledger.step < len(entity):
        step = ledger.step
        prefetch(entities, entity[min(step + AHEAD, len(entity) - 1)])
        # When the whole stream is missing, no one entity has fallen silent.
        outage = rules.per_entity and leapt[step] and now[step] - ledger.now > 1.5 * rules.step
        if last or outage or ledger.now == UNSET:
            ledger.gap_start, ledger.gap_end = ledger.now, math.inf if last else now[step]
        ledger.now = now[step]
        due = -_NEVER if last else math.floor((now[step] - rules.lateness) / rules.step)
        while ledger.first_open < due:
            if ledger.written + ledger.active > len(rows):
                return
            _close_oldest(due, kinds, rules, ledger, entities, active, cells, tallies, pool, rows, observed)
        if entity[step] >= 0:
            if (
                ledger.written + 2 > len(rows)
                or ledger.cells_used + rules.span >= len(cells)
                or ledger.pool_used + rules.pooled * rules.span * 2 * EXACT > len(pool)
            ):
                return
            own, first = entities[entity[step]], math.floor(time[step] / rules.step)
            crowded = own.cells >= 2 * rules.span + rules.lateness / rules.step + _CELLS_AHEAD
            late[step] = first < ledger.first_open or (crowded and time[step] > now[step])
            if not late[step]:
                if not own.oldest:
                    active[ledger.active] = entity[step]
                    ledger.active += 1
                before, fullest = 0, 0
                for window in range(first, first + rules.span):
                    cell = cells[before].next if before else own.oldest
                    while cell and cells[cell].window < window:
                        before, cell = cell, cells[cell].next
                    if not cell or cells[cell].window > window:
                        cell = _open_cell(window, before, cell, own, ledger, cells)
                    cells[cell].events += 1
                    for column in range(len(kinds)):
                        if kinds[column] != COUNT and not math.isnan(values[step, column]):
                            tally, value = tallies[cell, column], values[step, column]
                            ledger.pool_used = add(tally, kinds[column], value, pool, ledger.pool_used)
                    before, fullest = cell, fullest or cell
                nearly_full = cells[fullest].events >= 0.75 * (own.usual or ledger.usual)
                for kind in range(SO_FAR, GLIMPSE + 1 if rules.mixed and nearly_full else GLIMPSE):
                    _write(kind, entity[step], fullest, kinds, ledger, cells, tallies, pool, rows, observed)
        ledger.step += 1


@kernel
def _open_cell(window: int, before: int, after: int, own: Any, ledger: Any, cells: Array) -> int:
    cell = ledger.free_cell or ledger.cells_made
    if ledger.free_cell:
        ledger.free_cell = cells[cell].next
    else:
        ledger.cells_made += 1
    ledger.cells_used += 1
    own.cells += 1
    cells[cell].window, cells[cell].next = window, after
    if before:
        cells[before].next = cell
    else:
        own.oldest = cell
    return cell


@kernel
def _release_oldest(own: Any, kinds: Array, ledger: Any, cells: Array, tallies: Array) -> None:
    cell = own.oldest
    own.oldest = cells[cell].next
    own.cells -= 1
    cells[cell].events, cells[cell].next, ledger.free_cell = 0, ledger.free_cell, cell
    ledger.cells_used -= 1
    for column in range(len(kinds)):
        if kinds[column] != COUNT:  # which keeps no tally
            tallies[cell, column] = tallies[0, column]


@kernel
def _release_all(leaving: Array, kinds: Array, ledgers: Array, entities: Array, cells: Array, tallies: Array) -> None:
    for entity in leaving:
        while entities[entity].oldest:
            _release_oldest(entities[entity], kinds, ledgers[0], cells, tallies)


@kernel
def _close_oldest(
    due: int, kinds: Array, rules: Any, ledger: Any, entities: Array, active: Array,
    cells: Array, tallies: Array, pool: Array, rows: Array, observed: Array,
) -> None:  # fmt: skip
    """Close window `first_open` for every entity, and move on to the next window that any entity has."""
    window, staying = ledger.first_open, 0
    end = (window + 1) * rules.step
    cut_short = end > ledger.gap_start and end - rules.span * rules.step < ledger.gap_end
    following = window + 1
    if end >= ledger.gap_start and ledger.gap_end < math.inf:
        following = max(following, math.floor(ledger.gap_end / rules.step))
    ledger.first_open = due
    for place, entity in enumerate(active[: ledger.active]):
        prefetch(entities, active[min(place + 2 * AHEAD, ledger.active - 1)])
        prefetch(cells, entities[active[min(place + AHEAD, ledger.active - 1)]].oldest)
        own = entities[entity]
        if cells[own.oldest].window == window:
            events = cells[own.oldest].events
            if events or not cut_short:
                kind = CUT_SHORT if cut_short else CLOSED
                _write(kind, entity, own.oldest, kinds, ledger, cells, tallies, pool, rows, observed)
            if events:
                own.patience = min(own.patience + 3, rules.most_patience) if own.usual else 0
                own.usual += (events - own.usual) / (4 if own.usual else 1)
                ledger.usual += (events - ledger.usual) / (16 if ledger.usual else 1)
            else:
                own.patience -= 1
            _release_oldest(own, kinds, ledger, cells, tallies)
            expected_back = own.patience > 0 and ledger.gap_end < math.inf
            if expected_back and (not own.oldest or cells[own.oldest].window > following):
                _open_cell(following, np.int64(0), np.int64(own.oldest), own, ledger, cells)  # type: ignore[arg-type]
        if own.oldest:
            active[staying] = entity
            staying += 1
            ledger.first_open = min(ledger.first_open, cells[own.oldest].window)
    ledger.active = staying


@kernel
def _write(
    kind: int, entity: int, cell: int, kinds: Array, ledger: Any,
    cells: Array, tallies: Array, pool: Array, rows: Array, observed: Array,
) -> None:  # fmt: skip
    row, known = rows[ledger.written], kind < CLOSED
    row.step, row.window, row.events = ledger.step, cells[cell].window, cells[cell].events
    row.entity, row.kind = entity, kind
    for column in range(len(kinds)):
        if kinds[column] == COUNT:
            value = float(row.events)
        elif kind == SO_FAR and kinds[column] > MAX:
            value = math.nan
        else:
            value = read(tallies[cell, column], kinds[column], pool, kind >= CLOSED)
        observed[ledger.written, column] = value
        known = known or not math.isnan(value)
    ledger.written += known
