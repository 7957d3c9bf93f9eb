"""Small helpers for the tables that kernels work on."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def record(**fields: Any) -> np.dtype[Any]:
    """A record type, so that a kernel can say `own.mean` and find an entity's numbers side by side in memory."""
    return np.dtype(list(fields.items()))


def filled(shape: int | tuple[int, int], value: float, dtype: type = np.float64) -> Array:
    """`np.full`, in a third of its time when there is one event."""
    array: Array = np.empty(shape, dtype)
    array.fill(value)
    return array


def grown(table: Array, rows: int, used: Array | None = None) -> Array:
    """The table with at least this many rows, new ones being zero. If only some are `used`, the rest are zero too."""
    if rows <= len(table):
        return table
    larger = np.zeros((rows, *table.shape[1:]), table.dtype)
    if table.size:  # as bytes, since NumPy copies records a field at a time
        new, old = (each.reshape(len(each), -1).view(np.uint8) for each in (larger, np.ascontiguousarray(table)))
        kept = slice(len(table)) if used is None else used
        new[kept] = old[kept]
    return larger


def take_free_rows(taken: Array, count: int, most: int) -> tuple[Array, Array]:
    """Returns a pool's marks with its first free rows taken, and those rows. A full pool doubles, up to `most`."""
    if (needed := int(np.count_nonzero(taken)) + count) > len(taken):
        taken = grown(taken, max(min(1 << (needed - 1).bit_length(), most), needed))
    taken[rows := np.flatnonzero(~taken)[:count]] = True
    return taken, rows


def keep_freed_memory() -> None:
    """Have glibc keep what one batch frees for the next, which would otherwise wait for the system to map it again.

    It keeps up to twice the largest block that it has seen freed. This one is never touched, and so costs nothing.
    """
    np.empty(16 << 20, np.uint8)


def scrambled(numbers: Array) -> Array:
    """Random-looking 64-bit numbers that depend on the given ones alone, however they are batched (SplitMix64)."""
    return mixed((numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


def mixed(bits: Any) -> Any:
    """SplitMix64's last step, for an array or in a kernel. Any bits of the result can index a table."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def reservoir(offered: int, rows: Array, size: int, memory: int) -> tuple[Array, Array]:
    """The slots of a reservoir sample to overwrite, and which of these rows go there. Past `memory`, recent ones win.

    `offered` is how many came before them. The draws depend only on that count, and so not on batches.
    """
    numbers = offered + np.arange(len(rows))
    choices = np.minimum(numbers + 1, max(memory, size)).astype(np.uint64)
    slots = np.where(numbers < size, numbers, (scrambled(numbers) % choices).astype(np.int64))
    return slots[slots < size], rows.compress(slots < size)
