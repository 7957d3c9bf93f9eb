"""From one watch's scores to its incidents: the threshold, the settings that hold an anomaly back, the tracker."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.detectors import catalogue
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.alarm import Alarm, Alarms
from streamdetect.monitor.case import Anomaly, Gathering
from streamdetect.monitor.maintenance import Schedule
from streamdetect.monitor.names import Names
from streamdetect.monitor.novelty.patterns import Recurrences
from streamdetect.monitor.subjects import EachEvent, Placed, Subjects
from streamdetect.monitor.tracker import Tracker
from streamdetect.monitor.witness import Witness
from streamdetect.stateful import Stateful
from streamdetect.text import printable

_LONGEST_QUIET = 6 * 3600.0
_PATTERN_QUIET = 7 * 86_400.0
_DRIFT = Gathering(
    {"drift": "everyone"}, "most entities have moved together, and are relearned if it lasts. The worst: "
)


@dataclass(frozen=True)
class Shard:
    """One of `count` monitors that divide a stream's entities between them."""

    name: str = ""
    count: int = 1


class Reporter(Stateful):
    saved = ("alarm", "tracker", "recurrences", "members")

    def __init__(self, name: str, monitor: Config, shard: Shard, method: str, subject: EachEvent) -> None:
        self.config = config = monitor.watches[name]
        self._method, self._subject = method, subject
        watches = monitor.watches.values()
        self._names = list(dict.fromkeys(field for each in watches for field in each.by + each.peers + each.categories))
        budget = config.budget or monitor.budget
        sharers = 1 if config.budget else sum(watch.budget is None for watch in watches)
        sharers *= 1 if budget.per_event else shard.count
        self.alarm = Alarm(budget.rate / sharers, config.statistic_threshold, per_event=budget.per_event)
        kind, timed = catalogue.find(method), monitor.time is not None
        self.members, self._collective = Names(config.categories, kind.names), kind.separates or kind.recognises
        self.tracker = Tracker(monitor.name, shard.name, name, config, timed=timed, separates=kind.separates)
        self.schedule = Schedule(monitor, name)
        self.grace: Callable[[Array], Array] = np.zeros_like  # by entity, how much longer its incident stays open
        self.recurrences = Recurrences(config, None if self._collective else config.adopt_after)

    def report(self, placed: Placed, subjects: Subjects, scores: Scores, drift: Array | None) -> Array:
        """Pass the anomalous rows to the tracker, and return them. `drift` explains scores up to its own."""
        timeline, step = placed.timeline, subjects.step
        elapsed = timeline.position + step.astype(np.float64) if self.alarm.per_event else timeline.now[step]
        alarms = self.alarm.judge(subjects.observations, scores.score, scores.statistic, elapsed)
        if len(alarms.rows):
            alarms = self._large_enough(alarms, subjects, scores)
            self._track(alarms, placed, subjects, scores, drift)
        return alarms.rows

    def _large_enough(self, alarms: Alarms, subjects: Subjects, scores: Scores) -> Alarms:
        """Those that may fire, and whose most telling field moved by at least `min_change`."""
        if subjects.may_fire is not None:
            alarms = alarms.take(subjects.may_fire[alarms.rows])
        if not (least := self.config.min_change):
            return alarms

        def moved_enough(row: int) -> bool:
            explanation = scores.explain(row)
            if (column := explanation.weight.argmax()) >= len(self.config.fields):
                return True  # a category has no size
            expected = explanation.expected[column]
            change = abs(subjects.observations.values[row, column] - expected)
            return not change < least.amount * (abs(expected) if least.relative else 1)

        return alarms.take(np.array([moved_enough(row) for row in alarms.rows], np.bool_))

    def _track(self, alarms: Alarms, placed: Placed, subjects: Subjects, scores: Scores, drift: Array | None) -> None:
        rows, observations, timeline = alarms.rows, subjects.observations, placed.timeline
        step, time = subjects.step[rows], observations.time[rows]
        now = subjects.now[rows]
        # A window is dated by its end, so that its incident is the same whichever event or tick closed it.
        closed = np.zeros(len(rows), np.bool_) if subjects.of_event is None else ~subjects.of_event[rows]
        columns = (
            rows,
            step,
            placed.keys[observations.entity[rows]],
            np.where(closed, time, np.maximum(time, now)),
            now,
            scores.score[rows],
            alarms.unbroken,
            self._quiet(alarms.pause) + self.grace(observations.entity[rows]),
            self.schedule.covers(self.schedule.muting, time),
        )
        thresholds = dict(zip(rows.tolist(), alarms.threshold.tolist(), strict=True))
        witness = Witness(
            self.config,
            self._method,
            self._subject,
            placed,
            subjects,
            scores,
            thresholds,
            self._names,
            self.members,
            self._collective,
        )
        for anomaly in map(Anomaly._make, zip(*(column.tolist() for column in columns), strict=True)):
            row, gathering = anomaly.row, None
            self.tracker.storms.drifting = drifting = drift is not None and anomaly.score <= drift[row]
            if self.recurrences.offered and (
                pattern := self.recurrences.match(*(each[row] for each in observations[:2]))
            ):
                preface = (
                    f"{printable(pattern)} keeps recurring; if it is new and normal, mark this normal. The worst: "
                )
                gathering, anomaly = Gathering({"pattern": pattern}, preface), anomaly._replace(quiet=_PATTERN_QUIET)
            elif drifting:
                self.tracker.expire(anomaly.now, timeline)
                gathering = None if self.tracker.storms.is_firing() else _DRIFT
                anomaly = anomaly._replace(quiet=max(anomaly.quiet, _LONGEST_QUIET)) if gathering else anomaly
            if opened := self.tracker.note(anomaly, gathering, witness, timeline):
                self.recurrences.count(opened, observations.codes[row], anomaly.time, self.tracker.opened)

    def _quiet(self, pause: Array) -> Array:
        """Long enough, unless the config says otherwise, for a slow entity's next observations to have come."""
        step = self.config.step or 0.0
        if self.config.resolve_after is not None:
            return np.full(len(pause), max(self.config.resolve_after, step + self._subject.delay))
        least = max(900.0, 2 * step + self._subject.delay) if self.tracker.timed else 100.0
        return np.maximum(np.minimum(pause * (0 if step else 6), _LONGEST_QUIET), least)
