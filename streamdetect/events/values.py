"""Where a field's value is in an event, and what it means as a number and as text.

Every fast path must agree with these rules. The field `a.b` is the key "a.b", or else the key "b" within "a".
Likewise `a[0]` is the key "a[0]", or else the first element of the array "a".
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, timedelta
from enum import Enum
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamdetect.events.rejection import MAX_DEPTH

# Beyond this a value's square, or the sum of many, would overflow a model.
LARGEST_NUMBER = 1e100

BOOLEANS = {"true": 1.0, "True": 1.0, "TRUE": 1.0, "false": 0.0, "False": 0.0, "FALSE": 0.0}
_WORDS = BOOLEANS | {"": math.nan, "-": math.nan}
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_ODD_WIDTH = re.compile("[\xa0\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]+")  # no-break space; full-width 0-9, A-Z, a-z
_ARRAYS = (list, tuple, np.ndarray)
INDEX = re.compile(r"\[(-?[0-9]{1,9})\]")


def number_of(value: Any) -> float:
    """A JSON value as a number, or NaN."""
    if value is None:
        return math.nan
    if type(value) is str and value in _WORDS:
        return _WORDS[value]
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def text_of(value: Any) -> str:
    """A JSON value as text; empty when it is missing."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    if type(value) is float:
        # A column of ids turns into floats in pandas as soon as one is missing, so 17.0 must be entity 17.
        if value.is_integer() and abs(value) < 1e20:
            return str(int(value))
        return repr(value) if math.isfinite(value) else ""
    return msgspec.json.encode(value).decode()


def normalised(text: str) -> str:
    """One spelling for texts that read the same: accents composed (NFC), and plain spaces, letters and digits."""
    return _ODD_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), unicodedata.normalize("NFC", text))


def key_text(text: str) -> str:
    """One spelling for a key. If it is a number, 3.0 is 3 and 2.50 is 2.5, but leading zeros are kept."""
    return text.rstrip("0").rstrip(".") if "." in text and _DECIMAL.fullmatch(text) else normalised(text)


def loose_name(name: str) -> str:
    """A column's name without the differences that a CSV header may have: case, width, and what parts its words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip("# ")


def plain(value: Any, depth: int = 0) -> Any:
    """Any Python object as the JSON value that it stands for."""
    kind = type(value)
    if kind is str:
        # Half a surrogate pair cannot be encoded, and would break every output that names the entity.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is int:
        return value if value.bit_length() < 10_000 else None  # Python refuses to print longer ones
    if value is None or kind is float or kind is bool:
        return value
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, np.ndarray):
        return plain(value.tolist(), depth + 1)
    return _plain_scalar(value)


def _plain_scalar(value: Any) -> Any:
    try:
        if value != value:
            return None
    except (TypeError, ValueError, ArithmeticError):  # pandas.NA has no truth value
        return None
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[us]"))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Enum):
        return plain(value.value)
    return plain(str(value))


def _splits(field: str) -> list[tuple[str, str]]:
    at_dots = [(field[:at], field[at + 1 :]) for at, letter in enumerate(field) if letter == "."]
    return at_dots + [(field[:at], field[at:]) for index in INDEX.finditer(field) if (at := index.start())]


def outer_keys(fields: Iterable[str]) -> list[str]:
    """Every key of an event under which one of these fields could be."""
    return list(dict.fromkeys(key for field in fields for key in (field, *(outer for outer, _ in _splits(field)))))


def dotted_names(event: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in event.items():
        if isinstance(value, dict):
            yield from dotted_names(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def values_at(objects: Iterable[Any], key: str) -> list[Any]:
    if "[" in key and (index := INDEX.fullmatch(key)):
        at = int(index[1])
        return [item[at] if isinstance(item, _ARRAYS) and -len(item) <= at < len(item) else None for item in objects]
    return [item.get(key) if type(item) is dict or isinstance(item, Mapping) else None for item in objects]


def find(field: str, values_of: Callable[[str], list[Any]]) -> list[Any]:
    """A field's value in each event, given a way to get each event's value for a key."""
    values = values_of(field)
    if "." not in field and "[" not in field:
        return values
    for outer, inner in _splits(field):
        if not any(value is None for value in values):
            break
        parents = values_of(outer)
        if any(parent is not None for parent in parents):
            nested = find(inner, partial(values_at, parents))
            values = [found if value is None else value for value, found in zip(values, nested, strict=True)]
    return values
