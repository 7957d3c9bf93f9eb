"""River's detectors as methods. One River model scores each observation and then learns it, for as long as it runs.

It is never pickled. Its structure follows from its seed, and what it has learned is saved as an array of numbers.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import LEARN, PEEK, TRUST, Guard, Layout, Observations
from streamdetect.detectors.shared.sampled import FittedModel, Model, SampleDetector, SampleParameters, blank
from streamdetect.stateful import State, checked_arrays, stored, under

_FURTHEST = 4.0  # the most that River's score alone can add to the distance
_LEAST_VARIANCE = 0.01  # along any axis of standardised fields, so that whitening does not magnify rounding


def _river(module: str) -> Any:
    """River takes a second to import, which listing the methods should not."""
    return importlib.import_module(f"river.{module}")


class RiverParameters(SampleParameters, frozen=True):
    sample: Annotated[int, msgspec.Meta(ge=32, le=100_000)] = 512


class _Learner(ABC):
    """One of River's detectors, with the input that it needs."""

    model: Any

    @abstractmethod
    def __init__(self, params: Any, fields: int) -> None: ...

    @abstractmethod
    def numbers(self) -> Array:
        """All that it has learned, in a shape that follows from its parameters."""

    @abstractmethod
    def load(self, numbers: Array) -> None:
        """Into a model that has been started."""

    def scaling(self, sample: Array) -> Callable[[Array], Array]:
        """What makes its inputs from points. By default they are standardised, and a constant field is 0."""
        varies = np.ptp(sample, axis=0) > 0
        mean, deviation = sample.mean(axis=0), np.where(varies, sample.std(axis=0), 1.0)
        return lambda points: (points - mean) / deviation * varies

    def start(self, inputs: Array) -> None:
        for row in inputs.tolist():
            self.learn(row)

    def learn(self, row: list[float]) -> None:
        self.model.learn_one(dict(enumerate(row)))

    def score(self, row: list[float]) -> float:
        """Higher is more anomalous."""
        return float(self.model.score_one(dict(enumerate(row))))

    def rescaled(self, score: Any) -> Any:
        """On a scale that does not move as the model learns."""
        return score


class _RiverModel(Model):
    """A detector that has learned just the sample. It gives the running one its scaling, and explains its scores.

    Most of River's scores level off, so the distance adds how far a point lies outside the sample's range.
    """

    def __init__(self, sample: Array, learner: _Learner) -> None:
        self.low, self.high, self.learner = sample.min(axis=0), sample.max(axis=0), learner
        self.varies, self.inputs = self.high > self.low, learner.scaling(sample)
        self.trained_on = self.inputs(sample)
        learner.start(self.trained_on)
        self.own = np.array([learner.score(row) for row in self.trained_on.tolist()])
        self.median, self.scale = np.median(learner.rescaled(self.own)), learner.rescaled(self.own).std()

    def score(self, points: Array) -> tuple[Array, Array]:
        statistic = np.array([self.learner.score(row) for row in self.inputs(points).tolist()], np.float64)
        return self.inside(self.learner, statistic) + self.outside(points), statistic

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self.inside(self.learner, self.own) + self.outside(sample), self.own

    def inside(self, learner: _Learner, statistic: Any) -> Any:
        apart = learner.rescaled(statistic) - self.median
        # Where all the sample scored alike, River's score has no scale, and a tiny change would look enormous.
        return _FURTHEST * np.tanh(apart / (_FURTHEST * self.scale)) if self.scale > 1e-9 else 0.0

    def outside(self, points: Array) -> Array:
        return np.asarray(np.linalg.norm(points - np.clip(points, self.low, self.high), axis=1))


class _Online(Model):
    """Scores each point with the running detector, which then learns it if its distance is within its `limit`."""

    def __init__(self, sampled: _RiverModel, running: _Learner, limits: Array) -> None:
        self.sampled, self.running, self.limits = sampled, running, limits

    def score(self, points: Array) -> tuple[Array, Array]:
        distance, statistic = self.sampled.outside(points), np.empty(len(points))
        for place, row in enumerate(self.sampled.inputs(points).tolist()):
            statistic[place] = own = self.running.score(row)
            distance[place] += self.sampled.inside(self.running, own)
            if distance[place] <= self.limits[place]:
                self.running.learn(row)
        return distance, statistic


