"""What an incident's page says and draws is true of the events, for every family of methods."""

import re
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.detectors.contract import km_between
from streamdetect.monitor import FieldEvidence, moment
from streamdetect.monitor.traces import Traces
from streamdetect.text import printable
from streamdetect.web import Renderer
from streamdetect.web.wording import number, observed_and_usual
from tests.streams import part
from tests.web import families
from tests.web.families import TIME
from tests.web.reading import charts_in, table_after, text_of

ZONE = "Asia/Kolkata"
MACROS = Renderer(ZONE).macros("incident.html")


def clock(time, pattern="%d %b %H:%M:%S"):
    return datetime.fromtimestamp(time, ZoneInfo(ZONE)).strftime(pattern)


def page_of(watch, events, stop=3908, cuts=(3800,)):
    """The highest incident after so many events, and its page."""
    watch = {key: value for key, value in watch.items() if value}
    monitor = Monitor.from_config({"time": "ts", "timezone": ZONE, "watches": {"w": watch}})
    traces = Traces(monitor)
    for first, last in zip([0, *cuts], [*cuts, stop], strict=True):
        traces.note(monitor.process(part(events, slice(first, last))).changes)
    incident = max(monitor.incidents(), key=lambda each: each.score)
    trace = traces.of(incident)
    return incident, "".join(macro(incident, trace) for macro in (MACROS.heading, MACROS.figures, MACROS.evidence))


def in_span(incident):
    start, end = (moment(time, 0) for time in (incident.evidence.span.start, incident.evidence.span.end))
    assert f"from {clock(start, '%Y-%m-%d %H:%M:%S')} to {clock(end, '%H:%M:%S')} IST" in incident.summary
    return (start <= TIME) & (end >= TIME)


@pytest.mark.parametrize("family", [each for each in families.NUMERIC if each != "window"])
def test_each_value_has_its_own_time_and_the_band_holds_the_ordinary_ones(family):
    watch, events = families.numbers(**families.NUMERIC[family])
    incident, page = page_of(watch, events)
    chart = next(each for each in charts_in(page) if each.title == "x")
    assert np.array_equal(chart.value, events["x"][TIME.searchsorted(chart.time)])
    assert chart.time[chart.flagged].tolist() == TIME[families.PLANTED].tolist()
    assert chart.spans == [[TIME[3900], TIME[3902]]]
    assert chart.view[0] < TIME[3900] < TIME[3907] == chart.view[1] == chart.now
    peak = incident.peak.position
    assert family == "rule" or peak == 3901
    assert f"What drove it at {clock(TIME[peak], '%a %d %b %Y, %H:%M:%S')} IST" in text_of(page)
    assert ["x", f"{events['x'][peak]:g}"] in [row[:2] for row in table_after("What drove it", page)]
    assert f"Last anomaly {clock(TIME[3902])} 2m30s ago" in text_of(page)
    if family != "rule":
        ordinary = np.isfinite(chart.low) & ~chart.flagged
        assert ordinary.sum() > 100
        assert 0.9 < ((chart.low <= chart.value) & (chart.value <= chart.high))[ordinary].mean() < 0.995


def test_a_window_is_drawn_at_its_end_and_an_anomalous_open_one_at_its_event():
    watch, events = families.numbers(**families.NUMERIC["window"])
    _, page = page_of(watch, events)
    (chart,) = charts_in(page)
    closed = zip(TIME[4:3905:4], events["x"][:3904].reshape(-1, 4).max(axis=1), strict=True)
    still_open = set(zip(TIME[3900:3904], np.maximum.accumulate(events["x"][3900:3904]), strict=True))
    assert set(zip(chart.time, chart.value, strict=True)) - set(closed) == still_open
    assert "Latest windows" in page


def test_a_stream_that_comes_an_event_at_a_time_keeps_its_band(monkeypatch):
    monkeypatch.setattr("streamdetect.monitor.recent._EXPLAINED_CALLS", 8)
    (chart,) = charts_in(page_of(*families.numbers(fields=["x"]), cuts=range(3830, 3908))[1])
    assert np.isfinite(chart.low[chart.time >= TIME[3830]]).all()


@pytest.mark.parametrize(("goes_on", "ago"), [(False, "13m"), (True, "0s")])
def test_a_card_that_has_stopped_reads_differently_from_one_that_goes_on(goes_on, ago):
    watch, events = families.numbers(fields=["x"], by=["card"], resolve_after="1h")
    events["card"] = np.where(np.arange(len(TIME)) <= 3902, "a", "b")
    if goes_on:
        events["card"][3928], events["x"][3928] = "a", 51.5
    _, page = page_of(watch, events, stop=3929)
    assert f"Last anomaly {clock(TIME[3902])} 13m ago" in text_of(page)
    row = 3928 if goes_on else 3902
    assert table_after("Latest events", page)[0] == [clock(TIME[row]), f"{events['x'][row]:g}", ago]


