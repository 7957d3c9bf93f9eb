"""The partitions of one shard: how far each has been fetched, and how far returned."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from kafka import TopicPartition

from streamdetect.events import Batch
from streamdetect.sources.kafka_group import Lease
from streamdetect.sources.kafka_records import RecordDecoder
from streamdetect.sources.merge import TimeMerge
from streamdetect.sources.positions import KafkaPosition, Position
from streamdetect.sources.reader import OTHER_SOURCE


def key_of(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def offsets_in(position: Position) -> dict[TopicPartition, int]:
    offsets = position.offsets if isinstance(position, KafkaPosition) else {}
    named = ((key.split("/"), offset) for key, offset in offsets.items())
    return {TopicPartition(topic, int(number)): offset for (topic, number), offset in named}


@dataclass
class PartitionLog:
    topic_id: str | None
    start: int  # the first offset that the broker held at assignment
    first_end: int  # the end offset at assignment
    end: int  # the latest end offset known
    fetched: int  # the offset after the last event fetched
    stamp: int = 0  # that event's Kafka timestamp
    highwater: int | None = None
    limit: int | None = None  # where the history ends, until all of the shard's history has been returned
    is_untouched: bool = False  # on a first start, events that expire before the first fetch are not a gap
    has_leader: bool = True
    lookup: Future[Any] | None = None  # of the schema that its next message needs

    @property
    def is_at_limit(self) -> bool:
        return self.limit is not None and self.fetched >= self.limit

    @property
    def awaits_schema(self) -> bool:
        return self.lookup is not None and not self.lookup.done()

    @property
    def is_behind(self) -> bool:
        """Whether it may hold events that are due and not yet fetched."""
        return not self.has_leader or self.fetched < (self.end if self.limit is None else self.limit)


class KafkaShard:
    def __init__(self, lease: Lease, count: int, logs: dict[TopicPartition, PartitionLog], has_commits: bool) -> None:
        self.lease = lease
        self.count = count  # of the monitor's shards, when this one was taken
        self.logs = logs
        self.has_commits = has_commits
        self.is_resumed = False
        self.since: int | None = None  # the history's first Kafka timestamp, until its offsets have been looked up
        self.active_at = time.monotonic()
        self.merge = TimeMerge()

    @property
    def has_leaders(self) -> bool:
        """While one partition has none, the others wait. If they went on, its events would come too late."""
        return all(log.has_leader for log in self.logs.values())

    def resume(self, position: Position | None, history: float | None) -> list[str]:
        """Returns the gaps, in words for the operator."""
        gaps = []
        self.is_resumed, self.merge = True, TimeMerge()
        is_first = position is None
        if position is None:
            ends = {key_of(partition): log.first_end for partition, log in self.logs.items()}
            since = int(max(0, time.time() - history) * 1000) if history else None
            position = KafkaPosition(ends) if history == 0 else KafkaPosition(history_ends=ends, since=since)
        elif not isinstance(position, KafkaPosition):
            position = KafkaPosition()
            gaps.append(OTHER_SOURCE)
        recreated = self._recreated_since(position)
        self.since = position.since
        for partition, log in self.logs.items():
            # What was saved of a recreated topic is under no key.
            key = "" if partition.topic in recreated else key_of(partition)
            log.fetched = position.offsets.get(key, log.start)
            log.stamp = position.stamps.get(key, 0)
            log.limit = None if position.history_ends is None else min(position.history_ends.get(key, 0), log.end)
            log.is_untouched = (is_first and history != 0) or self.since is not None
        if dropped := sorted({each.topic for each in offsets_in(position)} - {each.topic for each in self.logs}):
            names = ", ".join(map(repr, dropped))
            gaps.append(f"The source no longer names {names}, so whatever was unread there is left out.")
        return gaps + [
            f"The topic {topic!r} was recreated, so whatever was unread in the old one is gone. "
            "The new one is read from its start."
            for topic in sorted(recreated)
        ]

    def _topic_ids(self) -> dict[str, str]:
        return {partition.topic: log.topic_id for partition, log in self.logs.items() if log.topic_id}

    def _recreated_since(self, position: Position) -> set[str]:
        saved = position.topic_ids if isinstance(position, KafkaPosition) else {}
        return {topic for topic, topic_id in self._topic_ids().items() if saved.get(topic, topic_id) != topic_id}

    def add(self, partition: TopicPartition, records: Sequence[Any], decoder: RecordDecoder) -> None:
        """If the decoder raises, the position stays where it was."""
        log = self.logs[partition]
        fetched = records[-1].offset + 1
        if log.limit is not None and fetched > log.limit:
            records, fetched = [record for record in records if record.offset < log.limit], log.limit
        if events := [record for record in records if record.value is not None]:  # a tombstone is no event
            batch = decoder.decode(events, are_first=not any(each.stamp for each in self.logs.values()))
            first, last = events[0].offset, events[-1].offset
            is_unbroken = last - first + 1 == len(events)
            offsets = np.arange(first, last + 1) if is_unbroken else np.array([record.offset for record in events])
            # With no event time, the order in which they were produced is the next best thing.
            times = np.array([record.timestamp for record in events], float) if batch.time is None else batch.time
            self.merge.add(partition, batch, times, offsets)
            self.active_at = time.monotonic()
        log.fetched, log.is_untouched = max(log.fetched, fetched), False
        log.stamp = records[-1].timestamp if records else log.stamp

    def release(self) -> Batch | None:
        return self.merge.release({partition for partition, log in self.logs.items() if log.is_behind})

    def leave_history(self) -> bool:
        """Lift the limits if all of the history has been returned, and say whether that happened just now."""
        if len(self.merge) or not all(log.is_at_limit for log in self.logs.values()):
            return False
        for log in self.logs.values():
            log.limit = None
        return True

    def unwanted(self) -> Iterable[TopicPartition]:
        """The partitions that should not be fetched for now."""
        full = self.merge.full()
        is_placed = self.is_resumed and self.since is None
        return (
            each
            for each, log in self.logs.items()
            if not is_placed or each in full or log.is_at_limit or log.awaits_schema
        )

    def is_read(self) -> bool:
        """An open transaction holds events back between the end offset and the high-water mark: that is not quiet."""
        is_fetched = all(log.fetched >= max(log.end, log.highwater or 0) for log in self.logs.values())
        return self.is_resumed and self.has_leaders and is_fetched and not len(self.merge)

    def lag(self) -> int:
        return sum(max(0, log.end - log.fetched) for log in self.logs.values()) + len(self.merge)

    def _returned(self, partition: TopicPartition) -> int:
        held = self.merge.next_offset(partition)
        return self.logs[partition].fetched if held is None else held

    def position(self) -> Position:
        # The history is merged on its own, so its end decides the order of events, and must outlive a restart.
        ends = {key_of(partition): log.limit for partition, log in self.logs.items() if log.limit is not None}
        return KafkaPosition(
            offsets={key_of(partition): self._returned(partition) for partition in self.logs},
            stamps={key_of(partition): log.stamp for partition, log in self.logs.items()},
            history_ends=ends or None,
            since=self.since,
            topic_ids=self._topic_ids(),
        )

    def end(self) -> Position:
        ends = {key_of(partition): log.first_end for partition, log in self.logs.items()}
        return KafkaPosition(ends, topic_ids=self._topic_ids())

    def has_passed(self, position: Position) -> bool:
        recreated = self._recreated_since(position)
        return all(
            self._returned(partition) >= min(offset, self.logs[partition].end)
            for partition, offset in offsets_in(position).items()
            if partition in self.logs and partition.topic not in recreated
        )
