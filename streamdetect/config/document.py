"""A YAML or JSON file to mappings, lists and text. Scalars stay text: YAML would read NO as false and 007 as 7."""

import re
from pathlib import Path
from typing import Any

import yaml

from streamdetect.errors import ConfigError
from streamdetect.text import printable

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # aliases can make a small file enormous

# The line of each value, by the keys and positions that lead to it.
Lines = dict[tuple[str | int, ...], int]

_BARE_DASH = re.compile(r"^(source:[ \t]+)-(?=[ \t]*(?:#.*)?$)", re.MULTILINE)
_QUOTING_ADVICE = "Check the indentation, and quote a value that starts with @, `, %, * or !, or holds ': ' or {}."


def read_document(path: Path) -> tuple[Any, Lines]:
    name = printable(str(path))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {name}: {error.strerror}.") from None
    except ValueError:
        raise ConfigError(f"The config {name} is not UTF-8 text. Save it as YAML or JSON, in UTF-8.") from None
    if len(text) > MAX_BYTES:
        raise ConfigError(f"The config {name} is larger than 1 MB. Is it a file of events?")
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not

    builder = _Builder(name)
    try:
        # YAML would take `source: -` for the start of a list.
        root = yaml.compose(_BARE_DASH.sub(r'\1"-"', text), yaml.BaseLoader)
        return (None if root is None else builder.build(root, ())), builder.lines
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the file, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r" '[^']{16,}'| alias .*| tag handle .*", "", error.problem or "")
        raise ConfigError(f"{name}, line {line}: not valid YAML ({problem}). {_QUOTING_ADVICE}") from None
    except yaml.YAMLError:
        raise ConfigError(f"The config {name} holds control characters. Save it as plain text.") from None
    except (ValueError, OverflowError):
        raise ConfigError(f"The config {name} has a \\U escape that is no character. Use single quotes.") from None
    except RecursionError:
        raise ConfigError(f"The config {name} is nested too deeply, or an alias refers to itself.") from None


class _Builder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._values = self._letters = 0
        self.lines: Lines = {}

    def build(self, node: yaml.Node, path: tuple[str | int, ...]) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or self._letters > MAX_BYTES:
            raise self._error(node, f"a config may hold {MAX_VALUES:,} values and 1 MB, counting each use of an alias.")
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self._error(node, "YAML takes a value that starts with ! for a tag. Put it in quotes.")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*path, position)) for position, item in enumerate(node.value)]
        is_bare = isinstance(node, yaml.ScalarNode) and not node.style
        in_list = bool(path) and isinstance(path[-1], int)
        return None if is_bare and node.value in ("", "~", "null") and not in_list else self._text(node)

    def _mapping(self, node: yaml.MappingNode, path: tuple[str | int, ...]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(key_node, f"a key must be a name. {_QUOTING_ADVICE}")
            key = self._text(key_node)
            if key in own:
                first = self.lines[(*path, key)]
                raise self._error(key_node, f"{show_key(key)} is already set on line {first}. Remove or rename one.")
            self.lines[(*path, key)] = key_node.start_mark.line + 1
            own[key] = self.build(value_node, (*path, key))
        merged = own.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise self._error(node, "<< must refer to a mapping.")
            own |= {key: value for key, value in inherited.items() if key not in own}
        return own

    def _text(self, node: yaml.Node) -> str:
        self._letters += len(node.value)
        # JSON escapes a character beyond U+FFFF as a surrogate pair, which YAML does not join.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._name}, line {node.start_mark.line + 1}: {problem}")


def show_key(key: str) -> str:
    """A key for an error message, unless it looks like a URL or a token that slipped into a key's place."""
    return repr(key) if re.fullmatch(r"[\w .-]{1,30}", key) else "(not shown, as it may be a secret)"
