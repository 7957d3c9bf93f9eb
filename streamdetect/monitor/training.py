"""Teaches watches the config's `train` file, which is known to be normal."""

from pathlib import Path

import numpy as np

from streamdetect.errors import InputError
from streamdetect.events import Batch, Column, Decoder, read_file
from streamdetect.events.rejection import NEARLY_ALL
from streamdetect.monitor.clock import Clock, Timeline
from streamdetect.monitor.tables import TablesInForce
from streamdetect.monitor.watch import Watch, process_in_order

_BATCH = 20_000


def train(watches: list[Watch], path: Path, decoder: Decoder, tables: TablesInForce, tolerance: float) -> None:
    """`watches` are in scoring order. The file has a clock of its own, with this `tolerance`, and may be unsorted."""
    events = Batch.concat([decoder.records([]), *(batch for batch, _ in read_file(path, decoder))])
    if np.count_nonzero(events.rejected) >= NEARLY_ALL * len(events):
        cause = next((f"{reason.name.lower()}: {text}" for reason, text in events.samples), "it is empty")
        raise InputError(f"cannot learn from `train` file {path} ({cause}).")
    if event_time := decoder.schema.event_time:
        event_time.check_first(events, f"`train` file {path}")
    order = np.arange(len(events)) if events.time is None else np.argsort(events.time, kind="stable")
    clock = Clock(tolerance)
    for start in range(0, len(events), _BATCH):
        batch = events.take(order[start : start + _BATCH])
        tables.join(batch)
        no_labels = {name: Column(np.zeros(len(batch))) for watch in watches for name in watch.config.tallies_read}
        process_in_order(watches, batch, clock.follow(batch, start), no_labels, None, training=True)
    tables.join(empty := events.slice(0, 0))
    for watch in watches:
        watch.end_training(empty, Timeline.idle(clock.watermark, len(events)))
