"""Each entity's events, aggregated by step. A window is the merge of its panes (Li et al., "No pane, no gain", 2005).

Pane `n` and window `n` both end at `(n + 1) * step`. An entity's panes are cells in a linked list from the oldest.
While a window of several panes is open, the last points to one more cell with the `whole` window, so that an event is
scored without a merge.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.monitor.features import aggregates
from streamdetect.monitor.features.aggregates import COUNT, EXACT, add, merge
from streamdetect.monitor.features.entities import row_copy
from streamdetect.prefetch import prefetch
from streamdetect.stateful import ANY, State, Stateful, stored

NEVER = 2**62  # as a window's number
_CELL = record(number="i8", events="i8", next="i4", whole="i4")  # cell 0 stands for none, and is always empty
_LIST = record(oldest="i4", recent="i4", length="i4")  # `recent` took the entity's latest event
# Released cells form a list that starts at `free_cell`. Those from `cells_made` on have never been used.
_USAGE = record(free_cell="i8", cells_made="i8", cells_used="i8", pool_used="i8")


class PaneTables(NamedTuple):
    """`Panes`, for kernels."""

    kinds: Array
    span: int  # panes in a window
    pool_margin: int  # the most of the pool that one event or one merge can take
    usage: Array
    lists: Array
    bookmarks: Array
    cells: Array
    accumulators: Array
    pool: Array


class Panes(Stateful):
    usage: Array = stored("usage")
    lists: Array = stored("lists", rows="entities")
    cells: Array = stored("cells", rows="cells")
    accumulators: Array = stored("accumulators", rows="cells")
    pool: Array = stored("pool", rows=ANY)
    bytes_per_entity = _LIST.itemsize + 4

    def __init__(self, kinds: Array, span: int) -> None:
        self._kinds, self._span = kinds, span
        pooled = int(np.count_nonzero((kinds == aggregates.DISTINCT) | (kinds >= aggregates.P50)))
        self._pool_margin = pooled * (span + 4) * 2 * EXACT
        self.bytes_per_cell = _CELL.itemsize + aggregates.ACCUMULATOR.itemsize * len(kinds)
        self.lists = np.zeros(0, _LIST)
        self.clear()

    def clear(self) -> None:
        self.usage = np.array([(0, 1, 0, 0)], _USAGE)
        self.lists[:] = 0
        # The first pane of each entity's latest closed window. Searches start there, to skip those kept for revisions.
        self._bookmarks = np.zeros(len(self.lists), np.int32)
        self.cells = np.zeros(1, _CELL)
        self.accumulators = np.zeros((1, len(self._kinds)), aggregates.ACCUMULATOR)
        self.pool = np.zeros(0, aggregates.ENTRY)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._bookmarks = np.zeros(len(self.lists), np.int32)

    def tables(self) -> PaneTables:
        return PaneTables(
            self._kinds, self._span, self._pool_margin, self.usage, self.lists, self._bookmarks, self.cells,
            self.accumulators, self.pool,
        )  # fmt: skip

    def bytes_needed(self) -> float:
        """For the panes held now, with the spare room that `make_room` may add."""
        entries = 2 * int(self.accumulators["capacity"].sum()) + self.accumulators.size
        return 1.5 * int(self.usage["cells_used"][0]) * self.bytes_per_cell + entries * aggregates.ENTRY.itemsize

    def reserve(self, entities: int) -> None:
        self.lists, self._bookmarks = grown(self.lists, entities), grown(self._bookmarks, entities)

    def forget(self, entities: Array) -> None:
        _release_all(self.tables(), entities.astype(np.int32))

    def copy_for(self, entity: int | None) -> "Panes":
        """With only this entity's cells, numbered afresh."""
        own, numbers = copy(self), {0: 0}
        own.lists, own._bookmarks = row_copy(self.lists, entity), np.zeros(1, np.int32)
        pane = own.lists["oldest"].item()
        while pane:
            *_, following, whole = self.cells[pane].item()
            for cell in (pane, whole):
                numbers.setdefault(cell, len(numbers))
            pane = following
        own.cells, own.accumulators = (table[[*numbers, 0, 0, 0, 0]] for table in (self.cells, self.accumulators))
        for links in (own.cells["next"], own.cells["whole"], own.lists["oldest"], own.lists["recent"]):
            links[:] = [numbers.get(cell, 0) for cell in links.tolist()]
        own.pool, used = aggregates.compacted(own.accumulators, self.pool, 2 * self._pool_margin)
        own.usage = np.array([(0, len(numbers), len(numbers) - 1, used)], _USAGE)
        return own

    def make_room(self) -> None:
        usage = self.usage[0]
        if usage["cells_used"] + 2 >= len(self.cells):
            size = len(self.cells) * 3 // 2 + 256
            self.cells, self.accumulators = grown(self.cells, size), grown(self.accumulators, size)
        if usage["pool_used"] + self._pool_margin > len(self.pool):
            self.pool, usage["pool_used"] = aggregates.compacted(self.accumulators, self.pool, self._pool_margin)


@kernel
def has_room(panes: PaneTables) -> bool:
    """For one more event, or one more merge."""
    usage = panes.usage[0]
    return usage.cells_used + 2 < len(panes.cells) and usage.pool_used + panes.pool_margin <= len(panes.pool)


@kernel
def prefetch_panes(panes: PaneTables, later: int, sooner: int) -> None:
    """Start loading one entity's list, and the panes of another, whose list has been loaded by now."""
    prefetch(panes.lists, later)
    if sooner >= 0:
        own = panes.lists[sooner]
        for pane in (own.oldest, own.recent):
            prefetch(panes.cells, pane)
            prefetch(panes.accumulators, pane)


