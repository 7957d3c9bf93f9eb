import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect.events import Column, combine_codes
from tests.events.reading import known

VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=4),
    st.sampled_from(["12.5", " 7 ", "1_0", "nan", "-inf", "true", "", "-", "a\0b", "1,2", 10**400, [1], {"a": 1}]),
)


def slow_code(text):
    if text is None:
        return 0
    code = 0xCBF29CE484222325
    for byte in text.encode():
        code = (code ^ byte) * 0x100000001B3 % 2**64
    code = (code ^ code >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    code = (code ^ code >> 27) * 0x94D049BB133111EB % 2**64
    return code ^ code >> 31


@pytest.mark.parametrize("value", [None, math.nan, math.inf, -math.inf, 1e308, 10**400, "", "abc", "NaN", [1], {}])
def test_an_unusable_number_is_missing_and_its_neighbours_are_not(value):
    assert known(Column([1.5, value, "12.5", True, "false"]).numbers) == [1.5, None, 12.5, 1, 0]


def test_an_entity_is_its_text():
    column = Column([17, "17", 17.0, "007", "7", 1234567890123456789, "1234567890123456789", 1234567890123456788])
    assert column.texts[:5] == ["17", "17", "17", "007", "7"]
    codes = column.codes.tolist()
    assert codes[0] == codes[1] == codes[2] == Column(np.array([17.0])).codes[0]
    assert codes[5] == codes[6]
    assert len(set(codes)) == 5


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.one_of(st.lists(VALUES), st.lists(st.integers()), st.lists(st.text())))
def test_a_value_reads_the_same_in_any_company(values):
    column = Column(values)
    assert known(column.numbers) == [known(Column([value]).numbers)[0] for value in values]
    assert column.texts == [column.text(row) for row in range(len(values))]
    assert column.codes.tolist() == [slow_code(text) for text in column.texts]
    assert column.missing.tolist() == [text is None for text in column.texts]


def test_a_key_depends_on_order_and_needs_every_field():
    first, second = Column(["a", "b", "a", None, "ab", "a"]).codes, Column(["b", "a", "b", "b", "c", ""]).codes
    keys = combine_codes([first, second]).tolist()
    assert keys[0] == keys[2] != keys[1]
    assert keys[3] == keys[5] == 0
    assert combine_codes([first]).tolist() == first.tolist()


def test_keys_of_many_pairs_are_distinct():
    ids = Column(list(range(500))).codes
    assert len(np.unique(combine_codes([np.repeat(ids, 500), np.tile(ids, 500)]))) == 250_000


NUMERALS = st.one_of(
    st.floats().map(repr),
    st.integers().map(str),
    st.sampled_from(["-0", " -0", "0", "1e999", "-1e-999", "1e101", "007", "+1", "1,2", "", "true", "1]", "größe"]),
)


@pytest.mark.parametrize("size", [15, 16, 65_535, 65_536])
@pytest.mark.parametrize("last", [0.25, 2**63 + 1, 2**70, True, None, "12345678"])
def test_only_floats_are_compacted_into_numbers(size, last):
    column = Column.compact([*[0.5] * (size - 1), last])
    assert column.is_numbers == (type(last) is float)
    assert (column.value(0), column.value(size - 1)) == (0.5, last)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.one_of(st.lists(each, max_size=5) for each in (VALUES, NUMERALS, st.floats(), st.text())),
    st.lists(st.integers(0, 20), max_size=4),
)
def test_a_compact_column_reads_like_any_other(values, rows):
    rows = np.array([row % len(values) for row in rows if values], np.intp)
    compact, column = (
        Column.concat([each.slice(1, 3), each.take(rows), each.slice(9, 9), each])
        for each in (Column.compact(values), Column(values))
    )
    assert [compact.text(row) for row in range(len(compact))] == compact.texts == column.texts
    assert repr(compact.numbers.tolist()) == repr(column.numbers.tolist())
    for view in ("codes", "missing"):
        np.testing.assert_array_equal(getattr(compact, view), getattr(column, view))
