"""Events from Kafka topics. The partitions of each shard are merged by event time."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import filterfalse
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError, RetriableError

from streamdetect.config.sources import KafkaSource
from streamdetect.errors import InputError
from streamdetect.events import Decoder
from streamdetect.sources.kafka_client import PROBE_MS, connect, explain, name_of
from streamdetect.sources.kafka_group import Claim, ConsumerGroup, Lease, NoGroup
from streamdetect.sources.kafka_records import RecordDecoder
from streamdetect.sources.kafka_shard import KafkaShard, PartitionLog, key_of, offsets_in
from streamdetect.sources.positions import Position
from streamdetect.sources.reader import (
    NAP_SECONDS,
    READ_SECONDS,
    Assigned,
    Events,
    Gap,
    Idle,
    Read,
    Revoked,
)
from streamdetect.sources.registry import SchemaPendingError, SchemaRegistry

log = logging.getLogger(__name__)

POLL_EVENTS = 10_000
# A poll returns as soon as records come. One that times out leaves reference cycles, whose collection is a pause.
POLL_MS = 100
STALE_SECONDS = 1  # a fetch names its topic but not the id, so after a longer pause the ids are checked first
RETRY_SECONDS = 10  # so that asking a broker that is away does not starve the partitions on the others

FETCHING = {
    "auto_offset_reset": "none",  # or the client would step over a gap in silence
    "isolation_level": "read_committed",
    "fetch_max_wait_ms": 50,  # a fetch of empty partitions holds up every other request to its broker
    "fetch_max_bytes": 8 << 20,
    "receive_message_max_bytes": 1 << 30,  # a broker may exceed the fetch size, and would be asked again for ever
}


class KafkaReader:
    lag_unit = "events"

    def __init__(self, source: KafkaSource, group: str | None, claim: Claim, decoder: Decoder) -> None:
        self._source = source
        self._registry = SchemaRegistry(source.schema_registry) if source.schema_registry else None
        if self._registry:
            self._registry.require_extras(source.topics)
        self._decoder = RecordDecoder(decoder, self._registry)
        self._shards: dict[str, KafkaShard] = {}  # the one that has waited longest for its turn comes first
        self._revoked: dict[str, KafkaShard] = {}  # kept until the next read, for the last save
        self._gaps: deque[Gap] = deque()
        self._quiet: list[str] = []
        self._next_probe = self._next_retry = 0.0
        self._is_standing_by = False
        self._leaderless: set[TopicPartition] = set()
        self._polled = time.monotonic()
        with ExitStack() as opened:
            self._consumer = connect(source.connection, **FETCHING)
            opened.callback(self._consumer.close, timeout_ms=PROBE_MS)
            self._first_partitions = set(self._find_partitions())
            self._consumer.metadata.set_topics(source.topics)
            self._group = ConsumerGroup(source, group, claim) if group else NoGroup(source, self._consumer, claim)
            opened.callback(self._group.close)
            self._opened = opened.pop_all()

    def _find_partitions(self) -> Iterator[TopicPartition]:
        for topic in self._source.topics:
            try:
                numbers = self._consumer.partitions_for_topic(topic)
            except KafkaError as error:
                raise explain(error, self._source.connection) from None
            if not numbers:
                raise InputError(
                    f"{name_of(self._source.connection)} has no topic {topic!r} that this user may see. "
                    "Create it, or correct `source`."
                )
            yield from (TopicPartition(topic, number) for number in numbers)

    def read(self) -> Read:
        self._revoked.clear()
        deadline = time.monotonic() + READ_SECONDS
        try:
            while not (found := self._follow_group() or self._release()):
                if time.monotonic() >= deadline:
                    return self._why_idle()
                if any(shard.is_resumed for shard in self._shards.values()):
                    self._fetch()
                else:
                    time.sleep(NAP_SECONDS)
            return found
        except RetriableError:
            time.sleep(NAP_SECONDS)
            return Idle.UNREACHABLE
        except KafkaError as error:
            raise explain(error, self._source.connection) from None

    def _follow_group(self) -> Assigned | Revoked | None:
        """Take one step toward holding what the group says."""
        holding = self._group.holding()
        for name, shard in self._shards.items():
            # A shard whose topic was recreated is saved and taken again, and `resume` then finds the new id.
            # So is each shard once the topic has gained partitions. With the old count of shards it would confirm
            # a mute, or answer for the whole monitor, without the new ones.
            is_outdated = self._is_recreated(shard) or shard.count != holding.count
            if holding.leases.get(name) is not shard.lease or is_outdated:
                self._revoked[name] = self._shards.pop(name)
                self._assign()
                return Revoked(name, shard.lease.is_lost)
        holding.accepted.set()
        self._follow_leaders(holding.leases.values())
        for name, lease in holding.leases.items():
            if not self._leaderless.isdisjoint(lease.partitions):
                continue
            if name not in self._shards:
                self._take(name, lease, holding.count)
                return Assigned(name, holding.count)
            if added := [partition for partition in lease.partitions if partition not in self._shards[name].logs]:
                self._extend(self._shards[name], added)
        return None

    def _is_recreated(self, shard: KafkaShard) -> bool:
        return any(
            each.topic_id and self._consumer.topic_id(partition.topic) not in (None, each.topic_id)
            for partition, each in shard.logs.items()
        )

    def _follow_leaders(self, leases: Iterable[Lease]) -> None:
        logs = self._logs()
        partitions = {*logs, *(partition for lease in leases for partition in lease.partitions)}
        if not all(map(self._consumer.has_leader, partitions - self._leaderless)):
            self._consumer.refresh()  # the group may have heard of a new partition first
        leaderless = {partition for partition in partitions if not self._consumer.has_leader(partition)}
        if new := leaderless - self._leaderless:
            log.warning("waiting for Kafka to find a leader for %s", ", ".join(map(key_of, sorted(new))))
        if leaderless:
            self._consumer.metadata.request_update()
        self._leaderless = leaderless
        for partition, each in logs.items():
            each.has_leader = partition not in leaderless

    def _take(self, name: str, lease: Lease, count: int) -> None:
        partitions = lease.partitions
        self._shards[name] = KafkaShard(lease, count, self._look_up(partitions), self._group.has_commits(partitions))
        self._is_standing_by = False
        self._assign()
        log.info("reading %d Kafka partition(s) as shard %s", len(partitions), name)

    def _extend(self, shard: KafkaShard, partitions: list[TopicPartition]) -> None:
        added = self._look_up(partitions)
        if any(each.limit is not None for each in shard.logs.values()):
            for each in added.values():
                each.limit = 0
        shard.logs |= added
        self._assign()
        self._seek(added)
        log.info("reading %d new Kafka partition(s)", len(partitions))

    def _look_up(self, partitions: list[TopicPartition]) -> dict[TopicPartition, PartitionLog]:
        consumer = self._consumer
        ids = {each.topic: consumer.topic_id(each.topic) for each in partitions}
        starts = consumer.look_up(consumer.beginning_offsets, partitions)
        ends = consumer.look_up(consumer.end_offsets, partitions)
        # A partition that was added while this monitor ran has no history: all of its events are new.
        first_ends = {each: (ends if each in self._first_partitions else starts)[each] for each in partitions}
        return {
            each: PartitionLog(ids[each.topic], starts[each], first_ends[each], ends[each], starts[each])
            for each in partitions
        }

    def _logs(self) -> dict[TopicPartition, PartitionLog]:
        return {partition: each for shard in self._shards.values() for partition, each in shard.logs.items()}

    def _assign(self) -> None:
        logs, before = self._logs(), self._consumer.assignment()
        self._consumer.assign(list(logs))
        self._seek({partition: each for partition, each in logs.items() if partition not in before})

    def _seek(self, logs: dict[TopicPartition, PartitionLog]) -> None:
        for partition, each in logs.items():
            self._consumer.seek(partition, each.fetched)

    def _release(self) -> Events | Gap | None:
        if self._gaps and (gap := self._gaps.popleft()).shard in self._shards:
            return gap
        for name, shard in self._shards.items():
            if batch := shard.release():
                self._shards[name] = self._shards.pop(name)
                return Events(name, batch)
        return None

    def _fetch(self) -> None:
        self._steer()
        if time.monotonic() - self._polled > STALE_SECONDS:
            self._consumer.refresh()
        try:
            self._polled = time.monotonic()
            fetched = self._consumer.poll(POLL_MS, POLL_EVENTS)
        except OffsetOutOfRangeError as error:
            self._cross_gaps(error.args[0])
            return
        except LogTruncationError as error:
            self._cross_gaps(error.divergent_offsets)
            return
        for shard in filterfalse(self._is_recreated, self._shards.values()):
            for partition, each in shard.logs.items():
                if partition in fetched:
                    self._add(shard, partition, fetched[partition])
                self._update(partition, each)
        count = sum(map(len, fetched.values()))
        self._probe_if_due(in_backlog=count == POLL_EVENTS or any(each.merge.full() for each in self._shards.values()))

    def _add(self, shard: KafkaShard, partition: TopicPartition, records: list[Any]) -> None:
        try:
            shard.add(partition, records, self._decoder)
        except SchemaPendingError as pending:  # the records are fetched again once their schema has come
            shard.logs[partition].lookup = pending.lookup
            self._seek({partition: shard.logs[partition]})

    def _steer(self) -> None:
        """Point the consumer at what each shard wants next."""
        for shard in self._shards.values():
            if shard.since is not None and shard.has_leaders:
                found = self._offsets_at(shard.since, shard.logs)
                for partition, each in shard.logs.items():
                    limit = max(each.fetched, each.limit or 0)
                    each.fetched = min(found[partition].offset, limit) if found[partition] else limit
                shard.since = None
                self._seek(shard.logs)
            if shard.leave_history():
                self._seek(shard.logs)
        unwanted = {partition for shard in self._shards.values() for partition in shard.unwanted()}
        paused = self._consumer.paused()
        self._consumer.pause(*(unwanted - paused))
        self._consumer.resume(*(paused - unwanted))

    def _offsets_at(self, stamp: int, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, Any]:
        return self._consumer.look_up(self._consumer.offsets_for_times, dict.fromkeys(partitions, stamp))

    def _update(self, partition: TopicPartition, each: PartitionLog) -> None:
        highwater = self._consumer.highwater(partition)
        if highwater is not None and highwater != each.highwater:
            each.end = each.highwater = highwater
        if each.is_behind:
            # Offsets that hold no event (transaction markers, compacted events) move only the consumer's own position.
            position = self._consumer.position(partition, timeout_ms=0) or 0
            each.fetched = max(each.fetched, position if each.limit is None else min(position, each.limit))

    def _cross_gaps(self, partitions: dict[TopicPartition, object]) -> None:
        self._consumer.refresh()
        for name, shard in self._shards.items():
            for partition in () if self._is_recreated(shard) else shard.logs.keys() & partitions:
                if text := self._cross_gap(partition, shard.logs[partition]):
                    self._gaps.append(Gap(name, f"Partition {partition.partition} of {partition.topic!r} {text}"))

    def _cross_gap(self, partition: TopicPartition, each: PartitionLog) -> str | None:
        now, before = self._look_up([partition])[partition], each.fetched
        if before < now.start:
            each.fetched = now.start
            text = f"has dropped {now.start - before:,} events that were not yet read. Raise the topic's retention."
        else:
            # Offsets have been given out again, so only time can say which events are new.
            found = self._offsets_at(max(0, each.stamp + 1), [partition])[partition]
            each.fetched = found.offset if found else now.end
            text = f"was recreated or has lost its end: offset {before:,} is gone. Reading from {each.fetched:,}."
        each.end = now.end
        each.limit = None if each.limit is None else min(each.limit, now.end)
        self._seek({partition: each})
        return None if each.is_untouched else text

    def _probe_if_due(self, in_backlog: bool) -> None:
        now = time.monotonic()
        # In a backlog a partition's known end can be minutes old, and the merge would let the others overtake it.
        could_overtake = in_backlog and any(
            len(shard.logs) > 1 and any(each.limit is None and not each.is_behind for each in shard.logs.values())
            for shard in self._shards.values()
        )
        silent = [shard for shard in self._shards.values() if now - shard.active_at >= READ_SECONDS]
        is_partly_silent = 0 < len(silent) < len(self._shards) and now >= self._next_probe
        if (could_overtake or is_partly_silent) and now >= self._next_retry:
            try:
                self._probe()
            except RetriableError:
                self._next_retry = time.monotonic() + RETRY_SECONDS

    def _probe(self) -> None:
        """Ask for the end offsets. Unlike a high-water mark, they stop short of an open transaction."""
        self._quiet, logs = [], self._logs()
        led = [partition for partition, each in logs.items() if each.has_leader]
        for partition, end in self._consumer.look_up(self._consumer.end_offsets, led).items():
            logs[partition].end = end
        self._quiet = [name for name, shard in self._shards.items() if shard.is_read()]
        self._next_probe = time.monotonic() + READ_SECONDS

    def _why_idle(self) -> Read:
        """Ask the brokers, since a poll is just as empty when they are down as when the topic is quiet."""
        if self._shards:
            self._probe()
            if found := self._release():
                return found
        if self.is_partly_away():
            return Idle.UNREACHABLE
        if self._shards:
            return Idle.QUIET if len(self._quiet) == len(self._shards) else Idle.WAITING
        led = sorted(filter(self._consumer.has_leader, self._first_partitions)) or sorted(self._first_partitions)
        self._consumer.look_up(self._consumer.end_offsets, led[:1])
        if self._group.holding().count and not self._is_standing_by:
            self._is_standing_by = True
            log.warning("standing by: other monitors with the same name or group are reading every partition")
        return Idle.WAITING

    def _shard(self, name: str) -> KafkaShard:
        return self._shards.get(name) or self._revoked[name]

    def resume(self, shard: str, position: Position | None, history: float | None) -> None:
        self._gaps.extend(Gap(shard, text) for text in self._shards[shard].resume(position, history))
        self._seek(self._shards[shard].logs)

    def position(self, shard: str) -> Position:
        return self._shard(shard).position()

    def end(self, shard: str) -> Position:
        return self._shard(shard).end()

    def has_passed(self, shard: str, position: Position) -> bool:
        return self._shard(shard).has_passed(position)

    def commit(self, shard: str, position: Position) -> None:
        self._group.commit(offsets_in(position))

    def has_commits(self, shard: str) -> bool:
        return self._shard(shard).has_commits

    def quiet_shards(self) -> list[str]:
        now = time.monotonic()
        if now > self._next_probe + READ_SECONDS:
            return []
        held = [name for name in self._quiet if name in self._shards and self._shards[name].is_read()]
        return [name for name in held if now - self._shards[name].active_at >= READ_SECONDS]

    def is_partly_away(self) -> bool:
        return bool(self._leaderless or (self._registry and self._registry.is_away))

    def lag(self) -> int:
        return sum(shard.lag() for shard in self._shards.values() if shard.is_resumed)

    def close(self) -> None:
        if self._registry:
            self._registry.close()
        self._opened.close()
