"""Storms, maintenance, training, shards, and restarts with an edited config."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from streamdetect import ConfigError, InputError, Monitor, StreamdetectError
from streamdetect.monitor import Shard
from streamdetect.stateful import pack
from tests.streams import DAY, START, assert_same, one_watch, part, replay, series


def noise(size):
    return np.random.default_rng(0).normal(100, 10, size)


def outage(victims):
    """Cards of two countries. Then the German ones all go wrong within a minute, and an hour later all is well."""
    card = np.arange(12 * victims) % (2 * victims)
    events = series(noise(len(card)), every=30 / victims, card=card, country=np.where(card % 2, "DE", "FR"))
    events["x"][8 * victims + 1 : 10 * victims : 2] += 500
    events["ts"][10 * victims :] += 3600
    return events


def test_ten_thousand_entities_at_once_are_one_storm():
    outcome = replay(one_watch(by=["card"], peers=["country"]), outage(10_000))
    (storm,) = [incident for incident in outcome.incidents if not incident.storm]
    assert storm.summary.startswith("storm of 10,000 incidents, all with country DE, all with x too high; the worst is")
    assert (storm.status, storm.entity, len(storm.evidence.examples)) == ("resolved", {}, 10)
    assert sum(incident.storm == storm.id for incident in outcome.incidents) == 10_000
    told = [(change.kind, change.incident.anomalies) for change in outcome.changes if change.incident.id == storm.id]
    assert told == [("opened", 20), ("updated", 200), ("updated", 2000), ("updated", 10_000), ("resolved", 10_000)]


def test_a_storm_survives_restarts():
    config, events = one_watch(by=["card"], peers=["country"]), outage(500)
    assert_same(replay(config, events), replay(config, events, [4010, 4040, 4041, 4500, 5000], restart=True))


def test_a_storm_of_closed_windows_names_the_peers():
    events = outage(200)
    events["ts"] = START + np.arange(2400) // 400 * 300 + np.arange(2400) % 400 / 2
    outcome = replay(one_watch(fields=["mean(x)"], window="5m", by=["card"], peers=["country"]), events)
    assert ["all with country DE" in incident.summary for incident in outcome.incidents if not incident.storm] == [True]


@pytest.mark.parametrize(("every", "settings"), [(60, {}), (1, {"storm": "never"})])
def test_incidents_that_are_no_storm_stay_apart(every, settings):
    cards = np.random.default_rng(0).permuted(np.tile(np.arange(100), (60, 1)), axis=1)
    events = series(noise(6000), every, card=cards.ravel())
    events["x"][5000:5050] = 900
    incidents = replay(one_watch(by=["card"], **settings), events).incidents
    assert [incident.storm for incident in incidents if incident.score > 8] == [None] * 50


def with_work(**span):
    """Values are a little high during the work, with one spike."""
    events = series(noise(4000))
    events["x"][1440:2880] += 20
    events["x"][[2000, 3500]] = 900
    work = {"start": "2023-11-16", "end": "2023-11-17 00:00", **span}
    config = one_watch(method="baseline", monitor={"maintenance": [work]})
    outcome = replay(config, events)
    spikes = [each for each in outcome.incidents if each.evidence.fields[0].observed == 900]
    return len(spikes), spikes[-1].evidence.fields[0].expected


@pytest.mark.parametrize(
    ("span", "spikes", "learned"),
    [({}, 1, False), ({"learn": True}, 1, True), ({"mute": False}, 2, False), ({"watches": ["w"]}, 1, False)],
)
def test_muting_and_not_learning_are_separate(span, spikes, learned):
    found, expected = with_work(**span)
    assert (found, expected > 103) == (spikes, learned)


def test_recurring_maintenance_follows_the_local_clock():
    berlin = ZoneInfo("Europe/Berlin")
    start = datetime(2024, 3, 25, tzinfo=berlin).timestamp()
    events = {"ts": start + 300 * np.arange(4000), "x": noise(4000)}
    for day, hour in ((28, 4), (29, 5), (31, 4), (32, 4), (33, 5)):
        at = datetime(2024, 3 + day // 32, day % 32 + day // 32, hour, 30, tzinfo=berlin).timestamp()
        events["x"][int((at - start) / 300)] = 900
    span = {"start": "2024-03-25 04:00", "end": "2024-03-25 05:00", "every": "1d"}
    outcome = replay(one_watch(budget="1/50w", monitor={"timezone": "Europe/Berlin", "maintenance": [span]}), events)
    assert [incident.opened for incident in outcome.incidents] == ["2024-03-29T04:30:00Z", "2024-04-02T03:30:00Z"]


def test_a_window_is_muted_if_any_of_it_is():
    events = series(noise(6000))
    events["x"][[4299, 4325, 4339, 4341]] = 9000  # 23:39, 00:05, 00:19 and 00:21
    span = {"start": "2023-11-18 00:00", "end": "2023-11-18 00:12"}
    config = one_watch(fields=["mean(x)"], window="10m", resolve_after="1m", monitor={"maintenance": [span]})
    opened = [each.opened for each in replay(config, events).incidents if each.score > 6]
    assert opened == ["2023-11-17T23:40:00Z", "2023-11-18T00:30:00Z"]


@pytest.fixture
def normal_file(tmp_path):
    events = pd.DataFrame(series(noise(3000))).assign(ts=lambda frame: frame.ts + 900 * DAY)
    events[::-1].to_csv(tmp_path / "normal.csv", index=False)
    return str(tmp_path / "normal.csv")


@pytest.mark.parametrize("watch", [{}, {"fields": ["sum(x)"], "window": "5m"}])
def test_a_trained_watch_scores_from_its_first_event(normal_file, watch):
    outcome = replay(one_watch(monitor={"train": normal_file}, **watch), series([*noise(12), 9000]))
    assert outcome.anomalous.nonzero()[0].tolist() == [12]
    assert outcome.outcomes["scored"] == outcome.monitor.events == 13


def test_a_watch_that_does_not_learn_does_not_drift(normal_file):
    events = series(noise(20_000) + np.linspace(0, 100, 20_000))
    frozen, learning = (
        replay(one_watch(learn=learn, monitor={"train": normal_file}), events) for learn in (False, True)
    )
    assert frozen.anomalous[-1000:].mean() > 0.9
    assert learning.anomalous[-1000:].mean() < 0.01


def test_training_needs_something_to_learn(tmp_path):
    with pytest.raises(ConfigError, match="needs `train`"):
        Monitor.from_config(one_watch(learn=False))
    config = one_watch(learn=False, monitor={"train": str(tmp_path / "few.csv")})
    for text, cause in (("ts,x\n", "empty"), ("ts,x\n1,2\n", "too little"), ("ts,x\nnever,2\n", "bad_time")):
        (tmp_path / "few.csv").write_text(text)
        with pytest.raises(InputError, match=cause):
            Monitor.from_config(config)


TWO = {
    "time": "ts",
    "derive": {"double": "x * 2"},
    "watches": {"kept": {"fields": ["x"]}, "edited": {"fields": ["double"]}},
}


@pytest.mark.parametrize(
    ("edit", "restarted", "resolved"),
    [
        ({"budget": "1/10000", "destinations": [{"webhook": "http://127.0.0.1:1"}], "lateness": "1h"}, [], []),
        ({"watches": TWO["watches"] | {"kept": {"fields": ["x"], "severity": "info", "max_entities": 5}}}, [], []),
        ({"watches": TWO["watches"] | {"edited": {"fields": ["double"], "direction": "up", "where": "x > 0"}}}, [], []),
        ({"watches": TWO["watches"] | {"edited": {"fields": ["double", "x"]}}}, ["edited"], ["edited"]),
        ({"derive": {"double": "x * 3"}}, ["edited"], ["edited"]),
        ({"watches": {"kept": {"fields": ["x"]}}}, [], ["edited"]),
    ],
)
def test_an_edit_costs_only_the_watch_edited(edit, restarted, resolved):
    before = replay(TWO, series([*noise(1000), 900]), finish=False)
    opened = {incident.watch: incident.id for incident in before.incidents}
    monitor = Monitor.from_config(TWO | edit, before.monitor.save())
    assert monitor.restarted == restarted
    assert [watch.name for watch in monitor.status() if watch.warming_up] == restarted
    assert [(each.kind, each.incident.id) for each in monitor.leftovers] == [("resolved", opened[w]) for w in resolved]
    (kept,) = [each for each in monitor.tick(START + DAY).incidents if each.watch == "kept"]
    assert (kept.id, kept.status, kept.severity) == (opened["kept"], "resolved", "warning")


def test_a_burst_across_a_restart_is_one_burst():
    time = np.sort(np.r_[START + np.arange(0, DAY, 10), START + 80_000 + np.arange(200) / 10])
    config, events = one_watch(fields=["count()"], window="5m"), {"ts": time}
    assert len(replay(config, events, [8100], restart=True).incidents) == 1
    assert len(replay(config, part(events, slice(8100))).incidents) == 1


def test_state_from_a_later_version_is_refused():
    state = Monitor.from_config(TWO).state() | {"format": 99}
    with pytest.raises(StreamdetectError, match="format 99"):
        Monitor.from_config(TWO, pack(state))


def test_shards_share_the_budget():
    thresholds = []
    for shard in (Shard(), Shard("3", 10)):
        monitor = Monitor.from_config(one_watch(), shard=shard)
        monitor.process(series(noise(500), every=1))
        thresholds.append(monitor.status()[0].threshold)
    assert thresholds[1] == pytest.approx(thresholds[0] + 1)


def test_a_watch_that_a_shard_cannot_serve_is_refused():
    with pytest.raises(ConfigError, match=r"watch 'w' is not `by` card.*second monitor"):
        Monitor.from_config(one_watch(by=["merchant"], monitor={"shard_by": "card"}))


@pytest.mark.parametrize("method", ["series", "baseline", "zscore", "regression"])
@pytest.mark.parametrize(("direction", "flagged"), [("up", [False, True]), ("down", [True, False])])
def test_a_fixed_threshold_keeps_to_the_direction(method, direction, flagged):
    values, load, other = np.random.default_rng(0).normal(100, 1, (3, 600))
    values[[500, 550]], other[[500, 550]] = (50, 150), (101, 99)
    watch = {"fields": ["n", "other"], "method": method, "direction": direction, "statistic_threshold": 6}
    watch |= {"context": "load"} if method == "regression" else {}
    monitor = Monitor.from_config({"time": "ts", "watches": {"n": watch}})
    result = monitor.process({"ts": 1.7e9 + 300 * np.arange(600), "n": values, "load": load, "other": other})
    assert result.anomalous[[500, 550]].tolist() == flagged
