"""Observed against expected over time, laid out in percent so that it fits any width and its text stays legible."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.monitor import FieldEvidence, Incident, moment
from streamdetect.monitor.traces import ANOMALOUS, SCORE, TIME, Trace
from streamdetect.web.wording import is_count, number

_NEIGHBOURS = 8
_WORTH_A_CHART = 0.15  # a field's share of the score
_LARGEST = 1e300  # so that no difference overflows
_LOG_SCALE_RATIO = 40  # times the usual level, from which a plain scale would flatten all that is usual into a line
_STEPS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_MOST_TIMES = 4  # as many as a phone has room for
_EPOCH = datetime.fromtimestamp(0, UTC)


class AxisTick(NamedTuple):
    at: float
    label: str


class Points(NamedTuple):
    """Columns of one length, a few hundred at most. NaN is unknown."""

    time: Array
    value: Array
    low: Array
    high: Array
    anomalous: Array


class Dot(NamedTuple):
    x: float
    y: float
    anomalous: bool
    label: str


class Chart(NamedTuple):
    title: str
    is_log: bool
    times: list[AxisTick]
    values: list[AxisTick]
    dots: list[Dot]
    line: str  # this and the bands are SVG's lists of points
    band: str
    assumed: list[str]  # the band carried on to the edges, where it is not known
    spans: list[tuple[float, float]]  # each incident's left edge and width


# Which points an incident's charts show.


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


# Laying them out.


def draw(
    title: str,
    points: Points,
    spans: list[tuple[float, float]],
    zone: tzinfo | None,
    *,
    joined: bool,
    extent: Sequence[float] = (),
) -> Chart | None:
    """`spans` are the incidents' first and last times. `joined` draws a line. None if there is nothing to draw.

    Charts with the same `extent`, a first and a last time, line up.
    """
    shown = np.flatnonzero(np.isfinite(points.value))
    if not len(shown):
        return None
    time, value, low, high, anomalous = (
        column[shown[np.argsort(points.time[shown], kind="stable")]] for column in points
    )
    known = np.isfinite(low) & np.isfinite(high)
    low, high = low[known], high[known]
    usual = float(np.median(np.abs(high if known.any() else value).clip(max=1e300)))
    # A range that reaches below anything seen must not rule out a logarithmic scale.
    ends = np.concatenate([low[low > 0] if value.min() > 0 else low, high])
    up, along = (
        ValueAxis(np.concatenate([value, ends]), usual),
        TimeAxis(np.concatenate([time, np.ravel(spans), extent]), zone),
    )
    x, y = along.place(time), up.place(value)
    edge, bottom, top = x[known], up.place(low), up.place(high)
    dots = [
        Dot(across, down, bool(flagged), f"{along.label(moment)}: {number(observed)}")
        for across, down, flagged, moment, observed in zip(x, y, anomalous, time, value, strict=True)
    ]
    return Chart(
        title,
        up.is_log,
        along.ticks(),
        up.ticks(),
        sorted(dots, key=lambda dot: dot.anomalous),
        _listed(x, y) if joined else "",
        _band(edge, bottom, top),
        [
            _band(np.array([edge[end], side]), bottom[[end, end]], top[[end, end]])
            for end, side in ((0, 0), (-1, 100))
            if known.any()
        ],
        [(left, round(right - left, 2)) for left, right in along.place(np.array(spans)).tolist()],
    )


def _listed(x: Array, y: Array) -> str:
    return " ".join(f"{across:g},{down:g}" for across, down in zip(x, y, strict=True))


def _band(x: Array, bottom: Array, top: Array) -> str:
    return _listed(np.concatenate([x, x[::-1]]), np.concatenate([top, bottom[::-1]]))


# The axes: where a value or a time lies, in percent, and which of them to label.


def local(seconds: float, zone: tzinfo) -> datetime:
    return (_EPOCH + timedelta(seconds=min(max(seconds, -6e10), 2.5e11))).astimezone(zone)


def _round_numbers(low: float, high: float, most: int) -> list[tuple[float, str]]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if (high - low) / (factor * power) <= most)
    numbers = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return [(number, _short(number, step)) for number in numbers]


def _short(number: float, step: float) -> str:
    if number and (abs(number) >= 1e15 or step < 1e-6):
        return f"{number:.4g}"
    unit, suffix = next(
        ((u, s) for u, s in ((1e12, "T"), (1e9, "G"), (1e6, "M")) if step >= u / 10 and abs(number) >= u), (1, "")
    )
    return f"{number / unit:,.{max(0, -math.floor(math.log10(step / unit) + 1e-9))}f}{suffix}" if number else "0"


class ValueAxis:
    """From the top down, as in SVG. `usual` is the size of an ordinary value."""

    def __init__(self, values: Array, usual: float) -> None:
        values = values.clip(-_LARGEST, _LARGEST)
        self._least, self._most = float(values.min()), float(values.max())
        self.is_log = self._least > 1 / _LARGEST and self._most > _LOG_SCALE_RATIO * usual > 0
        low, high = (math.log10(self._least), math.log10(self._most)) if self.is_log else (self._least, self._most)
        margin = max((high - low) * 0.08, abs(high) * 1e-12) if high - low > 1e-300 else abs(high) / 10 + 1
        self._low, self._high = low - margin, high + margin
        if not self.is_log and 0 <= low < high / 3:
            self._low = -margin / 2

    def place(self, values: Array) -> Array:
        values = values.clip(-_LARGEST, _LARGEST)
        values = np.log10(values.clip(self._least / 10)) if self.is_log else values
        return (100 * (self._high - values) / (self._high - self._low)).clip(0, 100).round(2)

    def ticks(self) -> list[AxisTick]:
        if self.is_log:
            powers = range(math.ceil(self._low), min(300, math.floor(self._high)) + 1)
            numbers = [(10.0**power, _short(10.0**power, 10.0**power)) for power in powers[:: 1 + len(powers) // 7]]
        else:
            numbers = _round_numbers(self._low, self._high, 5)
        return [AxisTick(float(self.place(np.array(number))), label) for number, label in numbers]


class TimeAxis:
    """Without a zone, times are positions in the stream."""

    def __init__(self, times: Array, zone: tzinfo | None) -> None:
        first, last = float(times.min()), float(times.max())
        margin = max((last - first) * 0.03, 1.0)
        self._low, self._high, self._zone = first - margin, last + margin, zone

    def place(self, times: Array) -> Array:
        return (100 * (times - self._low) / (self._high - self._low)).clip(0, 100).round(2)

    def label(self, time: float) -> str:
        return f"{local(time, self._zone):%d %b %H:%M:%S}" if self._zone else f"event {time:,.0f}"

    def ticks(self) -> list[AxisTick]:
        times = self._round_times(self._zone) if self._zone else _round_numbers(self._low, self._high, _MOST_TIMES)
        return [AxisTick(float(self.place(np.array(time))), label) for time, label in times]

    def _round_times(self, zone: tzinfo) -> list[tuple[float, str]]:
        least = (self._high - self._low) / _MOST_TIMES
        step = next((step for step in _STEPS if step >= least), 86_400 * math.ceil(least / 86_400))
        offset = (local(self._low, zone).utcoffset() or timedelta()).total_seconds()
        times = np.arange(math.ceil((self._low + offset) / step) * step - offset, self._high, step).tolist()

        def label(time: float) -> str:
            moment = local(time, zone)
            if step >= 86_400:  # from its middle, so that a change of the clocks cannot name the day before
                return (
                    f"{local(time + 43_200, zone):%b %Y}"
                    if step > 60 * 86_400
                    else f"{local(time + 43_200, zone):%d %b}"
                )
            return f"{moment:%H:%M:%S}" if step < 60 else f"{moment:%H:%M}".replace("00:00", f"{moment:%d %b}")

        return [(time, label(time)) for time in times]
