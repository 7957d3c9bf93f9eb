"""The mechanism behind the classic rules on one number: a centre and a spread, from each entity's own values."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.detectors.contract import (
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    youth_of,
)
from streamdetect.detectors.statistical.histories import MEAN, NOTE, SUMMARY, score_and_learn, summarise

_ENTITY_MEMORY = 64
_GROUP_MEMORY = 256
_LONE_MEMORY = 1024


class RuleParameters(Parameters, frozen=True):
    memory: Annotated[int, msgspec.Meta(ge=8, le=10_000)] | None = None
    min_history: Annotated[int, msgspec.Meta(ge=4, le=10_000)] = 20


class Rule(Detector):
    """Judges each field alone, and reports the one farthest out. A method chooses the estimator and the statistic.

    An entity with fewer than `min_history` values is judged by its narrowest peer group that has them, or by everyone.
    """

    parameters = RuleParameters
    saved = ("entities", "entity_values", "groups", "group_values")
    estimator = MEAN
    trim = 0.5  # the share cut from each end before the mean is taken, under the MEDIAN estimator

    def __init__(self, layout: Layout, params: RuleParameters) -> None:
        super().__init__(layout, params)
        memory = params.memory or max(_ENTITY_MEMORY if layout.per_entity else _LONE_MEMORY, params.min_history)
        if memory < params.min_history:
            raise ValueError(f"`params.min_history` is {params.min_history}, so `params.memory` must be at least that")
        self.entities, self.groups = (np.zeros((0, layout.numbers), SUMMARY) for _ in range(2))
        self.entity_values = np.zeros((0, layout.numbers, memory))
        self.group_values = np.zeros((0, layout.numbers, max(_GROUP_MEMORY, params.min_history)))
        self._growing = layout.growing_mask()

    def statistic(self, departure: Array, count: Array) -> Array:
        """From the departure, in spreads, of a value that is not among the `count` which it is compared with."""
        return departure

    def remark(self, departure: float, count: int) -> str:
        return ""

    def entity_tables(self) -> list[Array]:
        return [self.entities, self.entity_values]

    def reserve(self, entities: int, groups: int) -> None:
        self.entities, self.entity_values = grown(self.entities, entities), grown(self.entity_values, entities)
        self.groups, self.group_values = grown(self.groups, groups + 1), grown(self.group_values, groups + 1)

    def fit_score(self, values: Array, codes: Array) -> Array:
        return self.statistic(*self._against_table(values))

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        raw_score, departure, count = np.empty((3, observations.size))
        notes = np.empty(observations.values.shape, NOTE)
        score_and_learn(
            observations.values, observations.entity, observations.peers, observations.action, observations.partial,
            self.layout.direction != "down", self.layout.direction != "up", self._growing, guard.low, guard.high,
            self.estimator, self.trim, self.params.min_history, self.layout.per_entity,
            self.entities, self.entity_values, self.groups, self.group_values, raw_score, departure, count, notes,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            note = notes[row]
            weight = np.minimum(np.abs(note["raw_score"]), 1e150) ** 2
            return Explanation(
                note["centre"], note["low"], note["high"], weight,
                against_peers=bool(note["borrowed"][weight.argmax()]),
                remark=self.remark(departure[row], int(count[row])),
            )  # fmt: skip

        youth = youth_of(np.where(notes["borrowed"].all(axis=1), 0, self.params.min_history))
        return Assessment(raw_score, self.statistic(departure, count), explain, youth)

    def _against_table(self, values: Array) -> tuple[Array, Array]:
        """Each row's greatest departure from the whole table, and how many values that field has."""
        departures, counts = np.full(values.shape, np.nan), np.count_nonzero(~np.isnan(values), axis=0)
        summary = np.zeros(1, SUMMARY)[0]
        for column in np.flatnonzero(counts):
            ordered = np.sort(values[:, column].astype(np.float64))[: counts[column]]
            summarise(ordered, self.estimator, self.trim, math.inf, summary)
            departures[:, column] = (values[:, column] - summary["centre"]) / summary["spread"]
        farthest = np.nan_to_num(np.abs(departures), nan=-1.0).argmax(axis=1)
        return departures[np.arange(len(values)), farthest], counts[farthest]
