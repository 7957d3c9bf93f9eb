"""Produces the simulated payments to a Kafka topic as they happen, without end."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing

import msgspec
import numpy as np
from kafka import TopicPartition

from streamdetect.config.sources import KafkaConnection
from streamdetect.demo.simulation import DAY, HOUR, MINUTE, START, Simulation, simulate
from streamdetect.destinations.lines import KafkaLines
from streamdetect.destinations.sender import SendError
from streamdetect.errors import InputError
from streamdetect.sources.kafka_client import connect

CARDS, CYCLE, HISTORY = 10_000, 14 * DAY, 4 * DAY
LARGE_EVERY, OUTAGE_EVERY, OUTAGE_LASTS = 10 * MINUTE, HOUR, 10 * MINUTE


def produce(connection: KafkaConnection, topic: str, seed: int, stop: threading.Event) -> None:
    """An empty topic first gets some ordinary days, for the monitor to learn from."""
    with closing(connect(connection)) as consumer:
        if not (numbers := consumer.partitions_for_topic(topic)):
            raise InputError(f"there is no topic {topic!r}. Create it first.")
        is_empty = not any(consumer.end_offsets([TopicPartition(topic, each) for each in numbers]).values())
    simulation, began = simulate(seed, CYCLE // DAY, CARDS, plant=False), time.time()
    reached = began - HISTORY * is_empty
    with closing(KafkaLines(connection, topic)) as sender:
        while not stop.wait(1.0 if reached >= began else 0.0):
            until = min(time.time(), reached + HOUR)
            try:
                sender.send(msgspec.json.Encoder().encode_lines(payments_between(simulation, reached, until, began)))
            except SendError as error:
                raise InputError(f"cannot write to {topic!r}: {error}.") from None
            reached = until


def payments_between(simulation: Simulation, start: float, stop: float, began: float) -> Iterator[dict[str, object]]:
    """The simulation repeats itself. From `began` on, large purchases and a bank's outages come regularly."""
    for shift in np.arange((start - START) // CYCLE, (stop - START) // CYCLE + 1) * CYCLE:
        times = simulation.times + shift
        first, last = times.searchsorted([start, stop]).tolist()
        for row, payment in enumerate(simulation.records(first, last), first):
            at = times.item(row)
            if at >= began and (at - began - MINUTE) // LARGE_EVERY > (times[row - 1] - began - MINUTE) // LARGE_EVERY:
                payment["amount"] = round(500 * payment["amount"], 2)
            if at >= began and OUTAGE_LASTS <= (at - began) % OUTAGE_EVERY < 2 * OUTAGE_LASTS:
                payment["status"] = "declined" if payment["bank"] == "birch" else payment["status"]
            yield payment | {"ts": round(at, 3), "id": f"p{shift // CYCLE:.0f}-{row}"}
