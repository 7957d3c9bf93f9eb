"""Taking a lasting change as normal: one entity's excursion, or a drift of the whole population.

The guard keeps the new behaviour out of the model, so a sample of it is kept aside. Once the change has lasted for
`adopt_after`, the entity or everyone is relearned from that sample, and what that replaced is kept for an undo.
"""

import math
from typing import Any, TypedDict

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import LEARN, SAMPLED_WHOLE, TRUST, Observations
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.durations import Durations
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.monitor.incidents.archive import EVERYONE
from streamdetect.monitor.incidents.policy import LastingChanges
from streamdetect.monitor.model import WatchModel
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import State, Stateful, check_keys, checked_array, stored, under

_MOST_UNDOABLE = 8  # adoptions of one entity

# `since` is `began` moved on by the excursion's long gaps. `cusum` gains 1 for each excluded observation, loses 3 for
# each other one, and ends the excursion at zero. `ceiling` is that of a drift that the excursion was part of.
_EXCURSION = record(began="f8", since="f8", latest="f8", excluded="i4", ceiling="f4", cusum="i2")
# It is capped at a third of those excluded, within these bounds, so that a long excursion outlasts a short break.
_CUSUM_CAPS = 48, 30_000
_FEWEST_EXCLUDED = 8  # for an excursion to be adopted

_BLOCK = 64  # observations
_REMEMBERED = 256  # blocks, at least
_WEIGHT = 32  # observations that a block's share is worth to ADWIN
_FEWEST_ENTITIES = 16  # that must look unusual in a block
_UNUSUAL = 1.0  # a score that one normal observation in ten passes
_DRIFTING = 0.5  # of the entities: a majority, so that no attack among ordinary events can count as drift
_SETTLED = 0.25  # lower, so that a drift that is being learned does not end in a last wave of pages


class Excursions(Stateful):
    """An entity is on an excursion while the guard excludes over three quarters of its observations.

    Fraud mixed in among ordinary events therefore never makes one.
    """

    entities: Array = stored("entities", rows="entities")
    bytes_per_entity = _EXCURSION.itemsize

    def __init__(self, durations: Durations) -> None:
        self._durations = durations
        self.entities = np.zeros(0, _EXCURSION)

    def reserve(self, entities: int) -> None:
        self.entities = grown(self.entities, entities)

    def forget(self, entities: Array) -> None:
        self.entities[entities] = 0

    def update(self, observations: Observations, excluded: Array, now: Array, ceilings: Array) -> tuple[Array, Array]:
        """The rows that belong in the sample of the new behaviour, and those at which it had lasted long enough.

        An entity may be slower to learn a drift than the rest, so `ceilings` are extended to the end of its excursion.
        """
        sampled, due = np.empty(len(now), np.intp), np.empty(len(now), np.intp)
        sampled_count, due_count = _update(
            observations.entity, observations.action, observations.events, excluded, now, ceilings,
            self._durations.longest_gap, self._durations.adopt, self.entities, sampled, due,
        )  # fmt: skip
        return sampled[:sampled_count], due[:due_count]

    def is_under_way(self, entity: int) -> bool:
        return bool(self.entities["cusum"][entity] > 0)

    def earliest(self, otherwise: float) -> float:
        return float(self.entities["since"][self.entities["cusum"] > 0].min(initial=otherwise))


