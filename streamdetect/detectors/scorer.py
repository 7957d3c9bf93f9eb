"""A detector with its guard and its calibration: observations in, scores on the one scale out."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.calibration.extrapolation import BINS_PER_OCTAVE, EDGES, SMALLEST
from streamdetect.calibration.tail import DETACHED, NEARLY_NORMAL, NORMAL, fit_tail
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import ENTITIES, PEEK, Detector, Explanation, Guard, Observations
from streamdetect.stateful import ANY, Stateful, stored

_FIRST_EPOCH = 32
_WARM_UP = 24  # oddnesses to see before the first score
_YOUTH = 4096  # oddnesses during which anything common enough can still become normal
_LONGEST_CALIBRATION = 524_288
_AFTERMATH = 12
_RUN_LEVEL = 3.0
_RUN_GAP = 12
_RUN = record(left="u1", kind="u1", side="u1", edge="u2")
_LEANING = 0.85
_WEANED = 20_000  # observations
_ENOUGH = (100, 500, 1000)  # observations, by youth
_MEMORY = 4_000_000


class Scores(NamedTuple):
    score: Array  # -log10 of the chance of something this extreme; NaN while warming up
    statistic: Array
    excluded: Array  # beyond the guard
    unrevised: Array  # the surprise as the calibration gave it
    explain: Callable[[int], Explanation]


class Scorer(Stateful):
    """Refits at counts that the stream fixes, and changes nothing in between, so batching cannot alter a score."""

    detector: Detector = stored("detector")
    counts: Array = stored("counts")
    tables: Array = stored("tables")
    guards: Array = stored("guards")
    unsettled: Array = stored("unsettled", rows=ENTITIES)
    runs: Array = stored("runs", rows=ANY)
    seen: int = stored("seen")
    epoch_end: int = stored("epoch_end")
    counted: int = stored("counted")
    calibrated: int = stored("calibrated")

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        # Each is by the youth of the entity, by side (below, above what was expected), and by bin.
        self.counts = np.zeros((3, 2, len(EDGES)))
        self.tables = np.zeros((3, 2, len(EDGES)))
        self.guards = np.array([8.0, 8.0])
        self.unsettled = np.zeros(0, np.uint8)  # for each entity, how many more observations follow an anomaly
        self.runs = np.zeros(0, _RUN)  # for each entity, if the detector lingers: the peak of its run of odd ones
        self.seen = 0
        self.epoch_end = _FIRST_EPOCH
        self.counted = 0
        self.calibrated = 0  # `counted` at the latest calibration
        self.reserve(1, 0)

    @property
    def warming_up(self) -> bool:
        return not self.calibrated

    @property
    def bytes_per_entity(self) -> int:
        return self.unsettled.itemsize + _RUN.itemsize * self.detector.lingers + self.detector.bytes_per_entity

    def reserve(self, entities: int, groups: int) -> None:
        self.unsettled = grown(self.unsettled, entities)
        self.runs = grown(self.runs, entities * self.detector.lingers)
        self.detector.reserve(entities, groups)

    def forget(self, entities: Array) -> None:
        self.unsettled[entities] = 0
        if self.detector.lingers:
            self.runs[entities] = 0
        self.detector.forget(entities)

    def score(self, observations: Observations) -> Scores:
        learning = np.count_nonzero(observations.action)
        if self.seen + learning < self.epoch_end:
            self.seen += int(learning)
            return self._score(observations)
        ends = np.flatnonzero(observations.action) + 1
        first, starts, parts = self.seen, [0], []
        while self.epoch_end - first <= learning:
            starts.append(int(ends[self.epoch_end - first - 1]))
            parts.append(self._score(observations.take(slice(*starts[-2:]))))
            self._end_epoch()
        self.seen = first + int(learning)
        parts.append(self._score(observations.take(slice(starts[-1], None))))
        return _joined(parts, starts)

    def _score(self, observations: Observations) -> Scores:
        low, high = self.guards.tolist()
        raw_score, statistic, explain, youth, given, revise = self.detector.assess(observations, Guard(-low, high))
        score = np.empty(observations.size)
        self.counted += _look_up_and_count(
            raw_score, np.zeros(observations.size, np.uint8) if youth is None else youth, observations.entity,
            observations.action, self.unsettled, self.runs, self.guards, self.tables, self.counts, score,
        )  # fmt: skip
        if given is not None:
            score[:] = given
        if self.warming_up:
            score[:] = np.nan
        revised = revise(score) if revise else score
        return Scores(revised, statistic, (raw_score > high) | (raw_score < -low), score, explain)

    def _end_epoch(self) -> None:
        self.epoch_end += min(max(_FIRST_EPOCH, self.epoch_end // 4), self.detector.epoch)
        self.settle()

    def settle(self) -> None:
        """Refit now, and calibrate if enough is new."""
        self.detector.refit()
        fresh = self.counted - self.calibrated
        if fresh < min(max(_WARM_UP, self.calibrated // 5), _LONGEST_CALIBRATION):
            return
        self._calibrate()
        if self.calibrated >= _YOUTH:
            self.counts *= 1 - fresh / min(self.counted, _MEMORY)
        self.calibrated = self.counted

    def _calibrate(self) -> None:
        """Entities of each youth get a scale of their own, or while they are few, that of all together."""
        apart = (self.counts.sum(axis=(1, 2)) >= _ENOUGH) & self.counts[1:].any()
        fits = [([youth], self.counts[youth]) for youth in np.flatnonzero(apart).tolist()]
        if not apart.all():
            fits.append((np.flatnonzero(~apart).tolist(), self.counts.sum(axis=0)))
        self.guards, most = np.zeros(2), NEARLY_NORMAL if self.detector.smooth else NORMAL
        for youths, counts in fits:
            for side in range(2):
                # Past a watch's youth, becoming common does not make an anomaly normal.
                settled = self.calibrated >= _YOUTH and counts.sum() >= _YOUTH / 2
                limit = int(np.searchsorted(self.tables[youths[0], side], DETACHED)) if settled else len(EDGES)
                self.tables[youths, side], guard = fit_tail(counts[side], counts.sum(), limit, most)
                self.guards[side] = max(self.guards[side], guard)
        if (typical := self.detector.typical_surprise(EDGES)) is not None:
            # A short history holds a few excursions, too few to tell how heavy its own tail is.
            self.tables += _LEANING / (1 + (self.counted / _WEANED) ** 2) * (self.tables.clip(*typical) - self.tables)


def _joined(parts: list[Scores], starts: list[int]) -> Scores:
    def explain(row: int) -> Explanation:
        part = bisect_right(starts, row) - 1
        return parts[part].explain(row - starts[part])

    score, statistic, excluded, unrevised = (np.concatenate([part[column] for part in parts]) for column in range(4))
    return Scores(score, statistic, excluded, unrevised, explain)


@kernel
def _look_up_and_count(
    raw_score: Array, youth: Array, entity: Array, action: Array,
    unsettled: Array, runs: Array, guards: Array, tables: Array, counts: Array, score: Array,
) -> int:  # fmt: skip
    counted = 0
    last = tables.shape[2] - 2
    for row in range(len(raw_score)):
        size = abs(raw_score[row])
        if math.isnan(size):
            score[row] = math.nan
            continue
        place = size / SMALLEST if size < SMALLEST else 1 + BINS_PER_OCTAVE * math.log2(min(size, 1e300) / SMALLEST)
        edge = min(int(place), last)
        kind, side = youth[row], int(raw_score[row] >= 0)
        below, above = tables[kind, side, edge], tables[kind, side, edge + 1]
        score[row] = below + (above - below) * (place - edge)
        if action[row] == PEEK:
            continue
        # An attack counts once, however long it lasts, and what follows it is no sample of normal either.
        if unsettled[entity[row]]:
            unsettled[entity[row]] -= 1
        elif not (len(runs) and _joins_run(runs[entity[row]], size, kind, side, edge, counts)):
            counts[kind, side, edge] += 1
            counted += 1
        if size > 1.3 * guards[side] and above:  # tables are all zero while warming up
            unsettled[entity[row]] = _AFTERMATH
    return counted


@kernel
def _joins_run(run: Any, size: float, kind: int, side: int, edge: int, counts: Array) -> bool:
    """Odd observations close together make one incident, so they are counted once, at their peak.

    Counted singly, one long excursion would make its like look common.
    """
    under_way, run.left = run.left > 0, _RUN_GAP if size > _RUN_LEVEL else max(run.left, 1) - 1
    if size <= _RUN_LEVEL:
        return False
    if under_way and edge > run.edge:
        counts[run.kind, run.side, run.edge] = max(counts[run.kind, run.side, run.edge] - 1, 0.0)
        counts[kind, side, edge] += 1
    if not under_way or edge > run.edge:
        run.kind, run.side, run.edge = kind, side, edge
    return under_way
