"""A Slack message when an incident opens, gets worse and resolves, through an incoming webhook."""

import html
from collections.abc import Sequence

from streamdetect.destinations.sender import Notice, Receipt
from streamdetect.destinations.webhook import HttpSender
from streamdetect.destinations.wording import detail_lines, one_line, outcome, runbook_link
from streamdetect.monitor import Incident
from streamdetect.monitor.incidents.incident import moment

# Escaping can make a text five times as long, and a block holds 3,000 characters.
MOST_TEXT = 590
MOST_NAME = 60
SETUP_ERRORS = {rb"user_not_found": "its user is gone; make a new webhook"}
ICONS = {"critical": "🔴", "error": "🟠", "warning": "🟡", "info": "🔵"}


def escape(text: str, most: int = MOST_TEXT) -> str:
    return html.escape(one_line(text, most), quote=False)


def plain(text: str) -> dict[str, object]:
    """Users' text goes only in here, where Slack reads no mention, link, emoji or markup."""
    return {"type": "plain_text", "text": escape(text), "emoji": False}


def markup(text: str) -> dict[str, object]:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def local(time: str) -> str:
    """Slack shows it in the reader's own time zone."""
    return f"<!date^{moment(time, 0):.0f}^{{date_short_pretty}} at {{time}}|{time}>"


def message(incident: Incident, is_update: bool) -> dict[str, object]:
    if incident.status == "resolved":
        icon, state = "✅", "Resolved"
    else:
        icon, state = ICONS[incident.severity], incident.severity.title() + (", getting worse" if is_update else "")
    if said := outcome(incident):
        state += f", {said}"
    place = f"{one_line(incident.monitor, MOST_NAME)} / {one_line(incident.watch, MOST_NAME)}"
    facts = []
    if incident.opened:
        facts.append(f"Began {local(incident.opened)}")
    if incident.ended and incident.ended != incident.opened:
        facts.append(f"last seen {local(incident.ended)}")
    if incident.members:
        facts.append(f"{incident.members.firing:,} of {incident.members.count:,} firing, score {incident.score:.1f}")
    elif incident.anomalies:
        count = "1 anomaly" if incident.anomalies == 1 else f"{incident.anomalies:,} anomalies"
        facts.append(f"{count}, score {incident.score:.1f}")
    blocks = [
        {"type": "section", "text": plain(f"{icon} {state}: {incident.summary}")},
        {"type": "context", "elements": [plain(place), markup("  ·  ".join([*facts, f"`{incident.id}`"]))]},
    ]
    if lines := detail_lines(incident):
        blocks[1:1] = [{"type": "context", "elements": [plain(f"• {line}")]} for line in lines]
    if incident.runbook and incident.status == "firing":
        link = runbook_link(incident)
        text = markup(f"<{escape(link)}|Open the runbook>") if link else plain(f"Runbook: {incident.runbook}")
        blocks.insert(1, {"type": "section", "text": text})
    if incident.url:
        blocks.insert(1, {"type": "section", "text": markup(f"<{escape(incident.url)}|Open the incident>")})
    return {
        "text": escape(f"{icon} {state}: {incident.summary} [{place}]"),  # what a phone's notification shows
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


class Slack(HttpSender):
    pause_seconds = 1.0
    setup_errors = SETUP_ERRORS

    def send(self, notices: Sequence[Notice]) -> list[Receipt]:
        incident, receipt = notices[0]
        verdicts = len(incident.verdicts)
        is_update = receipt is not None and receipt.get("verdicts") == verdicts
        self.request("POST", message(incident, is_update))
        return [{"verdicts": verdicts}]
