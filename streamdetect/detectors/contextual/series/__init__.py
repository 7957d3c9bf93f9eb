"""`series`: a metric against forecasts from its level, its seasons and its latest values."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record, take_free_rows
from streamdetect.compiled import kernel
from streamdetect.detectors.contextual.series import seasons
from streamdetect.detectors.contextual.series.forecasts import (
    CLIP,
    FAST,
    FIELD,
    NOTE,
    PRIOR_COUNT,
    ROUGHNESS,
    SLOW_ERROR,
    STEP,
    TRACK,
    VIEWS,
    score_and_learn,
)
from streamdetect.detectors.contextual.series.relearning import relearn
from streamdetect.detectors.contract import (
    ENTITIES,
    PEEK,
    Assessment,
    Detector,
    Explainer,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    usual_ranges,
)
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.detectors.statistical.predictive import SHARE
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import State, stored

# `place` is the entity's row in the tracks, counted from 1. It has none until it has earned one.
_ENTITY = record(place="i4", seen="f4", events="f4")
_BUSY = 8.0  # events in a window, or expected successes in a share, from which a normal curve is near enough
_MONDAY = 4 * 86_400.0  # the first of 1970


class SeriesParameters(Parameters, frozen=True):
    memory: Annotated[int, msgspec.Meta(ge=100, le=100_000)] = 2000
    seasons: bool = True


class Series(Detector):
    """Finds a metric that leaves its usual level, jumps, turns erratic or sticks, or breaks its daily or weekly rhythm.

    An entity that is new, or whose windows are mostly empty, is scored by `baseline`, and so against its peers.
    Blind to fields that are odd only together. The statistic is the value's distance from the slow forecast, in
    standard deviations.

    `memory` is roughly how many observations an entity remembers. `seasons: false` ignores the clock, and takes a
    fifth of the memory.
    """

    parameters = SeriesParameters
    glitches = True
    first_epoch, warm_up = Baseline.first_epoch, Baseline.warm_up
    baseline: Baseline = stored("baseline")
    entities: Array = stored("entities", rows=ENTITIES)
    taken: Array = stored("taken", rows="tracks")
    tracks: Array = stored("tracks", rows="tracks")
    seasons: Array = stored("seasons", rows="tracks")
    slots: Array = stored("slots", rows="tracks")

    def __init__(self, layout: Layout, params: SeriesParameters) -> None:
        super().__init__(layout, params)
        self.baseline = Baseline(layout, BaselineParameters())
        self._is_seasonal = params.seasons and layout.local_time is not None
        self._fields = fields = np.zeros(layout.numbers, FIELD)
        aggregates = layout.aggregates or ("",) * layout.numbers
        fields["up"], fields["down"] = layout.direction != "down", layout.direction != "up"
        fields["growing"], fields["follows"], fields["memory"] = layout.growing_mask(), layout.follows, params.memory
        fields["counted"] = [name in ("count", "distinct") for name in aggregates]
        fields["averaged"] = [name not in ("", "count", "distinct", "sum") for name in aggregates]
        self._step = np.zeros(1, STEP)
        self._query_action: int | None = None
        self.entities = np.zeros(0, _ENTITY)
        # Each is by place, then by field.
        self.taken = np.zeros(0, np.bool_)
        self.tracks = np.zeros((0, layout.numbers), TRACK)
        self.seasons = np.zeros((0, layout.numbers), seasons.SEASONS)
        self.slots = np.zeros((0, layout.numbers, (seasons.DAY + seasons.WEEK) * self._is_seasonal), seasons.SLOT)
        self._most_tracks = int(min(layout.pool_bytes / self.pooled_bytes_per_entity + 1, 2**31))
        self._refused = 0
        # One event is in every step of a sliding window, and must not earn a track by that alone.
        self._least_seen = max(PRIOR_COUNT, layout.window / layout.step if layout.aggregated else 0.0)

    @property
    def bytes_per_entity(self) -> int:
        """For one that has a track."""
        return super().bytes_per_entity + self.pooled_bytes_per_entity

    @property
    def pooled_bytes_per_entity(self) -> int:
        return sum(each.itemsize * math.prod(each.shape[1:]) for each in self._track_tables())

    @property
    def refused(self) -> int:
        return self._refused

    def entity_tables(self) -> list[Array]:
        return [self.entities, *self.baseline.entity_tables()]

    def reserve(self, entities: int, groups: int) -> None:
        super().reserve(entities, groups)
        self.baseline.reserve(entities, groups)

    def forget(self, entities: Array) -> None:
        places = self.entities["place"][entities]
        for table in (self.taken, *self._track_tables()):
            table[places[places > 0] - 1] = 0
        self.entities[entities] = 0
        self.baseline.forget(entities)

    def entity_state(self, entity: int) -> State:
        place = self.entities["place"][entity]
        track = [table[max(place - 1, 0) : place].copy() for table in self._track_tables()]
        return self.baseline.entity_state(entity) | {"track": track}

    def restore_entity(self, entity: int, state: State) -> None:
        self.forget(np.array([entity]))
        self.baseline.restore_entity(entity, {"rows": state["rows"]})
        if len(state["track"][0]):
            self._give_places(np.array([entity]))
            for table, rows in zip(self._track_tables(), state["track"], strict=True):
                table[self.entities["place"][entity] - 1] = rows[0]

    def refit(self) -> None:
        self.baseline.refit()

    def adopt(self, sample: Observations) -> bool:
        self.baseline.adopt(sample)
        places, positions = self.entities["place"][sample.entity], self._positions(sample)
        for place in np.unique(places[places > 0]):
            rows = np.flatnonzero(places == place)
            tracks, shapes, slots = (table[place - 1] for table in self._track_tables())
            relearn(sample.values[rows], positions[rows], tracks, shapes, slots, self._fields["growing"])
        return True

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        plain, priors = self.baseline.compare(observations, guard)
        raw_score, statistic = plain.raw_score.copy(), plain.statistic.copy()
        excluded = (raw_score > guard.high) | (raw_score < guard.low)
        stratum = np.ones(observations.size, np.uint8) if plain.youth is None else 1 + (plain.youth > 0).view(np.uint8)
        tracked = np.empty(observations.size, np.uint8)
        room = self._most_tracks - int(np.count_nonzero(self.taken))
        self._refused += _select(
            observations.entity, observations.action, observations.events, raw_score, excluded, self.entities,
            self._least_seen, room, tracked,
        )  # fmt: skip
        if not len(rows := np.flatnonzero(tracked)):
            return Assessment(raw_score, statistic, plain.explain, stratum, excluded=excluded)

        self._give_places(observations.entity[tracked == 2])
        own, priors = (observations, priors) if len(rows) == len(tracked) else (observations.take(rows), priors[rows])
        values = own.values
        if (shares := self.baseline.fields["law"] == SHARE).any():  # few successes are far from a normal curve
            expected = own.events[:, None] * priors["mean"] * (1 - priors["mean"])
            values = np.where(shares & (expected < _BUSY), np.nan, values)
        positions, notes = self._positions(own), np.empty(values.shape, NOTE)
        places, (tracks, shapes, slots) = self.entities["place"][own.entity] - 1, self._track_tables()
        if self._query_action is not None:  # a value is judged by the running means that it has moved, so copy them
            own = own._replace(action=np.full_like(own.action, self._query_action))
            tracks, shapes, slots = tracks[places], shapes[places], slots[places]
            places = np.arange(len(places), dtype=places.dtype)
        score_and_learn(
            values, own.events, own.action, own.partial, positions, self._kinds(positions),
            places, priors, self._fields, tracks, shapes, slots, self._step, notes,
        )  # fmt: skip
        uncounted = np.zeros(observations.size, np.bool_)
        _combine(rows, notes, priors, guard.low, guard.high, raw_score, statistic, excluded, stratum, uncounted)
        if self.layout.direction != "both":  # or `statistic_threshold` would fire in the other direction too
            statistic = np.maximum(statistic, 0.0) if self.layout.direction == "up" else np.minimum(statistic, 0.0)

        def explain(row: int) -> Explanation:
            return _explain(notes[rows.searchsorted(row)], plain.explain(row)) if tracked[row] else plain.explain(row)

        def ranges(asked: Array) -> Array:
            found, is_tracked = usual_ranges(plain.explain, asked, values.shape[1]), tracked[asked] != 0
            noted = notes[rows.searchsorted(asked[is_tracked])]
            forecast = np.stack([noted["expected"], noted["low"], noted["high"]], axis=1)
            found[is_tracked] = np.where(noted["chosen"][:, None] < 0, found[is_tracked], forecast)
            return found

        return Assessment(
            raw_score, statistic, Explainer(explain, ranges), stratum, excluded=excluded, uncounted=uncounted
        )

    def begin_query(self, blank: int | None, action: int) -> None:
        self._query_action = action

    def _track_tables(self) -> list[Array]:
        return [self.tracks, self.seasons, self.slots]

    def _give_places(self, entities: Array) -> None:
        if len(entities):
            self.taken, places = take_free_rows(self.taken, len(entities), self._most_tracks)
            self.entities["place"][entities] = places + 1
            self.tracks, self.seasons, self.slots = (grown(table, len(self.taken)) for table in self._track_tables())

    def _positions(self, observations: Observations) -> Array:
        """Half hours since a Monday on the local clock, or 0 with no clock. A window is placed at its middle."""
        if self.layout.local_time is None:
            return np.zeros(observations.size)
        time = observations.time
        if step := self.layout.step:
            is_open = observations.partial & (observations.action == PEEK)
            time = np.where(is_open, (np.floor(time / step) + 1) * step, time) - self.layout.window / 2
        return (self.layout.local_time(time) - _MONDAY) / (86_400 / seasons.DAY)

    def _kinds(self, positions: Array) -> Array:
        """Whether each position's day is ordinary, a holiday or a month's last."""
        if not self._is_seasonal:
            return np.zeros(len(positions), np.int64)
        days = (positions // seasons.DAY + _MONDAY / 86_400).astype(np.int64)
        changes = np.flatnonzero(days[1:] != days[:-1]) + 1
        days, lengths = days[np.r_[0, changes]], np.diff(np.r_[0, changes, len(days)])
        tomorrow = (days + 1).astype("datetime64[D]")
        kinds = np.where(tomorrow == tomorrow.astype("datetime64[M]"), seasons.MONTH_END, seasons.ORDINARY)
        if self.layout.is_holiday:
            kinds[self.layout.is_holiday(days)] = seasons.HOLIDAY
        return kinds.repeat(lengths)


@kernel
def _select(
    entity: Array, action: Array, events: Array, raw_score: Array, excluded: Array, entities: Array,
    least_seen: float, room: int, tracked: Array,
) -> int:  # fmt: skip
    """Sets `tracked` to 1 for the rows of entities that have a track, and to 2 for the row at which one earns it.

    Returns how many rows earned one when there was no `room` left. Their entities stay with `baseline`.
    """
    earned = 0
    for row in range(len(entity)):
        prefetch(entities, entity[min(row + AHEAD, len(entity) - 1)])
        own = entities[entity[row]]
        tracked[row] = own.place != 0
        if own.place or action[row] == PEEK:
            continue
        # A short burst must earn no track, which would judge the rest of it by a normal curve and score it lower.
        is_busy = own.events >= 1 or (events[row] >= _BUSY and not excluded[row])
        if own.seen >= least_seen and is_busy and not math.isnan(raw_score[row]):
            earned += 1
            if earned <= room:
                own.place, tracked[row] = -1, 2
        own.seen = min(own.seen + 1, 4 * PRIOR_COUNT)
        own.events += (events[row] - own.events) / own.seen
    return max(earned - max(room, 0), 0)


@kernel
def _combine(
    rows: Array, notes: Array, priors: Array, low_guard: float, high_guard: float,
    raw_score: Array, statistic: Array, excluded: Array, stratum: Array, uncounted: Array,
) -> None:  # fmt: skip
    """A row's raw score is its largest field's, whether the forecasts or `baseline` gave it."""
    for index, row in enumerate(rows):
        plain_statistic, raw_score[row], excluded[row] = statistic[row], 0.0, False
        is_tracked, tail = False, 0
        for column in range(notes.shape[1]):
            note = notes[index, column]
            if note.chosen < 0:
                note.raw_score, note.statistic = priors[index, column].raw_score, plain_statistic
                note.tail, note.lasting = 0, False
                note.excluded = note.raw_score > high_guard or note.raw_score < low_guard
            else:
                is_tracked = True
            excluded[row] |= note.excluded
            if abs(note.raw_score) >= abs(raw_score[row]):
                raw_score[row], statistic[row] = note.raw_score, note.statistic
                tail, uncounted[row] = note.tail, note.lasting
        if is_tracked:
            stratum[row] = tail


def _explain(notes: Array, plain: Explanation) -> Explanation:
    if (untracked := notes["chosen"] < 0).all():
        return plain
    # A field on an excursion is told of even where this one value looks ordinary.
    size = np.clip(np.abs(notes["raw_score"]), CLIP * notes["excluded"], 1e150)
    own = notes["expected"], notes["low"], notes["high"], size**2
    expected, low, high, weight = (np.where(untracked, *pair) for pair in zip(plain[:4], own, strict=True))
    recent = np.where(untracked, np.nan if plain.recent is None else plain.recent, notes["recent"])
    column = int(weight.argmax())
    return Explanation(expected, low, high, weight, remark=_remark(notes[column], f"{{{column}}}"), recent=recent)


def _remark(note: Any, field: str) -> str:
    view, above = VIEWS[note["chosen"] if note["chosen"] >= 0 else SLOW_ERROR], note["raw_score"] > 0
    if view["signal"] == ROUGHNESS:
        return f"and {field} has become unusually {'erratic' if above else 'steady'}"
    if view["signal"] == FAST and view["span"] > 1:
        return f"and {field} has been {'rising' if above else 'falling'} unusually fast"
    if view["signal"] == FAST:
        return f"a sudden {'rise' if above else 'fall'}"
    return f"{'high' if above else 'low'} for the time of the week" if note["chosen"] >= 0 and note["seasonal"] else ""
