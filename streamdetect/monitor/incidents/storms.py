"""When many entities go wrong at once, one incident, the storm, pages for them all and says what they share."""

import msgspec
from msgspec.structs import replace

from streamdetect.monitor.durations import Durations
from streamdetect.monitor.incidents.incident import Change, Incident, Verdict, current_verdict, incident_id, resolved
from streamdetect.stateful import Stateful, stored
from streamdetect.text import printable

_SAMPLED = 500  # members whose traits are counted
_SHARED = 0.8  # of those, for a trait to be named in the summary
_EXAMPLES = 10
_MUCH_LARGER = 10  # a storm is announced again when it has this many times as many members


class StormCandidate(msgspec.Struct):
    """An incident that opened lately."""

    id: str
    key: int
    time: float
    traits: list[str]  # such as "country DE" or "amount too high"
    in_storm: bool = False


class _Storm(msgspec.Struct):
    incident: Incident  # its score and evidence are those of the worst member
    worst_summary: str = ""
    members: int = 0
    firing_members: int = 0
    announced_members: int = 0
    adopted_members: int = 0
    traits: dict[str, int] = {}  # how many members have each
    adoption: Verdict | None = None  # that of the member adopted last


class Storms(Stateful):
    """A storm starts when `size` incidents open within a short span, and grows while a quarter as many do."""

    recent: list[StormCandidate] = stored("recent")
    storms: dict[str, _Storm] = stored("storms")  # those firing, by id
    growing: str | None = stored("growing")  # the id of the one that new incidents join

    def __init__(self, size: int | None, durations: Durations, shard: str) -> None:
        self._size, self._durations, self._shard = size, durations, shard
        self.recent, self.storms, self.growing = [], {}, None

    def __contains__(self, incident: str) -> bool:
        return incident in self.storms

    def firing(self) -> list[Incident]:
        return [_described(storm) for storm in self.storms.values()]

    def add_verdict(self, storm_id: str, verdict: Verdict) -> Incident:
        storm = self.storms[storm_id]
        storm.incident = replace(storm.incident, verdicts=[*storm.incident.verdicts, verdict])
        return _described(storm)

    def assign(
        self, incident: Incident, candidate: StormCandidate, *, drifting: bool
    ) -> tuple[str | None, list[StormCandidate]]:
        """For an incident that is opening: its storm if any, and the incidents that should now `join` that storm.

        While the population is `drifting`, every new incident joins the latest storm, however slowly they come.
        """
        if self._size is None:
            return None, []
        self.recent.append(candidate)
        del self.recent[: -self._size]
        if drifting and self.storms:
            self.growing, joining = next(reversed(self.storms)), [candidate]
        elif self.growing in self.storms and self._opened_within_span(max(2, self._size // 4)):
            joining = [candidate]
        elif self._opened_within_span(self._size) and not any(each.in_storm for each in self.recent):
            self.growing, joining = self._start(incident, candidate), self.recent
        else:
            self.growing, joining = None, []
        for each in joining:
            each.in_storm = True
        return self.growing, joining

    def join(self, member: Incident, traits: list[str]) -> None:
        storm = self.storms[str(member.storm)]
        storm.members += 1
        storm.firing_members += 1
        if storm.members <= _SAMPLED:
            for trait in traits:
                storm.traits[trait] = storm.traits.get(trait, 0) + 1
        evidence, score = storm.incident.evidence, storm.incident.score
        examples = (evidence.examples + member.evidence.examples[:1])[:_EXAMPLES]
        if member.score > score:
            evidence, score, storm.worst_summary = member.evidence, member.score, member.summary
        storm.incident = replace(storm.incident, score=score, evidence=replace(evidence, examples=examples))

    def announce(self, storm_id: str) -> Change | None:
        """A change, if the storm is new or has grown a great deal since the last."""
        storm = self.storms[storm_id]
        if storm.members < _MUCH_LARGER * storm.announced_members:
            return None
        is_new, storm.announced_members = not storm.announced_members, storm.members
        return Change("opened" if is_new else "updated", _described(storm))

    def leave(self, member: Incident) -> Incident | None:
        """A member has resolved. Returns the storm's resolved incident if that was the last."""
        storm = self.storms[str(member.storm)]
        storm.firing_members -= 1
        if current_verdict(member) == "adopted":
            storm.adopted_members, storm.adoption = storm.adopted_members + 1, member.verdicts[-1]
        if storm.firing_members:
            return None
        # Members are not paged, so the storm itself must report their adoption, and offer to undo it.
        if storm.adoption and not current_verdict(storm.incident):
            self.add_verdict(storm.incident.id, storm.adoption)
        del self.storms[storm.incident.id]
        assert member.resolution
        return resolved(_described(storm), "adopted" if storm.adoption else member.resolution, member.ended)

    def _start(self, member: Incident, candidate: StormCandidate) -> str:
        storm_id = incident_id(member.monitor, member.watch, {"storm": self._shard}, candidate.time, candidate.key)
        evidence = replace(member.evidence, examples=[])
        self.storms[storm_id] = _Storm(
            replace(member, id=storm_id, entity={}, score=-1.0, anomalies=0, evidence=evidence)
        )
        return storm_id

    def _opened_within_span(self, count: int) -> bool:
        return len(self.recent) >= count and self.recent[-1].time - self.recent[-count].time <= self._durations.storm


def _described(storm: _Storm) -> Incident:
    sampled = min(storm.members, _SAMPLED)
    shared = [
        f"{'all' if count == sampled else f'{count / sampled:.0%}'} with {trait}"
        for trait, count in sorted(storm.traits.items(), key=lambda pair: (-pair[1], pair[0]))[:4]
        if count >= _SHARED * sampled
    ]
    summary = ", ".join([f"storm of {storm.members:,} incidents", *shared]) + f"; the worst is {storm.worst_summary}"
    if storm.adopted_members:
        summary += f"; {storm.adopted_members:,} adopted"
    return replace(storm.incident, summary=printable(summary), anomalies=storm.members)
