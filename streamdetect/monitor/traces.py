"""What each incident's entity did before and during it, for a chart. Nothing here bears on a score."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from copy import copy
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Explanation
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.incidents.incident import Change, Incident, moment
from streamdetect.monitor.monitor import Monitor
from streamdetect.monitor.watch import Watch

TIME, SCORE, ANOMALOUS = range(3)
MOST_FOLLOWED, MOST_KEPT = 100, 200  # for each watch
_MOST_MEMBERS = 20
_MOST_FIELDS = 3
_LEAD_POINTS, _LEAD_SECONDS = 400, 3600.0  # whichever goes further back
_BUCKETS = 80  # before the opening, and as many after it. Each keeps two points
_MOST_EXPLAINED = 60
_MOST_ROWS, _MOST_BYTES = 1 << 18, 8 << 20  # of recent observations
# A call's explanations hold on to its arrays and its model, so fewer of them are kept.
_EXPLAINED_ROWS, _EXPLAINED_CALLS = 1 << 16, 512
# Explaining is slow, so a token bucket limits it: its size, and what each call and each observation adds.
_MOST_CREDIT, _CREDIT_PER_CALL, _CREDIT_PER_ROW = 1000.0, 0.25, 1 / 10_000


class Trace(msgspec.Struct):
    """Its table has a row for each point: time, score, anomalous, then each field's value, low and high."""

    fields: list[str]
    points: bytes = b""

    def __post_init__(self) -> None:
        if len(self.points) % (8 * (3 + 3 * len(self.fields))):
            raise ValueError("its points are not a whole number of rows")

    @property
    def table(self) -> Array:
        return np.frombuffer(self.points, "<f8").reshape(-1, 3 + 3 * len(self.fields))

    def columns(self, field: str) -> Array:
        """The field's values, and the low and high ends of what was expected of each. NaN where unknown."""
        start = 3 + 3 * self.fields.index(field)
        return self.table[:, start : start + 3].T


class OpenTrace(msgspec.Struct):
    """The trace of a firing incident, which still grows."""

    trace: Trace
    key: int
    opened: float
    ended: float = math.inf


class StoredTraces(msgspec.Struct):
    """One watch's traces, by incident."""

    open: dict[str, OpenTrace] = {}
    finished: dict[str, Trace] = {}


