"""A row for each of some recent events, found by the event's position in the stream."""

from typing import Any

import numpy as np

from streamdetect.arrays import Array, grown, scrambled
from streamdetect.stateful import SchemaError, State, Stateful, check_keys, checked_array, stored, under


def is_sampled(positions: Array, share: float | Array, draw: int = 0) -> Array:
    """A random sample of this share of all positions. It holds that of any smaller share in the same `draw`."""
    return np.asarray(scrambled(positions + ((draw + 1) << 56)) >> np.uint64(11) < share * 2.0**53)


class Backlog(Stateful):
    """Columns of one length, in the order of the column "position". Rows join at the end."""

    columns: dict[str, Array] = stored("columns")
    _buffers: dict[str, Array]  # the columns, with zeroed rows to spare

    def __init__(self, dtypes: dict[str, Any]) -> None:
        self._use({name: np.zeros(0, dtype) for name, dtype in {"position": np.int64, **dtypes}.items()})

    def __len__(self) -> int:
        return len(self["position"])

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def restore(self, state: State) -> None:
        check_keys(state, ["columns"])
        with under("columns"):
            check_keys(found := state["columns"], self.columns)
            self._use({name: checked_array(found[name], like, any_rows=True) for name, like in self.columns.items()})
            if len(set(map(len, self.columns.values()))) > 1:
                raise SchemaError("they differ in length")

    def extend(self, positions: Array) -> slice:
        """Add zeroed rows, and return where they are."""
        before, size = len(self), len(self) + len(positions)
        if size > len(self._buffers["position"]):
            self._buffers = {name: grown(column, size + size // 8) for name, column in self.columns.items()}
        self.columns = {name: buffer[:size] for name, buffer in self._buffers.items()}
        self["position"][before:] = positions
        return slice(before, size)

    def find(self, positions: Array) -> tuple[Array, Array]:
        """Which of these positions have a row, and the rows of those that do."""
        rows = self["position"].searchsorted(positions)
        found = self["position"].searchsorted(positions, "right") > rows
        return found, rows[found]

    def drop_first(self, count: int) -> None:
        self.columns, self._buffers = (
            {name: column[count:] for name, column in each.items()} for each in (self.columns, self._buffers)
        )

    def keep(self, which: Array) -> None:
        self._use({name: column.compress(which) for name, column in self.columns.items()})

    def _use(self, columns: dict[str, Array]) -> None:
        self.columns = self._buffers = columns
