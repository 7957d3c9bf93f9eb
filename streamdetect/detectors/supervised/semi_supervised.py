"""Cluster, then label: a few labels are extended to the clusters that hold them."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.shared.kmeans import kmeans, means
from streamdetect.detectors.shared.neighbours import Neighbours
from streamdetect.detectors.shared.sampled import SampleDetector, median_and_scale
from streamdetect.detectors.supervised.base import Classifier, LabelledParameters, SupervisedDetector, TrainingSet

_POINTS = 1024
_MOST_ANOMALOUS = 256
_ANOMALOUS_CLUSTER = 30.0  # the evidence of lying in an anomalous cluster


class SemiSupervisedParameters(LabelledParameters, frozen=True):
    clusters: Annotated[int, msgspec.Meta(ge=2, le=256)] = 24
    small: Annotated[float, msgspec.Meta(ge=0.0, le=0.5)] = 0.05
    one_class: str = "one_class_svm"


class LabelledClusters(Classifier):
    def __init__(self, training: TrainingSet, params: SemiSupervisedParameters, one_class: SampleDetector) -> None:
        normal, anomalous = _thinned(training.normal, _POINTS), _thinned(training.anomalous, _MOST_ANOMALOUS)
        points = np.vstack([normal, anomalous, training.unlabelled])
        labels = kmeans(points, params.clusters)
        self.centres = Neighbours(means(points, labels))
        parts = np.split(labels, [len(normal), len(normal) + len(anomalous)])
        normals, known, unlabelled = (np.bincount(part, minlength=labels.max() + 1) for part in parts)
        # Anomalies are sampled far more densely than the rest, and must not make their own cluster look large.
        anomalies = known * training.odds * len(normal) / max(len(anomalous), 1)
        sizes = normals + anomalies + unlabelled
        large = sizes > params.small * sizes.sum()
        self.anomalous = (anomalies > 0) & np.where(large, anomalies > normals, 10 * anomalies > normals)
        trusted = np.r_[
            ~self.anomalous[parts[0]], np.zeros(len(anomalous), bool), (large & (normals > anomalies))[parts[2]]
        ]
        sample = _thinned(points[trusted] if trusted.sum() >= len(normal) // 4 else normal, _POINTS)
        self.model = one_class.fit(sample)
        self.median, self.scale = median_and_scale(self.model.score_sample(sample)[0])

    def score(self, points: Array) -> tuple[Array, Array]:
        standardised = (self.model.score(points)[0] - self.median) / self.scale
        evidence = 10 * np.arcsinh(np.maximum(standardised, -2.0) / 2)
        evidence = np.where(
            self._in_anomalous_cluster(points), _ANOMALOUS_CLUSTER + np.maximum(evidence, evidence / 10), evidence
        )
        return evidence, 2 * np.sinh(evidence / 10)

    def remark(self, point: Array) -> str:
        if self._in_anomalous_cluster(point[None])[0]:
            return "in a cluster that holds events labelled anomalous"
        return "outside the clusters known to be normal"

    def _in_anomalous_cluster(self, points: Array) -> Array:
        if not self.anomalous.any():
            return np.zeros(len(points), np.bool_)
        return np.asarray(self.anomalous[self.centres.nearest(points, 1)[1][:, 0]])


def _thinned(points: Array, most: int) -> Array:
    return points[:: -(-len(points) // most) or 1]


class SemiSupervised(SupervisedDetector):
    """Finds events outside the clusters labelled normal, or in a small cluster that holds a known anomaly.

    One label is enough to flag a cluster, and none is needed to find a new kind of anomaly. It misses anomalies
    inside a normal cluster. The statistic is the one-class model's distance, in spreads of the normal examples' own,
    and about 20 or more in an anomalous cluster. Until 300 events are labelled normal it scores as `cluster` does,
    with a statistic of 0.

    Labelled and waiting events form `clusters` clusters. One that holds at most the share `small` of events is
    anomalous throughout if it holds a known anomaly, unless over ten times as many of its events are known to be
    normal. The rest of the normal examples, and the waiting events in large clusters of mostly normal labels, train
    the method `one_class`, which is any that is fitted to a sample.
    """

    parameters = SemiSupervisedParameters
    without_labels = "cluster"
    fewest_anomalous = 0
    most_unlabelled = _POINTS

    def __init__(self, layout: Layout, params: SemiSupervisedParameters) -> None:
        super().__init__(layout, params)
        method = params.one_class
        if not issubclass(catalogue.find(method), SampleDetector):
            raise ValueError(f"`one_class` must be a method that is fitted to a sample, such as knn, not {method}")
        one_class = catalogue.build(method, Layout(layout.numbers), {})
        assert isinstance(one_class, SampleDetector)
        self.one_class = one_class

    def fit(self, training: TrainingSet) -> LabelledClusters:
        return LabelledClusters(training, self.params, self.one_class)
