"""Angle-based outlier detection (Kriegel, Schubert and Zimek, 2008): from an outlier, all points lie to one side."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.neighbours import Neighbours
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_LEAST_VARIANCE = 1e-4  # in units of the neighbours' distance; neighbours that coincide leave none at all
_SAME_PLACE = 1e-24  # a squared distance that is only rounding error


class AngleParameters(SampleParameters, frozen=True):
    k: Annotated[int, msgspec.Meta(ge=3, le=1000)] = 15


class Angles(Model):
    def __init__(self, sample: Array, k: int) -> None:
        self.sample, self.k, self.neighbours = np.ascontiguousarray(sample), k, Neighbours(sample)

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._scored(points, *self.neighbours.nearest(points, self.k))

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._scored(sample, *self.neighbours.nearest_others(self.k))

    def _scored(self, points: Array, distances: Array, rows: Array) -> tuple[Array, Array]:
        variance, k = np.empty(len(points)), rows.shape[1]
        width = -(-k // 16) * 16  # whole vectors
        _variances(
            np.ascontiguousarray(points), self.sample, np.ascontiguousarray(rows),
            np.zeros((points.shape[1], width)), np.zeros(width), np.zeros(width), variance,
        )  # fmt: skip
        # The variance falls as the fourth power of distance, so its root is a length.
        reach = distances.sum(axis=1) / max(k, 1)
        narrowness = (1 + np.where(np.isinf(variance), 1.0, variance) * reach**4 / _LEAST_VARIANCE) ** -0.25
        return reach * (0.1 + 0.9 * narrowness), variance


@kernel
def _variances(
    points: Array, sample: Array, neighbours: Array, vectors: Array, weights: Array, products: Array, variance: Array
) -> None:
    """Over pairs of vectors a, b to a point's neighbours: the variance of a·b / |a|²|b|², weighted by 1 / |a||b|."""
    fields = points.shape[1]
    for row in range(len(points)):
        count = 0
        for neighbour in neighbours[row]:
            squared = 0.0
            for field in range(fields):
                squared += (sample[neighbour, field] - points[row, field]) ** 2
            if squared > _SAME_PLACE:  # a duplicate lies in no direction
                for field in range(fields):
                    vectors[field, count] = (sample[neighbour, field] - points[row, field]) * (1 / squared)
                weights[count] = 1 / math.sqrt(squared)
                count += 1
        total = first = second = shift = 0.0
        for one in range(count - 1):
            for other in range(len(products)):
                products[other] = 0.0
            for field in range(fields):
                along = vectors[field, one]
                for other in range(len(products)):
                    products[other] += along * vectors[field, other]
            if one == 0:
                shift = products[1]  # far out all products are alike, and their squares would cancel
            for other in range(one + 1, count):
                weight, apart = weights[one] * weights[other], products[other] - shift
                total += weight
                first += weight * apart
                second += weight * apart * apart
        variance[row] = max(second / total - (first / total) ** 2, 0.0) if count > 2 else math.inf


class Angle(SampleDetector):
    """Finds points from which their neighbours all lie to one side, which still shows among many fields.

    It can miss a point that is surrounded by clusters, and a small group of outliers. The statistic is Kriegel's
    angle-based outlier factor: the variance of the distance-weighted angles to all pairs of the `k` nearest points.
    A low one is anomalous; among duplicates, which leave no angles, it is infinite.
    """

    parameters = AngleParameters

    def fit(self, sample: Array) -> Angles:
        return Angles(sample, self.params.k)
