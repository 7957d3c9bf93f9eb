import math
import re

import numpy as np
import pytest
from scipy.stats import norm

from streamdetect import Monitor
from streamdetect.errors import ConfigError
from tests.streams import START

WATCH = {"method": "beacon", "by": ["source", "to"], "fields": ["size"], "categories": ["to"], "statistic_threshold": 8}


def follow(times, sizes=500.0, sources=0, **watch):
    order = np.argsort(times, kind="stable")
    columns = {"ts": START + times, "size": sizes, "source": sources, "to": 1}
    events = {name: np.broadcast_to(values, len(times))[order] for name, values in columns.items()}
    monitor = Monitor.from_config({"time": "ts", "watches": {"w": WATCH | {"resolve_after": "1d"} | watch}})
    return monitor.process(events).score, monitor.incidents()


def beats(period, jitter, count, seed=0):
    return np.cumsum(period * np.random.default_rng(seed).uniform(1 - jitter, 1 + jitter, count))


@pytest.mark.parametrize(
    ("period", "jitter", "count"), [(3, 0.1, 900), (45, 0, 60), (270, 0.25, 120), (600, 0.5, 120), (14_400, 0.05, 20)]
)
def test_a_beacon_is_one_incident_that_states_its_period(period, jitter, count):
    [incident] = follow(beats(period, jitter, count), adopt_after="never")[1]

    said = re.search(r"every (\S+) s ± (\S+) for \d+ \w+, size about 500", incident.summary)
    assert float(said[1].replace(",", "")) == pytest.approx(period, rel=0.08)
    assert float(said[2]) == pytest.approx(period * jitter / math.sqrt(3), rel=0.35, abs=1e-3)


def test_missed_beats_and_several_calls_on_each_leave_the_period():
    times = np.delete(beats(120, 0.05, 100), slice(None, None, 7))

    [incident] = follow(np.concatenate([times, times + 0.4, times + 3]))[1]

    assert re.search(r"every 1(19|20|21) s", incident.summary)


@pytest.mark.parametrize("gap", [0.01, 1.0, 3.0, 100.0])
@pytest.mark.parametrize("whole_seconds", [False, True])
def test_the_score_of_random_arrivals_is_a_p_value(gap, whole_seconds):
    times = np.cumsum(np.random.default_rng(1).exponential(gap, 30_000))

    score, incidents = follow(times.round() if whole_seconds else times, params={"lasting": 0})

    assert not incidents
    assert all(np.mean(score > level) <= 10.0**-level for level in (1, 2, 3))


def test_the_score_is_that_of_the_formula():
    times, expected, evidence = beats(100, 0.3, 80), [], 0.0
    intervals = np.diff(times)
    for number, interval in enumerate(intervals[4:], 4):
        before = np.sort(intervals[max(number - 16, 0) : number])
        period = before[len(before) // 2]
        scale = max(1.4826 * np.sort(abs(before - period))[len(before) // 2], period / 20)
        density = 0.8 * norm.pdf(interval, period, scale) + 0.1 * norm.pdf(interval, 2 * period, scale * math.sqrt(2))
        ratio = density * math.e * interval + 0.1
        evidence = max(0.99 * evidence + math.log10(ratio), 0)
        expected.append(evidence * (ratio > 1 and abs(interval - period) < min(3 * scale, 0.75 * period)))

    assert follow(times, params={"lasting": 0})[0][5:] == pytest.approx(expected, abs=1e-3)


def test_a_rhythm_must_last_and_keep_its_size():
    times = beats(10, 0.05, 170)

    assert not follow(times)[1]
    assert follow(times, params={"lasting": 600})[1]
    assert not follow(times, np.random.default_rng(0).lognormal(7, 1, 170), params={"lasting": 600})[1]


def test_a_brief_job_that_runs_every_day_does_not_last():
    assert not follow(np.concatenate([day * 86_400 + beats(20, 0.05, 40, day) for day in range(4)]))[1]


@pytest.mark.parametrize(("hosts", "incidents"), [(2, 2), (5, 0), (40, 0)])
def test_a_destination_that_many_call_is_no_beacon(hosts, incidents):
    times = np.concatenate([beats(900, 0.01, 300, host) for host in range(hosts)])

    assert len(follow(times, sources=np.repeat(range(hosts), 300), adopt_after="never")[1]) == incidents


def test_marking_a_beacon_normal_holds_although_its_score_goes_on_rising():
    monitor, times = Monitor.from_config({"time": "ts", "watches": {"w": WATCH}}), START + beats(600, 0.01, 100)
    events = [{"ts": at, "size": 500 + number % 9, "source": 0, "to": 1} for number, at in enumerate(times)]

    monitor.mark(monitor.process(events[:15]).incidents[0].id, "normal")

    assert not monitor.process(events[15:]).anomalous.any()


def test_it_has_no_direction():
    with pytest.raises(ConfigError, match="remove `against` and `direction`"):
        follow(beats(10, 0, 5), direction="up")
