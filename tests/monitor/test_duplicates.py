import numpy as np
import pytest

from streamdetect import ConfigError, Monitor
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.duplicates import RecentIds
from tests.streams import START, assert_same, one_watch, part, replay

DEDUPE = one_watch(fields=["count()"], window="1m", by=["host"]) | {"id": "id", "dedupe": "10m"}


def payments(size=30_000):
    random = np.random.default_rng(0)
    time = START + np.sort(random.uniform(0, size / 5, size))
    return {"ts": time, "host": random.integers(0, 5, size), "id": np.arange(size)}


def test_resent_events_are_counted_and_not_scored_even_across_a_restart():
    events = payments()
    resent = part(events, np.r_[:25_000, 24_500:30_000])
    outcome = replay(DEDUPE, resent)
    assert (outcome.outcomes["duplicate"], sum(outcome.outcomes.values()), outcome.incidents) == (500, 30_500, [])
    np.testing.assert_array_equal(np.delete(outcome.score, np.s_[25_000:25_500]), replay(DEDUPE, events).score)
    assert_same(outcome, replay(DEDUPE, resent, [3, 7000, 25_000, 25_200], restart=True))


def test_events_without_an_id_are_no_duplicates():
    monitor = Monitor.from_config(DEDUPE)
    monitor.process([{"ts": START, "host": 1}] * 3 + [{"ts": START, "host": 1, "id": "a"}] * 2)
    assert monitor.status()[0].outcomes["duplicate"] == 1


def find(ids, max_bytes):
    recent, time = RecentIds(3000, max_bytes), np.arange(len(ids), dtype=float)
    return recent, recent.find_duplicates(ids, Timeline(time, time, time, 0))


def test_it_finds_what_a_dict_finds_in_memory_that_does_not_grow_with_the_stream():
    random = np.random.default_rng(0)
    ids, first, expected = random.choice(random.integers(1, 2**63, 20_000).astype(np.uint64), 100_000), {}, []
    for time, code in enumerate(ids.tolist()):
        expected.append(time - first.get(code, -np.inf) <= 3000)
        first[code] = first[code] if expected[-1] else time
    recent, found = find(ids, np.inf)
    assert (found.tolist(), recent.forgotten) == (expected, 0)
    assert recent.buckets.nbytes < 100 * 3000

    recent, found = find(ids, 20_000)
    assert recent.buckets.nbytes <= 20_000
    assert recent.forgotten
    assert 0 < found.sum() < sum(expected)


def test_dedupe_needs_an_id():
    with pytest.raises(ConfigError, match="id: payment_id"):
        Monitor.from_config(one_watch() | {"dedupe": "10m"})
