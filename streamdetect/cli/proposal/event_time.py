"""Which field holds event time, and how it is written."""

import re
from typing import NamedTuple

import numpy as np

from streamdetect.cli.proposal.draft import Draft, as_field, quoted
from streamdetect.cli.proposal.sample import MOSTLY, SampledField
from streamdetect.cli.proposal.zones import infer_zone, offsets
from streamdetect.events import TimeReader
from streamdetect.events.column import Numbers
from streamdetect.events.date_formats import SPREADSHEET, likelier_date_format, patterns
from streamdetect.events.operations import on_texts
from streamdetect.events.text_functions import join

TIME_NAME = r"\b(?:ts|t|time|timestamp|date|datetime|datum|day|epoch|when|at|created)\b"

_EPOCHS = (6e8, 4e9)  # the years 1989 to 2096
_FIRST_LOOK = 20
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?", re.IGNORECASE)
_TIME_OF_DAY_NAME = r"\b(?:time|hour|clock|zeit|uhrzeit|heure|hora|ora|tijd)\b"


class TimeColumn(NamedTuple):
    field: SampledField
    seconds: Numbers
    time_format: str | None = None
    why: str = ""
    parts: tuple[SampledField, ...] = ()  # the date and the time of day, where `field` is the two joined

    def write(self, draft: Draft) -> None:
        time = self.field.name if self.parts else as_field(self.field.name)
        draft.setting("time", time, f"such as {_first(self.field)}")
        if self.time_format:
            draft.setting("time_format", self.time_format, self.why)
        if zone := self._zone():
            draft.setting("timezone", zone, "inferred: its clocks change as the times' offsets do")
        elif not self.field.is_numeric or self.time_format:
            draft.setting("timezone", "UTC", "assumed for times with no offset")
        draft.setting("budget", "1/week", "the false incidents that you accept")

    def _zone(self) -> str | None:
        field = self.field
        if not field.is_numeric and field.later and (seen := offsets(field.column, self.time_format)):
            return infer_zone(seen + offsets(field.later().column(field.name), self.time_format))
        return None


def find_time_columns(fields: list[SampledField]) -> list[TimeColumn]:
    """Every field that holds times, the likeliest to be event time first."""
    candidates = [times for field in fields if field.counts and (times := _as_time_column(field))]
    dates = [times for times in candidates if not np.nansum(times.seconds % 86400)]
    if joined := next(filter(None, (_joined(date.field, field) for date in dates for field in fields)), None):
        candidates = [joined, *(times for times in candidates if times.field not in joined.parts)]

    def likelihood(times: TimeColumn) -> tuple[bool, ...]:
        field = times.field
        is_full = field.filled >= MOSTLY * len(field.column)
        return is_full, bool(np.nansum(times.seconds % 86400)), field.is_called(TIME_NAME)

    return sorted(candidates, key=likelihood, reverse=True)


def _joined(date: SampledField, time: SampledField) -> TimeColumn | None:
    """Join a date field to a time-of-day field, since the date alone would put every event at midnight."""
    # The name must fit too, because a duration such as 03:20 looks like a time of day.
    if not (time.counts and time.is_called(_TIME_OF_DAY_NAME) and _TIME_OF_DAY.fullmatch(_first(time))):
        return None
    column = on_texts(join, date.column, time.column)
    both = SampledField(f"join({quoted(date.name)}, {quoted(time.name)})", column)
    times = _as_time_column(both) if both.counts else None
    return times and times._replace(parts=(date, time))


def _first(field: SampledField) -> str:
    return next(iter(field.counts))


def _as_time_column(field: SampledField) -> TimeColumn | None:
    if field.is_numeric:
        return _from_numbers(field)
    if not (orders := patterns(_first(field))):
        first_look = field.column.take(np.flatnonzero(~field.column.missing)[:_FIRST_LOOK])
        return None if np.isnan(TimeReader().seconds(first_look)).all() else _read(field)
    readings = [times for order in orders if (times := _read(field, order))]
    if len(readings) < 2:
        return readings[0]._replace(why="only this order of day and month fits") if readings else None
    # With day and month swapped, neighbouring days lie a month apart, and those past the 12th cannot be read.
    best, other = sorted(readings, key=lambda times: (np.isnan(times.seconds).sum(), np.nanstd(times.seconds)))
    return best._replace(why=f'a guess: it could also be "{other.time_format}"')


def _from_numbers(field: SampledField) -> TimeColumn | None:
    likelier = likelier_date_format(_first(field))
    is_named = field.is_called(TIME_NAME)
    if is_named and likelier and all(likelier_date_format(text) == likelier for text in field.counts):
        times = _read(field, likelier)
        kind = "a spreadsheet's day numbers" if likelier == SPREADSHEET else "dates in digits"
        return times and times._replace(why=f"a guess: {kind}; for seconds, write s")
    times = _read(field)
    if times is None or np.mean((times.seconds > _EPOCHS[0]) & (times.seconds < _EPOCHS[1])) < 0.5:
        return None
    # An account number can be as large as an epoch, but does not rise or fall steadily.
    steps = np.diff(field.numbers)
    is_sorted = len(field.counts) > 2 and ((steps >= 0).all() or (steps <= 0).all())
    return times if is_named or (is_sorted and not field.is_called("id$|bytes|total|count")) else None


def _read(field: SampledField, time_format: str | None = None) -> TimeColumn | None:
    seconds = TimeReader(time_format).seconds(field.column)
    return TimeColumn(field, seconds, time_format) if np.isfinite(seconds).sum() >= 0.8 * field.filled else None
