"""What each incident's entity did before and during it, for its page. Nothing here bears on a score."""

import math
from collections.abc import Iterable
from copy import copy

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.features.names import FORGOTTEN
from streamdetect.monitor.incidents.incident import Change, Example, Incident, time_span
from streamdetect.monitor.monitor import Monitor
from streamdetect.monitor.recent import RecentObservations
from streamdetect.monitor.surroundings import Surroundings, commonest, surroundings
from streamdetect.monitor.watch import Subscriber, Watch

TIME, SCORE, ANOMALOUS = range(3)
MOST_FOLLOWED, MOST_KEPT = 100, 200  # for each watch
_MOST_MEMBERS = 20
_MOST_FIELDS = 3
_LEAD_POINTS, _LEAD_SECONDS = 200, 3600.0  # whichever goes further back
_POINTS_AFTER = 100
_BUCKETS = 50  # before the opening, and as many during the incident. Each keeps up to four points
_LATEST = 5
_MOST_OPEN_WINDOWS = 64  # from one call, or a flood would displace all else


class Latest(msgspec.Struct, frozen=True):
    """One of an entity's latest observations."""

    time: float
    anomalous: bool
    values: Example


class Trace(msgspec.Struct, frozen=True):
    """Its table has a row for each point: time, score, anomalous, then each field's value, low and high."""

    fields: list[str]
    points: bytes = b""
    thinned: bool = False
    latest: list[Latest] = []
    until: float | None = None  # the stream's time, up to which `latest` is complete
    surroundings: Surroundings | None = None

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
    """Give `note` the changes of each call to the monitor. A monitor without this keeps no observations.

    With `thorough`, more points have their usual ranges, at a cost in speed that only a scan can afford.
    """

    def __init__(self, monitor: Monitor, saved: dict[str, StoredTraces] | None = None, thorough: bool = False) -> None:
        before = saved or {}
        self._watches = {
            name: _WatchTraces(watch, before.get(name, StoredTraces()), thorough)
            for name, watch in monitor.watches.items()
        }

    def note(self, changes: Iterable[Change]) -> None:
        by_watch: dict[str, dict[str, Incident]] = {}
        for change in changes:
            by_watch.setdefault(change.incident.watch, {})[change.incident.id] = change.incident
        for name in by_watch.keys() & self._watches.keys():
            self._watches[name].note(by_watch[name].values())

    def of(self, incident: Incident) -> Trace | None:
        return self._watches[incident.watch].get(incident) if incident.watch in self._watches else None

    def of_entity(self, watch: str, key: int) -> Trace | None:
        """Its latest observations, whether or not it has an incident."""
        return self._watches[watch].of_entity(key)

    def save(self) -> dict[str, StoredTraces]:
        """A copy that later events do not alter."""
        for each in self._watches.values():
            each.extend()
        return {
            name: StoredTraces({key: copy(trace) for key, trace in each.saved.open.items()}, dict(each.saved.finished))
            for name, each in self._watches.items()
        }


