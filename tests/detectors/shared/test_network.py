import numpy as np
import pytest
from scipy import signal

from streamdetect.detectors.boundary.ocnn import one_class
from streamdetect.detectors.reconstruction.autoencoder import squared_error
from streamdetect.detectors.shared.network import GAUSSIAN, SOFTSIGN, TANH, DenseTrainer, Layer, run, train
from streamdetect.detectors.shared.sequence_layers import Convolution, Recurrent, SequenceTrainer

SAMPLE, ROWS = np.random.default_rng(0).normal(size=(50, 3)), np.arange(5, 38)


def network(activation, outputs):
    random = np.random.default_rng(1)
    layers = [Layer.random(random, *each) for each in ((3, 6, activation), (6, 2), (2, 5, activation), (5, outputs))]
    return [layer._replace(bias=random.normal(0, 0.3, len(layer.bias))) for layer in layers]


def one_class_objective(outputs):
    return min(np.maximum(level - outputs, 0).mean() / 0.2 - level for level in outputs[:, 0])


@pytest.mark.parametrize("activation", [TANH, GAUSSIAN, SOFTSIGN])
@pytest.mark.parametrize(
    ("outputs", "loss", "objective"),
    [
        (3, squared_error(SAMPLE), lambda outputs: ((outputs - SAMPLE[ROWS]) ** 2).sum(axis=1).mean() / 2),
        (1, one_class(0.2), one_class_objective),
    ],
)
def test_gradients_match_finite_differences(activation, outputs, loss, objective):
    trainer = DenseTrainer(network(activation, outputs), SAMPLE, len(ROWS))
    check_gradient(trainer, loss, lambda layers: objective(run(layers, SAMPLE[ROWS])))


@pytest.mark.parametrize("length", [4, 16, 19])
@pytest.mark.parametrize("kind", [Convolution, Recurrent])
def test_a_sequence_networks_gradients_match_finite_differences(kind, length):
    random, first = np.random.default_rng(0), kind(length, 2, 3)
    sequences = random.normal(size=(50, length, 2))
    layers = [first.initial(random), Layer.random(random, first.outputs, 2), *network(SOFTSIGN, 3)[2:]]

    def objective(layers):
        outputs = run(layers[1:], first.forward(layers[0], sequences[ROWS])[0])
        return ((outputs - SAMPLE[ROWS]) ** 2).sum(axis=1).mean() / 2

    check_gradient(SequenceTrainer(first, layers, sequences, len(ROWS)), squared_error(SAMPLE), objective)


def test_a_convolution_is_scipys_at_every_second_step():
    random, first = np.random.default_rng(0), Convolution(16, 2, 1)
    layer, sequence = first.initial(random), random.normal(size=(16, 2))
    sums = signal.correlate(sequence, layer.weights.reshape(4, 2), "valid")[::2, 0]
    np.testing.assert_allclose(first.forward(layer, sequence[None])[0][0], sums / (1 + abs(sums)))


def check_gradient(trainer, loss, objective):
    trainer.backpropagate(ROWS, loss)
    for place, found in enumerate(trainer.gradient):
        ends = []
        for nudge in (1e-6, -2e-6):
            trainer.values[place] += nudge
            ends.append(objective(trainer.layers()))
        trainer.values[place] += 1e-6
        assert found == pytest.approx((ends[0] - ends[1]) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("pull", [0.0, 0.5])
def test_training_a_straight_layer_gives_ridge_regression(pull):
    targets, inputs = SAMPLE @ [[1.0], [-2.0], [0.5]] + 3, np.c_[SAMPLE, np.ones(50)]
    batches = np.tile(np.arange(50), (500, 1))
    loss = squared_error(targets.astype(np.float32))
    (layer,) = train([Layer(np.zeros((3, 1)), np.zeros(1))], SAMPLE, batches, loss, 0.1, pull)
    expected = np.linalg.solve(inputs.T @ inputs / 50 + pull * np.eye(4), inputs.T @ targets / 50)
    np.testing.assert_allclose(np.r_[layer.weights[:, 0], layer.bias], expected[:, 0], atol=1e-3)


def test_a_loss_can_use_labels():
    labels = np.sign(SAMPLE[:, :1] * SAMPLE[:, 1:2]).astype(np.float32)
    batches = np.random.default_rng(0).integers(0, 50, (1500, 32))

    def hinge(outputs, rows):
        return -labels[rows] * (labels[rows] * outputs < 1)

    assert (np.sign(run(train(network(TANH, 1), SAMPLE, batches, hinge, 0.02), SAMPLE)) == labels).all()
