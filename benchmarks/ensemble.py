"""The default ensemble, from JSON Lines to incidents, against the same job done with River."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from scipy.signal import lfilter

from benchmarks import command
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.speed import race

EVENTS, RIVER_EVENTS, EVENTS_PER_WRITE, KEYS = 4_000_000, 200_000, 50_000, 1000
FIELDS = [f"x{number}" for number in range(8)]
CONFIG = {"watches": {"all": {"fields": FIELDS}, "each": {"fields": FIELDS[:1], "by": ["key"]}}}
RIVER = """
import collections, json, sys
from river import anomaly, preprocessing
scaler, trees = preprocessing.MinMaxScaler(), anomaly.QuantileFilter(anomaly.HalfSpaceTrees(seed=0), q=0.9999)
keys, alerts = collections.defaultdict(anomaly.GaussianScorer), 0
for line in open(sys.argv[1]):
    event = json.loads(line)
    own = keys[event.pop("key")]
    scaler.learn_one(event)
    scaled = scaler.transform_one(event)
    alerts += trees.classify(trees.score_one(scaled)) or own.score_one(None, event["x0"]) > 0.9999
    trees.learn_one(scaled)
    own.learn_one(None, event["x0"])
"""

# How much of each event carries over to the next. Where much does, the ensemble also judges steps, which costs more.
SUITES = {"independent": 0.0, "persistent": 0.95}


def write_events(path: Path, events: int, persistence: float) -> Path:
    """Eight related numbers and a key."""
    random, encoder = np.random.default_rng(0), msgspec.json.Encoder()
    with path.open("wb") as file:
        for start in range(0, events, EVENTS_PER_WRITE):
            noise = random.normal(size=(min(EVENTS_PER_WRITE, events - start), len(FIELDS)))
            values = (100 + lfilter([1], [1, -persistence], noise, axis=0) @ (np.eye(len(FIELDS)) + 0.4)).round(3)
            rows = zip(values.tolist(), random.integers(0, KEYS, len(values)).tolist(), strict=True)
            file.write(encoder.encode_lines([dict(zip(FIELDS, row, strict=True), key=f"k{key}") for row, key in rows]))
    return path


def against_river(name: str, folder: Path) -> Iterator[Figure]:
    """River gets fewer events, so that each runs for about as long and start-up weighs on both alike."""
    few = write_events(folder / "few.jsonl", RIVER_EVENTS, SUITES[name])
    command.scan(few, CONFIG)  # fills the cache of compiled code
    many = write_events(folder / "many.jsonl", EVENTS, SUITES[name])
    ours, rival = race(partial(command.scan, many, CONFIG), partial(command.python, "-c", RIVER, few))
    yield Figure(f"{name}: events a second, streamdetect scan", EVENTS / ours)
    yield Figure(f"{name}: events a second, River script", RIVER_EVENTS / rival)
    yield Figure(f"{name}: scan against the script", EVENTS / ours * rival / RIVER_EVENTS, floor=20, target=30)


if __name__ == "__main__":
    chosen = parse_arguments(argparse.ArgumentParser(description=__doc__), SUITES).suites
    with tempfile.TemporaryDirectory() as scratch:
        report(figure for name in chosen for figure in against_river(name, Path(scratch)))
