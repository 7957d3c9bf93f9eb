"""Small counts and other few-valued fields."""

import numpy as np
import pytest

from tests.detectors.planted import changed
from tests.streams import one_watch, replay, series

EVENTS, ALLOWED = 100_000, 5


def counts(mean):
    return lambda random: random.poisson(mean, EVENTS).astype(float)


def prices(random):
    return random.choice([5, 10, 20, 50.0], EVENTS, p=[0.6, 0.29, 0.1, 0.01])


def ending_in_a_gross_value(watch, draw, seed):
    random = np.random.default_rng(seed)
    events = series(draw(random), y=draw(random), key=random.integers(0, 20, EVENTS))
    config = one_watch(monitor={"budget": f"1/{EVENTS // ALLOWED}"}, by=["key"], **watch)
    return replay(config, changed(events, -1, x=10 * events["x"].max())).anomalous


@pytest.mark.parametrize(
    ("watch", "draw"),
    [
        ({"method": "regression", "context": ["y"]}, counts(0.3)),
        ({"method": "subsequence", "params": {"history": 512}}, counts(0.02)),
        ({"method": "subsequence", "params": {"history": 512}}, prices),
        ({"method": "ensemble", "fields": ["x", "y"]}, counts(0.03)),
        ({"method": "dbscan", "fields": ["x", "y"]}, counts(0.1)),
    ],
)
def test_they_stay_within_the_budget_and_a_gross_one_is_found(watch, draw):
    anomalous = ending_in_a_gross_value(watch, draw, seed=0)
    assert anomalous[-1]
    assert anomalous[:-1].sum() <= 1.3 * ALLOWED


def test_context_mixture_does_so_over_several_streams():
    """One stream proves nothing, since how well a component covers the rarest price is a matter of chance."""
    watch = {"method": "context_mixture", "context": ["y"]}
    anomalous = np.array([ending_in_a_gross_value(watch, prices, seed) for seed in range(5)])
    assert anomalous[:, -1].mean() > 0.5
    assert anomalous[:, :-1].sum(axis=1).mean() <= 1.3 * ALLOWED


def test_a_flag_keeps_its_hold_on_another_field():
    random, rows = np.random.default_rng(0), [*range(10_000, 20_000, 1000)]
    flag = random.integers(0, 2, 20_000).astype(float)
    events = series(100 + 10 * flag + random.normal(size=20_000), y=flag, key=random.integers(0, 20, 20_000))
    outcome = replay(one_watch(fields=["x", "y"], by=["key"]), changed(events, rows, y=1 - flag[rows]))
    assert outcome.score[rows].min() > 5


@pytest.mark.parametrize(
    ("watch", "mean", "unit", "tie"),
    [
        ({"method": "ensemble"}, 0.03, 1, 0),
        ({"method": "ensemble"}, 0.05, 1, 1),
        ({"method": "mahalanobis"}, 0.03, 9.99, 0),
        ({"method": "lof"}, 0.3, 1, 0),
        ({"method": "regression", "fields": ["x"], "context": ["y"]}, 0.1, 1, 0),
    ],
)
def test_so_do_sparse_counts_without_by(watch, mean, unit, tie):
    x, y = unit * np.random.default_rng(0).poisson(mean, (2, EVENTS)).astype(float)
    config = one_watch(monitor={"budget": f"1/{EVENTS // ALLOWED}"}, **{"fields": ["x", "y"]} | watch)
    outcome = replay(config, changed(series(x, y=y + tie * x), -1, x=3 * x.max()))
    assert outcome.anomalous[-1]
    assert outcome.anomalous[:-1].sum() <= 1.3 * ALLOWED


def test_a_sparse_flag_keeps_its_hold_too():
    random, rows = np.random.default_rng(0), [*range(10_000, 20_000, 2000)]
    flag = 1.0 * (random.random(20_000) < 0.05)
    events = series(100 + 30 * flag + random.normal(size=20_000), y=flag)
    outcome = replay(one_watch(fields=["x", "y"], method="knn"), changed(events, rows, x=100, y=1))
    assert outcome.score[rows].min() > 4


@pytest.mark.parametrize(
    "method",
    [
        *("zscore", "mad", "iqr", "grubbs", "mahalanobis", "cluster", "exception"),
        *("mixture", "histogram", "kde", "denclue", "subspace"),
    ],
)
def test_a_fixed_price_may_move_by_a_cent(method):
    values = np.full(3000, 9.99)
    values[1000::400], values[-1] = 10.0, 3000
    assert replay(one_watch(method=method), series(values)).anomalous.nonzero()[0].tolist() == [2999]
