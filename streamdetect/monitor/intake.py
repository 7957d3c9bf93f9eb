"""Which events a watch takes, what it reads of them, and the rows of their entities and peers."""

from collections.abc import Callable, Iterator

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.events import Batch, combine_codes
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.monitor.readings import Readings
from streamdetect.monitor.subjects import Placed
from streamdetect.stateful import Stateful

OUTCOMES = ("scored", "warming_up", "filtered", "missing_field", "late", "rejected")
_MOST_GROUPS = 65_536  # later peer groups fall back on the next wider one


class Intake(Stateful):
    """Counts each event under one of the `OUTCOMES`. `forget` is told of rows that are about to be reused."""

    saved = ("entities", "groups", "readings", "outcomes")

    def __init__(self, config: WatchConfig, forget: Callable[[Array], None]) -> None:
        self._config, self._forget = config, forget
        self.entities, self.groups = EntityTable(config.max_entities), EntityTable(_MOST_GROUPS)
        self.readings = Readings(config.fields)
        self.outcomes = dict.fromkeys(OUTCOMES, 0)

    @property
    def bytes_per_entity(self) -> int:
        return self.entities.bytes_per_entity + self.readings.bytes_per_entity

    def place(self, batch: Batch, timeline: Timeline) -> Iterator[Placed]:
        """The batch in runs, with an eviction between each and the next."""
        values, codes = self.readings.inputs(batch), np.empty((len(batch), len(self._config.categories)), np.uint64)
        for column, field in enumerate(self._config.categories):
            codes[:, column] = batch.column(field).codes
        keys = self._keys(batch, _blank(values, codes))
        peers, seen = self._peers(batch, keys), np.fmax(timeline.time, timeline.now)
        start = 0
        while True:
            entity, new = self.entities.place(keys[start:], seen[start:])
            self.readings.reserve(self.entities.capacity)
            stop = start + len(entity)
            if stop > start:
                is_whole, run = len(entity) == len(keys), slice(start, stop)
                events, steps = (
                    (batch, timeline) if is_whole else (batch.slice(start, stop), timeline.between(start, stop))
                )
                table, late = self.entities.rows["key"], np.zeros(len(entity), np.bool_)
                placed = Placed(events, steps, table, entity, new, peers[run], values[run], codes[run], late)
                if self.readings.differenced:
                    self._take_differences(placed)
                yield placed
            if stop == len(keys):
                return
            leaving = self.entities.evict(timeline.now[stop])
            self.readings.forget(leaving)
            self._forget(leaving)
            start = stop

    def nobody(self, nothing: Batch, timeline: Timeline, *, last: bool) -> Placed:
        """One step without an event."""
        config, entity, no = self._config, np.full(1, -1, np.int32), np.zeros(1, np.bool_)
        peers, values = np.zeros((1, len(config.peers)), np.int32), np.zeros((1, len(config.fields)))
        codes = np.zeros((1, len(config.categories)), np.uint64)
        return Placed(nothing, timeline, self.entities.rows["key"], entity, no, peers, values, codes, no, last)

    def count_scores(self, placed: Placed, score: Array) -> None:
        scored, late = len(score) - _count(np.isnan(score)), _count(placed.late)
        self.outcomes["scored"] += scored
        self.outcomes["late"] += late
        self.outcomes["warming_up"] += _count(placed.entity >= 0) - scored - late

    def end_training(self) -> None:
        self.readings.forget(np.arange(len(self.readings.previous)))
        self.outcomes = dict.fromkeys(OUTCOMES, 0)

    def _keys(self, batch: Batch, blank: Array) -> Array:
        """Each event's entity, or 0 for an event that is counted here under the reason why it is not taken."""
        by, where = [batch.column(field).codes for field in self._config.by], self._config.where
        keys = combine_codes(by) if by else np.ones(len(blank), np.uint64)
        unwanted = ~where.holds(batch) if where else batch.rejected != 0
        keys[unwanted | blank] = 0
        if untaken := len(keys) - _count(keys):
            rejected, left_out = _count(batch.rejected), _count(unwanted)
            self.outcomes["rejected"] += rejected
            self.outcomes["filtered"] += left_out - rejected
            self.outcomes["missing_field"] += untaken - left_out
        return keys

    def _peers(self, batch: Batch, keys: Array) -> Array:
        codes = [batch.column(field).codes for field in self._config.peers]
        if not codes:
            return np.zeros((len(keys), 0), np.int32)
        groups = np.empty((len(keys), len(codes)), np.uint64)
        for level in range(len(codes)):
            groups[:, level] = combine_codes(codes[: level + 1])
        groups[keys == 0] = 0
        rows, _ = self.groups.place(groups.ravel(), np.zeros(groups.size), stop_when_full=False)
        return rows.reshape(groups.shape)

    def _take_differences(self, placed: Placed) -> None:
        self.readings.take_differences(placed.values, placed.entity, placed.timeline.time, placed.timeline.now)
        if not self._config.aggregated:
            blank = (placed.entity >= 0) & _blank(placed.values, placed.codes)  # a first event, or a counter's reset
            placed.entity[blank] = -1
            self.outcomes["missing_field"] += _count(blank)


def _count(marks: Array) -> int:
    return int(np.count_nonzero(marks))


def _blank(values: Array, codes: Array) -> Array:
    blank = np.asarray(np.isnan(values).all(axis=1))
    return blank & ~codes.any(axis=1) if codes.size else blank
