"""Each field on its own, for the tails, where a sample holds too few points for a local method to go by.

There the distance to the neighbours is hundreds of times that in the middle, and differs at every refit.
"""

import math

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

# The share in each tail; then, for a normal field, where that begins and its mean excess over that edge.
_TAIL, _EDGE, _NORMAL_EXCESS = 0.05, 1.645, 0.42
# A tail is a cluster, such as a rare flag makes, if the values that these shares exceed lie this close together,
# relative to their distance from the edge. The model can judge a cluster, so the edge moves out to it.
_CLUSTER_SHARES, _TIGHT = (0.02, 0.01), 0.1


class Margins:
    """A scaled value is its own normal score, but in a tail shorter than a normal one it counts for more."""

    def __init__(self, points: Array) -> None:
        ordered = np.sort(points, axis=0)
        (low, below), (self.high, above) = _upper_tail(-ordered[::-1]), _upper_tail(ordered)
        self.low, self.excess = -low, np.array([below, above])

    def winsorised(self, points: Array) -> Array:
        return np.clip(points, self.low, self.high)

    def normal_score(self, points: Array) -> Array:
        """That of each point's most extreme field, less Bonferroni's allowance for the number of fields."""
        largest = np.zeros(len(points))
        _largest_score(points, self.low, self.high, self.excess, largest)
        return np.sqrt(np.maximum(largest**2 - 2 * math.log(points.shape[1]), 0.0))


def _upper_tail(ordered: Array) -> tuple[Array, Array]:
    """Each field's edge and its mean excess over that. A tail that holds one value does not count as short."""
    ranks = [math.ceil(share * (len(ordered) - 1)) for share in (_TAIL, *_CLUSTER_SHARES)]
    edge, inner, outer = ordered[::-1][ranks]
    edge = np.where(outer - inner < _TIGHT * (inner - edge), outer, edge)
    excess = np.maximum(ordered[len(ordered) - ranks[0] :] - edge, 0.0)
    count = np.count_nonzero(excess, axis=0)
    return edge, np.divide(excess.sum(axis=0), count, out=np.full(len(edge), np.inf), where=count > 0)


@kernel
def _largest_score(points: Array, low: Array, high: Array, excess: Array, largest: Array) -> None:
    for row in range(len(points)):
        for field in range(len(low)):
            size, side = abs(points[row, field]), int(points[row, field] > 0)
            past = size - (high[field] if side else -low[field])
            in_tail = _EDGE + past * _NORMAL_EXCESS / excess[side, field] if past > 0 else 0.0
            largest[row] = max(largest[row], size, in_tail)
