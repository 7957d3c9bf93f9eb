"""The tables in force in one monitor, and how each is read from its file.

They are part of the monitor's state, since a replay must see the tables of its own time and not today's files.
"""

import codecs
import hashlib
import re

import msgspec
import numpy as np

from streamdetect.config import Config
from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, Schema, StreamReader, operations, text_functions
from streamdetect.events.stream import read_chunks
from streamdetect.events.table import LookupTable, TableRows
from streamdetect.events.values import key_text
from streamdetect.stateful import SchemaError
from streamdetect.text import printable

_DECIMAL_COMMA = re.compile(rb";-?[0-9.]++,(?:[0-9]{1,2}|[0-9]{4,})(?:[;\r\n]|$)")


class TablesInForce:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.in_force: dict[str, LookupTable] = {}
        self._derive = config.schema.derive_later

    def join(self, batch: Batch) -> None:
        """Give the batch the tables, and the derived fields that depend on them."""
        batch.tables = self.in_force
        for name, expression in self._derive.items():
            if all(field in batch.columns for field in expression.fields):
                self.config.sensitive.derive(batch, name, expression.evaluate)
                if len(rejected := batch.rejected.nonzero()[0]):
                    batch.columns[name] = batch.columns[name].without(rejected)

    def state(self) -> dict[str, bytes]:
        return {name: table.encoded for name, table in self.in_force.items()}

    def restore(self, stored: dict[str, bytes]) -> None:
        """A table that is new, or is now read in another way, comes from its file."""
        for name in self.config.tables:
            table = self.decode(name, stored[name]) if name in stored else None
            self.in_force = self.in_force | {name: read_table(self.config, name) if table is None else table}

    def decode(self, name: str, encoded: bytes) -> LookupTable | None:
        """A stored table, unless the config has since changed how it is read."""
        try:
            rows = msgspec.msgpack.decode(encoded, type=TableRows)
        except msgspec.DecodeError as error:
            raise SchemaError(str(error), "tables") from None
        is_current = name in self.config.tables and rows.definition == _definition(self.config, name)
        return LookupTable(rows, self.config.sensitive.hashes) if is_current else None


def read_table(config: Config, name: str, before: LookupTable | None = None) -> LookupTable:
    """Raises InputError unless the file is whole. `before` is the table that it is to replace."""
    settings, masks, columns = config.tables[name], config.sensitive, config.columns_looked_up(name)
    place = printable(f"table {name!r} ({settings.file})")
    data = b"".join(chunk for chunk, _ in read_chunks(settings.file))
    batch = _read_rows(config, name, data, place)

    parts = [operations.on_texts(key_text, batch.column(field)) for field in settings.key]
    keys = operations.on_texts(text_functions.join, *parts) if len(parts) > 1 else parts[0]
    hashes = masks.hashes(keys)
    rows = np.argsort(hashes, kind="stable")[np.count_nonzero(hashes == 0) :]  # a row with no key is a note or a total
    for at in np.flatnonzero(np.diff(hashes[rows]) == 0)[:1].tolist():
        shown = "the same key" if masks else f"the key {str(keys.text(rows[at]))[:50]!r}"
        raise InputError(f"{place}: rows {rows[at] + 1:,} and {rows[at + 1] + 1:,} both have {shown}. Remove one.")

    is_ended = data.endswith((b"\n", b"\r"))
    if before is not None and before.ends_with_newline and not is_ended and (len(rows) < len(before) or _is_cut(batch)):
        raise InputError(f"{place} seems half-written. If it is whole, end its last line with a line break.")
    kept = batch.take(rows)
    values = {
        column: [text or "" for text in masks.apply(masked_as, kept.column(column)).texts]
        for column, masked_as in columns.items()
    }
    return LookupTable(
        TableRows(_definition(config, name), hashes[rows].astype("<u8").tobytes(), values, is_ended), masks.hashes
    )


def _read_rows(config: Config, name: str, data: bytes, place: str) -> Batch:
    key, masks = config.tables[name].key, config.sensitive
    fields = list(dict.fromkeys([*key, *config.columns_looked_up(name)]))
    if not (start := data.removeprefix(codecs.BOM_UTF8).lstrip()[:1]):
        raise InputError(f"{place} is empty. Give it a header row that names {', '.join(fields)}.")
    # As in events, a number such as 1,234 is rewritten plainly, unless it is sensitive.
    names = [field for field in fields if masks.kind_of(field) or (field in key and config.has_sensitive_keys(name))]
    decimal = config.decimal or ("," if _DECIMAL_COMMA.search(data) else None)  # then the key 1.234 is 1234
    reader = StreamReader(Decoder(Schema(fields, names=names, decimal=decimal)), place)
    batch = Batch.concat([reader.feed(data), reader.finish()])
    for row, (reason, shape) in zip(batch.sampled_rows, batch.samples, strict=True):
        raise InputError(f"{place}: cannot read row {row + 1:,} ({reason.name.lower()}: {shape}). Correct that row.")
    for field in fields if start == b"{" else ():  # in CSV, the reader has checked the header
        if batch.column(field).missing.all():
            raise InputError(f"{place}: no row has {field!r}. Correct the name in the config, or in the file.")
    return batch


def _is_cut(batch: Batch) -> bool:
    """Whether the last row lacks a value that all the others have."""
    return any(np.flatnonzero(column.missing).tolist() == [len(batch) - 1] for column in batch.columns.values())


def _definition(config: Config, name: str) -> str:
    masks, columns = config.sensitive, config.columns_looked_up(name)
    masking = [masks.key_id, *map(masks.fingerprint, columns.values())]
    return hashlib.sha256(msgspec.json.encode([config.tables[name], columns, config.decimal, masking])).hexdigest()[:16]
