"""What a person's word, or an adoption, does to one watch."""

import math
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from streamdetect.errors import VerdictError
from streamdetect.monitor.archive import Record
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.incidents.incident import ADOPTED, Verdict, current_verdict, incident_id, iso
from streamdetect.monitor.novelty.adoption import UNDO_SECONDS, Adoption
from streamdetect.monitor.novelty.holds import Holds
from streamdetect.monitor.novelty.patterns import EVERYONE, Exemptions, Pattern, Recurrences
from streamdetect.monitor.tracker import Tracker
from streamdetect.stateful import Stateful


class Verdicts(Stateful):
    """Nothing is adopted without an incident that says so, and through which it can be undone."""

    saved = ("exemptions", "holds", "undoable")

    def __init__(self, tracker: Tracker, adoption: Adoption, recurrences: Recurrences, growing: Any) -> None:
        self._tracker, self._adoption, self._recurrences = tracker, adoption, recurrences
        self.exemptions = Exemptions(growing)
        self.holds = Holds(separates=tracker.separates)
        self.undoable: dict[str, float] = {}  # by incident, until when; for collectives, which are only exempted

    def give(self, record: Record, verdict: Verdict) -> None:
        """A verdict replaces the one before it. One on a storm is on all its members."""
        previous = current_verdict(record.incident)
        if verdict.kind == "undone" and previous is None:
            raise VerdictError(f"incident {record.incident.id} has no verdict to undo.")
        records = [*self._tracker.members(record.incident.id), record]
        if previous == "adopted" and verdict.kind == "undone" and not any(map(self._can_undo, records)):
            raise VerdictError(f"incident {record.incident.id} was adopted too long ago to undo.")
        undone: list[str] = []
        for each in records:
            self.holds.remove(each.incident.id)
            self.exemptions.remove(each.key, each.incident.id)
            if verdict.kind != "normal":
                undone += self._adoption.undo(each.key, each.incident.id)
            if verdict.kind == "normal":
                self._exempt(each)
            elif verdict.kind == "real" or previous == "adopted":
                self.holds.add(each)
            if verdict.kind == "real":
                self._adoption.confirm_anomaly(each.key, [sample.values for sample in each.samples])
            self._recurrences.set_real(each.incident.evidence, verdict.kind == "real")
        pardoned = {each.key for each in records if current_verdict(each.incident) == "real"} - self.holds.held_keys()
        for key in pardoned:
            self._adoption.confirm_anomaly(key, None)
        self._tracker.record([each.incident.id for each in records], verdict, 0, resolve=verdict.kind == "normal")
        # Other incidents' adoptions may have gone with these.
        others = [
            each for each in map(self._tracker.find, undone) if each and current_verdict(each.incident) == "adopted"
        ]
        for each in others:
            self.exemptions.remove(each.key, each.incident.id)
        self._tracker.record([each.incident.id for each in others], replace(verdict, kind="undone"), 0, resolve=False)

    def review(self, now: float, step: int, timeline: Timeline) -> None:
        """Adopt what has lasted long enough, and resolve its incidents, saying so."""
        tracker, after = self._tracker, self._adoption.after
        assert after
        tracker.expire(now, timeline)
        self.undoable = {incident: until for incident, until in self.undoable.items() if until > now}
        self.holds.renew(now, after, [record for record, _ in tracker.firing_collectives()], self._lasts)
        self._announce(self._adopt_entities(now, step, timeline), now, step)
        free = [(record, lasted) for record, lasted in tracker.firing_collectives() if not self.holds.covers(record)]
        self._announce([self._adopt_collective(record, now) for record, lasted in free if lasted >= after], now, step)
        self._adoption.end_review(now, now - max((lasted for _, lasted in free if lasted < after), default=0.0))

    def _lasts(self, incident: str, key: int) -> bool:
        return self._tracker.is_firing(incident) or self._adoption.in_spell(key)

    def _announce(self, adopted: list[str], now: float, step: int) -> None:
        if adopted:
            self._tracker.record(adopted, self._adopted(now), step, resolve=True)

    def _adopted(self, now: float) -> Verdict:
        timed = self._tracker.timed and math.isfinite(now)
        return Verdict("adopted", "streamdetect", *(iso(time) if timed else None for time in (now, now + UNDO_SECONDS)))

    def _adopt_entities(self, now: float, step: int, timeline: Timeline) -> list[str]:
        """Returns the firing incidents that announce it."""
        held, excused = self.holds.held_keys(), self.exemptions.take_used()
        due = [key for key in self._adoption.due(now) if key not in held]
        if EVERYONE in held or not due:
            return []
        records = [record for record in self._tracker.firing_records() if record.incident.id not in self.holds]
        if EVERYONE in due:
            incidents = [record.incident.id for record in records if record.key not in held]
            if any(record.key == EVERYONE for record in records):
                self._adoption.adopt_everyone(now, incidents, held)
                return incidents
            if notice := self._drift_notice(now, timeline.position + step):
                self._adoption.adopt_everyone(now, [*incidents, notice.incident.id], held)
                self._tracker.tell(notice, step)
                return incidents
        # An incident marked normal speaks for the behaviour that it excuses.
        told = {key: [excused[key]] if key in excused else [] for key in due if key != EVERYONE}
        records = [record for record in records if record.key in told]
        for record in records:
            told[record.key].append(record.incident.id)
        unlearned = self._adoption.adopt(now, {key: incidents for key, incidents in told.items() if incidents})
        for record in records:
            if record.key in unlearned:
                self._exempt(record)
        return [record.incident.id for record in records]

    def _drift_notice(self, now: float, position: int) -> Record | None:
        """For a drift that has outlasted its incidents, made from the latest of them."""
        latest = next((each.incident for each in self._tracker.archive.latest("") if not each.incident.storm), None)
        if latest is None:
            return None
        ended = datetime.fromisoformat(latest.ended).timestamp() if latest.ended else latest.position
        if ended < self._adoption.drift.since:
            return None
        verdict = self._adopted(now)
        notice = replace(
            latest,
            id=incident_id(latest.id, now),
            entity={"drift": "everyone"},
            opened=verdict.at,
            ended=verdict.at,
            position=position,
            summary=f"most entities have moved together{ADOPTED}",
            verdicts=[verdict],
        )
        return Record(notice, EVERYONE, [])

    def _adopt_collective(self, record: Record, now: float) -> str:
        """A ring or a patch replaces nothing, so the model stays as it is."""
        self._exempt(record)
        self.undoable[record.incident.id] = now + UNDO_SECONDS
        self._adoption.adopted += 1
        return record.incident.id

    def _can_undo(self, record: Record) -> bool:
        return record.incident.id in self.undoable or self._adoption.can_undo(record.key, record.incident.id)

    def _exempt(self, record: Record) -> None:
        incident = record.incident
        if record.samples:
            pattern = Pattern.of(self._tracker.config, record.samples, incident.evidence, incident.score)
            self.exemptions.add(record.key, incident.id, pattern)
