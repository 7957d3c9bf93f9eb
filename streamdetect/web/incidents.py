"""The incident service: what the API and the page can do, whichever member holds the incident.

It sends requests to the shards and puts their answers together. Both are plain data, since they may cross processes.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Literal, Protocol

import msgspec
import numpy as np

from streamdetect.config import OWN_WATCH
from streamdetect.errors import StreamdetectError, UnknownIncidentError, VerdictError
from streamdetect.monitor import EventScore, Incident, Monitor, iso
from streamdetect.monitor.traces import Trace, Traces

ANSWER_SECONDS = 10.0  # how long a request waits for the shards
MOST_MATCHES = 5
_ID_LENGTH = 16

VerdictKind = Literal["normal", "real", "undone"]


class TryAgainError(StreamdetectError):
    """The request is fine, but cannot be answered just now."""


class AmbiguousError(VerdictError):
    """Several ids begin with this prefix."""


class ListQuery(msgspec.Struct, frozen=True, tag="list"):
    """A group or a storm is listed in place of its members, unless `group` names it."""

    status: Literal["firing", "resolved"] | None = None
    watch: str | None = None
    group: str | None = None
    limit: int = 100


class IdQuery(msgspec.Struct, frozen=True, tag="id"):
    prefix: str


class VerdictRequest(msgspec.Struct, frozen=True, tag="verdict"):
    """A person's verdict, for the one shard that has the incident."""

    shard: str
    incident: str
    kind: VerdictKind
    by: str
    at: str


class ScoreQuery(msgspec.Struct, frozen=True, tag="score"):
    """A shard scores the events whose entities it knows, or with `anywhere`, all of them."""

    events: list[bytes]  # as they came, sensitive fields and all, so this must never be stored
    anywhere: bool = False


Query = ListQuery | IdQuery
ShardRequest = Query | VerdictRequest | ScoreQuery
_ERRORS: dict[str, type[StreamdetectError]] = {
    error.__name__: error for error in (VerdictError, UnknownIncidentError, TryAgainError)
}


class Answer(msgspec.Struct, frozen=True):
    shard: str
    shards: int  # how many the monitor has, which tells the asker whether all have answered
    incidents: list[Incident] = []
    trace: Trace | None = None  # when an IdQuery has found just one
    refusal: tuple[str, str] | None = None  # the class and the text of an error
    scores: list[EventScore | None] = []  # for each event of a ScoreQuery

    def unless_refused(self) -> list[Incident]:
        if self.refusal:
            raise _ERRORS[self.refusal[0]](self.refusal[1])
        return self.incidents


class Shards(Protocol):
    def ask(self, request: ShardRequest) -> list[Answer]:
        """The answers of the shards that could be reached in time."""


class IncidentList(msgspec.Struct, frozen=True):
    incidents: list[Incident]
    more: bool  # whether there are more than the limit
    shards_missing: int


