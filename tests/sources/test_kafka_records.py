import json
import ssl
import sys
import uuid
from base64 import b64encode
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema as Registered
from confluent_kafka.schema_registry import SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2, wrappers_pb2
from google.type import money_pb2

from streamdetect.config import load_config
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Decoder, Rejection, Schema
from streamdetect.events.text_logs import FORMATS
from streamdetect.sources import Idle
from streamdetect.sources import registry as registry_module
from streamdetect.sources.kafka_records import RecordDecoder
from streamdetect.sources.registry import SchemaRegistry
from tests.cli.calls import CONFIG, call, payments, scanned, write_lines
from tests.sources.certificates import certificates
from tests.sources.reading import Reading, event
from tests.sources.registry import Registry, record

EVENT = record("Event", ts="long", n="long")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(registry_module, "RETRY_SECONDS", 0.02)
    with Registry() as server:
        yield server


def source_of(topic, registry):
    return {"brokers": topic.broker, "topics": topic.name, "group": topic.name, "schema_registry": registry}


@pytest.fixture
def decode(registry, monkeypatch):
    """Gives each message's values for the fields, or why it was rejected. A message is its value, or its parts."""
    monkeypatch.setattr(registry_module, "WAIT_SECONDS", 60)

    def decode(messages, *fields, server=registry.url, **schema):
        source = {"brokers": "unused", "topics": "unused", "schema_registry": server}
        settings = load_config({"source": source, "watches": {"n": {"fields": "n"}}}).source.schema_registry
        decoder = RecordDecoder(Decoder(Schema(fields, **schema)), SchemaRegistry(settings) if server else None)
        parts = [each if isinstance(each, dict) else {"value": each} for each in messages]
        records = [SimpleNamespace(**{"key": None, "headers": [], "timestamp": -1} | each) for each in parts]
        batch = decoder.decode(records, are_first=False)
        return [
            Rejection(reason).name.lower() if reason else [batch.column(field).value(row) for field in fields]
            for row, reason in enumerate(batch.rejected)
        ]

    return decode


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def test_avros_logical_types_become_times_and_numbers(registry, decode):
    cases = {
        "millis": (logical("long", "timestamp-millis"), 5000, "1970-01-01T00:00:05Z"),
        "micros": (["null", logical("long", "timestamp-micros")], NOON, "2026-03-01T12:00:00Z"),
        "local": (logical("long", "local-timestamp-millis"), 1500, "1970-01-01T00:00:01.500000"),
        "never": (logical("long", "timestamp-millis"), 2**62, None),
        "day": (logical("int", "date"), date(2026, 3, 1), "2026-03-01"),
        "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.34"), -12.34),
        "id": (logical("fixed", "decimal", name="Id", size=9, precision=20), Decimal(10**19 + 1), 10**19 + 1),
        "uuid": (logical("string", "uuid"), uuid.UUID(int=7), str(uuid.UUID(int=7))),
        "nan": ("double", float("nan"), None),
    }
    write = registry.avro(record("All", **{name: case[0] for name, case in cases.items()}))
    assert decode([write({name: case[1] for name, case in cases.items()})], *cases) == [
        [case[2] for case in cases.values()]
    ]


def test_versions_formats_and_broken_messages_mix_and_each_schema_is_fetched_once(registry, decode):
    newer = record("Event", ts="long", shop="string", count="double")
    newer["fields"][2]["aliases"] = ["n"]
    old, new = registry.avro(EVENT), registry.avro(newer)
    framed_json = registry.json({"title": "Event", "type": "object"})
    cases = [
        (old(event(1)), [1, None]),
        (old(event(2))[:-1], "unlike_its_schema"),
        (old(event(3)), [3, None]),
        (old(event(4)) + b"more", "unlike_its_schema"),
        (new({"ts": 0, "shop": "a", "count": 5.5}), [5.5, "a"]),
        (b'{"n": 6}', [6, None]),
        (framed_json({"n": 7}), [7, None]),
        (b"\0\0\0\1\0rest", "unknown_schema"),
        (b"\0\0", "broken_json"),
        (registry.avro('"string"')("text"), "not_an_object"),
    ]
    assert decode([message for message, _ in cases] * 3, "n", "shop") == [read for _, read in cases] * 3
    assert sorted(registry.asked) == ["1", "2", "256", "3", "4"]
    assert [decode([message], "n", "shop")[0] for message, _ in cases] == [read for _, read in cases]


