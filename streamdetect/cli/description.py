"""A config in words, as `check` prints it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from streamdetect.cli.terminal import Indented, column, table
from streamdetect.config import Config, WatchConfig, format_duration
from streamdetect.errors import StateError
from streamdetect.monitor import Monitor, WatchStatus
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.text import counted, printable

Facts = Iterator[tuple[str, str]]
DIRECTIONS = {"up": "high values", "down": "low values", "both": "high and low values"}


def show_description(console: Console, path: Path, monitor: Monitor) -> None:
    config = monitor.config
    show_facts(
        console,
        Text(f"{printable(str(path))} is valid", "bold green"),
        [*about_monitor(monitor), *about_tables(monitor)],
    )
    for status in monitor.status():
        console.print()
        heading = Text.assemble("Watch ", (printable(status.name), "bold"))
        show_facts(console, heading, about_watch(config.watches[status.name], status))


def show_state(console: Console, config: Config, connect: bool) -> None:
    """A state that cannot be read does not make the config invalid."""
    from streamdetect.service.preview import preview

    try:
        is_remote = config.storage.redis and not connect
        lines = ["it is in Redis: add --connect to see which watches would restart"] if is_remote else preview(config)
    except (StateError, OSError) as error:
        lines = [f"it cannot be read: {error}"]
    console.print()
    console.print(Text("Saved state", "bold"))
    console.print(Indented(Text("\n".join(map(printable, lines)))))


def show_facts(console: Console, heading: Text, facts: Iterable[tuple[str, str]]) -> None:
    rows = table(column(), column(wrap=True))
    for label, fact in facts:
        rows.add_row(Text(f"{label:<9}", "dim"), printable(fact))
    console.print(heading)
    console.print(Indented(rows))


def about_monitor(monitor: Monitor) -> Facts:
    config = monitor.config
    yield "reads", ", ".join(config.schema.fields)
    if masks := config.sensitive:
        read = [*config.schema.fields, *config.derive]
        masked = [f"{field} ({kind})" for field in dict.fromkeys(read) if (kind := masks.kind_of(field))]
        key = "with `sensitive_key`" if masks.secret else "with a key that is kept with the state"
        yield "masks", f"{', '.join(masked)}, {key}" if masked else "nothing, since no sensitive field is read"
    yield "time", f"event time, in {config.timezone}" if config.time else "none: events are taken as they come"
    yield "budget", f"{config.budget.text} false incidents"
    if config.labels and monitor.labels:
        wait = format_duration(config.labels.wait) if config.time else counted(int(config.labels.wait), "event")
        source = "" if config.labels.source else "; `run` has no `labels.source` to read them from"
        yield "labels", f"joined on {config.id} for {wait}{source}"
        yield "", f"all of up to {counted(monitor.labels.most, 'event')} can wait, and a sample of any more"
    if getattr(config.source, "schema_registry", None):
        from streamdetect.sources.registry import missing_extras

        for extra in missing_extras():
            yield "lacks", f"{extra.title()}. For topics that hold it, run: pip install 'streamdetect[{extra}]'"
    # Only the kinds: a destination's URL is often a secret.
    yield "sends to", ", ".join(destination.kind for destination in config.destinations)


def about_tables(monitor: Monitor) -> Facts:
    for name, settings in monitor.config.tables.items():
        rows = counted(len(monitor.tables.in_force[name]), "row")
        yield "table", f"{name}: {rows} of {settings.file}, by {' and '.join(settings.key)}"


def about_watch(watch: WatchConfig, status: WatchStatus) -> Facts:
    scored = [*(measure.text for measure in watch.scored_fields), *watch.categories]
    if watch.rule:
        yield "rule", f"{watch.rule.text}, for {unit(watch)}{' by ' if watch.by else ''}{' and '.join(watch.by)}"
    else:
        yield "scores", f"{', '.join(scored)} of {unit(watch)}"
    if watch.context:
        yield "given", ", ".join(measure.text for measure in watch.context_fields)
    if watch.where:
        yield "where", watch.where.text
    if watch.show:
        yield "shows", ", ".join(watch.show)
    if watch.rule:
        yield "opens", f"{watch.severity} incidents whenever the rule is true, whatever the budget"
    else:
        yield from about_model(watch, status)
    if watch.by:
        some_take_less = status.most_bytes < status.bytes_per_entity * status.most_entities
        size = f"{'up to ' if some_take_less else ''}{status.bytes_per_entity:,} B"
        cap = counted(status.most_entities, "entity", "entities")
        yield "memory", f"{size} per entity, {decimal(status.most_bytes)} at the cap of {cap}"
    else:
        yield "memory", f"{status.bytes_per_entity:,} B per entity, of which there is one"
    if status.bytes_if_steady:
        yield "", f"and {status.bytes_if_steady:,} B more for one that reports at a steady interval"
    if status.most_seen:
        each, most = EntityTable.bytes_per_entity, counted(status.most_seen, "value")
        yield "", f"and {each} B per value in first_seen, {decimal(each * status.most_seen)} at the cap of {most}"


def about_model(watch: WatchConfig, status: WatchStatus) -> Facts:
    yield "against", against(watch)
    params = "".join(f", {name}: {value}" for name, value in watch.params.items())
    yield "method", f"{status.method}{' (chosen by auto)' if watch.method == 'auto' else ''}{params}"
    if status.bytes_if_steady:
        when = "for an entity that reports" if watch.by else "if events come"
        yield "", f"and series, {when} at a steady interval"
    budget = f", on its own budget of {watch.budget.text}" if watch.budget else ""
    if watch.statistic_threshold is not None:
        budget = f", past a statistic of {watch.statistic_threshold:g} whatever the budget"
    yield "opens", f"{watch.severity} incidents for {DIRECTIONS[watch.direction]}{budget}"


def unit(watch: WatchConfig) -> str:
    if watch.window is None:
        return "each event"
    sliding = f", sliding by {format_duration(watch.step)}" if watch.step and watch.step != watch.window else ""
    return f"each {format_duration(watch.window)} window{sliding}"


def against(watch: WatchConfig) -> str:
    if not watch.by:
        return "the whole stream's past"
    levels = [f"its {' and '.join(watch.peers[:count])}" for count in range(len(watch.peers), 0, -1)]
    entity, peers = " and ".join(watch.by), ", then ".join([*levels, "everyone"])
    if watch.against == "peers":
        return f"the peers of each {entity}, never its own past: {peers}"
    return f"the past of the same {entity}; while that is new, {peers}"
