"""Why an event cannot be used, and the limits on one."""

from enum import IntEnum

from streamdetect.text import printable

MAX_EVENT_BYTES = 1 << 20
MAX_DEPTH = 128
MAX_COLUMNS = 10_000
SAMPLE_LENGTH = 200
NEARLY_ALL = 0.9  # when this share of events is rejected, the config or the source must be wrong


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


# Rejected rows by their position, each with its reason and what arrived.
Rejects = dict[int, tuple[Rejection, bytes | str]]


def sample_of(event: bytes | str) -> str:
    """The start of a rejected event, safe to print."""
    start = event[:SAMPLE_LENGTH]
    text = printable(start if isinstance(start, str) else bytes(start).decode(errors="backslashreplace"))
    return text if max(len(event), len(text)) <= SAMPLE_LENGTH else text[:SAMPLE_LENGTH] + "..."


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
