import json
import threading

import pytest
from kafka import KafkaConsumer, TopicPartition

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
