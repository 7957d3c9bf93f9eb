"""Any method that is fitted to a sample, run on an autoencoder's code."""

from typing import Any, Literal

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.reconstruction.autoencoder import AutoencoderModel, AutoencoderParameters
from streamdetect.detectors.reconstruction.pca import Bottleneck
from streamdetect.detectors.shared.points import Scaling
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters, median_and_scale

_ORDINARY = 2.0  # in scales
_DIGITS = 11  # equal points need equal codes, and a product's last digits vary with the place in the batch


class EmbeddingParameters(AutoencoderParameters, frozen=True):
    encoder: Literal["dense", "convolution", "recurrent", "graph"] = "dense"
    method: str = "knn"
    params: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)

    def inner(self, inputs: int) -> SampleDetector:
        """The method to run on the code of so many numbers. Raises ValueError, saying why, if it cannot serve."""
        inner = catalogue.build(self.method, Layout(self.code_size(inputs)), self.params)
        if not isinstance(inner, SampleDetector):
            raise ValueError(f"{self.method} is not fitted to a sample, so it cannot run on a code. Try knn or lof")
        for name in SampleParameters.__struct_fields__:
            if name in self.params:
                raise ValueError(f"the sample is shared, so put `{name}` beside `method`, not in the inner `params`")
        return inner


class Embedded(Model):
    is_local = True

    def __init__(self, sample: Array, coder: Bottleneck, inner: SampleDetector) -> None:
        self.coder = coder
        codes, residuals = coder.encode(sample)
        self.scaling = Scaling(codes.round(_DIGITS), "both")
        self.model = inner.fit(self._points(codes))
        distance, statistic = self.model.score_sample(self._points(codes))
        self.median, self.scale = median_and_scale(distance)
        self.median_error, self.error_scale = median_and_scale(coder.distance(codes, residuals))
        self.of_sample = self._extended(distance, codes, residuals), statistic

    def score(self, points: Array) -> tuple[Array, Array]:
        return self.score_encoded(*self.coder.encode(points))

    def score_encoded(self, codes: Array, residuals: Array) -> tuple[Array, Array]:
        distance, statistic = self.model.score(self._points(codes))
        return self._extended(distance, codes, residuals), statistic

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self.of_sample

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
    """Finds what another method finds, in the few numbers to which a network reduces fields, a sequence or a graph.

    It misses a small departure that the code drops; a point rebuilt worse than nearly all of the sample scores high
    whatever its code. `method` is any method that is fitted to a sample, and `params` its parameters. The statistic
    is that method's. `code`, `hidden` and `steps` are as in `autoencoder`, which is the `dense` encoder.
    """

    parameters = EmbeddingParameters

    def __init__(self, layout: Layout, params: EmbeddingParameters) -> None:
        super().__init__(layout, params)
        self.inner = params.inner(layout.numbers)

    def fit(self, sample: Array) -> Embedded:
        return Embedded(sample, AutoencoderModel(sample, self.params), self.inner)
