"""How long a watch waits before it resolves, adopts or forgets. Each default follows the pace of its stream."""

import math

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.config import WatchConfig
from streamdetect.stateful import State, Stateful, stored

_HOUR = 3600.0
_REVIEWS = 12  # in each `adopt_after`
_GAPS = 15  # from which the pace is taken, by majority
# Rings of the latest gaps: between the stream's distinct times, and between an entity's observations.
LATEST_GAPS = record(stream=f"{_GAPS}f8", entity=f"{_GAPS}f8", next_stream="i8", next_entity="i8", watermark="f8")


class Durations(Stateful):
    """The pace is a window's step, or the time from one observation to the next. Beyond an hour, defaults grow with it.

    They change only at reviews, which fall at points that the stream fixes, so that batching cannot alter a result.
    With no `time`, all are in events.
    """

    pace: float = stored("pace")
    planned_for: float | None = stored("adopt_after")
    next_review: float = stored("next_review")
    next_position: float = stored("next_position")  # a review is also due after this many events

    def __init__(self, config: WatchConfig, lateness: float, *, timed: bool) -> None:
        self._config, self._lateness, self._timed = config, lateness, timed
        self.pace, self.planned_for = 0.0, config.adopt_after
        self._follow_pace()
        self.review_now()

    def restore(self, state: State) -> None:
        super().restore(state)
        self._follow_pace()
        if self.planned_for != self._config.adopt_after:
            self.planned_for = self._config.adopt_after
            self.review_now()

    def _follow_pace(self) -> None:
        self._day = max(24 * _HOUR if self._timed else 2000.0, 24 * self.pace)
        self.adopt = self._config.adopt_after or self._day
        self.retire = self.adopt if self.adopt < math.inf else self._day  # a silent entity is expected back so long
        # No more of a pause counts towards `adopt`: trouble on Friday night and on Monday has not lasted a weekend.
        self.longest_gap = max(self.adopt / 8, self.pace)
        self.week = 7 * 24 * max(_HOUR, self.pace)  # an adoption can be undone, and a recurring value is waited for
        self.longest_resolve = 6 * max(_HOUR, self.pace)

    def resolve(self, gap: Array) -> Array:
        """Long enough, by default, for the next observations of entities whose last came after these gaps."""
        step = self._config.step or 0.0
        if self._config.resolve_after is not None:
            return np.full(len(gap), max(self._config.resolve_after, step + self._lateness))
        least = max(900.0 if self._timed else 100.0, 2 * self.pace + self._lateness)
        return np.maximum(np.minimum(gap * (0 if step else 6), self.longest_resolve), least)

    def review_now(self) -> None:
        self.next_review, self.next_position = -math.inf, math.inf

    def measure(self, gaps: Array, position: int, entities: int) -> None:
        """Entities' own gaps count only if they are regular, like those of nightly jobs and unlike those of cards."""
        self.pace = self._config.step or 0.0
        if not self.pace:
            stream, own = (float(np.sort(gaps[name][0])[_GAPS // 2]) for name in ("stream", "entity"))
            is_regular = 2 * np.count_nonzero(np.abs(gaps["entity"] - own) <= own / 10) > _GAPS
            self.pace = max(stream, own if is_regular else 0.0)
            # A slow stream's reviews are weeks apart, which is too long to wait if it has just become fast.
            self.next_position = position + 2 * _GAPS * entities if self.pace > _HOUR else math.inf
        self._follow_pace()

    def plan_review(self, now: float, earliest_change: float) -> None:
        """For when the oldest change under way could be due, and within a day to measure the pace again."""
        period = min(self.adopt, self._day) / _REVIEWS
        due = min(earliest_change + self.adopt, now + self._day)
        self.next_review = max(math.floor(now / period) + 1, math.ceil(due / period)) * period
