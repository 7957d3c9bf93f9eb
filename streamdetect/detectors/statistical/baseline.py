"""Each entity's usual level and spread, borrowed from its peers while it is new."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.detectors.contract import (
    ENTITIES,
    GROUPS,
    PEEK,
    TRUST,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    youth_of,
)
from streamdetect.detectors.statistical import scales
from streamdetect.detectors.statistical.levels import ENTITY, FIELD, GROUP, GROWN, NOTE, score_and_learn
from streamdetect.detectors.statistical.scales import unstraighten
from streamdetect.stateful import stored

_OPENING = 2048  # the first observations are kept, to choose each field's scale and start again on it


class BaselineParameters(Parameters, frozen=True):
    memory: Annotated[int, msgspec.Meta(ge=GROWN, le=1_000_000)] = 2000


class Baseline(Detector):
    """Finds a value far from its entity's usual ones, in a few dozen bytes per entity.

    Right for skewed amounts and for counts, since each field is first straightened. Blind to order, to seasons,
    and to fields that are odd only together. `memory` is roughly how many observations an entity remembers.
    """

    parameters = BaselineParameters
    smooth = True
    fields: Array = stored("fields")
    entities: Array = stored("entities", rows=ENTITIES)
    groups: Array = stored("groups", rows=GROUPS)
    opening: list[Array] = stored("opening")
    fitted_on: int = stored("fitted_on")

    def __init__(self, layout: Layout, params: BaselineParameters) -> None:
        super().__init__(layout, params)
        self.fields = np.zeros(layout.numbers, FIELD)
        self.fields["growing"] = layout.growing_mask()
        self.entities = np.zeros((0, layout.numbers), ENTITY)
        self.groups = np.zeros((1, layout.numbers), GROUP)  # everyone, then each peer group
        self.opening = []  # the columns of Observations
        self.fitted_on = 0
        self.with_standing = False  # in the notes

    def entity_tables(self) -> list[Array]:
        return [self.entities]

    def reserve(self, entities: int, groups: int) -> None:
        self.entities = grown(self.entities, entities)
        self.groups = grown(self.groups, groups + 1)

    def forget(self, entities: Array) -> None:
        super().forget(entities)
        if self.opening:
            opening = Observations(*self.opening)
            opening.values[np.isin(opening.entity, entities)] = np.nan

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        return self.standardise(observations, guard)[0]

    def standardise(self, observations: Observations, guard: Guard) -> tuple[Assessment, Array]:
        """Assess, and also give each field's departure from its entity's baseline, in spreads."""
        assessment, notes = self.compare(observations, guard)
        return assessment, notes["departure"]

    def compare(self, observations: Observations, guard: Guard) -> tuple[Assessment, Array]:
        """Assess, and also give a NOTE on each value."""
        if self.fitted_on:
            raw_score, statistic, notes, learned = self._run(observations, guard)
        else:
            raw_score = statistic = np.full(observations.size, np.nan)
            learned = observations.action != PEEK
            notes = np.full(observations.values.shape, np.nan, NOTE)
        if self.fitted_on < _OPENING:
            kept = observations.take(learned)
            self.opening = [np.concatenate(pair) for pair in zip(self.opening, kept, strict=False)] or list(kept)
        fields = self.fields.copy()
        youth = youth_of(notes["count"][:, 0]) if self.layout.per_entity else None
        return Assessment(raw_score, statistic, lambda row: _explain(notes[row], fields), youth), notes

    def refit(self) -> None:
        if not self.opening:
            return
        opening = Observations(*self.opening)
        if opening.size < min(max(1, 4 * self.fitted_on), _OPENING):
            return
        for field, values in zip(self.fields, opening.values.T, strict=True):
            low, high = _fences(values)
            if not self.fitted_on or self.layout.direction == "up":
                values[values < low] = np.nan
            if not self.fitted_on or self.layout.direction == "down":
                values[values > high] = np.nan
            field["kind"], field["unit"] = scales.choose(values, scales.LOG if field["growing"] else scales.LINEAR)
        self.fields["step"], self.fields["lowest"], self.fields["borrowed"] = 1.0, 0.0, 6.0
        self.entities[:], self.groups[:] = 0, 0
        self._run(opening._replace(action=np.full(opening.size, TRUST, np.uint8)), Guard(-math.inf, math.inf))
        self.fitted_on = opening.size
        if self.fitted_on >= _OPENING:
            self.opening = []

    def _run(self, observations: Observations, guard: Guard) -> tuple[Array, Array, Array, Array]:
        (raw_score, statistic), learned = np.empty((2, observations.size)), np.empty(observations.size, np.bool_)
        notes = np.empty(observations.values.shape, NOTE)
        score_and_learn(
            observations.values, observations.entity, observations.peers, observations.action, observations.partial,
            self.layout.direction != "down", self.layout.direction != "up", guard.low, guard.high,
            float(self.params.memory), self.with_standing, self.fields, self.entities, self.groups,
            raw_score, statistic, notes, learned,
        )  # fmt: skip
        return raw_score, statistic, notes, learned


def _fences(values: Array) -> tuple[float, float]:
    """No guard stands before the very first values, or on an unwatched side, so wild ones are picked out here."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < 8:
        return -math.inf, math.inf
    extreme = 2 + len(known) // 100
    low, high = known[extreme], known[-1 - extreme]
    return low - 5 * (high - low), high + 5 * (high - low)


def _explain(notes: Array, fields: Array) -> Explanation:
    expected, low, high = (
        np.array([unstraighten(*pair) for pair in zip(notes["centre"] + side * notes["spread"], fields, strict=True)])
        for side in (0, -2, 2)
    )
    return Explanation(
        expected,
        np.maximum(low, notes["lowest"]),
        high,
        weight=np.nan_to_num(np.minimum(np.abs(notes["departure"]), 1e150) ** 2),
        against_peers=bool(notes["count"].max() < 3),
    )
