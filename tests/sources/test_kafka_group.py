import multiprocessing
import os
import signal
import tempfile
import time

import pytest

from streamdetect.errors import InputError
from streamdetect.sources import ALL, Assigned, Idle, Revoked, kafka_group
from tests.servers import wait_for
from tests.sources.reading import Reading, event

pytestmark = pytest.mark.cluster

SHORTEST_SESSION = 6  # that Apache Kafka allows by default


def member(topic, saved, **settings):
    return Reading(topic.url, saved=saved, name=topic.name, **settings)


def together(members, goal, work_seconds=0):
    def is_reached():
        for each in members:
            each.step()
        time.sleep(work_seconds)
        return goal()

    wait_for(is_reached)


def test_a_second_member_stands_by_unnoticed_and_then_takes_over(new_topic, caplog):
    topic, saved = new_topic(2), {}
    topic.produce((n % 2, event(n)) for n in range(4))
    with member(topic, saved) as first:
        assert first.until() == [0, 1, 2, 3]
        saved[ALL] = first.position()
        with member(topic, saved) as second:
            together([first, second], lambda: "standing by" in caplog.text)
            topic.produce((n % 2, event(n)) for n in range(4, 8))
            assert sorted(first.until()) == [4, 5, 6, 7]
            assert (first.moves, second.moves, second.step()) == ([Assigned(ALL)], [], Idle.WAITING)
            first.reader.close()
            assert second.until() == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("settings", "kept", "handed"), [({}, {ALL}, set()), ({"shard_by": "n"}, {"0"}, {"1"})], ids=["standby", "sharded"]
)
def test_a_commit_that_crosses_a_rebalance_loses_no_shard(new_topic, monkeypatch, caplog, settings, kept, handed):
    topic, saved = new_topic(2), {}
    topic.produce((n, event(n)) for n in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(kafka_group, "HEARTBEAT_SECONDS", 5)  # so that a commit comes before the news does
        first = member(topic, saved, **settings)
    with first:
        first.until()
        with member(topic, saved, **settings) as second:

            def has_settled():
                for shard in first.held:
                    first.reader.commit(shard, first.position(shard))
                return second.held if handed else "standing by" in caplog.text

            together([first, second], has_settled)
            assert (first.held, second.held) == (kept, handed)
            assert not any(isinstance(move, Revoked) and move.lost for move in first.moves)


def test_shards_are_handed_over_between_slow_members_and_each_event_is_read_once(new_topic):
    topic, saved = new_topic(4), {}
    topic.produce((n % 4, event(n)) for n in range(40))
    with member(topic, saved, shard_by="n") as first:
        first.until()
        assert first.moves == [Assigned(shard, 4) for shard in "0123"]
        with member(topic, saved, shard_by="n") as second:
            topic.produce((n % 4, event(n)) for n in range(40, 80))
            together([second, first], lambda: len(second.held) == 2, work_seconds=0.4)
            moves = sorted(first.moves[4:], key=lambda move: move.shard)  # shards take turns, so either may be first
            assert moves == [Revoked("2", lost=False), Revoked("3", lost=False)]
            topic.produce((n % 4, event(n)) for n in range(80, 120))
            first.until()
            second.until()
            for shard in "0123":
                assert first.by_shard[shard] + second.by_shard[shard] == list(range(int(shard), 120, 4))
            saved.update({shard: second.position(shard) for shard in second.held})
        assert first.until(lambda: len(first.held) == 4) + first.until() == []


def test_a_member_that_leaves_takes_its_lock_file_along(new_topic, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with member(new_topic(1), {}).start():
        assert len(list(tmp_path.glob("*.seat"))) == 1
    wait_for(lambda: not list(tmp_path.glob("*.seat")))


def test_a_member_that_stops_reading_makes_way(new_topic, monkeypatch):
    monkeypatch.setattr(kafka_group, "STUCK_SECONDS", 3)
    topic = new_topic(1)
    with member(topic, {}).start() as stuck, member(topic, {}) as second:
        second.start()
        assert stuck.step() == Revoked(ALL, lost=True)


def test_a_member_that_is_dropped_from_its_group_loses_its_shard_and_comes_back(new_topic):
    topic = new_topic(1)
    with member(topic, {}).start() as dropped:
        topic.evict(topic.name)
        dropped.until(lambda: len(dropped.moves) == 3)
        assert dropped.moves == [Assigned(ALL), Revoked(ALL, lost=True), Assigned(ALL)]


def report_moves(url, name, reports):
    kafka_group.SESSION_SECONDS = SHORTEST_SESSION
    with Reading(url, name=name) as reading:
        while True:
            if not isinstance(read := reading.step(), Idle):
                reports.send(read if isinstance(read, Assigned | Revoked) else "events")


def test_a_member_that_is_frozen_and_thawed_reads_no_more_and_stands_by(new_topic):
    topic, processes = new_topic(1), multiprocessing.get_context("spawn")
    reports, sending = processes.Pipe()
    frozen = processes.Process(target=report_moves, args=(topic.url, topic.name, sending), daemon=True)
    frozen.start()
    try:
        assert reports.recv() == Assigned(ALL)
        os.kill(frozen.pid, signal.SIGSTOP)
        topic.produce([(0, event(0))])
        with member(topic, {}) as successor:
            assert successor.take(1) == [0]
            os.kill(frozen.pid, signal.SIGCONT)
            assert reports.recv() == Revoked(ALL, lost=True)
            together([successor], lambda: len(topic.members(topic.name)) == 2)
            assert (successor.until(), successor.moves, reports.poll()) == ([], [Assigned(ALL)], False)
        assert reports.recv() == Assigned(ALL)
    finally:
        frozen.kill()
        frozen.join()


def test_monitors_of_one_name_on_different_topics_each_read_their_own(new_topic):
    ours, theirs = new_topic(1), new_topic(2)
    ours.produce([(0, event(0))])
    theirs.produce((n, event(n + 1)) for n in range(2))
    with member(ours, {}).start() as first, Reading(theirs.url, name=ours.name, shard_by="n") as second:
        together([first, second], lambda: len(second.numbers) == 2)
        assert (first.numbers, sorted(second.numbers), first.moves) == ([0], [1, 2], [Assigned(ALL)])


def test_a_monitor_with_the_state_of_one_on_other_topics_stands_by_and_then_says_so(new_topic, monkeypatch, caplog):
    ours, theirs, state = new_topic(1), new_topic(1), "redis://localhost/0"  # a reader only compares it
    with member(ours, {}, state=state).start() as first, Reading(theirs.url, name=ours.name, state=state) as second:
        together([first, second], lambda: "standing by" in caplog.text)
        assert (first.moves, second.moves) == ([Assigned(ALL)], [])
        monkeypatch.setattr(kafka_group, "CLASH_SECONDS", 0)
        with pytest.raises(InputError, match="Give each a `name` of its own"):
            second.step()


def test_a_member_that_turns_sharding_on_stands_by_until_the_old_one_has_gone(new_topic, caplog):
    topic = new_topic(2)
    with member(topic, {}).start() as old, member(topic, {}, shard_by="n") as new:
        together([old, new], lambda: "standing by" in caplog.text)
        assert (old.moves, new.moves) == ([Assigned(ALL)], [])
        old.reader.close()
        new.until()
        assert new.held == {"0", "1"}
