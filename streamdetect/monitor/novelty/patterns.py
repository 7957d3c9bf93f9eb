"""Kinds of anomaly: those that were declared normal, and those that keep coming back."""

import math

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import Explanation, Observations
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.collectives import Extent
from streamdetect.monitor.incidents.incident import Evidence
from streamdetect.stateful import State, Stateful

EVERYONE = -1  # in place of an entity's key
MOST_EXEMPTIONS = 50_000
_DRIVING = 0.15  # of the surprise
_UNREMARKABLE = 1.0


class Sample(msgspec.Struct, array_like=True):
    """One anomalous observation of an incident."""

    values: list[float]
    codes: list[int]
    extent: Extent | None = None


class Pattern(msgspec.Struct, array_like=True):
    """What the fields that drove an incident looked like, with room for chance. Columns count on into categories."""

    ranges: dict[int, tuple[float, float]]
    codes: dict[int, list[int]]
    ceiling: float  # where values alone cannot tell this anomaly from a worse one, the highest score covered
    extents: list[Extent] = []  # a collective is known by these, and not by any one event's values

    @classmethod
    def of(cls, watch: WatchConfig, samples: list[Sample], evidence: Evidence, score: float) -> "Pattern":
        ceiling = 1.5 * score + 3
        if extents := [sample.extent for sample in samples if sample.extent]:
            return cls({}, {}, ceiling, extents)
        names = [measure.text for measure in watch.fields] + watch.categories
        pattern, telling, bystanders = cls({}, {}, math.inf), False, {}
        for field in [field for field in evidence.fields if field.share >= _DRIVING / 2] or evidence.fields[:1]:
            column = names.index(field.field)
            if (category := column - len(watch.fields)) >= 0:
                pattern.codes[column] = sorted({sample.codes[category] for sample in samples})
            elif values := [sample.values[column] for sample in samples if not math.isnan(sample.values[column])]:
                low, high = (values[0] if limit is None else limit for limit in (field.low, field.high))
                away = [max(value - high, low - value, 0.0) for value in (min(values), max(values))]
                below, above = (max(high - low, each / 4) if max(away) else (high - low) / 4 for each in away)
                pattern.ranges[column] = (min(values) - below, max(values) + above)
                telling |= max(away) > 0
                if not max(away):
                    bystanders[column] = (2 * low - high, 2 * high - low)
        if telling:  # a field that stayed in its usual range was only pulled in by its tie to another
            pattern.ranges |= bystanders
        pattern.ceiling = math.inf if telling else ceiling
        return pattern

    def holds(self, values: Array, codes: Array, rising: Array) -> bool:
        """A field that is `rising` in an open window may yet reach its range."""
        return all(
            values[column] <= high and (values[column] >= low or rising[column])
            for column, (low, high) in self.ranges.items()
        ) and all(codes[column - len(values)] in known for column, known in self.codes.items())

    def explains(self, explanation: Explanation) -> bool:
        """It is the same collective, or no other field has a real part in the surprise."""
        if self.extents:
            extent = Extent.of(explanation)
            return extent is not None and any(known.covers(extent) for known in self.extents)
        others = np.delete(explanation.weight, [*self.ranges, *self.codes])
        return bool(others.max(initial=0.0) <= 2 * _DRIVING * explanation.weight.sum())


