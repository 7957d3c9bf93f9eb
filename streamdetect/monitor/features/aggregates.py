"""What a pane or a window keeps for one field, how two of them merge, and the value that they give.

Distinct counts and percentiles keep a sorted run of keys in a shared pool. Past `EXACT` different keys a run is
coarsened by a rule that looks only at the keys, so the order in which events came never shows in the result.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel

KINDS = ("count", "sum", "distinct", "max", "min", "mean", "cv", "p50", "p95", "p99")
COUNT, SUM, DISTINCT, MAX, MIN, MEAN, CV, P50, P95, P99 = range(len(KINDS))
ADDITIVE = (COUNT, SUM, DISTINCT)  # zero in an empty window
GROWING = (*ADDITIVE, MAX)
EXACT = 4096

# `value` is the running sum, extreme or mean, and `squares` is Welford's sum of squared deviations.
# `start`, `size` and `capacity` locate the run in the pool, whose keys have lost their `coarseness` lowest bits.
ACCUMULATOR = record(count="i8", value="f8", squares="f8", start="i8", size="i2", capacity="i2", coarseness="i4")
ENTRY = record(key="i8", count="i8")


def growing(names: Sequence[str | None]) -> tuple[int, ...]:
    """The columns among these aggregates that can only rise while their window is open."""
    return tuple(column for column, name in enumerate(names) if name and KINDS.index(name) in GROWING)


@kernel
def add(accumulator: Any, kind: int, value: float, pool: Array, used: int) -> int:
    """Add one value. Returns how much of the pool is used now: at most `2 * EXACT` entries more."""
    accumulator.count += 1
    if kind == SUM:
        accumulator.value += value
    elif kind == MAX:
        accumulator.value = max(accumulator.value, value) if accumulator.count > 1 else value
    elif kind == MIN:
        accumulator.value = min(accumulator.value, value) if accumulator.count > 1 else value
    elif kind in (MEAN, CV):
        deviation = value - accumulator.value
        accumulator.value += deviation / accumulator.count
        accumulator.squares += deviation * (value - accumulator.value)
    else:
        key = np.int64(value) if kind == DISTINCT else _sortable(np.float64(value + 0.0).view(np.int64))
        return _insert(accumulator, kind == DISTINCT, key, pool, used)
    return used


@kernel
def merge(accumulator: Any, other: Any, kind: int, pool: Array, used: int) -> int:
    """Add all the values of `other`. Returns how much of the pool is used now."""
    if not other.count:
        return used
    before, accumulator.count = accumulator.count, accumulator.count + other.count
    if kind == SUM:
        accumulator.value += other.value
    elif kind == MAX:
        accumulator.value = max(accumulator.value, other.value) if before else other.value
    elif kind == MIN:
        accumulator.value = min(accumulator.value, other.value) if before else other.value
    elif kind in (MEAN, CV):  # Chan's formula
        deviation, share = other.value - accumulator.value, other.count / accumulator.count
        accumulator.value += deviation * share
        accumulator.squares += other.squares + deviation * deviation * before * share
    else:
        used = _reserve(accumulator, accumulator.size + other.size, pool, used)
        own, theirs = np.int64(accumulator.size), np.int64(other.size)
        while theirs:  # from the back, so that no entry is overwritten before it has moved
            last, place = accumulator.start + own - 1, accumulator.start + own + theirs - 1
            if own and pool[last].key > pool[other.start + theirs - 1].key:
                pool[place], own = pool[last], own - 1
            else:
                pool[place], theirs = pool[other.start + theirs - 1], theirs - 1
        accumulator.size += other.size
        _coarsen(accumulator, kind == DISTINCT, max(accumulator.coarseness, other.coarseness), pool)
    return used


@kernel
def read(accumulator: Any, kind: int, pool: Array, final: bool) -> float:
    if kind == DISTINCT:
        return accumulator.size * 2.0**accumulator.coarseness
    if kind != SUM and accumulator.count < (3 if kind == CV else 1):
        return math.nan
    if kind == CV:
        return (
            math.sqrt(accumulator.squares / accumulator.count) / abs(accumulator.value)
            if accumulator.value
            else math.nan
        )
    # An open window's percentile is cached in `value`, and recomputed when the count has grown by a sixteenth.
    # `squares` holds the count at the last computation.
    if kind >= P50 and (final or accumulator.count > accumulator.squares * 1.0625):
        rank = (0.5 if kind == P50 else 0.95 if kind == P95 else 0.99) * (accumulator.count - 1)
        below = _at_rank(accumulator, int(rank), pool)
        accumulator.value = below + (_at_rank(accumulator, math.ceil(rank), pool) - below) * (rank - int(rank))
        accumulator.squares = accumulator.count
    return accumulator.value


def compacted(accumulators: Array, pool: Array, spare: int) -> tuple[Array, int]:
    """A new pool holding only the runs still in use, and how much of it they take."""
    capacity = accumulators["capacity"].astype(np.int64).ravel()
    starts, used = np.cumsum(capacity) - capacity, int(capacity.sum())
    fresh = np.zeros(2 * used + len(capacity) + spare + EXACT, ENTRY)
    fresh[:used] = pool[np.repeat(accumulators["start"].ravel() - starts, capacity) + np.arange(used)]
    accumulators["start"] = starts.reshape(accumulators.shape)
    return fresh, used


@kernel
def _sortable(bits: Any) -> Any:
    """Maps a float's bits to an integer in the same order, and back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@kernel
