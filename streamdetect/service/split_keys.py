"""Notices a `shard_by` key that arrives on two partitions, where each shard would see only a part of its entity."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np

from streamdetect.events import Column
from streamdetect.state import UnavailableError
from streamdetect.state.redis import RedisStore

SLOTS = 1 << 20
MOST_AT_ONCE = 1_000
FORGET_SECONDS = 600  # so that a key that stays split is reported again before its alert ends
_PARTITION_BITS = 16


class Split(NamedTuple):
    key: str
    shard: str
    other: str


def _is_split(tag: Any, other: Any) -> Any:
    """Whether two tags, or two arrays of them, are of one key on different partitions."""
    return (tag != other) & ((tag ^ other) >> _PARTITION_BITS == 0)


class SplitKeys:
    """Members compare keys through a hash table in Redis.

    A key's hash picks its slot. The tag in the slot is more of the hash, followed by the partition on which it came.
    """

    def __init__(self, store: RedisStore, executor: Executor, clock: Callable[[], float]) -> None:
        self._store, self._executor, self._clock = store, executor, clock
        self._shared = np.zeros(SLOTS, np.int64)  # the tags that this member has put in the table
        self._forget_at = clock() + FORGET_SECONDS
        self._unshared: list[tuple[int, int, str]] = []
        self._comparing: Future[list[Split]] | None = None

    def note(self, shard: str, keys: Column) -> None:
        """Queue new keys for the next exchange. Those that do not fit are queued when they come again."""
        if (room := MOST_AT_ONCE - len(self._unshared)) <= 0:
            return
        codes = keys.codes.view(np.int64)
        slots, tags = codes & (SLOTS - 1), codes >> _PARTITION_BITS << _PARTITION_BITS | int(shard)
        shared = self._shared[slots]
        # A slot keeps its first key until the table is cleared, or two keys that collide would be sent again and again.
        rows = np.flatnonzero(((shared == 0) | _is_split(shared, tags)) & (codes != 0))[:room]
        rows = rows[np.unique(slots[rows], return_index=True)[1]]
        self._shared[slots[rows]] = tags[rows]
        texts = [keys.text(row) or "" for row in rows.tolist()]
        self._unshared += zip(slots[rows].tolist(), tags[rows].tolist(), texts, strict=True)

    def review(self) -> list[Split]:
        """What the last exchange found."""
        if self._comparing and not self._comparing.done():
            return []
        found = self._comparing.result() if self._comparing else []
        unshared, self._unshared = self._unshared, []
        self._comparing = self._executor.submit(self._compare, unshared) if unshared else None
        if self._clock() >= self._forget_at:
            self._shared[:], self._forget_at = 0, self._clock() + FORGET_SECONDS
        return found

    def _compare(self, unshared: list[tuple[int, int, str]]) -> list[Split]:
        slots, tags, keys = map(list, zip(*unshared, strict=True))
        try:
            before = self._store.exchange(slots, tags)
        except UnavailableError:
            self._shared[slots] = 0
            return []
        partitions = 1 << _PARTITION_BITS
        return [
            Split(key, str(tag % partitions), str(other % partitions))
            for key, tag, other in zip(keys, tags, before, strict=True)
            if _is_split(tag, other)
        ]
