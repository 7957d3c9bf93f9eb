"""What holds for every method. Each is found in the catalogue, and none is excused.

The inputs that a method declares choose its scenario. An anomaly takes one event, or for a method that gathers a
window, a window of them.
"""

import re
from functools import cache

import numpy as np
import pytest

from streamdetect import Monitor
from tests.detectors.scenarios import FORMS, Numbers, scenario_for
from tests.streams import assert_same, replay

LEARNED = 3000
CLAUSE = re.compile(r"\w+ was (\S+) \(usually (\S+) to ([^\s)]+)\)")


@pytest.fixture(scope="module", params=FORMS)
def scenario(request):
    return scenario_for(request.param)


def config_for(scenario, **settings):
    return {"time": "ts", "budget": "1/2000", "watches": {"w": scenario.watch(**settings)}}


@cache
def learned(scenario, by=()):
    return replay(config_for(scenario, by=list(by)), scenario.ordinary(LEARNED), finish=False).monitor.save()


def carry_on(scenario, events, by=()):
    return Monitor.from_config(config_for(scenario, by=list(by)), learned(scenario, by)).process(events)


def found(scenario, anomalous, rows):
    """Whether an anomaly at each of these rows was noticed."""
    return np.array([anomalous[scenario.at(row)].any() for row in rows])


def within(rows, row):
    return rows.start <= row < rows.stop


def messy(scenario, size=1500):
    events = scenario.tampered(scenario.ordinary(size), [700, 900, 901, 1400])
    random = np.random.default_rng(1)
    for name, nothing in (("x", np.nan), ("y", np.nan), ("a", None)):
        events[name][random.random(size) < 0.02] = nothing
    events["key"] = random.zipf(1.5, size) % 100
    return events


def test_batching_and_restarts_change_nothing(scenario):
    watches = {"all": scenario.watch(), "each": scenario.watch(by=["key"], peers=["c"], max_entities=40)}
    config, events = config_for(scenario) | {"watches": watches | scenario.window_watches()}, messy(scenario)
    whole = replay(config, events)
    assert np.isfinite(whole.score[500:]).mean() > 0.95
    # What comes before a cut is scored without the rest, so no score depends on a later event either.
    restarts = [20, 333, 901]
    assert_same(whole, replay(config, events, sorted([*range(1, 1500, 97), *range(1495, 1500), *restarts]), restarts))


@pytest.mark.parametrize("by", [(), ("key",)])
def test_the_anomaly_is_found_and_named(scenario, by):
    rows = scenario.at(20)
    result = carry_on(scenario, scenario.tampered(scenario.ordinary(rows.stop + 29, 1, LEARNED), [20]), by)
    assert result.anomalous[rows].any()
    assert within(rows, result.score.argmax())
    assert scenario.is_named(result.incidents[0])


@pytest.mark.parametrize("by", [(), ("key",)])
def test_a_summary_says_what_was_unusual(scenario, by):
    """At the loosest budget, chance and a mild shift open incidents for values that may lie in their usual range."""
    events = scenario.tampered(scenario.ordinary(600, 6, LEARNED), [20])
    if scenario.sizes is Numbers.sizes:
        events["x"][400:] += 15
    config = config_for(scenario, by=list(by)) | {"budget": "1/10"}
    changes = Monitor.from_config(config, learned(scenario, by)).process(events).changes
    assert changes
    for summary in {change.incident.summary for change in changes if change.kind == "opened"}:
        quoted = [[float(number.replace(",", "")) for number in clause] for clause in CLAUSE.findall(summary)]
        reason = CLAUSE.sub("", re.sub(r"^key \d+: |^everyone 0: | and |, unusual at this point", "", summary))
        assert reason or any(not low < value < high for value, low, high in quoted), summary


def test_a_larger_departure_never_scores_lower(scenario):
    events = scenario.ordinary(scenario.span, 2, LEARNED)
    sizes = scenario.sizes or (9, 100)
    scores = [carry_on(scenario, scenario.tampered(events, [0], size)).score.max() for size in sizes]
    assert np.isfinite(scores).all()
    assert (np.diff(scores) > 0).all() if scenario.sizes else len(set(scores)) == 1


def test_a_clean_stream_stays_within_the_budget(scenario):
    result = carry_on(scenario, scenario.ordinary(20_000, 3, LEARNED))
    assert sum(change.kind == "opened" for change in result.changes) <= 1.3 * 20_000 / 2000
    assert np.mean(result.score > 2) < 0.013


def test_an_attack_does_not_become_the_baseline(scenario):
    attacks = [*range(100, 300), *range(2300, 2400)]
    events = scenario.tampered(scenario.ordinary(2500, 4, LEARNED), attacks)
    anomalous = carry_on(scenario, events).anomalous
    assert found(scenario, anomalous, attacks).all()
    assert anomalous[scenario.at(400).start : 2300].mean() < 0.005


