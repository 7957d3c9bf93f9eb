"""Events in any form to a batch: JSON, dicts, lists, NumPy arrays and pandas columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from streamdetect.errors import InputError
from streamdetect.events.batch import Batch
from streamdetect.events.column import Column
from streamdetect.events.csv_numbers import NumberFormat
from streamdetect.events.date_formats import date_ambiguity
from streamdetect.events.expression import Schema
from streamdetect.events.json_rows import JsonRows
from streamdetect.events.rejection import Rejection, Rejects, sample_of, shape_of
from streamdetect.events.text_logs import TextRows
from streamdetect.events.values import find, outer_keys, plain, values_at

SAMPLES_PER_REASON = 3
Events = Batch | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Added = Mapping[str, list[Any]]  # by field, a JSON value for each message

_COLUMNS, _NO_COLUMNS = (list, np.ndarray), (str, bytes, Mapping)
_MAPPINGS = dict, Mapping  # the first is much the quicker to test


class Decoder:
    """An event gives the same row in any batch. Nothing is kept between calls but the year of a log that has none."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._json = JsonRows(outer_keys(schema.fields))
        self._numbers = NumberFormat("", schema.decimal or ".", "")
        times = schema.event_time.fields if schema.event_time else []
        self._text = schema.line_format and TextRows(schema.line_format, schema.fields, times, schema.year)

    def lines(self, data: bytes) -> Batch:
        """JSON Lines, or a text log. A blank line is not an event."""
        if self._text:
            return self.messages([line for line in data.split(b"\n") if line.strip()])
        return self.assemble(*self._from_json(*self._json.lines(data)))

    def messages(
        self, messages: Sequence[bytes | None], rejects: Rejects | None = None, added: Added | None = None
    ) -> Batch:
        """One JSON object each, or one line of a text log.

        The source may have found `rejects` already, and may have `added` values for events that lack those fields.
        """
        read = self._text.read(messages) if self._text else self._from_json(*self._json.messages(messages))
        columns, rows, unread = read
        for field, values in (added or {}).items():
            own = columns[field].as_list()
            columns[field] = Column([new if old in (None, "") else old for old, new in zip(own, values, strict=True)])
        return self.assemble(columns, rows, unread | (rejects or {}))

    def records(self, records: Sequence[Mapping[str, Any]]) -> Batch:
        """One dict each."""
        rejects: Rejects = {
            row: (Rejection.NOT_AN_OBJECT, repr(record))
            for row, record in enumerate(records)
            if type(record) is not dict and not isinstance(record, Mapping)
        }
        columns = {field: plain_column(find(field, partial(values_at, records))) for field in self.schema.fields}
        return self.assemble(columns, len(records), rejects)

    def columns(self, table: Mapping[str, Any]) -> Batch:
        """A list or array for each field, or a pandas frame."""
        table = {str(name): values for name, values in table.items()}
        rows = count_rows(table)
        return self.assemble({field: read_column(table, field, rows) for field in self.schema.fields}, rows, {})

    def anything(self, events: Events) -> Batch:
        """One dict, a list of them, columns or a batch."""
        if isinstance(events, Batch):
            return events
        # One event may hold a list, but only columns are lists throughout.
        if isinstance(events, _MAPPINGS) and not (events and all(map(is_column, events.values()))):
            return self.records([events])
        return self.records(events) if isinstance(events, Sequence) else self.columns(events)

    def _from_json(self, rows: list[Any], rejects: Rejects) -> tuple[dict[str, Column], int, Rejects]:
        values_of = self._json.columns(rows).__getitem__
        columns = {field: Column.compact(find(field, values_of)) for field in self.schema.fields}
        return columns, len(rows), rejects

    def assemble(self, columns: dict[str, Column], rows: int, rejects: Rejects) -> Batch:
        """Add the derived fields and the time to a column for each of the schema's fields."""
        for field in self.schema.optional:
            if field not in columns:
                columns[field] = Column.compact([""] * rows)
        for field, unit in self.schema.units.items():
            if field in columns:
                columns[field] = self._numbers.measure(columns[field], unit)
        rejected = np.zeros(rows, np.uint8)
        samples = {}
        seen: dict[Rejection, int] = defaultdict(int)
        for row, (reason, event) in rejects.items():
            rejected[row] = reason
            seen[reason] += 1
            if seen[reason] <= SAMPLES_PER_REASON:
                samples[row] = shape_of(event, self.schema.fields)

        batch, masks = Batch(columns, None, rejected), self.schema.masks
        for field in self.schema.sensitive:
            if field in self.schema.only_masked:
                columns[field] = masks.apply(field, columns[field])
            else:
                masks.hide(batch, field, columns[field])
        for name, expression in self.schema.derive.items():
            masks.derive(batch, name, _unknown if name in self.schema.derive_later else expression.evaluate)

        time = None
        if event_time := self.schema.event_time:
            time = event_time.seconds(batch)
            unread = np.isnan(time).nonzero()[0]
            if len(unread):
                unread = unread[rejected[unread] == 0]
                rejected[unread] = Rejection.BAD_TIME
                written = event_time.start(batch)
                samples |= {row: self._explain_time(written.text(row)) for row in unread[:SAMPLES_PER_REASON].tolist()}

        if samples:
            blank = rejected.nonzero()[0]
            columns = {name: column.without(blank) for name, column in columns.items()}
            if time is not None:
                time[blank] = np.nan
        return Batch(columns, time, rejected, samples)

    def _explain_time(self, text: str | None) -> str:
        if text is None:
            return sample_of(f"{self.schema.time} is missing")
        if self.schema.time_format:
            cause = f"does not fit the time_format {self.schema.time_format!r}"
        else:
            cause = date_ambiguity(text) or "is not a time: use ISO 8601 or an epoch number, or set time_format"
        # A producer that mixes up its fields may have put a sensitive value here.
        return sample_of(f"{self.schema.time}: {shape_of(text) if self.schema.masks else repr(text[:50])} {cause}")


