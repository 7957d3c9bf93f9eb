"""A watch's latest observations, in a ring. An event costs a few copies; all searching waits for an incident."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Explanation
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.subjects import Subjects

_MOST_ROWS, _MOST_BYTES = 1 << 18, 8 << 20
# A call's explanations hold on to its arrays and its model, so fewer of them are kept.
_EXPLAINED_ROWS, _EXPLAINED_CALLS = 1 << 16, 512
# Explaining is slow, and is rationed: this many at once, and more for each call and each observation.
_MOST_CREDIT, _CREDIT_PER_CALL, _CREDIT_PER_ROW = 1000.0, 0.25, 1 / 10_000


class _Call(NamedTuple):
    first: int
    rows: Array | range  # which of its observations were kept
    size: int
    explain: Callable[[int], Explanation]


class Lookback:
    """Observations are numbered from 0. `read` is called before any that it has not seen are lost."""

    def __init__(self, fields: int, read: Callable[[], None]) -> None:
        self.size = min(_MOST_ROWS, _MOST_BYTES // (17 + 8 * fields))
        self.entity = np.zeros(self.size, np.int32)
        self.time, self.values = np.zeros(self.size), np.zeros((self.size, fields))
        self.score, self.anomalous = np.zeros(self.size, np.float32), np.zeros(self.size, np.bool_)
        self.count = 0
        self._read, self._read_at = read, 0
        self._calls: deque[_Call] = deque()
        self._held, self._credit = 0, _MOST_CREDIT

    def add(self, subjects: Subjects, scores: Scores, flagged: Array) -> None:
        """Of windows, only the closed ones."""
        observations, size = subjects.observations, subjects.observations.size
        rows = range(size) if subjects.of_event is None else np.flatnonzero(~subjects.of_event)
        if not len(rows := rows[-self.size :]):
            return
        self._make_room(len(rows), size)
        anomalous = np.zeros(size, np.bool_)
        anomalous[flagged] = True
        taken = slice(rows.start, size) if isinstance(rows, range) else rows
        start = self.count % self.size
        fitting = min(len(rows), self.size - start)
        for ring, column in (
            (self.entity, observations.entity[taken]),
            (self.time, observations.time[taken]),
            (self.values, observations.values[taken]),
            (self.score, scores.score[taken]),
            (self.anomalous, anomalous[taken]),
        ):
            ring[start : start + fitting] = column[:fitting]
            if fitting < len(rows):
                ring[: len(rows) - fitting] = column[fitting:]
        self._calls.append(_Call(self.count, rows, size, scores.explain))
        self._held += size
        self.count += len(rows)
        self._credit = min(_MOST_CREDIT, self._credit + _CREDIT_PER_CALL + _CREDIT_PER_ROW * size)

    def forget(self, entities: Array) -> None:
        """Their rows are about to be another entity's."""
        self.entity[np.isin(self.entity, entities)] = -1

    def find(self, entities: list[int], since: int) -> Array:
        """The numbers, from `since` on, of these entities' observations."""
        first, found = max(since, self.count - self.size), []
        while first < self.count:
            part = self.entity[first % self.size :][: self.count - first]
            found.append(first + np.flatnonzero(np.isin(part, entities)))
            first += len(part)
        return np.concatenate([np.zeros(0, np.int64), *found])

    def explain(self, numbers: Array, most: int) -> dict[int, Explanation]:
        """For up to `most` of these observations, evenly spread, by their place in `numbers`."""
        firsts = np.array([call.first for call in self._calls])
        known = np.flatnonzero(~np.isnan(self.score[numbers % self.size]) & (numbers >= firsts[0]))
        count = min(len(known), most, int(self._credit))
        self._credit -= count
        explanations = {}
        for place in known[np.linspace(len(known) - 1, 0, count).astype(int)].tolist():
            call = self._calls[int(np.searchsorted(firsts, numbers[place], "right")) - 1]
            explanations[place] = call.explain(int(call.rows[numbers[place] - call.first]))
        return explanations

    def _make_room(self, rows: int, size: int) -> None:
        is_overrun = self.count + rows - self._read_at > self.size
        while self._calls and (is_overrun or self._is_full(size)):
            if is_overrun or self._calls[0].first >= self._read_at:
                self._read()
                self._read_at, is_overrun = self.count, False
            if self._is_full(size):
                self._held -= self._calls.popleft().size

    def _is_full(self, size: int) -> bool:
        return self._held + size > _EXPLAINED_ROWS or len(self._calls) >= _EXPLAINED_CALLS