def test_a_newcomer_is_scored_from_its_first_event(scenario):
    rows = scenario.at(1)
    events = scenario.tampered(scenario.ordinary(rows.stop, 5, LEARNED), [1])
    events["key"] = np.where(np.arange(rows.stop) < rows.start - scenario.lead, 77, 78)
    result = carry_on(scenario, events, ("key",))
    assert np.isfinite(result.score).all()
    assert not result.anomalous[: rows.start].any()
    assert result.anomalous[rows].any()


def test_units_do_not_matter(scenario):
    events = scenario.in_other_units(scenario.tampered(scenario.ordinary(1500), [1200]))
    assert within(scenario.at(1200), 500 + np.nanargmax(replay(config_for(scenario), events).score[500:]))


def test_bad_and_missing_values_poison_nothing(scenario):
    events, rows = scenario.tampered(scenario.ordinary(1500), [1400]), scenario.at(1400)
    events["x"][[3, 200, 300, 400]] = 1e99, -1e99, np.inf, np.nan
    events["y"][::7][: 200 if "y" in scenario.fields else None] = np.nan  # not the anomaly's own fields
    events["z"][:600], events["b"][::5] = np.nan, None
    outcome = replay(config_for(scenario), events)
    assert np.isfinite(outcome.score[700:]).all()
    assert outcome.anomalous[rows].any()
    assert outcome.anomalous[1000 : rows.start].sum() <= 2


@pytest.mark.parametrize("kinds", [1, 2])
def test_constants_and_duplicates_are_normal(scenario, kinds):
    last = 1500 - scenario.span
    events = scenario.tampered(scenario.duplicates(1500, kinds), [last], scenario.gross_size)
    outcome = replay(config_for(scenario), events)
    assert np.isfinite(outcome.score[300:]).all()
    assert not outcome.anomalous[:last].any()
    assert outcome.anomalous[last:].any()


def test_a_fixed_price_may_change_by_a_cent(scenario):
    last = 6000 - scenario.span
    events, changes = scenario.duplicates(6000, 1), np.arange(6000) % 1000 == 600
    if scenario.takes.numbers[1]:
        events = scenario.tampered(events | {"x": np.where(changes, 10.00, 9.99)}, [last], scenario.gross_size)
        anomalous = replay(config_for(scenario), events).anomalous
        assert not anomalous[:last].any()
        assert anomalous[last:].any()
    else:  # as a name the other price is news at first, and must stop being so
        events["a"][changes] = "10.00"
        assert not replay(config_for(scenario), events).anomalous[4000:].any()


def test_memory_stops_growing(scenario):
    monitor, sizes = Monitor.from_config(config_for(scenario, by=["key"], max_entities=200)), []
    for start in range(0, 12_000, 4000):
        strangers = np.arange(start, start + 4000)
        monitor.process(scenario.ordinary(4000, start, start) | {"key": strangers, "a": strangers})
        sizes.append(len(monitor.save()))
    assert sizes[2] < 1.05 * sizes[1]


@pytest.mark.parametrize("by", [(), ("key",)])
def test_a_verdict_holds_until_it_is_undone(scenario, by):
    monitor, rows = Monitor.from_config(config_for(scenario, by=list(by)), learned(scenario, by)), scenario.at(20)

    def alerts(turn, different=False):
        events = scenario.ordinary(rows.stop, 7 + turn, LEARNED + rows.stop * turn)
        events = scenario.tampered(events, [20], different=different)
        events["key"][rows] = 3
        return monitor.process(events).anomalous[rows].any()

    assert alerts(0)
    incident = monitor.incidents()[-1].id
    monitor.mark(incident, "normal")
    assert not alerts(1)
    assert alerts(2, different=True)
    monitor.undo(incident)
    assert alerts(3)


def test_a_lasting_change_is_adopted(scenario):
    monitor = Monitor.from_config(config_for(scenario, adopt_after="8h"), learned(scenario))
    anomalous = monitor.process(scenario.changed_for_good(scenario.ordinary(1500, 8, LEARNED))).anomalous
    assert found(scenario, anomalous, range(400)).mean() > 0.95
    assert anomalous[700:].mean() < 0.01


def test_a_query_changes_nothing_and_agrees_with_the_stream(scenario):
    monitor = Monitor.from_config(config_for(scenario, by=["key"]), learned(scenario, ("key",)))
    events, before = scenario.tampered(scenario.ordinary(scenario.span, 2, LEARNED), [0]), monitor.save()
    first = {name: values[:1] for name, values in events.items()}
    (answer,) = monitor.score(first)
    monitor.score(first | {"key": ["a newcomer"]})
    assert monitor.save() == before
    assert answer.score == pytest.approx(monitor.process(first).score[0], abs=1e-3)
