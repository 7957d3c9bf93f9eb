"""An alert in one Alertmanager instance for each incident."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from streamdetect.destinations.sender import Notice, Receipt
from streamdetect.destinations.webhook import HttpSender
from streamdetect.destinations.wording import detail_lines, verdict_in_words
from streamdetect.monitor import Incident
from streamdetect.text import printable

# An alert that ends within its group's interval, five minutes by default, may notify nobody.
HOLD_SECONDS = 360
REPEAT_RESOLVED_SECONDS = 180


def labels(incident: Incident) -> dict[str, str]:
    """The alert's identity. With the id in it, repeating an old resolution cannot end the entity's next incident."""
    named = {
        "alertname": incident.watch,
        "monitor": incident.monitor,
        "severity": incident.severity,
        "incident": incident.id,
        "incident_group": incident.group or incident.id,  # by which a route makes one notification of a group
    }
    for field, value in incident.entity.items():
        name = re.sub(r"[^A-Za-z0-9_]", "_", field)
        while name in named or not name[:1].isalpha():
            name = f"entity_{name}"
        named[name] = value
    return {name: printable(value) for name, value in named.items()}


def next_receipt(notice: Notice, now: float) -> Receipt:
    """Times are the wall clock's: in event time, a lagging stream's alerts would arrive already resolved.

    The labels of the first send are kept: labels identify an alert, so after `severity` is edited, a resolve with
    new labels would miss it.
    """
    known = notice.receipt or {"labels": labels(notice.incident), "starts": now, "ends": None}
    if notice.incident.status == "firing":
        return known | {"ends": None}
    return known | {"ends": known["ends"] or max(now, known["starts"] + HOLD_SECONDS)}


def message(incident: Incident, alert: Receipt, now: float) -> dict[str, object]:
    annotations = {
        "summary": incident.summary,
        "description": "\n".join(map(printable, detail_lines(incident))),
        "score": f"{incident.score:.1f}",
        "opened": incident.opened,
        "ended": incident.ended,
        "runbook_url": incident.runbook,
        "resolution": incident.resolution,
        "verdict": verdict_in_words(incident),
    }
    return ({"generatorURL": incident.url} if incident.url else {}) | {
        "labels": alert["labels"],
        "annotations": {name: text for name, text in annotations.items() if text},
        "startsAt": datetime.fromtimestamp(alert["starts"], UTC),
        "endsAt": datetime.fromtimestamp(alert["ends"] or now + HOLD_SECONDS, UTC),
    }


class Alertmanager(HttpSender):
    path = "/api/v2/alerts"
    batch_size = 200
    most_with_members = 500  # its own routes may send a member somewhere else than its leader
    repeat_seconds = 30  # it forgets its alerts when it restarts, and ends those that are not repeated

    def send(self, notices: Sequence[Notice]) -> list[Receipt]:
        now = self.clock()
        alerts = [next_receipt(notice, now) for notice in notices]
        self.request("POST", [message(each.incident, alert, now) for each, alert in zip(notices, alerts, strict=True)])
        return alerts

    def needs_repeating(self, receipt: Receipt) -> bool:
        return receipt["ends"] is None or self.clock() < receipt["ends"] + REPEAT_RESOLVED_SECONDS
