"""One field over a batch: as numbers, as texts, and as codes.

A code is a 64-bit hash that stands for a text. Codes are stored with the state, so their formula must not change.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdetect.arrays import mixed, record
from streamdetect.compiled import kernel
from streamdetect.events.values import LARGEST_NUMBER, number_of, text_of
from streamdetect.prefetch import SHORT_COPY, short_copy

Chars = NDArray[np.uint8]
Rows = NDArray[np.intp]
Codes = NDArray[np.uint64]
Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]

_FNV_START = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
_PACKED_FLOAT, _FLOAT_TYPE = record(type="u1", value=">f8"), 0xCB  # in MessagePack

_mixed = kernel(mixed)
_read_numbers = msgspec.json.Decoder(list[float]).decode


class PackedTexts(NamedTuple):
    """Many texts in one buffer: the UTF-8 bytes of each, followed by a separator byte, and where each text ends."""

    chars: Chars
    ends: Rows

    @staticmethod
    def cut(joined: bytes, separator: bytes = b"\0") -> "PackedTexts":
        chars = np.frombuffer(joined + separator, np.uint8)
        ends = (chars == ord(separator)).nonzero()[0] if separator in joined else np.array([len(joined)])
        return PackedTexts(chars, ends)

    @staticmethod
    def concat(parts: Sequence["PackedTexts"]) -> "PackedTexts":
        starts = np.cumsum([0, *(len(part.chars) for part in parts[:-1])]).tolist()
        ends = [part.ends + start for part, start in zip(parts, starts, strict=True)]
        return PackedTexts(_read_only(np.concatenate([part.chars for part in parts])), np.concatenate(ends))

    def start(self, row: int) -> int:
        return int(self.ends[row - 1]) + 1 if row else 0

    def slice(self, start: int, stop: int) -> "PackedTexts":
        first = self.start(start)
        return PackedTexts(self.chars[first : self.start(stop)], self.ends[start:stop] - first)

    def take(self, rows: Rows) -> "PackedTexts":
        """These texts, each followed by a zero byte."""
        stops, ends = self.ends[rows], np.empty(len(rows), np.intp)
        chars = np.empty(_place_ends(self.ends, np.ascontiguousarray(rows, np.intp), ends), np.uint8)
        _gather(self.chars, stops, ends, chars)
        return PackedTexts(_read_only(chars), ends)

    def joined(self) -> bytes:
        return self.chars[:-1].tobytes()

    def json_numbers(self) -> NDArray[np.float64] | None:
        """Parse zero-separated texts as one JSON array, which is fast. None unless each is a JSON number."""
        try:
            numbers = _read_numbers(b"[%b]" % self.joined().replace(b"\0", b","))
        except ValueError:
            return None
        if len(numbers) != len(self.ends):
            return None
        read = np.fromiter(numbers, np.float64, len(numbers))
        zeros = (read == 0).nonzero()[0]  # -0 is a whole number to JSON, and so has lost its sign
        return None if len(zeros) and b"-" in self.take(zeros).joined() else read


def _read_only(chars: Chars) -> Chars:
    """Arrays made from bytes are read-only, and Numba would compile each kernel again for a writable one."""
    chars.flags.writeable = False
    return chars


@kernel
def _place_ends(source: Rows, rows: Rows, ends: Rows) -> int:
    size = 0
    for number, row in enumerate(rows):
        size += source[row] - (source[row - 1] if row else -1)
        ends[number] = size - 1
    return size


@kernel
def _gather(source: Chars, stops: Rows, ends: Rows, chars: Chars) -> None:
    start = 0
    for row in range(len(ends)):
        shift = stops[row] - ends[row]
        # One copy of a fixed size has no loop whose end is hard to predict. Later texts overwrite its excess.
        if ends[row] - start <= SHORT_COPY <= min(len(chars) - start, len(source) - start - shift):
            short_copy(source, start + shift, chars, start)
        else:
            for at in range(start, ends[row]):
                chars[np.uintp(at)] = source[np.uintp(at + shift)]  # unsigned, which spares a check for negatives
        chars[ends[row]], start = 0, ends[row] + 1


@kernel
def _short_decimals(chars: Chars, ends: Rows, numbers: Numbers) -> None:
    """Read the texts that are empty, or a few digits with at most one point. Any other gives infinity.

    While the digits and the power of ten are exact as floats, their quotient is correctly rounded (Clinger, 1990).
    """
    start = 0
    for row in range(len(ends)):
        digits, scale = 0, 0.0
        for at in range(start, ends[row]):
            if 48 <= chars[at] <= 57 and at - start < 18:
                digits, scale = 10 * digits + int(chars[at]) - 48, 10 * scale
            elif chars[at] == 46 and not scale and at > start:
                scale = 1.0
            else:
                digits = 2**54
                break
        numbers[row] = np.inf if digits > 2**53 else digits / (scale or 1.0) if ends[row] > start else np.nan
        start = ends[row] + 1


@kernel
def _nonzero_hash(code: np.uint64) -> np.uint64:
    """Mix the bits. The result is never 0, which is the code of a missing value."""
    return _mixed(code) or np.uint64(1)


@kernel
def hash_texts(chars: NDArray[np.uint8], ends: NDArray[np.intp], codes: Codes) -> None:
    """FNV-1a of each packed text."""
    start = 0
    for row in range(len(ends)):
        code = _FNV_START
        for position in range(start, ends[row]):
            code = (code ^ np.uint64(chars[position])) * _FNV_PRIME
        codes[row] = _nonzero_hash(code) if ends[row] > start else np.uint64(0)
        start = ends[row] + 1


@kernel
def _append(keys: Codes, codes: Codes) -> None:
    for row in range(len(keys)):
        keys[row] = _nonzero_hash(_nonzero_hash(keys[row]) + codes[row]) if keys[row] and codes[row] else np.uint64(0)


def combine_codes(fields: Sequence[Codes]) -> Codes:
    """One key for several fields. Their order matters, and it is 0 where any of them is missing."""
    keys = fields[0].copy()
    for codes in fields[1:]:
        _append(keys, codes)
    return keys


@kernel
def _index_distinct(codes: Codes, slots: Rows, first: Rows, index: Rows) -> int:
    """`slots` is an empty hash table with linear probing, whose size is a power of two."""
    count, mask = 0, len(slots) - 1
    for row in range(len(codes)):
        slot = np.intp(codes[row] & np.uint64(mask))
        while slots[slot] >= 0 and codes[first[slots[slot]]] != codes[row]:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], first[count] = count, row
            count += 1
        index[row] = slots[slot]
    return count


def find_distinct(codes: Codes) -> tuple[Rows, Rows]:
    """The first row of each distinct code, and each row's index among those. `np.unique` is ten times as slow."""
    first, index = np.empty(len(codes), np.intp), np.empty(len(codes), np.intp)
    count = _index_distinct(codes, np.full(2 << len(codes).bit_length(), -1, np.intp), first, index)
    return first[:count], index


