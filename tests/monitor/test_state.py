"""A monitor's stored state is a copy, and is checked when it is loaded."""

import msgspec
import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.errors import StateError
from streamdetect.stateful import pack, unpack
from tests.streams import part, series

CONFIG = {
    "time": "ts",
    "id": "id",
    "labels": {"wait": "1h"},
    "watches": {
        "event": {"fields": ["x"], "by": ["key"]},
        "window": {"fields": ["sum(x)"], "window": "10m", "by": ["key"]},
    },
}
EVENTS = series(np.random.default_rng(0).normal(100, 5, 3000), key=np.arange(3000) % 3, id=np.arange(3000))
EVENTS["x"][[2000, 2499, 2502]] = 9000


def with_incidents():
    monitor = Monitor.from_config(CONFIG)
    monitor.process(part(EVENTS, slice(2500)))
    assert {incident.status for incident in monitor.incidents()} == {"firing", "resolved"}
    return monitor


def test_later_events_and_verdicts_do_not_alter_a_state():
    monitor = with_incidents()
    state, saved = monitor.state(), monitor.save()
    monitor.mark(monitor.firing()[0].id, "real")
    monitor.process(part(EVENTS, slice(2500, None)))
    assert pack(state) == saved != monitor.save()


def test_a_watch_restores_from_a_state_that_was_never_packed():
    watch, fresh = with_incidents().watches["event"], Monitor.from_config(CONFIG).watches["event"]
    fresh.restore(watch.state())
    assert fresh.firing() == watch.firing() != []


def each_value(change):
    return lambda found: {key: change(value) for key, value in found.items()}


@pytest.mark.parametrize(
    ("path", "damage", "named"),
    [
        ("events", str, r"\$\.events"),
        ("clock.recent_times", lambda table: table[:4], "clock.recent_times"),
        ("labels.join.early", lambda table: table[:, :2], "labels.join.early"),
        ("watches.event.features.entities.vacant", lambda _: 10**6, "entities.free"),
        ("watches.event.incidents.threshold.previous", lambda table: table[:3], "threshold.previous"),
        ("watches.event.incidents.tracker.open", each_value(lambda each: each | {"score": "9"}), r"open.*score"),
        (
            "watches.event.incidents.tracker.archive.records",
            each_value(lambda _: msgspec.msgpack.encode({})),
            "records",
        ),
        ("watches.event.feedback.adoption.rejected.columns", each_value(lambda table: table[:1]), "columns.values"),
        ("watches.event.feedback.adoption.undo_points", lambda _: {1: [{"time": 0.0}]}, "undo_points"),
        ("watches.event.feedback.blocks", lambda _: {"id": [1, None, None]}, "blocks"),
        ("watches.window.features.windows", lambda _: None, "features.windows"),
        ("watches.window.features.windows.panes.cells", lambda table: table[:1], "accumulators"),
        ("watches.window.features.entity_names.texts", lambda _: [["a"]], "entity_names.texts"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_state_of_the_wrong_type_or_shape_is_refused_with_its_place(path, damage, named):
    owner = state = unpack(with_incidents().save())
    *owners, key = path.split(".")
    for each in owners:
        owner = owner[each]
    owner[key] = damage(owner[key])
    with pytest.raises(StateError, match=named):
        Monitor.from_config(CONFIG, pack(state))
