"""Tells apart the collective anomalies, such as a fraud ring or a region on a map, that one entity has at once."""

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Explanation, Observations, Place, km_between
from streamdetect.monitor.incidents.incident import incident_id
from streamdetect.stateful import Stateful, stored

_MOST_PER_ENTITY = 1000  # further collectives share one incident
_MOST_MEMBERS = 1000
_COVERED_SHARE = 0.75  # of a collective's members


class Footprint(msgspec.Struct):
    """Who or where a collective is."""

    members: set[int]  # category codes
    place: Place | None

    @classmethod
    def of(cls, explanation: Explanation) -> "Footprint | None":
        return cls(set(explanation.members), explanation.place) if explanation.members or explanation.place else None

    def overlaps(self, other: "Footprint") -> bool:
        """Whether the two are close enough to be one incident."""
        if self.place and other.place:
            return self.place.km_to(other.place) <= 2 * (self.place.radius_km + other.place.radius_km)
        return 2 * len(self.members & other.members) >= max(1, min(len(self.members), len(other.members)))

    def covers(self, other: "Footprint") -> bool:
        """Whether a verdict on this one applies to the other.

        That is stricter than overlapping: marking a host's backup normal must not hide another client's flood on it.
        """
        if self.place and other.place:
            return self.place.km_to(other.place) <= self.place.radius_km >= other.place.radius_km / 4
        return len(self.members & other.members) >= _COVERED_SHARE * max(1, len(other.members))

    def holds(self, events: Observations) -> Array:
        """A mask of the events that are among its members, or in its place or on the fringe of that."""
        if place := self.place:
            km = km_between(events.values[:, 0], events.values[:, 1], place.latitude, place.longitude)
            return np.asarray(km <= 2 * place.radius_km)
        return np.asarray(np.isin(events.codes, np.fromiter(self.members, np.uint64)).all(axis=1))


class Collectives(Stateful):
    """Gives each collective a key, under which the tracker follows it as it follows an entity under its own."""

    # By entity key, then by the collective's key, the most recently seen last.
    footprints: dict[int, dict[int, Footprint]] = stored("footprints")

    def __init__(self) -> None:
        self.footprints = {}

    def key_of(self, entity: int, footprint: Footprint) -> int:
        """The key of a tracked collective that this one overlaps, or else a new key."""
        known = self.footprints.get(entity, {})
        for key in reversed(known):
            if known[key].overlaps(footprint):
                return key
        if len(known) >= _MOST_PER_ENTITY:
            return entity
        place = [round(number, 4) for number in footprint.place or ()]
        return int(incident_id(entity, sorted(footprint.members), place), 16)

    def extend(self, entity: int, key: int, footprint: Footprint) -> None:
        known = self.footprints.setdefault(entity, {})
        whole = known[key] = known.pop(key, footprint)
        if len(whole.members) < _MOST_MEMBERS:
            whole.members |= footprint.members
        # A region's first events understate its size, so it may grow. One over twice as wide is a different finding.
        old, new = whole.place, footprint.place
        if old and new and 0 < new.radius_km - old.radius_km <= old.radius_km:
            whole.place = new

    def whole(self, entity: int, key: int) -> Footprint | None:
        """Every member so far, and the widest place."""
        return self.footprints.get(entity, {}).get(key)

    def drop(self, entity: int, key: int) -> None:
        if self.footprints.get(entity, {}).pop(key, None) and not self.footprints[entity]:
            del self.footprints[entity]
