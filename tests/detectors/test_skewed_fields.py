"""Local methods on skewed fields, whose ordinary tail lies far from any neighbour."""

import numpy as np
import pytest

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from tests.streams import one_watch, replay

EVENTS, ALLOWED = 60_000, 20


@pytest.mark.parametrize("method", ["lof", "knn", "distance", "kde", "cluster", "dbscan", "denclue"])
def test_they_stay_within_the_budget_and_a_gross_value_is_found(method):
    values = np.r_[np.random.default_rng(0).lognormal(3, 1, EVENTS), 30_000.0]
    outcome = replay(one_watch(None, {"budget": f"1/{EVENTS // ALLOWED}"}, method=method), {"x": values})
    assert outcome.anomalous[-1]
    assert outcome.anomalous[:-1].sum() <= 1.3 * ALLOWED


def test_a_value_just_past_a_sharp_edge_is_still_found():
    random = np.random.default_rng(0)
    values = np.r_[random.choice([10, 50, 99.0], 10_000) + random.normal(0, 0.05, 10_000), 102.0]
    assert replay(one_watch(None, method="knn"), {"x": values}).anomalous[-1]


@pytest.mark.parametrize("method", ["mixture", "histogram", "kde", "denclue", "subspace"])
def test_the_ordinary_extremes_of_skewed_fields_are_no_surprise(method):
    random = np.random.default_rng(0)
    values = np.exp(0.5 * random.normal(size=(23_000, 3)) + random.normal(size=(23_000, 1)))
    score = Scorer(catalogue.build(method, Layout(3), {})).score(Observations.of(values)).score
    assert np.mean(score[3000:] > 3) <= 1.3e-3


@pytest.mark.parametrize("method", ["lof", "kde", "dbscan"])
def test_two_skewed_fields_stay_within_the_budget_too(method):
    x, y = np.random.default_rng(1).lognormal(3, 1, (2, EVENTS))
    config = one_watch(None, {"budget": f"1/{EVENTS // ALLOWED}"}, method=method, fields=["x", "y"])
    assert replay(config, {"x": x, "y": y}).anomalous.sum() <= 1.3 * ALLOWED


@pytest.mark.parametrize("method", ["lof", "kde", "dbscan", "knn"])
def test_ten_deviations_of_a_normal_field_are_found(method):
    values = np.r_[np.random.default_rng(2).normal(size=20_000), 10.0]
    assert replay(one_watch(None, method=method), {"x": values}).score[-1] > 6
