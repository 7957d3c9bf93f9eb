import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.pretty import pretty_repr

from streamdetect.config import (
    Address,
    Destination,
    Measure,
    MinChange,
    load_config,
)
from streamdetect.config.sources import FileSource, KafkaConnection, KafkaSource, StandardInput
from streamdetect.errors import ConfigError
from streamdetect.events import Decoder

WATCH = "watches: {w: {fields: x}}\n"
SECRET = "s3cr3t"


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "monitor.yaml"
        path.write_text(text, encoding="utf-8")
        return load_config(path, **options)

    return load


def test_the_example_in_the_manual_loads(load):
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "config.md").read_text(encoding="utf-8")
    config = load(re.search("```yaml\n(.*?)```", manual, re.DOTALL)[1], live=True, environment={"HOOK_URL": "http://h"})
    assert {"ts", "amount", "card", "status"} <= set(config.schema.fields)
    assert "declined" not in config.schema.fields


def test_only_watches_are_required(load):
    config = load(WATCH)
    assert (config.name, config.source, config.listen) == ("streamdetect", None, Address("127.0.0.1", 9464))
    assert config.destinations == [Destination("stdout")]
    assert (config.budget.rate, config.budget.per_event) == (1e-4, True)
    assert load(WATCH + "time: ts").budget.rate == 1 / 604_800
    assert config == load_config({"watches": {"w": {"fields": ["x"]}}})


def test_names_stay_text(load):
    config = load("name: 007\nwatches: {NO: {fields: [1e3, bytes sent], by: [on, 007, null, user-id]}}")
    assert config.name == "007"
    assert config.schema.fields == ["1e3", "bytes sent", "on", "007", "null", "user-id"]
    assert list(config.watches) == ["NO"]


def test_a_watch_with_every_kind_of_setting(load):
    watch = load("""
        time: ts
        watches:
          w:
            window: 1h
            step: 90s
            fields: [count(), cv(gap), sum(counter_rate(bytes)), "p95(`gap`)", mean(Volume (m3))]
            min_change: 20%
            for: 1h30m
            budget: 2/day
            max_entities: 1e5
    """).watches["w"]
    assert watch.fields == [
        Measure("count()", "count", "value", None),
        Measure("cv(gap)", "cv", "gap", None),
        Measure("sum(counter_rate(bytes))", "sum", "counter_rate", "bytes"),
        Measure("p95(`gap`)", "p95", "value", "gap"),
        Measure("mean(Volume (m3))", "mean", "value", "Volume (m3)"),
    ]
    assert (watch.window, watch.step, watch.for_, watch.max_entities) == (3600, 90, 5400, 100_000)
    assert (watch.min_change, watch.budget.rate) == (MinChange(0.2, relative=True), 2 / 86_400)


def test_json_and_yaml_merges(load):
    assert list(load(json.dumps({"watches": {"💳": {"fields": ["x"]}}}, indent="\t")).watches) == ["💳"]
    watch = load("watches:\n  a: &a {fields: x, by: card}\n  b: {<<: *a, by: shop}").watches["b"]
    assert (watch.fields[0].field, watch.by) == ("x", ["shop"])


def test_expressions_use_the_configs_time_zone(load):
    config = load("timezone: Asia/Tokyo\nderive: {h: hour(ts)}\nwatches: {w: {categories: h}}")
    assert Decoder(config.schema).records([{"ts": 0}]).column("h").texts == ["9"]


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("-", StandardInput()),
        ("-  # a pipe", StandardInput()),
        ("logs/events.jsonl", FileSource("logs/events.jsonl")),
        ("kafka://a:1,[::1]/x,y", KafkaSource(KafkaConnection(["a:1", "[::1]:9092"]), ["x", "y"])),
        ("kafka://${BROKER}/x", KafkaSource(KafkaConnection(["b:2"]), ["x"])),
        (
            "{brokers: [a:1, '${BROKER}'], topics: x, group: g}",
            KafkaSource(KafkaConnection(["a:1", "b:2"]), ["x"], "g"),
        ),
    ],
)
def test_sources(load, text, source):
    assert load(f"name: n\nsource: {text}\n{WATCH}", live=True, environment={"BROKER": "b:2"}).source == source


def test_only_a_live_monitor_needs_its_variables_name_and_source(load):
    text = WATCH + "source: ${SOURCE}\ndestinations:\n- webhook: ${HOOK}\n  match: {severity: critical}\n- stdout\n"
    assert load(text, environment={}).source is None
    with pytest.raises(ConfigError, match="needs a `name`"):
        load(text, live=True)
    with pytest.raises(ConfigError, match="needs a `source`"):
        load(WATCH + "name: n", live=True)
    with pytest.raises(ConfigError, match="variable HOOK is not set"):
        load(text + "name: n", live=True, environment={"SOURCE": "-"})
    config = load(text + "name: ${HOOK}", live=True, environment={"SOURCE": "-", "HOOK": f"http://h/{SECRET}"})
    assert config.destinations[0] == Destination("webhook", [f"http://h/{SECRET}"], match={"severity": ["critical"]})
    assert SECRET not in repr(config) + pretty_repr(config)


@pytest.mark.parametrize(
    "text",
    [
        "source: kafka://user:SECRET@host/topic",
        "source: redis://:SECRET@host/0",
        "destinations: [webhook: 'htp://h/SECRET']",
        "destinations: [webhook: 'http://h:SECRET/']",
        "destinations: [webhook: '${BAD}']",
        "destinations: ['http://h/SECRET']",
        "destinations:\n- http://h/SECRET:",
        "destinations: [webhook: 'http://h/SECRET]",
        "destinations: [webhook: *SECRET]",
        "destinations: [{webhook: 'http://h', headers: {Authorization Bearer SECRET}}]",
        'destinations: [{webhook: "http://h", headers: {A: "SECRET\\nB: c"}}]',
    ],
)
def test_no_error_repeats_a_secret(load, text):
    with pytest.raises(ConfigError, match="line") as caught:
        load(WATCH + text.replace("SECRET", SECRET), environment={"BAD": SECRET})
    assert SECRET not in str(caught.value)


