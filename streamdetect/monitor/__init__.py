"""The pure core: a batch of events goes in, scores and incident changes come out. No I/O and no clock."""

from streamdetect.monitor.event_scores import EventScore
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import (
    MEANINGS,
    UNDOINGS,
    Change,
    Evidence,
    Example,
    FieldEvidence,
    Incident,
    MemberBrief,
    Members,
    Point,
    Resolution,
    Verdict,
    current_verdict,
    incident_id,
    iso,
    moment,
    resolved,
    time_span,
)
from streamdetect.monitor.incidents.policy import Shard
from streamdetect.monitor.labels.labels import LabelStatus
from streamdetect.monitor.labels.reading import LabelBatch, LabelReader
from streamdetect.monitor.monitor import Monitor
from streamdetect.monitor.mutes import Mute
from streamdetect.monitor.result import Result
from streamdetect.monitor.watch import WatchStatus

__all__ = [
    "MEANINGS",
    "UNDOINGS",
    "Change",
    "EventScore",
    "Evidence",
    "Example",
    "FieldEvidence",
    "Headline",
    "Incident",
    "LabelBatch",
    "LabelReader",
    "LabelStatus",
    "MemberBrief",
    "Members",
    "Monitor",
    "Mute",
    "Point",
    "Resolution",
    "Result",
    "Shard",
    "Verdict",
    "WatchStatus",
    "current_verdict",
    "incident_id",
    "iso",
    "moment",
    "resolved",
    "time_span",
]
