"""Observed against expected over time: which points a chart has. `charts.js` draws them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.monitor import FieldEvidence, Incident, moment, time_span
from streamdetect.monitor.traces import ANOMALOUS, SCORE, TIME, Trace
from streamdetect.web.wording import is_count, rounded, rule_limit

Interval = tuple[float, float]

_LARGEST = 1e300  # so that no difference overflows
_LOG_SCALE_RATIO = 40  # times the usual level, from which a plain scale would flatten all that is usual into a line
_POINTS_AROUND = 60  # on either side of an incident, in the first view
_BURST = 4  # anomalies


class Points(NamedTuple):
    """Columns of one length. NaN is unknown."""

    time: Array
    value: Array
    low: Array
    high: Array
    anomalous: Array


class Chart(msgspec.Struct):
    """Times are epoch seconds. Without a `zone` they are events' numbers, which count from 1."""

    title: str
    zone: str | None
    time: list[float]
    value: list[float]
    low: list[float | None]
    high: list[float | None]
    anomalous: list[int]  # which of the points
    spans: list[Interval]  # of incidents
    extent: Interval
    view: Interval  # what it shows until someone zooms
    band: str
    is_log: bool
    joined: bool
    thinned: bool
    labelled: list[Interval] = []
    now: float | None = None
    limit: float | None = None  # a rule's, at the incident's peak
    is_sample: bool = False  # it has only some of the anomalies, and no other points


def draw(
    title: str, points: Points, spans: Sequence[Interval], zone: str | None, *, extent: Sequence[float] = (),
    thinned: bool = False, labelled: Sequence[Interval] = (), now: float | None = None, centred: bool = False,
) -> Chart | None:  # fmt: skip
    """None if there is nothing to draw. Charts with the same `extent` line up. `centred` looks at the first span."""
    shown = np.flatnonzero(np.isfinite(points.value))
    if not len(shown):
        return None
    order = shown[np.argsort(points.time[shown], kind="stable")]
    time, value, low, high, anomalous = (column[order] for column in points)
    known = np.isfinite(low) & np.isfinite(high)
    value, low, high = (column.clip(-_LARGEST, _LARGEST) for column in (value, low[known], high[known]))
    usual = float(np.median(np.abs(high if known.any() else value)))
    width = float(np.median(np.abs(high - low))) if known.any() else 0.0
    resolution = (width or float(np.ptp(value)) or usual or 1.0) / 100
    ends = np.full((2, len(time)), None)
    decimals = max(0, -math.floor(math.log10(max(resolution, 1e-300))))
    ends[:, known] = [[round(each, decimals) for each in end.tolist()] for end in (low, high)]
    if is_count(title):
        ends[:, known] = low.clip(0).round(), high.round()

    def placed(times: Array | Sequence[float] | Sequence[Interval]) -> Array:
        return np.asarray(times, np.float64).round(3) + (zone is None)

    everything = np.concatenate([time, np.ravel(spans), extent, [] if now is None else [now]])
    whole, gaps = (everything.min(), everything.max()), np.diff(time)
    # Between a card's payments, a line would invent values.
    ordinary = gaps[anomalous[1:] == 0]
    joined = len(ordinary) > 8 and bool(np.quantile(gaps, 0.99) <= max(2 * np.median(ordinary), gaps.sum() / 100))
    view = _centred(spans[0], time, whole, is_burst=not joined and anomalous.sum() >= _BURST) if centred else whole
    return Chart(
        title=title,
        zone=zone,
        time=[int(each) if each.is_integer() else each for each in placed(time).tolist()],
        value=[rounded(each, resolution) for each in value.tolist()],
        low=ends[0].tolist(),
        high=ends[1].tolist(),
        anomalous=np.flatnonzero(anomalous).tolist(),
        spans=placed(spans).tolist(),
        extent=placed(whole).tolist(),
        view=placed(view).tolist(),
        band="" if not known.any() else "under the threshold" if title == "score" else "usual range",
        is_log=bool(value.min() > 1 / _LARGEST and value.max() > _LOG_SCALE_RATIO * usual > 0),
        joined=joined,
        thinned=thinned,
        labelled=placed(labelled).tolist(),
        now=None if now is None else placed([now]).item(),
    )


