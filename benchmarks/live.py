"""The speed of `streamdetect run`, with checkpoints and metrics on, from servers on this machine.

Throughput is in processor time, without start-up. Latency is by the clock, so it is best on an idle machine.
Kafka is noida-db, unless this is run under scripts/kafka-cluster.
"""

import argparse
import gc
import signal
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import urllib3

from benchmarks import command
from benchmarks.feeds import PARTITIONS, AvroFeed, KafkaFeed, ProtobufFeed, RedisFeed
from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.speed import PAYMENTS, race, write_payments
from streamdetect import Monitor
from streamdetect.cli import GC_THRESHOLD
from streamdetect.config import load_config
from streamdetect.config.reading import Node
from streamdetect.config.service import read_scores
from streamdetect.destinations.lines import open_scores
from streamdetect.monitor.subscribers import ScoreEncoder
from tests.servers import Receiver, Redis, Topic, any_kafka, get
from tests.service.running import Running

EVENTS, THROUGHPUT_EVENTS, EVENTS_PER_WRITE = 1_000_000, 500_000, 1000
WARM_WRITES, WRITES_PER_PROBE = 200, 4
CHECKPOINT_EVERY = "2s"
SCRAPE_SECONDS = 0.25
FEEDS = {"Kafka": KafkaFeed, "Redis": RedisFeed, "Avro": AvroFeed, "Protobuf": ProtobufFeed}
GOALS = {"Kafka": {"floor": 0.7, "target": 0.9}, "Redis": {"floor": 0.4, "target": 0.6}}
GOALS |= {"Avro": {"floor": 0.7, "target": 1}, "Protobuf": {}}


