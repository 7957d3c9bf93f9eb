"""Counts labels by the values of a field, for `label_count` and `label_share`."""

import math
from copy import copy
from typing import Any

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.supervised.examples import ANOMALOUS, LABEL_UPDATE
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features.entities import EntityTable, row_copy
from streamdetect.stateful import ANY, Stateful, stored

_SUMS = record(anomalous="f8", events="f8", at="f8", exact="i8")
# An anomalous label that is in the `exact` count of the entity in `row`, unless that is -1.
_COUNTED = record(position="i8", at="f8", row="i4")
_MOST_COUNTED = 1_000_000
_DECIMALS = 4  # a decayed count is rounded to 0, or methods would take their scale from remains such as 1e-40


class LabelCounter(Stateful):
    """Exponentially decayed counts of events and of anomalous labels for each value of a field, such as a terminal.

    A weight falls by a factor of e in each `span`, so a steady count equals that of one span. A label ages from when
    it became known. Incidents quote the exact count of the last span, which `counted` keeps.
    """

    entities: EntityTable = stored("entities")
    sums: Array = stored("sums", rows=ANY)
    counted: Array = stored("counted", rows=ANY)

    def __init__(self, field: str, span: float, most: int) -> None:
        self.field, self.span = field, span
        self.entities = EntityTable(most)
        self.sums, self.counted = np.zeros(0, _SUMS), np.zeros(0, _COUNTED)

    def follow(self, timeline: Timeline, keys: Array, updates: Array, labelled_keys: Array) -> dict[str, Array]:
        """Each event's `label_count`, `label_share` and exact count, from the events and updates before it."""
        matters = (updates["label"] == ANOMALOUS) | (updates["was"] == ANOMALOUS)
        now = np.where(timeline.watermark > UNSET, timeline.watermark, np.fmax(timeline.time, UNSET))
        all_keys, times, update_of = keys, now[: len(keys)], np.full(len(keys), -1)
        updates, added, first = updates.compress(matters), len(self.counted), 0
        if len(updates):  # events and updates as one sequence
            places = updates["before"] - timeline.position
            all_keys, times = np.insert(keys, places, labelled_keys[matters]), np.insert(times, places, updates["at"])
            update_of = np.insert(update_of, places, np.arange(len(updates)))
            self.counted = grown(self.counted, added + len(updates))

        seen, start = np.full((len(all_keys), 3), np.nan), 0
        while True:
            rows, _ = self.entities.place(all_keys[start:], times[start:])
            self.sums, run = grown(self.sums, self.entities.capacity), slice(start, start + len(rows))
            first, added = _add_up(
                rows, times[run], update_of[run], updates, self.span, self.sums, self.counted, first, added, seen[run]
            )
            if (start := run.stop) == len(all_keys):
                break
            self.sums[evicted := self.entities.evict(times[start])] = 0
            self.counted["row"][np.isin(self.counted["row"], evicted)] = -1
        self.counted = self.counted[first:added]
        anomalous, events, exact = seen.compress(update_of < 0, axis=0).T
        # With less than one event's weight left, the share fades too. Labels are late, and so may outweigh the events.
        share = np.minimum(anomalous / np.maximum(events, 1.0), 1.0)
        return {"label_count": anomalous.round(_DECIMALS), "label_share": share.round(_DECIMALS), "exact": exact}

    def query(self, timeline: Timeline, key: Array) -> dict[str, Array]:
        """What `follow` would give one event, without counting it."""
        own, row = copy(self), self.entities.row_of(int(key[0]))
        own.entities, own.sums = EntityTable(1), row_copy(self.sums, row) if len(self.sums) else self.sums
        own.counted = self.counted[self.counted["row"] == row]
        own.counted["row"] = 0
        return own.follow(timeline, key, np.zeros(0, LABEL_UPDATE), key[:0])


@kernel
def _uncount(label: Any, table: Array) -> None:
    if label.row >= 0:
        table[label.row].exact -= 1
        label.row = -1


@kernel
def _add_up(
    rows: Array, now: Array, update_of: Array, updates: Array, span: float, table: Array,
    counted: Array, first: int, added: int, seen: Array,
) -> tuple[int, int]:  # fmt: skip
    for step in range(len(rows)):
        while first < added and (counted[first].at + span < now[step] or added - first > _MOST_COUNTED):
            _uncount(counted[first], table)
            first += 1
        if rows[step] < 0:
            continue
        sums = table[rows[step]]
        decay = math.exp(-max(now[step] - sums.at, 0.0) / span)
        sums.anomalous, sums.events, sums.at = sums.anomalous * decay, sums.events * decay, now[step]
        seen[step, 0], seen[step, 1], seen[step, 2] = sums.anomalous, sums.events, sums.exact
        if update_of[step] < 0:
            sums.events += 1
            continue
        update = updates[update_of[step]]
        if update.label == ANOMALOUS:
            sums.anomalous, sums.exact = sums.anomalous + 1, sums.exact + 1
            counted[added].position, counted[added].at, counted[added].row = update.position, now[step], rows[step]
            added += 1
        else:
            sums.anomalous = max(sums.anomalous - math.exp(-max(now[step] - update.was_at, 0.0) / span), 0.0)
            for earlier in range(added - 1, first - 1, -1):
                if counted[earlier].position == update.position:
                    _uncount(counted[earlier], table)
                    break
    return first, added
