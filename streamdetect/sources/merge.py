"""One stream, in event-time order, out of several partitions.

The merge always takes the partition whose next event is earliest, ties going to the first partition. It waits
whenever a partition with unread events could supply that one, so the order of a backlog depends on the partitions'
contents alone, never on how they were fetched, nor on where reading was stopped and taken up again.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdetect.events import Batch

LOOKAHEAD = 8
FULL_EVENTS = 10_000

Partition = tuple[str, int]


def merge_times(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """The time by which each event of one partition is ordered in the merge.

    That is its own time, unless most of the next few events are earlier: otherwise one timestamp from
    next year would hold its partition back until all the others were read. Rejected events never wait.
    """
    padded = np.concatenate([times, np.full(LOOKAHEAD, np.nan)])
    following = padded[np.arange(1, LOOKAHEAD + 1)[:, None] + np.arange(len(times))]
    is_outlier = (following < times).sum(axis=0) > (following >= times).sum(axis=0)
    trusted = np.where(is_outlier, np.fmin.reduce(following, axis=0), times)
    return np.maximum.accumulate(np.fmax(trusted, -np.inf))


class Buffered(NamedTuple):
    """The events fetched from one partition and not yet released."""

    batch: Batch
    times: NDArray[np.float64]
    merge_times: NDArray[np.float64]
    offsets: NDArray[np.int64]


class TimeMerge:
    def __init__(self) -> None:
        self._held: dict[Partition, Buffered] = {}

    def __len__(self) -> int:
        return sum(len(held.batch) for held in self._held.values())

    def add(self, partition: Partition, batch: Batch, times: NDArray[np.float64], offsets: NDArray[np.int64]) -> None:
        """Hold a partition's next events, to be ordered by `times`."""
        if earlier := self._held.get(partition):
            batch, times = Batch.concat([earlier.batch, batch]), np.concatenate([earlier.times, times])
            offsets = np.concatenate([earlier.offsets, offsets])
        self._held[partition] = Buffered(batch, times, merge_times(times), offsets)

    def next_offset(self, partition: Partition) -> int | None:
        """The offset of the partition's first event that is still held."""
        return int(self._held[partition].offsets[0]) if partition in self._held else None

    def full(self) -> set[Partition]:
        """The partitions that are far enough ahead, and should not be read for now."""
        return {partition for partition, held in self._held.items() if len(held.batch) >= FULL_EVENTS}

    def release(self, behind: Collection[Partition]) -> Batch | None:
        """Return every event that no unread event of the partitions still `behind` could precede."""
        if any(partition not in self._held or len(self._held[partition].batch) <= LOOKAHEAD for partition in behind):
            return None
        # The merge times of a partition's last few events can still change with the events that follow them.
        settled = {
            partition: self._held[partition].merge_times[: -LOOKAHEAD if partition in behind else None]
            for partition in sorted(self._held)
        }
        if behind:
            horizon, slowest = min((settled[partition][-1], partition) for partition in behind)
            for partition, due in settled.items():
                settled[partition] = due[: np.searchsorted(due, horizon, "right" if partition <= slowest else "left")]
        batches = [self._take(partition, len(due)) for partition, due in settled.items() if len(due)]
        if len(batches) <= 1:
            return batches[0] if batches else None
        return Batch.concat(batches).take(np.argsort(np.concatenate(list(settled.values())), kind="stable"))

    def _take(self, partition: Partition, count: int) -> Batch:
        batch, times, due, offsets = self._held.pop(partition)
        if count == len(batch):
            return batch
        self._held[partition] = Buffered(batch.slice(count, len(batch)), times[count:], due[count:], offsets[count:])
        return batch.slice(0, count)
