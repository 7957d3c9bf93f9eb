"""The error of rebuilding a point from its principal components, plain and robust."""

from abc import abstractmethod
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import MANY, Inputs
from streamdetect.detectors.shared.points import OneHot, from_median, squared_norms, without_extremes
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_LEAST_VARIANCE = 1e-4  # in a direction in which the sample never varied
_LEAST_FIELD_VARIANCE = 0.5

_MOST_ROUNDS = 20


def principal_axes(apart: Array) -> tuple[Array, Array]:
    """The mean square of the points along each of their right singular vectors, falling, and those as columns."""
    variances, axes = np.linalg.eigh(apart.T @ apart / len(apart))
    return np.maximum(variances[::-1], 0.0), axes[:, ::-1]


class Bottleneck(Model):
    """A model that encodes a point in a few numbers and decodes it again. The statistic is the squared error.

    The distance adds the code's own Mahalanobis distance (Hotelling's T² beside the Q statistic), since a point that
    lies along what the model keeps is rebuilt perfectly however far away it is.
    """

    @abstractmethod
    def encode(self, points: Array) -> tuple[Array, Array]:
        """Each point's code, and its residual: the point less what the code rebuilds."""

    def measure(self, sample: Array, numbers: int) -> None:
        """Learn the usual size of codes and residuals. The columns after `numbers` stand for categories."""
        codes, residuals = self.encode(sample)
        self._usual_code = codes.mean(axis=0)
        variances, axes = principal_axes(codes - self._usual_code)
        self._whitening = axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
        # Box's (1954) approximation: divided by this, the squared error is nearly χ² whatever its covariance.
        moments = residuals.T @ residuals / len(sample)
        noise = np.full(len(moments), max((moments**2).sum() / (moments.trace() or 1.0), _LEAST_VARIANCE))
        # Scaled numbers have a variance near 1. One with far less is a constant, which is allowed a little noise.
        noise[:numbers] += np.maximum(_LEAST_FIELD_VARIANCE - sample[:, :numbers].var(axis=0), 0.0)
        self._precision = 1 / noise

    def score(self, points: Array) -> tuple[Array, Array]:
        codes, residuals = self.encode(points)
        return self.distance(codes, residuals), squared_norms(residuals)

    def distance(self, codes: Array, residuals: Array) -> Array:
        return np.sqrt(residuals**2 @ self._precision + squared_norms((codes - self._usual_code) @ self._whitening))


class RankParameters(SampleParameters, frozen=True):
    rank: Annotated[int, msgspec.Meta(ge=1, le=MANY)] | None = None
    variance: Annotated[float, msgspec.Meta(gt=0.0, le=1.0)] = 0.9


class PcaParameters(RankParameters, frozen=True):
    centred: bool = True


class Projection(Bottleneck):
    def __init__(self, sample: Array, rank: int | None, variance: float, *, centred: bool = True) -> None:
        self.centre = sample.mean(axis=0) if centred else np.zeros(sample.shape[1])
        variances, axes = principal_axes(sample - self.centre)
        varying = int(np.count_nonzero(variances > 1e-12 * variances[0]))  # the other axes are rounding error
        if rank is None:
            enough = 1 + int(np.searchsorted(np.cumsum(variances), variance * variances.sum()))
            rank = min(enough, len(variances) - 1)
        self.rank = min(rank, varying)
        self.axes = np.ascontiguousarray(axes[:, : self.rank])

    def encode(self, points: Array) -> tuple[Array, Array]:
        apart = points - self.centre
        codes = apart @ self.axes
        apart -= codes @ self.axes.T
        return codes, apart


class Pca(SampleDetector):
    """Finds numbers and categories that break the linear relations among them.

    It misses what lies between clusters or off a curve, and outliers in its sample pull it toward them (see
    `robust_pca`). The statistic is the squared error of the reconstruction from `rank` components; a point far out
    along them scores high too. Without `rank` it keeps enough components for the share `variance`, but never all.
    With `centred: false` the mean is not taken out first. Categories enter as a column for each common value.
    """

    parameters = PcaParameters
    takes = Inputs(numbers=(0, MANY), categories=(0, MANY))

    def fit(self, sample: Array) -> Projection:
        sample = without_extremes(sample)
        model = self._project(sample)
        model.measure(sample, self.layout.numbers)
        return model

    def fit_score(self, values: Array, codes: Array) -> Array:
        """The textbook fits every row, however extreme."""
        points = OneHot(codes).append(np.asarray(values, np.float64), codes)
        return squared_norms(self._project(points).encode(points)[1])

    def _project(self, sample: Array) -> Projection:
        return Projection(sample, self.params.rank, self.params.variance, centred=self.params.centred)


class RobustPcaParameters(RankParameters, frozen=True):
    outliers: Annotated[float, msgspec.Meta(ge=0.0, le=0.5)] = 0.1


class RobustProjection(Projection):
    def score(self, points: Array) -> tuple[Array, Array]:
        distance, squared_error = super().score(points)
        return distance, np.sqrt(squared_error)


class RobustPca(SampleDetector):
    """Finds numbers that break their linear relations, even when such outliers were among the events it learned.

    It misses what lies between clusters or off a curve. It writes the sample as L + S with the least squared error,
    where L has rank `rank` and S is zero but in the share `outliers` of its rows. The statistic is the norm of the
    residual from L; a point far out along L scores high too. `rank` and `variance` are as in `pca`.
    """

    parameters = RobustPcaParameters

    def fit(self, sample: Array) -> RobustProjection:
        fitting = len(sample) - int(self.params.outliers * len(sample))
        sample = without_extremes(sample, 1 - self.params.outliers)
        # Starting from all rows, the outliers would win a component of their own and then seem to fit it.
        rows, rank = _least(from_median(sample), fitting), self.params.rank
        for _ in range(_MOST_ROUNDS):  # the best L for S, then the best S for L
            model = RobustProjection(sample[rows], rank, self.params.variance)
            before, rows, rank = rows, _least(squared_norms(model.encode(sample)[1]), fitting), model.rank
            if np.array_equal(before, rows):
                break
        model.measure(sample[rows], self.layout.numbers)
        return model


def _least(values: Array, count: int) -> Array:
    """A mask of the `count` least values, and of those that tie with them."""
    return values <= np.partition(values, count - 1)[count - 1]
