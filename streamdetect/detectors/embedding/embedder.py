"""The sample and the model of an encoder that builds its own inputs, as from a sequence or a graph."""

from collections.abc import Callable

import numpy as np

from streamdetect.arrays import Array, reservoir
from streamdetect.detectors.contract import LEARN, TRUST
from streamdetect.detectors.embedding.dense import Embedded, EmbeddingParameters
from streamdetect.detectors.reconstruction.pca import Bottleneck
from streamdetect.detectors.shared.points import largest_field
from streamdetect.detectors.shared.sampled import median_and_scale
from streamdetect.stateful import ANY, State, Stateful, stored

_PER_NUMBER, _ENOUGH = 16, 512  # the first training waits for so many inputs for each number in one, or for enough
_LEAST_VARIANCE = 0.01  # noise makes it up in training, so that a slight change of a constant is no anomaly
_REFIT_SHARE = 0.5  # of the inputs remembered, that must be new; training costs as much as scoring 10,000


class Embedder(Stateful):
    """An input is [parts, fields], where a part is a step in time or a hop. Its numbers must be of about unit size."""

    sample: Array = stored("sample")  # a reservoir sample of the inputs that passed the guard
    admitted: int = stored("admitted")
    fitted_at: int = stored("fitted_at")  # `admitted` at the latest fit
    fitted_on: Array = stored("fitted_on", rows=ANY)  # the sample then

    model: Embedded | None

    def __init__(
        self,
        shape: tuple[int, int],
        params: EmbeddingParameters,
        train: Callable[[Array], Bottleneck],
        noise: float = 0.0,
    ) -> None:
        """`noise` is the standard deviation of what is added to the inputs in training."""
        if params.per_entity:
            raise ValueError(f"one {params.encoder} encoder serves all entities; remove `per_entity`")
        self._params, self._train, self._noise, self._inner = params, train, noise, params.inner(shape[0] * shape[1])
        self.sample, self.fitted_on = np.zeros((params.sample, *shape)), np.zeros((0, *shape))
        self.admitted = self.fitted_at = 0
        self._fewest = min(_PER_NUMBER * self.sample[0].size, _ENOUGH, params.sample)
        self._load()

    def restore(self, state: State) -> None:
        super().restore(state)
        self._load()

    def refit(self) -> None:
        enough = self.fitted_at + _REFIT_SHARE * min(self.fitted_at, self._params.memory)
        if self.admitted >= max(enough, self._fewest):
            self.fitted_at, self.fitted_on = self.admitted, self.sample[: self.admitted].copy()
            self._load()

    def _load(self) -> None:
        """Derive the model from `fitted_on`, and the `peak` that an input's last part often reaches."""
        self.model, self.peak = None, 0.0
        if len(inputs := self.fitted_on):
            self.model = self.fit(inputs)
            self.peak = float(np.quantile(largest_field(inputs[:, -1]), 0.995))
            self._median, self._scale = median_and_scale(self.model.of_sample[0])
            # A short history has not yet shown all that is usual.
            self._scale *= 1 + 2 * self._fewest / max(self.fitted_at, self._fewest)

    def fit(self, inputs: Array) -> Embedded:
        noise = np.sqrt(np.maximum(_LEAST_VARIANCE - inputs.var(axis=0), self._noise**2))
        inputs = inputs + noise * np.random.default_rng(0).standard_normal(inputs.shape, np.float32)
        return Embedded(inputs.reshape(len(inputs), -1), self._train(inputs), self._inner)

    def score(self, inputs: Array) -> tuple[Array, Array, Array]:
        """Each input's raw score, its statistic, and each field's squared reconstruction error. It needs a `model`."""
        assert self.model
        codes, residuals = self.model.coder.encode(inputs.reshape(len(inputs), self.sample[0].size))
        distance, statistic = self.model.score_encoded(codes, residuals)
        errors = np.ones(inputs.shape[1]) @ np.square(residuals, residuals).reshape(inputs.shape)
        return np.logaddexp((distance - self._median) / self._scale, 0.0), statistic, errors

    def learn(self, inputs: Array, action: Array, raw_score: Array, guard: float) -> None:
        rows = np.flatnonzero((action == TRUST) | ((action == LEARN) & ~(raw_score > guard)))
        slots, chosen = reservoir(self.admitted, rows, len(self.sample), self._params.memory)
        self.sample[slots] = inputs[chosen]
        self.admitted += len(rows)
