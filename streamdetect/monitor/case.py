"""One entity's run of anomalies: an incident, or what may yet become one."""

import math
from typing import NamedTuple, Protocol

import msgspec

from streamdetect.monitor.collectives import Extent
from streamdetect.monitor.incidents.incident import ADOPTED, Evidence, Example, Verdict, incident_id
from streamdetect.monitor.novelty.patterns import Sample

_EXAMPLES = 3
_FIRST_SAMPLES = 8


class Anomaly(NamedTuple):
    row: int
    step: int
    key: int
    time: float  # when it could first be known
    now: float
    score: float
    unbroken: bool
    quiet: float  # how long after this the incident resolves
    muted: bool


class Gathering(NamedTuple):
    """An incident that many entities' anomalies share."""

    entity: dict[str, str]
    preface: str  # of its summary

    @property
    def key(self) -> int:
        return int(incident_id(self.entity), 16)


class Witness(Protocol):
    """Tells more about a row, which costs too much to work out for each one."""

    def entity(self, row: int) -> dict[str, str]: ...
    def example(self, row: int) -> Example: ...
    def explain(self, row: int) -> tuple[str, Evidence]: ...
    def traits(self, row: int) -> list[str]: ...
    def sample(self, row: int) -> Sample: ...
    def extent(self, row: int) -> Extent | None: ...


class Case(msgspec.Struct, array_like=True):
    """An incident, or while `id` is empty the anomalies that may yet make one."""

    entity: dict[str, str]
    first: float
    last: float = -math.inf
    deadline: float = -math.inf
    deadline_if_believed: float = -math.inf  # for an event ahead of the clock
    anomalies: int = 0
    score: float = -1.0
    announced: float = 0.0
    id: str = ""
    opened: float = 0.0
    position: int = 0
    summary: str = ""
    evidence: Evidence | None = None
    examples: tuple[Example, ...] = ()
    severity: str = ""  # as it was at the opening, since destinations route and identify by it
    storm: str | None = None
    preface: str = ""  # set for a gathering
    samples: tuple[Sample, ...] = ()  # the first few anomalies, then ever fewer
    peak: Sample | None = None
    verdicts: tuple[Verdict, ...] = ()
    owner: int = 0  # for a collective, the key of its entity
    lasted: float = 0.0  # for a collective, the time from its first anomaly to its latest, less long pauses

    def add(self, anomaly: Anomaly, witness: Witness) -> None:
        if not (anomaly.unbroken or self.id):
            self.first = anomaly.time
        self.anomalies = count = self.anomalies + 1
        self.last, self.deadline_if_believed = anomaly.time, anomaly.time + anomaly.quiet
        self.deadline = max(self.deadline, anomaly.now + anomaly.quiet)
        if count <= _EXAMPLES:
            self.examples += (witness.example(anomaly.row),)
        if count <= _FIRST_SAMPLES or not count & (count - 1):
            self.samples += (witness.sample(anomaly.row),)

    def explain(self, witness: Witness, row: int) -> None:
        """By its most surprising row."""
        summary, self.evidence = witness.explain(row)
        self.summary, self.peak = self.preface + summary, witness.sample(row)

    def full_summary(self) -> str:
        return self.summary + (ADOPTED if self.verdicts and self.verdicts[-1].kind == "adopted" else "")

    def direction(self) -> list[str]:
        """Which way its most telling number went, as a trait."""
        if self.evidence and (field := self.evidence.fields[0]).expected is not None and field.observed is not None:
            return [f"{field.field} too {'high' if float(field.observed) > field.expected else 'low'}"]
        return []

    def pattern_samples(self) -> list[Sample]:
        """The anomalies of a drift or an overflow have no pattern in common."""
        return [*self.samples, self.peak] if self.peak and ("pattern" in self.entity or not self.preface) else []
