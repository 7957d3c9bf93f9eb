import json
import logging
import socket
import time
from email.utils import formatdate

import msgspec
import pytest
import urllib3

from streamdetect.destinations.sender import Notice, SendError
from streamdetect.destinations.stdout import StandardOutput
from streamdetect.destinations.webhook import Webhook, check
from tests.destinations.incidents import incident, opened, resolved, updated
from tests.destinations.sending import Process
from tests.servers import HOST, wait_for


def ids(receiver):
    return [body["id"] for body in receiver.bodies]


def test_a_webhook_gets_the_incident_with_its_headers_and_login(receiver):
    with Process({"webhook": receiver.url.replace("//", "//me:p%40ss@"), "headers": {"X-Key": "k"}}) as process:
        process.deliver(opened("a1"))
    assert receiver.bodies == [msgspec.to_builtins(incident())]
    assert receiver.headers[0]["X-Key"] == "k"
    assert receiver.headers[0]["Authorization"] == "Basic bWU6cEBzcw=="
    assert receiver.headers[0]["Content-Type"] == "application/json"


def test_failures_are_retried_and_only_a_refusal_is_given_up(receiver):
    receiver.answers = [500, 302, 200, 400, 503]
    with Process({"webhook": receiver.url}) as process:
        process.deliver(opened(*"abcd"))
    assert ids(receiver) == ["a", "c", "d"]
    assert process.route.outcomes == {"delivered": 3, "refused": 1, "dropped": 0, "folded": 0, "withheld": 0}


@pytest.mark.parametrize("status", [401, 403, 404, 410, 503])
def test_an_outage_folds_updates_and_loses_no_page(receiver, status):
    receiver.status = status
    with Process({"webhook": receiver.url}) as process:
        process.put(opened(*"abc"))
        process.wait_for(lambda: process.route.failures > 12)
        for anomalies in range(2, 50):
            process.put(updated(*"abc", anomalies=anomalies))
        process.put(resolved(*"abc", anomalies=50))
        assert process.worker.pending == 6
        receiver.status = 200
        process.deliver()
    for name in "abc":
        assert [body["status"] for body in receiver.bodies if body["id"] == name] == ["firing", "resolved"]
    assert process.route.error is None


def test_an_incident_that_always_fails_blocks_no_other_and_is_not_given_up(receiver, monkeypatch):
    send, poisoned = Webhook.send, {"a"}

    def choke(sender, notices):
        if notices[0].incident.id in poisoned:
            raise KeyError("a fault that nobody foresaw")
        send(sender, notices)

    monkeypatch.setattr(Webhook, "send", choke)
    with Process({"webhook": receiver.url}) as process:
        process.put(opened("a", "b") + resolved("a", "b"))
        process.wait_for(lambda: ids(receiver) == ["b", "b"])
        poisoned.clear()
        process.deliver()
    assert [(body["id"], body["status"]) for body in receiver.bodies[2:]] == [("a", "firing"), ("a", "resolved")]


@pytest.mark.parametrize("returned", [True, [], [{}, {}], [{"response": object()}], [{1: 2}], [{"id": 2**70}]])
def test_receipts_that_cannot_be_stored_are_reported_and_stop_nothing(receiver, monkeypatch, caplog, returned):
    send = Webhook.send
    monkeypatch.setattr(Webhook, "send", lambda sender, notices: send(sender, notices) or returned)
    with Process({"webhook": receiver.url}) as process:
        process.deliver(opened("a", "b"))
    assert ids(receiver) == ["a", "b"]
    assert "webhook-1: `send` must return None" in caplog.text


def test_nothing_is_sent_until_retry_after_has_passed(receiver):
    now, receiver.answers = [0.0], [429]
    with Process({"webhook": receiver.url}, {"webhook": receiver.url + "2"}, clock=lambda: now[0]) as process:
        process.put(opened("a"))
        process.wait_for(lambda: receiver.bodies and any(each.route.failures for each in process.dispatcher.workers))
        now[0] = 6.9
        process.put(opened("b"))
        process.wait_for(lambda: len(receiver.bodies) >= 2)
        assert (ids(receiver), receiver.attempts) == (["a", "b"], 3)
        now[0] = 7.1
        process.deliver()
    assert ids(receiver) == ["a", "b", "a", "b"]


