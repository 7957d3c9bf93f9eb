"""What a chart over time cannot show of an incident: the places nearby, the links of a ring, and the usual values."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import KM_PER_DEGREE, wrapped
from streamdetect.monitor.features.names import code_of
from streamdetect.monitor.incidents.incident import Area, Incident, moment, time_span
from streamdetect.monitor.recent import RecentObservations
from streamdetect.monitor.watch import Watch

MAP_RADII = 3.0  # how far from its centre a region's map reaches
_MOST_PLACES, _MOST_VALUES, _MOST_FIELDS = 400, 6, 3


class ValueCount(NamedTuple):
    value: str
    before: int
    during: int


class Commonest(msgspec.Struct, frozen=True):
    """A category's commonest values among so many events `before` an incident, and `during` its evidence's span."""

    field: str
    before: int
    during: int
    values: list[ValueCount]
    of_everyone: bool = False  # the entity itself had no earlier events


class Link(NamedTuple):
    source: str
    target: str
    events: int


class Surroundings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Of an incident's peak at `position`, from the events between `start` and `end`."""

    position: int = 0
    start: float = 0.0
    end: float = 0.0
    area: Area | None = None
    places: list[tuple[float, float]] = []  # latitudes and longitudes
    earlier_places: list[tuple[float, float]] = []  # in as long a time just before `start`
    one_in: int = 1  # how many events each place stands for
    links: list[Link] = []
    commonest: list[Commonest] = []


def surroundings(
    recent: RecentObservations, watch: Watch, entity: int, incident: Incident, known: Surroundings | None
) -> Surroundings | None:
    """What is `known` stands while the peak is the same, or if the events around a new one are no longer all kept."""
    evidence, fields, peak = incident.evidence, watch.config.categories, incident.peak
    area = evidence.place if evidence.place and evidence.place.radius_km else None
    if not (peak and recent.count and (area or fields)) or (known and known.position == peak.position):
        return known
    start = end = min(time_span(incident)[0], moment(peak.time, peak.position))
    if span := evidence.span:
        start, end = (each if isinstance(each, int) else moment(each, 0) for each in (span.start, span.end))
    oldest = recent.time[max(recent.count - recent.size, 0) % recent.size]
    if known and oldest > start:
        return known
    numbers = recent.find([entity])
    time = recent.time[numbers % recent.size].round(6)  # as an incident's times are
    before, during = numbers[time < start], numbers[(time >= start) & (time <= end) & bool(span)]
    start = max(start, float(oldest))
    if area:
        earlier = numbers[(time < start) & (time >= 2 * start - end)]
        now, then = (_near(recent.values[each % recent.size], area) for each in (during, earlier))
        one_in = max(math.ceil(max(len(now), len(then)) / _MOST_PLACES), 1)
        return Surroundings(peak.position, start, end, area, now[::one_in], then[::one_in], one_in)
    if watch.model.kind.separates and watch.model.kind.takes.categories == (2, 2):  # an event's two ends
        return Surroundings(peak.position, start, end, links=_links(recent.codes[during % recent.size], incident))
    if of_everyone := not len(before):
        before = recent.find(None)
        before = before[recent.time[before % recent.size].round(6) < start]
    driving = [each for each in evidence.fields if each.field in fields and each.is_driving]
    found = [
        commonest(recent, each.field, fields.index(each.field), before, during, str(each.observed or ""), of_everyone)
        for each in driving[:_MOST_FIELDS]
    ]
    return Surroundings(peak.position, start, end, commonest=found)


def commonest(
    recent: RecentObservations, field: str, column: int, before: Array, during: Array | None = None,
    observed: str = "", of_everyone: bool = False,
) -> Commonest:  # fmt: skip
    """The `observed` value is listed however rare it is."""
    parts = [before, before[:0] if during is None else during]
    codes = [recent.codes[numbers % recent.size, column] for numbers in parts]
    names = {}
    for numbers, own in zip(parts, codes, strict=True):
        distinct, counts = np.unique(own[own != 0], return_counts=True)
        for code in distinct[np.argsort(-counts, kind="stable")[:_MOST_VALUES]]:
            if name := recent.name(int(numbers[own == code][-1]), column):
                names[code] = name
    if observed and observed not in names.values():
        names[np.uint64(code_of(observed))] = observed
    values = [ValueCount(name, *(int(np.count_nonzero(own == code)) for own in codes)) for code, name in names.items()]
    before_count, during_count = (int(np.count_nonzero(own)) for own in codes)
    return Commonest(field, before_count, during_count, values, of_everyone)


def _near(places: Array, area: Area) -> list[tuple[float, float]]:
    north, east = places[:, 0] - area.latitude, wrapped(places[:, 1] - area.longitude)
    reach = MAP_RADII * area.radius_km / KM_PER_DEGREE
    is_near = (np.abs(north) <= reach) & (np.abs(east) * math.cos(math.radians(area.latitude)) <= 2 * reach)
    return list(map(tuple, places[is_near].tolist()))


def _links(ends: Array, incident: Incident) -> list[Link]:
    members = incident.evidence.members
    codes = np.array(list(map(code_of, members)), np.uint64)
    names = dict(zip(codes.tolist(), members, strict=True))
    counts = Counter(map(tuple, ends[np.isin(ends, codes).all(axis=1)].tolist()))
    return [Link(names[source], names[target], events) for (source, target), events in counts.most_common()]
