"""The charts of one incident."""

from contextlib import suppress
from datetime import tzinfo

import numpy as np

from streamdetect.arrays import Array
from streamdetect.monitor import FieldEvidence, Incident, moment
from streamdetect.monitor.traces import ANOMALOUS, SCORE, TIME, Trace
from streamdetect.web.chart import Chart, Points, draw
from streamdetect.web.wording import is_count

_NEIGHBOURS = 8
_WORTH_A_CHART = 0.15  # a field's share of the score


def charts(incident: Incident, trace: Trace | None, zone: tzinfo) -> list[Chart]:
    """A chart for each number that drove the incident, or else of its score. With no trace, draw its examples."""
    evidence, opened = incident.evidence, moment(incident.opened, incident.position)
    driving = [each for each in evidence.fields if each.share >= _WORTH_A_CHART] or evidence.fields[:1]
    numbers = [each for each in driving if isinstance(each.observed, float)]
    series = {}
    if trace and trace.points:
        time, anomalous = trace.table[:, TIME], trace.table[:, ANOMALOUS]
        for field in (each for each in numbers if each.field in trace.fields):
            value, low, high = trace.columns(field.field)
            series[field.field] = _with_peak(narrowed(Points(time, value, low, high, anomalous)), field, opened)
        if not series or len(numbers) < len(driving):
            threshold = np.full(len(time), evidence.threshold)
            series["score"] = Points(time, trace.table[:, SCORE], 0 * threshold, threshold, anomalous)
    else:
        ranged = [field for field in numbers if field.low is not None]
        series = {field.field: _with_peak(_examples(incident, field), field, opened) for field in ranged}

    def chart(title: str, points: Points) -> Chart | None:
        last = moment(incident.ended, points.time[points.anomalous > 0].max(initial=opened))
        clock = zone if incident.opened else None
        return draw(title, points, [(opened, last)], clock, joined=is_unbroken(points.time))

    return [drawn for title, points in series.items() if (drawn := chart(title, points))]


def _examples(incident: Incident, field: FieldEvidence) -> Points:
    rows = []
    for example in incident.evidence.examples if incident.opened else ():
        if isinstance(value := example.get(field.field), float):
            with suppress(ValueError):  # an event may have a field of its own called `time`
                rows.append((moment(str(example.get("time")), 0), value, np.nan, np.nan, 1))
    return Points(*np.array(rows).reshape(-1, 5).T)


def _with_peak(points: Points, field: FieldEvidence, opened: float) -> Points:
    """Add the observation that the summary is about, with its range, even if its window is still open."""
    table = np.array(points).T
    peak = np.array([opened, field.observed, field.low, field.high, 1], np.float64)
    same = np.flatnonzero(np.isclose(points.value, peak[1], rtol=1e-11, atol=0) & (points.anomalous > 0))
    if len(same):
        table[same[0], 1:] = peak[1:]
    points = Points(*(table if len(same) else np.vstack([table, peak])).T)
    return points._replace(low=points.low.clip(min=0)) if is_count(field.field) else points


def narrowed(points: Points) -> Points:
    """Leave out the ranges that are much wider than their neighbours', so that the band does not zigzag.

    A method with several forecasts reports the range of the one that a point deviates from most. An ordinary point
    lies within all of them, so the narrow ranges are true of it too.
    """
    low, high = points.low, points.high
    known = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
    width = high[known] / 2 - low[known] / 2
    nearby = np.array(
        [width[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS + 1].min() for place in range(len(known))]
    )
    return points._replace(low=np.where(np.isin(np.arange(len(low)), known[width / 3 <= nearby]), low, np.nan))


def is_unbroken(time: Array) -> bool:
    """Whether points are regular enough for a line. Between a card's payments, one would invent values."""
    gaps = np.diff(np.sort(time))
    return len(gaps) > 8 and bool(gaps.max() <= max(2 * np.median(gaps), gaps.sum() / 30))
