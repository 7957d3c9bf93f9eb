import numpy as np

from streamdetect.detectors import Model, SampleDetector


class Centre(Model):
    def __init__(self, sample):
        self.middle = np.median(sample, axis=0)

    def score(self, points):
        distance = np.abs(points - self.middle).max(axis=1)
        return distance, distance  # how far from normal each point is, and the method's own statistic


class Chebyshev(SampleDetector):
    """Finds points with one field far from its median."""

    def fit(self, sample):
        return Centre(sample)
