"""The pure core: a batch of events goes in, scores and incident changes come out. No I/O and no clock."""

from streamdetect.monitor.incidents.incident import (
    MEANINGS,
    UNDOINGS,
    Change,
    Evidence,
    Example,
    FieldEvidence,
    Incident,
    Verdict,
    current_verdict,
    incident_id,
    iso,
)
from streamdetect.monitor.labels.feedback import LabelStatus, ids_by_position
from streamdetect.monitor.monitor import Monitor
from streamdetect.monitor.reporter import Shard
from streamdetect.monitor.result import Result
from streamdetect.monitor.watch import WatchStatus

__all__ = [
    "MEANINGS",
    "UNDOINGS",
    "Change",
    "Evidence",
    "Example",
    "FieldEvidence",
    "Incident",
    "LabelStatus",
    "Monitor",
    "Result",
    "Shard",
    "Verdict",
    "WatchStatus",
    "current_verdict",
    "ids_by_position",
    "incident_id",
    "iso",
]
