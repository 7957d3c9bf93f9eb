"""Kafka's records to a batch. Every format becomes JSON first, so that one set of rules reads the fields of all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, Rejection
from streamdetect.events.connect_json import WRAPPED_START, unwrap
from streamdetect.events.rejection import is_utf8
from streamdetect.events.values import find
from streamdetect.sources.registry import SchemaRegistry

# Confluent's frame is a zero and a four-byte id, before the message. A header may hold that, or a one and a GUID.
_ID_BYTES, _GUID_BYTES = 5, 17
_SPECIAL_STARTS = (b"\0", WRAPPED_START)

FIRST_TO_STOP = 10  # a first start stops at so many messages that all lack a schema. Fewer may be chance
_ADVICE = {
    Rejection.NO_SCHEMA_REGISTRY: (
        "are Avro, Protobuf or JSON in Confluent's framing. Set `schema_registry` in `source`, "
        "as in {brokers: localhost:9092, topics: payments, schema_registry: http://localhost:8081}."
    ),
    Rejection.UNKNOWN_SCHEMA: (
        "name schemas that the registry does not have, or that are not valid. "
        "Check that `schema_registry` is the one that their producer uses."
    ),
}


class RecordDecoder:
    def __init__(self, decoder: Decoder, registry: SchemaRegistry | None) -> None:
        self._decoder, self._registry = decoder, registry
        fields = decoder.schema.fields
        self._reads_wrapper = any(field.partition(".")[0] in ("payload", "schema") for field in fields)
        parts: dict[str, Callable[[Sequence[Any]], list[Any]]] = {
            "kafka.key": self._keys,
            "kafka.timestamp": lambda records: [
                record.timestamp if record.timestamp >= 0 else None for record in records
            ],
            "kafka.headers": lambda records: [{name: _text(value) for name, value in each.headers} for each in records],
        }
        self._parts = {name: part for name, part in parts.items() if any(field.startswith(name) for field in fields)}
        self._part_fields = [field for field in fields if field.startswith(tuple(parts))]

    def decode(self, records: Sequence[Any], are_first: bool) -> Batch:
        """Raises a SchemaPendingError while a schema is being fetched. No record may be a tombstone."""
        messages, rejects = self._as_json([record.value for record in records], records, "value", self._reads_wrapper)
        if are_first and len(rejects) == len(records) >= FIRST_TO_STOP and (advice := _ADVICE.get(rejects[0])):
            raise InputError(f"the messages of the topic {records[0].topic!r} {advice}")
        parts = {name: part(records) for name, part in self._parts.items()}
        added = {field: find(field, lambda key: parts.get(key) or [None] * len(records)) for field in self._part_fields}
        return self._decoder.messages(messages, {row: (why, messages[row]) for row, why in rejects.items()}, added)

    def _as_json(
        self, messages: list[bytes], records: Sequence[Any], part: str, keep_wrapper: bool
    ) -> tuple[list[bytes], dict[int, Rejection]]:
        """Convert the values or the keys of these records. Those that cannot be are left as they are."""
        by_frame: dict[bytes, list[int]] = defaultdict(list)
        header = f"__{part}_schema_id" if self._registry else None
        for row, message in enumerate(messages):
            if header and records[row].headers and (frame := dict(records[row].headers).get(header)):
                size = _GUID_BYTES if frame[0] else _ID_BYTES
                messages[row] = message = frame.ljust(size) + message
                by_frame[message[:size]].append(row)
            elif message.startswith(_SPECIAL_STARTS):
                if message[0]:
                    messages[row] = unwrap(message, in_place=keep_wrapper)
                elif len(message) >= _ID_BYTES:
                    by_frame[message[:_ID_BYTES]].append(row)
        rejects: dict[int, Rejection] = {}
        for frame, rows in by_frame.items():
            if not (self._registry and (to_json := self._registry.format_of(frame))):
                rejects |= dict.fromkeys(
                    rows, Rejection.UNKNOWN_SCHEMA if self._registry else Rejection.NO_SCHEMA_REGISTRY
                )
                continue
            start = len(frame)
            for row, converted in zip(rows, to_json([messages[row][start:] for row in rows]), strict=True):
                if converted is None:
                    rejects[row] = Rejection.UNLIKE_ITS_SCHEMA
                else:
                    messages[row] = converted
        return messages, rejects

    def _keys(self, records: Sequence[Any]) -> list[Any]:
        """Text, or the JSON value of a key that has a schema or is an object."""
        raw = [record.key or b"" for record in records]
        # A large binary number may start with a zero too. No registry has 2**24 schemas, so it is not asked.
        plausible = [b"" if key[:1] == b"\0" != key[1:2] else key for key in raw]
        keys, rejects = self._as_json(plausible, records, "key", keep_wrapper=False)
        is_json = [
            key[:1] == b"{" or (key not in (b"", raw[row]) and row not in rejects) for row, key in enumerate(keys)
        ]
        return [_json_or_text(key) if is_json[row] else _text(raw[row]) for row, key in enumerate(keys)]


def _json_or_text(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return _text(data)


def _text(data: bytes | None) -> str | None:
    """Bytes that are not text are written in hexadecimal, which float() does not take for a number."""
    if not data:
        return None
    return data.decode() if b"\0" not in data and is_utf8(data) else f"0x{data.hex()}"
