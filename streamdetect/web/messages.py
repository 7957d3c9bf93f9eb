"""What the API and the pages ask of shards, and their answers. Both are plain data, since they may cross processes."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

import msgspec

from streamdetect.config import OWN_WATCH
from streamdetect.errors import StreamdetectError
from streamdetect.monitor import EventScore, FieldEvidence, Headline, Incident, Mute
from streamdetect.monitor.traces import Trace

ANSWER_SECONDS = 10.0  # how long a request waits for the shards
NO_SHARD = ""  # the name under which a member that holds none says how its source is

VerdictKind = Literal["normal", "real", "undone"]
VerdictFilter = Literal["none", "normal", "real", "adopted"]
SortOrder = Literal["time", "score"]


class TryAgainError(StreamdetectError):
    """The request is fine, but cannot be answered just now."""


class ListQuery(msgspec.Struct, frozen=True, tag="list"):
    """A group or a storm is listed in place of its members, unless `group` names it or `members` is set."""

    status: Literal["firing", "resolved"] | None = None
    watch: str | None = None
    severity: str | None = None
    verdict: VerdictFilter | None = None
    search: str = ""
    entity: dict[str, str] | None = None  # values that its entity must have; empty for watches with no `by`
    prefix: str = ""  # of its id
    since: float = -math.inf
    until: float = math.inf
    group: str | None = None
    members: bool = False
    sort: SortOrder = "time"
    offset: int = 0
    limit: int | None = 100  # None for all, in no order
    shard: str | None = None  # the only one whose answer is needed

    def select(self, found: list[Headline]) -> list[Headline]:
        """Each filter is a pass of its own, so that those not in use cost nothing."""
        if self.group:
            found = [each for each in found if (each.group or each.storm) == self.group]
        elif not self.members:
            found = [each for each in found if not (each.group or each.storm)]
        if self.prefix:
            return [each for each in found if each.id.startswith(self.prefix)]
        if self.watch != OWN_WATCH:
            found = [each for each in found if each.watch != OWN_WATCH or each.is_firing]
        if self.watch:
            stands_for = not self.members
            found = [each for each in found if each.watch == self.watch or (stands_for and self.watch in each.watches)]
        if self.status:
            found = [each for each in found if each.is_firing == (self.status == "firing")]
        if self.severity:
            found = [each for each in found if each.severity == self.severity]
        if self.verdict:
            wanted = (None, "undone") if self.verdict == "none" else (self.verdict,)
            found = [each for each in found if each.verdict in wanted]
        if self.entity:
            found = [each for each in found if self.entity.items() <= each.entity.items()]
        elif self.entity is not None:
            found = [each for each in found if not (each.entity or each.is_storm)]
        if self.since > -math.inf or self.until < math.inf:
            end = attrgetter("own_ended" if self.members else "ended")
            found = [each for each in found if each.opened < self.until and end(each) >= self.since]
        for word in self.search.casefold().split():
            found = [each for each in found if (each.id.startswith(word) and len(word) >= 6) or word in _text_of(each)]
        return found

    def first(self, headlines: Iterable[Headline]) -> list[Headline]:
        """In order, up to the end of the page: the highest score first, or those firing and then the latest."""
        if self.limit is None:
            return list(headlines)
        order = attrgetter("score" if self.sort == "score" else "is_firing", "opened", "position", "id")
        return sorted(headlines, key=order, reverse=True)[: self.offset + self.limit]


def _text_of(headline: Headline) -> str:
    return " ".join((*headline.entity, *headline.entity.values(), *headline.involved)).casefold()


class IdQuery(msgspec.Struct, frozen=True, tag="ids"):
    ids: list[str]
    with_trace: bool = False  # of the first


class EntityQuery(msgspec.Struct, frozen=True, tag="entity"):
    entity: dict[str, str]


class ScoreQuery(msgspec.Struct, frozen=True, tag="score"):
    """A shard scores the events whose entities it knows, or with `anywhere`, all of them."""

    events: list[bytes]  # as they came, sensitive fields and all, so this must never be stored
    anywhere: bool = False


class VerdictRequest(msgspec.Struct, frozen=True):
    """A person's verdict, for the one shard that has the incident."""

    shard: str
    incident: str
    kind: VerdictKind
    by: str
    at: str
    seen: int | None = None  # how many verdicts the incident had when that person looked at it


class VerdictBatch(msgspec.Struct, frozen=True, tag="verdicts"):
    verdicts: list[VerdictRequest]


class MuteRequest(msgspec.Struct, frozen=True, tag="mute"):
    """For every shard, since any may get the entity's events."""

    id: str
    mute: Mute | None  # None ends it


Query = ListQuery | IdQuery | EntityQuery | ScoreQuery  # these change nothing
ShardRequest = Query | VerdictBatch | MuteRequest
WatchState = Literal["reading_history", "relearning", "no_events", "awaiting_labels", "warming_up", "scoring"]


class WatchOverview(msgspec.Struct, frozen=True):
    name: str
    method: str
    state: WatchState
    entities: int
    outcomes: dict[str, int]
    per_minute: list[int]  # the events that it took in each of the latest whole minutes, the earliest first
    allowed: float | None  # false pages, by its budget over a recent span
    spent: int = 0  # its pages in that span that nobody has marked real
    firing: int = 0  # pages, with those in which it has a member


class ShardOverview(msgspec.Struct, frozen=True):
    events: int
    rejected: int
    last_event: float | None  # its event time
    last_read: float | None  # when this process last read an event, on the wall clock
    watches: list[WatchOverview]
    mutes: list[Mute]
    source_up: bool = True
    lag: int | None = None  # that of its member, given by only one of the member's shards
    lag_unit: str = "events"


class EntityProfile(msgspec.Struct, frozen=True):
    """What one watch knows of an entity."""

    watch: str
    seen: float  # the time of its latest event
    usual: list[FieldEvidence]  # what is expected of its next
    trace: Trace | None


class Refusal(msgspec.Struct, frozen=True):
    error: str  # the name of its class
    text: str


class Answer(msgspec.Struct, frozen=True):
    shard: str
    shards: int  # how many the monitor has, which tells the asker whether all have answered
    incidents: list[Incident] = []
    trace: Trace | None = None
    mutes: list[Mute] = []  # with the trace
    refusals: dict[str, Refusal] = {}  # by the id of an incident or a mute
    scores: list[EventScore | None] = []  # for each event of a ScoreQuery
    headlines: list[Headline] = []
    total: int = 0  # that match a ListQuery
    firing: int = 0  # of those
    overview: ShardOverview | None = None  # with each list, so that an empty one can say why it is
    profiles: list[EntityProfile] = []


def count_missing(request: ShardRequest, answers: list[Answer]) -> int:
    """The shards that should answer and have not."""
    answered = {answer.shard for answer in answers} - {NO_SHARD}
    match request:
        case VerdictBatch(verdicts):
            return len({each.shard for each in verdicts} - answered)
        case IdQuery(ids) if {each.id for answer in answers for each in answer.incidents}.issuperset(ids):
            return 0
        case ListQuery(shard=shard) if shard in answered:
            return 0
        case ScoreQuery() if answers and all(map(any, zip(*(answer.scores for answer in answers), strict=True))):
            return 0
    return max(0, max((answer.shards for answer in answers), default=1) - len(answered))
