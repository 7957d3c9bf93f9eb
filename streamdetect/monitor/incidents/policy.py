"""A watch's last part: decides which observations are anomalies, and which incident each belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config, WatchConfig
from streamdetect.detectors import catalogue
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.incidents.archive import IncidentRecord
from streamdetect.monitor.incidents.evidence import EvidenceBuilder
from streamdetect.monitor.incidents.incident import ENDINGS, Evidence, Incident, Verdict, incident_id, moment
from streamdetect.monitor.incidents.threshold import Exceedances, Threshold
from streamdetect.monitor.incidents.tracker import Anomaly, SharedCause, Tracker
from streamdetect.monitor.maintenance import MaintenanceSchedule
from streamdetect.stateful import State, Stateful, stored
from streamdetect.text import printable

# Seconds without an anomaly after which an incident resolves.
_LONGEST_WAIT = 6 * 3600.0  # by default
_RECURRENCE_WAIT = 7 * 86_400.0
_RECURRING = 10  # incidents with one value
_MOST_RECURRENCES = 1000
_DRIFT = SharedCause(
    {"drift": "everyone"}, "most entities have moved together, and are relearned if it lasts. The worst: "
)
_QUIET = SharedCause({"stream": "quiet"}, "the whole stream has gone quiet. The worst: ")


@dataclass(frozen=True)
class Shard:
    """One of `count` monitors that divide a stream's entities between them."""

    name: str = ""
    count: int = 1


class PendingAdoptions(NamedTuple):
    """What incidents must know of the changes that may soon be adopted as normal."""

    drift_ceiling: Array | None  # by observation, the highest score that a drift explains; None without a drift
    due: Array  # by entity row: its incident must stay open until the next review, which adopts through it
    review_period: float


class _Recurrence(msgspec.Struct):
    column: int
    value: float | int  # a number, or a category's code
    text: str
    first: float  # the time of its first incident
    opened_before: int  # how many incidents the watch had opened by then
    incidents: int = 0
    recurring: bool = False
    marked_real: bool = False


class Recurrences(Stateful):
    """The same value behind ten incidents over `span` is more likely a new price than ten attacks.

    Its later anomalies then share one incident, which a person can mark normal for everyone.
    """

    seen: dict[str, _Recurrence] = stored("seen")  # by text, the most recent last

    def __init__(self, watch: WatchConfig, span: float | None) -> None:
        self._names = [measure.text for measure in watch.fields] + watch.categories
        self._numbers, self._span = len(watch.fields), span
        self.seen = {}
        self.recurring: list[_Recurrence] = []

    def restore(self, state: State) -> None:
        super().restore(state)
        self._list_recurring()

    def count(self, evidence: Evidence, codes: Array, time: float, opened: int) -> None:
        """Count the main field's value of a new incident. `opened` is how many the watch has opened in all."""
        field = evidence.fields[0]
        if self._span is None or field.observed is None:
            return
        column, text = self._names.index(field.field), _main_value(evidence)
        value = _rounded(float(field.observed)) if column < self._numbers else int(codes[column - self._numbers])
        seen = self.seen[text] = self.seen.pop(text, _Recurrence(column, value, text, time, opened))
        seen.incidents += 1
        # Among very many incidents some values repeat by chance, so it must also be behind a tenth of them.
        often = seen.incidents >= max(_RECURRING, (opened - seen.opened_before) / 10)
        seen.recurring = often and time - seen.first >= self._span
        if len(self.seen) > _MOST_RECURRENCES:
            del self.seen[next(iter(self.seen))]
        if seen.recurring or len(self.seen) == _MOST_RECURRENCES:
            self._list_recurring()

    def match(self, values: Array, codes: Array) -> SharedCause | None:
        for seen in self.recurring:
            category = seen.column - self._numbers
            if seen.value == (_rounded(values[seen.column]) if category < 0 else int(codes[category])):
                advice = "keeps recurring; if it is new and normal, mark this normal. The worst: "
                return SharedCause({"pattern": seen.text}, f"{printable(seen.text)} {advice}")
        return None

    def mark(self, evidence: Evidence, *, real: bool) -> None:
        """A value that was marked real keeps its separate incidents."""
        if seen := self.seen.get(_main_value(evidence)):
            seen.marked_real = real
            self._list_recurring()

    def _list_recurring(self) -> None:
        self.recurring = [seen for _, seen in sorted(self.seen.items()) if seen.recurring and not seen.marked_real]


def _main_value(evidence: Evidence) -> str:
    field = evidence.fields[0]
    value = f"{_rounded(field.observed):g}" if isinstance(field.observed, float) else field.observed
    return f"{field.field} {value}"


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