class RiverMethod(SampleDetector):
    """The running detector starts from the sample, and starts again only when its inputs change their meaning.

    That is at each refit until the sample is full, and when a field starts or stops being constant.
    """

    parameters = RiverParameters
    learner: ClassVar[type[_Learner]]
    learned: list[Array] = stored("learned")  # the running detector's numbers, if there is one

    def __init__(self, layout: Layout, params: RiverParameters) -> None:
        super().__init__(layout, params)
        self.learned = []
        self._running: _Learner | None = None

    def fit(self, sample: Array) -> _RiverModel:
        return _RiverModel(sample, self.learner(self.params, sample.shape[1]))

    def state(self) -> State:
        self.learned = [self._running.numbers()] if self._running else []
        return super().state()

    def restore(self, state: State) -> None:
        # Format 1 does not say which method it holds, so no migration can add this key. It has only the sample.
        super().restore({"learned": []} | state)
        self._start()
        if self._running and self.learned:
            with under("learned"):
                self._running.load(*checked_arrays(self.learned, [self._running.numbers()]))

    def refit(self) -> None:
        was_full, before = self.fitted_at >= self.params.sample, self._sampled
        super().refit()
        if not (was_full and before and self._sampled and (before.varies == self._sampled.varies).all()):
            self._start()

    def judge(self, fitted: FittedModel, points: Array, rows: Observations, guard: Guard) -> tuple[Array, Array]:
        assert self._sampled
        assert self._running
        action, farthest = np.where(blank(rows.values), PEEK, rows.action), fitted.median + fitted.scale * guard.high
        limits = np.select([action == TRUST, action == LEARN], [np.inf, farthest], -np.inf)
        online = copy(fitted)
        online.model = _Online(self._sampled, self._running, limits)
        return super().judge(online, points, rows, guard)

    def _start(self) -> None:
        self._running = None
        if sampled := self._sampled:
            self._running = self.learner(self.params, self.layout.numbers)
            self._running.start(sampled.trained_on)

    @property
    def _sampled(self) -> _RiverModel | None:
        return self._fitted.model if self._fitted and isinstance(self._fitted.model, _RiverModel) else None


class HalfSpaceTreesParameters(RiverParameters, frozen=True):
    n_trees: Annotated[int, msgspec.Meta(ge=1, le=200)] = 10
    height: Annotated[int, msgspec.Meta(ge=1, le=15)] = 8
    window_size: Annotated[int, msgspec.Meta(ge=10, le=100_000)] = 250
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0


class _HalfSpaces(_Learner):
    def __init__(self, params: HalfSpaceTreesParameters, fields: int) -> None:
        trees = _river("anomaly").HalfSpaceTrees
        self.model = trees(params.n_trees, params.height, params.window_size, seed=params.seed)

    def scaling(self, sample: Array) -> Callable[[Array], Array]:
        """The sample's range becomes 0 to 1."""
        low, width = sample.min(axis=0), np.ptp(sample, axis=0)
        return lambda points: (points - low) / np.where(width > 0, width, 1.0)

    def start(self, inputs: Array) -> None:
        """Exactly one window, since the trees score 0 until that is complete."""
        size = self.model.window_size
        super().start(inputs[np.arange(size) * len(inputs) // size])

    def numbers(self) -> Array:
        return np.array([(node.r_mass, node.l_mass) for tree in self.model.trees for node in tree.iter_dfs()], np.int32)

    def load(self, numbers: Array) -> None:
        nodes = [node for tree in self.model.trees for node in tree.iter_dfs()]
        for node, masses in zip(nodes, numbers.tolist(), strict=True):
            node.r_mass, node.l_mass = masses
        self.model.counter = nodes[0].l_mass % self.model.window_size  # every point passes through a root


class HalfSpaceTrees(RiverMethod):
    """Finds points in thinly filled cells of random trees, with River's half-space trees.

    It misses a broken relation among many fields. The statistic is River's score, from 0 to 1. There are `n_trees`
    trees of `height` levels, drawn with `seed`, which count the points in windows of `window_size`.
    """

    parameters, learner = HalfSpaceTreesParameters, _HalfSpaces


class LodaParameters(RiverParameters, frozen=True):
    n_bins: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 10
    n_random_cuts: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0


class _Histograms(_Learner):
    def __init__(self, params: LodaParameters, fields: int) -> None:
        self.model = _river("anomaly").LODA(params.n_bins, params.n_random_cuts, params.seed)

    def numbers(self) -> Array:
        bins = np.zeros((self.model.n_random_cuts, self.model.n_bins, 3))
        for own, histogram in zip(bins, self.model.histograms_, strict=True):
            own[: len(histogram)] = [(each.left, each.right, each.count) for each in histogram]
        return bins

    def load(self, numbers: Array) -> None:
        kind = _river("sketch.histogram").Bin
        for own, histogram in zip(numbers.tolist(), self.model.histograms_, strict=True):
            histogram.data = [kind(left, right, count) for left, right, count in own if count > 0]
            histogram.n = sum(each.count for each in histogram)


class Loda(RiverMethod):
    """Finds points that are rare along random directions, with River's LODA.

    It misses what no direction happens to show. The statistic is the mean negative log density. There are
    `n_random_cuts` directions, drawn with `seed`, with `n_bins` bins each. River's own 100 take ten times as long.
    """

    parameters, learner = LodaParameters, _Histograms


class RiverSvmParameters(RiverParameters, frozen=True):
    nu: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.1


class _Plane(_Learner):
    def __init__(self, params: RiverSvmParameters, fields: int) -> None:
        self.model, self.fields = _river("anomaly").OneClassSVM(params.nu), fields

    def scaling(self, sample: Array) -> Callable[[Array], Array]:
        """Whitened, or related fields that are a little high together would outweigh one that is far out.

        Symmetric (ZCA) whitening keeps each input close to its own field, so its weight stays valid through a refit.
        """
        standardised = super().scaling(sample)
        variances, axes = np.linalg.eigh(standardised(sample).T @ standardised(sample) / len(sample))
        whitening = axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE)) @ axes.T
        # The last digits of `@` would vary with a point's place in the batch.
        return lambda points: 1 / (1 + np.einsum("ij,jk->ik", standardised(points), whitening) ** 2 / 4)

    def score(self, row: list[float]) -> float:
        return -super().score(row)

    def rescaled(self, score: Any) -> Any:
        """A weighted mean of the inputs, since the weights go on shrinking or growing for thousands of events."""
        return score / (sum(map(abs, self.model.weights.values())) or 1.0)

    def numbers(self) -> Array:
        return np.array([self.model.intercept, *(self.model.weights[field] for field in range(self.fields))])

    def load(self, numbers: Array) -> None:
        self.model.intercept, *weights = numbers.tolist()
        self.model._weights = _river("utils").VectorDict(dict(enumerate(weights)))