def _unknown(batch: Batch) -> Column:
    return Column(np.full(len(batch), np.nan))


def is_column(value: Any) -> bool:
    return isinstance(value, _COLUMNS) or (hasattr(value, "__len__") and not isinstance(value, _NO_COLUMNS))


def count_rows(table: Mapping[str, Any]) -> int:
    lengths = {}
    for name, values in table.items():
        if not is_column(values) or getattr(values, "ndim", 1) != 1:
            raise InputError(f"The column {name!r} must be a list or a one-dimensional array, with a value per event.")
        lengths[len(values)] = name
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise InputError(f"The columns must all have the same length, but {found}.")
    return next(iter(lengths), 0)


def read_column(table: Mapping[str, Any], field: str, rows: int) -> Column:
    values = table.get(field)
    dtype = getattr(values, "dtype", None)
    if values is not None and getattr(dtype, "tz", None) is not None:
        return _dates(values.to_numpy("datetime64[us]"), "Z")
    if isinstance(dtype, np.dtype) and not np.ma.isMaskedArray(values):
        if dtype.kind == "f":
            return Column(np.array(values, np.float64))
        if dtype.kind in "iub":
            return Column(np.asarray(values).tolist())
        if dtype.kind == "U":
            return plain_column(np.asarray(values).tolist())
        if dtype.kind == "M":
            return _dates(np.asarray(values, "datetime64[us]"), "")
    return plain_column(find(field, lambda key: _as_list(table[key]) if key in table else [None] * rows))


def plain_column(values: list[Any]) -> Column:
    """The column shares the list, if every value in it is already a plain JSON value."""
    kinds = set(map(type, values))
    if kinds <= {float, bool, NoneType} or (kinds == {str} and "".join(values).isascii()):
        return Column(values)
    return Column(list(map(plain, values)))


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if np.ma.isMaskedArray(values) else list(values)


def _dates(dates: np.ndarray, zone: str) -> Column:
    return Column([None if text == "NaT" else text + zone for text in np.datetime_as_string(dates).tolist()])
