"""The arrays, lists and data frames that a user passes, as numbers and codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.errors import InputError
from streamdetect.events.column import real
from streamdetect.events.decoder import count_rows, read_column

Columns = dict[str, Any]


class Table(NamedTuple):
    fields: list[str]
    categories: list[str]
    values: Array  # NaN where missing
    codes: Array


def columns_of(given: Any, argument: str, prefix: str, *, flat: bool) -> Columns:
    """Columns by name; those of an array are called `prefix` and a number. With `flat`, one dimension is one column."""
    if given is None:
        return {}
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        names = list(given if isinstance(given, Mapping) else given.columns)
        if len(set(map(str, names))) < len(names):
            raise InputError(f"{argument} has two columns of the same name. Rename or drop one.")
        return {str(name): given[name] for name in names}
    if np.ma.isMaskedArray(given):
        given = given.tolist()  # None where masked
    # As objects, since NumPy would turn the None or NaN in a list of texts into a text.
    array = given if isinstance(given, np.ndarray) else np.asarray(given, object)
    if array.ndim == 1 and array.dtype == object and any(isinstance(row, list | tuple | np.ndarray) for row in array):
        raise InputError(f"The rows of {argument} must all have the same length.")
    if array.ndim == 1 and (flat or hasattr(given, "iloc")):
        array = array[:, None]
    if array.ndim != 2:
        hint = " Use .reshape(1, -1) for one row, or .reshape(-1, 1) for one field." if array.ndim == 1 else ""
        raise InputError(f"{argument} must be a table of rows by fields, but its shape is {array.shape}.{hint}")
    return {f"{prefix}{number}": column for number, column in enumerate(np.asarray(array).T)}


def holds_names(column: Any) -> bool:
    """Whether a data frame's column is of categories: texts, or marked as categorical."""
    dtype = getattr(column, "dtype", None)
    if getattr(dtype, "kind", "O") not in "OUST":
        return False
    return str(dtype).lower().startswith("categor") or any(isinstance(value, str) for value in column)


def read(numbers: Columns, categories: Columns) -> Table:
    if not numbers and not categories:
        raise InputError("X has no columns.")
    rows = count_rows(numbers | categories)
    values, codes = np.empty((len(numbers), rows)), np.empty((len(categories), rows), np.uint64)
    for place, name in enumerate(numbers):
        values[place] = _numbers(numbers, name, rows)
    for place, name in enumerate(categories):
        codes[place] = read_column(categories, name, rows).codes
    return Table(list(numbers), list(categories), real(np.ascontiguousarray(values.T)), np.ascontiguousarray(codes.T))


def is_matrix(given: Any) -> bool:
    return type(given) is np.ndarray and given.ndim == 2 and given.dtype.kind in "fiub" and given.shape[1] > 0


def read_matrix(matrix: Array, prefix: str) -> Table:
    """What `read` makes of its columns, without visiting each."""
    values, codes = real(np.ascontiguousarray(matrix, np.float64)), np.zeros((len(matrix), 0), np.uint64)
    return Table([f"{prefix}{number}" for number in range(matrix.shape[1])], [], values, codes)


def _numbers(columns: Columns, name: str, rows: int) -> Array:
    if isinstance(columns[name], np.ndarray) and columns[name].dtype.kind in "fiub":
        return columns[name]
    column = read_column(columns, name, rows)
    for row in np.flatnonzero(np.isnan(column.numbers) & ~column.missing).tolist():
        if not isinstance(value := column.value(row), int | float):
            raise InputError(
                f"{name} must hold numbers, but row {row} is {str(value)[:40]!r}. Drop it, or pass it in `categories`."
            )
    return column.numbers
