"""Turns oddness into surprise, by the oddness that a watch has seen on one side of normal.

The body of the distribution is counted, and its tail is fitted. Anomalies are told from the tail by not being
connected to it: they lie past a valley, or in a heap that the common scores do not lead one to expect.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamdetect.arrays import Array
from streamdetect.calibration.extrapolation import EDGES, normal_log_survival, surprise_beyond

# A score beyond this is taken to have no connection with the normal ones.
DETACHED = 5.0

# The guard on learning, in which the budget has no say, stands this many times as far out as the common scores reach.
_GUARD_MARGIN = 1.15
_LEAST_GUARD = 3.3

# At the start nothing is known to be normal. What is then commoner than this is normal, however far out it lies.
_RARE = 0.006
_RARE_IF_GROSS = 0.015
_GROSS = 15.0
_SELDOM = 0.1
_FEWEST_FITTED = 500
_VALLEY = 8  # bins
_NARROW, _BROAD = 3, 7
_GAP = 12
_FEW_LEFT = 5e-4
_THINNING = 0.75  # from one bin to the next
_HEAP = 20.0  # times the expected count

# Nothing is more surprising than it would be under a normal curve: a constant's first small change is no anomaly.
NORMAL = -normal_log_survival(EDGES) / math.log(10)
# Eased past three standard deviations, for oddness so smooth that a tail lighter still can be believed.
NEARLY_NORMAL = -normal_log_survival(EDGES + np.clip(EDGES - 3, 0, 0.6)) / math.log(10)
_TIE_BREAK = 1e-4 * np.arange(len(EDGES))


def fit_tail(counts: Array, observations: float, limit: int, most: Array = NORMAL) -> tuple[Array, float]:
    """The surprise at each edge, and the greatest oddness to learn, from one side's share of some observations.

    The fit works outward from the common counts. None past bin `limit` is taken for common.
    No surprise passes `most`.
    """
    beyond = np.cumsum(counts[::-1])[::-1]
    common = np.count_nonzero(beyond > math.ceil(_RARE * observations))
    common_if_gross = np.count_nonzero(beyond > math.ceil(_RARE_IF_GROSS * observations))
    kept = min(int(common), max(int(common_if_gross), int(np.searchsorted(EDGES, _GROSS))), limit)
    # From the common scores alone, since anomalies that shade into normal ones do lengthen the fitted tail.
    guard = max(_LEAST_GUARD, _GUARD_MARGIN * float(EDGES[min(kept, len(EDGES) - 1)]))
    valley = len(EDGES)
    for attempt in range(6):
        kept = min(kept, len(EDGES) - 2 * _VALLEY)
        score = _surprise(counts, kept, trimmed=not attempt)
        # A valley is remembered: from its floor it no longer shows, and each attempt would creep further up the heap.
        valley = min(valley, kept + _valley(counts[kept:-1]))
        reach = kept + _connected(counts, kept, score, valley - kept)
        if not attempt:  # this fit is too unsure to vouch for points past a gap, such as one earlier anomaly
            gaps = np.convolve(counts[kept:], np.ones(_GAP), "valid") == 0
            reach = min(reach, kept + int(gaps.argmax()))
        elif not counts[kept:reach].any():
            break
        kept = reach
    # To be on this side at all is a surprise if next to nothing has been, as when a steady heartbeat stops.
    score += max(math.log10(_SELDOM * (observations + 1) / (beyond[0] + 1)), 0.0)
    return np.minimum(score, most) + _TIE_BREAK, guard


def _connected(counts: Array, kept: int, score: Array, most: int) -> int:
    """How many more bins look like more of the same tail, rather than like a heap of anomalies on top of it."""
    total, last = counts[:kept].sum(), counts[max(kept - _NARROW, 0) : kept].sum() / _NARROW
    counts, score = counts[kept:-1], score[kept:]
    expected = credible = -np.diff(total * 10**-score)
    if counts.sum() < _FEW_LEFT * total:  # a light core can give way to a heavy tail, which its fit would never reach
        credible = np.maximum(expected, last * _THINNING ** np.arange(2, len(counts) + 2))
    evidence = (_HEAP - 1) * credible - math.log(_HEAP) * counts
    seen, due = (np.convolve(bins, np.ones(_VALLEY), "valid") for bins in (counts, expected))
    if (missing := _far_fewer(seen, due)).any():
        first = int(missing.argmax())
        most = min(most, first + int(seen[first : first + _VALLEY].argmin()))
    evidence[most:] = -np.inf
    # A point or two that the fit finds merely unlikely is how a heavy tail first shows.
    benefit_of_doubt = np.minimum(np.cumsum(counts * (score[1:] < DETACHED)), 2) * math.log(_HEAP)
    return int(np.argmax(np.r_[0, np.cumsum(evidence) + benefit_of_doubt]))


def _valley(counts: Array) -> int:
    """The floor of the first valley before a heap: a wide one, or a narrow one if the heap is broad.

    One value that often recurs makes no broad heap.
    """
    wide, narrow = (np.convolve(counts, np.ones(width), "valid") for width in (_VALLEY, _NARROW))
    heap = _most_beyond(_NARROW * np.median(sliding_window_view(counts, _BROAD), axis=1))
    narrow = narrow[: len(heap)]
    floors = [len(counts)]
    if (low := _most_beyond(wide) > 8 + 3 * wide).any():
        floors.append(_floor(wide, int(low.argmax())))
    if (low := heap > 1.3 * narrow + 3.5 * np.sqrt(heap + narrow)).any():  # past what chance would give
        floors.append(_floor(narrow, int(low.argmax())) + 1)
    return min(floors)


def _floor(counts: Array, start: int) -> int:
    """The lowest place between `start` and the heap."""
    return start + int(counts[start : start + 1 + counts[start:].argmax()].argmin())


def _most_beyond(counts: Array) -> Array:
    return np.maximum.accumulate(counts[::-1])[::-1]


def _far_fewer(seen: Array, expected: Array) -> Array:
    return expected > 8 + 4 * seen


def _surprise(all_counts: Array, kept: int, *, trimmed: bool) -> Array:
    """The surprise at each edge, if the first `kept` bins are the normal ones, or if `trimmed`, most of them."""
    counts = np.where(np.arange(len(EDGES)) < kept, all_counts, 0.0)
    at_least = np.cumsum(counts[::-1])[::-1]
    total, end = at_least[0], np.count_nonzero(at_least)
    # Fitting many more points than were left out shows the shape of the tail even without them.
    points = max(_FEWEST_FITTED, 8 * math.sqrt(total), 16 * all_counts[kept:].sum())
    left_out = np.flatnonzero(all_counts[kept:])
    stop = kept + int(left_out[0]) if trimmed and len(left_out) else None
    while True:
        start = max(1, int(np.count_nonzero(at_least > points)))
        fitted = np.full(len(EDGES), math.log10((total + 2) / (at_least[start] + 1)))
        fitted[start:] += surprise_beyond(counts, start, stop)
        # Data of a few values stops short. If the fit promised points past the end, only the very end is fitted.
        promised = total * (10 ** -fitted[end] - 10 ** -fitted[end + 2 : end + _VALLEY + 1])
        seen = np.cumsum(all_counts[end : end + _VALLEY])[1:]
        if start >= end or not _far_fewer(seen, promised).any():
            break
        points = at_least[start] / 4
    # An edge takes the count of the bin below it too, so that a repeated value is never rarer than it was seen to be.
    reached = np.r_[total + 1, at_least[:-1]]
    return np.where(reached > 2, np.minimum(fitted, np.log10((total + 1) / np.maximum(reached, 2))), fitted)
