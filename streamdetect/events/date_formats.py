"""Dates as people, spreadsheets and logs write them, rewritten as ISO 8601."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

SPREADSHEET = "spreadsheet"  # the time_format for days since 1899-12-30, on the local clock

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_LONGEST = 80
# Abbreviations that stand for several offsets, such as CST, IST and BST, are left out.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3}
_ZONE_HOURS |= {"sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONE_HOURS |= {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}

_ACCESS_TIME = re.compile(r"(\d\d)/(\w{3})/(\d{4}):([\d:.]+) ([-+]\d{4})", re.ASCII)
_SYSLOG_TIME = re.compile(r"([A-Z][a-z]{2}) +(\d\d?) (\d\d:[\d:.]+)", re.ASCII)
_YEAR_LAST = re.compile(r"^(.*\d) (\d\d:\d\d:\S+(?: \S+)?) (\d{4})$")  # as `date` and C's ctime write it
_DATE = re.compile(
    r"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?
    (?P<first>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? (?P<mark>[-/.\ ])\ *
    (?P<middle>\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\ ]\ *
    (?P<last>\d{1,4})
    (?:
        (?:[t:_]|,?\ +(?:(?:@|at|-)\ )?) (?P<hour>\d{1,2}) [:.] (?P<minute>\d\d) (?P<seconds>[:.]\d\d(?:[.,]\d+)?)?
        \s* (?P<half>am|pm)? \ * (?P<zone>[a-z]{1,4})?
        (?:(?P<offset>[-+]\d\d(?::?\d\d)?) (?:\ [a-z]{1,5}|\ \([a-z\ ]+\)|\[[a-z_/]+\])?)?
    )?
    """,
    re.VERBOSE,
)


def to_iso(text: str) -> str:
    """The same time in ISO 8601. Empty if the text is not a time, or if its day and month are ambiguous."""
    bare = text[: 2 * _LONGEST].strip("'[ ")
    match = _match(_YEAR_LAST.sub(r"\1 \3 \2", bare).removesuffix("]" * text.startswith("[")))
    if match is None:
        try:
            return datetime.fromisoformat(text).isoformat()  # ISO's rarer forms, such as 20240301T101500Z
        except ValueError:
            return ""
    dates = _dates(match)
    hour = int(match["hour"] or 0)
    if len(dates) != 1 or (match["half"] and hour > 12) or (match["zone"] or "z") not in _ZONE_HOURS:
        return ""
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    year, month, day = dates.pop()
    zone = match["offset"] or (f"{_ZONE_HOURS[match['zone']]:+03}" if match["zone"] else "")
    seconds = ":" + match["seconds"][1:] if match["seconds"] else ""
    return f"{year:04}-{month:02}-{day:02}T{hour:02}:{match['minute'] or '00'}{seconds}{zone}"


def date_ambiguity(text: str) -> str | None:
    """Advice for the user if this date is ambiguous, as 01/02/2024 is."""
    match = _match(text)
    return order_ambiguity(text) if match and len(_dates(match)) > 1 else None


def order_ambiguity(text: str) -> str | None:
    """Advice for the user if other dates in this format can be ambiguous, as with 13/02/2024."""
    orders = patterns(text)
    return 'could be day first or month first: set time_format to "{}" or "{}"'.format(*orders) if orders else None


def likelier_date_format(text: str) -> str | None:
    """The time_format of a number that is more likely a date than an epoch time, such as 20240301."""
    if re.fullmatch(r"(?:[34]\d|5[0-4])\d{3}(?:[.,]\d+)?", text):  # the years 1982 to 2050
        return SPREADSHEET
    if re.fullmatch(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4}|\d{6})?", text):
        return "%Y%m%d%H%M%S"[: len(text) - 2]
    return None


def epoch_ambiguity(text: str) -> str | None:
    """Advice for the user if the number is more likely a date. Read as seconds, a year of days lasts six minutes."""
    if not (likelier := likelier_date_format(text)):
        return None
    return (
        f'could be a date or an epoch number: set time_format to "{likelier}", or to the unit of the epoch, such as "s"'
    )


