"""The one-class support vector machine (Schölkopf and others, 2001), with a Gaussian kernel."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.points import norms, without_extremes
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_TOLERANCE = 1e-3  # on the optimality conditions, as in LIBSVM
_WORKING_SET = 128
_MOST_STEPS = 2000  # on one working set
_FAR = 1e4  # kernel widths; farther out, rounding would swamp the difference of two squares
_LEAST_EXPONENT = -100.0  # underflow is slow
_BLOCK = 32_768  # kernel values at a time, to stay in the cache


class OneClassSvmParameters(SampleParameters, frozen=True):
    nu: Annotated[float, msgspec.Meta(ge=0.001, le=0.99)] = 0.1
    gamma: Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)] | None = None


class SupportVectors(Model):
    def __init__(self, sample: Array, nu: float, gamma: float | None) -> None:
        common = without_extremes(sample)
        self.centre = common.mean(axis=0)
        self.width = math.sqrt(1 / gamma if gamma else common.var(axis=0).sum() or sample.shape[1])
        left = self._lift(sample)[0]
        right = np.c_[2 * left[:, :-2], left[:, -1], left[:, -2]]
        weights, support = _solve(left, right, nu)
        self.vectors, self.weights = right[weights > 0], weights[weights > 0]
        # Only points of full weight lie below the level, and at most the share nu can have it.
        inside, outside = support[weights < 1].min(), support[weights > 0].max()
        self.level = min(inside * (1 - 1e-9), (inside + outside) / 2)

    def score(self, points: Array) -> tuple[Array, Array]:
        lifted, radius = self._lift(points)
        support = _support(lifted, self.vectors, self.weights)
        # Far out, this is the distance to the nearest support vector, until the kernel vanishes.
        outside = np.sqrt(np.abs(np.log(support / self.weights.sum())).round(12))
        return outside + 0.1 * radius, self.level - support

    def _lift(self, points: Array) -> tuple[Array, Array]:
        """Rows (x, -|x|², 1), whose product with (2y, 1, -|y|²) is the kernel's exponent; and each point's radius."""
        apart = (points - self.centre) / self.width
        radius = norms(apart)
        lifted = np.ones((len(points), points.shape[1] + 2))
        np.divide(apart, np.maximum(radius / _FAR, 1.0)[:, None], out=lifted[:, :-2])
        lifted[:, -2] = -(np.minimum(radius, _FAR) ** 2)
        return lifted, radius


def _similarity(left: Array, right: Array) -> Array:
    exponents = left @ right.T
    return np.exp(exponents.clip(_LEAST_EXPONENT, 0.0, out=exponents), out=exponents)


def _support(left: Array, right: Array, weights: Array) -> Array:
    support, rows = np.empty(len(left)), max(16, _BLOCK // len(right))
    for start in range(0, len(left), rows):
        support[start : start + rows] = _similarity(left[start : start + rows], right) @ weights
    return support


def _solve(left: Array, right: Array, nu: float) -> tuple[Array, Array]:
    """The weights w in [0, 1] that sum to nu·n and minimise wᵀKw, and Kw.

    Each round optimises a working set of the points that most violate the KKT conditions, so K is never held whole.
    """
    size = len(left)
    weights = np.empty(size)
    weights[np.argsort(left[:, -2], kind="stable")] = np.clip(nu * size - np.arange(size), 0.0, 1.0)  # outermost first
    support = _support(left, right[weights > 0], weights[weights > 0])
    for _ in range(100 + size):
        order = np.argsort(support)
        may_rise, may_fall = order[weights[order] < 1], order[weights[order] > 0]
        if support[may_fall[-1]] - support[may_rise[0]] < _TOLERANCE:
            break
        rows = np.union1d(may_rise[: _WORKING_SET // 2], may_fall[-_WORKING_SET // 2 :])
        improved = weights[rows]
        _smo(_similarity(left[rows], right[rows]), improved, support[rows])
        change, weights[rows] = improved - weights[rows], improved
        if not change.any():
            break
        support += _support(left, right[rows[change != 0]], change[change != 0])
    return weights, support


@kernel
def _smo(similarity: Array, weights: Array, support: Array) -> None:
    """Sequential minimal optimisation: move weight to the least supported point, from where that gains the most."""
    for _ in range(_MOST_STEPS):
        taker, least, most = 0, math.inf, -math.inf
        for row in range(len(weights)):
            if weights[row] < 1 and support[row] < least:
                taker, least = row, support[row]
            if weights[row] > 0:
                most = max(most, support[row])
        if most - least < _TOLERANCE / 2:
            return
        giver, gain, step = 0, 0.0, 0.0
        for row in range(len(weights)):
            gap, hessian = support[row] - least, max(2 - 2 * similarity[taker, row], 1e-12)
            if weights[row] > 0 and gap > 0 and gap * gap > gain * hessian:
                giver, gain, step = row, gap * gap / hessian, gap / hessian
        step = min(step, 1 - weights[taker], weights[giver])
        weights[taker] += step
        weights[giver] -= step
        for row in range(len(weights)):
            support[row] += step * (similarity[taker, row] - similarity[giver, row])


class OneClassSvm(SampleDetector):
    """Finds points outside a smooth boundary of any shape around the normal ones.

    It misses gaps narrower than its kernel, exp(-`gamma` · distance²); by default `gamma` is one over the sum of the
    fields' variances, and a larger one draws a tighter boundary. At most the share `nu` of the sample lies outside.
    The statistic is the decision function, on LIBSVM's scale but positive outside.
    """

    parameters = OneClassSvmParameters

    def fit(self, sample: Array) -> SupportVectors:
        return SupportVectors(sample, self.params.nu, self.params.gamma)
