"""Reads a config's values into msgspec Structs, following their type annotations.

A key is one field of a `Settings` struct. Plain types (text, numbers, flags, Literals, lists, dicts, structs) need
nothing more. Any other is `Annotated[TYPE, reader]`, where the reader takes a `Node` and returns the value.

The walk over lists, dicts and structs is not left to `msgspec.convert`, whose errors omit dict keys and so could not
name the watch or the line.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from streamdetect import plugins
from streamdetect.config.document import Lines, show_key
from streamdetect.errors import ConfigError, suggest
from streamdetect.events import TimeReader
from streamdetect.text import printable

MAX_LENGTH = 10_000
INLINE = "inline"  # in `Annotated[STRUCT, INLINE]`, the struct's keys are written among those of its parent

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")

Value = TypeVar("Value")


class Settings(Struct, frozen=True):
    """A mapping with known keys."""

    example: ClassVar[str] = "{key: value}"  # shown when a key is missing, or the value is no mapping
    secrets: ClassVar[Collection[str]] = ()  # fields that repr leaves out
    has_short_form: ClassVar[bool] = False  # the first key's value may be written in place of the mapping

    def completed(self, node: "Node") -> Self:
        """Check the keys against each other, and fill in the defaults that depend on other keys."""
        return self

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in self.__struct_fields__ if name not in self.secrets]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"


class Plugin(Settings, frozen=True):
    """A source or destination that another package provides, with an instance of that package's `Settings`."""

    secrets = ("settings",)

    kind: str
    settings: Any


class UnsetVariableError(Exception):
    """A ${VARIABLE} is not set, which is a mistake only in a config that is to run."""


@dataclass(frozen=True, repr=False)
class Scope:
    """What the meaning of a value depends on, outside the value itself."""

    environment: Mapping[str, str] = field(default_factory=dict)
    live: bool = False
    has_time: bool = False
    timezone: str = "UTC"
    times: TimeReader | None = None
    watches: Collection[str] = ()
    home: Sequence[str] = ("private",)


