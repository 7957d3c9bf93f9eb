"""A stream of bytes or a file to batches. It may be CSV, JSON Lines or a log, and a file may be gzipped."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from streamdetect.errors import InputError
from streamdetect.events.batch import Batch
from streamdetect.events.csv_rows import (
    MAX_HEADER_ROWS,
    CsvHeader,
    CsvRows,
    check_header,
    read_header,
    stacked,
    text_lines,
)
from streamdetect.events.decoder import Decoder
from streamdetect.events.rejection import MAX_EVENT_BYTES
from streamdetect.events.zeek_rows import ZEEK_START, ZeekRows
from streamdetect.text import printable

# How far down the header, or the first JSON object, may be.
MAX_OPENING_LINES = 50
MAX_OPENING_BYTES = 4 * MAX_EVENT_BYTES

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")

_RETURN, _NEWLINE = b"\r\n"

CHUNK_BYTES = 1 << 19
_WHOLE_FILE_CHUNK_BYTES = 1 << 20  # with long lines, a smaller chunk has too few to repay the calls for each field

GZIP_START = b"\x1f\x8b"


class StreamReader:
    """Gives the same events wherever the chunks are cut. `name` is what errors call the stream."""

    def __init__(self, decoder: Decoder, name: str) -> None:
        self._decoder = decoder
        self._name = name
        self._opening = bytearray()
        self._lines = LineBuffer(any_line_end=False)
        self._read: Callable[[bytes, bool], Batch] | None = None

    def feed(self, chunk: bytes) -> Batch:
        """The events that this chunk completes."""
        return self._advance(chunk, final=False)

    def finish(self) -> Batch:
        """The events that are left when the stream has ended."""
        return self._advance(b"", final=True)

    def _advance(self, chunk: bytes, final: bool) -> Batch:
        if self._read is None:
            self._opening += chunk
            final_look = final or len(self._opening) > MAX_OPENING_BYTES
            if final_look or b"\n" in chunk or b"\r" in chunk:
                chunk = self._open(bytes(self._opening).removeprefix(codecs.BOM_UTF8), final_look)
            if self._read is None:
                return self._decoder.messages([])
            self._opening.clear()
        return self._read(self._lines.feed(chunk, final), final)

    def _open(self, opening: bytes, final: bool) -> bytes:
        """Choose the format, if the opening lines show it yet, and return the bytes where the events start."""
        opening = opening.lstrip(b"\r\n")
        if self._decoder.schema.line_format:
            if not (end := re.search(rb"\r[^\n]|\n", opening)) and not final:
                return b""
            # Unless the first line ends in a CR alone, a CR is part of its line, so that no message can forge another.
            self._lines = LineBuffer(any_line_end=bool(end and end[0] != b"\n"))
            self._read = lambda data, _: self._decoder.lines(data)
            return opening
        if opening.startswith(ZEEK_START):
            self._lines = LineBuffer(any_line_end=True)
            self._read = ZeekRows(self._decoder, self._name).read
            return opening
        raw = opening_lines(opening, final)
        lines = list(map(text_line, raw))
        fields, required = self._decoder.schema.fields, self._decoder.schema.required
        refuse_json_array(lines, self._name)
        candidates: list[CsvHeader] = []
        for number, line in enumerate(lines):
            if line.lstrip().startswith("{"):
                self._read = lambda data, _: self._decoder.lines(data)
                return opening
            if not line.strip():
                continue
            refuse_long_line(raw[number], self._name)
            row = read_header(lines[number:], fields)
            above = [each for each in candidates if any(each.cells) and len(each.cells) == len(row.cells)]
            headers = [row, *(stacked([*above[-count:], row], fields) for count in range(1, MAX_HEADER_ROWS))]
            if header := next((each for each in headers if each.has(required, fields)), None):
                check_header(header, required, self._name)
                self._lines = LineBuffer(any_line_end=True)
                self._read = CsvRows(self._decoder, header, self._name).read
                return opening[sum(map(len, raw[: number + header.lines])) :]
            candidates.append(row)
            if _starts_a_table(candidates[-3:], len(required)):
                check_header(candidates[-3], required, self._name)
        if candidates and (final or len(lines) == MAX_OPENING_LINES):
            check_header(max(candidates, key=lambda header: header.fit), required or fields[:1], self._name)
        if final or len(lines) == MAX_OPENING_LINES:  # nothing but blank lines so far
            self._opening[:] = rest = opening[sum(map(len, raw)) :].lstrip()
            return self._open(rest, final) if rest else b""
        return b""


def refuse_json_array(lines: list[str], name: str) -> None:
    if re.match(r"\s*\[\s*\{", "".join(lines[:2])):
        raise InputError(f"{name} is one JSON array. Give one object a line, as `jq -c '.[]'` writes.")


def refuse_long_line(line: bytes, name: str) -> None:
    if len(line.rstrip(b"\r\n")) > MAX_EVENT_BYTES:
        raise InputError(f"{name} starts with a line of more than 1 MiB. Give CSV or JSON Lines, one event a line.")


def text_line(raw: bytes) -> str:
    return "".join(text_lines(raw.rstrip(b"\r\n"))) + "\n"


def opening_lines(opening: bytes, final: bool) -> list[bytes]:
    lines: list[bytes] = []
    at = 0
    while len(lines) < MAX_OPENING_LINES and (line := _LINE.match(opening, at)):
        lines.append(line[0])
        at = line.end()
    if final and len(lines) < MAX_OPENING_LINES and at < len(opening):
        lines.append(opening[at:])
    return lines


def _starts_a_table(rows: list[CsvHeader], wanted: int) -> bool:
    """Whether the first of three rows is surely the header, so that a live stream need not wait to be refused."""
    widths = {sum(map(bool, row.cells)) for row in rows}
    return len(rows) == 3 and bool(rows[0].positions) and len(widths) == 1 and widths.pop() >= max(wanted, 3)


class LineBuffer:
    """Holds back the unfinished last line. An oversized line is cut to one byte over the limit."""

    def __init__(self, any_line_end: bool) -> None:
        """With `any_line_end`, CR and CRLF become LF."""
        self._any_line_end = any_line_end
        self._after_return = False
        self._rest = bytearray()

    def feed(self, chunk: bytes, final: bool) -> bytes:
        if self._any_line_end and chunk:
            follows_return, self._after_return = self._after_return, chunk.endswith(b"\r")
            chunk = chunk.removeprefix(b"\n") if follows_return else chunk
            if b"\r" in chunk:
                chunk = _with_newlines(chunk)
        end = len(chunk) if final else chunk.rfind(b"\n") + 1
        lines = b""
        if end or final:
            lines = b"".join((self._rest, memoryview(chunk)[:end]))
            self._rest.clear()
        self._rest += chunk[end : end + MAX_EVENT_BYTES + 1 - len(self._rest)]
        return lines


def _with_newlines(chunk: bytes) -> bytes:
    """Removing single bytes is several times as fast as replacing pairs, and will do if every CR is part of a CRLF."""
    chars = np.frombuffer(chunk, np.uint8)
    if chars[-1] != _RETURN and not ((chars[:-1] == _RETURN) & (chars[1:] != _NEWLINE)).any():
        return chunk.replace(b"\r", b"")
    return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def read_file(path: str | Path, decoder: Decoder) -> Iterator[tuple[Batch, int]]:
    """Each batch, with the number of the file's bytes read so far. No batch is empty."""
    reader = StreamReader(decoder, printable(str(path)))
    position = 0
    for chunk, position in read_chunks(path):
        if batch := reader.feed(chunk):
            yield batch, position
    if batch := reader.finish():
        yield batch, position


def read_chunks(path: str | Path) -> Iterator[tuple[bytes, int]]:
    """The content, with the number of the file's bytes read so far."""
    name = printable(str(path))
    position = 0
    try:
        with Path(path).open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_START) else file
            while chunk := content.read(_WHOLE_FILE_CHUNK_BYTES):
                position = file.tell() if file.seekable() else position + len(chunk)
                yield chunk, position
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is a damaged or unfinished gzip file ({error}). Copy or compress it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
