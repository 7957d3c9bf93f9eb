"""Taking a lasting change as normal: one entity's excursion, or a drift of the whole population.

The guard keeps the new behaviour out of the model, so a sample of it is kept aside. Once the change has lasted for
`adopt_after`, the entity or the whole model is relearned from that sample, and what it replaced is kept for an undo.
"""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import LEARN, TRUST, Observations
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.monitor.incidents.archive import EVERYONE
from streamdetect.monitor.incidents.policy import PendingAdoptions
from streamdetect.monitor.incidents.tracker import LONGEST_GAP
from streamdetect.monitor.model import WatchModel
from streamdetect.stateful import State, Stateful, check_keys, checked_array, stored, under

UNDO_SECONDS = 7 * 86_400.0
_REVIEWS = 12  # in each `adopt_after`
_MOST_UNDOABLE = 8  # adoptions of one entity

# `since` is `began` moved on by the excursion's long gaps. `cusum` gains 1 for each excluded observation, loses 3 for
# each other one, and ends the excursion at zero.
_EXCURSION = record(began="f8", since="f8", latest="f8", excluded="i4", cusum="i2", due="?")
_MOST_CUSUM = 48
_FEWEST_EXCLUDED = 8  # for an excursion to be adopted
_SAMPLED_WHOLE = 128  # observations of one excursion; later ones are thinned, so that a flood does not push others out

_BLOCK = 128  # observations
_REMEMBERED = 256  # blocks
_FEWEST_ENTITIES = 16  # that must look unusual in a block
_UNUSUAL = 1.0  # a score that one normal observation in ten passes
_DRIFTING = 0.5  # of the entities: a majority, so that no attack among ordinary events can count as drift
_SETTLED = 0.25


class Excursions(Stateful):
    """An entity is on an excursion while the guard excludes over three quarters of its observations.

    Fraud mixed in among ordinary events therefore never makes one. Long gaps do not count towards its length:
    trouble on Friday evening and on Monday morning has not lasted a weekend.
    """

    entities: Array = stored("entities", rows="entities")
    bytes_per_entity = _EXCURSION.itemsize

    def __init__(self, adopt_after: float) -> None:
        self._longest_gap = adopt_after * LONGEST_GAP
        self.entities = np.zeros(0, _EXCURSION)

    def reserve(self, entities: int) -> None:
        self.entities = grown(self.entities, entities)

    def forget(self, entities: Array) -> None:
        self.entities[entities] = 0

    def update(self, observations: Observations, excluded: Array, now: Array) -> Array:
        """Returns which observations belong in the sample of the new behaviour."""
        sampled = np.zeros(len(excluded), np.bool_)
        _update(observations.entity, observations.action, excluded, now, self._longest_gap, self.entities, sampled)
        return sampled

    def is_under_way(self, entity: int) -> bool:
        return bool(self.entities["cusum"][entity] > 0)

    def earliest(self, otherwise: float) -> float:
        return float(self.entities["since"][self.entities["cusum"] > 0].min(initial=otherwise))

    def mark_due(self, seconds: float) -> Array:
        """Returns the entities whose excursions have lasted this long."""
        table = self.entities
        table["due"] = (table["excluded"] >= _FEWEST_EXCLUDED) & (table["latest"] - table["since"] >= seconds)
        return np.flatnonzero(table["due"])