class Traces:
    """Give `note` the changes of each call to the monitor. A monitor without this keeps no observations."""

    def __init__(self, monitor: Monitor, saved: dict[str, StoredTraces] | None = None) -> None:
        before = saved or {}
        self._watches = {
            name: _WatchTraces(watch, before.get(name, StoredTraces())) for name, watch in monitor.watches.items()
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
    """Subscribes to a watch, and extends the open traces from its recent observations only when it must."""

    def __init__(self, watch: Watch, saved: StoredTraces) -> None:
        self.saved, self._watch = saved, watch
        self._names = [measure.text for measure in watch.config.fields]
        self._recent = _RecentObservations(len(self._names))
        self._read = 0  # how many observations the traces have been extended by
        self._safe_to_drop = 0  # the same, as it was when the ring last needed room
        watch.subscribe(self)

    def observe(self, observed: Observed, scores: Scores, anomalous: Array) -> None:
        """Keep these observations (of windows, only the closed ones), first using those that they will displace."""
        recent, size = self._recent, observed.observations.size
        rows = range(size) if observed.of_event is None else np.flatnonzero(~observed.of_event)
        if not len(rows := rows[-recent.size :]):
            return
        is_overrun = recent.count + len(rows) - self._safe_to_drop > recent.size
        while recent.calls and (is_overrun or recent.is_full(size)):
            if is_overrun or recent.calls[0].first >= self._safe_to_drop:
                self.extend()
                self._safe_to_drop, is_overrun = recent.count, False
            if recent.is_full(size):
                recent.drop_call()
        recent.add(observed, scores, anomalous, rows)

    def forget(self, entities: Array) -> None:
        self._recent.entity[np.isin(self._recent.entity, entities)] = -1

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
                has_room = len(followed) + len(new) < (_MOST_MEMBERS if incident.parent else MOST_FOLLOWED)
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
        self._read = self._recent.count

    def _begin(self, incident: Incident) -> OpenTrace | None:
        record = self._watch.find(incident.id)
        if not record or self._watch.entity_row(record.key) is None:
            return None  # a storm or a drift, which belongs to no single entity
        fields = [each.field for each in incident.evidence.fields if each.field in self._names][:_MOST_FIELDS]
        return OpenTrace(Trace(fields), record.key, moment(incident.opened, incident.position))

    def _add(self, followed: list[OpenTrace], since: int) -> None:
        recent = self._recent
        rows = [(row, each) for each in followed if (row := self._watch.entity_row(each.key)) is not None]
        if not rows:
            return
        numbers = recent.find([row for row, _ in rows], since)
        owners = recent.entity[numbers % recent.size]
        for row, each in rows:
            if len(own := numbers[owners == row]):
                self._add_points(each, own)

    def _add_points(self, followed: OpenTrace, numbers: Array) -> None:
        recent, trace = self._recent, followed.trace
        old, slots = trace.table, numbers % recent.size
        time = np.concatenate([old[:, TIME], recent.time[slots]])
        chosen = _chosen(time, np.concatenate([old[:, SCORE], recent.score[slots]]), followed)
        numbers = numbers[chosen[chosen >= len(old)] - len(old)]
        slots, columns = numbers % recent.size, [self._names.index(field) for field in trace.fields]
        new = np.full((len(slots), old.shape[1]), np.nan)
        new[:, TIME], new[:, SCORE] = recent.time[slots], recent.score[slots]
        new[:, ANOMALOUS], new[:, 3::3] = recent.anomalous[slots], recent.values[slots][:, columns]
        for place, explanation in recent.explain(numbers, _MOST_EXPLAINED if columns else 0).items():
            new[place, 4::3], new[place, 5::3] = explanation.low[columns], explanation.high[columns]
        table = np.concatenate([old[chosen[chosen < len(old)]], new])
        followed.trace = Trace(trace.fields, table.astype("<f8").tobytes())


class _Call(NamedTuple):
    """The observations of one call to the model."""

    first: int
    rows: Array | range  # which of its observations were kept
    size: int
    explain: Callable[[int], Explanation]


class _RecentObservations:
    """A ring, numbered from 0. An observation costs a few copies, and all searching waits for an incident."""

    def __init__(self, fields: int) -> None:
        self.size = min(_MOST_ROWS, _MOST_BYTES // (17 + 8 * fields))
        self.entity = np.zeros(self.size, np.int32)
        self.time, self.values = np.zeros(self.size), np.zeros((self.size, fields))
        self.score, self.anomalous = np.zeros(self.size, np.float32), np.zeros(self.size, np.bool_)
        self.count = 0
        self.calls: deque[_Call] = deque()
        self._held, self._credit = 0, _MOST_CREDIT

    def is_full(self, size: int) -> bool:
        """Whether a call must be dropped before one of this many observations is added."""
        return self._held + size > _EXPLAINED_ROWS or len(self.calls) >= _EXPLAINED_CALLS

    def drop_call(self) -> None:
        """The oldest call's observations stay, but can no longer be explained."""
        self._held -= self.calls.popleft().size

    def add(self, observed: Observed, scores: Scores, flagged: Array, rows: Array | range) -> None:
        observations, size = observed.observations, observed.observations.size
        anomalous = np.zeros(size, np.bool_)
        anomalous[flagged] = True
        taken = slice(rows.start, size) if isinstance(rows, range) else rows
        start = self.count % self.size
        fitting = min(len(rows), self.size - start)
        for ring, column in (
            (self.entity, observations.entity[taken]),
            (self.time, observations.time[taken]),
            (self.values, observations.values[taken]),
            (self.score, scores.score[taken]),
            (self.anomalous, anomalous[taken]),
        ):
            ring[start : start + fitting] = column[:fitting]
            if fitting < len(rows):
                ring[: len(rows) - fitting] = column[fitting:]
        self.calls.append(_Call(self.count, rows, size, scores.explain))
        self._held += size
        self.count += len(rows)
        self._credit = min(_MOST_CREDIT, self._credit + _CREDIT_PER_CALL + _CREDIT_PER_ROW * size)

    def find(self, entities: list[int], since: int) -> Array:
        """The numbers, from `since` on, of these entities' observations."""
        first, found = max(since, self.count - self.size), []
        while first < self.count:
            part = self.entity[first % self.size :][: self.count - first]
            found.append(first + np.flatnonzero(np.isin(part, entities)))
            first += len(part)
        return np.concatenate([np.zeros(0, np.int64), *found])

    def explain(self, numbers: Array, most: int) -> dict[int, Explanation]:
        """For up to `most` of these observations, evenly spread, by their place in `numbers`."""
        firsts = np.array([call.first for call in self.calls])
        known = np.flatnonzero(~np.isnan(self.score[numbers % self.size]) & (numbers >= firsts[0]))
        count = min(len(known), most, int(self._credit))
        self._credit -= count
        explanations = {}
        for place in known[np.linspace(len(known) - 1, 0, count).astype(int)].tolist():
            call = self.calls[int(np.searchsorted(firsts, numbers[place], "right")) - 1]
            explanations[place] = call.explain(int(call.rows[numbers[place] - call.first]))
        return explanations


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
    """Of each stretch of time, the first point, which is likely to be a usual one, and the one that scored highest."""
    if len(time) <= 2 * _BUCKETS:
        return np.arange(len(time))
    bucket = ((time - time.min()) / (np.ptp(time) or 1) * (_BUCKETS - 1)).astype(np.uint8)
    order = np.argsort(bucket, kind="stable")
    stretches = np.split(order, np.flatnonzero(np.diff(bucket[order])) + 1)
    score = np.nan_to_num(score)
    return np.unique([point for each in stretches for point in (each[0], each[score[each].argmax()])])
