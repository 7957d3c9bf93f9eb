"""What the operators and functions of an expression do to columns. True is 1, false is 0 and unknown is NaN."""

import ipaddress
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from streamdetect.events.column import Column, Mask, Numbers
from streamdetect.events.values import LARGEST_NUMBER

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# Beyond this, different whole numbers round to the same float.
_EXACT_LIMIT = 2**53


def calculate(function: Callable[..., Numbers], *operands: Column) -> Column:
    result = function(*(operand.numbers for operand in operands))
    known = np.abs(result) <= LARGEST_NUMBER
    if function is np.power:  # which makes 1 of NaN ** 0
        known &= ~np.isnan(operands[0].numbers + operands[1].numbers)
    return Column(np.where(known, result, np.nan))


def bucket(numbers: Numbers, width: Numbers) -> Numbers:
    # Rounded first, or 0.3 would fall in the bucket of 0.2.
    return np.round(np.floor(np.round(numbers / width, 9)) * width, 12)


def truth(holds: Mask, unknown: Mask) -> Column:
    return Column(np.where(unknown, np.nan, holds))


def order(compare: Callable[[Numbers, Numbers], Mask], left: Column, right: Column) -> Column:
    return truth(compare(left.numbers, right.numbers), np.isnan(left.numbers + right.numbers))


def negate(column: Column) -> Column:
    return truth(column.numbers == 0, np.isnan(column.numbers))


def all_of(*columns: Column) -> Column:
    """False if any is false, even when another is unknown."""
    numbers = np.array([column.numbers for column in columns])
    false = (numbers == 0).any(axis=0)
    return truth(~false, ~false & np.isnan(numbers).any(axis=0))


def any_of(*columns: Column) -> Column:
    return negate(all_of(*map(negate, columns)))


def is_missing(column: Column) -> Column:
    return Column(column.missing.astype(np.float64))


def equal(left: Column, right: Column) -> Column:
    """Numbers are compared as numbers, so "1.50" is 1.5; ids such as "007" or one of 19 digits, as text."""
    same = left.numbers == right.numbers
    as_text = np.isnan(left.numbers + right.numbers) | (np.abs(left.numbers) >= _EXACT_LIMIT)
    for side in (left.values, right.values):
        if isinstance(side, list):
            as_text[[row for row in same.nonzero()[0].tolist() if _is_padded(side[row])]] = True
    rows = as_text.nonzero()[0]
    left_codes, right_codes = left.take(rows).codes, right.take(rows).codes
    result = same.astype(np.float64)
    result[rows] = np.where((left_codes == 0) | (right_codes == 0), np.nan, left_codes == right_codes)
    return Column(result)


def _is_padded(value: Any) -> bool:
    return type(value) is str and value[0] == "0" and value[1:2].isdigit()


def among(choices: Sequence[str | float]) -> Callable[[Column], Column]:
    """Quoted choices are compared as text, and the others as numbers."""
    texts = [choice for choice in choices if isinstance(choice, str) or abs(choice) >= _EXACT_LIMIT]
    numbers = np.array([choice for choice in choices if choice not in texts], np.float64)
    text_column = Column(texts)

    def test(column: Column) -> Column:
        found = np.zeros(len(column), np.bool_)
        if texts:
            found |= _is_in(column.codes, text_column.codes)
        if len(numbers):
            found |= _is_in(column.numbers, numbers)
        # Empty text is missing, so asking for it is asking whether the field is missing.
        return truth(found, column.missing & ("" not in texts))

    return test


def _is_in(values: np.ndarray, choices: np.ndarray) -> Mask:
    return values == choices[0] if len(choices) == 1 else np.isin(values, choices)


def choose(condition: Column, when_true: Column, when_false: Column) -> Column:
    chosen = _pick(condition.numbers != 0, when_true, when_false)
    return chosen.without(np.isnan(condition.numbers).nonzero()[0])


def coalesce(first: Column, *others: Column) -> Column:
    for other in others:
        first = _pick(first.missing, other, first)
    return first


def _pick(mask: Mask, when_true: Column, when_false: Column) -> Column:
    rows = np.arange(len(mask))
    return Column.concat([when_true, when_false]).take(np.where(mask, rows, rows + len(mask)))


def on_texts(function: Callable[..., Any], *columns: Column) -> Column:
    rows = zip(*(column.texts for column in columns), strict=True)
    return Column([None if None in texts else function(*texts) for texts in rows])


def join(*texts: str) -> str:
    return " ".join(texts)


def in_networks(networks: Sequence[Network]) -> Callable[[Column], Column]:
    @lru_cache(maxsize=1 << 16)
    def contains(text: str) -> float:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            return np.nan
        address = getattr(address, "ipv4_mapped", None) or address
        return float(any(address in network for network in networks))

    # No address is 64 characters long, and longer texts would bloat the cache.
    return lambda column: Column(
        np.array([contains(text) if text and len(text) < 64 else np.nan for text in column.texts], np.float64)
    )
