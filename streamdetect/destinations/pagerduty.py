"""A PagerDuty alert for each incident, through the Events API v2."""

from collections.abc import Sequence

import msgspec

from streamdetect.destinations.sender import Notice, Receipt
from streamdetect.destinations.webhook import HttpSender
from streamdetect.destinations.wording import headline, links, one_line, outcome
from streamdetect.monitor import Incident

MOST_SUMMARY = 1024
MOST_NAME = 255
MOST_DETAILS = 400_000  # of the 512 KB that a request may have
SETUP_ERRORS = {rb"(?i)routing[ _]key": "its key is not valid; use the integration key of an Events API v2 integration"}


def details(incident: Incident) -> object:
    if len(msgspec.json.encode(incident)) <= MOST_DETAILS:
        return incident
    return {"id": incident.id, "score": incident.score, "opened": incident.opened, "evidence": "too large to send"}


def trigger(incident: Incident) -> dict[str, object]:
    entity = ", ".join(f"{field} {value}" for field, value in incident.entity.items())
    return {
        "event_action": "trigger",
        "client": "streamdetect",
        "links": [{"href": url, "text": text} for text, url in links(incident).items()],
        "payload": {
            "summary": one_line(f"{headline(incident)} [{incident.monitor}/{incident.watch}]", MOST_SUMMARY),
            "source": one_line(entity or incident.monitor, MOST_NAME),
            "severity": incident.severity,
            "group": one_line(incident.monitor, MOST_NAME),
            "class": one_line(incident.watch, MOST_NAME),
            "custom_details": details(incident),
        },
    }


class PagerDuty(HttpSender):
    pause_seconds = 0.5  # 120 a minute for each key
    ignores_unknown_resolves = True
    setup_errors = SETUP_ERRORS

    def send(self, notices: Sequence[Notice]) -> list[Receipt]:
        incident, before = notices[0]
        receipt: Receipt = {"status": incident.status}
        if incident.members:
            receipt["members"] = incident.members.count
        if receipt == before:
            # PagerDuty has no update, only another trigger, which pages again if a person has resolved the alert.
            # So only new members bring one: they would have paged anyway.
            return [receipt]
        event = trigger(incident) if incident.status == "firing" or incident.verdicts or outcome(incident) else {}
        if incident.status == "resolved":  # unless it simply recovered, it has a payload that says why
            event["event_action"] = "resolve"
        self.request("POST", {"routing_key": self.settings.key, "dedup_key": incident.id, **event})
        return [receipt]
