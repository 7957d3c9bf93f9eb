"""Quantities as dashboards write them, such as 412 ms, 1.2 GiB, 42.0% or USD 12.50."""

import math
import re
import unicodedata
from functools import lru_cache

NO_UNIT = "1"  # as a field's unit: plain numbers, some of which are shortened as in 1.2 K

_PREFIXES = {"": 1.0, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "k": 1e3}
_PREFIXES |= {letter: 1000.0**power for power, letter in enumerate("KMGTP", 1)}
_PREFIXES |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)}
_PREFIXES |= {"Mil": 1e6, "B": 1e9, "bn": 1e9, "Bil": 1e9, "Tri": 1e12}
_SECONDS = {"second sec s": 1, "minute min m": 60, "hour hr h": 3600, "day d": 86_400, "week w": 604_800}
_SECONDS |= {"year y": 31_536_000}
_SYNONYMS = {
    spelling: ("s", float(seconds))
    for names, seconds in _SECONDS.items()
    for name in names.split()
    for spelling in (name, name + "s" * (len(name) > 1))
} | dict.fromkeys(("byte", "bytes", "Bytes"), ("B", 1.0))

_CURRENCY_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR|NGN|NOK|NZD|PLN|RON|RUB"
    "|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_QUANTITY = re.compile(
    rf"""
    (?P<sign>'?[-+(\u2212]?)
    (?:(?P<currency>[A-Z]{{0,2}}[$£¥฿\u20a0-\u20bf]|{_CURRENCY_CODES}|kr\.?|Rs\.?|Rp|RM)\ ?)?
    (?P<digits>[-\u2212]?[.,]?[0-9](?:[0-9.,\ '\u2019]{{0,40}}[0-9])?(?:[eE][-+]?[0-9]+)?)
    (?P<unit>(?:[^0-9():,.+-][^0-9():]{{0,20}}|\ ?[a-z]{{1,2}}[23](?:/[a-z]+)?)?) (?P<close>\)?)
    """,
    re.VERBOSE,
)
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,12})?) ?([a-zμ]{1,7}),? ?"
_DURATION = re.compile(rf"(?P<parts>(?:{_PART}){{0,6}})(?P<clock>[0-9]{{1,4}}:[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?)?")


def split_unit(cell: str) -> tuple[str | float, str] | None:
    """The number as it is written, and its unit. A duration such as 1m30s or 00:01:30 is a number of seconds."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    if match := _QUANTITY.fullmatch(cell):
        unit = match["unit"].replace(" ", "") + (match["currency"] or "")
        return match["sign"] + match["digits"] + match["close"], unit
    if not (cell and (match := _DURATION.fullmatch(cell))):
        return None
    seconds = sum(float(number) * conversion(unit, "s") for number, unit in re.findall(_PART, match["parts"]))
    seconds += sum(float(part) * 60**place for place, part in enumerate((match["clock"] or "0").split(":")[::-1]))
    return None if math.isnan(seconds) else (seconds, "s")


@lru_cache(maxsize=1024)
def conversion(written: str, wanted: str) -> float:
    """The factor from one unit to another, or NaN if they measure different things. A bare number needs none."""
    if not written:
        return 1.0
    have, want = _readings(written), _readings("" if wanted == NO_UNIT else unicodedata.normalize("NFKC", wanted))
    # The shortest base is the true one: GiB and MiB are multiples of B, not of iB.
    return next((have[base] / want[base] for base in sorted(want, key=len) if base in have), math.nan)


def _readings(unit: str) -> dict[str, float]:
    """Each base unit of which this could be a multiple, and which multiple: `m` may be a metre, a minute or 0.001."""
    readings: dict[str, float] = {}
    for prefix, multiple in _PREFIXES.items():
        if unit.startswith(prefix):
            rest = unit.removeprefix(prefix)
            base, size = _SYNONYMS.get(rest, (rest, 1.0))
            readings.setdefault(base, multiple * size)
            readings.setdefault(rest, multiple)
    return readings
