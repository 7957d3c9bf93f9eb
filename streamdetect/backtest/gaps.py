"""Finds the spans in which a whole stream has no events, since a scan opens no incident about them."""

import heapq
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config

_BEFORE = 30  # a gap outlasts this many intervals before it, which has a chance of 2^-30 in a Poisson stream
_NAMED = 3  # how many of the longest are kept


class StreamGap(NamedTuple):
    seconds: float
    start: float  # the time of the last event before it


class GapFinder:
    """Counts the gaps and keeps the longest. Its result holds only for times that come in order."""

    def __init__(self, config: Config) -> None:
        self.count = 0
        self.longest: list[StreamGap] = []
        self._shortest = min([60.0, *(1.5 * watch.step for watch in config.watches.values() if watch.step)])
        self._recent = np.zeros(0)

    def extend(self, times: Array) -> None:
        times = np.concatenate([self._recent, times[~np.isnan(times)]])
        self._recent = times[-_BEFORE - 1 :]
        start, seconds = times[_BEFORE:-1], np.diff(times[_BEFORE:])
        is_gap = seconds > np.maximum(start - times[: len(start)], self._shortest)
        found = list(map(StreamGap, seconds[is_gap].tolist(), start[is_gap].tolist()))
        self.count += len(found)
        self.longest = heapq.nlargest(_NAMED, self.longest + found)
