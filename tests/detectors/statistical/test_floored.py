import numpy as np
import pytest

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from tests.detectors.samples import on_table
from tests.streams import one_watch, replay, series

DENSITIES = ["mixture", "histogram", "kde", "denclue", "subspace"]


@pytest.mark.parametrize(
    "method", ["zscore", "mad", "iqr", "grubbs", "mahalanobis", "cluster", "exception", *DENSITIES]
)
def test_a_fixed_price_may_move_by_a_cent(method):
    values = np.full(3000, 9.99)
    values[1000::400], values[-1] = 10.0, 3000
    assert replay(one_watch(method=method), series(values)).anomalous.nonzero()[0].tolist() == [2999]


@pytest.mark.parametrize("method", DENSITIES)
def test_the_ordinary_extremes_of_skewed_fields_are_no_surprise(method):
    random = np.random.default_rng(0)
    values = np.exp(0.5 * random.normal(size=(23_000, 3)) + random.normal(size=(23_000, 1)))
    score = Scorer(catalogue.build(method, Layout(3), {})).score(Observations.of(values)).score
    assert np.mean(score[3000:] > 3) <= 1.3e-3


@pytest.mark.parametrize("method", ["mixture", "cluster", "kde", "histogram", "mahalanobis", "exception"])
@pytest.mark.parametrize("size", [5, 99])
def test_a_tables_lone_outlier_is_not_fitted_as_normal(method, size):
    assert on_table(method, np.r_[np.random.default_rng(0).normal(50, 3, size), 250]).argmax() == size
