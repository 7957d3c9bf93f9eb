"""One page for several incidents: what it keeps of its members, and what it says of them."""

import msgspec
from msgspec.structs import replace

from streamdetect.monitor.incidents.archive import IncidentRecord
from streamdetect.monitor.incidents.incident import (
    ENDINGS,
    Incident,
    MemberBrief,
    Members,
    Point,
    Resolution,
    Verdict,
    current_verdict,
    resolved,
)
from streamdetect.text import printable

_SAMPLED = 500  # members whose traits are counted
_SHARED = 0.8  # of those, for a trait to be named in the summary
_LISTED = 5  # members, and watches in a summary
_EXAMPLES = 10


class Group(msgspec.Struct):
    """Its size is bounded, however many members it has.

    It is led by its first member. A storm is a group whose leader is an incident made for the purpose.
    """

    leader: IncidentRecord  # as its watch last reported it. A storm's has the score and evidence of its worst member
    key: str  # what an incident must have to join it; empty for a storm
    began: float
    joined: float  # when its latest member opened
    watches: dict[str, int] = {}  # how many members each has
    firing: int = 0
    sampled: int = 0
    traits: dict[str, int] = {}  # how many of the sampled members have each, such as "country DE"
    worst: list[MemberBrief] = []  # the highest score first
    last: Point | None = None
    ended: str | None = None  # the latest of its members' ends
    adopted: int = 0
    adoption: Verdict | None = None  # that of the member adopted last
    announced_count: int = 1
    announced_score: float = 0.0
    wait: float = 0.0  # seconds for which its latest news was held back
    due: float | None = None  # the watermark past which its news is announced

    @property
    def id(self) -> str:
        return self.leader.incident.id

    @property
    def count(self) -> int:
        return sum(self.watches.values())

    @property
    def is_alone(self) -> bool:
        """Whether its leader is its only member so far, and so pages as if there were no group."""
        return bool(self.key) and self.count == 1

    @property
    def score(self) -> float:
        return self.worst[0].score

    def join(self, member: Incident, traits: list[str]) -> None:
        self.watches[member.watch] = self.watches.get(member.watch, 0) + 1
        self.firing += 1
        if traits and self.sampled < _SAMPLED:
            self.sampled += 1
            self.traits |= {trait: self.traits.get(trait, 0) + 1 for trait in traits}
        evidence = self.leader.incident.evidence
        if not self.key and len(evidence.examples) < _EXAMPLES:
            self._amend(evidence=replace(evidence, examples=evidence.examples + member.evidence.examples[:1]))
        self.follow(member)

    def follow(self, member: Incident) -> None:
        """Take in a member's latest state. It replaces attributes and alters none, so it may be called on a copy."""
        leader = self.leader.incident
        if member.id == leader.id:
            self.leader = replace(self.leader, incident=member)
        elif not self.key and member.score > leader.score:
            evidence = replace(member.evidence, examples=leader.evidence.examples)
            self._amend(score=member.score, peak=member.peak, evidence=evidence)
        if len(self.worst) < _LISTED or member.score >= self.worst[-1].score:
            by_id = {each.id: each for each in self.worst} | {member.id: _brief(member)}
            self.worst = sorted(by_id.values(), key=lambda each: -each.score)[:_LISTED]
        old, new = self.last, member.last
        if not old or (new and (_in_order(new.time), new.position) >= (_in_order(old.time), old.position)):
            self.last = new

    def leave(self, member: Incident) -> None:
        self.firing -= 1
        self.ended = max(self.ended, member.ended, key=_in_order)
        if current_verdict(member) == "adopted":
            self.adopted, self.adoption = self.adopted + 1, member.verdicts[-1]

    def add_verdict(self, verdict: Verdict) -> None:
        self._amend(verdicts=[*self.leader.incident.verdicts, verdict])

    def page(self) -> IncidentRecord:
        """The leader, speaking for all its members."""
        own, count = self.leader.incident, self.count
        if self.is_alone:
            return self.leader
        members = Members(count, self.firing, dict(self.watches), self.worst, _brief(own) if self.key else None)
        page = replace(
            own, status="firing", ended=None, resolution=None, score=self.score, summary=self._summary(),
            anomalies=own.anomalies if self.key else count, last=self.last, members=members,
        )  # fmt: skip
        return replace(self.leader, incident=page)

    def last_page(self, resolution: Resolution) -> IncidentRecord:
        """Once its last member has ended, for that reason."""
        # Members are not paged, so the page itself must report their adoption, and offer to undo it.
        if self.adoption and not current_verdict(self.leader.incident):
            self.add_verdict(self.adoption)
        record = self.page()
        if record.incident.members:
            record.incident = resolved(record.incident, "adopted" if self.adoption else resolution, self.ended)
        return record

    def _amend(self, **facts: object) -> None:
        self.leader = replace(self.leader, incident=replace(self.leader.incident, **facts))

    def _summary(self) -> str:
        what = f"{'' if self.key else 'storm of '}{self.count:,} incidents"
        if len(self.watches) > 1:
            what += f" in {', '.join(self.watches) if len(self.watches) <= _LISTED else f'{len(self.watches)} watches'}"
        shared = [
            f"{'all' if count == self.sampled else f'{count / self.sampled:.0%}'} with {trait}"
            for trait, count in sorted(self.traits.items(), key=lambda pair: (-pair[1], pair[0]))[:4]
            if count >= _SHARED * self.sampled
        ]
        adopted = f"; {self.adopted:,} adopted" if self.adopted else ""
        return printable(", ".join([what, *shared]) + f"; the worst is {self.worst[0].summary}{adopted}")


def _brief(incident: Incident) -> MemberBrief:
    """Of a storm's member that leads a group, the summary is that of its own worst member."""
    summary = incident.members.worst[0].summary if incident.members else incident.summary
    summary = summary.removesuffix(ENDINGS.get(incident.resolution, ""))
    return MemberBrief(incident.id, incident.watch, incident.entity, incident.score, summary, incident.ended)


def _in_order(time: str | None) -> str:
    """ISO 8601 times sort as texts once the Z is off, which would put a whole second after its fractions."""
    return time[:-1] if time else ""
