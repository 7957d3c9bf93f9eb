"""The files and pipes of a scan, each of which can be read again should its events need sorting."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from streamdetect.backtest.outputs import STANDARD
from streamdetect.events import Batch, Decoder, StreamReader, read_file
from streamdetect.events.stream import CHUNK_BYTES, GZIP_START
from streamdetect.text import printable

# A chunk is small enough to be decoded within the processor's cache, which is too few events to score at full speed.
_GATHERED_EVENTS, _GATHERED_CHUNKS = 32_768, 16


class File:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = printable(name)
        self.size: int | None = path.stat().st_size

    def read(self, decoder: Decoder) -> Iterator[tuple[Batch, int]]:
        """Batches, none empty, each with the number of bytes read so far."""
        return read_file(self.path, decoder)


class Pipe(File):
    """Read as it flows the first time, and from a copy made meanwhile after that."""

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
    """What `File.read` gives, in fewer and larger batches."""
    waiting: list[Batch] = []
    for batch, done in batches:
        waiting.append(batch)
        if len(waiting) == _GATHERED_CHUNKS or sum(map(len, waiting)) >= _GATHERED_EVENTS:
            yield Batch.concat(waiting), done
            waiting = []
    if waiting:
        yield Batch.concat(waiting), done


@contextmanager
def open_input(path: Path) -> Iterator[File]:
    if path != STANDARD and path.is_file():
        yield File(path, str(path))
        return
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="streamdetect-piped-input-"))
        if path == STANDARD:
            yield Pipe(sys.stdin.buffer, copy, "standard input")
        else:
            yield Pipe(stack.enter_context(path.open("rb")), copy, str(path))
