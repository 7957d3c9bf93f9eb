"""Saving and restoring what an object has learned, as plain data that cannot run code.

A class declares each attribute that it stores, with a type and the key that it has in the file:

    class Means(Stateful):
        sums: Array = stored("sums", rows="entities")
        seen: int = stored("seen")

Loading checks the data against these declarations, and each array against the one that the config would give.
To change a key, a type or a shape, add a migration to `state/migrations`.
"""

import math
import operator
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, NamedTuple, get_args, get_origin, get_type_hints, is_typeddict

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from streamdetect.arrays import Array
from streamdetect.errors import StateError

State = dict[str, Any]
Part = bytes | memoryview
ANY = "any"  # as `rows`: the table's length is unrelated to any other's
_ARRAY = 1
_TREE_SIZE = struct.Struct("<Q")


class SchemaError(StateError):
    """Saved state is not what the code declares."""

    def __init__(self, problem: str, *path: object) -> None:
        super().__init__(problem, *path)
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        where = f" at {'.'.join(map(str, self.path))}" if self.path else ""
        return f"the saved state is not valid{where}: {self.problem}. Restore it from a backup, or move it away."


@contextmanager
def under(*keys: object) -> Iterator[None]:
    """Put these keys in front of the path of a SchemaError raised inside."""
    try:
        yield
    except SchemaError as error:
        raise SchemaError(error.problem, *keys, *error.path) from None


class Stored(NamedTuple):
    key: str
    rows: str | None
    own_rows: bool
    type: Any = Any


def stored(key: str, *, rows: str | None = None, own_rows: bool = False) -> Any:
    """Declare that an attribute is saved under `key`. `__init__` still gives it its first value.

    Its type may be an Array, a Stateful, anything that msgspec converts, or a list, dict or optional of these.
    An array keeps its first dtype and shape. If it grows, `rows` names what it has a row for, such as "entities", and
    all tables of that name must be equally long, in this object and its parts. A part whose tables are numbered
    separately from its owner's has `own_rows`.
    """
    return Stored(key, rows, own_rows)


class Stateful:
    """Declares with `stored` the attributes that change as events arrive. The rest follows from the config.

    A subclass that derives something from them extends `restore`.
    """

    _declared: ClassVar[dict[str, Stored]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Stored)}
        for name in own:
            delattr(cls, name)
        cls._declared = own

    def state(self) -> State:
        """A copy that later events do not alter."""
        return {field.key: _saved(getattr(self, name), field.type) for name, field in _schema_of(self).items()}

    def restore(self, state: State) -> None:
        """Raises SchemaError if `state` does not match the declarations. The object is then of no further use."""
        fields = _schema_of(self)
        check_keys(state, [field.key for field in fields.values()])
        for name, field in fields.items():
            with under(field.key):
                setattr(self, name, _loaded(state[field.key], getattr(self, name), field.type, field.rows))
        first: dict[str, tuple[str, int]] = {}
        for rows, path, length in _tables(self):
            other, expected = first.setdefault(rows, (path, length))
            if length != expected:
                raise SchemaError(f"it has rows for {length} {rows}, but {other} has rows for {expected}", path)


@cache
def schema(kind: Any) -> dict[str, Stored]:
    """What a class stores, by attribute, its bases' first."""
    fields = {name: field for base in reversed(kind.__mro__) for name, field in vars(base).get("_declared", {}).items()}
    if len({field.key for field in fields.values()}) < len(fields):
        raise TypeError(f"{kind.__name__} stores two attributes under one key")
    types = get_type_hints(kind, include_extras=True) if fields else {}
    if untyped := [name for name in fields if name not in types]:
        raise TypeError(f"{kind.__name__}.{untyped[0]} is stored, so it needs a type annotation")
    return {name: field._replace(type=types[name]) for name, field in fields.items()}


@cache
def tables_by(kind: Any, rows: str) -> tuple[str, ...]:
    """The attributes that a class stores with these `rows`."""
    return tuple(name for name, field in schema(kind).items() if field.rows == rows)


def _schema_of(owner: Stateful) -> dict[str, Stored]:
    kind: type = type(owner)
    return schema(kind)


def check_keys(state: Any, keys: Iterable[Any]) -> None:
    if not isinstance(state, dict):
        raise SchemaError(f"expected named parts, found {type(state).__name__}")
    keys = dict.fromkeys(keys)
    for problem, some, others in (("it is missing", keys, state), ("this version has no such part", state, keys)):
        if extra := [key for key in some if key not in others]:
            raise SchemaError(problem, extra[0])


def checked_array(found: Any, like: Array, *, any_rows: bool = False) -> Array:
    """A copy of `found`, which must have the dtype and shape of `like`. Kernels do not check their indexes."""
    if not isinstance(found, np.ndarray):
        raise SchemaError(f"expected an array, found {type(found).__name__}")
    if found.dtype != like.dtype:
        raise SchemaError(f"expected an array of {like.dtype}, found one of {found.dtype}")
    shape = found.shape[:1] + like.shape[1:] if any_rows else like.shape
    if found.shape != shape or found.ndim != like.ndim:
        raise SchemaError(f"expected an array of shape {shape}, found one of shape {found.shape}")
    return _copy_array(found)


def checked_arrays(found: Any, like: list[Array], *, any_rows: bool = False) -> list[Array]:
    if not isinstance(found, list) or len(found) != len(like):
        raise SchemaError(f"expected a list of {len(like)} arrays")
    checked = []
    for number, pair in enumerate(zip(found, like, strict=True)):
        with under(number):
            checked.append(checked_array(*pair, any_rows=any_rows))
    return checked


