"""A run of ordinary values that is abnormal together, by CUSUM (Page, 1954)."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.collective.sequence import SequenceDetector, finding
from streamdetect.detectors.contract import (
    ENTITIES,
    LEARN,
    TRUST,
    Assessment,
    Explanation,
    Layout,
    Observations,
    Parameters,
    happened,
)
from streamdetect.stateful import ANY, State, checked_array, stored, under
from streamdetect.text import readable

# The kinds of run: four shifts of level, in units of `shift`, then twice the usual deviation, then one value repeated.
_SHIFTS = (1.0, 3.0, -1.0, -3.0)
_VOLATILE, _STUCK = 4, 5
_RUN = record(evidence="f8", peak="f8", start="f8", total="f8", length="i4")
_LEVEL = record(mean="f8", variance="f8", autocorrelation="f8", repeats="f8", count="f8")
_LATEST = record(value="f8", departure="f8")
_NOTE = record(evidence="f8", start="f8", mean="f8", usual="f8", scale="f8", length="i4", kind="i4")

_ENOUGH = 30  # values, for a level that runs can be measured from
_CLIP = 3.0  # departures are winsorised at this many standard deviations, so that no single value makes a run
# How far the evidence falls from its peak before a run stops scoring, and before it is over.
_PAUSED, _OVER = 2.5, 8.0


class SegmentParameters(Parameters, frozen=True):
    shift: Annotated[float, msgspec.Meta(ge=0.05, le=1.0)] = 0.5
    memory: Annotated[int, msgspec.Meta(ge=100, le=1_000_000)] = 2000


class Segment(SequenceDetector):
    """Finds the start and end of a run of ordinary values that is too high, low, restless or still as a whole.

    A cumulative sum of log-likelihood ratios for each kind of run finds the likeliest start, and its peak is the end.
    Autocorrelated values count for less. It assumes a steady level: for seasons use `series`. The
    statistic is the run's log-likelihood ratio. A value that is far out on its own is judged as by `baseline`.

    `shift` is the smallest change of level to look for, in standard deviations. `memory` is roughly how many values an
    entity's usual level is drawn from.
    """

    parameters = SegmentParameters

    runs: Array = stored("runs", rows=ENTITIES)
    latest: Array = stored("latest", rows=ENTITIES)
    levels: Array = stored("levels", rows=ANY)  # by entity, or under `against: peers` by group

    def __init__(self, layout: Layout, params: SegmentParameters) -> None:
        super().__init__(layout, params)
        self.runs, self.latest, self.levels = np.zeros((0, _STUCK + 1), _RUN), np.zeros(0, _LATEST), np.zeros(0, _LEVEL)
        up, down = layout.direction != "down", layout.direction != "up"
        self._sought = np.array([up, up, down, down, up and down, up and down])

    def entity_tables(self) -> list[Array]:
        own = [self.runs, self.latest] if self.layout.against_peers else [self.runs, self.latest, self.levels]
        return [*super().entity_tables(), *own] if self.layout.per_entity else []

    def reserve(self, entities: int, groups: int) -> None:
        super().reserve(entities, groups)
        self.levels = grown(self.levels, groups + 1 if self.layout.against_peers else entities)

    def restore(self, state: State) -> None:
        super().restore(state)
        if not self.layout.against_peers:
            with under("levels"):
                checked_array(self.levels, np.zeros(len(self.runs), _LEVEL))

    def fit_score(self, values: Array, codes: Array) -> Array:
        """The evidence for the run that each row belongs to, against the level of the whole table."""
        self.reserve(1, 0)
        column, observations = values[:, 0], Observations.of(values)
        self.levels[0] = column.mean(), column.var(), 0.0, np.mean(column[1:] == column[:-1]), math.inf
        notes = self._run(observations, np.zeros(len(values)), -1.0)
        statistic = notes["evidence"].copy()
        for row in np.argsort(notes["evidence"]).tolist():
            statistic[row + 1 - notes["length"][row] : row + 1] = notes["evidence"][row]
        return statistic

    def follow(self, observations: Observations, alone: Array, guard: float) -> Assessment:
        notes = self._run(observations, np.where(alone <= guard, alone, np.nan), guard)

        def explain(row: int) -> Explanation:
            _, start, mean, usual, scale, length, kind = notes[row].tolist()
            mean, usual = readable(mean, scale), readable(usual, scale)
            words = {_VOLATILE: "swung more widely than usual", _STUCK: f"stayed at exactly {mean}"}
            did = words.get(kind, f"averaged {mean} (usually {usual})")
            return finding(f"{{0}} {did} over {length:,} values in a row", start, observations.time[row])

        return Assessment(np.sqrt(2 * notes["evidence"]), notes["evidence"], explain)

    def _run(self, observations: Observations, alone: Array, guard: float) -> Array:
        # A narrower peer group is numbered after the wider ones.
        group = observations.peers.max(axis=1, initial=-1) + 1 if self.layout.against_peers else observations.entity
        notes = np.zeros(observations.size, _NOTE)
        _follow(
            np.where(np.isnan(alone) | observations.partial, np.nan, observations.values[:, 0]), observations.time,
            observations.entity, group, observations.action, happened(self.layout, observations), guard,
            self._sought, self.params.shift, float(self.params.memory), self.runs, self.latest, self.levels, notes,
        )  # fmt: skip
        return notes


@kernel
def _follow(
    values: Array, time: Array, entity: Array, group: Array, action: Array, happened: Array, guard: float,
    sought: Array, shift: float, memory: float, runs: Array, latest: Array, levels: Array, notes: Array,
) -> None:  # fmt: skip
    for row in range(len(values)):
        value, last, level, note = values[row], latest[entity[row]], levels[group[row]], notes[row]
        if math.isnan(value):
            continue
        # A value that mostly repeats, such as a fixed price, gets a scale of at least 1%.
        scale = max(math.sqrt(level.variance), abs(level.mean) * (0.01 if level.repeats > 0.85 else 1e-13), 1e-150)
        departure, strongest = min(max((value - level.mean) / scale, -_CLIP), _CLIP), 0.0
        for kind in range(len(sought) if level.count >= _ENOUGH else 0):
            run = runs[entity[row], kind]
            evidence = run.evidence + _evidence(kind, departure, value == last.value, shift, level)
            peak, start = max(run.peak, evidence), run.start if run.length else time[row]
            total, length = run.total + value, run.length + 1
            if not sought[kind] or evidence <= max(peak - _OVER, 0.0):
                evidence = peak = total = length = 0
            strongest = max(strongest, peak)
            if evidence > max(note.evidence, peak - _PAUSED):
                note.evidence, note.start, note.length, note.kind = evidence, start, length, kind
                note.mean, note.usual, note.scale = total / length, level.mean, scale
            if happened[row]:
                run.evidence, run.peak, run.start, run.total, run.length = evidence, peak, start, total, length
        if action[row] == TRUST or (action[row] == LEARN and math.sqrt(2 * strongest) <= guard):
            _learn(level, value, departure, last, scale, memory)
        if happened[row]:
            last.value, last.departure = value, departure


@kernel
def _evidence(kind: int, departure: float, repeated: bool, shift: float, level: Any) -> float:
    """The log-likelihood ratio of this value, in such a run against ordinarily, discounted for autocorrelation."""
    if kind == _STUCK:
        return -math.log(level.repeats + 1 / min(level.count, 100.0)) if repeated and level.repeats < 0.5 else -math.inf
    autocorrelation = min(max(level.autocorrelation, 0.0), 0.995)
    if kind == _VOLATILE:
        return (3 * departure**2 / 8 - math.log(2)) * (1 - autocorrelation**2) / (1 + autocorrelation**2)
    return (
        shift * _SHIFTS[kind] * (departure - shift * _SHIFTS[kind] / 2) * (1 - autocorrelation) / (1 + autocorrelation)
    )


@kernel
def _learn(level: Any, value: float, departure: float, last: Any, scale: float, memory: float) -> None:
    level.count = min(level.count + 1, memory)
    rate, apart = 1 / level.count, value - level.mean
    # The mean is that of the clipped values, so that skew is no shift.
    level.mean += rate * (departure * scale if level.count > _ENOUGH else apart)
    level.variance = (1 - rate) * (level.variance + rate * apart * apart)
    level.autocorrelation += (
        rate * (departure * last.departure - level.autocorrelation * departure**2) * (level.count > 4)
    )
    level.repeats += rate * ((value == last.value) - level.repeats)
