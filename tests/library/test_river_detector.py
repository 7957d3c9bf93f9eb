from types import SimpleNamespace

import numpy as np
import pytest
from river import anomaly, checks, datasets, preprocessing

from streamdetect import ConfigError, InputError, RiverDetector
from streamdetect.detectors import catalogue
from tests.detectors.scenarios import beyond_arrays


def labelled(size, names):
    """Five small whole numbers, which serve as categories too. One event in twenty, from the 90th on, is far out."""
    random = np.random.default_rng(0)
    rows, labels = random.binomial(2, 0.5, (size, 5)), (np.arange(size) % 20 == 10) & (np.arange(size) > 80)
    rows[labels] += random.integers(20, 99, (labels.sum(), 5))
    return [(dict(zip(names, map(float, row), strict=False)), label) for row, label in zip(rows, labels, strict=True)]


def check(detector, monkeypatch, events, names="abcde", **constants):
    """River's checks download a data set, so they are handed one made here.

    One brings three numbers of its own, which a method that needs something else must refuse.
    """
    source = SimpleNamespace(take=lambda _: ((x | constants, label) for x, label in labelled(events, names)))
    monkeypatch.setattr(datasets, "CreditCard", lambda: source)
    if len(names) >= 3 and not constants:
        checks.check_estimator(detector)
        return
    for each in checks.yield_checks(detector):
        if each is checks.common.check_learn_one_constant:
            with pytest.raises(ConfigError, match=f"{detector.method}: it (takes|needs) .*It was given"):
                each(detector.clone())
        else:
            each(detector.clone())


@pytest.mark.parametrize("method", catalogue.names())
def test_every_method_passes_rivers_checks(method, monkeypatch):
    takes = catalogue.find(method).takes
    names = "abcde"[: takes.numbers[1] or takes.categories[1]]
    if need := beyond_arrays(takes):
        with pytest.raises(ConfigError, match=f"{method}.*needs.*({need})"):
            RiverDetector(method).learn_one(labelled(1, names)[0][0])
    else:
        check(
            RiverDetector(method),
            monkeypatch,
            120,
            names,
            **(dict.fromkeys("wxyz", "shop") if takes.context[1] else {}),
        )


def test_the_default_passes_them_on_longer_streams(monkeypatch):
    check(RiverDetector(), monkeypatch, events=400)


def test_parameters_survive_a_clone():
    assert RiverDetector("lof", k=20).clone({"metric": "cosine"}).kwargs == {"k": 20, "metric": "cosine"}


@pytest.mark.parametrize(
    "guard",
    [lambda inner: anomaly.ThresholdFilter(inner, threshold=3), lambda inner: anomaly.QuantileFilter(inner, q=0.99)],
)
def test_it_works_in_a_pipeline_and_a_filter(guard):
    model = preprocessing.StandardScaler() | guard(RiverDetector("mahalanobis"))
    for x, y in np.random.default_rng(0).normal(size=(500, 2)).tolist():
        model.learn_one({"x": x, "y": x + 0.1 * y})
    assert [model[-1].classify(model.score_one({"x": 1, "y": y})) for y in (1, -1)] == [False, True]


def test_text_entities_and_a_late_feature_all_count():
    detector = RiverDetector(by="card")
    assert detector.score_one({"card": 0, "amount": 10}) == 0
    for step, noise in enumerate(np.random.default_rng(0).normal(size=700).tolist()):
        card = step % 2
        detector.learn_one({"card": card, "amount": 10 + 90 * card + noise, "country": "DE" if step > 99 else None})
    usual = {"card": 0, "amount": 10, "country": "DE"}
    assert detector.score_one(usual) < 1
    assert detector.score_one(usual | {"amount": 100}) > 3
    assert detector.score_one(usual | {"country": "BR"}) > 3


def test_a_refused_event_loses_nothing():
    detector = RiverDetector("baseline")
    for value in np.random.default_rng(0).normal(size=200):
        detector.learn_one({"x": value})
    before = detector.score_one({"x": 9})
    with pytest.raises(InputError, match="x must hold numbers"):
        detector.learn_one({"x": "nine"})
    assert detector.score_one({"x": 9}) == before > 2
