"""How quickly `run` answers for its pages with 25,000 incidents, and how much they delay an alert.

It is all by the clock, so it is best on an idle machine. Run from the checkout.
"""

import itertools
import tempfile
import threading
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.figures import Figure, parse_arguments, report
from benchmarks.live import Arrivals
from tests.servers import Receiver, get
from tests.service.payments import AMOUNT, START, append
from tests.service.running import Running

INCIDENTS, CARDS, ROUNDS = 25_000, 1000, 10
FIRING = {"resolved": 0, "storm": 19_000}
EVENTS_PER_WRITE, WRITES_PER_SECOND = 1000, 20  # each write ends with a probe, which opens an incident
WATCHES = {
    "amount": AMOUNT | {"where": "amount < 1000"},
    "large": {"rule": "amount > 1000 and amount < 10000", "by": ["card"], "resolve_after": "10m"},
    "probe": {"rule": "amount > 10000", "by": ["card"], "storm": "never"},
}


def history(firing: int) -> list[dict[str, object]]:
    """An incident a minute, each of another card, and then a storm."""
    times = START + np.r_[60.0 * np.arange(-INCIDENTS + firing, 0) - 3600, np.linspace(-60, 0, firing)]
    events = [{"ts": ts, "card": f"c{n}", "amount": 2000 + n % 5000} for n, ts in enumerate(times.tolist())]
    return events + [{"ts": START, "card": f"c{n % CARDS}", "amount": 20 + n % 7} for n in range(10 * CARDS)]


def feed(path: Path, stop: threading.Event, sent: dict[str, float]) -> None:
    amounts = np.random.default_rng(0).lognormal(3, 0.3, EVENTS_PER_WRITE).round(2).tolist()
    for number in itertools.count():
        events = [{"ts": START + number / 20, "card": f"c{n}", "amount": each} for n, each in enumerate(amounts)]
        events[-1] |= {"card": f"probe-{number}", "amount": 1e6}
        append(path, events)
        sent[f"probe-{number}"] = time.monotonic()
        if stop.wait(1 / WRITES_PER_SECOND):
            return


def measure(suite: str, folder: Path) -> Iterator[Figure]:
    append(path := folder / "payments.jsonl", events := history(FIRING[suite]))
    with Receiver() as receiver, ThreadPoolExecutor(1) as pool:
        receiver.bodies, stop = Arrivals(), threading.Event()
        sent: dict[str, float] = {}
        destination = {"webhook": receiver.url, "match": {"watch": ["probe"]}}
        settings = {"name": suite, "time": "ts", "source": str(path), "watches": WATCHES, "group": "never"}
        with Running(folder, settings | {"destinations": [destination], "history": "all"}) as run:
            run.reach(len(events))
            site = f"http://{run.address}"
            listed = get(f"{site}/api/incidents?watch=large&limit=1").json()["incidents"][0]
            yield Figure(f"{suite}: incidents", get(f"{site}/api/incidents?members=true").json()["total"])
            pages = {
                "the overview": "/",
                "the list": "/incidents",
                "far down it, by score": "/incidents?members=true&sort=score&offset=20000",
                "a search": "/incidents?search=c123",
                "the timeline": "/timeline",
                "an incident": f"/incidents/{listed['id']}",
                "an entity": "/entity?entity.card=c7",
            }
            feeding = pool.submit(feed, path, stop, sent)
            try:
                assert all(get(site + each).status == 200 for each in pages.values())  # compiles the templates
                quiet_from = time.monotonic() + 1
                time.sleep(6)
                busy_from, taken = time.monotonic(), {name: [0.0] * ROUNDS for name in pages}
                for turn, (name, page) in itertools.product(range(ROUNDS), pages.items()):
                    started = time.monotonic()
                    assert get(site + page).status == 200
                    taken[name][turn] = 1000 * (time.monotonic() - started)
            finally:
                stop.set()
            feeding.result()
            run.until(lambda: len(receiver.bodies) >= len(sent))
            pause = run.metric("checkpoint_pause_seconds")
    for name, times in taken.items():
        yield Figure(f"{suite}: {name}, median (ms)", float(np.median(times)), 300, lower_is_better=True)
    yield Figure(f"{suite}: the slowest of all (ms)", max(map(max, taken.values())))
    yield Figure(f"{suite}: a checkpoint's pause, which delays both (ms)", 1000 * pause)
    delays = [(sent[card := body["entity"]["card"]], arrived - sent[card]) for arrived, body in receiver.bodies]
    for name, start, end in (("no pages", quiet_from, busy_from), ("one page after another", busy_from, np.inf)):
        own = [1000 * delay for at, delay in delays if start <= at < end]
        yield Figure(f"{suite}: to an alert, {name}, median (ms)", float(np.median(own)))
        yield Figure(f"{suite}: to an alert, {name}, longest (ms)", max(own))


def main() -> None:
    for_suites = parse_arguments(ArgumentParser(description=__doc__), list(FIRING)).suites
    with tempfile.TemporaryDirectory() as name:
        folders = {suite: Path(tempfile.mkdtemp(dir=name)) for suite in for_suites}
        report(figure for suite, folder in folders.items() for figure in measure(suite, folder))


if __name__ == "__main__":
    main()
