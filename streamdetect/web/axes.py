"""Where a value or a time lies on a chart, in percent, and which of them to label."""

import math
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array

_LARGEST = 1e300  # so that no difference overflows
_DWARFED = 40  # times the usual level, from which a plain scale would flatten all that is usual into a line
_STEPS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_MOST_TIMES = 4  # as many as a phone has room for
_EPOCH = datetime.fromtimestamp(0, UTC)


class Tick(NamedTuple):
    at: float
    label: str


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
        self.is_log = self._least > 1 / _LARGEST and self._most > _DWARFED * usual > 0
        low, high = (math.log10(self._least), math.log10(self._most)) if self.is_log else (self._least, self._most)
        margin = max((high - low) * 0.08, abs(high) * 1e-12) if high - low > 1e-300 else abs(high) / 10 + 1
        self._low, self._high = low - margin, high + margin
        if not self.is_log and 0 <= low < high / 3:
            self._low = -margin / 2

    def place(self, values: Array) -> Array:
        values = values.clip(-_LARGEST, _LARGEST)
        values = np.log10(values.clip(self._least / 10)) if self.is_log else values
        return (100 * (self._high - values) / (self._high - self._low)).clip(0, 100).round(2)

    def ticks(self) -> list[Tick]:
        if self.is_log:
            powers = range(math.ceil(self._low), min(300, math.floor(self._high)) + 1)
            numbers = [(10.0**power, _short(10.0**power, 10.0**power)) for power in powers[:: 1 + len(powers) // 7]]
        else:
            numbers = _round_numbers(self._low, self._high, 5)
        return [Tick(float(self.place(np.array(number))), label) for number, label in numbers]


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

    def ticks(self) -> list[Tick]:
        times = self._round_times(self._zone) if self._zone else _round_numbers(self._low, self._high, _MOST_TIMES)
        return [Tick(float(self.place(np.array(time))), label) for time, label in times]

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
