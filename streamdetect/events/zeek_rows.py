"""Zeek's own log format to batches, with the values that its JSON logs would hold."""

import re
from functools import lru_cache

import numpy as np

from streamdetect.events.batch import Batch
from streamdetect.events.column import Column, TextColumn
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
        batches, start = [], 0
        for directive in _DIRECTIVE.finditer(b"\n" + data):
            if start < directive.start():
                batches.append(self._events(data[start : directive.start()]))
            self._read_directive(directive[1])
            start = directive.end()
        return Batch.concat([*batches, self._events(data[start:])])

    def _read_directive(self, line: bytes) -> None:
        if line.startswith(ZEEK_START):
            written = line.removeprefix(ZEEK_START + b" ").replace(rb"\t", b"\t")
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
            columns = {
                field: self._column(field, TextColumn(cells.take(np.arange(position, rows * width, width))))
                for field, position in self._positions.items()
            }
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
        columns = {
            field: self._column(field, Column.compact(table[first :: len(fields)]))
            for first, field in enumerate(fields)
        }
        return self._decoder.assemble(columns, len(lines), rejects)

    def _row(self, line: bytes, width: int) -> list[str] | Rejection:
        """The wanted cells."""
        if len(line) > MAX_EVENT_BYTES:
            return Rejection.OVERSIZED
        cells = line.split(self._separator, width)
        # Zeek writes every cell, so a short row was cut off, perhaps within a number.
        if len(cells) != width:
            return Rejection.BROKEN_CSV
        try:
            return [cells[position].decode() for position in self._positions.values()]
        except UnicodeDecodeError:
            return Rejection.INVALID_UTF8

    def _column(self, field: str, written: Column) -> Column:
        position = self._positions.get(field, 0)
        meanings = dict.fromkeys(self._marks.values(), "")
        if self._types[position : position + 1] == ["bool"]:
            meanings |= _BOOLEANS
        if index := INDEX.search(field):
            vectors = [value.split(",") for value in written.as_list()]
            written = Column.compact([each or "" for each in values_at(vectors, index[0])])
        marks, meant = _translation(tuple(meanings.items()))
        rows = np.arange(len(written))
        for number, code in enumerate(marks.codes, len(written)):
            rows[written.codes == code] = number
        return written if (rows < len(written)).all() else Column.concat([written, meant]).take(rows)


@lru_cache(16)
def _translation(pairs: tuple[tuple[str, str], ...]) -> tuple[Column, Column]:
    """The marks and their meanings, each with its codes, which a column made from it then keeps."""
    marks, meant = (Column.compact(list(texts)) for texts in zip(*pairs, strict=True))
    _ = marks.codes, meant.codes
    return marks, meant
