"""A watch's third part: what verdicts and adoptions do to its scores and its model.

| verdict   | effect                                                                                  |
| --------- | --------------------------------------------------------------------------------------- |
| "normal"  | a suppression hides the same behaviour                                                  |
| "real"    | a block keeps the behaviour from being adopted while it lasts; its adoption is reverted |
| "adopted" | the monitor's own: the model is relearned, or a collective is suppressed                |
| "undone"  | the last verdict's effect is removed; an undone adoption is also blocked                |
"""

import math
from collections.abc import Set

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.detectors.contract import LEARN, PEEK, TRUST, Detector
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.durations import Durations
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.feedback.adoption import Adoption
from streamdetect.monitor.feedback.suppressions import Suppressions
from streamdetect.monitor.incidents.archive import EVERYONE, IncidentRecord
from streamdetect.monitor.incidents.collectives import Footprint
from streamdetect.monitor.incidents.incident import Verdict, current_verdict, iso
from streamdetect.monitor.incidents.policy import LastingChanges
from streamdetect.monitor.maintenance import MaintenanceSchedule
from streamdetect.monitor.model import WatchModel
from streamdetect.stateful import Stateful, stored


class _AdoptionBlock(msgspec.Struct):
    key: int
    footprint: Footprint | None  # of a collective, by which it is recognised if it comes back as another incident
    seen: float | None = None  # the latest review at which the behaviour was still going on
    by_config: bool = False  # from `adopt_after: never`, not from a verdict

    def covers(self, record: IncidentRecord) -> bool:
        other = _whole_footprint(record)
        return record.key == self.key and not (self.footprint and other and not self.footprint.overlaps(other))


