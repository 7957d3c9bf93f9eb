"""Sequential exceptions (Arning, Agrawal and Raghavan, 1996): points whose removal most lowers the variance."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.points import least_variance, trimmed
from streamdetect.detectors.shared.sampled import Model, SampleParameters, VarianceDetector


class ExceptionParameters(SampleParameters, frozen=True):
    threshold: Annotated[float, msgspec.Meta(gt=0.0, le=1e9)] | None = None


class Remainder(Model):
    """What is left of a sample once its exceptions are removed, which never takes more than half of it."""

    def __init__(self, sample: Array, threshold: float, least: Array) -> None:
        self.falls, rows, group = np.empty(len(sample)), np.arange(len(sample)), sample
        while True:
            self.size, self.mean = len(group), group.mean(axis=0)
            squares = (group - self.mean) ** 2
            self.variance = np.maximum(squares.mean(axis=0), least)
            self.falls[rows] = falls = squares @ (1 / self.variance) * (self.size / max(self.size - 1, 1))
            worst = falls.argmax()
            if falls[worst] < threshold or 2 * (self.size - 1) < len(sample):
                break
            rows, group = np.delete(rows, worst), np.delete(group, worst, axis=0)

    def score(self, points: Array) -> tuple[Array, Array]:
        """The fall when the point, having joined the remainder, is removed again."""
        added = (points - self.mean) ** 2 / self.variance * (self.size / (self.size + 1))
        falls = (self.size + 1) * np.einsum("ij->i", added / (self.size + added))
        return np.sqrt(np.einsum("ij->i", added)), falls


class SequentialException(VarianceDetector):
    """Finds the points whose removal most lowers a group's variance, even those that a greater one was hiding.

    Blind to relations between fields, and to what lies between two clusters. A group's dissimilarity is its size times
    its variance relative to the whole that it was taken from, summed over the fields. The statistic is the fall in
    that when the point is removed: about z² for one field, and never above the group's size for each.

    Points are removed, worst first, until the fall is below `threshold`: by default f + 8√f for f fields, so 9 for one.
    """

    parameters = ExceptionParameters

    def estimate(self, sample: Array, *, scaled: bool) -> Remainder:
        threshold = self.params.threshold or sample.shape[1] + 8 * math.sqrt(sample.shape[1])
        return Remainder(trimmed(sample) if scaled else sample, threshold, least_variance(sample, scaled=scaled))

    def fit_score(self, values: Array, codes: Array) -> Array:
        return self.estimate(np.asarray(values, np.float64), scaled=False).falls
