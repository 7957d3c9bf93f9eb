"""What holds for chi_square, region, dense_subgraph and subgraph alike."""

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.detectors.contract import Place
from streamdetect.errors import ConfigError
from streamdetect.monitor import current_verdict, iso
from tests.detectors.collective.crowds import PATCHES, RINGS, SCENARIOS, SURGING, ordinary
from tests.streams import DAY, assert_same, part, replay

pytestmark = pytest.mark.parametrize("method", SCENARIOS)
SIZE, PER_DAY = 20_000, 8640
ROWS = 18_010 + 4 * np.arange(40)


def config_for(method, **settings):
    return {"time": "ts", "watches": {"w": {"method": method, **SCENARIOS[method].watch, **settings}}}


def is_about(incident, method, which):
    evidence = incident.evidence
    if method == "region":
        place = evidence.place
        near = Place(place.latitude, place.longitude).km_to(Place(*PATCHES[which])) < 0.3
        return near and place.radius_km < 1 and f"{place.latitude:.4f}, {place.longitude:.4f}" in incident.summary
    members = [SURGING[which]] if method == "chi_square" else RINGS[which]
    return sorted(evidence.members) == members and all(member in incident.summary for member in members)


@pytest.mark.parametrize("settings", [{}, {"step": "5m"}, {"by": ["key"]}], ids=str)
def test_ordinary_events_that_are_abnormal_together_open_one_incident(method, settings):
    events = SCENARIOS[method].planted(ordinary(SIZE), ROWS)
    (incident,) = replay(config_for(method, **settings), events).incidents
    assert is_about(incident, method, 0)
    span, times = incident.evidence.span, events["ts"][ROWS]
    assert iso(times[0] - 1800) <= span.start < span.end <= iso(times[-1] + 1800)
    assert span.start <= iso(times[-1])
    assert span.end >= iso(times[0])
    assert span.end[11:19] in incident.summary


def test_baseline_and_rare_see_nothing(method):
    watches = {
        "point": {"method": "baseline", "fields": ["latitude", "longitude"]},
        "volume": {"method": "baseline", "fields": ["count()"], "window": "30m"},
        "names": {"method": "rare", "categories": ["country", "source", "target"]},
    }
    events = SCENARIOS[method].planted(ordinary(SIZE), ROWS)
    assert not replay({"time": "ts", "watches": watches}, events).anomalous[ROWS].any()


@pytest.mark.parametrize("settings", [{}, {"step": "5m"}, {"by": ["key"]}], ids=str)
def test_a_clean_stream_stays_within_budget(method, settings):
    outcome = replay(config_for(method, **settings) | {"budget": "1/day"}, ordinary(20 * 8640, 1))
    assert len(outcome.incidents) <= 20


def test_unrelated_collectives_are_apart_in_incidents_and_verdicts(method):
    def with_both(events, rows):
        # A mix is one thing at a time, so its two surges come in turn.
        other = rows + (720 if method == "chi_square" else 1)
        return SCENARIOS[method].planted(SCENARIOS[method].planted(events, rows), other, 1)

    events = with_both(ordinary(SIZE), ROWS)
    first = replay(config_for(method), events, finish=False)
    assert_same(first, replay(config_for(method), events, [5, 18_050, 18_100], restart=True, finish=False))
    assert len(first.incidents) == 2
    (harmless,) = (each for each in first.incidents if is_about(each, method, 0))
    first.monitor.mark(harmless.id, "normal")
    monitor = Monitor.from_config(config_for(method), first.monitor.save())
    (incident,) = monitor.process(with_both(ordinary(3000, 2, SIZE), ROWS + 2160 - SIZE)).incidents
    assert is_about(incident, method, 1)


@pytest.mark.parametrize("row", [0, 18_014])
@pytest.mark.parametrize("error", [365 * DAY, -1.7e9])
def test_one_wild_timestamp_changes_nothing_found(method, row, error):
    events = SCENARIOS[method].planted(ordinary(SIZE), ROWS)
    events["ts"][row + 1 if row else 0] += error
    (incident,) = replay(config_for(method), events).incidents
    assert is_about(incident, method, 0)


