"""The small network that the neural methods share: dense layers, backpropagation and Adam (Kingma and Ba, 2015)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

# Given the outputs for a batch and its rows in the sample: the gradient of the loss with respect to each output.
Loss = Callable[[Array, Array], Array]

_BETA1, _BETA2 = 0.9, 0.99


class Activation(NamedTuple):
    apply: Callable[[Array, Array], Array]  # into its second argument
    chain: Callable[[Array, Array, Array], None]  # the chain rule: from input and output, scales a gradient in place


def _gaussian(sums: Array, out: Array) -> Array:
    return np.exp(-np.minimum(sums * sums, 20), out)  # the limit keeps clear of subnormal numbers, which are slow


@kernel
def _through_gaussian(sums: Array, out: Array, delta: Array) -> None:
    for place in range(len(delta)):
        delta[place] *= -2 * sums[place] * out[place]


@kernel
def _through_tanh(_sums: Array, out: Array, delta: Array) -> None:
    for place in range(len(delta)):
        delta[place] -= delta[place] * out[place] * out[place]


def _softsign(sums: Array, out: Array) -> Array:
    return np.divide(sums, 1 + np.abs(sums), out)


def _through_softsign(_sums: Array, out: Array, delta: Array) -> None:
    delta *= (1 - np.abs(out)) ** 2


TANH, GAUSSIAN = Activation(np.tanh, _through_tanh), Activation(_gaussian, _through_gaussian)
SOFTSIGN = Activation(_softsign, _through_softsign)  # shaped like tanh, at a fraction of its cost


class Layer(NamedTuple):
    weights: Array  # [inputs, outputs]
    bias: Array
    activation: Activation | None = None

    @classmethod
    def random(
        cls, random: np.random.Generator, inputs: int, outputs: int, activation: Activation | None = None
    ) -> "Layer":
        """Weights that turn inputs of unit size into sums of unit size."""
        return cls(random.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs), activation)


def run(layers: Sequence[Layer], points: Array) -> Array:
    """The last layer's output, in the precision of the points."""
    for weights, bias, activation in layers:
        points = points @ weights
        points += bias
        if activation:
            activation.apply(points, points)
    return points


class Trainer(ABC):
    """A network in training, laid out so that a step makes few NumPy calls, which cost more than its arithmetic.

    All its weights lie in `values`, and their derivatives in `gradient`. A bias is the weight of an input that is
    always 1. The layers from `first_dense` on are dense.
    """

    def __init__(self, layers: Sequence[Layer], dtype: np.dtype[Any], batch: int, first_dense: int) -> None:
        joined = [np.vstack([layer.weights, layer.bias]) for layer in layers]
        self.values = np.concatenate(joined, axis=None).astype(dtype)
        self.gradient, ends = np.zeros_like(self.values), np.cumsum([each.size for each in joined])
        self._weights, self._gradients = (
            [flat[end - own.size : end].reshape(own.shape) for own, end in zip(joined, ends, strict=True)]
            for flat in (self.values, self.gradient)
        )
        self._activations = [layer.activation for layer in layers]
        self.inputs = np.ones((batch, len(joined[first_dense])), dtype)  # of the dense layers, a row for each point
        self.stages, signal = [], self.inputs.T
        for place in range(first_dense, len(layers)):
            self.stages.append(_Buffers(self._weights[place], self._gradients[place], layers[place].activation, signal))
            signal = self.stages[-1].onward

    @abstractmethod
    def backpropagate(self, rows: Array, loss: Loss) -> None:
        """Write into `gradient` the gradient of these rows' loss."""

    def _through_dense_layers(self, rows: Array, loss: Loss) -> None:
        """Forward from `inputs`, and back."""
        for stage in self.stages:
            stage.weights.T.dot(stage.inputs, stage.sums)
            if stage.activation:
                stage.activation.apply(stage.sums, stage.outputs)
        stage.delta.T[:] = loss(stage.outputs.T, rows)
        later = None
        for stage in reversed(self.stages):
            if later:
                later.without_bias.dot(later.delta, stage.delta)
            if stage.activation:
                stage.activation.chain(*stage.flat)
            stage.inputs.dot(stage.delta.T, stage.gradient)
            later = stage

    def layers(self) -> list[Layer]:
        """In double precision: in single, a point's result would depend on its place in the batch."""
        weights = [own.astype(np.float64) for own in self._weights]
        return [Layer(own[:-1], own[-1], each) for own, each in zip(weights, self._activations, strict=True)]


class DenseTrainer(Trainer):
    def __init__(self, layers: Sequence[Layer], sample: Array, batch: int) -> None:
        super().__init__(layers, sample.dtype, batch, first_dense=0)
        self.sample = np.insert(sample, sample.shape[1], 1, axis=1)

    def backpropagate(self, rows: Array, loss: Loss) -> None:
        self.sample.take(rows, 0, self.inputs, "clip")
        self._through_dense_layers(rows, loss)


class _Buffers:
    """A layer's working arrays, with a column for each point of a batch. `delta` is the loss's gradient there."""

    def __init__(self, weights: Array, gradient: Array, activation: Activation | None, inputs: Array) -> None:
        self.weights, self.without_bias, self.gradient = weights, weights[:-1], gradient
        self.activation, self.inputs = activation, inputs
        self.onward = np.ones((weights.shape[1] + 1, inputs.shape[1]), weights.dtype)
        self.outputs = self.onward[:-1]
        self.sums, self.delta = self.outputs.copy() if activation else self.outputs, self.outputs.copy()
        self.flat = self.sums.ravel(), self.outputs.ravel(), self.delta.ravel()


def train(
    layers: Sequence[Layer], sample: Array, batches: Array, loss: Loss, rate: float, decay: float = 0.0
) -> list[Layer]:
    """The layers after `descend`. The loss sees single precision."""
    trainer = DenseTrainer(layers, sample.astype(np.float32), batches.shape[1])
    descend(trainer, batches, loss, rate, decay)
    return trainer.layers()


def descend(trainer: Trainer, batches: Array, loss: Loss, rate: float, decay: float = 0.0) -> None:
    """Take a step of Adam for each row of `batches`, which lists rows of the sample.

    The loss is increased by `decay` times half the squared distance of the weights from their initial values.
    """
    initial, (momentum, squares) = trainer.values.copy(), np.zeros((2, len(trainer.values)), np.float32)
    steps = np.arange(1, len(batches) + 1)
    unbiased = (1 - _BETA1) / (1 - _BETA1**steps)
    unbiased *= np.sqrt((1 - _BETA2**steps) / (1 - _BETA2))
    # The rate falls linearly to zero over the second half, so the last batches leave no noise in the weights.
    schedule = np.minimum(1.0, 2 * steps[::-1] / len(batches))
    for rows, step_size in zip(batches, (rate * schedule * unbiased).tolist(), strict=True):
        trainer.backpropagate(rows, loss)
        _adam(trainer.values, trainer.gradient, initial, decay, momentum, squares, step_size)


@kernel
def _adam(
    values: Array, gradient: Array, initial: Array, decay: float, momentum: Array, squares: Array, rate: float
) -> None:
    for place in range(len(values)):
        delta = gradient[place] + np.float32(decay) * (values[place] - initial[place])
        momentum[place] = np.float32(_BETA1) * momentum[place] + delta
        squares[place] = np.float32(_BETA2) * squares[place] + delta * delta
        values[place] -= np.float32(rate) * momentum[place] / (np.sqrt(squares[place]) + np.float32(1e-6))
