import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, Expression, Schema
from streamdetect.events.rejection import MAX_DEPTH, MAX_EVENT_BYTES
from tests.events.reading import contents, known, read_stream, reasons

DECODER = Decoder(Schema(["card", "amount"], time="ts"))
GOOD = b'{"ts": 100, "card": "c1", "amount": 2.5}'


def nested(depth):
    return b'{"ts": 1, "other": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def padded(size):
    return b'{"ts": 1, "other": "'.ljust(size - 2, b"x") + b'"}'


BAD = {
    "cut short": (b'{"ts": 1, "card": "c', "broken_json"),
    "two objects": (GOOD + GOOD, "broken_json"),
    "a list": (b"[1, 2]", "not_an_object"),
    "null": (b"null", "not_an_object"),
    "bad bytes in a wanted field": (b'{"ts": 1, "card": "\xff"}', "invalid_utf8"),
    "bad bytes in a skipped field": (b'{"ts": 1, "other": "\xff"}', "invalid_utf8"),
    "just too deep": (nested(MAX_DEPTH + 1), "too_deep"),
    "far too deep": (nested(100_000), "too_deep"),
    "just too long": (padded(MAX_EVENT_BYTES + 1), "oversized"),
    "no time": (b'{"card": "c2", "amount": 3}', "bad_time"),
    "a time that is none": (b'{"ts": "\\u001b[2J", "card": "c2"}', "bad_time"),
}
ODD = [
    b'{"ts": 1, "card": "c2", "amount": %s}' % amount
    for amount in (b"NaN", b"-Infinity", b"1e999", b"1e308", b"9" * 5000, b"null", b'"\\ud800"', b'{"a": NaN}', b"[]")
]


@pytest.mark.parametrize("name", BAD)
def test_a_bad_event_is_rejected_by_reason_and_its_neighbours_are_unharmed(name):
    line, reason = BAD[name]
    data = b"\n".join([GOOD, line, GOOD])
    streamed = read_stream(data, ["card", "amount"], size=70_000, time="ts")
    for batch in (DECODER.lines(data), DECODER.messages([GOOD, line, GOOD]), streamed):
        assert reasons(batch) == [None, reason, None]
        assert batch.column("card").texts == ["c1", None, "c1"]
        assert known(batch.time) == [100, None, 100]
        [(rejection, sample)] = batch.samples
        assert rejection.name.lower() == reason
        assert sample.isprintable()
        assert 0 < len(sample) < 210


@pytest.mark.parametrize("line", ODD, ids=range(len(ODD)))
def test_one_bad_field_costs_only_that_field(line):
    batch = DECODER.lines(GOOD + b"\n" + line)
    assert reasons(batch) == [None, None]
    assert batch.column("card").texts == ["c1", "c2"]
    assert known(batch.column("amount").numbers) == [2.5, None]


def test_events_at_the_limits_are_accepted():
    brackets_in_text = b'{"ts": 1, "other": "\\"' + b"[" * 500 + b'"}'
    wide = b'{"ts": 1, "other": [' + b"[]," * 500 + b"[]]}"
    lines = [nested(MAX_DEPTH), padded(MAX_EVENT_BYTES), brackets_in_text, wide]
    assert reasons(DECODER.lines(b"\n".join(lines))) == [None] * 4


def test_an_empty_message_is_an_event_and_a_blank_line_is_not():
    assert reasons(DECODER.messages([None, b"", b" \n", GOOD])) == ["empty", "empty", "empty", None]
    assert reasons(DECODER.lines(b"\n \r\n" + GOOD + b"\r\n\n")) == [None]
    assert len(DECODER.lines(b"")) == len(DECODER.messages([])) == len(DECODER.records([])) == 0


def test_a_split_object_and_a_doubled_one_do_not_cancel_out():
    data = b'{"ts": 1, "a": {}\n}\n' + GOOD + GOOD + b"\n"
    assert reasons(DECODER.lines(data)) == ["broken_json"] * 3


PIECES = [GOOD, GOOD + b"\r", b" " + GOOD, b'{"a": {}', b'{"a": [{}', b"{}]}", b"}", b'{"ts": "2024-01-01"}', *ODD]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES + [line for line, _ in BAD.values() if len(line) < 1000]), min_size=1))
def test_an_event_reads_the_same_alone_and_among_others(lines):
    alone = contents(Batch.concat([DECODER.messages([line]) for line in lines]))
    assert contents(DECODER.lines(b"\n".join(lines))) == alone
    assert contents(DECODER.messages(lines)) == alone


