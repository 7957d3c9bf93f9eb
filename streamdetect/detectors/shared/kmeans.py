"""k-means: Lloyd's algorithm from a k-means++ start (Arthur and Vassilvitskii, 2007)."""

import math

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.points import squared_norms

_STEPS = 15
_SETTLED = 0.005  # the share of points that may still be changing cluster


def kmeans(sample: Array, clusters: int) -> Array:
    """Each point's cluster, numbered without gaps. There are fewer clusters if there are fewer distinct points."""
    points = sample - sample.mean(axis=0)
    fields = np.ascontiguousarray(points.T)
    centres, labels = points[_seeds(points, fields, clusters)], np.full(len(points), -1)
    sums, sizes = np.zeros(centres.shape), np.zeros(len(centres))
    nearest, best = np.empty(len(points), np.int64), np.empty(len(points))
    for _ in range(_STEPS):
        _choose(centres @ fields, centres, best, nearest)
        if _move(points, nearest, labels, sums, sizes, centres) <= _SETTLED * len(points):
            break
    return np.asarray((np.cumsum(sizes > 0) - 1)[labels])


def means(points: Array, labels: Array) -> Array:
    return (labels == np.arange(labels.max() + 1)[:, None]) @ points / np.bincount(labels)[:, None]


def _seeds(points: Array, fields: Array, clusters: int) -> list[int]:
    """Greedy k-means++: of a few points drawn far from the seeds so far, take the one that helps most."""
    draws, squares = np.random.default_rng(0).random((clusters, 2 + int(math.log(clusters)))), squared_norms(points)
    seeds, nearest, cumulative = [], np.full(len(points), np.inf), np.arange(1.0, len(points) + 1)
    for draw in draws:
        if not cumulative[-1]:
            break
        drawn = cumulative.searchsorted(cumulative[-1] * draw)
        seeds.append(_take_best(drawn, points.take(drawn, axis=0) @ fields, squares, nearest, cumulative))
    return seeds


@kernel
def _take_best(drawn: Array, products: Array, squares: Array, nearest: Array, cumulative: Array) -> int:
    """`nearest` is each point's squared distance from the seeds, and `cumulative` the running sum of those."""
    best, least = 0, math.inf
    for candidate, seed in enumerate(drawn):
        total, squared = 0.0, products[candidate]
        for row in range(len(squares)):
            squared[row] = min(squares[seed] - 2 * squared[row] + squares[row], nearest[row])
            total += squared[row]
        if total < least:
            best, least = candidate, total
    total = 0.0
    for row, squared in enumerate(products[best]):
        nearest[row] = squared if squared > 1e-12 * squares[row] else 0.0  # less is rounding
        total += nearest[row]
        cumulative[row] = total
    return int(drawn[best])


@kernel
def _choose(products: Array, centres: Array, best: Array, nearest: Array) -> None:
    best[:] = math.inf
    for cluster in range(len(centres)):
        half_square = 0.0
        for value in centres[cluster]:
            half_square += value * value / 2
        for row in range(len(best)):
            cost = half_square - products[cluster, row]
            nearest[row], best[row] = cluster if cost < best[row] else nearest[row], min(best[row], cost)


@kernel
def _move(points: Array, nearest: Array, labels: Array, sums: Array, sizes: Array, centres: Array) -> int:
    """Only the points that change cluster are added and taken away. Returns how many did."""
    moved = 0
    for row in range(len(points)):
        if nearest[row] != labels[row]:
            for cluster, sign in ((labels[row], -1), (nearest[row], 1)):
                if cluster >= 0:
                    sizes[cluster] += sign
                    for field in range(points.shape[1]):
                        sums[cluster, field] += sign * points[row, field]
            labels[row], moved = nearest[row], moved + 1
    for cluster in range(len(centres)):
        for field in range(points.shape[1] if sizes[cluster] else 0):
            centres[cluster, field] = sums[cluster, field] / sizes[cluster]
    return moved
