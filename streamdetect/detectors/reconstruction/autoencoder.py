"""A network trained to rebuild each point from a short code."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import MANY
from streamdetect.detectors.reconstruction.pca import Bottleneck, principal_axes
from streamdetect.detectors.shared.network import TANH, Layer, Loss, run, train
from streamdetect.detectors.shared.points import Centring, without_extremes
from streamdetect.detectors.shared.sampled import SMALL_REFIT_SHARE, SampleDetector, SampleParameters

_BATCH = 48
_RATE = 0.06
_FEW_FIELDS = 2  # with more, each weight takes smaller steps, since their effects add up
_LONGEST_DEFAULT_CODE = 8
_NEARLY_STRAIGHT = 0.2  # the size of a sum that tanh hardly bends


class AutoencoderParameters(SampleParameters, frozen=True):
    code: Annotated[int, msgspec.Meta(ge=1, le=MANY)] | None = None
    hidden: Annotated[int, msgspec.Meta(ge=1, le=512)] = 16
    steps: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 150

    def code_size(self, fields: int) -> int:
        return min(self.code or min(math.ceil(fields / 3), _LONGEST_DEFAULT_CODE), fields)


def squared_error(targets: Array) -> Loss:
    """Half the mean, over the batch, of the squared distance from each output to its target."""

    def gradient(outputs: Array, rows: Array) -> Array:
        errors: Array = np.subtract(outputs, targets.take(rows, axis=0), order="F")  # the layout of a Trainer's arrays
        errors /= len(rows)
        return errors

    return gradient


class AutoencoderModel(Bottleneck):
    def __init__(self, sample: Array, params: AutoencoderParameters) -> None:
        sample, random = without_extremes(sample), np.random.default_rng(0)
        self.centring = Centring(sample)
        points = self.centring.apply(sample)
        layers = _like_pca(points, params.code_size(points.shape[1]), params.hidden, random)
        batches = random.integers(0, len(points), (params.steps, _BATCH))
        rate = _RATE * math.sqrt(min(_FEW_FIELDS / points.shape[1], 1.0))
        layers = train(layers, points, batches, squared_error(points.astype(np.float32)), rate)
        self.encoder, self.decoder = layers[:2], layers[2:]
        self.measure(sample, sample.shape[1])

    def encode(self, points: Array) -> tuple[Array, Array]:
        centred = self.centring.apply(points)
        codes = run(self.encoder, centred)
        return codes, self.centring.unit * (centred - run(self.decoder, codes))


def _like_pca(points: Array, code: int, hidden: int, random: np.random.Generator) -> list[Layer]:
    """A network that starts out computing PCA, so that its few training steps all go into the nonlinear part.

    Beside the hidden units that carry the principal components are `hidden` random ones, whose outgoing weights are 0.
    """
    variances, axes = principal_axes(points)
    deviations, axes = np.sqrt(np.maximum(variances[:code], 0.01)), axes[:, :code]
    layers = []
    for into, out_of in ((axes / deviations, np.eye(code)), (np.eye(code), (axes * deviations).T)):
        weights = np.c_[_NEARLY_STRAIGHT * into, Layer.random(random, len(into), hidden).weights]
        layers.append(Layer(weights, np.r_[np.zeros(code), random.normal(size=hidden)], TANH))
        weights = np.r_[out_of / _NEARLY_STRAIGHT, np.zeros((hidden, out_of.shape[1]))]
        layers.append(Layer(weights, np.zeros(out_of.shape[1])))
    layers[0].weights[np.ptp(points, axis=0) == 0] = 0  # training cannot teach it to ignore a constant field
    return layers


class Autoencoder(SampleDetector):
    """Finds numbers that break their usual relation, even a curved one.

    It can miss a point in a gap along the curve (see `embedding`). The statistic is the squared error of the
    reconstruction; a point with a far-out code scores high too. `code` is the width of the bottleneck: by default a
    third of the fields, at most 8. On each side of it is a layer of `hidden` units more than that. Each fit takes
    `steps` steps of training; an intricate shape needs more.
    """

    parameters = AutoencoderParameters
    refit_share = SMALL_REFIT_SHARE

    def fit(self, sample: Array) -> AutoencoderModel:
        return AutoencoderModel(sample, self.params)
