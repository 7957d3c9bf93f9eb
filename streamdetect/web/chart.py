"""Observed against expected over time, laid out in percent so that it fits any width and its text stays legible."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.web.axes import Tick, TimeAxis, ValueAxis
from streamdetect.web.wording import number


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
    times: list[Tick]
    values: list[Tick]
    dots: list[Dot]
    line: str  # this and the bands are SVG's lists of points
    band: str
    assumed: list[str]  # the band carried on to the edges, where it is not known
    spans: list[tuple[float, float]]  # each incident's left edge and width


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
