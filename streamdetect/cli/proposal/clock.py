"""Which field holds event time, and how it is written."""

import re
from typing import NamedTuple

import numpy as np

from streamdetect.cli.proposal.draft import Draft, Setting, as_field, quoted
from streamdetect.cli.proposal.field import NEARLY_ALL, Field
from streamdetect.events import TimeReader
from streamdetect.events.column import Numbers
from streamdetect.events.date_formats import SPREADSHEET, likelier_date_format, patterns
from streamdetect.events.operations import join, on_texts

TIME_NAME = r"\b(?:ts|t|time|timestamp|date|datetime|datum|day|epoch|when|at|created)\b"

_EPOCHS = (6e8, 4e9)  # the years 1989 to 2096
_FIRST_LOOK = 20
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?", re.IGNORECASE)
_TIME_OF_DAY_NAME = r"\b(?:time|hour|clock|zeit|uhrzeit|heure|hora|ora|tijd)\b"


class Clock(NamedTuple):
    field: Field
    seconds: Numbers
    time_format: str | None = None
    why: str = ""
    parts: tuple[Field, ...] = ()  # the date and the time of day, where `field` is the two joined

    def write(self, draft: Draft, plus: str | None = None) -> None:
        if plus:
            time = f"{quoted(self.field.name)} + {quoted(plus)}"
            draft.settings.append(Setting("time", time, "a connection is logged when it ends"))
        else:
            time = self.field.name if self.parts else as_field(self.field.name)
            draft.settings.append(Setting("time", time, f"such as {_first(self.field)}"))
        if self.time_format:
            draft.settings.append(Setting("time_format", self.time_format, self.why))
        if not self.field.is_numeric or self.time_format:
            draft.settings.append(Setting("timezone", "UTC", "assumed for times with no offset"))
        draft.settings.append(Setting("budget", "1/week", "the false incidents that you accept"))


def find_clocks(fields: list[Field]) -> list[Clock]:
    """Every field that holds times, the likeliest to be event time first."""
    clocks = [clock for field in fields if field.counts and (clock := _as_clock(field))]
    dates = [clock for clock in clocks if not np.nansum(clock.seconds % 86400)]
    if joined := next(filter(None, (_joined(date.field, field) for date in dates for field in fields)), None):
        clocks = [joined, *(clock for clock in clocks if clock.field not in joined.parts)]

    def fitness(clock: Clock) -> tuple[bool, ...]:
        field = clock.field
        is_full = field.filled >= NEARLY_ALL * len(field.column)
        return is_full, bool(np.nansum(clock.seconds % 86400)), field.is_called(TIME_NAME)

    return sorted(clocks, key=fitness, reverse=True)


def _joined(date: Field, time: Field) -> Clock | None:
    """A date alone would put a whole day's events at midnight."""
    # A call's length is written like a time of day too.
    if not (time.counts and time.is_called(_TIME_OF_DAY_NAME) and _TIME_OF_DAY.fullmatch(_first(time))):
        return None
    column = on_texts(join, date.column, time.column)
    both = Field(f"join({quoted(date.name)}, {quoted(time.name)})", column)
    clock = _as_clock(both) if both.counts else None
    return clock and clock._replace(parts=(date, time))


def _first(field: Field) -> str:
    return next(iter(field.counts))


def _as_clock(field: Field) -> Clock | None:
    if field.is_numeric:
        return _from_numbers(field)
    if not (orders := patterns(_first(field))):
        first_look = field.column.take(np.flatnonzero(~field.column.missing)[:_FIRST_LOOK])
        return None if np.isnan(TimeReader().seconds(first_look)).all() else _read(field)
    readings = [clock for order in orders if (clock := _read(field, order))]
    if len(readings) < 2:
        return readings[0]._replace(why="only this order of day and month fits") if readings else None
    # With day and month swapped, neighbouring days lie a month apart, and those past the 12th cannot be read.
    best, other = sorted(readings, key=lambda clock: (np.isnan(clock.seconds).sum(), np.nanstd(clock.seconds)))
    return best._replace(why=f'a guess: it could also be "{other.time_format}"')


def _from_numbers(field: Field) -> Clock | None:
    likelier = likelier_date_format(_first(field))
    is_named = field.is_called(TIME_NAME)
    if is_named and likelier and all(likelier_date_format(text) == likelier for text in field.counts):
        clock = _read(field, likelier)
        kind = "a spreadsheet's day numbers" if likelier == SPREADSHEET else "dates in digits"
        return clock and clock._replace(why=f"a guess: {kind}; for seconds, write s")
    clock = _read(field)
    if clock is None or np.mean((clock.seconds > _EPOCHS[0]) & (clock.seconds < _EPOCHS[1])) < 0.5:
        return None
    # An account number can be as large as an epoch, but does not rise steadily.
    rises = len(field.counts) > 2 and (np.diff(field.numbers) >= 0).all()
    return clock if is_named or (rises and not field.is_called("id$|bytes|total|count")) else None


def _read(field: Field, time_format: str | None = None) -> Clock | None:
    seconds = TimeReader(time_format).seconds(field.column)
    return Clock(field, seconds, time_format) if np.isfinite(seconds).sum() >= 0.8 * field.filled else None
