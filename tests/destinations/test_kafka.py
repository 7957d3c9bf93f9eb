import json
import threading
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.partitioner import murmur2

from streamdetect.config.sources import KafkaConnection
from streamdetect.destinations.lines import KafkaLines
from streamdetect.destinations.sender import SendError
from tests.destinations.incidents import opened, resolved, updated
from tests.destinations.sending import Process
from tests.servers import Broker, Topic, wait_for


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("streamdetect.destinations.kafka.TIMEOUT_MS", 1000)


def messages(topic):
    consumer = KafkaConsumer(bootstrap_servers=topic.broker, auto_offset_reset="earliest")
    partitions = [TopicPartition(topic.name, number) for number in consumer.partitions_for_topic(topic.name)]
    consumer.assign(partitions)
    count, found = sum(consumer.end_offsets(partitions).values()), []
    wait_for(
        lambda: found.extend(each for batch in consumer.poll(100).values() for each in batch) or len(found) >= count
    )
    consumer.close()
    return found


def statuses(topic):
    found = {}
    for message in messages(topic):
        incident = json.loads(message.value)
        assert message.key.decode() == incident["id"]
        found.setdefault((incident["id"], message.partition), []).append(incident["status"])
    return found


def test_every_change_arrives_in_order_on_its_incidents_partition(new_topic):
    topic, names = new_topic(3), [f"i{number}" for number in range(600)]
    with Process({"kafka": topic.url}) as process:
        process.deliver(opened(*names) + updated(*names, storm="s") + resolved(*names, storm="s"))
    found = statuses(topic)
    assert list(found.values()) == [["firing", "firing", "resolved"]] * len(names)
    assert {partition for _, partition in found} == {0, 1, 2}


def test_a_message_that_is_too_large_costs_no_other(new_topic):
    topic = new_topic(1)
    with Process({"kafka": {"brokers": topic.broker, "topic": topic.name}}) as process:
        process.deliver(opened("a") + opened("huge", summary="x" * 2_000_000) + opened("b"))
    assert set(statuses(topic)) == {("a", 0), ("b", 0)}
    assert process.route.outcomes["refused"] == 1


@pytest.mark.usefixtures("impatient")
def test_changes_wait_for_a_broker_that_is_away_at_first_or_later(tmp_path):
    before = set(threading.enumerate())
    with Broker(tmp_path / "broker") as broker, Process({"kafka": f"kafka://{broker.address}/incidents"}) as process:
        topic = Topic(broker.address, "incidents", 1)
        broker.stop()
        process.put(opened("a"))
        assert "check its brokers" in process.wait_for(lambda: process.route.error)
        broker.start()
        process.deliver()
        broker.stop()
        process.put(resolved("a") + opened("b"))
        failures = process.route.failures
        process.wait_for(lambda: process.route.failures > failures + 1)
        assert "unexpected" not in process.route.error
        broker.start()
        process.deliver()
        assert statuses(topic) == {("a", 0): ["firing", "resolved"], ("b", 0): ["firing"]}
    # A client that was given up but lives on would deliver its changes late, after newer ones.
    wait_for(lambda: set(threading.enumerate()) <= before)


@pytest.mark.usefixtures("impatient")
def test_a_misspelt_topic_is_reported_and_not_created(new_topic):
    topic = new_topic(1)
    with Process({"kafka": f"{topic.url}x"}) as process, topic.admin() as admin:
        process.put(opened("a"))
        assert "that the topic exists" in process.wait_for(lambda: process.route.error)
        assert f"{topic.name}x" not in admin.list_topics()


def score_lines(ids):
    return b"".join(json.dumps({"id": each, "n": n}).encode() + b"\n" for n, each in enumerate(ids))


def test_scores_arrive_once_and_in_order_on_the_partition_that_javas_producer_would_pick(new_topic):
    topic = new_topic(3, configs={"max.message.bytes": "4000"})  # so batches must be split
    ids = [None, *("é\0"[: n % 3] + "7" * (n % 40) + str(n) for n in range(600)), None]
    with closing(KafkaLines(KafkaConnection(topic.broker.split(",")), topic.name)) as sender:
        sender.send(score_lines(ids))
    found = [(each.partition, json.loads(each.value)["n"], each.key) for each in messages(topic)]
    assert sorted((n, key) for _, n, key in found) == [(n, each and each.encode()) for n, each in enumerate(ids)]
    assert all(partition == (murmur2(key) & 0x7FFFFFFF) % 3 for partition, _, key in found if key)
    assert sorted(found) == sorted(found, key=lambda each: each[0])


@pytest.mark.usefixtures("impatient")
def test_scores_that_no_broker_has_taken_are_an_error_until_one_does(tmp_path):
    with Broker(tmp_path / "broker") as broker, closing(KafkaLines(KafkaConnection([broker.address]), "s")) as sender:
        with pytest.raises(SendError, match="that the topic exists"):
            sender.send(score_lines("a"))
        topic = Topic(broker.address, "s", 1)
        sender.send(score_lines("b"))
        broker.stop()
        with pytest.raises(SendError, match="check its brokers"):
            sender.send(score_lines("c"))
        broker.start()
        sender.send(score_lines("d"))
        assert [each.key for each in messages(topic)] == [b"b", b"d"]
