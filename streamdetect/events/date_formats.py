"""Dates as people, spreadsheets and logs write them, rewritten as ISO 8601."""

import re
from datetime import datetime

SPREADSHEET = "spreadsheet"  # the time_format for days since 1899-12-30, on the local clock

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_LONGEST = 80

_DATE = re.compile(
    r"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?
    (?P<first>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? (?P<mark>[-/.\ ])\ *
    (?P<middle>\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\ ]\ *
    (?P<last>\d{1,4})
    (?:
        (?:[t:_]|,?\ +) (?P<hour>\d{1,2}) : (?P<minute>\d\d) (?P<seconds>:\d\d(?:[.,]\d+)?)?
        \s* (?P<half>am|pm)? \ * (?P<utc>z|utc|gmt)? (?P<offset>[-+]\d\d(?::?\d\d)?)? (?:\ utc)?
    )?
    """,
    re.VERBOSE,
)


def to_iso(text: str) -> str:
    """The same time in ISO 8601. Empty if the text is not a time, or if its day and month are ambiguous."""
    match = _match(text)
    if match is None:
        try:
            return datetime.fromisoformat(text).isoformat()  # ISO's rarer forms, such as 20240301T101500Z
        except ValueError:
            return ""
    dates = _dates(match)
    hour = int(match["hour"] or 0)
    if len(dates) != 1 or (match["half"] and hour > 12):
        return ""
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    year, month, day = dates.pop()
    zone = match["offset"] or ("Z" if match["utc"] else "")
    return f"{year:04}-{month:02}-{day:02}T{hour:02}:{match['minute'] or '00'}{match['seconds'] or ''}{zone}"


def date_ambiguity(text: str) -> str | None:
    """Advice for the user if this date is ambiguous, as 01/02/2024 is."""
    match = _match(text)
    if match is None or len(_dates(match)) < 2:
        return None
    return order_ambiguity(text)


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
        seconds = match["seconds"] or ""
        rest += text.strip()[match.end("last") : match.start("hour")] + ("%I:%M" if match["half"] else "%H:%M")
        rest += (":%S" if seconds else "") + (f"{seconds[3]}%f" if len(seconds) > 3 else "")
        tail = text.strip()[match.end("seconds" if seconds else "minute") :]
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