class _WatchTraces(Subscriber):
    """Extends the open traces from a watch's recent observations only when it must."""

    def __init__(self, watch: Watch, saved: StoredTraces, thorough: bool) -> None:
        super().__init__(watch)
        self.saved = saved
        self._names = [measure.text for measure in watch.config.fields]
        self._recent = RecentObservations(watch.config, thorough)
        self._read = 0  # how many observations the traces have been extended by
        self._safe_to_drop = 0  # the same, as it was when the ring last needed room
        self._now: float | None = None

    def observe(self, observed: Observed, scores: Scores, anomalous: Array) -> None:
        """Keep these observations (of open windows, only some anomalies), first using those that they displace."""
        recent, size = self._recent, observed.observations.size
        rows = np.arange(size)
        if observed.of_event is not None:
            is_kept = ~observed.of_event
            is_kept[anomalous[:: -1 - len(anomalous) // _MOST_OPEN_WINDOWS]] = True
            rows = rows[is_kept]
        if len(rows := rows[-recent.size :]):
            is_overrun = recent.count + len(rows) - self._safe_to_drop > recent.size
            while recent.calls and (is_overrun or recent.is_full(size)):
                if is_overrun or recent.calls[0].first >= self._safe_to_drop:
                    self.extend()
                    self._safe_to_drop, is_overrun = recent.count, False
                if recent.is_full(size):
                    recent.drop_call()
            recent.add(observed, scores, anomalous, rows)
        if size and math.isfinite(now := float(observed.events.timeline.watermark[-1])):
            self._now = now

    def forget(self, entities: Array) -> None:
        self._recent.entity[np.isin(self._recent.entity, entities)] = -1

    def get(self, incident: Incident) -> Trace | None:
        if followed := self.saved.open.get(incident.id):
            self.extend()
            self._survey(followed, incident)
            return followed.trace
        return self.saved.finished.get(incident.id)

    def of_entity(self, key: int) -> Trace | None:
        if (row := self._watch.entity_row(key)) is None or not len(numbers := self._recent.find([row])):
            return None
        followed = OpenTrace(Trace(self._names[:_MOST_FIELDS]), key, self._recent.time[numbers[-1] % self._recent.size])
        self._add([followed], since=0)
        fields = self._watch.config.categories
        usual = [commonest(self._recent, fields[column], column, numbers) for column in range(len(fields))]
        return replace(followed.trace, surroundings=Surroundings(commonest=usual[:_MOST_FIELDS]))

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
            self._survey(each, incident)
            if incident.status == "resolved":
                each.ended = time_span(incident)[1]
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
        record = self._watch.incidents.tracker.find(incident.id)
        if not record or self._watch.entity_row(record.key) is None:
            return None  # a storm or a drift, which belongs to no single entity
        fields = [each.field for each in incident.evidence.fields if each.field in self._names][:_MOST_FIELDS]
        return OpenTrace(Trace(fields), record.key, time_span(incident)[0])

    def _survey(self, followed: OpenTrace, incident: Incident) -> None:
        if (row := self._watch.entity_row(followed.key)) is not None:
            found = surroundings(self._recent, self._watch, row, incident, followed.trace.surroundings)
            followed.trace = replace(followed.trace, surroundings=found)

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
            each.trace = replace(each.trace, until=each.trace.until if self._now is None else self._now)

    def _add_points(self, followed: OpenTrace, numbers: Array) -> None:
        recent, trace = self._recent, followed.trace
        latest = [*trace.latest, *(self._latest(number, trace.fields) for number in numbers[-_LATEST:].tolist())]
        old, slots = trace.table, numbers % recent.size
        columns = [self._names.index(field) for field in trace.fields]
        time = np.concatenate([old[:, TIME], recent.time[slots]])
        ranks = [np.concatenate([old[:, SCORE], recent.score[slots]])]
        if columns:
            value = np.concatenate([old[:, 3], recent.values[slots, columns[0]]])
            ranks += [value, -value]
        chosen, thinned = _chosen(time, ranks, followed)
        numbers = numbers[chosen[chosen >= len(old)] - len(old)]
        slots = numbers % recent.size
        new = np.full((len(slots), old.shape[1]), np.nan)
        new[:, TIME], new[:, SCORE] = recent.time[slots], recent.score[slots]
        new[:, ANOMALOUS], new[:, 3::3] = recent.anomalous[slots], recent.values[slots][:, columns]
        if columns:
            new[:, 4::3], new[:, 5::3] = recent.ranges(numbers, followed.opened)[:, :, columns].transpose(1, 0, 2)
        points = np.concatenate([old[chosen[chosen < len(old)]], new]).astype("<f8").tobytes()
        followed.trace = replace(trace, points=points, thinned=trace.thinned or thinned, latest=latest[-_LATEST:])

    def _latest(self, number: int, fields: list[str]) -> Latest:
        recent, slot = self._recent, number % self._recent.size
        numbers = {field: recent.values.item(slot, self._names.index(field)) for field in fields}
        values: Example = {field: value if math.isfinite(value) else None for field, value in numbers.items()}
        for column, field in enumerate(self._watch.config.categories[:_MOST_FIELDS]):
            name = recent.name(number, column)
            values[field] = FORGOTTEN if name is None else name or None
        return Latest(recent.time.item(slot), recent.anomalous.item(slot), values)


def _chosen(time: Array, ranks: list[Array], followed: OpenTrace) -> tuple[Array, bool]:
    """The points to keep, in rising order: a lead-in, the incident and a little after it. Also, if they are thinned."""
    before = np.flatnonzero(time < followed.opened)
    before = before[
        (np.arange(len(before)) >= len(before) - _LEAD_POINTS) | (time[before] >= followed.opened - _LEAD_SECONDS)
    ]
    during = np.flatnonzero((time >= followed.opened) & (time <= followed.ended))
    parts = [np.flatnonzero(time > followed.ended)[:_POINTS_AFTER]]
    for part in (before, during):
        if len(part) > 4 * _BUCKETS:
            width = np.ptp(time[part]) / (_BUCKETS - 1) or 1.0
            part = part[highest_of_buckets(time[part], width, [rank[part] for rank in (time, *ranks)])]
        parts.append(part)
    return np.sort(np.concatenate(parts)), len(parts[1]) + len(parts[2]) < len(before) + len(during)


def highest_of_buckets(time: Array, width: float, ranks: list[Array]) -> Array:
    """The points that are highest by any of the ranks in their bucket of time, as in M4 (Jugel et al., 2014)."""
    bucket = np.floor(time / width)
    bucket = (bucket - bucket.min()).astype(np.intp)
    kept = np.zeros(len(time), np.bool_)
    for rank in ranks:
        best = np.full(bucket.max() + 1, -np.inf)
        np.fmax.at(best, bucket, rank.astype(np.float64, copy=False))
        tied = np.flatnonzero(rank == best[bucket])
        kept[tied[np.unique(bucket[tied], return_index=True)[1]]] = True
    return np.flatnonzero(kept)
