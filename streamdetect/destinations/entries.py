"""A mailbox as it is saved. A journal entry holds what changed, and a checkpoint is an entry that holds it all."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from streamdetect.destinations.route import Identity, heirs
from streamdetect.destinations.sender import Receipt
from streamdetect.errors import StateError
from streamdetect.monitor import Incident

Value = TypeVar("Value")


class Mark(NamedTuple):
    """How far an incident had come. Each of its changes has a higher mark than the one before."""

    resolved: bool
    anomalies: int
    in_storm: bool
    score: float
    verdicts: int = 0

    @classmethod
    def of(cls, incident: Incident) -> "Mark":
        resolved, in_storm = incident.status == "resolved", incident.storm is not None
        return cls(resolved, incident.anomalies, in_storm, incident.score, len(incident.verdicts))


class Letter(NamedTuple):
    serial: int  # its place in the queue
    incident: Incident


class Account(msgspec.Struct, frozen=True, array_like=True):
    """What one destination has been told of one incident, and what it is still owed."""

    waiting: tuple[Letter, ...] = ()
    told: Incident | None = None
    receipt: Receipt | None = None

    def story(self) -> list[Incident]:
        return ([self.told] if self.told else []) + [letter.incident for letter in self.waiting]


class Entry(msgspec.Struct, frozen=True):
    """Outcomes, not the changes that led to them: an edited config would route those differently. None deletes."""

    number: int
    marks: Mapping[str, Mark | None]
    accounts: list[tuple[Identity, Mapping[str, Account | None]]]


Accounts = dict[Identity, dict[str, Account]]


def restore(saved: bytes | None, journal: Iterable[bytes]) -> tuple[int, dict[str, Mark], Accounts]:
    """The last entry's number, and the marks and accounts that the entries add up to."""
    first = _decode(saved) if saved else Entry(0, {}, [])
    entries = [first, *(entry for entry in map(_decode, journal) if entry.number > first.number)]
    marks: dict[str, Mark] = {}
    accounts: Accounts = {}
    for entry in entries:
        _update(marks, entry.marks)
        if (identities := [identity for identity, _ in entry.accounts]) != list(accounts):
            accounts = hand_over(accounts, identities)
        for identity, changed in entry.accounts:
            _update(accounts[identity], changed)
    return max(entry.number for entry in entries), marks, accounts


def hand_over(before: Accounts, now: Collection[Identity]) -> Accounts:
    """Give each account to the destinations of a config that may since have been edited."""
    after: Accounts = {identity: {} for identity in now}
    for old, accounts in before.items():
        for heir in heirs(old, before, now):
            for key, account in accounts.items():
                after[heir][key] = max(after[heir].get(key, account), account, key=lambda each: len(each.waiting))
    return after


def _decode(entry: bytes) -> Entry:
    try:
        return msgspec.msgpack.decode(entry, type=Entry)
    except msgspec.DecodeError as error:
        raise StateError(f"the saved outbox cannot be read: {error}. Run the version that saved it.") from None


def _update(values: dict[str, Value], changed: Mapping[str, Value | None]) -> None:
    for key, value in changed.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value
