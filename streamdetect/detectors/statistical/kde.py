"""Gaussian kernel density estimation, which `denclue` also builds on."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.points import least_variance, middle, squared_norms
from streamdetect.detectors.shared.sampled import Model, SampleParameters, VarianceDetector

_BLOCK = 65_536  # pairs at a time, to stay in the cache
_LEAST_LOG = -80.0  # the logarithm below which single precision underflows, which is slow


def scott(sample: Array) -> float:
    """Scott's rule for the bandwidth, in standard deviations."""
    return len(sample) ** (-1 / (sample.shape[1] + 4))


class GaussianKernels:
    """A kernel of height 1 on each point of the sample. Works on points that have been `placed`."""

    def __init__(self, sample: Array, bandwidth: Array | float) -> None:
        self._origin, self._bandwidth = middle(sample), bandwidth
        self.centres = self.placed(sample)
        self._terms = np.vstack([self.centres.T, np.ones(len(sample)), -(self.centres**2).sum(axis=1) / 2])

    def placed(self, points: Array) -> Array:
        """In bandwidths, from the middle of the sample."""
        return (points - self._origin) / self._bandwidth

    def logs(self, placed: Array, left_out: Array | None = None) -> Array:
        """The logarithm of each kernel at each point, but for the one kernel `left_out` for each."""
        extra = np.ones((len(placed), 2))
        extra[:, 0] = squared_norms(placed) / -2
        logs = np.hstack([placed, extra]) @ self._terms
        if left_out is not None:
            logs[np.arange(len(placed)), left_out] = -1e300
        return logs

    def blocks(self, points: int) -> list[slice]:
        size = max(_BLOCK // len(self.centres), 1)
        return [slice(start, start + size) for start in range(0, points, size)]

    def log_sum(self, placed: Array, left_out: Array | None = None) -> Array:
        """The logarithm of the sum of the kernels, which keeps falling however far a point lies."""
        sums = np.empty(len(placed))
        for rows in self.blocks(len(placed)):
            logs = self.logs(placed[rows], None if left_out is None else left_out[rows])
            # A far point's nearest kernel is factored out, or all of them would underflow.
            found = _log_sum(logs)
            if (far := found < _LEAST_LOG / 2).any():
                highest = logs[far].max(axis=1)
                found[far] = highest + _log_sum(logs[far] - highest[:, None])
            sums[rows] = found
        return sums

    def distance(self, log_sum: Array) -> Array:
        """How far, in bandwidths, a point would lie from a sample of identical points to have this sum."""
        return np.sqrt(2 * np.maximum(np.log(len(self.centres)) - log_sum, 0.0))


def _log_sum(logs: Array) -> Array:
    heights = np.clip(logs, _LEAST_LOG, 0.0, out=np.empty(logs.shape, np.float32))
    return np.log(np.einsum("ij->i", np.exp(heights, out=heights)), dtype=np.float64)


class KdeParameters(SampleParameters, frozen=True):
    bandwidth: Literal["scott", "silverman"] | Annotated[float, msgspec.Meta(ge=1e-3, le=100)] = "scott"


class KernelDensity(Model):
    is_local = True

    def __init__(self, sample: Array, bandwidth: Array) -> None:
        self.kernels = GaussianKernels(sample, bandwidth)
        self.log_volume = np.log(math.sqrt(2 * math.pi) * bandwidth).sum()

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._scored(self.kernels.log_sum(self.kernels.placed(points)), len(self.kernels.centres))

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._scored(self.kernels.log_sum(self.kernels.centres, np.arange(len(sample))), max(len(sample) - 1, 1))

    def _scored(self, log_sum: Array, kernels: int) -> tuple[Array, Array]:
        return self.kernels.distance(log_sum), math.log(kernels) + self.log_volume - log_sum


class Kde(VarianceDetector):
    """Finds points where the sample is thin, whatever its shape: rings, bends and several clouds.

    One bandwidth serves everywhere, so it misses a point just off a cloud much tighter than the rest. The statistic is
    minus the natural logarithm of the density; in a table, each row is left out of its own.

    `bandwidth` is the rule `scott` or `silverman`, or a number of each field's standard deviations.
    """

    parameters = KdeParameters

    def estimate(self, sample: Array, *, scaled: bool) -> KernelDensity:
        fields, factor = sample.shape[1], self.params.bandwidth
        if isinstance(factor, str):
            factor = scott(sample) * ((4 / (fields + 2)) ** (1 / (fields + 4)) if factor == "silverman" else 1)
        deviations = 1.0 if scaled else sample.std(axis=0)
        return KernelDensity(sample, np.maximum(factor * deviations, np.sqrt(least_variance(sample, scaled=scaled))))
