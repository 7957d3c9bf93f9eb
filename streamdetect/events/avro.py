"""Avro messages to JSON. Each is read by the schema that it was written with, so schemas may evolve freely."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from streamdetect.events.logical_types import converter

# fastavro's own logical types give Python objects, and fail a whole message for one date past the year 9999. So each
# type that needs converting is relabelled with this logical type, and carries its converter.
_OURS = "streamdetect"
_readers: Any = LOGICAL_READERS
for _kind in ("int", "long", "bytes", "fixed", "record"):
    _readers[f"{_kind}-{_OURS}"] = lambda value, schema, _: schema[_OURS](value)

_BROKEN = (EOFError, LookupError, TypeError, ValueError, ArithmeticError, MemoryError, RecursionError)
_MARKERS = [os.urandom(8).hex() for _ in range(256)]  # one for each message that fastavro reads in one call
_ENCODED_MARKERS = [b"\x20" + marker.encode() for marker in _MARKERS]  # 0x20 is the length 16, zigzag-encoded


class AvroFormat:
    def __init__(self, schema: str, references: Sequence[str]) -> None:
        """Each of `references` follows those that it uses. Raises a ValueError if a schema is not valid."""
        named: dict[str, Any] = {}
        try:
            for text in references:
                fastavro.parse_schema(json.loads(text, object_hook=_relabelled), named)
            items = {"name": "items", "type": {"type": "map", "values": json.loads(schema, object_hook=_relabelled)}}
            # This record has no namespace, since the types within it would inherit one.
            self._schema = fastavro.parse_schema({"type": "record", "name": f"{_OURS}_Items", "fields": [items]}, named)
        except (SchemaParseException, LookupError, TypeError, AttributeError) as error:
            raise ValueError(str(error)) from None

    def __call__(self, payloads: Sequence[bytes]) -> list[bytes | None]:
        """None for each that is broken.

        A call to fastavro costs as much as a small message does, so they are read as the values of one map. Its keys
        are random markers, as in Avro's files, and each shows that the message before it ended where it should.
        """
        if len(payloads) <= len(_MARKERS):
            data = BytesIO()
            fastavro.schemaless_writer(data, "long", len(payloads))
            data.write(b"".join(chain(*zip(_ENCODED_MARKERS, payloads, strict=False))) + b"\0")
            data.seek(0)
            with suppress(*_BROKEN):
                read: Any = fastavro.schemaless_reader(data, self._schema, handle_unicode_errors="backslashreplace")
                if list(read["items"]) == _MARKERS[: len(payloads)] and not data.read():
                    return list(map(msgspec.json.encode, read["items"].values()))
        half = len(payloads) // 2
        return self(payloads[:half]) + self(payloads[half:]) if half else [None]


def _relabelled(node: dict[str, Any]) -> dict[str, Any]:
    """One JSON object of a schema."""
    name = node.pop("logicalType", None)
    convert = converter(name, node) or converter(node.get("connect.name"), node.get("connect.parameters", {}))
    if not convert and node.get("type") == "record":
        aliases = {alias: field["name"] for field in node["fields"] for alias in field.get("aliases", ())}
        convert = partial(_with_former_names, aliases) if aliases else None
    return node | {"logicalType": _OURS, _OURS: convert} if convert else node


def _with_former_names(aliases: dict[str, str], record: dict[str, Any]) -> dict[str, Any]:
    return {alias: record[name] for alias, name in aliases.items()} | record
