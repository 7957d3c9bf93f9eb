"""The incident service: what the API and the pages can do. It asks the shards, and puts their answers together."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from streamdetect.config import OWN_WATCH
from streamdetect.errors import StreamdetectError, UnknownIncidentError, VerdictError
from streamdetect.monitor import EventScore, Headline, Incident, Mute, iso
from streamdetect.web.messages import (
    Answer,
    EntityProfile,
    EntityQuery,
    IdQuery,
    ListQuery,
    MuteRequest,
    Refusal,
    ScoreQuery,
    ShardRequest,
    TryAgainError,
    VerdictBatch,
    VerdictKind,
    VerdictRequest,
    count_missing,
)
from streamdetect.web.overview import MonitorOverview

_MOST_MATCHES = 5
_ID_LENGTH = 16
_NO_ANSWER = "a shard did not answer: it is starting, stopping or moving. Try again."
_ERRORS: dict[str, type[StreamdetectError]] = {
    error.__name__: error for error in (VerdictError, UnknownIncidentError, TryAgainError)
}


class Shards(Protocol):
    def ask(self, request: ShardRequest) -> list[Answer]:
        """The answers of the shards that could be reached in time."""


class IncidentList(msgspec.Struct, frozen=True):
    incidents: list[Incident]
    more: bool  # whether there are more after these
    shards_missing: int
    total: int = 0  # that match
    firing: int = 0  # of those


class Matches(NamedTuple):
    headlines: list[Headline]  # those of the page asked for
    total: int
    firing: int
    overview: MonitorOverview


class VerdictOutcome(msgspec.Struct):
    incidents: list[Incident] = []  # those that have the verdict, as they now stand
    refused: dict[str, str] = {}  # the reason for each of the others, by the id given


class IncidentService:
    def __init__(self, shards: Shards, wall_clock: Callable[[], float]) -> None:
        self._shards, self.wall_clock = shards, wall_clock

    def score(self, events: Sequence[bytes]) -> Sequence[EventScore]:
        """A producer chooses an entity's partition, so only the shards can say which of them has it."""
        found: dict[int, EventScore] = {}
        for anywhere in (False, True):
            if left := [place for place in range(len(events)) if place not in found]:
                for answer in self._ask_all(ScoreQuery([events[place] for place in left], anywhere)):
                    found |= {place: each for place, each in zip(left, answer.scores, strict=True) if each}
        return [found[place] for place in range(len(events))]

    def overview(self) -> MonitorOverview:
        return self.search(ListQuery(limit=0)).overview

    def search(self, query: ListQuery) -> Matches:
        if query.group:
            leader, answer = self.find(query.group)
            query = replace(query, group=leader.id, shard=answer.shard)
        answers = list({answer.shard: answer for answer in self._shards.ask(query)}.values())
        if not answers:
            raise TryAgainError("no shard answered: the monitor is starting, stopping or moving. Try again.")
        return Matches(
            query.first(each for answer in answers for each in answer.headlines)[query.offset :],
            sum(answer.total for answer in answers),
            sum(answer.firing for answer in answers),
            MonitorOverview.of([each.overview for each in answers if each.overview], count_missing(query, answers)),
        )

    def listed(self, query: ListQuery) -> tuple[IncidentList, MonitorOverview]:
        headlines, total, firing, overview = self.search(query)
        ids = [each.id for each in headlines]
        answers = self._shards.ask(IdQuery(ids)) if ids else []
        found = {each.id: each for answer in answers for each in answer.incidents}
        incidents, more = [found[each] for each in ids if each in found], query.offset + len(ids) < total
        missing = max(overview.shards_missing, count_missing(IdQuery(ids), answers))
        return IncidentList(incidents, more, missing, total, firing), overview

    def find(self, prefix: str, *, with_trace: bool = False) -> tuple[Incident, Answer]:
        """The one incident whose id begins so, and the answer of its shard."""
        for answer in self._ask_all(IdQuery([self._whole_id(prefix)], with_trace)):
            if answer.incidents:
                return answer.incidents[0], answer
        raise _unknown(prefix)

    def profiles(self, entity: dict[str, str]) -> list[EntityProfile]:
        """Of a watch that has the entity on several shards, that of the one that saw it last."""
        found = [each for answer in self._shards.ask(EntityQuery(entity)) for each in answer.profiles]
        return list({each.watch: each for each in sorted(found, key=lambda each: each.seen)}.values())

    def give(self, prefix: str, kind: VerdictKind, by: str, seen: int | None = None) -> Incident:
        """The incident as it now stands. Once this returns, the verdict is durable."""
        outcome = self._give({prefix: seen}, kind, by)[prefix]
        if isinstance(outcome, StreamdetectError):
            raise outcome
        return outcome

    def give_many(self, seen: Mapping[str, int | None], kind: VerdictKind, by: str) -> VerdictOutcome:
        """`seen` has the beginning of each id, and how many verdicts the giver saw on it."""
        outcomes = self._give(seen, kind, by)
        return VerdictOutcome(
            [each for each in outcomes.values() if isinstance(each, Incident)],
            {prefix: str(each) for prefix, each in outcomes.items() if not isinstance(each, Incident)},
        )

    def mute(self, watch: str | None, entity: dict[str, str], seconds: float, by: str, reason: str) -> Mute:
        now = int(self.wall_clock())
        mute = Mute(Mute.id_of(watch, entity), watch, entity, by, reason, iso(now), iso(now + seconds))
        self._change_mute(MuteRequest(mute.id, mute))
        return mute

    def unmute(self, prefix: str) -> Mute:
        overview = self.overview()
        if overview.shards_missing:
            raise TryAgainError(_NO_ANSWER)
        if not (found := [each for each in overview.mutes if prefix and each.id.startswith(prefix.lower())]):
            raise UnknownIncidentError(f"there is no mute {prefix[:40]}, or it is over.")
        _check_unambiguous(prefix, [each.id for each in found])
        self._change_mute(MuteRequest(found[0].id, None))
        return found[0]

    def _change_mute(self, request: MuteRequest) -> None:
        answers = self._shards.ask(request)
        refusals = [each for answer in answers for each in answer.refusals.values()]
        if refusals and len(refusals) == len(answers):
            raise _as_error(refusals[0])
        if refusals or count_missing(request, answers):
            raise TryAgainError("not every shard has confirmed this, so it may hold for only some entities. Try again.")

    def _give(
        self, seen: Mapping[str, int | None], kind: VerdictKind, by: str
    ) -> dict[str, Incident | StreamdetectError]:
        outcomes: dict[str, Incident | StreamdetectError] = {}
        prefixes: dict[str, str] = {}  # by whole id
        for prefix in seen:
            try:
                prefixes[self._whole_id(prefix)] = prefix
            except (VerdictError, TryAgainError) as error:
                outcomes[prefix] = error
        answers = self._shards.ask(query := IdQuery(list(prefixes))) if prefixes else []
        for prefix in prefixes.values():
            outcomes[prefix] = TryAgainError(_NO_ANSWER) if count_missing(query, answers) else _unknown(prefix)
        batch, at = VerdictBatch([]), iso(int(self.wall_clock()))
        for shard, incident in ((answer.shard, each) for answer in answers for each in answer.incidents):
            prefix = prefixes[incident.id]
            if incident.watch == OWN_WATCH:
                outcomes[prefix] = VerdictError(
                    "this is one of the monitor's own alerts, which take no verdict. Mend its cause."
                )
                continue
            batch.verdicts.append(VerdictRequest(shard, incident.id, kind, by, at, seen[prefix]))
            outcomes[prefix] = TryAgainError(
                "the incident's shard did not confirm the verdict. Look whether it is there, and try again."
            )
        for answer in self._shards.ask(batch) if batch.verdicts else ():
            outcomes |= {prefixes[each.id]: each for each in answer.incidents}
            outcomes |= {prefixes[name]: _as_error(each) for name, each in answer.refusals.items()}
        return outcomes

    def _whole_id(self, prefix: str) -> str:
        if not re.fullmatch(f"[0-9a-fA-F]{{1,{_ID_LENGTH}}}", prefix):
            raise UnknownIncidentError(f"{prefix[:40]!r} is not an incident's id, which has 16 hexadecimal digits.")
        if len(prefix) == _ID_LENGTH:
            return prefix.lower()
        found = self.search(ListQuery(prefix=prefix.lower(), members=True, limit=_MOST_MATCHES))
        _check_unambiguous(prefix, [each.id for each in found.headlines])
        # A shard that has not answered may hold this incident, or another that begins the same way.
        if found.overview.shards_missing:
            raise TryAgainError(_NO_ANSWER)
        if not found.headlines:
            raise _unknown(prefix)
        return found.headlines[0].id

    def _ask_all(self, request: ShardRequest) -> list[Answer]:
        if count_missing(request, answers := self._shards.ask(request)):
            raise TryAgainError(_NO_ANSWER)
        return answers


def _check_unambiguous(prefix: str, ids: list[str]) -> None:
    if len(set(ids)) > 1:
        examples = ", ".join(sorted(ids)[:_MOST_MATCHES])
        raise VerdictError(f"several ids begin with {prefix}, such as {examples}. Give more of it.")


def _unknown(prefix: str) -> UnknownIncidentError:
    return UnknownIncidentError(f"there is no incident {prefix}, or it is too old to be kept.")


def _as_error(refusal: Refusal) -> StreamdetectError:
    return _ERRORS[refusal.error](refusal.text)
