"""Explain a field that the config reads and the events lack, by the fields that they do have."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from streamdetect.backtest.inputs import File
from streamdetect.errors import nearest
from streamdetect.events import Batch, Decoder, Schema
from streamdetect.events.rejection import sample_of
from streamdetect.events.values import dotted_names

SAMPLE_EVENTS = 100


class NameCollector(Decoder):
    """Notes the names in JSON events. A CSV file needs no such help: its reader refuses a header that lacks a field."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.names: dict[str, None] = {}

    def lines(self, data: bytes) -> Batch:
        for line in data.split(b"\n", SAMPLE_EVENTS)[:SAMPLE_EVENTS]:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                self.names |= dict.fromkeys(dotted_names(msgspec.json.decode(line, type=dict)))
        return super().lines(data)


def first_names(file: File, schema: Schema) -> list[str]:
    """The fields of the file's first events."""
    collector = NameCollector(schema)
    next(file.read(collector), None)
    return list(collector.names)


def explain_absent(fields: Sequence[str], names: Sequence[str]) -> str:
    lines = []
    for field in fields:
        slip = None if field in names else nearest(field, names)
        lines.append(f"No event has a value for {field!r}." + (f" Did you mean {sample_of(slip)!r}?" if slip else ""))
    if names:
        lines.append(f"The first events have: {sample_of(', '.join(names))}.")
    return "\n".join([*lines, "Correct the name in the config, or remove what reads it."])
