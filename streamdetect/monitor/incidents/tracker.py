"""The life cycle of one watch's incidents.

An entity's first anomaly makes a pending incident. That opens once `for` and `min_count` are met, is announced again
when its score doubles, and resolves when the watermark passes its deadline, which each anomaly moves on. One whose
entity has fallen silent waits for it to return. Each change is reported to `Grouping`, which decides what users hear.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Set
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from streamdetect.config import WatchConfig
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.durations import Durations
from streamdetect.monitor.incidents.archive import EVERYONE, AnomalySample, IncidentArchive, IncidentRecord
from streamdetect.monitor.incidents.collectives import Collectives, Footprint
from streamdetect.monitor.incidents.evidence import EvidenceBuilder
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import (
    ENDINGS,
    Evidence,
    Example,
    Incident,
    Point,
    Resolution,
    Verdict,
    incident_id,
    iso,
    resolved,
)
from streamdetect.stateful import State, Stateful, stored

MOST_OPEN = 20_000  # beyond this, further entities share one incident
CLEARLY_WORSE = 2.0  # times the score last announced
# A group hears of a member's anomaly once the score has risen by this factor, or so many seconds have passed.
_REPORTED_RISE, _REPORTED_SECONDS = 1.05, 60.0
_EXAMPLES = 3
_FIRST_SAMPLES = 8
_SPANS = 8  # resolved incidents of an entity that a replay is checked against
_RESOLVING_VERDICTS: dict[str, Resolution] = {"normal": "marked_normal", "adopted": "adopted"}


class Anomaly(msgspec.Struct, gc=False):
    """One observation that passed the threshold."""

    at: int  # its number in the evidence builder
    row: int
    step: int
    key: int  # of its entity
    time: float  # when it could first be known
    watermark: float
    score: float
    consecutive: bool  # the entity's previous observation was anomalous too
    resolve_after: float  # seconds
    muted: bool  # by maintenance, or by a person
    drifting: bool  # a drift of the whole population explains it
    dated: float  # the observation's own time
    silent: bool  # it is a window without events


class Sequel(msgspec.Struct, gc=False):
    """An observation that is no anomaly, but tells how its entity's incident stands."""

    row: int
    key: int
    time: float
    watermark: float
    goes_on: bool  # the behaviour is still too unusual to be learned
    is_heard: bool  # it is a closed window with events in it


class SharedCause(NamedTuple):
    """What the anomalies of many entities have in common, for them to share one incident."""

    entity: dict[str, str]  # what that incident shows in place of an entity
    preface: str  # of its summary

    @property
    def key(self) -> int:
        return int(incident_id(self.entity), 16)


QUIET = SharedCause({"stream": "quiet"}, "the whole stream has gone quiet. The worst: ")
QUIET_KEY = QUIET.key
DRIFT = SharedCause(
    {"drift": "everyone"}, "most entities have moved together, and are relearned if it lasts. The worst: "
)
DRIFT_KEY = DRIFT.key
ReportKind = Literal["opened", "updated", "progressed", "resolved"]  # only its group hears that one has progressed


class Opening(msgspec.Struct, gc=False):
    """What decides which group a new incident joins."""

    time: float
    pace: float  # of its watch
    names: dict[str, str]  # its values of the fields that any watch, or `group`, reads as names
    may_storm: bool
    drifting: bool


class Report(msgspec.Struct, gc=False):
    step: int
    kind: ReportKind
    record: IncidentRecord
    opening: Opening | None = None


