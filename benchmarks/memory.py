"""Resident memory for each entity of a `baseline` watch, key included. Needs Linux, for /proc."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.figures import Figure, report
from streamdetect import Monitor

ENTITIES, BATCH = 1_000_000, 2_500
CONFIG = {
    "time": "time",
    "watches": {"amount": {"fields": ["amount"], "by": ["card"], "peers": ["segment"], "method": "baseline"}},
}


def resident(measure: str = "VmRSS") -> int:
    """Bytes held now, or with VmHWM the most ever held."""
    return int(re.findall(rf"{measure}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def feed(monitor: Monitor, events: int, entities: int) -> None:
    """Each entity in turn, a hundred events a second."""
    random = np.random.default_rng(monitor.events)
    for _ in range(events // BATCH):
        position = monitor.events + np.arange(BATCH)
        cards, amounts = position % entities, random.lognormal(3, 0.5, BATCH).round(2)
        names = [f"card-{card:016d}" for card in cards.tolist()]
        monitor.process({"time": 1.8e9 + position / 100, "card": names, "segment": cards % 4, "amount": amounts})


def figures() -> Iterator[Figure]:
    monitor = Monitor.from_config(CONFIG)
    feed(monitor, 100_000, entities=100)  # loads the code, which is no entity's cost
    before = resident()
    feed(monitor, ENTITIES, ENTITIES)
    full = resident()
    if (held := monitor.status()[0].entities) != ENTITIES:
        raise SystemExit(f"The watch holds {held:,} entities, not {ENTITIES:,}.")
    each = (full - before) / ENTITIES
    yield Figure("bytes per entity, at a million entities", each, floor=200, target=128, lower_is_better=True)
    yield Figure("the same at the peak, while tables grow", (resident("VmHWM") - before) / ENTITIES)
    yield Figure("the whole process, MB", full / 1e6)
    feed(monitor, 9 * ENTITIES, ENTITIES)
    yield Figure("the whole process after ten times the events, MB", resident() / 1e6)


if __name__ == "__main__":
    report(figures())
