"""Preparing points for a model: robust scaling, imputation, one-hot encoding, and trimming extreme points."""

import math
from functools import cached_property

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

_KNEE = 3.0  # in scales: where the arcsinh transform turns from linear to logarithmic
_TIMES_AS_FAR = 4.0  # from the median as the bulk of the sample, for a point to be extreme
_FAR = 1e12  # scaled values past this grow only by their logarithm, so squares stay finite in single precision
_MOST_LEVELS = 16  # of a category, that get a column each
HIGHEST_FLOOR = 0.5  # on the variance of a scaled field


def squared_norms(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


def norms(points: Array) -> Array:
    return np.sqrt(squared_norms(points))


def largest_field(points: Array) -> Array:
    """Each point's greatest absolute value."""
    largest = np.empty(len(points))
    _largest_bits(np.ascontiguousarray(points, np.float64).view(np.int64), largest.view(np.int64))
    return largest


@kernel
def _largest_bits(points: Array, largest: Array) -> None:
    """Without their sign, floats sort like the integers of their bits, which can be compared many at a time."""
    for row in range(len(points)):
        bits = 0
        for field in range(points.shape[1]):
            bits = max(bits, points[row, field] & 0x7FFF_FFFF_FFFF_FFFF)
        largest[row] = bits


def signed_largest(points: Array) -> Array:
    """Each point's value that is farthest from zero."""
    return points[np.arange(len(points)), np.abs(points).argmax(axis=1)]


def middle(sample: Array) -> Array:
    """Each field's median, as a value that occurs in it."""
    return np.sort(sample, axis=0)[len(sample) // 2]


def compressed(points: Array) -> Array:
    """An arcsinh transform of scaled points: linear near zero, and logarithmic past a few units."""
    return np.asarray(_KNEE * np.arcsinh(points / _KNEE))


def from_median(sample: Array) -> Array:
    """How far each point's farthest field lies from its median."""
    return largest_field(sample - middle(sample))


def without_extremes(sample: Array, common: float = 0.98) -> Array:
    """The sample, less the points several times as far from the median as the quantile `common` of them."""
    far = from_median(sample)
    return sample.compress(far <= _TIMES_AS_FAR * np.sort(far)[math.ceil(common * len(far)) - 1], axis=0)


def trimmed(sample: Array) -> Array:
    """Scaled points, less only the few most extreme, for a method that must keep a rare but real cluster."""
    size = largest_field(sample)
    return sample.compress(size <= 3 * max(np.sort(size)[-min(3 + len(size) // 200, len(size))], 1.0), axis=0)


def least_variance(sample: Array, *, scaled: bool) -> Array:
    """For each field, a variance that no part of the sample should be believed to stay under.

    Scaled fields have a variance of about 1. One that is mostly at its median, or mostly missing and filled in, shows
    far less, and a fixed price's first cent of change would have an infinite z.
    """
    if not scaled:
        return np.where(np.ptp(sample, axis=0) > 0, 1e-12 * sample.var(axis=0), 1.0)
    unseen = HIGHEST_FLOOR - np.einsum("ij->j", np.minimum(sample**2, _KNEE**2)) / len(sample)
    return np.where(2 * np.count_nonzero(sample, axis=0) <= len(sample), HIGHEST_FLOOR, np.maximum(unseen, 1e-4))


def natural_bounds(sample: Array) -> tuple[Array, Array]:
    """The bounds that each field keeps to: 0 for an amount, and also 1 or 100 for a share."""
    unsigned, highest = ~(sample < 0).any(axis=0), np.fmax.reduce(sample, axis=0)
    ceiling = np.select([unsigned & (highest <= 1), unsigned & (highest <= 100)], [1.0, 100.0], np.inf)
    return np.where(unsigned, 0.0, -np.inf), ceiling


class Centring:
    """Centres points on the sample's mean, and divides all fields by one deviation, which suits a network."""

    def __init__(self, common: Array) -> None:
        self.centre = common.mean(axis=0)
        self.unit = (common - self.centre).std() or 1.0

    def apply(self, points: Array) -> Array:
        return np.asarray((points - self.centre) / self.unit)


class Scaling:
    """Robust standardisation of each field, (x - median) / scale, with imputation of missing values.

    `low` and `high` are the 2nd and 98th percentiles. A departure in a direction that is not watched becomes 0.
    """

    def __init__(self, sample: Array, direction: str) -> None:
        self._sample, ordered = sample, np.array(sample.T, np.float64, order="C")
        ordered.sort()  # NaN sorts last
        self.low, self.centre, self.high, self.scale = np.empty((4, len(ordered)))
        _summarise(ordered, self.low, self.centre, self.high, self.scale)
        self._limits = (0.0 if direction == "up" else -np.inf, 0.0 if direction == "down" else np.inf)

    def apply(self, values: Array) -> Array:
        points = np.empty(values.shape)
        if _scale(np.ascontiguousarray(values), self.centre, self.scale, *self._limits, points):
            return points
        far = np.abs(points) > _FAR
        points[far] = np.copysign(_FAR * (1 + np.log(np.abs(points[far]) / _FAR)), points[far])
        return self.fill(points)

    def fill(self, points: Array) -> Array:
        """Impute each gap with its Gaussian conditional mean given the other fields, so that it is no anomaly."""
        missing = np.isnan(points)
        if not missing.any():
            return points
        filled, rows = np.where(missing, 0.0, points), np.flatnonzero(missing.any(axis=1))
        gaps = missing[rows].sum(axis=1)
        for count in np.unique(gaps):
            alike = rows[gaps == count]
            columns = np.nonzero(missing[alike])[1].reshape(-1, count)
            pull = np.take_along_axis(filled[alike] @ self._precision, columns, axis=1)
            block = self._precision[columns[:, :, None], columns[:, None, :]]
            filled[alike[:, None], columns] = -np.linalg.solve(block, pull[:, :, None])[:, :, 0]
        return filled

    @cached_property
    def _precision(self) -> Array:
        points = np.nan_to_num((np.clip(self._sample, self.low, self.high) - self.centre) / self.scale)
        return np.linalg.inv(points.T @ points / len(points) + 1e-3 * np.eye(points.shape[1]))


@kernel
def _summarise(ordered: Array, low: Array, centre: Array, high: Array, scale: Array) -> None:
    """The scale is the root mean square departure from the median, winsorised at 2% on each side."""
    for field in range(len(ordered)):
        values, known = ordered[field], ordered.shape[1]
        while known > 1 and math.isnan(values[known - 1]):
            known -= 1
        first, last, middle = int(0.02 * known), int(0.98 * known), values[known // 2]
        low[field], centre[field], high[field] = values[first], middle, values[last]
        squares = first * (values[first] - middle) ** 2 + (known - 1 - last) * (values[last] - middle) ** 2
        for value in values[first : last + 1]:
            squares += (value - middle) ** 2
        # A constant field gets a scale of 1% of its value, or 0.5 at zero. Counts get at least 0.5.
        scale[field] = math.sqrt(squares / known) if squares > 0 else 0.01 * abs(middle) or 0.5
        if _is_whole(values[:known]):
            scale[field] = max(scale[field], 0.5)


@kernel
def _is_whole(values: Array) -> bool:
    for value in values:  # noqa: SIM110 (Numba has no generator expressions)
        if value > np.floor(value):
            return False
    return True


@kernel
def _scale(values: Array, centre: Array, scale: Array, lowest: float, highest: float, points: Array) -> bool:
    """Returns whether every point is within `_FAR`, and so none is missing either."""
    near = True
    for row in range(len(values)):
        for field in range(len(centre)):
            point = (values[row, field] - centre[field]) / scale[field]
            points[row, field] = lowest if point < lowest else highest if point > highest else point
            near &= abs(point) <= _FAR
    return near


class OneHot:
    """A column for each of a category's commonest values in the sample, and one for all others.

    A missing value counts as the commonest.
    """

    def __init__(self, sample: Array) -> None:
        self.levels = []
        for codes in sample.T:
            values, counts = np.unique(codes[codes != 0], return_counts=True)
            self.levels.append(values[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])

    def append(self, points: Array, codes: Array) -> Array:
        blocks = [points]
        for column, levels in zip(codes.T, self.levels, strict=True):
            known = np.where(column == 0, levels[0] if len(levels) else 0, column)[:, None] == levels
            blocks += [known, ~known.any(axis=1, keepdims=True)]
        return np.hstack(blocks) if self.levels else points
