"""Several members of one monitor, with its state in Redis."""

import signal

import pytest
import urllib3

from streamdetect.monitor import Shard
from tests.service.payments import (
    AMOUNT,
    PAYMENTS,
    Payments,
    append,
    assert_paged_properly,
    keyed,
    outline,
    partition_of,
    unbroken,
)
from tests.service.running import Running
from tests.service.soak import assert_same_learning, saved_monitor


def held(run):
    return run.metric("shards", status="held")


@pytest.mark.cluster
def test_a_frozen_member_is_replaced_stands_by_when_thawed_and_takes_over_again(tmp_path, new_topic, redis, receiver):
    topic, stream = new_topic(1), Payments()
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url}
    settings["destinations"] = [{"webhook": receiver.url}]

    def produce(*arguments):
        topic.produce((0, event) for event in stream.more(*arguments))

    produce(10_000, {9990: "c1"})
    with Running(tmp_path, settings, "first") as first:
        first.reach(10_000)
        with Running(tmp_path, settings, "second") as second:
            second.until(lambda: "standing by" in second.log)
            assert (second.status("/ready"), second.status("/healthz"), held(second)) == (200, 200, 0)
            produce(1500, {1400: "c2"})
            first.reach(11_500)

            first.process.send_signal(signal.SIGSTOP)
            produce(3000, {1400: "c3"})
            second.reach(14_500)
            first.process.send_signal(signal.SIGCONT)
            first.until(lambda: held(first) == 0 and "standing by" in first.log)
            produce(1500, {1400: "c4"})
            second.reach(16_000)
            assert second.stop() == 0
        produce(2000)
        first.reach(18_000)
        assert first.stop() == 0
    monitor, expected = unbroken(settings, stream.events[:10_000], stream.events[10_000:])
    assert outline(receiver.bodies) == outline(expected.values())
    assert len(expected) == 4
    assert_paged_properly(receiver.bodies)
    assert_same_learning(saved_monitor(settings), monitor, stream.more(500))


@pytest.mark.cluster
def test_state_follows_its_partition_and_a_key_on_two_members_is_reported(tmp_path, new_topic, redis, receiver):
    topic, stream = new_topic(4), Payments()
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url, "shard_by": "card"}
    settings |= {"watches": {"amount": AMOUNT}, "destinations": ["stdout", {"webhook": receiver.url}]}
    cards = {partition_of({"card": f"c{n}"}): f"c{n}" for n in range(100)}

    def produce(count):
        topic.produce(keyed(stream.more(count, {count - 20 - n: card for n, card in cards.items()})))

    def reach(*members):
        first.until(lambda: sum(each.metric("state_events") or 0 for each in members) == len(stream.events))

    produce(30_000)
    with Running(tmp_path, settings, "first") as first:
        reach(first)
        with Running(tmp_path, settings, "second") as second:
            produce(3000)
            first.until(lambda: held(first) == held(second) == 2)
            produce(3000)
            reach(first, second)
            assert "first start" not in second.log

            ours, theirs = (next(n for n in cards if run.metric("entities", shard=str(n))) for run in (first, second))
            stray = stream.events[-1] | {"card": cards[ours], "amount": None}
            topic.produce([(theirs, stray)])
            summary = second.alert("split_key")["summary"]
            assert f"card {cards[ours]} arrived on partitions {ours} and {theirs}" in summary
            assert second.stop() == 0
        topic.produce(keyed(stream.more(3000)))
        first.reach(len(stream.events) + 1)
        assert first.metric("own_alerts_firing", problem="split_key") == 1
        assert first.stop() == 0

    expected = {}
    for number in cards:
        history, live = (
            [event for event in part if partition_of(event) == number]
            for part in (stream.events[:30_000], stream.events[30_000:])
        )
        expected |= unbroken(settings, history, live, shard=Shard(str(number), 4))[1]
    paged = [body for body in receiver.bodies if body["watch"] == "amount"]
    assert len(expected) >= 12
    assert outline(paged) == outline(expected.values())
    assert_paged_properly(paged)


@pytest.mark.cluster
def test_a_mute_reaches_the_shard_of_a_partition_that_was_added(tmp_path, new_topic, redis):
    topic = new_topic(1)
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url, "shard_by": "card"}
    settings["watches"] = {"amount": AMOUNT}
    with Running(tmp_path, settings, "first") as first:
        first.until(lambda: held(first) == 1)
        topic.grow(2)
        with Running(tmp_path, settings, "second") as second:
            first.until(lambda: held(first) == held(second) == 1)
            mute = {"for": "1h", "watch": "amount"}
            answer = first.until(lambda: _confirmed(f"http://{first.address}/api/mutes", mute))
            assert all(f"mute {answer['id']}: until" in each.log for each in (first, second))


def _confirmed(url, body):
    response = urllib3.request("POST", url, json=body, timeout=60)
    return response.status == 200 and response.json()


def test_a_member_whose_state_was_claimed_behind_its_back_joins_again(tmp_path, new_topic, redis):
    topic = new_topic(1)
    topic.produce((0, event) for event in Payments().more(100))
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url, "checkpoint_every": "200ms"}
    with Running(tmp_path, settings) as run:
        run.reach(100)
        saved_monitor(settings)
        run.until(lambda: "joining the consumer group again" in run.log and "going on after" in run.log)
        run.reach(100)


def test_without_kafka_a_second_process_stops_the_first(tmp_path, redis):
    append(tmp_path / "in.jsonl", Payments().more(100))
    settings = PAYMENTS | {"source": str(tmp_path / "in.jsonl"), "state": redis.url, "checkpoint_every": "200ms"}
    with Running(tmp_path, settings, "first") as first:
        first.reach(100)
        with Running(tmp_path, settings, "second") as second:
            assert first.process.wait() == 1
            second.reach(100)
    assert "another process has taken over" in first.log


def test_sharding_without_redis_is_refused(tmp_path, dead_address):
    settings = PAYMENTS | {"source": f"kafka://{dead_address}/in", "shard_by": "card", "watches": {"amount": AMOUNT}}
    with Running(tmp_path, settings) as run:
        assert run.process.wait() == 2
    assert "state: redis://" in run.log
