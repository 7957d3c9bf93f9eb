import time
from datetime import datetime

import pytest

from streamdetect.config import Destination
from streamdetect.destinations.alertmanager import HOLD_SECONDS, REPEAT_RESOLVED_SECONDS, Alertmanager
from streamdetect.destinations.sender import Notice
from tests.destinations.incidents import incident, opened, resolved
from tests.destinations.sending import Process
from tests.servers import wait_for


class Clock:
    def __init__(self, ago=0):
        self.now = time.time() - ago

    def __call__(self):
        return self.now


def test_an_old_incident_that_resolved_at_once_still_notifies(alertmanager):
    with Process({"alertmanager": alertmanager.url}) as process:
        process.deliver(opened("a1") + resolved("a1", runbook="wiki/amount"))
    [alert] = wait_for(alertmanager.notified)
    assert alert["labels"] == {
        "alertname": "amount",
        "monitor": "payments",
        "severity": "warning",
        "incident": "a1",
        "incident_group": "a1",
        "card": "c17",
    }
    assert alert["annotations"]["summary"] == "card c17 spent 4,900"
    assert alertmanager.active()[0]["annotations"]["runbook_url"] == "wiki/amount"


def test_any_field_name_makes_a_label_that_alertmanager_takes(alertmanager):
    fields = ["host.name", "host_name", "severity", "2nd", "__name__", "größe"]
    entity = {field: f"{field}\n" for field in fields}
    Alertmanager(alertmanager.url + "/", Destination("alertmanager")).send([Notice(incident(entity=entity))])
    [alert] = alertmanager.active()
    assert alert["labels"]["severity"] == "warning"
    assert {f"{field}\\n" for field in fields} < set(alert["labels"].values())


def test_a_long_incident_stays_one_alert_and_ends_though_its_severity_was_edited(alertmanager):
    clock = Clock(ago=HOLD_SECONDS + 60)
    sender = Alertmanager(alertmanager.url, Destination("alertmanager"), clock)
    [receipt] = sender.send([Notice(incident())])
    clock.now = time.time()
    sender.send([Notice(incident(), receipt)])
    wait_for(alertmanager.notified)
    sender.send([Notice(incident(score=20.0, severity="critical"), receipt)])
    assert [alert["annotations"]["score"] for alert in alertmanager.active()] == ["20.0"]
    sender.send([Notice(incident(status="resolved", severity="critical"), receipt)])
    [alert] = wait_for(lambda: alertmanager.notified("resolved"))
    assert alert["labels"]["incident"] == "a1"


def test_firing_alerts_are_repeated_across_restarts_of_either_side(alertmanager, monkeypatch):
    monkeypatch.setattr(Alertmanager, "repeat_seconds", 0.1)
    with Process({"alertmanager": alertmanager.url}) as first:
        first.deliver(opened("a1"))
    [before] = alertmanager.active()
    alertmanager.stop()
    with Process({"alertmanager": alertmanager.url}, after=first) as second:
        second.wait_for(lambda: second.route.error)
        alertmanager.start()
        [after] = second.wait_for(alertmanager.active)
    assert (after["labels"], after["startsAt"]) == (before["labels"], before["startsAt"])


def test_a_resolve_is_held_from_delivery_and_repeated_unchanged_for_a_while(receiver):
    clock = Clock()
    sender = Alertmanager(receiver.url, Destination("alertmanager"), clock)
    [receipt] = sender.send([Notice(incident(status="resolved"))])
    clock.now = ends = clock.now + HOLD_SECONDS
    clock.now += REPEAT_RESOLVED_SECONDS - 1
    assert sender.needs_repeating(receipt)
    sender.send([Notice(incident(status="resolved"), receipt)])
    sent = [datetime.fromisoformat(alert["endsAt"]).timestamp() for [alert] in receiver.bodies]
    assert sent == pytest.approx([ends, ends], abs=1e-3)
    clock.now += 2
    assert not sender.needs_repeating(receipt)


def test_an_alert_that_has_ended_is_forgotten(receiver, monkeypatch):
    monkeypatch.setattr(Alertmanager, "repeat_seconds", 0.1)
    with Process({"alertmanager": receiver.url}) as process:
        process.deliver(opened("finished") + resolved("finished"))
        assert "finished" in process.outbox.save().queues[0].states
        monkeypatch.setattr("streamdetect.destinations.alertmanager.REPEAT_RESOLVED_SECONDS", -HOLD_SECONDS)
        process.wait_for(lambda: "finished" not in process.outbox.save().queues[0].states)


def test_a_refused_batch_costs_only_the_alert_at_fault(receiver):
    receiver.answers = [400, 200, 400]
    with Process({"alertmanager": receiver.url}) as process:
        process.deliver(opened(*"abc"))
    assert [alert["labels"]["incident"] for [alert] in receiver.bodies] == ["a", "c"]
    assert process.route.lost == 1