@kernel
def _update(
    entity: Array, action: Array, excluded: Array, now: Array, longest_gap: float, table: Array, sampled: Array
) -> None:
    for row in range(len(entity)):
        excursion: Any = table[entity[row]]
        if action[row] != LEARN:
            continue
        if excluded[row]:
            if not excursion.cusum:
                excursion.began = excursion.since = excursion.latest = now[row]
            excursion.since += max(now[row] - excursion.latest - longest_gap, 0.0)
            excursion.latest = now[row]
            excursion.excluded = min(excursion.excluded, 2**30) + 1
            excursion.cusum = min(excursion.cusum + 1, _MOST_CUSUM)
            sampled[row] = excursion.excluded % (excursion.excluded // _SAMPLED_WHOLE + 1) == 0
        elif excursion.cusum > 3:
            excursion.cusum -= 3
        elif excursion.cusum:
            excursion.cusum, excursion.excluded, excursion.due = 0, 0, False


class Drift(Stateful):
    """Follows, block by block, the share of entities that look unusual. River's ADWIN says when that has changed."""

    shares: Array = stored("shares", rows="blocks")
    entities: Array = stored("entities", rows="observations")  # of the block under way
    scores: Array = stored("scores", rows="observations")
    since: float = stored("since")  # infinite while there is no drift
    ceiling: float = stored("ceiling")  # the highest score that the drift explains; 0 while there is none

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.shares, self.entities, self.scores = np.zeros(0), np.zeros(0, np.int32), np.zeros(0)
        self.since, self.ceiling = math.inf, 0.0

    def update(self, entity: Array, score: Array, now: Array) -> Array | None:
        """The ceiling at each of these observations, or None if there was no drift at any."""
        waiting = len(self.scores)
        entities, scores = np.concatenate((self.entities, entity)), np.concatenate((self.scores, score))
        whole = len(scores) // _BLOCK * _BLOCK
        self.entities, self.scores = entities[whole:], scores[whole:]
        if not (whole or self.ceiling):
            return None
        shares = (scores[:whole] > _UNUSUAL).reshape(-1, _BLOCK).mean(axis=1)
        if not self.ceiling and shares.max() <= _DRIFTING:
            self.shares = np.concatenate((self.shares, shares))[-_REMEMBERED:]
            return None
        ceilings = np.full(len(score), self.ceiling)
        for end, share in zip(range(_BLOCK, whole + 1, _BLOCK), shares, strict=True):
            self._end_block(share, entities[end - _BLOCK : end], scores[end - _BLOCK : end], now[end - waiting - 1])
            ceilings[end - waiting :] = self.ceiling
        return ceilings

    def _end_block(self, share: float, entities: Array, scores: Array, now: float) -> None:
        if share > _DRIFTING:  # one entity's flood may fill a block, so count each entity once
            scores = scores[np.unique(entities, return_index=True)[1]]
            share = np.count_nonzero(scores > _UNUSUAL) / max(len(scores), 2 * _FEWEST_ENTITIES)
        self.shares = np.append(self.shares, share)[-_REMEMBERED:]
        if self.ceiling and self.shares[-8:].mean() < _SETTLED:
            self.since, self.ceiling = math.inf, 0.0
        elif not self.ceiling and self.shares[-2:].min() > _DRIFTING and self._has_changed():
            self.since, self.ceiling = float(now), 3 * float(np.nanquantile(scores, 0.9))

    def _has_changed(self) -> bool:
        from river.drift import ADWIN  # slow to import, and most streams never come here

        # Rebuilt from the shares each time, since its own state could only be saved as a pickle.
        detector = ADWIN(clock=1)
        for share in np.repeat(self.shares, 16).tolist():
            detector.update(share)
            if detector.drift_detected and share > _DRIFTING:
                return True
        return False


class RejectedSample(Stateful):
    """A ring of the latest observations of excursions and drifts, from which an adoption relearns."""

    columns: dict[str, Array] = stored("columns")  # empty until the first is written
    written: int = stored("written")

    def __init__(self, numbers: int, categories: int, peer_levels: int) -> None:
        self._capacity = max(1024, min(32_768, 1_000_000 // (numbers + categories)))
        self._empty: dict[str, Array] = {
            "values": np.zeros((0, numbers)),
            "codes": np.zeros((0, categories), np.uint64),
            "time": np.zeros(0),
            "entity": np.zeros(0, np.int32),
            "peers": np.zeros((0, peer_levels), np.int32),
            "partial": np.zeros(0, np.bool_),
            "events": np.zeros(0),
            "watermark": np.zeros(0),  # minus infinity once the observation is forgotten
        }
        self.columns, self.written = {}, 0

    def restore(self, state: State) -> None:
        super().restore(state)
        with under("columns"):
            check_keys(self.columns, self._empty if self.written else ())
        for name, column in self.columns.items():
            with under("columns", name):
                checked_array(column, grown(self._empty[name], self._size))

    @property
    def _size(self) -> int:
        return min(self._capacity, 1 << self.written.bit_length())

    def add(self, observations: Observations, watermark: Array, rows: Array) -> None:
        slots = ((self.written + np.arange(len(rows))) % self._capacity)[-self._capacity :]
        self.written += len(rows)
        given = observations._asdict() | {"watermark": watermark}
        self.columns = {name: grown(column, self._size) for name, column in (self.columns or self._empty).items()}
        for name, column in self.columns.items():
            column[slots] = given[name][rows[-self._capacity :]]

    def forget(self, entities: Array) -> None:
        if self.columns:
            self.columns["watermark"][np.isin(self.columns["entity"], entities)] = -np.inf

    def since(self, time: float, entity: int | None = None) -> Observations:
        """Oldest first, and marked as trusted."""
        columns, size = self.columns or self._empty, min(self.written, self._capacity)
        slots = np.arange(size) if entity is None else np.flatnonzero(columns["entity"][:size] == entity)
        slots = slots[columns["watermark"][slots] >= time]
        slots = slots[np.argsort((slots - self.written) % self._capacity)]
        taken = {name: column[slots] for name, column in columns.items() if name != "watermark"}
        return Observations(**taken, action=np.full(len(slots), TRUST, np.uint8))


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
            if (found := self.drift.update(observations.entity[rows], scores.score[rows], watermark[rows])) is not None:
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
