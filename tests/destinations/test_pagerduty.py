import pytest

from streamdetect.destinations.pagerduty import PagerDuty
from streamdetect.monitor import Evidence
from tests.destinations.incidents import opened, resolved, updated
from tests.destinations.sending import Process


@pytest.fixture(autouse=True)
def no_pause(monkeypatch, request):
    if "rate" not in request.node.name:
        monkeypatch.setattr(PagerDuty, "pause_seconds", 0.001)


def test_an_incident_is_one_alert_from_trigger_to_resolve(pagerduty):
    with Process(pagerduty.destination) as process:
        process.deliver(opened("a1", runbook="https://wiki.example/amount"))
        process.deliver(updated("a1"))
        process.deliver(resolved("a1"))
    [alert] = pagerduty.alerts
    assert (alert["key"], alert["status"], alert["severity"]) == ("a1", "resolved", "warning")
    assert alert["summary"] == "card c17 spent 4,900 [payments/amount]"
    assert alert["source"] == "card c17"
    assert alert["custom_details"]["evidence"]["method"] == "baseline"
    assert pagerduty.events[0]["links"] == [{"href": "https://wiki.example/amount", "text": "Runbook"}]


def test_sends_keep_to_the_rate_limit(pagerduty):
    pagerduty.rate = (2, 1)  # 120 a minute, judged on a span that a test can afford
    with Process(pagerduty.destination) as process:
        process.deliver(opened(*"abc"))
    assert (len(pagerduty.alerts), pagerduty.faults) == (3, [])


def test_an_incident_of_any_size_is_taken(pagerduty):
    huge = "é\n" * 400_000
    evidence = Evidence("baseline", 1.0, 1.0, [], [{"note": huge}])
    with Process(pagerduty.destination) as process:
        process.deliver(opened("a", summary=huge, entity={"card": huge}, evidence=evidence, runbook="ask Ops"))
        process.deliver(opened("b", entity={}))
    assert pagerduty.paged() == [("a", "triggered"), ("b", "triggered")]
    assert pagerduty.alerts[0]["summary"].isprintable()


def test_a_wrong_key_is_a_400_that_loses_no_page(pagerduty, caplog):
    with Process({"pagerduty": {"key": "f" * 32, "url": pagerduty.url}}) as first:
        first.put(opened("a") + resolved("a") + opened("b"))
        first.wait_for(lambda: first.route.failures > 8)
    assert "its key is not valid" in caplog.text
    with Process(pagerduty.destination, after=first) as second:
        second.deliver()
    assert pagerduty.paged() == [("a", "resolved"), ("b", "triggered")]


def test_lost_answers_page_nobody_twice(pagerduty):
    with Process(pagerduty.destination) as process:
        pagerduty.lost_answers = 5
        process.deliver(opened("a", "b") + resolved("a", "b"))
    assert pagerduty.paged() == [("a", "resolved"), ("b", "resolved")]


def test_an_update_does_not_page_again_what_a_person_resolved(pagerduty):
    with Process(pagerduty.destination) as first:
        first.deliver(opened("a"))
    pagerduty.alerts[0]["status"] = "resolved"
    with Process(pagerduty.destination, after=first) as second:
        second.deliver(updated("a"))
        second.deliver(resolved("a"))
    assert pagerduty.paged() == [("a", "resolved")]