@pytest.mark.parametrize("held_calls", [512, 2])
def test_a_rare_values_page_says_what_is_usual_for_its_entity(held_calls, monkeypatch):
    monkeypatch.setattr("streamdetect.monitor.recent._EXPLAINED_CALLS", held_calls)
    watch, events = families.categories()
    _, page = page_of(watch, events, cuts=(3000, 3898, 3899))
    usual = Counter(events["country"][:3900:10])
    assert table_after("Usual values", page) == [["DE", str(usual["DE"])], ["AT", str(usual["AT"])], ["BR", "0"]]


def test_a_mix_is_counted_before_and_during():
    watch, events = families.mix()
    incident, page = page_of(watch, events)
    during = in_span(incident)
    counts = Counter(events["status"][: during.argmax()]), Counter(events["status"][during])
    expected = [[value, *(f"{each[value]:,}" for each in counts)] for value in ("200", "404", "500")]
    assert table_after("Usual values", page) == expected
    assert f"500 had {counts[1]['500']} of {during.sum()} events" in incident.summary


def test_a_region_has_as_many_events_as_its_circle_and_span_hold():
    watch, events = families.region()
    incident, page = page_of(watch, events, stop=3950)
    area, during = incident.evidence.place, in_span(incident)
    places = zip(events["lat"][during], events["lon"][during], strict=True)
    held = sum(km_between(*place, area.latitude, area.longitude) <= area.radius_km for place in places)
    assert incident.summary.startswith(f"{held} events close together")
    assert f"within {area.radius_km:g} km" in incident.summary
    assert page.count('<circle class="anomalous"') == held > 30
    assert not charts_in(page)


def test_a_trip_is_drawn_with_its_speed():
    watch, events = families.travel()
    incident, page = page_of(watch, events)
    assert np.flatnonzero(in_span(incident))[[0, -1]].tolist() == [3860, 3900]
    home = events["lat"][3860], events["lon"][3860]
    km = km_between(*home, 40.7128, -74.006)
    assert f"Speed {3 * km:,.0f} km/h {km:,.0f} km in 20m" in text_of(page)
    assert f"{home[0]:.4f}, {home[1]:.4f} {clock(TIME[3860], '%a %d %b %Y, %H:%M:%S')}" in text_of(page)
    (x, y), (to_x, to_y) = (
        map(float, re.search(rf'class="{end}" cx="(\S+)" cy="(\S+)"', page).groups()) for end in ("origin", "anomalous")
    )
    assert to_x < x  # New York is west and south of Berlin
    assert to_y > y


def test_a_ring_is_drawn_with_each_pairs_events():
    watch, events = families.ring()
    incident, page = page_of(watch, events, stop=3912)
    during, members = in_span(incident), set(incident.evidence.members)
    pairs = Counter(
        pair for pair in zip(events["payer"][during], events["payee"][during], strict=True) if members >= {*pair}
    )
    assert sorted(table_after("Who dealt", page)) == sorted([*pair, str(count)] for pair, count in pairs.items())
    assert page.count('class="arrow"') == page.count('class="party"') == 5
    assert incident.summary.startswith(f"{pairs.total()} events")


@pytest.mark.parametrize(
    ("value", "low", "high", "said"),
    [
        (1.0841, 1.081, 1.0814, ("1.0841", "1.081 to 1.0814")),
        (100.004, 0.0, 100.0, ("100.004", "0 to 100")),
        (1.00000003e-5, 1e-5, 1.00000001e-5, ("1.00000003e-05", "1e-05 to 1.00000001e-05")),
    ],
)
def test_a_value_can_be_told_from_its_range(value, low, high, said):
    field = FieldEvidence("x", value, low, low, high, 1.0)
    assert observed_and_usual(field) == said
    assert number(value, field) == said[0]


def test_ordinary_writing_is_not_escaped_but_invisible_characters_are():
    scotland = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    ordinary = f"👩\u200d💻 ❤\ufe0f\u200d🔥 12\u00a0€ 1\u202f000 \u0645\u06cc\u200c\u0631\u0648\u0645 {scotland}"
    assert printable(ordinary) == ordinary
    assert printable("ad\u200dmin\u202e\U000e0067\n") == r"ad\u200dmin\u202e\U000e0067\n"


def test_long_names_are_cut_with_a_mark_and_stay_apart():
    watch, events = families.numbers(fields=["x"], by=["url"])
    monitor = Monitor.from_config({"time": "ts", "watches": {"w": watch}})
    monitor.process(events | {"url": ["/" * 300 + str(row % 2) for row in range(len(TIME))]})
    one, other = (each.entity["url"] for each in monitor.incidents())
    assert one != other
    assert all(len(name) == 256 and "…" in name for name in (one, other))
