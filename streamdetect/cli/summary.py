"""The summary that `scan` prints."""

import math
from collections.abc import Iterator, Mapping

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from streamdetect.backtest import ScanResult
from streamdetect.backtest.evaluation import EventAccuracy
from streamdetect.backtest.result import no_incidents, unscored
from streamdetect.cli.terminal import SEVERITY_STYLES, Indented, column, local_time, table, when
from streamdetect.config import Config, format_duration
from streamdetect.config.quantities import elapsed
from streamdetect.monitor import Incident
from streamdetect.text import counted, printable

_BY_EVENT = ("flagged", "precision", "recall", "F1", "ROC-AUC", "avg precision")


def show_summary(console: Console, report: ScanResult, config: Config, seconds: float) -> None:
    sections = [overview(report, config, seconds), incidents(report, config), watches(report), rejected(report)]
    for section in [*sections, accuracy(report, config), budgets(report, config)]:
        for part in section:
            console.print(part)


def show_comparison(console: Console, reports: Mapping[str, tuple[ScanResult, Config]]) -> None:
    """A column for each config, by its name, and a row for each figure."""
    columns = [dict(_compared(report, config)) for report, config in reports.values()]
    rows = table(column("", wrap=True), *(column(printable(name), "right", wrap=True) for name in reports))
    for heading in sorted({heading: None for figures in columns for heading in figures}, key=lambda each: each[0]):
        rows.add_row(heading[1], *(figures.get(heading, "-") for figures in columns))
    console.print(rows)
    for name, (report, _) in reports.items():
        for warning in [*report.warnings(), *report.watch_warnings()]:
            console.print(Text(f"{printable(name)}: {warning}", "yellow"))
    for name, (report, config) in reports.items():
        for part in budgets(report, config, f" for {printable(name)}"):
            console.print(part)


def _compared(report: ScanResult, config: Config) -> Iterator[tuple[tuple[int, str], str]]:
    """Each figure with its section and heading. Those of all watches together come first."""
    yield (0, "events"), f"{report.events:,}"
    yield (0, "rejected"), f"{sum(each.count for each in report.rejected):,}"
    yield (0, "budget"), config.budget.text
    yield (0, "pages"), f"{report.pages:,}"
    yield (0, "incidents"), f"{report.incidents:,}"
    for watch in report.watches:
        yield (1, f"  by {printable(watch.name)}"), f"{watch.opened:,}"
    if found := report.evaluation:
        alerts = [each.hits for each in found.by_incident.values()]
        yield (2, "false incidents"), f"{sum(each.raised - each.right for each in alerts):,}"
        yield (2, "anomalous events caught"), f"{found.overall.hits.found:,} of {found.anomalous:,}"
        yield from zip(((2, header) for header in _BY_EVENT), _by_event(found.overall), strict=True)


def overview(report: ScanResult, config: Config, seconds: float) -> Iterator[RenderableType]:
    span = ""
    if report.span:
        earliest, latest = (local_time(moment, config.timezone) for moment in report.span)
        span = f", from {earliest} to {latest} {config.timezone}"
    yield f"Scanned {counted(report.events, 'event')} in {seconds:.1f} s{span}."
    if (labels := report.labels) and (read := labels.joined + labels.unmatched + labels.unreadable + labels.scheduled):
        joined = labels.joined + labels.joined_later
        others = {"not yet due at the end": labels.scheduled, "unreadable": labels.unreadable}
        others["without a waiting event"] = labels.unmatched - labels.joined_later
        rest = "".join(f", {count:,} {why}" for why, count in others.items() if count)
        yield f"{counted(read, 'label')}: {joined:,} joined{rest}."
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
        is_clear = all(watch.outcomes["scored"] for watch in report.watches)
        yield Text(no_incidents(report), "bold green" if is_clear else "bold yellow")
        return
    heading = Text(counted(report.incidents, "incident"), "bold")
    if report.pages < report.incidents:
        heading.append(f" in {counted(report.pages, 'page')}")
    if 0 < len(report.highest) < report.pages:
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
            when(incident.opened, incident.position, config.timezone),
            printable(incident.watch),
            Text.assemble(incident.summary, (_remarks(incident, config), "dim")),
        )
        if members := incident.members:
            for member in members.worst:
                rows.add_row("", "", Text(f"└ {printable(member.watch)}", "dim"), Text(member.summary, "dim"))
            if more := members.count - len(members.worst):
                rows.add_row("", "", "", Text(f"and {more:,} more", "dim"))
    yield Indented(rows)


