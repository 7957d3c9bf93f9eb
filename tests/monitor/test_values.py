"""Awkward values, and how learning starts."""

import numpy as np
import pytest

from streamdetect import ConfigError, Monitor
from tests.streams import one_watch, replay, series

main_methods = pytest.mark.parametrize("method", ["baseline", "mahalanobis", "ensemble"])


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(100, 10, size)


@main_methods
@pytest.mark.parametrize("by", [[], ["card"]])
def test_a_fixed_price_may_move_by_a_cent(method, by):
    outcome = replay(one_watch(method=method, by=by), series([9.99] * 1000 + [10.0, 3000], card=["c"] * 1002))
    assert outcome.anomalous.nonzero()[0].tolist() == [1001]
    assert np.isfinite(outcome.score[200:]).all()


@main_methods
@pytest.mark.parametrize("pattern", [[0], [7.5], [0, 1], [0] * 30 + [1], [5, 5, 5, 900]])
def test_constant_and_two_valued_data_open_nothing(method, pattern):
    values = np.random.default_rng(1).choice(pattern, 3000)
    outcome = replay(one_watch(method=method, fields=["x", "same"]), series(values, same=np.full(3000, 3.0)))
    assert np.isfinite(outcome.score[200:]).all()
    assert not outcome.incidents


@main_methods
@pytest.mark.parametrize("bad", [float("nan"), float("inf"), None, "text", 1e308, -1e99, 1e99, [1], {"a": 1}])
@pytest.mark.parametrize("position", [0, 5, 500])
@pytest.mark.parametrize("direction", ["both", "up"])
def test_a_bad_value_poisons_nothing(method, bad, position, direction):
    values = [*noise(1500), 250]
    values[position] = bad
    outcome = replay(one_watch(method=method, direction=direction), series(values))
    assert outcome.anomalous[600:].nonzero()[0].tolist() == [900]


def test_a_bad_field_costs_only_the_watches_that_need_it():
    monitor = Monitor.from_config({"watches": {"x": {"fields": ["x"]}, "y": {"fields": ["y"]}}})
    monitor.process({"x": noise(500), "y": noise(500)})
    scores = monitor.process([{"y": "101.5"}, {"x": None, "y": 101.5}]).scores
    assert np.isnan(scores["x"]).all()
    assert np.isfinite(scores["y"]).all()
    assert monitor.status()[0].outcomes["missing_field"] == 2


@main_methods
@pytest.mark.parametrize("change", [lambda x: x * 100, lambda x: x / 1e9, lambda x: x + 1e9, lambda x: -x])
def test_units_and_offsets_do_not_matter(method, change):
    values = noise(5000).round(2)
    values[[2000, 3000, 4000]] = 200, 1000, 5
    outcome = replay(one_watch(method=method), series(change(values)))
    assert outcome.anomalous.nonzero()[0].tolist() == [2000, 3000, 4000]
    assert outcome.score[3000] > outcome.score[2000] + 1


def test_entities_are_told_apart_by_their_text():
    monitor = Monitor.from_config(one_watch(None, by=["id"]))
    ids = [17, "17", "007", "7", 1234567890123456789, 1234567890123456788, "1234567890123456788"]
    monitor.process([{"x": 1, "id": each} for each in ids])
    assert monitor.status()[0].entities == 5


@main_methods
def test_warming_up_is_shown_and_opens_nothing(method):
    monitor = Monitor.from_config(one_watch(None, method=method))
    values = noise(15 if method == "baseline" else 40)
    values[len(values) // 2] = 1e6
    result = monitor.process({"x": values})
    assert np.isnan(result.score).all()
    assert not result.changes
    assert monitor.status()[0].warming_up
    assert monitor.status()[0].outcomes["warming_up"] == len(values)
    assert monitor.process({"x": [*noise(300, 1), 1e6]}).anomalous[-1]
    assert not monitor.status()[0].warming_up


@main_methods
def test_a_sparse_entity_is_scored_every_time(method):
    cards = np.arange(5000) % 50
    cards[1000::1000] = 999
    outcome = replay(one_watch(by=["card"], method=method), series(noise(5000), card=cards))
    assert np.isfinite(outcome.score[1000::1000]).all()


@main_methods
def test_notifications_merge_but_detections_do_not(method):
    outcome = replay(one_watch(method=method), series([*noise(2000), 500, 100, 500]))
    assert outcome.anomalous[-3:].tolist() == [True, False, True]
    assert [incident.anomalies for incident in outcome.incidents] == [2]


def test_a_flood_of_strangers_leaves_the_regulars_alone():
    monitor = Monitor.from_config(one_watch(by=["card"], max_entities=1000))
    random, regulars = np.random.default_rng(0), np.arange(100_000) % 800
    amounts = np.where(regulars == 0, random.normal(60, 1, 100_000), random.normal(100, 20, 100_000))
    monitor.process(series(amounts, every=1, card=regulars))
    strangers = {"ts": np.full(50_000, monitor.now), "x": random.normal(100, 20, 50_000)}
    assert np.isfinite(monitor.process(strangers | {"card": 1000 + np.arange(50_000)}).score).all()
    assert monitor.status()[0].entities <= 1000
    usual, odd = monitor.process([{"ts": monitor.now, "x": x, "card": 0} for x in (60, 130)]).score
    assert usual < 0.5
    assert odd > 5


@pytest.mark.parametrize(
    ("watch", "message"),
    [
        ({"method": "mahalonobis"}, "watches.w: there is no method 'mahalonobis'. The nearest is 'mahalanobis'"),
        ({"method": "baseline", "params": {"memroy": 5}}, "no parameter 'memroy'. The nearest is 'memory'"),
        ({"method": "baseline", "params": {"memory": "many"}}, "params.memory"),
        ({"method": "baseline", "categories": ["c"]}, "no `categories`"),
    ],
)
def test_a_wrong_method_is_refused_at_load(watch, message):
    with pytest.raises(ConfigError, match=message):
        Monitor.from_config(one_watch(**watch))
