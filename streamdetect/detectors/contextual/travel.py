"""Two events of one entity that are too far apart for the time between them."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    EARTH_RADIUS_KM,
    ENTITIES,
    LEARN,
    TRUST,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    Parameters,
    Place,
    happened,
    km_between,
)
from streamdetect.stateful import stored

# `barred_until`: after a trip was marked real, no new hop is counted before this time.
_SIGHTING = record(latitude="f8", longitude="f8", time="f8", barred_until="f8", known="?")
# Two places that an entity has hopped between, on how many days, and when the latest of those was counted.
_HOP = record(latitude="f4", longitude="f4", other_latitude="f4", other_longitude="f4", time="f8", days="u1")
_TRIP = record(latitude="f8", longitude="f8", time="f8", km="f8", hours="f8")  # from the sighting before
_HOPS = 2  # kept for each entity, so that a one-off does not evict a recurring one
_NEXT_DAY, _LAPSE = 20 * 3600.0, 30 * 86_400.0
_STEEPNESS = 100.0  # an impossible trip scores high even if it is only a tenth too fast
_POSSIBLE = 1.0  # the raw score of a trip that can only just be made


class TravelParameters(Parameters, frozen=True):
    speed: Annotated[float, msgspec.Meta(gt=0, le=100_000)] = 1000.0
    slack: Annotated[float, msgspec.Meta(gt=0, le=20_000)] = 100.0
    habit: Annotated[int, msgspec.Meta(ge=0, le=100)] = 3


class Travel(Detector):
    """Finds two events of one entity that are too far apart for the time between them.

    `fields` are latitude and longitude in degrees. A place that cannot have been reached is not believed, so the
    entity's next event at home is ordinary. Places off the map count as missing, and so does 0, 0, which is what a
    failed look-up gives. It misses a thief who waits long enough. The statistic is the speed needed, in km/h, after
    the slack.

    `speed` is the fastest anyone travels, in km/h. `slack` is how far apart, in km, two readings of one place can be.
    Once an entity has hopped between the same two places on `habit` days, as it does with a VPN, that hop is ordinary
    for it until a month passes without one. With 0, no hop ever is. Marking a trip real ends its habit, and the entity
    forms no other until a month passes without an impossible trip.
    """

    parameters = TravelParameters
    takes = Inputs(numbers=(2, 2), needs_time=True, needs_entity=True, own_peers=True)

    sightings: Array = stored("sightings", rows=ENTITIES)  # each entity's latest plausible place
    hops: Array = stored("hops", rows=ENTITIES)

    def __init__(self, layout: Layout, params: TravelParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers or layout.direction != "both":
            raise ValueError("it compares an entity with its own last place; remove `against` and `direction`")
        self.sightings, self.hops = np.zeros(0, _SIGHTING), np.zeros((0, _HOPS), _HOP)

    def confirm_anomaly(self, entity: int, values: list[list[float]] | None) -> None:
        if values is None:
            self.sightings["barred_until"][entity] = 0.0
            return
        self.sightings["barred_until"][entity] = self.sightings["time"][entity] + _LAPSE
        for hop in self.hops[entity]:
            ends = Place(hop["latitude"], hop["longitude"]), Place(hop["other_latitude"], hop["other_longitude"])
            near = (end.km_to(Place(*place)) <= self.params.slack for end in ends for place in values)
            if hop["days"] <= self.params.habit or any(near):
                hop["days"] = 0

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        trips, raw_score = np.zeros(observations.size, _TRIP), np.zeros(observations.size)
        _follow(
            observations.values, observations.time, observations.entity, observations.action,
            happened(self.layout, observations), self.params.speed, self.params.slack, self.params.habit,
            self.sightings, self.hops, trips, raw_score,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            latitude, longitude, before, km, hours = trips[row].tolist()
            here, now = observations.values[row], float(observations.time[row])
            if not km:
                return Explanation.without_ranges(2, np.ones(2), finding="did not move")
            there = np.array([latitude, longitude])
            reach = math.degrees(self.params.slack / EARTH_RADIUS_KM)
            return Explanation(
                there,
                there - reach,
                there + reach,
                np.ones(2),
                finding=f"seen {km:,.0f} km away from {latitude:.4f}, {longitude:.4f} within {_duration(hours)}",
                span=(min(before, now), max(before, now)),
                place=Place(*here.tolist()),
            )

        speed = np.maximum(trips["km"] - self.params.slack, 0.0) / np.maximum(trips["hours"], 1 / 3600)
        return Assessment(raw_score, speed, explain)


def _duration(hours: float) -> str:
    seconds = round(hours * 3600)
    return f"{seconds}s" if seconds < 120 else f"{seconds / 60:.0f}m" if hours < 2 else f"{hours:,.1f}h"


_km = kernel(km_between)


@kernel
def _find_hop(hops: Array, latitude: float, longitude: float, last: Any, now: float, slack: float) -> tuple[int, bool]:
    """The entity's hop between these two places, either way round; or else the one to replace, and False."""
    weakest, fewest, here, there = 0, math.inf, (latitude, longitude), (last.latitude, last.longitude)
    for place in range(len(hops)):
        hop = hops[place]
        days = hop.days if now < hop.time + _LAPSE else 0
        for one, other in ((here, there), (there, here)):
            apart = max(_km(hop.latitude, hop.longitude, *one), _km(hop.other_latitude, hop.other_longitude, *other))
            if days and apart <= slack:
                return place, True
        if days < fewest:
            weakest, fewest = place, days
    return weakest, False


@kernel
def _count_hop(hop: Any, known: bool, latitude: float, longitude: float, last: Any, now: float) -> None:
    if not known:
        hop.latitude, hop.longitude = latitude, longitude
        hop.other_latitude, hop.other_longitude, hop.time, hop.days = last.latitude, last.longitude, now, 1
    elif now >= hop.time + _NEXT_DAY:
        hop.time, hop.days = now, min(hop.days + 1, 255)


@kernel
def _follow(
    places: Array, time: Array, entity: Array, action: Array, happened: Array,
    speed: float, slack: float, habit: int, sightings: Array, hops: Array, trips: Array, raw_score: Array,
) -> None:  # fmt: skip
    for row in range(len(places)):
        latitude, longitude, last, trip = places[row, 0], places[row, 1], sightings[entity[row]], trips[row]
        if not (abs(latitude) <= 90 and -180 <= longitude <= 360 and (latitude or longitude)):
            continue
        if last.known:
            trip.km = _km(latitude, longitude, last.latitude, last.longitude)
            trip.latitude, trip.longitude, trip.time = last.latitude, last.longitude, last.time
            trip.hours = abs(time[row] - last.time) / 3600  # an event that arrives late is measured the same way
            needed = trip.km / (slack + speed * trip.hours)
            raw_score[row] = _POSSIBLE * min(needed, 1.0) + _STEEPNESS * math.log(max(needed, 1.0))
            if needed > 1 and habit:
                place, known = _find_hop(hops[entity[row]], latitude, longitude, last, time[row], slack)
                hop = hops[entity[row], place]
                if known and hop.days - (time[row] < hop.time + _NEXT_DAY) >= habit:  # today does not count
                    raw_score[row] = _POSSIBLE
                if action[row] == LEARN and not known and time[row] < last.barred_until:
                    last.barred_until = max(last.barred_until, last.time + _LAPSE)
                elif action[row] == LEARN:
                    _count_hop(hop, known, latitude, longitude, last, time[row])
        if happened[row] and (raw_score[row] <= _POSSIBLE or action[row] == TRUST):
            last.latitude, last.longitude, last.time, last.known = latitude, longitude, time[row], True
