"""Whether time stays linear and memory flat, in a scan of ten times the events and in a long soak. Needs Linux."""

import argparse
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.memory import resident
from benchmarks.shapes import SHAPES, START, Table, write
from benchmarks.speed import timed
from streamdetect import Monitor
from streamdetect.backtest.scan import scan
from streamdetect.config import load_config
from streamdetect.monitor.subscribers import ScoreEncoder

SOAK_EVENTS, BATCH, PARTS = 100_000_000, 8000, 10
REPEAT_EVERY, NEW_TABLE_EVERY = 100, 100 * BATCH  # events
EVENTS_PER_SECOND, BURST = 20, 60
# Anomalies are frequent in the first fifth, to fill each watch's archive. The budget would soon take them for normal,
# so some watches have fixed thresholds.
EARLY_ANOMALY_EVERY, ANOMALY_EVERY = 800, 8000
BY_SHOP = {"by": ["shop"], "max_entities": 2000}
BUSY = {"window": "5m", "direction": "up"}  # or each shop that leaves would fire until it is evicted
SOAK = {
    "time": "time",
    "id": "id",
    "dedupe": "10m",
    "group": {"by": ["shop"]},
    "derive": {"limit": "lookup(shops, shop, 'limit')"},
    "watches": {
        "amount": {"fields": ["amount"], "by": ["card"], "peers": ["segment"], "max_entities": 50_000},
        "volume": {"fields": ["count()", "distinct(card)"], "statistic_threshold": 4} | BUSY | BY_SHOP,
        "device": {"categories": ["device"], "statistic_threshold": 9} | BY_SHOP,
        "new-and-big": {"rule": "first_seen(device) and amount > limit", "show": ["card"]} | BY_SHOP,
        "busy": {"rule": "count() > 75", "window": "5m"} | BY_SHOP,
    },
}


def no_growth(name: str, ratio: float, floor: float) -> Figure:
    return Figure(name, ratio, floor, lower_is_better=True)


def scan_alone(events: Path, config: dict[str, Any]) -> tuple[float, int]:
    """The seconds that a scan with scores takes, and the most memory that its process has held."""
    return timed(partial(scan, [events], load_config(config), scores=events.with_suffix(".csv"))), resident("VmHWM")


def tenfold(name: str) -> Iterator[Figure]:
    shape, results = SHAPES[name], []
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes,
    ):
        for events in (
            shape.events // 10,
            shape.events,
            10 * shape.events,
        ):  # the first fills the cache of compiled code
            file = write(shape._replace(events=events).table(), Path(folder, "events.jsonl"))
            results.append(processes.submit(scan_alone, file, shape.config).result())
    _, (seconds, memory), (more_seconds, more_memory) = results
    yield Figure(f"scan, {name}: MB at the peak", memory / 1e6)
    yield no_growth(f"scan, {name}: time at ten times the events", more_seconds / seconds, 11)
    yield no_growth(f"scan, {name}: memory at ten times the events", more_memory / memory, 1.1)


def churning(start: int) -> Table:
    """Cards and shops come and go for ever. Now and then a card spends a fortune on a new device, or a shop is busy."""
    random, position = np.random.default_rng(start), np.arange(start, start + BATCH)
    card, shop = position // 20 + random.integers(5000, size=BATCH), position // 2000 + random.integers(200, size=BATCH)
    every = EARLY_ANOMALY_EVERY if start < SOAK_EVENTS // 5 else ANOMALY_EVERY
    odd = position % every == 0
    return {
        "time": START + position / EVENTS_PER_SECOND,
        "id": position - (position % REPEAT_EVERY == REPEAT_EVERY - 1),
        "card": card,
        "segment": card % 8,
        "shop": np.where(position % every < BURST, shop[odd].repeat(every), shop),
        "device": np.where(odd, position, shop % 3),
        "amount": random.lognormal(3, 0.3, BATCH) * np.where(odd, 1000, 1),
    }


def write_shops(path: Path, start: int) -> None:
    """The limits of the shops that trade between `start` and the next table."""
    shops = range(start // 2000, (start + NEW_TABLE_EVERY) // 2000 + 200)
    path.write_text("shop,limit\n" + "".join(f"{shop},{1000 + shop % 7}\n" for shop in shops))


def soak() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        write_shops(shops := Path(folder, "shops.csv"), 0)
        yield from soak_of(
            Monitor.from_config(SOAK | {"tables": {"shops": {"file": str(shops), "key": "shop"}}}), shops
        )


def soak_of(monitor: Monitor, shops: Path) -> Iterator[Figure]:
    """A batch's time is set against that of making it, so that the machine's slow spells are not taken for growth."""
    encoder, parts = ScoreEncoder(monitor), []

    def process(events: Table) -> None:
        batch = monitor.decoder.anything(events)
        encoder.encode(batch, monitor.process(batch))

    for part in range(1, PARTS + 1):
        costs = []
        while monitor.events < part * SOAK_EVENTS // PARTS:
            if monitor.events % NEW_TABLE_EVERY == 0:
                write_shops(shops, monitor.events)
                monitor.reload_tables()
            making = timed(partial(churning, monitor.events))
            costs.append((timed(partial(process, churning(monitor.events))), making))
        seconds, making = map(sum, zip(*costs, strict=True))
        parts.append((resident(), len(monitor.save()), seconds / making))
        figures = {
            "resident MB": parts[-1][0] / 1e6,
            "saved MB": parts[-1][1] / 1e6,
            "ms a batch": 1000 * seconds / len(costs),
        }
        yield from (Figure(f"soak, {monitor.events:,} events: {name}", each) for name, each in figures.items())
    for watch in monitor.status():
        yield Figure(f"soak, {watch.name}: entities evicted", watch.evicted)
        yield Figure(f"soak, {watch.name}: incidents", watch.opened)
    earlier, later = (map(median, zip(*some, strict=True)) for some in (parts[3:6], parts[-3:]))
    for name, floor in {"resident memory": 1.05, "saved state": 1.05, "time for a batch": 1.15}.items():
        yield no_growth(f"soak, {name}: the end against the middle", next(later) / next(earlier), floor)


SUITES = {"sorted": partial(tenfold, "1,000 entities"), "unsorted": partial(tenfold, "unsorted"), "soak": soak}


if __name__ == "__main__":
    chosen = parse_arguments(argparse.ArgumentParser(description=__doc__), SUITES).suites
    report(figure for name in chosen for figure in SUITES[name]())