def test_avro_follows_references_and_reads_an_id_in_a_header(registry, decode):
    def refer(name, schema, *references):
        registry.client.register_schema(name, Registered(json.dumps(schema), "AVRO", list(references)))
        return SchemaReference(name, name, 1)

    money = refer("a/Money", record("Money", amount=logical("bytes", "decimal", precision=5, scale=1)))
    kinds = [refer(name, record(name, **{name.lower(): "Money"}), money) for name in ("Sale", "Refund")]
    write = registry.avro(Registered('["Sale", "Refund"]', "AVRO", kinds))
    messages = [write({kind: {"amount": Decimal("1.5")}}) for kind in ("sale", "refund")]
    assert decode(messages, "sale.amount", "refund.amount") == [[1.5, None], [None, 1.5]]

    headers, write = [], registry.avro(EVENT, **{"schema.id.serializer": header_schema_id_serializer})
    assert decode([{"value": write({"ts": 0, "n": 8}, headers), "headers": headers}], "n") == [[8]]
    framed = registry.avro(EVENT)({"ts": 0, "n": 9})
    assert decode([{"value": framed[5:], "headers": [("__value_schema_id", framed[:5])]}], "n") == [[9]]


def test_an_id_that_no_registry_can_have_is_not_waited_for(decode):
    assert decode([b"\0\x80\0\0\0junk", b'{"n": 1}'], "n") == ["unknown_schema", [1]]


SHOP_PROTO = """name: "shop.proto" package: "shop" syntax: "proto3"
message_type { name: "Shop" field { name: "shop_id" number: 1 type: TYPE_UINT64 } }"""
SALE_PROTO = """name: "sale.proto" package: "shop" syntax: "proto3"
enum_type { name: "State" value { name: "OK" number: 0 } value { name: "DECLINED" number: 1 } }
message_type { name: "First" field { name: "n" number: 1 type: TYPE_DOUBLE } }
message_type { name: "Outer" nested_type { name: "Sale"
  field { name: "n" number: 1 type: TYPE_DOUBLE }
  field { name: "at" number: 2 type_name: ".google.protobuf.Timestamp" }
  field { name: "shop" number: 3 type_name: "Shop" }
  field { name: "state" number: 4 type_name: "State" }
  field { name: "tip" number: 5 type_name: ".google.protobuf.Int32Value" }
  field { name: "fee" number: 6 type_name: ".confluent.type.Decimal" }
  field { name: "price" number: 7 type_name: ".google.type.Money" }
  field { name: "parts" number: 8 type_name: "Sale" label: LABEL_REPEATED }
  field { name: "tags" number: 9 type_name: "TagsEntry" label: LABEL_REPEATED }
  nested_type { name: "TagsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } } } }"""


def test_protobuf_with_imports_nested_types_and_unset_fields(registry, decode):
    pool = descriptor_pool.Default()
    shop, sale = (text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in (SHOP_PROTO, SALE_PROTO))
    built_in = (timestamp_pb2, wrappers_pb2, money_pb2, decimal_pb2, meta_pb2)
    sale.dependency.extend(["shop.proto", *(module.DESCRIPTOR.name for module in built_in)])
    for file in (shop, sale):
        pool.AddSerializedFile(file.SerializeToString())
    first, kind = (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("shop.First", "shop.Outer.Sale")
    )
    full = kind(n=1.5, at=NOON, shop={"shop_id": 2**63 + 1}, state=1, tip={"value": 0}, parts=[{"n": 2}])
    full.MergeFrom(kind(fee={"value": b"\xff", "scale": 2}, price={"units": 3, "nanos": 5 * 10**8}, tags={"a": "b"}))
    write = registry.protobuf(kind)
    messages = [write(full), write(kind()), registry.protobuf(first)(first(n=9)), write(full)[:-1]]
    fields = ["n", "at", "shop.shop_id", "state", "tip", "fee", "price.units", "parts[0].n", "tags.a"]
    assert decode(messages, *fields) == [
        [1.5, "2026-03-01T12:00:00Z", 2**63 + 1, "DECLINED", 0, -0.01, 3.5, 2, "b"],
        [0, None, None, "OK", *[None] * 5],
        [9, *[None] * 8],
        "unlike_its_schema",
    ]


