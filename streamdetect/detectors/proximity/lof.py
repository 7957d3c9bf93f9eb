"""The local outlier factor (Breunig and others, 2000): a point's density relative to its neighbours'."""

from collections.abc import Iterator

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.proximity.knn import KnnParameters, unbounded
from streamdetect.detectors.shared.neighbours import Metric, Neighbours
from streamdetect.detectors.shared.sampled import SMALL_REFIT_SHARE, Model, SampleDetector

_TIE = 1 + 1e-9
_LEAST_REACH = 1e-10  # more than k duplicates would be infinitely dense
_SMOOTHING = 0.1  # in scales: added to each reachability distance, so that a tiny step from duplicates is no anomaly

# The rows of some query points; then for each, its nearest distinct points, their distances and their counts.
Neighbourhoods = tuple[Array, Array, Array, Array]


class LocalDensity(Model):
    """Duplicates are kept as one place with a count, so that a thousand tied neighbours cost no more than one."""

    is_local = True

    def __init__(self, sample: Array, k: int, metric: Metric) -> None:
        rows = np.ascontiguousarray(sample + 0.0).view(f"V{sample[0].nbytes}")[:, 0]
        _, first, self.place_of, self.counts = np.unique(rows, True, True, True)
        self.places, self.k = Neighbours(sample[first], metric), max(1, min(k, len(sample) - 1))
        self.own = list(self._neighbourhoods(sample[first], own=len(sample) > 1))
        self.k_distance, self.reach = np.empty((2, len(first)))
        for some, _, distances, counts in self.own:
            self.k_distance[some] = (distances * (counts > 0)).max(axis=1)
        for some, *near in self.own:
            self.reach[some] = self._mean_reach(*near)

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._factors(points, list(self._neighbourhoods(points, own=False)))

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        distance, factor = self._factors(self.places.sample, self.own)
        return distance[self.place_of], factor[self.place_of]

    def _factors(self, points: Array, neighbourhoods: list[Neighbourhoods]) -> tuple[Array, Array]:
        factors, metric = np.empty((2, len(points))), self.places.metric
        for some, places, distances, counts in neighbourhoods:
            reach = self._mean_reach(places, distances, counts)
            for factor, least in zip(factors, (_SMOOTHING ** (1 + (metric == "cosine")), _LEAST_REACH), strict=True):
                factor[some] = _mean((1 / (self.reach + least))[places], counts) * (reach + least)
        return unbounded(factors[0], points, metric), factors[1]

    def _mean_reach(self, places: Array, distances: Array, counts: Array) -> Array:
        return _mean(np.maximum(self.k_distance[places], distances), counts)

    def _neighbourhoods(self, points: Array, *, own: bool) -> Iterator[Neighbourhoods]:
        """The k nearest and all that tie with the last. Where ties run past the places fetched, more are fetched."""
        waiting, width = np.arange(len(points)), self.k + 1 + own
        while len(waiting):
            distances, places = self.places.nearest(points[waiting], width)
            counts = self.counts[places] - (places == waiting[:, None]) if own else self.counts[places]
            kth = (counts.cumsum(axis=1) >= self.k).argmax(axis=1)
            within = distances <= _TIE * distances[np.arange(len(kth)), kth, None]
            whole = ~within[:, -1] | (width >= len(self.counts))
            yield waiting[whole], places[whole], distances[whole], (counts * within)[whole]
            waiting, width = waiting[~whole], 3 * width


def _mean(values: Array, counts: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", values, counts) / np.einsum("ij->i", counts))


class Lof(SampleDetector):
    """Finds points in sparser surroundings than their neighbours, even beside a cluster much tighter than the rest.

    It misses a group of more than `k` outliers that were learned together. The statistic is the local outlier factor:
    about 1 inside a cluster, and more outside. Points that tie with the `k`-th nearest are neighbours too. `metric`
    is euclidean, manhattan or cosine.
    """

    parameters = KnnParameters
    refit_share = SMALL_REFIT_SHARE

    def fit(self, sample: Array) -> LocalDensity:
        return LocalDensity(sample, self.params.k, self.params.metric)
