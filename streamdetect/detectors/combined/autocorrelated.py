"""What the order of an entity's observations adds to an ensemble's raw scores.

In an autocorrelated stream, a jump can be anomalous though it ends at a usual value, and a run of mildly anomalous
observations says more than one. So the raw score is blended with the Mahalanobis score of the step from an EWMA of the
values, and with an EWMA of the raw scores. Both weigh by the measured lag-1 autocorrelation, and so not at all where
events are independent.
"""

import math
from dataclasses import replace

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    LEARN,
    PEEK,
    TRUST,
    UNGUARDED,
    Assessment,
    Explanation,
    Guard,
    Layout,
    Observations,
)
from streamdetect.detectors.shared.sampled import SampleParameters, blank
from streamdetect.detectors.statistical.mahalanobis import Mahalanobis, MahalanobisParameters
from streamdetect.stateful import Stateful, stored

REFIT_SHARE = 0.2

_LEVEL_WEIGHT, _SCORE_WEIGHT = 0.3, 0.2  # of the latest observation, in the EWMAs of values and of raw scores
_STEP_SHARE, _EWMA_SHARE = 0.35, 0.75  # of the blended raw score, at the highest autocorrelation
_MOST_CARRIED = 6.0  # a cap on the raw score that enters the EWMA, so that one spike does not linger
_MOST_OVER_OWN = 3.0  # times an observation's own raw score, so that the first after an attack scores as normal
_INDEPENDENT, _PERSISTENT = 0.2, 0.7  # lag-1 autocorrelations of raw scores, at which those shares are 0 and full
_FEWEST_PAIRS = 100

_LEVEL = record(known="?", mean="f8")
# Each entity's latest raw score and their EWMA, both of log1p.
_PAST = record(known="?", last="f4", ewma="f4")
_PAIRS = record(count="f8", total="f8", squares="f8", products="f8")


class Autocorrelated(Stateful):
    steps: Mahalanobis = stored("steps")
    levels: Array = stored("levels", rows=ENTITIES)
    past: Array = stored("past", rows=ENTITIES)
    pairs: Array = stored("pairs")  # decayed sums for the autocorrelation of raw scores
    persistence: float = stored("persistence")  # that autocorrelation, mapped to a weight from 0 to 1

    def __init__(self, layout: Layout, params: SampleParameters) -> None:
        # Fitted to every step that was learned: bursts that keep coming back are normal.
        everything = MahalanobisParameters(support=1.0, sample=params.sample, memory=params.memory)
        self.steps = Mahalanobis(replace(layout, per_entity=False), everything)
        self.steps.refit_share = REFIT_SHARE
        self.levels = np.zeros((1, layout.numbers), _LEVEL)
        self.past = np.zeros(1, _PAST)
        self.pairs = np.zeros(1, _PAIRS)
        self.persistence = 0.0
        self._decay = 1 - 1 / params.memory

    def entity_tables(self) -> list[Array]:
        return [self.levels, self.past]

    def reserve(self, entities: int) -> None:
        self.levels, self.past = grown(self.levels, entities), grown(self.past, entities)

    def refit(self) -> None:
        count, total, squares, products = self.pairs[0].tolist()
        if count >= _FEWEST_PAIRS:
            correlation = (products - total**2 / count) / max(squares - total**2 / count, 1e-3 * count)
            correlation -= 2 / math.sqrt(count)  # two standard errors
            self.persistence = float(np.interp(correlation, [_INDEPENDENT, _PERSISTENT], [0, 1]))
        if self.persistence:
            self.steps.refit()
        else:
            self.levels["known"] = False  # they are not kept up, and a stale one would look like a step

    def assess(self, observations: Observations, alone: Assessment, guard: Guard) -> Assessment:
        ordinary = (alone.raw_score <= guard.high) & (observations.action != PEEK)
        found = self._with_steps(observations, alone, ordinary) if self.persistence else alone
        ewma = np.empty(observations.size)
        _follow_raw_score(
            np.log1p(alone.raw_score), np.log1p(np.minimum(found.raw_score, _MOST_CARRIED)), observations.entity,
            observations.action, ordinary, self._decay, self.past, self.pairs, ewma,
        )  # fmt: skip
        if not self.persistence:
            return alone
        carried, share = np.minimum(np.expm1(ewma), _MOST_OVER_OWN * found.raw_score), _EWMA_SHARE * self.persistence
        blend = (1 - share) * found.raw_score + share * carried

        def explain(row: int) -> Explanation:
            explanation = found.explain(row)
            lasting = ordinary[row] and carried[row] > found.raw_score[row]
            return explanation._replace(remark="after a run of unusual values") if lasting else explanation

        return found._replace(raw_score=blend, explain=explain)

    def _with_steps(self, observations: Observations, alone: Assessment, ordinary: Array) -> Assessment:
        sizes, share = np.empty_like(observations.values), _STEP_SHARE * self.persistence
        _follow_level(observations.values, observations.entity, observations.action, ordinary, self.levels, sizes)
        action = np.where(ordinary, LEARN, PEEK).astype(np.uint8)
        steps = self.steps.assess(observations._replace(values=sizes, action=action), UNGUARDED)
        stepped = ~np.isnan(steps.raw_score) & ~blank(sizes)
        by_value, by_step = (1 - share) * np.log1p(alone.raw_score), share * np.log1p(steps.raw_score)

        def explain(row: int) -> Explanation:
            explanation = alone.explain(row)
            if not stepped[row]:
                return explanation
            weight = by_value[row] * _shares(explanation) + by_step[row] * _shares(steps.explain(row))
            sudden = ordinary[row] and steps.raw_score[row] > 2 * alone.raw_score[row]
            return explanation._replace(weight=weight, remark="after a sudden change" if sudden else "")

        blend = np.where(stepped, np.expm1(by_value + by_step), alone.raw_score)
        return alone._replace(raw_score=blend, explain=explain)


def _shares(explanation: Explanation) -> Array:
    return np.asarray(explanation.weight / max(explanation.weight.sum(), 1e-300))


@kernel
def _follow_level(values: Array, entity: Array, action: Array, ordinary: Array, levels: Array, steps: Array) -> None:
    """An anomaly leaves the level where it was, so that the return to normal is no step."""
    for row in range(len(values)):
        for field in range(values.shape[1]):
            value, level = values[row, field], levels[entity[row], field]
            steps[row, field] = value - level.mean if level.known else math.nan
            if ordinary[row] and not math.isnan(value):
                level.mean = level.mean + _LEVEL_WEIGHT * steps[row, field] if level.known else value
                level.known = True
            elif action[row] == TRUST:  # a new normal, whose level is yet to be seen
                level.known = False


@kernel
def _follow_raw_score(
    alone: Array, carried: Array, entity: Array, action: Array, ordinary: Array,
    decay: float, pasts: Array, all_pairs: Array, ewma: Array,
) -> None:  # fmt: skip
    pairs = all_pairs[0]
    for row in range(len(alone)):
        past = pasts[entity[row]]
        ewma[row] = past.ewma if past.known else carried[row]
        if action[row] == PEEK or math.isnan(alone[row]):
            continue
        if ordinary[row] and past.known:  # an attack's run must not pass for persistence
            pairs.count = decay * pairs.count + 1
            pairs.total = decay * pairs.total + alone[row]
            pairs.squares = decay * pairs.squares + alone[row] ** 2
            pairs.products = decay * pairs.products + alone[row] * past.last
        if ordinary[row] or past.known:
            past.ewma = ewma[row] + _SCORE_WEIGHT * (carried[row] - ewma[row])
        if ordinary[row]:
            past.known, past.last = True, alone[row]
