"""Any incident can be drawn, and is drawn to scale."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect import Monitor
from streamdetect.monitor.traces import Traces
from streamdetect.web import Points, Renderer, draw
from tests.web.reading import charts_in


def points(values, step=60.0, low=np.nan, high=np.nan):
    size = len(values)
    return Points(
        1.7e9 + step * np.arange(size), np.array(values), np.full(size, low), np.full(size, high), np.zeros(size)
    )


@pytest.mark.parametrize(("values", "is_log"), [([10.0, 20.0, 40.0], False), ([10.0, 100.0, 10_000.0], True)])
def test_a_value_that_would_flatten_the_rest_gets_a_log_scale(values, is_log):
    chart = draw("x", points(values, 3600, 8.0, 22.0), [], "UTC")
    assert (chart.value, chart.low, chart.high, chart.is_log) == (values, [8] * 3, [22] * 3, is_log)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.floats(), min_size=1, max_size=5), st.floats(), st.floats(), st.floats(0, 1e11), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_numbers_stay_on_the_chart(values, low, high, step, timed):
    if chart := draw("x", points(values, step, low, high), [(1.7e9, 1.7e9)], "UTC" if timed else None, centred=True):
        assert len(chart.time) == len(chart.low) == np.isfinite(values).sum()
        assert np.isfinite([*chart.value, *chart.view, *filter(None, chart.low + chart.high)]).all()
        assert chart.extent[0] <= chart.view[0] <= chart.view[1] <= chart.extent[1]
    else:
        assert not np.isfinite(values).any()


@pytest.mark.parametrize(
    ("config", "titles"),
    [
        ({"watches": {"w": {"fields": ["x"]}}}, ["x"]),
        ({"time": "ts", "watches": {"w": {"fields": ["x", "y"], "method": "mahalanobis"}}}, ["x", "y"]),
        ({"time": "ts", "watches": {"w": {"fields": ["max(x)"], "window": "10s"}}}, ["max(x)"]),
        ({"budget": "1/500", "watches": {"w": {"categories": ["time"]}}}, ["score"]),
    ],
)
def test_each_kind_of_watch_has_its_charts(config, titles):
    random, monitor = np.random.default_rng(0), Monitor.from_config(config)
    events = {"ts": 1.7e9 + np.arange(9000), "x": random.normal(50, 2, 9000), "y": random.normal(50, 2, 9000)}
    events["x"][-1] = events["y"][-1] = 500
    traces = Traces(monitor)
    traces.note(monitor.process(events | {"time": ["day", "night"] * 4499 + ["day", "dusk"]}).changes)
    incident = monitor.incidents()[-1]
    renderer = Renderer("UTC")
    html = renderer.macros("incident.html").figures(incident, traces.of(incident))
    assert sorted(chart.title for chart in charts_in(html)) == titles
    assert all(len(chart.time) > 100 for chart in charts_in(html))
    assert all(len(chart.time) < 10 for chart in charts_in(renderer.macros("incident.html").figures(incident, None)))
