"""The nearest-neighbour search that the proximity, clustering and supervised methods share.

It is brute force, vectorised over many points and without a branch, which at usual sample sizes is quicker than a tree.
No sum is reordered, so a point's result does not depend on its batch.
"""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.points import middle

Metric = Literal["euclidean", "manhattan", "cosine"]

_BLOCK_BYTES = 1024  # of one field, so that a block of points and its nearest neighbours stay in the L1 cache
_STRIDE = 4  # fields summed in one pass
_FEWEST_INDEXED = 1024  # points from which a k-d tree is quicker, doubled for each field
_MOST_RANKS = 100  # past which sorting all distances is quicker than keeping the nearest in order
_LARGEST_SINGLE = 1e17  # whose squares can still be summed in single precision


class Neighbours:
    """A sample to search. The cosine distance is 1 - cos, and 1/2 between the origin and any other point."""

    def __init__(self, sample: Array, metric: Metric = "euclidean") -> None:
        self.sample, self.metric = sample, metric
        # Far from the origin, single precision would round neighbours together. A point of the sample keeps ties exact.
        self._origin = middle(sample)
        self._placed = self._place(sample)

    def nearest(self, points: Array, k: int) -> tuple[Array, Array]:
        """For each point, the distances to its k nearest, rising, and their rows in the sample. Ties go by row."""
        row_bits = (1 << len(self.sample).bit_length()) - 1
        keys = self._keys(self._place(points), self._placed, k, row_bits)
        return self._distance((keys & ~row_bits).view(np.float64)), keys & row_bits

    def nearest_others(self, k: int) -> tuple[Array, Array]:
        """The same for the sample's own points, none being its own neighbour."""
        distances, rows = self.nearest(self.sample, k + 1)
        others = rows != np.arange(len(rows))[:, None]
        others[others.all(axis=1), -1] = False  # duplicates crowded the point itself out
        return distances[others].reshape(len(rows), -1), rows[others].reshape(len(rows), -1)

    def nearest_distances(self, points: Array, k: int) -> Array:
        """The distances of `nearest` alone: twice as quick, and good to six digits."""
        k = min(k, len(self.sample))
        if len(self.sample) >= _FEWEST_INDEXED << points.shape[1]:
            found = self._index.query(self._place(points), k, p=1 if self.metric == "manhattan" else 2)[0]
            return (found**2 / 2 if self.metric == "cosine" else found).reshape(len(points), k)
        if k > _MOST_RANKS:
            parts = np.array_split(points, 1 + len(points) * len(self.sample) // 2**16)
            return np.vstack([np.sort(np.partition(self.distances(part), k - 1)[:, :k]) for part in parts])
        points, sample = (
            np.clip(placed, -_LARGEST_SINGLE, _LARGEST_SINGLE).astype(np.float32)
            for placed in (self._place(points), self._placed)
        )
        return self._distance(self._keys(points, sample, k, 0).view(np.float32).astype(np.float64))

    def distances(self, points: Array) -> Array:
        """From each point to every point of the sample. Hand over a few hundred points at a time."""
        sums = np.empty((len(points), len(self.sample)))
        _all_sums(np.ascontiguousarray(self._placed.T), self._place(points), self.metric == "manhattan", sums)
        return self._distance(sums)

    @cached_property
    def _index(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._placed)

    def _keys(self, points: Array, sample: Array, k: int, row_bits: int) -> Array:
        """Positive floats sort like the integers of their bits, whose lowest can then carry the neighbour's row."""
        integer = np.dtype(f"i{points.itemsize}")
        keys, largest = np.empty((len(points), min(k, len(sample))), integer), np.iinfo(integer).max
        size, sums = _BLOCK_BYTES // points.itemsize, np.zeros(0)
        for start in range(0, len(points), size):
            some = points[start : start + size]
            if len(some) != len(sums):
                block, best = _aligned(some.T.shape, some.dtype), _aligned((keys.shape[1], len(some)), integer)
                sums = _aligned((len(some),), some.dtype)
            block[:], best[:] = some.T, largest
            _keep_nearest(block, sample, self.metric == "manhattan", row_bits, sums, sums.view(integer), best)
            keys[start : start + size] = best.T
        return keys

    def _place(self, points: Array) -> Array:
        placed = np.zeros((len(points), -(-points.shape[1] // _STRIDE) * _STRIDE))
        if self.metric == "cosine":
            placed[:, : points.shape[1]] = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
        else:
            placed[:, : points.shape[1]] = points - self._origin
        return placed

    def _distance(self, sums: Array) -> Array:
        if self.metric == "euclidean":
            return np.sqrt(sums, out=sums)
        return sums / 2 if self.metric == "cosine" else sums


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array that starts on a cache line: a vector that straddles two is stored at half the speed."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@kernel
def _sums(block: Array, point: Array, manhattan: bool, sums: Array) -> None:
    """The absolute or squared differences between a point and each column of the block, summed over fields."""
    for column in range(len(sums)):
        sums[column] = 0
    for field in range(0, len(point), _STRIDE):
        first, second, third, fourth = block[field], block[field + 1], block[field + 2], block[field + 3]
        at = point[field], point[field + 1], point[field + 2], point[field + 3]
        for column in range(len(sums)):
            a, b, c, d = first[column] - at[0], second[column] - at[1], third[column] - at[2], fourth[column] - at[3]
            sums[column] += (abs(a) + abs(b)) + (abs(c) + abs(d)) if manhattan else (a * a + b * b) + (c * c + d * d)


@kernel
def _all_sums(block: Array, points: Array, manhattan: bool, sums: Array) -> None:
    for row in range(len(points)):
        _sums(block, points[row], manhattan, sums[row])


@kernel
def _keep_nearest(
    block: Array, sample: Array, manhattan: bool, row_bits: int, sums: Array, keys: Array, best: Array
) -> None:
    """Each column of `best` is kept sorted. `keys` is the memory of `sums`, read as integers."""
    for row in range(len(sample)):
        _sums(block, sample[row], manhattan, sums)
        if row_bits:
            for column in range(len(keys)):
                keys[column] = keys[column] & ~row_bits | row
        for rank in range(len(best)):
            kept = best[rank]
            for column in range(len(keys)):
                kept[column], keys[column] = min(kept[column], keys[column]), max(kept[column], keys[column])
