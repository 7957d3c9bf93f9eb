"""Methods built on the distances to the k nearest points.

They are the k-th distance (Ramaswamy, Rastogi and Shim, 2000), the sum of the k distances (HilOut; Angiulli and
Pizzuti, 2002), and DB(r, π) outliers (Knorr and Ng, 1998).
"""

import math
from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.neighbours import Metric, Neighbours
from streamdetect.detectors.shared.sampled import SMALL_REFIT_SHARE, Model, SampleDetector, SampleParameters


class KnnParameters(SampleParameters, frozen=True):
    k: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10
    metric: Metric = "euclidean"


def unbounded(distance: Array, points: Array, metric: Metric) -> Array:
    """The cosine distance ignores how far out a point lies, so that breaks its ties."""
    return distance + 1e-3 * np.log1p(np.linalg.norm(points, axis=1)) if metric == "cosine" else distance


class Nearest(Model):
    """`summary` turns each row of k rising distances into the statistic."""

    is_local = True

    def __init__(self, sample: Array, k: int, metric: Metric, summary: Callable[[Array], Array]) -> None:
        self.neighbours, self.k, self.summary = Neighbours(sample, metric), k, summary

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._scored(points, self.neighbours.nearest_distances(points, self.k))

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        distances = self.neighbours.nearest_distances(sample, self.k + 1)
        return self._scored(sample, distances[:, 1:] if len(sample) > 1 else distances)

    def _scored(self, points: Array, distances: Array) -> tuple[Array, Array]:
        statistic = self.summary(distances)
        return unbounded(statistic, points, self.neighbours.metric), statistic


class Knn(SampleDetector):
    """Finds points far from all others, whatever shape the normal ones make.

    One yardstick serves everywhere: it misses a point just outside a tight cluster when another cluster is loose.
    The statistic is the distance to the `k`-th nearest point of the sample, so a group of up to `k` outliers cannot
    hide each other. `metric` is euclidean, manhattan or cosine.
    """

    parameters = KnnParameters
    refit_share = SMALL_REFIT_SHARE

    def fit(self, sample: Array) -> Nearest:
        return Nearest(sample, self.params.k, self.params.metric, lambda distances: distances[:, -1])


class Hilout(SampleDetector):
    """Finds points far from all others, and tells a lone one from one with a few companions.

    Like `knn`, it misses a point just outside a tight cluster when another cluster is loose. The statistic is the sum
    of the distances to the `k` nearest points of the sample. `metric` is euclidean, manhattan or cosine.
    """

    parameters = KnnParameters

    def fit(self, sample: Array) -> Nearest:
        return Nearest(sample, self.params.k, self.params.metric, lambda distances: distances.sum(axis=1))


class DistanceParameters(SampleParameters, frozen=True):
    radius: Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)] = 3.0
    share: Annotated[float, msgspec.Meta(ge=0.0, le=0.5)] = 0.01
    metric: Metric = "euclidean"


class Distance(SampleDetector):
    """Finds points with at most a set share of the others within a set radius: DB(r, π) outliers.

    One radius serves everywhere: it misses a point just outside a tight cluster when another cluster is loose. The
    statistic is how many times `radius` it takes to reach more than `share` of the other points, so it is over 1
    exactly for the outliers, and `statistic_threshold: 1` applies the rule as it stands. On a stream, `radius` counts
    in standard deviations of each field. `metric` is euclidean, manhattan or cosine.
    """

    parameters = DistanceParameters

    def fit(self, sample: Array) -> Nearest:
        too_many = math.floor(self.params.share * (len(sample) - 1) + 1e-9) + 1
        return Nearest(sample, too_many, self.params.metric, lambda distances: distances[:, -1] / self.params.radius)
