"""Output files, which appear whole or not at all and never replace an input, and the CSV of scores."""

import csv
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdetect.errors import ConfigError
from streamdetect.monitor import Monitor, Result
from streamdetect.monitor.subscribers import EventRanges
from streamdetect.text import printable

STANDARD = Path("-")

DECIMALS = 8
FORMULA_STARTS = ("=", "+", "-", "@")


def identity(path: Path, standard: IO[str]) -> object:
    """Equal for two names of one file, links and redirections included. `-` names the `standard` stream."""
    try:
        status = os.fstat(standard.fileno()) if path == STANDARD else path.stat()
    except OSError:
        return standard if path == STANDARD else os.path.realpath(path)
    return status.st_dev, status.st_ino


def is_standard_output(path: Path) -> bool:
    return path == STANDARD or (
        identity(path, sys.stdout) == identity(STANDARD, sys.stdout) and path != Path(os.devnull)
    )


def refuse_overwriting(outputs: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    """Check `outputs`, by the name of their option, against the inputs and each other."""
    taken = {identity(path, sys.stdin): f"the input {path}" for path in inputs if path != STANDARD}
    if STANDARD in inputs and sys.stdin.seekable():
        taken[identity(STANDARD, sys.stdin)] = "standard input"
    for option, path in outputs.items():
        if path.is_char_device():
            continue
        key = identity(path, sys.stdout)
        if key in taken:
            raise ConfigError(f"--{option} {path} would overwrite {taken[key]}. Choose another file.")
        taken[key] = f"the output of --{option}"


@contextmanager
def staged(path: Path) -> Iterator[IO[bytes]]:
    """A seekable file whose content reaches `path` only if the block ends without an error."""
    if is_standard_output(path):
        with _copied_to(sys.stdout.buffer) as file:
            yield file
    elif path.exists() and not path.is_file():
        # Renaming would replace the pipe or device itself.
        with _create(path, "wb", path) as stream, _copied_to(stream) as file:
            yield file
    else:
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".streamdetect-{secrets.token_hex(8)}.partial")
        file = _create(partial, "xb", path)
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _copied_to(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, stream)
        stream.flush()


def _create(path: Path, mode: str, shown: Path) -> IO[bytes]:
    try:
        return path.open(mode)
    except OSError as error:
        raise ConfigError(f"Cannot write {shown}: {error.strerror}. Choose a file in a folder you can write.") from None


class ScoresFile:
    """Starts `file` afresh with the header, then takes the rows in input order."""

    def __init__(self, file: IO[bytes], monitor: Monitor, *, ranges: bool) -> None:
        self._file, self._monitor, self._watches = file, monitor, list(monitor.watches)
        self._ranges = [EventRanges(watch) for watch in monitor.watches.values() if ranges]
        names = self._watches + [name for each in self._ranges for name in each.names]
        header = StringIO()
        csv.writer(header, lineterminator="\n").writerow(["score", "anomalous", *map(as_cell, names)])
        file.seek(0)
        file.truncate()
        file.write(header.getvalue().encode())

    def rows_of(self, result: Result) -> NDArray[np.float64]:
        """For the events that the monitor has just processed."""
        scores = np.column_stack([result.score, result.anomalous, *(result.scores[name] for name in self._watches)])
        positions = range(self._monitor.events - len(scores), self._monitor.events)
        return np.hstack([scores.round(DECIMALS), *(each.take(positions) for each in self._ranges)])

    def write(self, rows: NDArray[np.float64]) -> None:
        if not len(rows):
            return
        width, cells = rows.shape[1], rows.ravel().tolist()
        cells[1::width] = rows[:, 1].astype(np.int8).tolist()
        # Encode one JSON array and turn each row's last comma into a line break: many times as fast as `csv`.
        text = np.frombuffer(bytearray(msgspec.json.encode(cells)[1:-1] + b","), np.uint8)
        text[np.flatnonzero(text == ord(","))[width - 1 :: width]] = ord("\n")
        self._file.write(text.tobytes().translate(None, b"nul"))  # NaN is null, and no number has those letters


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running the text as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