@pytest.mark.parametrize(("header", "wait"), [("7", 7), ("soon", 0), ("-1", 0), (None, 3600)])
def test_retry_after_is_seconds_or_a_date(header, wait):
    headers = {"Retry-After": header or formatdate(time.time() + wait, usegmt=True)}
    with pytest.raises(SendError) as raised:
        check(urllib3.HTTPResponse(status=429, headers=headers))
    assert raised.value.retry_after == pytest.approx(wait, rel=0.1)


def test_plain_http_to_a_tls_port_is_a_wrong_url_and_not_a_refusal():
    with pytest.raises(SendError, match="https://") as raised:
        check(urllib3.HTTPResponse(b"Client sent an HTTP request to an HTTPS server.", status=400))
    assert raised.type is SendError


def test_a_dead_or_silent_destination_holds_up_no_other(receiver, dead_address):
    with socket.create_server((HOST, 0)) as silent:
        urls = [f"http://{dead_address}/", f"http://{HOST}:{silent.getsockname()[1]}/", receiver.url]
        with Process({"webhook": urls}) as process:
            process.put(opened(*"abc"))
            wait_for(lambda: [each.pending for each in process.dispatcher.workers] == [3, 3, 0])
            assert process.dispatcher.workers[1].route.failures == 0
    assert ids(receiver) == ["a", "b", "c"]


def test_match_needs_every_key_to_hold(receiver):
    match = {"severity": ["critical", "error"], "watch": "amount"}
    with Process({"webhook": receiver.url, "match": match}) as process:
        process.deliver(opened("a") + opened("b", severity="error") + opened("c", severity="critical", watch="items"))
    assert ids(receiver) == ["b"]


def test_shards_share_a_destination_and_a_closed_one_stops(receiver):
    receiver.status = 503
    with Process({"webhook": receiver.url}) as process:
        other = process.dispatcher.open("1", None, [])
        other.put(opened("gone"))
        assert other.take_delta()
        other.confirm()
        process.put(opened("kept"))
        other.close()
        failures = process.route.failures
        process.wait_for(lambda: process.route.failures > failures + 1)
        receiver.status = 200
        process.deliver()
    assert ids(receiver) == ["kept"]


@pytest.mark.parametrize("trouble", ["down", "answers 500", "not TLS", "works"])
def test_secrets_stay_out_of_logs_and_state(trouble, pagerduty, slack, grafana, receiver, dead_address, caplog):
    caplog.set_level(logging.DEBUG)
    if trouble == "answers 500":
        receiver.status = pagerduty.outage = slack.outage = grafana.outage = 500
    url = {"down": f"http://{dead_address}", "not TLS": receiver.url.replace("http:", "https:")}.get(trouble)
    url = (url or receiver.url).replace("//", "//me:hunter2@") + "/hunter2"
    destinations = [{kind: url, "headers": {"X-Key": "hunter2"}} for kind in ("webhook", "alertmanager")]
    with Process(*destinations, pagerduty.destination, slack.destination, grafana.destination) as process:
        process.put(opened("a"))
        process.wait_for(lambda: all(each.route.failures or not each.pending for each in process.dispatcher.workers))
        process.write_journal()
        shown = [
            caplog.text,
            process.journal,
            process.outbox.save(),
            [vars(each.route) for each in process.dispatcher.workers],
        ]
    assert "hunter2" not in repr(shown)
    assert HOST not in repr(shown)


def test_standard_output_is_the_default_and_keeps_any_text_on_one_harmless_line(capfd):
    entity = {"card": "a\nb\x1b[2J\x9b\u2028é\U000e0001"}
    with Process() as process:
        process.deliver(opened("a", entity=entity) + resolved("a", entity=entity) + opened("b", entity=entity))
    lines = capfd.readouterr().out.splitlines()
    assert [(each["id"], each["entity"]) for each in map(json.loads, lines)] == [(name, entity) for name in "aab"]
    assert all(line.isprintable() for line in lines)


def test_a_full_disk_tears_no_line_of_standard_output(monkeypatch):
    written, room = bytearray(), [50]

    def write(_, text):
        if len(written) == room[0]:
            raise OSError(28, "No space left on device")
        written.extend(part := text[: room[0] - len(written)])
        return len(part)

    monkeypatch.setattr("streamdetect.destinations.stdout.os", type("Disk", (), {"write": write}))
    output = StandardOutput(1)
    with pytest.raises(SendError) as raised:
        output.send([Notice(incident())])
    assert raised.type is SendError
    room[0] = 10_000
    output.send([Notice(incident())])
    assert [json.loads(line)["id"] for line in written.splitlines()] == ["a1", "a1"]
