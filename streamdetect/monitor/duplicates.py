"""Finds events whose id has been seen within `dedupe`, in a set-associative hash table of bounded size."""

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features.entities import home
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import ANY, SchemaError, State, Stateful, stored

_ENTRY = record(id="u8", seen="f8")  # `seen` is the watermark at the id's first event
_WAYS = 16  # entries in a bucket


class RecentIds(Stateful):
    """The table doubles when a bucket is full. Past `max_bytes`, the bucket's oldest id is forgotten instead."""

    buckets: Array = stored("buckets", rows=ANY)

    def __init__(self, seconds: float, max_bytes: float) -> None:
        self._seconds, self._max_bytes = seconds, max_bytes
        self.buckets = np.zeros((64, _WAYS), _ENTRY)
        self.forgotten = 0  # ids, before their time, since this process started

    def restore(self, state: State) -> None:
        super().restore(state)
        if len(self.buckets).bit_count() != 1:
            raise SchemaError("its length is not a power of two", "buckets")

    def find_duplicates(self, ids: Array, timeline: Timeline) -> Array:
        """Which of these events repeat an id. One without an id, whose code is 0, never does."""
        duplicate, done = np.zeros(len(ids), np.bool_), 0
        now = np.where(timeline.watermark > UNSET, timeline.watermark, timeline.time)
        while True:
            may_grow = 2 * self.buckets.nbytes <= self._max_bytes
            done, forgotten = _check(ids, now, done, self._seconds, may_grow, self.buckets, duplicate)
            self.forgotten += forgotten
            if done == len(ids):
                return duplicate
            larger = np.zeros((2 * len(self.buckets), _WAYS), _ENTRY)
            _split(self.buckets, larger)
            self.buckets = larger

    def reset_clock(self, time: float) -> None:
        """The watermark was wrongly far ahead. Ids that came meanwhile must not wait for it to get there again."""
        np.minimum(self.buckets["seen"], time, out=self.buckets["seen"])


@kernel
def _check(
    ids: Array, now: Array, start: int, seconds: float, may_grow: bool, buckets: Array, duplicate: Array
) -> tuple[int, int]:  # fmt: skip
    """Returns the step that found its bucket full, if it may grow, and how many ids were forgotten early."""
    forgotten = 0
    for step in range(start, len(ids)):
        prefetch(buckets, home(ids[min(step + AHEAD, len(ids) - 1)], buckets))
        if not ids[step]:
            continue
        bucket, way = buckets[home(ids[step], buckets)], 0
        for other in range(_WAYS):  # a bucket fills from its start
            if bucket[other].id == ids[step] or not bucket[other].id:
                way = other
                break
            way = other if bucket[other].seen < bucket[way].seen else way
        entry = bucket[way]
        if entry.id and now[step] - entry.seen <= seconds:
            if entry.id == ids[step]:
                duplicate[step] = True
                continue
            if may_grow:
                return step, forgotten
            forgotten += 1
        entry.id, entry.seen = ids[step], now[step]
    return len(ids), forgotten


@kernel
def _split(buckets: Array, larger: Array) -> None:
    for index in range(len(buckets)):
        for entry in buckets[index]:
            bucket, way = larger[home(entry.id, larger)], 0
            while entry.id and bucket[way].id:
                way += 1
            if entry.id:
                bucket[way] = entry
