"""An incident's numbers and times, as people read them."""

from datetime import datetime, tzinfo

from streamdetect.monitor import FieldEvidence
from streamdetect.text import readable


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return "missing" if value is None else value
    return readable(value, min(abs(value) / 10, 0.1))


def local_time(time: float | str | None, zone: tzinfo, pattern: str) -> str:
    try:
        return datetime.fromisoformat(str(time)).astimezone(zone).strftime(pattern)
    except (ValueError, OverflowError):  # an event may have a field of its own called `time`
        return number(time)


def is_count(field: str) -> bool:
    return field.startswith(("count(", "distinct("))


def usual(field: FieldEvidence) -> str:
    if field.low is None or field.high is None:
        limit = field.high if field.low is None else field.low  # a rule's
        return "" if limit is None else number(limit)
    resolution = 10 if is_count(field.field) else (field.high - field.low) or abs(field.high) / 100
    low, high = readable(field.low, resolution), readable(field.high, resolution)
    return low if low == high else f"{low} to {high}"
