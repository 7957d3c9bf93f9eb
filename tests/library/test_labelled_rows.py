import pickle

import numpy as np
import pytest
from river import anomaly, preprocessing

from streamdetect import Detector, InputError, RiverDetector
from streamdetect.detectors import catalogue

FRAUD, ORDINARY = [1.0, 1.0], [-1.0, -1.0]


def payments(size=1000):
    """Frauds lie in a small patch well inside the ordinary cloud, so only labels can tell."""
    random = np.random.default_rng(0)
    table, labels = random.normal(size=(size, 2)), random.random(size) < 0.04
    table[labels] = random.normal(FRAUD, 0.03, (labels.sum(), 2))
    return table, labels


@pytest.mark.parametrize("method", catalogue.LEARN_FROM_LABELS)
def test_labels_teach_whatever_the_calls_and_pickles(method):
    table, labels = payments()
    table[400], given = np.nan, np.where(np.arange(1000) % 10 == 3, None, labels)
    whole, pieces, scores = Detector(method), Detector(method), []
    expected = whole.score_and_learn(table, labels=given)
    for rows in np.split(np.arange(1000), [1, 487, 488, 609, 950]):
        pieces.score(table[:3])
        scores.extend(pieces.score_and_learn(table[rows], labels=given[rows]))
        pieces = pickle.loads(pickle.dumps(pieces))
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    assert (expected[600:] != Detector(method).score_and_learn(table)[600:]).all()


def test_a_label_reaches_neither_its_own_score_nor_an_earlier_one():
    table, labels = payments()
    one, other = (
        Detector("supervised").score_and_learn(table, labels=each)
        for each in (labels, labels ^ (np.arange(1000) >= 700))
    )
    np.testing.assert_array_equal(one[:701], other[:701])
    assert (one[701:] != other[701:]).any()


def test_rivers_pipelines_and_filters_pass_labels_on():
    table, labels = payments()
    taught, untaught = (
        preprocessing.StandardScaler() | anomaly.ThresholdFilter(RiverDetector("supervised"), threshold=5) for _ in "ab"
    )
    for (x, y), label in zip(table.tolist(), labels, strict=True):
        taught.learn_one({"x": x, "y": y}, label)
        untaught.learn_one({"x": x, "y": y})
    fraud, ordinary = (dict(zip("xy", each, strict=True)) for each in (FRAUD, ORDINARY))
    assert taught.score_one(fraud) > 1.5 > 1 > max(taught.score_one(ordinary), untaught.score_one(fraud))


@pytest.mark.parametrize(
    ("method", "labels", "message"),
    [
        ("knn", [0, 1], "knn takes no labels. These do: semi_supervised"),
        ("devnet", [0], "for each of the 2 rows"),
        ("devnet", [1, -1], "row 1 has -1"),
        ("devnet", ["fraud", 0], "row 0 has 'fraud'"),
    ],
)
def test_wrong_labels_are_refused_and_change_nothing(method, labels, message):
    detector = Detector(method)
    with pytest.raises(InputError, match=message):
        detector.learn([FRAUD, ORDINARY], labels=labels)
    assert pickle.dumps(detector) == pickle.dumps(Detector(method))
