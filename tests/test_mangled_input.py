"""Good input of each kind, mangled at random. It gives a result or a clear error, and its neighbours are unharmed."""

import json
import random
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pytest
import yaml
from google.protobuf import descriptor_pb2, text_format

from streamdetect import Monitor
from streamdetect.config import load_config
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Decoder, Schema
from streamdetect.events.avro import AvroFormat
from streamdetect.events.connect_json import JsonSchemaFormat
from streamdetect.events.protobuf import ProtobufFormat
from streamdetect.events.text_logs import FORMATS, pattern_format
from streamdetect.http_client import HttpClient, NoResponseError
from streamdetect.monitor import LabelReader
from streamdetect.sources.kafka_records import RecordDecoder
from streamdetect.sources.prometheus import PrometheusReader
from tests.events.reading import contents, read_stream
from tests.events.test_text_logs import SAMPLES
from tests.sources.registry import record
from tests.web.calls import Site

CASES = 40
ODD_BYTES = [b"\0", b"\xff" * 9, b"\xfe\xff\xff\xff\x7f", b"9" * 400, b"e999", b"\\ud800"]
ODD_BYTES += [letter.encode() for letter in "²٣½\xa0\u2028\"'\\-.,:[{(0"]
ODD_VALUES = [None, True, 0, -1, 1.5, 1e308, 10**30, "", "-1", "nan", "1e999", "²", "\0", "x", "9" * 5000, "0s", "99w"]
ODD_VALUES += [[], {}, [[]], [None], ["x", "x"], {"x": None}, "null", "array", "record", "decimal"]


def mangled(chance, data):
    """A few short stretches are replaced, by odd bytes or by another stretch."""
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randint(0, len(data)), chance.randint(0, len(data))
        new = chance.choice([b"", chance.randbytes(1), chance.choice(ODD_BYTES), data[other:][: chance.randrange(9)]])
        data = data[:at] + new + data[at + chance.randrange(4) :]
    return data


def reshaped(chance, tree):
    """One value of a JSON tree is removed, mangled, or replaced by an odd one."""
    if tree and isinstance(tree, dict | list) and chance.random() < 0.9:
        tree, key = tree.copy(), chance.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        tree[key] = reshaped(chance, tree[key])
        if chance.random() < 0.05:
            del tree[key]
        return tree
    if isinstance(tree, str) and chance.random() < 0.5:
        return mangled(chance, tree.encode()).decode(errors="replace")
    return chance.choice(ODD_VALUES)


def mangled_json(chance, tree):
    return json.dumps(reshaped(chance, tree)).encode() if chance.random() < 0.8 else mangled(chance, as_json(tree))


def as_json(tree):
    return json.dumps(tree).encode()


def assert_neighbours_unharmed(decode, good, bad):
    batch = decode([good, bad, good])
    assert len(batch) == 3
    assert contents(batch.slice(0, 1)) == contents(batch.slice(2, 3)) == contents(decode([good]))
    assert contents(batch.slice(1, 2)) == contents(decode([bad]))


def record_decoder(to_json, *fields):
    """It takes (value, key, headers), and every schema's id leads to `to_json`."""
    decoder = RecordDecoder(Decoder(Schema(fields)), SimpleNamespace(format_of=lambda _: to_json))

    def decode(messages):
        records = [SimpleNamespace(value=value, key=key, headers=headers) for value, key, headers in messages]
        return decoder.decode(records, are_first=False)

    return decode


def check_format(chance, build, schema, odd_schema, payload):
    good, bad = (b"\0\0\0\0\1" + payload, None, []), (b"\0\0\0\0\1" + mangled(chance, payload), None, [])
    for each in (schema, odd_schema):
        try:
            to_json = build(each)
        except (ValueError, RecursionError):  # the registry then counts its messages under `unknown_schema`
            assert each != schema
            continue
        assert_neighbours_unharmed(record_decoder(to_json, "n", "at", "fee", "parts[0]", "tags.a"), good, bad)


