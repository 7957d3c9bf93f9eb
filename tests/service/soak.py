"""Kill `streamdetect run` again and again, and compare how it ends with a monitor that was never stopped."""

import random
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np

from streamdetect import Monitor
from streamdetect.config import load_config
from streamdetect.state import Checkpoints, open_store
from tests.service.payments import PAYMENTS, Payments, assert_paged_properly, outline, unbroken
from tests.service.running import Running
from tests.state.saving import load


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


def soak(directory, settings, produce, receiver, kills, seed, each_round=3000):
    """Events are added while the monitor is down, so that their order over partitions is fixed."""
    chance, stream = random.Random(seed), Payments(seed)
    settings = PAYMENTS | {"checkpoint_every": "200ms"} | settings
    settings["destinations"] = [{"webhook": receiver.url}, *settings.get("destinations", [])]
    run = Running(directory, settings)

    stages = [
        lambda: True,
        lambda: "going on after" in run.log,
        lambda: receiver.attempts > attempts,
        lambda: run.metric("events_total"),
    ]
    produce(history := stream.more(12_000, {9000: "c1", 11_990: "c2"}))
    with run:
        run.until(lambda: run.metric("checkpoint_timestamp_seconds"))  # what comes after this is not history
    for _ in range(kills - 1):
        stolen = {chance.randrange(each_round): f"c{chance.randrange(100)}" for _ in range(8)}
        produce(stream.more(each_round, stolen, burst=chance.choice([None, chance.randrange(each_round)])))
        receiver.answers, attempts = [503] * chance.randrange(3), receiver.attempts
        with run:
            # A moment anywhere in a run would nearly always fall in its start-up.
            run.until(chance.choices(stages, weights=(1, 2, 4, 2))[0])
            time.sleep(chance.random() ** 3 * 0.5)
    produce(stream.more(4000))

    monitor, expected = unbroken(settings, history, stream.events[len(history) :])
    with run:
        run.reach(len(stream.events))
        assert run.stop() == 0
    assert len(expected) > kills
    assert outline(receiver.bodies) == outline(expected.values())
    assert {body["status"] for body in expected.values()} == {"resolved"}
    assert_paged_properly(receiver.bodies)
    outcome = Outcome(len(stream.events), len(expected), len(receiver.bodies) - len(set(map(repr, receiver.bodies))))
    assert_same_learning(saved_monitor(settings), monitor, stream.more(2000, {1000: "c9"}))
    return outcome
