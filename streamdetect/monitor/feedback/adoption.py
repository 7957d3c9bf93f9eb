"""Relearning an entity, or a whole watch, whose new behaviour has replaced the old, and undoing that."""

import math
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import LEARN, Observations
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.monitor.feedback.changes import Drift, Excursions, RejectedSample
from streamdetect.monitor.incidents.archive import EVERYONE
from streamdetect.monitor.incidents.policy import PendingAdoptions
from streamdetect.monitor.model import WatchModel
from streamdetect.stateful import State, Stateful, stored

UNDO_SECONDS = 7 * 86_400.0
_REVIEWS = 12  # in each `adopt_after`
_MOST_UNDOABLE = 8  # adoptions of one entity


class _UndoPoint(TypedDict):
    """What one adoption replaced."""

    time: float
    incidents: list[str]  # through which it can be undone
    state: State  # of the entity or, if there are `keys`, of the whole model
    keys: Array | None  # which entity each row belonged to


class Adoption(Stateful):
    """Adopts only at reviews, whose times the stream fixes, so that batching cannot alter a score."""

    after: float | None = stored("adopt_after")
    next_review: float = stored("next_review")
    excursions: Excursions = stored("excursions")
    drift: Drift = stored("drift", own_rows=True)
    rejected: RejectedSample = stored("rejected")
    undo_points: dict[int, list[_UndoPoint]] = stored("undo_points")  # by entity key or EVERYONE, oldest first

    def __init__(self, config: WatchConfig, entities: EntityTable) -> None:
        """`entities` is only read."""
        self.after, self._per_entity, self._entities = config.adopt_after, bool(config.by), entities
        self._review_period = (self.after or 0.0) / _REVIEWS
        self.next_review = math.inf if self.after is None else -math.inf
        self.excursions, self.drift = Excursions(self.after or math.inf), Drift()
        self.rejected = RejectedSample(len(config.fields), len(config.categories), len(config.peers))
        self.undo_points = {}

    def restore(self, state: State) -> None:
        after, next_review = self.after, self.next_review
        super().restore(state)
        if self.after != after:  # the stored review was planned for the old setting
            self.after, self.next_review = after, next_review

    def reserve(self, entities: int) -> None:
        self.excursions.reserve(entities)

    def forget(self, entities: Array) -> None:
        self.excursions.forget(entities)
        self.rejected.forget(entities)

    def reset(self) -> None:
        """Forget every change under way."""
        self.forget(np.arange(len(self.excursions.entities)))
        self.drift.reset()
        self.next_review = math.inf if self.after is None else -math.inf

    def update(self, observations: Observations, scores: Scores, watermark: Array) -> PendingAdoptions:
        sampled = self.excursions.update(observations, scores.excluded & (watermark > UNSET), watermark)
        ceilings = None
        if self._per_entity:
            learned = observations.action == LEARN
            rows = slice(None) if learned.all() else np.flatnonzero(learned)
            # Peers may raise a score that is ordinary for the entity itself, which is no sign that it has moved.
            moved = np.where(scores.unrevised > 1, scores.score, scores.unrevised)[rows]
            if (found := self.drift.update(observations.entity[rows], moved, watermark[rows])) is not None:
                ceilings = np.zeros(len(watermark))
                ceilings[rows] = found
                sampled |= ceilings > 0
        if sampled.any():
            self.rejected.add(observations, watermark, np.flatnonzero(sampled))
        return PendingAdoptions(ceilings, self.excursions.entities["due"], self._review_period)

    def is_changing(self, key: int) -> bool:
        if key == EVERYONE:
            return bool(self.drift.ceiling)
        row = self._entities.row_of(key)
        return row is not None and self.excursions.is_under_way(row)

    def due(self, now: float) -> list[int]:
        """The keys, or EVERYONE, whose new behaviour has lasted long enough."""
        assert self.after
        keys: list[int] = self._entities.rows["key"][self.excursions.mark_due(self.after)].tolist()
        if self.drift.since <= now - self.after:
            return [EVERYONE, *keys]
        return [] if self.drift.ceiling else keys  # during a drift, entities wait to be adopted together

    def adopt_everyone(self, now: float, incidents: list[str], blocked: set[int], model: WatchModel) -> None:
        """Relearn the whole model from the drift, leaving out the observations of `blocked` keys."""
        sample = self.rejected.since(self.drift.since)
        keys = self._entities.rows["key"].copy()
        before = model.relearn(sample.take(~np.isin(keys[sample.entity], np.array(sorted(blocked), np.uint64))))
        self._add_undo_point(EVERYONE, _UndoPoint(time=now, incidents=incidents, state=before, keys=keys))
        self.reset()

    def adopt_entities(self, now: float, incidents: Mapping[int, list[str]], model: WatchModel) -> set[int]:
        """Relearn these keys. Returns those for which that may not be enough: it failed, or has been done before."""
        doubtful, rows = set(), []
        for key, ids in incidents.items():
            row = self._entities.row_of(key)
            assert row is not None
            rows.append(row)
            sample, keys = self.rejected.since(self.excursions.entities["began"][row], row), None
            learned, before = model.relearn_entity(row, sample)
            if not (learned or self._per_entity):  # the watch has this one entity, so the whole model is its own
                before, keys = model.relearn(sample), self._entities.rows["key"].copy()
            elif not learned or key in self.undo_points:
                doubtful.add(key)
            self._add_undo_point(key, _UndoPoint(time=now, incidents=ids, state=before, keys=keys))
        if rows:
            self.forget(np.array(rows))
        return doubtful

    def end_review(self, now: float, earliest_collective: float) -> None:
        """Drop old undo points, and plan the next review for when the oldest change under way could be due."""
        assert self.after
        self.undo_points = {
            key: kept
            for key, points in self.undo_points.items()
            if (kept := [point for point in points if point["time"] + UNDO_SECONDS > now])
        }
        period, earliest = (
            self._review_period,
            min(self.excursions.earliest(now), self.drift.since, earliest_collective),
        )
        self.next_review = max(math.floor(now / period) + 1, math.ceil((earliest + self.after) / period)) * period

    def can_undo(self, key: int, incident: str) -> bool:
        return self._find(key, incident) is not None

    def undo(self, key: int, incident: str, model: WatchModel) -> list[str]:
        """Put back what this incident's adoption replaced, if that is still kept.

        That also undoes the key's later adoptions. Returns the incidents of them all.
        """
        if not (found := self._find(key, incident)):
            return []
        key, index = found
        point, *_ = undone = self.undo_points[key][index:]
        del self.undo_points[key][index:]
        if not index:
            del self.undo_points[key]
        if (keys := point["keys"]) is not None:
            model.revert(point["state"], reused=np.flatnonzero(keys != self._entities.rows["key"][: len(keys)]))
        elif (row := self._entities.row_of(key)) is not None:
            model.revert_entity(row, point["state"])
        return [incident for each in undone for incident in each["incidents"]]

    def _find(self, key: int, incident: str) -> tuple[int, int] | None:
        for owner in (key, EVERYONE):
            for index, point in enumerate(self.undo_points.get(owner, ())):
                if incident in point["incidents"]:
                    return owner, index
        return None

    def _add_undo_point(self, key: int, point: _UndoPoint) -> None:
        self.undo_points[key] = [*self.undo_points.get(key, ()), point][-_MOST_UNDOABLE:]
