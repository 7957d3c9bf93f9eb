"""Accuracy on labelled public data, through the command line alone.

Labels are removed before streamdetect sees a file. An unscored event ranks lowest.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import command, faults, nab
from benchmarks.figures import Figure, parse_arguments, report
from streamdetect.arrays import Array

ATTACK_KINDS = 10
MONDAY = 1_767_571_200
SMD_METRICS = 38  # its servers report every minute, and ASD's every five


class Scan(NamedTuple):
    scores: Array
    incidents: list[dict[str, Any]]


def scan(events: pd.DataFrame, config: dict[str, Any] | None) -> Scan:
    with tempfile.TemporaryDirectory() as folder:
        source, scores, incidents = (Path(folder, name) for name in ("events.csv", "scores.csv", "incidents.jsonl"))
        events.to_csv(source, index=False)
        command.scan(source, config, "--scores", scores, "--incidents", incidents)
        column = pd.read_csv(scores, usecols=["score"], skip_blank_lines=False)["score"]
        if len(column) != len(events):
            raise SystemExit(f"{len(events)} events gave {len(column)} rows of scores")
        return Scan(column.fillna(-1).to_numpy(float), list(map(json.loads, incidents.read_text().splitlines())))


def files(folder: Path, pattern: str = "*.csv.gz") -> list[Path]:
    if found := sorted(folder.rglob(pattern)):
        return found
    raise SystemExit(f"There is no {pattern} in {folder}. docs/benchmarks.md says how to lay out the data.")


def each_file(folder: Path, measure: Callable[[pd.DataFrame], Any]) -> list[Any]:
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda file: measure(pd.read_csv(file)), files(folder)))


class Metric(NamedTuple):
    """One labelled series, with its scores and the rows at which incidents opened."""

    labels: Array
    seconds: Array
    scores: Array
    opened: Array


def metrics(folder: Path, **watch: Any) -> list[Metric]:
    def measure(table: pd.DataFrame) -> Metric:
        config = {"time": "timestamp", "watches": {"w": {"fields": ["value"], **watch}}}
        found = scan(table[["timestamp", "value"]].assign(host="one"), config)
        times = pd.to_datetime(table["timestamp"], utc=True).cummax()
        opened = [times.searchsorted(pd.to_datetime(incident["opened"], utc=True)) for incident in found.incidents]
        seconds = (times - times.iloc[0]).dt.total_seconds().to_numpy()
        return Metric(table["label"].to_numpy(), seconds, found.scores, np.array(opened, int))

    return each_file(folder, measure)


def standard_scores(folder: Path, floor: float, target: float) -> Iterator[Figure]:
    labels, _, scores, opened = zip(*metrics(folder), strict=True)
    windows = list(map(nab.Labels, labels))
    yield Figure(f"{folder.name}: standard score as shipped", nab.standard_score(windows, opened), floor, target)
    yield Figure(f"{folder.name}: standard score at the best threshold", nab.at_best_threshold(windows, scores))


def paging(folder: Path, shipped: tuple[float, float], at_best: tuple[float, float]) -> Iterator[Figure]:
    """Each pair is a floor and a target."""
    labels, seconds, scores, opened = zip(*metrics(folder), strict=True)
    labelled = list(map(faults.Faults, labels, seconds))
    pages = faults.judge(labelled, opened)
    yield Figure(f"{folder.name}: F1 as shipped", pages.f1, *shipped)
    yield Figure(f"{folder.name}: share of faults found", pages.recall)
    yield Figure(f"{folder.name}: false pages a week", pages.false_per_week)
    yield Figure(f"{folder.name}: F1 at the best threshold", faults.at_best_threshold(labelled, scores), *at_best)


def by_host(data: Path) -> Iterator[Figure]:
    """The same series under `by`, where `auto` must tell that they are metrics."""
    for name, method in product(("web", "kpi"), ("auto", "baseline")):
        labels, seconds, _, opened = zip(*metrics(data / name, by=["host"], method=method), strict=True)
        pages = faults.judge(list(map(faults.Faults, labels, seconds)), opened)
        yield Figure(f"{name} by host, {method}: F1 as shipped", pages.f1)


def many_fields(folder: Path, warm_up: int) -> Array:
    """The mean ROC-AUC and the mean average precision."""

    def measure(table: pd.DataFrame) -> tuple[float, float]:
        events, labels = table.drop(columns="label"), table["label"][warm_up:]
        scores = scan(events, {"watches": {"w": {"fields": list(events)}}}).scores[warm_up:]
        return roc_auc_score(labels, scores), average_precision_score(labels, scores)

    return np.mean(each_file(folder, measure), axis=0)


def tables(data: Path) -> Iterator[Figure]:
    area, precision = many_fields(data / "tables", warm_up=1000)
    yield Figure("tables: mean ROC-AUC", area, floor=0.81, target=0.85)
    yield Figure("tables: mean average precision", precision, floor=0.335, target=0.39)


def servers(data: Path) -> Iterator[Figure]:
    area, precision = many_fields(data / "servers", warm_up=2000)
    yield Figure("servers: mean ROC-AUC", area, floor=0.82, target=0.87)
    yield Figure("servers: mean average precision", precision, floor=0.42, target=0.50)


def held_out(data: Path) -> Iterator[Figure]:
    """`series` on the servers, which it was not tuned on, beside the error from the median of five values."""

    def read(table: pd.DataFrame) -> tuple[pd.DataFrame, Array, faults.Faults]:
        values = table.drop(columns="label")
        seconds = np.arange(len(table)) * (60 if len(values.columns) == SMD_METRICS else 300)
        return values, MONDAY + seconds, faults.Faults(table["label"].to_numpy(), seconds)

    tables, times, labelled = zip(*each_file(data / "servers", read), strict=True)
    layouts = {
        "one watch": lambda fields: {"w": {"fields": fields, "method": "series"}},
        "the default": lambda fields: {"w": {"fields": fields}},
        "the default by host": lambda fields: {"w": {"fields": fields, "by": ["host"]}},
        "a watch for each metric": lambda fields: {field: {"fields": [field]} for field in fields},
    }
    config = {"time": "time", "group": {"by": []}}
    for name, watches in layouts.items():
        scans = [
            scan(values.assign(time=time, host="one"), config | {"watches": watches(list(values))})
            for values, time in zip(tables, times, strict=True)
        ]
        opened = [np.array([each["position"] for each in found.incidents if not each["group"]], int) for found in scans]
        pages, at_best = faults.judge(labelled, opened), faults.at_best_threshold(labelled, [s.scores for s in scans])
        yield Figure(f"held out, {name}: F1 as shipped", pages.f1)
        yield Figure(f"held out, {name}: false pages a week", pages.false_per_week)
        yield Figure(f"held out, {name}: F1 at the best threshold", at_best)
    yield Figure("held out, the error from a median", faults.at_best_threshold(labelled, list(map(_simple, tables))))


def _simple(values: pd.DataFrame) -> Array:
    """Each row's largest error from the median of the last five values, over the RMS of its metric's earlier errors."""
    error = (values - values.rolling(5).median().shift()).abs()
    ratio = error / (error**2).expanding().mean().shift() ** 0.5
    return ratio.replace(np.inf, np.nan).max(axis=1).fillna(0).to_numpy()


def fraud(data: Path) -> Iterator[Figure]:
    table = pd.concat(map(pd.read_csv, files(data / "handbook")), ignore_index=True)
    watch = {"fields": ["TX_AMOUNT"], "method": "baseline", "direction": "up"}
    config = {"time": "TX_DATETIME", "watches": {"customer": watch | {"by": ["CUSTOMER_ID"]}, "everyone": watch}}
    events = table[["TX_DATETIME", "CUSTOMER_ID", "TX_AMOUNT"]]
    # Scenario 2 changes nothing but the label.
    visible = (table["TX_FRAUD_SCENARIO"] != 2) & (table["TX_TIME_DAYS"] >= 30)
    precision, guessed = (
        average_precision_score(table["label"][visible], scan(events, each).scores[visible]) for each in (config, None)
    )
    yield Figure("fraud: average precision", precision, floor=0.89, target=0.93)
    yield Figure("fraud: the same with no config", guessed)


def network(data: Path) -> Iterator[Figure]:
    table = pd.read_csv(files(data, "darpa.csv.gz")[0], dtype={"src": str, "dst": str})
    watches = {
        f"{'-'.join(by)}-{window}": {"window": window, "fields": ["count()"], "by": by, "direction": "up"}
        for by in (["src", "dst"], ["src"], ["dst"])
        for window in ("1m", "15m")
    }
    found = scan(table[["time", "src", "dst"]], {"time": "time", "watches": watches})
    yield Figure("network: ROC-AUC", roc_auc_score(table["label"], found.scores), floor=0.95, target=0.985)
    # One flood makes up most of the attacks, so each of the commonest kinds is also set against the normal traffic.
    for kind in table["atk"][table["label"] == 1].value_counts().index[:ATTACK_KINDS]:
        rows = (table["label"] == 0) | (table["atk"] == kind)
        yield Figure(f"network: ROC-AUC of {kind}", roc_auc_score(table["label"][rows], found.scores[rows]))
    yield Figure("network: incidents opened", len(found.incidents))


SUITES = {
    "web": lambda data: paging(data / "web", shipped=(0.68, 0.80), at_best=(0.82, 0.88)),
    "kpi": lambda data: paging(data / "kpi", shipped=(0.55, 0.70), at_best=(0.72, 0.82)),
    "nab": lambda data: standard_scores(data / "nab", floor=60, target=75),
    "telemetry": lambda data: standard_scores(data / "telemetry", floor=43, target=60),
    "by-host": by_host,
    "tables": tables,
    "servers": servers,
    "held-out": held_out,
    "fraud": fraud,
    "network": network,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that docs/benchmarks.md describes")
    options = parse_arguments(parser, SUITES)
    report(figure for name in options.suites for figure in SUITES[name](options.data))
