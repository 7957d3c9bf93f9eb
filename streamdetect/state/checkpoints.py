"""One shard's checkpoints and journal: their names, their bytes, and which of them are kept.

Both are numbered from one count: journal N holds what was recorded after the copy for checkpoint N was taken.
They are MessagePack and raw arrays, so loading runs no code. `service/schema.py` declares the header and the entries.
"""

import re
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from streamdetect.errors import StateError
from streamdetect.state.migrations import FORMAT, migrated
from streamdetect.state.store import Store
from streamdetect.stateful import Part, SchemaError, State, pack_parts

_NAME = re.compile(r"(checkpoint|journal)-([0-9]{10})")
_MAGIC = b"streamdetect"
_START = struct.Struct("<12sIQ")  # the magic, the format and the size of the header
_CHECKSUM = struct.Struct("<I")
_FRAME = struct.Struct("<II")  # the size of a journal entry, and its checksum


class StoredStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of a checkpoint's header or of a journal entry. It is stored under the names of its fields."""


class OwnedHeader(StoredStruct, frozen=True, kw_only=True):
    monitor: str  # its name, so that one monitor never loads the state of another


HeaderType = TypeVar("HeaderType", bound=OwnedHeader)
EntryType = TypeVar("EntryType")
Content = TypeVar("Content")


class Recovered(NamedTuple, Generic[HeaderType, EntryType]):
    """The newest usable checkpoint, if there is one, and the journal since."""

    header: HeaderType | None
    learned: bytes | None
    journal: list[EntryType]
    damaged: list[str]  # the names of newer checkpoints


class Checkpoints:
    def __init__(self, store: Store, monitor: str, shard: str, *, read_only: bool = False) -> None:
        """Unless `read_only`, claims the shard: from here on, its earlier owner can change nothing."""
        self.place = store.place
        self._files = store.view(shard) if read_only else store.claim(shard)
        self._monitor = monitor
        self._usable = 0  # the newest checkpoint known to be whole
        # Always a new journal: an old one may end in a torn entry, which would hide those appended after it.
        self._current = 1 + max((number for number, _ in self._list()), default=0)

    def load(self, header_type: type[HeaderType], entry_type: type[EntryType]) -> Recovered[HeaderType, EntryType]:
        """In today's format, whichever format they were written in."""
        listed = self._list()
        header, learned, damaged = None, None, []
        for number in [number for number, kind in reversed(listed) if kind == "checkpoint"]:
            if checkpoint := self._read(_name("checkpoint", number), decode_checkpoint, header_type):
                (header, learned), self._usable = checkpoint, number
                break
            damaged.append(_name("checkpoint", number))
        if damaged and not header:
            raise StateError(
                f"every checkpoint in {self.place} is damaged ({', '.join(damaged)}), and nothing has been changed. "
                "Restore the state from a backup, or move it away to learn everything again."
            )
        if header and header.monitor != self._monitor:
            raise StateError(
                f"the state in {self.place} belongs to the monitor {header.monitor!r}, not {self._monitor!r}. "
                "Give each monitor its own `state`."
            )
        journals = [_name(kind, number) for number, kind in listed if kind == "journal" and number >= self._usable]
        entries = [entry for name in journals for entry in self._read(name, decode_entries, entry_type)]
        return Recovered(header, learned, entries, damaged)

    def record(self, entries: Sequence[StoredStruct]) -> None:
        self._files.append(_name("journal", self._current), b"".join(map(encode_entry, entries)))

    def begin(self) -> int:
        """Number the checkpoint whose copy is being taken. What is recorded from now on comes after it."""
        self._current += 1
        return self._current

    def write(self, number: int, header: OwnedHeader, learned: State) -> int:
        """Keep this checkpoint and the one before, with their journals, and return its size.

        It may run on another thread than `record`.
        """
        parts = encode_checkpoint(header, learned)
        self._files.write(_name("checkpoint", number), parts)
        before, self._usable = self._usable, number
        for other, kind in self._list():
            if other < before or (kind == "checkpoint" and other not in (before, number)):
                self._files.remove(_name(kind, other))
        return sum(map(len, parts))

    def remove(self) -> None:
        """Delete everything, the newest last."""
        for number, kind in self._list():
            self._files.remove(_name(kind, number))

    def _list(self) -> list[tuple[int, str]]:
        return sorted((int(match[2]), match[1]) for name in self._files.names() if (match := _NAME.fullmatch(name)))

    def _read(self, name: str, decode: Callable[[bytes, Any], Content], shape: type) -> Content:
        data = self._files.read(name)
        try:
            return decode(data, shape)
        except StateError as error:
            raise StateError(f"cannot use {name} in {self.place}: {error}") from None


def _name(kind: str, number: int) -> str:
    return f"{kind}-{number:010}"


def encode_checkpoint(header: OwnedHeader, learned: State) -> list[Part]:
    encoded = msgspec.msgpack.encode(header)
    parts = [_START.pack(_MAGIC, FORMAT, len(encoded)), encoded, *pack_parts(learned)]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [*parts, _CHECKSUM.pack(checksum)]


def decode_checkpoint(data: bytes, header_type: type[Content]) -> tuple[Content, bytes] | None:
    """The header and what was learned, or None if the checkpoint is damaged.

    One with the right checksum and the wrong content raises a StateError: falling back would lose state that is whole.
    """
    body, checksum = memoryview(data)[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    # The checksum comes first, so that damage to the format's number is not taken for a later version.
    if len(body) < _START.size or checksum != _CHECKSUM.pack(zlib.crc32(body)):
        return None
    magic, number, size = _START.unpack_from(body)
    if magic != _MAGIC:
        return None
    header_end = _START.size + size
    return _converted("header", _plain(body[_START.size : header_end]), number, header_type), bytes(body[header_end:])


def encode_entry(entry: object) -> bytes:
    encoded = msgspec.msgpack.encode({"format": FORMAT, "entry": entry})
    return _FRAME.pack(len(encoded), zlib.crc32(encoded)) + encoded


def decode_entries(journal: bytes, entry_type: type[Content]) -> list[Content]:
    """The entries before the first torn one. Dropping that is safe, since nothing is sent until its entry is whole."""
    entries, start = [], 0
    while start + _FRAME.size <= len(journal):
        size, checksum = _FRAME.unpack_from(journal, start)
        start += _FRAME.size + size
        encoded = journal[start - size : start]
        if not size or zlib.crc32(encoded) != checksum:
            break
        plain = _plain(encoded)
        # An entry of format 1 is a bare list, without a number.
        entry, number = (plain.get("entry"), plain.get("format")) if isinstance(plain, dict) else (plain, 1)
        entries.append(_converted("entry", entry, number, entry_type))
    return entries


def _plain(encoded: Part) -> Any:
    try:
        return msgspec.msgpack.decode(encoded)
    except (ValueError, TypeError, RecursionError):
        raise SchemaError("it is not MessagePack") from None


def _converted(what: Literal["header", "entry"], plain: Any, number: object, shape: type[Content]) -> Content:
    try:
        return msgspec.convert(migrated(what, plain, number), shape)
    except msgspec.ValidationError as error:
        raise SchemaError(str(error), what) from None
