"""Under `method: auto`, gives `series` the entities that report at a steady interval, since their values are metrics.

`baseline` and `ensemble` ignore the clock, so they would page daily on office hours or a nightly job. `series` replaces
`baseline` for such an entity. `ensemble` also finds broken relations between fields, so there `series` only lowers the
score of an observation whose unusual values the clock foretold.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from streamdetect.arrays import Array, grown, record, take_free_rows
from streamdetect.compiled import kernel
from streamdetect.detectors.contextual.series import Series, SeriesParameters
from streamdetect.detectors.contract import (
    ENTITIES,
    LEARN,
    PEEK,
    TOLERATE,
    Explainer,
    Explanation,
    Layout,
    Observations,
    usual_ranges,
)
from streamdetect.detectors.scorer import Scorer, Scores
from streamdetect.detectors.shared.points import norms
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import State, Stateful, stored

# `interval` is the entity's usual gap, by a majority vote (Boyer and Moore). `place` is its row in `series`, from 1.
_TIMING = record(time="f8", interval="f4", place="i4", votes="i1")
_JITTER = 1.25  # the ratio within which two gaps are the same
_SHORTEST = 0.8  # seconds: events that come faster than about one a second are no readings of a metric
_AGAINST = 2  # votes that any other gap costs, so that arrivals at random times keep losing votes
# Votes from which `series` learns an entity, and from which it scores it. The observations between are its warm-up.
_LEARNED_FROM, _SCORED_FROM, _MOST_VOTES = 16, 32, 96
_CALIBRATED = 2048  # observations, from which a calibration gives gross anomalies about their final scores
_UNPLACED, _EARNED = -1, -2  # mark a row that does not go to `series`, and one at which its entity earns a place there
_ORDINARY = 1.0  # a score that is not worth lowering
_UNEXPLAINED = 0.5  # of an observation's distance from the ensemble's usual ranges: the most that a forecast may leave


class SteadyEntities(Stateful):
    timings: Array = stored("timings", rows=ENTITIES)
    taken: Array = stored("taken", rows="places")
    scorer: Scorer = stored("scorer", own_rows=True)  # its entities are the places

    def __init__(self, layout: Layout) -> None:
        self.scorer = Scorer(Series(replace(layout, pool_bytes=np.inf), SeriesParameters()))
        self.timings, self.taken = np.zeros(0, _TIMING), np.zeros(1, np.bool_)
        self.refused = 0  # how often an entity had earned a place when none was left
        self._most_places = int(min(layout.pool_bytes / self.scorer.bytes_per_entity + 1, 2**31))
        self._room = self._most_places

    @property
    def bytes_per_entity(self) -> int:
        """For one that has a place."""
        return _TIMING.itemsize + self.scorer.bytes_per_entity

    def restore(self, state: State) -> None:
        super().restore(state)
        self._count_room()

    def reserve(self, entities: int) -> None:
        self.timings = grown(self.timings, entities)

    def forget(self, entities: Array) -> None:
        places = self.timings["place"][entities]
        self.timings[entities] = 0
        if len(places := places[places > 0] - 1):
            self.scorer.forget(places)
            self.taken[places] = False
            self._count_room()

    def entity_state(self, entity: int) -> State | None:
        """None if `series` does not score it."""
        _, _, place, votes = self.timings[entity].tolist()
        return self.scorer.detector.entity_state(place - 1) if place and votes >= _SCORED_FROM else None

    def restore_entity(self, entity: int, state: State | None) -> None:
        if state and (place := self.timings["place"][entity]):
            self.scorer.detector.restore_entity(place - 1, state)
        else:
            self.forget(np.array([entity]))

    def adopt(self, sample: Observations) -> None:
        if len(rows := np.flatnonzero(self.timings["place"][sample.entity])):
            self.scorer.detector.adopt(self._by_place(sample, rows))

    def score(self, observations: Observations, scorer: Scorer) -> Scores:
        """The scores of this `baseline` or `ensemble`, with those of `series` wherever they replace them."""
        seen, plain = scorer.seen, scorer.score(observations)
        votes, entity = np.empty(observations.size, np.int8), observations.entity
        placed, earned = _vote(
            entity, observations.time, observations.action, plain.excluded, self.timings, self._room, votes
        )
        self.refused += max(earned - self._room, 0)
        if earned:
            self._give_places(entity[votes == _EARNED])
        if not placed:
            return plain

        own = self._by_place(observations, rows := np.flatnonzero(votes >= 0))
        if (numbers := own.values.shape[1]) > 1:
            is_tolerated = (own.action == LEARN) & ~plain.excluded[rows]
            own = own._replace(action=np.where(is_tolerated, np.uint8(TOLERATE), own.action))
        is_ready = votes[rows] >= _SCORED_FROM
        if self.scorer.seen < _CALIBRATED:  # a young calibration is wary, and must not replace a much older one
            enough = np.minimum(_seen_before(observations, seen)[rows] / 2, _CALIBRATED)
            is_ready &= _seen_before(own, self.scorer.seen) >= enough
        timed = self.scorer.score(own)
        used = np.flatnonzero(is_ready & ~np.isnan(timed.score))
        if numbers > 1:
            used = used[np.maximum(timed.score[used], _ORDINARY) < plain.score[rows[used]]]
            ranges = usual_ranges(plain.explain, rows[used], numbers), usual_ranges(timed.explain, used, numbers)
            used = used[_is_foretold(own.values[used], *ranges)]
        return _merged(plain, rows[used], timed, used, numbers) if len(used) else plain

    def _by_place(self, observations: Observations, rows: Array) -> Observations:
        own = observations if len(rows) == observations.size else observations.take(rows)
        return own._replace(entity=self.timings["place"][own.entity] - 1, peers=np.zeros((len(rows), 0), np.int32))

    def _give_places(self, entities: Array) -> None:
        self.taken, places = take_free_rows(self.taken, len(entities), self._most_places)
        self.timings["place"][entities] = places + 1
        self.scorer.reserve(len(self.taken), 0)
        self._count_room()

    def _count_room(self) -> None:
        self._room = max(self._most_places - int(np.count_nonzero(self.taken)), 0)


@kernel
def _vote(
    entity: Array, time: Array, action: Array, excluded: Array, timings: Array, room: int, votes: Array
) -> tuple[int, int]:
    """For the rows that go to `series`, sets `votes` to those that their entities had before.

    Returns how many rows go there, and at how many an entity earned a place, for which there may be no `room`.
    """
    placed = earned = 0
    for row in range(len(entity)):
        prefetch(timings, entity[min(row + AHEAD, len(entity) - 1)])
        own: Any = timings[entity[row]]
        waits = excluded[row] and own.votes < _SCORED_FROM  # or `series` would take an anomaly under way for normal
        votes[row] = own.votes if own.place and not waits else _UNPLACED
        placed += votes[row] >= 0
        if action[row] == PEEK:
            continue
        gap, own.time = time[row] - own.time, time[row]
        if max(own.interval / _JITTER, _SHORTEST) <= gap <= own.interval * _JITTER:
            own.votes = min(own.votes + (not waits), _MOST_VOTES)
        elif own.votes:
            own.votes = max(own.votes - _AGAINST, 0)
        else:
            own.interval = gap
        if own.votes >= _LEARNED_FROM and not own.place:
            earned += 1
            if earned <= room:
                own.place, own.votes, votes[row] = -1, _LEARNED_FROM, _EARNED
    return placed, earned


def _seen_before(observations: Observations, earlier: int) -> Array:
    counts = observations.action != PEEK
    return np.asarray(earlier + counts.cumsum() - counts)


def _is_foretold(values: Array, plain_ranges: Array, timed_ranges: Array) -> Array:
    """Whether each row lies much nearer to the usual ranges of `series` (timed) than to the ensemble's (plain)."""
    outside, left = (np.abs(values - np.clip(values, each[:, 1], each[:, 2])) for each in (plain_ranges, timed_ranges))
    width = np.maximum(plain_ranges[:, 2] - plain_ranges[:, 1], 1e-12)
    whole, unexplained = (norms(np.nan_to_num(each / width)) for each in (outside, np.fmin(outside, left)))
    return np.asarray(unexplained < _UNEXPLAINED * whole)


def _merged(plain: Scores, rows: Array, timed: Scores, used: Array, numbers: int) -> Scores:
    """`plain`, with these `rows` replaced by those `used` of `timed`."""
    source = np.full(len(plain.score), -1)
    source[rows] = used

    def explain(row: int) -> Explanation:
        return plain.explain(row) if source[row] < 0 else timed.explain(int(source[row]))._replace(method="series")

    def ranges(asked: Array) -> Array:
        found, is_timed = np.empty((len(asked), 3, numbers)), source[asked] >= 0
        found[is_timed] = usual_ranges(timed.explain, source[asked[is_timed]], numbers)
        found[~is_timed] = usual_ranges(plain.explain, asked[~is_timed], numbers)
        return found

    score, statistic, excluded = (
        np.where(source < 0, own, other[source]) for own, other in zip(plain[:3], timed[:3], strict=True)
    )
    return Scores(score, statistic, excluded, Explainer(explain, ranges))
