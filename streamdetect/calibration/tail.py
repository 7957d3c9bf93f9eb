"""From a histogram of raw scores to p-values: counted where they are common, and extrapolated from there.

Past a starting point u, the chance of exceeding x follows a Burr curve with a slope and a heaviness:

    -log S(x) = slope / (2 heaviness) * log(1 + heaviness * ((x / u)² - 1))

The slope is the Pareto index at u. A heaviness of 0 gives the tail of a normal curve, 1 a power law, and more a tail
that grows heavier still. S is averaged over the posterior of both, so a short history claims little.
"""

import math
from functools import lru_cache

import numpy as np

from streamdetect.arrays import Array

# Bins grow geometrically, so x / u depends only on how many bins lie between, and each curve is tabulated once.
BINS_PER_OCTAVE = 16
SMALLEST = 2.0**-6
EDGES = np.r_[0.0, SMALLEST * 2 ** (np.arange(64 * BINS_PER_OCTAVE) / BINS_PER_OCTAVE)]

_COMMON = 0.006  # whatever this share of the observations reaches is normal, however far out it lies
_GROSS_BIN, _COMMON_IF_GROSS = int(EDGES.searchsorted(10.0)), 0.015  # but raw scores past 10 need this share
_LEAST_GUARD, _GUARD_MARGIN = 3.3, 1.25  # the guard is this raw score, or this far past the common ones
_VALLEY = 6  # bins: a narrower dip in the counts is too often chance
_DEPTH = 1.5  # the root of the counts on both sides of a valley, over its own. Long tails have shallower dips.
_BY_CHANCE = 1.5  # three standard deviations of the root of a count
_FITTED_POINTS = 200, 8  # the fit takes the larger of the first, and the second times the root of the observations
_CENSORED = 0.03  # of the fitted points. Only the number of these largest is used, so anomalies cannot bend the curve.
_SLOPE_DOUBT = 0.5  # the prior's standard deviation in log(slope), around a normal curve's
_USUAL_HEAVINESS = 1.0  # the scale of its exponential prior: few tails are heavier than a power law
_METRIC_HEAVINESS = 0.25  # lighter for forecast errors, which are already scaled by their metric's tail

_SLOPE, _HEAVINESS = (
    grid.reshape(-1, 1)
    for grid in np.meshgrid(np.geomspace(0.7, 60, 48), [1e-9, 0.02, 0.05, 0.1, 0.16, 0.25, 0.35, 0.5, 0.7, 1, 1.4])
)
_WIDEST = 6 * BINS_PER_OCTAVE
_LAST_START = len(EDGES) - _WIDEST - 1
_KNOTS = np.unique(np.r_[0, np.geomspace(1, len(EDGES) - 1, 48).round()])


def _log_survival(bins: Array) -> Array:
    """For each curve, at so many bins past u."""
    return -_SLOPE / (2 * _HEAVINESS) * np.log1p(_HEAVINESS * (4 ** (bins / BINS_PER_OCTAVE) - 1))


_LOG_SURVIVAL, _AT_KNOTS = _log_survival(np.arange(_WIDEST + 1)), _log_survival(_KNOTS)
_LOG_MASS = _LOG_SURVIVAL[:, :-1] + np.log(-np.expm1(np.diff(_LOG_SURVIVAL)))

# The score of each edge if raw scores were standard normal.
_NORMAL = np.array([-math.log10(math.erfc(x / math.sqrt(2))) if x < 30 else x * x / math.log(100) + 2 for x in EDGES])


def fit_tail(
    counts: Array, observations: float, whole: Array | None = None, *, is_metric: bool = False
) -> tuple[Array, float]:
    """The score of each edge, and the guard, from the counts on one side of so many observations on both.

    `whole` is the same histogram before known anomalies were left out. `is_metric` says that the raw scores are
    forecast errors, whose scores the caller limits by the chance of a glitch.
    """
    common, valley = _common_and_valley(counts, observations)
    if is_metric:  # a metric's usual spikes may lie past the valley, so those counts are trimmed, but not removed
        valley = len(counts)
    elif whole is not None:  # `counts` may keep too few of the anomalies for the valley before them to show
        valley = min(valley, common + _valley(whole[common:], math.inf))
    counts = counts.copy()
    counts[valley:] = 0.0
    seen = _at_least(counts)
    counts[common:] = _without_heaps(counts, common)
    beyond = _at_least(counts)
    total = max(beyond[0], observations / 2)  # a side that is seldom reached is unusual in itself
    counted = np.log10((total + 2) / (beyond + 1))

    points = max(_FITTED_POINTS[0], _FITTED_POINTS[1] * math.sqrt(total))
    heaviness = _METRIC_HEAVINESS if is_metric and common < _GROSS_BIN else _USUAL_HEAVINESS
    while True:
        start = min(max(int(np.count_nonzero(beyond > points)) - 1, int(EDGES.searchsorted(1.0))), _LAST_START)
        score = counted.copy()
        rise = _extrapolated(counts[start:], beyond[start:], counted[start], valley - start, heaviness)
        score[start:] = counted[start] + rise
        if (EDGES[common] > _LEAST_GUARD and not is_metric) or points < _FITTED_POINTS[1]:
            break
        # Few distinct values end sooner than their start foretells. The fit then starts again, further out.
        edges = slice(start, min(valley, max(start, int(np.count_nonzero(seen))) + 1))  # up to the first that is empty
        promised = total * (10 ** -score[edges] - 10 ** -score[min(valley, len(EDGES) - 1)])
        if not np.count_nonzero(_root(promised) - _root(seen[edges]) > _BY_CHANCE):
            break
        points /= 4
    # A common value is never rarer than it was seen to be. Each edge takes the bin below it too, for repeated values.
    score[1 : common + 1] = np.minimum(score[1 : common + 1], counted[:common])
    score[0] = 0.0
    # No tail is lighter than a normal curve's of the same reach. Otherwise a constant's first small change would be an
    # anomaly, and so would a common heap that had moved a little.
    guard = max(_LEAST_GUARD, _GUARD_MARGIN * float(EDGES[common]))
    stretched = np.maximum(_stretched_normal(guard), counted[max(common - 1, 0)])
    return np.minimum(np.maximum.accumulate(score), np.minimum(stretched, _NORMAL)), guard


