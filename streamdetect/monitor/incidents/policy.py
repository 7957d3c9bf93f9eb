"""A watch's last part: decides which observations are anomalies, and which incident each belongs to."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.detectors.contract import Detector
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.durations import Durations
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.incidents.archive import EVERYONE, IncidentRecord
from streamdetect.monitor.incidents.evidence import EvidenceBuilder, EvidencePlan
from streamdetect.monitor.incidents.incident import Evidence, Verdict
from streamdetect.monitor.incidents.recurrences import Recurrences
from streamdetect.monitor.incidents.threshold import LOWEST_THRESHOLD, Exceedances, Threshold
from streamdetect.monitor.incidents.tracker import (
    DRIFT,
    DRIFT_KEY,
    MOST_OPEN,
    QUIET,
    QUIET_KEY,
    Anomaly,
    Sequel,
    Tracker,
)
from streamdetect.monitor.maintenance import MaintenanceSchedule
from streamdetect.monitor.memory import archive_memory
from streamdetect.monitor.mutes import Mutes, count_muted
from streamdetect.stateful import Stateful, stored
from streamdetect.text import printable


@dataclass(frozen=True)
class Shard:
    """One of `count` monitors that divide a stream's entities between them."""

    name: str = ""
    count: int = 1


class LastingChanges(NamedTuple):
    """What incidents must know of the changes that may be adopted as normal."""

    drift_ceiling: Array  # by observation, the highest score that a drift explains, or 0
    due: Array  # the observations at which an entity's change had lasted long enough


