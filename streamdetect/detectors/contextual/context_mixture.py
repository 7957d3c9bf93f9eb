"""Conditional anomaly detection (Song and others, 2007): behaviour of a kind that does not go with its context."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contextual.conditional import ConditionalDetector, Expectation, Relation
from streamdetect.detectors.contract import Inputs
from streamdetect.detectors.shared.sampled import SampleParameters, median_and_scale
from streamdetect.detectors.statistical.mixture import POINTS_PER_FIELD, scaled_mixture

# A pairing that never occurs in n points gets the probability 1/n to this power. 1/n itself could never be anomalous.
_CLOSEDNESS = 8
_LEAST_SCALE = 0.7  # of the distances: about that of |z|. A few repeated values would give almost none
_FAMILIAR = 4.0  # a context this far past the median distance from its component is unfamiliar, and predicts nothing


class ContextMixtureParameters(SampleParameters, frozen=True):
    components: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    context_components: Annotated[int, msgspec.Meta(ge=1, le=64)] = 6
    iterations: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20


class ContextMixture(ConditionalDetector):
    """Finds a usual kind of behaviour in a kind of `context` where it does not occur, even if a context has several.

    One Gaussian mixture U describes the context and another, V, the behaviour, and the sample shows how they pair up.
    The statistic is minus the natural logarithm of Σⱼ p(Uⱼ | context) Σᵢ p(behaviour | Vᵢ) p(Vᵢ | Uⱼ). An unfamiliar
    context allows any usual behaviour. It misses a small departure from a smooth relation: use `regression` for that.

    `components` and `context_components` are the numbers of Gaussians, and `iterations` the most steps of EM.
    """

    parameters = ContextMixtureParameters
    takes = Inputs(numbers=(1, 32), context=(1, 32))

    def relate(self, sample: Array, values: Array, widths: list[int]) -> Relation:
        return _Pairing(sample, values, self.layout.numbers - self.layout.context, self.params)


class _MarginalMixture:
    """A Gaussian mixture that marginalises over a point's missing fields."""

    def __init__(self, sample: Array, components: int, iterations: int) -> None:
        whole = sample.copy()
        for column in whole.T:  # other rows' values keep the field's variance, and make up no relation
            gaps = np.isnan(column)
            column[gaps] = np.resize(column[~gaps], gaps.sum())
        self.unknown = np.count_nonzero(~np.isnan(sample), axis=0) < POINTS_PER_FIELD
        mixture = scaled_mixture(whole, components, iterations)
        self.means, roots = mixture.means, np.linalg.inv(mixture.whitenings)
        self.covariances = roots.transpose(0, 2, 1) @ roots
        self.log_sizes = mixture.log_peaks + np.linalg.slogdet(math.sqrt(2 * math.pi) * roots)[1]

    def measure(self, points: Array) -> tuple[Array, Array]:
        """As [components, points]: squared distances, and log densities at the centres, over the known fields."""
        squares, log_peaks = np.empty((2, len(self.means), len(points)))
        gaps = np.isnan(points) | self.unknown
        whole = ~gaps.any(axis=1)
        for pattern in [np.zeros(gaps.shape[1], np.bool_), *np.unique(gaps[~whole], axis=0)]:
            rows = (gaps == pattern).all(axis=1) if pattern.any() else whole
            roots = np.linalg.cholesky(self.covariances[:, ~pattern][:, :, ~pattern])
            white = (points[rows][:, ~pattern] - self.means[:, None, ~pattern]) @ np.linalg.inv(roots).mT
            squares[:, rows] = np.einsum("ijk,ijk->ij", white, white)
            log_peaks[:, rows] = -np.linalg.slogdet(math.sqrt(2 * math.pi) * roots)[1][:, None]
        return squares, log_peaks

    def shares(self, squares: Array, log_peaks: Array) -> Array:
        logs = self.log_sizes[:, None] + log_peaks - squares / 2
        shares = np.exp(logs - logs.max(axis=0))
        return np.asarray(shares / shares.sum(axis=0))