def row_count(owner: Stateful, rows: str) -> int | None:
    """The length of the tables with these `rows` in an object and its parts, if it has any."""
    return next((length for name, _, length in _tables(owner) if name == rows), None)


def parts_of(owner: Stateful) -> Iterator[Stateful]:
    """The object itself, and every Stateful that it stores, at any depth."""
    yield owner
    for name, field in _schema_of(owner).items():
        if _mentions(field.type, Stateful):
            value = getattr(owner, name)
            for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]:
                yield from parts_of(part) if part is not None else ()


def own_arrays(owner: Stateful) -> None:
    """Replace the arrays that the object and its parts store with copies."""
    for part in parts_of(owner):
        for name, field in _schema_of(part).items():
            if _mentions(field.type, np.ndarray):
                setattr(part, name, _copy(getattr(part, name)))


def _tables(owner: Stateful) -> Iterator[tuple[str, str, int]]:
    """For each table that shares its length with others: what it has rows for, its path, and its length."""
    for name, field in _schema_of(owner).items():
        value = getattr(owner, name)
        if field.rows not in (None, ANY):
            yield str(field.rows), field.key, len(value)
        elif _mentions(field.type, Stateful) and not field.own_rows:
            numbered = enumerate(value) if isinstance(value, list) else ()
            for key, part in [(field.key, value), *((f"{field.key}.{number}", each) for number, each in numbered)]:
                if isinstance(part, Stateful):
                    yield from ((rows, f"{key}.{path}", length) for rows, path, length in _tables(part))


@cache
def _mentions(declared: Any, *kinds: Any) -> bool:
    """Whether a type is or contains one of these."""
    origin = get_origin(declared) or declared
    if isinstance(origin, type) and issubclass(origin, kinds):
        return True
    inner = get_type_hints(declared).values() if is_typeddict(declared) else get_args(declared)
    return any(_mentions(each, *kinds) for each in inner)


def _saved(value: Any, declared: Any) -> Any:
    if _mentions(declared, Stateful, np.ndarray, Any):
        return _copy(value)
    if _mentions(declared, msgspec.Struct):
        # Scoring waits for this copy, and encoding thousands of structs is much quicker than making dicts of them.
        return msgspec.Raw(msgspec.msgpack.encode(value, enc_hook=np.generic.item))
    return _builtins(value)


def _builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=np.generic.item)


def _copy(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state()
    if isinstance(value, np.ndarray):
        return _copy_array(value)
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return value if isinstance(value, msgspec.Raw) else _builtins(value)


def _copy_array(array: Array) -> Array:
    """As bytes, which is many times quicker than copying records field by field."""
    return np.ascontiguousarray(array).view(np.uint8).copy().view(array.dtype)


def _loaded(found: Any, current: Any, declared: Any, rows: str | None) -> Any:
    """Parts are restored in place, so their owner must have made the same ones that were saved."""
    if isinstance(current, np.ndarray):
        return checked_array(found, current, any_rows=rows is not None)
    if isinstance(current, Stateful):
        if not isinstance(found, dict):
            raise SchemaError(f"expected named parts, found {type(found).__name__}")
        current.restore(found)
        return current
    if not _mentions(declared, Stateful):
        try:
            if isinstance(found, msgspec.Raw):
                return msgspec.msgpack.decode(found, type=declared)
            return msgspec.convert(_copy(found) if _mentions(declared, np.ndarray, Any) else found, declared)
        except msgspec.ValidationError as error:
            raise SchemaError(str(error)) from None
    if current is None:
        if found is not None:
            raise SchemaError("this config has no such part")
        return None
    parts = current if isinstance(current, dict) else dict(enumerate(current))
    found = dict(enumerate(found)) if isinstance(found, list) else found
    check_keys(found, parts)
    for key, part in parts.items():
        with under(key):
            _loaded(found[key], part, Stateful, None)
    return current


def pack(state: State) -> bytes:
    return b"".join(pack_parts(state))


def pack_parts(state: State) -> list[Part]:
    """The size of a MessagePack tree, the tree, then the bytes of each array that it describes.

    The arrays are not copied: that would hold the interpreter's lock, and so pause the thread that scores.
    """
    arrays: list[memoryview] = []

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        start = sum(map(len, arrays))
        arrays.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        description = (dtype_to_descr(value.dtype), value.shape, start)
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(description))

    tree = msgspec.msgpack.encode(state, enc_hook=describe)
    return [_TREE_SIZE.pack(len(tree)), tree, *arrays]


def unpack(packed: Part) -> State:
    """Raises StateError for bytes that `pack` cannot have made."""

    def array(_code: int, description: memoryview) -> np.ndarray:
        fields, shape, start = msgspec.msgpack.decode(description)
        dtype = descr_to_dtype(fields)
        size = math.prod(map(operator.index, shape)) * dtype.itemsize
        raw = np.frombuffer(packed, np.uint8, size, tree_end + start)
        return raw.copy().view(dtype).reshape(shape)

    try:
        tree_end = _TREE_SIZE.size + _TREE_SIZE.unpack_from(packed)[0]
        return msgspec.msgpack.decode(memoryview(packed)[_TREE_SIZE.size : tree_end], type=State, ext_hook=array)
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, RecursionError, SyntaxError):
        raise StateError("the saved state is cut short or damaged, or was not saved by streamdetect.") from None