class IncidentPolicy(Stateful):
    """Applies the threshold and the settings that hold an anomaly back, and gives the rest to the tracker."""

    threshold: Threshold = stored("threshold")
    tracker: Tracker = stored("tracker")
    recurrences: Recurrences = stored("recurrences")
    # By key, the changes that are due at the next review. Each has an incident to announce it, in case none is firing.
    notices: dict[int, IncidentRecord] = stored("notices")

    def __init__(
        self, name: str, monitor: Config, shard: Shard, method: str, detector: type[Detector], durations: Durations,
        mutes: Mutes,
    ) -> None:  # fmt: skip
        self._config = config = monitor.watches[name]
        self._durations, self._plan = durations, EvidencePlan(name, monitor, method, detector)
        self._name, self._maintenance, self._mutes = name, MaintenanceSchedule(monitor, name), mutes

        # Watches without a budget of their own share the monitor's. Shards share any budget that is per unit of time.
        budget = config.budget or monitor.budget
        shares = 1 if config.budget else sum(not (watch.budget or watch.rule) for watch in monitor.watches.values())
        shares *= 1 if budget.per_event else shard.count
        rate = 0.0 if config.rule else budget.rate / shares
        self.budget = rate  # this watch's part on this shard, per second or per event
        self.threshold = Threshold(rate, config.statistic_threshold, per_event=budget.per_event)
        self.tracker = Tracker(
            monitor.name,
            shard.name,
            name,
            config,
            durations,
            timed=monitor.time is not None,
            separates=detector.separates,
            archive_bytes=archive_memory(monitor, shard.count),
        )
        self.recurrences, self.notices = Recurrences(config), {}

    def update(self, observed: Observed, scores: Scores, changes: LastingChanges) -> Array:
        """Add the anomalous observations to incidents, and return their rows."""
        timeline, step = observed.events.timeline, observed.step
        elapsed = timeline.position + step.astype(np.float64) if self.threshold.per_event else timeline.watermark[step]
        found, clustered = self.threshold.apply(observed.observations, scores, elapsed, observed.watermark)
        may_go_on = self.tracker.open and (np.count_nonzero(clustered) or DRIFT_KEY in self.tracker.open)
        if len(found.rows) or self.tracker.silent or may_go_on:
            found = found.take(self._may_fire(found.rows, observed, scores))
            self._track(found, clustered, observed, scores, changes)
        if len(changes.due):
            self._write_notices(changes.due, observed, scores)
        return found.rows

    def is_anomalous(self, observed: Observed, scores: Scores, row: int) -> bool:
        """What `update` would decide of this row. It changes nothing."""
        passes = self.threshold.is_passed_by(scores.score.item(row), scores.statistic.item(row))
        return passes and bool(self._may_fire(np.array([row]), observed, scores)[0])

    def reasons(self, observed: Observed, scores: Scores, rows: Array) -> list[str]:
        """Such as "amount was 4,900 (usually 12 to 85)"."""
        builder = EvidenceBuilder(self._plan, observed, scores, rows)
        return [printable(builder.reason(at, [])[0]) for at in range(len(rows))]

    def add_verdict(self, records: list[IncidentRecord], verdict: Verdict) -> None:
        for record in records:
            self.recurrences.mark(record.incident.evidence, real=verdict.kind == "real")
        self.tracker.add_verdict([record.incident.id for record in records], verdict)

    def take_notices(self, now: float, position: int, *, drift_is_due: bool) -> dict[int, IncidentRecord]:
        """A notice for each key whose change has lasted long enough."""
        notices, self.notices = self.notices, {}
        if drift_is_due:
            evidence = Evidence(self._plan.method, 0.0, 0.0, [], [])
            notice = self.tracker.notice(DRIFT.entity, now, position, "most entities have moved together", evidence)
            notices[EVERYONE] = IncidentRecord(notice, EVERYONE, [])
        for record in notices.values():  # only at a review is the threshold the same however the stream is batched
            evidence = replace(record.incident.evidence, threshold=round(self.threshold.score, 4))
            record.incident = replace(record.incident, evidence=evidence)
        return notices

    def _may_fire(self, rows: Array, observed: Observed, scores: Scores) -> Array:
        """Whether each one's window may fire, and its main field moved by at least `min_change`."""
        may_fire = np.ones(len(rows), np.bool_) if observed.may_fire is None else observed.may_fire[rows]
        if not (least := self._config.min_change):
            return may_fire

        def moved_enough(row: int) -> bool:
            explanation = scores.explain(row)
            if (column := explanation.weight.argmax()) >= len(self._config.fields):
                return True  # a category has no size
            expected = explanation.expected[column]
            change = abs(observed.observations.values[row, column] - expected)
            return not change < least.amount * (abs(expected) if least.relative else 1)

        may_fire[may_fire] = [moved_enough(row) for row in rows[may_fire]]
        return may_fire

    def _write_notices(self, due: Array, observed: Observed, scores: Scores) -> None:
        """Written now, since an entity's name and evidence are at hand only with one of its observations."""
        due = due[~np.isnan(scores.score[due])]
        keys = observed.events.keys[observed.observations.entity[due]]
        first = np.sort(np.unique(keys, return_index=True)[1])
        builder, start = EvidenceBuilder(self._plan, observed, scores, due[first]), observed.events.timeline.position
        for at, (row, key) in enumerate(zip(due[first].tolist(), keys[first].tolist(), strict=True)):
            if key not in self.notices and len(self.notices) < MOST_OPEN:
                now, position = observed.watermark.item(row), start + observed.step.item(row)
                notice = self.tracker.notice(builder.entity(at), now, position, *builder.explain(at))
                notice = replace(notice, score=round(scores.score.item(row), 4))
                self.notices[key] = IncidentRecord(notice, key, [builder.sample(at)])

    def _track(
        self, found: Exceedances, clustered: Array, observed: Observed, scores: Scores, changes: LastingChanges
    ) -> None:
        observations, timeline, tracker = observed.observations, observed.events.timeline, self.tracker
        builder = EvidenceBuilder(self._plan, observed, scores, found.rows, found.threshold)
        anomalies = self._anomalies(found, observed, scores, changes, builder) if len(found.rows) else ()
        sequels = *self._sequels(found.rows, clustered, observed, scores), *_drift_sequels(observed, scores, changes)
        bearing: list[Anomaly | Sequel] = [*sequels, *anomalies]
        for each in sorted(bearing, key=attrgetter("row")):
            tracker.expire(each.watermark, timeline)
            if isinstance(each, Sequel):
                tracker.follow(each)
                continue
            row, cause = each.row, None
            if self.recurrences.recurring:
                main = int(scores.explain(row).weight.argmax())
                cause = self.recurrences.match(observations.values[row], observations.codes[row], main)
            if cause:
                each.resolve_after = self._durations.week
            elif observed.quiet is not None and observed.quiet[row]:
                cause = QUIET
            elif each.drifting and not tracker.has_many_firing():  # if it has, their storm pages for the drift
                cause, each.resolve_after = DRIFT, max(each.resolve_after, self._durations.longest_resolve)
            opened = tracker.add(each, cause, builder, timeline.position)
            if opened and not (self._plan.finds_collectives or self._config.window):
                self.recurrences.count(
                    opened, observations.codes[row], each.time, tracker.opened, self._durations.adopt
                )

    def _sequels(self, anomalous: Array, clustered: Array, observed: Observed, scores: Scores) -> Iterable[Sequel]:
        """The other observations that bear on an incident which is open, or which these anomalies may open."""
        observations, keys, config = observed.observations, observed.events.keys, self._config
        # A lasting fault need not stay above the threshold. It goes on while it is near it, or the model keeps it out.
        # Only an anomaly's cluster counts, since a fast stream has a lone outlier in every `resolve_after`.
        goes_on = clustered & (scores.score > LOWEST_THRESHOLD)
        goes_on &= config.resolve_after is None and config.statistic_threshold is None
        wanted, is_heard = goes_on, np.zeros(len(goes_on), np.bool_)
        if observed.of_event is not None and (self.tracker.silent or not observations.events[anomalous].all()):
            is_heard = ~observed.of_event & (observations.events > 0)
            wanted = goes_on | is_heard
        if not len(rows := np.flatnonzero(wanted)):
            return ()
        opening, is_open = set(keys[observations.entity[anomalous]].tolist()), self.tracker.open.__contains__
        if not (is_open(QUIET_KEY) or (observed.quiet is not None and observed.quiet[anomalous].any())):
            rows = rows[[is_open(key) or key in opening for key in keys[observations.entity[rows]].tolist()]]
        goes_on = goes_on[rows] & self._may_fire(rows, observed, scores)
        columns = rows, keys[observations.entity[rows]], _known_at(rows, observed), observed.watermark[rows]
        return map(Sequel, *(column.tolist() for column in (*columns, goes_on, is_heard[rows])))

    def _anomalies(
        self, found: Exceedances, observed: Observed, scores: Scores, changes: LastingChanges, builder: EvidenceBuilder
    ) -> Iterable[Anomaly]:
        rows = found.rows
        entity, time = observed.observations.entity[rows], observed.observations.time[rows]
        watermark, score = observed.watermark[rows], scores.score[rows]
        muted = self._maintenance.muted(time)
        for at in range(len(rows) if self._mutes else 0):
            muted[at] |= count_muted(self._mutes, self._name, builder.entity(at), time[at])
        columns = (
            rows,
            observed.step[rows],
            observed.events.keys[entity],
            _known_at(rows, observed),
            watermark,
            score,
            found.consecutive,
            self._durations.resolve(found.gap),
            muted,
            score < changes.drift_ceiling[rows],
            time,
            observed.observations.events[rows] == 0,
        )
        return map(Anomaly, range(len(rows)), *(column.tolist() for column in columns))


def _drift_sequels(observed: Observed, scores: Scores, changes: LastingChanges) -> Iterable[Sequel]:
    """Keep a drift's incident firing. Its anomalies thin out as it is learned, so it would resolve and open again."""
    if not len(rows := np.flatnonzero((changes.drift_ceiling > 0) & (scores.score > LOWEST_THRESHOLD))):
        return ()
    columns = rows.tolist(), _known_at(rows, observed).tolist(), observed.watermark[rows].tolist()
    return (Sequel(row, DRIFT_KEY, time, watermark, True, False) for row, time, watermark in zip(*columns, strict=True))


def _known_at(rows: Array, observed: Observed) -> Array:
    """A closed window is dated by its end, so that its incident is the same whichever event or tick closed it."""
    time = observed.observations.time[rows]
    known = np.maximum(time, observed.watermark[rows])
    return known if observed.of_event is None else np.where(observed.of_event[rows], known, time)
