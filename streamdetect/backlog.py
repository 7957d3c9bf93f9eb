"""A row for each recent event, found by the event's position in the stream."""

from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.stateful import ANY, State, Stateful, stored


class Backlog(Stateful):
    """`rows[0]` belongs to the event at position `first`. Rows join at the end and leave from the front."""

    rows: Array = stored("rows", rows=ANY)
    first: int = stored("first")

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.rows = self._buffer = np.zeros(0, dtype)
        self.first = 0
        self._spare = 0  # unused rows at the end of `_buffer`

    @property
    def end(self) -> int:
        return self.first + len(self.rows)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._buffer, self._spare = self.rows, 0

    def extend(self, position: int, count: int) -> Array:
        """Zeroed rows for the events from `position` on. If that is not where the last ended, it starts afresh."""
        if position != self.end:
            self.rows, self.first = self.rows[:0], position
        size = len(self.rows) + count
        if count > self._spare:
            self._buffer = np.zeros(size + size // 2, self.rows.dtype)
            self._buffer[: len(self.rows)].view(np.uint8)[:] = self.rows.view(np.uint8)
            self._spare = len(self._buffer) - len(self.rows)
        self._spare -= count
        stop = len(self._buffer) - self._spare
        self.rows = self._buffer[stop - size : stop]
        return self.rows[size - count :]

    def drop_before(self, position: int) -> None:
        leaving = min(max(position - self.first, 0), len(self.rows))
        self.rows, self.first = self.rows[leaving:], self.first + leaving