DECIMAL, VARIABLE = "org.apache.kafka.connect.data.Decimal", "io.debezium.data.VariableScaleDecimal"
MICROS = "io.debezium.time.MicroTimestamp"


def debezium_writer(form, registry):
    """Writes an envelope whose rows have a decimal, a decimal of variable scale, and a time with no zone."""
    if form == "avro":
        amount = logical("bytes", "decimal", precision=9, scale=2) | {"connect.name": DECIMAL}
        rate = record("Variable", scale="int", value="bytes") | {"connect.name": VARIABLE}
        row = record("Value", amount=amount, rate=["null", rate], made={"type": "long", "connect.name": MICROS})
        return registry.avro(record("Envelope", before=["null", row], after=["null", "Value"], op="string"))

    def dumps(event):
        return json.dumps(event, separators=(",", ":"), default=lambda data: b64encode(data).decode())

    if form == "json schema":
        amount = {"type": "string", "title": DECIMAL, "connect.parameters": {"scale": "2"}}
        row = {
            "type": "object",
            "properties": {"amount": amount, "rate": {"title": VARIABLE}, "made": {"title": MICROS}},
        }
        row = {"oneOf": [{"type": "null"}, row]}
        write = registry.json({"title": "Envelope", "properties": {"before": row, "after": row}})
        return lambda event: write(json.loads(dumps(event)))
    columns = [{"field": "amount", "name": DECIMAL, "parameters": {"scale": "2"}}]
    columns += [{"field": "rate", "name": VARIABLE}, {"field": "made", "name": MICROS}]
    schema = {"type": "struct", "fields": [{"field": name, "fields": columns} for name in ("before", "after")]}
    return lambda event: dumps({"schema": schema, "payload": event}).encode()


@pytest.mark.parametrize("form", ["avro", "json schema", "connect"])
def test_debeziums_envelope_reads_the_same_in_each_form(form, registry, decode):
    write = debezium_writer(form, registry)
    row = {"amount": (1999).to_bytes(2), "rate": {"scale": 3, "value": b"\x7d"}, "made": 10**6}
    messages = [write({"op": "c", "before": None, "after": row}), write({"op": "d", "before": row, "after": None})]
    assert decode(messages, "op", "after.amount", "after.rate", "after.made", "before.amount") == [
        ["c", 19.99, 0.125, "1970-01-01T00:00:01", None],
        ["d", None, None, None, 19.99],
    ]
    if form == "connect":
        assert decode(messages[:1], "payload.after.amount", "payload.after.made", server=None) == [[19.99, 10**6]]


def test_a_records_own_parts_are_fields(registry, decode):
    keys = {
        b"c17": ["c17", None],
        b"007": ["007", None],
        b'{"id": 4}': [{"id": 4}, 4],
        b"{open": ["{open", None],
        registry.avro(record("Key", id="long"), "key")({"id": 5}): [{"id": 5}, 5],
        registry.avro('"string"', "key")("c18"): ["c18", None],
        (9).to_bytes(8): ["0x0000000000000009", None],
        None: [None, None],
    }
    assert decode([{"key": key, "value": b"{}"} for key in keys], "kafka.key", "kafka.key.id") == list(keys.values())
    parts = {"timestamp": 1234, "headers": [("a.b-c", b"old"), ("a.b-c", b"new"), ("none", None)]}
    values = [b' {"n": 1}', registry.avro(EVENT)(event(2)), b'{"kafka": {"timestamp": "own"}}', b"[]"]
    assert decode([parts | {"value": each} for each in values], "n", "kafka.timestamp", "kafka.headers.a.b-c") == [
        [1, 1234, "new"],
        [2, 1234, "new"],
        [None, "own", "new"],
        "not_an_object",
    ]
    line = parts | {"value": b"n=3"}
    assert decode([line], "n", "kafka.timestamp", line_format=FORMATS["logfmt"]) == [["3", 1234]]


