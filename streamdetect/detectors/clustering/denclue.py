"""DENCLUE (Hinneburg and Gabriel, 2007): points whose hill climb on the kernel density ends on too low a peak."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Explanation
from streamdetect.detectors.shared.points import least_variance
from streamdetect.detectors.shared.sampled import Model, SampleParameters, VarianceDetector
from streamdetect.detectors.statistical.kde import GaussianKernels, scott

_MOST_STEPS = 100
_ARRIVED = 1e-3  # bandwidths moved in a step
_NOISE = 0.2  # bandwidths added for reaching no peak; more would leave a gap in the tail of the scores
_PROBES = 64  # points whose neighbours set the bandwidth


class DenclueParameters(SampleParameters, frozen=True):
    bandwidth: Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)] | None = None
    floor: Annotated[float, msgspec.Meta(gt=1.0, le=10_000)] = 3.0


class Attractors(Model):
    """The density is the sum of the sample's kernels and the point's own, which is what holds a far point in place."""

    is_local = True

    def __init__(self, sample: Array, bandwidth: float, floor: float) -> None:
        self.kernels, self.floor = GaussianKernels(sample, bandwidth), floor

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._scored(self.kernels.placed(points), None)

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._scored(self.kernels.centres, np.arange(len(sample)))

    def explain(self, point: Array, explanation: Explanation) -> Explanation:
        return explanation._replace(remark="in no cluster") if self.score(point[None])[1][0] > 1 else explanation

    def _scored(self, placed: Array, own: Array | None) -> tuple[Array, Array]:
        log_sum = self.kernels.log_sum(placed, own)
        density = 1 + np.exp(log_sum)
        # A climb only gains height, so a point that starts above the floor need not make it.
        low = np.flatnonzero((density < self.floor) & (density > 1))
        for block in self.kernels.blocks(len(low)):
            rows = low[block]
            density[rows] = self._climb(placed[rows], None if own is None else own[rows])
        shortfall = self.floor / density
        return self.kernels.distance(log_sum) + _NOISE * np.maximum(1 - 1 / shortfall, 0.0), shortfall

    def _climb(self, starts: Array, own: Array | None) -> Array:
        """The density at each point's attractor, or the floor if it gets that high. The climb is by mean shift."""
        at, density, rows = starts.copy(), np.empty(len(starts)), np.arange(len(starts))
        for _ in range(_MOST_STEPS):
            heights = np.exp(np.clip(self.kernels.logs(at[rows], None if own is None else own[rows]), -100.0, 0.0))
            own_height = np.exp(((at[rows] - starts[rows]) ** 2).sum(axis=1) / -2)
            density[rows] = heights.sum(axis=1) + own_height
            mean = (heights @ self.kernels.centres + own_height[:, None] * starts[rows]) / density[rows, None]
            moving = (((mean - at[rows]) ** 2).sum(axis=1) > _ARRIVED**2) & (density[rows] < self.floor)
            at[rows], rows = mean, rows[moving]
            if not len(rows):
                break
        return np.clip(density, 1.0, self.floor)


class Denclue(VarianceDetector):
    """Finds points that climb the density to no real peak, while sparing those on the slopes of a cluster.

    One bandwidth serves everywhere, so it misses a point just off a cloud much tighter than the rest. The statistic is
    the floor divided by the density reached, the climb stopping at the floor: above 1 is noise.

    `floor` is the least density of a cluster's peak, in points' worth. `bandwidth` is the kernels' width, in spreads on
    a stream; by default Scott's rule, widened until a typical point has ten neighbours within 1.5 bandwidths.
    """

    parameters = DenclueParameters

    def estimate(self, sample: Array, *, scaled: bool) -> Attractors:
        return Attractors(sample, self.params.bandwidth or _bandwidth(sample, scaled=scaled), self.params.floor)


def _bandwidth(sample: Array, *, scaled: bool) -> float:
    """Among many fields, Scott's rule alone would leave every point on a peak of its own."""
    unit = GaussianKernels(sample, 1.0)
    logs = np.sort(unit.logs(unit.centres[:: max(len(sample) // _PROBES, 1)]), axis=1)
    tenth = -2 * np.median(logs[:, -min(11, len(sample) // 2 + 1)])
    least = least_variance(sample, scaled=scaled)
    variance = 1.0 if scaled else sample.var(axis=0).mean()
    return float(np.sqrt(max(scott(sample) ** 2 * variance, tenth / 1.5**2, least.max() if scaled else least.min())))
