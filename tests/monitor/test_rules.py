"""Rules, expressions over aggregates, and `show`."""

from collections import Counter

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.errors import ConfigError
from streamdetect.monitor.features import features, shown

START = 1_700_000_040.0  # on a minute


def monitor_of(settings=None, **watch):
    return Monitor.from_config({"time": "t", "watches": {"w": watch}} | (settings or {}))


def timed(events, gap=1.0):
    return [{"t": START + number * gap} | event for number, event in enumerate(events)]


def flagged(events, **watch):
    return np.flatnonzero(monitor_of(**watch).process(timed(events)).anomalous).tolist()


def incidents_of(events, gap=1.0, settings=None, **watch):
    monitor = monitor_of(settings, **watch)
    monitor.process(timed(events, gap))
    monitor.finish()
    return monitor.incidents()


def test_a_rule_scores_from_the_first_event_by_how_far_it_is_broken():
    monitor = monitor_of(rule="amount >= 100")
    result = monitor.process(timed([{"amount": amount} for amount in (100, 99, None, 1000, "x")]))
    assert result.score.tolist() == [10, 0, 0, 20, 0]
    assert [change.kind for change in result.changes] == ["opened", "updated"]
    status = monitor.status()[0]
    assert (status.warming_up, status.threshold, status.outcomes["scored"]) == (False, 10, 5)


@pytest.mark.parametrize(
    ("rule", "summary"),
    [
        ("amount > 10000", "amount was 12,000.5 (over 10,000)"),
        ("12000.499 < amount", "amount was 12,000.5 (over 12,000.499)"),
        ("amount < 5 or country in ['BR']", "country was BR"),
        ("(amount > 1 and country == 'DE') or limit <= 7", "limit was 7 (at most 7)"),
        ("amount * 2 > limit and note == null", "amount * 2 was 24,001 (over 7) and note was missing"),
        ("1 < limit < 9", "limit was 7 (over 1) and limit was 7 (under 9)"),
        (r"extract(country, '\b(B)') == 'B'", "country was BR"),
        ("card == 'c'", "card == 'c' is true"),
    ],
)
def test_the_summary_names_what_made_the_rule_true(rule, summary):
    (incident,) = incidents_of([{"card": "c", "amount": 12_000.5, "country": "BR", "limit": 7}], rule=rule, by="card")
    assert incident.summary == f"card c: {summary}"


def test_a_rule_spends_no_budget_and_is_never_adopted():
    events = timed([{"x": number % 7, "host": number % 40} for number in range(2000)], gap=600)
    model = {"m": {"fields": ["x"]}}
    alone = Monitor.from_config({"time": "t", "watches": model})
    both = Monitor.from_config({"time": "t", "watches": model | {"w": {"rule": "x >= 0", "by": ["host"]}}})
    alone.process(events)
    assert both.process(events).flags["w"].all()
    assert both.watches["m"].threshold == alone.watches["m"].threshold
    assert both.watches["w"].allowed_false_incidents == both.status()[1].adopted == 0
    assert all("drift" not in incident.entity for incident in both.incidents())


def test_a_rule_resolves_and_takes_verdicts():
    monitor = monitor_of(rule="amount > 100", by=["card"])
    (incident,) = monitor.process({"t": START, "card": "a", "amount": 500}).incidents
    monitor.mark(incident.id, "normal")
    later = timed([{"card": card, "amount": amount} for card, amount in (("a", 510), ("b", 510), ("a", 5000))])
    assert monitor.process(later).anomalous.tolist() == [False, True, True]
    quiet = monitor.process(timed([{"card": "a", "amount": 1}] * 100, gap=30))
    assert [each.resolution for each in quiet.incidents] == ["recovered"] * 2


