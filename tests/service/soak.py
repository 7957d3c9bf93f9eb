"""Kill `streamdetect run` again and again, and compare how it ends with a monitor that was never stopped."""

import json
import random
import time
from contextlib import closing
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect import Monitor
from streamdetect.config import load_config
from streamdetect.state import Checkpoints, open_store
from tests.service.payments import PAYMENTS, Payments, assert_paged_properly, latest, outline
from tests.service.running import Running
from tests.state.saving import load

RULES = {
    "over-limit": {"rule": "amount > lookup(shops, shop, 'limit')", "by": ["shop"]},
    "new-and-big": {"rule": "first_seen(country) and score(amount) > 4", "by": ["card"]},
    "busy": {"rule": "count() > 150", "window": "5m", "by": ["shop"], "show": ["card"]},
}
EVERYTHING = PAYMENTS | {"id": "id", "dedupe": "10m", "group": {"by": ["shop"]}, "watches": PAYMENTS["watches"] | RULES}


class NumberedPayments(Payments):
    """One in a hundred repeats the id of the one before it, and stolen cards are used abroad."""

    def more(self, *arguments, **options):
        events = super().more(*arguments, **options)
        for number, event in enumerate(events, len(self.events) - len(events)):
            event["id"] = number - (number % 100 == 99)
            event["country"] = "DE" if event["amount"] < 10_000 else ["BR", "FR", "US"][number % 3]
        return events


class Unbroken:
    """A monitor that is never stopped, and what it would have sent."""

    def __init__(self, settings, history):
        self.monitor = Monitor.from_config(settings)
        self.scores = set()
        self._score(history)
        self._sent = self.monitor.firing()

    def process(self, events):
        self._sent += self._score(events).incidents

    def _score(self, events):
        result = self.monitor.process(events)
        scores = [None if np.isnan(score) else score for score in result.score.round(4).tolist()]
        self.scores.update(zip((str(event["id"]) for event in events), scores, strict=True))
        return result

    @property
    def pages(self):
        return latest(msgspec.to_builtins([incident for incident in self._sent if not incident.parent]))


class Outcome(NamedTuple):
    events: int
    incidents: int
    repeats: int  # deliveries that a receiver got twice


def saved_monitor(settings, shard="all", **options):
    config = load_config(settings)
    with closing(open_store(config)) as store:
        return Monitor.from_config(config, load(Checkpoints(store, config.name, shard)).learned, **options)


def assert_same_learning(one, other, probes):
    """They have taken in the same events in the same way, and score new ones alike."""
    counts = [[(each.outcomes, each.opened, each.anomalous) for each in monitor.status()] for monitor in (one, other)]
    assert counts[0] == counts[1]
    np.testing.assert_allclose(*(list(monitor.process(probes).scores.values()) for monitor in (one, other)), atol=1e-6)


def write_limits(path, chance):
    """About one ordinary payment in a thousand is over its shop's limit."""
    path.write_text("shop,limit\n" + "".join(f"s{shop},{chance.randrange(110, 150)}\n" for shop in range(20)))


def soak(directory, settings, produce, receiver, kills, seed, each_round=3000, scores_in=None):
    """Events are added while the monitor is down, so that their order over partitions is fixed.

    `scores_in` is a Redis server, to which every event's score is then written.
    """
    chance, stream, shops = random.Random(seed), NumberedPayments(seed), directory / "shops.csv"
    write_limits(shops, chance)
    tables = {"shops": {"file": str(shops), "key": "shop"}}
    settings = EVERYTHING | {"checkpoint_every": "200ms", "tables": tables} | settings
    settings["destinations"] = [{"webhook": receiver.url}, *settings.get("destinations", [])]
    if scores_in:
        settings["scores"] = {"redis": scores_in.url, "stream": "scores", "max_length": 10**8}
    run = Running(directory, settings)

    def change_table():
        run.until(lambda: run.metric("state_events") == len(stream.events))
        write_limits(shops, chance)
        unbroken.monitor.reload_tables()
        run.until(lambda: "the table 'shops' has changed" in run.log)

    stages = [
        lambda: True,
        lambda: "going on after" in run.log,
        lambda: receiver.attempts > attempts,
        lambda: run.metric("events_total"),
    ]
    produce(history := stream.more(12_000, {9000: "c1", 11_990: "c2"}))
    unbroken = Unbroken(settings, history)
    with run:
        run.until(lambda: run.metric("checkpoint_timestamp_seconds"))  # what comes after this is not history
    for kill in range(2, kills + 1):
        stolen = {chance.randrange(each_round): f"c{chance.randrange(100)}" for _ in range(8)}
        produce(events := stream.more(each_round, stolen, burst=chance.choice([None, chance.randrange(each_round)])))
        unbroken.process(events)
        receiver.answers, attempts = [503] * chance.randrange(3), receiver.attempts
        with run:
            if kill % 5 == 0:
                change_table()
            else:  # a moment anywhere in a run would nearly always fall in its start-up
                run.until(chance.choices(stages, weights=(1, 2, 4, 2))[0])
            time.sleep(chance.random() ** 3 * 0.5)
    produce(events := [event | {"amount": min(event["amount"], 100)} for event in stream.more(4000)])  # within limits
    unbroken.process(events)

    with run:
        run.reach(len(stream.events))
        assert run.stop() == 0
    expected = unbroken.pages
    assert len(expected) > kills
    assert outline(receiver.bodies) == outline(expected.values())
    assert {body["status"] for body in expected.values()} == {"resolved"}
    assert_paged_properly(receiver.bodies)
    if scores_in:
        written = (json.loads(fields[b"json"]) for _, fields in scores_in.client.xrange("scores"))
        assert {(each["id"], each["score"]) for each in written} == unbroken.scores
    outcome = Outcome(len(stream.events), len(expected), len(receiver.bodies) - len(set(map(repr, receiver.bodies))))
    assert_same_learning(saved_monitor(settings), unbroken.monitor, stream.more(2000, {1000: "c9"}))
    return outcome
