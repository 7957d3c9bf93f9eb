"""A one-class neural network (Chalapathy, Menon and Chawla, 2018): the one-class SVM's objective on a hidden layer."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.network import GAUSSIAN, Layer, Loss, run, train
from streamdetect.detectors.shared.points import Centring, squared_norms, without_extremes
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_BATCH = 128
_RATE = 0.03
_DECAY = 0.002  # for each hidden unit
_SHARPNESS = 2.0  # a ridge is at first about half a standard deviation wide


class OcnnParameters(SampleParameters, frozen=True):
    nu: Annotated[float, msgspec.Meta(ge=0.01, le=0.99)] = 0.1
    hidden: Annotated[int, msgspec.Meta(ge=4, le=1024)] = 48
    steps: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 60


def best_level(outputs: Array, nu: float) -> float:
    """The r that minimises the one-class objective: the outputs' quantile nu."""
    outside = int(nu * len(outputs))
    return np.partition(outputs, outside, axis=None)[outside]


def one_class(nu: float) -> Loss:
    """The mean of max(0, r - output) / nu, less r, at the best r."""

    def gradient(outputs: Array, _rows: Array) -> Array:
        gradients = np.empty_like(outputs)
        gradients[outputs[:, 0].argsort(kind="stable"), 0] = np.clip(nu * len(outputs) - np.arange(len(outputs)), 0, 1)
        return gradients / (-nu * len(outputs))

    return gradient


class Boundary(Model):
    def __init__(self, sample: Array, params: OcnnParameters) -> None:
        common, random = without_extremes(sample), np.random.default_rng(0)
        self.centring = Centring(common)
        points = self.centring.apply(common)
        # Each unit starts as a ridge through a point of the sample. Gaussians, unlike sigmoids, can enclose a region.
        weights = _SHARPNESS * Layer.random(random, points.shape[1], params.hidden).weights
        through = points[random.integers(0, len(points), params.hidden)]
        ridges = Layer(weights, -np.einsum("ij,ji->i", through, weights), GAUSSIAN)
        layers = [ridges, Layer(np.zeros((params.hidden, 1)), np.zeros(1))]
        batches = random.integers(0, len(points), (params.steps, _BATCH))
        # Pulled toward zero instead of their start, the ridges would flatten until every point was inside.
        ridges, output = train(layers, points, batches, one_class(params.nu), _RATE, _DECAY * params.hidden)
        self.layers = [ridges, output._replace(weights=output.weights / output.weights.sum(), bias=np.zeros(1))]
        self.level = best_level(run(self.layers, self.centring.apply(sample)), params.nu)
        self.reach = _radius(points).max()

    def score(self, points: Array) -> tuple[Array, Array]:
        apart = self.centring.apply(points)
        outputs = run(self.layers, apart)[:, 0]
        # Far out the output levels off, so the radius takes over: gradually, or calibration would take that ceiling for
        # the end of the tail. Rounding keeps a constant field at zero.
        radius = _radius(apart)
        far = 0.5 * np.logaddexp(0.0, 2 * (radius - 2.5)) + 1.5 * np.maximum(radius - self.reach - 2, 0.0)
        return (1 - outputs + far).round(12), self.level - outputs


def _radius(points: Array) -> Array:
    return np.sqrt(squared_norms(points) / points.shape[1])


class Ocnn(SampleDetector):
    """Finds points outside a boundary that a network has learned around the normal ones.

    It misses small gaps inside the normal region. A layer of `hidden` units and one output are trained for `steps`
    steps on the one-class objective itself, which leaves at most the share `nu` of the sample outside. The statistic
    is how far the output falls short of the boundary's level: positive outside.
    """

    parameters = OcnnParameters

    def fit(self, sample: Array) -> Boundary:
        return Boundary(sample, self.params)