@pytest.mark.parametrize(
    ("rule", "first"),
    [
        ("count() > 3", 3),
        ("not count() <= 3", 3),
        ("sum(x) / 2 >= 3 and max(x) > 0", 2),
        ("min(x) < 5", 0),
        ("sum(x > 1) - min(x) > 1", 3),
        ("distinct(bucket(x, 2)) > 2 or mean(x) > 0", 3),
        ("count() > 2 * host", 4),
        ("mean(x) > 0", None),
        ("sum(x) / count() > 0", None),
        ("sum(x - 2) > 1", None),  # it has had a negative value, so it may fall again
    ],
)
def test_a_window_fires_as_soon_as_nothing_can_undo_it(rule, first):
    monitor = monitor_of(rule=rule, window="1m", by=["host"])
    result = monitor.process(timed([{"x": x, "host": 2} for x in range(1, 7)]))
    assert next(iter(np.flatnonzero(result.anomalous)), None) == first
    monitor.finish()
    assert len(monitor.incidents()) == 1


def test_too_few_events_count_only_in_a_whole_window():
    events = [{"host": "b" if 300 <= second < 420 else "a"} for second in range(0, 605, 5)]
    (incident,) = incidents_of(events, 5, rule="count() < 3", window="1m", by=["host"], where="host == 'a'")
    assert incident.summary == "host a: 0 events in 1m (under 3)"


def test_first_seen_is_per_entity_once_it_has_a_history():
    visits = ["aDE", "aFR", "aDE", "aDE", "aDE", "bBR", "aBR", "aBR", "aFR", "a", "bUS"]
    events = [{"card": visit[0], "country": visit[1:]} for visit in visits]
    assert flagged(events, rule="first_seen(country)", by=["card"]) == [6]
    assert flagged(events, rule="first_seen(country)", by=["card"], history=1) == [1, 6, 10]
    assert flagged(events, rule="first_seen(country)", by=["card"], history="7s") == []
    assert flagged(events, rule="first_seen(country)") == [5, 10]
    assert flagged(events, rule="sum(first_seen(country)) >= 2", window="1m") == [10]


def test_first_seen_of_several_values_together():
    pairs = [("10.0.0.1", 22), ("10.0.1.1", 80), ("10.0.0.2", 22), ("10.0.0.2", 80)]
    events = [{"ip": ip, "port": port} for ip, port in pairs]
    (incident,) = incidents_of(events, rule="first_seen(subnet(ip, 24), port)", history=2)
    assert (incident.position, incident.summary) == (3, "subnet(ip, 24) 10.0.0.0/24 with port 80 is new")


def test_a_flood_of_values_does_not_make_a_regular_one_new():
    events = [{"v": "usual"}] * 10 + [{"v": number} for number in range(3000)] + [{"v": "usual"}]
    monitor = monitor_of(rule="first_seen(v)", max_entities=300)
    assert monitor.process(timed(events, 0.1)).anomalous[-2:].tolist() == [True, False]
    assert monitor.watches["w"].features.readings.seen[0].pairs.capacity == 300
    assert monitor.lost_to_memory()["w"] > 2000


def test_a_rule_reads_scores_and_gaps_and_its_own_score_can_be_read():
    watches = {"w": {"rule": "score(too-big) > 4 and gap < 2"}, "too-big": {"rule": "x > 5"}}
    monitor = Monitor.from_config({"time": "t", "watches": watches})
    events = [{"t": START + second, "x": x} for second, x in ((0, 9), (1, 1), (2, 9), (9, 9))]
    assert monitor.process(events).flags["w"].tolist() == [False, False, True, False]


def test_editing_a_limit_keeps_what_was_seen():
    before = monitor_of(rule="first_seen(v) and x > 5")
    before.process(timed([{"v": "a", "x": 1}] * 5))
    after = monitor_of(rule="first_seen(v) and x > 2", show=["id"])
    assert after.restore(before.save()) == ["w"]
    assert after.process(timed([{"v": "a", "x": 3}, {"v": "b", "x": 3}])).anomalous.tolist() == [False, True]


