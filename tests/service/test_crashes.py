from functools import partial

from tests.servers import wait_for
from tests.service.payments import append, keyed, latest
from tests.service.soak import soak


def test_kills_change_nothing_with_a_file_and_a_directory(tmp_path, receiver):
    path = tmp_path / "payments.jsonl"
    soak(tmp_path, {"source": str(path), "state": str(tmp_path / "state")}, partial(append, path), receiver, 5, seed=1)


def test_kills_change_nothing_with_a_redis_stream_and_alertmanager(tmp_path, redis, receiver, alertmanager):
    settings = {"source": f"{redis.url}/in", "state": redis.url, "destinations": [{"alertmanager": alertmanager.url}]}
    soak(tmp_path, settings, partial(redis.add, "in"), receiver, 4, seed=2)
    wait_for(
        lambda: {alert["labels"]["incident_group"] for alert in alertmanager.notified()} == set(latest(receiver.bodies))
    )


def test_kills_change_nothing_with_very_uneven_partitions(tmp_path, new_topic, redis, receiver):
    topic = new_topic(5)
    settings = {"name": topic.name, "source": {"brokers": topic.broker, "topics": topic.name}, "state": redis.url}
    soak(tmp_path, settings, lambda events: topic.produce(keyed(events)), receiver, 4, seed=3)