@kernel
def _update(
    entity: Array, action: Array, events: Array, excluded: Array, now: Array, ceilings: Array,
    longest_gap: float, adopt_after: float, table: Array, sampled: Array, due: Array,
) -> tuple[int, int]:  # fmt: skip
    sampled_count = due_count = 0
    for row in range(len(entity)):
        prefetch(table, entity[min(row + AHEAD, len(entity) - 1)])
        excursion: Any = table[entity[row]]
        is_drifting, is_sampled, is_due = ceilings[row] > 0, False, False
        if action[row] == LEARN and now[row] > UNSET:
            ceilings[row] = excursion.ceiling = ceilings[row] or (excursion.ceiling if excursion.cusum else 0.0)
            if not excluded[row]:
                excursion.cusum = max(excursion.cusum - 3, 0)
                excursion.excluded *= excursion.cusum > 0
            elif not events[row]:  # silence is never a new normal, but a few empty windows may be part of one
                is_sampled = excursion.cusum > 0 and now[row] - excursion.latest <= longest_gap
            else:
                _extend(excursion, now[row], longest_gap)
                is_sampled = excursion.excluded % (excursion.excluded // SAMPLED_WHOLE + 1) == 0
                is_due = excursion.excluded >= _FEWEST_EXCLUDED and now[row] - excursion.since >= adopt_after
        if is_sampled or is_drifting:
            sampled[sampled_count], sampled_count = row, sampled_count + 1
        if is_due and not is_drifting:  # during a drift, entities wait to be adopted together
            due[due_count], due_count = row, due_count + 1
    return sampled_count, due_count


@kernel
def _extend(excursion: Any, now: float, longest_gap: float) -> None:
    if not excursion.cusum:
        excursion.began = excursion.since = excursion.latest = now
    excursion.since += max(now - excursion.latest - longest_gap, 0.0)
    excursion.latest = now
    excursion.excluded = min(excursion.excluded, 2**30) + 1
    least, most = _CUSUM_CAPS
    excursion.cusum = min(excursion.cusum + 1, max(excursion.excluded // 3, least), most)


class Drift(Stateful):
    """River's ADWIN estimates the share of entities that look unusual. A drift is under way while that is high.

    It counts as lasting only while the guard keeps it out of the model. Otherwise the model is learning it, or expects
    it to pass, as on a month's last day.
    """

    shares: Array = stored("shares", rows="blocks")
    entities: Array = stored("entities", rows="observations")  # of the block under way
    scores: Array = stored("scores", rows="observations")
    excluded: Array = stored("excluded", rows="observations")
    since: float = stored("since")  # from when it has lasted; infinite while there is no drift
    ceiling: float = stored("ceiling")  # the highest score that the drift explains; 0 while there is none
    # By how much its blocks' shares have passed a half in all. A moment's majority does not make a long attack a drift.
    excess: float = stored("excess")
    has_occurred: bool = stored("has_occurred")  # since the latest review at which there was none

    def __init__(self) -> None:
        self.has_occurred = False
        self.reset()

    def reset(self) -> None:
        self.shares, self.entities, self.scores = np.zeros(0), np.zeros(0, np.int32), np.zeros(0)
        self.excluded = np.zeros(0, np.bool_)
        self.since, self.ceiling, self.excess = math.inf, 0.0, 0.0
        self._adwin: Any = None
        self._fed = 0  # how many of the shares it has had

    def update(self, entity: Array, score: Array, excluded: Array, now: Array) -> Array | None:
        """The ceiling at each of these observations, or None if there was no drift at any."""
        waiting = len(self.scores)
        self.entities, self.scores = np.concatenate((self.entities, entity)), np.concatenate((self.scores, score))
        self.excluded, whole = np.concatenate((self.excluded, excluded)), len(self.scores) // _BLOCK * _BLOCK
        if not (whole or self.ceiling):
            return None
        entities, scores, excluded = self.entities, self.scores, self.excluded
        self.entities, self.scores, self.excluded = entities[whole:], scores[whole:], excluded[whole:]
        shares = (scores[:whole] > _UNUSUAL).reshape(-1, _BLOCK).mean(axis=1)
        if not self.ceiling and shares.max() <= _DRIFTING:
            self._append(shares)
            return None
        ceilings = np.full(len(score), self.ceiling)
        for end, share in zip(range(_BLOCK, whole + 1, _BLOCK), shares, strict=True):
            block, time = slice(end - _BLOCK, end), float(now[end - waiting - 1])
            self._end_block(share, entities[block], scores[block], time)
            if self.ceiling and excluded[block].mean() < _SETTLED:
                self.since = time
            ceilings[end - waiting :] = self.ceiling
        return ceilings

    def _end_block(self, share: float, entities: Array, scores: Array, now: float) -> None:
        if share > _DRIFTING:  # one entity's flood may fill a block, so count each entity once
            scores = scores[np.unique(entities, return_index=True)[1]]
            share = np.count_nonzero(scores > _UNUSUAL) / max(len(scores), 2 * _FEWEST_ENTITIES)
        self._append(np.array([share]))
        if self.ceiling:
            self.excess += share - _DRIFTING
            if self.excess < 0 or self._estimate() < _SETTLED:
                self.since, self.ceiling = math.inf, 0.0
        elif share > _DRIFTING and self._estimate() > _DRIFTING:
            self.since, self.ceiling, self.excess = now, 3 * float(np.nanquantile(scores, 0.9)), share - _DRIFTING
            self.has_occurred = True

    def _append(self, shares: Array) -> None:
        self.shares = np.concatenate((self.shares, shares))
        if len(self.shares) >= 2 * _REMEMBERED:
            self.shares = self.shares[-(_REMEMBERED + len(self.shares) % _REMEMBERED) :]
            self._fed = 0

    def _estimate(self) -> float:
        """ADWIN is built from the shares when first needed, since its own state could only be saved as a pickle."""
        from river._river_rust.drift import AdaptiveWindowing  # `river.drift` takes a second, as it imports SciPy

        for share in self.shares[self._fed :].tolist():  # its `clock` has it look for a change once for each
            if not self._fed or self._adwin.get_n_detections():  # river.drift.ADWIN also resets after a detection
                self._adwin, self._fed = AdaptiveWindowing(clock=_WEIGHT), len(self.shares)
            list(map(self._adwin.update, [share] * _WEIGHT))
        self._fed = len(self.shares)
        return self._adwin.get_total() / self._adwin.get_width()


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
        if len(self.columns.get("time", ())) < (size := self._size):
            self.columns = {name: grown(column, size) for name, column in (self.columns or self._empty).items()}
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

    until: float
    incidents: list[str]  # through which it can be undone
    state: State  # of the entity or, if there are `keys`, of the whole model
    keys: Array | None  # which entity each row belonged to


class Adoption(Stateful):
    """Follows the changes under way, relearns from them, and undoes that."""

    excursions: Excursions = stored("excursions")
    drift: Drift = stored("drift", own_rows=True)
    rejected: RejectedSample = stored("rejected")
    undo_points: dict[int, list[_UndoPoint]] = stored("undo_points")  # by entity key or EVERYONE, oldest first

    def __init__(self, config: WatchConfig, durations: Durations, entities: EntityTable) -> None:
        """`durations` and `entities` are only read."""
        self._per_entity, self._entities = bool(config.by), entities
        self.excursions, self.drift = Excursions(durations), Drift()
        self.rejected = RejectedSample(len(config.fields), len(config.categories), len(config.peers))
        self.undo_points = {}

    def forget(self, entities: Array) -> None:
        self.excursions.forget(entities)
        self.rejected.forget(entities)

    def reset(self) -> None:
        """Forget every change under way."""
        self.forget(np.arange(len(self.excursions.entities)))
        self.drift.reset()

    def update(self, observations: Observations, scores: Scores, watermark: Array) -> LastingChanges:
        ceilings = np.zeros(len(watermark), np.float32)
        if self._per_entity:
            rows = (observations.action == LEARN).nonzero()[0]
            columns = [observations.entity, scores.score, scores.excluded, watermark]
            found = self.drift.update(*(columns if len(rows) == len(watermark) else [each[rows] for each in columns]))
            if found is not None:
                ceilings[rows] = found
        sampled, due = self.excursions.update(observations, scores.excluded, watermark, ceilings)
        if len(sampled):
            self.rejected.add(observations, watermark, sampled)
        return LastingChanges(ceilings, due)

    def is_changing(self, key: int) -> bool:
        if key == EVERYONE:
            return bool(self.drift.ceiling)
        row = self._entities.row_of(key)
        return row is not None and self.excursions.is_under_way(row)

    def relearn(self, key: int, incidents: list[str], until: float, blocked: set[int], model: WatchModel) -> bool:
        """Relearn an entity, or everyone but the `blocked`, so that these incidents can undo it `until` then.

        Returns False if that may not be enough: the method cannot do it, or it has been done before.
        """
        keys, row, is_enough = self._entities.rows["key"], self._entities.row_of(key) if key != EVERYONE else None, True
        if row is None or not self._per_entity:  # without `by` the watch has one entity, which is everyone
            sample = self.rejected.since(self.drift.since if row is None else self.excursions.entities["began"][row])
            is_free = ~np.isin(keys, np.array(sorted(blocked), np.uint64))
            sample = sample.take(is_free[sample.entity])
            before = model.relearn_everyone(sample, np.setdiff1d(np.flatnonzero(is_free), sample.entity))
            self.reset()
            point = _UndoPoint(until=until, incidents=incidents, state=before, keys=keys.copy())
        else:
            sample = self.rejected.since(self.excursions.entities["began"][row], row)
            self.forget(np.array([row]))
            learned, before = model.relearn_entity(row, sample)
            is_enough = learned and key not in self.undo_points
            point = _UndoPoint(until=until, incidents=incidents, state=before, keys=None)
        self.undo_points[key] = [*self.undo_points.get(key, ()), point][-_MOST_UNDOABLE:]
        return is_enough

    def protect_calibration(self, model: WatchModel) -> None:
        """Once a drift is over, take back the raw scores counted during it. They would make anomalies look common."""
        if not self._per_entity or self.drift.ceiling:
            return
        if self.drift.has_occurred:
            model.restore_calibration()
        else:
            model.keep_calibration()
        self.drift.has_occurred = False

    def drop_undo_points(self, now: float) -> None:
        self.undo_points = {
            key: kept
            for key, points in self.undo_points.items()
            if (kept := [point for point in points if point["until"] > now])
        }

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
