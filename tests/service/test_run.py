import json
import signal
import subprocess
import time

import numpy as np

from tests.servers import Broker, Prometheus, Topic, get, program
from tests.service.payments import AMOUNT, PAYMENTS, START, Payments, append, keyed, latest, lines
from tests.service.running import COMMAND, Running

STOLEN = {12_000: "c3", 15_000: "c50", 18_000: "c7"}


def payments():
    return Payments().more(20_000, STOLEN, burst=16_000)


def scanned(run, events):
    """The incidents that `scan` finds with the same config."""
    source, found = run.config.with_name("events.jsonl"), run.config.with_name("scan.jsonl")
    source.write_bytes(lines(events))
    subprocess.run([*COMMAND, "scan", source, "-c", run.config, "--incidents", found], check=True, capture_output=True)
    return [json.loads(line) for line in found.read_text().splitlines()]


def test_a_topic_becomes_the_incidents_of_scan_in_alertmanager_and_prometheus(
    tmp_path, new_topic, alertmanager, receiver
):
    topic, events = new_topic(5), payments()
    destinations = [{"alertmanager": alertmanager.url}, {"webhook": receiver.url, "match": {"severity": "critical"}}]
    run = Running(tmp_path, PAYMENTS | {"name": topic.name, "source": topic.url, "destinations": destinations})
    expected = scanned(run, events)
    assert {*STOLEN.values(), "s4"} <= {name for incident in expected for name in incident["entity"].values()}

    with run:
        run.reach(0)
        assert run.stop() == 0
    topic.produce(keyed(events))
    with run, Prometheus(tmp_path / "prometheus", run.address) as prometheus:
        run.until(lambda: prometheus.value("streamdetect_events_total") == len(events))
        run.until(lambda: run.metric("deliveries_pending") == 0)
        run.until(lambda: len(alertmanager.notified()) >= len(expected))
        ids = {incident["id"] for incident in expected}
        assert {alert["labels"]["incident"] for alert in alertmanager.notified()} == ids
        assert {alert["labels"]["incident"] for alert in alertmanager.active()} == ids
        assert {body["id"] for body in receiver.bodies} == {each["id"] for each in expected if each["watch"] == "burst"}

        assert prometheus.value("sum(streamdetect_incidents_opened_total)") == len(expected)
        assert prometheus.value('sum(streamdetect_watch_events_total{watch="burst"})') == len(events)
        assert prometheus.value('sum(streamdetect_watch_events_total{outcome="late"})') == 0
        assert prometheus.value("streamdetect_source_lag_events") == 0
        exposed = get(f"http://{run.address}/metrics").data
        subprocess.run([program("promtool"), "check", "metrics"], input=exposed, check=True)
        assert b"127.0.0.1" not in exposed
        assert run.status("/healthz") == run.status("/ready") == 200
        assert run.stop() == 0


def test_standard_input_ends_with_everything_delivered(tmp_path, receiver):
    receiver.answers = [503] * 3
    events = payments()
    with Running(tmp_path, PAYMENTS | {"source": "-", "destinations": ["stdout", {"webhook": receiver.url}]}) as run:
        run.process.communicate(lines(events))
        assert run.process.returncode == 0
    assert latest(receiver.bodies) == latest(run.printed)
    assert {each["id"]: each["status"] for each in run.printed} == {
        each["id"]: each["status"] for each in scanned(run, events)
    }


def test_an_input_whose_changes_were_refused_does_not_end_as_a_success(tmp_path, receiver):
    receiver.status = 400
    with Running(tmp_path, PAYMENTS | {"source": "-", "destinations": [{"webhook": receiver.url}]}) as run:
        run.process.communicate(b"{broken\n")
        assert run.process.returncode == 1
    assert "never delivered: 1 for webhook-1" in run.log


def test_with_no_state_scores_that_were_never_written_fail_the_run(tmp_path, dead_address):
    settings = PAYMENTS | {"source": "-", "state": "none", "id": "card", "scores": f"redis://{dead_address}/0/scores"}
    with Running(tmp_path, settings) as run:
        run.process.stdin.write(lines(payments()[:3]))
        run.process.stdin.flush()
        run.until(lambda: run.metric("scores_pending") == 3)
        assert run.stop() == 1
    assert "never delivered: 3 for `scores`" in run.log


