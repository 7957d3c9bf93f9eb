import numpy as np
import pytest

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer

pytestmark = pytest.mark.parametrize("method", ["mahalanobis", "cluster", "autoencoder", "knn", "lof"])

VALUES = np.random.default_rng(0).normal(size=(70_000, 3)) @ (np.eye(3) + 0.4)


def scorer_of(method, **params):
    return Scorer(catalogue.build(method, Layout(3), {"sample": 256, **params}))


def test_no_refit_is_skipped_by_default(method):
    patient, eager = scorer_of(method), scorer_of(method)
    eager.detector.refit_share = 0.0
    np.testing.assert_array_equal(*(each.score(Observations.of(VALUES)).score for each in (patient, eager)))


def test_some_frequent_refits_are_skipped_but_not_all(method):
    scorer, fits = scorer_of(method, refit_every=100), set()
    scorer.score(Observations.of(VALUES[:10_000]))
    for batch in np.split(VALUES[10_000:12_000], 20):
        scorer.score(Observations.of(batch))
        fits.add(scorer.detector.fitted_at)
    assert 1 < len(fits) < 20  # how many turns on the oddness lately seen, which can force a refit
