"""Where to draw a region's places, a trip and a ring, in an SVG of WIDTH by HEIGHT."""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.detectors.contract import KM_PER_DEGREE, km_between, wrapped
from streamdetect.monitor import Incident, Point, moment
from streamdetect.monitor.surroundings import MAP_RADII, Link, Surroundings
from streamdetect.monitor.traces import TIME, Trace
from streamdetect.text import readable
from streamdetect.web.wording import peak_of, point_at

WIDTH, HEIGHT = 420, 280
_RING_RADIUS, _LONGEST_LABEL = 104, 14
Spot = tuple[float, float]


class Map(NamedTuple):
    """An equirectangular projection, which is true to scale at its centre."""

    latitude: float
    longitude: float
    scale: float  # units for a degree of latitude

    @property
    def east_scale(self) -> float:
        return self.scale * max(math.cos(math.radians(self.latitude)), 0.01)

    def at(self, latitude: float, longitude: float) -> Spot:
        east, north = wrapped(longitude - self.longitude), latitude - self.latitude
        return _spot(complex(WIDTH / 2 + east * self.east_scale, HEIGHT / 2 - north * self.scale))

    def parallels(self) -> list[tuple[float, str]]:
        lines = _round_degrees(self.latitude, HEIGHT / 2 / self.scale)
        return [(self.at(each, 0)[1], _degrees(each, "SN")) for each in lines if abs(each) <= 90]

    def meridians(self) -> list[tuple[float, str]]:
        lines = _round_degrees(self.longitude, min(WIDTH / 2 / self.east_scale, 180))
        return [(self.at(0, each)[0], _degrees(wrapped(each), "WE")) for each in lines]


def _round_degrees(centre: float, reach: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(reach / 2))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= reach / 2.5)
    first, last = math.ceil((centre - 0.8 * reach) / step), math.floor((centre + 0.8 * reach) / step)
    return [each * step for each in range(first, last + 1)]


def _degrees(degrees: float, sides: str) -> str:
    return f"{abs(round(degrees, 6)):.9g}°{sides[int(degrees > 0)] if round(degrees, 6) else ''}"


class RegionMap(NamedTuple):
    map: Map
    radius: float
    radius_km: str
    inside: list[Spot]
    outside: list[Spot]
    earlier: list[Spot]
    one_in: int


def region_map(incident: Incident, trace: Trace | None) -> RegionMap | None:
    found = trace and trace.surroundings
    area = (found and found.area) or incident.evidence.place
    if not (area and area.radius_km):
        return None
    found, radius = found or Surroundings(), HEIGHT / 2 / MAP_RADII
    plan = Map(area.latitude, area.longitude, radius * KM_PER_DEGREE / area.radius_km)
    outside: list[Spot] = []
    inside: list[Spot] = []
    for place in found.places:
        is_inside = km_between(*place, area.latitude, area.longitude) <= area.radius_km
        (inside if is_inside else outside).append(plan.at(*place))
    earlier = [plan.at(*place) for place in found.earlier_places]
    return RegionMap(plan, radius, readable(area.radius_km, area.radius_km), inside, outside, earlier, found.one_in)


class Stop(NamedTuple):
    spot: Spot
    place: str
    point: Point


class Trip(NamedTuple):
    map: Map
    origin: Stop  # where the entity was last believed to be
    arrival: Stop
    km: float
    seconds: float
    earlier: list[Spot]


def trip(incident: Incident, trace: Trace | None) -> Trip | None:
    """A trip's evidence has the two ends: what was expected of its latitude and longitude, and what was observed."""
    evidence, peak = incident.evidence, peak_of(incident)
    there = [each.expected for each in evidence.fields if each.expected is not None]
    if not ((place := evidence.place) and not place.radius_km and evidence.span and len(there) == 2):
        return None
    here, east = (place.latitude, place.longitude), wrapped(place.longitude - there[1])
    plan = Map((here[0] + there[0]) / 2, wrapped(there[1] + east / 2), 1.0)
    extent = max(abs(here[0] - there[0]) / HEIGHT, abs(east) * plan.east_scale / WIDTH, 1e-6)
    plan = plan._replace(scale=0.56 / extent)
    start, end = (moment(str(each), 0) for each in (evidence.span.start, evidence.span.end))
    other = start if moment(peak.time, 0) > start else end  # an event may arrive after a later one
    earlier: list[Spot] = []
    if trace and len(trace.fields) == 2:
        places = np.column_stack([trace.columns(each.field)[0] for each in evidence.fields])
        places = places[(trace.table[:, TIME] < start) & np.isfinite(places).all(axis=1)]
        earlier = list(dict.fromkeys(plan.at(*each) for each in places.tolist()))
    origin = Stop(plan.at(*there), "{:.4f}, {:.4f}".format(*there), point_at(other, timed=True))
    arrival = Stop(plan.at(*here), "{:.4f}, {:.4f}".format(*here), peak)
    return Trip(plan, origin, arrival, km_between(*here, *there), end - start, earlier)


class Party(NamedTuple):
    name: str
    label: str
    spot: Spot
    label_spot: Spot
    anchor: str


class Arrow(NamedTuple):
    link: Link
    path: str
    width: float


class Ring(NamedTuple):
    parties: list[Party]
    arrows: list[Arrow]


def ring(trace: Trace | None) -> Ring | None:
    """The parties stand on a circle, each after one that links to it, so that a cycle is drawn as one."""
    if not (trace and trace.surroundings and (links := trace.surroundings.links)):
        return None
    left = list(dict.fromkeys(name for link in links for name in link[:2]))
    order = [left.pop(0)]
    while left:
        order.append(next((each.target for each in links if each.source == order[-1] and each.target in left), left[0]))
        left.remove(order[-1])
    parties, spots = [], {}
    for place, name in enumerate(order):
        outward = complex(0, -1) * np.exp(2j * math.pi * place / len(order))
        spots[name] = complex(WIDTH / 2, HEIGHT / 2) + _RING_RADIUS * outward
        label = name if len(name) <= _LONGEST_LABEL else f"{name[:6]}…{name[-7:]}"
        anchor = "middle" if abs(outward.real) < 0.1 else "start" if outward.real > 0 else "end"
        parties.append(Party(name, label, _spot(spots[name]), _spot(spots[name] + 15 * outward + 4j), anchor))
    arrows = []
    for link in links:
        start, end = spots[link.source], spots[link.target]
        if start != end:  # bent to one side, so that the two directions do not overlap
            bend = (start + end) / 2 - 0.12j * (end - start)
            start, end = (tip + 9 * (bend - tip) / abs(bend - tip) for tip in (start, end))
            path = "M{},{} Q{},{} {},{}".format(*_spot(start), *_spot(bend), *_spot(end))
            arrows.append(Arrow(link, path, round(0.8 + 1.6 * link.events / links[0].events, 1)))
    return Ring(parties, arrows)


def _spot(point: complex) -> Spot:
    return round(float(point.real), 1), round(float(point.imag), 1)
