"""A watch's latest observations, from which charts are made. They are not saved, and bear on no score."""

from bisect import bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import Explainer, usual_ranges
from streamdetect.detectors.scorer import Scores
from streamdetect.events import Column
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.features.names import cut_name

_MOST_ROWS, _MOST_BYTES = 1 << 18, 12 << 20
# A call's explanations hold on to its arrays and its model, so fewer of them are kept.
_EXPLAINED_ROWS, _EXPLAINED_CALLS = 1 << 16, 512
_SMALL_CALL = 128  # observations, for which ranges and names are cheap enough to note in case they are wanted
_MOST_NAMES = 16_384
# Most methods explain a row at a time, which is slow. A token bucket limits it: what each call and each row adds.
_CREDIT_PER_CALL, _CREDIT_PER_ROW = 0.25, 1 / 10_000
_MOST_EXPLAINED = 160  # at once


class _Call(NamedTuple):
    """The observations of one call to the model."""

    first: int
    rows: Array  # which of its observations were kept
    scores: Scores
    step: Array
    categories: list[Column]


class RecentObservations:
    """A ring, numbered from 0. An observation costs a few copies, and all searching waits for an incident."""

    def __init__(self, config: WatchConfig, thorough: bool) -> None:
        fields, self._categories = len(config.fields), config.categories
        self.size = size = min(_MOST_ROWS, _MOST_BYTES // (18 + 24 * fields + 8 * len(config.categories)))
        self.entity, self.time = np.zeros(size, np.int32), np.zeros(size)
        self.values, self.codes = np.zeros((size, fields)), np.zeros((size, len(config.categories)), np.uint64)
        self.score, self.anomalous = np.zeros(size, np.float32), np.zeros(size, np.bool_)
        self._ranges, self._has_range = np.zeros((size, 2, fields)), np.zeros(size, np.bool_)
        self._names: dict[int, str] = {}  # by code, from the calls that have been dropped
        self.count = 0
        self.calls: deque[_Call] = deque()
        self._held, self._thorough = 0, thorough
        self._credit = self._most_credit = 50_000.0 if thorough else 1000.0

    def is_full(self, size: int) -> bool:
        """Whether a call must be dropped before one of this many observations is added."""
        return self._held + size > _EXPLAINED_ROWS or len(self.calls) >= _EXPLAINED_CALLS

    def drop_call(self) -> None:
        """The oldest call's observations stay. A small one leaves its ranges and names, and a large one some names."""
        call = self.calls.popleft()
        self._held -= len(call.step)
        numbers = np.arange(max(call.first, self.count - self.size), call.first + len(call.rows))
        if (self._thorough or len(numbers) <= _SMALL_CALL) and isinstance(call.scores.explain, Explainer):
            self._note_ranges(call, numbers)
        sample = numbers[:: 1 + len(numbers) // _SMALL_CALL]
        for column in range(len(self._categories)):
            for number, code in zip(sample.tolist(), self.codes[sample % self.size, column].tolist(), strict=True):
                self._names[code] = self._names.pop(code, "") or _text(call, number, column)
        if len(self._names) > _MOST_NAMES:
            self._names = dict(list(self._names.items())[_MOST_NAMES // 2 :])

    def add(self, observed: Observed, scores: Scores, flagged: Array, rows: Array) -> None:
        observations, size = observed.observations, observed.observations.size
        anomalous = np.zeros(size, np.bool_)
        anomalous[flagged] = True
        taken = slice(None) if len(rows) == size else rows
        start = self.count % self.size
        fitting = min(len(rows), self.size - start)
        for ring, column in (
            (self.entity, observations.entity[taken]),
            (self.time, observations.time[taken]),
            (self.values, observations.values[taken]),
            (self.codes, observations.codes[taken]),
            (self.score, scores.score[taken]),
            (self.anomalous, anomalous[taken]),
            (self._has_range, np.zeros(len(rows), np.bool_)),
        ):
            ring[start : start + fitting] = column[:fitting]
            if fitting < len(rows):
                ring[: len(rows) - fitting] = column[fitting:]
        categories = [observed.events.batch.column(field) for field in self._categories]
        self.calls.append(_Call(self.count, rows, scores, observed.step, categories))
        self._held += size
        self.count += len(rows)
        self._credit = min(self._most_credit, self._credit + _CREDIT_PER_CALL + _CREDIT_PER_ROW * size)

    def find(self, entities: list[int] | None, since: int = 0) -> Array:
        """The numbers, from `since` on, of these entities' observations, or of everyone's."""
        first, found = max(since, self.count - self.size), []
        if entities is None:
            return np.arange(first, self.count)
        while first < self.count:
            part = self.entity[first % self.size :][: self.count - first]
            found.append(first + np.flatnonzero(np.isin(part, entities)))
            first += len(part)
        return np.concatenate([np.zeros(0, np.int64), *found])

    def ranges(self, numbers: Array, near: float) -> Array:
        """The low and high of each field, as [observations, 2, fields]. If not all can be had, those `near` a time."""
        slots, firsts = numbers % self.size, [call.first for call in self.calls]
        wanted = numbers[~self._has_range[slots] & (numbers >= firsts[0])]
        wanted = wanted[np.argsort(np.abs(self.time[wanted % self.size] - near), kind="stable")]
        call_of = np.searchsorted(firsts, wanted, "right") - 1
        is_slow = np.array([not isinstance(self.calls[each].scores.explain, Explainer) for each in call_of], np.bool_)
        allowed = ~is_slow | (is_slow.cumsum() <= min(_MOST_EXPLAINED, self._credit))
        self._credit -= int(np.count_nonzero(allowed & is_slow))
        for each in np.unique(call_of[allowed]):
            self._note_ranges(self.calls[each], wanted[allowed & (call_of == each)])
        return np.where(self._has_range[slots, None, None], self._ranges[slots], np.nan)

    def name(self, number: int, column: int) -> str | None:
        """An observation's value of a category, unless that is no longer known."""
        if number < self.calls[0].first:
            return self._names.get(self.codes.item(number % self.size, column))
        return _text(self.calls[bisect_right(self.calls, number, key=lambda call: call.first) - 1], number, column)

    def _note_ranges(self, call: _Call, numbers: Array) -> None:
        numbers = numbers[~np.isnan(self.score[numbers % self.size])]
        if (fields := self.values.shape[1]) and len(numbers):
            slots, rows = numbers % self.size, call.rows[numbers - call.first]
            self._ranges[slots], self._has_range[slots] = usual_ranges(call.scores.explain, rows, fields)[:, 1:], True


def _text(call: _Call, number: int, column: int) -> str:
    return cut_name(call.categories[column].text(call.step[call.rows[number - call.first]]))