def test_nested_and_literal_keys():
    events = [
        {"id": {"orig_h": "a"}, "a": {"b": {"c": 1}}},
        {"id.orig_h": "b", "a.b": {"c": 2}},
        {"id": 5, "a": {"b.c": 3}},
        {"id.orig_h": "c", "id": {"orig_h": "d"}, "a": {"b": [1]}},
    ]
    decoder = Decoder(Schema(["id.orig_h", "a.b.c"]))
    for batch in (decoder.records(events), decoder.messages([json.dumps(event).encode() for event in events])):
        assert batch.column("id.orig_h").texts == ["a", "b", None, "c"]
        assert known(batch.column("a.b.c").numbers) == [1, 2, 3, None]
        assert batch.time is None


@pytest.mark.parametrize("name", ["bytes sent", "user-id", "@timestamp", "class", 'size "in"', "a\\b", "größe"])
def test_any_name_can_be_a_field(name):
    assert Decoder(Schema([name])).lines(json.dumps({name: 4}).encode()).column(name).texts == ["4"]


def test_a_rejected_event_has_no_derived_fields_either():
    decoder = Decoder(Schema(["one"], {"one": Expression("1")}, time="ts"))
    assert known(decoder.records([{"ts": 1}, {}, 5]).column("one").numbers) == [1, None, None]


def test_every_way_in_gives_the_same_batch():
    moments = [datetime(2024, 3, 1, 10, 0, 0, 250_000, UTC), datetime(2024, 3, 1, 11, tzinfo=UTC)]
    expected = DECODER.lines(b'{"ts": 1709287200250, "card": 17, "amount": 1.5}\n{"ts": "2024-03-01T12:00+01:00"}')
    frame = pd.DataFrame({"ts": moments, "card": [17, None], "amount": [1.5, np.nan]})
    batches = [
        DECODER.columns(frame),
        DECODER.columns(frame.convert_dtypes()),
        DECODER.columns(frame.assign(ts=frame.ts.dt.tz_convert("Asia/Tokyo"))),
        DECODER.columns(frame.assign(ts=frame.ts.dt.tz_localize(None), card=pd.Categorical(["17", None]))),
        DECODER.columns({"ts": moments, "card": np.ma.array([17, 3], mask=[0, 1]), "amount": ("1.5", None)}),
        DECODER.records(frame.to_dict("records")),
        DECODER.records([{"ts": moments[0], "card": np.int64(17), "amount": Decimal("1.5")}, {"ts": moments[1]}]),
        read_stream("ts,card,amount\n1709287200.25,17,1.5\n2024-03-01 11:00,,\n", ["card", "amount"], time="ts"),
    ]
    for batch in batches:
        assert known(batch.time) == known(expected.time) == [1709287200.25, 1709290800]
        for field in ("card", "amount"):
            assert contents(batch)[2][field] == contents(expected)[2][field]


def test_long_ids_in_arrays_stay_exact():
    ids = np.array([1234567890123456789, 1234567890123456788])
    assert DECODER.columns({"ts": [1, 2], "card": ids}).column("card").texts == list(map(str, ids))


@pytest.mark.parametrize(
    ("table", "message"),
    [({"ts": [1, 2], "card": ["a"]}, "'ts' has 2, 'card' has 1"), ({"ts": [1], "card": "a"}, "'card' must be a list")],
)
def test_columns_of_the_wrong_shape_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        DECODER.columns(table)


@pytest.mark.parametrize(
    ("event", "shape"),
    [
        (b'{"ts":17,"pan":"4242424242424242","who":"Zo\xc3\xab p@ss!"', '52 bytes like {"ts":9,"a":"9","a":"a a"'),
        (b"pan=4242-4242 name=\xff", "20 bytes like a=9 a=a"),
        (b"", "0 bytes"),
    ],
)
def test_a_rejected_event_shows_its_shape_and_none_of_its_contents(event, shape):
    assert [text for _, text in Decoder(Schema(time="ts")).messages([event]).samples] == [shape]