@cache
def writes(kind: str, folder: Path, events: int = EVENTS) -> list[Any]:
    """The payments as requests. Every few of them ends with a probe: a new card that spends a fortune."""
    lines, packed = iter(write_payments(folder / f"payments-{events}.jsonl", events).read_bytes().splitlines()), []
    for number in range(events // EVENTS_PER_WRITE):
        records = list(map(msgspec.json.decode, islice(lines, EVENTS_PER_WRITE)))
        if number >= WARM_WRITES and number % WRITES_PER_PROBE == 0:
            records[-1] |= {"card": f"probe-{number}", "amount": 1e12}
        packed.append(FEEDS[kind].pack(records, "card"))
    return packed


@contextmanager
def serving(kind: str, folder: Path, packed: list[Any]) -> Iterator[KafkaFeed | RedisFeed]:
    place = folder / uuid.uuid4().hex
    with any_kafka(place) if kind != "Redis" else Redis(place, "--appendonly", "no") as server:
        feed = FEEDS[kind](server)
        for write in packed:
            feed.send(write)
        yield feed


def settings_for(feed: KafkaFeed | RedisFeed, **more: Any) -> dict[str, Any]:
    return PAYMENTS | {"name": uuid.uuid4().hex, "source": feed.source, "checkpoint_every": CHECKPOINT_EVERY} | more


def reach(members: list[Running], events: int) -> None:
    def is_reached() -> bool:
        time.sleep(SCRAPE_SECONDS)
        return sum(member.metric("events_total") or 0 for member in members) >= events

    members[0].until(is_reached)


def run_through(folder: Path, config: dict[str, Any], feed: KafkaFeed | RedisFeed, events: int) -> None:
    with Running(folder, settings_for(feed, **config)) as monitor:
        reach([monitor], events)
        monitor.stop()


def bare_through(feed: KafkaFeed | RedisFeed, events: int) -> None:
    command.python("-c", feed.bare_loop, str(events))


def costs(
    kind: str, folder: Path, packed: list[Any], config: dict[str, Any], rivals: Sequence[Callable] = (bare_through,)
) -> list[float]:
    """Seconds an event for `run`, and for each rival. What each takes for one write is its start-up."""
    events, works = len(packed) * EVENTS_PER_WRITE, (partial(run_through, folder, config), *rivals)
    with serving(kind, folder, packed) as full, serving(kind, folder, packed[:1]) as few:
        for work in works:
            work(few, EVENTS_PER_WRITE)  # fills the caches of compiled code
        turns = [partial(work, *size) for work in works for size in ((full, events), (few, EVENTS_PER_WRITE))]
        seconds = race(*turns)
    return [(whole - start_up) / events for whole, start_up in zip(seconds[::2], seconds[1::2], strict=True)]


def throughput(kind: str, folder: Path) -> Iterator[Figure]:
    ours, bare = (1 / seconds for seconds in costs(kind, folder, writes(kind, folder, THROUGHPUT_EVENTS), PAYMENTS))
    yield Figure(f"{kind}: events a second, streamdetect run", ours)
    yield Figure(f"{kind}: events a second, a loop that only reads", bare)
    yield Figure(f"{kind}: run against the loop", ours / bare, **GOALS[kind])


class Arrivals(list[Any]):
    def append(self, body: Any) -> None:
        super().append((time.monotonic(), body))


def capacity(kind: str, folder: Path) -> float:
    """Events a second by the clock, which is what this machine can really take just now, servers and all."""
    with serving(kind, folder, writes(kind, folder)) as feed, Running(folder, settings_for(feed)) as monitor:
        reach([monitor], 1)
        start, events = time.monotonic(), monitor.metric("events_total")
        reach([monitor], EVENTS)
        return (EVENTS - events) / (time.monotonic() - start)


def latency(kind: str, folder: Path) -> Iterator[Figure]:
    """From just before a probe is written to when its incident has reached the webhook."""
    rate, packed, sent = capacity(kind, folder) / 2, writes(kind, folder), {}
    with serving(kind, folder, packed[:WARM_WRITES]) as feed, Receiver() as hook:
        hook.bodies = Arrivals()
        with Running(folder, settings_for(feed, destinations=[{"webhook": hook.url}])) as monitor:
            monitor.reach(WARM_WRITES * EVENTS_PER_WRITE)
            start = time.monotonic()
            for turn, write in enumerate(packed[WARM_WRITES:]):
                time.sleep(max(0, start + turn * EVENTS_PER_WRITE / rate - time.monotonic()))
                if turn % WRITES_PER_PROBE == 0:
                    sent[f"probe-{WARM_WRITES + turn}"] = time.monotonic()
                feed.send(write)
            seconds = time.monotonic() - start
            monitor.reach(EVENTS)
    first = {body["entity"].get("card"): arrival for arrival, body in reversed(hook.bodies)}
    delays = [1000 * (first.get(card, time.monotonic()) - at) for card, at in sent.items()]
    yield Figure(f"{kind}, half load: events written a second", (EVENTS - WARM_WRITES * EVENTS_PER_WRITE) / seconds)
    yield Figure(f"{kind}, half load: probes never paged, of {len(sent)}", len(sent.keys() - first), 0, 0, True)
    yield Figure(f"{kind}, half load: ms to the webhook, median", np.median(delays))
    yield Figure(f"{kind}, half load: ms to the webhook, p99", np.percentile(delays, 99), 100, 25, True)


def api_latency(folder: Path) -> Iterator[Figure]:
    """Requests to score one event, 50 a second on one connection, while a Redis stream is read at half load."""
    rate, packed, delays = capacity("Redis", folder) / 2, writes("Redis", folder), []
    with (folder / f"payments-{EVENTS}.jsonl").open("rb") as lines:
        asked = list(islice(lines, EVENTS - 1000, None))
    with serving("Redis", folder, packed[:WARM_WRITES]) as feed, Running(folder, settings_for(feed)) as monitor:
        monitor.reach(WARM_WRITES * EVENTS_PER_WRITE)
        client = urllib3.PoolManager(headers={"Content-Type": "application/json"})
        post = partial(client.request, "POST", f"http://{monitor.address}/api/score")
        post(body=asked[0])  # loads the kernels that only requests use

        def write_all() -> None:
            start = time.monotonic()
            for turn, write in enumerate(packed[WARM_WRITES:]):
                time.sleep(max(0, start + turn * EVENTS_PER_WRITE / rate - time.monotonic()))
                feed.send(write)

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write_all)
            while not writing.done():
                start = time.monotonic()
                assert post(body=asked[len(delays) % len(asked)]).status == 200
                delays.append(1000 * (time.monotonic() - start))
                time.sleep(max(0, start + 0.02 - time.monotonic()))
            writing.result()
    yield Figure("POST /api/score, half load: events written a second", rate)
    yield Figure("POST /api/score, half load: ms, median", np.median(delays))
    yield Figure(f"POST /api/score, half load: ms, p99 of {len(delays)}", np.percentile(delays, 99), 20, 5, True)