AVRO = record(
    "Sale",
    n=["null", "double", "Sale"],
    at={"type": "long", "logicalType": "timestamp-millis"},
    fee={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    marks={"type": "array", "items": "null"},
    parts={"type": "array", "items": {"type": "enum", "name": "Part", "symbols": ["A", "B"]}},
    tags={"type": "map", "values": "string"},
    code={"type": "fixed", "name": "Code", "size": 2},
)


def avro(chance):
    sale = {"n": 1.5, "at": datetime(2026, 3, 1, tzinfo=UTC), "fee": Decimal("1.25"), "marks": [None], "parts": ["B"]}
    fastavro.schemaless_writer(data := BytesIO(), AVRO, sale | {"tags": {"a": "b"}, "code": b"ab"})
    odd = mangled_json(chance, AVRO).decode(errors="replace")
    check_format(chance, lambda text: AvroFormat(text, []), json.dumps(AVRO), odd, data.getvalue())


PROTO = text_format.Parse(
    """name: "sale.proto" package: "shop" syntax: "proto3"
    dependency: ["google/protobuf/timestamp.proto", "google/protobuf/struct.proto", "confluent/type/decimal.proto"]
    message_type { name: "Sale" field { name: "n" number: 1 type: TYPE_INT64 }
      field { name: "at" number: 2 type_name: ".google.protobuf.Timestamp" }
      field { name: "fee" number: 3 type_name: ".confluent.type.Decimal" }
      field { name: "parts" number: 4 type_name: "Sale" label: LABEL_REPEATED }
      field { name: "tags" number: 5 type_name: "TagsEntry" label: LABEL_REPEATED }
      field { name: "any" number: 6 type_name: ".google.protobuf.Value" }
      nested_type { name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } } }""",
    descriptor_pb2.FileDescriptorProto(),
).SerializeToString()


def protobuf(chance):
    payload = bytes.fromhex("00 0807 12020801 1a050a01ff1802 22020802 2a060a0161120162 32031a0178")
    schemas = b64encode(PROTO).decode(), b64encode(mangled(chance, PROTO)).decode()
    check_format(chance, lambda text: ProtobufFormat(text, {}), *schemas, payload)


FEE = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
CONNECT = {
    "fields": [
        FEE | {"field": "fee"},
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "n", "oneOf": [{"type": "null"}, {"title": "io.debezium.data.VariableScaleDecimal"}]},
        {"field": "parts", "items": FEE},
    ]
}
CHANGE = {"fee": "BNI=", "at": 1_700_000_000_000_000, "n": {"scale": 1, "value": "BNI="}, "parts": ["BNI="]}


def connect_json(chance):
    odd = mangled_json(chance, CONNECT).decode(errors="replace")
    check_format(chance, JsonSchemaFormat, json.dumps(CONNECT), odd, as_json(CHANGE))
    wrapped = {"schema": CONNECT, "payload": CHANGE}
    good, bad = ((each.replace(b": ", b":"), None, []) for each in (as_json(wrapped), mangled_json(chance, wrapped)))
    assert_neighbours_unharmed(record_decoder(None, chance.choice(["fee", "payload.fee"]), "at", "n"), good, bad)


def kafka_keys_and_headers(chance):
    keys = [b"c17", b'{"id": 7}', b'\0\0\0\0\1{"id": 7}', b'{"schema":{},"payload":7}', bytes(8), None]
    good = b'{"n": 1}', chance.choice(keys), [("region", b"eu")]
    names = ["region", "__key_schema_id", "__value_schema_id"]
    headers = [(chance.choice(names), chance.choice([None, b"", mangled(chance, b"\1" * 17)])) for _ in range(2)]
    bad = good[0], mangled(chance, chance.choice(keys) or b""), headers
    fields = "n", "kafka.key", "kafka.key.id", "kafka.headers.region"
    assert_neighbours_unharmed(record_decoder(JsonSchemaFormat("{}"), *fields), good, bad)


def prometheus_answers(chance):
    series = {"metric": {"__name__": "up", "host": "a"}, "values": [[1_700_000_040, "1.5"], [1_700_000_100, "NaN"]]}
    now = {"value": [1_700_000_200.5, "1"]}
    data = {"query": {"result": [now]}, "query_range": {"result": [series]}, "labels": ["host"]}
    spoiled, rounds = chance.choice(list(data)), iter(range(chance.randrange(2)))

    def request(_client, _method, path):
        endpoint = path.removeprefix("/api/v1/").partition("?")[0]
        reply = {"status": "success", "data": data[endpoint], "warnings": ["PromQL info"]}
        is_bad = endpoint == spoiled and next(rounds, None) is None
        return SimpleNamespace(status=200, data=mangled_json(chance, reply) if is_bad else as_json(reply))

    source = {"prometheus": "http://127.0.0.1:9090", "queries": {"n": "up"}, "step": "1m"}
    config = load_config({"source": source, "watches": {"n": {"fields": "n", "by": "host"}}})
    with pytest.MonkeyPatch.context() as patch, suppress(InputError, NoResponseError):
        patch.setattr(HttpClient, "request", request)
        reader = PrometheusReader(config.source, Decoder(config.schema))
        for _ in range(3):
            reader._next_page(1_700_000_000, None)


