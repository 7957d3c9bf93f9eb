"""Parts of a message that several services share."""

import re

from streamdetect.monitor import Incident, current_verdict
from streamdetect.monitor.incidents.incident import shown_in_words
from streamdetect.text import printable

MOST_LINK = 500


def one_line(text: str, most: int) -> str:
    """Printable, and at most so many bytes of UTF-8: within a limit however the service counts characters."""
    encoded = printable(text[: most + 1]).encode()
    return encoded.decode() if len(encoded) <= most else encoded[: most - 3].decode(errors="ignore") + "…"


def outcome(incident: Incident) -> str:
    """The verdict in force, or why it ended if it did not recover, in words to go before a summary that may be cut."""
    if incident.resolution in ("still_silent", "watch_edited", "interrupted"):
        return incident.resolution.replace("_", " ")
    return verdict_in_words(incident)


def verdict_in_words(incident: Incident) -> str:
    if (kind := current_verdict(incident)) == "adopted":
        return "adopted as the new normal"
    by = f" by {one_line(incident.verdicts[-1].by, 60)}" if kind and incident.verdicts[-1].by else ""
    return f"marked {kind}{by}" if kind else ""


def headline(incident: Incident) -> str:
    return f"[{said}] {incident.summary}" if (said := outcome(incident)) else incident.summary


def detail_lines(incident: Incident) -> list[str]:
    """The `show` fields that the summary had no room for, then the worst of the incidents that it pages for."""
    shown = [each for each in shown_in_words(incident.evidence.shown) if printable(each) not in incident.summary]
    lines = ["; ".join(shown)] if shown else []
    if members := incident.members:
        lines += [f"{each.watch}: {each.summary}" for each in members.worst]
        lines += [f"and {more:,} more"] if (more := members.count - len(members.worst)) else []
    return lines


def links(incident: Incident) -> dict[str, str]:
    """The URLs to link to, by the text of each link."""
    return {text: url for text, url in (("Incident", incident.url), ("Runbook", runbook_link(incident))) if url}


def runbook_link(incident: Incident) -> str | None:
    """The runbook, if it is a web address that no markup can hide in."""
    runbook = incident.runbook or ""
    is_link = re.fullmatch(r"https?://[^\s<>|\"]+", runbook) and runbook.isprintable()
    return runbook if is_link and len(runbook.encode()) <= MOST_LINK else None
