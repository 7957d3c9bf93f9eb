"""Behaviour that was marked normal. It is suppressed on top of the model, so any method obeys and undoing is exact."""

import math

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import Explanation, Observations
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.incidents.archive import EVERYONE, IncidentRecord
from streamdetect.monitor.incidents.collectives import Footprint
from streamdetect.monitor.incidents.threshold import LOWEST_THRESHOLD
from streamdetect.stateful import Stateful, stored

_MOST_ENTITIES = 50_000
_MOST_PER_ENTITY = 100
_SHARE_IN_PATTERN = 0.075  # a field with this share of an incident's score is part of its pattern
_SHARE_OF_OTHERS = 0.3  # any other field with more than this makes an anomaly a different one
_SUPPRESSED_SCORE = 1.0


class _Pattern(msgspec.Struct):
    """What the fields that drove an incident looked like, with a margin. Columns count on into categories."""

    ranges: dict[int, tuple[float, float]]
    codes: dict[int, list[int]]
    ceiling: float  # the highest score covered; finite where values alone cannot tell this anomaly from a worse one
    footprints: list[Footprint] = []  # a collective is known by these, and not by any one event's values

    @classmethod
    def of(cls, watch: WatchConfig, record: IncidentRecord) -> "_Pattern":
        samples, fields = record.samples, record.incident.evidence.fields
        ceiling = 1.5 * (record.incident.peak or record.incident).score + 3  # a leader's score may be another's
        if footprints := [sample.footprint for sample in samples if sample.footprint]:
            return cls({}, {}, ceiling, footprints)
        pattern, any_departed, stayed_usual = cls({}, {}, ceiling), False, {}
        for field in [field for field in fields if field.share >= _SHARE_IN_PATTERN] or fields[:1]:
            column = watch.names.index(field.field)
            if (category := column - len(watch.fields)) >= 0:
                pattern.codes[column] = sorted({sample.codes[category] for sample in samples})
            elif values := [sample.values[column] for sample in samples if not math.isnan(sample.values[column])]:
                low, high = (values[0] if limit is None else limit for limit in (field.low, field.high))
                away = [max(value - high, low - value, 0.0) for value in (min(values), max(values))]
                below, above = (max(high - low, each / 4) if max(away) else (high - low) / 4 for each in away)
                pattern.ranges[column] = (min(values) - below, max(values) + above)
                any_departed |= max(away) > 0
                if not max(away):
                    stayed_usual[column] = (2 * low - high, 2 * high - low)
        if any_departed:
            # A field that stayed in its usual range was blamed only for its correlation with one that left it, so
            # it may take any ordinary value.
            pattern.ranges |= stayed_usual
            pattern.ceiling = math.inf
        return pattern

    def matches(self, values: Array, codes: Array, rising: Array) -> bool:
        """A field that is `rising` in an open window may yet reach its range."""
        return all(
            values[column] <= high and (values[column] >= low or rising[column])
            for column, (low, high) in self.ranges.items()
        ) and all(codes[column - len(values)] in known for column, known in self.codes.items())

    def explains(self, explanation: Explanation) -> bool:
        """It is the same collective, or no other field has a large share of the score."""
        if self.footprints:
            footprint = Footprint.of(explanation)
            return footprint is not None and any(known.covers(footprint) for known in self.footprints)
        others = np.delete(explanation.weight, [*self.ranges, *self.codes])
        return bool(others.max(initial=0.0) <= _SHARE_OF_OTHERS * explanation.weight.sum())


class Suppressions(Stateful):
    patterns: dict[int, dict[str, _Pattern]] = stored("patterns")  # by entity key or EVERYONE, then by incident
    used: dict[int, str] = stored("used")  # by key, the incident whose pattern last suppressed one of its observations

    def __init__(self, config: WatchConfig, growing: Array, *, accumulates: bool = False) -> None:
        self._config, self._growing, self._accumulates = config, growing, accumulates
        self.patterns, self.used = {}, {}

    def add(self, record: IncidentRecord) -> None:
        """Past the cap, the entity that has gone longest without a verdict loses its patterns."""
        if not record.samples:
            return
        pattern = _Pattern.of(self._config, record)
        if self._accumulates:
            pattern.ceiling = math.inf
        patterns = self.patterns[record.key] = self.patterns.pop(record.key, {}) | {record.incident.id: pattern}
        if len(patterns) > _MOST_PER_ENTITY:
            del patterns[next(iter(patterns))]
        if len(self.patterns) > _MOST_ENTITIES:
            del self.patterns[oldest := next(iter(self.patterns))]
            self.used.pop(oldest, None)

    def remove(self, record: IncidentRecord) -> None:
        self.patterns.get(record.key, {}).pop(record.incident.id, None)

    def take_used(self) -> dict[int, str]:
        """By key, an incident of its own whose pattern has suppressed an observation since the last call."""
        used, self.used = self.used, {}
        return {key: incident for key, incident in used.items() if incident in self.patterns.get(key, {})}

    def apply(self, scores: Scores, observations: Observations, keys: Array) -> None:
        """Lower the scores of the observations that match a pattern, in place."""
        if not self.patterns:
            return
        rows, shared = np.flatnonzero(scores.score > LOWEST_THRESHOLD), self.patterns.get(EVERYONE, {})
        has_one_field = observations.values.shape[1] + observations.codes.shape[1] == 1
        for row, key in zip(rows.tolist(), keys[observations.entity[rows]].tolist(), strict=True):
            for incident, pattern in (*self.patterns.get(key, {}).items(), *shared.items()):
                rising = self._growing & observations.partial[row]
                if (
                    scores.score[row] <= pattern.ceiling
                    and pattern.matches(observations.values[row], observations.codes[row], rising)
                    and ((has_one_field and not pattern.footprints) or pattern.explains(scores.explain(row)))
                ):
                    scores.score[row], scores.statistic[row] = _SUPPRESSED_SCORE, 0.0
                    if incident not in shared:
                        self.used[key] = incident
                    break
