"""What a watch scores: each event, or each window. Either way, observations for its detector."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.config import WatchConfig
from streamdetect.detectors.contract import LEARN, PEEK, Observations
from streamdetect.events import Batch
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.features.windows import CLOSED, GLIMPSE, Windows
from streamdetect.stateful import State, Stateful

_LONGEST_NAME = 256


@dataclass
class Placed:
    """A run of steps whose events have been given rows. No entity is evicted within one."""

    batch: Batch
    timeline: Timeline
    keys: Array  # of every row of the entity table
    entity: Array  # -1 where the watch does not take the event
    new: Array
    peers: Array
    values: Array
    codes: Array
    late: Array  # filled in by windows
    last: bool = False


class Subjects(NamedTuple):
    observations: Observations
    step: Array
    now: Array  # the clock at each; for a closed window, when it was due to close
    of_event: Array | None  # which rows give their step's event its score; None for all
    may_fire: Array | None
    events: Array | None  # in each window

    def between(self, start: int, stop: int) -> "Subjects":
        rows = slice(start, stop)
        optional = (None if column is None else column[rows] for column in self[3:])
        return Subjects(self.observations.take(rows), self.step[rows], self.now[rows], *optional)


def entity_name(by: list[str], batch: Batch, step: int) -> list[str]:
    return [_shortened(batch.column(field).text(step)) for field in by]


class EachEvent(Stateful):
    bytes_per_entity = 0
    growing: tuple[int, ...] = ()
    delay = 0.0  # from an observation's time to the clock's, when it is made

    def __init__(self, config: WatchConfig) -> None:
        self.by = config.by

    def reserve(self, entities: int) -> None: ...
    def forget(self, entities: Array) -> None: ...
    def clear(self) -> None: ...

    def name(self, placed: Placed, entity: int, step: int) -> list[str]:
        return entity_name(self.by, placed.batch, step)

    def remembered(self, entity: int) -> dict[str, str]:
        return {}

    def observe(self, placed: Placed) -> Iterator[Subjects]:
        taken = placed.entity >= 0
        steps = np.flatnonzero(taken)
        if size := len(steps):
            rows = slice(None) if size == len(taken) else steps
            observations = Observations(
                placed.values[rows],
                placed.codes[rows],
                placed.timeline.time[rows],
                placed.entity[rows],
                placed.peers[rows],
                np.full(size, LEARN, np.uint8),
                np.zeros(size, np.bool_),
            )
            yield Subjects(observations, steps, placed.timeline.now[rows], None, None, None)


class EachWindow(EachEvent):
    """A window can close long after its events have gone, so each entity's name and peers are kept."""

    saved = ("windows", "peers")

    def __init__(self, config: WatchConfig, lateness: float) -> None:
        super().__init__(config)
        assert config.window
        assert config.step
        kinds = [str(measure.aggregate) for measure in config.fields]
        self.windows = Windows(kinds, config.window, config.step, lateness, per_entity=bool(config.by))
        self.growing, self.delay, self.min_count = self.windows.growing, lateness, config.min_count
        self.peers = np.zeros((0, len(config.peers)), np.int32)
        self._named = config.by + config.peers
        self.names: list[list[str]] = [[] for _ in self._named]  # a list for each field
        self.bytes_per_entity = self.windows.bytes_per_entity + 4 * len(config.peers) + 72 * len(self._named)

    def state(self) -> State:
        return super().state() | {"names": [names.copy() for names in self.names]}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.names = [names.copy() for names in state["names"]]

    def reserve(self, entities: int) -> None:
        self.windows.reserve(entities)
        self.peers = grown(self.peers, entities)
        for names in self.names:
            names.extend([""] * (entities - len(names)))

    def forget(self, entities: Array) -> None:
        self.windows.forget(entities)

    def clear(self) -> None:
        self.windows.clear()

    def name(self, placed: Placed, entity: int, step: int) -> list[str]:
        return [names[entity] for names in self.names[: len(self.by)]]

    def remembered(self, entity: int) -> dict[str, str]:
        return {field: names[entity] for field, names in zip(self._named, self.names, strict=True)}

    def observe(self, placed: Placed) -> Iterator[Subjects]:
        if placed.new.any():
            self._remember(placed)
        timeline = placed.timeline
        for values, rows in self.windows.observe(timeline, placed.entity, placed.values, placed.late, last=placed.last):
            step, entity, kind, events = (rows[name].copy() for name in ("step", "entity", "kind", "events"))
            is_open = kind < CLOSED
            observations = Observations(
                values,
                np.zeros((len(rows), 0), np.uint64),
                np.where(is_open, timeline.time[step], (rows["window"] + 1) * self.windows.step),
                entity,
                self.peers.take(entity, axis=0),
                np.where(is_open, np.uint8(PEEK), np.uint8(LEARN)),
                kind != CLOSED,
            )
            may_fire = kind != GLIMPSE
            if self.min_count > 1:
                may_fire &= events >= self.min_count
            now = timeline.now[step]
            now = np.where(is_open, now, np.minimum(observations.time + self.delay, now))
            yield Subjects(observations, step, now, is_open, may_fire, events)

    def _remember(self, placed: Placed) -> None:
        steps = np.flatnonzero(placed.new)
        entities = placed.entity[steps]
        self.peers[entities] = placed.peers[steps]
        for field, names in zip(self._named, self.names, strict=True):
            for entity, text in zip(entities.tolist(), placed.batch.column(field).take(steps).texts, strict=True):
                names[entity] = _shortened(text)


def _shortened(text: str | None) -> str:
    return (text or "")[:_LONGEST_NAME]
