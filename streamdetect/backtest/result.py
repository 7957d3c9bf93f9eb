"""What a scan found, and what the summary and the report say about each watch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from streamdetect.backtest.evaluation import Evaluation
from streamdetect.backtest.gaps import StreamGap
from streamdetect.backtest.inputs import RejectedEvents
from streamdetect.monitor import Incident, LabelStatus, WatchStatus
from streamdetect.text import printable

UNSCORED = {
    "warming_up": "while warming up",
    "filtered": "filtered out by `where`",
    "missing_field": "missing a field",
    "late": "late",
    "duplicate": "duplicates",
    "rejected": "rejected",
}


@dataclass(frozen=True)
class ScanResult:
    """What a scan found. `span` is the earliest and the latest event time."""

    events: int
    span: tuple[float, float] | None
    in_order: bool  # as the input came
    sorted: bool
    incidents: int
    pages: int  # the incidents that are no member of a group or a storm
    highest: list[Incident]
    watches: list[WatchStatus]
    rejected: list[RejectedEvents]
    evaluation: Evaluation | None = None
    labels: LabelStatus | None = None
    late_unsorted: dict[str, int] = field(default_factory=dict)  # by watch, the events that only sorting kept
    short_of_memory: list[str] = field(default_factory=list)  # watches, and "dedupe"
    gaps: int = 0
    longest_gaps: list[StreamGap] = field(default_factory=list)

    def watch_warnings(self) -> Iterator[str]:
        """Watches with the same warning share a line, since a preset has many that a given log leaves idle."""
        affected = defaultdict(list)
        for watch in self.watches:
            for warning in _warnings(watch):
                affected[warning].append(printable(watch.name))
        for warning, names in affected.items():
            yield f"{'Each of ' if names[1:] else ''}{', '.join(names)} {warning}."

    def warnings(self) -> Iterator[str]:
        """Those about the scan as a whole."""
        for watch, late in self.late_unsorted.items():
            yield f"In the order given, `run` would have dropped {late:,} of them as late for {printable(watch)}."
        if self.short_of_memory:
            yield f"`max_memory` was too little for {printable(', '.join(self.short_of_memory))}: raise it."
        if self.labels and self.labels.cut_short:
            yield (
                f"{self.labels.cut_short:,} events had no room for their whole wait, and count as neither normal "
                "nor anomalous. The label of one counts only if it has a time and the field that it is counted by."
            )
        if self.labels and self.labels.joined_later:
            yield (
                f"{self.labels.joined_later:,} labels counted as soon as their events were scored, which flatters the "
                "result: set `labels.time` to when each became known."
            )


def no_incidents(result: ScanResult, where: str = "") -> str:
    """The heading of a scan that opened none. It must not reassure if a watch saw nothing."""
    idle = [printable(watch.name) for watch in result.watches if not watch.outcomes["scored"]]
    if not idle:
        return f"No incidents{where}"
    if len(idle) == len(result.watches):
        return f"Nothing was scored{where}"
    return f"Nothing was scored by {', '.join(idle)}{where}, and the rest found nothing"


def unscored(watch: WatchStatus) -> str:
    return ", ".join(f"{watch.outcomes[key]:,} {why}" for key, why in UNSCORED.items() if watch.outcomes[key])


def _warnings(watch: WatchStatus) -> Iterator[str]:
    if watch.outcomes["scored"] + watch.outcomes["warming_up"] == 0:
        if watch.outcomes["missing_field"]:
            yield "had nothing to score: check that its `fields` are numbers or have `units`, and occur in one event"
        elif watch.outcomes["filtered"]:
            yield "had nothing to score: no event matched its `where`"
    elif watch.warming_up or not watch.outcomes["scored"]:
        yield "is still warming up: it needs more events before it can open an incident"
    if watch.awaits_labels:
        yield "has had too few labels to learn from, and scored without them: see `labels.source` and --label-delay"
    if watch.evicted:
        entities = f"{watch.evicted:,} {'entity' if watch.evicted == 1 else 'entities'}"
        yield f"forgot {entities} to stay within `max_entities` and `max_memory`"
