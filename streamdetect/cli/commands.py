"""Each command's arguments and help. A command imports what it needs when it runs, so that --help is instant."""

import getpass
import glob
import logging
import shlex
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streamdetect.cli.inputs import name_of, on_disk
from streamdetect.errors import ConfigError
from streamdetect.text import printable

CONFIG = click.Path(exists=True, dir_okay=False, path_type=Path)
INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True, path_type=Path)

Command = Callable[..., Any]


def _input_files(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> tuple[Path, ...]:
    """A name with a `*` that the shell has left stands for the files that match it."""
    files: list[Any] = []
    for name in names:
        is_glob = "*" in name and not Path(name).exists()
        found = [each for each in glob.glob(name, recursive=True) if Path(each).is_file()] if is_glob else []  # noqa: PTH207
        files += [INPUT.convert(each, parameter, context) for each in sorted(found) or [name]]
    return tuple(files)


@click.command()
@click.option("--speed", type=click.FloatRange(0.01), default=1, metavar="X", help="Play X times as fast.")
@click.option("--seed", type=click.IntRange(0), default=1, metavar="N", help="Simulate another stream.")
@click.option("--stay", is_flag=True, help="Keep serving the incident page afterwards, until Ctrl-C.")
@click.option(
    "--write",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the events and the config to DIR, to try `scan` on, instead of playing them.",
)
@click.option(
    "--to", metavar="URL", help="Produce live payments to this kafka://HOST:9092/TOPIC instead, until Ctrl-C."
)
def demo(speed: float, seed: int, stay: bool, folder: Path | None, to: str | None) -> None:
    """Watch a simulated payment stream with planted incidents.

    Needs no service, and ends by itself in about half a minute, saying what was found and what was missed.
    """
    if folder:
        _write_demo(folder, seed)
    elif to:
        from streamdetect.config.destinations import read_topic
        from streamdetect.config.reading import Node
        from streamdetect.demo.feed import produce
        from streamdetect.service.run import stop_on_signals

        with stop_on_signals() as stop:
            produce(*read_topic(Node(to, "--to")), seed, stop)
    else:
        from streamdetect.cli.playback import play

        play(seed, speed, stay)


def _write_demo(folder: Path, seed: int) -> None:
    from streamdetect.cli.terminal import open_console
    from streamdetect.demo import CONFIG as DEMO_CONFIG
    from streamdetect.demo import simulate

    events, config = folder / "payments.jsonl", folder / "monitor.yaml"
    for path in (events, config):
        if path.exists():
            raise ConfigError(f"{path} already exists. Remove it, or choose another folder.")
    simulation = simulate(seed)
    folder.mkdir(parents=True, exist_ok=True)
    simulation.write(events)
    shutil.copyfile(DEMO_CONFIG, config)
    command = shlex.join(["streamdetect", "scan", str(events), "-c", str(config)])
    message = f"Wrote {len(simulation):,} payments and their config. Try:\n\n  {command}"
    open_console().print(message, soft_wrap=True)


@click.command()
@click.argument("files", metavar="[FILE]...", type=INPUT, nargs=-1)
@click.option("--source", metavar="SOURCE", help="Read this instead of a file: a config's `source`, on one line.")
@click.option("--label", "labels", metavar="FIELD", multiple=True, help="Keep this field out of every watch.")
def init(files: tuple[Path, ...], source: str | None, labels: tuple[str, ...]) -> None:
    """Propose a config for the events in a file, or in a source.

    FILE is CSV, JSON Lines or a log, gzipped or not; - is standard input. The config is printed, with every
    guess written down: streamdetect init events.csv > monitor.yaml

    A network log gets a preset. Give one file of each kind, such as conn.log and dns.log, for one config for all.
    """
    from streamdetect.cli.proposal import propose
    from streamdetect.cli.proposal.presets import by_tool
    from streamdetect.cli.proposal.sample import SAMPLE_BYTES

    if files and not source:
        (first, *others), *rest = by_tool(files)
        text = propose(on_disk(first, 2 * SAMPLE_BYTES), name_of(first), labels, others).text()
        for own in rest:
            click.echo(printable(f"Another config is needed for {', '.join(map(str, own))}."), err=True)
    elif source and not files:
        from streamdetect.cli.proposal.source import propose_for_source

        text = propose_for_source(source, labels)
    else:
        raise click.UsageError("Give either a FILE or --source.")
    click.echo(text.encode(), nl=False)  # in bytes, since a config is UTF-8 whatever the terminal's encoding


@click.command()
@click.argument("config", type=CONFIG)
@click.option("--connect", is_flag=True, help="Also read the saved state when it is in Redis.")
def check(config: Path, connect: bool) -> None:
    """Validate a config, say what each watch resolved to, and which would restart.

    Reads no events, changes no state, and without --connect connects to nothing.
    """
    from streamdetect.cli.description import show_description, show_state
    from streamdetect.cli.terminal import open_console
    from streamdetect.monitor import Monitor

    console, monitor = open_console(), Monitor.from_config(config)
    show_description(console, config, monitor)
    if monitor.config.source and monitor.config.storage.keep:
        show_state(console, monitor.config, connect)


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, callback=_input_files)
@click.option(
    "-c",
    "--config",
    "config_paths",
    type=CONFIG,
    multiple=True,
    help="The config; by default, what init proposes. Give several to compare them.",
)
@click.option("--scores", type=OUTPUT, metavar="OUT.csv", help="Write each event's scores, in input order.")
@click.option("--ranges", is_flag=True, help="Add each field's value and expected range to --scores.")
@click.option("--incidents", type=OUTPUT, metavar="OUT.jsonl", help="Write each incident as a line of JSON.")
@click.option(
    "--report", type=OUTPUT, metavar="OUT.html", help="Write a page with charts of the watches and incidents."
)
@click.option("--top", type=click.IntRange(0), default=10, metavar="N", help="Show the N highest incidents (10).")
@click.option("--keep-order", is_flag=True, help="Replay events as they come, even when out of time order.")
@click.option("--label", metavar="FIELD", help="Measure accuracy against this field of 0 and 1, or this condition.")
@click.option("--label-delay", metavar="DURATION", help="Also feed labels back, this long after their events.")
@click.option(
    "--state",
    is_flag=False,
    flag_value="",
    metavar="[DIR]",
    help="Save what was learned, for `run` to start from: in the config's `state`, or in DIR.",
)
def scan(
    files: tuple[Path, ...],
    config_paths: tuple[Path, ...],
    scores: Path | None,
    ranges: bool,
    incidents: Path | None,
    report: Path | None,
    top: int,
    keep_order: bool,
    label: str | None,
    label_delay: str | None,
    state: str | None,
) -> None:
    """Replay files and show the incidents they would have opened.

    Each FILE is CSV, JSON Lines or a log, gzipped or not; - is standard input. Events are replayed in time order.
    With no config, the logs of each tool get one of their own.
    With no FILE, the config's source is replayed, as far back as its `history`. Nobody is paged.
    """
    if not files and not config_paths:
        raise click.UsageError("Give a FILE, or a config whose source is to be replayed.")
    if files.count(Path("-")) > 1:
        raise click.UsageError("Standard input can be read only once: give - only once.")
    if label_delay is not None and label is None:
        raise click.UsageError("--label-delay needs --label FIELD, the field that holds each event's label.")
    if ranges and not scores:
        raise click.UsageError("--ranges adds columns to --scores OUT.csv, so give that too.")
    if state is not None and len(config_paths) != 1:
        raise click.UsageError("--state needs exactly one -c CONFIG: the one that `run` will be given.")
    started = time.monotonic()

    from streamdetect.cli.scanning import ScanRequest, scan_and_show

    outputs = {"scores": scores, "incidents": incidents, "report": report}
    given = {option: path for option, path in outputs.items() if path}
    scan_and_show(ScanRequest(files, config_paths, given, ranges, top, keep_order, label, label_delay, state), started)


