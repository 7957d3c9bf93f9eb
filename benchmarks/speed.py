"""The speed of the whole monitor, in processor time, against a rival measured in the same run."""

import argparse
import re
import resource
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from benchmarks import command
from benchmarks.figures import Figure, parse_arguments, report
from streamdetect import Monitor
from streamdetect.demo import Simulation, simulate
from streamdetect.events import Decoder, read_file

REPEATS = 3
EVENTS, EVENTS_PER_SECOND, EVENTS_PER_WRITE = 5_000_000, 100, 50_000
PAYMENTS = {
    "time": "ts",
    "watches": {
        "amount": {"fields": ["amount"], "by": ["card"], "peers": ["bank", "segment"], "method": "baseline"},
        "volume": {"window": "5m", "fields": ["count()"], "by": ["merchant"]},
    },
}
BY_CARD = PAYMENTS | {"watches": PAYMENTS["watches"] | {"volume": PAYMENTS["watches"]["volume"] | {"by": ["card"]}}}
FEATURE_EVENTS = 1_000_000
LOG_LINES = 100_000
TEXT_LOGS = {
    "combined": (
        '10.0.0.{1} - - [{0:%d/%b/%Y:%X} +0000] "GET /item/{1} HTTP/1.1" 200 {1} "https://example.com/" "Mozilla/5.0"',
        r'(?P<client>\S+) \S+ (?P<user>\S+) \[(?P<time>.*?)\] "(?P<method>\S+) (?P<path>\S+) (?P<protocol>\S+)" '
        r'(?P<status>\d+) (?P<bytes>\S+) "(?P<referrer>[^"]*)" "(?P<agent>[^"]*)"',
    ),
    "syslog": (
        "{0:%b %e %X} web-{1} sshd[{1}]: Failed password for root from 203.0.113.9 port {1} ssh2",
        r"(?P<time>\w+ +\d+ \S+) (?P<host>\S+) (?P<program>\w+)\[(?P<pid>\d+)\]: (?P<message>.*)",
    ),
    "logfmt": (
        'time={0:%FT%X}Z level=info host=web-{1} msg="request done" size={1}',
        r'time=(?P<time>\S+) level=(?P<level>\S+) host=(?P<host>\S+) msg="(?P<msg>[^"]*)" size=(?P<size>\d+)',
    ),
    "pattern": ("{0:%F %X} [INFO] web-{1} sent {1}", r"^(?P<time>\S+ \S+) \[\w+\] (?P<host>\S+) sent (?P<size>\d+)"),
}
JSON_LOOP = "import sys\nfrom json import loads\nfor line in open(sys.argv[1]): loads(line)"


