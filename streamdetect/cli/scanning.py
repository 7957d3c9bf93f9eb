"""What `scan` does with its arguments: pairs each config with its inputs and outputs, replays them, and reports."""

import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import yaml
from msgspec.structs import replace

from streamdetect import backtest
from streamdetect.backtest.evaluation import GroundTruth
from streamdetect.backtest.outputs import is_standard_output, refuse_overwriting, staged
from streamdetect.cli.inputs import name_of, on_disk
from streamdetect.cli.summary import show_comparison, show_summary
from streamdetect.cli.terminal import open_console, progress_bar
from streamdetect.config import Config, load_config
from streamdetect.config.sources import FileSource
from streamdetect.text import printable


class ScanRequest(NamedTuple):
    files: tuple[Path, ...]
    config_paths: tuple[Path, ...]
    outputs: dict[str, Path]  # by option, those that were given
    ranges: bool
    top: int
    keep_order: bool
    label: str | None
    label_delay: str | None
    state: str | None  # a folder, or "" for the config's own


class _PlannedScan(NamedTuple):
    name: str
    files: tuple[Path, ...]
    config: Config
    outputs: dict[str, Any]  # those that it shares with no other replay


class _Plan(NamedTuple):
    replays: list[_PlannedScan]
    shared: dict[str, Any]  # outputs
    unwatched: list[str]  # what the proposed configs leave out


def scan_and_show(request: ScanRequest, started: float) -> None:
    """`started` is when the command began, on the monotonic clock."""
    (replays, shared, unwatched), label, state = _plan(request), request.label, request.state
    delay = request.label_delay
    truths = [None if label is None else GroundTruth.from_options(label, delay, each.config) for each in replays]
    place, keep_state = ("", None) if state is None else _new_state(replays[0].config, state)
    # By default SIGTERM skips all clean-up, and would leave half-written outputs behind.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    with progress_bar() as progress, ExitStack() as stack:
        if len(replays) > 1:
            shared = {key: stack.enter_context(staged(path)) for key, path in shared.items()}
        scan = partial(backtest.scan, top=request.top, keep_order=request.keep_order, ranges=request.ranges)
        found, seconds = {}, {}
        for (name, files, config, own), truth in zip(replays, truths, strict=True):
            result = scan(files, config, truth=truth, keep_state=keep_state, progress=progress, **(shared | own))
            found[name] = result, config
            seconds[name], started = time.monotonic() - started, time.monotonic()

    console = open_console(stderr=any(map(is_standard_output, request.outputs.values())))
    if len(request.config_paths) > 1:
        show_comparison(console, found)
    else:
        for number, replay in enumerate(replays):
            if len(replays) > 1:
                heading = printable(", ".join(path.name for path in replay.files))
                console.print(f"\n{heading}" if number else heading, style="bold underline")
            show_summary(console, *found[replay.name], seconds[replay.name])
    for warning in unwatched:
        console.print(f"\nNot watched. {warning}", style="yellow")
    if keep_state:
        how = "With that as its `state`, `run`" if state else "`run`"
        console.print(f"\nThe state is in {printable(place)}. {how} goes on from here.", soft_wrap=True)


def _plan(request: ScanRequest) -> _Plan:
    """Refuses an output that would overwrite an input."""
    files, config_paths, given = request.files, request.config_paths, request.outputs
    # With --state alone the config says where to write, so none of its variables may be unset.
    configs = [load_config(path, live=request.state == "") for path in config_paths]
    sources = [each.labels.source for each in configs if each.labels] + [each.source for each in configs if not files]
    read = [*files, *config_paths, *(path for each in sources if isinstance(each, FileSource) for path in each.files())]
    if len(configs) < 2:
        refuse_overwriting(given, read)
    unwatched: list[str] = []
    if configs:
        inputs = [tuple(map(on_disk, files)) if len(configs) > 1 else files] * len(configs)  # each replay reads them
    else:
        inputs, configs, unwatched = _proposed(files, request.label)
    names = _distinct_names([path.stem for path in config_paths] or [each.name for each in configs])
    # Configs that are compared write outputs of their own. So do those of several tools, but for their incidents.
    shared = {key: path for key, path in given.items() if len(names) == 1 or (key == "incidents" and not config_paths)}
    outputs = [{key: _output_of(name, path) for key, path in given.items() if key not in shared} for name in names]
    for own in outputs:
        refuse_overwriting(shared | own, read)
    return _Plan(list(map(_PlannedScan, names, inputs, configs, outputs)), shared, unwatched)


def _proposed(files: tuple[Path, ...], label: str | None) -> tuple[list[tuple[Path, ...]], list[Config], list[str]]:
    """Each tool's files, the config that `init` proposes for each, and their warnings. `label` may be a condition."""
    from streamdetect.cli.proposal import propose  # slow to import, and needed only here
    from streamdetect.cli.proposal.presets import by_tool

    paths = list(map(on_disk, files))
    names, sets = dict(zip(paths, map(name_of, files), strict=True)), list(map(tuple, by_tool(paths)))
    labels = [label, *re.findall(r"(?<=`)[^`]+(?=`)|[\w.]+", label)] if label else []
    configs, warnings = [], []
    for first, *others in sets:
        draft = propose(first, names[first], labels, others)
        which = printable(f" for {', '.join(names[path] for path in (first, *others))}") if len(sets) > 1 else ""
        advice = "`streamdetect init FILE > monitor.yaml` saves it."
        click.echo(f"No config was given, so this one is used{which}. {advice}\n\n{draft.text()}", err=True)
        configs.append(load_config(yaml.load(draft.text(), yaml.BaseLoader)))
        warnings += draft.warnings()
    return sets, configs, warnings


def _distinct_names(names: list[str]) -> list[str]:
    """Numbered if two are alike."""
    return names if len(set(names)) == len(names) else [f"{name}-{number}" for number, name in enumerate(names, 1)]


def _output_of(config: str, path: Path) -> Path:
    if is_standard_output(path) or (path.exists() and not path.is_file()):
        raise click.UsageError("Each config writes outputs of its own, so with several they must be files.")
    return path.with_stem(f"{path.stem}.{config}")


def _new_state(config: Config, folder: str) -> tuple[str, Callable[[bytes], None]]:
    from streamdetect.service.warm_start import new_state  # slow to import, and needed only here

    config = replace(config, storage=replace(config.storage, state=folder)) if folder else config
    return click.get_current_context().with_resource(new_state(config))
