"""What every command's output shares."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import TextIOWrapper
from typing import Literal
from zoneinfo import ZoneInfo

from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Column, Table
from rich.text import Text

SEVERITY_STYLES = {"critical": "bold red", "error": "red", "warning": "yellow", "info": "blue"}
UNWRAPPED = 100_000
EPOCH = datetime.fromtimestamp(0, UTC)


def open_console(stderr: bool = False) -> Console:
    """A console that never reads text as markup, and keeps lines whole for `grep` when not on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # an entity's name may not fit the terminal's encoding
    return Console(
        stderr=stderr, width=None if stream.isatty() else UNWRAPPED, markup=False, emoji=False, highlight=False
    )


def column(header: str = "", justify: Literal["left", "right"] = "left", wrap: bool = False) -> Column:
    return Column(header, justify=justify, no_wrap=not wrap, overflow="fold")


def table(*columns: Column) -> Table:
    return Table(
        *columns, box=None, header_style="dim", pad_edge=False, show_header=any(each.header for each in columns)
    )


@dataclass
class Indented:
    """Indents its content, and drops the trailing spaces of a table's lines, which would wrap when pasted."""

    content: RenderableType
    by: int = 2

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for segments in console.render_lines(
            self.content, options.update_width(options.max_width - self.by), pad=False
        ):
            line = Text.assemble(" " * self.by, *((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line


def when(time: str | None, position: int, timezone: str) -> str:
    """The local time, or with no `time` the event's number."""
    return local_time(time, timezone) if time else f"event {position + 1:,}"


def local_time(moment: float | str, timezone: str) -> str:
    """Epoch seconds or ISO 8601, to the second, on the config's clock."""
    try:
        instant = datetime.fromisoformat(moment) if isinstance(moment, str) else EPOCH + timedelta(seconds=moment)
        return instant.astimezone(ZoneInfo(timezone)).replace(tzinfo=None).isoformat(" ", "seconds")
    except (OverflowError, ValueError):
        return str(moment)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar on standard error, when that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return

    from rich.progress import Progress

    console = open_console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, refresh_per_second=5) as bar:
        task = bar.add_task("Starting (slow only the first time)", total=None)

        def show(stage: str, done: int, total: int | None) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage)
            bar.update(task, completed=done, total=total)

        yield show
