"""Low density under a mixture of Gaussians."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.kmeans import kmeans
from streamdetect.detectors.shared.points import least_variance, squared_norms, trimmed
from streamdetect.detectors.shared.sampled import Model, SampleParameters, VarianceDetector

_CONVERGED = 1e-3  # gain in log-likelihood per point
POINTS_PER_FIELD = 5  # that a component needs before its covariance says more than chance


class MixtureParameters(SampleParameters, frozen=True):
    components: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    iterations: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20


class GaussianMixture(Model):
    """Fitted by EM from a k-means start. `ridge` is added to each field's variance, so that no component collapses."""

    is_local = True

    def __init__(self, sample: Array, components: int, iterations: int, ridge: Array) -> None:
        labels = kmeans(sample / np.sqrt(sample.var(axis=0) + ridge), components)
        shares, likelihood = 1.0 * (labels == np.arange(labels.max() + 1)[:, None]), -math.inf
        for _ in range(iterations):
            # A component of a point or two would shrink around them, and make outliers the likeliest of all.
            sizes = shares.sum(axis=1)
            self._maximise(sample, shares[sizes >= min(sample.shape[1] + 2, sizes.max())], ridge)
            shares, log_density = self.expect(sample)
            previous, likelihood = likelihood, log_density.mean()
            if abs(likelihood - previous) < _CONVERGED:
                break

    def expect(self, points: Array) -> tuple[Array, Array]:
        """Each component's share of each point, as [components, points], and the points' log densities."""
        logs = np.empty((len(self.means), len(points)))
        for component, (mean, whitening) in enumerate(zip(self.means, self.whitenings, strict=True)):
            white = (points - mean) @ whitening
            logs[component] = self.log_peaks[component] - squared_norms(white) / 2
        highest = logs.max(axis=0)
        shares = np.exp(logs - highest)
        total = shares.sum(axis=0)
        return shares / total, highest + np.log(total)

    def score(self, points: Array) -> tuple[Array, Array]:
        log_density = self.expect(points)[1]
        below_peak = np.maximum(np.logaddexp.reduce(self.log_peaks) - log_density, 0.0)
        return np.sqrt(2 * below_peak), -log_density

    def _maximise(self, sample: Array, shares: Array, ridge: Array) -> None:
        sizes = shares.sum(axis=1)
        self.means = shares @ sample / sizes[:, None]
        apart = (sample - self.means[:, None]) * np.sqrt(shares / sizes[:, None])[:, :, None]
        covariances = apart.transpose(0, 2, 1) @ apart
        # The second term outweighs rounding, which could otherwise leave a vast, flat component without a root.
        roots = np.linalg.cholesky(covariances + np.eye(len(ridge)) * (ridge + 1e-10 * covariances))
        self.whitenings = np.ascontiguousarray(np.linalg.inv(roots).transpose(0, 2, 1))
        widths = math.sqrt(2 * math.pi) * np.diagonal(roots, axis1=1, axis2=2)
        self.log_peaks = np.log(sizes / len(sample)) - np.log(widths).sum(axis=1)


def scaled_mixture(sample: Array, components: int, iterations: int) -> GaussianMixture:
    """For a stream's scaled points: without the extreme ones, and with no more components than the rest can support."""
    affordable = max(len(sample) // (POINTS_PER_FIELD * (sample.shape[1] + 1)), 1)
    return GaussianMixture(
        trimmed(sample), min(components, affordable), iterations, least_variance(sample, scaled=True)
    )


class Mixture(VarianceDetector):
    """Finds points outside every one of a few normal clouds, or between them, whatever each cloud's tilt and width.

    Misses a tight knot of anomalies that is common enough to be given a component. The statistic is minus the natural
    logarithm of the density.

    `components` is the number of Gaussians; a stream uses fewer while its sample has under five points per field for
    each. `iterations` is the most steps of EM in one fit.
    """

    parameters = MixtureParameters

    def estimate(self, sample: Array, *, scaled: bool) -> GaussianMixture:
        components, iterations = self.params.components, self.params.iterations
        if scaled:
            return scaled_mixture(sample, components, iterations)
        return GaussianMixture(sample, components, iterations, least_variance(sample, scaled=False))
