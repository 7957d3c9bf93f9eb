"""Columns to epoch seconds, and epoch seconds to the local clock."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from streamdetect.compiled import kernel
from streamdetect.errors import ConfigError, nearest
from streamdetect.events.column import Chars, Column, Mask, Numbers, Rows
from streamdetect.events.date_formats import SPREADSHEET, to_iso
from streamdetect.events.values import BOOLEANS, number_of

# The years 1653 to 5138. Placeholders such as 0001-01-01 and 9999-12-31 fall outside.
EARLIEST, LATEST = -1e10, 1e11

_UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNITS = np.array(list(_UNITS_PER_SECOND.values()))
_CLOCK_CHANGE_STEP = 900  # clocks change on a quarter of an hour
_SPREADSHEET_EPOCH = 25569  # the day number of 1970-01-01
_EPOCH = datetime(1970, 1, 1)

_ZERO, _DASH, _PLUS, _COLON, _POINT, _COMMA, _SPACE, _T, _Z = b"0-+:., TZ"
_NOT_A_NUMBER = 100_000  # out of range for every part of a time
_DAYS_BEFORE_MONTH = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_DAYS_BEFORE_1970 = 719_162


class TimeReader:
    """Reads times as the config's `time_format` and `timezone` say. Each value is read on its own."""

    def __init__(self, time_format: str | None = None, timezone: str = "UTC") -> None:
        self.time_format = time_format
        self._zone = find_zone(timezone)
        self._unit = _UNITS_PER_SECOND.get(time_format or "")
        self._in_days = time_format == SPREADSHEET
        self._pattern = None if time_format is None or self._unit or self._in_days else check_time_format(time_format)

    def seconds(self, column: Column, shift: Numbers | float = 0.0) -> Numbers:
        """Epoch seconds, or NaN. `shift` is added in the value's own unit, which for a date is seconds."""
        # Nothing is both a number and a date, so the first value only decides which is quicker to try first.
        if self._pattern is None and len(column) and not math.isnan(number_of(column.value(0))):
            seconds = self._from_epoch(column, shift)
            other = self._from_dates
        else:
            seconds = self._from_dates(column, shift)
            other = self._from_epoch
        unread = np.isnan(seconds).nonzero()[0]
        if len(unread) and self._pattern is None:
            seconds[unread] = other(column.take(unread), shift[unread] if isinstance(shift, np.ndarray) else shift)
        _blank_out_of_range(seconds)
        return seconds

    def local_seconds(self, column: Column) -> Numbers:
        """Seconds since 1970 on the local clock."""
        seconds = self.seconds(column)
        return seconds + self._offsets(seconds, _offset_at_instant)

    def _from_epoch(self, column: Column, shift: Numbers | float) -> Numbers:
        numbers = column.numbers
        if self._in_days:
            # Rounded to the millisecond, or floating-point error could put 10:00 in the window that ends then.
            clock = np.round((numbers - _SPREADSHEET_EPOCH) * 86400, 3)
            return clock - self._offsets(clock, _offset_at_clock) + shift
        seconds = numbers + shift
        has_small = _divide_by_units(numbers, self._unit or 0.0, seconds)
        for row in np.flatnonzero(np.abs(numbers) <= 1).tolist() if has_small else ():
            if column.text(row) in BOOLEANS:
                seconds[row] = np.nan
        return seconds

    def _from_dates(self, column: Column, shift: Numbers | float) -> Numbers:
        if self._pattern is not None:
            return self._from_iso(_rewritten(column, self._apply_pattern)) + shift
        seconds = self._from_iso(column)
        unread = np.isnan(seconds).nonzero()[0]
        if len(unread):
            unread = unread[np.isnan(column.take(unread).numbers)]
            seconds[unread] = self._from_iso(_rewritten(column.take(unread), to_iso))
        return seconds + shift

    def _apply_pattern(self, text: str) -> str:
        try:
            return datetime.strptime(text, self._pattern or "").isoformat()
        except ValueError:
            return text  # it may be ISO 8601 already, as datetime objects are

    def _from_iso(self, column: Column) -> Numbers:
        seconds, local = np.empty(len(column)), np.empty(len(column), np.bool_)
        read_iso_times(*column.packed(), seconds, local)
        if self._zone is not UTC and local.any():
            seconds[local] -= self._offsets(seconds[local], _offset_at_clock)
        return seconds

    def _offsets(self, seconds: Numbers, offset_at: Callable[[tzinfo, float], float]) -> Numbers:
        if self._zone is UTC:
            return np.zeros(len(seconds))
        known = np.where((seconds >= EARLIEST) & (seconds < LATEST), seconds, 0)
        steps, step_of_row = np.unique(np.floor(known / _CLOCK_CHANGE_STEP), return_inverse=True)
        return np.array([offset_at(self._zone, step * _CLOCK_CHANGE_STEP) for step in steps.tolist()])[step_of_row]


def _rewritten(column: Column, rewrite: Callable[[str], str]) -> Column:
    rewritten = {text: rewrite(text) if text else "" for text in set(column.texts)}
    return Column([rewritten[text] for text in column.texts])


