"""The mechanism behind the methods that compare each part's share of a window's events with its usual share."""

from abc import abstractmethod
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.compiled import kernel
from streamdetect.detectors.collective.steps import Steps
from streamdetect.detectors.collective.tallies import Pace, table_of
from streamdetect.detectors.contract import Assessment, Detector, Explanation, Guard, Layout, Observations, Parameters

Slots = Annotated[int, msgspec.Meta(ge=1024, le=16_777_216)]
_WEEK = 7 * 86_400.0
_FEWEST_WINDOWS = 50  # in memory
_SHARED_SLOTS = 65_536


class WindowedParameters(Parameters, frozen=True):
    tolerance: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.05


class Moments(NamedTuple):
    """For each event."""

    clock: Array  # in steps
    now: Array  # the time believed
    owner: Array  # keys its entity's cells in tables that all share; a forgotten entity's cells are never met again


class Windowed(Detector):
    """Events always enter the window, even when they are not to be learned.

    With a `step`, earlier steps fade instead of leaving at once, so that a flood needs no more memory than a trickle.
    """

    parameters: ClassVar[type[Parameters]] = WindowedParameters
    saved: ClassVar[tuple[str, ...]] = ("steps", "owners", "owned", "shared")
    separates = True
    backed_by_peers: ClassVar[bool] = False
    finds_drops: ClassVar[bool] = False
    warm_up: ClassVar[int] = 1  # windows

    def __init__(self, layout: Layout, params: WindowedParameters) -> None:
        super().__init__(layout, params)
        if layout.direction == "down" and not self.finds_drops:
            raise ValueError("it finds too many events, never too few; remove `direction`")
        self.steps = Steps(layout)
        steps, memory = self.steps.per_window, max(_WEEK, _FEWEST_WINDOWS * layout.window) / layout.step
        self.pace = Pace(steps, 1 - 1 / steps, memory, float(params.tolerance))
        self.owners = np.zeros(0, np.int64)
        self.owned = 0
        self.shared = table_of(_SHARED_SLOTS)[: _SHARED_SLOTS if layout.per_entity and self.backed_by_peers else 0]

    @abstractmethod
    def judge(self, observations: Observations, moments: Moments, guard: float, shared: Array) -> Assessment: ...

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        clock, now = self.steps.follow(observations.time)
        found = self.judge(observations, Moments(clock, now, self._own(observations)), guard.high, self.shared)
        found.raw_score[clock < self.warm_up * self.pace.steps] = np.nan
        return found

    def adopt(self, shadow: Observations) -> bool:
        """The sample is taken for the step just gone: replaying its times would turn the clock back."""
        self.forget(shadow.entity[:1])
        clock = np.full(shadow.size, self.steps.current - 1.0)
        self.judge(shadow, Moments(clock, shadow.time, self._own(shadow)), np.inf, self.shared[:0])
        return True

    def reserve(self, entities: int, groups: int) -> None:
        self.owners = grown(self.owners, entities)

    def entity_tables(self) -> list[Array]:
        return [self.owners]

    def explanation(self, finding: str, since: float, now: float) -> Explanation:
        """In which every field has an equal part."""
        nothing = np.full(self.layout.numbers, np.nan)
        weight = np.ones(self.layout.numbers + self.layout.categories)
        span = min(max(float(since), float(now) - self.layout.window), float(now)), float(now)
        return Explanation(nothing, nothing, nothing, weight, finding=finding, span=span)

    def _own(self, observations: Observations) -> Array:
        owner = np.empty(observations.size, np.int64)
        self.owned = _own(observations.entity, self.owners, self.owned, owner)
        return owner


def about(expected: float) -> str:
    return "under 1" if expected < 0.5 else f"about {expected:,.0f}"


@kernel
def _own(entity: Array, owners: Array, owned: int, owner: Array) -> int:
    for row in range(len(entity)):
        if not owners[entity[row]]:
            owned += 1
            owners[entity[row]] = owned
        owner[row] = owners[entity[row]]
    return owned
