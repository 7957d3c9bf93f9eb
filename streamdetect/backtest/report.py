"""A scan as one HTML file. Imported only when one is asked for.

Memory is bounded: each watch is thinned to some thousands of points, and only its highest incidents are traced.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.arrays import Array
from streamdetect.backtest.incidents import IncidentLog
from streamdetect.backtest.result import ScanResult, no_incidents, unscored
from streamdetect.config import Config, format_duration
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor import Change, Headline, Incident, Monitor, time_span
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.subscribers import values_and_ranges
from streamdetect.monitor.traces import Trace, Traces, highest_of_buckets
from streamdetect.monitor.watch import Subscriber, Watch
from streamdetect.web import Chart, Points, Renderer, draw
from streamdetect.web.chart import Interval, against_threshold, only_where_outside
from streamdetect.web.swimlanes import Lane, LaneCell, swimlanes

MOST_VALUES, MOST_SCORES = 40_000, 3000  # points: in all the charts of fields together, and in one of scores
_MOST_FIELDS = 4
_MOST_SPANS = 2000
_FLAGGED_FIRST = 1e9  # above any score

MOST_TRACED, LEAST_TRACED_PER_WATCH = 100, 5
MOST_DETAILED, MOST_LISTED = 500, 25_000


class Downsampler:
    """Keeps every point until there are more than `most`, and then the highest by each rank in each bucket of time."""

    def __init__(self, most: int, ranks: int) -> None:
        self._most, self._ranks = most, ranks
        self._parts = [np.zeros((0, len(Points._fields) + ranks))]  # a row is a point and its ranks
        self._count, self._first, self._last = 0, np.inf, -np.inf

    @property
    def thinned(self) -> bool:
        return self._count > self._most

    def add(self, time: Array, ranks: list[Array], points_at: Callable[[Array], Points]) -> None:
        """`points_at` may be slow, so it is called only for those of the new points that are kept."""
        if len(time):
            self._count += len(time)
            self._first, self._last = min(self._first, time.min()), max(self._last, time.max())
            kept = self._kept(time, ranks)
            self._parts.append(np.column_stack([*points_at(kept), *(rank[kept] for rank in ranks)]))
            if len(self._parts) > 32:
                self.points()

    def points(self) -> Points:
        table, columns = np.concatenate(self._parts), len(Points._fields)
        self._parts = [table[self._kept(table[:, 0], list(table.T[columns:]))]]
        return Points(*self._parts[0].T[:columns])

    def _kept(self, time: Array, ranks: list[Array]) -> Array:
        if not self.thinned:
            return np.arange(len(time))
        # The width only ever doubles, so each new bucket is a union of old ones and its extremes have been kept.
        width = 2.0 ** np.ceil(np.log2(max(self._last - self._first, 1e-3) * self._ranks / self._most))
        return highest_of_buckets(time, width, ranks)


class Overview(Subscriber):
    """One watch's scores and values over a whole scan, for charts."""

    def __init__(self, watch: Watch, most_values: int) -> None:
        super().__init__(watch)
        self._scores = Downsampler(MOST_SCORES, 1)
        self._values = {field: Downsampler(most_values, 4) for field in _charted_fields(watch)}
        self._spans: list[Interval] = []

    def observe(self, observed: Observed, scores: Scores, flagged: Array) -> None:
        observations, score, time = observed.observations, scores.score, observed.observations.time
        anomalous = np.zeros(observations.size, np.bool_)
        anomalous[flagged] = True
        rank = score + _FLAGGED_FIRST * anomalous

        def scores_at(rows: Array, kept: Array) -> Points:
            rows = rows[kept]
            return against_threshold(time[rows], score[rows], self._watch.threshold, anomalous[rows])

        def values_at(rows: Array, column: int, kept: Array) -> Points:
            value, _, low, high = values_and_ranges(observed, scores, rows[kept])[:, column].T
            return Points(time[rows[kept]], value, low, high, anomalous[rows[kept]])

        # An open window can pass the threshold without alerting, which would look like a missed incident.
        closed = np.ones(len(score), np.bool_) if observed.of_event is None else ~observed.of_event
        rows = np.flatnonzero((closed | anomalous) & ~np.isnan(score))
        self._scores.add(time[rows], [rank[rows]], partial(scores_at, rows))
        for column, downsampler in enumerate(self._values.values()):
            rows = np.flatnonzero(closed & ~np.isnan(observations.values[:, column]))
            value = observations.values[rows, column]
            downsampler.add(time[rows], [rank[rows], value, -value, -time[rows]], partial(values_at, rows, column))

    def shade(self, span: Interval) -> None:
        self._spans.append(span)
        if len(self._spans) > 2 * _MOST_SPANS:
            self._spans = _merged(self._spans)

    def charts(self, zone: str | None, extent: Sequence[float], labelled: list[Interval]) -> list[Chart]:
        charts, spans, labelled = [], _merged(self._spans), _merged(labelled)
        for title, kept in (*self._values.items(), ("score", self._scores)):
            points = kept.points()
            if len(self._values) > 1 and kept is not self._scores:
                points = only_where_outside(points)
            if chart := draw(title, points, spans, zone, extent=extent, thinned=kept.thinned, labelled=labelled):
                chart.joined &= not self._watch.config.by  # a line would lead from one entity to another
                charts.append(chart)
        return charts


def _charted_fields(watch: Watch) -> list[str]:
    """The values of many entities, each with a range of its own, would make no sense on one chart. Nor would places."""
    is_one_series = not (watch.config.by or watch.model.kind.separates) and len(watch.config.fields) <= _MOST_FIELDS
    return [measure.text for measure in watch.config.fields] if is_one_series else []


