"""An incident's life, what it says, and the settings that shape it."""

import msgspec
import numpy as np
import pytest

from streamdetect.monitor.incidents import tracker
from tests.streams import one_watch, replay, series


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
    assert first.summary == "card c17: x was 190 (usually 80 to 120)"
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
