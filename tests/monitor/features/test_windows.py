"""Windows against a slow, obvious twin."""

from collections import defaultdict

import numpy as np
import pytest

from streamdetect.monitor.clock import Clock
from streamdetect.monitor.features.aggregates import KINDS, growing
from streamdetect.monitor.features.windows import CLOSED, SO_FAR, Windows
from tests.streams import START

TWINS = {
    "sum": sum,
    "distinct": lambda values: len(set(values)),
    "max": max,
    "min": min,
    "mean": np.mean,
    "cv": lambda values: np.std(values) / abs(np.mean(values)) if len(values) > 2 and np.mean(values) else np.nan,
    "p50": np.median,
    "p95": lambda values: np.quantile(values, 0.95),
    "p99": lambda values: np.quantile(values, 0.99),
}


def observe(time, entity, values, window=60, step=60, kinds=KINDS, lateness=30.0):
    """Every row as (kind, entity, window number, values), and which events were late."""
    early, zeros = growing(kinds), not {"count", "sum", "distinct"}.isdisjoint(kinds)
    wanted = {"early": early, "provisional": len(early) < len(kinds), "zeros": zeros, "revises": True}
    windows, clock, rows = Windows(list(kinds), window, step, lateness, per_entity=True, **wanted), Clock(30.0), []
    windows.reserve(int(entity.max()) + 1)
    late = np.zeros(len(time), bool)
    table = np.repeat(np.asarray(values, float)[:, None], len(kinds), axis=1)
    chunks = list(windows.observe(clock.advance(time, 0), entity.astype(np.int32), table, late))
    chunks += windows.observe(clock.tick(0, 0), np.full(1, -1, np.int32), table[:1], late[:1].copy(), last=True)
    for observed, about in chunks:
        rows += zip(*(about[name].tolist() for name in ("kind", "entity", "window")), observed, strict=True)
    return rows, late


def closed(rows):
    return {(entity, window): values for kind, entity, window, values in rows if kind >= CLOSED}


@pytest.mark.parametrize("step", [60, 20])
def test_closed_windows_hold_what_a_plain_loop_finds(step):
    random = np.random.default_rng(step)
    time = START + np.arange(4000) / 2 + random.uniform(0, 25, 4000)
    entity, values = random.integers(0, 5, 4000), random.integers(-20, 60, 4000).astype(float)
    values[random.random(4000) < 0.1] = np.nan
    members = defaultdict(list)
    for at, who, value in zip(time, entity, values, strict=True):
        for window in range(int(at // step), int(at // step) + 60 // step):
            members[who, window].append(value)

    rows, late = observe(time, entity, values, step=step)

    assert not late.any()
    assert closed(rows).keys() >= members.keys()
    for key, held in members.items():
        if known := [value for value in held if not np.isnan(value)]:
            expected = [len(held), *(TWINS[kind](known) for kind in KINDS[1:])]
            np.testing.assert_allclose(closed(rows)[key], expected, atol=1e-9)


@pytest.mark.parametrize("step", [60, 10])
def test_revised_windows_hold_what_a_plain_loop_finds(step):
    """The delayed events are too few to make the wait longer."""
    random, size = np.random.default_rng(step), 20_000
    time, delayed = START + np.arange(size) / 4, random.choice(np.arange(5000, size), 4, replace=False)
    time[delayed] -= random.uniform(100, 590, 4)
    entity, values, pane = random.integers(0, 40, size), random.integers(0, 60, size), time // step

    rows, late = observe(time, entity, values, step=step, kinds=["count", "sum"], lateness=None)

    assert not late.any()
    for row in delayed:
        held = values[(entity == entity[row]) & (pane > pane[row] - 60 // step) & (pane <= pane[row])]
        assert closed(rows)[entity[row], pane[row]].tolist() == [len(held), held.sum()]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_large_windows_are_close_and_the_same_in_any_order(offset):
    random = np.random.default_rng(0)
    values = random.permutation(50_000) + offset
    answers = []
    for order in (values, np.sort(values)):
        rows, _ = observe(np.full(50_000, START), np.zeros(50_000), order, kinds=["p50", "p99"])
        answers += closed(rows).values()
    np.testing.assert_array_equal(*answers)
    np.testing.assert_allclose(answers[0] - offset, [25_000, 49_500], rtol=0.01)


def test_large_panes_merge_into_what_one_window_would_hold():
    random, kinds = np.random.default_rng(0), ["distinct", "p50", "p99"]
    time, values = START + np.linspace(0, 59, 30_000), random.integers(0, 2**53, 9000)[random.integers(0, 9000, 30_000)]
    whole, _ = observe(time, np.zeros(30_000), values, kinds=kinds)
    merged, _ = observe(time, np.zeros(30_000), values, step=10, kinds=kinds)
    np.testing.assert_array_equal(closed(merged)[0, START // 10 + 5], closed(whole)[0, START // 60])


def test_many_distinct_values_are_estimated_closely():
    codes = np.random.default_rng(0).integers(0, 2**53, 100_000)
    rows, _ = observe(np.full(200_000, START), np.zeros(200_000), np.tile(codes, 2), kinds=["distinct"])
    assert next(iter(closed(rows).values()))[0] == pytest.approx(100_000, rel=0.05)


def test_each_event_sees_its_window_so_far():
    rows, _ = observe(START + np.arange(0, 120, 20.0), np.zeros(6), np.ones(6), kinds=["count"])
    assert [values[0] for kind, _, _, values in rows if kind == SO_FAR] == [1, 2, 3, 1, 2, 3]


def test_an_event_sees_all_the_panes_of_its_sliding_window_in_any_order():
    time = START + np.array([5, 25, 45, 15, 46, 65, 66])
    rows, _ = observe(time, np.zeros(7), [1, 2, 3, 4, 3, 5, 1], step=20, kinds=["count", "distinct"])
    so_far = [values.tolist() for kind, _, _, values in rows if kind == SO_FAR]
    assert so_far == [[1, 1], [2, 2], [3, 3], [2, 2], [5, 4], [4, 3], [5, 4]]


def test_an_empty_window_is_zero_while_the_entity_is_expected_back():
    time = START + np.arange(0, 3600, 10.0)
    entity = np.zeros(len(time))
    entity[[60, 66, 72]], entity[100] = 1, 2
    rows, _ = observe(time, entity, np.ones(len(time)), kinds=["count"])
    counts = {who: [values[0] for (each, _), values in closed(rows).items() if each == who] for who in (1, 2)}
    assert counts == {1: [1, 1, 1, 0, 0, 0, 0, 0, 0], 2: [1]}
