"""For methods that estimate spreads of their own, which a stream needs protecting from and a table does not."""

from abc import abstractmethod

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.sampled import Model, SampleDetector

HIGHEST_FLOOR = 0.5  # on the variance of a scaled field


class Floored(SampleDetector):
    def fit(self, sample: Array) -> Model:
        return self.estimate(sample, scaled=True)

    def fit_score(self, values: Array, codes: Array) -> Array:
        table = np.ascontiguousarray(values, np.float64)
        return self.estimate(table, scaled=False).score_sample(table)[1]

    @abstractmethod
    def estimate(self, sample: Array, *, scaled: bool) -> Model:
        """A stream's points are `scaled`: they come in spreads about zero. A table's come in their own units."""


def least_variance(sample: Array, *, scaled: bool) -> Array:
    """For each field, a variance that no part of the sample should be believed to stay under.

    Without it a fixed price's first cent of change, or a count's next step, would be infinitely odd.
    """
    if not scaled:
        return np.where(np.ptp(sample, axis=0) > 0, 1e-12 * sample.var(axis=0), 1.0)
    # Single precision sorts twice as fast, and is fine enough for points in spreads.
    ordered, least = np.empty(sample.T.shape, np.float32), np.empty(sample.shape[1])
    with np.errstate(over="ignore"):
        ordered[:] = sample.T
    ordered.sort()
    _least_variances(ordered, least)
    return least


@kernel
def _least_variances(ordered: Array, least: Array) -> None:
    size = ordered.shape[1]
    for field in range(len(ordered)):
        values = ordered[field]
        middle, common = values[size // 10 : size - size // 10], values[size // 50 : size - size // 50]
        median, steps, at_median = middle[len(middle) // 2], 0, 0
        for rank in range(len(middle) - 1):
            steps += middle[rank + 1] != middle[rank]
        for rank in range(size):
            at_median += values[rank] == median
        # Points come in spreads, so a field that seems far steadier than that was mostly missing, and filled in.
        unseen = size * HIGHEST_FLOOR - size // 50 * (common[0] ** 2 + common[-1] ** 2)
        for rank in range(len(common)):
            if unseen < 0:
                break
            unseen -= common[rank] ** 2
        step = (middle[-1] - middle[0]) / max(steps, 1)
        floor = HIGHEST_FLOOR if 2 * at_median >= size else max(1e-4, step**2 / 6, unseen / size)
        least[field] = min(floor, HIGHEST_FLOOR)


def past_the_core(distance: Array) -> Array:
    """Exactly 0 near the centre. Among duplicates, a trace of distance would else become the unit of oddness."""
    return np.maximum(distance - 0.5, 0.0)


def eased(distance: Array) -> Array:
    """The same order, for a distance that creeps within the sample and races outside it.

    Calibration would take the creeping for the whole tail, and page on every skewed field's ordinary extremes.
    """
    return 2 * np.log1p(past_the_core(distance))
