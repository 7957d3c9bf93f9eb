"""Durations, budgets and sizes of change, as people write them."""

import re
from typing import Annotated

from msgspec import Struct

from streamdetect.config.reading import Node
from streamdetect.errors import ConfigError
from streamdetect.text import counted

NEEDS_TIME = "Set `time` to the field that holds each event's time."

_DAY = 86_400.0
_LONGEST = 3650 * _DAY
_MOST_EVENTS = 1e12
_RATES = (1e-15, 1e3)  # the lowest and highest budget, in false incidents per second or per event
_UNITS = {
    name: seconds
    for names, seconds in {
        "ms millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": _DAY,
        "w week weeks": 7 * _DAY,
        "month months": 30 * _DAY,
        "y year years": 365 * _DAY,
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:\d{1,15}(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,2})?"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")


class Budget(Struct, frozen=True):
    """False incidents allowed per second, or per event."""

    rate: float
    per_event: bool
    text: str


class MinChange(Struct, frozen=True):
    """When `relative`, the amount is a share of the expected value: 20% is 0.2."""

    amount: float
    relative: bool


def _seconds(text: str) -> float | None:
    parts = _PART.findall(text) if len(text) < 100 else []
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        return None
    return round(sum(float(number) * _UNITS[unit] for number, unit in parts), 6)


def parse_duration(text: str, has_time: bool) -> float:
    """Seconds, or a number of events when there is no event time."""
    if re.fullmatch(_NUMBER, text) and (float(text) == 0 or not has_time):
        if float(text) > _MOST_EVENTS:
            raise ConfigError(f"{text} is too long. A duration may be {_MOST_EVENTS:,.0f} events at most.")
        return float(text)
    seconds = _seconds(text)
    if not has_time:
        raise ConfigError(f"with no `time`, a duration is a number of events, such as 100, not {text!r}. {NEEDS_TIME}")
    if seconds is None:
        raise ConfigError(f"{text!r} is not a duration. Write a number and a unit, such as 30s, 5m, 1h30m or 7d.")
    if seconds > _LONGEST:
        raise ConfigError(f"{text} is too long. A duration may be ten years at most.")
    return seconds


def format_duration(seconds: float) -> str:
    """300 is "5m" and 5400 is "1h30m"."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    rest, text = round(seconds, 3), ""
    for unit in "dhm":
        count, rest = divmod(rest, _UNITS[unit])
        text += f"{count:.0f}{unit}" if count else ""
    return text + (f"{round(rest, 3):g}s" if rest or not text else "")


def elapsed(amount: float, timed: bool = True) -> str:
    """Seconds in at most two units, or with no `time`, events."""
    if not timed:
        return counted(round(amount), "event")
    unit = 86_400 if amount >= 10 * 86_400 else 3600 if amount >= 86_400 else 60 if amount >= 3600 else 1
    return format_duration(round(max(amount, 0) / unit) * unit)


def parse_budget(text: str, has_time: bool) -> Budget:
    if match := re.fullmatch(rf"({_NUMBER}) *(?:/| per ) *(.+)", text):
        incidents, span = float(match[1]), match[2]
        events = re.fullmatch(rf"({_NUMBER})(?: *events)?", re.sub(r"[,_](?=\d{3})", "", span))
        size = float(events[1]) if events else _seconds(span) or _UNITS.get(span)
        if incidents and size:
            if not events and not has_time:
                raise ConfigError(f"with no `time`, a budget is per events, such as 1/10000. {NEEDS_TIME}")
            if events and incidents >= size:
                raise ConfigError(f"{text} allows an incident for every event. Write a budget like 1/10000.")
            if not _RATES[0] <= incidents / size <= _RATES[1]:
                raise ConfigError(f"{text} is beyond any useful budget. Write one like 1/week or 1/10000.")
            return Budget(incidents / size, per_event=bool(events), text=text)
    raise ConfigError(
        f"{text!r} is not a budget. Write how many false incidents you accept, above zero: "
        "1/week, 2/day or 1/12h, or 1/10000 for one in so many events."
    )


def parse_min_change(text: str) -> MinChange:
    match = re.fullmatch(rf"({_NUMBER}) *(%?)", text)
    if match is None:
        raise ConfigError(f"{text!r} is not a size of change. Write a number such as 5, or a share such as 20%.")
    return MinChange(float(match[1]) / (100 if match[2] else 1), relative=bool(match[2]))


def parse_bytes(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) *([mgt])(i?)b?", text.strip().lower())
    if not match:
        raise ConfigError(f"{text!r} is no amount of memory. Write one such as 512MB, 2GB or 2Gi.")
    size = float(match[1]) * float((1024 if match[3] else 1000) ** ("mgt".index(match[2]) + 2))
    if size < 1e6:
        raise ConfigError("this must be at least 1MB.")
    return size


def read_duration(node: Node) -> float:
    return node.parse(parse_duration, node.scope.has_time)


def require_time(node: Node, subject: str) -> None:
    if not node.scope.has_time:
        raise node.error(f"{subject} needs event time. {NEEDS_TIME}")


Duration = Annotated[float, read_duration]
Rate = Annotated[Budget, lambda node: node.parse(parse_budget, node.scope.has_time)]
