"""Other libraries' detectors, timed. Needs only NumPy, so that it runs in whichever environment holds them.

Usage: python -m benchmarks.peers REFIT_EVERY FIELDS,... PEER... It prints JSON for those that are installed.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

import numpy as np

WINDOW, NEIGHBOURS, TREES, SUBSEQUENCE, CLUSTERS, RADIUS = 1000, 10, 32, 50, 8, 3.0
SECONDS = 0.3
Step = Callable[[np.ndarray], object]  # scores some rows, then learns them


@cache
def rows(fields: int) -> np.ndarray:
    """A few correlated clouds, in standard units."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(32_768, 3)) + 3 * random.normal(size=(4, 3))[random.integers(0, 4, 32_768)]
    table = factors @ random.normal(size=(3, fields)) + random.normal(size=(32_768, fields))
    return (table - table.mean(axis=0)) / table.std(axis=0)


@cache
def metric(minutes: int = 200_000) -> np.ndarray:
    """A service's requests by the minute: a daily cycle, with noise."""
    cycle = 1000 + 600 * np.sin(2 * np.pi * np.arange(minutes) / 1440)
    return cycle * np.random.default_rng(0).lognormal(0, 0.05, minutes)


def events_per_second(step: Step, table: np.ndarray, batch: int, start: int = 0) -> float:
    """In processor time, over as many whole batches as fill `SECONDS`."""
    began, done = time.process_time(), 0
    while (elapsed := time.process_time() - began) < SECONDS:
        at = (start + done) % (len(table) - batch + 1)
        step(table[at : at + batch])
        done += batch
    return done / elapsed


def make(path: str, *arguments: object, **settings: object):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)(*arguments, **settings)


def refitted(path: str, score: str, table: np.ndarray, refit_every: int, **settings: object) -> float:
    """scikit-learn: score a batch, then fit anew to the latest window."""
    model = make(path, **settings)

    def fit(window: np.ndarray) -> None:
        model.fit(window, window)  # only the autoencoder reads the target

    fit(table[:WINDOW])
    return events_per_second(lambda batch: (getattr(model, score)(batch), fit(batch[-WINDOW:])), table, refit_every)


def warmed(step: Step, table: np.ndarray, batch: int = 100) -> float:
    step(table[: WINDOW + 200])
    return events_per_second(step, table, batch, WINDOW + 200)


def river(path: str, score: str | None, table: np.ndarray, refit_every: int, **settings: object) -> float:
    """Events are turned into dicts beforehand, untimed."""
    model, events = make(path, **settings), np.array([dict(enumerate(row)) for row in table[:4096].tolist()])
    learn = model.learn_one if score else model.update
    for event in events[:WINDOW]:
        learn(event)
    calls = [getattr(model, score), learn] if score else [learn]
    return events_per_second(lambda batch: [call(event) for event in batch for call in calls], events, 10, WINDOW)


def dsalmon(name: str, call: str, table: np.ndarray, refit_every: int, **settings: object) -> float:
    return warmed(getattr(make(f"dSalmon.{name}", window=WINDOW, **settings), call), table, 250)


def pysad(name: str, table: np.ndarray, refit_every: int) -> float:
    model = make(f"pysad.models.{name}")
    return warmed(lambda batch: [(model.fit_partial(row), model.score_partial(row)) for row in batch], table)


def rcf3(table: np.ndarray, refit_every: int) -> float:
    forest = make("rcf3.OnlineIForest", table.shape[1], num_trees=TREES, window_size=WINDOW, seed=0)
    return warmed(lambda batch: [(forest.score(row), forest.update(row)) for row in batch.tolist()], table)


def stumpy(table: np.ndarray, refit_every: int) -> float:
    profile = make("stumpy.stumpi", table[-WINDOW:, 0].copy(), SUBSEQUENCE)
    return warmed(lambda batch: [profile.update(value) for value in batch[:, 0]], table)


def krcf(table: np.ndarray, refit_every: int) -> float:
    """On `metric`, not on the table."""
    settings = {"dimensions": 1, "shingle_size": 8, "num_trees": 30, "sample_size": 256, "random_seed": 0}
    forest = make("krcf.RandomCutForest", settings | {"parallel_execution_enabled": False})
    return warmed(lambda batch: [(forest.score(row), forest.update(row)) for row in batch.tolist()], metric()[:, None])


# For each of our methods, its peers by name. Each is given the table and how often to refit.
PEERS = {
    "zscore": {"dSalmon": partial(dsalmon, "scalers.SWZScoreScaler", "transform")},
    "mahalanobis": {
        "scikit-learn": partial(refitted, "sklearn.covariance.EmpiricalCovariance", "mahalanobis"),
        "River, update only": partial(river, "river.covariance.EmpiricalPrecision", None),
    },
    "histogram": {"PySAD LODA": partial(pysad, "LODA")},
    "knn": {
        "scikit-learn": partial(
            refitted, "sklearn.neighbors.NearestNeighbors", "kneighbors", n_neighbors=NEIGHBOURS, algorithm="brute"
        ),
        "dSalmon": partial(dsalmon, "outlier.SWKNN", "fit_predict", k=NEIGHBOURS),
    },
    "distance": {"dSalmon": partial(dsalmon, "outlier.SWDBOR", "fit_predict", radius=RADIUS)},
    "lof": {
        "scikit-learn": partial(
            refitted,
            "sklearn.neighbors.LocalOutlierFactor",
            "score_samples",
            n_neighbors=NEIGHBOURS,
            algorithm="brute",
            novelty=True,
        ),
        "dSalmon": partial(dsalmon, "outlier.SWLOF", "fit_predict", k=NEIGHBOURS),
        "River": partial(river, "river.anomaly.LocalOutlierFactor", "score_one", n_neighbors=NEIGHBOURS),
    },
    "isolation_forest": {
        "scikit-learn": partial(refitted, "sklearn.ensemble.IsolationForest", "score_samples", n_estimators=TREES),
        "rcf3": rcf3,
    },
    "one_class_svm": {
        "scikit-learn": partial(refitted, "sklearn.svm.OneClassSVM", "score_samples", nu=0.1),
        "River, linear": partial(river, "river.anomaly.OneClassSVM", "score_one"),
    },
    "autoencoder": {
        "scikit-learn": partial(
            refitted,
            "sklearn.neural_network.MLPRegressor",
            "predict",
            hidden_layer_sizes=(16, 3, 16),
            max_iter=5,
            warm_start=True,
        ),
        "PySAD KitNet": partial(pysad, "KitNet"),
    },
    "cluster": {
        "scikit-learn": partial(refitted, "sklearn.cluster.KMeans", "transform", n_clusters=CLUSTERS, n_init=1),
        "River KMeans": partial(river, "river.cluster.KMeans", "predict_one", n_clusters=CLUSTERS, seed=0),
    },
    "subsequence": {"STUMPY": stumpy},
    "series of one field": {"krcf": krcf},
}


def measure(refit_every: int, widths: list[int], wanted: list[str]) -> dict[str, list[float]]:
    speeds = {}
    for each in wanted:
        method, name = each.split(": ")
        try:
            speeds[each] = [PEERS[method][name](rows(fields), refit_every) for fields in widths]
        except ModuleNotFoundError:
            continue
    return speeds


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]), list(map(int, sys.argv[2].split(","))), sys.argv[3:])))
