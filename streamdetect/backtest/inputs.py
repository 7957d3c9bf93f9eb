"""The files and pipes of a scan, and the explanation when their events cannot be read.

Each input can be read a second time, in case its events need sorting.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from streamdetect.backtest.outputs import STANDARD
from streamdetect.config import Config
from streamdetect.errors import nearest
from streamdetect.events import Batch, Decoder, Rejection, Schema, StreamReader, read_file
from streamdetect.events.decoder import Added
from streamdetect.events.json_rows import as_lines, json_field_names
from streamdetect.events.rejection import NEARLY_ALL, Rejects, sample_of
from streamdetect.events.stream import CHUNK_BYTES, GZIP_START
from streamdetect.sources.history import SourceHistory
from streamdetect.text import printable

# Chunks are small so that decoding stays in the processor's cache. Scoring is faster on larger batches.
_GATHERED_EVENTS, _GATHERED_CHUNKS = 32_768, 16

# If this many events at the start are all rejected, the file is in another format, and the scan stops early.
GIVE_UP_AFTER = 100_000

REMEDIES = {
    "no_schema_registry": "Set `schema_registry` in `source`.",
    **dict.fromkeys(["unknown_schema", "unlike_its_schema"], "Check that `schema_registry` is the producer's."),
    "bad_time": "Check `time` and `time_format` in the config.",
    "unmatched": "Check `format` in the config. CSV, JSON Lines and Zeek's logs need none.",
}
USUAL_REMEDY = "The input must be UTF-8: CSV with a header, or one JSON object on each line."

SAMPLE_EVENTS = 100


class InputFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = printable(name)
        self.size: int | None = path.stat().st_size

    def read(self, decoder: Decoder) -> Iterator[tuple[Batch, int]]:
        """Batches, none empty, each with the number of bytes read so far."""
        return read_file(self.path, decoder)


class InputSource(InputFile):
    """The config's own source, as far back as its `history`."""

    def __init__(self, config: Config) -> None:
        self.name, self.size = "the source", None
        self._history = SourceHistory(config)

    def read(self, decoder: Decoder) -> Iterator[tuple[Batch, int]]:
        return ((batch, 0) for batch in self._history.read(decoder))


class InputPipe(InputFile):
    """The first read copies the pipe to a temporary file, from which later reads come."""

    def __init__(self, pipe: IO[bytes], copy: IO[bytes], name: str) -> None:
        super().__init__(Path(copy.name), name)
        self.size = None
        self._pipe = pipe
        self._copy = copy

    def read(self, decoder: Decoder) -> Iterator[tuple[Batch, int]]:
        if self._copy.tell():
            return super().read(decoder)
        chunk = self._take()
        if not chunk.startswith(GZIP_START):
            return self._follow(chunk, StreamReader(decoder, self.name))
        shutil.copyfileobj(self._pipe, self._copy)
        self._end()
        return super().read(decoder)

    def _follow(self, chunk: bytes, reader: StreamReader) -> Iterator[tuple[Batch, int]]:
        while chunk:
            if batch := reader.feed(chunk):
                yield batch, self._copy.tell()
            chunk = self._take()
        self._end()
        if batch := reader.finish():
            yield batch, self._copy.tell()

    def _take(self) -> bytes:
        chunk = self._pipe.read(CHUNK_BYTES)
        self._copy.write(chunk)
        return chunk

    def _end(self) -> None:
        self._copy.flush()
        self.size = self._copy.tell()


def gathered(batches: Iterable[tuple[Batch, int]]) -> Iterator[tuple[Batch, int]]:
    """What `InputFile.read` gives, in fewer and larger batches."""
    waiting: list[Batch] = []
    for batch, done in batches:
        waiting.append(batch)
        if len(waiting) == _GATHERED_CHUNKS or sum(map(len, waiting)) >= _GATHERED_EVENTS:
            yield Batch.concat(waiting), done
            waiting = []
    if waiting:
        yield Batch.concat(waiting), done


@contextmanager
def open_input(path: Path) -> Iterator[InputFile]:
    if path != STANDARD and path.is_file():
        yield InputFile(path, str(path))
        return
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="streamdetect-piped-input-"))
        if path == STANDARD:
            yield InputPipe(sys.stdin.buffer, copy, "standard input")
        else:
            yield InputPipe(stack.enter_context(path.open("rb")), copy, str(path))


@dataclass
class RejectedEvents:
    """The events rejected for one reason, and the first of them."""

    reason: str
    count: int
    where: str
    sample: str | None = None

    @property
    def example(self) -> str:
        return f"{self.where}: {self.sample}" if self.sample else self.where


class RejectionCounts:
    def __init__(self) -> None:
        self.events = 0
        self._rejected: dict[int, RejectedEvents] = {}

    @property
    def by_reason(self) -> list[RejectedEvents]:
        return sorted(self._rejected.values(), key=lambda rejected: -rejected.count)

    @property
    def count(self) -> int:
        return sum(rejected.count for rejected in self._rejected.values())

    def add(self, batch: Batch, name: str, before: int) -> None:
        """Count a batch that follows `before` events of the file called `name`."""
        self.events += len(batch)
        if not batch.rejected.any():
            return
        samples = dict(reversed(batch.samples))
        for code, first, count in zip(*np.unique(batch.rejected, return_index=True, return_counts=True), strict=True):
            if code:
                reason = Rejection(code)
                new = RejectedEvents(
                    reason.name.lower(), 0, f"{name}, event {before + first + 1:,}", samples.get(reason)
                )
                self._rejected.setdefault(reason, new).count += int(count)

    @property
    def unreadable(self) -> bool:
        return self.count == self.events >= GIVE_UP_AFTER

    @property
    def nearly_all(self) -> bool:
        return self.count > 0 and self.count >= NEARLY_ALL * self.events

    def explain(self) -> str:
        reasons = self.by_reason
        share = (
            f"The first {self.events:,} events were all"
            if self.unreadable
            else f"{self.count:,} of {self.events:,} events were"
        )
        lines = [f"  {rejected.reason}: {rejected.count:,}, first at {rejected.example}" for rejected in reasons]
        return "\n".join([f"{share} rejected:", *lines, REMEDIES.get(reasons[0].reason, USUAL_REMEDY)])


class NameCollector(Decoder):
    """Collects the field names of JSON events. For CSV, the reader itself reports a field that the header lacks."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.names: dict[str, None] = {}

    def lines(self, data: bytes) -> Batch:
        self.names |= dict.fromkeys(json_field_names(data, SAMPLE_EVENTS))
        return super().lines(data)

    def messages(
        self, messages: Sequence[bytes | None], rejects: Rejects | None = None, added: Added | None = None
    ) -> Batch:
        self.names |= dict.fromkeys(json_field_names(as_lines(messages[:SAMPLE_EVENTS]), SAMPLE_EVENTS))
        return super().messages(messages, rejects, added)


def first_names(file: InputFile, schema: Schema) -> list[str]:
    """The fields of the file's first events."""
    collector = NameCollector(schema)
    next(file.read(collector), None)
    return list(collector.names)


def explain_absent(fields: Sequence[str], names: Sequence[str]) -> str:
    lines = []
    for field in fields:
        likely = None if field in names else nearest(field, names)
        lines.append(
            f"No event has a value for {field!r}." + (f" Did you mean {sample_of(likely)!r}?" if likely else "")
        )
    if names:
        lines.append(f"The first events have: {sample_of(', '.join(names))}.")
    return "\n".join([*lines, "Correct the name in the config, or remove what reads it."])
