"""Lets a kernel ask for memory some steps before it needs it.

Entities' rows are read in random order, so in a large table a cache miss would take longer than the arithmetic.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

AHEAD = 8  # steps
SHORT_COPY = 32  # bytes


@kernel
def prefetch(table: Array, row: int) -> None:
    """Start loading both ends of a row. Only a hint: it changes nothing, and the row need not exist."""
    start = np.int64(table.ctypes.data) + row * table.strides[0]
    _load_soon(start)
    _load_soon(start + table.strides[0] - 1)


@intrinsic  # type: ignore[untyped-decorator]
def _load_soon(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for_reading, keep_close, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(hint, [builder.inttoptr(arguments[0], cgutils.voidptr_t), for_reading, keep_close, as_data])

    return types.void(types.int64), generate


@kernel
def short_copy(source: Array, start: int, target: Array, at: int) -> None:
    """Copy SHORT_COPY bytes in one step. The caller must know that both arrays have them."""
    _copy(np.int64(source.ctypes.data) + start, np.int64(target.ctypes.data) + at)


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (builder.inttoptr(each, cgutils.voidptr_t) for each in arguments)
        cgutils.raw_memcpy(builder, target, source, cgutils.intp_t(SHORT_COPY), 1)

    return types.void(types.int64, types.int64), generate