class Column:
    """JSON values as they arrived, or computed numbers. Each view is made on first use, and must not be changed."""

    def __init__(self, values: list[Any] | Numbers) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_numbers(self) -> bool:
        """Whether it is held as an array of numbers."""
        return not isinstance(self, TextColumn) and isinstance(self.values, np.ndarray)

    @cached_property
    def numbers(self) -> Numbers:
        """NaN where the value is missing, is not a number or is beyond LARGEST_NUMBER."""
        values = self.values
        if isinstance(values, list):
            try:
                values = np.fromiter(values, np.float64, len(values))
            except (TypeError, ValueError, OverflowError):
                values = np.fromiter(map(number_of, values), np.float64, len(values))
        return real(values)

    @cached_property
    def texts(self) -> list[str | None]:
        """None where the value is missing or empty."""
        return [text_of(value) or None for value in self.as_list()]

    @cached_property
    def codes(self) -> Codes:
        """A hash of the text; 0 where it is missing."""
        codes = np.zeros(len(self), np.uint64)
        if self.is_numbers and np.isnan(self.values).all():
            return codes
        hash_texts(*self.packed(), codes)
        return codes

    @cached_property
    def missing(self) -> Mask:
        """Where there is no value of any kind."""
        if self.is_numbers:
            return ~np.isfinite(self.values)
        if not (len(self) and isinstance(self.value(0), float)):
            return self.codes == 0
        # Writing numbers as text is slow, so only the values that are not numbers are hashed.
        missing = np.isnan(self.numbers)
        rows = np.flatnonzero(missing)
        missing[rows] = self.take(rows).codes == 0
        return missing

    def value(self, row: int) -> Any:
        return self.values[row] if isinstance(self.values, list) else float(self.values[row])

    def text(self, row: int) -> str | None:
        return text_of(self.value(row)) or None

    def as_list(self) -> list[Any]:
        return self.values if isinstance(self.values, list) else self.values.tolist()

    def packed(self) -> PackedTexts:
        """The texts, for kernels."""
        values = self.as_list()
        try:
            packed = PackedTexts.cut("\0".join(values).encode())
        except TypeError:
            if set(map(type, values)) == {int}:
                packed = PackedTexts.cut(msgspec.json.encode(values)[1:-1], b",")
            else:
                packed = PackedTexts.cut("\0".join(map(text_of, values)).encode())
        if len(packed.ends) != len(values):  # a text holds the separator
            sizes = [len(text_of(value).encode()) + 1 for value in values]
            return packed._replace(ends=np.cumsum(sizes, dtype=np.intp) - 1)
        return packed

    def take(self, rows: Rows) -> "Column":
        values = self.values
        picked = list(map(values.__getitem__, rows.tolist())) if isinstance(values, list) else values[rows]
        return self._share_views(Column(picked), rows)

    def slice(self, start: int, stop: int) -> "Column":
        return self._share_views(Column(self.values[start:stop]), np.s_[start:stop])

    def with_views(self) -> "Column":
        """Make `numbers` and `codes` now, so that the parts taken from it share them."""
        _ = self.numbers, self.codes
        return self

    def _share_views(self, part: "Column", rows: Any) -> "Column":
        for view in ("numbers", "codes"):
            if view in vars(self):
                vars(part)[view] = vars(self)[view][rows]
        return part

    def without(self, rows: Rows) -> "Column":
        """A copy in which these rows are missing."""
        values = self.values.copy()
        for row in rows.tolist():
            values[row] = None  # NaN, in an array
        return Column(values)

    @staticmethod
    def compact(values: list[Any]) -> "Column":
        """A column held in one array, without an object per value, if the values are all texts or all floats."""
        if values and type(values[0]) is float and (floats := _only_floats(values)) is not None:
            return Column(floats)
        try:
            packed = PackedTexts.cut("\0".join(values).encode())
        except TypeError:
            return Column(values)
        return TextColumn(packed) if len(packed.ends) == len(values) else Column(values)

    @staticmethod
    def concat(columns: Sequence["Column"]) -> "Column":
        columns = [column for column in columns if len(column)] or columns
        if all(isinstance(column, TextColumn) for column in columns):
            whole: Column = TextColumn(PackedTexts.concat([column.packed() for column in columns]))
        elif any(isinstance(column.values, list) for column in columns):
            whole = Column(list(chain.from_iterable(column.as_list() for column in columns)))
        else:
            whole = Column(np.concatenate([column.values for column in columns]))
            if all(vars(column).get("numbers") is column.values for column in columns):
                vars(whole)["numbers"] = whole.values
        if all("codes" in vars(column) for column in columns):
            vars(whole)["codes"] = np.concatenate([column.codes for column in columns])
        return whole