def timed(watch):
    return f"time: ts\nwatches: {{w: {{{watch}}}}}"


MISTAKES = [
    ("watches:\n  w:\n    fields: x\n    windw: 5m", "monitor.yaml, line 4, watches.w.windw: .* nearest is 'window'"),
    (WATCH + "budgets: 1/10", "line 2, budgets: .* nearest is 'budget'"),
    ("watches:\n  w: {fields: x}\n  w: {fields: y}", "line 3: 'w' is already set on line 2"),
    ("", "such as `watches"),
    ("name: n", "`watches` is required"),
    ("watches: {}", "at least one watch"),
    ("watches: [a]", "expected names"),
    ("watches: {score: {fields: x}}", "no watch may be called 'score'"),
    ("watches: {anomalous: {fields: x}}", "no watch may be called 'anomalous'"),
    ("watches: {w: {by: x}}", "needs `fields`"),
    ("watches: {w: {fields: count(), window: 5m}}", "window needs event time"),
    ("watches: {w: {fields: gap}}", "gap needs event time"),
    ("watches: {w: {fields: x, for: 5m}}", "number of events"),
    (WATCH + "budget: 1/week", "per events"),
    (WATCH + "lateness: 5", "needs event time"),
    (WATCH + "timezone: Berlin", "such as Europe/Berlin"),
    (WATCH + "timezone: ../x", "unknown time zone"),
    (WATCH + "time_format: yyyy-MM-dd", "a pattern such as"),
    (WATCH + "time_format: '%Y %Q'", "not a pattern"),
    (WATCH + "time: ts +", "time: cannot read"),
    (WATCH + "time: @timestamp", "line 2: not valid YAML .* quote"),
    (WATCH + "listen: 99999", "HOST:PORT"),
    (WATCH + "derive: {a: b + 1, b: x}", "derive.a: 'b' is derived further down"),
    (WATCH + "source: kafka://host:9092", "name a topic"),
    (WATCH + "destinations: [webhok: 'http://h']", r"destinations\[1\].webhok: .* nearest is 'webhook'"),
    (WATCH + "destinations: [{webhook: 'http://h', alertmanager: 'http://h'}]", "exactly one"),
    (WATCH + "destinations: [{stdout: , match: {watch: ww}}]", "nearest is 'w'"),
    (timed("fields: x, window: 5m"), r"such as mean\(x\)"),
    (timed("fields: sum(x)"), "needs a window"),
    (timed("fields: avg(x), window: 5m"), "nearest is 'mean'"),
    (timed("fields: count(x), window: 5m"), "takes no field"),
    (timed("fields: sum(max(x)), window: 5m"), "within another function"),
    (timed("fields: count(), window: 5"), "a number and a unit"),
    (timed("fields: count(), window: 0s"), "at least 1ms"),
    (timed("fields: count(), window: 5m, step: 2m"), "must divide"),
    (timed("fields: count(), window: 5m, step: 1s"), "at most 60"),
    (timed("fields: x, step: 1m"), "Set `window`"),
    (timed("fields: x, peers: y"), "needs `by`"),
    (timed("fields: [x, x]"), "listed twice"),
    (timed("fields: x, direction: upward"), "nearest is 'up'"),
    (timed("fields: x, budget: 0/week"), "above zero"),
    (timed("fields: x, min_count: 1.5"), "whole number"),
    (timed("fields: x, statistic_threshold: nan"), "not a number"),
    (timed("fields: x, where: x = 1"), "watches.w.where: .*`==`"),
    (timed("fields: x, where: !ok y"), "Put it in quotes"),
    ("a: &a [*a]", "refers to itself"),
    ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), "100,000 values"),
    (f"name: &a {'x' * 9000}\ntrain: [{'*a,' * 200}]", "and 1 MB"),
    (timed(f"fields: {'a.' * 5001}"), "10,000 characters"),
    (WATCH + 'name: "\\UFFFFFFFF"', "no character"),
    (WATCH + 'name: "\\U0020FFFF"', "no character"),
    (WATCH + "derive:\n" + "".join(f"  d{n + 1}: join(d{n}, d{n})\n" for n in range(40)), "written out"),
    (WATCH + "budget: 1/1e99", "beyond any useful budget"),
    ("watches: {w: {fields: x, for: 1e99}}", "too long"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named_with_its_place_and_remedy(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")


ANYTHING = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=8)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["webhook", "brokers", "a"]), inner),
    max_leaves=4,
)
MONITOR_KEYS = ["name", "source", "time", "time_format", "timezone", "budget", "listen", "derive", "destinations"]
WATCH_KEYS = ["fields", "by", "where", "window", "params", "min_change", "for", "max_entities"]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from(MONITOR_KEYS + WATCH_KEYS), ANYTHING)
def test_any_value_loads_or_is_refused_by_name(key, value):
    config = {"time": "ts", "watches": {"w": {"fields": "x"}}}
    (config if key in MONITOR_KEYS else config["watches"]["w"])[key] = value
    try:
        outcome = repr(load_config(config).watches)
    except ConfigError as error:
        outcome = str(error)
    assert outcome.startswith(("{'w': WatchConfig(", key, "watches.w"))


def test_no_repr_shows_the_token():
    config = load_config({"token": SECRET * 3, "watches": {"w": {"fields": "x"}}})
    assert SECRET not in repr(config) + pretty_repr(config)