class LogFormat(logging.Formatter):
    """One line for each message, in UTC, so that text from an event cannot forge a line or act on the terminal."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


@click.command()
@click.argument("config", type=CONFIG)
@click.option("-v", "--verbose", is_flag=True, help="Log more, including what the libraries report.")
def run(config: Path, verbose: bool) -> None:
    """Monitor the config's source and deliver its incidents.

    Runs until SIGTERM, Ctrl-C or the end of standard input. Logs go to standard error.
    """
    from streamdetect.config import load_config
    from streamdetect.service.run import run as run_live

    handler = logging.StreamHandler()
    handler.setFormatter(LogFormat())
    logging.basicConfig(level=logging.INFO if verbose else logging.WARNING, handlers=[handler])
    # Kafka's client logs every reconnection attempt. The monitor reports a lasting failure itself.
    logging.getLogger("kafka").propagate = verbose
    logging.getLogger("streamdetect").setLevel(logging.DEBUG if verbose else logging.INFO)
    run_live(load_config(config, live=True))


def _monitor_address(command: Command) -> Command:
    url = click.option(
        "--url", metavar="URL", help="Any member of the running monitor. The default is http://127.0.0.1:9464."
    )
    config = click.option("-c", "--config", type=CONFIG, help="Take the address and the token from this config.")
    return url(config(command))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


_signed = click.option("--by", default=_user, metavar="NAME", help="Who says so. The default is your user name.")


def _entity(_context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all(pair.partition("=")[2] for pair in pairs):
        raise click.BadParameter("write a field and its value, such as card=c17.")
    return dict(pair.partition("=")[::2] for pair in pairs)


_of_entity = click.option(
    "--entity", multiple=True, callback=_entity, metavar="FIELD=VALUE", help="Only this entity. Repeat for each field."
)


@click.command()
@_monitor_address
@click.option("--status", type=click.Choice(["firing", "resolved"]), help="List only these.")
@click.option("--watch", metavar="NAME", help="List only this watch's.")
@click.option("--severity", metavar="NAME", help="List only those of this severity.")
@click.option("--verdict", type=click.Choice(["none", "normal", "real", "adopted"]), help="List only these.")
@_of_entity
@click.option("--search", metavar="TEXT", help="List those whose entity's name holds this, inside groups too.")
@click.option("--since", metavar="TIME", help="List those that fired after this time, or in the last 6h, 7d and so on.")
@click.option("--until", metavar="TIME", help="List those that opened before this.")
@click.option("--group", "--storm", "group", metavar="ID", help="List the members of this group or storm.")
@click.option("--sort", type=click.Choice(["time", "score"]), help="With score, the highest come first.")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, metavar="N", help="List at most N; 50 by default.")
@click.option("--offset", type=click.IntRange(0), metavar="N", help="Leave out the first N.")
@click.option("--json", "as_json", is_flag=True, help="Print each incident whole, as a line of JSON.")
def incidents(url: str | None, config: Path | None, as_json: bool, entity: dict[str, str], **query: object) -> None:
    """List a running monitor's incidents: those firing, then the latest.

    If the monitor has a token, put it in STREAMDETECT_TOKEN or give --config.
    """
    from streamdetect.cli.client import Client, show_incidents

    query |= {f"entity.{field}": value for field, value in entity.items()}
    show_incidents(Client(url, config), query, as_json=as_json)


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.argument("verdict", type=click.Choice(["normal", "real"]))
@_monitor_address
@_signed
def mark(ids: tuple[str, ...], verdict: str, url: str | None, config: Path | None, by: str) -> None:
    """Tell a running monitor that incidents were normal, or real.

    After `normal`, the same behaviour of that entity no longer alerts. After `real`, it is never adopted as normal.
    The first few characters of an id are enough.
    """
    from streamdetect.cli.client import Client, give_verdict

    give_verdict(Client(url, config), ids, verdict, by)


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@_monitor_address
@_signed
def undo(ids: tuple[str, ...], url: str | None, config: Path | None, by: str) -> None:
    """Take back a verdict, or an automatic adoption."""
    from streamdetect.cli.client import Client, give_verdict

    give_verdict(Client(url, config), ids, "undone", by)


@click.command()
@click.argument("duration")
@click.option("--watch", metavar="NAME", help="Only this watch.")
@_of_entity
@click.option("--reason", default="", metavar="TEXT", help="Why, for others to read.")
@_monitor_address
@_signed
def mute(duration: str, url: str | None, config: Path | None, **body: object) -> None:
    """Open no incident for a watch or an entity for a while.

    DURATION is such as 30m, 2h or 7d. Events are still scored, and an anomaly that outlasts it opens an incident then.
    """
    from streamdetect.cli.client import Client, start_mute

    start_mute(Client(url, config), body | {"for": duration})


@click.command()
@_monitor_address
def mutes(url: str | None, config: Path | None) -> None:
    """List what is muted."""
    from streamdetect.cli.client import Client, show_mutes

    show_mutes(Client(url, config))


@click.command()
@click.argument("prefix", metavar="ID")
@_monitor_address
def unmute(prefix: str, url: str | None, config: Path | None) -> None:
    """End a mute before its time is up."""
    from streamdetect.cli.client import Client, end_mute

    end_mute(Client(url, config), prefix)


@click.command()
@click.argument("name", required=False)
def methods(name: str | None) -> None:
    """List the methods, or describe one with its parameters."""
    from streamdetect.cli.method_list import show_method, show_methods
    from streamdetect.cli.terminal import open_console

    if name is None:
        show_methods(open_console())
    else:
        show_method(open_console(), name)
