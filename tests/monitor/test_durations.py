"""Slow data behaves like data by the minute, unless the config says otherwise."""

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.monitor import moment
from tests.streams import DAY, HOUR, START, assert_same, interleaved, one_watch, part, replay, series


def shifted(every, size=1100, stop=None, seed=0, **columns):
    values = np.random.default_rng(seed).normal(600, 12, size)
    values[1000:stop] *= 0.5
    return series(values, every, **columns)


def steps_lasted(incident, every):
    return (moment(incident.ended, 0) - moment(incident.opened, 0)) / every


def config(**watch):
    return one_watch(budget="1/10000", **watch)


@pytest.mark.parametrize("every", [HOUR, DAY, 7 * DAY])
def test_a_lasting_change_pages_once_and_can_be_undone_for_as_many_steps(every):
    outcome = replay(config(), shifted(every))
    (incident,) = outcome.incidents
    assert (incident.position, incident.resolution) == (1000, "adopted")
    assert 24 <= steps_lasted(incident, every) <= 27
    assert_same(outcome, replay(config(), shifted(every), range(3, 1100, 203), restart=True))
    outcome.monitor.undo(incident.id)


@pytest.mark.parametrize("weekdays_only", [False, True])
def test_an_outage_in_daily_data_fires_to_its_end(weekdays_only):
    events = shifted(DAY, stop=1012)
    events["ts"] += weekdays_only * 2 * DAY * (np.arange(1100) // 5)
    (incident,) = replay(config(), events).incidents
    assert (moment(incident.ended, 0), incident.resolution) == (events["ts"][1011], "recovered")


def test_nightly_jobs_are_slow_even_if_there_are_many_of_them():
    jobs = [shifted(DAY, stop=1010 if job == 3 else 0, seed=job, job=np.full(1100, job)) for job in range(30)]
    events = interleaved(*(each | {"ts": each["ts"] + 2880 * job} for job, each in enumerate(jobs)))
    incidents = replay(one_watch(by=["job"], method="baseline", budget="1/1000000"), events).incidents
    assert [(each.entity, steps_lasted(each, DAY)) for each in incidents] == [({"job": "3"}, 9)]


def test_given_durations_keep_their_meaning():
    assert len(replay(config(resolve_after="1h", method="mad"), shifted(DAY, stop=1005)).incidents) == 5
    (incident,) = replay(config(adopt_after="10d"), shifted(DAY)).incidents
    assert 10 <= (moment(incident.verdicts[0].at, 0) - moment(incident.opened, 0)) / DAY <= 11


def test_a_stream_that_becomes_fast_is_soon_treated_so():
    events = shifted(60, 3000, stop=0)
    events["ts"][:40] = START - 7 * DAY * np.arange(40, 0, -1)
    events["x"][[500, 600]] = 5000
    assert [each.resolution for each in replay(config(), part(events, slice(700))).incidents] == ["recovered"] * 2


@pytest.mark.parametrize("every", [10, HOUR, DAY, 30 * DAY])
@pytest.mark.parametrize("jobs", [1, 40])
def test_the_threshold_is_right_from_the_first_few_observations(every, jobs):
    events = {"ts": START + every * np.repeat(np.arange(30), jobs), "x": np.ones(30 * jobs)}
    events["job"] = np.arange(30 * jobs) % jobs
    monitor = Monitor.from_config(one_watch(by=["job"], budget="1/500w"))
    monitor.process(part(events, slice(3 * jobs)))
    for step in range(3, 30):
        monitor.process(part(events, slice(step * jobs, (step + 1) * jobs)))
        assert monitor.status()[0].threshold == pytest.approx(np.log10(2 * jobs * 3500 * DAY / every), abs=0.3), step


@pytest.mark.parametrize("jobs", [1, 7, 40])
@pytest.mark.parametrize("row", [0, 3])
def test_an_early_timestamp_in_1970_leaves_the_threshold_as_it_was(jobs, row):
    events = {"ts": START + 10.0 * np.arange(200), "x": np.ones(200), "job": np.arange(200) % jobs}
    events["ts"][row] = 1000
    monitor = Monitor.from_config(one_watch(by=["job"], budget="1/day"))
    monitor.process(events)
    assert monitor.status()[0].threshold == pytest.approx(np.log10(2 * DAY / 10), abs=0.1)
