"""Zeek's own log format to batches, with the values that its JSON logs would hold."""

import re

import numpy as np

from streamdetect.compiled import kernel
from streamdetect.events.batch import Batch
from streamdetect.events.column import Chars, Column, PackedTexts, Rows, TextColumn
from streamdetect.events.csv_rows import check_header, header_of, unquoted_cells
from streamdetect.events.decoder import Decoder
from streamdetect.events.rejection import MAX_EVENT_BYTES, Rejection, Rejects
from streamdetect.events.values import INDEX, values_at

ZEEK_START = b"#separator"

_ESCAPED = re.compile(rb"\\x([0-9a-fA-F]{2})")
_DIRECTIVE = re.compile(rb"\n(#[^\n]*)")
_BOOLEANS = {"T": "true", "F": "false"}


class ZeekRows:
    """Nothing is quoted. Header lines may come again with other fields, as in logs joined end to end."""

    def __init__(self, decoder: Decoder, name: str) -> None:
        self._decoder = decoder
        self._name = name
        self._separator = b"\t"
        self._marks = {b"#unset_field": "-", b"#empty_field": "(empty)"}
        self._positions: dict[str, int] = {}
        self._types: list[str] = []
        self.columns: list[str] = []

    def read(self, data: bytes, final: bool) -> Batch:
        """`data` is whole lines."""
        # Searching for one byte is far quicker than for two, and a conn.log seldom has any space.
        if b" " in data and (b" \n" in data or data.endswith(b" ")):
            data = b"\n".join(map(_without_padding, data.split(b"\n")))
        batches, start = [], 0
        for directive in _DIRECTIVE.finditer(b"\n" + data) if b"#" in data else ():
            if start < directive.start():
                batches.append(self._events(data[start : directive.start()]))
            self._read_directive(directive[1])
            start = directive.end()
        return Batch.concat([*batches, self._events(data[start:])])

    def _read_directive(self, line: bytes) -> None:
        if line.startswith(ZEEK_START):
            written = line.removeprefix(ZEEK_START).strip().replace(rb"\t", b"\t")
            self._separator = _ESCAPED.sub(lambda code: bytes([int(code[1], 16)]), written) or b"\t"
            return
        key, *rest = line.split(self._separator)
        values = [value.decode(errors="backslashreplace") for value in rest]
        if key == b"#fields":
            schema = self._decoder.schema
            cells = {field: INDEX.sub("", field) for field in schema.fields}  # answers[0] is in the column `answers`
            header = header_of(values, "", 1, list(cells.values()))
            check_header(header, list(dict.fromkeys(map(cells.__getitem__, schema.required))), self._name)
            self.columns, self._types = values, []
            self._positions = {
                field: header.positions[cell][0] for field, cell in cells.items() if cell in header.positions
            }
        elif key == b"#types":
            self._types = values
        elif key in self._marks and values:
            self._marks[key] = values[0]

    def _events(self, data: bytes) -> Batch:
        if cells := unquoted_cells(data, self._separator, width := len(self.columns)):
            rows = len(cells.ends) // width
            columns = self._columns(cells, width, self._positions)
            return self._decoder.assemble(columns, rows, {})
        fields = list(self._positions) or self._decoder.schema.fields
        lines = [line for line in data.split(b"\n") if line.strip()]
        rejects: Rejects = {}
        table: list[str] = []
        for number, line in enumerate(lines):
            row = self._row(line, width)
            if isinstance(row, Rejection):
                rejects[number] = (row, line)
                row = [""] * len(fields)
            table += row
        columns = self._columns(Column(table).packed(), len(fields), {field: at for at, field in enumerate(fields)})
        return self._decoder.assemble(columns, len(lines), rejects)

    def _row(self, line: bytes, width: int) -> list[str] | Rejection:
        """The wanted cells."""
        if len(line) > MAX_EVENT_BYTES:
            return Rejection.OVERSIZED
        cells = line.replace(b"\0", rb"\x00").split(self._separator, width)  # as Zeek itself writes that byte
        # Zeek writes every cell, so a short row was cut off, perhaps within a number.
        if len(cells) != width:
            return Rejection.BROKEN_CSV
        try:
            return [cells[position].decode() for position in self._positions.values()]
        except UnicodeDecodeError:
            return Rejection.INVALID_UTF8

    def _columns(self, cells: PackedTexts, width: int, places: dict[str, int]) -> dict[str, Column]:
        """`cells` go row after row. A cell that is a mark, such as - for unset, is read as its meaning."""
        meanings = [*((mark, "") for mark in self._marks.values()), *_BOOLEANS.items()]
        first_mark = len(cells.ends)
        cells = PackedTexts.concat([cells, Column([text for pair in meanings for text in pair]).packed()])
        columns: dict[str, Column] = {}
        for field, place in places.items():
            rows, position = np.arange(place, first_mark, width), self._positions.get(field, 0)
            is_boolean = self._types[position : position + 1] == ["bool"]
            _replace(*cells, first_mark, len(meanings) if is_boolean else len(self._marks), rows)
            columns[field] = TextColumn(cells.take(rows))
            if index := INDEX.search(field):
                vectors = [value.split(",") for value in columns[field].as_list()]
                items = values_at(vectors, index[0])
                columns[field] = Column.compact(["" if each in self._marks.values() else each or "" for each in items])
        return columns


def _without_padding(line: bytes) -> bytes:
    """A terminal or an editor may add spaces to a line. One that was cut for its size must stay oversized."""
    return line.rstrip(b" ") if len(line) <= MAX_EVENT_BYTES else line


@kernel
def _replace(chars: Chars, ends: Rows, first: int, pairs: int, rows: Rows) -> None:
    """`rows` are indices of packed texts. Where a text is a mark, put the index of that mark's meaning in its place.

    The marks and their meanings alternate in the same buffer, starting at index `first`.
    """
    for at, row in enumerate(rows):
        end = ends[row]
        size = end - (ends[row - 1] + 1 if row else 0)
        for mark in range(first, first + 2 * pairs, 2):
            if size == ends[mark] - ends[mark - 1] - 1:
                differences = 0
                for back in range(1, size + 1):
                    differences += chars[end - back] != chars[ends[mark] - back]
                if not differences:
                    rows[at] = mark + 1
                    break
