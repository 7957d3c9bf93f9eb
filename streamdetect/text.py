"""Text for people: numbers that read well, and users' words that cannot act on a terminal."""

import hashlib
import math
import re
from datetime import UTC, datetime, timedelta, tzinfo

# What `str.isprintable` rejects although it is ordinary writing: other spaces, emoji newer than this Python, a joiner
# within an emoji or a word of a script that needs one, and the tags of a flag such as Scotland's.
_ORDINARY = re.compile(
    "([\u00a0\u2000-\u200a\u202f\u205f\u3000]|\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f|[\U0001f300-\U0001faff]"
    "|(?<=[\u0600-\u0dff\u2190-\u2bff\ufe0f\U0001f300-\U0001faff])[\u200c\u200d](?=[\u0600-\u0dff\u2190-\u2bff\U0001f300-\U0001faff]))"
)


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other invisible characters."""
    if text.isprintable():
        return text
    return "".join(
        letter if is_ordinary % 2 or letter.isprintable() else letter.encode("unicode_escape").decode()
        for is_ordinary, part in enumerate(_ORDINARY.split(text))
        for letter in part
    )


def shortened(text: str, most: int) -> str:
    """A text that is cut ends in an ellipsis and a hash of the whole, so that two of them still differ."""
    if len(text) <= most:
        return text
    return f"{text[: most - 7]}…{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def readable(number: float, resolution: float) -> str:
    """Write a number with just enough digits to show a difference of `resolution`."""
    decimals = max(0, 1 - math.floor(math.log10(resolution))) if 0 < resolution < math.inf else 2
    if decimals > 9 or abs(number) >= 1e15:
        digits = math.log10(abs(number)) - math.log10(resolution) + 2 if number and resolution > 0 else 0
        return f"{number:.{int(min(max(digits, 6), 12))}g}"
    text = f"{number:z,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def value_and_range(value: float, low: float, high: float, *, whole: bool) -> tuple[str, str]:
    """Such as "1.0841" and "1.081 to 1.0814": with enough digits that rounding cannot put the value in the range."""
    resolution = 10 if whole else (high - low) or abs(high) / 100
    if (outside := max(low - value, value - high)) > 0:
        resolution = min(resolution, 10 * outside)
    least, most = readable(low, resolution), readable(high, resolution)
    return readable(value, min(resolution, 0.1)), least if least == most else f"{least} to {most}"


def local(seconds: float, zone: tzinfo) -> datetime:
    """Epoch seconds, clipped to the years that a date can have."""
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=min(max(seconds, -6e10), 2.5e11))).astimezone(zone)
