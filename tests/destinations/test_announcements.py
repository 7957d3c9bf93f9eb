"""Every kind of destination links to the incident's page, and says when behaviour was adopted."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.monitor import current_verdict
from tests.destinations.sending import Process
from tests.destinations.stand_ins import Grafana, PagerDuty, Slack
from tests.servers import Receiver
from tests.streams import one_watch, part, series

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