class IncidentService:
    def __init__(self, shards: Shards, wall_clock: Callable[[], float]) -> None:
        self._shards, self._wall_clock = shards, wall_clock

    def score(self, events: Sequence[bytes]) -> Sequence[EventScore]:
        """A producer chooses an entity's partition, so only the shards can say which of them has it."""
        found: dict[int, EventScore] = {}
        for anywhere in (False, True):
            if left := [place for place in range(len(events)) if place not in found]:
                query = ScoreQuery([events[place] for place in left], anywhere)
                if count_missing(query, answers := self._shards.ask(query)):
                    raise TryAgainError("a shard did not answer: it is starting, stopping or moving. Try again.")
                for answer in answers:
                    found |= {place: each for place, each in zip(left, answer.scores, strict=True) if each}
        return [found[place] for place in range(len(events))]

    def list(self, query: ListQuery) -> IncidentList:
        if query.group:
            query = msgspec.structs.replace(query, group=self.find(query.group)[0].id)
        if not (answers := self._shards.ask(query)):
            raise TryAgainError("no shard answered: the monitor is starting, stopping or moving. Try again.")
        incidents = in_order({each.id: each for answer in answers for each in answer.incidents}.values())
        return IncidentList(incidents[: query.limit], len(incidents) > query.limit, count_missing(query, answers))

    def find(self, prefix: str) -> tuple[Incident, Answer]:
        """The one incident whose id begins so, and the answer of its shard."""
        if not re.fullmatch(f"[0-9a-fA-F]{{1,{_ID_LENGTH}}}", prefix):
            raise UnknownIncidentError(f"{prefix[:40]!r} is not an incident's id, which has 16 hexadecimal digits.")
        query = IdQuery(prefix.lower())
        answers = self._shards.ask(query)
        found = {each.id: (each, answer) for answer in answers for each in answer.incidents}
        if len(found) > 1:
            examples = ", ".join(sorted(found)[:MOST_MATCHES])
            raise AmbiguousError(f"several ids begin with {prefix}, such as {examples}. Give more of it.")
        # A shard that has not answered may hold this incident, or another that begins the same way.
        if count_missing(query, answers):
            raise TryAgainError("a shard did not answer: it is starting, stopping or moving. Try again.")
        if not found:
            raise UnknownIncidentError(f"there is no incident {prefix}, or it is too old to be kept.")
        return found.popitem()[1]

    def give(self, prefix: str, kind: VerdictKind, by: str) -> Incident:
        """The incident as it now stands. Once this returns, the verdict is durable."""
        incident, owner = self.find(prefix)
        if incident.watch == OWN_WATCH:
            raise VerdictError("this is one of the monitor's own alerts, which take no verdict. Mend its cause.")
        verdict = VerdictRequest(owner.shard, incident.id, kind, by, iso(int(self._wall_clock())))
        for answer in self._shards.ask(verdict):
            return answer.unless_refused()[0]
        raise TryAgainError(
            "the incident's shard did not confirm the verdict. Look whether it is there, and try again."
        )


def count_missing(request: ShardRequest, answers: list[Answer]) -> int:
    """The shards that should answer and have not."""
    if isinstance(request, IdQuery) and any(
        each.id == request.prefix for answer in answers for each in answer.incidents
    ):
        return 0
    if isinstance(request, ScoreQuery) and answers and all(map(any, zip(*(a.scores for a in answers), strict=True))):
        return 0
    wanted = 1 if isinstance(request, VerdictRequest) else max((answer.shards for answer in answers), default=1)
    return max(0, wanted - len({answer.shard for answer in answers}))


def in_order(incidents: Iterable[Incident]) -> list[Incident]:
    """Those firing first, and the latest first."""
    return sorted(
        incidents,
        # Without its Z a whole second sorts before its fractions.
        key=lambda each: (each.status == "firing", (each.opened or "").rstrip("Z"), each.position, each.id),
        reverse=True,
    )


def score(shard: str, monitor: Monitor, query: ScoreQuery) -> Answer:
    """One shard's answer."""
    batch, own = monitor.decoder.messages(query.events), np.ones(len(query.events), np.bool_)
    if monitor.shard.count > 1 and not query.anywhere:
        monitor.tables.join(batch)
        own = np.any([watch.features.rows_of(batch) >= 0 for watch in monitor.watches.values()], axis=0)
    scores = iter(monitor.score(batch.take(own)) if own.any() else ())
    return Answer(shard, monitor.shard.count, scores=[next(scores) if is_own else None for is_own in own])


def search(shard: str, monitor: Monitor, traces: Traces, query: Query, own_alerts: Sequence[Incident] = ()) -> Answer:
    """One shard's answer. It decodes few of the resolved incidents, since scoring waits meanwhile.

    A list has one incident more than its limit, if there are more.
    """
    if isinstance(query, IdQuery):
        text, most = query.prefix, MOST_MATCHES
    else:
        text, most = query.group or query.watch or "", query.limit + 1

    def is_wanted(incident: Incident) -> bool:
        if isinstance(query, IdQuery):
            return incident.id.startswith(query.prefix)
        return (
            query.status in (None, incident.status)
            and query.watch in (None, incident.watch, *(incident.members.watches if incident.members else ()))
            and query.group == incident.parent
        )

    found = list(filter(is_wanted, [*own_alerts, *monitor.firing()]))
    for watch in monitor.watches.values():
        if isinstance(query, IdQuery) or query.status != "firing":
            kept = watch.resolved(text)
            found += islice(filter(is_wanted, kept), most)
    found = in_order(found)[:most]
    trace = traces.of(found[0]) if isinstance(query, IdQuery) and len(found) == 1 else None
    return Answer(shard, monitor.shard.count, found, trace)
