"""The entity index: a hash table that gives each key a row number, and evicts when it reaches its cap."""

from collections.abc import Sequence

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.events import combine_codes
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import ANY, SchemaError, State, Stateful, stored

# `seen` is the time of the latest event, `lived` the seconds since the first, and `events` stops at _REGULAR.
_ROW = record(key="u8", seen="f8", lived="f4", events="u1")
_REGULAR = 8  # events after which only how recently an entity was seen decides whether it stays
# An entity is taken to have left for good once it has been idle for this many times as long as it was active.
_IDLE_FACTOR = 4.0
_IDLE_LIMITS = (3600.0, 30 * 86_400.0)  # the bounds on that idle time, in seconds


class EntityTable(Stateful):
    """Open addressing with linear probing. Every other per-entity table is indexed by the rows given here."""

    rows: Array = stored("rows", rows="entities")
    free: Array = stored("free", rows=ANY)  # a stack, of which the first `vacant` are unused rows
    vacant: int = stored("vacant")
    evicted: int = stored("evicted")
    bytes_per_entity = _ROW.itemsize + 12  # the index is between a quarter and half full

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.rows = np.zeros(0, _ROW)
        self.free = np.zeros(0, np.int32)
        self.vacant = 0
        self.evicted = 0
        self._grow()

    def __len__(self) -> int:
        return len(self.rows) - self.vacant

    @property
    def capacity(self) -> int:
        return len(self.rows)

    @property
    def next_row(self) -> int:
        """The row that a new key would get, or the last one if none is free."""
        return int(self.free[self.vacant - 1]) if self.vacant else self.capacity - 1

    def place(self, keys: Array, now: Array, *, stop_when_full: bool = True) -> tuple[Array, Array]:
        """Each key's row (-1 for key 0), and whether the key is new.

        With `stop_when_full` the result ends before the first key that finds no room. Without, such keys get -1.
        """
        rows, new = np.empty(len(keys), np.int32), np.zeros(len(keys), np.bool_)
        done = 0
        while True:
            full = self.capacity == self.limit
            done, self.vacant = _place(
                keys, now, done, stop_when_full or not full, self._index, self.rows, self.free, self.vacant, rows, new
            )
            if full or done == len(keys):
                return rows[:done], new[:done]
            self._grow()

    def find(self, keys: Array) -> Array:
        """Each key's row, or -1."""
        _find(keys, self._index, self.rows, rows := np.empty(len(keys), np.int32))
        return rows

    def row_of(self, key: int) -> int | None:
        row = int(self.find(np.array([max(key, 0)], np.uint64))[0])
        return row if row >= 0 else None

    def evict(self, now: float) -> Array:
        """Free the sixteenth of a full table that was seen least often, and then least recently."""
        seen = self.rows["seen"]
        has_left = now - seen > np.clip(_IDLE_FACTOR * self.rows["lived"], *_IDLE_LIMITS)
        priority = np.where(has_left, 0, self.rows["events"])
        leaving = _lowest(priority, seen, max(1, self.limit // 16)).astype(np.int32)
        self.rows[leaving] = 0
        self.free, self.vacant = leaving, len(leaving)
        self.evicted += len(leaving)
        self._reindex()
        return leaving

    def restore(self, state: State) -> None:
        super().restore(state)
        if not 0 <= self.vacant <= len(self.free) or np.any((self.free < 0) | (self.free >= self.capacity)):
            raise SchemaError("it lists rows that the table does not have", "free")
        self.limit = max(self.limit, self.capacity)
        self._reindex()

    def _grow(self) -> None:
        before = self.capacity
        self.rows = grown(self.rows, min(self.limit, max(256, before * 3 // 2)))
        self.free = np.arange(self.capacity - 1, before - 1, -1, dtype=np.int32)
        self.vacant = len(self.free)
        self._reindex()

    def _reindex(self) -> None:
        self._index = np.full(1 << (2 * self.capacity - 1).bit_length(), -1, np.int32)
        _fill_index(self._index, self.rows)


class ReadOnlyTable(EntityTable):
    """A view of a table, in which `place` adds nothing: a new key's row is -1."""

    def __init__(self, table: EntityTable) -> None:
        vars(self).update(vars(table))

    def place(self, keys: Array, now: Array, *, stop_when_full: bool = True) -> tuple[Array, Array]:
        rows = self.find(keys)
        return rows, (rows < 0) & (keys != 0)


def entity_keys(by: Sequence[Array], size: int) -> Array:
    """From the codes of each field in `by`. With none, all events are of the one entity, whose key is 1."""
    return combine_codes(by) if by else np.ones(size, np.uint64)


def row_copy(table: Array, row: int | None) -> Array:
    """A table of that one row. For None it is zeros, as for an entity never seen."""
    return np.zeros_like(table[:1]) if row is None else table[row : row + 1].copy()


def _lowest(priority: Array, seen: Array, count: int) -> Array:
    """The first rows in order of priority and then of time, found without sorting the whole table."""
    cutoff = np.bincount(priority).cumsum().searchsorted(count)
    lower, tied = np.flatnonzero(priority < cutoff), np.flatnonzero(priority == cutoff)
    times, last = seen[tied], count - len(lower) - 1
    rows = np.concatenate((lower, tied[times <= np.partition(times, last)[last]]))
    return rows[np.lexsort((seen[rows], priority[rows]))[:count]]


@kernel
def home(key: np.uint64, index: Array) -> int:
    """The key's first slot in a hash table whose length is a power of two."""
    return int(np.int64(key >> np.uint64(20)) & (len(index) - 1))


@kernel
def _slot(key: np.uint64, index: Array, table: Array) -> int:
    """Where the key is in the index, or would go."""
    slot = home(key, index)
    while index[slot] >= 0 and table[index[slot]].key != key:
        slot = (slot + 1) & (len(index) - 1)
    return slot


@kernel
def _find(keys: Array, index: Array, table: Array, rows: Array) -> None:
    for step in range(len(keys)):
        rows[step] = index[_slot(keys[step], index, table)]


@kernel
def _fill_index(index: Array, table: Array) -> None:
    for row in range(len(table)):
        if table[row].key:
            index[_slot(table[row].key, index, table)] = row


@kernel
def _place(
    keys: Array, now: Array, start: int, stop_when_full: bool,
    index: Array, table: Array, free: Array, vacant: int, rows: Array, new: Array,
) -> tuple[int, int]:  # fmt: skip
    for step in range(start, len(keys)):
        rows[step] = -1
        if not keys[step]:
            continue
        prefetch(index, home(keys[min(step + 2 * AHEAD, len(keys) - 1)], index))
        prefetch(table, index[home(keys[min(step + AHEAD, len(keys) - 1)], index)])
        slot = _slot(keys[step], index, table)
        if index[slot] < 0:
            if not vacant:
                if stop_when_full:
                    return step, vacant
                continue
            vacant -= 1
            index[slot], new[step] = free[vacant], True
        rows[step] = index[slot]
        entity = table[index[slot]]
        entity.lived += min(max(now[step] - entity.seen, 0.0), _IDLE_LIMITS[1]) if entity.events else 0.0
        entity.key, entity.seen, entity.events = keys[step], now[step], min(entity.events + 1, _REGULAR)
    return len(keys), vacant
