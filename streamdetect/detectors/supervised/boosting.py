"""A classifier for the rare class: resampling, then gradient-boosted trees."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.neighbours import Neighbours
from streamdetect.detectors.supervised.base import Classifier, LabelledParameters, SupervisedDetector, TrainingSet

_BINS = 64
_SEARCHED = 8192  # points, at most and on average, on which a tree's splits are chosen
_L2 = 1.0  # regularisation, added to a leaf's hessian, so that a few points cannot make a large step
_LEAST_HESSIAN = 0.05
_LONGEST_STEP = 4.0

Resampling = Literal["over", "under", "smote", "none"]

_SMOTE_NEIGHBOURS = 5


class Trees:
    """Gradient-boosted trees on binned fields, with logistic loss and Newton steps (Chen and Guestrin, 2016).

    Each tree is complete, and stored as a heap. A node that does not split sends every point left.
    """

    def __init__(self, points: Array, positive: Array, trees: int, depth: int, rate: float) -> None:
        columns = np.ascontiguousarray(points.T)
        cuts, binned = np.array([_cuts(column, positive) for column in columns]), np.empty(points.shape, np.uint8)
        _bin(columns, cuts, binned.T)
        self.start = math.log(np.count_nonzero(positive) / np.count_nonzero(~positive))
        self.fields, bins = np.zeros((2, trees, 2**depth - 1), np.int64)
        self.leaves = np.zeros((trees, 2**depth))
        margin, node = np.full(len(points), self.start), np.empty(len(points), np.int64)
        random = np.random.default_rng(0)
        sums, sizes = np.empty((2, 2 ** (depth - 1), points.shape[1], _BINS, 2)), np.empty(2**depth, np.int64)
        for fields, last_left, leaves in zip(self.fields, bins, self.leaves, strict=True):
            probability = 1 / (1 + np.exp(-margin))
            gradient, hessian = positive - probability, probability * (1 - probability)
            # Splits are chosen on a subsample, drawn in proportion to the gradient and weighted by the inverse.
            kept = np.abs(gradient) * (_SEARCHED / (np.abs(gradient).sum() + 1e-300))
            rows = np.flatnonzero(random.random(len(kept)) < kept)
            weight = 1 / np.minimum(kept[rows], 1.0)
            weighted = weight * gradient[rows], weight * hessian[rows]
            _grow(binned.take(rows, axis=0), *weighted, depth, sums, sizes, node, fields, last_left)
            node[:] = 0
            for level in range(depth):
                _descend(binned, level, fields, last_left, node)
            steps = np.bincount(node, gradient, len(leaves)) / (np.bincount(node, hessian, len(leaves)) + _L2)
            leaves[:] = rate * np.clip(steps, -_LONGEST_STEP, _LONGEST_STEP)
            margin += leaves[node]
        self.cuts = cuts[self.fields, bins]

    def log_odds(self, points: Array) -> Array:
        margin, node = np.full(len(points), self.start), np.empty(min(len(points), 256), np.uint64)
        _add_leaves(np.ascontiguousarray(points), self.fields.view(np.uint64), self.cuts, self.leaves, node, margin)
        return margin


def _cuts(column: Array, positive: Array) -> Array:
    """Half by the quantiles of each class, or the rare one would share a single bin. Each lies between two values."""
    values, shares = np.sort(column), np.arange(1, _BINS // 2) / (_BINS // 2)
    classes = [np.sort(column.compress(each)) for each in (positive, ~positive)]
    marks = [each[(shares * len(each)).astype(int)] for each in classes]
    edges: Array = np.r_[np.nextafter(marks[0], -np.inf), marks[1], classes[1][-1]]
    below = values.searchsorted(edges, "right")
    below = np.unique(below[(below > 0) & (below < len(values))])
    return np.r_[(values[below - 1] + values[below]) / 2, np.full(_BINS - len(below), np.inf)]


@kernel
def _bin(columns: Array, cuts: Array, binned: Array) -> None:
    """Counting the cuts below a value takes no branch, and so is quicker than a search."""
    for field in range(len(columns)):
        own = cuts[field]
        for row, value in enumerate(columns[field]):
            below = 0
            for place in range(len(own)):
                below += own[place] < value
            binned[field, row] = below


@kernel
def _grow(
    binned: Array, gradient: Array, hessian: Array, depth: int,
    both: Array, sizes: Array, node: Array, fields: Array, last_left: Array,
) -> None:  # fmt: skip
    node[:] = 0
    for level in range(depth):
        first = (1 << level) - 1
        # Histogram subtraction: only the smaller sibling is summed. The other has what is left of their parent's sums.
        sizes[:] = 0
        for row in range(len(binned)):
            sizes[node[row]] += 1
        sums, parents = both[level & 1], both[1 - (level & 1)]
        sums[: 1 << level] = 0.0
        for row in range(len(binned)):
            if level and _is_larger(node[row], sizes):
                continue
            own, row_gradient, weight = sums[node[row]], gradient[row], hessian[row]
            for field in range(binned.shape[1]):
                own[field, binned[row, field], 0] += row_gradient
                own[field, binned[row, field], 1] += weight
        for each in range(1 << level):
            if level and _is_larger(each, sizes):
                _subtract(parents[each >> 1], sums[each ^ 1], sums[each])
            fields[first + each], last_left[first + each] = _best_split(sums[each])
        _descend(binned, level, fields, last_left, node)


@kernel
def _descend(binned: Array, level: int, fields: Array, last_left: Array, node: Array) -> None:
    for row in range(len(binned)):
        parent = np.uint64((1 << level) - 1 + node[row])
        node[row] = 2 * node[row] + (binned[row, np.uint64(fields[parent])] > last_left[parent])


@kernel
def _is_larger(node: int, sizes: Array) -> bool:
    return bool(sizes[node] + (node & 1) > sizes[node ^ 1])


@kernel
def _subtract(parent: Array, sibling: Array, sums: Array) -> None:
    for field in range(len(sums)):
        for place in range(_BINS):
            sums[field, place, 0] = parent[field, place, 0] - sibling[field, place, 0]
            sums[field, place, 1] = parent[field, place, 1] - sibling[field, place, 1]


@kernel
def _best_split(sums: Array) -> tuple[int, int]:
    gradient = hessian = 0.0
    for place in range(_BINS):
        gradient += sums[0, place, 0]
        hessian += sums[0, place, 1]
    best, split = gradient * gradient / (hessian + _L2) + 1e-9, (0, _BINS - 1)
    for field in range(len(sums)):
        left = weight = 0.0
        for place in range(_BINS - 1):
            left += sums[field, place, 0]
            weight += sums[field, place, 1]
            gain = left * left / (weight + _L2) + (gradient - left) ** 2 / (hessian - weight + _L2)
            if gain > best and min(weight, hessian - weight) >= _LEAST_HESSIAN:
                best, split = gain, (field, place)
    return split


@kernel
def _add_leaves(points: Array, fields: Array, cuts: Array, leaves: Array, node: Array, margin: Array) -> None:
    """A block of points goes down one level at a time, so that no step waits for the one before."""
    inner = np.uint64(fields.shape[1])
    for start in range(0, len(points), max(len(node), 1)):
        size = min(len(node), len(points) - start)
        block, sums = points[start : start + size], margin[start : start + size]
        for tree in range(len(fields)):
            field, cut, leaf = fields[tree], cuts[tree], leaves[tree]
            node[:] = 0
            while node[0] < inner:
                for row in range(size):
                    at = node[row]
                    node[row] = at + at + np.uint64(1) + np.uint64(block[row, field[at]] > cut[at])
            for row in range(size):
                sums[row] += leaf[node[row] - inner]


def resampled(common: Array, rare: Array, how: Resampling, ratio: float) -> tuple[Array, Array]:
    """With at least `ratio` rare points to each common one. Every rare point is kept."""
    random, lacking = np.random.default_rng(0), round(ratio * len(common)) - len(rare)
    if how == "none" or lacking <= 0:
        return common, rare
    if how == "under":
        return common[random.permutation(len(common))[: round(len(rare) / ratio)]], rare
    chosen = np.resize(random.permutation(len(rare)), lacking)
    added = rare[chosen]
    if how == "smote":
        neighbours = Neighbours(rare).nearest_others(min(_SMOTE_NEIGHBOURS, len(rare) - 1))[1]
        toward = rare[neighbours[chosen, random.integers(neighbours.shape[1], size=lacking)]]
        added += random.random((lacking, 1)) * (toward - added)
    return common, np.vstack([rare, added])


class SupervisedParameters(LabelledParameters, frozen=True):
    resample: Resampling = "over"
    ratio: Annotated[float, msgspec.Meta(ge=0.001, le=1.0)] = 0.2
    trees: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50
    depth: Annotated[int, msgspec.Meta(ge=1, le=8)] = 4
    rate: Annotated[float, msgspec.Meta(gt=0.0, le=1.0)] = 0.2


class BoostedClassifier(Classifier):
    def __init__(self, training: TrainingSet, params: SupervisedParameters) -> None:
        normal, anomalous = resampled(training.normal, training.anomalous, params.resample, params.ratio)
        positive = np.repeat([False, True], [len(normal), len(anomalous)])
        self.trees = Trees(np.vstack([normal, anomalous]), positive, params.trees, params.depth, params.rate)
        # Prior correction: the resampled set holds far more anomalies than the stream does.
        self.correction = math.log(training.odds) - self.trees.start

    def score(self, points: Array) -> tuple[Array, Array]:
        log_odds = self.trees.log_odds(points) + self.correction
        return log_odds, (1 + np.tanh(log_odds / 2)) / 2


class Supervised(SupervisedDetector):
    """Finds events like those that were labelled anomalous, however ordinary each of their fields.

    It misses a new kind of anomaly, unless that lies far outside every normal example. The statistic is the
    probability of an anomaly. Until 300 events are labelled normal and 5 anomalous it scores as `mahalanobis` does,
    with a statistic of 0.

    The classifier is `trees` gradient-boosted trees of this `depth`, each taking the share `rate` of its full step.
    `resample` brings anomalies up to `ratio` for each normal example: `over` repeats them, `smote` adds points
    between neighbouring ones, `under` drops normal examples, and `none` leaves the sample as it is.
    """

    parameters = SupervisedParameters

    def fit(self, training: TrainingSet) -> BoostedClassifier:
        return BoostedClassifier(training, self.params)
