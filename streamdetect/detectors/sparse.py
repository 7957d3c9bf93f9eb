"""Counts that are often zero, whose next value up is a long way off and yet no surprise."""

from collections.abc import Callable

import numpy as np

from streamdetect.arrays import Array
from streamdetect.calibration.tail import EDGES, NORMAL
from streamdetect.detectors.shared.points import OneHot, Scaling

_ZEROS = 0.3  # the least share of a sparse field's values
_TIED = 0.15  # a correlation with another field
_BY_CHANCE = 1.7  # the correlation that chance can give, times the root of how often the count was above zero
_SMALL = 1.5  # the mean of a small count, where it is above zero
_MOST = 1e6  # steps
_NATS = np.arange(0.0, 40.0, 0.25)
_NORMAL_NATS = NORMAL * np.log(10)
_GROSS = 5.5  # standard deviations, past which the method soon has its way: its own oddness may have a heavy tail


class SparseCounts:
    """Holds the oddness that such counts cause to their chance, each taken to fall off geometrically past one step.

    By distance alone the twos lie in a heap past a valley, which calibration takes for anomalies and the guard never
    lets in. Where a count goes with another field, whether it is zero is still the method's to judge, and unless it is
    small, so is its size.
    """

    def __init__(self, sample: Array, codes: Array) -> None:
        self.columns = np.flatnonzero(np.count_nonzero(sample == 0, axis=0) > _ZEROS * len(sample))
        if not len(self.columns):
            return
        values = np.nan_to_num(sample[:, self.columns])
        steps = np.where((values > 0).any(axis=0), values.min(axis=0, where=values > 0, initial=np.inf), 1.0)
        counts = _counts(values, steps)
        seen, total = np.count_nonzero(counts, axis=0), counts.sum(axis=0)
        tied = _ties(sample, codes, self.columns) > np.maximum(_TIED, _BY_CHANCE / np.sqrt(seen + 1))
        kept = (seen == np.count_nonzero(values, axis=0)) & ~(tied & (total > _SMALL * seen))
        self.columns, self.steps, self.tied, seen, total = (
            each[kept] for each in (self.columns, steps, tied, seen, total)
        )
        # The nats of reaching 1, and of each step further.
        self.first = np.log((len(sample) + 1) / (seen + 1))
        self.further = np.log((total + 5) / (total - seen + 0.5))
        self.beyond = _nats_of_sum(self.first, self.further)

    def temper(self, values: Array, raw_score: Array, assess: Callable[[Array, Array], Array]) -> None:
        """Lower `oddness` in place. `assess` gives the oddness of some rows, had they other values."""
        if not len(self.columns):
            return
        counts = _counts(values[:, self.columns], self.steps)
        each = np.where(counts > 0, self.first + (counts - 1) * self.further, 0.0)
        nats = each.sum(axis=1, where=~self.tied) + each.max(axis=1, where=self.tied, initial=0.0)
        most = np.interp(np.interp(nats, _NATS, self.beyond) + np.maximum(nats - _NATS[-1], 0.0), _NORMAL_NATS, EDGES)
        most *= np.exp(np.clip(most - _GROSS, 0.0, 100.0) / 2)
        lowered = counts > self.tied
        if len(rows := np.flatnonzero(lowered.any(axis=1) & (raw_score > most))):
            without = values[rows]
            without[:, self.columns] = np.where(lowered[rows], self.tied * self.steps, without[:, self.columns])
            together = (most[rows] ** 4 + np.minimum(assess(rows, without), 1e70) ** 4) ** 0.25
            raw_score[rows] = np.minimum(raw_score[rows], together)


def _counts(values: Array, steps: Array) -> Array:
    """In steps, or 0 for a value that is no whole number of them."""
    exact = np.clip(values, 0.0, _MOST * steps) / steps
    whole = np.rint(exact)
    return np.where((np.abs(exact - whole) < 1e-6) & (whole < _MOST), whole, 0.0)


def _ties(sample: Array, codes: Array, columns: Array) -> Array:
    """Each of these columns' strongest correlation with another."""
    points = OneHot(codes).append(Scaling(sample, "both").apply(sample), codes)
    points = points - points.mean(axis=0)
    points /= np.maximum(np.linalg.norm(points, axis=0), 1e-9)
    ties = np.abs(points[:, columns].T @ points)
    ties[np.arange(len(columns)), columns] = 0.0
    return np.asarray(ties.max(axis=1))


def _nats_of_sum(first: Array, further: Array) -> Array:
    """For each of `_NATS`, -log of the chance that the counts' nats add up to as much, each being rounded up."""
    chances = np.eye(1, len(_NATS))[0]
    for one, step in zip(first.tolist(), further.tolist(), strict=True):
        reached = np.exp(-one - step * np.maximum(np.floor((_NATS[:-1] - one) / step) + 1, 0.0))
        both = np.convolve(chances, -np.diff(np.r_[1.0, reached, 0.0]))
        chances = np.r_[both[: len(_NATS) - 1], both[len(_NATS) - 1 :].sum()]
    return np.asarray(-np.log(np.maximum(np.cumsum(chances[::-1])[::-1], np.exp(-_NATS))))
