"""The network presets on real captures, with no config: attacks found, pages a day, and speed."""

import argparse
import gzip
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import command
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.methods import BATCH
from benchmarks.scorecard import files
from benchmarks.speed import race, timed
from streamdetect.cli.proposal import propose
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from streamdetect.events import read_file
from streamdetect.monitor import Monitor

# Each attack is the words that one incident must hold to have found it. They come from the captures' labels and notes.
CAPTURES = {
    "zeek/beacon.conn.log.gz": [("73.54.23.243", "64.225.56.201")],
    "zeek/nmap.conn.log.gz": [("172.16.1.11",)],
    "zeek/workstation.conn.log.gz": [],
    "zeek/office.dns.log.gz": [("10.47.9.99", "pirate.sea"), ("10.47.9.98",)],
    "formats/zeek_tsv_njrat.conn.log": [("192.168.1.115", "1177")],
    "iot23/capture-20-1.csv.gz": [("192.168.100.103", "66.85.157.90")],
    "iot23/capture-34-1.csv.gz": [
        ("192.168.1.195", other)
        for other in ("185.244.25.235", "123.59.209.185", "71.61.66.148", "74.91.117.248", "66.67.61.168", "1.1.1.1")
    ],
    "formats/iot23_44-1.pipe.csv": [("192.168.1.199", "46.101.251.172"), ("192.168.1.199", "86.136.151.56")],
}
WORKSTATION = "147.32.83.234"
SPLIT_LOOP = "import sys\nfor line in open(sys.argv[1]): line.split('\\t')"


def captures(data: Path, folder: Path) -> Iterator[Figure]:
    for name, attacks in CAPTURES.items():
        [path] = files(data, name)
        days, title = _days(path, folder), path.name.removesuffix(".gz")
        for order, options in {"": [], ", as written": ["--keep-order"]}.items():
            command.python("-m", "streamdetect", "scan", path, "--incidents", folder / "incidents.jsonl", *options)
            incidents = list(map(json.loads, (folder / "incidents.jsonl").read_text().splitlines()))
            loud = [each for each in incidents if each["severity"] != "info"]
            pages = sum(not each["group"] and not each["storm"] for each in loud)
            found = sum(any(_names(each, words) for each in loud) for words in attacks)
            yield Figure(f"{title}{order}: found of {len(attacks)}", found, target=len(attacks))
            yield Figure(f"{title}{order}: pages", pages)
            yield Figure(f"{title}{order}: pages a day", pages / days)


def _names(incident: dict[str, Any], words: tuple[str, ...]) -> bool:
    return set(words) <= set(incident["entity"].values())


def _days(path: Path, folder: Path) -> float:
    (config := folder / "monitor.yaml").write_text(propose(path, path.name).text())
    times = np.concatenate([batch.time for batch, _ in read_file(path, Monitor.from_config(config).decoder)])
    return float(np.nanmax(times) - np.nanmin(times)) / 86_400


def speed(data: Path, folder: Path) -> Iterator[Figure]:
    """Two million lines each, made of copies of a capture. The times include start-up."""
    path, config = folder / "conn.log", folder / "monitor.yaml"
    for name, (capture, copy_of, copies) in TIMED.items():
        lines = gzip.decompress(files(data, capture)[0].read_bytes()).decode().splitlines(keepends=True)
        header, rows = lines[:8], [line for line in lines if not line.startswith("#")]
        with path.open("w") as file:
            file.writelines(chain(header, copy_of(rows, copies)))
        config.write_text(propose(path, path.name).text())
        scan, events = partial(command.python, "-m", "streamdetect", "scan", path, "-c", config), copies * len(rows)
        *ours, rival = race(scan, partial(scan, "--keep-order"), partial(command.python, "-c", SPLIT_LOOP, path))
        for order, seconds in zip(("sorted first", "as written"), ours, strict=True):
            yield Figure(f"{name}, {order}: events a second", events / seconds, floor=300_000)
            yield Figure(f"{name}, {order}: against splitting lines", rival / seconds)


def _one_after_another(rows: list[str], copies: int) -> Iterator[str]:
    cells = [row.split("\t", 2) for row in rows]
    for copy in range(copies):
        yield from (f"{node}\t{float(ts) + copy * 3 * 86_400:.6f}\t{rest}" for node, ts, rest in cells)


def _side_by_side(rows: list[str], copies: int) -> Iterator[str]:
    for row in rows:
        yield from (row.replace(WORKSTATION, f"10.1.{copy // 250}.{copy % 250}") for copy in range(copies))


def beacon(data: Path, folder: Path) -> Iterator[Figure]:
    """The detector alone, on random arrivals from 10,000 entities."""
    random, layout = np.random.default_rng(0), Layout(1, 1, per_entity=True, local_time=np.asarray)
    scorer, batches = Scorer(catalogue.build("beacon", layout, {})), []
    for start in range(0, 500 * BATCH, BATCH):
        entity = random.integers(10_000, size=BATCH, dtype=np.int32)
        observations = Observations.of(random.lognormal(7, 1, (BATCH, 1)), codes=entity[:, None].astype(np.uint64) + 1)
        batches.append(observations._replace(entity=entity, time=(start + np.arange(BATCH)) / 100))
    scorer.reserve(10_000, 0)
    scorer.score(batches.pop(0))
    yield Figure("beacon: events a second", len(batches) * BATCH / timed(lambda: list(map(scorer.score, batches))), 1e5)


TIMED = {
    "a server": ("zeek/beacon.conn.log.gz", _one_after_another, 20),
    "an office": ("zeek/workstation.conn.log.gz", _side_by_side, 400),
}
SUITES = {"captures": captures, "speed": speed, "beacon": beacon}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of captures")
    chosen = parse_arguments(parser, SUITES)
    with tempfile.TemporaryDirectory() as scratch:
        report(figure for name in chosen.suites for figure in SUITES[name](chosen.data, Path(scratch)))