def text_logs(chance):
    name, line, expected = chance.choice(SAMPLES)
    line_format, fields = FORMATS[name], ["time", *expected]
    if chance.random() < 0.3:
        pattern = mangled(chance, rb"^(?P<time>\S+ \S+) (?P<rest>.*)").decode(errors="replace")
        with suppress(ConfigError):
            line_format = pattern_format(pattern)
            fields = line_format.fields
    decoder = Decoder(Schema(fields, time=fields[0], line_format=line_format, timezone="Europe/Berlin"))
    assert_neighbours_unharmed(decoder.messages, line.encode(), mangled(chance, line.encode()))


QUANTITIES = ["412 ms", "1m30s", "00:01:30", "1.2 GiB", "USD 1,234.50", "(42.0%)", "3K req/s", "1e3 s"]
DATES = ["14.03.2024", "3/14/24 3:09 PM", "14/Mar/2024:08:09:00 -0700", "Thu Mar 14 16:09:00 CET 2024", "45365.63"]
DATES += ["Mar 14, 2024 @ 15:09:00.000", "20240301T101500Z", "2024-03-14 16:09+01:00"]


def units_and_dates(chance):
    units = {"n": chance.choice(["ms", "GiB", "%", "USD", "1"])}
    time_format = chance.choice([None, None, "spreadsheet", "%d.%m.%Y"])
    decoder = Decoder(Schema(["n"], time="ts", time_format=time_format, timezone="Europe/Berlin", units=units))
    good = {"n": chance.choice(QUANTITIES), "ts": chance.choice(DATES)}
    assert_neighbours_unharmed(decoder.messages, as_json(good), as_json(reshaped(chance, good)))


def stacked_headers(chance):
    data = mangled(chance, b'Report\n;latency;;size\nts;max;min;\n14.03.2024;1,5 s;"2";3\n15.03.2024;412 ms;5;6\n')

    def read(size):
        try:
            return contents(read_stream(data, ["latency max", "size"], size, time="ts", units={"latency max": "ms"}))
        except InputError:
            return "refused"

    assert read(chance.randint(1, 20)) == read(1000)


EVENTS = [
    {"ts": 1_700_000_000 + 40 * row, "id": row, "shop": f"s{row % 2}", "n": row, "ip": "10.1.2.3", "x": value}
    for row, value in enumerate(ODD_VALUES)
]


def assert_runs_or_is_refused(settings):
    try:
        monitor = Monitor.from_config(settings)
    except (ConfigError, InputError):
        return
    with suppress(InputError):  # as for times that could be dates or epoch numbers
        assert len(monitor.process(EVENTS).score) == len(monitor.score(EVENTS[:1]) * len(EVENTS))
        Monitor.from_config(settings, monitor.save()).finish()


def table_files(chance):
    whole = chance.choice([b"shop;day;limit\ns0;1;1.234,5\ns1;1;7\n", b'{"shop": "s0", "day": 1, "limit": 3}\n'])
    Path("table").write_bytes(mangled(chance, whole))
    tables = {"shops": {"file": "table", "key": ["shop", "day"]}}
    rule = "n > lookup(shops, join(shop, 1), 'limit')"
    assert_runs_or_is_refused({"tables": tables, "watches": {"over": {"rule": rule}}})


