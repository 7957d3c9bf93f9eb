"""Redis, the broker, a destination or room on the disk is away for a while, and nothing is lost."""

import resource

from tests.destinations.stand_ins import Grafana, PagerDuty, Slack
from tests.servers import Broker, Redis, Topic
from tests.service.payments import PAYMENTS, Payments, append, assert_paged_properly, outline, unbroken
from tests.service.running import Running
from tests.service.soak import assert_same_learning, saved_monitor

OFTEN = PAYMENTS | {"checkpoint_every": "200ms"}


def found(run):
    return [each for each in run.printed if each["watch"] != "streamdetect"]


def test_without_redis_a_start_waits_and_a_running_monitor_pages_on_and_says_so(tmp_path):
    path, stream = tmp_path / "payments.jsonl", Payments()
    append(path, history := stream.more(10_000))
    with Redis(tmp_path / "redis", "--requirepass", "hunter2") as redis:
        settings = OFTEN | {"source": str(path), "state": f"redis://:hunter2@{redis.address}/0"}
        redis.stop()
        with Running(tmp_path, settings) as run:
            run.until(lambda: run.metric("shards", status="waiting") == 1 and "waiting for it" in run.log)
            assert (run.status("/healthz"), run.status("/ready"), run.metric("events_total")) == (200, 503, None)
            redis.start()
            run.reach(10_000)

            redis.kill()
            append(path, stream.more(3000, {1000: "c7"}))
            run.until(lambda: [each["status"] for each in found(run)] == ["firing", "resolved"])
            alert = run.alert("failing_saves")
            assert run.status("/ready") == 200
            assert run.metric("checkpoints_total", outcome="failed") >= 4
            redis.start()
            assert run.alert("failing_saves", "resolved")["id"] == alert["id"]
        assert "hunter2" not in run.log + str(run.printed)
        monitor, expected = unbroken(settings, history, stream.events[10_000:])
        assert outline(found(run)) == outline(expected.values())
        assert_same_learning(saved_monitor(settings), monitor, stream.more(500))


def test_on_a_disk_that_takes_no_more_pages_go_out_and_the_last_checkpoint_stays_whole(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")  # the log is full too, and a failed flush at exit gives status 120

    def allow(size):
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def told(problem=None):
        return [body["status"] for body in receiver.bodies if body["entity"].get("problem") == problem]

    path, stream = tmp_path / "payments.jsonl", Payments()
    append(path, history := stream.more(10_000))
    settings = OFTEN | {"source": str(path), "destinations": [{"webhook": receiver.url}]}
    with Running(tmp_path, settings) as run:
        run.reach(10_000)
        allow(100)  # less than one entry of the journal
        append(path, stream.more(3000, {1000: "c7"}))
        run.until(lambda: told() == ["firing", "resolved"] and told("failing_saves") == ["firing"])
        allow(resource.RLIM_INFINITY)
        run.until(lambda: told("failing_saves") == ["firing", "resolved"])

        allow(100)
        append(path, stream.more(1500, {1400: "c8"}))
        run.until(lambda: len(told()) == len(told("failing_saves")) == 3)
        assert run.stop() == 1
        assert told("failing_saves") == ["firing", "resolved"] * 2
    append(path, stream.more(2000))
    with run:
        run.reach(len(stream.events))
        assert run.stop() == 0
    assert "damaged" not in run.log
    monitor, expected = unbroken(settings, history, stream.events[10_000:])
    assert outline(body for body in receiver.bodies if body["watch"] != "streamdetect") == outline(expected.values())
    assert_same_learning(saved_monitor(settings | {"state": run.state}), monitor, stream.more(500))


def test_a_broker_that_was_away_is_read_on_from_where_it_was_left(tmp_path):
    stream = Payments()
    with Broker(tmp_path / "broker") as broker:
        topic = Topic(broker.address, "payments", 1)
        topic.produce((0, event) for event in stream.more(10_000, {9990: "c1"}))
        settings = PAYMENTS | {"source": topic.url}
        with Running(tmp_path, settings) as run:
            run.reach(10_000)
            broker.stop()
            run.until(lambda: run.status("/ready") == 503)
            broker.start()
            topic.produce((0, event) for event in stream.more(3000, {500: "c2"}))
            run.reach(13_000)
    assert outline(run.printed) == outline(
        unbroken(settings, stream.events[:10_000], stream.events[10_000:])[1].values()
    )
    assert_paged_properly(run.printed)


def test_destinations_that_were_away_get_everything_after_a_stop_and_a_kill(tmp_path, receiver):
    path, stream = tmp_path / "payments.jsonl", Payments()
    append(path, stream.more(10_000))
    with PagerDuty() as pagerduty, Slack() as slack, Grafana() as grafana:
        away = [pagerduty, slack, grafana]
        destinations = [{"webhook": receiver.url}, *(each.destination for each in away)]
        run = Running(tmp_path, PAYMENTS | {"source": str(path), "destinations": destinations})
        for each in away:
            each.outage = 503
        with run:
            run.reach(10_000)
            append(path, stream.more(1500, {1400: "c1"}))
            run.until(lambda: receiver.bodies and run.metric("destination_up") == 1)
            assert run.stop() == 0
        assert "to be delivered after the next start" in run.log
        with run:
            append(path, stream.more(3000, {1400: "c2"}))
            run.until(lambda: len(receiver.bodies) == 4)
        for each in away:
            each.outage = None
        with run:
            run.reach(len(stream.events))
    assert sorted(pagerduty.paged()) == sorted((key, "resolved") for key in outline(receiver.bodies))
    assert len(slack.messages) == 4
    assert len(grafana.annotations) == 2
    assert [each.faults for each in away] == [[]] * 3
    assert not any(b"hunter2" in file.read_bytes() for file in run.state.iterdir())