def scores_cost(kind: str, folder: Path) -> Iterator[Figure]:
    """Processor time to encode and write one event's scores, without the server's."""
    config = load_config(PAYMENTS | {"id": "card"})
    monitor, data = (
        Monitor.from_config(config),
        write_payments(folder / "some.jsonl", 100_000).read_bytes().splitlines(),
    )
    encoder, chunks, encoding = ScoreEncoder(monitor), [], 0.0
    for start in range(0, len(data), 2000):
        result = monitor.process(batch := monitor.decoder.messages(data[start : start + 2000]))
        began = time.process_time()
        chunks.append(encoder.encode(batch, result))
        encoding += time.process_time() - began
    with any_kafka(folder / uuid.uuid4().hex) if kind == "Kafka" else Redis(folder / uuid.uuid4().hex) as server:
        url = Topic(server, None, PARTITIONS).url if kind == "Kafka" else f"{server.url}/scores"
        with closing(open_scores(read_scores(Node(url)))) as sender:
            sender.send(chunks[0])
            began = time.process_time()
            for chunk in chunks:
                sender.send(chunk)
            sending = time.process_time() - began
    yield Figure(f"scores to {kind}: µs an event, encoding", 1e6 * encoding / len(data))
    yield Figure(f"scores to {kind}: µs an event, writing", 1e6 * sending / len(data))


def share_backlog(folder: Path, count: int) -> tuple[float, float]:
    """The processor seconds of the busiest of `count` members, and the seconds by the clock, to read the payments."""
    packed = writes("Kafka", folder)
    with serving("Kafka", folder, []) as feed, Redis(folder / uuid.uuid4().hex) as redis, ExitStack() as stack:
        watches = {"amount": PAYMENTS["watches"]["amount"]}
        settings = settings_for(feed, shard_by="card", state=redis.url, watches=watches)
        members = [stack.enter_context(Running(folder, settings, f"member-{number}")) for number in range(count)]
        members[0].until(
            lambda: all(member.metric("shards", status="held") == PARTITIONS / count for member in members)
        )
        before = list(map(processor_seconds_of, members))
        # Held still, for less than a session, so that all find the whole backlog at once.
        for member in members:
            member.process.send_signal(signal.SIGSTOP)
        for write in packed:
            feed.send(write)
        for member in members:
            member.process.send_signal(signal.SIGCONT)
        start = time.monotonic()
        reach(members, EVENTS)
        return max(np.subtract(list(map(processor_seconds_of, members)), before)), time.monotonic() - start


def processor_seconds_of(member: Running) -> float:
    page = get(f"http://{member.address}/metrics").data.decode()
    return float(page.partition("\nprocess_cpu_seconds_total ")[2].split()[0])


def shards(folder: Path) -> Iterator[Figure]:
    (one, one_by_clock), (two, two_by_clock) = share_backlog(folder, 1), share_backlog(folder, 2)
    yield Figure("shards: events a second, one member", EVENTS / one)
    yield Figure("shards: two members against one, by the busier's processor", one / two)
    yield Figure("shards: two members against one, by the clock", one_by_clock / two_by_clock)


SUITES = {
    "kafka": partial(throughput, "Kafka"),
    "avro": partial(throughput, "Avro"),
    "protobuf": partial(throughput, "Protobuf"),
    "redis": partial(throughput, "Redis"),
    "kafka-latency": partial(latency, "Kafka"),
    "redis-latency": partial(latency, "Redis"),
    "api-latency": api_latency,
    "kafka-scores": partial(scores_cost, "Kafka"),
    "redis-scores": partial(scores_cost, "Redis"),
    "shards": shards,
}


if __name__ == "__main__":
    chosen = parse_arguments(argparse.ArgumentParser(description=__doc__), SUITES).suites
    gc.set_threshold(GC_THRESHOLD)  # as in `run`, for the suites that time its parts in this process
    with tempfile.TemporaryDirectory() as scratch:
        report(figure for name in chosen for figure in SUITES[name](Path(scratch)))
