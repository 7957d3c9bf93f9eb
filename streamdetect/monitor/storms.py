"""When many entities go wrong at once, one incident speaks for them all and says what they share."""

import msgspec
from msgspec.structs import replace

from streamdetect.monitor.incidents.incident import ADOPTED, Incident, Verdict, current_verdict, incident_id
from streamdetect.stateful import State, Stateful
from streamdetect.text import printable

_SAMPLED = 500  # members whose traits are counted
_SHARED = 0.8
_EXAMPLES = 10
_MUCH_LARGER = 10


class _Opening(msgspec.Struct, array_like=True):
    time: float
    key: int
    traits: list[str]
    id: str
    taken: bool = False


class _Storm(msgspec.Struct, array_like=True):
    incident: Incident  # its score and evidence are those of the worst member
    worst: str = ""
    members: int = 0
    firing: int = 0
    announced: int = 0
    traits: dict[str, int] = {}
    adopted: int = 0  # members
    adoption: Verdict | None = None


class _Weather(msgspec.Struct):
    latest: list[_Opening] = []
    storms: dict[str, _Storm] = {}
    gathering: str | None = None


class Storms(Stateful):
    """A storm starts when `size` incidents open within `span` seconds, and gathers while a quarter as many do."""

    def __init__(self, size: int | None, span: float, shard: str) -> None:
        self.size, self.span, self.shard = size, span, shard
        self.drifting = False  # set before each opening: while a drift lasts, so does the storm that it began with
        self._weather = _Weather()

    def state(self) -> State:
        return {"weather": msgspec.msgpack.encode(self._weather)}

    def restore(self, state: State) -> None:
        self._weather = msgspec.msgpack.decode(state["weather"], type=_Weather)

    def firing(self) -> list[Incident]:
        return [_described(storm) for storm in self._weather.storms.values()]

    def is_firing(self, storm_id: str | None = None) -> bool:
        """This storm, or any."""
        return storm_id in self._weather.storms if storm_id else bool(self._weather.storms)

    def add_verdict(self, storm_id: str, verdict: Verdict) -> Incident:
        storm = self._weather.storms[storm_id]
        storm.incident = replace(storm.incident, verdicts=[*storm.incident.verdicts, verdict])
        return _described(storm)

    def note(self, incident: Incident, key: int, time: float, traits: list[str]) -> tuple[str | None, list[_Opening]]:
        """An incident is opening. Returns the storm, if there is one, and the openings that should now `join` it."""
        weather = self._weather
        if self.size is None:
            return None, []
        weather.latest.append(_Opening(time, key, traits, incident.id))
        del weather.latest[: -self.size]
        if self.drifting and weather.storms:
            weather.gathering, joining = next(reversed(weather.storms)), weather.latest[-1:]
        elif weather.gathering in weather.storms and self._within_span(max(2, self.size // 4)):
            joining = weather.latest[-1:]
        elif self._within_span(self.size) and not any(opening.taken for opening in weather.latest):
            joining = weather.latest
            weather.gathering = incident_id(incident.monitor, incident.watch, {"storm": self.shard}, time, key)
            first = replace(incident, id=weather.gathering, entity={}, score=-1.0, anomalies=0)
            weather.storms[first.id] = _Storm(replace(first, evidence=replace(first.evidence, examples=[])))
        else:
            weather.gathering, joining = None, []
        for opening in joining:
            opening.taken = True
        return weather.gathering, joining

    def join(self, member: Incident, traits: list[str]) -> None:
        storm = self._weather.storms[str(member.storm)]
        storm.members += 1
        storm.firing += 1
        if storm.members <= _SAMPLED:
            for trait in traits:
                storm.traits[trait] = storm.traits.get(trait, 0) + 1
        evidence, score = storm.incident.evidence, storm.incident.score
        examples = (evidence.examples + member.evidence.examples[:1])[:_EXAMPLES]
        if member.score > score:
            evidence, score, storm.worst = member.evidence, member.score, member.summary
        storm.incident = replace(storm.incident, score=score, evidence=replace(evidence, examples=examples))

    def news(self, storm_id: str) -> tuple[bool, Incident] | None:
        """Whether the storm is new, and its incident, if it is new or has grown a great deal."""
        storm = self._weather.storms[storm_id]
        if storm.members < _MUCH_LARGER * storm.announced:
            return None
        new, storm.announced = not storm.announced, storm.members
        return new, _described(storm)

    def leave(self, member: Incident) -> Incident | None:
        """A member has resolved. Returns the storm's incident if that was the last."""
        storm = self._weather.storms[str(member.storm)]
        storm.firing -= 1
        if current_verdict(member) == "adopted":
            storm.adopted, storm.adoption = storm.adopted + 1, member.verdicts[-1]
        if storm.firing:
            return None
        # Pagers hear of no member, so the storm must tell of their adoption, and offer to undo it.
        if storm.adoption and not current_verdict(storm.incident):
            self.add_verdict(storm.incident.id, storm.adoption)
        del self._weather.storms[storm.incident.id]
        return replace(_described(storm), status="resolved", ended=member.ended)

    def _within_span(self, openings: int) -> bool:
        latest = self._weather.latest
        return len(latest) >= openings and latest[-1].time - latest[-openings].time <= self.span


def _described(storm: _Storm) -> Incident:
    sampled = min(storm.members, _SAMPLED)
    shared = [
        f"{'all' if count == sampled else f'{count / sampled:.0%}'} with {trait}"
        for trait, count in sorted(storm.traits.items(), key=lambda pair: (-pair[1], pair[0]))[:4]
        if count >= _SHARED * sampled
    ]
    summary = ", ".join([f"storm of {storm.members:,} incidents", *shared]) + f"; the worst is {storm.worst}"
    if storm.adopted:
        summary += f"; {storm.adopted:,} adopted{ADOPTED}"
    return replace(storm.incident, summary=printable(summary), anomalies=storm.members)
