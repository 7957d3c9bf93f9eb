"""Each field on its own, for the tails, where a sample holds too few points for a local method to go by.

There the distance to the neighbours is hundreds of times that in the middle, and differs at every refit.
"""

import math

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

# The share in each tail; then, for a normal field, where that begins and its mean excess over that edge.
_TAIL, _EDGE, _NORMAL_EXCESS = 0.05, 1.645, 0.42


class Margins:
    """A scaled value is its own normal score, but in a tail shorter than a normal one it counts for more."""

    def __init__(self, points: Array) -> None:
        ordered, outer = np.sort(points, axis=0), math.ceil(_TAIL * (len(points) - 1))
        self.low, self.high = ordered[outer], ordered[-1 - outer]
        excess = np.array([self.low - ordered[:outer], ordered[len(points) - outer :] - self.high])
        # A tail that holds one value shows no excess, and is given a normal field's.
        count = np.count_nonzero(excess, axis=1)
        self.excess = np.divide(excess.sum(axis=1), count, out=np.full(count.shape, _NORMAL_EXCESS), where=count > 0)

    def winsorised(self, points: Array) -> Array:
        return np.clip(points, self.low, self.high)

    def normal_score(self, points: Array) -> Array:
        """That of each point's most extreme field, less Bonferroni's allowance for the number of fields."""
        largest = np.zeros(len(points))
        _largest_score(points, self.low, self.high, self.excess, largest)
        return np.sqrt(np.maximum(largest**2 - 2 * math.log(points.shape[1]), 0.0))


@kernel
def _largest_score(points: Array, low: Array, high: Array, excess: Array, largest: Array) -> None:
    for row in range(len(points)):
        for field in range(len(low)):
            size, side = abs(points[row, field]), int(points[row, field] > 0)
            past = size - (high[field] if side else -low[field])
            in_tail = _EDGE + past * _NORMAL_EXCESS / excess[side, field] if past > 0 else 0.0
            largest[row] = max(largest[row], size, in_tail)
