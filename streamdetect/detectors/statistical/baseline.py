"""Each entity's own distribution of values, borrowed from its peers while it is new."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    GROUPS,
    PEEK,
    TRUST,
    UNGUARDED,
    Assessment,
    Detector,
    Explainer,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
    youth_of,
)
from streamdetect.detectors.distributions import log_tail, student_t, tail_z
from streamdetect.detectors.statistical import transforms
from streamdetect.detectors.statistical.predictive import (
    COUNT,
    ENTITY,
    FIELD,
    GROUP,
    INFLATED,
    NOTE,
    SHARE,
    normal_score,
    score_and_learn,
)
from streamdetect.detectors.statistical.transforms import derivative, inverse
from streamdetect.stateful import stored

# For one value: its raw score, how many observations its entity had, and the prediction in the field's own units.
FORECAST = record(raw_score="f8", count="f8", mean="f8", variance="f8")

_OPENING = 2048  # the first observations are kept, to choose each field's law and start again under it
_SMALL = 10  # the median of whole numbers that are taken for counts; larger ones are as well served as measurements
_OFTEN = 0.01  # the share of zeros from which they are an outcome of their own, and not outliers
_SETTLED = 2  # observations. An entity's second is judged by one that may be an outlier, so it is calibrated apart
_AVERAGES = ("mean", "min", "max", "cv", "p50", "p95", "p99")  # steadier with more events


class BaselineParameters(Parameters, frozen=True):
    memory: Annotated[int, msgspec.Meta(ge=100, le=1_000_000)] = 2000


class Baseline(Detector):
    """Finds a value far from its entity's usual ones, or a drift away from them, in 64 bytes per entity and field.

    Right for skewed amounts, counts, shares and fields that are often zero, since each has a distribution of its own.
    Blind to seasons, and to fields that are odd only together. The statistic is the value's normal score. `memory` is
    roughly how many observations an entity remembers.
    """

    parameters = BaselineParameters
    first_epoch, warm_up = 16, 0  # its distributions allow for a short history, so its first raw scores can be believed
    fields: Array = stored("fields")
    entities: Array = stored("entities", rows=ENTITIES)
    groups: Array = stored("groups", rows=GROUPS)  # everyone, then each peer group
    opening: list[Array] = stored("opening")  # the columns of the first Observations
    fitted_on: int = stored("fitted_on")  # how many of them there were at the latest refit

    def __init__(self, layout: Layout, params: BaselineParameters) -> None:
        super().__init__(layout, params)
        self.fields = np.zeros(layout.numbers, FIELD)
        self.entities = np.zeros((0, layout.numbers), ENTITY)
        self.groups = np.zeros((1, layout.numbers), GROUP)
        self.opening, self.fitted_on = [], 0
        self._query_action = PEEK

    def begin_query(self, blank: int | None, action: int) -> None:
        self._query_action = action

    def forget(self, entities: Array) -> None:
        super().forget(entities)
        if self.opening:
            opening = Observations(*self.opening)
            opening.values[np.isin(opening.entity, entities)] = np.nan

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        return self._assess(observations, guard)[0]

    def standardise(self, observations: Observations, guard: Guard) -> tuple[Assessment, Array]:
        """Assess, and also give each value's normal score."""
        assessment, notes = self._assess(observations, guard)
        return assessment, notes["z"]

    def compare(self, observations: Observations, guard: Guard) -> tuple[Assessment, Array]:
        """Assess, and also give a FORECAST for each value."""
        assessment, notes = self._assess(observations, guard)
        forecasts = np.empty(notes.shape, FORECAST)
        _forecast(notes, self.fields, forecasts)
        return assessment, forecasts

    def _assess(self, observations: Observations, guard: Guard) -> tuple[Assessment, Array]:
        if self.fitted_on:
            raw_score, statistic, notes, learned = self._run(observations, guard)
        else:
            raw_score = statistic = np.full(observations.size, np.nan)
            notes, learned = np.zeros(observations.values.shape, NOTE), observations.action != PEEK
            notes["raw_score"] = notes["z"] = notes["centre"] = notes["recent"] = np.nan
        if self.fitted_on < _OPENING:
            kept = observations.take(learned)
            self.opening = [np.concatenate(pair) for pair in zip(self.opening, kept, strict=False)] or list(kept)
        fields = self.fields  # what explaining reads of them changes only in `refit`, which replaces the array
        youth = youth_of(notes["seen"][:, 0], _SETTLED) if self.layout.per_entity else None
        explain = Explainer(lambda row: _explain(notes[row], fields), lambda rows: _ranges(notes[rows], fields))
        return Assessment(raw_score, statistic, explain, youth), notes

    def refit(self) -> None:
        if not self.opening:
            return
        opening = Observations(*self.opening)
        if opening.size < min(max(1, 2 * self.fitted_on), _OPENING):
            return
        self.fields, self.entities[:], self.groups[:] = np.zeros_like(self.fields), 0, 0
        self.fields["step"], self.fields["growing"] = 1.0, self.layout.growing_mask()
        aggregates = self.layout.aggregates or ("",) * self.layout.numbers
        for field, aggregate, values in zip(self.fields, aggregates, opening.values.T, strict=True):
            low, high = _fences(values)
            if not self.fitted_on or self.layout.direction == "up":
                values[values < low] = np.nan
            if not self.fitted_on or self.layout.direction == "down":
                values[values > high] = np.nan
            known = ~np.isnan(values)
            _choose_law(field, aggregate, values[known], opening.events[known])
        self._run(opening._replace(action=np.full(opening.size, TRUST, np.uint8)), UNGUARDED)
        self.fitted_on = opening.size
        if self.fitted_on >= _OPENING:
            self.opening = []

    def _run(self, observations: Observations, guard: Guard) -> tuple[Array, Array, Array, Array]:
        size = observations.size
        raw_score, statistic, learned = np.empty(size), np.empty(size), np.empty(size, np.bool_)
        notes = np.empty(observations.values.shape, NOTE)
        tables = self.fields, self.entities, self.groups
        if self._query_action != PEEK:  # only a value that is learned is randomised and adds to a drift, so use copies
            tables = self.fields.copy(), self.entities[observations.entity], self.groups.copy()
            rows, action = np.arange(observations.size, dtype=np.int32), observations.action + self._query_action
            observations = observations._replace(entity=rows, action=action)
        score_and_learn(
            observations.values, observations.events, observations.entity, observations.peers, observations.action,
            observations.partial, self.layout.direction != "down", self.layout.direction != "up", guard.low, guard.high,
            float(self.params.memory), *tables, raw_score, statistic, notes, learned,
        )  # fmt: skip
        return raw_score, statistic, notes, learned if self._query_action == PEEK else np.zeros_like(learned)


