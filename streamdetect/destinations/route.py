"""Which incidents a destination gets, and how it is recognised after the config was edited."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from streamdetect.destinations.sender import Sender
from streamdetect.monitor import Incident


class Identity(NamedTuple):
    """Stands for a destination in saved state."""

    kind: str
    address: str
    match: str


class Route(NamedTuple):
    identity: Identity
    match: Mapping[str, Sequence[str]]
    sender: Sender

    def matches(self, incident: Incident) -> bool:
        return all(getattr(incident, key) in allowed for key, allowed in self.match.items())


def _fingerprint(address: object) -> str:
    """Tells addresses apart without giving them away: a slow hash, since one may hold a weak password."""
    encoded = msgspec.json.encode(address, order="sorted")
    return hashlib.scrypt(encoded, salt=b"streamdetect", n=2**11, r=8, p=1, dklen=6).hex()


def identify(kind: str, address: object, match: Mapping[str, Sequence[str]]) -> Identity:
    return Identity(kind, _fingerprint(address), repr(sorted((key, sorted(match[key])) for key in match)))


def heirs(old: Identity, before: Collection[Identity], now: Collection[Identity]) -> list[Identity]:
    """Who takes over what `old` was owed. When that is unclear all who might do, since a spare resolve is harmless."""
    if old in now:
        return [old]
    alike = [each for each in now if each.kind == old.kind]
    same_address = [each for each in alike if each.address == old.address]
    new_address = [each for each in alike if all(each.address != known.address for known in before)]
    return (
        [each for each in same_address if each not in before]
        or same_address
        or [each for each in new_address if each.match == old.match]
        or new_address
    )
