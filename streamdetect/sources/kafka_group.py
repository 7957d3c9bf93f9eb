"""Membership of a Kafka consumer group, which says who reads each shard.

It has a consumer and a thread of its own, and fetches nothing. kafka-python throws away a join that completes between
two polls, so a member that scored events between its polls could rejoin for ever. This way, too, a rebalance does not
hold up the shards that stay.
"""

import fcntl
import hashlib
import itertools
import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from kafka import ConsumerRebalanceListener, KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.admin import MemberToRemove
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor, RebalanceProtocol
from kafka.errors import KafkaError, RetriableError
from kafka.protocol.consumer.metadata import ConsumerProtocolAssignment, ConsumerProtocolSubscription
from kafka.structs import MemberState
from msgspec.structs import replace

from streamdetect.config.sources import KafkaConnection, KafkaSource
from streamdetect.errors import InputError
from streamdetect.sources.kafka_client import PROBE_MS, Consumer, connect
from streamdetect.sources.kafka_login import client_settings
from streamdetect.sources.reader import ALL, NAP_SECONDS

log = logging.getLogger(__name__)

SESSION_SECONDS = 15  # how long a killed monitor keeps its successor waiting
HEARTBEAT_SECONDS = 1  # how long a rebalance goes unnoticed
HANDOVER_SECONDS = 10  # for the last save. No heartbeat is sent meanwhile.
STUCK_SECONDS = 300  # a monitor that has not read for this long makes way for another
POLL_MS, JOIN_MS = 200, 2_000
CLASH = -1  # in place of the count of shards: members that read other topics are using this member's state
CLASH_SECONDS = 300  # for those to go, as they do when a rolling update has edited `topics`


@dataclass(eq=False)
class Lease:
    """One unbroken period of owning a shard."""

    partitions: list[TopicPartition]
    is_lost: bool = False


@dataclass(frozen=True)
class Holding:
    leases: dict[str, Lease] = field(default_factory=dict)
    count: int = 0  # of all the group's shards; 0 when this member is not in the group
    accepted: threading.Event = field(default_factory=threading.Event)  # the reader has caught up with it


class Claim(msgspec.Struct):
    """What a member tells the group's leader. Members of older versions send only the first two fields."""

    sharded: bool
    shards: list[str]
    state: str | None = None  # where the state is, if several members can use it
    partitions: dict[str, int] = {}  # for each of its topics, which the leader may not have looked up yet

    def is_rival(self, other: "Claim") -> bool:
        """Whether both are members of one monitor. Monitors that share only a name, and so a group, are not."""
        return self.partitions.keys() == other.partitions.keys() or bool(self.state and self.state == other.state)


def _shard_of(number: int, sharded: bool) -> str:
    return str(number) if sharded else ALL


def _renew(before: dict[str, Lease], partitions: Iterable[TopicPartition], sharded: bool) -> dict[str, Lease]:
    """The leases for these partitions. A shard that stays keeps its lease."""
    by_shard: dict[str, list[TopicPartition]] = {}
    for partition in sorted(partitions):
        by_shard.setdefault(_shard_of(partition.partition, sharded), []).append(partition)
    leases = {shard: before.get(shard) or Lease([]) for shard in by_shard}
    for shard, lease in leases.items():
        lease.partitions = by_shard[shard]
    return leases


class NoGroup:
    """Holds every shard. Labels and relearning read like this, so they wait for nobody and need no right to a group."""

    def __init__(self, source: KafkaSource, consumer: Consumer, claim: Claim) -> None:
        self._topics, self._metadata, self._sharded = source.topics, consumer.metadata, claim.sharded
        self._leases: dict[str, Lease] = {}

    def holding(self) -> Holding:
        numbers = {topic: self._metadata.partitions_for_topic(topic) or () for topic in self._topics}
        partitions = (TopicPartition(topic, number) for topic in numbers for number in numbers[topic])
        self._leases = _renew(self._leases, partitions, self._sharded)
        return Holding(self._leases, len(self._leases))

    def has_commits(self, partitions: Iterable[TopicPartition]) -> bool:
        return False

    def commit(self, offsets: dict[TopicPartition, int]) -> None:
        return

    def close(self) -> None:
        return


