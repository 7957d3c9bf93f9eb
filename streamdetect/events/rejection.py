"""Why an event cannot be used, and the limits on one."""

import re
from collections.abc import Collection
from enum import IntEnum

from streamdetect.text import printable

MAX_EVENT_BYTES = 1 << 20
MAX_DEPTH = 128
MAX_COLUMNS = 10_000
SAMPLE_LENGTH = 200
NEARLY_ALL = 0.9  # when this share of events is rejected, the config or the source must be wrong
_WORD = re.compile(r"""[^{}\[\]"':,;=|\t\r\n ]+""")  # whatever lies between the separators of JSON, CSV and logs


class Rejection(IntEnum):
    """The lower-cased name is the reason shown to users."""

    BROKEN_JSON = 1
    NOT_AN_OBJECT = 2
    INVALID_UTF8 = 3
    EMPTY = 4
    OVERSIZED = 5
    TOO_DEEP = 6
    BAD_TIME = 7
    BROKEN_CSV = 8
    UNMATCHED = 9
    NO_SCHEMA_REGISTRY = 10
    UNKNOWN_SCHEMA = 11
    UNLIKE_ITS_SCHEMA = 12


# Rejected rows by their position, each with its reason and what arrived.
Rejects = dict[int, tuple[Rejection, bytes | str]]


def shape_of(event: bytes | str, fields: Collection[str] = ()) -> str:
    """A rejected event without its contents, which may be private: its separators, 9 for a number and a for a word.

    The names of `fields` are kept, since the config holds them anyway.
    """

    def masked(word: re.Match[str]) -> str:
        return word[0] if word[0] in fields else "9" if re.fullmatch("[-+.0-9]+", word[0]) else "a"

    data = event.encode(errors="replace") if isinstance(event, str) else bytes(event)
    shape = _WORD.sub(masked, data[: 20 * SAMPLE_LENGTH].decode(errors="replace"))
    return sample_of(f"{len(data):,} bytes like {shape}" if data else "0 bytes")


def sample_of(text: str) -> str:
    """The start of a text, safe to print."""
    start = printable(text[:SAMPLE_LENGTH])
    return start if max(len(text), len(start)) <= SAMPLE_LENGTH else start[:SAMPLE_LENGTH] + "..."


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
