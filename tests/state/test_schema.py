"""What a monitor stores is pinned in schema.txt, so that no change to it goes unnoticed.

After a release, a change needs a new row in `state.migrations.MIGRATIONS`. Rewrite the file with:

    python -m tests.state.test_schema
"""

from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec
import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.detectors.contract import Detector
from streamdetect.errors import StateError
from streamdetect.state.migrations import FORMAT
from streamdetect.stateful import Stateful, pack, schema
from tests.detectors.scenarios import FORMS, scenario_for

PINNED = Path(__file__).with_name("schema.txt")
FULL = {
    "time": "ts",
    "id": "id",
    "labels": {"wait": "1d"},
    "watches": {
        "event-watch": {
            "fields": ["x", "label_share(c over 1d)"],
            "categories": ["c"],
            "by": ["key"],
            "method": "supervised",
        },
        "window-watch": {"fields": ["count()", "distinct(c)", "p95(x)"], "window": "1m", "by": ["key"], "peers": ["c"]},
    },
}


class Outline:
    """Keys and types. A part that was already listed is named by the path where it first appeared."""

    def __init__(self):
        self.first = {}

    def parts(self, owner, path):
        lines = []
        for name, field in schema(type(owner)).items():
            head, *body = self.value(getattr(owner, name), field.type, f"{path}.{field.key}")
            lines += [f"{field.key}: {head}{f' by {field.rows}' if field.rows else ''}".rstrip(), *body]
        return lines

    def value(self, value, declared, path):
        if isinstance(value, np.ndarray):
            return [f"{dtype_text(value.dtype)} {value.ndim}d"]
        if isinstance(value, Stateful):
            return self.once(tuple(Outline().parts(value, "")), path, lambda: self.parts(value, path))
        items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        lines = [""]
        for key, item in items:
            if isinstance(item, Stateful | np.ndarray):
                head, *body = self.value(item, None, f"{path}.{key}")
                lines += indented([f"{key}: {head}".rstrip(), *body])
        return lines if lines[1:] else [self.type(declared, path)]

    def once(self, identity, path, lines):
        if identity and self.first.setdefault(identity, path) != path:
            return [f"as {self.first[identity]}"]
        return ["", *indented(lines())]

    def type(self, declared, path):
        origin, arguments = get_origin(declared) or declared, get_args(declared)
        if origin is Annotated:
            return self.type(arguments[0], path)
        if origin in (Union, UnionType):
            return " | ".join(self.type(each, path) for each in arguments)
        if not isinstance(origin, type):
            return str(declared).removeprefix("typing.")
        if issubclass(origin, msgspec.Struct) or hasattr(origin, "_fields") or is_typeddict(origin):
            return self.fields(origin, path)
        if issubclass(origin, Enum):
            return str([each.value for each in origin])
        plain = {NoneType: "None", np.ndarray: "array"}.get(origin, "part" if issubclass(origin, Stateful) else "")
        inner = f"[{', '.join(self.type(each, path) for each in arguments)}]" if arguments else ""
        return plain or origin.__name__ + inner

    def fields(self, kind, path):
        if kind in self.first:
            return f"as {self.first[kind]}"
        self.first[kind] = path
        if issubclass(kind, msgspec.Struct):
            types = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
            brackets = "()" if kind.__struct_config__.array_like else "{}"
        else:
            types, brackets = get_type_hints(kind), "{}" if is_typeddict(kind) else "()"
        return ", ".join(f"{key}: {self.type(each, f'{path}.{key}')}" for key, each in types.items()).join(brackets)


def dtype_text(dtype):
    if dtype.names:
        return f"({', '.join(f'{name} {dtype_text(dtype[name])}' for name in dtype.names)})"
    return dtype.base.str[1:] + "".join(f"[{size}]" for size in dtype.shape)


def indented(lines):
    return [f"  {line}" for line in lines]


def find(kind, owner):
    """The outermost part of this kind."""
    if isinstance(owner, kind):
        return owner
    parts = (getattr(owner, name) for name in schema(type(owner)))
    return next(filter(None, (find(kind, part) for part in parts if isinstance(part, Stateful))), None)


def current():
    outline = Outline()
    watches = {name: scenario_for(name).watch(by=["key"]) for name in FORMS}
    watches["per-entity"] = watches["knn"] | {"params": {"per_entity": True}}
    watches["against-peers"] = watches["zscore"] | {"against": "peers"}
    monitor = Monitor.from_config({"time": "ts", "watches": watches})
    owners = {name: find(Detector, watch) for name, watch in monitor.watches.items()}
    monitor = Monitor.from_config(FULL)
    owners |= {"clock": monitor.clock, "labels": monitor.labels, **monitor.watches}
    lines = [f"format {FORMAT}", f"monitor: {', '.join(monitor.state())}"]
    for name, owner in owners.items():
        head, *body = outline.value(owner, None, name)
        lines += [f"{name}: {head}".rstrip(), *body]
    return "\n".join(lines) + "\n"


def test_the_schema_is_as_pinned():
    assert current() == PINNED.read_text(), "if this is meant, see this file's docstring"


def test_a_model_with_fewer_rows_than_its_watch_has_entities_is_refused():
    config = {"watches": {"w": {"fields": ["x"], "by": ["key"], "method": "zscore"}}}
    small, large = Monitor.from_config(config), Monitor.from_config(config)
    for monitor, entities in ((small, 10), (large, 1000)):
        monitor.process({"x": np.ones(entities), "key": np.arange(entities)})
    state = large.state()
    state["watches"]["w"]["model"] = small.state()["watches"]["w"]["model"]
    with pytest.raises(StateError, match=r"at watches\.w\.model: it has rows for 256 entities, but the watch has 1296"):
        Monitor.from_config(config, pack(state))


if __name__ == "__main__":
    PINNED.write_text(current())
