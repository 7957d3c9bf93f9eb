import json
import time

import numpy as np
import pytest
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from msgspec.structs import replace

from streamdetect.sources import ALL, Assigned, Idle, Revoked, kafka, kafka_client, merge
from streamdetect.sources.positions import KafkaPosition, PipePosition
from tests.servers import Broker, Topic, wait_for
from tests.sources.reading import START, Reading, event


@pytest.fixture(autouse=True)
def _small_fetches(monkeypatch):
    monkeypatch.setattr(merge, "FULL_EVENTS", 300)
    monkeypatch.setattr(kafka, "POLL_EVENTS", 200)


def reading_of(topic, position=None, history=None, **settings):
    return Reading(topic.url, position, history, name=topic.name, **settings)


def test_a_backlog_of_uneven_partitions_is_read_in_time_order(new_topic):
    topic = new_topic(5)
    events = [event(n) for n in range(6000)]
    events[50]["ts"] = START + 365 * 86400
    # Partition 0 holds most, 1 a tenth, 2 only the end, 3 three events and 4 none.
    topic.produce((3 if n % 2000 == 7 else 2 if n > 5000 else int(n % 10 == 0), events[n]) for n in range(6000))
    with reading_of(topic) as reading:
        numbers = reading.until()
        assert sorted(numbers) == list(range(6000))
        assert [n for n in numbers if n != 50] == [n for n in range(6000) if n != 50]
        assert reading.reader.lag() == 0
        topic.produce([(1, event(6000))])
        assert reading.take(1) == [6000]


def test_a_partition_that_grows_during_a_backlog_is_not_left_behind(new_topic):
    topic = new_topic(2)
    topic.produce([(1, event(0)), *[(0, event(n)) for n in range(1, 2000) if n != 1500]])
    with reading_of(topic, KafkaPosition()) as reading:
        assert len(reading.take(1)) < 1500
        topic.produce([(1, event(1500))])
        reading.until()
        assert reading.numbers == list(range(2000))


