"""Histogram-based outlier scores (HBOS; Goldstein and Dengel, 2012): how rare each field's bin is."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.points import least_variance, norms, trimmed
from streamdetect.detectors.shared.sampled import Model, SampleParameters, VarianceDetector


class HistogramParameters(SampleParameters, frozen=True):
    bins: Annotated[int, msgspec.Meta(ge=2, le=1000)] | None = None


class Bins(Model):
    """For each field, `bins` of equal width from `low` to `high`, and an empty one to either side."""

    is_local = True

    def __init__(self, sample: Array, low: Array, high: Array, bins: int) -> None:
        self.low, self.high, self.bins = low, high, bins
        self.width = (high - low) / bins
        self.first = 1 + (bins + 2) * np.arange(len(low))
        counts = np.bincount(self._bin(sample).ravel(), minlength=len(low) * (bins + 2)).reshape(len(low), -1)
        self.log_rarity = np.log(len(sample) / np.maximum(counts, 0.5))
        # All empty bins are equally rare, so each also counts by how far it lies from one that is not.
        place = np.arange(bins + 2)
        above = place - np.maximum.accumulate(np.where(counts > 0, place, -2 * bins), axis=1)
        below = np.minimum.accumulate(np.where(counts > 0, place, 3 * bins)[:, ::-1], axis=1)[:, ::-1] - place
        rarer = self.log_rarity - self.log_rarity.min(axis=1, keepdims=True)
        self.departure = np.sqrt(2 * rarer) + np.minimum(above, below) * self.width[:, None]

    def score(self, points: Array) -> tuple[Array, Array]:
        bins = self._bin(points)
        departure = self.departure.take(bins) + np.abs(points - np.clip(points, self.low, self.high))
        rarity = np.exp(np.einsum("ij->i", self.log_rarity.take(bins)) / len(self.low))
        departure += np.abs(points) / 4  # so that the thin outer bins do not all tie
        return norms(departure), rarity

    def _bin(self, points: Array) -> Array:
        place = np.floor(np.clip((points - self.low) / self.width, -1, self.bins - 1))
        return place.astype(np.int64) + (points > self.high) + self.first


class Histogram(VarianceDetector):
    """Finds values in a thinly filled part of their field's range, whatever its shape, gaps included.

    Blind to fields that are odd only together. The statistic is one over the share of the sample in the value's bin,
    an empty bin counting as half a point; for several fields, the geometric mean of that.

    `bins` is the number of equal bins across each field's range: by default twice the cube root of the sample's size.
    """

    parameters = HistogramParameters

    def estimate(self, sample: Array, *, scaled: bool) -> Bins:
        bins = self.params.bins or round(2 * len(sample) ** (1 / 3))
        common = trimmed(sample) if scaled else sample
        low, high = common.min(axis=0), common.max(axis=0)
        if not scaled:
            return Bins(sample, low, np.where(high > low, high, low + np.abs(low) + 1), bins)
        # No bin is finer than the data's own steps, and the commonest value sits in the middle of its bin.
        width = np.maximum((high - low) / (bins - 1), np.sqrt(6 * least_variance(sample, scaled=True)))
        low = (np.floor(low / width + 0.5) - 0.5) * width
        return Bins(sample, low, low + bins * width, bins)
