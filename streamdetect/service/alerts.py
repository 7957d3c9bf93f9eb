"""The monitor's own alerts: incidents about the monitor, delivered like any other."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from streamdetect.config import OWN_WATCH
from streamdetect.events.rejection import NEARLY_ALL
from streamdetect.monitor import Change, Evidence, Example, Incident, Monitor, incident_id, iso, resolved
from streamdetect.service.schema import OwnAlert
from streamdetect.text import printable

log = logging.getLogger(__name__)


class Problem(NamedTuple):
    severity: str
    about: str | None = None  # what it concerns, if there can be several at once
    lasts: float = math.inf  # seconds, for something that happens and has no end to observe


_LONG_ENOUGH_TO_PAGE = 900
PROBLEMS = {
    "rejected_events": Problem("critical"),
    "absent_field": Problem("error", about="field"),
    "late_events": Problem("warning", about="watch"),
    "failing_saves": Problem("error"),
    "unread_labels": Problem("error"),
    "retention_gap": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "damaged_checkpoint": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "missing_state": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
    "split_key": Problem("error", lasts=_LONG_ENOUGH_TO_PAGE),
}
_NO_EVIDENCE = Evidence("count", 1, 1, [], [])

# Events are judged in spans at least this long and this large, so that one bad message wakes nobody.
SPAN_SECONDS = 5
SPAN_EVENTS = 10
RECOVERED = 0.5
# A field may be optional, so it gets longer to turn up: many events, or a few and some minutes.
ABSENT_EVENTS = 1_000
ABSENT_SECONDS = 300
LATE_EVENTS = 200
LATE_SHARE, LATE_RECOVERED = 0.1, 0.02
SAMPLE_SECONDS = 60

FiringAlerts = dict[tuple[str, str], OwnAlert]  # by problem and subject


class Alerts:
    """One shard's alerts, on the wall clock, since what they report has no event time."""

    def __init__(
        self,
        monitor: str,
        shard: str,
        saved: Iterable[OwnAlert],
        by_shard: dict[str, FiringAlerts],
        wall_clock: Callable[[], float],
    ) -> None:
        """`by_shard` is shared by all the shards of a member, so that a fault that they all have is one page."""
        self._monitor, self._shard, self._by_shard, self._wall_clock = monitor, shard, by_shard, wall_clock
        self._firing = by_shard[shard] = {(alert.problem, alert.about): alert for alert in saved}
        self._changes: list[Change] = []

    def close(self) -> None:
        del self._by_shard[self._shard]

    def save(self) -> list[OwnAlert]:
        return list(self._firing.values())

    def firing(self) -> list[Incident]:
        return [alert.incident for alert in self._firing.values()]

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

    def resolve(self, problem: str, about: str = "") -> None:
        if alert := self._firing.pop((problem, about), None):
            log.info("resolved: %s", alert.incident.summary)
            self._changes.append(Change("resolved", self._ended(alert.incident)))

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
        return resolved(incident, "recovered", iso(int(self._wall_clock())))


class InputAlerts:
    """Alerts on the input: a monitor that cannot read its events finds nothing, just as if all were well."""

    def __init__(self, monitor: Monitor, alerts: Alerts, clock: Callable[[], float]) -> None:
        self._monitor = monitor
        self._alerts = alerts
        self._clock = clock
        self._started = self._span_started = clock()
        self._events_at_start = self._events_before = monitor.events
        self._rejected_before = Counter(monitor.rejected)
        self._accepted_at_start = monitor.events - self._rejected_before.total()
        self._outcomes_before = {name: Counter(watch.outcomes) for name, watch in monitor.watches.items()}
        self._sampled_at, self._sampled_count = -math.inf, self._rejected_before.total()

    def review(self, ended: bool = False) -> None:
        """Judge the events since the last span. An input that `ended` within its first span is judged as it is."""
        rejected = Counter(self._monitor.rejected)
        self._log_sample(rejected.total())
        events = self._monitor.events - self._events_before
        span_is_complete = events >= SPAN_EVENTS and self._clock() - self._span_started >= SPAN_SECONDS
        if span_is_complete or (ended and events and self._events_before == self._events_at_start):
            self._review_rejections(rejected - self._rejected_before, events)
            self._review_lateness()
            self._span_started = self._clock()
            self._events_before, self._rejected_before = self._monitor.events, rejected
        self._review_fields(rejected.total(), ended)

    def _log_sample(self, rejected: int) -> None:
        if rejected > self._sampled_count and self._clock() - self._sampled_at >= SAMPLE_SECONDS:
            self._sampled_at, self._sampled_count = self._clock(), rejected
            for reason, text in self._monitor.samples[-1:]:
                log.warning("%s event(s) rejected so far; one, as %s: %s", f"{rejected:,}", reason, printable(text))

    def _review_rejections(self, reasons: Counter[str], events: int) -> None:
        count = reasons.total()
        if count < RECOVERED * events:
            self._alerts.resolve("rejected_events")
        elif count >= NEARLY_ALL * events:
            summary = (
                f"{self._monitor.config.name} rejected {count:,} of its last {events:,} events, "
                f"mostly as {reasons.most_common(1)[0][0]}; it cannot see anomalies until they are readable"
            )
            examples: list[Example] = [{"reason": reason, "text": text} for reason, text in self._monitor.samples[-3:]]
            self._alerts.open(
                "rejected_events", summary, "", Evidence("share", count / events, NEARLY_ALL, [], examples)
            )

    def _review_lateness(self) -> None:
        self._alerts.resolve_except("late_events", self._monitor.watches)
        for name, watch in self._monitor.watches.items():
            outcomes = Counter(watch.outcomes) - self._outcomes_before[name]
            late, taken = outcomes["late"], outcomes["late"] + outcomes["scored"] + outcomes["warming_up"]
            if taken < LATE_EVENTS:
                continue
            self._outcomes_before[name] = Counter(watch.outcomes)
            if late < LATE_RECOVERED * taken:
                self._alerts.resolve("late_events", name)
            elif late >= LATE_SHARE * taken:
                summary = (
                    f"{late:,} of the last {taken:,} events of the watch {name!r} came after their window had closed; "
                    "raise `lateness`, or find the producer that is behind"
                )
                self._alerts.open("late_events", summary, name, Evidence("share", late / taken, LATE_SHARE, [], []))

    def _review_fields(self, rejected: int, ended: bool) -> None:
        absent = self._monitor.absent_fields()
        self._alerts.resolve_except("absent_field", absent)
        # Only events read since the start count: a field just added to the config was not looked for before.
        accepted = self._monitor.events - rejected - self._accepted_at_start
        needed = 1 if ended else SPAN_EVENTS if self._clock() - self._started >= ABSENT_SECONDS else ABSENT_EVENTS
        for field in absent if accepted >= needed else ():
            summary = (
                f"none of {self._monitor.config.name}'s last {accepted:,} events has the field {field!r}; "
                "the watches that need it see nothing, so check its spelling in the config"
            )
            self._alerts.open("absent_field", summary, field, Evidence("count", accepted, needed, [], []))
