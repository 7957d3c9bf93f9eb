"""The sequence and graph encoders of `embedding`, with their defaults, beside the methods nearest to them."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks import graphs, peers, subsequences
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.methods import BATCH, WITHOUT_PEER
from benchmarks.scorecard import files, scan
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer

ENCODERS = {name: {"method": "embedding", "params": {"encoder": name}} for name in ("convolution", "recurrent")}
GRAPH = {"method": "embedding", "params": {"encoder": "graph"}}
WARM_UP = 2000  # rows of a server, which are unlabelled
YOUNG, TIMED = 100_000, 400_000  # events; a young detector refits far more often than it later will


def ucr(data: Path) -> Iterator[Figure]:
    for name, watch in (ENCODERS | {"subsequence": {"method": "subsequence"}}).items():
        yield from subsequences.discords(data, watch, name)


def servers(data: Path) -> Iterator[Figure]:
    """`subsequence` takes one field, so it gets a watch for each, and an event scores the highest."""
    tables = [pd.read_csv(path) for path in files(data / "servers")]
    for name in (*ENCODERS, "subsequence", "ensemble"):
        figures = []
        for table in tables:
            events, labels = table.drop(columns="label"), table["label"][WARM_UP:]
            groups = [[field] for field in events] if name == "subsequence" else [list(events)]
            watch = ENCODERS.get(name, {"method": name})
            watches = {f"w{number}": watch | {"fields": fields} for number, fields in enumerate(groups)}
            scores = scan(events, {"watches": watches}).scores[WARM_UP:]
            figures.append((roc_auc_score(labels, scores), average_precision_score(labels, scores)))
        area, precision = np.mean(figures, axis=0)
        yield Figure(f"servers, {name}: mean ROC-AUC", area)
        yield Figure(f"servers, {name}: mean average precision", precision)


def amlsim(data: Path) -> Iterator[Figure]:
    return graphs.named_accounts(data, {"graph encoder": GRAPH, "dense_subgraph": {"method": "dense_subgraph"}})


def speed(_data: Path) -> Iterator[Figure]:
    """Learning included, in processor time."""
    table = peers.rows(8)
    events = Observations.of(table[np.random.default_rng(0).integers(len(table), size=YOUNG + TIMED)])
    for name in ("dense", *ENCODERS):
        scorer = Scorer(catalogue.build("embedding", Layout(8), {"encoder": name}))
        scorer.score(events.take(slice(YOUNG)))
        began = time.process_time()
        for start in range(YOUNG, events.size, BATCH):
            scorer.score(events.take(slice(start, start + BATCH)))
        yield Figure(f"{name}, 8 fields: events a second", TIMED / (time.process_time() - began), floor=WITHOUT_PEER)
    yield Figure("graph: edges a second", graphs.edges_per_second(**GRAPH), floor=WITHOUT_PEER)


SUITES = {"ucr": ucr, "servers": servers, "amlsim": amlsim, "speed": speed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that docs/benchmarks.md describes")
    options = parse_arguments(parser, SUITES)
    threadpool_limits(1)
    report(figure for name in options.suites for figure in SUITES[name](options.data))
