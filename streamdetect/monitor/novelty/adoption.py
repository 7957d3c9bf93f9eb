"""Relearning an entity, or a whole watch, whose new behaviour has replaced the old."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import LEARN, Observations
from streamdetect.detectors.scorer import Scorer, Scores
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.monitor.novelty.drift import Drift
from streamdetect.monitor.novelty.patterns import EVERYONE
from streamdetect.monitor.novelty.spells import Shadow, Spells
from streamdetect.stateful import State, Stateful

UNDO_SECONDS = 7 * 86_400.0
_REVIEWS = 12  # in each `adopt_after`
_MOST_UNDOABLE = 8  # adoptions of one entity


class Adoption(Stateful):
    """Adopts only at reviews, whose times the stream fixes, so that batching cannot alter a score."""

    saved = ("spells", "shadow", "drift", "next_review", "before", "adopted")

    def __init__(
        self, after: float | None, scorer: Scorer, new_scorer: Callable[[], Scorer], entities: EntityTable
    ) -> None:
        self.after, self._scorer, self._new_scorer, self._entities = after, scorer, new_scorer, entities
        layout = scorer.detector.layout
        self._per_entity = layout.per_entity
        self.spells, self.shadow, self.drift = (
            Spells(after or math.inf),
            Shadow(layout.numbers + layout.categories),
            Drift(),
        )
        self._review_at_once()
        # By key, oldest first: what each adoption replaced, when, and the incidents through which it is undone.
        self.before: dict[int, list[dict[str, Any]]] = {}
        self.adopted = 0
        self._room = (1, 0)

    def state(self) -> State:
        return super().state() | {"after": self.after}

    def restore(self, state: State) -> None:
        super().restore(state if state["after"] == self.after else state | {"next_review": self.next_review})

    def reserve(self, entities: int, groups: int) -> None:
        self._room = entities, groups
        self.spells.reserve(entities)

    def forget(self, entities: Array) -> None:
        self.spells.forget(entities)
        self.shadow.forget(entities)

    def start_over(self) -> None:
        """The clock was wrong, and so is every time kept here."""
        self.forget(np.arange(len(self.spells.entities)))
        self.drift.reset()
        self._review_at_once()

    def note(self, observations: Observations, scores: Scores, now: Array) -> Array | None:
        """Returns, if the population is drifting, the highest score that the drift explains at each row."""
        keep = self.spells.note(observations, scores.excluded & (now > UNSET), now)
        ceilings = None
        if self._per_entity:
            final = observations.action == LEARN
            rows = slice(None) if final.all() else np.flatnonzero(final)
            # Being unlike its peers is no sign that an entity has moved.
            moved = np.where(scores.unrevised > 1, scores.score, scores.unrevised)[rows]
            if (found := self.drift.note(observations.entity[rows], moved, now[rows])) is not None:
                ceilings = np.zeros(len(now))
                ceilings[rows] = found
                keep |= ceilings > 0
        if keep.any():
            self.shadow.keep(observations, now, np.flatnonzero(keep))
        return ceilings

    def grace(self, entities: Array) -> Array:
        """How much longer their incidents stay open. One that is due must last until a review, to announce it."""
        return np.where(self.spells.entities["due"][entities], (self.after or 0.0) / _REVIEWS, 0.0)

    def due(self, now: float) -> list[int]:
        """The keys, or EVERYONE, whose new behaviour has lasted long enough. Entities wait while a drift is young."""
        assert self.after
        keys = self._entities.rows["key"][self.spells.mark_due(self.after)].tolist()
        return [EVERYONE, *keys] if self.drift.since <= now - self.after else [] if self.drift.ceiling else keys

    def adopt_everyone(self, now: float, incidents: list[str], held: set[int]) -> None:
        shadow = self.shadow.since(self.drift.since)
        spared = np.isin(self._entities.rows["key"][shadow.entity], np.array(sorted(held), np.uint64))
        self._note_adoption(EVERYONE, now, incidents, self._relearn(shadow.take(~spared)))
        self.start_over()

    def adopt(self, now: float, incidents: Mapping[int, list[str]]) -> set[int]:
        """Relearn these keys. Returns those that the method could not take in, or was asked to for the second time."""
        unlearned, rows, detector = set(), [], self._scorer.detector
        for key, told in incidents.items():
            row = self._entities.row_of(key)
            assert row is not None
            rows.append(row)
            shadow = self.shadow.since(self.spells.entities["began"][row], row)
            before, again = {"entity": detector.entity_state(row)}, key in self.before
            learned = shadow.size and detector.adopt(shadow)
            if not (learned or self._per_entity):
                before = self._relearn(shadow)
            elif again or not learned:
                unlearned.add(key)
            self._note_adoption(key, now, told, before)
        if rows:
            self.forget(np.array(rows))
        return unlearned

    def end_review(self, now: float, earliest: float) -> None:
        """`earliest` is the beginning of anything else that may be adopted."""
        assert self.after
        self.before = {
            key: kept
            for key, adoptions in self.before.items()
            if (kept := [each for each in adoptions if each["time"] + UNDO_SECONDS > now])
        }
        period, earliest = self.after / _REVIEWS, min(self.spells.earliest(now), self.drift.since, earliest)
        self.next_review = max(math.floor(now / period) + 1, math.ceil((earliest + self.after) / period)) * period

    def in_spell(self, key: int) -> bool:
        if key == EVERYONE:
            return bool(self.drift.ceiling)
        row = self._entities.row_of(key)
        return row is not None and self.spells.entities["balance"][row] > 0

    def confirm_anomaly(self, key: int, values: list[list[float]] | None) -> None:
        """See `Detector.condemn`."""
        if key != EVERYONE and (row := self._entities.row_of(key)) is not None:
            self._scorer.detector.confirm_anomaly(row, values)

    def can_undo(self, key: int, incident: str) -> bool:
        return self._find(key, incident) is not None

    def undo(self, key: int, incident: str) -> list[str]:
        """Put back what this incident's adoption replaced, if that is still kept.

        Later ones of the key go with it. Returns the incidents of them all.
        """
        if not (found := self._find(key, incident)):
            return []
        key, place = found
        before, *_ = undone = self.before[key][place:]
        del self.before[key][place:]
        if not place:
            del self.before[key]
        if "scorer" in before:
            self._scorer.restore(before["scorer"])
            self._scorer.reserve(*self._room)
            keys = before["keys"]
            self._scorer.forget(np.flatnonzero(keys != self._entities.rows["key"][: len(keys)]))
        elif (row := self._entities.row_of(key)) is not None:
            self._scorer.detector.restore_entity(row, before["entity"])
        return [incident for adoption in undone for incident in adoption["incidents"]]

    def _review_at_once(self) -> None:
        self.next_review = math.inf if self.after is None else -math.inf

    def _find(self, key: int, incident: str) -> tuple[int, int] | None:
        for owner in (key, EVERYONE):
            for place, adoption in enumerate(self.before.get(owner, ())):
                if incident in adoption["incidents"]:
                    return owner, place
        return None

    def _note_adoption(self, key: int, now: float, incidents: list[str], before: State) -> None:
        adoptions = [*self.before.get(key, ()), before | {"time": now, "incidents": incidents}]
        self.before[key] = adoptions[-_MOST_UNDOABLE:]
        self.adopted += 1

    def _relearn(self, shadow: Observations) -> State:
        """Returns what that replaced."""
        before = {"scorer": self._scorer.state(), "keys": self._entities.rows["key"].copy()}
        fresh = self._new_scorer()
        fresh.reserve(*self._room)
        fresh.score(shadow)
        fresh.settle()
        self._scorer.restore(fresh.state())
        return before
