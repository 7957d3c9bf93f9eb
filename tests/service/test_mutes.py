"""A mute holds for as long as it was meant to, through crashes too."""

import json
from contextlib import closing

import numpy as np
import pytest

from streamdetect.service.loader import ShardLoader
from streamdetect.sources import Assigned, Idle, Revoked
from streamdetect.state import open_store
from tests.service.rig import Rig

NOW = 1.8e9  # the rig's wall clock at its start


def messages(start, values, host="a"):
    return [json.dumps({"ts": NOW + start + n, "host": host, "n": value}).encode() for n, value in enumerate(values)]


@pytest.fixture
def rig(tmp_path):
    with Rig(str(tmp_path), by=["host"], method="baseline", more={"checkpoint_every": "1d"}) as rig:
        usual = np.random.default_rng(0).normal(100, 5, 1000).tolist()
        rig.feed(messages(-2000, usual) + messages(-1000, usual, "b"), 0)
        rig.loop.shards["all"].save()
        yield rig


def mute(rig, **body):
    return rig.client().post("/api/mutes", json={"for": "1h", "entity": {"host": "a"}} | body)


def hosts(sent):
    return [each.entity["host"] for each in sent if each.status == "firing"]


def test_a_replay_mutes_the_same_events_however_it_is_cut(rig):
    before, during, after = messages(0, [900.0], "b"), messages(1, [900.0] * 3), messages(4, [900.0] * 2)
    assert hosts(rig.feed(before, 0)) == ["b"]
    assert mute(rig).json["id"] == (name := mute(rig, reason="again").json["id"])
    assert rig.feed(during, 0) == []
    assert [each["anomalies"] for each in rig.client().get("/api/status").json["mutes"]] == [3]
    assert [rig.client().delete(f"/api/mutes/{name[:6]}").status_code for _ in range(2)] == [200, 404]
    assert hosts(rig.feed(after, 0)) == ["a"]
    expected = rig.monitor.incidents()
    assert [each.anomalies for each in expected] == [1, 2]

    rig.crash()
    rig.feed(before, 0)
    assert mute(rig).status_code == 503
    for _ in range(2):  # which leaves no journal that holds the end of the mute
        assert rig.loop.shards["all"].save()
    rig.crash()
    assert rig.feed(during + after, 0) == []
    assert (rig.monitor.incidents(), rig.monitor.mutes) == (expected, {})


def test_a_mute_covers_only_its_entity_and_ends_by_the_wall_clock(rig):
    mute(rig)
    assert hosts(rig.feed(messages(0, [900.0]) + messages(1, [900.0], "b"), 1)) == ["b"]
    rig.crash()
    assert rig.feed(messages(2, [900.0]), 3500) == []
    rig.feed(Idle.WAITING, 100)
    assert hosts(rig.feed(messages(3, [900.0]), 0)) == ["a"]


def test_a_mute_that_runs_out_during_an_outage_hides_only_what_came_before_its_end(rig):
    mute(rig, entity={}, watch="n")
    rig.feed(Idle.WAITING, 1)
    rig.feed(Idle.WAITING, 1)  # the checkpoint that a mute asks for is now written
    assert rig.feed(during := messages(0, [900.0]), 2) == []
    rig.now += 7200
    rig.crash()
    assert hosts(rig.feed(during + messages(3700, [900.0], "b"), 1)) == ["b"]
    assert rig.monitor.mutes == {}


def test_a_new_shard_takes_the_mutes_of_the_others(redis):
    with Rig(redis.url, by=["host"], method="baseline", more={"checkpoint_every": "1d"}) as rig:
        rig.feed(messages(-1000, np.random.default_rng(0).normal(100, 5, 1000).tolist()), 0)
        saved, ended = (mute(rig, entity={"host": host}).json["id"] for host in "ab")
        rig.feed(messages(0, [900.0]), 0)
        assert rig.monitor.mutes[saved].mute.anomalies == 1
        rig.loop.shards["all"].save()
        rig.client().delete(f"/api/mutes/{ended}")
        journalled = mute(rig, entity={"host": "c"}).json["id"]
        with closing(open_store(rig.config)) as store:
            new = ShardLoader(Assigned("1", 2), rig.config, store, rig, lambda: 0.0).poll(0).monitor
    assert {name: held.mute.anomalies for name, held in new.mutes.items()} == {saved: 0, journalled: 0}


def test_the_overview_says_why_there_are_no_incidents(tmp_path):
    with Rig(str(tmp_path)) as rig:
        client = rig.client()
        assert "Still without events: n" in client.get("/").text
        rig.feed(messages(0, [1.0, 2.0]), 60)
        assert "Still warming up: n" in client.get("/incidents").text
        rig.feed(messages(2, np.random.default_rng(0).normal(100, 5, 600).tolist()), 60)
        rig.feed(Idle.UNREACHABLE, 60)
        assert all("The source is not answering" in client.get(path).text for path in ("/", "/incidents", "/timeline"))
        status = client.get("/api/status").json
        assert (status["source_up"], status["events"], status["last_event"]) == (False, 602, "2027-01-15T08:10:01Z")
        assert [(each["state"], each["per_minute"]) for each in status["watches"]] == [("scoring", [600, 0])]
        rig.feed(Revoked("all", lost=True))  # as when Kafka stays away
        rig.feed(Idle.UNREACHABLE)
        assert all(part in client.get("/").text for part in ("The source is not answering", "This page is incomplete"))


@pytest.mark.parametrize("saves", [0, 2])
def test_the_link_of_an_own_alert_outlasts_it_and_a_crash(rig, saves):
    rig.loop.shards["all"].alerts.open("retention_gap", "shop has missed events")
    (alert,) = rig.feed(Idle.WAITING)
    assert [each.status for each in rig.feed(Idle.WAITING, 1000)] == ["resolved"]
    for _ in range(saves):
        rig.loop.shards["all"].save()
    rig.crash()
    assert all(part in rig.client().get(f"/incidents/{alert.id}").text for part in ("Resolved", "has missed events"))
    path = "/api/incidents?entity.problem=retention_gap"
    assert [rig.client().get(path + more).json["total"] for more in ("", "&watch=streamdetect")] == [0, 1]
