import numpy as np
import pytest

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer

pytestmark = pytest.mark.parametrize("method", ["mahalanobis", "ensemble"])


def scores_with(method, change):
    """Of related fields, the first of which is changed after 10,000 observations."""
    values = np.random.default_rng(0).normal(size=(10_000 + len(change), 4)) @ (np.eye(4) + 0.4) / 1.6
    values[10_000:, 0] += change
    return Scorer(catalogue.build(method, Layout(4), {})).score(Observations.of(values)).score


def test_a_slow_drift_is_not_locked_out(method):
    assert np.mean(scores_with(method, np.arange(30_000) / 400)[-10_000:] > 4) < 0.01


@pytest.mark.parametrize("onset", [1, 100])
def test_a_long_attack_is_not_learned_even_if_it_builds_up(method, onset):
    scores = scores_with(method, 8 * np.minimum(np.arange(1, 20_000) / onset, 1))
    assert np.median(scores[-1000:]) > 0.8 * np.median(scores[10_200:11_000]) > 3.5


def test_a_forgotten_entity_does_not_return_at_the_next_refit(method):
    rows = Observations.of(np.random.default_rng(0).normal(size=(700, 2)))
    rows.entity[:] = np.arange(700) % 10
    rows.values[:100:10] += 2
    scorer = Scorer(catalogue.build(method, Layout(2, per_entity=True), {}))
    scorer.reserve(10, 0)
    scorer.score(rows.take(slice(100)))
    scorer.forget(np.array([0]))
    scorer.score(rows.take(100 + np.flatnonzero(rows.entity[100:])))
    assert np.abs(scorer.score(rows.take(slice(100, 101))).explain(0).expected).max() < 0.5


def test_a_fixed_price_may_now_and_then_be_a_cent_more(method):
    values = np.where(np.arange(20_000) % 1000 == 500, 10.0, 9.99)[:, None]
    assert np.nanmax(Scorer(catalogue.build(method, Layout(1), {})).score(Observations.of(values)).score) < 3.5
