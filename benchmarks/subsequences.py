"""`subsequence` on the UCR archive's signals, with its defaults for all of them, and its speed beside STUMPY's."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import methods, peers
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.scorecard import files, scan
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer

STUMPY = 12_800  # events a second, as measured on one thread of an AMD EPYC; used where it is not installed


def ucr(options: argparse.Namespace) -> Iterator[Figure]:
    return discords(options.data, {"method": "subsequence"}, "subsequence", floor=1)


def discords(data: Path, watch: dict[str, Any], title: str, floor: int | None = None) -> Iterator[Figure]:
    """Incidents are ranked by score, and one is right if the span that it names overlaps the labelled one."""
    for path in files(data, "ucr/*.csv.gz"):
        table, name = pd.read_csv(path), f"ucr {path.name.split('_')[0]}, {title}"
        labelled = np.flatnonzero(table["label"])
        found = scan(table[["value"]], {"watches": {"shape": watch | {"fields": ["value"]}}})
        incidents = sorted(found.incidents, key=lambda incident: -incident["score"])
        spans = [incident["evidence"].get("span") for incident in incidents]
        right = [bool(span) and span["start"] <= labelled[-1] and span["end"] >= labelled[0] for span in spans]
        rank = right.index(True) + 1 if any(right) else np.inf
        yield Figure(f"{name}: rank of the labelled span", rank, floor, lower_is_better=True)
        yield Figure(f"{name}: incidents elsewhere", right.count(False))


def speed(options: argparse.Namespace) -> Iterator[Figure]:
    params = {"length": peers.SUBSEQUENCE, "history": peers.WINDOW}
    scorer, signal = Scorer(catalogue.build("subsequence", Layout(1), params)), peers.rows(8)[:, :1]
    scorer.score(Observations.of(signal))  # loads the compiled code, and fills the history
    ours = peers.events_per_second(lambda batch: scorer.score(Observations.of(batch)), signal, methods.BATCH)
    measured = methods.theirs(["subsequence"], options.python, peers.WINDOW).get("subsequence: STUMPY")
    if not measured:
        print("Using STUMPY's recorded speed instead.", file=sys.stderr)
    rival = max(measured or [STUMPY])
    yield Figure("speed: events a second", ours)
    yield Figure(f"speed: events a second, STUMPY ({'measured' if measured else 'recorded'})", rival)
    yield Figure("speed: against STUMPY", ours / rival, floor=1, target=2)


SUITES = {"ucr": ucr, "speed": speed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--python", action="append", default=[], help="an interpreter that has STUMPY")
    chosen = parse_arguments(parser, SUITES)
    threadpool_limits(1)
    report(figure for name in chosen.suites for figure in SUITES[name](chosen))
