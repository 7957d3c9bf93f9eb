"""CSV to batches. The header and its separator are found by the fields that are wanted from the file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from streamdetect.errors import InputError, nearest
from streamdetect.events.batch import Batch
from streamdetect.events.column import Column, PackedTexts, TextColumn
from streamdetect.events.csv_numbers import NumberFormat
from streamdetect.events.date_formats import date_ambiguity, epoch_ambiguity, patterns
from streamdetect.events.decoder import Decoder
from streamdetect.events.operations import without_zero_decimals
from streamdetect.events.rejection import MAX_COLUMNS, MAX_EVENT_BYTES, Rejection, Rejects, is_utf8, sample_of, shape_of
from streamdetect.events.values import loose_name, normalised, plain

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is part of the value

# A quote that is never closed must not swallow the rest of the file.
MAX_ROW_LINES = 100
MAX_HEADER_ROWS = 3

_PIECE_BYTES = 1 << 16  # so that the cells of a piece stay in the processor's cache
_PIECE_CELLS = 1 << 24  # short rows under a wide header are filled out, which must not exhaust memory
_NEWLINE, _SPACE, _DELETE = b"\n \x7f"
_INVALID_BYTE = re.compile("[\udc80-\udcff]")


class CsvHeader(NamedTuple):
    cells: list[str]
    separator: str
    lines: int
    positions: dict[str, list[int]]  # of each wanted field that it has

    @property
    def fit(self) -> tuple[int, int]:
        return len(self.positions), len(self.cells)

    def has(self, required: Sequence[str], wanted: Sequence[str]) -> bool:
        """If every field is optional, a header must still name one, to be told from a title."""
        return bool(self.positions if wanted else self.cells) and all(field in self.positions for field in required)


def read_header(lines: Sequence[str], fields: Sequence[str]) -> CsvHeader:
    """The first of these lines as a header, with the separator that suits it best."""
    return max(_readings(lines, fields), key=lambda header: header.fit)


def _readings(lines: Sequence[str], fields: Sequence[str]) -> Iterator[CsvHeader]:
    yield CsvHeader([], _NO_SEPARATOR, 1, {})
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            continue
        yield header_of(cells, separator if len(cells) > 1 else _NO_SEPARATOR, reader.line_num, fields)


def header_of(cells: list[str], separator: str, lines: int, fields: Sequence[str]) -> CsvHeader:
    exact, loose = _positions(cells[:MAX_COLUMNS]), _positions(map(loose_name, cells[:MAX_COLUMNS]))
    positions = {field: found for field in fields if (found := exact.get(field) or loose.get(loose_name(field)))}
    return CsvHeader(cells, separator, lines, positions)


def stacked(rows: Sequence[CsvHeader], fields: Sequence[str]) -> CsvHeader:
    """A header of several rows. A column's name is its cells from top to bottom, as in "latency max"."""
    names = rows[-1].cells
    for row in reversed(rows[:-1]):
        group, joined = "", []
        for above, below in zip_longest(row.cells, names, fillvalue=""):
            joined.append(f"{above or (below and group)} {below}".strip())
            group = below and (above or group)  # a merged cell is saved in the first of the columns that it spans
        names = joined
    return header_of(names, rows[-1].separator, rows[-1].lines, fields)


