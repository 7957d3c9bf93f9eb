"""Events from a Redis stream.

Redis does not say which entries it has trimmed, but it counts all that were ever added. A position counts those it has
passed, and the difference shows a gap.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import redis

from streamdetect.config.sources import RedisSource
from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder
from streamdetect.sources.positions import Position, RedisPosition
from streamdetect.sources.reader import OTHER_SOURCE, READ_SECONDS, Idle, SingleReader
from streamdetect.state.redis import connect, describe, refuse_unsupported

log = logging.getLogger(__name__)

READ_ENTRIES = 8_000
TIMEOUT_SECONDS = 5  # must be longer than a blocking read
RETRY_SECONDS = 0.25

Id = tuple[int, ...]  # milliseconds, and a number within them
NO_ID = (0, 0)
_OPEN = ord("{")


class StreamExtent(NamedTuple):
    """What the stream holds. All zeros if there is no such stream."""

    first: Id = NO_ID
    last: Id = NO_ID
    added: int = 0
    removed: int = 0


class StreamCursor(NamedTuple):
    after: Id = NO_ID
    passed: int = 0  # the entries added up to there
    is_exact: bool = True  # otherwise `passed` may be too low, until the end is reached


def _parse(entry_id: bytes | str) -> Id:
    return tuple(map(int, (entry_id.decode() if isinstance(entry_id, bytes) else entry_id).split("-")))


def _format(entry_id: Id) -> str:
    return "-".join(map(str, entry_id))


class RedisReader(SingleReader):
    def __init__(self, source: RedisSource, decoder: Decoder) -> None:
        super().__init__()
        self._stream = source.stream
        self._json_field = source.json_field.encode() if source.json_field else None
        self._where = str(source.server)
        self._decoder = decoder
        self._client = connect(source.server, TIMEOUT_SECONDS)
        self._connection = self._client.connection_pool.make_connection()
        self._cursor = StreamCursor()
        self._history_end: Id | None = None
        self._is_untouched = False  # on a first start, entries trimmed before the first read are not a gap
        self._entries: list[Any] = []  # fetched, and held back until a gap before them has been reported
        try:
            with self._client:
                refuse_unsupported(self._client, source.server)
            self._extent = self._first_extent = self._fetch(count=1)[0]
        except redis.RedisError as error:
            self.close()
            raise InputError(
                f"cannot read from {self._where} ({describe(error, source.server)}). "
                "Check `source`, and that Redis is running."
            ) from None
        if not self._extent.added:
            log.warning("%s has no entry in a stream %r yet; waiting for the first", self._where, self._stream)

    def _start(self, position: Position | None, history: float | None) -> None:
        extent = self._first_extent = self._extent
        self._entries = []
        self._history_end = extent.last if position is None else None
        saved = self._own(position)
        self._is_untouched = saved is None
        self._cursor = StreamCursor(NO_ID, extent.removed)
        if position is None:
            since = NO_ID if history is None else (int(max(0, time.time() - history) * 1000), 0)
            if history == 0 or since >= extent.last:
                self._cursor, self._is_untouched = StreamCursor(extent.last, extent.added), False
            elif since > extent.first:
                self._cursor = StreamCursor(since, extent.removed, is_exact=False)
        elif saved:
            self._cursor = StreamCursor(_parse(saved.after), saved.passed, saved.is_exact)
            self._history_end = _parse(saved.history_end) if saved.history_end else None
        else:
            self._report_gap(OTHER_SOURCE)

    def _own(self, position: Position | None) -> RedisPosition | None:
        """The position, if it is one in this stream."""
        return position if isinstance(position, RedisPosition) and position.stream == self._stream else None

    def _next(self) -> Batch | Idle:
        try:
            if not self._entries:
                self._refill()
            if not self._entries and not self._reports:
                block = ("BLOCK", int(READ_SECONDS * 1000), "STREAMS", self._stream, _format(self._cursor.after))
                if not self._call(("XREAD", "COUNT", 1, *block)):
                    return Idle.QUIET
                self._refill()
        except (redis.ConnectionError, redis.TimeoutError, redis.ResponseError) as error:
            log.debug("%s: %s", self._where, error)
            self._connection.disconnect()
            if isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError):
                raise InputError(f"{self._where} refuses this user ({error}). Check `source`.") from None
            time.sleep(RETRY_SECONDS)
            return Idle.UNREACHABLE
        return Idle.WAITING if self._reports or not self._entries else self._take()

    def _take(self) -> Batch:
        entries, self._entries = self._entries, []
        end = self._history_end
        if end is not None and _parse(entries[-1][0]) > end:
            entries, self._history_end = [entry for entry in entries if _parse(entry[0]) <= end], None
        if entries:
            self._cursor = self._cursor._replace(
                after=_parse(entries[-1][0]), passed=self._cursor.passed + len(entries)
            )
        return self._decoder.messages(self._messages(entries))

    def _messages(self, entries: Sequence[Any]) -> list[bytes | None]:
        """Each entry, which is an id and a list of alternating names and values, as one message."""
        if self._json_field is not None:
            return [dict(zip(fields[::2], fields[1::2], strict=True)).get(self._json_field) for _, fields in entries]
        is_text = bool(self._decoder.schema.line_format)
        return [
            fields[1]
            if len(fields) == 2 and (is_text or (fields[1] and fields[1][0] == _OPEN))
            else _message_of(fields)
            for _, fields in entries
        ]

    def _refill(self) -> None:
        """Fetch the next entries, and account for those that should have been among them."""
        self._extent, self._entries = extent, entries = self._fetch(READ_ENTRIES)
        after, passed, is_exact = self._cursor
        is_all = len(entries) < READ_ENTRIES
        if is_all:
            missing = extent.added - passed - len(entries)
        else:
            missing = max(0, extent.removed - passed) if extent.first > after else 0
        if missing < 0 or (extent.added and extent.last < after):
            self._report_gap(
                f"The Redis stream {self._stream!r} was deleted, or has lost its end, after entry {_format(after)} "
                "had been read. Any events that followed it are lost."
            )
            after = min(after, extent.last) if extent.added else after
        elif missing and not self._is_untouched and (is_exact or extent.first > after):
            self._report_gap(
                f"{'' if is_exact else 'Up to '}{missing:,} entries of the Redis stream {self._stream!r} were trimmed "
                f"or deleted before they were read, after entry {_format(after)}. Let the stream keep more."
            )
        self._cursor = StreamCursor(after, passed + missing, is_exact or is_all)
        self._is_untouched = False

    def _fetch(self, count: int) -> tuple[StreamExtent, list[Any]]:
        """The stream's extent and its next entries, at one and the same moment."""
        entries = ("XRANGE", self._stream, f"({_format(self._cursor.after)}", "+", "COUNT", count)
        facts, found = self._call(("MULTI",), ("XINFO", "STREAM", self._stream), entries, ("EXEC",))
        if isinstance(found, redis.RedisError):
            raise InputError(f"cannot read {self._stream!r} as a stream from {self._where} ({found}). Check `source`.")
        if isinstance(facts, redis.RedisError):  # there is no such key
            return StreamExtent(), []
        facts = dict(zip(facts[::2], facts[1::2], strict=True))
        if b"entries-added" not in facts:
            raise InputError(f"{self._where} is too old to tell when entries are lost. Use Redis 7.0 or newer.")
        last, added = _parse(facts[b"last-generated-id"]), facts[b"entries-added"]
        first = _parse(facts[b"first-entry"][0]) if facts[b"first-entry"] else (*last, 1)
        return StreamExtent(first, last, added, added - facts[b"length"]), found

    def _call(self, *commands: tuple[Any, ...]) -> Any:
        """The last command's reply, as it came: the client's own parsing would cost more than scoring does."""
        self._connection.connect()  # if it is closed; with Sentinel, to the primary of this moment
        self._connection.send_packed_command(self._connection.pack_commands(commands))
        return [self._connection.read_response() for _ in commands][-1]

    def position(self, shard: str) -> Position:
        (after, passed, is_exact), end = self._cursor, self._history_end
        history_end = _format(end) if end is not None and after < end else None
        return RedisPosition(self._stream, _format(after), passed, is_exact, history_end)

    def end(self, shard: str) -> Position:
        return RedisPosition(self._stream, _format(self._first_extent.last), self._first_extent.added, is_exact=True)

    def has_passed(self, shard: str, position: Position) -> bool:
        own = self._own(position)
        return own is None or self.lag() == 0 or self._cursor.after >= _parse(own.after)

    def lag(self) -> int | None:
        return max(0, self._extent.added - self._cursor.passed) if self._cursor.is_exact else None

    def close(self) -> None:
        self._connection.disconnect()


def _message_of(fields: list[bytes]) -> bytes:
    if len(fields) == 2 and fields[1].lstrip().startswith(b"{"):
        return fields[1]
    texts = map(bytes.decode, fields)
    try:
        return msgspec.json.encode(dict(zip(texts, texts, strict=True)))
    except UnicodeDecodeError:
        return b" ".join(fields)  # the decoder rejects this as not UTF-8
