"""The whole monitor against the same job done with other libraries, in processor time.

Kafka is noida-db, unless this is run under scripts/kafka-cluster.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from river import anomaly, preprocessing
from threadpoolctl import threadpool_limits

from benchmarks import command, live, methods, peers
from benchmarks.feeds import KafkaFeed
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.shapes import LATENCY, START, Shape, numbers, records
from benchmarks.speed import PAYMENTS, REPEATS, race, timed
from streamdetect import Monitor

QUIX_EVENTS = 300_000
WARM, CALLS = 150_000, 5000  # events, enough for each GaussianScorer's grace period; then those timed in each turn
QUIX = """
import collections, pickle, sys, tempfile, uuid
from quixstreams import Application
from quixstreams.state.rocksdb import RocksDBOptions
from river.anomaly import GaussianScorer
brokers, topic, events, kept = sys.argv[1:]
new = lambda: GaussianScorer(grace_period=2)  # the default is 100, which no card reaches
scorers = collections.defaultdict(new)

def is_anomalous(scorer, amount):
    score = scorer.score_one(None, amount)
    scorer.learn_one(None, amount)
    return score > 0.9999

def in_memory(event):
    return is_anomalous(scorers[event["card"]], event["amount"])

def in_state(event, state):
    scorer = state.get("scorer") or new()
    verdict = is_anomalous(scorer, event["amount"])
    state.set("scorer", scorer)
    return verdict

with tempfile.TemporaryDirectory() as folder:
    app = Application(
        brokers, consumer_group=uuid.uuid4().hex, auto_offset_reset="earliest", commit_interval=2, state_dir=folder,
        rocksdb_options=RocksDBOptions(dumps=pickle.dumps, loads=pickle.loads), use_changelog_topics=False,
    )
    stream = app.dataframe(app.topic(topic))
    stream = stream.apply(in_state, stateful=True) if kept == "saved" else stream.apply(in_memory)
    app.run(count=int(events), collect=False)
"""
QUIX_MODELS = ("saved", "in memory only")


def quix_through(python: str, models: str, feed: KafkaFeed, events: int) -> None:
    command.python("-c", QUIX, feed.topic.broker, feed.topic.name, str(events), models, interpreter=python)


def quix(python: str) -> Iterator[Figure]:
    """Both score each amount by its card, from a topic keyed by card."""
    config = PAYMENTS | {"watches": {"amount": PAYMENTS["watches"]["amount"]}}
    rivals = [partial(quix_through, python, models) for models in QUIX_MODELS]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ours, *theirs = live.costs("Kafka", folder, live.writes("Kafka", folder, QUIX_EVENTS), config, rivals)
    yield Figure("Kafka: events a second, streamdetect run", 1 / ours)
    for models, seconds in zip(QUIX_MODELS, theirs, strict=True):
        yield Figure(f"Quix Streams, models {models}: events a second", 1 / seconds)
        yield Figure(f"Quix Streams, models {models}: run against it", seconds / ours, floor=2, target=5)


def forest(python: str) -> Iterator[Figure]:
    """A new monitor is given the whole metric, so its first days are timed too."""
    values = peers.metric()
    times = START + 60.0 * np.arange(len(values))

    def score() -> None:
        monitor = Monitor.from_config({"time": "time", "watches": {"only": {"fields": ["value"], "method": "series"}}})
        for at in range(0, len(values), methods.BATCH):
            monitor.process({"time": times[at : at + methods.BATCH], "value": values[at : at + methods.BATCH]})

    def theirs() -> list[float]:
        found = methods.theirs(["series of one field"], [python], peers.WINDOW)
        return found.get("series of one field: krcf") or sys.exit(1)  # it has said what is missing

    score()  # loads the compiled code
    turns = [(len(values) / timed(score), max(theirs())) for _ in range(REPEATS)]
    ours, rival = np.median(turns, axis=0)
    yield Figure("series: events a second", ours)
    yield Figure("series: events a second, Random Cut Forest", rival)
    yield Figure("series: against Random Cut Forest", ours / rival, floor=10, target=50)


def river_script(fields: list[str]) -> Callable[[dict[str, Any]], tuple[float, float]]:
    """HalfSpaceTrees on the scaled fields, and a GaussianScorer on the first of them for each host."""
    scaler, trees = preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0)
    hosts = defaultdict(anomaly.GaussianScorer)

    def process(event: dict[str, Any]) -> tuple[float, float]:
        features, own, value = {name: event[name] for name in fields}, hosts[event["host"]], event[fields[0]]
        scaler.learn_one(features)
        scaled = scaler.transform_one(features)
        scores = trees.score_one(scaled), own.score_one(None, value)
        trees.learn_one(scaled)
        own.learn_one(None, value)
        return scores

    return process


def call_each(process: Callable[[Any], object], turns: Iterator[list[Any]]) -> None:
    for event in next(turns):
        process(event)


def one_dict(python: str) -> Iterator[Figure]:
    shapes = {"one number": Shape(), "8 numbers": Shape({"each": LATENCY, "all": {"fields": numbers(8)}}, fields=8)}
    for name, shape in shapes.items():
        events = records(shape._replace(events=WARM + REPEATS * CALLS).table())
        monitor, script = Monitor.from_config(shape.config), river_script(numbers(shape.fields))
        monitor.process(events[: WARM - 1])
        monitor.process(events[WARM - 1])  # loads the compiled code
        call_each(script, iter([events[:WARM]]))
        turns = [events[at : at + CALLS] for at in range(WARM, len(events), CALLS)]
        ours, rival = race(*(partial(call_each, process, iter(turns)) for process in (monitor.process, script)))
        yield Figure(f"one dict, {name}: µs, Monitor.process", ours / CALLS * 1e6)
        yield Figure(f"one dict, {name}: µs, River", rival / CALLS * 1e6)
        yield Figure(f"one dict, {name}: times River's time", ours / rival, 2.5, 1, lower_is_better=True)


# Each is given the interpreter that has the peers.
SUITES = {"quix": quix, "forest": forest, "one-dict": one_dict}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has quixstreams, river and krcf")
    chosen = parse_arguments(parser, SUITES)
    threadpool_limits(1)
    report(figure for name in chosen.suites for figure in SUITES[name](chosen.python))
