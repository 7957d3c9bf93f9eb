"""Distance from the mean, measured along the directions in which the fields vary together."""

import math
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
import numpy as np
from scipy.special import chdtr, chdtrc, chdtri

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.points import HIGHEST_FLOOR, largest_field, least_variance, squared_norms
from streamdetect.detectors.shared.sampled import SMALL_REFIT_SHARE, Model, SampleParameters, VarianceDetector

Statistic = Literal["squared_distance", "chi_squared", "density"]

_STREAM_SUPPORT = 0.98


class MahalanobisParameters(SampleParameters, frozen=True):
    support: Annotated[float, msgspec.Meta(ge=0.5, le=1.0)] | None = None
    statistic: Statistic = "squared_distance"


class Gaussian(Model):
    def __init__(
        self, mean: Array, covariance: Array, statistic: Statistic = "squared_distance", flat: float = 1e-12
    ) -> None:
        """Along a direction in which nothing varied, the variance is taken to be `flat` times that of the fields."""
        self.mean, self.statistic = mean, statistic
        scales = np.sqrt(np.diag(covariance))
        whitening, deviations, self.rank = _whitening(covariance / np.outer(scales, scales), flat)
        self.whitening = whitening / scales[:, None]
        self.log_peak = -np.log(math.sqrt(2 * math.pi) * deviations * scales).sum()

    def squared_distance(self, points: Array) -> Array:
        return squared_norms((points - self.mean) @ self.whitening)

    def score(self, points: Array) -> tuple[Array, Array]:
        statistic = squared = self.squared_distance(points)
        if self.statistic == "chi_squared":
            statistic = -np.log10(np.maximum(chdtrc(self.rank, squared), 1e-300))
        elif self.statistic == "density":
            statistic = squared / 2 - self.log_peak
        return np.sqrt(squared), statistic


def _whitening(correlation: Array, flat: float) -> tuple[Array, Array, int]:
    """A matrix that makes the fields independent, the deviations that it divides by, and how many are not flat."""
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.cholesky(correlation)
        whitening = np.linalg.inv(root.T)
        if np.vdot(whitening, whitening) < 1 / flat:  # nothing is flat, so the costly eigenvectors are not needed
            return whitening, root.diagonal(), len(root)
    variances, directions = np.linalg.eigh(correlation)
    deviations = np.sqrt(np.maximum(variances, flat))
    return directions / deviations, deviations, int(np.count_nonzero(variances > flat))


class Mahalanobis(VarianceDetector):
    """Finds fields that break their usual relation, even when each alone is ordinary.

    Assumes one cloud of normal points: it misses what lies between two clusters. Fields may be constant, or sums of
    one another.

    `statistic` is `squared_distance` (D²), `chi_squared` (-log10 of the chance of so large a D² under χ², with a degree
    of freedom for each independent field) or `density` (minus the natural logarithm of the Gaussian density).
    `support` makes the fit robust: it uses only that share of the sample, the most ordinary, so that outliers cannot
    mask one another. It is 0.98 on a stream and 1 on a table; 0.6 withstands a third of the sample being bad.
    """

    parameters = MahalanobisParameters
    refit_share = SMALL_REFIT_SHARE

    def estimate(self, sample: Array, *, scaled: bool) -> Gaussian:
        support = self.params.support or (_STREAM_SUPPORT if scaled else 1.0)
        varying = max(_count_varying(sample), 1)
        # The consistency factor: the central points of a Gaussian vary less than the whole, by this much.
        widening = support / chdtr(varying + 2, chdtri(varying, 1 - support))
        distance = largest_field(sample if scaled else _roughly_scaled(sample))
        least = None  # few samples need it
        # C-steps of the minimum covariance determinant (Rousseeuw and Van Driessen, 1999): each refits to the points
        # nearest the previous fit.
        for steps_left in reversed(range(1 + math.ceil(min(20 * (1 - support), 9)))):
            rows = np.flatnonzero(distance <= np.sort(distance)[math.ceil(support * len(sample)) - 1] * (1 + 1e-9))
            mean, kept = np.zeros(sample.shape[1]), np.empty((len(rows), sample.shape[1]))
            _centre(sample, rows, mean, kept)
            covariance = kept.T @ kept * (widening / len(kept))
            if not scaled or covariance.diagonal().min() < HIGHEST_FLOOR:
                least = least_variance(sample, scaled=scaled) if least is None else least
                np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), least))
            model = Gaussian(mean, covariance, self.params.statistic, 1e-4 if scaled else 1e-12)
            if steps_left:
                distance = model.squared_distance(sample)
        model.rank = max(model.rank - (sample.shape[1] - varying), 1)
        return model


@kernel
def _count_varying(sample: Array) -> int:
    varying = 0
    for field in range(sample.shape[1]):
        for row in range(len(sample)):
            if sample[row, field] != sample[0, field]:
                varying += 1
                break
    return varying


@kernel
def _centre(sample: Array, rows: Array, mean: Array, apart: Array) -> None:
    for row in rows:
        for field in range(len(mean)):
            mean[field] += sample[row, field]
    for field in range(len(mean)):
        mean[field] /= len(rows)
    for place, row in enumerate(rows):
        for field in range(len(mean)):
            apart[place, field] = sample[row, field] - mean[field]


def _roughly_scaled(table: Array) -> Array:
    apart = table - np.median(table, axis=0)
    return apart / np.maximum(np.abs(apart).mean(axis=0), 1e-300)
