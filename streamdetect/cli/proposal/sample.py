"""The first events of a file, with every field that they have, and what each field's name and values say about it."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamdetect.errors import InputError
from streamdetect.events import Batch, Column, Decoder, Schema, StreamReader
from streamdetect.events.column import Numbers
from streamdetect.events.csv_numbers import NumberFormat
from streamdetect.events.csv_rows import CsvHeader, check_header, not_text, read_header
from streamdetect.events.json_rows import json_field_names
from streamdetect.events.stream import opening_lines, read_chunks, refuse_json_array, refuse_long_line, text_line
from streamdetect.events.text_logs import FORMATS, LineFormat
from streamdetect.events.values import number_of
from streamdetect.events.zeek_rows import ZEEK_START, ZeekRows
from streamdetect.text import printable

MOSTLY = 0.95

_UNSET = {"-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)"}
_LABEL_NAME = re.compile(
    r"label|fraud|attack|anomal|outlier|malicious|malware|benign|launder|chargeback|change ?point|truth|intrusion"
    r"|\b(?:class|classes|classification|atk|verdict|threat|sar|spam|suspicious|abnormal)\b"
    r"|^(?:is )?(?:target|difficulty|normal|bad|outcome|gt|y true)$"
)
_LABEL_VALUES = {"benign", "malicious", "attack", "fraud", "fraudulent", "anomaly", "anomalous", "abnormal", "outlier"}

SAMPLE_BYTES = 4 << 20
SAMPLE_EVENTS = 30_000
SAMPLE_CELLS = 1_000_000
MAX_FIELDS = 1_000
MAX_NAME_LENGTH = 200


class SampledField:
    def __init__(self, name: str, column: Column, later: Callable[[], Batch] | None = None) -> None:
        """`later` reads a few events from all over the rest of the file."""
        self.name = name
        self.column = column
        self.later = later
        # sourceNodeId and SOURCE_NODE_ID both become "source node id".
        self.words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))

    def is_called(self, pattern: str) -> bool:
        return re.search(pattern, self.words) is not None

    @cached_property
    def counts(self) -> dict[str, int]:
        """How often each value occurs."""
        return {
            text: count for text, count in Counter(self.column.texts).items() if text and text.lower() not in _UNSET
        }

    @property
    def filled(self) -> int:
        return sum(self.counts.values())

    @cached_property
    def numbers(self) -> Numbers:
        """Those that are not missing."""
        return self.column.numbers[~np.isnan(self.column.numbers)]

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) >= max(1, MOSTLY * self.filled)

    @property
    def is_whole(self) -> bool:
        return not (self.numbers % 1).any()

    @property
    def is_label(self) -> bool:
        if _LABEL_NAME.search(self.words) or (self.words == "y" and len(self.counts) <= 10):
            return True
        # A field of many kinds, such as Suricata's event_type, may have one that is called "anomaly".
        is_kind = self.is_called("^event type$")
        return not is_kind and len(self.counts) <= 50 and not _LABEL_VALUES.isdisjoint(map(str.lower, self.counts))


class FileSample(NamedTuple):
    events: int
    fields: list[SampledField]
    decimal: str | None = None  # if the file leaves it open
    line_format: str | None = None


def read_sample(path: Path, name: str) -> FileSample:
    name = printable(name)
    data = _read_start(path).removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    line_format = _find_line_format(data)
    names, header = (_names_in_lines(data, line_format), None) if line_format else _find_names(data, name)
    names = [each for each, count in Counter(names).items() if count == 1 and _can_be_named(each)]
    if len(names) > MAX_FIELDS:
        raise InputError(
            f"{name} has more than {MAX_FIELDS:,} fields, too many to choose from. Write a config by hand."
        )
    if not names:
        raise InputError(f"{name} has no named fields. Give CSV with a header row, JSON Lines or a Zeek log.")
    most = min(SAMPLE_EVENTS, SAMPLE_CELLS // len(names))
    data = b"".join(data.splitlines(keepends=True)[: most + 1])
    decoder = Decoder(Schema(names, names=names, line_format=line_format))
    reader = StreamReader(decoder, name)
    batch = Batch.concat([reader.feed(data), reader.finish()])
    batch = batch.take(np.flatnonzero(batch.rejected == 0)[:most])
    if not batch:
        raise InputError(f"{name} has no events that can be read. Give CSV, JSON Lines or a Zeek log, in UTF-8.")
    later = partial(_read_later, path, data, decoder, name)
    if header is None:
        fields = [SampledField(each, batch.column(each), later) for each in names]
        return FileSample(len(batch), fields, line_format=line_format.name if line_format else None)
    try:
        return FileSample(len(batch), list(_csv_fields(batch, header, None, later)))
    except InputError:
        decimal = "," if header.separator == ";" else "."
        return FileSample(len(batch), list(_csv_fields(batch, header, decimal, later)), decimal)


def _read_start(path: Path) -> bytes:
    data = b""
    for chunk, _ in read_chunks(path):
        data += chunk
        if len(data) >= SAMPLE_BYTES:
            return data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1] or data
    return data


def _read_later(path: Path, start: bytes, decoder: Decoder, name: str) -> Batch:
    """The last whole line of each chunk of the file. Those that cannot be read are left out."""
    reader = StreamReader(decoder, name)
    batches = [reader.feed(start).slice(0, 0)]  # for its header
    with suppress(InputError):  # a proposal needs only the start, and the rest may be cut short
        for chunk, _ in read_chunks(path):
            if len(lines := chunk.rsplit(b"\n", 2)) == 3 and lines[1].count(b'"') % 2 == 0:
                batches.append(reader.feed(lines[1] + b"\n"))
    batch = Batch.concat(batches)
    return batch.take(np.flatnonzero(batch.rejected == 0))


def _can_be_named(name: str) -> bool:
    """Whether a config can refer to it."""
    return 0 < len(name) <= MAX_NAME_LENGTH and name == name.strip() and "`" not in name and name.isprintable()


def _find_line_format(data: bytes) -> LineFormat | None:
    """The format of a text log, if most of its first lines are in one."""
    lines = [line for raw in opening_lines(data, final=True) if (line := text_line(raw).strip())]
    signs = {
        "combined": bool,
        "syslog": lambda parts: parts.get("program"),  # any line that starts with a time has a message
        "logfmt": lambda parts: len(parts) > 1,
    }
    for name, is_sign in signs.items():
        candidates = [line for line in lines if name != "logfmt" or re.match(r"[\w.@-]+=", line)]
        if 2 * sum(bool(is_sign(FORMATS[name].parse(line))) for line in candidates) > len(lines):
            return FORMATS[name]
    return None


def _names_in_lines(data: bytes, line_format: LineFormat) -> list[str]:
    lines = data.decode(errors="replace").split("\n")[:SAMPLE_EVENTS]
    return list({name: None for line in lines for name, value in line_format.parse(line.rstrip()).items() if value})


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
        return json_field_names(data, SAMPLE_EVENTS), None
    if not data.strip():
        raise InputError(f"{name} is empty.")
    refuse_long_line(raw[0], name)
    header = _find_header(lines)
    check_header(header, [], name)
    if any("\0" in cell for cell in header.cells):
        raise not_text(name)
    if _holds_values(header):
        raise InputError(
            f"{name} seems to have no header row. Add a first line that names each column. "
            "For a text log, write a config with `format: {pattern: REGEX}`."
        )
    return header.cells, header


def _find_header(lines: list[str]) -> CsvHeader:
    """The first row that looks like the header of the rows below it, which skips titles. By default, the first."""
    lines = [line for line in lines if line.strip(",;|\t\n ")] or lines
    rows = [read_header(lines[number:], []) for number in range(len(lines))]
    return next((row for number, row in enumerate(rows) if _is_header(row, lines[number + row.lines :])), rows[0])


def _is_header(row: CsvHeader, below: list[str]) -> bool:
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


def _csv_fields(
    batch: Batch, header: CsvHeader, decimal: str | None, later: Callable[[], Batch]
) -> Iterator[SampledField]:
    for name, column in batch.columns.items():
        yield SampledField(name, Column(NumberFormat(name, decimal, header.separator).rewrite(column.as_list())), later)
