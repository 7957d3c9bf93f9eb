"""The `scores` output and `POST /api/score`."""

import json

import pytest
import urllib3
from kafka import KafkaConsumer, TopicPartition

from streamdetect.config import load_config
from streamdetect.errors import ConfigError
from streamdetect.service import scores
from streamdetect.sources import Idle
from tests.servers import Redis, wait_for
from tests.service.payments import AMOUNT, PAYMENTS, START, Payments, keyed, unbroken
from tests.service.rig import Rig
from tests.service.running import Running
from tests.web.calls import TOKEN, Site


def numbered(start, stop):
    return [json.dumps({"ts": START + n, "id": n, "n": n % 7}).encode() for n in range(start, stop)]


def written(redis):
    return [json.loads(*fields.values()) for _, fields in redis.client.xrange("scores")]


def ids(redis):
    return {int(each["id"]) for each in written(redis)}


def problems(incidents):
    return [(each.entity["problem"], each.status) for each in incidents if "problem" in each.entity]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(scores, "RETRY_SECONDS", 0.02)


def test_scores_that_were_unsent_at_a_checkpoint_survive_a_kill(tmp_path, redis):
    with Rig(str(tmp_path / "state"), more={"id": "id", "scores": f"{redis.url}/scores"}) as rig:
        rig.feed(numbered(0, 100))
        wait_for(lambda: ids(redis) == set(range(100)))
        redis.stop()
        rig.feed(numbered(100, 200))
        assert rig.loop.shards["all"].save()
        rig.feed(numbered(200, 300), seconds=0)
        rig.crash()
        redis.start()
        rig.replay()
        wait_for(lambda: ids(redis) == set(range(300)))


@pytest.mark.parametrize("when_full", ["wait", "drop"])
def test_an_output_that_is_down_takes_bounded_memory_and_is_never_silent(tmp_path, redis, monkeypatch, when_full):
    monkeypatch.setattr(scores, "MOST_BYTES", 30_000)
    output = {"redis": redis.url, "stream": "scores", "when_full": when_full}
    with Rig(str(tmp_path / "state"), more={"id": "id", "scores": output}) as rig:
        redis.stop()
        rig.feed(numbered(0, 100))
        wait_for(lambda: rig.scores.error)
        assert problems(rig.feed(Idle.WAITING, seconds=30)) == [("unsent_scores", "firing")]
        rig.now += 1
        sent = rig.feed(numbered(100, 400)) + rig.feed(numbered(400, 500))
        assert rig.scores.pending == 400
        if when_full == "wait":
            assert (rig.monitor.events, problems(sent)) == (400, [("paused_for_scores", "firing")])
        else:
            assert (rig.monitor.events, rig.scores.dropped, problems(sent)) == (500, 100, [("lost_scores", "firing")])
        redis.start()
        assert rig.scores.drain(30)
        assert ("unsent_scores", "resolved") in problems(rig.feed(numbered(400, 500)))
        wait_for(lambda: ids(redis) == set(range(500)))


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"scores": "kafka://localhost/scores"}, "by its id"),
        ({"id": "id", "scores": "scores.csv"}, "write kafka://"),
        ({"id": "id", "scores": "kafka://localhost/a", "source": "kafka://localhost/a"}, "its own scores"),
        ({"id": "id", "scores": "redis://localhost/0/a", "source": "redis://localhost/0/a"}, "its own scores"),
        ({"id": "id", "scores": {"brokers": ["localhost"], "topic": "a", "when_full": "lose"}}, "drop"),
    ],
)
def test_a_wrong_output_is_explained(settings, says):
    with pytest.raises(ConfigError, match=says):
        load_config(PAYMENTS | settings)


def test_the_api_scores_one_event_or_a_list_for_those_with_the_token():
    site, login = Site(token=TOKEN, id="id", sensitive={"id": "hash"}), {"Authorization": f"Bearer {TOKEN}"}
    event, before = {"ts": site.monitor.now, "id": "secret-1", "card": "c9", "amount": 1e8}, site.monitor.save()

    def post(body, **request):
        return site.client.post("/api/score", **{"json": body, "headers": login} | request)

    one = post(event).json
    assert (one["anomalous"], one["watch"], one["id"][0]) == (True, "amount", "#")
    assert one["reason"].startswith("amount was 100,000,000 (usually ")
    listed = post([event, 17, event | {"ts": None}]).json
    assert (listed[0], [each["rejected"] for each in listed]) == (one, [None, "not_an_object", "bad_time"])
    assert post([]).json == []
    assert [post(body).status_code for body in ({}, [event] * 101)] == [400, 400]
    assert post(None, data="{", content_type="application/json").status_code == 400
    assert post(None, data="{}").status_code == 415
    assert post(event, headers={}).status_code == 401
    assert post(event, headers=login | {"Origin": "https://other.example"}).status_code == 403
    assert site.monitor.save() == before


def test_shards_write_to_kafka_and_any_member_scores_without_storing_the_event(tmp_path, broker, new_topic):
    source, output = new_topic(4), new_topic(1)
    events = [each | {"id": number} for number, each in enumerate(Payments().more(3000, {2990: "c3"}))]
    settings = {"time": "ts", "id": "id", "watches": {"amount": AMOUNT | {"export": 8}}}
    source.produce(keyed(events))
    with Redis(tmp_path / "redis") as redis:
        live = {"name": source.name, "source": source.url, "state": redis.url, "shard_by": "card", "scores": output.url}
        with Running(tmp_path, settings | live, "one") as one:
            one.until(lambda: one.metric("scores_total", outcome="written") == 3000)
            one.until(lambda: 0 < (one.metric("exported_entities") or 0) <= 8)
            with Running(tmp_path, settings | live, "two") as two:
                two.until(lambda: [each.metric("shards", status="held") for each in (one, two)] == [2, 2])
                asked = [events[-1] | {"card": f"c{card}", "note": "a full card number"} for card in range(1, 101)]
                answers = [
                    urllib3.request("POST", f"http://{each.address}/api/score", json=asked, timeout=60).json()
                    for each in (one, two)
                ]
        assert not any(b"full card" in path.read_bytes() for path in redis.directory.rglob("*") if path.is_file())
    assert answers[0][:-1] == answers[1][:-1]
    own = [event for partition, event in keyed(events) if partition == 3]
    shard, _ = unbroken(settings, own, [])
    known = [place for place, (partition, _) in enumerate(keyed(asked[:-1])) if partition == 3]
    assert [answers[0][place]["score"] for place in known] == [shard.score(asked[place])[0].score for place in known]
    assert answers[0][-1]["score"] is not None or answers[1][-1]["score"] is not None

    consumer, messages = KafkaConsumer(bootstrap_servers=broker, auto_offset_reset="earliest"), []
    consumer.assign([TopicPartition(output.name, 0)])
    wait_for(lambda: [messages.extend(each) for each in consumer.poll(200).values()] and len(messages) >= 3000)
    consumer.close()
    assert {int(each.key) for each in messages} == set(range(3000))