def patterns(text: str) -> list[str]:
    """The time_format for day first and for month first, if this way of writing dates needs one."""
    match = _match(text)
    if match is None or not _lacks_order(match):
        return []
    mark = match["mark"]
    rest = mark + ("%Y" if len(match["last"]) == 4 else "%y")
    if match["hour"]:
        text, seconds = text.strip(), match["seconds"] or ""
        rest += text[match.end("last") : match.start("hour")] + ("%I" if match["half"] else "%H")
        rest += text[match.end("hour")] + "%M" + (f"{seconds[0]}%S" if seconds else "")
        rest += f"{seconds[3]}%f" if len(seconds) > 3 else ""
        tail = text[match.end("seconds" if seconds else "minute") :]
        rest += re.sub(r"[-+][\d:]+|Z$", "%z", re.sub("(?i)[ap]m", "%p", tail))
    return [f"%d{mark}%m{rest}", f"%m{mark}%d{rest}"]


def _match(text: str) -> re.Match[str] | None:
    return _DATE.fullmatch(text.strip().lower()) if len(text) <= _LONGEST else None


def _lacks_order(match: re.Match[str]) -> bool:
    # Dates with points are day first wherever they are used.
    return (match["first"] + match["middle"]).isdigit() and len(match["first"]) <= 2 and match["mark"] != "."


def _dates(match: re.Match[str]) -> set[tuple[int, int, int]]:
    """Every (year, month, day) that the text could mean."""
    first, middle, last = match["first"], match["middle"], match["last"]
    if len(first) == 4 and first.isdigit():
        orders = [(first, middle, last)]
    elif _lacks_order(match):
        orders = [(last, middle, first), (last, first, middle)]
    else:
        orders = [(last, middle, first) if first.isdigit() else (last, first, middle)]
    dates = set()
    for year, month, day in orders:
        number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
        if len(year) in (2, 4) and 1 <= number <= 12 and day.isdigit():
            century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
            dates.add((century + int(year), number, int(day)))
    return dates


class LogTimes:
    """Rewrites the times of access logs and of syslog, which are the bulk of what is read, and supplies the year.

    A time with no year gets the latest one that does not put it after tomorrow. An old log may run across today's
    date, so that limit is never sooner than three months after the first time. `year` is the first time's, if known.
    """

    def __init__(self, year: int | None, clock: Callable[[], float]) -> None:
        self._year = year
        self._clock = clock
        self._limit: datetime | None = None

    def in_iso(self, texts: Iterable[str]) -> dict[str, str]:
        """ISO 8601 for those of the texts that are such times."""
        rewritten: dict[str, str] = {}
        dates: dict[tuple[str, str], str] = {}
        for text in dict.fromkeys(texts):
            if match := _ACCESS_TIME.fullmatch(text):
                day, month, year, clock, offset = match.groups()
                rewritten[text] = f"{year}-{_MONTHS.get(month.lower(), 0):02}-{day}T{clock}{offset}"
            elif match := _SYSLOG_TIME.fullmatch(text):
                month, day, clock = match.groups()
                if (month, day) not in dates:
                    dates[month, day] = self._date(_MONTHS.get(month.lower(), 0), int(day))
                rewritten[text] = f"{dates[month, day]}T{clock}"
        return rewritten

    def _date(self, month: int, day: int) -> str:
        # The clock is read in UTC, and the log's own zone may be a day ahead of it.
        limit = datetime(self._year, 12, 31) if self._year else datetime.fromtimestamp(self._clock() + 86_400, UTC)
        limit = limit.replace(tzinfo=None)
        if self._limit:
            limit = self._limit if self._year else max(limit, self._limit)
        year = limit.year - ((month, day) > (limit.month, limit.day))
        if not self._limit and month:
            self._limit = datetime(year, month, 1) + timedelta(days=day + (334 if self._year else 92))
        return f"{year:04}-{month:02}-{day:02}"
