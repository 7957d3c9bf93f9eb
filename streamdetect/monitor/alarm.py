"""Decides which scores are anomalous, by turning the budget into a threshold."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import PEEK, Observations
from streamdetect.monitor.clock import UNSET
from streamdetect.stateful import State, Stateful

_LOWEST_THRESHOLD = 2.0  # whatever the budget allows, one in a hundred is no news
_MARGIN = 0.5  # the share of the budget aimed at, since far in the tail a score can be wrong by as much
_DAY = 86_400.0
_METER = record(observations="f8", elapsed="f8", previous="f8", rate="f8", countdown="i8")
_ENTITY = record(time="f8", anomalous="?")


class Alarms(NamedTuple):
    """The anomalous observations among some."""

    rows: Array
    threshold: Array
    unbroken: Array  # the entity's previous observation was anomalous too
    pause: Array  # seconds since that previous observation

    def take(self, which: slice | Array) -> "Alarms":
        return Alarms(*(column[which] for column in self))


_NO_ALARMS = Alarms(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.bool_), np.zeros(0))


class Alarm(Stateful):
    """A watch that may open `budget` incidents a second, and makes `rate` observations, gives each budget / rate."""

    saved = ("meter", "entities", "per_event")
    bytes_per_entity = _ENTITY.itemsize

    def __init__(self, budget: float, statistic_threshold: float | None, *, per_event: bool) -> None:
        self.per_event = per_event
        self.budget = budget * _MARGIN
        self.fixed = math.nan if statistic_threshold is None else statistic_threshold
        self.meter = np.array([(0.0, 0.0, UNSET, 0.0, 0)], _METER)
        self.entities = np.zeros(0, _ENTITY)
        # For metrics alone, and so not saved.
        self.allowed = 0.0  # the false incidents that the budget allows in what has been judged
        self._peak, self._reached = 0.0, math.inf

    def restore(self, state: State) -> None:
        if state["per_event"] != self.per_event:  # the rate was measured in the other unit
            state = state | {"meter": self.meter, "per_event": self.per_event}
        super().restore(state)

    @property
    def threshold(self) -> float:
        return _threshold_for(self.meter["rate"][0], self.budget)

    def take_peak(self) -> float:
        """The highest score since the last call."""
        peak, self._peak = self._peak, 0.0
        return peak

    def reserve(self, entities: int) -> None:
        self.entities = grown(self.entities, entities)

    def forget(self, entities: Array) -> None:
        self.entities[entities] = 0

    def judge(self, observations: Observations, score: Array, statistic: Array, elapsed: Array) -> Alarms:
        """`elapsed` is the stream's progress at each observation, in the budget's unit: seconds or events."""
        size = len(score)
        if size and (reached := elapsed.item(-1)) > UNSET:
            since = min(self._reached, elapsed.item(elapsed.searchsorted(UNSET, "right")))
            self.allowed, self._reached = self.allowed + (reached - since) * self.budget / _MARGIN, reached
        alarms = Alarms(np.empty(size, np.int64), np.empty(size), np.empty(size, np.bool_), np.empty(size))
        found, self._peak = _judge(
            score, statistic, elapsed, observations.time, observations.entity, observations.action,
            self.budget, self._peak, self.fixed, self.meter, self.entities, *alarms,
        )  # fmt: skip
        return alarms.take(slice(found)) if found else _NO_ALARMS


def _threshold_for(rate: float, budget: float) -> float:
    return math.log10(max(rate / budget, 10**_LOWEST_THRESHOLD))


_threshold = kernel(_threshold_for)


@kernel
def _judge(
    score: Array, statistic: Array, elapsed: Array, time: Array, entity: Array, action: Array,
    budget: float, peak: float, fixed: float, meters: Array, entities: Array,
    rows: Array, thresholds: Array, unbroken: Array, pause: Array,
) -> tuple[int, float]:  # fmt: skip
    meter, found = meters[0], 0
    threshold = _threshold(meter.rate, budget)
    for row in range(len(score)):
        own = entities[entity[row]]
        if action[row] != PEEK:
            meter.observations += 1
            meter.countdown -= 1
            if meter.countdown <= 0:
                _measure_rate(meter, elapsed[row])
                threshold = _threshold(meter.rate, budget)
        anomalous, peak = score[row] >= threshold, score[row] if score[row] > peak else peak
        if not math.isnan(fixed):
            anomalous = abs(statistic[row]) > fixed and not math.isnan(score[row])
        if anomalous:
            rows[found], thresholds[found], unbroken[found] = row, threshold, own.anomalous
            pause[found] = time[row] - own.time if own.time else 0.0
            found += 1
        if action[row] != PEEK:
            own.time, own.anomalous = time[row], anomalous
    return found, peak


@kernel
def _measure_rate(meter: Any, elapsed: float) -> None:
    """Over the last few days, or the last few thousand observations if that is longer."""
    if meter.previous > UNSET:
        # However long the stream paused, that does not buy the next events a low threshold.
        usual = 16 / meter.rate if meter.rate else _DAY
        meter.elapsed += min(max(elapsed - meter.previous, 0.0), max(_DAY, 4 * usual))
    meter.previous, meter.countdown = elapsed, 16
    if meter.elapsed > 4 * _DAY and meter.observations > 4096:
        meter.observations *= 0.75
        meter.elapsed *= 0.75
    meter.rate = meter.observations / max(meter.elapsed, 1.0)
