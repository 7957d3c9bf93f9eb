"""Tells apart the rings or patches that one entity has at the same time."""

import msgspec

from streamdetect.detectors.contract import Explanation, Place
from streamdetect.monitor.incidents.incident import incident_id
from streamdetect.stateful import State, Stateful

_MOST_APART = 1000  # for one entity; further collectives share one incident
_MOST_MEMBERS = 1000
_KNOWN = 0.75  # of its members, for a collective to count as one already judged


class Extent(msgspec.Struct, array_like=True):
    """Who or where a collective is."""

    members: set[int]
    place: Place | None

    @classmethod
    def of(cls, explanation: Explanation) -> "Extent | None":
        return cls(set(explanation.members), explanation.place) if explanation.members or explanation.place else None

    def touches(self, other: "Extent") -> bool:
        if self.place and other.place:
            return self.place.km_to(other.place) <= 2 * (self.place.radius_km + other.place.radius_km)
        return 2 * len(self.members & other.members) >= max(1, min(len(self.members), len(other.members)))

    def covers(self, other: "Extent") -> bool:
        """Stricter than touching: a stranger's flood on a host is not excused by its backup's."""
        if self.place and other.place:
            return self.place.km_to(other.place) <= self.place.radius_km >= other.place.radius_km / 4
        return len(self.members & other.members) >= _KNOWN * max(1, len(other.members))


class Collectives(Stateful):
    """Gives each a key under which it is tracked, as an entity is under its own."""

    def __init__(self) -> None:
        self._extents: dict[int, dict[int, Extent]] = {}  # by entity, then by key, the latest seen last

    def state(self) -> State:
        return {"extents": msgspec.msgpack.encode(self._extents)}

    def restore(self, state: State) -> None:
        self._extents = msgspec.msgpack.decode(state["extents"], type=dict[int, dict[int, Extent]])

    def key_of(self, entity: int, extent: Extent) -> int:
        """That of a tracked collective which this one touches, or else a new one."""
        known = self._extents.get(entity, {})
        for key in reversed(known):
            if known[key].touches(extent):
                return key
        place = [round(number, 4) for number in extent.place or ()]
        return int(incident_id(entity, sorted(extent.members), place), 16) if len(known) < _MOST_APART else entity

    def track(self, entity: int, key: int, extent: Extent) -> None:
        known = self._extents.setdefault(entity, {})
        whole = known[key] = known.pop(key, extent)
        if len(whole.members) < _MOST_MEMBERS:
            whole.members |= extent.members
        # A patch's first few events understate it. A far wider place is that of a neighbour under suspicion.
        if whole.place and extent.place and 0 < extent.place.radius_km - whole.place.radius_km <= whole.place.radius_km:
            whole.place = extent.place

    def whole(self, entity: int, key: int) -> Extent | None:
        """Every member so far, and the widest place."""
        return self._extents.get(entity, {}).get(key)

    def drop(self, entity: int, key: int) -> None:
        if self._extents.get(entity, {}).pop(key, None) and not self._extents[entity]:
            del self._extents[entity]
