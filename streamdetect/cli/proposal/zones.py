"""Which time zone a file's times are in, where their offsets show that its clocks change."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from importlib.resources import files
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.events import Column, TimeReader
from streamdetect.text import local

_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)?$")
_TZDATA = files("tzdata")
_CHECKED = 200  # times spread over the file, besides those next to a change


def offsets(times: Column, time_format: str | None) -> list[tuple[float, int]]:
    """Each time that ends in an offset: its epoch seconds, and the offset in seconds."""
    seconds = TimeReader(time_format).seconds(times).tolist()
    return [
        (instant, int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3] or 0)))
        for instant, found in zip(seconds, (_OFFSET.search(text or "") for text in times.texts), strict=True)
        if found and np.isfinite(instant)
    ]


def infer_zone(seen: Iterable[tuple[float, int]]) -> str | None:
    """A zone that had all these offsets at these times. None if they never change, or fit no zone."""
    ordered = sorted(seen)
    changes = [row for row in range(1, len(ordered)) if ordered[row][1] != ordered[row - 1][1]]
    if not changes:
        return None
    checked = [ordered[row - before] for row in changes for before in (0, 1)] + ordered[:: len(ordered) // _CHECKED + 1]
    rules = {
        zone: (_TZDATA / "zoneinfo" / zone).read_bytes().split()[-1]  # a TZif file ends in the rule now in force
        for zone in (_TZDATA / "zones").read_text("utf-8").split()
        if all(local(time, ZoneInfo(zone)).utcoffset() == timedelta(seconds=offset) for time, offset in checked)
    }
    # Zones that fit alike may part later in the year, so take the rule that most share, under its best-known name.
    shared, table = Counter(rules.values()), (_TZDATA / "zoneinfo" / "zonenow.tab").read_text("utf-8")
    best_known = {line.split()[2] for line in table.splitlines() if not line.startswith("#")}
    return max(rules, key=lambda zone: (shared[rules[zone]], zone in best_known), default=None)
