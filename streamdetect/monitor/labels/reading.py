"""Reads labels from the records of `labels.source`, or from the arguments of `Monitor.label`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.errors import InputError
from streamdetect.events import Batch, Column, Decoder, Schema
from streamdetect.events.operations import without_zero_decimals
from streamdetect.events.values import plain


class LabelBatch(NamedTuple):
    """The argument of `Monitor.take_labels`."""

    ids: Array  # codes
    anomalous: Array  # 1 or 0. Anything else, or a missing id, makes a label unreadable
    at: Array  # minus infinity for a label that counts at once
    keys: dict[str, Array]  # codes, of the fields that labels are counted by, where a label holds them

    @property
    def readable(self) -> Array:
        return np.asarray((self.ids != 0) & ((self.anomalous == 0) | (self.anomalous == 1)))


class LabelReader:
    """Turns the records of `labels.source` into labels."""

    def __init__(self, config: Config) -> None:
        assert config.labels
        self._id, self._field, time = config.labels.id or str(config.id), config.labels.field, config.labels.time
        self._masks, self._event_id, self._keys = config.sensitive, str(config.id), repeated_fields(config)
        names = [self._id, *self._keys]
        fields = [*names, *(self._field.fields if self._field else [])]
        optional = set(self._keys) - {self._id}
        schema = Schema(fields, None, time, config.labels.time_format, config.timezone, names, optional=optional)
        self.decoder = Decoder(schema)
        self.needs = " and ".join(filter(None, [self._id, f"0 or 1 in {self._field}" if self._field else None, time]))

    def read(self, batch: Batch, *, is_first: bool) -> LabelBatch:
        if is_first and (event_time := self.decoder.schema.event_time):
            event_time.check_first(batch, "`labels.time`")
        anomalous = self._field.evaluate(batch).numbers if self._field else np.ones(len(batch))
        at = np.full(len(batch), -np.inf) if batch.time is None else batch.time
        keys = {field: id_codes(self._masks.apply(field, batch.column(field))) for field in self._keys}
        return LabelBatch(id_codes(self._masks.apply(self._event_id, batch.column(self._id))), anomalous, at, keys)


def repeated_fields(config: Config) -> list[str]:
    """The fields that labels are counted by. A label that holds them counts even if its event has been dropped.

    There are none without `labels.time`, since a label could then count before its event is scored.
    """
    counted_by = {read.field for watch in config.watches.values() for read in watch.tallies_read.values()}
    return sorted(counted_by) if config.labels and config.labels.time else []


def label_arrays(ids: Any, anomalous: Any, at: Any, config: Config) -> LabelBatch:
    """The arguments of `Monitor.label`, as arrays of one length."""
    codes = id_codes(config.sensitive.apply(str(config.id), _column(ids)))
    labels, times = _column(anomalous).numbers, _column(at).numbers
    for name, values in (("anomalous", labels), ("at", times)):
        if len(values) not in (1, len(codes)):
            raise InputError(f"there are {len(codes)} ids but {len(values)} in `{name}`. Give one, or one for each id.")
    if at is not None and np.isnan(times).any():
        raise InputError(
            "`at` must be epoch seconds, such as datetime.timestamp() gives. Without it, a label counts at once."
        )
    times = np.resize(np.nan_to_num(times, nan=-np.inf), len(codes))
    return LabelBatch(codes, np.resize(labels, len(codes)), times, {})


def id_codes(column: Column) -> Array:
    return without_zero_decimals(column).codes


def _column(given: Any) -> Column:
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    return Column([plain(value) for value in ([given] if is_one else given)])
