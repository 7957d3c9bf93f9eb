"""A scan as one HTML file. Imported only when one is asked for.

Memory is bounded: each watch is downsampled to a few hundred points, and only its highest incidents are traced.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.arrays import Array
from streamdetect.backtest.incidents import IncidentLog
from streamdetect.backtest.result import ScanResult, unscored, warnings
from streamdetect.config import Config, format_duration
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor import Change, Incident, Monitor, moment
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.traces import Trace, Traces
from streamdetect.monitor.watch import Watch
from streamdetect.web import Chart, Points, Renderer, draw
from streamdetect.web.chart import is_unbroken, local, narrowed
from streamdetect.web.wording import is_count

BUCKETS = 320
_MOST_FIELDS = 4
_MOST_SPANS = 1000
_TIME, _RANK, _ANOMALOUS, _DETAILS = range(4)
_FLAGGED_FIRST = 1e9  # above any score

MOST_TRACED, LEAST_TRACED_PER_WATCH = 40, 3

MOST_LISTED = 200


class Downsampler:
    """Keeps the point of highest rank in each time bucket. With `firsts`, also its first, as a typical point."""

    def __init__(self, details: int, *, firsts: bool) -> None:
        self.table = np.zeros((0, _DETAILS + details))
        self._firsts = firsts

    def add(self, time: Array, rank: Array, anomalous: Array, details: Callable[[Array], Array]) -> None:
        """`details` gives the further columns of some rows. It is slow, so it is called only for those kept."""
        if not len(time):
            return
        old = self.table
        times, ranks = np.concatenate([old[:, _TIME], time]), np.concatenate([old[:, _RANK], rank])
        # The width only ever doubles, so each new bucket is a union of old ones and its peak has been kept.
        width = 2.0 ** np.ceil(np.log2(max(np.ptp(times), 1e-3) / BUCKETS))
        bucket = np.floor(times / width)
        bucket = (bucket - bucket.min()).astype(np.intp)
        kept = _highest(bucket, ranks)
        if self._firsts:
            kept = np.union1d(kept, _highest(bucket, -times))
        new = kept[kept >= len(old)] - len(old)
        rows = np.column_stack([time[new], rank[new], anomalous[new], details(new)])
        self.table = np.concatenate([old[kept[kept < len(old)]], rows])

    def points(self, first: int) -> Points:
        """In time order, with the three details from `first` on as the value and its range."""
        table = self.table[np.argsort(self.table[:, _TIME], kind="stable")]
        value, low, high = table[:, _DETAILS + first :][:, :3].T
        return Points(table[:, _TIME], value, low, high, table[:, _ANOMALOUS])


def _highest(bucket: Array, rank: Array) -> Array:
    best = np.full(bucket.max() + 1, -np.inf)
    np.maximum.at(best, bucket, rank)
    tied = np.flatnonzero(rank == best[bucket])
    return tied[np.unique(bucket[tied], return_index=True)[1]]


class Overview:
    """One watch's scores and values over a whole scan, for charts."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        watch.subscribe(self)
        # The values of many entities, each with a range of its own, would make no sense on one chart.
        is_one_series = not watch.config.by and len(watch.config.fields) <= _MOST_FIELDS
        self._fields = [measure.text for measure in watch.config.fields] if is_one_series else []
        self._scores, self._values = Downsampler(3, firsts=False), Downsampler(3 * len(self._fields), firsts=True)
        self._spans: list[tuple[float, float]] = []

    def observe(self, observed: Observed, scores: Scores, flagged: Array) -> None:
        observations, score, threshold = observed.observations, scores.score, self._watch.threshold
        anomalous = np.zeros(observations.size, np.bool_)
        anomalous[flagged] = True
        rank = np.nan_to_num(score) + _FLAGGED_FIRST * anomalous

        def keep(downsampler: Downsampler, rows: Array, details: Callable[[Array], Array]) -> None:
            downsampler.add(observations.time[rows], rank[rows], anomalous[rows], lambda new: details(rows[new]))

        def against_threshold(rows: Array) -> Array:
            return np.column_stack([score[rows], np.zeros(len(rows)), np.full(len(rows), threshold)])

        def against_range(rows: Array) -> Array:
            details = np.full((len(rows), 3 * len(self._fields)), np.nan)
            details[:, ::3] = observations.values[rows]
            for place in np.flatnonzero(~np.isnan(score[rows])):
                explanation = scores.explain(int(rows[place]))
                details[place, 1::3], details[place, 2::3] = explanation.low, explanation.high
            return details

        # An open window can pass the threshold without alerting, which would look like a missed incident.
        closed = np.ones(len(score), np.bool_) if observed.of_event is None else ~observed.of_event
        keep(self._scores, np.flatnonzero((closed | anomalous) & ~np.isnan(score)), against_threshold)
        if self._fields:
            keep(self._values, np.flatnonzero(closed), against_range)

    def forget(self, entities: Array) -> None:
        """An overview holds nothing per entity."""

    def shade(self, first: float, last: float) -> None:
        """Mark an incident's span of time."""
        self._spans.append((first, last))
        if len(self._spans) > _MOST_SPANS:
            self._spans = _merged(self._spans)

    def score_chart(self, zone: tzinfo | None, extent: Sequence[float]) -> Chart | None:
        return self._draw("score", self._scores.points(0), zone, extent)

    def field_charts(self, zone: tzinfo | None, extent: Sequence[float]) -> list[Chart]:
        charts = []
        for number, field in enumerate(self._fields):
            points = self._values.points(3 * number)
            if len(self._fields) > 1:  # of several fields, mark only those outside their range
                outside = (points.value < points.low) | (points.value > points.high)
                points = points._replace(anomalous=points.anomalous * outside)
            points = narrowed(points)
            charts.append(
                self._draw(field, points._replace(low=points.low.clip(0)) if is_count(field) else points, zone, extent)
            )
        return list(filter(None, charts))

    def _draw(self, title: str, points: Points, zone: tzinfo | None, extent: Sequence[float]) -> Chart | None:
        return draw(title, points, _merged(self._spans), zone, joined=is_unbroken(points.time), extent=extent)


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Merge the spans that are too close for a chart to show apart."""
    gap = 2 * np.ptp(spans) / BUCKETS if spans else 0
    merged: list[tuple[float, float]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + gap:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


class Recorder:
    """Collects what the report needs during a replay: each watch's overview, and its highest incidents' traces."""

    def __init__(self, monitor: Monitor) -> None:
        self._traces = Traces(monitor)
        self.overviews = {name: Overview(watch) for name, watch in monitor.watches.items()}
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
            opened = moment(incident.opened, incident.position)
            self.overviews[incident.watch].shade(opened, moment(incident.ended, opened))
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
        return not incident.parent and (
            len(highest) < self._most_per_watch or _order(incident) < _order(highest[-1][0])
        )


def _order(incident: Incident) -> tuple[float, int, str]:
    return -incident.score, incident.position, incident.id


def render(
    files: Sequence[str], config: Config, report: ScanResult, incidents: IncidentLog, recorder: Recorder
) -> bytes:
    zone = ZoneInfo(config.timezone)
    page = Renderer(config.timezone, __package__).render(
        "report.html",
        files=files,
        config=config,
        report=report,
        span=[local(moment, zone).isoformat() for moment in report.span or ()],
        gaps=[(seconds, local(start, zone).isoformat()) for seconds, start in report.longest_gaps],
        zone=zone if config.time else None,
        extent=report.span or (0, report.events),
        overviews=recorder.overviews,
        listed=incidents.highest_of_each_watch(MOST_LISTED),
        traces=recorder.traces(),
        unscored=unscored,
        warnings=warnings,
        duration=format_duration,
    )
    return page.encode(errors="replace")  # a file's name need not be Unicode
