"""The demo: plays the simulated stream under a live panel, then compares what was found with what was planted."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from streamdetect import demo
from streamdetect.cli.terminal import SEVERITY_STYLES, Indented, column, open_console, table
from streamdetect.config import Address
from streamdetect.monitor import Change, Incident, Monitor, WatchStatus
from streamdetect.service.run import stop_on_signals
from streamdetect.service.standalone import StandalonePage
from streamdetect.text import counted
from streamdetect.web.server import bind, serving

SECONDS = 28
FRAMES = 224

BARS = "▁▂▃▄▅▆▇█"
WIDEST = 100


def play(seed: int, speed: float, stay: bool) -> None:
    console, monitor = open_console(), Monitor.from_config(demo.CONFIG)
    with bind(Address("127.0.0.1", 0)) as listener:
        page = StandalonePage(monitor, Address(*listener.getsockname()))
        with serving(page.app, listener):
            stream(demo.simulate(seed), monitor, page, speed)
            # The demo ends by itself, unless someone has opened the page and may still be reading it.
            if stay or (page.was_visited and console.file.isatty()):
                with stop_on_signals() as stop:
                    console.print(f"\nThe incidents stay at {page.access.url}/ until Ctrl-C.")
                    stop.wait()
            else:
                console.print("`streamdetect demo --stay` keeps the incident page open afterwards.")


def stream(simulation: demo.Simulation, monitor: Monitor, page: StandalonePage, speed: float) -> None:
    console = open_console()
    console.print(
        f"Two weeks of simulated card payments, with {len(simulation.planted)} incidents planted in them.\n"
        "The monitor starts knowing nothing, and learns what is normal as it goes.\n"
        f"See each incident, and give your verdict, at {page.access.url}/\n"
    )
    incidents: dict[str, Incident] = {}

    def announce(changes: list[Change]) -> None:
        for change in changes:
            incidents[change.incident.id] = change.incident
            if change.kind == "opened":
                console.print(Indented(announcement(change.incident), by=0))

    times = simulation.times
    cuts = np.searchsorted(times, np.linspace(times[0], times[-1], FRAMES + 1)[1:], "right").tolist()
    traffic = []
    starting = Text("Starting. The first run compiles the detectors, which takes a few seconds.", "dim")
    animated = console.file.isatty()
    with Live(starting, console=console, transient=True, auto_refresh=False) if animated else nullcontext() as live:
        for start, stop in pairwise([0, *cuts]):
            due = time.monotonic() + SECONDS / FRAMES / speed
            with page.lock:
                announce(page.note(monitor.process(simulation.columns(start, stop)).changes))
            if live:
                traffic.append(stop - start)
                latest = simulation.records(max(0, stop - 3), stop)
                with page.lock:
                    live.update(dashboard(monitor, traffic, latest, console.width), refresh=True)
                time.sleep(max(0, due - time.monotonic()))
        with page.lock:
            announce(page.note(monitor.finish().changes))
    for part in comparison(simulation, list(incidents.values()), monitor.config.budget.text):
        console.print(part)


def announcement(incident: Incident) -> RenderableType:
    line = table(column(), column(), column(wrap=True))
    watch = Text(f"{incident.watch:<12}", SEVERITY_STYLES[incident.severity])
    line.add_row(Text(day_and_time(incident.opened or ""), "dim"), watch, incident.summary)
    return line


def comparison(simulation: demo.Simulation, incidents: list[Incident], budget: str) -> Iterator[RenderableType]:
    found = [any(map(planted.found_by, incidents)) for planted in simulation.planted]
    yield Text(f"\nFound {sum(found)} of {len(found)} planted incidents in {len(simulation):,} payments", "bold")
    rows = table(column(), column(), column(wrap=True))
    for planted, was_found in zip(simulation.planted, found, strict=True):
        rows.add_row(Text("found", "green") if was_found else Text("missed", "bold red"), planted.kind, planted.story)
    yield Indented(rows)

    others = simulation.unexplained(incidents)
    yield Text.assemble((f"\n{counted(len(others), 'false incident')}", "bold"), f", with a budget of {budget}")
    for incident in others:
        yield Indented(announcement(incident))
    yield "\nNext: `streamdetect demo --write DIR` saves these events and their config."


def dashboard(
    monitor: Monitor, traffic: Sequence[int], latest: Sequence[Mapping[str, Any]], width: int
) -> RenderableType:
    """`traffic` holds the number of payments in each frame so far."""
    width = min(width, WIDEST)
    title = f"{day_and_time(latest[-1]['ts'])} · {monitor.events:,} payments"
    content = Group(sparkline(traffic, width - 4), "", payments(latest), "", watches(monitor.status()))
    panel = Panel(
        content,
        title=Text(title, "bold not dim"),
        title_align="left",
        subtitle=f"{len(traffic) / FRAMES:.0%} · Ctrl-C stops",
        subtitle_align="right",
        border_style="dim",
        width=width,
    )
    return Padding(panel, (1, 0, 0, 0), expand=False)


def day_and_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone(UTC):%a %d %b %H:%M}"


def sparkline(traffic: Sequence[int], width: int) -> Text:
    highest = max(traffic) + 1
    return Text("".join(BARS[count * len(BARS) // highest] for count in traffic[-width:]), "cyan")


def payments(latest: Sequence[Mapping[str, Any]]) -> Text:
    line = "card {card:<6} bank {bank:<6} {merchant:<12} {amount:>8,.2f}  {status}"
    return Text("\n".join(map(line.format_map, latest)), "dim", no_wrap=True)


def watches(statuses: Sequence[WatchStatus]) -> RenderableType:
    numbers = (column(f"{header:>9}", "right") for header in ("entities", "scored", "incidents"))
    rows = table(column("watch"), *numbers, column("state"))
    for watch in statuses:
        counts = (f"{count:,}" for count in (watch.entities, watch.outcomes["scored"], watch.opened))
        rows.add_row(watch.name, *counts, state(watch))
    return rows


def state(watch: WatchStatus) -> Text:
    if watch.firing:
        return Text(f"{watch.firing} firing", "bold red")
    return Text("warming up", "yellow") if watch.warming_up else Text("quiet", "green")
