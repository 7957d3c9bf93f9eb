"""What each incident's entity did before and during it, for a chart. Nothing here bears on a score."""

import math
from collections.abc import Iterable
from copy import copy
from datetime import datetime

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.monitor.incidents.incident import Change, Incident
from streamdetect.monitor.lookback import Lookback
from streamdetect.monitor.monitor import Monitor
from streamdetect.monitor.watch import Watch

TIME, SCORE, ANOMALOUS = range(3)
MOST_FOLLOWED, MOST_KEPT = 100, 200  # for each watch
_MOST_IN_STORMS = 20
_MOST_FIELDS = 3
_LEAD_POINTS, _LEAD_SECONDS = 400, 3600.0  # whichever goes further back
_BUCKETS = 80  # before the opening, and as many after it. Each keeps two points
_MOST_EXPLAINED = 60


class Trace(msgspec.Struct):
    """Its table has a row for each point: time, score, anomalous, then each field's value, low and high."""

    fields: list[str]
    points: bytes = b""

    @property
    def table(self) -> Array:
        return np.frombuffer(self.points, "<f8").reshape(-1, 3 + 3 * len(self.fields))

    def columns(self, field: str) -> Array:
        """The field's values, and the low and high ends of what was expected of each. NaN where unknown."""
        start = 3 + 3 * self.fields.index(field)
        return self.table[:, start : start + 3].T


class OpenTrace(msgspec.Struct):
    trace: Trace
    key: int
    opened: float
    ended: float = math.inf


class StoredTraces(msgspec.Struct):
    open: dict[str, OpenTrace] = {}
    finished: dict[str, Trace] = {}


def moment(time: str | None, otherwise: float) -> float:
    return datetime.fromisoformat(time).timestamp() if time else otherwise


class Traces:
    """Give `note` the changes of each call to the monitor. A monitor without this keeps no observations."""

    def __init__(self, monitor: Monitor, saved: dict[str, StoredTraces] | None = None) -> None:
        before = saved or {}
        self._watches = {
            name: _WatchTraces(watch, StoredTraces() if name in monitor.restarted else before.get(name, StoredTraces()))
            for name, watch in monitor.watches.items()
        }

    def note(self, changes: Iterable[Change]) -> None:
        by_watch: dict[str, dict[str, Incident]] = {}
        for change in changes:
            by_watch.setdefault(change.incident.watch, {})[change.incident.id] = change.incident
        for name in by_watch.keys() & self._watches.keys():
            self._watches[name].note(by_watch[name].values())

    def of(self, incident: Incident) -> Trace | None:
        return self._watches[incident.watch].get(incident.id) if incident.watch in self._watches else None

    def save(self) -> dict[str, StoredTraces]:
        """A copy that later events do not alter."""
        for each in self._watches.values():
            each.extend()
        return {
            name: StoredTraces({key: copy(trace) for key, trace in each.saved.open.items()}, dict(each.saved.finished))
            for name, each in self._watches.items()
        }


class _WatchTraces:
    def __init__(self, watch: Watch, saved: StoredTraces) -> None:
        self.saved, self._watch = saved, watch
        self._names = [measure.text for measure in watch.config.fields]
        self._lookback = watch.lookback = Lookback(len(self._names), self.extend)
        self._read = 0

    def get(self, incident: str) -> Trace | None:
        if followed := self.saved.open.get(incident):
            self.extend()
            return followed.trace
        return self.saved.finished.get(incident)

    def note(self, incidents: Iterable[Incident]) -> None:
        followed, kept = self.saved.open, self.saved.finished
        new: dict[str, OpenTrace] = {}
        over = []
        for incident in incidents:
            if not (each := followed.get(incident.id)):
                has_room = len(followed) + len(new) < (_MOST_IN_STORMS if incident.storm else MOST_FOLLOWED)
                if incident.id in kept or not (has_room and (each := self._begin(incident))):
                    continue
                new[incident.id] = each
            if incident.status == "resolved":
                each.ended = moment(incident.ended, math.inf)
                over.append(incident.id)
        if new or over:
            self.extend()
            self._add(list(new.values()), since=0)
            followed |= new
        kept |= {incident: followed.pop(incident).trace for incident in over}
        while len(kept) > MOST_KEPT:
            del kept[next(iter(kept))]

    def extend(self) -> None:
        self._add(list(self.saved.open.values()), self._read)
        self._read = self._lookback.count

    def _begin(self, incident: Incident) -> OpenTrace | None:
        record = self._watch.reporter.tracker.find(incident.id)
        if not record or self._watch.intake.entities.row_of(record.key) is None:
            return None  # a storm or a drift, which is no one entity's
        fields = [each.field for each in incident.evidence.fields if each.field in self._names][:_MOST_FIELDS]
        return OpenTrace(Trace(fields), record.key, moment(incident.opened, incident.position))

    def _add(self, followed: list[OpenTrace], since: int) -> None:
        lookback = self._lookback
        rows = [(row, each) for each in followed if (row := self._watch.intake.entities.row_of(each.key)) is not None]
        if not rows:
            return
        numbers = lookback.find([row for row, _ in rows], since)
        owners = lookback.entity[numbers % lookback.size]
        for row, each in rows:
            if len(own := numbers[owners == row]):
                self._add_points(each, own)

    def _add_points(self, followed: OpenTrace, numbers: Array) -> None:
        lookback, trace = self._lookback, followed.trace
        old, slots = trace.table, numbers % lookback.size
        time = np.concatenate([old[:, TIME], lookback.time[slots]])
        chosen = _chosen(time, np.concatenate([old[:, SCORE], lookback.score[slots]]), followed)
        numbers = numbers[chosen[chosen >= len(old)] - len(old)]
        slots, columns = numbers % lookback.size, [self._names.index(field) for field in trace.fields]
        new = np.full((len(slots), old.shape[1]), np.nan)
        new[:, TIME], new[:, SCORE] = lookback.time[slots], lookback.score[slots]
        new[:, ANOMALOUS], new[:, 3::3] = lookback.anomalous[slots], lookback.values[slots][:, columns]
        for place, explanation in lookback.explain(numbers, _MOST_EXPLAINED if columns else 0).items():
            new[place, 4::3], new[place, 5::3] = explanation.low[columns], explanation.high[columns]
        table = np.concatenate([old[chosen[chosen < len(old)]], new])
        followed.trace = Trace(trace.fields, table.astype("<f8").tobytes())


def _chosen(time: Array, score: Array, followed: OpenTrace) -> Array:
    """The points to keep, in rising order: a lead-in, the incident and a little after it, thinned if many."""
    before = np.flatnonzero(time < followed.opened)
    before = before[
        (np.arange(len(before)) >= len(before) - _LEAD_POINTS) | (time[before] >= followed.opened - _LEAD_SECONDS)
    ]
    start = time[before].min(initial=followed.opened)
    after = np.flatnonzero((time >= followed.opened) & (time <= followed.ended + (followed.ended - start) / 4))
    return np.sort(np.concatenate([part[_thinned(time[part], score[part])] for part in (before, after)]))


def _thinned(time: Array, score: Array) -> Array:
    """Of each stretch of time, the first point and the most surprising: so no peak is lost, nor all that is usual."""
    if len(time) <= 2 * _BUCKETS:
        return np.arange(len(time))
    bucket = ((time - time.min()) / (np.ptp(time) or 1) * (_BUCKETS - 1)).astype(np.uint8)
    order = np.argsort(bucket, kind="stable")
    stretches = np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1)
    score = np.nan_to_num(score)
    return np.unique([point for each in stretches for point in (each[0], each[score[each].argmax()])])
