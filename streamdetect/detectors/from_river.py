"""River's detectors as methods. Each is trained afresh on the sample at every refit, so none is ever pickled."""

import importlib
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

Scoring = Callable[[Array], list[float]]
_FURTHEST = 4.0  # the most that River's score alone can add to the distance


class RiverParameters(SampleParameters, frozen=True):
    sample: Annotated[int, msgspec.Meta(ge=32, le=100_000)] = 512


class RiverMethod(SampleDetector):
    parameters = RiverParameters

    def __init__(self, layout: Layout, params: RiverParameters) -> None:
        super().__init__(layout, params)
        self.anomaly: Any = importlib.import_module("river.anomaly")  # takes a second, so listing methods does not

    @abstractmethod
    def train(self, sample: Array) -> Scoring:
        """Train a new River detector on these standardised points. Returns its scoring: higher is more anomalous."""

    def fit(self, sample: Array) -> Model:
        return _RiverModel(sample, self.train)


class _RiverModel(Model):
    """Most of River's scores level off, so the distance adds how far a point lies outside the sample's range."""

    def __init__(self, sample: Array, train: Callable[[Array], Scoring]) -> None:
        self.low, self.high = sample.min(axis=0), sample.max(axis=0)
        self.mean, self.deviation = sample.mean(axis=0), np.where(self.high > self.low, sample.std(axis=0), 1.0)
        self.scoring = train(self._standardised(sample))
        self.own = np.array(self.scoring(self._standardised(sample)))
        self.median, self.scale = np.median(self.own), self.own.std()

    def score(self, points: Array) -> tuple[Array, Array]:
        statistic = np.array(self.scoring(self._standardised(points)), np.float64)
        return self._distance(points, statistic), statistic

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._distance(sample, self.own), self.own

    def _standardised(self, points: Array) -> Array:
        return (points - self.mean) / self.deviation

    def _distance(self, points: Array, statistic: Array) -> Array:
        # Where all the sample scored alike, River's score has no scale, and a tiny change would look enormous.
        inside = np.tanh((statistic - self.median) / (_FURTHEST * self.scale)) if self.scale > 1e-9 else 0.0
        return _FURTHEST * inside + np.linalg.norm(points - np.clip(points, self.low, self.high), axis=1)


def _trained(detector: Any, sample: Array, inputs: Callable[[Array], Array] = np.asarray) -> Scoring:
    for row in inputs(sample).tolist():
        detector.learn_one(dict(enumerate(row)))
    return lambda points: [detector.score_one(dict(enumerate(row))) for row in inputs(points).tolist()]


def _trained_per_field(make: Callable[[], Any], sample: Array) -> Scoring:
    """For River's detectors of a single number: one for each field that varies, and the highest of their scores."""
    detectors = {field: make() for field in np.flatnonzero(np.ptp(sample, axis=0)).tolist()}
    for field, detector in detectors.items():
        for value in sample[:, field].tolist():
            detector.learn_one(None, value)
    return lambda points: [
        max((detector.score_one(None, row[field]) for field, detector in detectors.items()), default=0.0)
        for row in points.tolist()
    ]


class HalfSpaceTreesParameters(RiverParameters, frozen=True):
    n_trees: Annotated[int, msgspec.Meta(ge=1, le=200)] = 10
    height: Annotated[int, msgspec.Meta(ge=1, le=15)] = 8
    window_size: Annotated[int, msgspec.Meta(ge=10, le=100_000)] = 250
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0


class HalfSpaceTrees(RiverMethod):
    """Finds points in thinly filled cells of random trees, with River's half-space trees.

    It misses a broken relation among many fields. The statistic is River's score, from 0 to 1. There are `n_trees`
    trees of `height` levels, drawn with `seed`, which count `window_size` points of the sample.
    """

    parameters = HalfSpaceTreesParameters

    def train(self, sample: Array) -> Scoring:
        params, low, high = self.params, sample.min(axis=0), sample.max(axis=0)
        size = min(params.window_size, len(sample))  # the trees score 0 until a window is complete
        trees = self.anomaly.HalfSpaceTrees(params.n_trees, params.height, size, seed=params.seed)
        window = sample[np.arange(size) * len(sample) // size]
        return _trained(trees, window, lambda points: (points - low) / np.where(high > low, high - low, 1.0))


class LodaParameters(RiverParameters, frozen=True):
    n_bins: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 10
    n_random_cuts: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0


class Loda(RiverMethod):
    """Finds points that are rare along random directions, with River's LODA.

    It misses what no direction happens to show. The statistic is the mean negative log density. There are
    `n_random_cuts` directions, drawn with `seed`, with `n_bins` bins each. River's own 100 take ten times as long.
    """

    parameters = LodaParameters

    def train(self, sample: Array) -> Scoring:
        return _trained(self.anomaly.LODA(self.params.n_bins, self.params.n_random_cuts, self.params.seed), sample)


class RiverSvmParameters(RiverParameters, frozen=True):
    nu: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.1


class RiverOneClassSvm(RiverMethod):
    """Finds points that are far out in several fields, with River's linear one-class SVM.

    A plane cannot enclose a cloud, so it is given each field's nearness to its mean. It misses broken relations.
    The statistic is River's score negated, so that higher is odder. `nu` is roughly the share left outside.
    """

    parameters = RiverSvmParameters

    def train(self, sample: Array) -> Scoring:
        scoring = _trained(self.anomaly.OneClassSVM(self.params.nu), sample, lambda points: 1 / (1 + points**2 / 4))
        return lambda points: [-score for score in scoring(points)]


class GaussianScorer(RiverMethod):
    """Finds a field in the tail of its normal curve, with River's Gaussian scorer.

    It misses broken relations. The statistic is the share of the curve that is nearer to the mean, from 0 to 1.
    """

    def train(self, sample: Array) -> Scoring:
        return _trained_per_field(lambda: self.anomaly.GaussianScorer(grace_period=0), sample)


class StandardAbsoluteDeviation(RiverMethod):
    """Finds a field far from its mean, with River's standard absolute deviation.

    It misses broken relations. The statistic is the distance in standard deviations.
    """

    def train(self, sample: Array) -> Scoring:
        return _trained_per_field(self.anomaly.StandardAbsoluteDeviation, sample)
