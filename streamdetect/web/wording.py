"""An incident's numbers and times, as people read them."""

import math
from datetime import datetime, tzinfo

from rich.filesize import decimal

from streamdetect.config.quantities import elapsed
from streamdetect.monitor import FieldEvidence, Incident, Point, iso
from streamdetect.text import value_and_range

_TYPED_DIGITS = 9  # a number with more was probably computed, and its last digits are noise


def rounded(value: float, resolution: float) -> float:
    """A number as it came, or if it was computed, to six digits or to what shows a difference of `resolution`."""
    if not math.isfinite(value):
        return value
    if (typed := float(f"{value:.{_TYPED_DIGITS}g}")) == float(f"{value:.14g}"):
        return typed
    unit = min(abs(value) / 100_000, resolution) or abs(value) / 1e11
    return round(value, max(0, -math.floor(math.log10(unit or 1e-320))))


def number(value: float | str | None, field: FieldEvidence | None = None) -> str:
    """With its `field`, it has enough digits to be told from the usual range."""
    if value is None or isinstance(value, str):
        return "missing" if value is None else value
    width = field.high - field.low if field and field.low is not None and field.high is not None else 0
    return f"{rounded(value, width / 100 or 1.0) + 0:,.15g}"


def local_time(time: float | str | None, zone: tzinfo, pattern: str) -> str:
    try:
        return datetime.fromisoformat(str(time)).astimezone(zone).strftime(pattern)
    except (ValueError, OverflowError):  # an event may have a field of its own called `time`
        return number(time)


def when(point: Point, zone: tzinfo, pattern: str) -> str:
    """Its time, or with no `time`, its event's number."""
    return local_time(point.time, zone, pattern) if point.time else f"event {point.position + 1:,}"


def peak_of(incident: Incident) -> Point:
    """The observation that its summary is about. One that has none is dated by its opening."""
    return incident.peak or Point(incident.opened, incident.position, incident.score, {})


def point_at(time: float, *, timed: bool) -> Point:
    return Point(iso(time) if timed else None, 0 if timed else int(time), 0.0, {})


def lag(amount: int, unit: str) -> str:
    if not amount:
        return "Caught up"
    return decimal(amount) if unit == "bytes" else elapsed(amount, timed=unit == "seconds")


def is_count(field: str) -> bool:
    return field.startswith(("count(", "distinct("))


def rule_limit(field: FieldEvidence) -> float | None:
    return field.high if field.low is None else field.low


def observed_and_usual(field: FieldEvidence) -> tuple[str, str]:
    """With the same digits as in the summary."""
    if field.low is None or field.high is None:
        return number(field.observed), "" if (limit := rule_limit(field)) is None else number(limit)
    seen = field.observed if isinstance(field.observed, float) else field.low
    value, usual = value_and_range(seen, field.low, field.high, whole=is_count(field.field))
    return value if seen is field.observed else number(field.observed), usual
