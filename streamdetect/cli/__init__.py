"""The command line."""

import atexit
import errno
import gc
import os
from typing import Any, NoReturn

import click

from streamdetect.cli.commands import check, demo, incidents, init, mark, methods, mute, mutes, run, scan, undo, unmute
from streamdetect.errors import StreamdetectError
from streamdetect.text import printable

THREAD_LIMITS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
GC_THRESHOLD = 100_000


def fail(message: str, status: int) -> NoReturn:
    click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
    raise click.exceptions.Exit(status)


class CommandGroup(click.Group):
    """Ends a user's mistake, or a full disk, in a message and an exit status rather than a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamdetectError as error:
            fail(str(error), error.exit_status)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            reason = error.strerror or str(error)
            fail(f"{error.filename}: {reason}" if error.filename else reason, 1)


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="streamdetect", message="streamdetect %(version)s")
def main() -> None:
    """A streaming anomaly monitor: events in, explained incidents and metrics out.

    New here? Start with `streamdetect demo`.
    """
    # The matrices here are small: more threads only spin, and slow start-up. Set before NumPy is imported.
    for name in THREAD_LIMITS:
        os.environ.setdefault(name, "1")
    # Run the garbage collector rarely, and not at exit. By default it takes a fifth of a short scan, on the objects
    # that importing Numba leaves, and a third of a live run, on the records of each poll.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)


for command in (demo, init, check, scan, run, incidents, mark, undo, mute, mutes, unmute, methods):
    main.add_command(command)

__all__ = ["main"]
