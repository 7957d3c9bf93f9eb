"""A network trained to rebuild each point from a short code, and any other method run on that code."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import MANY, Layout
from streamdetect.detectors.reconstruction.pca import Bottleneck, principal_axes
from streamdetect.detectors.shared.network import TANH, Layer, Loss, run, train
from streamdetect.detectors.shared.points import Centring, Scaling, without_extremes
from streamdetect.detectors.shared.sampled import (
    SMALL_REFIT_SHARE,
    Model,
    SampleDetector,
    SampleParameters,
    median_and_scale,
)

_BATCH = 48
_RATE = 0.06
_FEW_FIELDS = 2  # with more, each weight takes smaller steps, since their effects add up
_LONGEST_DEFAULT_CODE = 8
_NEARLY_STRAIGHT = 0.2  # the size of a sum that tanh hardly bends

_ORDINARY = 2.0  # in scales
_DIGITS = 11  # equal points need equal codes, and a product's last digits vary with the place in the batch


class AutoencoderParameters(SampleParameters, frozen=True):
    code: Annotated[int, msgspec.Meta(ge=1, le=MANY)] | None = None
    hidden: Annotated[int, msgspec.Meta(ge=1, le=512)] = 16
    steps: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 150

    def code_size(self, fields: int) -> int:
        return min(self.code or min(math.ceil(fields / 3), _LONGEST_DEFAULT_CODE), fields)


def squared_error(targets: Array) -> Loss:
    """Half the mean, over the batch, of the squared distance from each output to its target."""
    return lambda outputs, rows: (outputs - targets.take(rows, axis=0)) / len(rows)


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


class EmbeddingParameters(AutoencoderParameters, frozen=True):
    method: str = "knn"
    params: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


class Embedded(Model):
    is_local = True

    def __init__(self, sample: Array, coder: AutoencoderModel, inner: SampleDetector) -> None:
        self.coder = coder
        codes, residuals = coder.encode(sample)
        self.scaling = Scaling(codes.round(_DIGITS), "both")
        self.model = inner.fit(self._points(codes))
        self.fitted = self.model.score_sample(self._points(codes))
        self.median, self.scale = median_and_scale(self.fitted[0])
        self.median_error, self.error_scale = median_and_scale(coder.distance(codes, residuals))

    def score(self, points: Array) -> tuple[Array, Array]:
        codes, residuals = self.coder.encode(points)
        distance, statistic = self.model.score(self._points(codes))
        return self._extended(distance, codes, residuals), statistic

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        distance, statistic = self.fitted
        return self._extended(distance, *self.coder.encode(sample)), statistic

    def _extended(self, distance: Array, codes: Array, residuals: Array) -> Array:
        """Adds the reconstruction error, since an extreme point may have an ordinary code.

        An arcsinh shortens the inner method's long tail, in which a point 30 deviations out would be lost.
        """
        rebuilt = (self.coder.distance(codes, residuals) - self.median_error) / self.error_scale
        own = _ORDINARY * np.arcsinh((distance - self.median) / self.scale / _ORDINARY)
        return own + np.maximum(rebuilt - _ORDINARY, 0.0)

    def _points(self, codes: Array) -> Array:
        return self.scaling.apply(codes.round(_DIGITS))


class Embedding(SampleDetector):
    """Finds what another method finds, among the few numbers to which an autoencoder reduces many fields.

    It misses a small departure that the code drops; a point rebuilt worse than nearly all of the sample scores high
    whatever its code. `method` is any method that is fitted to a sample, and `params` its parameters. The statistic
    is that method's. `code`, `hidden` and `steps` are as in `autoencoder`.
    """

    parameters = EmbeddingParameters

    def __init__(self, layout: Layout, params: EmbeddingParameters) -> None:
        super().__init__(layout, params)
        inner = catalogue.build(params.method, Layout(params.code_size(layout.numbers)), params.params)
        if not isinstance(inner, SampleDetector):
            raise ValueError(f"{params.method} is not fitted to a sample, so it cannot run on a code. Try knn or lof")
        for name in SampleParameters.__struct_fields__:
            if name in params.params:
                raise ValueError(f"the sample is shared, so put `{name}` beside `method`, not in the inner `params`")
        self.inner = inner

    def fit(self, sample: Array) -> Embedded:
        return Embedded(sample, AutoencoderModel(sample, self.params), self.inner)