class _Pairing(Relation):
    def __init__(self, sample: Array, values: Array, behaviours: int, params: ContextMixtureParameters) -> None:
        self.behaviours = behaviours
        behaviour, context = np.hsplit(sample, [behaviours])
        own, scaled = (np.fmax.reduce(each) - np.fmin.reduce(each) for each in (values[:, :behaviours], behaviour))
        self.log_units = np.log(own[scaled > 0] / scaled[scaled > 0]).sum()  # densities are in the fields' own units
        self.v = _MarginalMixture(behaviour, params.components, params.iterations)
        self.u = _MarginalMixture(context, params.context_components, params.iterations)
        measured = self.u.measure(context)
        self.familiar = float(np.median(np.sqrt(measured[0].min(axis=0)))) + _FAMILIAR
        # A row with a gap belongs to every component a little, which would pair them all.
        complete = ~(np.isnan(sample) & ~np.r_[self.v.unknown, self.u.unknown]).any(axis=1)
        together = self.v.shares(*self.v.measure(behaviour[complete])) @ self.u.shares(*measured)[:, complete].T
        self.sizes, seen = np.exp(self.v.log_sizes)[:, None], together.sum(axis=0) + 1
        # p(V | U). A rare kind of behaviour can be absent from one of the contexts by chance (Bonferroni).
        by_chance = np.minimum(together.size * np.exp(-self.sizes * seen), 1.0)
        self.pairing = together / seen + self.sizes * np.maximum(seen**-_CLOSEDNESS, by_chance)
        self.pairing /= self.pairing.sum(axis=0)
        self.median, scale = median_and_scale(self._distance(sample)[0])
        self.scale = max(scale, _LEAST_SCALE)
        weights = np.exp(self.u.log_sizes)
        apart = weights @ (self.u.means - weights @ self.u.means) ** 2
        within = weights @ np.diagonal(self.u.covariances, axis1=1, axis2=2)
        self.main_context = int((apart / within).argmax())

    def departures(self, points: Array) -> tuple[Array, Array]:
        distance, misplaced, log_density, probabilities = self._distance(points)
        expected, scale = self._moments(probabilities)
        apart = np.nan_to_num((points[:, : self.behaviours] - expected) / scale) * ~self.v.unknown
        raw_score = np.logaddexp(0.0, (distance - self.median) / self.scale + misplaced)
        farthest = np.maximum(np.abs(apart).max(axis=1), 1e-300)
        return apart / farthest[:, None] * raw_score[:, None], (self.log_units - log_density)[:, None]

    def expect(self, point: Array) -> Expectation:
        expected, scale = (each[0] for each in self._moments(self._probabilities(point[None])))
        return Expectation(expected, expected - 2 * scale, expected + 2 * scale, self.main_context)

    def _probabilities(self, points: Array) -> Array:
        """Of each kind of behaviour, in each point's context."""
        squares, log_peaks = self.u.measure(points[:, self.behaviours :])
        unfamiliar = np.clip(np.sqrt(squares.min(axis=0)) - self.familiar, 0.0, 1.0)
        return np.asarray(
            (1 - unfamiliar) * (self.pairing @ self.u.shares(squares, log_peaks)) + unfamiliar * self.sizes
        )

    def _distance(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """How unlikely the behaviour is anywhere, and how much less likely here, as if in standard deviations."""
        probabilities, (squares, log_peaks) = self._probabilities(points), self.v.measure(points[:, : self.behaviours])
        nearest = squares.min(axis=0) / 2  # taken out first, or it would swamp the rest of a far point's logarithms
        logs, usual_logs = log_peaks - (squares / 2 - nearest), np.log(self.sizes)
        here, anywhere = np.logaddexp.reduce(logs + np.log(probabilities)), np.logaddexp.reduce(logs + usual_logs)
        below_peak = np.logaddexp.reduce(log_peaks + usual_logs) - anywhere + nearest
        distance, misplaced = np.sqrt(2 * np.maximum([below_peak, anywhere - here], 0.0))
        return distance, misplaced, here - nearest, probabilities

    def _moments(self, probabilities: Array) -> tuple[Array, Array]:
        expected = probabilities.T @ self.v.means
        squares = probabilities.T @ (self.v.means**2 + np.diagonal(self.v.covariances, axis1=1, axis2=2))
        return expected, np.sqrt(np.maximum(squares - expected**2, 1e-12))
