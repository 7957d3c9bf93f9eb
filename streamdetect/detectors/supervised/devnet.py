"""A deviation network (Pang, Shen and van den Hengel, 2019), which learns the score itself."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.shared.network import TANH, Layer, Loss, run, train
from streamdetect.detectors.supervised.base import Classifier, LabelledParameters, SupervisedDetector, TrainingSet

_HALF_BATCH = 64
_RATE = 0.02
_LEAST_DEVIATION = 0.25  # training can squeeze the normal scores together as far as it likes


class DevnetParameters(LabelledParameters, frozen=True):
    hidden: Annotated[int, msgspec.Meta(ge=1, le=512)] = 20
    margin: Annotated[float, msgspec.Meta(ge=1.0, le=100.0)] = 5.0
    steps: Annotated[int, msgspec.Meta(ge=10, le=100_000)] = 600


def deviation_loss(first_anomalous: int, margin: float) -> Loss:
    """|deviation| for normal points and max(0, margin - deviation) for anomalies, under a standard normal prior."""

    def gradient(deviation: Array, rows: Array) -> Array:
        gradients = np.where(rows[:, None] < first_anomalous, np.sign(deviation), np.where(deviation < margin, -1, 0))
        return (gradients / len(rows)).astype(deviation.dtype)

    return gradient


class Deviations(Classifier):
    def __init__(self, training: TrainingSet, params: DevnetParameters) -> None:
        random, normal = np.random.default_rng(0), len(training.normal)
        points, shape = np.vstack([training.normal, training.anomalous]), (params.steps, _HALF_BATCH)
        layers = [Layer.random(random, points.shape[1], params.hidden, TANH), Layer.random(random, params.hidden, 1)]
        # Without a bias a unit is an odd function, and would be slow to single out a patch.
        layers[0].bias[:] = random.normal(size=params.hidden)
        batches = np.hstack([random.integers(0, normal, shape), random.integers(normal, len(points), shape)])
        self.layers = train(layers, points, batches, deviation_loss(normal, params.margin), _RATE)
        scores = run(self.layers, training.normal)
        self.mean, self.deviation = scores.mean(), max(scores.std(), _LEAST_DEVIATION)

    def score(self, points: Array) -> tuple[Array, Array]:
        deviations = (run(self.layers, points)[:, 0] - self.mean) / self.deviation
        return deviations, deviations


class Devnet(SupervisedDetector):
    """Finds events like a few that were labelled anomalous, with a smooth boundary that needs few labels.

    It misses a new kind of anomaly, unless that lies far outside every normal example. The statistic is the network's
    score, in standard deviations of the normal examples' scores above their mean. Until 300 events are labelled
    normal and 5 anomalous it scores as `mahalanobis` does, with a statistic of 0.

    The network has `hidden` units. Each of `steps` steps, on as many anomalies as normal examples, draws normal scores
    toward 0 and pushes those of anomalies above `margin`.
    """

    parameters = DevnetParameters

    def fit(self, training: TrainingSet) -> Deviations:
        return Deviations(training, self.params)
