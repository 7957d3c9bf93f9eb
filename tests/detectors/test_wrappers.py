import numpy as np
import pytest

from streamdetect import ConfigError, Monitor
from tests.streams import assert_same, one_watch, part, replay, series


@pytest.mark.parametrize(
    "watch", [{}, {"method": "knn", "fields": ["x", "y"]}, {"fields": ["mean(x)"], "window": "1h"}]
)
def test_an_entity_that_was_always_wrong_stands_out_only_against_its_peers(watch):
    random, shop = np.random.default_rng(0), np.arange(60_000) % 1000
    # Shop 2 is a kiosk that has always taken what a garage takes.
    amount = np.where((shop % 2 == 1) | (shop == 2), 500, 100) * random.normal(1, 0.05, 60_000)
    events = series(amount, 3, y=random.normal(size=60_000), shop=shop, kind=np.where(shop % 2, "garage", "kiosk"))
    own, peers = (one_watch(by=["shop"], peers=["kind"], against=against, **watch) for against in ("own", "peers"))
    outcome = replay(peers, events)
    assert [each.entity for each in outcome.monitor.firing()] == [{"shop": "2"}]
    assert "for its peers" in outcome.monitor.firing()[0].summary
    assert not replay(own, events).monitor.firing()
    assert_same(outcome, replay(peers, events, [50, 30_000], restart=True))


def test_against_peers_needs_entities():
    with pytest.raises(ConfigError, match="needs `by`"):
        Monitor.from_config(one_watch(against="peers"))


def test_an_entity_s_own_model_knows_its_own_relation():
    random = np.random.default_rng(0)
    host, x = np.arange(6000) % 2, random.normal(size=6000)
    y = np.where(host, x, -x) + random.normal(0, 0.05, 6000)
    x[5001], y[5001] = 1.5, -1.5  # ordinary for the other host
    events = series(x, y=y, host=host)
    shared, own = (
        one_watch(fields=["x", "y"], by=["host"], method="mahalanobis", params={"per_entity": choice})
        for choice in (False, True)
    )
    assert not replay(shared, events).anomalous[5001]
    outcome = replay(own, events)
    assert [(each.entity, each.position) for each in outcome.incidents] == [({"host": "1"}, 5001)]
    assert_same(outcome, replay(own, events, [100, 777, 5001], restart=True))


def test_undoing_an_adoption_puts_back_the_entity_s_own_model():
    random = np.random.default_rng(0)
    host, x = np.arange(10_000) % 2, random.normal(size=10_000)
    y = np.where(host, x, -x) + random.normal(0, 0.05, 10_000)
    x[4001:9000:2] += 50
    x[9011], y[9011] = 1.5, -1.5
    events = series(x, y=y, host=host)
    config = one_watch(fields=["x", "y"], by=["host"], method="mahalanobis", params={"per_entity": True})
    start = replay(config, part(events, slice(9000)), finish=False)
    monitor = Monitor.from_config(config, start.monitor.save())
    monitor.undo(start.incidents[0].id)
    assert monitor.process(part(events, slice(9000, None))).anomalous.nonzero()[0].tolist() == [11]
