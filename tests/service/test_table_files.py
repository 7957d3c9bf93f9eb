"""A table's file changes while the monitor runs, or while it is down."""

import json

import numpy as np
import pytest

from streamdetect.events import Column
from streamdetect.sources import Idle
from tests.service.rig import Rig


def messages(values, start):
    events = ({"ts": 1.7e9 + start + place, "n": value, "shop": 3} for place, value in enumerate(values))
    return [json.dumps(event).encode() for event in events]


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "trusted.csv").write_text("shop\n")
    return path


@pytest.fixture
def rig(tmp_path, file):
    more = {"tables": {"trusted": {"file": str(file), "key": "shop"}}, "checkpoint_every": "1h"}
    with Rig(str(tmp_path / "state"), more=more, where="not lookup(trusted, shop)") as rig:
        rig.feed(messages(np.random.default_rng(0).normal(100, 5, 3000).tolist(), 0))
        rig.loop.shards["all"].save()
        yield rig


def wait(rig):
    return [incident for _ in range(3) for incident in rig.feed(Idle.WAITING)]


def test_a_replay_switches_tables_after_the_same_event_however_it_is_cut(rig, file):
    rig.loop.shards["all"].saver.hurry = lambda: None  # the crash comes before the next checkpoint
    events = messages([900.0] * 12, 3000)
    for start, content in ((0, "shop\n3\n"), (4, "shop\n4\n"), (8, "shop\n3\n")):
        for event in events[start : start + 4]:
            rig.feed([event])
        file.write_text(content)
        wait(rig)
    expected = rig.monitor.incidents(), dict(rig.monitor.watches["n"].outcomes)
    assert (expected[0][-1].anomalies, expected[1]["filtered"]) == (8, 4)

    file.write_text("shop\n5\n")
    rig.crash()
    assert rig.feed(events[:2]) == []
    assert rig.loop.shards["all"].save()  # in mid-replay, twice, which leaves no journal that holds the switches
    assert rig.loop.shards["all"].save()
    rig.crash()
    assert rig.feed(events[2:]) == []
    assert (rig.monitor.incidents(), rig.monitor.watches["n"].outcomes) == expected
    for _ in events:  # the rig's positions count reads
        rig.feed([])
    assert rig.monitor.tables.in_force["trusted"].look_up(Column([3, 5]), None).texts == ["0", "1"]


def test_a_file_changed_during_a_crash_does_not_apply_to_the_events_before_it(rig, file):
    file.write_text("shop\n3\n")
    wait(rig)
    assert rig.feed(messages([900.0], 3000)) == []
    file.write_text("shop\n")
    rig.crash()
    assert rig.replay() + wait(rig) == []
    assert [incident.position for incident in rig.feed(messages([900.0], 3001))] == [3001]


def test_a_broken_file_keeps_the_table_and_alerts_across_a_restart(rig, file):
    file.write_text("shop\n3\n")
    wait(rig)
    file.write_text("shop\n4\n4\n")
    (alert,) = wait(rig)
    assert alert.entity == {"problem": "broken_table", "table": "trusted"}
    assert "rows 1 and 2" in alert.summary
    file.unlink()
    rig.crash()
    assert rig.feed(messages([900.0], 3000)) + wait(rig) == []
    file.write_text("shop\n3\n")
    assert [(each.id, each.status) for each in wait(rig)] == [(alert.id, "resolved")]