class ConsumerGroup(AbstractPartitionAssignor, ConsumerRebalanceListener):  # type: ignore[misc]
    """The assignor's and the listener's methods run on the consumer's I/O thread."""

    name = "streamdetect"

    def __init__(self, source: KafkaSource, group: str, claim: Claim) -> None:
        self._topics = source.topics
        self._claim = claim
        self._clashing_since: float | None = None
        self._holding = Holding()
        self._member = ""
        self._commits: dict[TopicPartition, int] = {}
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._member_lock = MemberLock(source.connection, group)
        self._consumer = connect(
            source.connection,
            client_id=self._member_lock.client_id,
            group_id=group,
            partition_assignment_strategy=[self],
            session_timeout_ms=SESSION_SECONDS * 1000,
            max_poll_interval_ms=SESSION_SECONDS * 1000,  # also how long a rebalance waits for a dead member
            heartbeat_interval_ms=HEARTBEAT_SECONDS * 1000,
        )
        self._polled = self._asked = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
        self._thread.start()

    def holding(self) -> Holding:
        if self._failure:
            raise self._failure
        self._asked = time.monotonic()
        if (since := self._clashing_since) and self._asked - since > CLASH_SECONDS:
            raise InputError(
                f"another monitor reads other topics, and keeps its state as {self._claim.state} too. "
                "Give each a `name` of its own."
            )
        while self._holding.count and self._was_frozen() and self._thread.is_alive():
            time.sleep(NAP_SECONDS)  # until the group's thread has noticed the freeze and given up the shards
        return self._holding

    def has_commits(self, partitions: Iterable[TopicPartition]) -> bool:
        return any(self._consumer.committed(partition, timeout_ms=PROBE_MS) is not None for partition in partitions)

    def commit(self, offsets: dict[TopicPartition, int]) -> None:
        self._commits.update(offsets)

    def close(self) -> None:
        self._closing.set()
        self._holding.accepted.set()
        self._thread.join((JOIN_MS + PROBE_MS) / 1000)

    def _run(self) -> None:
        try:
            while not self._closing.is_set():
                self._turn()
            self._send_commits()
        except Exception as error:
            self._failure = error
        finally:
            with suppress(KafkaError):
                self._consumer.close(autocommit=False, timeout_ms=PROBE_MS)
            self._member_lock.release()

    def _turn(self) -> None:
        is_stuck = time.monotonic() - self._asked > STUCK_SECONDS
        if (is_stuck or self._was_frozen()) and self._consumer.subscription():
            self._leave()
        self._polled = time.monotonic()
        if is_stuck:
            self._closing.wait(POLL_MS / 1000)
            return
        if not self._consumer.subscription():
            self._consumer.subscribe(self._topics, listener=self)
        try:
            self._consumer.poll(POLL_MS if self._is_stable() else JOIN_MS)
        except RetriableError:
            self._closing.wait(POLL_MS / 1000)
        self._send_commits()

    def _leave(self) -> None:
        self._lose()
        self._consumer.unsubscribe()

    def _is_stable(self) -> bool:
        return self._consumer.group_metadata().state == MemberState.STABLE

    def _was_frozen(self) -> bool:
        """After a freeze, the group has given the shards away well before a heartbeat would tell this member."""
        return time.monotonic() - self._polled > SESSION_SECONDS

    def _send_commits(self) -> None:
        if self._commits and self._is_stable():
            offsets = {each: OffsetAndMetadata(self._commits.pop(each), "", -1) for each in list(self._commits)}
            try:
                self._consumer.commit(offsets, timeout_ms=PROBE_MS)
            except KafkaError as error:
                log.debug("offsets were not committed: %s", error)

    def _lose(self) -> None:
        if self._holding.count:
            for lease in self._holding.leases.values():
                lease.is_lost = True
            self._holding = Holding()

    def supported_protocols(self) -> list[RebalanceProtocol]:
        return [RebalanceProtocol.COOPERATIVE]

    def metadata(self, topics: Iterable[str]) -> Any:
        # A member that is dropped while it is joining gets a new id, and no word of its loss.
        if self._consumer.group_metadata().member_id != self._member:
            self._lose()
        partitions = {topic: len(self._consumer.metadata.partitions_for_topic(topic) or ()) for topic in topics}
        claim = replace(self._claim, shards=list(self._holding.leases), partitions=partitions)
        return ConsumerProtocolSubscription(0, sorted(topics), msgspec.json.encode(claim))

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        claims = {}
        for member in members:
            claim = claims[member.member_id] = msgspec.json.decode(member.metadata.user_data, type=Claim)
            claim.partitions = {
                topic: len(cluster.partitions_for_topic(topic) or ()) or claim.partitions.get(topic, 0)
                for topic in member.metadata.topics
            }
        return {
            member: ConsumerProtocolAssignment(0, list(partitions.items()), msgspec.json.encode(count))
            for member, (partitions, count) in assign_partitions(claims).items()
        }

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self._consumer.pause(*assignment.partitions())
        self._member = self._consumer.group_metadata().member_id
        if self._was_frozen():  # this answer is stale, and the next turn leaves the group
            return
        count = msgspec.json.decode(assignment.user_data)
        self._clashing_since = (self._clashing_since or time.monotonic()) if count == CLASH else None
        before = self._holding.leases
        leases = _renew(before, assignment.partitions(), self._claim.sharded)
        self._holding = holding = Holding(leases, count)
        leaving = [lease for shard, lease in before.items() if shard not in leases]
        # Once this returns, the client asks for the round in which another member gets them.
        if leaving and not self._closing.is_set() and not holding.accepted.wait(HANDOVER_SECONDS):
            for lease in leaving:
                lease.is_lost = True

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self._lose()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """`on_assignment` has seen to it."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        """`on_assignment` has seen to it."""


def assign_partitions(claims: Mapping[str, Claim]) -> dict[str, tuple[dict[str, list[int]], int]]:
    """For each member, its partitions by topic and the count of its monitor's shards.

    The client's own assignors cannot keep one partition number of several topics together, or give all to one member.
    """
    # In each monitor, the member that holds the most says what is read. Those with other settings stand by.
    waiting = sorted(claims, key=lambda member: (len(claims[member].shards), claims[member].sharded), reverse=True)
    assigned: dict[str, tuple[dict[str, list[int]], int]] = {}
    while waiting:
        first = claims[waiting[0]]
        rivals = [member for member in waiting if first.is_rival(claims[member])]
        waiting = [member for member in waiting if member not in rivals]
        shard_of = [_shard_of(number, first.sharded) for number in range(max(first.partitions.values()))]
        shards = list(dict.fromkeys(shard_of))
        alike = [member for member in rivals if claims[member].partitions.keys() == first.partitions.keys()]
        held = {member: claims[member].shards for member in alike if claims[member].sharded == first.sharded}
        assigned |= {member: ({}, len(shards) if member in alike else CLASH) for member in rivals}
        for member, own in assign_shards(shards, held).items():
            for topic, count in first.partitions.items():
                assigned[member][0][topic] = [number for number in range(count) if shard_of[number] in own]
    return assigned


def assign_shards(shards: Sequence[str], held: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
    """Share the shards evenly among the members, moving as few as can be from those that hold them.

    A shard that must move goes to nobody this round. Its holder saves it and asks for another round, so that the next
    holder starts from that save.
    """
    members = sorted(held, key=lambda member: (-len(held[member]), member))
    each, spare = divmod(len(shards), len(members))
    quotas = {member: each + (rank < spare) for rank, member in enumerate(members)}
    free = list(shards)
    given = {}
    for member in members:
        given[member] = [shard for shard in free if shard in held[member]][: quotas[member]]
        free = [shard for shard in free if shard not in held[member]]
    for member in members:
        room = quotas[member] - len(given[member])
        given[member], free = given[member] + free[:room], free[room:]
    return given


class MemberLock:
    """Lets a restarted monitor remove its crashed predecessor from the group, instead of waiting out that session.

    The client id is kept in a file that is locked while the process lives, so an unlocked file names a dead member.
    Static membership would need such an id too, and would hand a restarted member the assignment of its old config.
    """

    def __init__(self, connection: KafkaConnection, group: str) -> None:
        self._connection, self._group = connection, group
        self._handle: int | None = None
        self._path: Path | None = None
        self.client_id = f"streamdetect-{uuid.uuid4().hex}"
        try:
            previous = self._take()
        except OSError as error:
            log.debug("no member lock, so a restart after a crash will wait for the session to end: %s", error)
            return
        if previous:
            self.client_id = previous
            self._remove_previous()

    def release(self) -> None:
        """Call this after leaving the group: the next process then has no member to remove."""
        if self._path:
            with suppress(OSError):
                self._path.unlink()
        self._unlock()

    def _unlock(self) -> None:
        if self._handle is not None:
            os.close(self._handle)
            self._handle = self._path = None

    def _take(self) -> str:
        name = hashlib.sha256(repr((os.getuid(), self._connection.brokers, self._group)).encode()).hexdigest()[:16]
        for number in itertools.count():
            path = Path(tempfile.gettempdir(), f"streamdetect-{name}-{number}.seat")
            self._handle = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            if os.fstat(self._handle).st_uid != os.getuid():
                raise PermissionError(f"{path} is another user's")
            try:
                fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._path = path
                break
            except BlockingIOError:
                self._unlock()
        assert self._handle is not None
        previous = os.read(self._handle, 100).decode(errors="replace")
        if not previous:
            os.write(self._handle, self.client_id.encode())
        return previous

    def _remove_previous(self) -> None:
        try:
            with closing(KafkaAdminClient(**client_settings(self._connection), bootstrap_timeout_ms=PROBE_MS)) as admin:
                for member in admin.describe_groups([self._group])[self._group]["members"]:
                    if member["client_id"] == self.client_id:
                        admin.remove_group_members(self._group, [MemberToRemove(member["member_id"])])
        except KafkaError as error:
            log.debug("the previous member was not removed, so its session must end first: %s", error)
