"""What the API and the page can do, whichever member holds the incident."""

import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from streamdetect.config import OWN_WATCH
from streamdetect.errors import UnknownIncidentError, VerdictError
from streamdetect.monitor import Incident, iso
from streamdetect.service.desk.questions import (
    AmbiguousError,
    Answer,
    Kind,
    Listing,
    Lookup,
    Question,
    Ruling,
    TryAgainError,
    count_missing,
)
from streamdetect.service.desk.search import MOST_MATCHES, in_order

_ID_LENGTH = 16


class Listed(msgspec.Struct, frozen=True):
    incidents: list[Incident]
    more: bool  # than the limit
    shards_missing: int


class Found(NamedTuple):
    incident: Incident
    answer: Answer


class Desk:
    def __init__(self, ask: Callable[[Question], list[Answer]], wall_clock: Callable[[], float]) -> None:
        self._ask, self._wall_clock = ask, wall_clock

    def list(self, listing: Listing) -> Listed:
        if listing.storm:
            listing = msgspec.structs.replace(listing, storm=self.find(listing.storm).incident.id)
        if not (answers := self._ask(listing)):
            raise TryAgainError("no shard answered: the monitor is starting, stopping or moving. Try again.")
        incidents = in_order({each.id: each for answer in answers for each in answer.incidents}.values())
        return Listed(incidents[: listing.limit], len(incidents) > listing.limit, count_missing(listing, answers))

    def find(self, prefix: str) -> Found:
        if not re.fullmatch(f"[0-9a-fA-F]{{1,{_ID_LENGTH}}}", prefix):
            raise UnknownIncidentError(f"{prefix[:40]!r} is not an incident's id, which has 16 hexadecimal digits.")
        lookup = Lookup(prefix.lower())
        answers = self._ask(lookup)
        found = {each.id: Found(each, answer) for answer in answers for each in answer.incidents}
        if len(found) > 1:
            examples = ", ".join(sorted(found)[:MOST_MATCHES])
            raise AmbiguousError(f"several ids begin with {prefix}, such as {examples}. Give more of it.")
        # The shard that is silent may hold this incident, or another that begins the same way.
        if count_missing(lookup, answers):
            raise TryAgainError("a shard did not answer: it is starting, stopping or moving. Try again.")
        if not found:
            raise UnknownIncidentError(f"there is no incident {prefix}, or it is too old to be kept.")
        return found.popitem()[1]

    def give(self, prefix: str, kind: Kind, by: str) -> Incident:
        """The incident as it now stands. Once this returns, the verdict is durable."""
        incident, owner = self.find(prefix)
        if incident.watch == OWN_WATCH:
            raise VerdictError("this is one of the monitor's own alerts, which take no verdict. Mend its cause.")
        for answer in self._ask(Ruling(owner.shard, incident.id, kind, by, iso(int(self._wall_clock())))):
            return answer.unless_refused()[0]
        raise TryAgainError(
            "the incident's shard did not confirm the verdict. Look whether it is there, and try again."
        )
