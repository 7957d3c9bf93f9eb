import numpy as np
import pytest

from streamdetect.monitor.features.entities import EntityTable


@pytest.mark.parametrize("seed", range(6))
def test_those_seen_least_often_and_then_least_recently_are_evicted(seed):
    random, table = np.random.default_rng(seed), EntityTable(256)
    keys = np.repeat(np.arange(1, 257, dtype=np.uint64), random.integers(1, 2 + 10 * seed, 256))
    table.place(keys, random.integers(20, size=len(keys)).astype(float))
    order = sorted(range(256), key=lambda row: (table.rows[row]["events"], table.rows[row]["seen"]))
    assert table.evict(20.0).tolist() == order[:16]


def test_a_finished_session_makes_way_before_a_newcomer_or_a_daily_regular():
    table, hour = EntityTable(16), 3600.0
    (regular, *_), _ = table.place(np.full(8, 1, np.uint64), 24 * hour * np.arange(8))
    (session, *_), _ = table.place(np.full(8, 2, np.uint64), 170 * hour + 60 * np.arange(8))
    table.place(np.arange(3, 17, dtype=np.uint64), np.full(14, 190 * hour))
    assert table.evict(190 * hour).tolist() == [session] != [regular]