def _positions(cells: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, cell in enumerate(cells):
        positions.setdefault(cell, []).append(position)
    return positions


def check_header(header: CsvHeader, fields: Sequence[str], name: str) -> None:
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns. Export only those that you want to watch.")
    for field, positions in header.positions.items():
        if len(positions) > 1:
            columns = " and ".join(str(position + 1) for position in positions[:5])
            raise InputError(f"{name}: columns {columns} are both called {field!r}. Rename one of them.")
    lacking = [field for field in fields if field not in header.positions]
    if not lacking:
        return
    if re.search("[\0\udc80-\udcff]", "".join(header.cells)) or not header.cells:
        raise not_text(name)
    if not header.positions and any(re.match(r"\s*[-+]?[0-9]|.*@.*\.", cell[:300]) for cell in header.cells):
        shape = shape_of(header.separator.join(header.cells))  # it is an event, whose values may be private
        raise InputError(
            f"{name} has no column {lacking[0]!r}, and its first row ({shape}) is no header. Add one, "
            "or for a text log set `format`."
        )
    problems = " and ".join(
        f"no column {field!r} (the nearest is {sample_of(nearest(field, header.cells, cutoff=0) or '')!r})"
        for field in lacking
    )
    raise InputError(
        f"{name} has {problems}. Its columns are: {sample_of(', '.join(header.cells))}. "
        "Correct the name in the config, or the file's header row."
        + ("" if header.positions else " For a text log, set `format`.")
    )


def not_text(name: str) -> InputError:
    return InputError(f"{name} is not CSV or JSON Lines in UTF-8. Save it as one of those; gzip is fine too.")


def text_lines(data: bytes) -> list[str]:
    """Lines with their ends. Invalid bytes are kept, so that only the rows that hold them are rejected."""
    return io.StringIO(data.decode(errors="surrogateescape")).readlines()


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def unquoted_cells(data: bytes, separator: bytes, width: int) -> PackedTexts | None:
    """All cells, row after row, with no object for each. None unless every line is a whole row of valid text."""
    if len(separator) != 1 or width < 1 or not data.endswith(b"\n") or b"\0" in data or not is_utf8(data):
        return None
    chars = np.frombuffer(data, np.uint8)
    line_ends = chars == _NEWLINE
    cells = PackedTexts(chars, (line_ends | (chars == ord(separator))).nonzero()[0])
    last_cells = cells.ends[width - 1 :: width]
    if len(cells.ends) != np.count_nonzero(line_ends) * width or not line_ends[last_cells].all():
        return None
    return cells if np.diff(last_cells, prepend=0).max() <= MAX_EVENT_BYTES else None


class CsvRows:
    def __init__(self, decoder: Decoder, header: CsvHeader, name: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_EVENT_BYTES))
        schema = decoder.schema
        self._decoder = decoder
        self._header = header
        self._width = len(header.cells)
        self._name = name
        # A row whose first cell is one of these may be empty, or a repeat of the header.
        self._suspect_starts = {"", header.cells[0], "\ufeff" + header.cells[0]}
        self._suspect_codes = Column([plain(text) for text in self._suspect_starts]).codes
        self._waiting: list[str] = []  # the lines of a row whose quote is still open
        self._number_formats = {
            field: NumberFormat(f"{name}, column {field!r}", schema.decimal, header.separator)
            for field in header.positions
            if field not in schema.names
        }
        self._time_field = schema.time if schema.time in header.positions and not schema.time_format else None
        self._dates_need_order: bool | None = None

    def read(self, data: bytes, final: bool) -> Batch:
        """`data` is whole lines."""
        if columns := self._unquoted_columns(data):
            return self._assemble(columns, data.count(b"\n"), {})
        batches = []
        start = 0
        while end := data.find(b"\n", start + min(_PIECE_BYTES, _PIECE_CELLS // self._width)) + 1:
            batches.append(self._read_piece(data[start:end], final=False))
            start = end
        return Batch.concat([*batches, self._read_piece(data[start:], final)])

    def _unquoted_columns(self, data: bytes) -> dict[str, Column] | None:
        """The fastest path, which makes no object for a cell: each line is an event, and nothing is quoted."""
        width, separator = self._width, self._header.separator.encode()
        if self._waiting or b'"' in data or not (cells := unquoted_cells(data, separator, width)):
            return None
        positions = {field: position for field, (position,) in self._header.positions.items()}
        columns = {at: _stripped(cells.take(np.arange(at, len(cells.ends), width))) for at in {0, *positions.values()}}
        if np.isin(columns[0].codes, self._suspect_codes).any():
            return None
        return {field: columns[at] for field, at in positions.items()}

    def _read_piece(self, data: bytes, final: bool) -> Batch:
        lines = self._waiting + text_lines(data)
        self._waiting = []
        rejects: Rejects = {}
        # One list of all cells, row after row: a list per row would keep the garbage collector busy.
        table = self._regular_rows(lines) or self._any_rows(lines, final, rejects)
        cells = {
            field: list(map(str.strip, table[position :: self._width]))
            for field, (position,) in self._header.positions.items()
        }
        self._reject_invalid_bytes(table, cells, rejects)
        columns = {field: Column.compact(values) for field, values in cells.items()}
        return self._assemble(columns, len(table) // self._width, rejects)

    def _assemble(self, columns: dict[str, Column], rows: int, rejects: Rejects) -> Batch:
        for field, column in columns.items():  # a name that was pasted in must not become a second entity
            if not (cells := column.packed().joined()).isascii() and normalised(text := cells.decode()) != text:
                columns[field] = Column.compact(list(map(normalised, column.as_list())))
        if self._time_field and self._dates_need_order is not False:
            self._check_dates(columns[self._time_field].as_list())
        for field, number_format in self._number_formats.items():
            if unit := self._decoder.schema.units.get(field):
                columns[field] = number_format.measure(columns[field], unit)
            elif not number_format.is_plain(columns[field].packed().joined().decode().replace("\0", "\n")):
                columns[field] = Column.compact(number_format.rewrite(columns[field].as_list()))
        for field in self._decoder.schema.keys.intersection(columns):
            columns[field] = without_zero_decimals(columns[field])
        return self._decoder.assemble(columns, rows, rejects)

    def _reader(self, lines: list[str], strict: bool = True) -> Any:
        return csv.reader(lines, delimiter=self._header.separator, skipinitialspace=True, strict=strict)

    def _regular_rows(self, lines: list[str]) -> list[str] | None:
        """The fast path where there are quotes: every line is one row of the header's width."""
        if max(map(len, lines), default=0) > MAX_EVENT_BYTES // 4:
            return None
        width = self._width
        table: list[str] = []
        try:
            for row in self._reader(lines):
                if len(row) != width:
                    return None
                table += row
        except csv.Error:
            return None
        if len(table) != len(lines) * width:
            return None
        if self._suspect_starts.isdisjoint(map(str.strip, table[::width])):
            return table
        rows = (table[start : start + width] for start in range(0, len(table), width))
        return [cell for row, line in zip(rows, lines, strict=True) if self._is_event(row, line) for cell in row]

    def _any_rows(self, lines: list[str], final: bool, rejects: Rejects) -> list[str]:
        width = self._width
        table: list[str] = []
        at = 0
        while at < len(lines):
            found = self._next_row(lines[at : at + (MAX_ROW_LINES if '"' in lines[at] else 1)], final)
            if found is None:
                self._waiting = lines[at:]
                break
            row, used = found
            # More cells than columns means a stray separator, and then the wanted cells may have moved.
            if isinstance(row, list) and "".join(row[width:]).strip():
                row = Rejection.BROKEN_CSV
            if isinstance(row, Rejection):
                rejects[len(table) // width] = (row, _bytes_of(lines[at].rstrip("\n")))
                table += [""] * width
            elif self._is_event(row, lines[at]):
                table += row[:width] + [""] * (width - len(row))
            at += used
        return table

    def _next_row(self, lines: list[str], final: bool) -> tuple[list[str] | Rejection, int] | None:
        """The row that starts on the first line and how many lines it takes, or None if it is not complete yet."""
        if len(_bytes_of(lines[0].rstrip("\n"))) > MAX_EVENT_BYTES:
            return Rejection.OVERSIZED, 1
        reader = self._reader(lines)
        try:
            row = next(reader)
        except csv.Error as error:
            is_open = "end of data" in str(error)
            if is_open and not final and len(lines) < MAX_ROW_LINES and _fits(lines):
                return None
            if lines[0].count('"') % 2 == 0:  # such as "Big" Joe, or a space after the closing quote
                return next(self._reader(lines[:1], strict=False)), 1
            return Rejection.BROKEN_CSV, 1
        return (row, reader.line_num) if _fits(lines[: reader.line_num]) else (Rejection.BROKEN_CSV, 1)

    def _is_event(self, row: list[str], line: str) -> bool:
        """False for an empty row, and for a repeat of the header, as in concatenated files."""
        cells = [cell.strip() for cell in row]
        if not any(cells):
            return self._width == 1 and '"' in line  # how a lone missing value is written
        return [cells[0].removeprefix("\ufeff"), *cells[1:]] != self._header.cells

    def _reject_invalid_bytes(self, table: list[str], cells: dict[str, list[str]], rejects: Rejects) -> None:
        for values in cells.values():
            if not (joined := "".join(values)).isascii() and _INVALID_BYTE.search(joined):
                for row in [row for row, value in enumerate(values) if _INVALID_BYTE.search(value)]:
                    line = self._header.separator.join(table[row * self._width : (row + 1) * self._width])
                    rejects[row] = (Rejection.INVALID_UTF8, _bytes_of(line))
                    for blanked in cells.values():
                        blanked[row] = ""

    def _check_dates(self, times: list[str]) -> None:
        """Raise on an ambiguous date such as 01/02/2024. Rejecting those would drop twelve days of each month."""
        if self._dates_need_order is None and any(times):
            first = next(filter(None, times))
            if advice := epoch_ambiguity(first):
                raise InputError(f"{self._name}, column {self._time_field!r}: {first!r} {advice}.")
            self._dates_need_order = bool(patterns(first))
        if self._dates_need_order:
            for text in dict.fromkeys(times):
                if advice := date_ambiguity(text):
                    raise InputError(f"{self._name}, column {self._time_field!r}: {text!r} {advice}.")


def _stripped(cells: PackedTexts) -> Column:
    column = TextColumn(cells)
    # A cell needs stripping only if its first or last byte is not printable ASCII. Zero bytes separate the cells.
    edges = cells.chars[np.concatenate((cells.ends - 1, cells.ends[:-1] + 1, [0]))]
    if ((edges > 0) & (edges <= _SPACE) | (edges > _DELETE)).any():
        return Column.compact(list(map(str.strip, column.values)))
    return column


def _fits(lines: list[str]) -> bool:
    return sum(map(len, lines)) <= MAX_EVENT_BYTES + 1
