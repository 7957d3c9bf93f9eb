"""JSON with a schema, to plain JSON. Kafka Connect, and so Debezium, writes decimals as base64 and dates as counts.

The schema is either a JSON Schema from a registry, or Connect's own in each message: {"schema": ..., "payload": ...}.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec

from streamdetect.events.logical_types import Convert, converter

WRAPPED_START = b'{"schema":{'
_BROKEN = (msgspec.DecodeError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


class JsonSchemaFormat:
    def __init__(self, schema: str) -> None:
        try:
            self._convert = _plan(msgspec.json.decode(schema), converter)
        except _BROKEN as error:
            raise ValueError(str(error)) from None

    def __call__(self, payloads: Sequence[bytes]) -> Sequence[bytes]:
        return [_converted(self._convert, payload) for payload in payloads] if self._convert else payloads


class _Wrapped(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


def unwrap(message: bytes, *, in_place: bool = False) -> bytes:
    """The payload of a message that holds its own schema. Any other message is returned as it is.

    `in_place` keeps the wrapper and changes only decimals, for a config that reads `payload.amount` as plain JSON.
    """
    try:
        wrapped = msgspec.json.decode(message, type=_Wrapped)
        convert = _plan_of_text(bytes(wrapped.schema), in_place)
    except _BROKEN:
        return message
    payload = _converted(convert, bytes(wrapped.payload)) if convert else bytes(wrapped.payload)
    return msgspec.json.encode(_Wrapped(wrapped.schema, msgspec.Raw(payload))) if in_place else payload


def _converted(convert: Convert, payload: bytes) -> bytes:
    try:
        return msgspec.json.encode(convert(msgspec.json.decode(payload)))
    except _BROKEN:
        return payload  # the decoder has the last word on it


@lru_cache(maxsize=256)
def _plan_of_text(schema: bytes, only_decimals: bool) -> Convert | None:
    def choose(name: Any, parameters: Any) -> Convert | None:
        return None if only_decimals and not str(name).endswith("Decimal") else converter(name, parameters)

    return _plan(msgspec.json.decode(schema), choose)


def _plan(schema: Any, choose: Callable[[Any, Any], Convert | None]) -> Convert | None:
    """What converts a value of this type, in either kind of schema. None if it holds nothing to convert."""
    if not isinstance(schema, dict):
        return None
    name = str(schema.get("name") or schema.get("title"))
    if "." in name and (convert := choose(name, schema.get("parameters") or schema.get("connect.parameters") or {})):
        return convert
    if len(choices := [each for each in schema.get("oneOf", ()) if each != {"type": "null"}]) == 1:
        return _plan(choices[0], choose)
    if of_item := _plan(schema.get("items"), choose):
        return lambda items: [of_item(item) for item in items] if isinstance(items, list) else items
    fields = schema.get("properties") or {field["field"]: field for field in schema.get("fields", ())}
    plans = {name: plan for name, field in fields.items() if (plan := _plan(field, choose))}
    return partial(_convert_fields, plans) if plans else None


def _convert_fields(plans: dict[str, Convert], record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return record | {name: convert(record[name]) for name, convert in plans.items() if name in record}
