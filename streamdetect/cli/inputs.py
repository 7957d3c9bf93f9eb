"""The files that a command is given, which may be pipes."""

import shutil
import tempfile
from pathlib import Path

import click


def name_of(file: Path) -> str:
    return "standard input" if file == Path("-") else str(file)


def on_disk(file: Path, most: int | None = None) -> Path:
    """A path that can be read twice. A pipe is copied to a temporary file, which lasts as long as the command."""
    if file != Path("-") and file.is_file():
        return file
    folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="streamdetect-"))
    copy = Path(folder, "piped-input")
    with click.open_file(file, "rb") as pipe, copy.open("wb") as kept:
        if most:
            kept.write(pipe.read(most))
        else:
            shutil.copyfileobj(pipe, kept)
    return copy
