"""The first events of a file, with every field that they have."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.cli.proposal.field import Field
from streamdetect.errors import InputError
from streamdetect.events import Batch, Column, Decoder, Schema, StreamReader
from streamdetect.events.csv_numbers import NumberFormat
from streamdetect.events.csv_rows import CsvHeader, check_header, not_text, read_header
from streamdetect.events.stream import opening_lines, read_chunks, refuse_json_array, refuse_long_line, text_line
from streamdetect.events.values import dotted_names, number_of
from streamdetect.events.zeek_rows import ZEEK_START, ZeekRows
from streamdetect.text import printable

SAMPLE_BYTES = 4 << 20
SAMPLE_EVENTS = 30_000
SAMPLE_CELLS = 1_000_000
MAX_FIELDS = 1_000
MAX_NAME_LENGTH = 200


class Sample(NamedTuple):
    events: int
    fields: list[Field]
    decimal: str | None = None  # if the file leaves it open


def read_sample(path: Path, name: str) -> Sample:
    name = printable(name)
    data = _read_start(path).removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    names, header = _find_names(data, name)
    names = [each for each, count in Counter(names).items() if count == 1 and _can_be_named(each)]
    if len(names) > MAX_FIELDS:
        raise InputError(
            f"{name} has more than {MAX_FIELDS:,} fields, too many to choose from. Write a config by hand."
        )
    if not names:
        raise InputError(f"{name} has no named fields. Give CSV with a header row, JSON Lines or a Zeek log.")
    most = min(SAMPLE_EVENTS, SAMPLE_CELLS // len(names))
    data = b"".join(data.splitlines(keepends=True)[: most + 1])
    reader = StreamReader(Decoder(Schema(names, names=names)), name)
    batch = Batch.concat([reader.feed(data), reader.finish()])
    batch = batch.take(np.flatnonzero(batch.rejected == 0)[:most])
    if not batch:
        raise InputError(f"{name} has no events that can be read. Give CSV, JSON Lines or a Zeek log, in UTF-8.")
    if header is None:
        return Sample(len(batch), [Field(each, batch.column(each)) for each in names])
    try:
        return Sample(len(batch), list(_csv_fields(batch, header, None)))
    except InputError:
        decimal = "," if header.separator == ";" else "."
        return Sample(len(batch), list(_csv_fields(batch, header, decimal)), decimal)


def _read_start(path: Path) -> bytes:
    data = b""
    for chunk, _ in read_chunks(path):
        data += chunk
        if len(data) >= SAMPLE_BYTES:
            return data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1] or data
    return data


def _can_be_named(name: str) -> bool:
    """Whether a config can refer to it."""
    return 0 < len(name) <= MAX_NAME_LENGTH and name == name.strip() and "`" not in name and name.isprintable()


def _find_names(data: bytes, name: str) -> tuple[list[str], CsvHeader | None]:
    """The fields, and the header if the file is CSV."""
    raw = opening_lines(data, final=True)
    if data.startswith(ZEEK_START):
        zeek = ZeekRows(Decoder(Schema()), name)
        zeek.read(b"\n".join(line.rstrip(b"\r\n") for line in raw), final=True)
        return zeek.columns, None
    lines = list(map(text_line, raw))
    refuse_json_array(lines, name)
    if any(line.lstrip().startswith("{") for line in lines[:5]):
        return _json_names(data), None
    if not data.strip():
        raise InputError(f"{name} is empty.")
    refuse_long_line(raw[0], name)
    header = _find_header(lines)
    check_header(header, [], name)
    if any("\0" in cell for cell in header.cells):
        raise not_text(name)
    if _holds_values(header):
        raise InputError(f"{name} seems to have no header row. Add a first line that names each column.")
    return header.cells, header


def _json_names(data: bytes) -> list[str]:
    names: dict[str, None] = {}
    for line in data.split(b"\n", SAMPLE_EVENTS)[:SAMPLE_EVENTS]:
        with suppress(ValueError, RecursionError):
            names |= dict.fromkeys(dotted_names(msgspec.json.decode(line, type=dict)))
    return list(names)


def _find_header(lines: list[str]) -> CsvHeader:
    """The first row that names the cells below it, which a title does not; or else the first row."""
    lines = [line for line in lines if line.strip(",;|\t\n ")] or lines
    rows = [read_header(lines[number:], []) for number in range(len(lines))]
    return next((row for number, row in enumerate(rows) if _heads(row, lines[number + row.lines :])), rows[0])


def _heads(row: CsvHeader, below: list[str]) -> bool:
    named = row.cells[1:]  # an index column has no name
    if sum(map(bool, named)) * 2 < len(named) or not any(named) or _holds_values(row):
        return False
    trimmed = (line.rstrip().rstrip(row.separator) for line in below)
    with suppress(csv.Error):
        return 1 < len(next(csv.reader(trimmed, delimiter=row.separator), row.cells)) <= len(row.cells)
    return False


def _holds_values(row: CsvHeader) -> bool:
    numbers = [cell for cell in row.cells if not np.isnan(number_of(cell))]
    return numbers != list(map(str, range(len(numbers))))  # pandas numbers its unnamed columns


def _csv_fields(batch: Batch, header: CsvHeader, decimal: str | None) -> Iterator[Field]:
    for name, column in batch.columns.items():
        yield Field(name, Column(NumberFormat(name, decimal, header.separator).rewrite(column.as_list())))
