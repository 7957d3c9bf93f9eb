"""A Grafana annotation for each incident, which becomes a region when the incident resolves."""

import html
from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from streamdetect.destinations.sender import Notice, Receipt, SendError
from streamdetect.destinations.webhook import HttpSender
from streamdetect.destinations.wording import detail_lines, headline, links, one_line
from streamdetect.monitor import Incident
from streamdetect.monitor.incidents.incident import moment

MOST_TEXT = 2000
MOST_MEMBER = 300
MOST_TAG = 100  # Grafana allows 500 characters for all tags together

Body = TypeVar("Body")


class Annotation(msgspec.Struct):
    id: int


def text(incident: Incident) -> str:
    """Grafana shows it as HTML."""
    anchors = [f' <a href="{html.escape(url)}">{name}</a>' for name, url in links(incident).items()]
    members = [f"<br>{html.escape(one_line(line, MOST_MEMBER))}" for line in detail_lines(incident)]
    return html.escape(one_line(headline(incident), MOST_TEXT)) + "".join(anchors + members)


def tags(incident: Incident) -> list[str]:
    named = {"monitor": incident.monitor, "watch": incident.watch, "severity": incident.severity}
    return ["streamdetect", *(one_line(f"{name}:{value}", MOST_TAG) for name, value in named.items())]


def read(body: bytes, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError:
        raise SendError("the answer is not Grafana's; check its URL") from None


class Grafana(HttpSender):
    path = "/api/annotations"

    def send(self, notices: Sequence[Notice]) -> list[Receipt]:
        incident, receipt = notices[0]
        now = self.clock()  # for a monitor without event time
        began = receipt["began"] if receipt else moment(incident.opened, now)
        ended = max(began, moment(incident.ended, now)) if incident.status == "resolved" else began
        own_tag = f"incident:{incident.id}"
        annotation = {
            "time": round(began * 1000),
            "timeEnd": round(ended * 1000),
            "text": text(incident),
            "tags": [*tags(incident), own_tag],
        }
        if (number := self._find(own_tag)) is None:
            place = {"dashboardUID": self.settings.dashboard} if self.settings.dashboard else {}
            read(self.request("POST", annotation | place), Annotation)
        else:
            self.request("PATCH", annotation, f"/{number}")
        return [{"began": began}]

    def _find(self, tag: str) -> int | None:
        """Search by tag instead of keeping the id.

        The response that gives the id can be lost, and a deleted annotation's id gets a 403, just like a wrong token.
        """
        query = urlencode({"tags": tag, "type": "annotation", "limit": 1})
        found = read(self.request("GET", suffix=f"?{query}"), list[Annotation])
        return found[0].id if found else None
