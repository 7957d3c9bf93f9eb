"""The first events of a file, with every field that they have, and what each field's name and values say about it."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamdetect.cli.proposal.header import find_header, holds_values
from streamdetect.errors import InputError
from streamdetect.events import Batch, Column, Decoder, Schema, StreamReader
from streamdetect.events.column import Numbers
from streamdetect.events.csv_numbers import NumberFormat
from streamdetect.events.csv_rows import CsvHeader, check_header, not_text
from streamdetect.events.json_rows import json_field_names
from streamdetect.events.stream import opening_lines, read_chunks, refuse_json_array, refuse_long_line, text_line
from streamdetect.events.text_logs import FORMATS, LineFormat
from streamdetect.events.units import NO_UNIT, conversion, split_unit
from streamdetect.events.zeek_rows import ZEEK_START, ZeekRows
from streamdetect.text import printable

MOSTLY = 0.95
FEW_VALUES = 10

_UNSET = {"-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)"}
_LABEL_NAME = re.compile(
    r"label|fraud|attack|anomal|outlier|malicious|malware|benign|launder|chargeback|change ?point|truth|intrusion"
    r"|\b(?:class|classes|classification|atk|verdict|threat|sar|spam|suspicious|abnormal)\b"
    r"|^(?:is )?(?:target|difficulty|normal|bad|outcome|gt|y true)$"
)
_LABEL_VALUES = {"benign", "malicious", "attack", "fraud", "fraudulent", "anomaly", "anomalous", "abnormal", "outlier"}

_NEVER_MEASURED = r"\b(?:id|name|code|zip|postcode|seat|model|sku|address|street)$"
_DURATION_NAME = r"dur|elapsed|latency|length|wait|uptime|runtime|(?:talk|hold|handle|response|run|total|lap) time"
_LIKE_A_NUMBER = re.compile(r"(?:[A-Z]{3} |\W{0,4})\d[\d,' ]*(?:\.\d+)?\D{0,12}")
_LIKE_A_TIME = re.compile(
    r"(?<![\w:.])\d\d?[:h]\d\d(?::\d\d)?(?![\w:]{3})|(?<![\d.])(?:19|20)\d\d\D{1,2}\d\d?\D{1,2}\d\d?(?![\d.])"
    r"|^\d\d?\W+\w+\W+(?:19|20)\d\d\b"
)

SAMPLE_BYTES = 4 << 20
SAMPLE_EVENTS = 30_000
SAMPLE_CELLS = 1_000_000
MAX_FIELDS = 1_000
MAX_NAME_LENGTH = 200


class SampledField:
    def __init__(self, name: str, column: Column, later: Callable[[], Batch] | None = None, unit: str = "") -> None:
        """`later` reads a few events from all over the rest of the file."""
        self.unit = unit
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
        """A few words may stand in for up to half of the numbers, as "timeout" does among latencies."""
        if len(self.numbers) >= max(1, MOSTLY * self.filled):
            return True
        distinct = len(np.unique(self.numbers))
        return 2 * len(self.numbers) > self.filled and distinct > FEW_VALUES and len(self.counts) <= distinct + 3

    @cached_property
    def resembles(self) -> str | None:
        """Whether most of its texts look like "times" or "numbers", whether or not they can be read as such."""
        for kind, is_like in (("times", _LIKE_A_TIME.search), ("numbers", _LIKE_A_NUMBER.fullmatch)):
            alike = [count for text, count in self.counts.items() if len(text) <= 60 and is_like(text)]
            if len(alike) > FEW_VALUES and 2 * sum(alike) > self.filled:
                return kind
        return None

    @property
    def is_whole(self) -> bool:
        return not (self.numbers % 1).any()

    @property
    def is_label(self) -> bool:
        if _LABEL_NAME.search(self.words) or (self.words == "y" and len(self.counts) <= 10):
            return True
        values = Counter({text.lower(): count for text, count in self.counts.items()})
        if len(values) > 50 or _LABEL_VALUES.isdisjoint(values) or self.is_called("^event type$"):
            return False
        # Among many values one such word is no sign: a shop may be called Outlier.
        return len(values) <= 5 or 5 * sum(values[word] for word in (*_LABEL_VALUES, "normal")) >= self.filled


class FileSample(NamedTuple):
    events: int
    fields: list[SampledField]
    decimal: str | None = None  # if the file leaves it open
    line_format: str | None = None
    unnamed: Sequence[str] = ()  # columns that no config could name, such as two of one name


def read_sample(path: Path, name: str, events: int = SAMPLE_EVENTS) -> FileSample:
    name = printable(name)
    data = _read_start(path).removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    line_format = find_line_format(data)
    names, header, headings = (_names_in_lines(data, line_format), None, 0) if line_format else _find_names(data, name)
    names = [each for each, count in Counter(names).items() if count == 1 and _can_be_named(each)]
    if len(names) > MAX_FIELDS:
        raise InputError(
            f"{name} has more than {MAX_FIELDS:,} fields, too many to choose from. Write a config by hand."
        )
    if not names:
        raise InputError(f"{name} has no named fields. Give CSV with a header row, JSON Lines or a Zeek log.")
    most = min(events, SAMPLE_CELLS // len(names))
    data = b"".join(data.splitlines(keepends=True)[: most + 1])
    decoder = Decoder(Schema(names, names=names, line_format=line_format))
    reader = StreamReader(decoder, name)
    batch = Batch.concat([reader.feed(data), reader.finish()])
    batch = batch.take(np.flatnonzero(batch.rejected == 0)[headings:most])
    if not batch:
        raise InputError(f"{name} has no events that can be read. Give CSV, JSON Lines or a Zeek log, in UTF-8.")
    later = partial(_read_later, path, data, decoder, name)
    if header is None:
        return FileSample(
            len(batch), _read_numbers(batch, None, ".", later), None, line_format.name if line_format else None
        )
    unnamed = [cell for cell in dict.fromkeys(header.cells) if cell and cell not in names]
    decimal = _open_decimal_mark(batch, header.separator)
    return FileSample(len(batch), _read_numbers(batch, header.separator, decimal, later), decimal, unnamed=unnamed)


def _open_decimal_mark(batch: Batch, separator: str) -> str | None:
    """The decimal mark to set, if a column would be refused or misread without: beside 12,5, 1.234 has thousands."""
    shown: set[str | None] = set()
    assumed: set[str] = set()
    is_refused = False
    for column in batch.columns.values():
        numbers = NumberFormat("", None, separator)
        try:
            numbers.rewrite(
                [_number_in(cell) for cell in dict.fromkeys(column.as_list()) if "," in cell or "." in cell]
            )
        except InputError:
            is_refused = True
        shown.add(numbers.mark)
        assumed.update(numbers.guessed)
    if len(marks := set(filter(None, shown))) == 1 and (is_refused or assumed - marks):
        return marks.pop()
    return ("," if separator == ";" else ".") if is_refused else None


def _number_in(cell: str) -> str:
    number, _ = split_unit(cell) or (cell, "")
    return number if isinstance(number, str) else ""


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


def find_line_format(data: bytes) -> LineFormat | None:
    """The format of a text log, if most of its first lines are in one."""
    lines = [line for raw in opening_lines(data, final=True) if (line := text_line(raw).strip())]
    signs: dict[str, Callable[[dict[str, str]], object]] = {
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
    lines = [line.decode(errors="replace") for line in data.splitlines()[:SAMPLE_EVENTS]]
    return list({name: None for line in lines for name, value in line_format.parse(line.rstrip()).items() if value})


def _find_names(data: bytes, name: str) -> tuple[list[str], CsvHeader | None, int]:
    """The fields and, if the file is CSV, what `find_header` gives."""
    raw = opening_lines(data, final=True)
    if data.startswith(ZEEK_START):
        zeek = ZeekRows(Decoder(Schema()), name)
        zeek.read(b"\n".join(line.rstrip(b"\r\n") for line in raw), final=True)
        return zeek.columns, None, 0
    lines = list(map(text_line, raw))
    refuse_json_array(lines, name)
    if lines and (lines[0].lstrip().startswith("{") or any(re.match(r'\s*\{\s*"', line) for line in lines[:5])):
        return json_field_names(data, SAMPLE_EVENTS), None, 0
    if not data.strip():
        raise InputError(f"{name} is empty.")
    refuse_long_line(raw[0], name)
    header, headings = find_header(lines)
    check_header(header, [], name)
    if any("\0" in cell for cell in header.cells):
        raise not_text(name)
    if holds_values(header):
        raise InputError(
            f"{name} seems to have no header row. Add a first line that names each column. "
            "For a text log, write a config with `format: {pattern: REGEX}`."
        )
    return header.cells, header, headings


def _read_numbers(
    batch: Batch, separator: str | None, decimal: str | None, later: Callable[[], Batch]
) -> list[SampledField]:
    """Each field as a config would read it. `separator` is None unless the file is CSV."""
    fields = []
    for name, column in batch.columns.items():
        numbers = NumberFormat(name, decimal, separator or "")
        field = SampledField(name, Column(numbers.rewrite(column.as_list())) if separator else column, later)
        if unit := _find_unit(field, column):
            field = SampledField(name, numbers.measure(column, unit), later, unit)
        fields.append(field)
    return fields


def _find_unit(field: SampledField, written: Column) -> str | None:
    """The unit in which to read a field whose numbers are written with units: the commonest of those."""
    if len(field.numbers) >= field.filled or field.is_called(_NEVER_MEASURED):
        return None
    units: Counter[str] = Counter()
    numbers = set()
    for text, count in Counter(filter(None, written.texts)).items():
        if quantity := split_unit(text):
            if ":" in text and not field.is_called(_DURATION_NAME):  # it may be a time of day
                return None
            numbers.add(quantity[0])
            units[quantity[1]] += count if quantity[0] != "0" or quantity[1] else 0
    unit = next((unit for unit, _ in units.most_common() if unit), "")
    # With few values and no familiar unit, these are names such as 4G and 5xx.
    if not unit or (len(numbers) <= FEW_VALUES and not re.fullmatch("%|[nμum]?s|[kKMGT]i?B", unit)):
        return None
    if conversion(unit, NO_UNIT) > 0 and (units[""] or unit not in ("m", "B")):  # those may be metres and bytes
        unit = NO_UNIT
    readable = sum(count for each, count in units.items() if conversion(each, unit) > 0)
    return unit if readable >= max(MOSTLY * units.total(), len(field.numbers) + 1, field.filled / 2) else None
