"""What the operators and functions of an expression do to columns. True is 1, false is 0 and unknown is NaN."""

import re
from collections.abc import Callable, Sequence, Sized
from functools import lru_cache, partial, reduce
from types import NoneType
from typing import Any

import numpy as np

from streamdetect.compiled import kernel
from streamdetect.events.column import Chars, Column, Mask, Numbers, Rows, combine_codes, find_distinct
from streamdetect.events.text_functions import Networks, in_network
from streamdetect.events.values import LARGEST_NUMBER

# Beyond this, different whole numbers round to the same float.
_EXACT_LIMIT = 2**53
_CACHED_TEXTS, _LONGEST_CACHED = 1 << 15, 256
_FEW_CHOICES = 16  # for which it is quickest to compare with each
_ZERO_DECIMALS, _WHOLE_NUMBER = re.compile(rb"\.0+\0"), re.compile(r"^(-?[0-9]+)\.(?!000$)0+$")


def calculate(function: Callable[..., Numbers], *operands: Column) -> Column:
    result = function(*(operand.numbers for operand in operands))
    known = np.abs(result) <= LARGEST_NUMBER
    if function is np.power:  # which makes 1 of NaN ** 0
        known &= ~np.isnan(operands[0].numbers + operands[1].numbers)
    return _computed(np.where(known, result, np.nan))


def bucket(numbers: Numbers, width: Numbers) -> Numbers:
    # Rounded first, or 0.3 would fall in the bucket of 0.2.
    return np.round(np.floor(np.round(numbers / width, 9)) * width, 12)


def truth(holds: Mask, unknown: Mask) -> Column:
    _fill_truth(holds, unknown, answers := np.empty(len(holds)))
    return _computed(answers)


@kernel
def _fill_truth(holds: Mask, unknown: Mask, answers: Numbers) -> None:
    for row in range(len(answers)):
        # Two statements, not one nested conditional: a loop that always reads both arrays can be vectorised.
        answer = 1.0 if holds[row] else 0.0
        answers[row] = np.nan if unknown[row] else answer


def constant(number: float | None, batch: Sized) -> Column:
    return _computed(np.full(len(batch), number, np.float64))


def _computed(numbers: Numbers) -> Column:
    """For numbers that are known to be in range, which spares the column from checking."""
    column = Column(numbers)
    vars(column)["numbers"] = numbers
    return column


def order(compare: Callable[[Numbers, Numbers], Mask], left: Column, right: Column) -> Column:
    return truth(compare(left.numbers, right.numbers), np.isnan(left.numbers) | np.isnan(right.numbers))


def negate(column: Column) -> Column:
    return truth(column.numbers == 0, np.isnan(column.numbers))


def all_of(*columns: Column) -> Column:
    """False if any is false, even when another is unknown."""
    return _decided(False, columns)


def any_of(*columns: Column) -> Column:
    return _decided(True, columns)


def _decided(deciding: bool, columns: Sequence[Column]) -> Column:
    answers = np.full(len(columns[0]), float(not deciding))
    for column in columns:
        _decide(float(deciding), column.numbers, answers)
    return _computed(answers)


@kernel
def _decide(deciding: float, numbers: Numbers, answers: Numbers) -> None:
    for row in range(len(answers)):
        number, before = numbers[row], answers[row]
        answer = number if np.isnan(number) else 1.0 if number else 0.0
        # `|` is quicker here than `or`, which branches.
        answers[row] = before if (before == deciding) | (answer == 1 - deciding) else answer


def is_missing(column: Column) -> Column:
    return _computed(column.missing.astype(np.float64))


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
    if len(choices) > _FEW_CHOICES:
        return np.isin(values, choices)
    found: Mask = reduce(np.logical_or, [values == choice for choice in choices])
    return found


def choose(condition: Column, when_true: Column, when_false: Column) -> Column:
    chosen = pick(condition.numbers != 0, when_true, when_false)
    return chosen.without(unknown) if len(unknown := np.isnan(condition.numbers).nonzero()[0]) else chosen


def coalesce(first: Column, *others: Column) -> Column:
    for other in others:
        first = pick(first.missing, other, first)
    return first


def pick(mask: Mask, when_true: Column, when_false: Column) -> Column:
    if mask.all() or not mask.any():
        return when_true if mask.all() else when_false
    if when_true.is_numbers and when_false.is_numbers:
        return Column(np.where(mask, when_true.values, when_false.values))
    rows = np.arange(len(mask))
    return Column.concat([when_true, when_false]).take(np.where(mask, rows, rows + len(mask)))


def on_texts(function: Callable[..., Any], *columns: Column) -> Column:
    """Call the function once for each distinct combination of texts. It is missing where one of them is."""
    first, index = find_distinct(combine_codes([column.codes for column in columns]))
    rows = zip(*(column.take(first).texts for column in columns), strict=True)
    return spread([None if None in texts else function(*texts) for texts in rows], index)


def without_zero_decimals(names: Column) -> Column:
    """17.0 becomes 17, since pandas writes ids that way as soon as one is missing. 17.000 may be 17,000, and stays."""
    if names.is_numbers or not _ZERO_DECIMALS.search(names.packed().chars.data):
        return names
    return on_texts(partial(_WHOLE_NUMBER.sub, r"\1"), names)


def within(networks: Networks) -> Callable[[Column], Column]:
    """`in_network` for a column. A log has too many addresses for a cache, so those of IPv4 are tested in a kernel."""
    own = [(bits, prefix) for (size, bits), prefixes in networks.items() if size == 4 for prefix in prefixes]
    ranges, general = np.array(own, np.int64).reshape(-1, 2), cached(partial(in_network, networks))

    def test(column: Column) -> Column:
        first, index = find_distinct(column.codes)
        addresses = column.take(first)
        _within_ipv4(*addresses.packed(), ranges, answers := np.empty(len(first)))
        if len(others := np.isnan(answers).nonzero()[0]):
            answers[others] = on_texts(general, addresses.take(others)).numbers
        return _computed(answers[index])

    return test


@kernel
def _within_ipv4(chars: Chars, ends: Rows, ranges: Rows, answers: Numbers) -> None:
    """Each range is a number of host bits and a prefix. NaN for any text but four numbers to 255, not zero-padded."""
    for row in range(len(ends)):
        address, part, dots = 0, -1, 0
        for char in chars[ends[row - 1] + 1 if row else 0 : ends[row]]:
            if char == 46 and 0 <= part <= 255:
                address, part, dots = address << 8 | part, -1, dots + 1
            elif 48 <= char <= 57 and part != 0 and part <= 255:
                part = 10 * max(part, 0) + int(char) - 48
            else:
                part = -1
                break
        answers[row] = 0.0 if dots == 3 and 0 <= part <= 255 else np.nan
        for number in range(len(ranges)):
            if answers[row] == 0 and (address << 8 | part) >> ranges[number, 0] == ranges[number, 1]:
                answers[row] = 1.0


def spread(values: list[Any], index: Rows) -> Column:
    """The column `values[index]`, in the form that is quickest to use."""
    kinds = set(map(type, values)) - {NoneType}
    if kinds <= {int, float}:
        return Column(np.array(values, np.float64)[index])
    if kinds == {str}:
        return Column.compact([value or "" for value in values]).take(index)
    return Column(values).with_views().take(index)


def cached(function: Callable[[str], Any]) -> Callable[[str], Any]:
    """For a slow function, since live batches are too small to repeat many values. Long texts would bloat the cache."""
    remembering = lru_cache(_CACHED_TEXTS)(function)
    return lambda text: remembering(text) if len(text) <= _LONGEST_CACHED else function(text)