class _OpenIncident(msgspec.Struct, gc=False):
    """A firing incident or, while `id` is empty, a pending one."""

    entity: dict[str, str]
    first: float  # the time of the anomaly from which `for` counts
    last: float = -math.inf  # the time of the latest anomaly
    deadline: float = -math.inf  # `resolve_after` past the watermark at an anomaly
    event_time_deadline: float = -math.inf  # `resolve_after` past `last`, which may lie ahead of the watermark
    anomalies: int = 0
    score: float = -1.0
    announced_score: float = 0.0
    id: str = ""
    opened: float = 0.0
    position: int = 0
    summary: str = ""
    evidence: Evidence | None = None
    examples: tuple[Example, ...] = ()
    severity: str = ""  # as it was at the opening, since destinations route and identify by it
    preface: str = ""  # set only for a shared cause
    samples: tuple[AnomalySample, ...] = ()  # the first few anomalies, then those whose number is a power of two
    peak: AnomalySample | None = None
    peak_point: Point | None = None
    last_point: Point | None = None
    reported_score: float = 0.0
    reported_at: float = 0.0
    verdicts: tuple[Verdict, ...] = ()
    owner: int = 0  # for a collective, the key of its entity
    lasted: float = 0.0  # for a collective, the seconds from its first anomaly to its latest, less long gaps
    earliest_dated: float = math.inf  # with `latest_dated`, the span of its anomalies' own times
    latest_dated: float = -math.inf
    silent_since: float | None = None  # the time of its first empty window, until its entity sends again

    def add(self, anomaly: Anomaly, builder: EvidenceBuilder) -> None:
        if not (anomaly.consecutive or self.id):
            self.first = anomaly.time
        self.anomalies = count = self.anomalies + 1
        self.prolong(anomaly.time, anomaly.watermark, anomaly.resolve_after)
        if anomaly.dated < self.earliest_dated:
            self.earliest_dated = anomaly.dated
        if anomaly.dated > self.latest_dated:
            self.latest_dated = min(anomaly.dated, anomaly.watermark + anomaly.resolve_after)
        if count <= _EXAMPLES:
            self.examples += (builder.example(anomaly.at),)
        if count <= _FIRST_SAMPLES or count.bit_count() == 1:
            self.samples += (builder.sample(anomaly.at),)

    def prolong(self, time: float, watermark: float, resolve_after: float) -> None:
        self.last, self.event_time_deadline = time, time + resolve_after
        if watermark + resolve_after > self.deadline:
            self.deadline = watermark + resolve_after

    def is_awaited(self, now: float, retire_after: float) -> bool:
        """Whether its entity is silent, and still expected back."""
        if self.silent_since is None or not self.id:
            return False
        is_real = bool(self.verdicts) and self.verdicts[-1].kind == "real"
        return is_real or now < self.silent_since + retire_after


