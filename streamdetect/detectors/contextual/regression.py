"""Behaviour that departs from what an additive model predicts from its context."""

from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contextual.conditional import ConditionalDetector, Expectation, Relation
from streamdetect.detectors.contract import Inputs, Layout
from streamdetect.detectors.shared import river_models
from streamdetect.detectors.shared.points import least_variance
from streamdetect.detectors.shared.river_models import ModelSpec
from streamdetect.detectors.shared.sampled import SampleParameters
from streamdetect.detectors.statistical import transforms

_MOST_KNOTS = 12
_POINTS_PER_KNOT = 16
_PRIOR = 2.0  # the prior's standard deviation on each weight, in scales
_POOLING = 4.0  # the ridge penalty, in points, that shrinks each context's scale toward the common one
_ROUNDS = 4
_LOG_NOISE = 1.23  # the variance of the logarithm of a normal variable's size

_RIVER_LIMIT = 10.0  # in scales: values are clipped to this for River's regressors
_CLEARLY_LIKELIER = 0.02  # log-likelihood, for each point


class Terms(NamedTuple):
    """The design matrix of some contexts, a row each."""

    columns: Array  # along the directions in which the sample varied
    unseen: Array  # the squared length of the rest
    beyond: Array  # how far each number lies beyond its knots


