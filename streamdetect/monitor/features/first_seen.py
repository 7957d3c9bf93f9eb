"""Remembers which values each entity has had, for first_seen()."""

from copy import copy

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.config.watches import History
from streamdetect.events import combine_codes
from streamdetect.monitor.features.entities import EntityTable, ReadOnlyTable, row_copy
from streamdetect.stateful import Stateful, stored

_HISTORY = record(events="i8", since="f8")  # of an entity's events that had a value


class SeenValues(Stateful):
    """Each pair of an entity and a value is a key of an entity table, so that one-off values are forgotten first."""

    pairs: EntityTable = stored("pairs", own_rows=True)
    histories: Array = stored("histories", rows="entities")
    bytes_per_entity = _HISTORY.itemsize

    def __init__(self, needed: History, limit: int) -> None:
        self._needed = needed
        self.pairs, self.histories = EntityTable(limit), np.zeros(0, _HISTORY)
        self.forgotten = 0  # pairs, since this process started

    def reserve(self, entities: int) -> None:
        self.histories = grown(self.histories, entities)

    def forget(self, entities: Array) -> None:
        self.histories[entities] = 0

    def copy_for(self, entity: int | None) -> "SeenValues":
        own = copy(self)
        own.pairs, own.histories = ReadOnlyTable(self.pairs), row_copy(self.histories, entity)
        return own

    def add(self, codes: Array, entity: Array, keys: Array, time: Array) -> Array:
        """1 for a value that is new to its entity, else 0. NaN with no value, or while the entity has no history."""
        pairs = combine_codes([np.where(entity >= 0, keys[entity], np.uint64(0)), codes])
        answers, start = np.empty(len(pairs)), 0
        while True:
            _, new = self.pairs.place(pairs[start:], time[start:])
            answers[start : start + len(new)] = new
            if (start := start + len(new)) == len(pairs):
                break
            self.forgotten += len(self.pairs.evict(time[start]))
        _follow_histories(pairs, entity, time, self._needed.events, self._needed.seconds, self.histories, answers)
        return answers


@kernel
def _follow_histories(
    pairs: Array, entity: Array, time: Array, events: int, seconds: float, histories: Array, answers: Array
) -> None:
    for step in range(len(pairs)):
        if not pairs[step]:
            answers[step] = np.nan
            continue
        own = histories[entity[step]]
        own.since = min(own.since, time[step]) if own.events else time[step]
        if own.events < events or time[step] - own.since < seconds:
            answers[step] = np.nan
        own.events += 1