def test_restarts_in_and_after_the_history_give_the_order_of_an_unbroken_read(new_topic):
    topics, random = [new_topic(2), new_topic(1)], np.random.default_rng(0)
    source = f"{topics[0].url},{topics[1].name}"

    def produce(start):
        jumbled = [{"ts": START + int(random.integers(n, n + 40)) // 5, "n": start + n} for n in range(1500)]
        topics[0].produce((int(each["n"] % 7 == 0), each) for each in jumbled if each["n"] % 3)
        topics[1].produce((0, each) for each in jumbled[::3])

    produce(0)
    with Reading(source, name=topics[0].name) as unbroken:
        position, end = unbroken.start().position(), unbroken.reader.end(ALL)
        produce(1500)
        assert sorted(unbroken.until(lambda: unbroken.reader.has_passed(ALL, end))) == list(range(1500))
        unbroken.until()
    numbers = []
    while len(numbers) < 3000:
        with Reading(source, position, name=f"{topics[0].name}-{len(numbers)}") as reading:
            numbers += reading.take(min(600, 3000 - len(numbers)))
            position = reading.position()
    assert numbers == unbroken.numbers


@pytest.mark.parametrize(("history", "expected"), [(None, [0, 1, 2]), (5400, [1, 2]), (60, []), (0, [])])
def test_history_goes_back_by_kafka_timestamps(new_topic, history, expected):
    topic = new_topic(2)
    for n, minutes in enumerate([120, 60, 30]):
        topic.produce([(n % 2, event(n))], timestamp_ms=int(time.time() - minutes * 60) * 1000)
    with reading_of(topic, history=history) as reading:
        reading.start()
        topic.produce([(1, event(3))])
        assert (reading.until(), reading.gaps) == ([*expected, 3], [])


def test_every_codec_is_read_with_or_without_event_time(new_topic):
    topic = new_topic(2)
    for n, codec in enumerate(["gzip", "lz4", "snappy", "zstd"]):
        topic.produce([(n % 2, event(n))] * 20, compression_type=codec)
    with reading_of(topic, time=None) as reading:
        assert reading.until() == [0] * 20 + [1] * 20 + [2] * 20 + [3] * 20


def test_aborted_transactions_are_left_out_and_their_offsets_are_passed(new_topic):
    topic = new_topic(1)
    with KafkaProducer(bootstrap_servers=topic.broker, transactional_id=topic.name) as producer:
        producer.init_transactions()
        for n in range(4):
            producer.begin_transaction()
            producer.send(topic.name, json.dumps(event(n)).encode()).get()
            (producer.abort_transaction if n % 2 else producer.commit_transaction)()
    with reading_of(topic) as reading:
        assert (reading.until(), reading.gaps) == ([0, 2], [])
        assert reading.reader.has_passed(ALL, reading.reader.end(ALL))


def test_commits_are_made_and_noticed_but_skip_nothing(new_topic):
    topic = new_topic(1)
    topic.produce((0, event(n)) for n in range(5))
    partition = TopicPartition(topic.name, 0)
    with Reading(topic.url, name=f"{topic.name}-new") as reading:
        assert not reading.start().reader.has_commits(ALL)
    with KafkaConsumer(bootstrap_servers=topic.broker, group_id=topic.name, enable_auto_commit=False) as other:
        other.commit({partition: OffsetAndMetadata(4, "", -1)})
        with reading_of(topic) as reading:
            assert reading.until() == [0, 1, 2, 3, 4]
            assert reading.reader.has_commits(ALL)
            reading.reader.commit(ALL, reading.position())
            wait_for(lambda: other.committed(partition) == 5)


def test_events_that_expire_unread_are_a_gap_at_a_restart_and_in_mid_run(new_topic):
    topic = new_topic(2)
    topic.produce((0, event(n)) for n in range(20))
    topic.expire(0, 10)
    with reading_of(topic) as reading:
        assert (reading.until(), reading.gaps) == (list(range(10, 20)), [])
        position = reading.position()
        topic.produce([(0, event(20))])  # answers the fetch that is under way
        topic.produce((0, event(n)) for n in range(21, 50))
        topic.expire(0, 45)
        assert reading.until()[-5:] == list(range(45, 50))
        assert [f"dropped {40 - len(reading.numbers)} events" in gap for gap in reading.gaps] == [True]
    with reading_of(topic, position) as resumed:
        assert resumed.until() == list(range(45, 50))
        assert ["dropped 25 events" in gap for gap in resumed.gaps] == [True]


@pytest.mark.parametrize(("count", "has_id"), [pytest.param(9, True, marks=pytest.mark.cluster), (1, False)])
def test_a_topic_that_was_recreated_is_a_gap_and_its_new_events_are_read(new_topic, count, has_id):
    topic = new_topic(1)
    topic.produce((0, event(n)) for n in range(5))
    with reading_of(topic) as reading:
        reading.until()
        position = reading.position() if has_id else replace(reading.position(), topic_ids={})
    topic.recreate(1)
    topic.produce((0, event(5 + n)) for n in range(count))
    with reading_of(topic, position) as resumed:
        assert (resumed.until(), len(resumed.gaps)) == (list(range(5, 5 + count)), 1)
        assert resumed.reader.has_passed(ALL, position)


@pytest.mark.cluster
def test_a_topic_that_is_recreated_in_mid_run_with_fewer_partitions_is_read_from_its_start(new_topic, monkeypatch):
    monkeypatch.setattr(kafka, "STALE_SECONDS", 0)
    topic = new_topic(2)
    topic.produce((n % 2, event(n)) for n in range(4))
    with reading_of(topic) as reading:
        reading.until()
        topic.recreate(1)
        topic.produce(((0, event(n)) for n in range(4, 12)), timestamp_ms=int(time.time() - 3600) * 1000)
        reading.until(lambda: 11 in reading.numbers)
        assert (reading.numbers, ["was recreated" in gap for gap in reading.gaps]) == (list(range(12)), [True])


def test_a_reader_outside_the_group_reads_beside_a_member(new_topic):
    topic = new_topic(2)
    topic.produce((n % 2, event(n)) for n in range(4))
    with reading_of(topic).start() as member, reading_of(topic, in_group=False) as outsider:
        assert member.until() == outsider.until() == [0, 1, 2, 3]
        assert len(topic.members(topic.name)) == 1


def test_tombstones_are_passed_over(new_topic):
    topic = new_topic(2)
    topic.produce([(0, event(0)), (0, None), (0, event(1)), (0, None), (1, None)])
    with reading_of(topic) as reading:
        assert (reading.until(), sum(map(len, reading.batches))) == ([0, 1], 2)
        assert reading.reader.has_passed(ALL, reading.reader.end(ALL))


@pytest.mark.parametrize("position", [KafkaPosition({"other/0": 9}), PipePosition()])
def test_a_position_from_another_source_is_a_gap(new_topic, position):
    topic = new_topic(1)
    topic.produce([(0, event(0))])
    with reading_of(topic, position) as reading:
        assert (reading.until(), len(reading.gaps)) == ([0], 1)


@pytest.mark.parametrize(
    ("shard_by", "moves"),
    [(None, [Assigned(ALL, 1)]), ("n", [Assigned("0", 1), Revoked("0", False), Assigned("0", 2), Assigned("1", 2)])],
)
def test_a_partition_added_later_is_read_from_its_start_and_every_shard_knows(new_topic, monkeypatch, shard_by, moves):
    monkeypatch.setitem(kafka_client.SETTINGS, "metadata_max_age_ms", 300)
    topic = new_topic(1)
    with reading_of(topic, history=0, shard_by=shard_by) as reading:
        reading.until()
        topic.grow(2)
        topic.produce([(1, event(1))])
        assert reading.take(1) == [1]
        assert reading.moves == moves


def test_a_shard_is_known_to_be_quiet_while_another_is_busy(new_topic):
    topic = new_topic(2)
    topic.produce((0, event(n)) for n in range(5000))
    with reading_of(topic, shard_by="n") as reading:
        reading.take(1)
        time.sleep(kafka.READ_SECONDS)
        reading.until(reading.reader.quiet_shards)
        assert (reading.reader.quiet_shards(), len(reading.numbers) < 5000) == (["1"], True)


def test_a_broker_that_is_away_is_never_taken_for_quiet(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        topic = Topic(broker.address, "events", 2)
        topic.produce([(0, event(0))])
        with reading_of(topic) as reading:
            assert reading.until() == [0]
            reading.saved[ALL] = reading.position()
            broker.stop()
            reading.reader.commit(ALL, reading.position())
            assert [reading.step(), reading.step()] == [Idle.UNREACHABLE] * 2
            assert reading.reader.quiet_shards() == []
            broker.start()
            topic.produce([(1, event(1))])
            assert (reading.take(1), reading.gaps) == ([1], [])


def test_a_message_may_be_a_line_of_a_text_log(new_topic):
    topic = new_topic(1)
    topic.produce([(0, f"ts={START} n=7\n".encode())])
    with Reading(topic.url, name=topic.name, format="logfmt") as reading:
        assert reading.until() == [7]
