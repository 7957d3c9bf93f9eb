"""Alerts on the input. A monitor that cannot read its events finds nothing, and looks just like a quiet night."""

import logging
import math
from collections import Counter
from collections.abc import Callable

from streamdetect.events.rejection import NEARLY_ALL
from streamdetect.monitor import Evidence, Example, Monitor
from streamdetect.service.alerts import Alerts
from streamdetect.text import printable

log = logging.getLogger(__name__)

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


class InputAlerts:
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
        """Look at the events since the last span was judged. An input that `ended` within one is judged whole."""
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
