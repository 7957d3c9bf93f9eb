"""Kill the live monitor at random moments, and check that it ends as an unbroken one does. Run from the checkout."""

import tempfile
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from benchmarks.figures import parse_arguments
from tests.servers import Receiver, Redis, Topic, any_kafka
from tests.service.payments import append, keyed
from tests.service.soak import Outcome, soak


def run(source: str, directory: Path, kills: int, seed: int) -> Outcome:
    with Redis(directory / "redis") as redis, any_kafka(directory / "broker") as broker, Receiver() as receiver:
        path, topic = directory / "payments.jsonl", Topic(broker, None, 5)
        kafka = {"brokers": broker, "topics": topic.name, "group": topic.name}
        settings, produce = {
            "file": ({"source": str(path), "state": str(directory / "state")}, partial(append, path)),
            "redis": ({"source": f"{redis.url}/payments", "state": redis.url}, partial(redis.add, "payments")),
            "kafka": ({"source": kafka, "state": redis.url}, lambda events: topic.produce(keyed(events))),
        }[source]
        return soak(directory, settings, produce, receiver, kills, seed, each_round=10_000, scores_in=redis)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parse_arguments(parser, ["file", "redis", "kafka"])
    for source in options.suites:
        with tempfile.TemporaryDirectory() as directory:
            events, incidents, repeats = run(source, Path(directory), options.kills, options.seed)
        print(
            f"{source}: {options.kills} kills, {events:,} events, {incidents} pages delivered and every score written "
            f"as in an unbroken run, {repeats} deliveries repeated",
            flush=True,
        )


if __name__ == "__main__":
    main()
