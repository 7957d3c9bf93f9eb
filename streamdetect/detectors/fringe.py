"""The outermost points of a sample in one or two fields, where a local method has too few neighbours to go by."""

from collections.abc import Callable

import numpy as np

from streamdetect.arrays import Array

MOST_FIELDS = 2  # with more, neighbours are far apart everywhere, and the fringe is no different
_SHARE = 0.02  # on each side
_AT_EDGE = 2.05  # oddness: where a normal curve's fringe begins
_LENGTH = 0.25  # oddness. That curve would give 0.37, at which the guard cuts a skewed tail shorter at each refit.
_GROSS = 8.0  # past this the method soon has its way, or its own tail inside the edges would outrank a gross value


class Fringe:
    """Holds the oddness of lying far out to the distance past the edge, in lengths of the sample's own fringe.

    Inside, neighbours are so close that an ordinary tail would lie hundreds of spreads out, differently at each refit.
    """

    def __init__(self, points: Array) -> None:
        ordered, outer = np.sort(points, axis=0), max(1, int(_SHARE * len(points)))
        self.low, self.high = ordered[min(outer, len(points) - 1)], ordered[max(-outer - 1, -len(points))]
        self.below, self.above = _mean_length(self.low - ordered[:outer]), _mean_length(ordered[-outer:] - self.high)

    def temper(self, points: Array, raw_score: Array, assess: Callable[[Array, Array], Array]) -> None:
        """Lower `oddness` in place, unless a point drawn in to the edge is still odd. `assess` scores such points."""
        if not len(rows := np.flatnonzero(raw_score > _AT_EDGE)):
            return
        drawn_in = np.clip(points[rows], self.low, self.high)
        past = points[rows] - drawn_in
        most = _AT_EDGE + (np.abs(past) / np.where(past > 0, self.above, self.below)).sum(axis=1) * _LENGTH
        most *= np.clip(most / _GROSS, 1.0, 1e6) ** 2
        if (lowered := past.any(axis=1) & (raw_score[rows] > most)).any():
            rows = rows[lowered]
            raw_score[rows] = np.minimum(raw_score[rows], np.maximum(most[lowered], assess(rows, drawn_in[lowered])))


def _mean_length(lengths: Array) -> Array:
    """Of those above zero, for each field. A sharp edge has next to none, and so excuses nothing."""
    return np.asarray(lengths.sum(axis=0) / np.maximum(np.count_nonzero(lengths, axis=0), 1) + 1e-9)
