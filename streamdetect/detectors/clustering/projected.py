"""Clusters that each have their own few fields, after PROCLUS (Aggarwal and others, 1999)."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import MANY, Explanation
from streamdetect.detectors.shared.kmeans import kmeans
from streamdetect.detectors.shared.points import middle, trimmed
from streamdetect.detectors.shared.sampled import SMALL_REFIT_SHARE, Model, SampleDetector, SampleParameters

_ROUNDS = 8
_FEWEST_FIELDS = 2  # of a cluster
_TIGHT = 1 / 3  # of the whole sample's dispersion in a field
_FEWEST_POINTS = 16  # to a cluster, on average; fewer would be tight in some fields by chance
_BAD_CLUSTER = 0.2  # of the average size; a smaller one is dropped, or a knot of anomalies would excuse itself
_MOST_NAMED = 6


class ProjectedParameters(SampleParameters, frozen=True):
    clusters: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    dimensions: Annotated[int, msgspec.Meta(ge=_FEWEST_FIELDS, le=MANY)] | None = None


class ProjectedClusters(Model):
    """From k-means, it alternates between choosing each cluster's fields and assigning the points by those fields."""

    is_local = True

    def __init__(self, sample: Array, params: ProjectedParameters) -> None:
        clusters = min(params.clusters, max(len(sample) // _FEWEST_POINTS, 1))
        labels, overall = kmeans(sample, clusters), np.abs(sample - middle(sample)).mean(axis=0)
        for _ in range(_ROUNDS):
            large = np.flatnonzero(np.bincount(labels) >= _BAD_CLUSTER * len(sample) / clusters)
            members = [sample[labels == cluster] for cluster in large]
            self.centres = np.array([middle(each) for each in members])
            within = np.array([middle(np.abs(each - own)) for each, own in zip(members, self.centres, strict=True)])
            # A constant field is tight in every cluster, and sets none apart.
            dispersion = np.divide(within, overall, out=np.ones(within.shape), where=overall > 0)
            self.fields = [np.flatnonzero(each) for each in _chosen_fields(dispersion, params.dimensions)]
            labels, before = self._distances(sample).argmin(axis=0), labels
            if (labels == before).all():
                break

    def score(self, points: Array) -> tuple[Array, Array]:
        distance = self._distances(points).min(axis=0)
        return distance, distance

    def explain(self, point: Array, explanation: Explanation) -> Explanation:
        nearest = self._distances(point[None]).argmin()
        fields = self.fields[nearest]
        names = ", ".join(f"{{{field}}}" for field in fields[:_MOST_NAMED])
        more = f" and {len(fields) - _MOST_NAMED} more" if len(fields) > _MOST_NAMED else ""
        return explanation._replace(remark=f"outside every cluster, of which the nearest is one in {names}{more}")

    def _distances(self, points: Array) -> Array:
        """The Manhattan segmental distance from each cluster: the mean absolute difference over its fields."""
        columns, clusters = np.ascontiguousarray(points.T), zip(self.centres, self.fields, strict=True)
        return np.array([np.abs(columns[fields] - centre[fields, None]).mean(axis=0) for centre, fields in clusters])


def _chosen_fields(dispersion: Array, dimensions: int | None) -> Array:
    """A mask by cluster and field: each cluster's two tightest fields, and then the tightest of all the rest."""
    ranked = dispersion.copy()
    np.put_along_axis(ranked, dispersion.argsort(axis=1, kind="stable")[:, :_FEWEST_FIELDS], -1.0, axis=1)
    if dimensions is None:
        return ranked < _TIGHT
    return ranked.argsort(axis=None, kind="stable").argsort().reshape(ranked.shape) < dimensions * len(ranked)


class ProjectedCluster(SampleDetector):
    """Finds a point in none of the clusters that each show in only a few of many fields, and names those fields.

    It misses an odd combination of the fields that the nearest cluster leaves free. The statistic is the mean absolute
    difference from the nearest cluster's centre, over that cluster's fields alone.

    `clusters` is how many to form; too many do little harm. `dimensions` is how many fields they have on average.
    Without it, each has those in which its dispersion is under a third of the whole sample's, and at least two.
    """

    parameters = ProjectedParameters
    refit_share = SMALL_REFIT_SHARE

    def fit(self, sample: Array) -> ProjectedClusters:
        return ProjectedClusters(trimmed(sample), self.params)
