"""Every kind of destination links to the incident's page, says when behaviour was adopted, and nests a group."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml

from streamdetect import Monitor
from streamdetect.monitor import current_verdict
from tests.destinations.sending import Process
from tests.destinations.stand_ins import Grafana, PagerDuty, Slack
from tests.monitor.incidents.test_grouping import at, config, fleet, outage
from tests.servers import Alertmanager, Receiver, wait_for
from tests.streams import one_watch, part, series

SHIPPED_ROUTE = Path(__file__).parents[2] / "deploy" / "compose" / "alertmanager.yml"
PAGE = "https://monitor.example/payments"
HOSTS, DAY = 200, 144 * 200


def shifted(hosts):
    """Five days in which these hosts move for good after the second."""
    host = np.arange(5 * DAY) % HOSTS
    values = np.random.default_rng(0).normal(100, 5, len(host))
    values[2 * DAY :] += 300 * (host[2 * DAY :] < hosts)
    return series(values, 86_400 / DAY, host=host)


@pytest.mark.parametrize("hosts", [1, 30], ids=["alone", "storm"])
def test_every_resolve_tells_of_an_adoption(hosts):
    events, monitor = shifted(hosts), Monitor.from_config(one_watch(budget="1/50w", by=["host"]))
    changes = monitor.process(part(events, slice(4 * DAY))).changes
    (incident,) = [each for each in monitor.incidents() if not each.storm]
    with ExitStack() as stack:
        pager, slack, grafana, hook, alerts = (
            stack.enter_context(kind()) for kind in (PagerDuty, Slack, Grafana, Receiver, Receiver)
        )
        destinations = [pager.destination, slack.destination, grafana.destination]
        destinations += [{"webhook": hook.url}, {"alertmanager": alerts.url}]
        stack.enter_context(Process(*destinations, page=PAGE)).deliver(changes)
        assert pager.faults == slack.faults == grafana.faults == []
        assert pager.paged() == [(incident.id, "resolved")]
        lasts = (pager.events[-1], slack.shown[-1], grafana.annotations, hook.bodies[-1], alerts.bodies[-1])
    for last in map(json.dumps, lasts):
        assert "now taken for normal" in last
        assert "adopted" in last
    for last in map(json.dumps, (lasts[0], slack.controls, *lasts[2:])):
        assert f"{PAGE}/incidents/{incident.id}" in last

    assert current_verdict(incident) == "adopted"
    monitor.undo(incident.id)
    assert "taken for normal" not in monitor.incident(incident.id).summary
    assert monitor.process(part(events, slice(4 * DAY, None))).anomalous.sum() == 144 * hosts


def test_an_outage_is_one_page_with_its_members_at_every_pager(tmp_path):
    events, monitor = fleet(*outage(3, delay=2), (3, 27, "x", 900)), Monitor.from_config(config())
    opening, growth, end = (
        monitor.process(part(events, rows)).changes
        for rows in (slice(at(1)), slice(at(1), at(14)), slice(at(14), None))
    )
    page, other = (each for each in monitor.incidents() if not each.group)
    with ExitStack() as stack:
        pager, slack, grafana, hook, notified = (
            stack.enter_context(kind()) for kind in (PagerDuty, Slack, Grafana, Receiver, Receiver)
        )
        group_by = yaml.safe_load(SHIPPED_ROUTE.read_text())["route"]["group_by"]
        alertmanager = stack.enter_context(Alertmanager(tmp_path / "alertmanager", notified, group_by))
        destinations = [pager.destination, slack.destination, grafana.destination, {"webhook": hook.url}]
        process = stack.enter_context(Process(*destinations, {"alertmanager": alertmanager.url}))
        process.deliver(opening)
        process.deliver(growth)
        wait_for(lambda: {len(body["alerts"]) for body in notified.bodies} >= {9, 1})
        assert len({body["groupKey"] for body in notified.bodies}) == 2
        assert pager.paged() == [(page.id, "triggered"), (other.id, "triggered")]
        details = [each["payload"]["custom_details"] for each in pager.events if each["dedup_key"] == page.id]
        assert details[-1]["members"]["count"] == 9
        process.deliver(end)
        assert pager.paged() == [(page.id, "resolved"), (other.id, "resolved")]
        assert pager.faults == slack.faults == grafana.faults == []
        assert {body["id"] for body in hook.bodies} == {page.id, other.id}
        assert len(grafana.annotations) == 2
        for shown in (slack.shown, grafana.annotations, notified.bodies):
            assert all(f"{each.watch}: {each.summary}" in json.dumps(shown) for each in page.members.worst)
