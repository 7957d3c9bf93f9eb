"""What the methods that compare each part's share of a window's events with its usual share have in common."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.shared.tallies import Decay, table_of
from streamdetect.stateful import Stateful, own_arrays, stored

_QUORUM = 5  # a jump in time is accepted once the median of this many events has made it
_LONGEST_PAUSE = 8  # windows; a longer one makes a method forget no more than this would
_POSITION = record(now="f8", step="i8", events="i8", is_wary="?")

Slots = Annotated[int, msgspec.Meta(ge=1024, le=16_777_216)]
_WEEK = 7 * 86_400.0
_FEWEST_WINDOWS = 50  # in memory
_SHARED_SLOTS = 65_536


class StepClock(Stateful):
    """Event time, counted in steps from 0. The step never falls, and one wrong timestamp does not move it.

    After a pause it follows the events sooner than the monitor's watermark does, or they would enter the window before
    the pause. If the stream then goes on at the watermark, that was a fast clock and no pause. The step clock returns
    to the watermark and sets `is_wary`, after which it never passes the watermark again.
    """

    position: Array = stored("position")
    latest: Array = stored("latest")  # the times of the latest events

    def __init__(self, layout: Layout) -> None:
        self.step, self.per_window = layout.step, round(layout.window / layout.step)
        self.position = np.zeros(1, _POSITION)
        self.latest = np.full(_QUORUM, -np.inf)
        self._watermarks = np.zeros(0)

    @property
    def current(self) -> int:
        return int(self.position["step"][0])

    def expect(self, watermarks: Array) -> None:
        """The monitor's watermark at each of the next events, or infinity where it has none."""
        self._watermarks = watermarks

    def follow(self, time: Array) -> tuple[Array, Array]:
        """At each event: the step, with the part of it that has passed as a fraction, and the time reached."""
        clock, now, watermark = np.empty(len(time)), np.empty(len(time)), np.full(len(time), np.inf)
        expected, self._watermarks = np.split(self._watermarks, [len(time)])
        watermark[: len(expected)] = expected
        _advance(time, watermark, self.step, self.per_window, self.position, self.latest, clock, now)
        return clock, now


@kernel
def _median(times: Array) -> float:
    median = -math.inf
    for time in times:
        agreeing = 0
        for other in times:
            agreeing += other >= time
        if 2 * agreeing > len(times):
            median = max(median, time)
    return median


@kernel
def _advance(
    time: Array, watermark: Array, step: float, per_window: int, positions: Array, latest: Array, clock: Array,
    now: Array,
) -> None:  # fmt: skip
    position = positions[0]
    for row in range(len(time)):
        latest[position.events % _QUORUM] = time[row]
        position.events += 1
        if position.events <= _QUORUM:
            position.now = _median(latest[: position.events])
        elif time[row] <= watermark[row] < position.now:
            position.now, position.is_wary = watermark[row], True
        elif time[row] > position.now:
            accepted = time[row] if time[row] <= position.now + step else _median(latest)
            accepted = max(position.now, min(accepted, watermark[row]) if position.is_wary else accepted)
            passed = math.floor(accepted / step) - math.floor(position.now / step)
            position.step, position.now = position.step + min(passed, _LONGEST_PAUSE * per_window), accepted
        fraction = min(position.now / step - math.floor(position.now / step), 0.999999)
        clock[row], now[row] = position.step + fraction, position.now


class WindowedParameters(Parameters, frozen=True):
    tolerance: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.05


class Timing(NamedTuple):
    """For each event: when it happened, and whose it is."""

    clock: Array  # in steps
    now: Array  # the time reached
    owner: Array  # a serial number for its entity's keys in the hash tables; a forgotten entity gets a new one


class WindowedDetector(Detector):
    """Events always enter the window, even when they are not to be learned.

    With a `step`, earlier steps fade instead of leaving at once, so that a flood needs no more memory than a trickle.
    """

    parameters: ClassVar[type[Parameters]] = WindowedParameters
    separates = True
    backed_by_peers: ClassVar[bool] = False
    finds_drops: ClassVar[bool] = False
    unscored_windows: ClassVar[int] = 1  # at the start

    step_clock: StepClock = stored("clock")
    owners: Array = stored("owners", rows=ENTITIES)
    owners_numbered: int = stored("owners_numbered")
    shared: Array = stored("shared")  # the counters of everyone and of the peer groups

    def __init__(self, layout: Layout, params: WindowedParameters) -> None:
        super().__init__(layout, params)
        if layout.direction == "down" and not self.finds_drops:
            raise ValueError("it finds too many events, never too few; remove `direction`")
        self.step_clock = StepClock(layout)
        steps, memory = self.step_clock.per_window, max(_WEEK, _FEWEST_WINDOWS * layout.window) / layout.step
        self.decay = Decay(steps, 1 - 1 / steps, memory, float(params.tolerance))
        self.owners = np.zeros(0, np.int64)
        self.owners_numbered = 0
        self.shared = table_of(_SHARED_SLOTS)[: _SHARED_SLOTS if layout.per_entity and self.backed_by_peers else 0]

    @abstractmethod
    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment: ...

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        clock, now = self.step_clock.follow(observations.time)
        timing = Timing(clock, now, self._number_owners(observations))
        found = self.assess_window(observations, timing, guard.high, self.shared)
        found.raw_score[clock < self.unscored_windows * self.decay.steps] = np.nan
        return found

    def begin_query(self, blank: int | None, action: int) -> None:
        own_arrays(self)

    def adopt(self, sample: Observations) -> bool:
        """Learn the sample as if it were the previous step, since replaying its times would turn the clock back."""
        self.forget(np.unique(sample.entity))
        clock = np.full(sample.size, self.step_clock.current - 1.0)
        self.assess_window(sample, Timing(clock, sample.time, self._number_owners(sample)), np.inf, self.shared[:0])
        return True

    def explanation(self, finding: str, since: float, now: float) -> Explanation:
        """An explanation that weighs all fields alike, and spans at most a window."""
        weight = np.ones(self.layout.numbers + self.layout.categories)
        span = min(max(float(since), float(now) - self.layout.window), float(now)), float(now)
        return Explanation.without_ranges(self.layout.numbers, weight, finding=finding, span=span)

    def _number_owners(self, observations: Observations) -> Array:
        owner = np.empty(observations.size, np.int64)
        self.owners_numbered = _number_owners(observations.entity, self.owners, self.owners_numbered, owner)
        return owner


def about(expected: float) -> str:
    return "under 1" if expected < 0.5 else f"about {expected:,.0f}"


@kernel
def _number_owners(entity: Array, owners: Array, owners_numbered: int, owner: Array) -> int:
    for row in range(len(entity)):
        if not owners[entity[row]]:
            owners_numbered += 1
            owners[entity[row]] = owners_numbered
        owner[row] = owners[entity[row]]
    return owners_numbered
