"""One destination as its queues and its worker share it, and how it is recognised after the config was edited."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence

import msgspec

from streamdetect.config import OWN_WATCH
from streamdetect.destinations.schema import DestinationId
from streamdetect.destinations.sender import Sender
from streamdetect.monitor import Incident

log = logging.getLogger(__name__)


class Route:
    """`name` stands for the destination in logs and metrics, where its URL must not appear."""

    def __init__(self, name: str, identity: DestinationId, match: Mapping[str, Sequence[str]], sender: Sender) -> None:
        self.name, self.identity, self.match, self.sender = name, identity, match, sender
        self.outcomes = dict.fromkeys(("delivered", "folded", "withheld", "refused", "dropped"), 0)
        self.failures = 0
        self.missed = 0  # changes lost, except the monitor's own alerts, or the alert about this would never end
        self.error: str | None = None  # why deliveries are failing, while they are

    @property
    def lost(self) -> int:
        return self.outcomes["refused"] + self.outcomes["dropped"]

    @property
    def is_slow(self) -> bool:
        """Whether it is failing or rate-limited, so that waiting updates are better folded into one."""
        return self.error is not None or self.sender.pause_seconds > 0

    def matches(self, incident: Incident) -> bool:
        return all(getattr(incident, key) in allowed for key, allowed in self.match.items())

    def count(self, outcome: str, changes: int, incident: Incident | None = None) -> None:
        if outcome == "dropped" and not self.outcomes[outcome]:
            log.error("%s: too many changes are waiting; dropping some that it has not heard of", self.name)
        self.outcomes[outcome] += changes
        if outcome in ("refused", "dropped") and not (incident and incident.watch == OWN_WATCH):
            self.missed += changes

    def note_failure(self, error: str) -> None:
        self.failures += 1
        if error != self.error:
            log.warning("%s: %s", self.name, error)
        self.error = error

    def note_refusal(self, error: str) -> None:
        """A refusal is about one message. The destination itself works."""
        self.note_failure(error)
        self.error = None

    def note_success(self) -> None:
        if self.error:
            log.info("%s: delivering again", self.name)
            self.error = None


def identify(kind: str, address: object, match: Mapping[str, Sequence[str]]) -> DestinationId:
    # The hash is a slow one, since an address may hold a weak password.
    encoded = msgspec.json.encode(address, order="sorted", enc_hook=str)
    hashed = hashlib.scrypt(encoded, salt=b"streamdetect", n=2**11, r=8, p=1, dklen=6).hex()
    return DestinationId(kind, hashed, repr(sorted((key, sorted(match[key])) for key in match)))


def successors(
    old: DestinationId, before: Collection[DestinationId], now: Collection[DestinationId]
) -> list[DestinationId]:
    """The destinations of the edited config that take over the queue of `old`.

    When it is unclear which one `old` has become, every candidate is returned, since a spare resolve is harmless.
    """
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
