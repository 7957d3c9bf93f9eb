"""What an open window keeps for one field, and the value that it gives.

Distinct counts and percentiles keep a sorted run of keys in a shared pool. Past `EXACT` different keys a run is
coarsened by a rule that looks only at the keys, so the order in which events came never shows in the result.
"""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel

KINDS = ("count", "sum", "distinct", "max", "min", "mean", "cv", "p50", "p95", "p99")
COUNT, SUM, DISTINCT, MAX, MIN, MEAN, CV, P50, P95, P99 = range(len(KINDS))
ADDITIVE = (COUNT, SUM, DISTINCT)  # zero in an empty window
GROWING = (*ADDITIVE, MAX)
EXACT = 4096

TALLY = record(count="i8", value="f8", squares="f8", start="i8", size="i2", room="i2", coarseness="i4")
ENTRY = record(key="i8", count="i8")


@kernel
def add(tally: Any, kind: int, value: float, pool: Array, used: int) -> int:
    """Returns how much of the pool is used now: at most `2 * EXACT` entries more."""
    tally.count += 1
    if kind == SUM:
        tally.value += value
    elif kind == MAX:
        tally.value = max(tally.value, value) if tally.count > 1 else value
    elif kind == MIN:
        tally.value = min(tally.value, value) if tally.count > 1 else value
    elif kind in (MEAN, CV):
        apart = value - tally.value
        tally.value += apart / tally.count
        tally.squares += apart * (value - tally.value)
    else:
        key = np.int64(value) if kind == DISTINCT else _sortable(np.float64(value + 0.0).view(np.int64))
        return _insert(tally, kind == DISTINCT, key, pool, used)
    return used


@kernel
def read(tally: Any, kind: int, pool: Array, final: bool) -> float:
    if kind == DISTINCT:
        return tally.size * 2.0**tally.coarseness
    if kind != SUM and tally.count < (3 if kind == CV else 1):
        return math.nan
    if kind == CV:
        return math.sqrt(tally.squares / tally.count) / abs(tally.value) if tally.value else math.nan
    # An open window's percentile is brought up to date only as it grows by a sixteenth; `squares` is when it last was.
    if kind >= P50 and (final or tally.count > tally.squares * 1.0625):
        rank = (0.5 if kind == P50 else 0.95 if kind == P95 else 0.99) * (tally.count - 1)
        below = _at_rank(tally, int(rank), pool)
        tally.value = below + (_at_rank(tally, math.ceil(rank), pool) - below) * (rank - int(rank))
        tally.squares = tally.count
    return tally.value


def compacted(tallies: Array, pool: Array, spare: int) -> tuple[Array, int]:
    """A new pool holding only the runs still in use, and how much of it they take."""
    room = tallies["room"].astype(np.int64).ravel()
    starts, used = np.cumsum(room) - room, int(room.sum())
    fresh = np.zeros(2 * (used + spare) + len(room), ENTRY)
    fresh[:used] = pool[np.repeat(tallies["start"].ravel() - starts, room) + np.arange(used)]
    tallies["start"] = starts.reshape(tallies.shape)
    return fresh, used


@kernel
def _sortable(bits: Any) -> Any:
    """Maps a float's bits to an integer in the same order, and back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@kernel
def _at_rank(tally: Any, rank: int, pool: Array) -> float:
    at = tally.start
    while rank >= pool[at].count:
        rank -= pool[at].count
        at += 1
    middle = pool[at].key + ((1 << tally.coarseness) >> 1)
    return float(np.int64(_sortable(middle)).view(np.float64))


@kernel
def _insert(tally: Any, sampled: bool, key: Any, pool: Array, used: int) -> int:
    """Coarsening drops a key's low bits; where keys are hashes it keeps only those whose low bits were zero."""
    coarse = key >> tally.coarseness << tally.coarseness
    if sampled and coarse != key:
        return used
    low, high = 0, np.int64(tally.size)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pool[tally.start + middle].key < coarse else (low, middle)  # type: ignore[assignment]
    if low < tally.size and pool[tally.start + low].key == coarse:
        pool[tally.start + low].count += 1
        return used
    if tally.size == tally.room:
        for at in range(tally.size):
            pool[used + at] = pool[tally.start + at]
        tally.start, tally.room = used, min(max(2, 2 * tally.room), EXACT + 1)
        used += tally.room
    for at in range(tally.start + tally.size, tally.start + low, -1):
        pool[at] = pool[at - 1]
    pool[tally.start + low].key, pool[tally.start + low].count = coarse, 1
    tally.size += 1
    while tally.size > EXACT:
        tally.coarseness += 1
        kept = tally.start
        for at in range(tally.start, tally.start + tally.size):
            coarse, count = pool[at].key >> tally.coarseness << tally.coarseness, pool[at].count
            if sampled and coarse != pool[at].key:
                continue
            if kept > tally.start and pool[kept - 1].key == coarse:
                pool[kept - 1].count += count
            else:
                pool[kept].key, pool[kept].count = coarse, count
                kept += 1
        tally.size = kept - tally.start
    return used
