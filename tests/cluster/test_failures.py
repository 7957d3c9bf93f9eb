"""Brokers that stop or die under a running monitor."""

import time

import pytest

from streamdetect.sources import ALL, Idle
from tests.destinations.test_kafka import statuses
from tests.servers import Topic, wait_for
from tests.service.payments import PAYMENTS, Payments, outline, unbroken
from tests.service.running import Running
from tests.service.soak import assert_same_learning, saved_monitor
from tests.sources.reading import Reading, event


def leaders(topic):
    with topic.admin() as admin:
        [described] = admin.describe_topics([topic.name])
    return {each["partition_index"]: each["leader_id"] for each in described["partitions"]}


@pytest.mark.timeout(600)  # includes the start of the cluster
def test_a_rolling_restart_and_a_killed_leader_lose_and_repeat_nothing(cluster, tmp_path, redis, receiver):
    topic, incidents, stream = Topic(cluster.address, None, 1), Topic(cluster.address, None, 1), Payments()
    settings = PAYMENTS | {"name": topic.name, "source": topic.url, "state": redis.url, "checkpoint_every": "1s"}
    settings["lateness"] = "5m"  # event time moves on while the topic is quiet, as it is while a broker starts
    settings["destinations"] = [{"webhook": receiver.url}, {"kafka": incidents.url}]

    def produce(count, card):
        topic.produce((0, each) for each in stream.more(count, {count - 100: card}))

    produce(10_000, "c9")
    with Running(tmp_path, settings) as run:
        run.reach(10_000)
        # Each broker goes in turn, so the partitions' leaders and the group's coordinator all move.
        for broker in cluster.brokers:
            produce(1500, f"c1{broker.number}")
            broker.stop()
            produce(1500, f"c2{broker.number}")
            run.reach(len(stream.events))
            cluster.heal()
        produce(1500, "c30")
        cluster.brokers[leaders(topic)[0]].kill()
        produce(1500, "c31")
        topic.produce((0, each) for each in stream.more(4000))
        run.reach(len(stream.events))
        assert run.metric("own_alerts_firing", problem="retention_gap") == 0
        assert run.stop() == 0
    monitor, expected = unbroken(settings, stream.events[:10_000], stream.events[10_000:])
    assert len(expected) >= 9
    assert outline(receiver.bodies) == outline(expected.values())
    last = {incident: found[-1] for (incident, _), found in statuses(incidents).items()}
    assert last == {body["id"]: body["status"] for body in receiver.bodies}
    assert_same_learning(saved_monitor(settings), monitor, stream.more(500))


def test_a_partition_with_no_leader_is_waited_for_and_holds_up_no_other_shard(cluster):
    topic = Topic(cluster.address, None, 2, assignments={0: [0], 1: [1]})
    topic.produce([(0, event(0)), (1, event(1))])
    with Reading(topic.url, name=f"{topic.name}-running") as running:
        assert running.until() == [0, 1]
        cluster.brokers[1].stop()
        wait_for(lambda: leaders(topic)[1] == -1)
        running.until(running.reader.is_partly_away)
        topic.produce([(0, event(2))])
        with (
            Reading(topic.url, history=time.time(), name=f"{topic.name}-starting") as starting,
            Reading(topic.url, name=f"{topic.name}-sharded", shard_by="n") as sharded,
        ):
            assert sharded.take(2) == [0, 2]
            for each in (running, starting, sharded):
                assert each.until(Idle.UNREACHABLE) + each.until(Idle.UNREACHABLE) == []
                assert each.reader.is_partly_away()
                assert not {ALL, "1"} & {*each.reader.quiet_shards()}
            cluster.heal()
            assert (running.until(), starting.until(), sharded.take(1)) == ([2], [0, 1, 2], [1])
            for each in (running, starting, sharded):
                assert (each.gaps, each.reader.is_partly_away()) == ([], False)