@kernel
def add_event(panes: PaneTables, entity: int, number: int, values: Array, row: int) -> int:
    """Add `values[row]` to the entity's pane `number`. Returns the cell that holds all of window `number`."""
    cells, usage = panes.cells, panes.usage[0]
    pane = _find_or_insert(panes, entity, number)
    if panes.span > 1 and not cells[pane].whole and _panes_of(panes, entity, number)[0] > 1:
        cells[pane].whole = _merged(panes, entity, number)
    cell, later = pane, pane
    while cell:  # the pane, and then each whole window that includes it
        cells[cell].events += 1
        for column in range(len(panes.kinds)):
            if panes.kinds[column] != COUNT and not math.isnan(values[row, column]):
                accumulator, kind = panes.accumulators[cell, column], panes.kinds[column]
                usage.pool_used = add(accumulator, kind, values[row, column], panes.pool, usage.pool_used)
        cell = 0
        while later and not cell and cells[later].number < number + panes.span:
            cell, later = cells[later].whole, cells[later].next
    return cells[pane].whole or pane


@kernel
def take_window(panes: PaneTables, entity: int, number: int) -> tuple[int, bool, bool]:
    """The cell that holds all of a window, whether to `release` it after use, and whether its last pane exists."""
    panes.bookmarks[entity] = _first_pane(panes, entity, number)
    cells, (count, last) = panes.cells, _panes_of(panes, entity, number)
    ends_it = last != 0 and cells[last].number == number
    if ends_it and cells[last].whole:
        whole, cells[last].whole = cells[last].whole, 0
        return whole, True, True
    return (_merged(panes, entity, number) if count > 1 else last), count > 1, ends_it


@kernel
def next_window(panes: PaneTables, entity: int, after: int) -> int:
    """The first later window that has events, or NEVER."""
    pane = _first_pane(panes, entity, after + 1)
    while pane:
        cell = panes.cells[pane]
        if cell.events or cell.whole:
            return max(cell.number, after + 1)
        pane = cell.next
    return NEVER


@kernel
def release_before(panes: PaneTables, entity: int, number: int) -> None:
    own = panes.lists[entity]
    while own.oldest and panes.cells[own.oldest].number < number:
        pane = own.oldest
        own.oldest, own.length = panes.cells[pane].next, own.length - 1
        own.recent = 0 if own.recent == pane else own.recent
        panes.bookmarks[entity] = 0 if panes.bookmarks[entity] == pane else panes.bookmarks[entity]
        if panes.cells[pane].whole:
            release(panes, np.int64(panes.cells[pane].whole))  # type: ignore[arg-type]
        release(panes, np.int64(pane))  # type: ignore[arg-type]


@kernel
def release(panes: PaneTables, cell: int) -> None:
    usage, freed = panes.usage[0], panes.cells[cell]
    freed.events, freed.whole, freed.next, usage.free_cell = 0, 0, usage.free_cell, cell
    usage.cells_used -= 1
    for column in range(len(panes.kinds)):
        if panes.kinds[column] != COUNT:  # a count is kept in the cell itself
            panes.accumulators[cell, column] = panes.accumulators[0, column]


@kernel
def _release_all(panes: PaneTables, entities: Array) -> None:
    for entity in entities:
        release_before(panes, entity, NEVER)


@kernel
def _new_cell(panes: PaneTables) -> int:
    usage = panes.usage[0]
    cell = usage.free_cell or usage.cells_made
    if usage.free_cell:
        usage.free_cell = panes.cells[cell].next
    else:
        usage.cells_made += 1
    usage.cells_used += 1
    return cell


@kernel
def _seek(panes: PaneTables, entity: int, number: int) -> tuple[int, int]:
    """The entity's first pane from `number` on and, unless that is pane `number`, the one before it. 0 for none."""
    cells, own, before = panes.cells, panes.lists[entity], 0
    pane = own.recent
    if not pane or cells[pane].number > number:
        pane = panes.bookmarks[entity]
    if not pane or cells[pane].number > number:
        pane = own.oldest
    while pane and cells[pane].number < number:
        before, pane = pane, cells[pane].next
    return int(pane), before


@kernel
def _find_or_insert(panes: PaneTables, entity: int, number: int) -> int:
    cells, own, (pane, before) = panes.cells, panes.lists[entity], _seek(panes, entity, number)
    if not pane or cells[pane].number > number:
        after, pane = pane, _new_cell(panes)
        cells[pane].number, cells[pane].next, own.length = number, after, own.length + 1
        if before:
            cells[before].next = pane
        else:
            own.oldest = pane
    own.recent = pane
    return pane


@kernel
def _first_pane(panes: PaneTables, entity: int, number: int) -> int:
    """The first pane of window `number` or, if that is empty, the first after it. 0 if there is none."""
    return _seek(panes, entity, number - panes.span + 1)[0]


@kernel
def _panes_of(panes: PaneTables, entity: int, number: int) -> tuple[int, int]:
    """How many panes a window has, and the last of them."""
    cells, pane, count, last = panes.cells, _first_pane(panes, entity, number), 0, 0
    while pane and cells[pane].number <= number:
        count, last, pane = count + 1, pane, cells[pane].next
    return count, last


@kernel
def _merged(panes: PaneTables, entity: int, number: int) -> int:
    cells, usage, whole, pane = panes.cells, panes.usage[0], _new_cell(panes), _first_pane(panes, entity, number)
    while pane and cells[pane].number <= number:
        cells[whole].events += cells[pane].events
        for column in range(len(panes.kinds)):
            into, other = panes.accumulators[whole, column], panes.accumulators[pane, column]
            usage.pool_used = merge(into, other, panes.kinds[column], panes.pool, usage.pool_used)
        pane = cells[pane].next
    return whole