def test_signing_in_over_tls(tmp_path, registry, decode):
    message, tls = registry.avro(EVENT)(event(1)), certificates(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls["ca"])
    context.load_cert_chain(tls["certificate"], tls["key"])
    context.verify_mode = ssl.CERT_REQUIRED
    with Registry(context, "me:sécret") as guarded:
        guarded.schemas = registry.schemas
        server = {"url": guarded.url, "username": "me", "password": "sécret", "tls": tls}
        assert decode([message], "n", server=server) == [[1]]
        with pytest.raises(InputError, match="refuses this user") as refused:
            decode([message], "n", server={"url": guarded.url.replace("//", "//me:wrong@"), "tls": tls})
    assert "wrong" not in str(refused.value)


def test_a_missing_extra_is_named_as_soon_as_can_be(new_topic, registry, decode, monkeypatch, tmp_path):
    message = registry.avro(EVENT)(event(1))
    monkeypatch.delitem(sys.modules, "streamdetect.events.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(ConfigError, match=r"pip install 'streamdetect\[avro\]'"):
        decode([message], "n")

    source = source_of(topic := new_topic(1), registry.url)
    with Reading(source, in_group=False):  # nothing says yet that the topic is Avro
        registry.subjects[f"{topic.name}-value"] = registry.schemas
    with pytest.raises(ConfigError, match=r"pip install 'streamdetect\[avro\]'"):
        Reading(source, in_group=False)
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIG | {"source": source, "state": "none"}))
    said = call("check", str(config)).stdout
    assert "streamdetect[avro]" in said
    assert "protobuf" not in said


def test_a_registry_that_is_away_is_waited_for_and_nothing_is_lost(new_topic, registry, caplog):
    topic, old, new = new_topic(2), registry.avro(EVENT), registry.avro(record("Event", n="int", ts="long"))
    later = [(n % 2, (new if n > 20 else old)(event(n))) for n in range(10, 40)]
    topic.produce([*((n % 2, old(event(n))) for n in range(10)), (0, None)])
    with Reading(source_of(topic, registry.url), in_group=False) as reading:
        reading.until()
        registry.is_awake.clear()
        topic.produce(later)
        reading.until(Idle.WAITING)  # a read returns while the request hangs
        registry.status = 404  # from a proxy
        registry.is_awake.set()
        reading.until(Idle.UNREACHABLE)
        assert reading.reader.is_partly_away()
        assert "waiting for the schema registry" in caplog.text
        read, position = list(reading.numbers), reading.position()
        registry.status = None
        reading.until()
        assert sorted(reading.numbers) == list(range(40))
        assert not reading.reader.is_partly_away()
    with Reading(source_of(topic, registry.url), position, in_group=False) as restarted:
        assert sorted(read + restarted.until()) == list(range(40))


def test_framed_messages_with_no_registry_stop_a_first_start_and_are_counted_later(new_topic, registry, decode):
    topic, write = new_topic(1), registry.avro(EVENT)
    topic.produce((0, write(event(n))) for n in range(30))
    with Reading(topic.url, in_group=False) as reading:
        start = reading.start().position()
        with pytest.raises(InputError, match=r"Confluent's framing\. Set `schema_registry`"):
            reading.until()
        assert reading.position() == start
    assert decode([b'{"n": 1}', write(event(2))], "n", server=None) == [[1], "no_schema_registry"]


def test_init_and_scan_read_a_topic_as_they_would_a_file(new_topic, registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    topic, events = new_topic(1), payments(600, spikes={500: 9000.0})
    events[100], events[200] = events[200], events[100]  # so that the scan sorts, and reads the topic twice
    write = registry.avro(record("Payment", ts=logical("long", "timestamp-millis"), card="string", amount="double"))
    topic.produce((0, write(each | {"ts": each["ts"] * 1000})) for each in events)
    source = source_of(topic, registry.url)
    assert scanned(config=CONFIG | {"source": source}).rows == scanned(write_lines(events)).rows

    monkeypatch.setenv("REGISTRY", registry.url)
    proposed = call("init", "--source", json.dumps(source | {"schema_registry": "${REGISTRY}"})).stdout
    Path("proposed.yaml").write_text(proposed)
    assert "${REGISTRY}" in proposed
    assert set(load_config("proposed.yaml", live=True).schema.fields) == {"ts", "card", "amount"}
    Path("proposed.yaml").write_text(proposed.replace("[amount]", "[amuont]"))
    assert "Did you mean 'amount'?" in call("scan", "-c", "proposed.yaml").output
