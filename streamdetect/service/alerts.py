"""The monitor's own alerts: incidents about the monitor, delivered like any other."""

import logging
import math
from collections import deque
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamdetect.config import OWN_WATCH
from streamdetect.monitor import Change, Evidence, Incident, incident_id, iso, resolved
from streamdetect.service.schema import CheckpointHeader, JournalEntry, OwnAlert
from streamdetect.text import printable

log = logging.getLogger(__name__)


class Problem(NamedTuple):
    severity: str
    about: str | None = None  # what it concerns, if there can be several at once
    lasts: float = math.inf  # seconds until it resolves by itself, for a one-off such as a gap


_LONG_ENOUGH_TO_PAGE = 900
PROBLEMS = {
    "rejected_events": Problem("critical"),
    "absent_field": Problem("error", about="field"),
    "not_a_number": Problem("error", about="field"),
    "late_events": Problem("warning", about="watch"),
    "repeated_ids": Problem("error"),
    "failing_saves": Problem("error"),
    "unsent_scores": Problem("error"),
    "paused_for_scores": Problem("critical"),
    "lost_scores": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "unread_labels": Problem("error"),
    "broken_table": Problem("error", about="table"),
    "memory_full": Problem("warning", about="watch", lasts=_LONG_ENOUGH_TO_PAGE),
    "retention_gap": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "damaged_checkpoint": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "missing_state": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "lost_deliveries": Problem("error", about="destination", lasts=_LONG_ENOUGH_TO_PAGE),
    "split_key": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
}
_MOST_PAST = 200
_NO_EVIDENCE = Evidence("count", 1, 1, [], [])

FiringAlerts = dict[tuple[str, str], OwnAlert]  # by problem and subject


class Alerts:
    """One shard's alerts, on the wall clock, since what they report has no event time."""

    def __init__(
        self,
        monitor: str,
        shard: str,
        header: CheckpointHeader | None,
        journal: Sequence[JournalEntry],
        by_shard: dict[str, FiringAlerts],
        wall_clock: Callable[[], float],
    ) -> None:
        """`by_shard` is shared by all the shards of a member, so that a fault that they all have is one page."""
        self._monitor, self._shard, self._by_shard, self._wall_clock = monitor, shard, by_shard, wall_clock
        self.past = deque(header.past_alerts if header else (), _MOST_PAST)  # resolved, and kept for their links
        saved = header.alerts if header else []
        for entry in journal:
            if over := {each.incident.id for each in saved} - {each.incident.id for each in entry.alerts}:
                ended = iso(int(entry.saved_at))
                self.past += (resolved(each.incident, "recovered", ended) for each in saved if each.incident.id in over)
            saved = entry.alerts
        self._firing = by_shard[shard] = {(alert.problem, alert.about): alert for alert in saved}
        self._changes: list[Change] = []

    def close(self) -> None:
        del self._by_shard[self._shard]

    def save(self) -> list[OwnAlert]:
        return list(self._firing.values())

    def firing(self) -> list[Incident]:
        return [alert.incident for alert in self._firing.values()]

    def kept(self) -> list[Incident]:
        """Firing or not. One that has opened again under the same id is given once."""
        return list({each.id: each for each in (*self.past, *self.firing())}.values())

    def counts(self) -> dict[str, int]:
        return {problem: sum(key[0] == problem for key in self._firing) for problem in PROBLEMS}

    def drain(self) -> list[Change]:
        """The changes since the last call."""
        for key in [key for key, alert in self._firing.items() if alert.until <= self._wall_clock()]:
            self.resolve(*key)
        changes, self._changes = self._changes, []
        return changes

    def open(
        self, problem: str, summary: str, about: str = "", evidence: Evidence = _NO_EVIDENCE, since: float | None = None
    ) -> None:
        """With `since`, the id is made from that time instead of the present, so a later owner can work it out."""
        key, until = (problem, about), self._wall_clock() + PROBLEMS[problem].lasts
        holder = next((each for each in (self._firing, *self._by_shard.values()) if key in each), None)
        if not holder or math.isfinite(until):
            log.error("%s", printable(summary))
        if holder:
            holder[key] = replace(holder[key], until=until)
            return
        incident = self._incident(problem, summary, about, evidence, since)
        self._firing[key] = OwnAlert(problem, about, incident, until)
        self._changes.append(Change("opened", incident))

    def resolve(self, problem: str, about: str = "") -> bool:
        """Returns whether it was firing."""
        if alert := self._firing.pop((problem, about), None):
            log.info("resolved: %s", alert.incident.summary)
            self._changes.append(Change("resolved", self._ended(alert.incident)))
        return alert is not None

    def unrecorded(self, problem: str, since: float) -> Incident:
        """The resolve of an alert that an earlier owner may have opened with this `since`, without journalling it."""
        return self._ended(self._incident(problem, "the monitor has started again", "", _NO_EVIDENCE, since))

    def resolve_except(self, problem: str, still: Container[str]) -> None:
        for key in [key for key in self._firing if key[0] == problem and key[1] not in still]:
            self.resolve(*key)

    def _incident(self, problem: str, summary: str, about: str, evidence: Evidence, since: float | None) -> Incident:
        kind, now = PROBLEMS[problem], self._wall_clock()
        return Incident(
            id=incident_id(self._monitor, self._shard, OWN_WATCH, problem, about, since or now),
            monitor=self._monitor,
            watch=OWN_WATCH,
            entity={"problem": problem} | ({kind.about: about} if kind.about else {}),
            status="firing",
            severity=kind.severity,
            opened=iso(int(now)),
            ended=None,
            position=0,
            score=0.0,
            anomalies=0,
            summary=printable(summary),
            runbook=None,
            evidence=evidence,
        )

    def _ended(self, incident: Incident) -> Incident:
        self.past.append(resolved(incident, "recovered", iso(int(self._wall_clock()))))
        return self.past[-1]
