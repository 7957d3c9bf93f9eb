"""The watermark: how far event time has come, estimated so that one wrong timestamp cannot move it."""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.events import Batch
from streamdetect.stateful import Stateful, stored

UNSET = -1e12  # the watermark before any event
_QUORUM = 8  # events in a row that must all lie far ahead before the watermark jumps
_FAR_BEHIND = 3600.0
_RESET_AFTER = 1000  # events in a row, all far behind the watermark, that show a jump to have been wrong
# `pace` is an EWMA of the seconds between events, and `behind` counts the current run of events that are far behind.
_PROGRESS = record(watermark="f8", previous="f8", pace="f8", events="i8", behind="i8")


class Timeline(NamedTuple):
    """The clock at each step. A step is an event or a tick."""

    time: Array  # the event's own time; NaN for a tick or a rejected event
    watermark: Array  # never falls within one timeline
    jumped: Array  # the watermark crossed an unusually long span without events
    position: int  # events before the first step

    def between(self, start: int, stop: int) -> "Timeline":
        steps = slice(start, stop)
        return Timeline(self.time[steps], self.watermark[steps], self.jumped[steps], self.position + start)

    @staticmethod
    def idle(watermark: float, position: int) -> "Timeline":
        """One step without an event."""
        return Timeline(np.array([np.nan]), np.array([watermark]), np.array([False]), position)


class Clock(Stateful):
    progress: Array = stored("progress")
    recent_times: Array = stored("recent_times")  # a ring, from which the quorum is taken

    def __init__(self, tolerance: float) -> None:
        """An advance of up to `tolerance` seconds needs no quorum, since it can make no other event late."""
        self.tolerance = tolerance
        self.progress = np.array([(UNSET, UNSET, 0.0, 0, 0)], _PROGRESS)
        self.recent_times = np.full(_QUORUM, UNSET)

    @property
    def watermark(self) -> float:
        return float(self.progress["watermark"][0])

    @property
    def needs_reset(self) -> bool:
        """The stream has gone on far behind the watermark, which must therefore be wrong."""
        return bool(self.progress["behind"][0] >= _RESET_AFTER)

    def follow(self, batch: Batch, position: int) -> Timeline:
        if batch.time is not None:
            return self.advance(batch.time, position)
        # Without a time, each event is one second after the last.
        count = np.arange(position, position + len(batch), dtype=np.float64)
        return Timeline(count, count, np.zeros(len(batch), np.bool_), position)

    def advance(self, time: Array, position: int) -> Timeline:
        """The timeline ends early at an event after which the clock `needs_reset`."""
        watermark, jumped = np.empty(len(time)), np.empty(len(time), np.bool_)
        steps = _advance(time, self.tolerance, self.progress, self.recent_times, watermark, jumped)
        return Timeline(time[:steps], watermark[:steps], jumped[:steps], position)

    def tick(self, time: float, position: int) -> Timeline:
        if self.watermark > UNSET:
            self.progress["watermark"] = max(self.watermark, time)
        return Timeline.idle(self.watermark, position)

    def reset(self) -> float:
        """Drop the watermark, so that the next events set it again. Returns the time that the stream is really at."""
        self.progress["watermark"], self.progress["behind"] = UNSET, 0
        return float(self.recent_times.max())


@kernel
def _advance(time: Array, tolerance: float, progress: Array, recent: Array, watermark: Array, jumped: Array) -> int:
    clock = progress[0]
    for step in range(len(time)):
        jumped[step] = False
        if not math.isnan(time[step]):
            stride = max(tolerance, 8 * clock.pace)  # the longest advance that one event can make alone
            recent[clock.events % _QUORUM] = time[step]
            clock.events += 1
            if time[step] > clock.watermark + stride:
                agreed = time[step]
                for other in recent:
                    agreed = min(agreed, other)
                jumped[step] = agreed > clock.watermark + stride
                clock.watermark = max(clock.watermark, agreed)
            if time[step] <= clock.watermark + stride:
                clock.watermark = max(clock.watermark, time[step])
            clock.pace += (min(max(time[step] - clock.previous, 0.0), 4 * stride) - clock.pace) / 16
            clock.previous = time[step]
            clock.behind = clock.behind + 1 if time[step] < clock.watermark - max(_FAR_BEHIND, stride) else 0
        watermark[step] = clock.watermark
        if clock.behind >= _RESET_AFTER:
            return step + 1
    return len(time)