def _remarks(incident: Incident, config: Config) -> str:
    """The summary is about the peak, which may have come long after the opening."""
    opened, peak = when(incident.opened, incident.position, config.timezone), incident.peak
    at = opened
    if peak and not (incident.members or incident.evidence.span):
        at = when(peak.time, peak.position, config.timezone)
    remarks = {f"at {at}": at != opened, "still firing": incident.status == "firing"}
    remarks["info"] = incident.severity == "info"  # the severity, which otherwise only a colour shows
    return "".join(f" ({remark})" for remark, applies in remarks.items() if applies)


def watches(report: ScanResult) -> Iterator[RenderableType]:
    yield ""
    yield Text("Watches", "bold")
    numbers = (column(header, "right") for header in ("entities", "incidents", "scored"))
    rows = table(column("watch"), column("method"), *numbers, column("not scored", wrap=True))
    for watch in report.watches:
        counts = (f"{count:,}" for count in (watch.entities, watch.opened, watch.outcomes["scored"]))
        rows.add_row(printable(watch.name), watch.method, *counts, unscored(watch) or "none")
    yield Indented(rows)
    yield from (Indented(Text(warning, "yellow")) for warning in report.watch_warnings())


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
    rows = _table(*_BY_EVENT)
    overall = [("(any)", found.overall)] if len(found.by_event) > 1 else []
    for name, each in [*found.by_event.items(), *overall]:
        rows.add_row(printable(name), *_by_event(each))
    yield Indented(rows)

    yield ""
    yield Text.assemble(("By incident", "bold"), ": an episode is an unbroken run of one entity's anomalous events")
    rows = _table("incidents", "episodes", "precision", "recall", "F1", "time to detect")
    for name, (hits, delay, *_) in found.by_incident.items():
        shares = map(_figure, (hits.precision, hits.recall, hits.f_measure))
        wait = "-" if math.isnan(delay) else elapsed(delay, timed=bool(config.time))
        rows.add_row(printable(name), f"{hits.raised:,}", f"{hits.present:,}", *shares, wait)
    yield Indented(rows)


def budgets(report: ScanResult, config: Config, whose: str = "") -> Iterator[RenderableType]:
    if not (report.evaluation and report.evaluation.by_budget):
        return
    yield ""
    yield Text.assemble((f"By budget{whose}", "bold"), ": estimated from the same scores; * is the one in force")
    rows = _table("budget", "caught", "recall", "precision", "incidents", "false")
    for name, outcomes in report.evaluation.by_budget.items():
        for each in outcomes:
            in_force = each.factor == 1 and config.watches[name].statistic_threshold is None
            rows.add_row(
                printable(name) if each is outcomes[0] else "",
                "* " * in_force + each.budget,
                f"{each.hits.found:,}",
                *map(_figure, (each.hits.recall, each.hits.precision)),
                f"{each.incidents:,}",
                f"{each.false_incidents:,}",
            )
    yield Indented(rows)


def _by_event(accuracy: EventAccuracy) -> list[str]:
    hits = accuracy.hits
    return [f"{hits.raised:,}", *map(_figure, (hits.precision, hits.recall, hits.f_measure, *accuracy.ranking))]


def _table(*headers: str) -> Table:
    return table(column("watch", wrap=True), *(column(header, "right") for header in headers))


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"
