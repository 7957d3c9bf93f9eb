"""What a search or a timeline needs of an incident, so that thousands can be gone through without decoding any."""

import math
from collections.abc import Sequence

import msgspec

from streamdetect.monitor.incidents.incident import Incident, moment


class Headline(msgspec.Struct, array_like=True, gc=False):
    """Times are epoch seconds, or positions if the config has no `time`. An end is infinite while it is firing."""

    id: str
    watch: str
    entity: dict[str, str]
    severity: str
    opened: float
    position: int
    score: float
    verdict: str | None  # the latest, which may be "undone"
    involved: Sequence[str] = ()  # such as the members of a ring
    ended: float = math.inf
    own_ended: float = math.inf  # a group's leader may end before its group
    group: str | None = None
    storm: str | None = None
    watches: Sequence[str] = ()  # of its members
    is_storm: bool = False
    is_notice: bool = False  # of an adoption, so it never fired

    @classmethod
    def of(cls, incident: Incident) -> "Headline":
        opened, members = moment(incident.opened, incident.position), incident.members
        last = incident.last.position if incident.last else opened
        ended = own_ended = math.inf if incident.status == "firing" else moment(incident.ended, last)
        verdict = incident.verdicts[-1].kind if incident.verdicts else None
        if members and members.first:
            own_ended = moment(members.first.ended, ended)
        return cls(
            incident.id, incident.watch, incident.entity, incident.severity, opened, incident.position, incident.score,
            verdict, incident.evidence.members or (), ended, own_ended, incident.group,
            incident.storm, tuple(members.watches) if members else (), bool(members and not members.first),
            not incident.anomalies,
        )  # fmt: skip

    @property
    def is_firing(self) -> bool:
        return self.ended == math.inf
