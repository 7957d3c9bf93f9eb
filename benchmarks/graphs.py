"""The graph methods: the laundering accounts they name on simulated transfers, and their speed on edges."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.edges import edges
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.methods import BATCH, ONE_THREAD, WITHOUT_PEER
from benchmarks.scorecard import files, scan
from streamdetect.arrays import scrambled
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer

METHODS = ("dense_subgraph", "subgraph")
WINDOW = {"window": "7d", "step": "1d"}
BUDGET = "1/day"
PUBLISHED = 2_000_000  # edges a second, of rcf3's MStream when the targets were set


def accounts(options: argparse.Namespace) -> Iterator[Figure]:
    return named_accounts(options.data, {method: {"method": method} for method in METHODS})


def named_accounts(data: Path, watches: dict[str, dict[str, Any]]) -> Iterator[Figure]:
    """Among the accounts that incidents name, and among as many top scorers as there are laundering accounts."""
    nodes, transfers = (pd.read_csv(files(data / "amlsim", f"{name}.csv.gz")[0]) for name in ("nodes", "transactions"))
    laundering = set(nodes["nodeid"][nodes["label"] == 1].astype(str))
    ends = transfers[["sourceNodeId", "targetNodeId"]].astype(str).set_axis(["source", "target"], axis=1)
    events = ends.assign(time=1_700_006_400 + 86_400 * transfers["time"])
    each_end = pd.DataFrame({"time": events["time"].repeat(2).to_numpy(), "account": ends.to_numpy().ravel()})
    runs = {name: (events, watch | {"categories": ["source", "target"]}) for name, watch in watches.items()}
    runs["count per account"] = each_end, {"fields": ["count()"], "by": ["account"], "direction": "up"}

    def precision_at_the_top(scores: pd.Series) -> float:
        return scores.nlargest(len(laundering)).index.isin(laundering).mean()

    yield Figure("amlsim: share of accounts that launder", len(laundering) / len(nodes))
    yield Figure(
        "amlsim, the busiest accounts in hindsight: precision", precision_at_the_top(ends.stack().value_counts())
    )
    for name, (table, watch) in runs.items():
        found = scan(table, {"time": "time", "budget": BUDGET, "watches": {"w": watch | WINDOW}})
        named = {
            account
            for incident in found.incidents
            for account in incident["evidence"].get("members") or incident["entity"].values()
        }
        scores = pd.Series(found.scores.repeat(len(each_end) // len(table)), each_end["account"])
        yield Figure(f"amlsim, {name}: accounts named", len(named))
        yield Figure(f"amlsim, {name}: precision", len(named & laundering) / max(len(named), 1))
        yield Figure(f"amlsim, {name}: recall", len(named & laundering) / len(laundering))
        yield Figure(
            f"amlsim, {name}: precision of the top scorers", precision_at_the_top(scores.groupby(level=0).max())
        )


def edges_per_second(method: str, params: dict[str, Any] | None = None) -> float:
    """With the peer's ticks as windows, learning included."""
    ends, ticks = edges()
    layout = Layout(0, 2, window=60.0, step=60.0, local_time=np.asarray, follows=True)
    scorer = Scorer(catalogue.build(method, layout, params or {}))
    events = Observations.of(np.zeros((len(ends), 0)), codes=scrambled(ends))._replace(time=60.0 * ticks)
    young = len(ends) // 4  # loads the compiled code, and a young detector refits far more often than it later will
    scorer.score(events.take(slice(young)))
    began = time.process_time()
    for start in range(young, len(ends), BATCH):
        scorer.score(events.take(slice(start, start + BATCH)))
    return (len(ends) - young) / (time.process_time() - began)


def speed(options: argparse.Namespace) -> Iterator[Figure]:
    bursts, shapes = map(edges_per_second, METHODS)
    yield Figure("subgraph: edges a second", shapes, floor=WITHOUT_PEER)
    command = [options.python, "-m", "benchmarks.edges"]
    peer = subprocess.run(command, capture_output=True, env=os.environ | ONE_THREAD)
    if peer.returncode:
        print("rcf3 did not run, so its recorded speed stands in. See --python.", file=sys.stderr)
        yield Figure("dense_subgraph: edges a second", bursts, floor=PUBLISHED, target=2 * PUBLISHED)
    else:
        yield Figure("dense_subgraph: edges a second", bursts)
        yield Figure("rcf3 MStream: edges a second", rival := json.loads(peer.stdout))
        yield Figure("dense_subgraph: against MStream", bursts / rival, floor=1, target=2)


SUITES = {"accounts": accounts, "speed": speed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has rcf3")
    options = parse_arguments(parser, SUITES)
    report(figure for name in options.suites for figure in SUITES[name](options))
