"""JSON to rows that hold only the wanted keys.

`_decode_one` defines the result. The fast paths run only on input for which they are sure to agree with it, so that
an event decodes the same in any batch.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from numba import types

from streamdetect.compiled import kernel
from streamdetect.events.rejection import MAX_DEPTH, MAX_EVENT_BYTES, Rejection, Rejects, is_utf8
from streamdetect.events.values import dotted_names, plain

_NEWLINE, _RETURN, _OPEN, _CLOSE = b"\n\r{}"
_BRACKET_TO_BRACE = 0x20  # the one bit in which [ and ] differ from { and }
_TOO_SHORT_TO_BE_DEEP = 2 * MAX_DEPTH
# The C library's search for a byte, which is several times as fast as a loop or as NumPy.
_memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.uintp))


class JsonRows:
    def __init__(self, keys: Sequence[str]) -> None:
        self._attributes = {key: f"key{number}" for number, key in enumerate(keys)}
        # msgspec cannot look for a key that JSON has to escape.
        self._has_fast_path = not re.search(r'["\\\x00-\x1f]', "".join(keys))
        self._row = msgspec.defstruct(
            "Row",
            [(attribute, Any, None) for attribute in self._attributes.values()],
            rename={attribute: key for key, attribute in self._attributes.items() if self._has_fast_path},
            gc=False,
        )
        self._decoder = msgspec.json.Decoder(self._row)

    def columns(self, rows: list[Any]) -> dict[str, list[Any]]:
        """Each key's value in each row. Slicing one flat list takes half as long as asking each row for each key."""
        flat: list[Any] = reduce(iadd, map(msgspec.structs.astuple, rows), [])
        return {key: flat[first :: len(self._attributes)] for first, key in enumerate(self._attributes)}

    def lines(self, data: bytes) -> tuple[list[Any], Rejects]:
        count = _count_plain_lines(data if data.endswith(b"\n") else data + b"\n")
        if count and self._has_fast_path and is_utf8(data):
            try:
                rows = self._decoder.decode_lines(data)
                if len(rows) == count:  # or else a line held two objects
                    return rows, {}
            except (msgspec.DecodeError, RecursionError):
                pass
        return self.messages([line for line in data.split(b"\n") if line.strip() or len(line) > MAX_EVENT_BYTES])

    def messages(self, messages: Sequence[Any]) -> tuple[list[Any], Rejects]:
        try:
            if self._has_fast_path and _are_plain(messages):
                return list(map(self._decoder.decode, messages)), {}
        except (msgspec.DecodeError, RecursionError):
            pass
        rows = list(map(self._decode_one, messages))
        rejects: Rejects = {at: (row, messages[at] or b"") for at, row in enumerate(rows) if type(row) is Rejection}
        for at in rejects:
            rows[at] = self._row()
        return rows, rejects

    def _decode_one(self, message: bytes | None) -> Any:
        """A row, or a Rejection."""
        if message and len(message) > MAX_EVENT_BYTES:
            return Rejection.OVERSIZED
        if not message or message.isspace():
            return Rejection.EMPTY
        if not is_utf8(message):  # msgspec does not check the fields that it skips
            return Rejection.INVALID_UTF8
        if len(message) > _TOO_SHORT_TO_BE_DEEP and _is_too_deep(message):
            return Rejection.TOO_DEEP
        try:
            return self._decoder.decode(message) if self._has_fast_path else self._decode_leniently(message)
        except msgspec.DecodeError:
            return self._decode_leniently(message)

    def _decode_leniently(self, message: bytes) -> Any:
        """NaN, Infinity, 1e999 and half a surrogate pair spoil one field, not the event."""
        try:
            event = json.loads(message.decode("utf-8-sig"), parse_int=_whole_number)
        except (ValueError, RecursionError):
            return Rejection.BROKEN_JSON
        if not isinstance(event, dict):
            return Rejection.NOT_AN_OBJECT
        return self._row(*(plain(event.get(key)) for key in self._attributes))


def as_lines(messages: Sequence[bytes | None]) -> bytes:
    """JSON Lines. In JSON a line break can only be white space."""
    return b"".join(re.sub(b"[\r\n]", b" ", message) + b"\n" for message in messages if message)


def json_field_names(data: bytes, lines: int) -> list[str]:
    """Every field in the first `lines` JSON Lines, with dotted names for nested ones."""
    names: dict[str, None] = {}
    for line in data.split(b"\n", lines)[:lines]:
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            names |= dict.fromkeys(dotted_names(msgspec.json.decode(line, type=dict)))
    return list(names)


def _whole_number(digits: str) -> int | str:
    return int(digits) if len(digits) < 100 else digits  # Python refuses to convert very long ones


def _count_plain_lines(data: bytes) -> int:
    """The number of lines, if each runs from { to } and is within the limits; otherwise 0.

    No JSON value holds "}" and "{" with only a line break between them, so no object can span two such lines.
    """
    chars = np.frombuffer(data, np.uint8)
    count, longest = _measure_braced_lines(chars)
    if longest > MAX_EVENT_BYTES:
        return 0
    return 0 if longest > _TOO_SHORT_TO_BE_DEEP and _may_be_deep(data, np.flatnonzero(chars == _NEWLINE)) else count


@kernel
def _measure_braced_lines(chars: np.ndarray) -> tuple[int, int]:
    """The number of lines and the length of the longest, or zeros if one does not run from { to }."""
    address = np.int64(chars.ctypes.data)
    start = count = longest = 0
    while start < len(chars):
        end = _memchr(address + start, _NEWLINE, len(chars) - start) - address
        if end < start or chars[start] != _OPEN or chars[end - 1 - (chars[end - 1] == _RETURN)] != _CLOSE:
            return 0, 0
        start, count, longest = end + 1, count + 1, max(longest, end - start)
    return count, longest


def _are_plain(messages: Sequence[Any]) -> bool:
    """Whether all are UTF-8 and within the limits."""
    if not messages or not all(messages):
        return False
    longest = max(map(len, messages))
    if longest > MAX_EVENT_BYTES:
        return False
    joined = b"\n".join(messages)
    if longest > _TOO_SHORT_TO_BE_DEEP and _may_be_deep(joined, np.cumsum([len(each) + 1 for each in messages])):
        return False
    return is_utf8(joined)


def _may_be_deep(data: bytes, ends: np.ndarray) -> bool:
    openings = ((np.frombuffer(data, np.uint8) | _BRACKET_TO_BRACE) == _OPEN).nonzero()[0]
    return np.diff(openings.searchsorted(ends), prepend=0).max() > MAX_DEPTH


def _is_too_deep(message: bytes) -> bool:
    if message.count(b"{") + message.count(b"[") <= MAX_DEPTH:
        return False
    outside_texts = b"".join(message.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    chars = np.frombuffer(outside_texts, np.uint8) | _BRACKET_TO_BRACE
    return bool((np.cumsum(chars == _OPEN) - np.cumsum(chars == _CLOSE)).max(initial=0) > MAX_DEPTH)
