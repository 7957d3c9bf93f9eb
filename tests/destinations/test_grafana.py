import pytest

from streamdetect.config import Destination
from streamdetect.destinations.grafana import Grafana
from streamdetect.destinations.sender import Notice, SendError
from tests.destinations import stand_ins
from tests.destinations.incidents import incident, opened, resolved
from tests.destinations.sending import Process, configured

BEGAN = 1_522_540_800_000


def spans(grafana):
    return [(each["time"], each["timeEnd"]) for each in grafana.annotations.values()]


def test_an_annotation_becomes_a_region_across_a_crash(grafana):
    destination = {"grafana": {"url": grafana.url + "/", "token": grafana.token, "dashboard": "pay-1"}}
    with Process(destination) as first:
        first.deliver(opened("a1"))
    assert spans(grafana) == [(BEGAN, BEGAN)]
    with Process(destination, after=first) as second:
        second.deliver(resolved("a1"))
    assert grafana.annotations == {
        1: {
            "time": BEGAN,
            "timeEnd": BEGAN + 600_000,
            "text": "card c17 spent 4,900",
            "tags": ["streamdetect", "monitor:payments", "watch:amount", "severity:warning", "incident:a1"],
            "dashboardUID": "pay-1",
        }
    }


def test_a_lost_answer_draws_nothing_twice(grafana):
    grafana.lost_answers = 2
    with Process(grafana.destination) as process:
        process.deliver(opened("a1") + resolved("a1"))
    assert spans(grafana) == [(BEGAN, BEGAN + 600_000)]


def test_an_annotation_that_someone_deleted_does_not_stall_its_resolve(grafana):
    with Process(grafana.destination) as process:
        process.deliver(opened("a1"))
        grafana.annotations.clear()
        process.deliver(resolved("a1"))
    assert spans(grafana) == [(BEGAN, BEGAN + 600_000)]


def test_an_id_is_not_used_on_another_server(grafana):
    with stand_ins.Grafana() as old, Process(old.destination) as first:
        first.deliver(opened("a1"))
    with Process(grafana.destination) as someone_else:
        someone_else.deliver(opened("theirs"))
    with Process(grafana.destination, after=first) as second:
        second.deliver(resolved("a1"))
    assert [each["tags"][-1] for each in grafana.annotations.values()] == ["incident:theirs", "incident:a1"]


def test_users_text_is_not_html_and_long_names_fit(grafana):
    words = {"summary": "<script>&\n", "watch": "é" * 999, "monitor": "é" * 999, "runbook": "javascript:alert(1)"}
    with Process(grafana.destination) as process:
        process.deliver(opened("a", **words) + opened("b", runbook="https://wiki.example/?a&b"))
    assert [each["text"] for each in grafana.annotations.values()] == [
        "&lt;script&gt;&amp;\\n",
        'card c17 spent 4,900 <a href="https://wiki.example/?a&amp;b">Runbook</a>',
    ]


def test_without_event_time_the_wall_clock_is_used(grafana):
    sender = Grafana(grafana.url, *configured(grafana.destination), iter([100, 160]).__next__)
    [receipt] = sender.send([Notice(incident(opened=None))])
    sender.send([Notice(incident(opened=None, status="resolved"), receipt)])
    assert spans(grafana) == [(100_000, 160_000)]


def test_a_login_page_is_not_taken_for_grafana(grafana):
    grafana.outage = 200
    with pytest.raises(SendError, match="not Grafana's"):
        Grafana(grafana.url, Destination("grafana")).send([Notice(incident())])