class Feedback(Stateful):
    """Nothing is adopted without an incident that says so, and through which it can be undone.

    It is told of incidents through their records, and changes the model only where it is passed one.
    """

    adoption: Adoption = stored("adoption")
    suppressions: Suppressions = stored("suppressions")
    blocks: dict[str, _AdoptionBlock] = stored("blocks")  # by incident
    adopted: int = stored("adopted")  # how many adoptions there have been

    def __init__(
        self,
        name: str,
        monitor: Config,
        kind: type[Detector],
        growing: Array,
        durations: Durations,
        entities: EntityTable,
    ) -> None:
        """`durations` and `entities` are only read."""
        self._config, self._timed, self._entities = monitor.watches[name], monitor.time is not None, entities
        self._separates, self._maintenance = kind.separates, MaintenanceSchedule(monitor, name)
        self.adoption = Adoption(self._config, durations, entities)
        self.suppressions = Suppressions(self._config, growing, accumulates=kind.accumulates)
        self._durations, self.blocks, self.adopted = durations, {}, 0

    def limit_learning(self, observed: Observed, *, training: bool) -> Observed:
        """The same observations, with the actions that training, `learn: false`, maintenance and blocks call for."""
        observations = observed.observations
        action = observations.action
        if training:
            action = np.where(action == LEARN, np.uint8(TRUST), action)
        elif not self._config.learn:
            action = np.full_like(action, PEEK)
        if (paused := self._maintenance.learning_paused(observations.time)) is not None:
            action = np.where(paused, np.uint8(PEEK), action)
        # A blocked collective's first events in each window pass the guard. Learned, they would raise it until all did.
        for block in self.blocks.values() if self._separates else ():
            if block.footprint:
                inside = block.footprint.holds(observations) & (observed.events.keys[observations.entity] == block.key)
                action = np.where(inside, np.uint8(PEEK), action)
        if action is observations.action:
            return observed
        return observed._replace(observations=observations._replace(action=action))

    def apply(self, observed: Observed, scores: Scores) -> LastingChanges:
        """Follow the changes that may be adopted, and then lower the scores of suppressed observations in place."""
        if self._config.rule:  # however many entities break it, and for however long
            changes = LastingChanges(np.zeros(len(observed.step), np.float32), np.zeros(0, np.intp))
        else:
            changes = self.adoption.update(observed.observations, scores, observed.watermark)
        self.suppressions.apply(scores, observed.observations, observed.events.keys)
        return changes

    def apply_verdict(self, records: list[IncidentRecord], verdict: Verdict, model: WatchModel) -> list[str]:
        """Replace the effect of each one's verdict. Returns the incidents of the adoptions that this reverted."""
        reverted: list[str] = []
        for record in records:
            self.blocks.pop(record.incident.id, None)
            self.suppressions.remove(record)
            if verdict.kind == "normal":
                self.suppressions.add(record)
                continue
            reverted += self.adoption.undo(record.key, record.incident.id, model)
            if verdict.kind == "real" or current_verdict(record.incident) == "adopted":
                self.blocks[record.incident.id] = _AdoptionBlock(record.key, _whole_footprint(record))
            if verdict.kind == "real" and (row := self._entities.row_of(record.key)) is not None:
                model.confirm_anomaly(row, [sample.values for sample in record.samples])
        were_real = {record.key for record in records if current_verdict(record.incident) == "real"}
        for key in were_real - self._blocked_keys():
            if (row := self._entities.row_of(key)) is not None:
                model.confirm_anomaly(row, None)
        return reverted

    def review_blocks(self, now: float, firing: Set[str], collectives: list[IncidentRecord]) -> None:
        """Lift those whose behaviour has been over for `adopt_after`. If that is `never`, block all that fire."""
        self.blocks = {incident: block for incident, block in self.blocks.items() if not block.by_config}
        for record in collectives if self._durations.adopt == math.inf else ():
            self.blocks.setdefault(
                record.incident.id, _AdoptionBlock(record.key, _whole_footprint(record), by_config=True)
            )
        for incident, block in list(self.blocks.items()):
            if same := next(filter(block.covers, collectives), None):
                block.seen, block.footprint = now, _whole_footprint(same)
            elif block.seen is None or incident in firing or self.adoption.is_changing(block.key):
                block.seen = now
            elif now - block.seen > self._durations.adopt:
                del self.blocks[incident]

    def adopt_changes(
        self, now: float, notices: dict[int, IncidentRecord], firing: list[IncidentRecord], model: WatchModel
    ) -> list[IncidentRecord]:
        """Relearn the keys that have a notice. Returns their firing incidents, or else the notices, to say so."""
        blocked, marked_normal = self._blocked_keys(), self.suppressions.take_used()
        by_key: dict[int, list[IncidentRecord]] = {}
        for record in firing:
            by_key.setdefault(record.key, []).append(record)
        adopted = []
        for key in [EVERYONE] if self.adoption.drift.ceiling else notices:
            if key not in notices or not blocked.isdisjoint((key, EVERYONE)) or not self.adoption.is_changing(key):
                continue
            records = by_key.get(key) or ([] if key in marked_normal else [notices[key]])
            if key == EVERYONE:
                records += [record for record in firing if record.key != key and record.key not in blocked]
            incidents = [record.incident.id for record in records]
            if key in marked_normal:
                incidents.append(marked_normal[key])
            if not self.adoption.relearn(key, incidents, now + self._durations.week, blocked, model):
                for record in records:
                    self.suppressions.add(record)
            self.adopted += 1
            adopted += records
        return adopted

    def adopt_collectives(self, collectives: list[IncidentRecord]) -> list[IncidentRecord]:
        """They are suppressed and not relearned, because they add to an entity's behaviour and replace none of it."""
        adopted = [each for each in collectives if not any(block.covers(each) for block in self.blocks.values())]
        for record in adopted:
            self.suppressions.add(record)
        self.adopted += len(adopted)
        return adopted

    def adopted_verdict(self, now: float) -> Verdict:
        at, undo_until = (iso(now), iso(now + self._durations.week)) if self._timed else (None, None)
        return Verdict("adopted", "streamdetect", at, undo_until)

    def _blocked_keys(self) -> set[int]:
        return {block.key for block in self.blocks.values()}

    def can_undo(self, record: IncidentRecord) -> bool:
        """A collective was only suppressed, which can always be taken back."""
        return bool(_whole_footprint(record)) or self.adoption.can_undo(record.key, record.incident.id)


def _whole_footprint(record: IncidentRecord) -> Footprint | None:
    """A copy, since that of a firing collective goes on growing."""
    whole = record.samples[-1].footprint if record.samples else None
    return Footprint(set(whole.members), whole.place) if whole else None
