"""An incident as users see it: the same JSON object in files, webhooks and Python.

Nothing here can refer to itself, so `gc=False` spares the garbage collector the thousands that a flood makes.
"""

import hashlib
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Literal

import msgspec

Example = dict[str, str | float | None]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MEANINGS = {
    "normal": "The same behaviour no longer alerts; a larger or different one still does.",
    "real": "This is not learned as normal, however long it lasts.",
    "adopted": "This lasted so long that it is now taken for normal.",
}
UNDOINGS = {
    "normal": "The same behaviour alerts again.",
    "real": "It still alerts, but may be taken for normal if it lasts.",
    "adopted": "The same behaviour alerts again, and is not adopted while it lasts.",
}
Resolution = Literal["recovered", "adopted", "marked_normal", "still_silent", "watch_edited", "interrupted"]
# What a resolved incident adds to its summary.
ENDINGS: dict[Resolution | None, str] = {
    "adopted": "; this has lasted, and is now taken for normal unless you undo that",
    "marked_normal": "; marked normal",
    "still_silent": "; it is still silent, and no longer expected back",
    "watch_edited": "; closed because its watch was edited, and may not be over",
    "interrupted": "; closed because the monitor lost track of it, and may not be over",
}


class FieldEvidence(msgspec.Struct, frozen=True, gc=False):
    """One field of the highest-scoring observation, beside what was expected of it."""

    field: str
    observed: float | str | None
    expected: float | None
    low: float | None
    high: float | None
    share: float

    @property
    def is_driving(self) -> bool:
        """Whether its share of the score is large enough for it to be named in the summary, and drawn."""
        return self.share >= 0.15


class Span(msgspec.Struct, frozen=True, gc=False):
    """ISO 8601 event times, or with no `time`, positions in the stream."""

    start: str | int
    end: str | int


class Area(msgspec.Struct, frozen=True, gc=False):
    latitude: float
    longitude: float
    radius_km: float


class Shown(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A value of one of the `show` fields. For a window, `count` is how many of its events had that value."""

    field: str
    value: str
    count: int | None = None
    estimated: bool = False  # the count is from a sample of the events


class Evidence(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Why the incident opened. `fields` is ordered by each field's share of the score."""

    method: str
    statistic: float | None
    threshold: float
    fields: list[FieldEvidence]
    examples: list[Example]
    span: Span | None = None
    place: Area | None = None
    members: list[str] = []
    shown: list[Shown] = []


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """Who said what about an incident, and when. Only the monitor itself gives "adopted"."""

    kind: Literal["normal", "real", "adopted", "undone"]
    by: str
    at: str | None
    undo_until: str | None = None  # in event time
    through: str | msgspec.UnsetType = msgspec.UNSET  # the page that it was given on, if not on this incident


class Point(msgspec.Struct, frozen=True, gc=False):
    """One anomalous observation. `values` has its entity's fields, and each field that the watch scores."""

    time: str | None  # of the event, or the end of a closed window
    position: int
    score: float
    values: Example


class MemberBrief(msgspec.Struct, frozen=True, gc=False):
    """An incident in a group or a storm, in brief."""

    id: str
    watch: str
    entity: dict[str, str]
    score: float
    summary: str
    ended: str | None


class Members(msgspec.Struct, frozen=True, gc=False):
    """The incidents that one page stands for. A group's leader is one of them, and a storm is not."""

    count: int
    firing: int
    watches: dict[str, int]  # how many each has
    worst: list[MemberBrief]  # a few, the highest score first
    first: MemberBrief | None  # the leader as it would be alone


class Incident(msgspec.Struct, frozen=True, gc=False):
    """A run of anomalous observations of one entity under one watch.

    `opened` and `ended` are ISO 8601 event times, or None when the config has no `time`.
    `position` counts the events before the one at which the incident opened.
    `resolution` says why it ended.
    `peak` is the observation that `evidence` describes, and `last` the latest anomaly.
    `group` and `storm` are ids of incidents that page in place of this one. Those have `members`, and their `status`,
    `ended`, `score`, `summary` and `last` are of all members together.
    """

    id: str
    monitor: str
    watch: str
    entity: dict[str, str]
    status: Literal["firing", "resolved"]
    severity: str
    opened: str | None
    ended: str | None
    position: int
    score: float
    anomalies: int
    summary: str
    runbook: str | None
    evidence: Evidence
    storm: str | None = None
    verdicts: list[Verdict] = []
    resolution: Resolution | None = None
    url: str | msgspec.UnsetType = msgspec.UNSET  # of its page, added on the way to a destination
    peak: Point | None = None
    last: Point | None = None
    group: str | None = None
    members: Members | None = None

    @property
    def parent(self) -> str | None:
        """The incident that lists this one as a member. Without one, this one is a page."""
        return self.group or self.storm


class Change(msgspec.Struct, frozen=True, gc=False):
    """An incident as it stood when it opened, became clearly worse, or resolved."""

    kind: Literal["opened", "updated", "resolved"]
    incident: Incident


def resolved(incident: Incident, resolution: Resolution, ended: str | None) -> Incident:
    """The same incident once it has ended, saying why."""
    summary = incident.summary + ENDINGS.get(resolution, "")
    return msgspec.structs.replace(incident, status="resolved", resolution=resolution, ended=ended, summary=summary)


def shown_in_words(shown: list[Shown], most: int = 3) -> list[str]:
    """A phrase for each field, with up to `most` of its values: "port 22 (x40), 23 (x2)"."""
    phrases = []
    for field, group in groupby(shown, attrgetter("field")):
        values = list(group)
        if len(values) == 1 and values[0].count in (None, 1):
            phrases.append(f"{field} {'such as ' if values[0].count else ''}{values[0].value}")
        else:
            counted = [f"{each.value} ({'about ' * each.estimated}\u00d7{each.count:,})" for each in values[:most]]
            phrases.append(f"{field} {', '.join(counted)}")
    return phrases


def current_verdict(incident: Incident) -> str | None:
    """The verdict in force, if any."""
    kind = incident.verdicts[-1].kind if incident.verdicts else None
    return None if kind == "undone" else kind


def incident_id(*identity: object) -> str:
    """The same on every replay. Times count to the microsecond."""
    parts = [round(part, 6) if isinstance(part, float) else part for part in identity]
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


@lru_cache(maxsize=4096)  # each change of an incident formats the same times again
def iso(seconds: float) -> str:
    """Epoch seconds as ISO 8601, clipped to the years that it can express."""
    clipped = -6e10 if seconds < -6e10 else 2.5e11 if seconds > 2.5e11 else float(seconds)
    text: str = msgspec.to_builtins(_EPOCH + timedelta(0, clipped))  # twice as quick as `isoformat`
    return text


def moment(time: str | None, otherwise: float) -> float:
    """An incident's `opened` or `ended` in epoch seconds."""
    return datetime.fromisoformat(time).timestamp() if time else otherwise


def time_span(incident: Incident) -> tuple[float, float]:
    """From its opening to its end, or so far to its latest anomaly. With no `time`, these are positions."""
    opened = moment(incident.opened, incident.position)
    last = moment(incident.last.time, incident.last.position) if incident.last else opened
    return opened, max(opened, moment(incident.ended, last))
