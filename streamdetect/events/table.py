"""A table for lookup(): its rows, and how they are found."""

from collections.abc import Callable
from functools import cached_property

import msgspec
import numpy as np

from streamdetect.events.column import Column, find_distinct
from streamdetect.events.values import key_text


class TableRows(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What is stored of a table: only the columns that are looked up."""

    definition: str  # a hash of the settings with which it was read
    keys: list[str]
    columns: dict[str, list[str]]
    ends_with_newline: bool


class LookupTable:
    """Never changes, so shards can share one. `hashed` is what its keys went through, if they may be sensitive."""

    def __init__(self, rows: TableRows, hashed: Callable[[str], str] | None) -> None:
        self.rows = rows
        self._as_key = hashed or key_text
        self._row_of = {key: row for row, key in enumerate(rows.keys, 1)}  # row 0 holds the missing values
        self._columns = {name: Column.compact(["", *texts]) for name, texts in rows.columns.items()}
        for column in self._columns.values():
            _ = column.numbers, column.codes  # made now, so that `take` shares them

    def __len__(self) -> int:
        return len(self.rows.keys)

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self.rows)

    def look_up(self, keys: Column, column: str | None) -> Column:
        """Each key's value in the column, or with no column, whether the table has the key."""
        first, index = find_distinct(keys.codes)
        row_of, as_key = self._row_of.get, self._as_key
        rows = np.array([row_of(as_key(text), 0) if text else 0 for text in keys.take(first).texts], np.intp)[index]
        return Column((rows > 0).astype(np.float64)) if column is None else self._columns[column].take(rows)
