"""Writing events to Kafka and Redis at next to no cost: the requests are made beforehand and sent as they are."""

import socket
import struct
import zlib
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from functools import cache
from typing import Any

import hiredis
import msgspec
from kafka import TopicPartition
from kafka.record.memory_records import MemoryRecordsBuilder

from streamdetect.config.sources import KafkaConnection
from streamdetect.sources.kafka_client import connect
from tests.servers import Redis, Topic
from tests.sources.registry import Registry, record

NAME = "payments"
PARTITIONS = 4
TEXTS = dict.fromkeys(["card", "segment", "bank", "merchant", "status", "id", "currency"], "string")
Events = Sequence[dict[str, object]]


class Connection:
    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")


class KafkaFeed:
    """A new topic, and a connection to the leader of each partition."""

    encode = staticmethod(msgspec.json.encode)
    set_up, read_polled = "", "pass"  # for the bare loop

    def __init__(self, brokers: str) -> None:
        self.topic = Topic(brokers, None, PARTITIONS)
        self.source: object = self.topic.url
        with closing(connect(KafkaConnection(brokers.split(",")))) as consumer:
            partitions = [
                TopicPartition(self.topic.name, each) for each in consumer.partitions_for_topic(self.topic.name)
            ]
            leaders = {each.partition: consumer.metadata.leader_for_partition(each) for each in partitions}
            nodes = {node.node_id: f"{node.host}:{node.port}" for node in consumer.metadata.brokers()}
        self._leaders = {number: Connection(nodes[leader]) for number, leader in leaders.items()}
        self.bare_loop = f"""
import sys
from kafka import KafkaConsumer
left = int(sys.argv[1])
# noida-db exceeds the fetch size, and would be asked again for ever.
settings = dict(auto_offset_reset="earliest", receive_message_max_bytes=1 << 30)
consumer = KafkaConsumer("{self.topic.name}", bootstrap_servers="{brokers}", **settings)
{self.set_up}
while left > 0:
    for records in consumer.poll(1000).values():
        left -= len(records)
        {self.read_polled}
"""

    @classmethod
    def pack(cls, events: Events, key_field: str) -> list[bytes]:
        """A record batch for each partition."""
        builders = [MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=1 << 30) for _ in range(PARTITIONS)]
        for event in events:
            key = str(event[key_field]).encode()
            builders[zlib.crc32(key) % PARTITIONS].append(None, key, cls.encode(event))
        for builder in builders:
            builder.close()
        return [bytes(builder.buffer()) for builder in builders]

    def send(self, packed: list[bytes]) -> None:
        """As Produce requests of version 3, which wait for every replica."""
        name = self.topic.name.encode()
        head = struct.pack(">hhihhhiih", 0, 3, 0, -1, -1, -1, 30_000, 1, len(name)) + name
        batches = {number: batch for number, batch in enumerate(packed) if batch}
        for number, batch in batches.items():
            request = head + struct.pack(">iii", 1, number, len(batch)) + batch
            self._leaders[number].socket.sendall(struct.pack(">i", len(request)) + request)
        for replies in (self._leaders[number].replies for number in batches):
            error = replies.read(int.from_bytes(replies.read(4)))[18 + len(name) :][:2]
            assert error == bytes(2), f"Kafka refused a write with error {int.from_bytes(error)}"


@cache
def registry() -> Registry:
    return Registry().__enter__()  # on a daemon thread, until the benchmark ends


class FramedFeed(KafkaFeed):
    """Payments, as Confluent's serializers write them."""

    def __init__(self, brokers: str) -> None:
        super().__init__(brokers)
        self.source = {"brokers": brokers, "topics": self.topic.name, "schema_registry": registry().url}


class AvroFeed(FramedFeed):
    schema = record("Payment", ts={"type": "long", "logicalType": "timestamp-millis"}, amount="double", **TEXTS)
    set_up = f"from io import BytesIO\nimport fastavro\nschema = fastavro.parse_schema({schema})"
    read_polled = "for record in records: fastavro.schemaless_reader(BytesIO(record.value[5:]), schema)"
    writer = staticmethod(cache(lambda: registry().avro(AvroFeed.schema)))

    @classmethod
    def encode(cls, event: dict[str, Any]) -> bytes:
        return cls.writer()(event | {"ts": datetime.fromisoformat(event["ts"])})


_FIELDS = [{"name": "ts", "type_name": ".google.protobuf.Timestamp"}, {"name": "amount", "type": "TYPE_DOUBLE"}]
_FIELDS += [{"name": name, "type": "TYPE_STRING"} for name in TEXTS]
_PAYMENT = {"name": "Payment", "field": [each | {"number": number} for number, each in enumerate(_FIELDS, 1)]}
_PROTO = {
    "name": "p",
    "syntax": "proto3",
    "dependency": ["google/protobuf/timestamp.proto"],
    "message_type": [_PAYMENT],
}


class ProtobufFeed(FramedFeed):
    set_up = f"""
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
file = descriptor_pool.Default().AddSerializedFile(descriptor_pb2.FileDescriptorProto(**{_PROTO}).SerializeToString())
Payment = message_factory.GetMessageClass(file.message_types_by_name["Payment"])"""
    read_polled = "for record in records: Payment.FromString(record.value[6:])"

    @classmethod
    @cache
    def writer(cls) -> tuple[Any, Any]:
        exec(cls.set_up, made := {})
        return made["Payment"], registry().protobuf(made["Payment"])

    @classmethod
    def encode(cls, event: dict[str, Any]) -> bytes:
        payment, write = cls.writer()
        return write(payment(**event | {"ts": datetime.fromisoformat(event["ts"])}))


class RedisFeed:
    """A new stream, and a connection to write to it."""

    def __init__(self, server: Redis) -> None:
        self._connection = Connection(server.address)
        self.source = f"{server.url}/{NAME}"
        self.bare_loop = f"""
import sys
from redis import Redis
client, last, left = Redis.from_url("{server.url}", protocol=2), "0", int(sys.argv[1])
while left > 0:
    entries = client.xread({{"{NAME}": last}}, count=1000)[0][1]
    last, left = entries[-1][0], left - len(entries)
"""

    @staticmethod
    def pack(events: Events, key_field: str) -> bytes:
        adds = (("XADD", NAME, "*", "event", msgspec.json.encode(event)) for event in events)
        return b"".join(map(hiredis.pack_command, [("CLIENT", "REPLY", "OFF"), *adds, ("CLIENT", "REPLY", "ON")]))

    def send(self, packed: bytes) -> None:
        self._connection.socket.sendall(packed)
        self._connection.replies.readline()
