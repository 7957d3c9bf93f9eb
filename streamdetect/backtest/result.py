"""What a scan found, and what the summary and the report say about each watch."""

from collections.abc import Iterator
from dataclasses import dataclass

from streamdetect.backtest.evaluation import Evaluation
from streamdetect.backtest.inputs import RejectedEvents
from streamdetect.monitor import Incident, LabelStatus, WatchStatus

UNSCORED = {
    "warming_up": "while warming up",
    "filtered": "filtered out by `where`",
    "missing_field": "missing a field",
    "late": "late",
    "rejected": "rejected",
}


@dataclass(frozen=True)
class ScanResult:
    """What a scan found. `span` is the earliest and the latest event time."""

    events: int
    span: tuple[float, float] | None
    in_order: bool
    sorted: bool
    incidents: int
    highest: list[Incident]
    watches: list[WatchStatus]
    rejected: list[RejectedEvents]
    evaluation: Evaluation | None = None
    labels: LabelStatus | None = None


def unscored(watch: WatchStatus) -> str:
    return ", ".join(f"{watch.outcomes[key]:,} {why}" for key, why in UNSCORED.items() if watch.outcomes[key])


def warnings(watch: WatchStatus) -> Iterator[str]:
    if watch.outcomes["scored"] + watch.outcomes["warming_up"] == 0:
        if watch.outcomes["missing_field"]:
            yield "had nothing to score: check that its `fields` hold numbers, and that one event has all it needs"
        elif watch.outcomes["filtered"]:
            yield "had nothing to score: no event matched its `where`"
    elif watch.warming_up or not watch.outcomes["scored"]:
        yield "is still warming up: it needs more events before it can open an incident"
    if watch.awaits_labels:
        yield "has had too few labels to learn from, and scored without them: see --label and --label-delay"
    if watch.evicted:
        yield f"forgot {watch.evicted:,} {'entity' if watch.evicted == 1 else 'entities'} to stay within `max_entities`"