class Basis:
    """Linear splines: each number has a column for each knot, and one for being missing.

    A fit costs the square of the columns, many of which are empty or follow from others. So it is given only the
    directions that the sample spans, which changes no result.
    """

    def __init__(self, context: Array, numbers: int, widths: list[int]) -> None:
        count = min(max(len(context) // (_POINTS_PER_KNOT * max(numbers, 1)), 2), _MOST_KNOTS)
        self.knots = [_knots(column, count) for column in context.T[:numbers]]
        self.starts = np.cumsum([1, *(len(knots) + 1 for knots in self.knots), *widths])
        columns = self._expand(context)[0]
        squares, directions = np.linalg.eigh(columns.T @ columns)
        self.directions = directions[:, squares > 1e-8]

    def terms(self, context: Array) -> Terms:
        whole, beyond = self._expand(context)
        columns = whole @ self.directions
        return Terms(columns, np.maximum(np.vecdot(whole, whole) - np.vecdot(columns, columns), 0.0), beyond)

    def steepest(self, weights: Array) -> Array:
        """For each row of weights and each number, the steepest slope over half of its knots or more."""
        slopes, weights = np.zeros((len(weights), len(self.knots))), weights @ self.directions.T
        for number, (knots, start) in enumerate(zip(self.knots, self.starts, strict=False)):
            if half := len(knots) // 2:
                heights = weights[:, start : start + len(knots)]
                rises = np.abs(heights[:, half:] - heights[:, :-half])
                slopes[:, number] = (rises / (knots[half:] - knots[:-half])).max(axis=1)
        return slopes

    def effects(self, terms: Terms, weights: Array) -> Array:
        """How much each number and category moves the predictions."""
        weights = weights @ self.directions.T
        covariance = self.directions @ np.atleast_2d(np.cov(terms.columns.T, bias=True)) @ self.directions.T
        moved = np.add.reduceat(covariance * (weights.T @ weights), self.starts[:-1])
        return np.add.reduceat(moved, self.starts[:-1], axis=1).diagonal()

    def _expand(self, context: Array) -> tuple[Array, Array]:
        rows, numbers = np.arange(len(context)), len(self.knots)
        columns, beyond = np.zeros((self.starts[-1], len(context))), np.zeros((numbers, len(context)))
        columns[0], columns[self.starts[numbers] :] = 1.0, context.T[numbers:]
        for values, knots, start, out in zip(context.T.copy(), self.knots, self.starts, beyond, strict=False):
            place = np.interp(values, knots, np.arange(len(knots)))
            place[np.isnan(values)] = len(knots)
            below = place.astype(int)
            columns[start + np.minimum(below + 1, len(knots)), rows] = place - below
            columns[start + below, rows] = 1 - (place - below)
            out[:] = np.fmax(np.maximum(knots[0] - values, values - knots[-1]), 0.0)
        return columns.T, beyond.T


def _knots(values: Array, count: int) -> Array:
    """Half follow the quantiles, and half are evenly spaced, which serves a long tail."""
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.zeros(1)
    known = known[min(2, len(known) // 8) :][: len(known) - 2 * min(2, len(known) // 8)]
    shares = np.linspace(0, 1, count)
    return np.unique((known[(shares * (len(known) - 1)).astype(int)] + known[0] + shares * np.ptp(known)) / 2)


class Additive(NamedTuple):
    """A heteroscedastic additive model, with a row for each target: one sum for its mean, one for its log scale."""

    weights: Array
    covariances: Array  # of the weights
    slopes: Array
    log_scale: Array
    least: Array  # variance
    cost: Array  # minus the log-likelihood

    @classmethod
    def fit(cls, basis: Basis, terms: Terms, targets: Array) -> "Additive":
        """Bayesian ridge regression, iteratively reweighted against outliers. A target is NaN where it is missing."""
        known, columns, beyond = ~np.isnan(targets), terms.columns, np.minimum(terms.beyond, 1e20)
        scale_fit = _ScaleFit(columns, targets)
        targets = np.where(known, targets, 0.0)
        squares, variance = np.minimum(targets**2, 1e60), np.ones(targets.shape)
        for _ in range(_ROUNDS):
            point_weights = known / (variance * (1 + (squares / variance / 25) ** 2))
            precision = _precision(columns, point_weights, _PRIOR**-2)
            weights = np.linalg.solve(precision, (point_weights * targets @ columns)[:, :, None])[:, :, 0]
            slopes = basis.steepest(weights)
            squares = np.minimum((targets - weights @ columns.T) ** 2, 1e60)
            squares = np.maximum(squares - (slopes @ beyond.T) ** 2, 0.0)
            log_scale = scale_fit.fit(squares)
            variance = _variance(log_scale, columns, scale_fit.least)
        cost = np.sum(np.log(variance) + np.minimum(squares / variance, 25.0), axis=1, where=known) / 2
        return cls(weights, np.linalg.inv(precision), slopes, log_scale, scale_fit.least, cost)

    def take(self, targets: list[int]) -> "Additive":
        return Additive(*(part[targets] for part in self))

    def predict(self, terms: Terms) -> tuple[Array, Array]:
        """The predictive means and standard deviations, which are wide where the context is unfamiliar."""
        columns = terms.columns
        variance = _variance(self.log_scale, columns, self.least)
        variance += [np.vecdot(columns @ covariances, columns) for covariances in self.covariances]
        variance += _PRIOR**2 * terms.unseen + (self.slopes @ terms.beyond.T) ** 2
        return self.weights @ columns.T, np.sqrt(variance)


class _ScaleFit:
    """Fits the logarithm of the residuals' size. That fit is unweighted, so one inverse serves every round."""

    def __init__(self, columns: Array, targets: Array) -> None:
        self.columns, self.known = columns, ~np.isnan(targets)
        self.count = self.known.sum(axis=1, keepdims=True)
        present = (target[known, None] for target, known in zip(targets, self.known, strict=True))
        self.least = np.array([least_variance(each, scaled=True) if len(each) else [1.0] for each in present])
        patterns = self.known[:1] if (self.known == self.known[0]).all() else self.known
        self.pooling = np.linalg.inv(_precision(columns, 1.0 * patterns, _POOLING))
        self.freedom = columns.shape[1] - _POOLING * np.trace(self.pooling, axis1=1, axis2=2)[:, None]

    def fit(self, squares: Array) -> Array:
        middle = np.take_along_axis(np.sort(np.where(self.known, squares, 1e60)), self.count // 2, axis=1)
        logs = np.log(np.minimum(squares, 1e4 * (middle + self.least)) + self.least / 10) / 2
        level = self._total(logs) / np.maximum(self.count, 1)
        uneven = (self.pooling @ (self.known * (logs - level) @ self.columns)[:, :, None])[:, :, 0]
        # James-Stein shrinkage: keep only the variation in scale that sampling noise does not explain.
        explained = self._total((uneven @ self.columns.T) ** 2)
        uneven *= np.maximum(1 - 1.5 * _LOG_NOISE * self.freedom / (explained + 1e-12), 0.0)
        relative = self._total(np.minimum(squares / np.exp(2 * (level + uneven @ self.columns.T)), 100.0))
        level += np.log(relative / np.maximum(self.count - self.freedom, 1.0) + 1e-12) / 2
        return np.column_stack([level, uneven])

    def _total(self, values: Array) -> Array:
        return np.vecdot(values, self.known)[:, None]


def _variance(log_scale: Array, columns: Array, least: Array) -> Array:
    return np.maximum(np.exp(2 * (log_scale[:, :1] + log_scale[:, 1:] @ columns.T)), least)


def _precision(columns: Array, point_weights: Array, prior: float) -> Array:
    """The posterior precision of the coefficients, for each row of weights on the points."""
    columns = np.ascontiguousarray(columns.T)
    weighted = (columns * root for root in np.sqrt(point_weights))
    return np.array([each @ each.T for each in weighted]) + prior * np.eye(len(columns))


class RegressionParameters(SampleParameters, frozen=True):
    model: ModelSpec = "additive"


class Regression(ConditionalDetector):
    """Finds a value that is ordinary overall, but far from what its `context` numbers and `categories` predict.

    The prediction is a sum of a curve for each context number and a level for each of a category's 16 commonest
    values, on a logarithmic scale if that fits better. The spread is predicted too. An unfamiliar or missing context
    widens it, so an odd context is itself no anomaly. It misses effects that two contexts have only together. The
    statistic is the largest residual, in spreads.

    `model` can be any of River's regressors, as a name or {name: arguments}, whose prediction then joins the sum. Its
    trees and forests do see joint effects, at a tenth of the speed or less.
    """

    parameters = RegressionParameters
    takes = Inputs(numbers=(1, 32), categories=(0, 8), context=(0, 32))

    def __init__(self, layout: Layout, params: RegressionParameters) -> None:
        super().__init__(layout, params)
        if not layout.context + layout.categories:
            raise ValueError("it needs something to predict from; list numbers in `context`, or `categories`")
        if params.model != "additive":
            river_models.check(params.model, forecasters=False)

    def relate(self, sample: Array, values: Array, widths: list[int]) -> Relation:
        return _Residuals(sample, values, self.layout, widths, self.params.model)


class _Transform:
    """Maps a scaled value to what is predicted: itself, or with a `unit` its arcsinh, rescaled to about unit size."""

    def __init__(self, scaled: Array, values: Array, unit: float | None) -> None:
        self.unit, known = unit, ~np.isnan(values)
        if unit:
            low, middle, high = np.quantile([scaled[known], values[known]], [0.1, 0.5, 0.9], axis=1)
            self.per_scale = (high[1] - low[1]) / (high[0] - low[0]) / unit
            self.zero = middle[1] / unit - self.per_scale * middle[0]
            below, self.centre, above = np.arcsinh(np.array([low[1], middle[1], high[1]]) / unit)
            self.scale = (above - below) / 2.5

    def forward(self, scaled: Array) -> Array:
        return (np.arcsinh(self.zero + self.per_scale * scaled) - self.centre) / self.scale if self.unit else scaled

    def inverse(self, transformed: Array) -> Array:
        if not self.unit:
            return transformed
        return (np.sinh(np.clip(self.centre + self.scale * transformed, -500, 500)) - self.zero) / self.per_scale

    def log_jacobian(self, scaled: Array) -> float:
        if not self.unit:
            return 0.0
        slopes = self.per_scale / self.scale / np.hypot(1, self.zero + self.per_scale * scaled)
        return float(np.nansum(np.log(slopes) - _CLEARLY_LIKELIER))


def _transforms(scaled: Array, values: Array) -> list[_Transform]:
    """The identity, and for a skewed field also the arcsinh."""
    kind, unit = transforms.choose(values, transforms.LINEAR)
    skewed = kind != transforms.LINEAR and np.ptp(np.nanquantile(scaled, [0.1, 0.9])) > 0
    return [_Transform(scaled, values, each) for each in ([None, unit] if skewed else [None])]


class _Residuals(Relation):
    def __init__(self, sample: Array, values: Array, layout: Layout, widths: list[int], model: ModelSpec) -> None:
        self.behaviours, self.regressors = layout.numbers - layout.context, []
        if model != "additive":
            # River trains on half of the sample, so that the other half's residuals are out of sample.
            context, targets = sample[::2, self.behaviours :], sample[::2, : self.behaviours]
            self.regressors = [_trained(model, context, target) for target in targets.T]
            sample, values = sample[1::2], values[1::2]
        context = self._context(sample)
        self.basis = Basis(context, len(self.regressors) + layout.context, widths)
        terms, scaled = self.basis.terms(context), sample.T[: self.behaviours].copy()
        options = [
            (each, transform) for each, own in enumerate(scaled) for transform in _transforms(own, values[:, each])
        ]
        fits = Additive.fit(
            self.basis, terms, np.array([transform.forward(scaled[each]) for each, transform in options])
        )
        costs = fits.cost - [transform.log_jacobian(scaled[each]) for each, transform in options]
        cheapest = {options[option][0]: option for option in np.argsort(costs)[::-1].tolist()}
        chosen = sorted(cheapest.values())
        self.transforms, self.fits = [options[option][1] for option in chosen], fits.take(chosen)
        self.main_context = int(self.basis.effects(terms, self.fits.weights)[len(self.regressors) :].argmax())

    def departures(self, points: Array) -> tuple[Array, Array]:
        expected, scale = self.fits.predict(self.basis.terms(self._context(points)))
        transformed = np.array(
            [transform.forward(own) for transform, own in zip(self.transforms, points.T, strict=False)]
        )
        departures = np.where(np.isnan(transformed), 0.0, (transformed - expected) / scale).T
        return departures, departures

    def expect(self, point: Array) -> Expectation:
        expected, scale = self.fits.predict(self.basis.terms(self._context(point[None])))
        ranges = zip(self.transforms, expected + scale * [0, -2, 2], strict=True)
        expected, low, high = np.transpose([transform.inverse(transformed) for transform, transformed in ranges])
        return Expectation(expected, low, high, self.main_context)

    def _context(self, points: Array) -> Array:
        context = points[:, self.behaviours :]
        rows = _for_river(context) if self.regressors else []
        predicted = ([regressor.predict_one(row) for row in rows] for regressor in self.regressors)
        bounded = (np.nan_to_num(np.clip(each, -_RIVER_LIMIT, _RIVER_LIMIT)) for each in predicted)  # it may diverge
        return np.column_stack([*bounded, context])


def _trained(model: ModelSpec, context: Array, target: Array) -> Any:
    """Trained afresh at every refit, so that it need never be pickled."""
    regressor = river_models.build(model)
    known = np.abs(target) < _RIVER_LIMIT
    for row, value in zip(_for_river(context[known]), target[known].tolist(), strict=True):
        regressor.learn_one(row, value)
    return regressor


def _for_river(context: Array) -> list[dict[str, float]]:
    return [river_models.features(row) for row in np.nan_to_num(np.clip(context, -_RIVER_LIMIT, _RIVER_LIMIT)).tolist()]