def _choose_law(field: Any, aggregate: str, values: Array, events: Array) -> None:
    """From the field's aggregate and its first values."""
    field["averaged"], rest = aggregate in _AVERAGES, values[values != 0]
    step = np.gcd.reduce(rest.astype(np.int64)) if _are_whole(values) else None
    flag = (rest == 1).all() and len(rest) > len(values) / _SMALL  # a count so often 1 would sometimes be 2
    small = step == 0 or (step == 1 and np.median(rest) <= _SMALL and not flag)
    if aggregate == "mean" and _are_whole(values * events) and values.max() <= 1:
        field["law"] = SHARE
    elif aggregate in ("count", "distinct") or (small and not field["averaged"]):
        field["law"] = COUNT
    else:
        if len(values) - len(rest) > 1 + _OFTEN * len(values) and values.min() >= 0 and not flag:
            field["law"], values = INFLATED, rest
        if step and len(np.unique(values)) > 3:  # round amounts; fewer values may have a common divisor by chance
            field["step"] = step
        preferred = transforms.LOG if field["growing"] else transforms.LINEAR
        field["kind"], field["unit"] = transforms.choose(values, preferred)


def _are_whole(numbers: Array) -> bool:
    whole = numbers.round()
    return bool(len(numbers) and 0 <= whole.min() <= whole.max() < 2**53 and np.allclose(numbers, whole, 1e-12, 0))


def _fences(values: Array) -> tuple[float, float]:
    """No guard stands before the very first values, or on an unwatched side, so outliers are picked out here."""
    known = np.sort(values[~np.isnan(values) & (values != 0)])
    if len(known) < 8:
        return -math.inf, math.inf
    extreme = 2 + len(known) // 100
    low, high = known[extreme], known[-1 - extreme]
    if (values == 0).sum() > extreme:
        low, high = min(low, 0.0), max(high, 0.0)
    return low - 5 * (high - low), high + 5 * (high - low)


def _explain(notes: Array, fields: Array) -> Explanation:
    described = np.empty((5, len(fields)))
    _describe(notes, fields, described)
    is_new = max(notes["seen"].tolist()) < 3
    return Explanation(described[0], described[1], described[2], described[3], is_new, recent=described[4])


def _ranges(notes: Array, fields: Array) -> Array:
    described = np.empty((len(notes), 5, len(fields)))
    _describe_rows(notes, fields, described)
    return described[:, :3]


@kernel
def _describe_rows(notes: Array, fields: Array, described: Array) -> None:
    for row in range(len(notes)):
        _describe(notes[row], fields, described[row])


@kernel
def _describe(notes: Array, fields: Array, described: Array) -> None:
    for column in range(len(fields)):
        note, field = notes[column], fields[column]
        described[0, column] = _quantile(0.0, note, field) if note.law < COUNT else note.centre
        described[1, column], described[2, column] = _quantile(-2.0, note, field), _quantile(2.0, note, field)
        described[3, column] = 0.0 if math.isnan(note.raw_score) else min(abs(note.raw_score), 1e150) ** 2
        described[4, column] = math.nan if math.isnan(note.recent) else inverse(note.recent, field)


@kernel
def _quantile(z: float, note: Any, field: Any) -> float:
    """The value, in the field's own units, that has this normal score."""
    if note.law >= COUNT:  # by bisection, within Chebyshev's bound
        events = np.float64(note.events) if note.law == SHARE else 1.0
        low, high = -1.0, events if note.law == SHARE else np.ceil(note.centre + 7 * max(note.scale, note.centre**0.5))
        while high - low > max(1.0, 1e-9 * high):
            middle = (low + high) // 2
            low, high = (middle, high) if normal_score(middle / events, 1 - 1e-6, note, field) < z else (low, middle)
        return high / events
    if note.zeros:
        log_chance = log_tail(z) - math.log1p(-note.zeros)
        if log_chance >= 0:
            return 0.0
        z = tail_z(log_chance)
    value = inverse(note.centre + note.scale * student_t(z, np.float64(note.freedom)), field)
    return min(value if note.signed else max(value, 0.0), note.ceiling)


@kernel
def _forecast(notes: Array, fields: Array, forecasts: Array) -> None:
    """The variance in the field's own units is by the delta method."""
    for row in range(len(notes)):
        for column in range(len(fields)):
            note, field, forecast = notes[row, column], fields[column], forecasts[row, column]
            centre, rest = inverse(note.centre, field), 1 - np.float64(note.zeros)
            forecast.raw_score, forecast.count, forecast.mean = note.raw_score, note.seen, rest * centre
            forecast.variance = rest * ((note.scale / derivative(centre, field)) ** 2 + note.zeros * centre**2)
