"""Which rows of a CSV file name its columns, when no config says what names to look for."""

import csv
import re
from contextlib import suppress

import numpy as np

from streamdetect.events.csv_rows import MAX_HEADER_ROWS, CsvHeader, read_header, stacked
from streamdetect.events.values import number_of

_VALUE = re.compile(r"^\W*\d[\d\W]*$|\d:\d\d|\d[-/.]\d+[-/.]\d")
_USUAL_NAME = re.compile(
    r"(?:time(?:stamp)?|ts|date|id|name|host|user|customer|merchant|shop|card|device|amount|count|value)\b", re.I
)


def find_header(lines: list[str]) -> tuple[CsvHeader, int]:
    """The header, and how many rows below it hold no event, as a row of units does. Titles above it are skipped."""
    lines = [line for line in lines if line.strip(",;|\t\n ")] or lines
    rows = [read_header(lines[number:], []) for number in range(len(lines))]
    top = next((number for number, row in enumerate(rows) if _is_header(row, lines[number + row.lines :])), 0)
    first_event = next((at for at in range(top + 1, len(rows)) if any(map(_VALUE.search, rows[at].cells))), 0)
    if not top < first_event <= top + MAX_HEADER_ROWS or rows[top].lines > 1:
        return rows[top], 0
    headings = [row for row in rows[:first_event][-MAX_HEADER_ROWS:] if len(row.cells) == len(rows[top].cells)]
    best = max(headings, key=lambda row: (_distinct_names(row), sum(map(bool, map(_USUAL_NAME.match, row.cells)))))
    whole = stacked(headings, [])
    if _distinct_names(whole) > _distinct_names(best):
        return whole, 0
    return best, len(headings) - 1 - headings.index(best)


def _distinct_names(row: CsvHeader) -> int:
    return len(set(row.cells) - {""})


def _is_header(row: CsvHeader, below: list[str]) -> bool:
    named = row.cells[1:]  # an index column has no name
    if sum(map(bool, named)) * 2 < len(named) or not any(named) or holds_values(row):
        return False
    trimmed = (line.rstrip().rstrip(row.separator) for line in below)
    with suppress(csv.Error):
        return 1 < len(next(csv.reader(trimmed, delimiter=row.separator), row.cells)) <= len(row.cells)
    return False


def holds_values(row: CsvHeader) -> bool:
    numbers = [cell for cell in row.cells if not np.isnan(number_of(cell))]
    return numbers != list(map(str, range(len(numbers))))  # pandas numbers its unnamed columns
