"""`max_memory`, and what a sliding window costs."""

import tracemalloc

import numpy as np
import pytest

from streamdetect import ConfigError, Monitor
from streamdetect.config import load_config
from streamdetect.monitor.incidents.archive import IncidentArchive
from streamdetect.monitor.memory import archive_memory
from tests.streams import START, assert_same, one_watch, replay

SLIDING = {"fields": ["distinct(shop)"], "window": "1h", "step": "1m", "by": ["card"]}


def one_offs(size, seconds):
    return {"ts": START + np.linspace(0, seconds, size), "card": np.arange(size), "shop": np.arange(size) % 100}


def test_an_entity_with_one_event_is_cheap_however_far_its_window_slides():
    sizes = []
    for cards in (10_000, 50_000):
        monitor = Monitor.from_config(one_watch(**SLIDING))
        monitor.process(one_offs(cards, 60))
        sizes.append(len(monitor.save()))
    assert (sizes[1] - sizes[0]) / 40_000 < 500
    assert monitor.status()[0].most_entities > 600_000


def test_one_event_earns_no_model_of_its_own_and_is_not_expected_back():
    monitor = Monitor.from_config(one_watch(**SLIDING))
    monitor.process(one_offs(200, 600))
    monitor.tick(START + 4400)
    watch = monitor.watches["w"]
    assert (len(watch.model.scorer.detector.tracks), watch.features.windows.progress["active"]) == (0, 0)


def test_a_flood_of_keys_stays_within_max_memory_and_spares_the_regulars():
    events = one_offs(60_000, 600)
    events["card"][::20] = -1 - np.arange(3000) % 5
    config = one_watch(fields=["count()"], window="1m", by=["card"], method="baseline") | {"max_memory": "8MB"}
    outcome = replay(config, events)
    [status] = outcome.monitor.status()
    assert status.entities <= status.most_entities < 10_000
    assert outcome.monitor.lost_to_memory() == {"w": status.evicted}
    assert len(outcome.monitor.save()) < 2e6
    assert (outcome.monitor.watches["w"].features.entities.rows["lived"] > 590).sum() == 5


@pytest.mark.parametrize(("seconds", "is_lost"), [(60, True), (86_400, False)])
def test_a_rule_loses_nothing_with_an_entity_that_has_left_its_window(seconds, is_lost):
    watch = {"rule": "count() > 5", "window": "1m", "by": ["card"]}
    monitor = Monitor.from_config({"time": "ts", "max_memory": "8MB", "watches": {"w": watch}})
    monitor.process(one_offs(20_000, seconds))
    assert monitor.status()[0].evicted
    assert bool(monitor.lost_to_memory()) == is_lost


def test_open_windows_that_outgrow_it_are_dropped_whatever_the_batches():
    random = np.random.default_rng(0)
    events = one_offs(30_000, 1800) | {"card": random.integers(0, 300, 30_000)}
    config = one_watch(**SLIDING, method="baseline") | {"max_memory": "8MB"}
    outcome = replay(config, events, finish=False)
    [status] = outcome.monitor.status()
    assert (status.evicted, list(outcome.monitor.lost_to_memory())) == (0, ["w"])
    assert outcome.monitor.watches["w"].features.windows.panes.cells.nbytes < 250_000
    assert_same(outcome, replay(config, events, [9000, 9001, 20_000], restart=True, finish=False))


def test_entities_that_find_the_pool_of_series_full_are_still_scored():
    random = np.random.default_rng(0)
    events = {"ts": START + np.arange(20_000.0), "host": np.arange(20_000) % 200, "x": random.normal(100, 5, 20_000)}
    events["x"][-1] = 1e4
    config = one_watch(by=["host"], method="series") | {"max_memory": "4MB"}
    outcome = replay(config, events)
    assert outcome.monitor.lost_to_memory()["w"]
    assert outcome.monitor.watches["w"].model.scorer.detector.slots.nbytes < 150_000
    assert outcome.anomalous[-1]
    assert_same(outcome, replay(config, events, [3100, 3300, 9000], restart=True))


@pytest.mark.parametrize("name", ["c", "c" * 300])
def test_resolved_incidents_and_their_index_stay_within_their_share(name):
    config = {"time": "ts", "max_memory": "64MB", "watches": {"w": {"rule": "shop >= 0", "by": ["card"]}}}
    events = one_offs(3000, 3e6) | {"card": [f"{name}{number}" for number in range(3000)]}
    monitor = Monitor.from_config(config)
    monitor.process(events)
    state, share = monitor.watches["w"].incidents.tracker.archive.state(), archive_memory(monitor.config, 1)
    tracemalloc.start()
    (archive := IncidentArchive(share)).restore(state)
    index = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.8 * share < index + sum(map(len, archive.records.values())) < share == 2e6
    assert monitor.incidents()[-1].position == 2999


def test_a_restart_does_not_change_which_resolved_incidents_are_kept():
    config = {"time": "ts", "max_memory": "64MB", "watches": {"w": {"rule": "shop >= 0", "by": ["card"]}}}
    events = one_offs(3000, 3e6) | {"card": [f"{'é' * 100}{number}" for number in range(3000)]}
    kept = replay(config, events).monitor.incidents()
    assert len(kept) < 2000
    assert replay(config, events, [2900], restart=True).monitor.incidents() == kept


@pytest.mark.parametrize(("text", "size"), [("2GB", 2e9), ("512 MiB", 2**29), ("1.5Gi", 1.5 * 2**30), ("300m", 3e8)])
def test_amounts_of_memory(text, size):
    assert load_config(one_watch() | {"max_memory": text}).max_memory == size


@pytest.mark.parametrize("text", [2000, "lots", "0GB", "-1GB"])
def test_what_is_no_amount_of_memory(text):
    with pytest.raises(ConfigError, match="max_memory"):
        load_config(one_watch() | {"max_memory": text})
