"""The timeline of incidents: a lane for each watch and for the entities with most, cut into equal stretches of time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta, tzinfo
from operator import attrgetter
from typing import NamedTuple, get_args

import msgspec
import numpy as np

from streamdetect.config.destinations import Severity
from streamdetect.monitor import Headline
from streamdetect.text import local

MOST_CELLS, MOST_ENTITIES = 60, 15
_MOST_TICKS = 4  # of which a phone shows every other
_DAY = 86_400
_STEPS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY)
_SEVERITIES = get_args(Severity)  # the most severe first


class LaneCell(NamedTuple):
    place: int
    start: float
    end: float
    incidents: int  # that were firing at some time in it
    severity: str  # the highest of theirs
    label: str


class Lane(NamedTuple):
    watch: str | None
    entity: dict[str, str]
    incidents: int
    cells: list[LaneCell]


class Swimlanes(NamedTuple):
    width: int  # in cells
    ticks: list[tuple[int, str]]  # the cell at whose start each label stands
    watches: list[Lane]
    entities: list[Lane]
    all_entities: int


def swimlanes(headlines: Iterable[Headline], zone: tzinfo | None, extent: Sequence[float] = ()) -> Swimlanes | None:
    """Without a zone, times are positions. `extent` is the first and last time to show, by default the incidents'.

    Members are counted, and so a storm itself is not.
    """
    shown = [each for each in headlines if not each.is_storm]
    if not shown:
        return None
    times = extent or [time for each in shown for time in (each.opened, each.own_ended) if time < math.inf]
    first, last = min(times), max(times)
    least = max((last - first) / (MOST_CELLS - 1), 1)
    if zone:
        step = next((step for step in _STEPS if step >= least), _DAY * math.ceil(least / _DAY))
        offset = local(first, zone).utcoffset() or timedelta()
        first -= (first + offset.total_seconds()) % min(step, _DAY)
    else:
        step = next(each for power in range(20) for factor in (1, 2, 5) if (each := factor * 10**power) >= least)
        first -= first % step
    width = int((last - first) // step) + 1
    gap = math.ceil(width / _MOST_TICKS) if width < _MOST_TICKS**2 else width // _MOST_TICKS
    edges = [first + place * step for place in range(width + 1)]
    pattern = "%d %b %Y" if step >= _DAY else "%d %b %H:%M" if step >= 60 else "%H:%M:%S"
    middle = _DAY / 2 if step >= _DAY else 0  # so that a change of the clocks cannot name the day before
    labels = [local(edge + middle, zone).strftime(pattern) if zone else f"event {edge + 1:,.0f}" for edge in edges]

    def lane(watch: str | None, entity: dict[str, str], own: list[Headline]) -> Lane:
        opened, ended = (
            ((np.array(list(map(attrgetter(name), own))).clip(first, last) - first) // step).astype(np.intp)
            for name in ("opened", "own_ended")
        )
        ranks = np.array([_SEVERITIES.index(each.severity) for each in own])
        steps = np.zeros((len(_SEVERITIES), width + 1), np.int64)
        np.add.at(steps, (ranks, opened), 1)
        np.add.at(steps, (ranks, np.maximum(opened, ended) + 1), -1)
        counts = steps.cumsum(axis=1).T
        cells = [
            LaneCell(place, edges[place], edges[place + 1], int(each.sum()), _SEVERITIES[(each > 0).argmax()], label)
            for place, (each, label) in enumerate(zip(counts, labels, strict=True))
            if each.any()
        ]
        return Lane(watch, entity, len(own), cells)

    by_watch, by_entity = defaultdict(list), defaultdict(list)
    shown.sort(key=attrgetter("score"), reverse=True)  # which decides between entities that have equally many
    names = [msgspec.json.encode(each.entity, order="sorted") if each.entity else None for each in shown]
    counts = Counter(filter(None, names))
    most = dict(counts.most_common(MOST_ENTITIES))
    for each, name in zip(shown, names, strict=True):
        by_watch[each.watch].append(each)
        if name in most:
            by_entity[name].append(each)
    return Swimlanes(
        width,
        [(place, labels[place]) for place in range(0, width - gap + 1, gap)],
        [lane(watch, {}, own) for watch, own in sorted(by_watch.items())],
        [lane(None, by_entity[name][0].entity, by_entity[name]) for name in most],
        len(counts),
    )
