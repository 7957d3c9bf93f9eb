"""What a real partition can hold: open transactions, the remains of compaction, and large messages."""

import json
import time
from contextlib import suppress

from kafka.record import MemoryRecords

from streamdetect.events.rejection import MAX_EVENT_BYTES
from streamdetect.sources import ALL, Idle
from tests.destinations.incidents import opened
from tests.destinations.sending import Process
from tests.destinations.test_kafka import statuses
from tests.servers import Topic, wait_for
from tests.sources.reading import Reading, event


def send(producer, topic, n, key=b"key"):
    producer.send(topic.name, n if n is None else json.dumps(event(n)).encode(), key, partition=0).get()


def test_an_open_transaction_is_not_quiet_and_holds_up_no_other_partition(cluster):
    topic = Topic(cluster.address, None, 2)
    with topic.producer(transactional_id=topic.name) as producer, Reading(topic.url, name=topic.name) as reading:
        producer.init_transactions()
        reading.until()
        for n, end, expected in [(0, producer.commit_transaction, [0, 1]), (3, producer.abort_transaction, [4])]:
            producer.begin_transaction()
            send(producer, topic, n)
            topic.produce([(0, event(n + 1)), (1, event(n + 2))])
            assert reading.take(1) == [n + 2]
            assert reading.until(Idle.WAITING) == []
            end()
            assert reading.take(len(expected)) + reading.until() == expected
        assert (reading.gaps, reading.reader.lag()) == ([], 0)


def holds_an_empty_control_batch(folder):
    with suppress(FileNotFoundError):  # the cleaner is replacing it
        for segment in folder.glob("*.log"):
            batches = iter(MemoryRecords(segment.read_bytes()).next_batch, None)
            if any(batch.is_control_batch and not list(batch) for batch in batches):
                return True
    return False


def test_a_compacted_topic_is_read_past_its_holes_tombstones_and_empty_control_batches(cluster):
    configs = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(cluster.address, None, 1, assignments={0: [0]}, configs=configs | {"delete.retention.ms": "0"})
    producer, successor = (topic.producer(transactional_id=topic.name) for _ in range(2))
    with topic.producer() as plain, producer, successor:
        send(plain, topic, 0, b"kept")
        send(plain, topic, 9, b"replaced")
        producer.init_transactions()
        producer.begin_transaction()
        send(producer, topic, 1)
        # This aborts the transaction. Its marker is all that is left of the producer, so the cleaner keeps the batch.
        successor.init_transactions()
        send(plain, topic, 2, b"replaced")

        def is_compacted():
            time.sleep(0.2)
            send(plain, topic, None, b"deleted")  # begins a new segment, which lets the cleaner take the last
            return holds_an_empty_control_batch(cluster.brokers[0].data / f"{topic.name}-0")

        wait_for(is_compacted)
        send(plain, topic, 3, b"last")
        send(plain, topic, None, b"deleted")
    with Reading(topic.url, name=topic.name) as reading:
        assert (reading.until(), sum(map(len, reading.batches)), reading.gaps) == ([0, 2, 3], 3, [])
        assert reading.reader.has_passed(ALL, reading.reader.end(ALL))


def test_a_message_larger_than_a_whole_fetch_is_rejected_and_holds_up_nothing(cluster):
    limit = 16 << 20
    topic = Topic(cluster.address, None, 2, configs={"max.message.bytes": str(limit)})
    events = [event(n) | {"note": "x" * size} for n, size in enumerate([10, 12 << 20, MAX_EVENT_BYTES - 100, 10])]
    topic.produce(((n % 2, each) for n, each in enumerate(events)), max_request_size=limit)
    with Reading(topic.url, name=topic.name) as reading:
        assert (reading.until(), sum(map(len, reading.batches))) == ([0, 2, 3], 4)


def test_an_incident_too_large_for_the_topics_own_limit_costs_no_other(cluster):
    topic = Topic(cluster.address, None, 1, configs={"max.message.bytes": "4000"})
    small = [f"i{number}" for number in range(30)]
    with Process({"kafka": topic.url}) as process:
        process.deliver(opened(*small[:15]) + opened("huge", summary="x" * 5000) + opened(*small[15:]))
    assert {incident for incident, _ in statuses(topic)} == set(small)
    assert process.route.outcomes["refused"] == 1