class TextColumn(Column):
    """Texts in one zero-separated buffer, since an object for each would crowd the processor's cache."""

    def __init__(self, packed: PackedTexts) -> None:
        self._packed = packed

    def __len__(self) -> int:
        return len(self._packed.ends)

    @cached_property
    def values(self) -> list[Any]:  # type: ignore[override]
        return self._packed.joined().decode().split("\0") if len(self) else []

    @cached_property
    def numbers(self) -> Numbers:
        _short_decimals(*self._packed, numbers := np.empty(len(self)))
        if len(rows := np.isinf(numbers).nonzero()[0]):
            others = self if len(rows) == len(self) else self.take(rows)
            if (read := others.packed().json_numbers()) is None:
                first, index = find_distinct(others.codes)
                read = Column(others.take(first).values).numbers[index]
            numbers[rows] = real(read)
        return numbers

    def value(self, row: int) -> str:
        return self._packed.chars[self._packed.start(row) : self._packed.ends[row]].tobytes().decode()

    def packed(self) -> PackedTexts:
        return self._packed

    def take(self, rows: Rows) -> Column:
        return self._share_views(TextColumn(self._packed.take(rows)), rows)

    def slice(self, start: int, stop: int) -> Column:
        start, stop, _ = slice(start, stop).indices(len(self))
        return self._share_views(TextColumn(self._packed.slice(start, stop)), np.s_[start:stop])


def _only_floats(values: list[Any]) -> Numbers | None:
    """None if any is not a float. MessagePack writes each with its type, seven times as fast as Python checks it."""
    header = 1 if len(values) < 16 else 3 if len(values) < 65_536 else 5
    with suppress(OverflowError, TypeError, ValueError):
        items = np.frombuffer(msgspec.msgpack.encode(values), _PACKED_FLOAT, len(values), header)
        if (items["type"] == _FLOAT_TYPE).all():
            return items["value"].astype(np.float64)
    return None


def real(numbers: Numbers) -> Numbers:
    """A copy, with NaN for numbers beyond LARGEST_NUMBER."""
    numbers = numbers.astype(np.float64, order="C")
    _blank_unreal(numbers.ravel())
    return numbers


@kernel
def _blank_unreal(numbers: Numbers) -> None:
    for row in range(len(numbers)):
        numbers[row] = numbers[row] if abs(numbers[row]) <= LARGEST_NUMBER else np.nan
