"""Lines of text to columns: access logs, syslog, logfmt, and whatever a user's pattern describes.

The built-in patterns are possessive, so they take linear time on any line, as a user's pattern does with RE2.
"""

import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamdetect.errors import ConfigError, suggest
from streamdetect.events.column import Column
from streamdetect.events.date_formats import LogTimes
from streamdetect.events.patterns import compile_pattern
from streamdetect.events.rejection import MAX_EVENT_BYTES, Rejection, Rejects

Parts = dict[str, str]

_QUOTED = r'[^"\\]*+(?:\\.[^"\\]*+)*+'  # what lies between two quotes
_PAIR = re.compile(rf'(?<![^\s\[,])([^\s="\[,]++)=(?:"({_QUOTED})"?|(\S*+))|"{_QUOTED}"?', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')

_ACCESS = re.compile(
    rf"""
    (?:(?P<host>[^\ ]++)\ (?=[^\ ]++\ -\ )(?!-))?  # Apache's vhost_combined
    (?P<client>[^\ ]++)\ [^\ ]++\ (?P<user>.*?)\ \[(?P<time>[^\[\]]*+)\]
    \ "(?P<request>
        (?P<method>[A-Z]++)\ (?P<path>[^\ ?"]*+)(?:\?(?P<query>[^\ "]*+))?\ (?P<protocol>HTTP/[0-9.]++) | {_QUOTED}
    )"
    \ (?P<status>[0-9]{{3}}|-)\ (?P<bytes>[0-9]++|-)
    (?:\ "(?P<referrer>{_QUOTED})"\ "(?P<agent>{_QUOTED})"?)?
    (?:\s++(?P<rest>.*+))?
    """,
    re.VERBOSE | re.DOTALL,
)
_ODD_REQUEST = re.compile(r"(?P<method>[A-Z]++) (?P<path>[^?]*?)(?:\?(?P<query>.*?))?(?: (?P<protocol>HTTP/[0-9.]++))?")
_RFC_3164 = re.compile(
    r"""
    (?:<(?P<priority>[0-9]{1,3})>)?
    (?P<time>
        [A-Z][a-z]{2}\ ++[0-9]{1,2}\ (?:[0-9]{4}\ )?[0-9:.]{8,}+ | [0-9]{4}-[0-9]{2}-[0-9]{2}[T\ ][0-9]{2}:[-+0-9:.Z]++
    )
    \ ++(?:(?P<host>[^\ ]++)(?<!:)\ ++)?
    (?:(?P<program>[^\ :\[]++)(?:\[(?P<pid>[^\]]*+)\]:?|:)(?:\ ++|$))?
    (?P<message>.*+)
    """,
    re.VERBOSE | re.DOTALL,
)
_RFC_5424 = re.compile(
    rf"""
    (?:<(?P<priority>[0-9]{{1,3}})>)?1
    \ (?P<time>[^\ ]++)\ (?P<host>[^\ ]++)\ (?P<program>[^\ ]++)\ (?P<pid>[^\ ]++)\ (?P<msgid>[^\ ]++)
    \ (?P<data>-|(?:\[(?:[^\]"]++|"{_QUOTED}")*+\])++)
    (?:\ ++\ufeff?(?P<message>.*+))?
    """,
    re.VERBOSE | re.DOTALL,
)
_SEVERITIES = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
_FACILITIES = (
    *("kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp"),
    *("ntp", "audit", "alert", "clock", *(f"local{number}" for number in range(8))),
)
_PRIORITIES = {
    str(len(_SEVERITIES) * high + low): {"facility": facility, "severity": severity}
    for high, facility in enumerate(_FACILITIES)
    for low, severity in enumerate(_SEVERITIES)
}


def _pairs(text: str) -> Parts:
    """The key=value pairs of a text."""
    pairs = {key: quoted or bare for key, quoted, bare in _PAIR.findall(text) if key}
    return {key: _ESCAPE.sub(r"\1", value) for key, value in pairs.items()} if "\\" in text else pairs


def _access(line: str) -> Parts:
    if not (match := _ACCESS.fullmatch(line)):
        return {}
    parts = match.groupdict("")
    if not parts["method"] and (odd := _ODD_REQUEST.fullmatch(parts["request"])):  # as attacks often are
        parts |= odd.groupdict("")
    if parts["bytes"] == "-":  # how Apache writes an empty body
        parts["bytes"] = "0"
    return parts


def _syslog(line: str) -> Parts:
    if not (match := _RFC_3164.fullmatch(line) or _RFC_5424.fullmatch(line)):
        return {}
    parts = match.groupdict("")
    return parts | _PRIORITIES.get(parts["priority"], {}) if parts["priority"] else parts


class LineFormat(NamedTuple):
    name: str
    parse: Callable[[str], Parts]  # empty for a line in another format
    fields: Sequence[str] = ()  # empty if the lines name their own
    pairs_in: Sequence[str] = ()  # the parts in whose key=value pairs any other field is looked for


FORMATS = {
    each.name: each
    for each in (
        LineFormat("combined", _access, list(_ACCESS.groupindex), ["rest"]),
        LineFormat("syslog", _syslog, [*_RFC_5424.groupindex, "facility", "severity"], ["message", "data"]),
        LineFormat("logfmt", _pairs),
    )
}


def pattern_format(text: str) -> LineFormat:
    pattern = compile_pattern(text)
    if not pattern.groupindex:
        raise ConfigError(r"the pattern has no named group. Name each field, as in (?P<status>\d+).")
    search, places = pattern.search, pattern.groupindex.items()

    def parse(line: str) -> Parts:
        if not (match := search(data := line.encode())):  # RE2 is much faster on bytes
            return {}
        return {name: data[slice(*match.span(number))].decode(errors="replace") for name, number in places}

    return LineFormat("pattern", parse, list(pattern.groupindex))


class TextRows:
    """`times` are the fields that hold a time, and `year` is that of the first line, if its time has none."""

    def __init__(self, line_format: LineFormat, fields: Sequence[str], times: Sequence[str], year: int | None) -> None:
        self._format = line_format
        self._fields = fields
        self._times = {field: LogTimes(year, time.time) for field in {"time", *times}.intersection(fields)}
        others = [field for field in fields if field not in line_format.fields]
        self._pairs_in = line_format.pairs_in if others else ()
        # A name with a dot cannot be a group's, and may be that of a field which the source adds.
        lacking = [field for field in others if "." not in field]
        if lacking and line_format.fields and not line_format.pairs_in:
            raise ConfigError(f"`format` has no group named {lacking[0]!r}. {suggest(lacking[0], line_format.fields)}")

    def read(self, lines: Sequence[bytes | None]) -> tuple[dict[str, Column], int, Rejects]:
        parse = self._format.parse
        # Invalid bytes are escaped, since rejecting them would let a client hide its requests by sending some.
        # Some senders end a line with a zero byte, and logrotate's `copytruncate` can leave many before one.
        rows = [
            parse(line.strip(b"\0\r\n").decode(errors="backslashreplace").rstrip())
            if line and len(line) <= MAX_EVENT_BYTES
            else {}
            for line in lines
        ]
        rejects: Rejects = {at: _rejected(lines[at] or b"") for at, row in enumerate(rows) if not row}
        for part in self._pairs_in:
            rows = [self._with_pairs(row, row.get(part, "")) for row in rows]
        return {field: self._column(field, rows) for field in self._fields}, len(rows), rejects

    def _with_pairs(self, row: Parts, text: str) -> Parts:
        """Whoever writes a message cannot change the line's own fields through it."""
        if "=" not in text:
            return row
        return row | {key: value for key, value in _pairs(text).items() if key not in self._format.fields}

    def _column(self, field: str, rows: list[Parts]) -> Column:
        values = [row.get(field, "") for row in rows]
        meanings = self._times[field].in_iso(values) if field in self._times else {"-": ""}
        return Column.compact(list(map(meanings.get, values, values)))


def _rejected(line: bytes) -> tuple[Rejection, bytes]:
    if len(line) > MAX_EVENT_BYTES:
        return Rejection.OVERSIZED, line
    return Rejection.UNMATCHED if line.strip() else Rejection.EMPTY, line