def test_arithmetic_on_aggregates_is_scored_as_the_same_aggregate_would_be():
    random = np.random.default_rng(0)
    failed = random.random(6000) < np.where(np.arange(6000) // 150 == 36, 0.95, 0.05)
    events = [{"status": 500 if each else 200, "failed": int(each)} for each in failed]
    ratio, mean = (
        incidents_of(events, 2, fields=[field], window="1m", budget="20/day")
        for field in ("sum(status >= 500) / count()", "mean(failed)")
    )
    assert [each.position for each in ratio] == [each.position for each in mean]
    assert [each.score for each in ratio] == pytest.approx([each.score for each in mean], rel=0.02)
    assert ratio[-1].summary.startswith("sum(status >= 500) / count() was ")
    assert ratio[-1].position // 150 == 36


@pytest.mark.parametrize(
    ("field", "reads"),
    [
        ("sum(a)/count()", ["a"]),
        ("sum(a) - sum(b)", ["a", "b"]),
        ("max(a * b)", ["a", "b"]),
        ("sum(max(a, b))", ["a", "b"]),
        ("sum(a and b)", ["a", "b"]),
        ("sum(`a b`) / 2", ["a b"]),
        ("sum(gap < 1)", []),
        *(
            (f"mean({name})", [name])
            for name in ("resp-bytes", "Flow Bytes/s", "CD4+", "Speed (km / h)", "Bytes in use")
        ),
    ],
)
def test_expressions_are_told_from_odd_names(field, reads):
    assert monitor_of(fields=[field], window="1m").config.schema.fields == ["t", *reads]


@pytest.mark.parametrize("name", ["sepal length(cm)", "Price, EUR", "Research and Development", "Net sales - North"])
def test_a_column_heading_stays_a_name(name):
    assert monitor_of(fields=[name]).config.schema.fields == ["t", name]


def test_values_in_the_training_file_have_been_seen(tmp_path):
    (tmp_path / "normal.csv").write_text("t,v\n" + "".join(f"{START - 99 + n},{n % 2}\n" for n in range(9)))
    monitor = monitor_of({"train": str(tmp_path / "normal.csv")}, rule="first_seen(v)")
    assert monitor.process(timed([{"v": 2}, {"v": 1}])).anomalous.tolist() == [True, False]


def test_a_window_takes_its_limit_from_a_table(tmp_path):
    (tmp_path / "limits.csv").write_text("shop,most\na,2\nb,9\n")
    tables = {"tables": {"limits": {"file": str(tmp_path / "limits.csv"), "key": "shop"}}}
    rule, events = "lookup(limits, shop, 'most') < count()", [{"shop": shop} for shop in "ababab"]
    (incident,) = incidents_of(events, settings=tables, rule=rule, window="1m", by=["shop"])
    assert incident.summary == "shop a: 3 events in 1m (over 2)"


def test_a_rule_tests_a_sensitive_value_and_shows_only_its_token():
    events = [{"card": "4000111122223333", "user": "u"}]
    rule = "starts_with(card, '4000') and first_seen(lower(card))"
    (incident,) = incidents_of(events, settings={"sensitive": {"card": "last4"}}, rule=rule, history=0, show=["card"])
    assert "...3333" in incident.summary
    assert "40001111" not in repr(incident)


@pytest.mark.parametrize(
    ("watch", "problem"),
    [
        ({"fields": ["sum(a) /"]}, "cannot read"),
        ({"fields": ["sum(a))"]}, "cannot read"),
        ({"fields": ["sum(a > )"]}, "cannot read"),
        ({"fields": ["sum(a, b)"]}, "needs one field"),
        ({"fields": ["avg(a) / 2"]}, "mean"),
        ({"fields": ["sum(a) / b"]}, "needs an aggregate of b"),
        ({"fields": ["sum(a / count())"]}, "cannot be used within"),
        ({"rule": "count() > 5", "window": None}, "needs a window"),
        ({"rule": "a > 5"}, "needs an aggregate of a"),
        ({"rule": "first_seen(a)"}, r"sum\(first_seen\(a\)\)"),
        ({"rule": "count(a) > 1"}, "takes no field"),
        ({"rule": "1 > 0"}, "same for every event"),
        ({"rule": "max(score(other)) > 1"}, "no watch 'other'"),
        ({"rule": "count() > 5", "fields": ["a"]}, "use `show`"),
        ({"rule": "count() > 5", "history": 5}, "first_seen"),
    ],
)
def test_mistakes_are_refused(watch, problem):
    with pytest.raises(ConfigError, match=problem):
        monitor_of(**{"window": "1m"} | watch)


def test_an_event_shows_its_fields_and_always_its_id():
    event = {"id": "p1", "x": 9, "shop": "a\nb", "note": "n" * 999}
    (incident,) = incidents_of([event], settings={"id": "id"}, rule="x > 5", show=["note", "shop", "absent"])
    assert incident.summary == "x was 9 (over 5); id p1; shop a\\nb"
    assert [(each.field, len(each.value)) for each in incident.evidence.shown] == [
        ("id", 2),
        ("note", 256),
        ("shop", 3),
    ]
    assert incident.evidence.examples[0]["id"] == "p1"


@pytest.mark.parametrize("rule", ["count() >= 6", "mean(port) > 20"])
def test_a_window_shows_its_commonest_values_and_one_id(rule):
    ports = [1, 22, 80, 22, 23, 22, 80]
    events = [{"id": f"c{n}", "port": port, "t": START + (n or -60)} for n, port in enumerate(ports)]
    (incident,) = incidents_of(events, settings={"id": "id"}, rule=rule, window="1m", show=["port"])
    shown = [(each.field, each.value, each.count) for each in incident.evidence.shown]
    assert shown == [("id", "c6", 1), ("port", "22", 3), ("port", "80", 2), ("port", "23", 1)]
    assert incident.summary.endswith("; id such as c6; port 22 (\u00d73), 80 (\u00d72)")
    assert incident.evidence.examples[0]["id"] == "c6"


@pytest.fixture
def small_log(monkeypatch):
    monkeypatch.setattr(features, "THIN_EVERY", 500)
    monkeypatch.setattr(shown, "_MOST_BYTES", 40_000)


@pytest.mark.usefixtures("small_log")
def test_a_flood_is_sampled_and_leaves_small_windows_exact():
    ports = np.random.default_rng(0).choice([22, 80], 20_000, p=[0.8, 0.2]).tolist()
    events = [{"host": "small" if n % 1000 == 0 else "big", "port": port} for n, port in enumerate(ports)]
    monitor = monitor_of(rule="mean(port) > 0", window="1m", by=["host"], show=["port"])
    monitor.process(timed(events, 0.002))
    assert len(monitor.watches["w"].features.shown.state()["events"]) < 1500
    found = {each.entity["host"]: each.evidence.shown for each in monitor.finish().incidents}
    assert {int(each.value): each.count for each in found["small"]} == Counter(ports[::1000])
    assert [each.count for each in found["big"]] == pytest.approx([16_000, 4000], rel=0.2)
    assert (found["big"][0].estimated, found["small"][0].estimated) == (True, False)


def with_delayed(delay, count):
    """An event a second for two hours, and then `count` more of the same host that are `delay` seconds old."""
    old = [{"t": START + 7200 - delay, "host": "a", "port": port} for port in range(1, count + 1)]
    return timed([{"host": "a", "port": 0}] * 7200) + old


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize(("window", "step", "delay"), [("1m", "1m", 590), ("2m", "10s", 300), ("6h", "1h", 3590)])
def test_delayed_events_revise_a_closed_window(window, step, delay, early):
    monitor = monitor_of(rule="distinct(port) > 5", by="host", window=window, step=step, early=early, show=["port"])
    monitor.process(with_delayed(delay, 5))
    assert monitor.status()[0].outcomes["late"] == 0
    (incident,) = monitor.firing()
    assert incident.summary.startswith("host a: 6 different port values")


def test_a_delayed_event_counts_in_the_windows_that_are_still_open():
    events = with_delayed(300, 3) + [{"t": START + 7201, "host": "a", "port": port} for port in (7, 8)]
    assert flagged(events, rule="distinct(port) > 5", by="host", window="10m", step="1m") == [len(events) - 1]


@pytest.mark.parametrize(("settings", "delay"), [({}, 700), ({"lateness": "1m"}, 300)])
def test_no_window_is_revised_after_ten_minutes_or_with_a_fixed_wait(settings, delay):
    monitor = monitor_of(settings, rule="distinct(port) > 5", by="host", window="1m")
    assert not monitor.process(with_delayed(delay, 5)).changes
    assert monitor.status()[0].outcomes["late"] == 5


@pytest.mark.usefixtures("small_log")
@pytest.mark.parametrize("lateness", [{}, {"lateness": "20s"}])
def test_batches_and_restarts_change_nothing(lateness):
    random, size = np.random.default_rng(1), 3000
    events = {
        "t": START + np.arange(size) - random.exponential(30, size) - 400 * (np.arange(size) % 1000 > 900),
        "id": np.arange(size),
        "host": random.zipf(1.3, size) % 500,
        "v": random.zipf(1.5, size),
        "x": random.normal(3, 1, size),
    }
    shared = {"by": ["host"], "show": ["v"], "max_entities": 256}
    watches = {
        "new": {"rule": "first_seen(v) and x > 4"} | shared,
        "early": {"rule": "sum(x) > 60 or sum(first_seen(v)) > 4", "window": "2m", "step": "1m"} | shared,
        "closed": {"rule": "count() > 3 and sum(x) / count() > 3.3", "window": "1m"} | shared,
    }
    config = {"time": "t", "id": "id", "watches": watches} | lateness

    def run(cuts):
        monitor, scores, changes = Monitor.from_config(config), [], []
        for start, stop in zip([0, *cuts], [*cuts, size], strict=True):
            monitor = Monitor.from_config(config, monitor.save())
            result = monitor.process({name: column[start:stop] for name, column in events.items()})
            scores, changes = (
                [*scores, *np.nan_to_num(list(result.scores.values())).T.tolist()],
                changes + result.changes,
            )
        return scores, changes + monitor.finish().changes

    whole = run([])
    assert {change.incident.watch for change in whole[1]} == set(watches)
    assert run(sorted({1, 2, 500, *random.integers(3, size, 25).tolist()})) == whole


@pytest.mark.parametrize(
    ("watch", "summary"),
    [
        ({"rule": "n > 1000", "reason": "paid {n}, as { card } did"}, "card c: paid 1,234, as c did"),
        ({"rule": "first_seen(shop)", "history": 0, "reason": "{shop} is a new shop"}, "card c: {n} is a new shop"),
        ({"rule": "sum(gap > 3) > 1", "window": "1m", "reason": "paused {sum(gap>3)} times"}, "card c: paused 2 times"),
        ({"rule": "n > 1234", "reason": "paid {n}, over 1,234"}, "card c: paid 1,234.2, over 1,234"),
        ({"rule": "n > 1000 or m > 1", "reason": "m is {m}"}, "card c: m is missing"),
        ({"rule": "n > 1000", "reason": "paid too much", "show": ["n"]}, "card c: paid too much; n 1234.25"),
        ({"rule": "n > 1000", "reason": "paid ${n}", "show": ["n"]}, "card c: paid $1,234"),
    ],
)
def test_a_reason_takes_the_place_of_the_conditions(watch, summary):
    (incident,) = incidents_of([{"card": "c", "n": 1234.25, "shop": "{n}"}] * 3, 5, by=["card"], **watch)
    assert incident.summary == summary


@pytest.mark.parametrize(
    ("watch", "words"),
    [
        ({"rule": "n > 1", "reason": "at {shop}"}, "no value {shop}. It has {n}"),
        ({"rule": "n > 1", "reason": "{n +}"}, "no value {n +}"),
        ({"rule": "n > 1", "reason": "{}"}, "no value {}"),
        ({"rule": "n > 1", "reason": "paid {n"}, "in pairs"),
        ({"fields": ["n"], "reason": "odd"}, "this is for a `rule`"),
    ],
)
def test_a_reason_that_cannot_be_filled_in_is_refused(watch, words):
    with pytest.raises(ConfigError) as refusal:
        monitor_of(**watch)
    assert words in str(refusal.value)


@pytest.mark.parametrize("name", ['over "1"', "CORP\\users"])
def test_a_watch_of_any_name_gives_its_score(name):
    (found,) = Monitor.from_config({"watches": {name: {"rule": "n > 1"}, "other": {"rule": "n > 9"}}}).score({"n": 2})
    assert (found.watch, found.scores) == (name, {name: found.score, "other": 0.0})
