"""The graph methods: the laundering accounts they name on simulated transfers, rings among hubs, and their speed."""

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
SEEDS = range(20, 26)
# The exponents of Zipf's law for sources and for targets.
SKEWS = {
    "no hubs": (0.0, 0.0),
    "hubs at both ends": (1.0, 1.0),
    "hubs that receive": (0.0, 1.0),
    "one great hub": (0.0, 1.4),
}
# How often a ring goes round, and the events from one of its edges to the next.
PACES = {"once": (1, 20), "six times in about an hour": (6, 5), "three times over days": (3, 700)}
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


def hubs(_options: argparse.Namespace) -> Iterator[Figure]:
    """`subgraph` on 4,000 random edges a day among 5,000 parties: four clean weeks, and two with three rings."""
    watch = {"method": "subgraph", "categories": ["source", "target"], "window": "1d", "step": "1h"}
    config = {"time": "time", "budget": "1/week", "watches": {"w": watch}}
    for name, skews in SKEWS.items():
        spent = [len(scan(_zipf_edges(seed, 28, skews), config).incidents) / 4 for seed in SEEDS]
        yield Figure(f"{name}: share of the budget spent", float(np.mean(spent)))
        yield Figure(f"{name}: the same in the worst run", max(spent))
        for pace, (rounds, gap) in PACES.items():
            found = 0
            for seed in SEEDS:
                events, rings = _zipf_edges(seed, 14, skews), []
                for number, size in enumerate((4, 6, 8)):
                    rings.append(ring := 6000 + 10 * number + np.arange(size))
                    rows = 20_000 + 8001 * number + gap * np.arange(size * rounds)
                    events.loc[rows, ["source", "target"]] = np.tile(np.c_[ring, np.roll(ring, -1)], (rounds, 1))
                named = [set(map(int, each["evidence"]["members"])) for each in scan(events, config).incidents]
                found += sum(any(members >= set(ring) for members in named) for ring in rings)
            yield Figure(f"{name}: rings found of {3 * len(SEEDS)}, {pace}", found)


def _zipf_edges(seed: int, days: int, skews: tuple[float, float]) -> pd.DataFrame:
    random, size = np.random.default_rng(seed), 4000 * days
    events = {"time": 1_700_006_400 + np.sort(random.uniform(0, days * 86_400, size))}
    for end, skew in zip(("source", "target"), skews, strict=True):
        shares = np.arange(1, 5001) ** -skew
        events[end] = random.choice(5000, size, p=shares / shares.sum())
    return pd.DataFrame(events)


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


SUITES = {"accounts": accounts, "hubs": hubs, "speed": speed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has rcf3")
    options = parse_arguments(parser, SUITES)
    report(figure for name in options.suites for figure in SUITES[name](options))
