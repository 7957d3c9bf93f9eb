"""Bounded hash tables with linear probing, and on them a table of counts.

A key is a hash of an owner and a code. An owner is an entity, a peer group or everyone.
"""

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel

SLOT = record(key="u8", count="u4", seen="u4")

_PROBES = 32  # the slots, from its home on, in which a counted key may sit
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_REGULAR = 8  # sightings after which only how recently a value was seen decides whether it stays
_EXPIRY = 256  # times the table's size, in observations; a key unseen for this long loses its priority
_TICK = 256  # observations in one unit of `seen`, so that it fits 32 bits


def empty_counts(slots: int) -> Array:
    return np.zeros(1 << (slots - 1).bit_length(), SLOT)


def doubled(table: Array) -> Array:
    larger = empty_counts(2 * len(table))
    _move(table, larger)
    return larger


@kernel
def key_of(owner: int, code: np.uint64) -> np.uint64:
    return ((code ^ (np.uint64(owner) * _MULTIPLIER)) * _MULTIPLIER) or np.uint64(1)


@kernel
def home(table: Array, key: np.uint64) -> int:
    """The key's first slot. A table's length is a power of two."""
    return int(np.int64(key >> np.uint64(32)) & (len(table) - 1))


@kernel
def probe(table: Array, key: np.uint64, probes: int) -> int:
    """The key's slot, or else the first free one among so many from its home, or else -1."""
    for step in range(probes):
        place = (home(table, key) + step) & (len(table) - 1)
        if table[place].key == key or not table[place].key:
            return place
    return -1


@kernel
def _move(table: Array, larger: Array) -> None:
    for slot in table:
        place = probe(larger, slot.key, _PROBES)
        if slot.key and place >= 0:
            larger[place] = slot


@kernel
def count_of(table: Array, key: np.uint64) -> float:
    place = probe(table, key, _PROBES)
    return float(table[place].count) if place >= 0 else 0.0


@kernel
def add_count(table: Array, key: np.uint64, count: int, observations: int) -> bool:
    """Returns whether the key is new. It evicts the least frequent key, or among frequent ones the least recent."""
    place, now = probe(table, key, _PROBES), observations // _TICK
    if place < 0:
        lowest = np.inf
        for step in range(_PROBES):
            other = (home(table, key) + step) & (len(table) - 1)
            rival = table[other]
            idle = now - int(np.int64(rival.seen))
            sightings = min(int(np.int64(rival.count)), _REGULAR) if idle * _TICK < _EXPIRY * len(table) else 0
            priority = (sightings << 32) - idle
            if priority < lowest:
                place, lowest = other, priority
    slot = table[place]
    new = slot.key != key
    slot.key, slot.count, slot.seen = key, min(count if new else np.int64(slot.count) + count, 0xFFFFFFFF), now
    return new
