"""What a watch keeps when its config is edited."""

import numpy as np
import pytest

from streamdetect import Monitor

START = 1_700_000_000
WATCH = {"fields": ["x"], "by": ["host"]}


def config(**watch):
    return {"time": "ts", "watches": {"w": WATCH | watch}}


def events(start, stop, odd=None):
    """One a second from four hosts. `odd` maps seconds to their `x`."""
    second, random = np.arange(start, stop), np.random.default_rng(start)
    x, y = random.normal(100, 5, (2, len(second)))
    for at, value in (odd or {}).items():
        x[at - start] = value
    return {"ts": START + second, "host": np.char.add("h", (second % 4).astype(str)), "x": x, "y": y}


@pytest.mark.parametrize("method", ["baseline", "series", "knn"])
def test_a_new_filter_and_direction_keep_the_model_and_take_effect(method):
    before = Monitor.from_config(config(method=method, direction="up"))
    before.process(events(0, 4000))
    edited = config(method=method, direction="down", where="host != 'h1'", budget="1/1000")
    after = Monitor.from_config(edited, before.save())
    found = after.process(events(4000, 4008, {4000: 20, 4001: 20, 4002: 200})).incidents
    assert (after.restarted, [each.entity["host"] for each in found]) == ([], ["h0"])


def test_an_entity_that_a_new_filter_leaves_out_has_not_fallen_silent():
    before = Monitor.from_config(config(fields=["count()"], window="1m"))
    before.process(events(0, 20_000))
    after = Monitor.from_config(config(fields=["count()"], window="1m", where="host not in ['h1']"), before.save())
    assert after.process(events(20_000, 22_000)).incidents == []


@pytest.mark.parametrize(
    ("edit", "is_still_normal"),
    [({"fields": ["y", "x"]}, True), ({"method": "series"}, True), ({"by": [], "method": "series"}, False)],
)
def test_incidents_and_verdicts_survive_any_edit(edit, is_still_normal):
    before = Monitor.from_config(config())
    normal, firing = before.process(events(0, 4000, {3900: 300, 3901: 900})).incidents
    before.mark(normal.id, "normal", by="Ann")
    after = Monitor.from_config(config(**edit), before.save())
    assert after.restarted == ["w"]
    assert [verdict.by for verdict in after.incident(normal.id).verdicts] == ["Ann"]
    assert after.incident(firing.id).resolution == "watch_edited"
    assert after.process(events(4000, 12_000, {11_000: 300})).anomalous[7000] != is_still_normal
    for verdict in ("real", "normal"):
        after.mark(firing.id, verdict)
    assert len(after.incident(firing.id).verdicts) == 2