class IncidentPolicy(Stateful):
    """Applies the threshold and the settings that hold an anomaly back, and gives the rest to the tracker."""

    threshold: Threshold = stored("threshold")
    tracker: Tracker = stored("tracker")
    recurrences: Recurrences = stored("recurrences")

    def __init__(self, name: str, monitor: Config, shard: Shard, method: str, lateness: float) -> None:
        self._config = config = monitor.watches[name]
        self._method, self._lateness, self._timed = method, lateness, monitor.time is not None
        self._maintenance = MaintenanceSchedule(monitor, name)
        watches, detector = monitor.watches.values(), catalogue.find(method)
        self._trait_fields = list(
            dict.fromkeys(field for each in watches for field in each.by + each.peers + each.categories)
        )
        self._finds_collectives = detector.separates or detector.recognises

        # Watches without a budget of their own share the monitor's. Shards share any budget that is per unit of time.
        budget = config.budget or monitor.budget
        shares = 1 if config.budget else sum(watch.budget is None for watch in watches)
        shares *= 1 if budget.per_event else shard.count
        self.threshold = Threshold(budget.rate / shares, config.statistic_threshold, per_event=budget.per_event)
        self.tracker = Tracker(monitor.name, shard.name, name, config, timed=self._timed, separates=detector.separates)
        self.recurrences = Recurrences(config, None if self._finds_collectives or config.window else config.adopt_after)

    def update(self, observed: Observed, scores: Scores, pending: PendingAdoptions) -> Array:
        """Add the anomalous observations to incidents, and return their rows."""
        timeline, step = observed.events.timeline, observed.step
        elapsed = timeline.position + step.astype(np.float64) if self.threshold.per_event else timeline.watermark[step]
        found = self.threshold.apply(observed.observations, scores.score, scores.statistic, elapsed)
        if len(found.rows):
            found = self._may_fire(found, observed, scores)
            self._track(found, observed, scores, pending)
        return found.rows

    def add_verdict(self, records: list[IncidentRecord], verdict: Verdict) -> None:
        for record in records:
            self.recurrences.mark(record.incident.evidence, real=verdict.kind == "real")
        self.tracker.add_verdict([record.incident.id for record in records], verdict)

    def drift_notice(self, since: float, now: float, position: int, verdict: Verdict) -> Incident | None:
        """An incident to announce the adoption of a drift that has outlasted its own, made from the latest of those.

        None if no incident has been firing since the drift began.
        """
        latest = next((each.incident for each in self.tracker.archive.latest() if not each.incident.storm), None)
        if latest is None or moment(latest.ended, latest.position) < since:
            return None
        return replace(
            latest,
            id=incident_id(latest.id, now),
            entity=dict(_DRIFT.entity),
            opened=verdict.at,
            ended=verdict.at,
            position=position,
            summary="most entities have moved together" + ENDINGS["adopted"],
            resolution="adopted",
            verdicts=[verdict],
        )

    def _may_fire(self, found: Exceedances, observed: Observed, scores: Scores) -> Exceedances:
        """Those whose window may fire, and whose main field moved by at least `min_change`."""
        if observed.may_fire is not None:
            found = found.take(observed.may_fire[found.rows])
        if not (least := self._config.min_change):
            return found

        def moved_enough(row: int) -> bool:
            explanation = scores.explain(row)
            if (column := explanation.weight.argmax()) >= len(self._config.fields):
                return True  # a category has no size
            expected = explanation.expected[column]
            change = abs(observed.observations.values[row, column] - expected)
            return not change < least.amount * (abs(expected) if least.relative else 1)

        return found.take(np.array([moved_enough(row) for row in found.rows], np.bool_))

    def _track(self, found: Exceedances, observed: Observed, scores: Scores, pending: PendingAdoptions) -> None:
        observations, timeline, tracker = observed.observations, observed.events.timeline, self.tracker
        thresholds = dict(zip(found.rows.tolist(), found.threshold.tolist(), strict=True))
        builder = EvidenceBuilder(
            self._config, self._method, self._trait_fields, self._finds_collectives, observed, scores, thresholds
        )
        for anomaly in self._anomalies(found, observed, scores, pending):
            row, cause, wait = anomaly.row, None, None
            if self.recurrences.recurring:
                cause = self.recurrences.match(observations.values[row], observations.codes[row])
            if cause:
                wait = _RECURRENCE_WAIT
            elif observed.quiet is not None and observed.quiet[row]:
                cause = _QUIET
            elif anomaly.drifting:
                tracker.expire(anomaly.watermark, timeline)
                if not tracker.storms.storms:  # a storm that the drift set off already pages for it
                    cause, wait = _DRIFT, max(anomaly.resolve_after, _LONGEST_WAIT)
            if opened := tracker.add(
                anomaly._replace(resolve_after=wait) if wait else anomaly, cause, builder, timeline
            ):
                self.recurrences.count(opened, observations.codes[row], anomaly.time, tracker.opened)

    def _anomalies(
        self, found: Exceedances, observed: Observed, scores: Scores, pending: PendingAdoptions
    ) -> Iterator[Anomaly]:
        rows, nowhere = found.rows, np.zeros(len(found.rows), np.bool_)
        entity, time = observed.observations.entity[rows], observed.observations.time[rows]
        watermark, score = observed.watermark[rows], scores.score[rows]
        # A window is dated by its end, so that its incident is the same whichever event or tick closed it.
        is_closed_window = nowhere if observed.of_event is None else ~observed.of_event[rows]
        columns = (
            rows,
            observed.step[rows],
            observed.events.keys[entity],
            np.where(is_closed_window, time, np.maximum(time, watermark)),
            watermark,
            score,
            found.consecutive,
            self._resolve_after(found.gap) + np.where(pending.due[entity], pending.review_period, 0.0),
            self._maintenance.muted(time),
            nowhere if pending.drift_ceiling is None else score <= pending.drift_ceiling[rows],
            time,
        )
        return map(Anomaly._make, zip(*(column.tolist() for column in columns), strict=True))

    def _resolve_after(self, gap: Array) -> Array:
        """Long enough, unless the config says otherwise, for a slow entity's next observations to have come."""
        step = self._config.step or 0.0
        if self._config.resolve_after is not None:
            return np.full(len(gap), max(self._config.resolve_after, step + self._lateness))
        least = max(900.0, 2 * step + self._lateness) if self._timed else 100.0
        return np.maximum(np.minimum(gap * (0 if step else 6), _LONGEST_WAIT), least)
