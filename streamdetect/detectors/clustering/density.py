"""DBSCAN's noise points (Ester and others, 1996), and OPTICS's reachability (Ankerst and others, 1999)."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.neighbours import Metric, Neighbours
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_CORE_SHARE = 0.95  # of the sample, that the default radius makes core points
_BLOCK = 256  # points compared with the whole sample at a time


class CoreParameters(SampleParameters, frozen=True):
    min_points: Annotated[int, msgspec.Meta(ge=2, le=256)] = 5
    metric: Metric = "euclidean"


class Cores(Model):
    """Each point's core distance: the radius within which it has `min_points`."""

    is_local = True

    def __init__(self, sample: Array, params: CoreParameters, neighbours: int) -> None:
        if len(sample) < 2:
            raise ValueError("it needs at least two rows")
        self.search = Neighbours(sample, params.metric)
        self.others = min(params.min_points, len(sample)) - 1  # a point counts among its own `min_points`
        self.around = self.search.nearest_others(min(neighbours, len(sample) - 1))
        self.core_distance = np.ascontiguousarray(self.around[0][:, self.others - 1])


class DbscanParameters(CoreParameters, frozen=True):
    radius: Annotated[float, msgspec.Meta(gt=0.0, le=1e100)] | None = None


class Noise(Cores):
    def __init__(self, sample: Array, params: DbscanParameters) -> None:
        super().__init__(sample, params, params.min_points - 1)
        self.radius = params.radius or np.quantile(self.core_distance, _CORE_SHARE, method="lower") or 0.5
        self.is_core = self.core_distance <= self.radius

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._scored(*self.search.nearest(points, self.others))

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._scored(*self.around)

    def _scored(self, distances: Array, rows: Array) -> tuple[Array, Array]:
        """A point is in a cluster if a core point, or else its own last neighbour, lies within the radius."""
        needed = np.where(self.is_core[rows], distances, distances[:, -1:]).min(axis=1)
        return needed, needed / self.radius


class Dbscan(SampleDetector):
    """Finds noise: points that are neither in a dense cluster, of any shape, nor on its border.

    One density serves everywhere, so a thin cluster is all noise, and a tight knot of anomalies is a cluster. The
    statistic is the distance, in radii, to the nearest core point or to enough neighbours to be one: above 1 is noise.

    A core point has `min_points`, itself included, within `radius` by the `metric`. On a stream the radius is in
    spreads; by default it makes 95% of the sample core points.
    """

    parameters = DbscanParameters

    def fit(self, sample: Array) -> Noise:
        return Noise(sample, self.params)


class Reachability(Cores):
    """From a sample point, another is as far as their distance or the first's core distance, whichever is greater."""

    def __init__(self, sample: Array, params: CoreParameters) -> None:
        super().__init__(sample, params, params.min_points + 1)

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._least(points, *self.search.nearest(points, self.others + 2), own=False)

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._least(sample, *self.around, own=True)

    def plot(self) -> Array:
        """Each point's reachability when the OPTICS ordering comes to it. The first has its core distance."""
        reach, waiting, row = np.full(len(self.core_distance), np.inf), np.ones(len(self.core_distance), bool), 0
        reach[row] = self.core_distance[row]
        while waiting[row]:
            waiting[row] = False
            distances = self.search.distances(self.search.sample[row : row + 1])[0]
            # From these very distances, since a core distance rounded otherwise would break ties in another order.
            offered = np.maximum(distances, np.partition(distances, self.others)[self.others])
            np.minimum(reach, offered, out=reach, where=waiting)
            row = int(np.where(waiting, reach, np.inf).argmin())
        return reach

    def _least(self, points: Array, distances: Array, rows: Array, *, own: bool) -> tuple[Array, Array]:
        reach = np.maximum(distances, self.core_distance[rows]).min(axis=1)
        unsure = np.flatnonzero(reach > distances[:, -1])  # a farther point, in a denser place, might offer less
        for start in range(0, len(unsure), _BLOCK):
            some = unsure[start : start + _BLOCK]
            offered = np.maximum(self.search.distances(points[some]), self.core_distance)
            if own:
                offered[np.arange(len(some)), some] = np.inf
            reach[some] = offered.min(axis=1)
        # Among counts, reachability takes only a few values, which calibration cannot fit a tail to.
        return reach + distances.mean(axis=1), reach


class Optics(SampleDetector):
    """Finds points that are hard to reach from any dense place, with no radius to choose.

    A tight knot of `min_points` anomalies reaches itself, and is missed. The statistic is the reachability distance:
    on a stream the least from any point of the sample, in spreads; in a table the value in the OPTICS plot, where
    the first point reached of each cluster is high too.

    A point's core distance is the one, by the `metric`, within which it has `min_points`, itself included.
    """

    parameters = CoreParameters

    def fit(self, sample: Array) -> Reachability:
        return Reachability(sample, self.params)

    def fit_score(self, values: Array, codes: Array) -> Array:
        return self.fit(np.ascontiguousarray(values, np.float64)).plot()
