"""A table for lookup(): its rows, and how they are found."""

from collections.abc import Callable

import msgspec
import numpy as np

from streamdetect.events.column import Codes, Column, find_distinct


class TableRows(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What is stored of a table: only the columns that are looked up, and no key in the clear."""

    definition: str  # a hash of the settings with which it was read
    keys: bytes  # their 64-bit hashes, in ascending order
    columns: dict[str, list[str]]
    ends_with_newline: bool


class LookupTable:
    """Never changes, so shards can share one. `hashes` is the function that its keys went through."""

    def __init__(self, rows: TableRows, hashes: Callable[[Column], Codes]) -> None:
        self.encoded = msgspec.msgpack.encode(rows)
        self.ends_with_newline = rows.ends_with_newline
        self._hashes = hashes
        # Row 0 holds the missing values.
        self._keys = np.frombuffer(bytes(8) + rows.keys, "<u8")
        self._columns = {name: Column.compact(["", *texts]).with_views() for name, texts in rows.columns.items()}

    def __len__(self) -> int:
        return len(self._keys) - 1

    def look_up(self, keys: Column, column: str | None) -> Column:
        """Each key's value in the column, or with no column, whether the table has the key."""
        first, index = find_distinct(keys.codes)
        hashes = self._hashes(keys.take(first))
        nearest = self._keys.searchsorted(hashes, "right") - 1
        rows = np.where(self._keys[nearest] == hashes, nearest, 0)[index]
        return Column((rows > 0).astype(np.float64)) if column is None else self._columns[column].take(rows)
