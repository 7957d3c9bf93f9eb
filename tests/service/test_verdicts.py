"""A verdict reaches its shard, and holds through crashes."""

import json

import numpy as np
import pytest

from streamdetect.web.messages import TryAgainError, VerdictRequest
from tests.cli.calls import call
from tests.servers import get
from tests.service.payments import AMOUNT, PAYMENTS, Payments, append, keyed, partition_of
from tests.service.rig import Rig
from tests.service.running import Running
from tests.web.calls import TOKEN, api

NONE = {"total": 0, "firing": 0}


def messages(values, start):
    return [json.dumps({"ts": 1.7e9 + start + place, "n": value}).encode() for place, value in enumerate(values)]


def test_a_replay_applies_a_verdict_after_the_same_event_however_it_is_cut(tmp_path):
    with Rig(str(tmp_path)) as rig:
        rig.feed(messages(np.random.default_rng(0).normal(100, 5, 3000).tolist(), 0))
        rig.loop.shards["all"].save()
        events = messages([900.0] * 10, 3000)
        (incident,) = [each for event in events[:4] for each in rig.feed([event], 0)]
        rig.loop.shards["all"].apply(VerdictRequest("all", incident.id, "normal", "me", "2027-01-01T00:00:00Z"))
        rig.feed(events[4:], 0)
        expected = rig.monitor.incidents()
        assert (expected[-1].anomalies, expected[-1].status) == (4, "resolved")

        rig.crash()
        rig.feed(events[:2], 0)
        shard = rig.loop.shards["all"]
        with pytest.raises(TryAgainError, match="catching up"):
            shard.apply(VerdictRequest("all", incident.id, "real", "me", ""))
        assert shard.save()  # twice in mid-replay, which leaves no journal that holds the verdict
        assert shard.save()
        rig.crash()
        assert rig.feed(events[2:], 0) == []
        assert rig.monitor.incidents() == expected


def test_a_verdict_from_the_command_line_survives_a_kill(tmp_path, monkeypatch):
    source, stream = tmp_path / "in.jsonl", Payments()
    append(source, stream.more(10_000, {9990: "c1"}))
    run = Running(tmp_path, PAYMENTS | {"source": str(source), "token": TOKEN})
    with run:
        run.reach(10_000)
        incident, theft = run.printed[0], stream.events[9990]
        assert incident["url"] == f"http://{run.address}/incidents/{incident['id']}"
        assert "STREAMDETECT_TOKEN" in call("incidents", "--url", run.address).stderr
        assert f"{incident['id']}  firing" in call("incidents", "-c", run.config).stdout
        assert call("mark", incident["id"], "real", "-c", run.config, "--by", "\udcff").exit_code == 2
        assert call("mark", "0" * 16, "real", "-c", run.config).exit_code == 2
        assert call("mark", incident["id"], "real", "-c", run.config).exit_code == 0
        run.until(lambda: run.metric("verdicts_total", verdict="real") == 1)
        run.until(lambda: run.printed[-1]["verdicts"])
        assert "Marked normal" in call("mark", incident["id"][:5], "normal", "-c", run.config, "--by", "me").stdout
    assert "no monitor answers" in call("incidents", "-c", run.config).stderr

    def steal_again():
        events = stream.more(100)
        events[50] |= {"card": "c1", "amount": theft["amount"]}
        append(source, events)
        run.reach(len(stream.events))
        lines = call("incidents", "--url", run.address, "--json", "--watch", "amount").stdout.splitlines()
        return [(each["status"], len(each["verdicts"])) for each in map(json.loads, lines)]

    monkeypatch.setenv("STREAMDETECT_TOKEN", TOKEN)
    with run:
        assert steal_again() == [("resolved", 2)]
        assert "Undone. The same behaviour alerts again." in call("undo", incident["id"], "--url", run.address).stdout
        assert steal_again() == [("firing", 0), ("resolved", 3)]


def test_a_verdict_that_cannot_be_saved_is_refused(tmp_path, redis):
    append(tmp_path / "in.jsonl", Payments().more(10_000, {9990: "c1"}))
    with Running(tmp_path, PAYMENTS | {"source": str(tmp_path / "in.jsonl"), "state": redis.url}) as run:
        run.reach(10_000)
        path = f"/{run.printed[0]['id']}"
        redis.stop()
        status, body = api(run, f"{path}/mark", verdict="normal")
        assert (status, "not applied" in body["error"]) == (503, True)
        assert api(run, path)[1]["verdicts"] == []
        redis.start()
        run.until(lambda: api(run, f"{path}/mark", verdict="normal")[0] == 200)


@pytest.mark.cluster
def test_any_member_lists_and_marks_the_incidents_of_every_shard(tmp_path, new_topic, redis):
    topic, stream = new_topic(4), Payments()
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url, "shard_by": "card"}
    settings["watches"] = {"amount": AMOUNT}
    cards = {partition_of({"card": f"c{n}"}): f"c{n}" for n in range(100)}
    topic.produce(keyed(stream.more(30_000, {29_980 - n: card for n, card in cards.items()})))
    with Running(tmp_path, settings, "first") as first:
        first.reach(30_000)
        with Running(tmp_path, settings, "second") as second:
            first.until(lambda: first.metric("shards", status="held") == second.metric("shards", status="held") == 2)
            listed = api(second, "?status=firing")[1]
            assert listed == api(first, "?status=firing")[1]
            assert sorted(each["entity"]["card"] for each in listed["incidents"]) == sorted(cards.values())
            pages = [api(second, f"?status=firing&sort=score&limit=3&offset={offset}")[1] for offset in (0, 3)]
            scores = sorted((each["score"] for each in listed["incidents"]), reverse=True)
            assert [each["score"] for page in pages for each in page["incidents"]] == scores
            assert call("mute", "1h", "--watch", "amount", "--url", second.address).exit_code == 0
            topic.produce(keyed(stream.more(200, {50 + n: f"c{50 + n}" for n in range(40)})))
            first.until(lambda: first.metric("state_events") + second.metric("state_events") == 30_200)
            status = get(f"http://{first.address}/api/status").json()
            assert (status["events"], status["mutes"][0]["anomalies"], status["shards_missing"]) == (30_200, 40, 0)
            for incident in listed["incidents"]:
                assert api(second, f"/{incident['id'][:8]}/mark", verdict="normal")[1]["status"] == "resolved"
            first.until(lambda: first.metric("verdicts_total") == second.metric("verdicts_total") == 2)
            assert api(first, "?status=firing")[1] == {"incidents": [], "more": False, "shards_missing": 0} | NONE


@pytest.mark.cluster
def test_a_standby_passes_a_verdict_to_the_owner(tmp_path, new_topic, redis):
    topic = new_topic(1)
    topic.produce((0, event) for event in Payments().more(10_000, {9990: "c1"}))
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url}
    with Running(tmp_path, settings, "first") as first:
        first.reach(10_000)
        with Running(tmp_path, settings, "second") as second:
            second.until(lambda: "standing by" in second.log)
            (incident,) = api(second, "?status=firing")[1]["incidents"]
            assert api(second, f"/{incident['id']}/undo", by="me")[0] == 409
            assert api(second, f"/{incident['id']}/mark", verdict="real", by="me")[0] == 200
            assert api(first, f"/{incident['id']}")[1]["verdicts"][0]["by"] == "me"