class RiverOneClassSvm(RiverMethod):
    """Finds points that are far from the mean, given how the fields go together, with River's linear one-class SVM.

    A plane cannot enclose a cloud, so it is given each whitened field's nearness to its mean. It misses a broken curved
    relation. The statistic is River's score negated, so that higher is odder. `nu` is roughly the share left outside.
    """

    parameters, learner = RiverSvmParameters, _Plane


class _EachField(_Learner):
    """For River's detectors of a single number: one for each field, and the highest of their scores."""

    def learn(self, row: list[float]) -> None:
        for detector, value in zip(self.model, row, strict=True):
            detector.learn_one(None, value)

    def score(self, row: list[float]) -> float:
        """A field that the sample holds constant comes as 0, and is left out."""
        scores = (detector.score_one(None, value) for detector, value in zip(self.model, row, strict=True) if value)
        return float(max(scores, default=0.0))


class _Gaussians(_EachField):
    def __init__(self, params: RiverParameters, fields: int) -> None:
        self.model = [_river("anomaly").GaussianScorer(grace_period=0) for _ in range(fields)]

    def numbers(self) -> Array:
        return np.array([(each.gaussian.n_samples, each.gaussian.mu, each.gaussian.sigma**2) for each in self.model])

    def load(self, numbers: Array) -> None:
        for detector, moments in zip(self.model, numbers.tolist(), strict=True):
            detector.gaussian = detector.gaussian._from_state(*moments, ddof=1)


class GaussianScorer(RiverMethod):
    """Finds a field in the tail of its normal curve, with River's Gaussian scorer.

    It misses broken relations. The statistic is the share of the curve that is nearer to the mean, from 0 to 1.
    """

    learner = _Gaussians


class _AbsoluteDeviations(_EachField):
    def __init__(self, params: RiverParameters, fields: int) -> None:
        self.model = [_river("anomaly").StandardAbsoluteDeviation() for _ in range(fields)]

    def numbers(self) -> Array:
        return np.array([(each.variance.n, each.sub_stat.get(), each.variance._population_var) for each in self.model])

    def load(self, numbers: Array) -> None:
        for detector, (count, mean, variance) in zip(self.model, numbers.tolist(), strict=True):
            detector.variance = detector.variance._from_state(count, mean, 0.0)
            detector.variance._population_var = variance  # which `_from_state` would round
            detector.sub_stat = detector.sub_stat._from_state(count, mean)


class StandardAbsoluteDeviation(RiverMethod):
    """Finds a field far from its mean, with River's standard absolute deviation.

    It misses broken relations. The statistic is the distance in standard deviations.
    """

    learner = _AbsoluteDeviations
