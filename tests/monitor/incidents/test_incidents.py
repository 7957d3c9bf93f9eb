"""An incident's life, what it says, and the settings that shape it."""

import msgspec
import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.monitor.incidents import tracker
from tests.streams import DAY, START, assert_same, one_watch, part, replay, series


def spikes(at, size=3000, **columns):
    values = np.random.default_rng(0).normal(100, 10, size).round(2)
    values[list(at)] = list(at.values())
    return series(values, **columns)


def test_an_incident_opens_gets_worse_and_resolves():
    events = spikes({2000: 190, 2001: 195, 2002: 4.9e9}, card=["c17"] * 3000, secret=["pin"] * 3000)
    outcome = replay(one_watch(by=["card"], severity="critical", runbook="call the bank"), events)
    assert [change.kind for change in outcome.changes] == ["opened", "updated", "resolved"]
    assert len({change.incident.id for change in outcome.changes}) == 1
    first, last = outcome.changes[0].incident, outcome.changes[-1].incident
    assert first.summary == "card c17: x was 190 (usually 82 to 119)"
    assert (first.status, first.opened, first.ended, first.position) == ("firing", "2023-11-16T09:20:00Z", None, 2000)
    assert (last.status, last.ended, last.anomalies) == ("resolved", "2023-11-16T09:22:00Z", 3)
    assert (last.severity, last.runbook) == ("critical", "call the bank")
    assert last.evidence.examples[0] == {"time": "2023-11-16T09:20:00Z", "card": "c17", "x": 190}
    assert last.evidence.fields[0].observed == 4.9e9
    assert b"pin" not in msgspec.json.encode(last)


def test_the_field_that_broke_a_relation_is_named():
    random = np.random.default_rng(1)
    load = random.normal(50, 10, 3000)
    columns = {name: load * scale + random.normal(0, 0.2, 3000) for name, scale in (("x", 1), ("y", 2), ("z", 3))}
    load[2500], columns["x"][2500], columns["y"][2500], columns["z"][2500] = 50, 50, 115, 150
    config = one_watch(None, fields=["x", "y", "z"], method="mahalanobis")
    (incident,) = [each for each in replay(config, columns).incidents if each.position == 2500]
    assert incident.evidence.fields[0].field == "y"
    assert incident.summary.endswith("an unusual combination")
    assert incident.opened is None


@pytest.mark.parametrize(
    ("setting", "opened_at"),
    [
        ({}, [2000, 2500]),
        ({"direction": "up"}, [2500]),
        ({"direction": "down"}, [2000]),
        ({"for": "2m"}, [2502]),
        ({"min_count": 2}, [2501]),
        ({"min_change": 150}, [2500]),
        ({"min_change": "150%"}, [2500]),
        ({"resolve_after": "1d"}, [2000]),
        ({"statistic_threshold": 15, "method": "baseline"}, [2500]),
        ({"where": "x < 200"}, [2000]),
    ],
)
def test_settings_decide_what_opens(setting, opened_at):
    events = spikes({2000: 1, 2500: 300, 2501: 300, 2502: 300})
    assert [incident.position for incident in replay(one_watch(**setting), events).incidents] == opened_at


def test_for_starts_again_after_a_normal_event():
    assert not replay(one_watch(**{"for": "2m"}), spikes({2000: 300, 2001: 300, 2003: 300, 2004: 300})).incidents


def test_a_slow_entity_s_attack_is_one_incident():
    events = spikes(dict.fromkeys(range(2000, 2010), 500), every=3600)
    assert [each.anomalies for each in replay(one_watch(budget="1/50w"), events).incidents] == [10]


def test_a_summary_cannot_act_on_a_terminal():
    (incident,) = replay(one_watch(by=["card"]), spikes({2000: 500}, card=["a\x1b[2J\nb"] * 3000)).incidents
    assert incident.summary.startswith(r"card a\x1b[2J\nb: ")
    assert incident.entity == {"card": "a\x1b[2J\nb"}


