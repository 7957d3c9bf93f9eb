"""What a source holds now, read to its end, for `scan` and `init`. No group is joined, and nothing is committed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from streamdetect.config import Config
from streamdetect.config.sources import FileSource, StandardInput
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Batch, Decoder, Schema
from streamdetect.events.decoder import Added
from streamdetect.events.json_rows import as_lines
from streamdetect.events.rejection import Rejects
from streamdetect.events.text_logs import FORMATS
from streamdetect.sources import ALL, Assigned, Events, Gap, Idle, Position, open_source

AWAY_SECONDS = 30.0


class SourceHistory:
    """It goes back as far as the config's `history`. Every read gives the events that the first gave."""

    def __init__(self, config: Config) -> None:
        if config.source is None or isinstance(config.source, FileSource | StandardInput):
            raise ConfigError(
                "name a FILE, or give a `source` that is a file or a server, with every ${VARIABLE} in it set."
            )
        self._config = replace(config, shard_by=None)
        self._start: Position | None = None
        self._end: Position | None = None

    def read(self, decoder: Decoder) -> Iterator[Batch]:
        with closing(open_source(self._config, decoder, in_group=False)) as reader:
            end, answered = None, time.monotonic()
            while end is None or not reader.has_passed(ALL, end):
                match read := reader.read():
                    case Assigned():
                        reader.resume(ALL, self._start, self._config.storage.history)
                        self._start = self._start or reader.position(ALL)
                        self._end = end = self._end or reader.end(ALL)
                    case Events(_, batch):
                        yield batch
                    case Gap(_, text):
                        raise InputError(f"{text} Try again, or with a shorter `history`.")
                if read is not Idle.UNREACHABLE:
                    answered = time.monotonic()
                elif time.monotonic() - answered > AWAY_SECONDS:
                    raise InputError(f"the source has not answered for {AWAY_SECONDS:.0f} seconds.")

    def first_lines(self, size: int, *, as_text: bool = False) -> bytes:
        """About so many bytes of its first events, one on each line. `as_text` reads them as any `format` would."""
        copier = _Copier(Schema(line_format=FORMATS["logfmt"] if as_text else None))
        for _ in self.read(copier):
            if len(copier.copy) >= size:
                break
        return bytes(copier.copy)


class _Copier(Decoder):
    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.copy = bytearray()

    def messages(
        self, messages: Sequence[bytes | None], rejects: Rejects | None = None, added: Added | None = None
    ) -> Batch:
        self.copy += as_lines([message for row, message in enumerate(messages) if row not in (rejects or ())])
        return super().messages(messages, rejects, added)
