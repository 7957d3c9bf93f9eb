"""F1 over labelled faults and false pages. A fault is found only if a page opens in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array

DAY = 86_400
MARGIN = 5  # rows either side of a labelled run in which a page is still true
REST = 15  # rows under a threshold before the next score over it is a new page


class Faults:
    """One series' labelled runs after its warm-up, which is three days, or 15% of it if that is less."""

    def __init__(self, labels: Array, seconds: Array) -> None:
        self.start = int(min(0.15 * len(labels), np.searchsorted(seconds, 3 * DAY)))
        self.weeks = (seconds[-1] - seconds[self.start]) / (7 * DAY)
        inside = np.convolve(labels, np.ones(2 * MARGIN + 1), "same") > 0
        self.number = np.cumsum(inside & ~np.r_[False, inside[:-1]]) * inside  # 0 outside a fault
        if inside[self.start]:  # a fault under way during the warm-up is neither to be found nor false
            self.start += int(np.argmin(np.r_[inside[self.start :], False]))
        self.count = len(set(self.number[self.start :]) - {0})

    def found_and_false(self, pages: Array) -> tuple[int, int]:
        hit = self.number[pages[(pages >= self.start) & (pages < len(self.number))]]
        return len(set(hit) - {0}), int((hit == 0).sum())


class Pages(NamedTuple):
    f1: float
    recall: float
    false_per_week: float


def judge(faults: Sequence[Faults], pages: Sequence[Array]) -> Pages:
    """`pages` are the rows at which each series paged."""
    found, false = np.sum([each.found_and_false(rows) for each, rows in zip(faults, pages, strict=True)], axis=0)
    total, weeks = sum(each.count for each in faults), sum(each.weeks for each in faults)
    return Pages(2 * found / (found + false + total), found / total, false / weeks)


def at_best_threshold(faults: Sequence[Faults], scores: Sequence[Array]) -> float:
    """F1 at the one threshold that does best over all the series."""
    thresholds = np.unique(np.quantile(np.concatenate(scores), 1 - np.geomspace(2e-5, 0.06, 80)))
    return max(judge(faults, [_pages_at(each, threshold) for each in scores]).f1 for threshold in thresholds)


def _pages_at(scores: Array, threshold: float) -> Array:
    above = np.flatnonzero(scores >= threshold)
    return above[np.diff(above, prepend=-REST - 1) > REST]