def test_the_window_fills_while_learning_is_paused(method):
    events = SCENARIOS[method].planted(ordinary(SIZE), ROWS)
    learned = replay(config_for(method), part(events, slice(17_000)), finish=False).monitor.save()
    pause = {"start": iso(events["ts"][17_500]), "end": iso(events["ts"][-1]), "mute": False, "learn": False}
    monitor = Monitor.from_config(config_for(method) | {"maintenance": [pause]}, learned)
    (incident,) = monitor.process(part(events, slice(17_000, None))).incidents
    assert is_about(incident, method, 0)


def test_it_needs_a_window(method):
    config = config_for(method)
    del config["watches"]["w"]["window"]
    with pytest.raises(ConfigError, match="needs a `window`"):
        Monitor.from_config(config)


def lasting(method, days):
    """Every fifth event is part of one collective, from the third day on."""
    size = days * PER_DAY
    return SCENARIOS[method].planted(ordinary(size), np.arange(2 * PER_DAY + 10, size, 5))


def test_one_that_lasts_is_adopted_until_that_is_undone(method):
    events, before = lasting(method, 6), slice(4 * PER_DAY)
    start = replay(config_for(method), part(events, before), finish=False)
    assert_same(start, replay(config_for(method), part(events, before), [20_000, 26_700], restart=True, finish=False))
    adopted = start.incidents[0]
    assert (adopted.status, current_verdict(adopted)) == ("resolved", "adopted")
    assert (
        start.anomalous[int(2.9 * PER_DAY) : 3 * PER_DAY].sum() > 100 > 20 * start.anomalous[-PER_DAY * 3 // 4 :].sum()
    )
    start.monitor.undo(adopted.id)
    after = start.monitor.process(part(events, slice(before.stop, None)))
    assert after.anomalous[-PER_DAY // 4 :].sum() > 250
    assert start.monitor.status()[0].adopted == 1


@pytest.mark.parametrize("settings", [{}, {"adopt_after": "never"}], ids=["real", "never"])
def test_one_that_may_not_be_adopted_does_not_fade_in_months_and_ends_with_its_cause(method, settings):
    """An event every two minutes, of which each fourth is planted from the 8th day to the 100th."""
    day, config = 720, config_for(method, window="6h", **settings)
    rows = np.arange(8 * day, 100 * day, 4)
    events = SCENARIOS[method].planted(ordinary(103 * day), rows)
    events["ts"] = events["ts"][0] + 120.0 * np.arange(103 * day)
    start = replay(config, part(events, slice(int(8.5 * day))), finish=False)
    if not settings:
        start.monitor.mark(start.incidents[0].id, "real")
    monitor = Monitor.from_config(config, start.monitor.save())
    found = monitor.process(part(events, slice(int(8.5 * day), 100 * day))).anomalous[::4]
    assert found[-day:].mean() > max(0.9 * found[:day].mean(), 0.6)
    assert start.incidents[0].id in [each.id for each in monitor.firing()]
    assert not monitor.process(part(events, slice(100 * day, None))).anomalous[day:].any()
    assert not monitor.firing()


def test_a_change_of_every_event_is_relearned_without_a_flood(method):
    """Shares survive the thinning of the sample that it is relearned from."""
    events, rows = ordinary(SIZE), slice(PER_DAY, None)
    few = np.random.default_rng(1).integers(0, 8, (2, SIZE - PER_DAY))
    events["source"][rows], events["target"][rows] = few.astype(str)
    events["country"][rows] = np.array(["US", "BR"])[few[0] % 2]
    events["latitude"][rows] += 3
    found = replay(config_for(method, adopt_after="12h"), events)
    assert {current_verdict(each) for each in found.incidents} == {"adopted"}
    assert not found.anomalous[PER_DAY + 6000 :].any()
