"""Finds out whether files are in time order, and sorts their events in bounded memory: an external merge sort."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdetect.arrays import Array, record
from streamdetect.events import Batch

# Shuffled events fall as often as they rise; a newest-first file with a little jitter nearly always falls.
FALLS_PER_RISE_WHEN_NEWEST_FIRST = 3
TIES_PER_FILE = 2**36  # more than any input has events, so that a file's rank outweighs any position

RUN_ROWS = 32_768  # sorted in memory at once
BLOCK_ROWS = 1024  # read from a run at once
RUNS_PER_MERGE = 32

# A sorted run is an array of these, which say where its blocks of rows lie on disk.
_BLOCK = record(first_key="c16", offset="i8", size="i8")


@dataclass(frozen=True)
class KeyedRows:
    """A unique key for each row, with the numbers and the event that travel with it."""

    keys: NDArray[Any]
    values: NDArray[Any]
    events: Batch | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def slice(self, start: int, stop: int) -> "KeyedRows":
        events = None if self.events is None else self.events.slice(start, stop)
        return KeyedRows(self.keys[start:stop], self.values[start:stop], events)

    def to_bytes(self) -> bytes:
        arrays = [(array.dtype.str, array.shape, array.tobytes()) for array in (self.keys, self.values)]
        return msgspec.msgpack.encode((arrays, None if self.events is None else self.events.to_bytes()))

    @staticmethod
    def from_bytes(data: bytes) -> "KeyedRows":
        arrays, events = msgspec.msgpack.decode(data)
        keys, values = (np.frombuffer(content, dtype).reshape(shape) for dtype, shape, content in arrays)
        return KeyedRows(keys, values, None if events is None else Batch.from_bytes(events))

    @staticmethod
    def sorted(parts: Sequence["KeyedRows"]) -> "KeyedRows":
        keys = np.concatenate([part.keys for part in parts])
        values = np.concatenate([part.values for part in parts])
        batches = [part.events for part in parts if part.events is not None]
        order = np.argsort(keys, kind="stable")
        return KeyedRows(keys[order], values[order], Batch.concat(batches).take(order) if batches else None)


class DiskSort:
    """Takes rows in any order and gives them back, once, by key. Small inputs never touch the disk.

    A merge holds a block of each run, so blocks are small and runs are merged a few at a time. But the rows that sort
    after all earlier ones, as most of a log's do, extend one main run, whose blocks can be large.
    """

    def __init__(self) -> None:
        self._waiting: list[KeyedRows] = []
        self._waiting_rows = 0
        self._main = np.zeros(0, _BLOCK)
        self._highest: Any = -math.inf  # the last key of the main run
        self._runs: list[Array] = []
        self._file: IO[bytes] | None = None

    def add(self, rows: KeyedRows) -> None:
        if len(rows):
            self._waiting.append(rows)
            self._waiting_rows += len(rows)
        if self._waiting_rows >= RUN_ROWS:
            self._spill()

    def __iter__(self) -> Iterator[KeyedRows]:
        if not len(self._main):
            if self._waiting:
                yield KeyedRows.sorted(self._waiting)
            return
        if self._waiting:
            self._spill()
        runs = self._runs
        while len(runs) > RUNS_PER_MERGE:
            count = min(RUNS_PER_MERGE, len(runs) - RUNS_PER_MERGE + 1)
            runs = [*runs[count:], self._write(self._merge(runs[:count]), BLOCK_ROWS)]
        yield from self._merge([self._main, *runs])

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        rows = KeyedRows.sorted(self._waiting)
        self._waiting, self._waiting_rows = [], 0
        if behind := int(np.searchsorted(rows.keys, self._highest)):
            self._runs.append(self._write([rows.slice(0, behind)], BLOCK_ROWS))
        if behind < len(rows):
            self._main = np.append(self._main, self._write([rows.slice(behind, len(rows))], RUN_ROWS // 2))
            self._highest = rows.keys[-1]

    def _merge(self, runs: Sequence[Array]) -> Iterator[KeyedRows]:
        """Load blocks in order of their first keys, and yield the rows that sort before the next block."""
        blocks = np.concatenate(runs)
        held: list[KeyedRows] = []
        loaded = 0
        for block in blocks[np.argsort(blocks["first_key"])]:
            if loaded >= RUN_ROWS:
                rows, loaded = KeyedRows.sorted(held), 0
                settled = int(np.searchsorted(rows.keys, block["first_key"]))
                held = [rows.slice(settled, len(rows))]
                yield rows.slice(0, settled)
            held.append(self._read(block["offset"], block["size"]))
            loaded += len(held[-1])
        yield KeyedRows.sorted(held)

    def _write(self, parts: Iterable[KeyedRows], block_rows: int) -> Array:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        run = []
        for part in parts:
            for start in range(0, len(part), block_rows):
                rows = part.slice(start, min(start + block_rows, len(part)))
                offset = self._file.seek(0, os.SEEK_END)
                run.append((rows.keys[0], offset, self._file.write(rows.to_bytes())))
        return np.array(run, _BLOCK)

    def _read(self, offset: int, size: int) -> KeyedRows:
        assert self._file
        self._file.seek(offset)
        return KeyedRows.from_bytes(self._file.read(size))


@dataclass
class TimeOrder:
    """The range of one file's times, and how often they rise and fall from one event to the next."""

    name: str
    earliest: float = math.inf
    latest: float = -math.inf
    last: float = math.nan
    rises: int = 0
    falls: int = 0

    def extend(self, times: NDArray[np.float64]) -> None:
        times = times[~np.isnan(times)]
        if len(times):
            before = np.concatenate(([self.last], times[:-1]))
            self.rises += int(np.count_nonzero(times > before))
            self.falls += int(np.count_nonzero(times < before))
            self.earliest = min(self.earliest, float(times.min()))
            self.latest = max(self.latest, float(times.max()))
            self.last = float(times[-1])

    @property
    def direction(self) -> int:
        """-1 for a file that has its newest events first, else 1."""
        return -1 if self.falls > FALLS_PER_RISE_WHEN_NEWEST_FIRST * self.rises else 1


def ranks(orders: Sequence[TimeOrder]) -> list[int]:
    """A rank for each file, which breaks ties in time and does not depend on the order of the arguments."""
    keys = [(order.earliest, order.latest, order.name) for order in orders]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__)).tolist()


class TieBreak(NamedTuple):
    """Events of the same time go by their file's rank, and then keep their order, or with -1 the reverse of it."""

    rank: int
    direction: int


def keyed_by_time(batch: Batch, position: int, previous: float, ties: TieBreak) -> KeyedRows:
    """Events with their positions in the input. `previous` is the last time in their file before them, or NaN.

    The key is time + tie * 1j, as NumPy sorts complex numbers by one part and then the other.
    """
    assert batch.time is not None
    positions = np.arange(position, position + len(batch))
    keys = _filled(np.append(previous, batch.time))[1:].astype(np.complex128)
    keys.imag = ties.rank * TIES_PER_FILE + ties.direction * positions
    return KeyedRows(keys, positions, batch)


def _filled(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """A rejected event has no time. It takes the last one before it, or else the first, and so keeps its place."""
    known = ~np.isnan(times)
    return np.nan_to_num(times[np.maximum.accumulate(np.where(known, np.arange(len(times)), known.argmax()))])
