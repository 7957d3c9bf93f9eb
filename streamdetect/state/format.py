"""The bytes of a checkpoint and of a journal entry: MessagePack and raw arrays, so that loading runs no code."""

import struct
import zlib
from typing import Any, TypeVar

import msgspec

from streamdetect.errors import StateError
from streamdetect.state.migrations import FORMAT, migrated
from streamdetect.stateful import Part, State, pack_parts

_MAGIC = b"streamdetect"
_START = struct.Struct("<12sIQ")  # the magic, the format and the size of the header
_CHECKSUM = struct.Struct("<I")
_FRAME = struct.Struct("<II")  # the size of a journal entry, and its checksum

Shape = TypeVar("Shape")


class Place(msgspec.Struct, frozen=True, array_like=True):
    """How far the source had been read, and the event time to which quiet had led since, if it had."""

    position: dict[str, Any]
    ticked: float | None


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """All that a checkpoint holds beside what the monitor has learned."""

    monitor: str
    saved_at: float
    position: dict[str, Any]
    history_end: dict[str, Any] | None  # until it has been passed
    paged: list[Place]  # where earlier owners paged, until reading has come there again
    mailbox: bytes
    alerts: bytes
    silence: tuple[float, float]
    labels: dict[str, Any] | None = None  # the position in their source
    traces: bytes = b""  # for the incidents' charts
    is_last: bool = False  # its owner then stopped, or handed the shard over
    verdicts: list[bytes] = []  # given under earlier owners, until reading has come there again


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """What the mailbox recorded, with the place and the monitor's own alerts at the time."""

    mail: bytes
    place: Place
    alerts: bytes
    verdict: bytes = b""  # in place of mail
    saved_at: float = 0.0


def encode_checkpoint(header: Header, learned: State) -> list[Part]:
    encoded = msgspec.msgpack.encode(header)
    parts = [_START.pack(_MAGIC, FORMAT, len(encoded)), encoded, *pack_parts(learned)]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [*parts, _CHECKSUM.pack(checksum)]


def decode_checkpoint(data: bytes) -> tuple[Header, bytes] | None:
    """The header and what was learned, or None if the checkpoint is damaged."""
    body, checksum = memoryview(data)[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    # The checksum comes first, so that damage to the format's number is not taken for a later version.
    if len(body) < _START.size or checksum != _CHECKSUM.pack(zlib.crc32(body)):
        return None
    magic, number, size = _START.unpack_from(body)
    if magic != _MAGIC:
        return None
    header_end = _START.size + size
    header = migrated("header", _decode(body[_START.size : header_end], object), number)
    return _decode(msgspec.msgpack.encode(header), Header), bytes(body[header_end:])


def encode_entry(entry: Entry) -> bytes:
    encoded = msgspec.msgpack.encode(entry)
    return _FRAME.pack(len(encoded), zlib.crc32(encoded)) + encoded


def decode_entries(journal: bytes) -> list[Entry]:
    """The entries before the first that is not whole. Nothing in one that a crash tore had been sent."""
    entries, start = [], 0
    while start + _FRAME.size <= len(journal):
        size, checksum = _FRAME.unpack_from(journal, start)
        start += _FRAME.size + size
        encoded = journal[start - size : start]
        if not size or zlib.crc32(encoded) != checksum:
            break
        entries.append(_decode(encoded, Entry))
    return entries


def _decode(encoded: Part, shape: type[Shape]) -> Shape:
    """What has the right checksum is not damaged, so going back to something older would lose it for nothing."""
    try:
        return msgspec.msgpack.decode(encoded, type=shape)
    except (ValueError, RecursionError):
        raise StateError("it is whole, but not as this version writes it. Run the version that saved it.") from None
