"""Layers that apply the same weights all along a sequence, and a network that starts with one.

Their input is [points, steps, fields], and their output a row for each point.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from streamdetect.arrays import Array
from streamdetect.detectors.shared.network import SOFTSIGN, Layer, Loss, Trainer, run

_POSITIONS = 8  # at most, along a sequence; a longer one is taken in longer strides, so it costs no more layers


class SequenceLayer(ABC):
    """It reads a frame of a few steps at each position, and has `units` softsign units."""

    def __init__(self, length: int, fields: int, units: int) -> None:
        self.fields, self.units, self.stride = fields, units, -(-length // _POSITIONS)
        self.positions = -(-length // self.stride)

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def initial(self, random: np.random.Generator) -> Layer: ...

    @abstractmethod
    def forward(self, layer: Layer, points: Array) -> tuple[Array, Array]:
        """The outputs, and the inputs of each use of the weights, which `backward` needs."""

    @abstractmethod
    def backward(self, layer: Layer, outputs: Array, inputs: Array, delta: Array) -> Array:
        """From the loss's gradient at the outputs, that at the sums of each use of the weights."""

    def frames(self, points: Array, strides: int) -> Array:
        """[points, positions, numbers], each frame so many strides long. Zeros go before a sequence that is short."""
        size, flat = self.stride * self.fields, points.reshape(len(points), points.shape[1] * self.fields)
        if missing := self.positions * size - flat.shape[1]:
            flat = np.pad(flat, ((0, 0), (missing, 0)))
        shape = len(points), self.positions - strides + 1, strides * size
        return as_strided(flat, shape, (flat.strides[0], size * flat.strides[1], flat.strides[1]))


class Convolution(SequenceLayer):
    """A one-dimensional convolution whose kernel is two strides long. It outputs every position's units."""

    @property
    def outputs(self) -> int:
        return (self.positions - 1) * self.units

    def initial(self, random: np.random.Generator) -> Layer:
        return Layer.random(random, 2 * self.stride * self.fields, self.units, SOFTSIGN)

    def forward(self, layer: Layer, points: Array) -> tuple[Array, Array]:
        inputs = self.frames(points, 2).reshape(-1, len(layer.weights))
        return run([layer], inputs).reshape(len(points), self.outputs), inputs

    def backward(self, layer: Layer, outputs: Array, inputs: Array, delta: Array) -> Array:
        SOFTSIGN.chain(outputs, outputs, delta)
        return delta.reshape(-1, self.units)


class Recurrent(SequenceLayer):
    """Elman's network, state = softsign([state, frame] @ weights + bias). It outputs the last state."""

    @property
    def outputs(self) -> int:
        return self.units

    def initial(self, random: np.random.Generator) -> Layer:
        """An orthogonal recurrence and small inputs, so that the first frames still show in the last state."""
        recurrence = np.linalg.qr(random.normal(size=(self.units, self.units)))[0]
        reading = Layer.random(random, self.stride * self.fields, self.units, SOFTSIGN)
        return reading._replace(weights=np.r_[recurrence, reading.weights / self.positions])

    def forward(self, layer: Layer, points: Array) -> tuple[Array, Array]:
        inputs = np.empty((self.positions, len(points), len(layer.weights)), points.dtype)
        inputs[:, :, self.units :] = self.frames(points, 1).swapaxes(0, 1)
        state = np.zeros((len(points), self.units), points.dtype)
        for step in inputs:
            step[:, : self.units] = state
            state = run([layer], step)
        return state, inputs.reshape(-1, len(layer.weights))

    def backward(self, layer: Layer, outputs: Array, inputs: Array, delta: Array) -> Array:
        """Backpropagation through time."""
        states = np.concatenate([inputs[len(outputs) :, : self.units], outputs])
        deltas = np.ones_like(states)
        SOFTSIGN.chain(states, states, deltas)
        for step in deltas.reshape(self.positions, -1, self.units)[::-1]:
            step *= delta
            delta = step @ layer.weights[: self.units].T
        return deltas


class SequenceTrainer(Trainer):
    """A sequence layer and then dense ones. `layers[0]` has the first's weights."""

    def __init__(self, first: SequenceLayer, layers: Sequence[Layer], sample: Array, batch: int) -> None:
        super().__init__(layers, sample.dtype, batch, first_dense=1)
        self.first, self.sample = first, sample
        self._layer = Layer(self._weights[0][:-1], self._weights[0][-1], layers[0].activation)

    def backpropagate(self, rows: Array, loss: Loss) -> None:
        outputs, inputs = self.first.forward(self._layer, self.sample[rows])
        self.inputs[:, :-1] = outputs
        self._through_dense_layers(rows, loss)
        dense, gradient = self.stages[0], self._gradients[0]
        delta = self.first.backward(self._layer, outputs, inputs, dense.delta.T @ dense.without_bias.T)
        inputs.T.dot(delta, gradient[:-1])
        delta.sum(axis=0, out=gradient[-1])
