import numpy as np
import pytest

from streamdetect.detectors.contract import Layout
from streamdetect.detectors.shared.windowed import StepClock
from streamdetect.monitor.clock import UNSET, Clock
from tests.detectors.collective.crowds import SCENARIOS, Scenario, ordinary, rewritten
from tests.streams import DAY, assert_same, part, replay

CUBE = Scenario(
    {"categories": ["country", "key"], "window": "30m"}, lambda events, rows: rewritten(events, rows, country="FR")
)


def steps_at(time, with_watermark=True):
    clock = StepClock(Layout(0, window=60.0, step=60.0))
    if with_watermark:
        watermark = Clock(30.0).advance(time, 0).watermark
        clock.expect(np.where(watermark > UNSET, watermark, np.inf))
    return clock.follow(time)[0]


def test_a_stray_timestamp_moves_nothing():
    time = np.arange(600.0)
    time[[0, 100, 200]] = 1e9, 1e9, -1e9
    assert (steps_at(time).astype(int) == np.arange(600) // 60).all()


def test_a_leap_that_proves_wrong_does_not_stall_the_clock():
    time = np.arange(1200.0)
    time[100:110] = 1e9
    steps = steps_at(time).astype(int)
    assert (np.diff(steps) >= 0).all()
    assert steps[-1] - steps[600] == 9


def test_events_far_behind_do_not_turn_the_clock_back():
    time = DAY + np.arange(1200.0)
    time[300:600] -= DAY
    assert int(steps_at(time)[-1]) == 19


def test_an_ordered_stream_does_not_wait_for_the_watermark_after_a_pause():
    time = np.cumsum(np.random.default_rng(0).pareto(1.0, 5000))
    assert (steps_at(time) == steps_at(time, with_watermark=False)).all()


@pytest.mark.parametrize("method", [*SCENARIOS, "cube"])
@pytest.mark.parametrize(("ahead", "together"), [(120, 1), (1800, 8), (DAY, 8)])
def test_a_fast_clock_does_not_move_the_windows_of_other_producers(method, ahead, together):
    scenario = SCENARIOS.get(method, CUBE)
    config = {"time": "ts", "watches": {"w": {"method": method, **scenario.watch}}}
    events = scenario.planted(ordinary(10_000), 9002 + 2 * np.arange(88))
    is_fast = (np.arange(10_000) % 20 >= 20 - together) & (np.arange(10_000) > 2000)
    events["ts"] = np.maximum.accumulate(np.where(is_fast, 0, events["ts"]))
    wrong = events | {"ts": events["ts"] + ahead * is_fast}

    (expected,), (found,) = (replay(config, each).incidents for each in (events, wrong))
    assert found.evidence.span == expected.evidence.span
    assert found.anomalies == pytest.approx(expected.anomalies, rel=0.2)
    start = part(wrong, slice(4000))
    assert_same(replay(config, start), replay(config, start, [2017, 2025], restart=True))
