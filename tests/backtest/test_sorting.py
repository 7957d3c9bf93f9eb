import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from streamdetect.backtest import sorting
from streamdetect.backtest.sorting import DiskSort, KeyedRows


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    monkeypatch.setattr(sorting, "RUN_ROWS", 2048)
    monkeypatch.setattr(sorting, "BLOCK_ROWS", 256)
    monkeypatch.setattr(sorting, "RUNS_PER_MERGE", 4)


def sort_and_check(keys):
    done = 0
    with closing(DiskSort()) as sort:
        for start in range(0, len(keys), 700):
            part = keys[start : start + 700]
            sort.add(KeyedRows(part, np.outer(part, np.arange(50.0))))
        for rows in sort:
            assert np.array_equal(rows.keys, np.arange(done, done + len(rows)))
            assert np.array_equal(rows.values[:, 1], rows.keys)
            done += len(rows)
    assert done == len(keys)


@pytest.mark.parametrize("count", [0, 1, 2047, 2100, 50_000])
@pytest.mark.parametrize("arrange", [np.sort, np.flip, np.random.default_rng(0).permutation])
def test_rows_come_back_by_key(count, arrange):
    sort_and_check(arrange(np.arange(count)))


def test_memory_stays_flat_at_ten_times_the_rows():
    def peak(count):
        keys = np.random.default_rng(0).permutation(count)
        tracemalloc.start()
        try:
            sort_and_check(keys)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Both are large enough to need merges of merges, which is when the most is held.
    assert peak(250_000) < 1.5 * peak(25_000)
