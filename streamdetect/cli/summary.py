"""The summary that `scan` prints."""

import math
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from streamdetect.backtest import ScanResult
from streamdetect.backtest.result import unscored, warnings
from streamdetect.cli.terminal import SEVERITY_STYLES, Indented, column, counted, local_time, table
from streamdetect.config import Config, format_duration
from streamdetect.text import printable


def show_summary(console: Console, report: ScanResult, config: Config, seconds: float) -> None:
    sections = [overview(report, config, seconds), incidents(report, config), watches(report), rejected(report)]
    for section in [*sections, accuracy(report, config)]:
        for part in section:
            console.print(part)


def overview(report: ScanResult, config: Config, seconds: float) -> Iterator[RenderableType]:
    span = ""
    if report.span:
        earliest, latest = (local_time(moment, config.timezone) for moment in report.span)
        span = f", from {earliest} to {latest} {config.timezone}"
    yield f"Scanned {counted(report.events, 'event')} in {seconds:.1f} s{span}."
    if report.sorted:
        yield "The events were out of order, so they were sorted by time. --keep-order replays them as they come."
    elif not report.in_order:
        yield Text("The events were out of order, and were replayed as they came.", "yellow")
    yield from (Text(warning, "yellow") for warning in report.warnings())
    if report.gaps:
        longest = f", the longest {len(report.longest_gaps)} below" if report.gaps > len(report.longest_gaps) else ""
        yield Text(f"The stream has {counted(report.gaps, 'gap')} with no events{longest}:", "yellow")
    for seconds, start in report.longest_gaps:
        yield Indented(Text(f"{format_duration(seconds)} from {local_time(start, config.timezone)}", "yellow"))


def incidents(report: ScanResult, config: Config) -> Iterator[RenderableType]:
    yield ""
    if not report.incidents:
        yield no_incidents(report)
        return
    heading = Text(counted(report.incidents, "incident"), "bold")
    if 0 < len(report.highest) < report.incidents:
        heading.append(
            f", the highest {len(report.highest):,} below (--top shows more, --incidents writes all)", "not bold"
        )
    yield heading
    if not report.highest:
        return
    rows = table(column("score", "right"), column("opened"), column("watch"), column("what happened", wrap=True))
    for incident in report.highest:
        rows.add_row(
            Text(f"{incident.score:.1f}", SEVERITY_STYLES[incident.severity]),
            local_time(incident.opened, config.timezone) if incident.opened else f"event {incident.position + 1:,}",
            printable(incident.watch),
            Text.assemble(incident.summary, (" (still firing)" if incident.status == "firing" else "", "dim")),
        )
    yield Indented(rows)


def no_incidents(report: ScanResult) -> Text:
    """The heading is green only if every watch scored some event."""
    idle = [printable(watch.name) for watch in report.watches if not watch.outcomes["scored"]]
    if len(idle) == len(report.watches):
        return Text("No incidents: nothing was scored", "bold yellow")
    if idle:
        return Text(f"No incidents, but no event was scored by {', '.join(idle)}", "bold yellow")
    return Text("No incidents", "bold green")


def watches(report: ScanResult) -> Iterator[RenderableType]:
    yield ""
    yield Text("Watches", "bold")
    numbers = (column(header, "right") for header in ("entities", "incidents", "scored"))
    rows = table(column("watch"), column("method"), *numbers, column("not scored", wrap=True))
    for watch in report.watches:
        counts = (f"{count:,}" for count in (watch.entities, watch.opened, watch.outcomes["scored"]))
        rows.add_row(printable(watch.name), watch.method, *counts, unscored(watch) or "none")
    yield Indented(rows)
    for watch in report.watches:
        for warning in warnings(watch):
            yield Indented(Text(f"{printable(watch.name)} {warning}.", "yellow"))


def rejected(report: ScanResult) -> Iterator[RenderableType]:
    if not report.rejected:
        return
    yield ""
    yield Text(counted(sum(each.count for each in report.rejected), "rejected event"), "bold yellow")
    rows = table(column("events", "right"), column("reason"), column("the first", wrap=True))
    for each in report.rejected:
        rows.add_row(f"{each.count:,}", each.reason, printable(each.example))
    yield Indented(rows)


def accuracy(report: ScanResult, config: Config) -> Iterator[RenderableType]:
    if not (found := report.evaluation):
        return
    yield ""
    share = (
        f"{found.anomalous:,} of {found.events:,} are labelled anomalous ({found.anomalous / max(found.events, 1):.2%})"
    )
    unlabelled = f"; {found.unlabelled:,} without a label count as normal" if found.unlabelled else ""
    yield Text.assemble(("By event", "bold"), f": {share}{unlabelled}")
    rows = _table("flagged", "precision", "recall", "F1", "ROC-AUC", "avg precision")
    overall = [("(any)", found.overall)] if len(found.by_event) > 1 else []
    for name, each in [*found.by_event.items(), *overall]:
        figures = (each.hits.precision, each.hits.recall, each.hits.f_measure, *each.ranking)
        rows.add_row(printable(name), f"{each.hits.raised:,}", *map(_figure, figures))
    yield Indented(rows)

    yield ""
    yield Text.assemble(("By incident", "bold"), ": an episode is an unbroken run of one entity's anomalous events")
    rows = _table("incidents", "episodes", "precision", "recall", "F1", "time to detect")
    for name, (hits, delay) in found.by_incident.items():
        shares = map(_figure, (hits.precision, hits.recall, hits.f_measure))
        rows.add_row(printable(name), f"{hits.raised:,}", f"{hits.present:,}", *shares, _delay(delay, config))
    yield Indented(rows)
    if report.labels and (cut_short := report.labels.cut_short):
        warning = f"{counted(cut_short, 'event')} could not wait for a label, and counted as normal"
        yield Indented(Text(f"{warning}: raise `labels.max_events`.", "yellow"))


def _table(*headers: str) -> Table:
    return table(column("watch", wrap=True), *(column(header, "right") for header in headers))


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"


def _delay(delay: float, config: Config) -> str:
    if math.isnan(delay):
        return "-"
    if config.time is None:
        return counted(round(delay), "event")
    unit = 3600 if delay >= 86_400 else 60 if delay >= 3600 else 1
    return format_duration(round(delay / unit) * unit)
