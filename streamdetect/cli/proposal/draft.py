"""A config with its comments, and its text. Whatever a file calls its fields stays text in both."""

import math
import re
import textwrap
from dataclasses import dataclass, field

import yaml

from streamdetect.config.watches import RESERVED_NAMES
from streamdetect.text import printable

WIDTH = 100
MOST_NAMED = 20

_PLAIN = re.compile(r"(?!null$)[A-Za-z0-9_](?:[A-Za-z0-9_.()+/ -]*[A-Za-z0-9_)])?")


Value = str | list[str] | dict[str, str]
Keys = dict[str, str | list[str]]


@dataclass
class Draft:
    title: str
    settings: dict[str, tuple[Value, str]] = field(default_factory=dict)  # each with its comment
    notes: list[str] = field(default_factory=list)
    watches: dict[str, tuple[str, Keys]] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    doubtful: set[str] = field(default_factory=set)  # fields that a user would be surprised to find left out
    sensitive: dict[str, str] = field(default_factory=dict)
    preset: str = ""  # YAML that follows the settings, in place of `watches`

    def setting(self, key: str, value: Value, why: str = "") -> None:
        self.settings[key] = value, why

    def watch(self, name: str, purpose: str, **keys: str | list[str]) -> None:
        """Empty keys are not written."""
        name = re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:40] or "value"
        while name in self.watches or name in RESERVED_NAMES:
            name += "-watch"
        self.watches[name] = purpose, {key: value for key, value in keys.items() if value}

    def show(self, names: list[str]) -> None:
        """In every watch that does not name them anyway."""
        for _, keys in self.watches.values():
            if wanted := [name for name in names if name not in (*keys.get("by", ()), *keys.get("categories", ()))]:
                keys["show"] = wanted
        kept = {reason: [name for name in fields if name not in names] for reason, fields in self.left_out.items()}
        self.left_out = {reason: fields for reason, fields in kept.items() if fields}

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(name)

    def text(self) -> str:
        lines = _comment(self.title)
        for key, (setting, why) in self.settings.items():
            if isinstance(setting, str):
                lines.append(_noted(f"{key}: {_scalar(setting)}", why))
            elif isinstance(setting, list):
                lines += [*_comment(why), *_list(key, setting, "")]
            else:
                lines += [_noted(f"{key}:", why), *(f"  {_scalar(a)}: {_scalar(b)}" for a, b in setting.items())]
        lines += [line for note in self.notes for line in _comment(note)]
        if self.sensitive:
            lines.append(_noted("sensitive:", "card numbers and e-mail addresses, masked as they are read"))
            lines += [f"  {_scalar(name)}: {masking}" for name, masking in self.sensitive.items()]
        lines.append(self.preset.rstrip() or "watches:")
        for name, (purpose, keys) in self.watches.items():
            lines.append(_noted(f"  {_scalar(name)}:", purpose))
            for key, value in keys.items():
                lines += [f"    {key}: {_scalar(value)}"] if isinstance(value, str) else _list(key, value)
        lines += [line for reason, names in self.left_out.items() for line in _comment(_left_out(reason, names))]
        return "\n".join(lines) + "\n"

    def warnings(self) -> list[str]:
        """What the summary of a scan repeats."""
        doubtful = {why: [name for name in names if name in self.doubtful] for why, names in self.left_out.items()}
        return [printable(f"{_left_out(why, names)}.") for why, names in doubtful.items() if names]


def _left_out(reason: str, names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return f"Left out as {reason}: {', '.join(names[:MOST_NAMED])}{more}"


def quoted(name: str) -> str:
    """A field's name as `fields` and expressions take it."""
    return name if re.fullmatch(r"[A-Za-z_][\w.]*", name) and name != "gap" else f"`{name}`"


def as_field(name: str) -> str:
    """The same for `fields` and `time`, which take spaces between words as they are."""
    is_plain = re.fullmatch(r"\w+(?: \w+)+", name) and {"and", "or", "not", "if"}.isdisjoint(name.split())
    return name if is_plain else quoted(name)


def _scalar(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return yaml.safe_dump(text, default_style='"', width=math.inf, allow_unicode=text.isprintable()).rstrip("\n")


def _list(key: str, values: list[str], indent: str = "    ") -> list[str]:
    lines = [f"{indent}{key}: ["]
    for number, value in enumerate(map(_scalar, values)):
        if number and len(lines[-1]) + len(value) >= WIDTH:
            lines.append(f"{indent}  ")
        lines[-1] += value + (", " if number < len(values) - 1 else "]")
    return [line.rstrip() for line in lines]


def _noted(line: str, why: str) -> str:
    return f"{line:<24}  # {printable(why)}" if why else line


def _comment(text: str) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)
