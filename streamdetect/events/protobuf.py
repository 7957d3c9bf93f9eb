"""Protobuf messages to JSON, under the field names of the .proto file.

Protobuf's own JSON mapping is several times as slow, and leaves decimals as bytes.
"""

import importlib
from base64 import b64decode
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from google.protobuf import json_format, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from streamdetect.events.logical_types import Convert, decimal_number, from_nanoseconds

# A registry does not serve the files that Confluent's clients have built in. The others of them hold only options.
_CONFLUENT_DECIMAL = """package: "confluent.type" syntax: "proto3" message_type { name: "Decimal"
    field { name: "value" number: 1 type: TYPE_BYTES } field { name: "scale" number: 3 type: TYPE_INT32 } }"""

_WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda time: from_nanoseconds(time.seconds * 10**9 + time.nanos),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    **{f"google.protobuf.{name}": json_format.MessageToDict for name in ("Struct", "Value", "ListValue")},
    "google.type.Date": lambda date: f"{date.year:04}-{date.month:02}-{date.day:02}",
    "google.type.Decimal": lambda decimal: decimal.value,
    "google.type.Money": lambda money: {"currency_code": money.currency_code, "units": money.units + money.nanos / 1e9},
    "confluent.type.Decimal": lambda decimal: decimal_number(decimal.scale, decimal.value),
}


class ProtobufFormat:
    def __init__(self, schema: str, references: Mapping[str, str]) -> None:
        """Each schema is a FileDescriptorProto in base64. Raises a ValueError if one is not valid."""
        self._pool, self._references = DescriptorPool(), references
        self._added: set[str] = set()
        self._converters: dict[str, Convert] = {}
        self._by_indexes: dict[bytes, tuple[Convert, Convert]] = {}
        try:
            self._file = FileDescriptorProto.FromString(b64decode(schema, validate=True))
            self._add("schema", self._file)
        except (DecodeError, TypeError, ImportError) as error:
            raise ValueError(str(error)) from None

    def _add(self, name: str, file: FileDescriptorProto) -> None:
        self._added.add(name)
        for imported in file.dependency:
            if imported not in self._added:
                self._add(imported, self._find(imported))
        file.name = name
        self._pool.Add(file)

    def _find(self, name: str) -> FileDescriptorProto:
        if name in self._references:
            return FileDescriptorProto.FromString(b64decode(self._references[name], validate=True))
        if name.startswith("google/"):
            module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        return text_format.Parse(_CONFLUENT_DECIMAL if name.endswith("/decimal.proto") else "", FileDescriptorProto())

    def __call__(self, payloads: Sequence[bytes]) -> list[bytes | None]:
        """None for each that is broken."""
        return list(map(self._read, payloads))

    def _read(self, payload: bytes) -> bytes | None:
        try:
            indexes, start = ([0], 1) if payload[0] == 0 else _message_indexes(payload)
            if (head := payload[:start]) not in self._by_indexes:
                self._by_indexes[head] = self._message_type(indexes)
            parse, convert = self._by_indexes[head]
            return msgspec.json.encode(convert(parse(payload[start:])))
        except (DecodeError, LookupError, AttributeError, TypeError, ValueError, json_format.Error):
            return None

    def _message_type(self, indexes: list[int]) -> tuple[Convert, Convert]:
        names, siblings = [self._file.package], self._file.message_type
        for index in indexes:
            names, siblings = [*names, siblings[index].name], siblings[index].nested_type
        self._converters = dict(_WELL_KNOWN)  # afresh, since a type that failed has left its own unfinished
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return GetMessageClass(descriptor).FromString, self._of_message(descriptor)

    def _of_message(self, descriptor: Any) -> Convert:
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            return lambda wrapper: wrapper.value
        if descriptor.full_name not in self._converters:
            fields: list[tuple[str, bool, Convert | None]] = []  # filled afterwards, since a type may hold itself
            self._converters[descriptor.full_name] = partial(_as_dict, fields)
            fields += [(field.name, field.has_presence, self._of_field(field)) for field in descriptor.fields]
        return self._converters[descriptor.full_name]

    def _of_field(self, field: Any) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_value = self._of_field(field.message_type.fields_by_name["value"]) or (lambda value: value)
            return lambda entries: {str(key): of_value(entries[key]) for key in sorted(entries)}
        convert = self._of_message(field.message_type) if field.message_type else None
        if field.enum_type:
            names = {value.number: value.name for value in field.enum_type.values}
            convert = lambda number: names.get(number, number)  # noqa: E731
        return (lambda items: list(map(convert, items) if convert else items)) if field.is_repeated else convert


def _as_dict(fields: list[tuple[str, bool, Convert | None]], message: Any) -> dict[str, Any]:
    """A field that cannot tell unset from zero is zero, since that is how a zero is sent."""
    return {
        name: convert(getattr(message, name)) if convert else getattr(message, name)
        for name, has_presence, convert in fields
        if not has_presence or message.HasField(name)
    }


def _message_indexes(payload: bytes) -> tuple[list[int], int]:
    """The path to the message's type in its file, and where the message starts. It is zigzag varints, a count first."""
    numbers: list[int] = []
    number = shift = 0
    for end, byte in enumerate(payload[:100], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers, number, shift = [*numbers, number >> 1], 0, 0
            if len(numbers) > numbers[0]:
                return numbers[1:] or [0], end
    raise ValueError("the message indexes do not end")
