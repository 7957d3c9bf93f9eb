"""The days that `holidays` names: those of countries and regions, and single dates."""

from datetime import date, timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config.quantities import require_time
from streamdetect.config.reading import Node, Settings
from streamdetect.errors import ConfigError

_EPOCH = date(1970, 1, 1)
_FRIDAY, _MONDAY = 1, 4  # the first of each after it


class Holidays(Settings, frozen=True):
    names: tuple[str | date, ...]

    def include(self, days: Array) -> Array:
        """For days numbered from 1970. A bridge day, which lies between a holiday and a weekend, counts as one."""
        bridged = days + (days % 7 == _MONDAY) - (days % 7 == _FRIDAY)
        pairs = zip(days.tolist(), bridged.tolist(), strict=True)
        return np.array([any(_is_holiday(self.names, day) for day in pair) for pair in pairs], np.bool_)


def read_holidays(node: Node) -> Holidays:
    require_time(node, "holidays")
    return Holidays(tuple(item.parse(_parse) for item in node.items()))


def _parse(text: str) -> str | date:
    try:
        if text[:1].isdigit():
            return date.fromisoformat(text)
        _calendar(text.upper())
    except (ValueError, NotImplementedError):
        raise ConfigError(
            f"{text!r} is not a known country, region or date. Write one like US, DE-BY or 2026-12-24."
        ) from None
    return text.upper()


@lru_cache(64)
def _calendar(name: str) -> Any:
    import holidays  # slow to import

    country, _, region = name.partition("-")
    return holidays.country_holidays(country, subdiv=region or None)


@lru_cache(4096)
def _is_holiday(names: tuple[str | date, ...], number: int) -> bool:
    if not (date.min - _EPOCH).days <= number <= (date.max - _EPOCH).days:
        return False
    day = _EPOCH + timedelta(number)
    return any(day == name if isinstance(name, date) else day in _calendar(name) for name in names)