def test_open_incidents_are_capped_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(tracker, "MOST_OPEN", 5)
    events = spikes(dict.fromkeys(range(2000, 2020), 900), every=1, card=np.arange(3000) % 20)
    incidents = replay(one_watch(by=["card"], storm="never"), events).incidents
    assert [each.anomalies for each in incidents] == [1, 1, 1, 1, 1, 15]
    assert incidents[-1].summary.startswith("more than 5 entities")


def test_a_resolved_incident_says_why():
    def firing():
        return replay(one_watch(), spikes({2999: 500}), finish=False).monitor

    marked = firing()
    endings = [
        firing().tick(START + 3 * DAY).changes,
        marked.mark(marked.firing()[0].id, "normal").changes,
        Monitor.from_config(one_watch(by=["card"]), firing().save()).leftovers,
    ]
    assert [(each.incident.resolution, each.incident.summary.partition("; ")[2]) for (each,) in endings] == [
        ("recovered", ""),
        ("marked_normal", "marked normal"),
        ("watch_edited", "closed because its watch was edited, and may not be over"),
    ]


COUNTING = one_watch(fields=["count()"], window="10m", by=["host"])


def hosts_with_one_silent(start, stop):
    """Six days of three hosts. The times are in days."""
    random = np.random.default_rng(2)
    day, host = np.sort(random.uniform(0, 6, 200_000)), random.integers(0, 3, 200_000)
    return part({"ts": START + DAY * day, "host": host}, (host != 1) | (day < start) | (day >= stop))


@pytest.mark.parametrize(("start", "stop"), [(3, 3.5), (3, 6), (0.6, 1.5)])
def test_a_silent_host_fires_until_it_returns_or_retires_saying_so(start, stop):
    events = hosts_with_one_silent(start, stop)
    outcome = replay(COUNTING, events)
    (incident,) = outcome.incidents
    assert incident.resolution == ("still_silent" if stop == 6 else "recovered")
    assert ("still silent" in incident.summary, incident.verdicts) == (stop == 6, [])
    assert_same(outcome, replay(COUNTING, events, range(1000, 120_000, 9000), restart=True))


def test_a_silent_host_marked_real_does_not_retire():
    events = hosts_with_one_silent(2, 5.5)
    marked, returns = events["ts"].searchsorted(START + DAY * np.array([2.1, 5.5]))
    monitor = replay(COUNTING, part(events, slice(marked)), finish=False).monitor
    monitor.mark(monitor.firing()[0].id, "real")
    assert "resolved" not in [each.kind for each in monitor.process(part(events, slice(marked, returns))).changes]
    monitor = Monitor.from_config(COUNTING, monitor.save())
    assert [each.resolution for each in monitor.process(part(events, slice(returns, None))).incidents] == ["recovered"]


@pytest.mark.parametrize(("days", "resolution"), [(0.2, "recovered"), (2, "still_silent")])
def test_a_quiet_stream_fires_like_a_silent_host(days, resolution):
    events = hosts_with_one_silent(0, 0)
    monitor = replay(COUNTING, part(events, events["ts"] < START + 3 * DAY), finish=False).monitor
    for time in np.arange(3 * DAY, (3 + days) * DAY, 600):
        monitor.tick(START + time)
    monitor.process(part(events, events["ts"] > START + (3 + days) * DAY))
    assert [each.resolution for each in monitor.incidents() if each.entity == {"stream": "quiet"}] == [resolution]


@pytest.mark.parametrize("method", ["baseline", "mad"])
def test_scattered_outliers_in_a_fast_stream_do_not_keep_an_incident_firing(method):
    events = spikes({10_000: 1e6} | dict.fromkeys(range(10_300, 14_000, 300), 140), 14_000)
    events["ts"] = START + np.arange(14_000.0)
    (incident,) = replay(one_watch(method=method, budget="1/50w"), events, finish=False).incidents
    assert (incident.anomalies, incident.resolution, incident.ended) == (1, "recovered", incident.opened)
