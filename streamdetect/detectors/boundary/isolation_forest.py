"""Isolation forest (Liu, Ting and Zhou, 2008): how few random cuts it takes to set a point apart."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.points import norms
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_BLOCK = 256  # points that descend a tree together, so that the processor can overlap their loads
_PER_SCALE = 0.03  # what lying one scale outside the sample adds to the distance


class ForestParameters(SampleParameters, frozen=True):
    trees: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 64
    tree_size: Annotated[int, msgspec.Meta(ge=4, le=4096)] = 256


def usual_path(size: Array | int) -> Array:
    """c(n), the mean length of a path in a tree of n points."""
    size = np.maximum(size, 1)
    harmonic = np.where(size > 2, np.log(np.maximum(size - 1, 1)) + np.euler_gamma, size - 1)
    return np.asarray(2 * harmonic - 2 * (size - 1) / size)


def isolation(mean_path: Array, size: int) -> Array:
    return np.asarray(np.exp2(-mean_path / max(float(usual_path(size)), 1.0)))


class Forest(Model):
    """Node 1 is a tree's root, and node n has children 2n and 2n + 1. A leaf sends every point left to the bottom."""

    def __init__(self, sample: Array, trees: int, size: int) -> None:
        random, self.size = np.random.default_rng(0), min(size, len(sample))
        self.depth = max(1, math.ceil(math.log2(self.size)))
        nodes = (trees, 2**self.depth)
        self.field = random.integers(0, sample.shape[1], nodes, np.uint32)
        self.cut = random.random(nodes)
        # Each tree takes a stretch of one shuffle, which is far quicker than a draw of its own.
        stretches = random.integers(0, len(sample), (trees, 1)) + np.arange(self.size)
        members = random.permutation(len(sample)).take(stretches, mode="wrap")
        start, count, cuts = np.zeros((3, trees, 2 * nodes[1]), np.int64)
        _grow(np.ascontiguousarray(sample.T), members, self.field, self.cut, start, count, cuts)
        self.path = cuts[:, nodes[1] :] + usual_path(np.arange(self.size + 1))[count[:, nodes[1] :]]
        self.low, self.high = np.sort(sample, axis=0)[[len(sample) // 200, -1 - len(sample) // 200]]

    def score(self, points: Array) -> tuple[Array, Array]:
        total, nodes = np.zeros(len(points)), np.empty(_BLOCK, np.uint32)
        _descend(np.ascontiguousarray(points), self.field, self.cut, self.path, self.depth, nodes, total)
        statistic = isolation(total / len(self.path), self.size)
        outside = points - np.clip(points, self.low, self.high)
        return statistic + _PER_SCALE * norms(outside), statistic


@kernel
def _grow(columns: Array, members: Array, field: Array, cut: Array, start: Array, count: Array, cuts: Array) -> None:
    """`field` and `cut` arrive holding random draws. A node's points are `count` of `members`, from `start` on."""
    for tree in range(len(field)):
        count[tree, 1] = members.shape[1]
        for node in range(1, field.shape[1]):
            rows = members[tree, start[tree, node] : start[tree, node] + count[tree, node]]
            chosen, low, high = int(field[tree, node]), math.inf, -math.inf
            for _ in range(len(columns) if len(rows) > 1 else 0):
                chosen = chosen + 1 if chosen + 1 < len(columns) else 0
                low, high = math.inf, -math.inf
                for row in rows:
                    low, high = min(low, columns[chosen, row]), max(high, columns[chosen, row])
                if low < high:
                    break
            at = low + cut[tree, node] * (high - low) if low < high else math.inf
            left = 0
            for place in range(len(rows)):
                row = rows[place]
                rows[place], rows[left] = rows[left], row
                left += columns[chosen, row] <= at
            field[tree, node], cut[tree, node] = chosen, at
            start[tree, 2 * node], start[tree, 2 * node + 1] = start[tree, node], start[tree, node] + left
            count[tree, 2 * node], count[tree, 2 * node + 1] = left, len(rows) - left
            cuts[tree, 2 * node] = cuts[tree, 2 * node + 1] = cuts[tree, node] + (low < high)


@kernel
def _descend(points: Array, field: Array, cut: Array, path: Array, depth: int, nodes: Array, total: Array) -> None:
    for first in range(0, len(points), len(nodes)):
        block, sums = points[first : first + len(nodes)], total[first : first + len(nodes)]
        for tree in range(len(field)):
            fields, cuts, paths = field[tree], cut[tree], path[tree]
            for row in range(len(block)):
                nodes[row] = 1
            for _ in range(depth):
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = 2 * node + (block[row, fields[node]] > cuts[node])
            for row in range(len(block)):
                sums[row] += paths[np.uint32(nodes[row] - len(paths))]


class IsolationForest(SampleDetector):
    """Finds points that a few random cuts set apart, at a cost that hardly grows with the number of fields.

    Its cuts follow the axes, so it misses a broken relation between fields that are each ordinary. The statistic is
    2^(-mean path / c(n)): about 0.5 or less for ordinary points, and near 1 for isolated ones. Each of the `trees` is
    grown on `tree_size` points of the sample.
    """

    parameters = ForestParameters

    def fit(self, sample: Array) -> Forest:
        return Forest(sample, self.params.trees, self.params.tree_size)