def _common_and_valley(counts: Array, observations: float) -> tuple[int, int]:
    """The edge that the common raw scores reach, and the end of the valley past which anomalies lie, if any do."""
    gross, reached = counts[_GROSS_BIN:].sum(), _at_least(counts)
    for set_aside in (gross, 0.0) if 0 < gross < _COMMON_IF_GROSS * observations else (0.0,):
        rare = _COMMON * observations + set_aside
        common = min(int(np.count_nonzero(reached > math.ceil(rare))), _LAST_START)
        valley = common + _valley(counts[common:], rare)
        if valley < len(counts):  # with no valley before them, the gross ones are part of the tail
            break
    return common, valley


@lru_cache(maxsize=64)
def _stretched_normal(guard: float) -> Array:
    return np.asarray(np.interp(EDGES * _LEAST_GUARD / guard, EDGES, _NORMAL))


@lru_cache(maxsize=256)
def _log_between(first: int, last: int) -> Array:
    """For each curve, the log of the chance of lying between these numbers of bins past u."""
    reached, passed = _log_survival(np.array([first, last])).T
    return np.asarray(reached + np.log(-np.expm1(passed - reached)))


def _at_least(counts: Array) -> Array:
    return counts[::-1].cumsum()[::-1]


def _root(counts: Array) -> Array:
    """Anscombe's transform, under which a Poisson count has a standard deviation of 1/2."""
    return np.asarray(np.sqrt(counts + 3 / 8))


def _valley(counts: Array, most: float) -> int:
    """The end of the first deep valley, if surely fewer than `most` lie past it. Those are anomalies."""
    if not len(filled := counts.nonzero()[0]):
        return len(counts)
    ends = [len(counts)]
    for width in (_VALLEY // 2, _VALLEY):  # a narrow valley before a high heap, or a wide one before a low heap
        roots = _root(np.convolve(counts[: filled[-1] + 2 * width], np.ones(width), "valid"))
        floor = np.minimum.accumulate(roots)
        for risen in np.flatnonzero(np.minimum(roots, roots[0]) > np.maximum(_DEPTH * floor, floor + _BY_CHANCE))[:1]:
            ends.append(risen - int(roots[risen::-1].argmin()) + width - 1)
    past = counts[min(ends) :].sum()
    return int(min(ends)) if past + 2 * math.sqrt(past) < most else len(counts)


def _without_heaps(counts: Array, start: int) -> Array:
    """The counts from `start` on, cut down so that they fall outward, since a heap may be anomalies in part."""
    sums = np.convolve(counts, np.ones(_VALLEY))
    before, around = sums[start : len(counts)], sums[_VALLEY // 2 :][start : len(counts)]
    most = np.minimum.accumulate(before + 2 * np.sqrt(before) + 1)  # an upper confidence bound for a Poisson count
    return counts[start:] * np.minimum(most / np.maximum(around, 1e-9), 1.0)


def _extrapolated(counts: Array, beyond: Array, score_at_start: float, valley: int, usual_heaviness: float) -> Array:
    """For each edge of these bins, -log10 of the chance of passing it, given that the first was passed."""
    bins = min(max(int(np.count_nonzero(beyond > max(2, _CENSORED * beyond[0]))), 1), _WIDEST)
    # Of the censored points it is known that none lies an octave past the largest, which counts against a heavy tail.
    end = max(min(int(np.count_nonzero(beyond)) + BINS_PER_OCTAVE, valley), bins + 1)
    log_likelihood = _LOG_MASS[:, :bins] @ counts[:bins] + _log_between(bins, end) * beyond[bins]
    normal_slope = max(math.log(100) * score_at_start - 0.5, 1.5)
    log_prior = -((np.log(_SLOPE[:, 0] / normal_slope) / _SLOPE_DOUBT) ** 2) / 2 - _HEAVINESS[:, 0] / usual_heaviness
    log_weight = log_likelihood + log_prior

    plausible = log_weight > log_weight.max() - 30
    joint = _AT_KNOTS.compress(plausible, axis=0)
    joint += log_weight[plausible, None]
    joint -= (peak := joint.max(axis=0))
    averaged = peak + np.log(np.exp(np.maximum(joint, -50, out=joint), out=joint).sum(axis=0))
    return np.interp(np.arange(len(counts)), _KNOTS, (averaged[0] - averaged) / math.log(10))
