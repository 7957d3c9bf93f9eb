import numpy as np

from streamdetect.detectors.contract import Layout
from streamdetect.detectors.shared.windowed import StepClock


def steps_at(time):
    return StepClock(Layout(0, window=60.0, step=60.0)).follow(np.array(time, float))[0].astype(int)


def test_a_stray_timestamp_moves_nothing():
    time = np.arange(600.0)
    time[[0, 100, 200]] = 1e9, 1e9, -1e9
    assert (steps_at(time) == np.arange(600) // 60).all()


def test_a_leap_that_proves_wrong_does_not_stall_the_clock():
    time = np.arange(1200.0)
    time[100:110] = 1e9
    steps = steps_at(time)
    assert (np.diff(steps) >= 0).all()
    assert steps[-1] - steps[600] == 9