class Exemptions(Stateful):
    """Patterns that are normal for an entity. They lie over the model, so any method obeys and undoing is exact."""

    def __init__(self, growing: Array) -> None:
        self._growing = growing
        self._patterns: dict[int, dict[str, Pattern]] = {}  # by key, then by the incident that taught it
        self._used: dict[int, str] = {}  # by key, the latest of its own incidents to have excused an observation

    def __len__(self) -> int:
        return sum(map(len, self._patterns.values()))

    def state(self) -> State:
        return {"patterns": msgspec.msgpack.encode(self._patterns), "used": dict(self._used)}

    def restore(self, state: State) -> None:
        self._patterns = msgspec.msgpack.decode(state["patterns"], type=dict[int, dict[str, Pattern]])
        self._used = dict(state["used"])

    def add(self, key: int, incident: str, pattern: Pattern) -> None:
        """Past the cap, the entity that has gone longest without a verdict loses its patterns."""
        patterns = self._patterns[key] = self._patterns.pop(key, {}) | {incident: pattern}
        if len(patterns) > 100:
            del patterns[next(iter(patterns))]
        if len(self._patterns) > MOST_EXEMPTIONS:
            del self._patterns[oldest := next(iter(self._patterns))]
            self._used.pop(oldest, None)

    def remove(self, key: int, incident: str) -> None:
        self._patterns.get(key, {}).pop(incident, None)

    def has(self, key: int, incident: str) -> bool:
        return incident in self._patterns.get(key, {})

    def take_used(self) -> dict[int, str]:
        """By key, an incident whose pattern has excused it since the last call."""
        used, self._used = self._used, {}
        return {key: incident for key, incident in used.items() if self.has(key, incident)}

    def lower(self, scores: Scores, observations: Observations, keys: Array) -> None:
        """Make the scores of exempt observations unremarkable, in place."""
        if not self._patterns:
            return
        rows, shared = np.flatnonzero(scores.score > 2), self._patterns.get(EVERYONE, {})
        alone = observations.values.shape[1] + observations.codes.shape[1] == 1
        for row, key in zip(rows.tolist(), keys[observations.entity[rows]].tolist(), strict=True):
            for incident, pattern in (*self._patterns.get(key, {}).items(), *shared.items()):
                rising = self._growing & observations.partial[row]
                if (
                    scores.score[row] <= pattern.ceiling
                    and pattern.holds(observations.values[row], observations.codes[row], rising)
                    and ((alone and not pattern.extents) or pattern.explains(scores.explain(row)))
                ):
                    scores.score[row], scores.statistic[row] = _UNREMARKABLE, 0.0
                    if incident not in shared:
                        self._used[key] = incident
                    break


class _Sightings(msgspec.Struct, array_like=True):
    column: int
    value: float | int  # a number, or a category's code
    text: str
    first: float
    opened_before: int
    incidents: int = 0
    offered: bool = False
    real: bool = False


class Recurrences(Stateful):
    """The same value behind ten incidents over `span` is more likely a new price than ten attacks."""

    _INCIDENTS = 10
    _MOST = 1000

    def __init__(self, watch: WatchConfig, span: float | None) -> None:
        self._names = [measure.text for measure in watch.fields] + watch.categories
        self._numbers, self._span = len(watch.fields), None if watch.window else span
        self._seen: dict[str, _Sightings] = {}
        self.offered: list[_Sightings] = []

    def state(self) -> State:
        return {"seen": msgspec.msgpack.encode(self._seen)}

    def restore(self, state: State) -> None:
        self._seen = msgspec.msgpack.decode(state["seen"], type=dict[str, _Sightings])
        self._list_offered()

    def count(self, evidence: Evidence, codes: Array, time: float, opened: int) -> None:
        """The watch has opened an incident, its `opened`th."""
        field = evidence.fields[0]
        if self._span is None or field.observed is None:
            return
        column, text = self._names.index(field.field), self.describe(evidence)
        value = _rounded(float(field.observed)) if column < self._numbers else int(codes[column - self._numbers])
        seen = self._seen[text] = self._seen.pop(text, _Sightings(column, value, text, time, opened))
        seen.incidents += 1
        # Among very many incidents, some values repeat by chance.
        often = seen.incidents >= max(self._INCIDENTS, (opened - seen.opened_before) / 10)
        seen.offered = often and time - seen.first >= self._span
        if len(self._seen) > self._MOST:
            del self._seen[next(iter(self._seen))]
        if seen.offered or len(self._seen) == self._MOST:
            self._list_offered()

    def match(self, values: Array, codes: Array) -> str | None:
        for seen in self.offered:
            category = seen.column - self._numbers
            if seen.value == (_rounded(values[seen.column]) if category < 0 else int(codes[category])):
                return seen.text
        return None

    def set_real(self, evidence: Evidence, real: bool) -> None:
        """A pattern that was once an attack is never offered."""
        if seen := self._seen.get(self.describe(evidence)):
            seen.real = real
            self._list_offered()

    @staticmethod
    def describe(evidence: Evidence) -> str:
        field = evidence.fields[0]
        value = f"{_rounded(field.observed):g}" if isinstance(field.observed, float) else field.observed
        return f"{field.field} {value}"

    def _list_offered(self) -> None:
        self.offered = sorted((s for s in self._seen.values() if s.offered and not s.real), key=lambda s: s.text)


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
