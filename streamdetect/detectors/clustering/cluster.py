"""Outliers as what a k-means clustering leaves over."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import Explanation
from streamdetect.detectors.shared.kmeans import kmeans, means
from streamdetect.detectors.shared.points import least_variance, norms, squared_norms, trimmed
from streamdetect.detectors.shared.sampled import SMALL_REFIT_SHARE, Model, SampleParameters, VarianceDetector

_INSIDE, _ATTACHED = 2.0, 4.0  # radii from a cluster's centre, within which a point is said to be in it, and near it
_FEWEST = 4  # points to a cluster, on average, or each point of a small table would be its own centre


class ClusterParameters(SampleParameters, frozen=True):
    clusters: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    tiny: Annotated[float, msgspec.Meta(ge=0.0, le=0.5)] = 0.02
    sparse: Annotated[float, msgspec.Meta(ge=1.0, le=1000.0)] = 3.0


class Clusters(Model):
    is_local = True

    def __init__(self, sample: Array, params: ClusterParameters, least_radius: float) -> None:
        labels = kmeans(sample, min(params.clusters, max(len(sample) // _FEWEST, 1)))
        self.centres, self.sizes = means(sample, labels), np.bincount(labels)
        squared = squared_norms(sample - self.centres.take(labels, axis=0))
        radii = np.maximum(np.sqrt(np.bincount(labels, squared) / self.sizes), least_radius)
        typical = np.sort(radii[labels])[len(labels) // 2]
        self.radii = np.maximum(radii, typical / params.sparse)
        self.tiny = self.sizes < min(max(params.tiny * len(sample), 2), self.sizes.max())
        self.sparse = radii > params.sparse * typical
        # A sparse cluster is measured as a typical one, or its very width would excuse all its members.
        self.allowed = np.where(self.sparse, typical, self.radii)

    def score(self, points: Array) -> tuple[Array, Array]:
        centres, allowed = self.centres[~self.tiny], self.allowed[~self.tiny]
        # A product of matrices finds the nearest quickly, but its rounding would put a duplicate off its own centre.
        apart, others, radii = points - centres[0], centres - centres[0], np.empty(len(points))
        _radii(points, centres, allowed, squared_norms(apart), squared_norms(others), apart @ others.T, radii)
        return radii, radii

    def explain(self, point: Array, explanation: Explanation) -> Explanation:
        distances = norms(point - self.centres)
        nearest = distances.argmin()
        radii = distances[nearest] / self.radii[nearest]
        if radii > _ATTACHED or self.sizes[nearest] == 1:
            remark = "in no cluster"
        elif radii <= _INSIDE and self.tiny[nearest]:
            remark = "in a tiny cluster"
        elif radii <= _INSIDE and self.sparse[nearest]:
            remark = "in a sparse cluster"
        else:
            remark = "far from the centre of the nearest cluster"
        return explanation._replace(remark=remark)


@kernel
def _radii(
    points: Array, centres: Array, allowed: Array, squares: Array, centre_squares: Array, products: Array, radii: Array
) -> None:
    for row in range(len(points)):
        nearest, least, squared = 0, math.inf, 0.0
        for cluster in range(len(centres)):
            rough = (squares[row] - 2 * products[row, cluster] + centre_squares[cluster]) / allowed[cluster] ** 2
            nearest, least = cluster if rough < least else nearest, min(least, rough)
        for field in range(points.shape[1]):
            squared += (points[row, field] - centres[nearest, field]) ** 2
        radii[row] = math.sqrt(squared) / allowed[nearest]


class Cluster(VarianceDetector):
    """Finds points in no cluster, far from the nearest one, or in a tiny or sparse one, and says which.

    Clusters come from k-means and are round, so it misses a point just off a long, thin cloud. The statistic is the
    distance to the nearest cluster that is not tiny, in that cluster's radii (its members' root mean square distance).

    `clusters` is how many to form. One is tiny if it holds under the share `tiny` of the sample, and sparse if its
    radius is over `sparse` times the typical one.
    """

    parameters = ClusterParameters
    refit_share = SMALL_REFIT_SHARE

    def estimate(self, sample: Array, *, scaled: bool) -> Clusters:
        least = least_variance(sample, scaled=scaled)
        return Clusters(
            trimmed(sample) if scaled else sample, self.params, np.sqrt(least.max() if scaled else least.min())
        )
