"""Some events, as columns."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdetect.events.column import Column, Numbers, PackedTexts, TextColumn
from streamdetect.events.rejection import Rejection
from streamdetect.events.table import LookupTable


class _EncodedBatch(msgspec.Struct, array_like=True):
    rejected: bytes
    time: bytes | None
    texts: dict[str, bytes]
    arrays: dict[str, bytes]
    lists: bytes  # JSON, since MessagePack cannot hold an id beyond 64 bits
    samples: dict[int, str]


@dataclass(eq=False, repr=False)
class Batch:
    """One row for each input event. A rejected event keeps its row, with every field missing."""

    columns: dict[str, Column]
    time: Numbers | None
    rejected: NDArray[np.uint8]
    _samples: dict[int, str] = field(default_factory=dict)
    tables: Mapping[str, LookupTable] = field(default_factory=dict)  # for lookup(): its monitor's, as they stand

    def __len__(self) -> int:
        return len(self.rejected)

    @property
    def samples(self) -> list[tuple[Rejection, str]]:
        """A few of the rejected events: each one's shape, or what is wrong with its time."""
        return [(Rejection(self.rejected[row]), self._samples[row]) for row in self.sampled_rows]

    @property
    def sampled_rows(self) -> list[int]:
        return sorted(self._samples)

    def column(self, name: str) -> Column:
        return self.columns[name]

    def adding(self, columns: dict[str, Column]) -> "Batch":
        return Batch(self.columns | columns, self.time, self.rejected, self._samples, self.tables)

    def only(self, names: Container[str]) -> "Batch":
        columns = {name: column for name, column in self.columns.items() if name in names}
        return Batch(columns, self.time, self.rejected, self._samples, self.tables)

    def take(self, indices: ArrayLike) -> "Batch":
        """These rows, in this order."""
        rows = np.asarray(indices)
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows.astype(np.intp, copy=False)
        return self._part(rows, lambda column: column.take(rows))

    def slice(self, start: int, stop: int) -> "Batch":
        return self._part(np.s_[start:stop], lambda column: column.slice(start, stop))

    def _part(self, rows: Any, cut: Callable[[Column], Column]) -> "Batch":
        samples = {}
        if self._samples:
            before = np.arange(len(self))[rows]
            kept = np.flatnonzero(np.isin(before, list(self._samples)))
            samples = {row: self._samples[before[row]] for row in kept.tolist()}
        columns = {name: cut(column) for name, column in self.columns.items()}
        return Batch(columns, None if self.time is None else self.time[rows], self.rejected[rows], samples, self.tables)

    @staticmethod
    def concat(batches: Sequence["Batch"]) -> "Batch":
        """Join one or more batches of the same schema."""
        if len(batches) == 1:
            return batches[0]
        samples: dict[int, str] = {}
        start = 0
        for batch in batches:
            samples |= {start + row: text for row, text in batch._samples.items()}
            start += len(batch)
        times = [batch.time for batch in batches if batch.time is not None]
        return Batch(
            {name: Column.concat([batch.columns[name] for batch in batches]) for name in batches[0].columns},
            np.concatenate(times) if times else None,
            np.concatenate([batch.rejected for batch in batches]),
            samples,
            batches[-1].tables,
        )

    def to_bytes(self) -> bytes:
        texts = {
            name: each.packed().joined()
            for name, each in self.columns.items()
            if isinstance(each, TextColumn) and len(each)
        }
        contents = {name: column.values for name, column in self.columns.items() if name not in texts}
        arrays = {name: values.tobytes() for name, values in contents.items() if not isinstance(values, list)}
        lists = msgspec.json.encode({name: values for name, values in contents.items() if name not in arrays})
        time = None if self.time is None else self.time.tobytes()
        return msgspec.msgpack.encode(_EncodedBatch(self.rejected.tobytes(), time, texts, arrays, lists, self._samples))

    @staticmethod
    def from_bytes(data: bytes) -> "Batch":
        saved = msgspec.msgpack.decode(data, type=_EncodedBatch)
        # The copies are writable like any other batch's arrays; read-only ones would compile every kernel again.
        contents = msgspec.json.decode(saved.lists) | {
            name: np.frombuffer(array).copy() for name, array in saved.arrays.items()
        }
        texts = {name: TextColumn(PackedTexts.cut(joined)) for name, joined in saved.texts.items()}
        return Batch(
            {name: Column(values) for name, values in contents.items()} | texts,
            None if saved.time is None else np.frombuffer(saved.time).copy(),
            np.frombuffer(saved.rejected, np.uint8).copy(),
            saved.samples,
        )
