"""Every interface and every method, on streams of many shapes, in microseconds of processor time for each event."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import command, live
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.shapes import SHAPES, Shape, Table, numbers, records, write
from benchmarks.speed import timed
from streamdetect import Detector, Monitor, RiverDetector
from streamdetect.detectors import catalogue

FEW = 1000  # events: a scan of these is nearly all start-up
WARM, BATCH, SECONDS = 8192, 4096, 0.2  # for calls from Python
PLAIN = Shape()


def scan(folder: Path, name: str, shape: Shape, file: str = "events.jsonl", *options: str | Path) -> Iterator[Figure]:
    few = write(shape._replace(events=FEW).table(), folder / f"few-{file}")
    whole = write(shape.table(), folder / file)
    _, start_up, seconds = (timed(partial(command.scan, each, shape.config, *options)) for each in (few, few, whole))
    yield Figure(f"scan, {name}: seconds for {FEW:,} events", start_up)
    yield Figure(f"scan, {name}", (seconds - start_up) / (shape.events - FEW) * 1e6)
    if file == "events.jsonl" and not options:
        with whole.open() as lines:
            loop = timed(lambda: all(map(json.loads, islice(lines, shape.events // 5))))
        yield Figure(f"scan, {name}: json.loads alone", loop / (shape.events // 5) * 1e6)


def shapes(folder: Path) -> Iterator[Figure]:
    for name, shape in SHAPES.items():
        yield from scan(folder, name, shape)


def files(folder: Path) -> Iterator[Figure]:
    yield from scan(folder, "CSV", PLAIN, "events.csv")
    yield from scan(folder, "CSV of 200 fields", SHAPES["200 fields"], "events.csv")
    yield from scan(folder, "gzip", PLAIN, "events.jsonl.gz")
    yield from scan(folder, "--scores", PLAIN, "events.jsonl", "--scores", folder / "scores.csv")
    yield from scan(folder, "--report", PLAIN, "events.jsonl", "--report", folder / "report.html")


def servers(folder: Path) -> Iterator[Figure]:
    shape = PLAIN._replace(events=500_000)
    table = shape.table()
    for kind in ("Kafka", "Redis"):
        packed = [live.FEEDS[kind].pack(records(table, at, at + FEW), "host") for at in range(0, shape.events, FEW)]
        ours, bare = live.costs(kind, folder, packed, shape.config)
        yield Figure(f"run, {kind}", ours * 1e6)
        yield Figure(f"run, {kind}: reading alone", bare * 1e6)


def cost(call: Callable[[Any], object], batches: Sequence[Any], size: int = 1) -> float:
    """Of as many batches as fit in the time allowed. The first, which may load compiled code, is not timed."""
    call(batches[0])
    began, done = time.process_time(), 0
    while done < len(batches) - 1 and time.process_time() - began < SECONDS:
        call(batches[done := done + 1])
    return (time.process_time() - began) / (done * size) * 1e6


def columns(table: Table, size: int = BATCH) -> list[Table]:
    starts = range(WARM, len(table["time"]) - size, size)[:1000]
    return [{name: column[at : at + size] for name, column in table.items()} for at in starts]


def warmed(monitor: Monitor, table: Table) -> Monitor:
    monitor.process({name: column[:WARM] for name, column in table.items()})
    return monitor


def river_cost(detector: RiverDetector, table: Table, features: list[str]) -> float:
    """`score_one`, then `learn_one`."""
    events = records({name: table[name] for name in features}, 0, 3000)
    for event in events[:300]:
        detector.learn_one(event)
    return cost(lambda event: (detector.score_one(event), detector.learn_one(event)), events[300:])


def calls(folder: Path) -> Iterator[Figure]:
    table = PLAIN.table()
    for size in (1, 100, BATCH):
        lists = [records(batch) for batch in columns(table, size)[: 200_000 // size]]
        for name, batches in (("lists", lists), ("columns", columns(table, size))):
            monitor = warmed(Monitor.from_config(PLAIN.config), table)
            yield Figure(f"Monitor, {name} of {size:,}", cost(monitor.process, batches, size))
        stream = partial(lambda on, batch: on.score_and_learn(batch["v0"], entities=batch["host"]), Detector())
        stream({name: column[:WARM] for name, column in table.items()})
        yield Figure(f"Detector, arrays of {size:,}", cost(stream, columns(table, size), size))
    yield Figure("RiverDetector", river_cost(RiverDetector(by="host"), table, ["host", "v0"]))


def watch_for(method: str) -> dict[str, Any]:
    """Four numbers if the method takes them, and otherwise the least that it needs."""
    takes = catalogue.find(method).takes
    names = ["path", "host"][: takes.categories[0] or min(takes.categories[1], 0 if takes.numbers[1] else 2)]
    fields = numbers(min(4, takes.numbers[1]) if takes.numbers[0] or not names else 0)
    watch = {"method": method, "fields": fields, "categories": names, "context": ["v4"] * (takes.context[1] > 0)}
    return watch | {"by": ["status"] * takes.needs_entity} | ({"window": "5m"} if takes.own_window else {})


def methods(folder: Path) -> Iterator[Figure]:
    table = Shape(events=200_000, fields=5).table()
    table["id"] = np.arange(len(table["time"]))
    for method in catalogue.names():
        watch, takes, is_taught = watch_for(method), catalogue.find(method).takes, method in catalogue.LEARN_FROM_LABELS
        labels = {"id": "id", "labels": {"wait": "1m"}} if is_taught else {}
        monitor = Monitor.from_config({"time": "time", "watches": {"only": watch}} | labels)
        if is_taught:
            odd = np.flatnonzero(table["v0"] > 100)
            monitor.label(odd, at=table["time"][odd] + 10)
        yield Figure(f"{method}: columns", cost(warmed(monitor, table).process, columns(table)[:-1], BATCH))
        yield Figure(f"{method}: one dict", cost(monitor.process, records(table, monitor.events, monitor.events + FEW)))
        if not (is_taught or takes.needs_time or takes.own_window or watch["context"]):  # which River cannot give
            detector = RiverDetector(method, by=next(iter(watch["by"]), None))
            features = watch["fields"] + watch["categories"] + watch["by"]
            yield Figure(f"{method}: River", river_cost(detector, table, features))


SUITES = {"shapes": shapes, "files": files, "servers": servers, "calls": calls, "methods": methods}


if __name__ == "__main__":
    chosen = parse_arguments(argparse.ArgumentParser(description=__doc__), SUITES).suites
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        report(figure for name in chosen for figure in SUITES[name](Path(scratch)))
