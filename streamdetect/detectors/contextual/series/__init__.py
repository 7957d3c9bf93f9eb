"""A metric's level, spread, shape and seasons, each compared with the range that it has kept to."""

from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.detectors.contextual.series import habits, seasons
from streamdetect.detectors.contextual.series.adoption import shift
from streamdetect.detectors.contextual.series.follow import WATCH, score_and_learn
from streamdetect.detectors.contextual.series.judging import NOTE
from streamdetect.detectors.contextual.series.peers import weigh_in
from streamdetect.detectors.contextual.series.ranges import RANGE
from streamdetect.detectors.contextual.series.reading import LOOK
from streamdetect.detectors.contextual.series.views import TRACK, VIEWS, remark
from streamdetect.detectors.contract import (
    ENTITIES,
    PEEK,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.stateful import stored

# Oddness is measured against the series' own records, so it means much the same whatever the noise. These are the
# chances that simulated noise gives over its first few thousand observations: heavy-tailed noise, then lighter.
_ODDNESS = (0.0, 1.3, 2.3, 3.0, 3.6, 4.2)
_SURPRISES = ((0.0, 0.3, 1.0, 1.9, 2.9, 3.25), (0.0, 0.3, 1.0, 1.9, 2.9, 3.5))
_TAIL_INDEXES = (3.5, 7.0)


class SeriesParameters(Parameters, frozen=True):
    memory: Annotated[int, msgspec.Meta(ge=100, le=100_000)] = 2000
    seasons: bool = True


class Series(Detector):
    """Finds a metric that leaves its usual level, spread, shape, or daily and weekly rhythm.

    Each field is seen in several views: the value, its running means, its jumps, its roughness, and its distance from
    what is usual at this time of the local day and week. Each view is compared with the range that it has kept to.
    A new entity is judged by `baseline`, and so by its peers, who keep a small say until its history fills the memory.
    Blind to fields that are odd only together.
    The statistic is the value's distance from what was expected, in standard deviations.

    `memory` is roughly how many observations an entity remembers, or a week's if that is more.
    `seasons: false` ignores the clock, and takes under half the memory.
    """

    parameters = SeriesParameters
    watch: Array = stored("watch")
    baseline: Baseline = stored("baseline")
    followed: Array = stored("followed", rows=ENTITIES)
    tracks: Array = stored("tracks", rows=ENTITIES)
    ranges: Array = stored("ranges", rows=ENTITIES)
    days: Array = stored("days", rows=ENTITIES)
    weeks: Array = stored("weeks", rows=ENTITIES)
    spells: Array = stored("spells", rows=ENTITIES)
    lingers = True

    def __init__(self, layout: Layout, params: SeriesParameters) -> None:
        super().__init__(layout, params)
        self.baseline = Baseline(layout, BaselineParameters())
        self.baseline.with_standing = layout.per_entity
        self._local_time = layout.local_time if params.seasons else None
        seasonal = self._local_time is not None
        up, down = layout.direction != "down", layout.direction != "up"
        self.watch = np.array([(up, down, layout.follows, layout.per_entity, params.memory, 0)], WATCH)
        self._growing = layout.growing_mask()
        self._looks = np.zeros(layout.numbers, LOOK)
        # Each is by entity, then by field.
        self.followed = np.zeros((0, layout.numbers), np.bool_)  # the other tables hold nothing until this is set
        self.tracks = np.zeros((0, layout.numbers), TRACK)
        self.ranges = np.zeros((0, layout.numbers, len(VIEWS)), RANGE)
        self.days = np.zeros((0, layout.numbers, seasons.HOURS * seasonal), seasons.DAY_HOUR)
        self.weeks = np.zeros((0, layout.numbers, 7 * seasons.HOURS * seasonal), seasons.WEEK_HOUR)
        self.spells = np.zeros((0, layout.numbers, habits.KEPT * seasonal), habits.SPELL)

    def _own_tables(self) -> list[Array]:
        return [self.tracks, self.ranges, self.days, self.weeks, self.spells]

    def entity_tables(self) -> list[Array]:
        return [self.followed, *self._own_tables(), *self.baseline.entity_tables()]

    def reserve(self, entities: int, groups: int) -> None:
        self.baseline.reserve(entities, groups)
        used = np.flatnonzero(self.followed.any(axis=1))
        self.followed = grown(self.followed, entities)
        self.tracks, self.ranges, self.days, self.weeks, self.spells = (
            grown(table, entities, used) for table in self._own_tables()
        )

    def forget(self, entities: Array) -> None:
        super().forget(entities)
        self.baseline.forget(entities)

    def refit(self) -> None:
        self.baseline.refit()

    def typical_surprise(self, raw_score: Array) -> Array | None:
        if self.layout.per_entity:  # where newcomers are common, so are oddnesses of `baseline`'s kind
            return None
        within = np.array([np.interp(raw_score, _ODDNESS, score) for score in _SURPRISES])
        beyond = np.outer(_TAIL_INDEXES, np.log10(np.maximum(raw_score / _ODDNESS[-1], 1)))
        return np.maximum(within + beyond - np.log10(self.layout.numbers), 0)

    def adopt(self, shadow: Observations) -> bool:
        """Move each field to its new level and spread, and keep the shape of its seasons."""
        self.baseline.adopt(shadow)
        hours = self._hours(shadow)
        for column, values in enumerate(shadow.values.T):
            known, place = ~np.isnan(values), (shadow.entity[0], column)
            if known.any() and self.followed[place]:
                shift(values[known], hours[known], *(table[place] for table in self._own_tables()[:-1]))
        return True

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        plain, compared = self.baseline.compare(observations, guard)
        raw_score, statistic = plain.raw_score.copy(), plain.statistic.copy()
        notes = np.empty(observations.values.shape, NOTE)
        score_and_learn(
            observations.values, self._hours(observations), observations.entity, observations.action,
            observations.partial, compared, self.baseline.fields, self._growing, self.watch, guard.low, guard.high,
            self.followed, self.tracks, self.ranges, self.days, self.weeks, self.spells, self._looks,
            raw_score, statistic, notes,
        )  # fmt: skip
        revise = partial(weigh_in, notes) if self.layout.per_entity else None
        return Assessment(
            raw_score, statistic, lambda row: _explain(notes[row], plain.explain(row)), plain.youth, revise=revise
        )

    def _hours(self, observations: Observations) -> Array:
        """Hours since 1970 on the local clock. A window, open or closed, is placed at its middle."""
        if self._local_time is None:
            return np.zeros(observations.size)
        time = observations.time
        if step := self.layout.step:
            is_open = observations.partial & (observations.action == PEEK)
            time = np.where(is_open, (np.floor(time / step) + 1) * step, time) - self.layout.window / 2
        return self._local_time(time) / 3600


def _explain(notes: Array, plain: Explanation) -> Explanation:
    young = notes["oddest"] < 0
    if young.all():
        return plain
    own = (notes["expected"], notes["low"], notes["high"], notes["raw_score"] ** 2)
    expected, low, high, weight = (np.where(young, *pair) for pair in zip(plain[:4], own, strict=True))
    low = np.where(plain.low >= 0, np.maximum(low, 0.0), low)  # no "usually -1 to 1" for a count
    column = int(weight.argmax())
    said = "" if young[column] else remark(notes["oddest"][column], notes["raw_score"][column] > 0, column)
    return Explanation(expected, low, high, weight, remark=said)
