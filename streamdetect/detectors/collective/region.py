"""A patch of ground with too many events: a spatial scan (after Kulldorff, 1997) over shifted grids."""

import math
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    KM_PER_DEGREE,
    LEARN,
    PEEK,
    Assessment,
    Explanation,
    Inputs,
    Layout,
    Observations,
    Place,
    km_between,
    wrapped,
    youth_of,
)
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import (
    Decay,
    add,
    among_peers,
    excess,
    roll,
    shrunk,
    table_of,
    tally,
    visit,
)
from streamdetect.detectors.shared.windowed import Slots, Timing, WindowedDetector, WindowedParameters, about
from streamdetect.stateful import ANY, stored

_SHIFTS = 3  # grids of each size, so that a patch a third as wide lies whole in a cell of one of them
_WIDER = 4.0  # each size is this many times the one before
_MOSTLY = 0.6  # a cell with this share of a wider one's evidence is reported in its place
# A cell that is abnormal at an event that must not be learned, as in a patch marked real, is held for this long. Its
# excess then keeps no other event from being learned, and the entity's raw scores, which it distorts, are not counted
# in the calibration.
_HELD_WINDOWS = 8
_CANDIDATE = record(slot="i8", code="u8", share="f8", evidence="f8", expected="f8", unexplained="f8")
_NOTE = record(
    raw_score="f8", held="?", count="f8", expected="f8", since="f8", past="f8", latitude="f8", longitude="f8",
    radius="f8",
)  # fmt: skip
# Cells are squares, and their counts fade. The events in the circle that is reported are counted from a log instead.
_LOGGED = record(time="f8", owner="i8", latitude="f4", longitude="f4")
_MOST_LOGGED = 65_536


class RegionParameters(WindowedParameters, frozen=True):
    smallest_km: Annotated[float, msgspec.Meta(ge=0.001, le=5000)] = 0.5
    sizes: Annotated[int, msgspec.Meta(ge=1, le=10)] = 6
    cells: Slots = 131_072


class Region(WindowedDetector):
    """Finds a patch of neighbouring locations with too many events, and says where it is.

    The fields are latitude and longitude, in degrees. Overlapping cells of several sizes are each compared with their
    usual share of the window's events, so it misses a surge that is everywhere at once. An entity is backed by its
    peers and by everyone. The statistic is the patch's events over those expected.

    There are `sizes` sizes of cell, the first `smallest_km` wide and each four times the one before. `cells` is how
    many are remembered. `tolerance` is by how much, as a fraction, a share may wander in the ordinary way.
    """

    parameters = RegionParameters
    takes = Inputs(numbers=(2, 2), needs_time=True, own_window=True)
    backed_by_peers = True

    cells: Array = stored("cells")
    totals: Array = stored("totals", rows=ENTITIES)
    log: Array = stored("log", rows=ANY)  # the latest events, and room for more
    logged: int = stored("logged")

    def __init__(self, layout: Layout, params: RegionParameters) -> None:
        super().__init__(layout, params)
        # Where a cell's events in the window lie: their centre in degrees, and their mean squared km from it.
        # `kept` is the share that it keeps while its events are not learned, or else 0.
        self.cells = table_of(params.cells, held_until="i8", kept="f8", latitude="f4", longitude="f4", variance="f8")
        self.totals = np.zeros(0, tally(held_until="i8"))
        self.log, self.logged = np.zeros(0, _LOGGED), 0
        self._widths = np.repeat(params.smallest_km * _WIDER ** np.arange(params.sizes), _SHIFTS)

    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment:
        notes, candidates = np.zeros(observations.size, _NOTE), np.zeros(len(self._widths), _CANDIDATE)
        _score_and_learn(
            observations, timing, guard, self.decay, self._widths, self.cells, self.totals, shared, candidates, notes
        )
        ratio = notes["count"] / np.maximum(notes["expected"], 1e-9)
        log = self._log(observations, timing.owner)

        def explain(row: int) -> Explanation:
            _, _, count, expected, since, _, latitude, longitude, radius = notes[row].item()
            said = self.explanation("", since, timing.now[row])
            radius = round(radius, max(0, 1 - math.floor(math.log10(radius or 1))))  # as a summary gives it
            place = Place(latitude, longitude, max(radius, self.params.smallest_km / 4))
            events = log[: len(log) - len(notes) + row + 1][-_MOST_LOGGED:]
            return said._replace(finding=partial(_finding, events, place, said.span, count, expected), place=place)

        youth = youth_of(notes["past"] / 16) if self.layout.per_entity else None
        return Assessment(notes["raw_score"].copy(), ratio, explain, youth, uncounted=notes["held"])

    def _log(self, observations: Observations, owner: Array) -> Array:
        """The log up to these events. Rows are never written over, since explanations read them later."""
        if self.logged + observations.size > len(self.log):
            kept = self.log[: self.logged][-_MOST_LOGGED:]
            self.log, self.logged = grown(kept, 2 * len(kept) + observations.size), len(kept)
        new = self.log[self.logged :][: observations.size]
        new["time"], new["owner"] = observations.time, owner
        new["latitude"], new["longitude"] = observations.values.clip(-1000, 1000).T
        self.logged += observations.size
        return self.log[: self.logged]


