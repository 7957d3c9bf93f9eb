"""Alerts when watches stop seeing a part of the stream, since a blind monitor looks just like one with nothing to say.

To be scored, an event must be readable and new, hold the watch's fields, hold numbers in them, and come in time.
Each of these steps has a pass rate, the share of events that pass it, and one rule alerts on them all. A `where` is no
such step: it is meant to leave events out.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamdetect.config import WatchConfig
from streamdetect.events import Batch
from streamdetect.events.rejection import shape_of
from streamdetect.monitor import Evidence, Example, Monitor
from streamdetect.service.alerts import Alerts
from streamdetect.service.schema import UsualShare
from streamdetect.text import printable

log = logging.getLogger(__name__)

# By problem, the share of passing events that is too low however usual it has become.
FLOORS = {"rejected_events": 0.5, "absent_field": 0.0, "not_a_number": 0.0, "late_events": 0.9, "repeated_ids": 0.1}
# A large change loses at least a tenth of what used to pass, and multiplies the odds of failing by ten. So a fall from
# 100% to 85% is large, but an optional field may go from 30% to 10%.
LEAST_LOSS, ODDS_RATIO = 0.1, 10.0
LEAST_EVENTS = 10  # a span is low only once so many were lost, so that one bad message wakes nobody
SPAN_EVENTS = 100  # a span is healthy only once so many were expected to pass
PENDING_SECONDS = 5.0  # for which a fault must last before it alerts, and be gone before it resolves
RESEND_SECONDS = 900.0  # for how long a producer may send old events again
MEMORY_SECONDS = 86_400.0  # of the usual share's EWMA
# A field that has never been seen may be optional, so it gets many events or some minutes to turn up.
UNSEEN_EVENTS, UNSEEN_SECONDS = 1_000, 300.0
RELAPSE_SECONDS = 3600.0  # an alert that returns within this time must be healthy for as long before it resolves
SAMPLED_EVENTS = 2_000  # for each review, so that looking at fields costs little at any rate
LOG_SECONDS = 60


class Step(NamedTuple):
    problem: str
    about: str  # a field or a watch
    watch: str = ""  # for a field: among the events that this watch's `where` takes, or else among all


class PassRate:
    """The share of events that pass one step, judged span by span against an EWMA of earlier spans.

    A span lasts until it holds enough events to call it low, or healthy.
    """

    def __init__(self, step: Step, usual: UsualShare | None, now: float) -> None:
        self.usual = usual or UsualShare(0.0, 0)
        self.is_low: bool | None = None  # None until a span has been judged
        self.low_events = self.low_passed = 0  # since it became low
        self._problem, self._floor = step.problem, FLOORS[step.problem]
        # Resending is ordinary, and so is any mix of the kinds of event that have a field and those that do not.
        self._only_floor = step.problem == "repeated_ids" or (step.problem == "absent_field" and not step.watch)
        self._events = self._passed = 0  # in the current span
        self._judged_at = self._low_at = now

    def add(self, events: int, passed: int, now: float, *, is_due: bool = True, ended: bool = False) -> None:
        """Count events, and judge the span if it is complete. Without `is_due`, it is no fault if none ever passed."""
        self._events += events
        self._passed += passed
        if not self._events:
            return
        share, expected = self._passed / self._events, max(self.usual.share, self._floor) or 1.0
        is_low = self._is_too_low(share) and (is_due or self.usual.share > 0)
        is_all_there_is = ended and self.is_low is None
        lost = (self.usual.share or 1.0) * self._events - self._passed
        is_complete = (lost >= LEAST_EVENTS or is_all_there_is) if is_low else expected * self._events >= SPAN_EVENTS
        if not is_complete:
            return
        if not self.is_low:
            self._low_at, self.low_events, self.low_passed = now, 0, 0
        self.low_events += self._events
        self.low_passed += self._passed
        if share > self._floor or not is_low:
            # A low span moves the usual share only slowly, so a partial loss that lasts becomes usual within days.
            spans = self.usual.spans + (not is_low)
            weight = max(-math.expm1((self._judged_at - now) / MEMORY_SECONDS), 0.0 if is_low else 1 / spans)
            self.usual = UsualShare(self.usual.share + weight * (share - self.usual.share), spans)
        self.is_low, self._judged_at, self._events, self._passed = is_low, now, 0, 0

    def has_stayed_low(self, now: float) -> bool:
        if not self.is_low or (self._events and not self._is_too_low(self._passed / self._events)):
            return False
        if self._problem != "absent_field":
            pending = RESEND_SECONDS if self._problem == "repeated_ids" else PENDING_SECONDS
        elif self.usual.share:  # the rarer a field, the longer it may ordinarily stay away
            pending = min(PENDING_SECONDS / self.usual.share**3, MEMORY_SECONDS)
        else:
            pending = PENDING_SECONDS if self.low_events >= UNSEEN_EVENTS else UNSEEN_SECONDS
        return now - self._low_at >= pending

    def _is_too_low(self, share: float) -> bool:
        usual = self.usual.share
        is_large = share <= (1 - LEAST_LOSS) * usual and (1 - share) * usual >= ODDS_RATIO * (1 - usual) * share
        return share <= self._floor or (is_large and not self._only_floor)


class Coverage:
    """Give `note` each batch, and call `review` a few times a second."""

    def __init__(
        self, monitor: Monitor, alerts: Alerts, saved: Mapping[str, UsualShare], clock: Callable[[], float]
    ) -> None:
        self._monitor, self._alerts, self._clock = monitor, alerts, clock
        self._sample: list[Batch] = []
        self._room = SAMPLED_EVENTS
        self._rates: dict[Step, PassRate] = {}
        self._saved = saved
        self._totals = self._count_totals()
        self._rejected = Counter(monitor.rejected)  # as it stood when rejections were last not too many
        self._shapes: dict[str, str] = {}  # by field, the shape of its latest value that was not a number
        self._faulty_at: dict[tuple[str, str], float] = {}  # when each alert last had its cause
        self._resolved_at: dict[tuple[str, str], float] = {}
        self._relapsed: set[tuple[str, str]] = set()
        self._lost_to_memory: dict[str, int] = {}
        self._memory_alerted_at = -math.inf
        self._logged_at, self._logged = -math.inf, self._rejected.total()
        monitor.tables.join(empty := monitor.decoder.records([]))
        steps = {step[:2] for step in [*self._totals, *dict(self._count_fields(empty))]}
        for problem in FLOORS:  # the config may no longer have the field or the watch
            alerts.resolve_except(problem, {about for each, about in steps if each == problem})

    def note(self, batch: Batch) -> None:
        if self._room > 0:
            is_small = len(batch) <= SAMPLED_EVENTS
            self._sample.append(batch if is_small else batch.take(_spread(len(batch))))
            self._room -= len(batch)

    def review(self, ended: bool = False) -> None:
        """An input that has `ended` is judged as it is, without waiting."""
        now, before, self._totals = self._clock(), self._totals, self._count_totals()
        counts = {step: (each[0] - before[step][0], each[1] - before[step][1]) for step, each in self._totals.items()}
        if self._sample:
            sample, self._sample, self._room = Batch.concat(self._sample), [], SAMPLED_EVENTS
            counts |= self._count_fields(sample.take(sample.rejected == 0))
        by_alert: dict[tuple[str, str], list[Step]] = defaultdict(list)
        for step in dict.fromkeys([*self._rates, *counts]):
            if step not in self._rates:
                self._rates[step] = PassRate(step, self._saved.get(" ".join(step)), now)
            self._rates[step].add(*counts.get(step, (0, 0)), now, is_due=self._is_due(step), ended=ended)
            by_alert[step.problem, step.about].append(step)
        for alert, steps in by_alert.items():
            self._judge(alert, steps, now, ended)
        if self._rates[Step("rejected_events", "")].is_low is False:
            self._rejected = Counter(self._monitor.rejected)
        self._log_rejections(now)
        self._review_memory(now, ended)

    def save(self) -> dict[str, UsualShare]:
        return {**self._saved, **{" ".join(step): rate.usual for step, rate in self._rates.items()}}

    # Counting: each step's events, and how many of them passed.

    def _count_totals(self) -> dict[Step, tuple[int, int]]:
        monitor = self._monitor
        totals = {Step("rejected_events", ""): (monitor.events, monitor.events - sum(monitor.rejected.values()))}
        for name, watch in monitor.watches.items():
            in_time = watch.outcomes["scored"] + watch.outcomes["warming_up"]
            totals[Step("late_events", name)] = (in_time + watch.outcomes["late"], in_time)
            if monitor.config.dedupe:  # every watch counts the same duplicates
                events = sum(watch.outcomes.values())
                totals.setdefault(Step("repeated_ids", ""), (events, events - watch.outcomes["duplicate"]))
        return totals

    def _count_fields(self, events: Batch) -> Iterator[tuple[Step, tuple[int, int]]]:
        config = self._monitor.config
        unused = dict.fromkeys(config.schema.fields)
        for name, watch in config.watches.items():
            taken = watch.where.holds(events) if watch.where else np.ones(len(events), np.bool_)
            for field, is_number in _fields_of(watch).items():
                unused.pop(field, None)
                column = events.column(field)
                present = taken & ~column.missing
                # What a rule derives may be missing on purpose. The fields that it comes from are checked below.
                if field not in config.optional and not (watch.rule and field in config.derive):
                    yield Step("absent_field", field, name), (int(taken.sum()), int(present.sum()))
                if is_number:
                    if len(wrong := np.flatnonzero(present & np.isnan(column.numbers))):
                        self._shapes[field] = shape_of(column.text(int(wrong[-1])) or "")
                    yield Step("not_a_number", field, name), (int(present.sum()), int(present.sum()) - len(wrong))
        # What is left feeds filters and derived fields. A filter that has lost its field takes no event at all.
        tested = [field for watch in config.watches.values() if watch.where for field in watch.where.fields]
        for field in dict.fromkeys([*unused, *tested]):
            if field not in config.optional:
                yield Step("absent_field", field), (len(events), int((~events.column(field).missing).sum()))

    def _is_due(self, step: Step) -> bool:
        """A field may be too rare to show in the sample, so its absence must also show in the monitor's own counts."""
        if step.problem != "absent_field" or step.about in self._monitor.absent_fields():
            return True
        return bool(step.watch) and not self._totals[Step("late_events", step.watch)][0]

    # Alerting.

    def _judge(self, alert: tuple[str, str], steps: list[Step], now: float, ended: bool) -> None:
        """The watches that need one field share an alert."""
        low = [step for step in steps if self._rates[step].is_low]
        if low or all(self._rates[step].is_low is None for step in steps):
            self._faulty_at[alert] = now
        for step in low:
            if ended or self._rates[step].has_stayed_low(now):
                if now - self._resolved_at.get(alert, -math.inf) < RELAPSE_SECONDS:
                    self._relapsed.add(alert)
                self._open(step, [each.watch for each in low if each.watch])
                return
        recovery = RELAPSE_SECONDS if alert in self._relapsed else PENDING_SECONDS
        if now - self._faulty_at.setdefault(alert, now) >= recovery and self._alerts.resolve(*alert):
            self._resolved_at[alert] = now
            self._relapsed.discard(alert)

    def _open(self, step: Step, watches: list[str]) -> None:
        rate, name = self._rates[step], self._monitor.config.name
        events, lost = rate.low_events, rate.low_events - rate.low_passed
        usually = f" (usually {1 - rate.usual.share:.0%})" if rate.usual.share else ""
        blind = f"the watch{'es' * (len(watches) > 1)} {', '.join(map(repr, watches))}" if watches else "its watches"
        examples: list[Example] = []
        if step.problem == "rejected_events":
            reason = (Counter(self._monitor.rejected) - self._rejected).most_common(1)[0][0]
            summary = f"{name} rejected {lost:,} of its last {events:,} events{usually}, mostly as {reason}"
            examples = [{"reason": reason, "text": text} for reason, text in self._monitor.samples[-3:]]
        elif step.problem == "late_events":
            summary = (
                f"{lost:,} of the last {events:,} events of the watch {step.about!r} came after their window had "
                "closed, and were dropped; raise `lateness`, or find the producer that is behind"
            )
        elif step.problem == "repeated_ids":
            summary = f"`dedupe` dropped {lost:,} of {name}'s last {events:,} events; check that each has its own `id`"
        elif step.problem == "absent_field":
            summary = (
                f"{lost / events:.0%} of {name}'s recent events lack the field {step.about!r}{usually}, which {blind} "
                "cannot do without; check whether it was renamed, and its spelling in the config"
            )
        else:
            summary = (
                f"the field {step.about!r} is not a number in {lost / events:.0%} of {name}'s recent events{usually}, "
                f"so {blind} cannot score it; one value was {self._shapes[step.about]}"
            )
        evidence = Evidence("share", lost / events, 1 - (rate.usual.share or 1.0), [], examples)
        self._alerts.open(step.problem, summary, step.about, evidence)

    def _review_memory(self, now: float, ended: bool) -> None:
        """At most once a minute, since each call that prolongs the alert is logged."""
        if now - self._memory_alerted_at < LOG_SECONDS and not ended:
            return
        before, self._lost_to_memory = self._lost_to_memory, self._monitor.lost_to_memory()
        for name, _ in sorted(self._lost_to_memory.items() - before.items()):
            self._memory_alerted_at = now
            summary = f"{name!r} has filled its share of `max_memory`, and forgets what it has seen least; raise that"
            self._alerts.open("memory_full", summary, name)

    def _log_rejections(self, now: float) -> None:
        rejected = sum(self._monitor.rejected.values())
        if rejected > self._logged and now - self._logged_at >= LOG_SECONDS:
            self._logged_at, self._logged = now, rejected
            for reason, text in self._monitor.samples[-1:]:
                log.warning("%s event(s) rejected so far; one, as %s: %s", f"{rejected:,}", reason, printable(text))


def _spread(rows: int) -> np.ndarray:
    """Rows from all over a batch. The golden ratio keeps them from falling into step with a cycle of producers."""
    return np.sort(np.arange(SAMPLED_EVENTS) * (math.sqrt(5) - 1) / 2 % 1 * rows).astype(np.intp)


def _fields_of(watch: WatchConfig) -> dict[str, bool]:
    """The fields that a watch needs of each event, and whether each must be a number."""
    measures = [each for each in watch.inputs if each.field and not each.computed]
    numbers = {str(each.field) for each in measures if each.aggregate != "distinct"}
    names = [*(str(each.field) for each in measures), *watch.categories, *watch.by, *watch.peers]
    return {field: field in numbers for field in names}
