"""Decides which scores are anomalous, by turning the budget into a threshold."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import PEEK, Observations
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.durations import LATEST_GAPS
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import State, Stateful, stored

LOWEST_THRESHOLD = 2.0  # however large the budget, a p-value above 0.01 opens no incident
RULE_SCORE = 10.0  # the least that a true rule scores, and so the threshold of a watch that has no budget
_MARGIN = 0.5  # the share of the budget aimed at, since far in the tail a p-value can be wrong by a factor of two
_DAY = 86_400.0
_EVERY = 16  # observations from one measurement of the rate to the next, except at the start
# `rate` is `observations` / `elapsed`, worked out again whenever `countdown` reaches zero.
_METER = record(observations="f8", elapsed="f8", previous="f8", rate="f8", countdown="i8")
_HYSTERESIS = 1.0  # how far under the threshold a score may fall, and still prolong an incident
# An anomaly starts a cluster, which ends once this many of its entity's observations in a row are ordinary.
_CLUSTER_GAP = 12
_PREVIOUS = record(time="f8", anomalous="?", gap_left="u1")


class Exceedances(NamedTuple):
    """The observations whose scores passed the threshold."""

    rows: Array
    threshold: Array
    consecutive: Array  # the entity's previous observation was anomalous too
    gap: Array  # seconds since that previous observation

    def take(self, which: slice | Array) -> "Exceedances":
        return Exceedances(*(column[which] for column in self))


_NONE = Exceedances(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.bool_), np.zeros(0))


class Threshold(Stateful):
    """An observation is anomalous if its p-value is under budget / rate, with `rate` that of the observations.

    Both are per second, or with `per_event`, per event.
    """

    meter: Array = stored("meter")
    previous: Array = stored("previous", rows="entities")  # each entity's latest observation
    gaps: Array = stored("gaps")  # for the pace
    per_event: bool = stored("per_event")
    bytes_per_entity = _PREVIOUS.itemsize

    def __init__(self, budget: float, statistic_threshold: float | None, *, per_event: bool) -> None:
        self.per_event = per_event
        self._target = budget * _MARGIN
        self._fixed = math.nan if statistic_threshold is None else statistic_threshold
        self.meter = np.array([(0.0, 0.0, UNSET, 0.0, 0)], _METER)
        self.previous = np.zeros(0, _PREVIOUS)
        self.gaps = np.zeros(1, LATEST_GAPS)
        self.gaps["watermark"] = UNSET
        # For metrics alone, and so not stored.
        self.allowed = 0.0  # the false incidents that the budget allows in the observations so far
        self._peak, self._reached = 0.0, math.inf

    def restore(self, state: State) -> None:
        meter, per_event = self.meter, self.per_event
        super().restore(state)
        if self.per_event != per_event:  # the stored rate is in the other unit
            self.meter, self.per_event = meter, per_event

    @property
    def score(self) -> float:
        """The lowest score that is anomalous now."""
        return _threshold_for(self.meter["rate"][0], self._target)

    def score_at(self, factor: float) -> float:
        """The same with a budget so many times as large."""
        return _threshold_for(self.meter["rate"][0], self._target * factor)

    def is_passed_by(self, score: float, statistic: float) -> bool:
        """As `apply` would decide, if this were the next observation."""
        return (
            score >= self.score if math.isnan(self._fixed) else abs(statistic) > self._fixed and not math.isnan(score)
        )

    def take_peak(self) -> float:
        peak, self._peak = self._peak, 0.0
        return peak

    def reserve(self, entities: int) -> None:
        self.previous = grown(self.previous, entities)

    def forget(self, entities: Array) -> None:
        self.previous[entities] = 0

    def apply(
        self, observations: Observations, scores: Scores, elapsed: Array, watermark: Array
    ) -> tuple[Exceedances, Array]:
        """Also returns which observations are no anomalies, but follow one and are nearly as high, or not learned.

        `elapsed` is the stream's progress at each observation, in the budget's unit: seconds or events.
        """
        size = len(scores.score)
        if size and (reached := elapsed.item(-1)) > UNSET:
            first = elapsed.item(0)
            since = min(self._reached, first if first > UNSET else elapsed.item(elapsed.searchsorted(UNSET, "right")))
            self.allowed, self._reached = self.allowed + (reached - since) * self._target / _MARGIN, reached
        found = np.empty(size, np.int64), np.empty(size), np.empty(size, np.bool_), np.empty(size)
        clustered = np.zeros(size, np.bool_)
        count, self._peak = _find_exceedances(
            scores.score, scores.statistic, scores.excluded, elapsed, watermark,
            observations.time, observations.entity, observations.action,
            self._target, self._peak, self._fixed, self.meter, self.previous, self.gaps, *found, clustered,
        )  # fmt: skip
        return Exceedances(*found).take(slice(count)) if count else _NONE, clustered


def _threshold_for(rate: float, budget: float) -> float:
    return math.log10(max(rate / budget, 10**LOWEST_THRESHOLD)) if budget else RULE_SCORE


_threshold = kernel(_threshold_for)


@kernel
def _find_exceedances(
    score: Array, statistic: Array, excluded: Array, elapsed: Array, watermark: Array,
    time: Array, entity: Array, action: Array,
    budget: float, peak: float, fixed: float, meters: Array, entities: Array, all_gaps: Array,
    rows: Array, thresholds: Array, consecutive: Array, gap: Array, clustered: Array,
) -> tuple[int, float]:  # fmt: skip
    meter, gaps, found = meters[0], all_gaps[0], 0
    threshold = _threshold(meter.rate, budget)
    for row in range(len(score)):
        prefetch(entities, entity[min(row + AHEAD, len(score) - 1)])
        previous = entities[entity[row]]
        own_gap = time[row] - previous.time if previous.time else 0.0
        if action[row] != PEEK:
            if own_gap > 0:
                gaps.next_entity = _put(gaps.entity, gaps.next_entity, own_gap)
            if watermark[row] > gaps.watermark > UNSET:
                gaps.next_stream = _put(gaps.stream, gaps.next_stream, watermark[row] - gaps.watermark)
            gaps.watermark = watermark[row]
            meter.observations += 1
            meter.countdown -= 1
            if meter.countdown <= 0:
                _measure_rate(meter, gaps, elapsed[row])
                threshold = _threshold(meter.rate, budget)
        anomalous, peak = score[row] >= threshold, score[row] if score[row] > peak else peak
        if not math.isnan(fixed):
            anomalous = abs(statistic[row]) > fixed and not math.isnan(score[row])
        if anomalous:
            rows[found], thresholds[found], consecutive[found] = row, threshold, previous.anomalous
            gap[found] = own_gap
            found += 1
            previous.gap_left = _CLUSTER_GAP
        elif previous.gap_left:
            clustered[row] = excluded[row] or score[row] > threshold - _HYSTERESIS
            if action[row] != PEEK:
                previous.gap_left = _CLUSTER_GAP if clustered[row] else previous.gap_left - 1
        if action[row] != PEEK:
            previous.time, previous.anomalous = time[row], anomalous
    return found, peak


@kernel
def _put(ring: Array, slot: int, value: float) -> int:
    """Returns the next slot."""
    ring[slot] = value
    return slot + 1 if slot + 1 < len(ring) else 0


@kernel
def _median(ring: Array) -> float:
    """The lower median of the gaps that it holds so far. It is 0 until there are two, since one may be a wrong date."""
    if _count_over(ring, 0.0) < 2:
        return 0.0
    median = math.inf
    for gap in ring:
        if 0 < gap < median and 2 * _count_over(ring, gap) <= _count_over(ring, 0.0):
            median = gap
    return median


@kernel
def _count_over(ring: Array, least: float) -> int:
    count = 0
    for gap in ring:
        count += gap > least
    return count


@kernel
def _measure_rate(meter: Any, gaps: Any, elapsed: float) -> None:
    """The rate over the last few days, or the last few thousand observations if that is longer."""
    passed = max(elapsed - meter.previous, 0.0) if meter.previous > UNSET else 0.0
    if passed > _DAY:
        # A long pause counts only up to a cap, or it would lower the rate, and so the threshold, for the next events.
        # As the stream's very first gap it does not count at all, since it would outweigh all that follows for hours.
        cap = max(_DAY, 4 * _EVERY / meter.rate, 4 * (_median(gaps.stream) or _median(gaps.entity)))
        if passed > cap:
            passed = cap if meter.elapsed else 0.0
    meter.elapsed += passed
    meter.previous, meter.countdown = elapsed, _EVERY if meter.observations > _EVERY**2 else 1
    if meter.elapsed > 4 * _DAY and meter.observations > 4096:
        meter.observations *= 0.75
        meter.elapsed *= 0.75
    if meter.elapsed:
        meter.rate = meter.observations / max(meter.elapsed, 1.0)
    else:  # the watermark first moves once several events agree. Until then, it is the entities over their usual gap
        meter.rate = (max(meter.observations - _count_over(gaps.entity, 0.0), 1)) / max(_median(gaps.entity), 1.0)