def label_files(chance):
    labels = {"field": "fraud", "time": "at"}
    monitor = Monitor.from_config({"time": "ts", "id": "id", "labels": labels, "watches": {"n": {"rule": "n > 99"}}})
    monitor.process(EVENTS)
    reader, data = LabelReader(monitor.config), mangled(chance, b"2,true,2023-11-14 22:20\n3.0,0,1700000400")
    with suppress(InputError):
        batch = read_stream(b"id,fraud,at\n1,1,1700000100\n" + data, ["id", "fraud"], time="at", names=["id"])
        monitor.take_labels(reader.read(batch, is_first=True))
        status = monitor.label_status()
        assert status.joined >= 1
        assert status.joined + status.unmatched + status.unreadable + status.scheduled == len(batch)


def rule_text(chance, depth):
    if not depth:
        return chance.choice(["n", "x", "x[0]", "shop", "ip", "gap", "0", "-1", "24", "1e100", "''", "'(a)'", "null"])
    forms = ["({} > {})", "({} and {})", "(not {})", "({} / {})", "({} == {})", "({} in {})", "({} < {} <= {})"]
    forms += ["first_seen({})", "first_seen({}, {})", "substring({}, {}, {})", "subnet({}, 24)", "extract({}, '(.)')"]
    forms += ["entropy({})", "registered_domain({})", "count()", "sum({})", "distinct({})", "p95({})", "score(n)"]
    forms += ["counter_rate({})", "({} if {} else {})", "coalesce({}, {})", "max({}, {})", "in_network({}, 'home')"]
    return chance.choice(forms).format(*(rule_text(chance, chance.randrange(depth)) for _ in range(3)))


def rules(chance):
    text = rule_text(chance, 3)
    text = mangled(chance, text.encode()).decode(errors="replace") if chance.random() < 0.2 else text
    watch = {"rule": text, "history": 0} if "first_seen" in text else {"rule": text}
    watch |= chance.choice([{}, {"by": "shop"}]) | chance.choice([{}, {"window": "2m"}])
    assert_runs_or_is_refused({"time": "ts", "watches": {"n": {"rule": "n > 3"}, "odd": watch}})


SETTINGS = yaml.safe_load("""
    time: ts
    id: id
    dedupe: 10m
    holidays: [DE-BY, "2026-12-24"]
    max_memory: 512MB
    sensitive: {ip: last4}
    sensitive_key: 0123456789abcdef0123456789abcdef
    units: {n: ms}
    home: [private, 192.0.2.0/24]
    optional: [x]
    group: {by: [shop], within: 15m}
    labels: {wait: 1d, max_events: 5000, time: at, field: "kind == 'fraud'"}
    maintenance: [{start: "2023-11-14 22:00", end: "2023-11-14 22:15", every: 1w, watches: [new]}]
    scores: {redis: "redis://127.0.0.1:6379", stream: scores, max_length: 100, when_full: drop}
    source: {brokers: "127.0.0.1:9092", topics: payments, schema_registry: "http://127.0.0.1:8081"}
    watches:
      new: {rule: "first_seen(ip, n)", by: [shop], history: 2, show: [x], export: 5}
      busy: {rule: "count() > 1", by: [shop], window: 5m, step: 1m, early: false, show: [ip]}
""")
OTHER_SETTINGS = [
    {},
    {"format": {"pattern": "(?P<ts>.)(?P<id>.)(?P<ip>.)(?P<n>.)(?P<x>.)(?P<shop>.)"}, "year": 2024},
    {"source": {"prometheus": "http://127.0.0.1:9090", "queries": {"n": "up"}, "step": "1m", "delay": "10s"}},
]


def config_keys(chance):
    assert_runs_or_is_refused(reshaped(chance, SETTINGS | chance.choice(OTHER_SETTINGS)) or SETTINGS)


site = cache(Site)


def score_requests(chance):
    good = {"ts": site().monitor.now, "card": "c9", "shop": "s1", "amount": 1e8}
    bad = mangled_json(chance, good)
    alone, among = (
        site().client.post("/api/score", data=body, content_type="application/json")
        for body in (bad, b"[%b,%b]" % (bad, as_json(good)))
    )
    assert alone.status_code in (200, 400)
    assert among.status_code == 400 or among.json[-1]["anomalous"]


CHECKS = [avro, protobuf, connect_json, kafka_keys_and_headers, prometheus_answers, text_logs, units_and_dates]
CHECKS += [stacked_headers, table_files, label_files, rules, config_keys, score_requests]


@pytest.mark.parametrize("check", CHECKS)
def test_mangled_input_is_read_or_clearly_refused(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(CASES):
        check(random.Random(seed))
