"""Under `auto`, an entity that reports at a steady interval is a metric, and one that does not is left as it was."""

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.monitor import moment
from tests.streams import DAY, HOUR, START, assert_same, interleaved, one_watch, part, replay

EVERY, DAYS = 300, 24
SECONDS = np.arange(0, DAYS * DAY, EVERY)
HOURS, IS_WEEKDAY = SECONDS % DAY / HOUR, (SECONDS // DAY + 2) % 7 < 5  # START is a Wednesday
LEVELS = {
    "flat": np.full(len(SECONDS), 100.0),
    "nightly job": 100.0 + 150 * (HOURS // 1 == 2),
    "opening hours": 30.0 + 170 * (IS_WEEKDAY & (HOURS >= 9) & (HOURS < 17)),
    "daily wave": 100 + 40 * np.sin(2 * np.pi * HOURS / 24),
}
LAYOUTS = {
    "one field": {"fields": ["x"], "by": ["host"]},
    "two fields": {"fields": ["x", "y"]},
    "two fields by host": {"fields": ["x", "y"], "by": ["host"]},
}


def host(shape, name="a", seed=0, jitter=0.0):
    random = np.random.default_rng(seed)
    x, y = (size * LEVELS[shape] * random.normal(1, 0.03, len(SECONDS)) for size in (1, 3))
    times = START + SECONDS + random.uniform(-jitter, jitter, len(SECONDS))
    return {"ts": times, "host": np.full(len(SECONDS), name), "x": x, "y": y}


def during(day, first, last):
    return (day == SECONDS // DAY) & (first <= HOURS) & (last > HOURS)


def pages_from(day, outcome):
    return [each for each in outcome.incidents if each.anomalies and moment(each.opened, 0) >= START + day * DAY]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", ["nightly job", "opening hours"])
def test_a_schedule_is_learned_and_a_fault_during_it_still_pages(shape, layout):
    events = host(shape, jitter=5)
    fault = during(21, 2.3, 2.7) if shape == "nightly job" else during(21, 11, 12)
    events["x"][fault] *= 4
    positions = [each.position for each in pages_from(7, replay(one_watch(**LAYOUTS[layout]), events))]
    assert fault.argmax() in positions
    assert len(positions) - 1 <= (DAYS - 7) / 7  # the budget


def test_a_dead_weekday_is_found_for_the_host_that_has_it():
    dead = host("opening hours", "b", seed=1)
    dead["x"][during(21, 9, 17)] *= 30 / 200
    events = interleaved(host("opening hours"), dead)
    (page,) = pages_from(7, replay(one_watch(by=["host"]), events))
    assert (page.entity, page.evidence.method) == ({"host": "b"}, "series")
    assert page.summary.endswith("low for the time of the week")


def test_a_broken_relation_between_seasonal_fields_is_still_found():
    events = host("daily wave")
    events["y"] = 3 * events["x"] + np.random.default_rng(1).normal(0, 0.3, len(SECONDS))
    events["y"][broken := during(21, 12, 12.5)] += 60
    (page,) = pages_from(7, replay(one_watch(fields=["x", "y"]), events))
    assert (page.position, page.evidence.method) == (broken.argmax(), "ensemble")


@pytest.mark.parametrize("times", ["random", "whole seconds", "ten a second"])
@pytest.mark.parametrize(("layout", "method"), [("one field", "baseline"), ("two fields", "ensemble")])
def test_other_streams_score_as_if_the_method_were_named(layout, method, times):
    events, arrivals = host("flat"), np.random.default_rng(1).exponential(1, len(SECONDS)).cumsum()
    events["ts"] = (
        START + {"random": 60 * arrivals, "whole seconds": arrivals // 1, "ten a second": SECONDS / 3000}[times]
    )
    auto, named = (replay(one_watch(**LAYOUTS[layout], method=each), events).score for each in ("auto", method))
    np.testing.assert_array_equal(auto, named)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batches_and_restarts_change_nothing(layout):
    events = part(interleaved(host("nightly job"), host("opening hours", "b", seed=1)), slice(4000))
    events = events if "by" in LAYOUTS[layout] else part(events, events["host"] == "a")
    config, cuts = one_watch(**LAYOUTS[layout]), [*range(1, 90), *range(90, 2000, 331)]
    assert_same(replay(config, events), replay(config, events, cuts, restart=cuts[::9]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", [17, 18, 40, 5 * 288 + 28])
def test_a_query_gives_what_the_stream_would_and_changes_nothing(layout, row):
    events, monitor = host("nightly job"), Monitor.from_config(one_watch(**LAYOUTS[layout]))
    monitor.process(part(events, slice(row)))
    event, before = {name: column[row].item() for name, column in events.items()}, monitor.save()
    answer, _ = monitor.score([event, event | {"host": "a newcomer"}])
    assert monitor.save() == before
    score = monitor.process([event]).score[0]
    assert answer.score == (None if np.isnan(score) else pytest.approx(score, abs=1e-3))


def test_an_anomaly_under_way_is_not_taken_for_normal_when_the_events_turn_steady():
    events = host("flat")
    events["ts"][:3000] += np.random.default_rng(1).uniform(0, EVERY, 3000)
    events["x"][3000:3200] += 500
    (page,) = replay(one_watch(by=["host"]), events).incidents
    assert (page.position, page.anomalies) == (3000, 200)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_lasting_change_is_adopted_with_its_schedule_and_can_be_undone(layout):
    events = host("nightly job")
    events["x"][SECONDS >= 14.5 * DAY] += 1000
    outcome = replay(one_watch(**LAYOUTS[layout]), part(events, slice(20 * 288)), finish=False)
    page, *others = pages_from(14, outcome)
    assert page.resolution == "adopted"
    assert len([each for each in others if HOURS[each.position] // 1 == 2]) <= 1  # of five nights
    outcome.monitor.undo(page.id)
    assert outcome.monitor.process(part(events, slice(20 * 288, None))).anomalous.mean() > 0.9


def test_a_shift_that_the_ensemble_tolerates_does_not_bring_back_the_nightly_page():
    events = host("nightly job")
    events["x"] += 7 * np.clip(SECONDS / DAY - 10, 0, 2)
    assert not pages_from(14, replay(one_watch(fields=["x", "y"]), events))


@pytest.mark.parametrize(("before", "after"), [("auto", "baseline"), ("baseline", "auto")])
def test_naming_the_method_or_leaving_it_out_keeps_the_model_and_its_calibration(before, after):
    events, monitor = host("flat"), Monitor.from_config(one_watch(by=["host"], method=before))
    events["x"][3050] += 40
    monitor.process(part(events, slice(3000)))
    edited = Monitor.from_config(one_watch(by=["host"], method=after), monitor.save())
    result = edited.process(part(events, slice(3000, 3100)))
    assert not np.isnan(result.score).any()
    assert np.flatnonzero(result.anomalous).tolist() == [50]


def test_entities_beyond_max_memory_stay_with_baseline():
    rows, config = np.arange(300 * 60), one_watch(by=["host"]) | {"max_memory": "8MB"}
    events = {
        "ts": START + rows // 300 * 60.0,
        "host": rows % 300,
        "x": np.random.default_rng(0).normal(size=len(rows)),
    }
    outcome = replay(config, events)
    assert outcome.monitor.lost_to_memory()["w"] > 0
    assert len(outcome.monitor.save()) < 1e6
    assert not np.isnan(outcome.score[-300:]).any()
    assert_same(outcome, replay(config, events, range(1000, len(rows), 1700), restart=True))


def test_an_evicted_entity_gives_its_place_to_another():
    first, second = host("flat"), host("flat", "b", seed=1)
    second["x"] += 20
    events = interleaved(part(first, slice(1000)), part(second, slice(1000, 2000)))
    monitor = replay(one_watch(by=["host"], max_entities=1), events).monitor
    assert monitor.watches["w"].model.steady.taken.tolist() == [True]
    assert monitor.score({"ts": START + 2000 * EVERY, "host": "b", "x": 120.0})[0].score < 1