class Tracker(Stateful):
    """Reports are queued until `take_reports`."""

    open: dict[int, _OpenIncident] = stored("open")  # by the key of an entity, a collective or a shared cause
    opened: int = stored("opened")  # how many ever have
    resolved_spans: dict[int, list[tuple[float, float]]] = stored("resolved_spans")  # by key, the latest last
    collectives: Collectives = stored("collectives")
    archive: IncidentArchive = stored("archive")  # which `Grouping` fills

    def __init__(
        self, monitor: str, shard: str, watch: str, config: WatchConfig, durations: Durations,
        *, timed: bool, separates: bool = False, archive_bytes: float = math.inf,
    ) -> None:  # fmt: skip
        """With `separates`, each collective of an entity is an incident of its own."""
        self._monitor, self._shard, self._watch, self._config = monitor, shard, watch, config
        self._durations, self._timed, self._separates = durations, timed, separates
        self._min_count = 1 if config.aggregated else config.min_count  # for windows it counts their events instead
        self.open, self.opened, self.resolved_spans = {}, 0, {}
        self.collectives, self.archive = Collectives(), IncidentArchive(archive_bytes)
        self._deadlines: list[tuple[float, int]] = []  # a heap, in which an entry may be earlier than the real deadline
        self._firing: dict[str, int] = {}  # keys, by id
        self.silent: set[int] = set()  # the keys of those with a `silent_since`
        self._reports: list[Report] = []
        # The highest-scoring rows that are not yet explained. That waits, because in a flood each row is a new peak.
        self._peaks: dict[int, tuple[EvidenceBuilder, int]] = {}
        self._lasts: dict[int, tuple[EvidenceBuilder, int]] = {}  # likewise, the latest anomalies

    def restore(self, state: State) -> None:
        super().restore(state)
        self._deadlines = sorted((each.deadline, key) for key, each in self.open.items())
        self._firing = {each.id: key for key, each in self.open.items() if each.id}
        self.silent = {key for key, each in self.open.items() if each.silent_since is not None}

    def count_firing(self) -> int:
        return len(self._firing)

    def has_many_firing(self) -> bool:
        """Enough for a storm."""
        return bool(self._config.by) and len(self._firing) >= (self._config.storm or math.inf)

    def is_firing(self, key: int) -> bool:
        return key in self.open and bool(self.open[key].id)

    def firing_ids(self) -> Set[str]:
        return self._firing.keys()

    def firing_records(self) -> list[IncidentRecord]:
        return [self._record(key) for key, each in self.open.items() if each.id]

    def firing_headlines(self) -> list[Headline]:
        """Many times as quick as making them from `firing_records`."""
        return [
            Headline(
                each.id, self._watch, each.entity, each.severity, each.opened if self._timed else each.position,
                each.position, each.score, each.verdicts[-1].kind if each.verdicts else None, each.evidence.members,
            )
            for each in self.open.values()
            if each.id and each.evidence
        ]  # fmt: skip

    def firing_collectives(self) -> list[tuple[IncidentRecord, float]]:
        """Each with the seconds that it has lasted."""
        lasting = ((key, each.lasted) for key, each in self.open.items() if each.id and each.lasted)
        return [(self._record(key), lasted) for key, lasted in lasting]

    def find(self, incident: str) -> IncidentRecord | None:
        return self._record(self._firing[incident]) if incident in self._firing else self.archive.get(incident)

    def add(self, anomaly: Anomaly, cause: SharedCause | None, builder: EvidenceBuilder, start: int) -> Evidence | None:
        """Add an anomaly to its incident. Returns the evidence if that opened one for a single entity.

        `start` is the position of step 0. Before this and `follow`, `expire` must have reached the watermark.
        """
        key, footprint = anomaly.key, builder.footprint(anomaly.at)
        if footprint and self._separates:
            key = self.collectives.key_of(anomaly.key, footprint)
        if key in self.open:
            cause = None  # an entity that already has an incident of its own keeps it
        elif not cause and len(self.open) >= MOST_OPEN:
            cause = SharedCause({}, f"more than {MOST_OPEN:,} entities are anomalous at once, such as ")
        key = cause.key if cause else key

        current = self.open.get(key)
        if anomaly.muted and not (current and current.id):
            return None
        if current is None:
            if self._is_replayed(key, anomaly):
                return None
            entity, preface = cause or (builder.entity(anomaly.at), "")
            current = self.open[key] = _OpenIncident(entity, anomaly.time, preface=preface)
            heapq.heappush(self._deadlines, (anomaly.watermark + anomaly.resolve_after, key))
        if footprint and not cause:
            self._extend_collective(key, anomaly, footprint)
        current.add(anomaly, builder)
        self._lasts[key] = builder, anomaly.at
        if anomaly.silent and cause in (None, QUIET) and key not in self.silent:
            current.silent_since = anomaly.time
            self.silent.add(key)
        if anomaly.score > current.score + 1e-6:
            current.score, self._peaks[key] = anomaly.score, (builder, anomaly.at)

        if current.id:
            if current.score >= CLEARLY_WORSE * current.announced_score > 0 and not anomaly.muted:
                self._report("updated", key, anomaly.step)
            elif (
                current.score >= _REPORTED_RISE * current.reported_score > 0
                or anomaly.time >= current.reported_at + _REPORTED_SECONDS
            ):
                self._report("progressed", key, anomaly.step)
        elif anomaly.time - current.first >= self._config.for_ and current.anomalies >= self._min_count:
            self._open(key, anomaly, builder.traits(anomaly.at), start + anomaly.step)
            return None if cause else current.evidence
        return None

    def follow(self, sequel: Sequel) -> None:
        current = self.open.get(sequel.key) if sequel.goes_on else None
        # After a pause the watermark lags, so an incident may be open although its time ran out before this sequel.
        if current and current.id and sequel.time <= max(current.deadline, current.event_time_deadline):
            current.prolong(sequel.time, sequel.watermark, current.event_time_deadline - current.last)
        for key in self.silent & {sequel.key, QUIET_KEY} if sequel.is_heard else ():
            self.open[key].silent_since = None
            self.silent.remove(key)

    def expire(self, now: float, timeline: Timeline) -> None:
        """Resolve the incidents whose deadlines lie before `now`, each at the step that passed its deadline."""
        while self._deadlines and self._deadlines[0][0] < now:
            deadline, key = heapq.heappop(self._deadlines)
            if not (current := self.open.get(key)):  # a verdict has resolved it
                continue
            step = bisect_right(timeline.watermark.data, deadline)
            # The last anomaly may be dated ahead of the watermark. If the watermark has now come within
            # `resolve_after` of that date, the date was right and the wait counts from it. If not, it was wrong.
            date_was_right = timeline.watermark.item(step) >= 2 * current.last - current.event_time_deadline
            if current.deadline == deadline and date_was_right:
                current.deadline = max(deadline, current.event_time_deadline)
            if current.deadline == deadline and current.is_awaited(deadline, self._durations.retire):
                current.deadline = timeline.watermark.item(step) + current.event_time_deadline - current.last
            if current.deadline > deadline:
                heapq.heappush(self._deadlines, (current.deadline, key))
            else:
                self._resolve(key, step, "still_silent" if key in self.silent else "recovered")

    def add_verdict(self, incidents: list[str], verdict: Verdict, step: int = 0) -> None:
        """Add it to these incidents, firing or not. "normal" and "adopted" resolve those that are firing."""
        resolution = _RESOLVING_VERDICTS.get(verdict.kind)
        for incident in incidents:
            if (key := self._firing.get(incident)) is not None:
                self.open[key].verdicts += (verdict,)
                if resolution:
                    self._resolve(key, step, resolution)
                else:
                    self._report("updated", key, step)
            elif record := self.archive.get(incident):
                old = record.incident
                # The ending that an earlier verdict added to the summary is no longer true.
                ending = ENDINGS[old.resolution] if old.resolution in _RESOLVING_VERDICTS.values() else ""
                summary, verdicts = old.summary.removesuffix(ending), [*old.verdicts, verdict]
                self.archive.put(replace(record, incident=replace(old, summary=summary, verdicts=verdicts)))

    def notice(self, entity: dict[str, str], time: float, position: int, summary: str, evidence: Evidence) -> Incident:
        """An incident that never fires. It is announced only if `adopt` is given it."""
        name = incident_id(self._monitor, self._watch, entity, self._shard, time, "notice")
        opened, severity, runbook = iso(time) if self._timed else None, self._config.severity, self._config.runbook
        return Incident(
            name, self._monitor, self._watch, entity, "resolved", severity, opened, opened, position,
            0.0, 0, summary, runbook, evidence,
        )  # fmt: skip

    def adopt(self, records: list[IncidentRecord], verdict: Verdict, step: int) -> None:
        """Resolve these firing incidents, and announce these notices, as adopted."""
        for record in records:
            if (notice := record.incident).status == "resolved":
                notice = resolved(replace(notice, verdicts=[verdict]), "adopted", notice.ended)
                self._reports.append(Report(step, "resolved", replace(record, incident=notice)))
        self.add_verdict([record.incident.id for record in records], verdict, step)

    def resolve_all(self, resolution: Resolution) -> None:
        for _, key in sorted((each.deadline, key) for key, each in self.open.items()):
            self._resolve(key, 0, resolution)
        self._deadlines = []

    def take_reports(self) -> list[Report]:
        """Call this before the next events are indexed, since anomalies must be explained from the current ones."""
        for key in [*self._lasts]:  # which has every key of `_peaks`
            self._explain(key)
        reports, self._reports = self._reports, []
        return reports

    def _is_replayed(self, key: int, anomaly: Anomaly) -> bool:
        """An old event from within an incident that has resolved has paged already. Windows drop such events."""
        is_old = anomaly.dated + anomaly.resolve_after < anomaly.watermark
        return is_old and any(first <= anomaly.dated <= last for first, last in self.resolved_spans.get(key, ()))

    def _remember_span(self, key: int) -> None:
        span = self.open[key].earliest_dated, self.open[key].latest_dated
        self.resolved_spans[key] = [*self.resolved_spans.pop(key, []), span][-_SPANS:]
        if len(self.resolved_spans) > MOST_OPEN:
            del self.resolved_spans[next(iter(self.resolved_spans))]

    def _extend_collective(self, key: int, anomaly: Anomaly, footprint: Footprint) -> None:
        current = self.open[key]
        gap = max(min(anomaly.time, anomaly.watermark) - max(current.last, current.first), 0.0)
        current.owner = anomaly.key
        current.lasted += min(gap, self._durations.longest_gap)
        self.collectives.extend(anomaly.key, key, footprint)

    def _open(self, key: int, anomaly: Anomaly, names: dict[str, str], position: int) -> None:
        current = self.open[key]
        collective = [key] if current.owner else []  # two collectives of one entity can open at the same instant
        current.id = incident_id(self._monitor, self._watch, current.entity or self._shard, anomaly.time, *collective)
        current.opened, current.position, current.severity = anomaly.time, position, self._config.severity
        self._firing[current.id] = key
        self.opened += 1
        may_storm = not current.preface and bool(self._config.by or self._separates)
        opening = Opening(anomaly.time, self._durations.pace, names, may_storm, anomaly.drifting)
        self._report("opened", key, anomaly.step, opening)

    def _resolve(self, key: int, step: int, resolution: Resolution) -> None:
        """A pending incident is dropped without a change."""
        if (current := self.open[key]).id:
            record, ended = self._record(key), iso(max(current.last, current.opened)) if self._timed else None
            incident = record.incident = resolved(record.incident, resolution, ended)
            self._reports.append(Report(step, "resolved", record))
            if not self._config.aggregated:
                self._remember_span(key)
            del self._firing[incident.id]
        self.collectives.drop(self.open.pop(key).owner, key)
        self._peaks.pop(key, None)
        self._lasts.pop(key, None)
        self.silent.discard(key)

    def _report(self, kind: ReportKind, key: int, step: int, opening: Opening | None = None) -> None:
        current = self.open[key]
        current.reported_score, current.reported_at = current.score, current.last
        if kind != "progressed":
            current.announced_score = current.score
        # Samples are left out: only a verdict needs them, and it asks for the record as it is then.
        self._reports.append(Report(step, kind, self._record(key, with_samples=False), opening))

    def _explain(self, key: int) -> _OpenIncident:
        current, peak, last = self.open[key], self._peaks.pop(key, None), self._lasts.pop(key, None)
        if last:
            current.last_point = last[0].point(last[1])
        if peak:
            builder, at = peak
            summary, current.evidence = builder.explain(at)
            current.summary, current.peak = current.preface + summary, builder.sample(at)
            current.peak_point = current.last_point if last == peak else builder.point(at)
        return current

    def _record(self, key: int, *, with_samples: bool = True) -> IncidentRecord:
        current, samples = self._explain(key), []
        assert current.evidence
        # The anomalies of a drift or an overflow have no values in common that a verdict could suppress.
        if with_samples and current.peak and (not current.preface or "pattern" in current.entity):
            samples = [*current.samples, current.peak]
        if with_samples and (whole := self.collectives.whole(current.owner, key)):
            samples.append(AnomalySample(footprint=whole))
        incident = Incident(
            current.id, self._monitor, self._watch, current.entity, "firing", current.severity,
            iso(current.opened) if self._timed else None, None, current.position, round(current.score, 4),
            current.anomalies, current.summary, self._config.runbook,
            replace(current.evidence, examples=list(current.examples)),
            verdicts=list(current.verdicts), peak=current.peak_point, last=current.last_point,
        )  # fmt: skip
        return IncidentRecord(incident, EVERYONE if current.preface else current.owner or key, samples)
