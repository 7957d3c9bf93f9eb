"""Format 1 to 2: a checkpoint's header, the journal and the outbox."""

from typing import Any


def header(tree: dict[str, Any]) -> dict[str, Any]:
    return tree


def entry(fields: list[Any]) -> list[Any]:
    return fields
