"""Accuracy from chargebacks alone, a week late, on the Fraud Detection Handbook's split: in `scan`, and live."""

import argparse
import signal
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.feeds import RedisFeed
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.scorecard import files
from streamdetect import Monitor, backtest
from streamdetect.config import load_config
from streamdetect.service.run import run
from tests.servers import HOST, Redis, free_port

EXAMPLE = Path(__file__).parent.parent / "examples" / "payments-with-labels.yaml"
SHOWN = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT"]
GOALS = {"floor": 0.60, "target": 0.72}
EVENTS_PER_WRITE = 10_000


def chargebacks(table: pd.DataFrame) -> pd.DataFrame:
    frauds = table[table["TX_FRAUD"] == 1]
    reported = pd.to_datetime(frauds["TX_DATETIME"]) + pd.Timedelta(days=7)
    return frauds[["TRANSACTION_ID"]].assign(reported=reported.astype(str))


def example_config(labels: str, **fraud: Any) -> dict[str, Any]:
    """The example, reading labels from this source, and with these settings of its `fraud` watch replaced."""
    config: dict[str, Any] = yaml.safe_load(EXAMPLE.read_text())
    config["labels"] |= {"source": labels, "time": "reported"}
    config["watches"]["fraud"] |= fraud
    return config


def scanned(table: pd.DataFrame, **fraud: Any) -> pd.DataFrame:
    """The `fraud` watch's score for each payment, and whether it was `anomalous` to any watch."""
    with tempfile.TemporaryDirectory() as folder:
        events, labels, scores = (Path(folder, f"{name}.csv") for name in ("events", "chargebacks", "scores"))
        table[SHOWN].to_csv(events, index=False)
        chargebacks(table).to_csv(labels, index=False)
        backtest.scan([events], load_config(example_config(str(labels), **fraud)), scores=scores)
        return pd.read_csv(scores, usecols=["fraud", "anomalous"], skip_blank_lines=False).fillna(-1)


def live(table: pd.DataFrame) -> np.ndarray:
    """The same scores from `run`, with both streams on Redis. It runs in this process, so that they can be seen."""
    scores, process = [], Monitor.process

    def record(monitor: Monitor, events: Any) -> Any:
        scores.append((result := process(monitor, events)).scores["fraud"])
        if monitor.events == len(table):
            signal.raise_signal(signal.SIGTERM)
        return result

    with tempfile.TemporaryDirectory() as folder, Redis(Path(folder, "redis"), "--appendonly", "no") as redis:
        feed = RedisFeed(redis)
        for start in range(0, len(table), EVENTS_PER_WRITE):
            feed.send(feed.pack(table[start : start + EVENTS_PER_WRITE][SHOWN].to_dict("records"), ""))
        redis.add("chargebacks", chargebacks(table).to_dict("records"))
        where = {"source": feed.source, "state": str(Path(folder, "state")), "listen": f"{HOST}:{free_port()}"}
        with patch.object(Monitor, "process", record), Path(folder, "pages").open("w") as pages, redirect_stdout(pages):
            run(load_config(example_config(f"{redis.url}/chargebacks") | where, live=True))
    return np.nan_to_num(np.concatenate(scores), nan=-1)


def tested(table: pd.DataFrame) -> pd.Series:
    """8 to 14 August, without the cards that had a fraud between 25 July and eight days earlier."""
    day = pd.to_datetime(table["TX_DATETIME"]).dt.normalize()
    frauds = (table["TX_FRAUD"] == 1) & (day >= "2018-07-25")
    first_fraud = day.where(frauds).groupby(table["CUSTOMER_ID"]).transform("min")
    return day.between("2018-08-08", "2018-08-14") & ~(first_fraud <= day - pd.Timedelta(days=8))


@cache
def handbook(data: Path) -> tuple[pd.DataFrame, pd.Series]:
    """The payments, and which of them are tested."""
    table = pd.concat(map(pd.read_csv, files(data / "handbook")), ignore_index=True)
    rows = tested(table := table[table["TX_DATETIME"] < "2018-08-15"])
    if (found := (rows.sum(), table["TX_FRAUD"][rows].sum())) != (58_264, 385):
        raise SystemExit(f"The handbook tests 58,264 payments with 385 frauds, not {found[0]:,} with {found[1]}.")
    return table, rows


def example(data: Path) -> Iterator[Figure]:
    table, rows = handbook(data)
    labels, scan = table["TX_FRAUD"][rows], scanned(table)
    yield Figure("scan: average precision", average_precision_score(labels, scan["fraud"][rows]), **GOALS)
    yield Figure("scan: ROC-AUC", roc_auc_score(labels, scan["fraud"][rows]))
    yield Figure("scan: precision of the payments flagged", labels[scan["anomalous"] == 1].mean())
    yield Figure("scan: recall of the payments flagged", scan["anomalous"][rows][labels == 1].mean())
    scores = live(table)
    yield Figure("run, on Redis: average precision", average_precision_score(labels, scores[rows]), **GOALS)
    differing = np.count_nonzero(np.abs(scores - scan["fraud"]) > 1e-6)
    yield Figure("scores that differ between scan and run", differing, floor=0, lower_is_better=True)


def methods(data: Path) -> Iterator[Figure]:
    table, rows = handbook(data)
    for method in ("devnet", "semi_supervised"):
        scores = scanned(table, method=method, statistic_threshold=None)["fraud"]
        yield Figure(f"{method}: average precision", average_precision_score(table["TX_FRAUD"][rows], scores[rows]))


SUITES = {"example": example, "methods": methods}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder that docs/benchmarks.md describes")
    options = parse_arguments(parser, SUITES)
    report(figure for name in options.suites for figure in SUITES[name](options.data))
