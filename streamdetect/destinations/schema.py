"""An outbox as it is stored. The field names are the stored names: changing one needs a migration."""

from streamdetect.destinations.sender import Receipt
from streamdetect.monitor import Incident
from streamdetect.state import StoredStruct


class DestinationId(StoredStruct, frozen=True):
    """Identifies a destination without revealing its address."""

    kind: str
    address: str  # a hash
    match: str


class Progress(StoredStruct, frozen=True, order=True):
    """How far an incident had come. Each change of an incident compares greater than the one before it."""

    resolved: bool
    anomalies: int
    in_storm: bool
    score: float
    verdicts: int
    members: int = 0

    @classmethod
    def of(cls, incident: Incident) -> "Progress":
        resolved, in_storm = incident.status == "resolved", incident.storm is not None
        members = incident.members.count if incident.members else 0
        return cls(resolved, incident.anomalies, in_storm, incident.score, len(incident.verdicts), members)


class QueuedChange(StoredStruct, frozen=True):
    serial: int  # its place in the queue
    incident: Incident


class DeliveryState(StoredStruct, frozen=True):
    """One incident at one destination: the changes that wait, and the last one that was sent."""

    waiting: tuple[QueuedChange, ...] = ()
    sent: Incident | None = None
    receipt: Receipt | None = None

    def versions(self) -> list[Incident]:
        """The incident as it was last sent, and as each waiting change has it."""
        return ([self.sent] if self.sent else []) + [change.incident for change in self.waiting]


class QueueDelta(StoredStruct, frozen=True):
    destination: DestinationId
    states: dict[str, DeliveryState | None]  # by incident id. None deletes


class OutboxDelta(StoredStruct, frozen=True):
    """What changed since the previous delta. A checkpoint holds the delta from an empty outbox.

    It holds the queues' contents, not the incidents' changes, since an edited config would route those differently.
    """

    number: int  # rises by one with each delta in the journal
    progress: dict[str, Progress | None]  # by incident id. None deletes
    queues: list[QueueDelta]