@dataclass(frozen=True, repr=False)
class Node:
    """A value as the user wrote it, and where."""

    value: Any
    file: str | None = None
    lines: Lines = field(default_factory=dict)
    scope: Scope = Scope()
    path: tuple[str | int, ...] = ()

    def error(self, problem: str) -> ConfigError:
        line = self.lines.get(self.path) if self.path else None
        keys = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in self.path).removeprefix(".")
        place = ", ".join(filter(None, (self.file, f"line {line}" if line else "", keys))) or "config"
        return ConfigError(printable(f"{place}: {problem}"))

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, Mapping)

    def __contains__(self, key: str) -> bool:
        """A key that is left empty counts as not set."""
        return self.is_mapping and self.value.get(key) is not None

    def __getitem__(self, key: str) -> "Node":
        return self.mapping()[key]

    def mapping(self, example: str = "{name: value}") -> dict[str, "Node"]:
        if not self.is_mapping:
            raise self.error(f"expected names with a value each, such as {example}.")
        children = {str(key): self._child(str(key), value) for key, value in self.value.items()}
        if len(children) < len(self.value) or "" in children:
            raise self.error("each name must be different, and not empty.")
        return children

    def check_keys(self, keys: Collection[str], example: str) -> None:
        for key, child in self.mapping(example).items():
            if key not in keys:
                # An error's place ends with the key, unless the key may be a misplaced secret.
                parent = replace(self, lines={self.path: self.lines.get(child.path, 0)})
                place = child if show_key(key) == repr(key) else parent
                raise place.error(f"unknown key {show_key(key)}. {suggest(key, keys)}")

    def items(self) -> list["Node"]:
        """A list; a single value counts as a list of one."""
        if isinstance(self.value, list | tuple):
            return [self._child(position, item) for position, item in enumerate(self.value)]
        return [self]

    def text(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        if not isinstance(self.value, str | int | float | os.PathLike):
            found = "nothing" if self.value is None else "a mapping" if self.is_mapping else "a list"
            raise self.error(f"expected a single value, and found {found}.")
        if not (text := str(self.value).strip()):
            raise self.error("this is empty. Give it a value, or remove it.")
        if len(text) > MAX_LENGTH:
            raise self.error(f"a value may have {MAX_LENGTH:,} characters, and this one has {len(text):,}.")
        return text

    def expanded(self) -> str:
        """The text, with each ${NAME} replaced by that environment variable."""
        text, environment = self.text(), self.scope.environment
        if "${" in _VARIABLE.sub("", text):
            raise self.error("write a variable as ${NAME}, with only letters, digits and _ in its name.")
        for name in _VARIABLE.findall(text):
            if not environment.get(name, "").strip():
                if not self.scope.live:
                    raise UnsetVariableError
                raise self.error(f"the environment variable {name} is not set, or is empty. Set it and try again.")
        return _VARIABLE.sub(lambda match: environment[match[1]], text).strip()

    def parse(self, parser: Callable[..., Value], *arguments: Any, **options: Any) -> Value:
        """Pass the text to a parser, and add this place to its ConfigError."""
        text = self.text()
        try:
            return parser(text, *arguments, **options)
        except ConfigError as error:
            raise self.error(str(error)) from None

    def choice(self, choices: Iterable[str]) -> str:
        choices = list(choices)
        if self.text() not in choices:
            raise self.error(f"{self.text()!r} is not a choice. {suggest(self.text(), choices)}")
        return self.text()

    def flag(self) -> bool:
        return replace(self, value=self.text().lower()).choice(("true", "false")) == "true"

    def number(self) -> float:
        try:
            number = float(self.text())
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.error(f"{self.text()!r} is not a number. Write one like 5 or 2.5.")
        return number

    def count(self, most: int = 1_000_000_000) -> int:
        number = self.number()
        if not (number.is_integer() and 1 <= number <= most):
            raise self.error(f"expected a whole number from 1 to {most:,}, and found {self.text()}.")
        return int(number)

    def _child(self, key: str | int, value: Any) -> "Node":
        return Node(value, self.file, self.lines, self.scope, (*self.path, key))


Reader = Callable[[Node], Value]
Count = Annotated[int, Node.count]
Expanded = Annotated[str, Node.expanded]

_SCALARS: dict[Any, Reader[Any]] = {str: Node.text, bool: Node.flag, float: Node.number}


def read(node: Node, kind: Any) -> Any:
    """The node's value as the type `kind`, or a ConfigError that says where it is wrong."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated and callable(arguments[-1]):
        return arguments[-1](node)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return None if node.value is None else read(node, arguments[0])
    if origin is list:
        return [read(item, arguments[0]) for item in node.items()]
    if origin is dict and arguments[0] is str:
        return {name: read(child, arguments[1]) for name, child in node.mapping().items()}
    if origin is Literal and all(isinstance(choice, str) for choice in arguments):
        return node.choice(arguments)
    if origin is None and kind in _SCALARS:
        return _SCALARS[kind](node)
    if isinstance(kind, type) and issubclass(kind, Struct):
        if getattr(kind, "has_short_form", False) and not node.is_mapping:
            return kind(read(node, msgspec.structs.fields(kind)[0].type))
        node.check_keys(keys_of(kind), example := getattr(kind, "example", Settings.example))
        return _read_struct(node, kind, example)
    try:
        return msgspec.convert(node.value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise node.error(f"{re.sub(r' value .*', ' value', str(error))}.") from None  # the value may be a secret


def keys_of(kind: type[Struct]) -> list[str]:
    keys = []
    for each in msgspec.structs.fields(kind):
        keys += keys_of(inner) if (inner := _inlined(each.type)) else [each.encode_name]
    return keys


def _inlined(kind: Any) -> type[Struct] | None:
    return get_args(kind)[0] if get_origin(kind) is Annotated and get_args(kind)[-1] == INLINE else None


def _read_struct(node: Node, kind: type[Struct], example: str) -> Struct:
    values, children = {}, node.mapping()
    for each in msgspec.structs.fields(kind):
        if inner := _inlined(each.type):
            values[each.name] = _read_struct(node, inner, example)
        elif each.encode_name in node:
            values[each.name] = read(children[each.encode_name], each.type)
        elif each.required:
            raise node.error(f"`{each.encode_name}` is required, as in {example}.")
    try:
        struct = kind(**values)
    except (ValueError, TypeError) as error:  # from a plug-in's __post_init__
        raise node.error(str(error)) from None
    return struct.completed(node) if isinstance(struct, Settings) else struct


def read_plugin(node: Node, group: plugins.Group, kind: str) -> Plugin:
    """Read the settings under the key `kind` into the struct that the plug-in declares, expanding any ${VARIABLE}."""
    settings = node[kind]
    declared = getattr(replace(settings, value=kind).parse(partial(plugins.load, group)), "Settings", None)
    if declared is None:
        raise settings.error(f"the plug-in {kind!r} declares no `Settings`. Upgrade its package.")
    value = {} if settings.value is None else _with_variables(settings)
    try:
        return Plugin(kind, read(replace(settings, value=value), declared))
    except ConfigError as error:
        # Some errors quote the value, which a variable may have filled with a secret.
        place, _, problem = str(error).partition(": ")
        for name in _VARIABLE.findall(str(settings.value)):
            secret = node.scope.environment.get(name, "").strip()
            for form in filter(None, (repr(secret)[1:-1], repr(secret.lower())[1:-1], secret)):
                problem = problem.replace(form, f"${{{name}}}")
        raise ConfigError(f"{place}: {problem}") from None


def _with_variables(node: Node) -> Any:
    if node.is_mapping:
        return {name: _with_variables(child) for name, child in node.mapping().items()}
    if isinstance(node.value, list | tuple):
        return [_with_variables(item) for item in node.items()]
    return node.expanded() if isinstance(node.value, str) and "${" in node.value else node.value


def unless_unset(reader: Reader[Value]) -> Reader[Value | None]:
    """A reader that gives None for a value with an unset ${VARIABLE}."""

    def read_or_none(node: Node) -> Value | None:
        try:
            return reader(node)
        except UnsetVariableError:
            return None

    return read_or_none


def or_never(reader: Reader[Value], never: Any = None) -> Reader[Value]:
    """A reader that also accepts the word `never`, and gives that value for it."""
    return lambda node: never if str(node.value).strip() == "never" else reader(node)


def checked(check: Callable[[str], object]) -> Reader[str]:
    """A reader that gives the text itself, once `check` has accepted it."""

    def read_checked(node: Node) -> str:
        node.parse(check)
        return node.text()

    return read_checked


def distinct(reader: Reader[Value]) -> Reader[list[Value]]:
    """A reader of a list in which nothing is repeated."""

    def read_distinct(node: Node) -> list[Value]:
        values: dict[Value, None] = {}
        for item in node.items():
            if (value := reader(item)) in values:
                raise item.error(f"{item.text()!r} is listed twice. Remove one.")
            values[value] = None
        return list(values)

    return read_distinct