@lru_cache(maxsize=4096)
def _offset_at_clock(zone: tzinfo, clock: float) -> float:
    return (zone.utcoffset(_EPOCH + timedelta(seconds=clock)) or timedelta()).total_seconds()


@lru_cache(maxsize=4096)
def _offset_at_instant(zone: tzinfo, instant: float) -> float:
    moment = (_EPOCH + timedelta(seconds=instant)).replace(tzinfo=UTC).astimezone(zone)
    return (moment.utcoffset() or timedelta()).total_seconds()


def find_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
        city = [zone for zone in zones if zone.casefold().endswith("/" + name.casefold().replace(" ", "_"))]
        example = city[0] if city else nearest(name, zones) or "Europe/Berlin"
        raise ConfigError(f"unknown time zone {name!r}. Use an IANA name, such as {example}.") from None


def check_time_format(time_format: str) -> str:
    if time_format in (*_UNITS_PER_SECOND, SPREADSHEET):
        return time_format
    advice = 'Use s, ms, us, ns, spreadsheet or a pattern such as "%d/%m/%Y %H:%M:%S"; ISO 8601 needs no time_format.'
    if not re.search("%[YyGcx]", time_format):
        raise ConfigError(f"{time_format!r} has no year (%Y). {advice}")
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(time_format), time_format)
    except (ValueError, re.error):
        raise ConfigError(f"{time_format!r} is not a pattern that can be read. {advice}") from None
    return time_format


@kernel
def _divide_by_units(numbers: Numbers, unit: float, seconds: Numbers) -> bool:
    """With no `unit`, a number is in the largest that puts it before LATEST. Returns whether any could be a boolean."""
    has_small = False
    for row in range(len(numbers)):
        size, guess = abs(numbers[row]), 0
        while guess < len(_UNITS) - 1 and size >= LATEST * _UNITS[guess]:
            guess += 1
        seconds[row] /= unit or _UNITS[guess]
        has_small |= size <= 1
    return has_small


@kernel
def _blank_out_of_range(seconds: Numbers) -> None:
    for row in range(len(seconds)):
        seconds[row] = seconds[row] if EARLIEST <= seconds[row] < LATEST else np.nan


@kernel
def _pair(chars: Chars, at: int) -> int:
    """The two-digit number at a position."""
    tens, ones = chars[at] - _ZERO, chars[at + 1] - _ZERO
    return tens * 10 + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else _NOT_A_NUMBER


@kernel
def read_iso_times(chars: Chars, ends: Rows, seconds: Numbers, local: Mask) -> None:
    """Read packed texts of the form YYYY-MM-DD[Thh:mm[:ss[.fff]][Z|+hh[[:]mm]]], to the microsecond.

    Anything else gives NaN. A time with no offset is read as UTC and marked `local`.
    """
    for row in range(len(ends)):
        start, end = ends[row - 1] + 1 if row else 0, ends[row]
        seconds[row], local[row] = np.nan, False
        if end - start < 10 or chars[start + 4] != _DASH or chars[start + 7] != _DASH:
            continue
        year = _pair(chars, start) * 100 + _pair(chars, start + 2)
        month, day = _pair(chars, start + 5), _pair(chars, start + 8)
        if not (1 <= year <= 9999 and 1 <= month <= 12):
            continue
        leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        if not 1 <= day <= _DAYS_BEFORE_MONTH[month] - _DAYS_BEFORE_MONTH[month - 1] + (leap and month == 2):
            continue
        past = year - 1
        days = past * 365 + past // 4 - past // 100 + past // 400 - _DAYS_BEFORE_1970
        days += _DAYS_BEFORE_MONTH[month - 1] + (leap and month > 2) + day - 1

        at = start + 10
        hour = minute = second = microsecond = offset = 0
        has_offset = False
        if end - at >= 6 and (chars[at] == _T or chars[at] == _SPACE) and chars[at + 3] == _COLON:
            hour, minute = _pair(chars, at + 1), _pair(chars, at + 4)
            at += 6
            if end - at >= 3 and chars[at] == _COLON:
                second = _pair(chars, at + 1)
                at += 3
                if end - at >= 2 and (chars[at] == _POINT or chars[at] == _COMMA):
                    at += 1
                    place_value = 100_000
                    while at < end and _ZERO <= chars[at] <= _ZERO + 9:
                        microsecond += (chars[at] - _ZERO) * place_value
                        place_value //= 10
                        at += 1
            left = end - at
            if left == 1 and chars[at] == _Z:
                has_offset = True
            elif (chars[at] == _PLUS or chars[at] == _DASH) and (
                left == 3 or left == 5 or (left == 6 and chars[at + 3] == _COLON)
            ):
                offset_hour, offset_minute = _pair(chars, at + 1), _pair(chars, end - 2) if left > 3 else 0
                has_offset = offset_hour < 24 and offset_minute < 60
                offset = (offset_hour * 3600 + offset_minute * 60) * (1 if chars[at] == _PLUS else -1)
        if (has_offset or at == end) and hour < 24 and minute < 60 and second <= 60:  # 60 is a leap second
            whole = days * 86_400 + hour * 3600 + minute * 60 + second - offset
            seconds[row], local[row] = (whole * 1_000_000 + microsecond) / 1e6, not has_offset
