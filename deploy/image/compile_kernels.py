"""Compile kernels ahead of a first start, by running every method, or those named, on made-up events."""

import sys
from typing import Any

import msgspec
import numpy as np

from streamdetect import Monitor
from streamdetect.detectors import catalogue
from streamdetect.monitor.traces import Traces

EVENTS = 4000
AGGREGATES = ["count()", "distinct(a)", "sum(x)", "mean(x)", "min(x)", "max(x)", "p95(x)", "cv(gap)"]
AUTOMATIC: list[dict[str, Any]] = [
    {"fields": ["x"]},
    {"fields": ["x"], "by": ["key"], "peers": ["b"], "where": "y > 0", "max_entities": 15},
    {"fields": ["x"], "by": ["key"], "peers": ["b"], "against": "peers"},
    {"fields": ["gap", "counter_rate(ts)"], "by": ["key"]},
    {"fields": AGGREGATES, "window": "10m", "by": ["key"]},
    {"fields": AGGREGATES, "window": "10m", "step": "5m"},
]


def watch_for(method: str) -> dict[str, Any]:
    takes = catalogue.find(method).takes
    inputs = {
        "fields": ["x", "y"][: takes.numbers[1]],
        "context": ["z"][: takes.context[1]],
        "categories": ["a", "b"][: takes.categories[1]],
        "window": "1h" if takes.own_window else None,
    }
    return {"method": method, "by": ["key"]} | {key: value for key, value in inputs.items() if value}


def made_up() -> list[dict[str, Any]]:
    """With anomalies near the end, since explaining an incident has kernels of its own."""
    random = np.random.default_rng(0)
    numbers, names = random.normal(10, 0.1, (EVENTS, 3)).tolist(), random.integers(20, size=(EVENTS, 3)).tolist()
    events = [
        {"ts": 1_700_000_000 + 60 * row, "id": row, "x": x, "y": y, "z": z, "key": f"k{key}", "a": f"a{a}", "b": b % 3}
        for row, ((x, y, z), (key, a, b)) in enumerate(zip(numbers, names, strict=True))
    ]
    for event in events[-300:-240]:
        event |= {"x": 80.0, "a": "new", "key": "k0"}
    return events


def exercise(watch: dict[str, Any], events: list[dict[str, Any]]) -> None:
    labelled = watch.get("method") in catalogue.LEARN_FROM_LABELS
    config = {"time": "ts", "watches": {"w": watch}} | ({"id": "id", "labels": {"wait": "1h"}} if labelled else {})
    monitor = Monitor.from_config(config)
    traces = Traces(monitor)
    for start in range(0, len(events), 50):
        lines = msgspec.json.Encoder().encode_lines(events[start : start + 50])
        traces.note(monitor.process(monitor.decoder.lines(lines)).changes)
        if labelled:
            monitor.label([start, start + 1], [True, False])
    Monitor.from_config(config, monitor.save()).finish()


def main(methods: list[str]) -> None:
    events = made_up()
    for watch in [*AUTOMATIC, *map(watch_for, methods or catalogue.names())]:
        print("compiling", watch, flush=True)
        exercise(watch, events)


if __name__ == "__main__":
    main(sys.argv[1:])
