"""The watermark: how far event time has come, estimated so that a producer with a wrong clock cannot move it."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, filled, record
from streamdetect.compiled import kernel
from streamdetect.events import Batch
from streamdetect.stateful import Stateful, stored

UNSET = -1e12  # the watermark before any event
_RECENT = 8  # the watermark leaps to the earliest of this many events
_QUORUM = (16, 4096)  # the bounds on how many events in a row must lie ahead before it does
_QUORUM_SECONDS = 600.0  # a run that covers this much of its own time needs only the lower bound
_TRAILING = 64  # events in a row behind the watermark that make the clock wary
_FAR = 3600.0
_RESET_AFTER = 1000  # events in a row that show a leap to have been wrong
# `reached` is how far events, without ticks, have brought the watermark, and `pace` is an EWMA of its gain per event.
# `ahead` counts the current run of events that lie ahead, which agree on the span from `run_start` to `run_end`.
# The latest long span that the watermark crossed without events is from `skipped_from` to `skipped_to`, and
# `behind` counts the current run of events in it. `trailing` counts the run that is over a stride behind `reached`.
_PROGRESS = record(
    watermark="f8", reached="f8", pace="f8", events="i8", ahead="i8", run_start="f8", run_end="f8",
    skipped_from="f8", skipped_to="f8", behind="i8", trailing="i8", is_wary="?",
)  # fmt: skip


class Timeline(NamedTuple):
    """The clock at each step. A step is an event or a tick."""

    time: Array  # the event's own time; NaN for a tick or a rejected event
    watermark: Array  # never falls within one timeline
    resumed: Array  # NaN, or when an unusually long span without events ended: infinity for a tick within one
    position: int  # events before the first step
    duplicate: Array | None = None  # with `dedupe`, the events that no watch takes

    def between(self, start: int, stop: int) -> "Timeline":
        steps = slice(start, stop)
        duplicate = None if self.duplicate is None else self.duplicate[steps]
        return Timeline(self.time[steps], self.watermark[steps], self.resumed[steps], self.position + start, duplicate)

    @staticmethod
    def idle(watermark: float, position: int, *, quiet: bool = False) -> "Timeline":
        """One step without an event."""
        return Timeline(np.array([np.nan]), np.array([watermark]), np.array([np.inf if quiet else np.nan]), position)


class Clock(Stateful):
    """One event can move the watermark by a stride: `tolerance`, or eight times the pace if that is more.

    A longer leap needs a quorum: as many events in a row as the stream usually has in a stride. While other producers
    keep sending, one whose clock is fast seldom has that many in a row. If it does, the others trail the
    watermark afterwards, and the clock is then wary: every later leap needs the largest quorum.
    """

    progress: Array = stored("progress")
    recent_times: Array = stored("recent_times")  # a ring

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self.progress = np.array([(UNSET, UNSET, 0.0, 0, 0, math.inf, UNSET, UNSET, UNSET, 0, 0, False)], _PROGRESS)
        self.recent_times = np.full(_RECENT, UNSET)

    @property
    def watermark(self) -> float:
        return float(self.progress["watermark"].item())

    @property
    def reached(self) -> float:
        """The watermark without what ticks have added since the latest events."""
        return float(self.progress["reached"][0])

    @property
    def needs_reset(self) -> bool:
        """The stream goes on in a span that the watermark skipped. A replay cannot, since that span had no events."""
        return bool(self.progress["behind"].item() >= _RESET_AFTER)

    def follow(self, batch: Batch, position: int) -> Timeline:
        if batch.time is not None:
            return self.advance(batch.time, position)
        # Without a time, each event is one second after the last.
        count = np.arange(position, position + len(batch), dtype=np.float64)
        return Timeline(count, count, filled(len(batch), np.nan), position)

    def advance(self, time: Array, position: int) -> Timeline:
        """The timeline ends early at an event after which the clock `needs_reset`."""
        watermark, resumed = np.empty(len(time)), np.empty(len(time))
        steps = _advance(time, self.tolerance, self.progress, self.recent_times, watermark, resumed)
        timeline = Timeline(time, watermark, resumed, position)
        return timeline if steps == len(time) else timeline.between(0, steps)

    def tick(self, time: float, position: int) -> Timeline:
        quiet = _tick(float(time), self.tolerance, self.progress)
        return Timeline.idle(self.watermark, position, quiet=quiet)

    def reset(self) -> float:
        """Drop the watermark, so that the next events set it again. Returns the time that the stream is really at."""
        self.progress[["watermark", "reached", "behind"]] = UNSET, UNSET, 0
        return float(self.recent_times.max())


@kernel
def _stride(clock: Any, tolerance: float) -> float:
    return max(tolerance, 8 * clock.pace)


@kernel
def _note_skipped(clock: Any, until: float) -> None:
    """Leaps in quick succession count as one, since the first may have been the wrong one."""
    if until > clock.reached + _FAR:
        if abs(clock.reached - clock.skipped_to) > _FAR:
            clock.skipped_from = clock.reached
        clock.skipped_to = until


@kernel
def _tick(time: float, tolerance: float, progress: Array) -> bool:
    """Returns whether the stream has been quiet for unusually long."""
    clock = progress[0]
    if clock.watermark > UNSET and time > clock.watermark:
        clock.watermark = time
        _note_skipped(clock, time)
    return clock.watermark > clock.reached + _stride(clock, tolerance)


@kernel
def _advance(time: Array, tolerance: float, progress: Array, recent: Array, watermark: Array, resumed: Array) -> int:
    clock = progress[0]
    for step in range(len(time)):
        resumed[step] = math.nan
        if not math.isnan(time[step]):
            stride, believed = _stride(clock, tolerance), time[step]
            recent[clock.events % _RECENT] = time[step]
            clock.events += 1
            if time[step] <= clock.watermark + stride:
                clock.ahead, clock.run_start = 0, math.inf
            else:
                believed = _agreed(clock, time[step], stride, recent)
            gain = max(believed - clock.reached, 0.0)
            if gain > stride:
                resumed[step], clock.run_start = min(believed, clock.run_start), math.inf
                _note_skipped(clock, resumed[step])
            if clock.ahead and time[step] <= believed + stride:
                believed = time[step]
            clock.reached, clock.watermark = max(clock.reached, believed), max(clock.watermark, believed)
            if believed > UNSET:
                clock.pace += (min(gain, 4 * stride) - clock.pace) / 16
                in_skipped = clock.skipped_from < time[step] < clock.skipped_to - max(_FAR, stride)
                clock.behind = clock.behind + 1 if in_skipped else 0
                clock.trailing = clock.trailing + 1 if time[step] < clock.reached - stride else 0
                clock.is_wary |= clock.trailing >= _TRAILING
        watermark[step] = clock.watermark
        if clock.behind >= _RESET_AFTER:
            return step + 1
    return len(time)


@kernel
def _agreed(clock: Any, time: float, stride: float, recent: Array) -> float:
    """Count an event that lies ahead. Returns the time that its run has shown to be right, or UNSET."""
    clock.ahead, clock.run_start = clock.ahead + 1, min(clock.run_start, time)
    before, clock.run_end = clock.run_end, time
    for other in recent:
        clock.run_end = min(clock.run_end, other)
    is_long = clock.ahead >= _QUORUM[1] or (clock.ahead * clock.pace >= stride and not clock.is_wary)
    if clock.ahead >= _QUORUM[0] and not is_long and clock.run_end > before + stride:
        clock.ahead = _QUORUM[1]  # the run has leapt again, so this stream comes in bursts
        return float(before)
    is_first = clock.watermark == UNSET and clock.run_end > UNSET
    if is_first:
        clock.pace = _shortest_gap(recent, clock.events)
    if is_first or (clock.ahead >= _QUORUM[0] and (is_long or clock.run_end > clock.run_start + _QUORUM_SECONDS)):
        clock.ahead = _QUORUM[1]  # for as long as the run lasts
        return float(clock.run_end)
    return UNSET


@kernel
def _shortest_gap(recent: Array, events: int) -> float:
    """Between two events in a row. As a first pace it suits a regular series, and no wrong timestamp can raise it."""
    gap = math.inf
    for event in range(events + 1, events + _RECENT):
        gap = min(gap, recent[event % _RECENT] - recent[(event - 1) % _RECENT])
    return max(gap, 0.0)
