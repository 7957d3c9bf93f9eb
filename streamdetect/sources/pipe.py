"""CSV or JSON Lines from a pipe, which has no position and no history."""

import select
import time
from io import FileIO

from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, StreamReader
from streamdetect.sources.positions import PipePosition, Position
from streamdetect.sources.reader import CHUNK_BYTES, NAP_SECONDS, READ_SECONDS, Idle, SingleReader


class PipeReader(SingleReader):
    def __init__(self, pipe: FileIO, name: str, decoder: Decoder, *, follow: bool = False) -> None:
        """With `follow`, wait for another writer when one closes the pipe."""
        super().__init__()
        self._pipe = pipe
        self._name = name
        self._stream = StreamReader(decoder, name)
        self._follow = follow
        self._ended = False

    def _start(self, position: Position | None, history: float | None) -> None:
        return

    def _next(self) -> Batch | Idle:
        if self._ended:
            return Idle.ENDED
        deadline = time.monotonic() + READ_SECONDS
        while (left := deadline - time.monotonic()) > 0 and select.select([self._pipe], [], [], left)[0]:
            if chunk := self._read_chunk():
                return self._stream.feed(chunk)
            if not self._follow:
                self._ended = True
                return self._stream.finish() or Idle.ENDED
            time.sleep(NAP_SECONDS)
        return Idle.QUIET

    def _read_chunk(self) -> bytes:
        try:
            return self._pipe.read(CHUNK_BYTES)
        except OSError as error:
            raise InputError(f"cannot read {self._name}: {error.strerror}") from None

    def position(self, shard: str) -> Position:
        return PipePosition()

    def end(self, shard: str) -> Position:
        return PipePosition()

    def has_passed(self, shard: str, position: Position) -> bool:
        return True

    def close(self) -> None:
        self._pipe.close()