def test_a_followed_file_is_watched_until_ctrl_c_and_with_no_state_undelivered_changes_fail_the_run(
    tmp_path, dead_address
):
    path, events = tmp_path / "payments.jsonl", payments()[:12_001]
    path.write_bytes(lines(events[:-1]))
    destinations = ["stdout", {"webhook": f"http://{dead_address}/hunter2"}]
    with Running(tmp_path, PAYMENTS | {"source": str(path), "state": "none", "destinations": destinations}) as run:
        run.until(lambda: run.metric("events_total") == 12_000)
        append(path, events[-1:])
        run.until(lambda: {"card": "c3"} in [incident["entity"] for incident in run.printed])
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait() == 1
    assert "never delivered" in run.log
    assert "hunter2" not in run.log
    assert not run.state.exists()


def test_bad_messages_are_counted_and_raise_an_alert_that_resolves(tmp_path, new_topic):
    topic, good = new_topic(2), payments()[:2000]
    bad = [b"{broken", b"[1]", b'{"card": "\xff"}', b"", b" ", None, b'{"card":' + b"[" * 20_000 + b"]" * 20_000 + b"}"]
    topic.produce([(0, good[0]), *[(0, value) for value in bad * 10], (0, good[1])])
    watches = {"amount": AMOUNT, "typo": {"fields": ["amuont"]}}
    with Running(tmp_path, PAYMENTS | {"name": topic.name, "source": topic.url, "watches": watches}) as run:
        [alert] = run.until(lambda: run.printed)
        assert "rejected 60 of its last 62 events" in alert["summary"]
        reasons = {"broken_json": 10, "not_an_object": 10, "invalid_utf8": 10, "empty": 20, "too_deep": 10}
        run.until(lambda: run.metric("own_alerts_firing", problem="rejected_events") == 1)
        assert {reason: run.metric("events_rejected_total", reason=reason) for reason in reasons} == reasons
        assert run.metric("watch_events_total", watch="amount", outcome="warming_up") == 2
        assert "rejected so far" in run.log

        topic.produce((1, event) for event in good[2:])
        run.until(lambda: (alert["id"], "resolved") in [(each["id"], each["status"]) for each in run.printed])
        run.until(lambda: {"problem": "absent_field", "field": "amuont"} in [each["entity"] for each in run.printed])


def test_an_outage_is_not_silence_but_the_last_window_of_a_quiet_topic_closes(tmp_path):
    random = np.random.default_rng(0)
    # The mean of a window is known only when it closes, and no event follows the last one.
    events = [{"ts": START + n / 5, "load": random.normal(1000 if n >= 9995 else 50, 2)} for n in range(10_000)]
    watches = {"load": {"window": "1s", "fields": ["mean(load)"]}}
    with Broker(tmp_path / "broker") as broker:
        topic = Topic(broker.address, "load", 2)
        topic.produce((n % 2, event) for n, event in enumerate(events))
        settings = {"name": "hosts", "time": "ts", "lateness": "1s", "source": topic.url, "watches": watches}
        with Running(tmp_path, settings) as run:
            run.until(lambda: any(each["evidence"]["fields"][0]["observed"] > 900 for each in run.printed))

            broker.stop()
            run.until(lambda: run.status("/ready") == 503)
            stopped_at = run.metric("event_timestamp_seconds")
            assert run.status("/healthz") == 200
            assert run.metric("source_up") == 0
            outage_ends = time.monotonic() + 4
            run.until(lambda: run.metric("event_timestamp_seconds") != stopped_at or time.monotonic() > outage_ends)
            assert run.metric("event_timestamp_seconds") == stopped_at
            broker.start()
            run.until(lambda: (run.metric("event_timestamp_seconds") or 0) > stopped_at)
            assert run.status("/ready") == 200


def test_a_port_in_use_is_a_clear_error(tmp_path, receiver):
    address = receiver.url.split("/")[2]
    with Running(tmp_path, PAYMENTS | {"source": "-", "listen": address}) as run:
        assert run.process.wait() == 1
    assert f"cannot listen on {address}: Address already in use" in run.log
    assert "`listen`" in run.log