def _centred(span: Interval, time: Array, whole: Interval, *, is_burst: bool) -> Interval:
    """As much after the incident as before it, where there is any. A burst must not shrink to a sliver."""
    first, last = span
    margin = first - time[time < first][-_POINTS_AROUND:].min(initial=first)
    if is_burst and last > first:
        margin = min(margin, 4 * (last - first))
    margin = max(margin, last - first) or math.inf
    return max(first - margin, whole[0]), min(last + margin, whole[1])


def against_threshold(time: Array, score: Array, threshold: Array | float, anomalous: Array) -> Points:
    return Points(time, score.round(2), np.zeros(len(time)), np.broadcast_to(threshold, len(time)), anomalous)


def only_where_outside(points: Points) -> Points:
    """Of an anomaly in several fields, mark only the fields that left their ranges."""
    return points._replace(anomalous=points.anomalous * ~((points.value >= points.low) & (points.value <= points.high)))


def incident_charts(incident: Incident, trace: Trace | None, zone: str) -> list[Chart]:
    """A chart for each number that drove the incident, or else of its score. With no trace, draw its examples."""
    evidence, (opened, last) = incident.evidence, time_span(incident)
    driving = [each for each in evidence.fields if each.is_driving] or evidence.fields[:1]
    numbers = [each for each in driving if isinstance(each.observed, float)]
    peak = moment(incident.peak.time, incident.peak.position) if incident.peak else opened
    limits = {each.field: rule_limit(each) for each in numbers if evidence.method == "rule"}
    if trace and trace.points:
        time, anomalous = trace.table[:, TIME], trace.table[:, ANOMALOUS]
        series = {
            each.field: _with_peak(_points(trace, each.field), each, peak)
            for each in numbers
            if each.field in trace.fields
        }
        if not series or (len(numbers) < len(driving) and not limits):
            series["score"] = against_threshold(time, trace.table[:, SCORE], evidence.threshold, anomalous)
        if incident.members and (first := incident.members.first):  # the others' anomalies are not on this chart
            last = moment(first.ended, max(peak, time[anomalous > 0].max(initial=opened)))
    else:
        series = {each.field: _with_peak(_examples(incident, each), each, peak) for each in numbers}
        if incident.members:  # a storm opens only once it has had many
            opened = min([opened, *(points.time.min() for points in series.values())])
    clock, thinned = zone if incident.opened else None, bool(trace and trace.thinned)
    now = trace.until if trace and incident.status == "firing" else None
    return [
        replace(chart, limit=limits.get(title), is_sample=not (trace and trace.points))
        for title, points in series.items()
        if (chart := draw(title, points, [(opened, last)], clock, thinned=thinned, now=now, centred=True))
    ]


def entity_charts(trace: Trace, incidents: Iterable[Incident], zone: str | None) -> list[Chart]:
    """A chart for each of its numbers, or else of its score, with the incidents of that time shaded."""
    time, table = trace.table[:, TIME], trace.table
    spans = [span for span in map(time_span, incidents) if span[1] >= time.min(initial=math.inf)]
    series = {field: _points(trace, field) for field in trace.fields}
    series = series or {"score": against_threshold(time, table[:, SCORE], math.nan, table[:, ANOMALOUS])}
    drawn = (draw(name, each, spans, zone, thinned=trace.thinned, now=trace.until) for name, each in series.items())
    return list(filter(None, drawn))


def _points(trace: Trace, field: str) -> Points:
    value, low, high = trace.columns(field)
    return Points(trace.table[:, TIME], value, low, high, trace.table[:, ANOMALOUS])


def _examples(incident: Incident, field: FieldEvidence) -> Points:
    known: dict[tuple[float, float], None] = {}
    for example in incident.evidence.examples if incident.opened else ():
        if isinstance(value := example.get(field.field), float):
            with suppress(ValueError):  # an event may have a field of its own called `time`
                known[moment(str(example.get("time")), 0), rounded(value, 0)] = None
    if (last := incident.last) and not incident.members and isinstance(value := last.values.get(field.field), float):
        known[moment(last.time, last.position), rounded(value, 0)] = None
    return Points(*np.array([(*each, np.nan, np.nan, 1) for each in known]).reshape(-1, 5).T)


def _with_peak(points: Points, field: FieldEvidence, time: float) -> Points:
    """Add the observation that the summary is about, with its range, even if its window is still open."""
    peak = np.array([time, field.observed, field.low, field.high, 1], np.float64)
    same = np.isclose(points.value, peak[1], rtol=1e-11, atol=0) & np.isclose(points.time, time, rtol=0, atol=1e-5)
    return Points(*np.vstack([np.array(points).T[~same], peak]).T)