def _merged(spans: list[Interval]) -> list[Interval]:
    """If there are too many for a chart, merge those that are closest."""
    gap = np.ptp(spans) / _MOST_SPANS if len(spans) > _MOST_SPANS else 0
    merged: list[Interval] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + gap:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


class Recorder:
    """Collects what the report needs during a replay: each watch's overview, and its highest incidents' traces."""

    def __init__(self, monitor: Monitor) -> None:
        self._traces = Traces(monitor, thorough=True)
        most_values = MOST_VALUES // (sum(len(_charted_fields(watch)) for watch in monitor.watches.values()) or 1)
        self.overviews = {name: Overview(watch, most_values) for name, watch in monitor.watches.items()}
        self._most_per_watch = max(LEAST_TRACED_PER_WATCH, MOST_TRACED // len(monitor.watches))
        self._highest: dict[str, list[tuple[Incident, Trace | None]]] = {name: [] for name in monitor.watches}
        self._followed: set[str] = set()

    def note(self, changes: list[Change]) -> None:
        """Tracing is slow, so an incident is followed only once it could be among the highest."""
        latest = {change.incident.id: change for change in changes}
        room = dict.fromkeys(self._highest, self._most_per_watch)
        for change in sorted(latest.values(), key=lambda change: _order(change.incident)):
            if room[change.incident.watch] and self._could_be_kept(change.incident):
                room[change.incident.watch] -= 1
                self._followed.add(change.incident.id)
        self._traces.note(change for change in latest.values() if change.incident.id in self._followed)
        self.keep(change.incident for change in latest.values() if change.kind == "resolved")

    def keep(self, incidents: Iterable[Incident]) -> None:
        """Take incidents in their final state."""
        for incident in incidents:
            headline = Headline.of(incident)
            if not headline.is_storm:
                self.overviews[incident.watch].shade((headline.opened, min(headline.own_ended, time_span(incident)[1])))
            self._followed.discard(incident.id)
            if self._could_be_kept(incident):
                highest = self._highest[incident.watch]
                highest.append((incident, self._traces.of(incident)))
                highest.sort(key=lambda pair: _order(pair[0]))
                del highest[self._most_per_watch :]

    def traces(self) -> dict[str, Trace | None]:
        return {incident.id: trace for highest in self._highest.values() for incident, trace in highest}

    def _could_be_kept(self, incident: Incident) -> bool:
        highest = self._highest[incident.watch]
        return len(highest) < self._most_per_watch or _order(incident) < _order(highest[-1][0])


def _order(incident: Incident) -> tuple[bool, float, int, str]:
    """A storm's many members come last, or they would crowd out all else."""
    return bool(incident.storm), -incident.score, incident.position, incident.id


class Finding(NamedTuple):
    """The pages of one entity, or of a watch that has no entities, the highest first."""

    entity: dict[str, str]
    pages: list[Incident]
    incidents: int  # with their members


def _findings(pages: list[Incident]) -> list[Finding]:
    by_entity = defaultdict(list)
    for page in sorted(pages, key=_order):
        by_entity[frozenset(page.entity.items()) or page.watch].append(page)
    return [
        Finding(own[0].entity, own, sum(each.members.count if each.members else 1 for each in own))
        for own in by_entity.values()
    ]


def _link(by_entity: dict[object, list[Headline]], lane: Lane, cell: LaneCell | None = None) -> str | None:
    """To an entity's highest incident, or to its highest in one stretch of the timeline."""
    own = by_entity.get(frozenset(lane.entity.items()), []) if lane.entity else []
    own = [each for each in own if not cell or (each.opened < cell.end and each.own_ended >= cell.start)]
    return f"#{max(own, key=lambda each: each.score).id}" if own else None


def render(
    files: Sequence[str], config: Config, report: ScanResult, incidents: IncidentLog, recorder: Recorder
) -> bytes:
    """Reports get shared, so files are named without their folders."""
    listed, traces = incidents.highest_of_each_watch(MOST_LISTED), recorder.traces()
    headlines, by_parent = list(map(Headline.of, listed)), defaultdict(list)
    by_entity: dict[object, list[Headline]] = defaultdict(list)
    for each, headline in zip(listed, headlines, strict=True):
        by_parent[each.parent].append(each)
        by_entity[frozenset(each.entity.items())].append(headline)
    zone, extent = config.timezone if config.time else None, report.span or (0, max(report.events - 1, 0))
    accuracy = report.evaluation.by_incident if report.evaluation else {}
    page = Renderer(config.timezone, __package__).render(
        "report.html",
        files=[Path(file).name for file in files],
        name_of=lambda file: Path(file).name,
        config=config,
        report=report,
        findings=_findings(by_parent[None]),
        members=by_parent,
        listed=len(listed),
        detailed={each.id for each in listed[:MOST_DETAILED]} | traces.keys(),
        traces=traces,
        lanes=swimlanes(headlines, ZoneInfo(zone) if zone else None, extent),
        link=partial(_link, by_entity),
        overviews={
            name: overview.charts(zone, extent, accuracy[name].episodes.tolist() if accuracy else [])
            for name, overview in recorder.overviews.items()
        },
        no_incidents=no_incidents,
        unscored=unscored,
        warnings=[*report.watch_warnings(), *report.warnings()],
        duration=format_duration,
    )
    return page.encode(errors="replace")  # a file's name need not be Unicode
