"""`Monitor.score` gives what `process` would, and changes nothing. The contract suite has this for every method."""

import msgspec
import numpy as np
import pytest

from streamdetect import EventScore, Monitor
from streamdetect.monitor.subscribers import ScoreEncoder
from tests.service.payments import Payments

WATCHES = {
    "amount": {"fields": ["amount"], "by": ["card"], "peers": ["shop"], "direction": "up"},
    "pace": {"fields": ["gap"], "by": ["card"], "where": "amount > 10"},
    "all": {"fields": ["amount"]},
    "full": {"fields": ["amount"], "by": ["card"], "max_entities": 100},
    "spread": {"window": "4h", "step": "2h", "fields": ["count()", "distinct(card)", "p95(amount)"], "by": ["shop"]},
    "velocity": {"window": "10m", "step": "1m", "by": ["card"], "rule": "sum(amount) > 9000 and count() > 1"},
    "new-and-big": {"by": ["card"], "rule": "first_seen(shop) and score(amount) > 4"},
    "charged-back": {"rule": "label_count(shop over 1d) > 0.5 and amount > 500"},
}
CONFIG = {"time": "ts", "id": "id", "labels": {"wait": "1d"}, "sensitive": {"card": "hash"}, "watches": WATCHES}


@pytest.fixture(scope="module")
def events():
    return [each | {"id": f"p{number}"} for number, each in enumerate(Payments().more(20_000, {19_990: "c3"}))]


@pytest.fixture(scope="module")
def saved(events):
    monitor = Monitor.from_config(CONFIG | {"sensitive_key": "0123456789abcdef"})
    monitor.process(events)
    monitor.label([each["id"] for each in events if each["shop"] == "s1"][-2:])
    return monitor.save()


@pytest.mark.parametrize(
    ("change", "watches"),
    [
        ({}, set()),
        ({"amount": 1e9, "shop": "s1", "card": "c7"}, {"amount", "all", "full", "velocity", "charged-back"}),
        ({"amount": 1e9, "shop": "elsewhere", "card": "c7"}, {"amount", "all", "full", "velocity", "new-and-big"}),
        ({"card": "a newcomer"}, set()),
        ({"amount": None}, set()),
        ({"ts": "never"}, set()),
    ],
)
def test_the_answer_is_what_the_stream_would_give_and_nothing_changes(events, saved, change, watches):
    monitor = Monitor.from_config(CONFIG | {"sensitive_key": "0123456789abcdef"}, saved)
    event, before = events[-1] | {"id": "next", "ts": events[-1]["ts"] + 0.01} | change, monitor.save()
    first, second = monitor.score([event, event])
    assert first == second
    assert monitor.save() == before

    encoder, batch = ScoreEncoder(monitor), monitor.decoder.records([event])
    result = monitor.process(batch)
    assert first == msgspec.json.decode(encoder.encode(batch, result), type=EventScore)
    assert {name for name, flags in result.flags.items() if flags[0]} == watches
    assert bool(first.reason) == first.anomalous == bool(watches)
    assert first.rejected == ("bad_time" if "ts" in change else None)


@pytest.mark.parametrize("method", ["baseline", "series"])
def test_the_answer_follows_a_drift_in_counts(method):
    monitor, random = (
        Monitor.from_config({"watches": {"w": {"fields": ["n"], "method": method}}}),
        np.random.default_rng(0),
    )
    monitor.process({"n": random.poisson(4, 3000)})
    for count in random.poisson(7, 60).tolist():
        assert monitor.score({"n": count})[0].score == pytest.approx(monitor.process({"n": count}).score[0], abs=1e-4)


def test_behaviour_that_was_marked_normal_is_no_anomaly(events):
    monitor = Monitor.from_config({"time": "ts", "watches": {"amount": WATCHES["amount"]}})
    incident = monitor.process(events).incidents[-1]
    again = events[19_990] | {"ts": events[-1]["ts"]}
    assert monitor.score(again)[0].reason.startswith("amount was ")
    monitor.mark(incident.id, "normal")
    before = monitor.save()
    assert not monitor.score(again)[0].anomalous
    assert monitor.save() == before


def test_a_monitor_that_has_seen_nothing_gives_only_its_rules_scores():
    monitor = Monitor.from_config(CONFIG)
    before = monitor.save()
    (answer,) = monitor.score({"ts": np.array([1.7e9]), "id": [17], "card": ["c"], "shop": ["s"], "amount": [3.0]})
    assert (answer.id, answer.scores["amount"], answer.scores["velocity"]) == ("17", None, 0.0)
    assert monitor.save() == before
