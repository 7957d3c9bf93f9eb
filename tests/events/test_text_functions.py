import itertools
import json

import numpy as np
import pandas as pd
import pytest

from streamdetect.errors import ConfigError
from streamdetect.events import Column, Decoder, Expression, Schema, operations, text_functions
from tests.events.reading import read_stream


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("subnet(x, 24)", {"10.1.2.3": "10.1.2.0/24", "::ffff:10.1.2.3": "10.1.2.0/24", "10.1.2": None, "a\0": None}),
        ("subnet(x, 20, 64)", {"10.1.31.3": "10.1.16.0/20", "2001:DB8:0:1:2::3%eth0": "2001:db8:0:1::/64"}),
        ("subnet(x, 48)", {"10.1.2.3": "10.1.2.3/32", "2001:db8:7:1::3": "2001:db8:7::/48"}),
        ("in_network(x, 'private')", {"172.31.0.1": "1", "172.32.0.1": "0", "fd12::1": "1", "::a00:1": "0", "a": None}),
        (
            "in_network(x, ['192.0.2.0/25', '2001:db8::/32'])",
            {"192.0.2.127": "1", "192.0.2.128": "0", "2001:db8::": "1"},
        ),
        (
            "registered_domain(x)",
            {
                "a.b.Example.co.uk.": "example.co.uk",
                "www.example.com:8080": "example.com",
                "192.0.2.1": "192.0.2.1",
                "co.uk": None,
                "printer": None,
                "..": None,
            },
        ),
        ("entropy(x)", {"aaaa": "0", "abcd": "2", "ééab": "1.5"}),
        (r"extract(x, '/users/(\d+)')", {"/api/users/17/cart": "17", "/api": None}),
        (r"extract(lower(x), '\bé\w*|\bcat\b')", {"a CAT sat": "cat", "concat": None}),
        (r"""extract(x, r'(\'.)')""", {"it's": "'s"}),
        ("extract(x, '(a+)+$')", {"a" * 5000 + "!": None}),  # a backtracking engine would never return
        ("substring(x, 1, 3)", {"héllo": "él", "h": None, 12345: "23"}),
        ("substring(x, -2)", {"hello": "lo"}),
        ("substring(x, 0, length(x) - 1)", {"hello": "hell"}),
        ("substring('hello', x, 4)", {2: "ll", "two": None}),
    ],
)
def test_answers(text, answers):
    values = [*answers, None, *answers]
    batch = Decoder(Schema(["x"])).records([{"x": value} for value in values])
    assert Expression(text).evaluate(batch).texts == [answers.get(value) for value in values]
    assert len(Expression(text).evaluate(batch.slice(0, 0))) == 0


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("subnet(x, 129)", "from 0 to 128"),
        ("subnet(x, y)", "from 0 to 128"),
        ("subnet(x, 1, 2, 3)", "wrong number"),
        ("extract(x, y)", "in quotes"),
        ("extract(x, '(?=a)')", "no lookaround"),
        ("x[1:3]", "use substring"),
        ("x[y]", "whole number"),
    ],
)
def test_mistakes(text, advice):
    with pytest.raises(ConfigError, match=advice):
        Expression(text)


def test_a_function_runs_once_for_each_distinct_value():
    numbers, seen = np.random.default_rng(0).integers(0, 300, 2000).tolist(), []
    result = operations.on_texts(lambda text: seen.append(text) or text + "!", Column(numbers))
    assert result.texts == [f"{number}!" for number in numbers]
    assert len(seen) == len(set(numbers))


def test_array_elements_are_fields_in_every_form_of_input():
    events = [{"items": [{"price": 1}, {"price": 2}], "a": {"b": [[5, 6]]}}, {"items": []}, {"items": "text"}]
    wanted = {"items[-1].price": ["2", None, None], "a.b[0][1]": ["6", None, None], "twice": ["2", None, None]}
    derive = {"twice": Expression("items[0].price * 2")}
    decoder = Decoder(Schema(wanted, derive))
    lines = read_stream("\n".join(map(json.dumps, events)), wanted, derive=derive)
    for batch in (lines, decoder.records(events), decoder.columns(pd.DataFrame(events))):
        assert {field: batch.column(field).texts for field in wanted} == wanted


def test_elements_of_a_zeek_vector():
    log = "#separator \\x09\n#fields\tquery\tanswers\nx\ta,b\ny\t-\nz\tc\n"
    batch = read_stream(log, ["answers[1]", "answers[-1]", "answers"])
    assert [column.texts for column in batch.columns.values()] == [
        ["b", None, None],
        ["b", None, "c"],
        ["a,b", None, "c"],
    ]


def test_in_network_answers_a_column_as_it_does_each_address():
    parts = ["0", "10", "010", "127", "128", "255", "256", "2550", "", "x", " 1"]
    texts = [".".join(each) for count in (3, 4) for each in itertools.product(parts, repeat=count)]
    texts += ["10.0.0.1.1", "10.0.0.1.", "::ffff:10.0.0.1", "fd00::1", "2001:db8::1", "10.0.0.1\0"]
    networks = text_functions.read_networks(["private", "128.255.0.128/25"])

    answers = operations.within(networks)(Column([*texts, None, 7])).numbers

    expected = [text_functions.in_network(networks, text) for text in texts]
    np.testing.assert_array_equal(answers, np.array([*expected, None, None], float))