def _finding(events: Array, place: Place, span: Any, count: float, expected: float) -> str:
    """`events` end with the one explained. If they do not reach back far enough, the cell's counts stand."""
    if held := events["time"][0] <= span[0] and _count_within(events, *place, *span):
        count, expected = held, expected * held / max(count, 1.0)
    return (
        f"{'' if held else 'about '}{count:,.0f} events close together in {{0}} and {{1}} (usually {about(expected)})"
    )


_km, _wrapped = kernel(km_between), kernel(wrapped)


@kernel
def _count_within(events: Array, latitude: float, longitude: float, radius: float, first: float, last: float) -> int:
    count, owner = 0, events[-1].owner
    for each in events:
        if (
            abs(each.latitude - latitude) * KM_PER_DEGREE <= radius
            and each.owner == owner
            and first <= each.time <= last
        ):
            count += _km(each.latitude, each.longitude, latitude, longitude) <= radius
    return count


@kernel
def _cell_of(latitude: float, longitude: float, width: float, grid: int) -> np.uint64:
    """Each band of latitude is cut into a whole number of cells, which keeps them square and closes the circle."""
    shift, height = grid % _SHIFTS / _SHIFTS, width / KM_PER_DEGREE
    band = math.floor((latitude + 90) / height + shift)
    around = max(int(360 / height * math.cos(math.radians(min(abs((band + 0.5 - shift) * height - 90), 90.0)))), 1)
    along = int((longitude + 180) / 360 * around + shift)
    return key_of(grid + 1, np.uint64(band << 32 | (along if along < around else 0)))


@kernel
def _add_event(cell: Any, latitude: float, longitude: float, km_east: float, now: float) -> None:
    add(cell, now)
    weight = 1 / cell.count
    north, east = latitude - cell.latitude, _wrapped(longitude - cell.longitude)
    if cell.count < 1.5:
        cell.latitude, cell.longitude, cell.variance = latitude, longitude, 0.0
    else:
        cell.latitude, cell.longitude = cell.latitude + weight * north, _wrapped(cell.longitude + weight * east)
        cell.variance = (1 - weight) * (cell.variance + weight * ((north * KM_PER_DEGREE) ** 2 + (east * km_east) ** 2))


@kernel
def _score_and_learn(
    events: Observations, timing: Timing, guard: float, decay: Decay,
    widths: Array, cells: Array, totals: Array, shared: Array, candidates: Array, notes: Array,
) -> None:  # fmt: skip
    for row in range(len(notes)):
        latitude, longitude = events.values[row, 0], events.values[row, 1]
        if not (abs(latitude) <= 90 and abs(longitude) <= 360):
            continue
        longitude, km_east = _wrapped(longitude), KM_PER_DEGREE * math.cos(math.radians(latitude))
        total, peers, step, note = totals[events.entity[row]], events.peers[row], int(timing.clock[row]), notes[row]
        limit = guard**2 / 2 if events.action[row] <= LEARN and step >= decay.steps else math.inf
        roll(total, step, decay)
        add(total, timing.now[row])
        most, unexplained, grids, paused = 0.0, 0.0, 0, events.action[row] == PEEK
        for grid, candidate in enumerate(candidates):
            candidate.code = _cell_of(latitude, longitude, widths[grid], grid)
            candidate.slot, new = visit(cells, key_of(timing.owner[row], candidate.code), step, decay)
            cell = cells[candidate.slot]
            if new:
                cell.held_until, cell.kept = 0, 0.0
            cell.usual = max(cell.usual, cell.kept * total.usual)
            usual, past = shrunk(
                cell.usual, total.usual, among_peers(shared, peers, grid, candidate.code, step, decay, False)
            )
            candidate.share, candidate.evidence = usual / max(past, 1.0), 0.0
            # Events that a small cell explains are not counted in wider ones, whose other parts would seem abnormal.
            if grid == grids and (grid % _SHIFTS or most < 2 * limit):
                _add_event(cell, latitude, longitude, km_east, timing.now[row])
                candidate.evidence, candidate.expected = excess(cell.count, total.count, usual, past, decay)
                most, grids = max(most, candidate.evidence), grids + 1
            if paused and candidate.evidence > limit:
                cell.held_until = total.held_until = step + _HELD_WINDOWS * decay.steps
            candidate.unexplained = 0.0 if step < cell.held_until else candidate.evidence
            unexplained = max(unexplained, candidate.unexplained)
        note.held = step < total.held_until

        best = 0
        for grid in range(grids):
            if widths[grid] > widths[best] and candidates[best].evidence >= _MOSTLY * most:
                break
            if candidates[grid].evidence > candidates[best].evidence:
                best = grid
        cell = cells[candidates[best].slot]
        note.raw_score, note.past = math.sqrt(2 * most), total.usual
        note.count, note.expected, note.since = cell.count, candidates[best].expected, cell.since
        note.latitude, note.longitude = cell.latitude, cell.longitude
        note.radius = 2 * math.sqrt(cell.variance)

        learn = not paused and unexplained <= limit
        total.fresh += learn
        for grid, candidate in enumerate(candidates):
            cell = cells[candidate.slot]
            if paused or candidate.unexplained > limit:
                # The cell keeps its usual share. Learning nothing would shrink that, and leave it abnormal for ever.
                cell.fresh = candidate.share * total.fresh
                cell.kept = cell.kept or cell.usual / max(total.usual, 1.0)
            elif learn:
                cell.fresh, cell.kept = cell.fresh + 1, 0.0
                among_peers(shared, peers, grid, candidate.code, step, decay, True)