def processor_seconds() -> float:
    """Used so far by this process and its children. Unlike the clock, it leaves out a busy machine's other work."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def timed(work: Callable[[], object]) -> float:
    before = processor_seconds()
    work()
    return processor_seconds() - before


def race(*works: Callable[[], object]) -> list[float]:
    """The median seconds of each. They take turns, so that a slow spell falls on all alike."""
    rounds = [[timed(work) for work in works] for _ in range(REPEATS)]
    return list(map(median, zip(*rounds, strict=True)))


def payments() -> Simulation:
    """At least `EVENTS` payments by 100,000 cards at 2,000 merchants."""
    simulation = simulate(days=18, cards=100_000, merchants=2000)
    times = simulation.payments["time"]
    times *= len(times) / EVENTS_PER_SECOND / times[-1]
    return simulation


def write_payments(path: Path, events: int) -> Path:
    """An id and a currency, which no watch reads, bring each line to about 185 bytes."""
    simulation, encoder = payments(), msgspec.json.Encoder()
    with path.open("wb") as file:
        for start in range(0, events, EVENTS_PER_WRITE):
            records = enumerate(simulation.records(start, min(start + EVENTS_PER_WRITE, events)), start)
            file.write(encoder.encode_lines([each | {"id": f"{at:022d}", "currency": "EUR"} for at, each in records]))
    return path


def start_up(folder: Path) -> Iterator[Figure]:
    events = write_payments(folder / "few.jsonl", 500)
    scan = partial(command.scan, events, PAYMENTS, NUMBA_CACHE_DIR=str(folder / "compiled"))
    yield Figure("start-up, first ever: seconds", timed(scan), floor=15, target=5, lower_is_better=True)
    yield Figure("start-up, cached: seconds", race(scan)[0], floor=1, target=0.5, lower_is_better=True)


def scan_payments(folder: Path) -> Iterator[Figure]:
    command.scan(write_payments(folder / "few.jsonl", 500), PAYMENTS)  # fills the cache of compiled code
    events = write_payments(folder / "payments.jsonl", EVENTS)
    scans = (partial(command.scan, events, config) for config in (PAYMENTS, BY_CARD))
    ours, by_card, rival = race(*scans, partial(command.python, "-c", JSON_LOOP, events))
    yield Figure("payments: events a second, streamdetect scan", EVENTS / ours)
    yield Figure("payments: events a second, json.loads loop", EVENTS / rival)
    yield Figure("payments: scan against the loop", rival / ours, floor=1.3, target=2)
    yield Figure("payments: the same with the windows by card", rival / by_card, floor=1, target=1.5)


def feature_configs(table: Path) -> dict[str, dict[str, Any]]:
    """`PAYMENTS`, with one thing added to each."""
    amount, volume = PAYMENTS["watches"].values()
    watches = {
        "a rule": {"rule": {"rule": "amount > 10000", "by": ["card"]}},
        "first_seen": {"rule": {"rule": "first_seen(merchant) and score(amount) > 6", "by": ["card"]}},
        "show": {"amount": amount | {"show": ["id", "merchant"]}, "volume": volume | {"show": ["bank"]}},
        "arithmetic": {"volume": volume | {"fields": ["sum(amount) / count()"]}},
        "a pattern": {"amount": amount | {"where": "extract(merchant, '^([a-z]+)-') != 'atm'"}},
        "lookup": {"amount": amount | {"where": "lookup(merchants, merchant, 'tier') != 'trusted'"}},
        "label_count": {"rule": {"rule": "label_count(merchant over 7d) > 3", "by": ["merchant"]}},
    }
    keys = {
        "lookup": {"tables": {"merchants": {"file": str(table), "key": "merchant"}}},
        "label_count": {"id": "id", "labels": {"wait": "30d"}},
        "sensitive": {"sensitive": {"card": "last4"}},
        "group": {"group": {"by": ["merchant"]}},
        "dedupe": {"id": "id", "dedupe": "10m"},
    }
    return {
        name: PAYMENTS | keys.get(name, {}) | {"watches": PAYMENTS["watches"] | watches.get(name, {})}
        for name in watches | keys
    }


def features(folder: Path) -> Iterator[Figure]:
    """What each adds to a scan of the payments, without start-up."""
    events, table = write_payments(folder / "some.jsonl", FEATURE_EVENTS), folder / "merchants.csv"
    merchants = sorted({each["merchant"] for each in payments().records(0, 100_000)})
    table.write_text("merchant,tier\n" + "".join(f"{name},ordinary\n" for name in merchants))
    configs = feature_configs(table)
    plain, *others = race(*(partial(_score, events, config) for config in (PAYMENTS, *configs.values())))
    yield Figure("payments: microseconds an event", plain / FEATURE_EVENTS * 1e6)
    for name, seconds in zip(configs, others, strict=True):
        yield Figure(f"with {name}: times as long", seconds / plain)


def _score(events: Path, config: dict[str, Any]) -> None:
    monitor = Monitor.from_config(config)
    for batch, _ in read_file(events, monitor.decoder):
        monitor.process(batch)


def small_calls(folder: Path) -> Iterator[Figure]:
    records, monitor = payments().records(0, 105_000), Monitor.from_config(PAYMENTS)
    monitor.process(records[:100_000])
    seconds = timed(lambda: [monitor.process(record) for record in records[100_000:]])
    yield Figure("Monitor.process of one dict: microseconds", seconds / 5000 * 1e6)


def text_logs(folder: Path) -> Iterator[Figure]:
    """Each format from bytes to columns, against the loop that one would write: a regular expression for each line."""
    start = datetime(2026, 3, 2)
    for name, (template, expression) in TEXT_LOGS.items():
        events = ((start + timedelta(seconds=at // EVENTS_PER_SECOND), at * 7919 % 10_007) for at in range(LOG_LINES))
        (path := folder / "text.log").write_text("".join(template.format(*each) + "\n" for each in events))
        size = "bytes" if name == "combined" else "pid" if name == "syslog" else "size"
        line_format = {"pattern": expression} if name == "pattern" else name
        watches = {"size": {"fields": [size], "by": ["client" if name == "combined" else "host"]}}
        decoder = Monitor.from_config({"format": line_format, "time": "time", "watches": watches}).decoder
        ours, rival = race(partial(_decode, path, decoder), partial(_match_lines, path, re.compile(expression)))
        yield Figure(f"{name}: lines a second", LOG_LINES / ours)
        yield Figure(f"{name}: against the loop", rival / ours)


def _decode(path: Path, decoder: Decoder) -> None:
    assert not any(batch.rejected.any() for batch, _ in read_file(path, decoder))


def _match_lines(path: Path, expression: re.Pattern[str]) -> None:
    with path.open() as lines:
        assert all(match and match.groupdict() for match in map(expression.match, lines))


# Each is given a folder for its files.
SUITES = {
    "start-up": start_up,
    "payments": scan_payments,
    "features": features,
    "calls": small_calls,
    "text": text_logs,
}


if __name__ == "__main__":
    chosen = parse_arguments(argparse.ArgumentParser(description=__doc__), SUITES).suites
    with tempfile.TemporaryDirectory() as scratch:
        report(figure for name in chosen for figure in SUITES[name](Path(scratch)))