def _at_rank(accumulator: Any, rank: int, pool: Array) -> float:
    at = accumulator.start
    while rank >= pool[at].count:
        rank -= pool[at].count
        at += 1
    middle = pool[at].key + ((1 << accumulator.coarseness) >> 1)
    return float(np.int64(_sortable(middle)).view(np.float64))


@kernel
def _insert(accumulator: Any, sampled: bool, key: Any, pool: Array, used: int) -> int:
    """Count a key in the sorted run."""
    coarse = key >> accumulator.coarseness << accumulator.coarseness
    if sampled and coarse != key:
        return used
    low, high = 0, np.int64(accumulator.size)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pool[accumulator.start + middle].key < coarse else (low, middle)  # type: ignore[assignment]
    if low < accumulator.size and pool[accumulator.start + low].key == coarse:
        pool[accumulator.start + low].count += 1
        return used
    used = _reserve(accumulator, accumulator.size + 1, pool, used)
    for at in range(accumulator.start + accumulator.size, accumulator.start + low, -1):
        pool[at] = pool[at - 1]
    pool[accumulator.start + low].key, pool[accumulator.start + low].count = coarse, 1
    accumulator.size += 1
    if accumulator.size > EXACT:
        _coarsen(accumulator, sampled, accumulator.coarseness + 1, pool)
    return used


@kernel
def _reserve(accumulator: Any, size: int, pool: Array, used: int) -> int:
    """Move the run to the end of the pool, if it has no room for `size` entries where it is."""
    if size <= accumulator.capacity:
        return used
    for at in range(accumulator.size):
        pool[used + at] = pool[accumulator.start + at]
    accumulator.start, accumulator.capacity = used, min(max(size, 2 * accumulator.capacity), 2 * EXACT)
    return used + accumulator.capacity


@kernel
def _coarsen(accumulator: Any, sampled: bool, bits: int, pool: Array) -> None:
    """Join the keys that differ only in their lowest `bits`, and in more bits until at most `EXACT` are left.

    For distinct counts (`sampled`), whose keys are hashes, it instead keeps only the keys in which those bits are zero,
    which is Wegman's adaptive sampling.
    """
    while True:
        kept = accumulator.start
        for at in range(accumulator.start, accumulator.start + accumulator.size):
            coarse, count = pool[at].key >> bits << bits, pool[at].count
            if sampled and coarse != pool[at].key:
                continue
            if kept > accumulator.start and pool[kept - 1].key == coarse:
                pool[kept - 1].count += count
            else:
                pool[kept].key, pool[kept].count = coarse, count
                kept += 1
        accumulator.size, accumulator.coarseness = kept - accumulator.start, bits
        if accumulator.size <= EXACT:
            return
        bits += 1
