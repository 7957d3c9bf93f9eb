"""Gathers one watch's anomalous observations into incidents, which open, get worse and resolve."""

import heapq
from typing import Literal

import msgspec
import numpy as np

from streamdetect.config import WatchConfig
from streamdetect.monitor.archive import Archive, Record
from streamdetect.monitor.case import Anomaly, Case, Gathering, Witness
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.collectives import Collectives
from streamdetect.monitor.incidents.incident import ADOPTED, Change, Evidence, Incident, Verdict, incident_id, iso
from streamdetect.monitor.novelty.patterns import EVERYONE, Sample
from streamdetect.monitor.novelty.spells import LEAST_STRAYS
from streamdetect.monitor.storms import Storms
from streamdetect.stateful import State, Stateful

MOST_CASES = 20_000  # beyond this, further entities share one incident
_STORM_SECONDS = 300.0
_CLEARLY_WORSE = 2.0  # times the score last announced


class Tracker(Stateful):
    def __init__(
        self, monitor: str, shard: str, watch: str, config: WatchConfig, *, timed: bool, separates: bool = False
    ) -> None:
        self.monitor, self.shard, self.watch, self.config, self.timed = monitor, shard, watch, config, timed
        self.collectives, self.separates = Collectives(), separates
        self.storms = Storms(
            config.storm if config.by or separates else None, max(_STORM_SECONDS, config.step or 0.0), shard
        )
        self.archive = Archive()
        self.opened = 0
        self._least = 1 if config.aggregated else config.min_count
        self._cases: dict[int, Case] = {}
        self._deadlines: list[tuple[float, int]] = []  # a heap; a case's real deadline may since have moved later
        self._keys: dict[str, int] = {}  # of the firing incidents
        self._changes: list[tuple[int, Change]] = []
        self._peaks: dict[int, tuple[Witness, int]] = {}  # explained only when needed: in a flood each row is a peak

    def state(self) -> State:
        parts = {
            "storms": self.storms.state(),
            "archive": self.archive.state(),
            "collectives": self.collectives.state(),
        }
        return {"opened": self.opened, "cases": msgspec.msgpack.encode(self._cases), **parts}

    def restore(self, state: State) -> None:
        self.opened = state["opened"]
        self.storms.restore(state["storms"])
        self._cases = msgspec.msgpack.decode(state["cases"], type=dict[int, Case])
        self.archive.restore(state["archive"])
        self.collectives.restore(state["collectives"])
        self._order_deadlines()

    def firing(self) -> list[Incident]:
        return [self._incident(key, "firing") for key, case in self._cases.items() if case.id] + self.storms.firing()

    def count_firing(self) -> int:
        return len(self._keys)

    def firing_records(self) -> list[Record]:
        storms = [Record(storm, EVERYONE, []) for storm in self.storms.firing()]
        return [self._record(key, "firing") for key, case in self._cases.items() if case.id] + storms

    def firing_collectives(self) -> list[tuple[Record, float]]:
        """Each with how long it has lasted."""
        return [
            (self._record(key, "firing"), case.lasted) for key, case in self._cases.items() if case.id and case.lasted
        ]

    def is_firing(self, incident: str) -> bool:
        return incident in self._keys or self.storms.is_firing(incident)

    def find(self, incident: str) -> Record | None:
        if incident in self._keys:
            return self._record(self._keys[incident], "firing")
        storms = (Record(storm, EVERYONE, []) for storm in self.storms.firing() if storm.id == incident)
        return next(storms, None) or self.archive.get(incident)

    def members(self, storm: str) -> list[Record]:
        firing = [self._record(key, "firing") for key, case in self._cases.items() if case.storm == storm]
        return [record for record in self.archive.mentioning(storm) if record.incident.storm == storm] + firing

    def record(self, incidents: list[str], verdict: Verdict, step: int, *, resolve: bool) -> None:
        """Add a verdict to these incidents, firing or not."""
        for incident in sorted(incidents, key=lambda each: not self.storms.is_firing(each)):
            if self.storms.is_firing(incident):
                storm = self.storms.add_verdict(incident, verdict)
                self._changes += [] if resolve else [(step, Change("updated", storm))]
            elif (key := self._keys.get(incident)) is not None:
                self._cases[key].verdicts += (verdict,)
                self._close(key, step) if resolve else self._announce("updated", key, step)
            elif record := self.archive.get(incident):
                record.incident = msgspec.structs.replace(
                    record.incident,
                    summary=record.incident.summary.removesuffix(ADOPTED),
                    verdicts=[*record.incident.verdicts, verdict],
                )
                self.archive.put(record)
        self._order_deadlines()

    def tell(self, record: Record, step: int) -> None:
        """Of an incident that is over as it opens. Pagers do not hear of those."""
        self.archive.put(record)
        self._changes.append((step, Change("resolved", record.incident)))

    def note(
        self, anomaly: Anomaly, gathering: Gathering | None, witness: Witness, timeline: Timeline
    ) -> Evidence | None:
        """Returns the evidence if this opened an entity's incident, outside a storm."""
        row, step, key, time, now, score, _, quiet, muted = anomaly
        if self._deadlines and self._deadlines[0][0] < now:
            self.expire(now, timeline)
        if (extent := witness.extent(row)) and self.separates:
            key = self.collectives.key_of(anomaly.key, extent)
        # An entity that has an incident of its own keeps it.
        if key in self._cases:
            gathering = None
        elif not gathering and len(self._cases) >= MOST_CASES:
            gathering = Gathering({}, f"more than {MOST_CASES:,} entities are anomalous at once, such as ")
        key = gathering.key if gathering else key
        case = self._cases.get(key)
        if muted and not (case and case.id):
            return None
        if case is None:
            entity, preface = gathering or (witness.entity(row), "")
            case = self._cases[key] = Case(entity, time, preface=preface)
            heapq.heappush(self._deadlines, (now + quiet, key))
        if extent and not gathering:
            case.owner = anomaly.key
            pause = max(min(time, now) - max(case.last, case.first), 0.0)
            case.lasted += min(pause, (self.config.adopt_after or 0.0) / LEAST_STRAYS)
            self.collectives.track(case.owner, key, extent)
        case.add(anomaly, witness)
        if score > case.score + 1e-6:
            case.score, self._peaks[key] = score, (witness, row)
        if not case.id:
            if time - case.first >= self.config.for_ and case.anomalies >= self._least:
                case.opened, case.position = time, timeline.position + step
                self._open(key, step, witness.traits(row))
                return None if gathering or case.storm else case.evidence
        elif case.score >= _CLEARLY_WORSE * case.announced > 0 and not muted:
            self._announce("updated", key, step)
        return None

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return [change for _, change in changes]

    def drain(self, timeline: Timeline) -> list[tuple[int, Change]]:
        """The changes up to the end of the timeline, each with its step."""
        self.expire(float(timeline.now[-1]), timeline)
        for key in list(self._peaks):
            self._explain(key)
        changes, self._changes = self._changes, []
        return changes

    def resolve_all(self) -> list[Change]:
        for _, key in sorted((case.deadline, key) for key, case in self._cases.items()):
            self._close(key, 0)
        self._deadlines = []
        return self.take_changes()

    def _order_deadlines(self) -> None:
        self._deadlines = sorted((case.deadline, key) for key, case in self._cases.items())
        self._keys = {case.id: key for key, case in self._cases.items() if case.id}

    def expire(self, now: float, timeline: Timeline) -> None:
        while self._deadlines and self._deadlines[0][0] < now:
            deadline, key = heapq.heappop(self._deadlines)
            case, step = self._cases[key], int(np.searchsorted(timeline.now, deadline, side="right"))
            # If the clock leapt to the event's time, the event was right. If it crept on, the event was misdated.
            if case.deadline == deadline and timeline.now[step] >= 2 * case.last - case.deadline_if_believed:
                case.deadline = max(deadline, case.deadline_if_believed)
            if case.deadline > deadline:
                heapq.heappush(self._deadlines, (case.deadline, key))
            else:
                self._close(key, step)

    def _open(self, key: int, step: int, traits: list[str]) -> None:
        case = self._cases[key]
        collective = [key] if case.owner else []  # two can open at one instant
        case.id = incident_id(self.monitor, self.watch, case.entity or self.shard, case.opened, *collective)
        case.severity, self._keys[case.id] = self.config.severity, key
        self.opened += 1
        self._explain(key)
        incident = self._incident(key, "firing")
        storm, joining = (
            (None, []) if case.preface else self.storms.note(incident, key, case.opened, traits + case.direction())
        )
        for opening in joining:
            if (member := self._cases.get(opening.key)) and member.id == opening.id:
                member.storm = storm
                incident = self._announce("opened" if member is case else "updated", opening.key, step)
                self.storms.join(incident, opening.traits)
        if not storm:
            self._announce("opened", key, step)
        elif news := self.storms.news(storm):
            self._changes.append((step, Change("opened" if news[0] else "updated", news[1])))

    def _close(self, key: int, step: int) -> None:
        if self._cases[key].id:
            incident = self._announce("resolved", key, step)
            self.archive.put(self._record(key, "resolved"))
            del self._keys[incident.id]
            if incident.storm and (storm := self.storms.leave(incident)):
                self.archive.put(Record(storm, EVERYONE, []))
                self._changes.append((step, Change("resolved", storm)))
        self.collectives.drop(self._cases.pop(key).owner, key)
        self._peaks.pop(key, None)

    def _announce(self, kind: Literal["opened", "updated", "resolved"], key: int, step: int) -> Incident:
        self._explain(key)
        self._cases[key].announced = self._cases[key].score
        incident = self._incident(key, "resolved" if kind == "resolved" else "firing")
        self._changes.append((step, Change(kind, incident)))
        return incident

    def _explain(self, key: int) -> None:
        if key in self._peaks:
            self._cases[key].explain(*self._peaks.pop(key))

    def _record(self, key: int, status: Literal["firing", "resolved"]) -> Record:
        self._explain(key)
        case = self._cases[key]
        samples = case.pattern_samples()
        if whole := self.collectives.whole(case.owner, key):
            samples.append(Sample([], [], whole))
        return Record(self._incident(key, status), EVERYONE if case.preface else case.owner or key, samples)

    def _incident(self, key: int, status: Literal["firing", "resolved"]) -> Incident:
        case = self._cases[key]
        assert case.evidence
        return Incident(
            id=case.id,
            monitor=self.monitor,
            watch=self.watch,
            entity=case.entity,
            status=status,
            severity=case.severity,
            opened=iso(case.opened) if self.timed else None,
            ended=iso(max(case.last, case.opened)) if self.timed and status == "resolved" else None,
            position=case.position,
            score=round(case.score, 4),
            anomalies=case.anomalies,
            summary=case.full_summary(),
            runbook=self.config.runbook,
            evidence=msgspec.structs.replace(case.evidence, examples=list(case.examples)),
            storm=case.storm,
            verdicts=list(case.verdicts),
        )
