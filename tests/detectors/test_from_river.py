import pickle
from copy import deepcopy

import numpy as np
import pytest
from river import anomaly
from scipy import stats

from streamdetect import ConfigError, Detector
from streamdetect.detectors import catalogue

SUPPORTED = [name for name in catalogue.names() if name.startswith("river.")]
SMALL = {"river.anomaly.HalfSpaceTrees": {"height": 4, "window_size": 40}}


def cloud():
    return np.random.default_rng(0).normal([1e6, 0.001], [1e4, 1e-5], (250, 2))


@pytest.mark.parametrize("method", SUPPORTED)
def test_rivers_own_score_finds_an_outlier_in_any_unit(method):
    table = cloud()
    table[-1] += [8e4, 8e-5]
    assert Detector(method).fit_score(table).argmax() == 249


def test_the_statistic_is_rivers_on_scaled_input():
    table, trees = cloud(), anomaly.HalfSpaceTrees(n_trees=5, seed=3)
    events = [dict(enumerate(row)) for row in (table - table.min(axis=0)) / np.ptp(table, axis=0)]
    for event in events:
        trees.learn_one(event)
    ours = Detector("river.anomaly.HalfSpaceTrees", n_trees=5, seed=3).fit_score(table)
    np.testing.assert_allclose(ours, [trees.score_one(event) for event in events])
    deviations = np.abs(stats.zscore(table, ddof=1)).max(axis=1)
    np.testing.assert_allclose(Detector("river.anomaly.StandardAbsoluteDeviation").fit_score(table), deviations)


def test_an_unsupported_detector_is_refused_with_what_to_use():
    with pytest.raises(ConfigError, match=r"not supported: .* Use lof"):
        Detector("river.anomaly.LocalOutlierFactor")


@pytest.mark.parametrize("method", SUPPORTED)
def test_one_model_learns_each_event_through_refits_and_restarts(method):
    table, detector = (
        np.random.default_rng(0).normal(size=(400, 2)),
        Detector(method, sample=64, **SMALL.get(method, {})),
    )
    detector.learn(table[:100], normal=True)
    twin = deepcopy(detector._scorer.detector._running)
    for rows in table[100:250, None]:
        fitted = detector._scorer.detector._fitted
        [inputs] = fitted.model.inputs(fitted.scaling.apply(rows)).tolist()
        detector.learn(rows, normal=True)
        assert detector.explain().statistic == pytest.approx(twin.score(inputs))
        twin.learn(inputs)
    restored = pickle.loads(pickle.dumps(detector))
    assert b"river." not in pickle.dumps(detector).replace(method.encode(), b"")
    np.testing.assert_allclose(restored.score_and_learn(table[250:]), detector.score_and_learn(table[250:]), atol=1e-9)


def test_the_svm_keeps_its_scale_as_its_weights_drift():
    table = np.random.default_rng(0).normal(size=(8000, 2))
    table[-1, 0] = 8
    scores = Detector("river.anomaly.OneClassSVM").score_and_learn(table)
    assert scores[-1] > 4
    assert scores[-2000:].mean() == pytest.approx(np.log10(np.e), abs=0.1)  # as uniform p-values have it


def test_the_svm_finds_one_far_field_among_related_ones():
    random, rows = np.random.default_rng(0), np.arange(3000, 4800, 200)
    table = 0.3 * random.normal(size=(5000, 6)) + random.normal(size=(5000, 1))
    table[rows, rows // 200 % 6] = 6
    scores = Detector("river.anomaly.OneClassSVM").score_and_learn(table)
    assert (scores[rows] > 4).all()
    assert (np.delete(scores, rows) > 4).sum() <= 2
