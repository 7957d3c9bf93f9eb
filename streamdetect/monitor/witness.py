"""Looks up, for the few rows that an incident shows, the entity, the event and the evidence."""

import math
from dataclasses import dataclass

from streamdetect.config import WatchConfig
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.collectives import Extent
from streamdetect.monitor.describe import field_evidence, summarise
from streamdetect.monitor.incidents.incident import Area, Evidence, Example, Span, iso
from streamdetect.monitor.names import Names
from streamdetect.monitor.novelty.patterns import Sample
from streamdetect.monitor.subjects import EachEvent, Placed, Subjects, entity_name


@dataclass
class Witness:
    config: WatchConfig
    method: str
    subject: EachEvent
    placed: Placed
    subjects: Subjects
    scores: Scores
    thresholds: dict[int, float]
    names: list[str]  # the fields that any watch reads as names
    members: Names
    collective: bool  # a finding is known by its members or its place

    def entity(self, row: int) -> dict[str, str]:
        entity, step = self.subjects.observations.entity[row], self.subjects.step[row]
        return dict(zip(self.config.by, self.subject.name(self.placed, entity, step), strict=True))

    def example(self, row: int) -> Example:
        """Only the fields that the watch reads: the rest of an event may be private."""
        observations, batch, step = self.subjects.observations, self.placed.batch, self.subjects.step[row]
        example: Example = {} if batch.time is None else {"time": iso(observations.time[row])}
        example |= self.entity(row)
        if self._is_closed_window(row):
            values = zip(self.config.fields, observations.values[row].tolist(), strict=True)
            return example | {measure.text: _finite(value) for measure, value in values}
        texts = self.config.peers + self.config.categories
        texts += [measure.field for measure in self.config.fields if measure.field and measure.aggregate == "distinct"]
        example |= zip(texts, entity_name(texts, batch, step), strict=True)
        for measure in self.config.fields:
            if measure.field and measure.field not in example:
                example[measure.field] = _finite(float(batch.column(measure.field).numbers[step]))
        return example

    def explain(self, row: int) -> tuple[str, Evidence]:
        explanation = self.scores.explain(row)
        step = int(self.subjects.step[row])
        texts = entity_name(self.config.categories, self.placed.batch, step)
        fields = field_evidence(self.config, self.subjects.observations.values[row], texts, explanation)
        statistic = float(f"{self.scores.statistic[row]:.6g}")
        evidence = Evidence(
            self.method,
            statistic,
            round(self.thresholds[row], 4),
            fields,
            examples=[],
            span=Span(*map(self._when, explanation.span)) if explanation.span else None,
            place=Area(*(round(float(number), 5) for number in explanation.place)) if explanation.place else None,
            members=[self.members.text(code, step) for code in explanation.members],
        )
        return summarise(self.config, self.entity(row), evidence, explanation), evidence

    def extent(self, row: int) -> Extent | None:
        return Extent.of(self.scores.explain(row)) if self.collective else None

    def sample(self, row: int) -> Sample:
        observations = self.subjects.observations
        return Sample(observations.values[row].tolist(), observations.codes[row].tolist(), self.extent(row))

    def traits(self, row: int) -> list[str]:
        """What this entity might share with others that go wrong at the same time."""
        if self._is_closed_window(row):
            known = self.subject.remembered(self.subjects.observations.entity[row])
        else:
            values = entity_name(self.names, self.placed.batch, self.subjects.step[row])
            known = dict(zip(self.names, values, strict=True))
        return [f"{field} {value}" for field, value in known.items() if value]

    def _when(self, time: float) -> str | int:
        return int(time) if self.placed.batch.time is None else iso(time)

    def _is_closed_window(self, row: int) -> bool:
        return self.subjects.of_event is not None and not self.subjects.of_event[row]


def _finite(value: float) -> float | None:
    return None if math.isnan(value) else value
