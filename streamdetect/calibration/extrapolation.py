"""The chance of an oddness greater than any seen, from a histogram of those that were.

It is averaged over every curve that the counts leave plausible, from the normal one to tails as heavy as Cauchy's,
so that a young watch claims little and grows surer with evidence. Bins grow geometrically, which makes a change of
scale a shift along one table.
"""

import math

import numpy as np

from streamdetect.arrays import Array

BINS_PER_OCTAVE = 16
SMALLEST = 2.0**-6
EDGES = np.r_[0.0, SMALLEST * 2 ** (np.arange(64 * BINS_PER_OCTAVE) / BINS_PER_OCTAVE)]

_MOST_EVIDENCE = 800.0  # no real tail is exactly one of these curves, so the fit is never surer than this many points
_STUDENT = np.array([50, 28, 18, 13, 10, 8, 6.5, 5.3, 4.3, 3.6, 3, 2.5, 2, 1.5, 1])[:, None]  # degrees of freedom
_PARETO = np.array([1e-9, 0.03, 0.06, 0.1, 0.15, 0.22, 0.3, 0.42, 0.6, 0.9])[:, None]  # shapes
_LOG_PRIOR = np.log(np.r_[1.0, 0.12 * np.exp(-3 / _STUDENT[:, 0]), 0.3, 0.05 * np.exp(-5 * _PARETO[1:, 0])])

_UNIT = len(EDGES)  # the column at which a curve of scale 1 meets an oddness of 1
_ONE = int(np.searchsorted(EDGES, 1.0))
_SCALES = np.arange(2 * BINS_PER_OCTAVE, -5 * BINS_PER_OCTAVE, -1)  # in bins, from the middle of the points
_KNOTS = np.unique(np.r_[0, np.geomspace(1, len(EDGES), 48).round()]).astype(int)


def normal_log_survival(sizes: Array) -> Array:
    far = np.maximum(sizes, 20.0)
    result = -(far**2) / 2 - np.log(far * math.sqrt(math.pi / 2))
    result[sizes < 20] = [math.log(math.erfc(size / math.sqrt(2))) for size in sizes[sizes < 20]]
    return result


def _curves() -> tuple[Array, Array]:
    """For each curve and column, the log of the chance of passing it, and of ending before the next."""
    sizes = 2 ** (np.arange(-_UNIT, _UNIT + 20 * BINS_PER_OCTAVE) / BINS_PER_OCTAVE)
    middles = sizes * 2 ** (0.5 / BINS_PER_OCTAVE)
    student = np.log(middles) - (_STUDENT + 1) / 2 * np.log1p(middles**2 / _STUDENT)
    student = np.logaddexp.accumulate(student[:, ::-1], axis=1)[:, ::-1]
    survival = np.vstack([normal_log_survival(sizes), student - student[:, :1], -np.log1p(_PARETO * sizes) / _PARETO])
    return survival, survival[:, :-1] + np.log(np.maximum(-np.expm1(np.diff(survival)), 1e-300))


_LOG_SURVIVAL, _LOG_MASS = _curves()


def surprise_beyond(counts: Array, start: int, stop: int | None) -> Array:
    """For edge `start` and each later one, the surprise of passing it, given that `start` was passed.

    Points from bin `stop` on were left out of the counts, so their absence says nothing.
    """
    weights = np.trim_zeros(counts[start:], "b")
    points = weights.sum()
    middle = (weights @ np.arange(start, start + len(weights)) + max(start, _ONE)) / (points + 1)
    scales = _SCALES + round(min(middle, _UNIT - _SCALES[0]))
    columns = _UNIT - scales
    at_start = _LOG_SURVIVAL[:, columns + start]
    log_likelihood = np.zeros_like(at_start)
    if points:
        first = columns[0] + start
        masses = _LOG_MASS[:, first : first + len(weights) + len(scales) - 1]
        log_likelihood += [np.correlate(mass, weights) for mass in masses] - points * at_start
    if stop is not None and stop > start:
        log_likelihood -= points * np.log(-np.expm1(_LOG_SURVIVAL[:, columns + stop] - at_start) + 1e-300)
    # Oddness reads roughly like standard deviations, which gives a scale where there are few points.
    log_prior = _LOG_PRIOR[:, None] - 1.5 * np.log1p(((scales - _ONE) / BINS_PER_OCTAVE) ** 2)
    log_weight = log_prior + log_likelihood * min(1.0, _MOST_EVIDENCE / max(points, 1.0))

    # A curve that is nearly ruled out still decides the far tail if it is the heaviest, so each keeps its best scales.
    curve, scale = np.nonzero(log_weight > log_weight.max(axis=1, keepdims=True) - 8)
    knots = np.unique(np.minimum(start + _KNOTS, len(EDGES) - 1))
    joint = _LOG_SURVIVAL[curve[:, None], columns[scale, None] + knots] + (log_weight - at_start)[curve, scale, None]
    peak = joint.max(axis=0)
    averaged = peak + np.log(np.exp(np.maximum(joint - peak, -50)).sum(axis=0))
    return np.interp(EDGES[start:], EDGES[knots], (averaged[0] - averaged) / math.log(10))
