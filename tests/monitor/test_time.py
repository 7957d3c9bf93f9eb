"""Event time: bursts, silences, wrong timestamps, pauses and counters."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from streamdetect import Monitor
from tests.streams import DAY, HOUR, START, interleaved, one_watch, part, replay, series

COUNT = one_watch(fields=["count()"], window="1m", by=["host"])


def traffic(hours=6, hosts=10, per_minute=30, seed=0):
    random = np.random.default_rng(seed)
    size = hours * 60 * hosts * per_minute
    time = np.sort(START + random.uniform(0, hours * HOUR, size))
    return {"ts": time, "host": random.integers(0, hosts, size), "x": random.normal(100, 10, size)}


def burst(at, host=3, size=400):
    return {"ts": at + np.linspace(0, 40, size), "host": np.full(size, host), "x": np.full(size, 100.0)}


def test_a_burst_fires_while_its_window_is_open():
    (incident,) = replay(COUNT, interleaved(traffic(), burst(START + 5 * HOUR))).incidents
    assert incident.entity == {"host": "3"}
    assert "2023-11-15T05:00:00" < incident.opened < "2023-11-15T05:00:20"
    assert incident.evidence.fields[0].observed > 400
    assert "events in 1m (usually" in incident.summary


def test_a_mean_waits_for_its_window_to_close():
    events = traffic()
    events["x"][(events["host"] == 3) & (abs(events["ts"] - START - 5 * HOUR - 30) < 30)] += 40
    outcome = replay(one_watch(fields=["mean(x)"], window="1m", by=["host"]), events)
    assert [incident.opened for incident in outcome.incidents] == ["2023-11-15T05:01:00Z"]
    assert np.isfinite(outcome.score[-1000:]).all()


def test_a_host_that_stops_is_missed():
    events = traffic(per_minute=60)
    outcome = replay(COUNT, part(events, (events["host"] != 3) | (events["ts"] < START + 5 * HOUR)))
    assert [(each.entity, each.opened) for each in outcome.incidents] == [({"host": "3"}, "2023-11-15T05:01:00Z")]


@pytest.mark.parametrize("wrong", [0, START + 365 * DAY, START + 9 * HOUR])
@pytest.mark.parametrize("position", [0, 2, 50_000])
def test_one_wrong_timestamp_harms_no_other_event(wrong, position):
    events = interleaved(traffic(), burst(START + 5 * HOUR))
    events["ts"][position] = wrong
    outcome = replay(COUNT, events)
    assert outcome.outcomes["late"] <= 1
    assert [incident.entity for incident in outcome.incidents] == [{"host": "3"}]
    assert outcome.monitor.now == pytest.approx(START + 6 * HOUR, abs=60)


def test_a_misdated_anomaly_still_resolves():
    events = series(np.random.default_rng(0).normal(100, 10, 3000))
    events["ts"][2000], events["x"][2000] = START + 365 * DAY, 1000
    assert [incident.status for incident in replay(one_watch(), events).incidents] == ["resolved"]


def test_an_attack_right_after_a_pause_is_one_incident():
    events = series(np.random.default_rng(0).normal(100, 10, 3000))
    events["ts"][2000:] += 3 * DAY
    events["x"][2000:2020] = 1000
    assert [incident.anomalies for incident in replay(one_watch(), events).incidents] == [20]


def test_the_clock_comes_back_after_many_wrong_timestamps():
    events = interleaved(traffic(), burst(START + 5 * HOUR))
    events["ts"][30_000:31_000] += 365 * DAY
    outcome = replay(COUNT, events)
    assert outcome.outcomes["late"] <= 1000
    assert outcome.monitor.now == pytest.approx(START + 6 * HOUR, abs=60)
    assert [incident.entity for incident in outcome.incidents] == [{"host": "3"}]


def closed_windows(config, *steps):
    """Each host's counts by minute, and the monitor. A step is events, or the time of a tick."""
    monitor, counts = Monitor.from_config(config), defaultdict(dict)

    def observe(observed, scores, anomalous):
        rows = observed.observations
        for row in np.flatnonzero(~observed.of_event & ~rows.partial):
            [host] = observed.events.entity_names.name(rows.entity[row])
            counts[int(host)][int(rows.time[row] - START) // 60 - 1] = rows.values[row, 0]

    monitor.watches["w"].subscribe(SimpleNamespace(observe=observe))
    for step in steps:
        monitor.process(step) if isinstance(step, dict) else monitor.tick(step)
    return counts, monitor


def assert_counted(counts, events, hosts, minutes):
    for host in hosts:
        minute = (events["ts"][events["host"] == host] - START) // 60
        assert [counts[host][each] for each in minutes] == [np.count_nonzero(minute == each) for each in minutes]


def delayed(events, seconds):
    """In the order in which they arrive."""
    return part(events, np.argsort(events["ts"] + seconds, kind="stable"))


@pytest.mark.parametrize(("ahead", "together"), [(120, 10), (120, 60), (1800, 8), (DAY, 30)])
def test_a_fast_clock_harms_no_other_producer(ahead, together):
    sent = START + np.repeat(np.arange(1200, HOUR, 20.0), together)
    events = interleaved(traffic(hours=1), {"ts": sent, "host": np.full(len(sent), 99), "x": sent})
    events["ts"][events["host"] == 99] += ahead
    counts, monitor = closed_windows(COUNT, events)
    assert monitor.status()[0].outcomes["late"] == 0
    assert monitor.now == pytest.approx(START + HOUR, abs=5)
    assert_counted(counts, events, range(10), range(1, 59))


@pytest.mark.parametrize("ahead", [120, 1200, 2 * HOUR])
def test_a_fast_producer_that_sends_a_whole_quorum_is_believed_only_once(ahead):
    sent = START + np.repeat(np.arange(600, HOUR, 60.0), 500)
    events = interleaved(traffic(hours=1), {"ts": sent, "host": np.full(len(sent), 99), "x": sent})
    events["ts"][events["host"] == 99] += ahead
    counts, monitor = closed_windows(COUNT, events)
    assert monitor.status()[0].outcomes["late"] == 0
    assert monitor.now == pytest.approx(START + HOUR, abs=5)
    assert_counted(counts, events, range(10), range(35, 50))


@pytest.mark.parametrize("lateness", [{}, {"lateness": "10s"}])
@pytest.mark.parametrize("behind", [45, 120, 2 * HOUR])
def test_a_host_that_is_steadily_behind_is_judged_and_delays_no_other(behind, lateness):
    events = interleaved(traffic(hours=4), burst(START + 3.5 * HOUR))
    events["ts"][events["host"] == 3] -= behind
    counts, monitor = closed_windows(COUNT | lateness, events)
    assert monitor.status()[0].outcomes["late"] == 0
    assert [incident.entity for incident in monitor.incidents()] == [{"host": "3"}]
    assert_counted(counts, events, [3], range(1, 115))
    assert max(counts[0]) == 238


def test_the_wait_follows_the_delays_up_to_a_cap():
    """As in a Zeek log, where UDP connections are written a minute after their end, and idle TCP ones after five."""
    events = traffic(hours=1)
    delay = np.random.default_rng(1).choice([0, 60, 300, 1200], len(events["ts"]), p=[0.6, 0.3, 0.09, 0.01])
    delay[events["ts"] < START + 600] %= 1200
    arrived = part(delayed(events, delay), slice(15_000))
    counts, monitor = closed_windows(COUNT, arrived)
    assert_counted(counts, part(events, delay < 1200), range(10), range(8, 40))
    assert monitor.status()[0].outcomes["late"] < 0.02 * 15_000
    assert replay(COUNT | {"lateness": "30s"}, arrived).outcomes["late"] > 0.15 * 15_000


def test_the_wait_shrinks_again():
    events = traffic(hours=3, per_minute=6)
    delay = np.where((events["ts"] < START + 600) & (events["x"] > 120), 300, 0)
    counts, _ = closed_windows(COUNT, delayed(events, delay))
    assert max(counts[0]) == 178


@pytest.mark.parametrize("stall", [200, 2400])
@pytest.mark.parametrize("window", ["1m", "3m"])
def test_a_stalled_stream_is_one_incident_and_its_backlog_is_scored(stall, window):
    config = one_watch(fields=["count()"], window=window, step="1m", by=["host"], method="baseline")
    events, since = interleaved(traffic(hours=3, per_minute=90), burst(START + 2 * HOUR + 70)), START + 2 * HOUR + 20
    before, backlog = part(events, events["ts"] < since), part(events, events["ts"] >= since)
    counts, monitor = closed_windows(config, before, *(since + np.arange(5, stall, 5.0)), backlog)
    assert monitor.status()[0].outcomes["late"] == 0
    assert [incident.entity for incident in monitor.incidents()] == [{"stream": "quiet"}, {"host": "3"}]
    unbroken, _ = closed_windows(config, events)
    assert [counts[5][minute] for minute in range(3, 160)] == [unbroken[5][minute] for minute in range(3, 160)]


def test_one_stalled_producer_s_backlog_is_scored():
    events = traffic(hours=1)
    held = (events["host"] == 3) & (abs(events["ts"] - START - 1900) < 110)
    counts, monitor = closed_windows(COUNT, delayed(events, np.where(held, START + 2010 - events["ts"], 0)))
    assert monitor.status()[0].outcomes["late"] == 0
    assert_counted(counts, events, range(10), range(1, 55))


@pytest.mark.parametrize("watch", [COUNT, one_watch(by=["host"])])
def test_a_replay_neither_resolves_nor_pages_again(watch):
    bursts = [burst(START + hours * HOUR, host) | {"x": np.full(400, 900.0)} for hours, host in ((2, 3), (3.9, 4))]
    events = interleaved(traffic(hours=5), *bursts)
    now = np.searchsorted(events["ts"], START + 4 * HOUR)
    monitor = replay(watch, part(events, slice(now)), finish=False).monitor
    assert [each.status for each in monitor.incidents()] == ["resolved", "firing"]
    old = np.searchsorted(events["ts"], START + 2 * HOUR) - 500
    assert not monitor.process(part(events, slice(old, old + 2000))).changes
    assert [change.kind for change in monitor.process(part(events, slice(now, None))).changes] == ["resolved"]


def test_metrics_that_share_a_timestamp_have_no_gaps():
    events = {"ts": START + np.repeat(np.arange(0, DAY, 300.0), 40), "host": np.tile(np.arange(40), 288)}
    counts, _ = closed_windows(one_watch(fields=["count()"], window="5m", by=["host"]), events)
    assert len(counts[0]) >= 284
    assert set(counts[0].values()) == {1}


def test_a_late_event_is_still_scored_without_a_window():
    config = {"time": "ts", "watches": {"each": {"fields": ["x"]}, "windowed": COUNT["watches"]["w"]}}
    monitor = replay(config, traffic(hours=1), finish=False).monitor
    result = monitor.process({"ts": START + 60, "host": 1, "x": 1e4})
    assert result.anomalous[0]
    assert np.isnan(result.scores["windowed"][0])
    assert monitor.status()[1].outcomes["late"] == 1


def test_the_last_window_of_a_quiet_stream_closes():
    events = traffic()
    events["x"][(events["host"] == 3) & (events["ts"] > START + 6 * HOUR - 60)] += 40
    outcome = replay(one_watch(fields=["mean(x)"], window="1m", by=["host"]), events, finish=False)
    assert not outcome.incidents
    assert [change.kind for change in outcome.monitor.tick(START + 6 * HOUR + 31).changes] == ["opened"]
    assert [change.kind for change in outcome.monitor.tick(START + 7 * HOUR).changes] == ["resolved"]


def test_a_gap_in_the_whole_stream_is_no_entity_s_silence():
    events = traffic(per_minute=60)
    events = part(events, abs(events["ts"] - START - 4 * HOUR - 10) > HOUR / 2)
    assert not replay(COUNT, events).incidents
    assert len(replay(one_watch(fields=["count()"], window="1m"), events).incidents) == 1


def test_a_stream_that_ends_mid_window_shows_no_drop():
    events = traffic(per_minute=60)
    assert not replay(COUNT, part(events, abs(events["ts"] - START - 3 * HOUR) < 2 * HOUR + 3)).incidents


def test_a_counter_that_resets_gives_no_sample():
    counter = np.cumsum(np.random.default_rng(0).normal(600, 30, 3000))
    counter[2000:] -= counter[2000]
    counter[2500:] += 1e5
    outcome = replay(one_watch(fields=["counter_rate(x)"]), series(counter))
    assert np.isnan(outcome.score[2000])
    assert outcome.anomalous.nonzero()[0].tolist() == [2500]
    assert outcome.incidents[0].evidence.fields[0].expected == pytest.approx(10, rel=0.02)
    assert outcome.outcomes["missing_field"] == 2


def test_regular_gaps_give_a_beacon_away():
    beacon = {"ts": START + 5 * HOUR + np.arange(0, 1200, 10.0), "host": np.full(120, 99), "x": np.zeros(120)}
    config = one_watch(fields=["cv(gap)"], window="10m", by=["host"], direction="down")
    (incident,) = replay(config, interleaved(traffic(hosts=40, per_minute=12), beacon)).incidents
    assert incident.entity == {"host": "99"}
    assert "variation in seconds between events was 0 in 10m" in incident.summary


def test_ticks_before_any_event_do_nothing():
    monitor = Monitor.from_config(COUNT)
    assert not monitor.tick(START).changes
    assert monitor.now is None
