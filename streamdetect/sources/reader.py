"""What the live loop needs from a source.

A shard is the unit of state. There is one, ALL, unless `shard_by` makes one of each Kafka partition number.
"""

import enum
from abc import abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Protocol

from streamdetect.events import Batch
from streamdetect.sources.positions import Position

READ_SECONDS = 1.0
NAP_SECONDS = 0.01  # between looks at a source that cannot be waited on
CHUNK_BYTES = 1 << 20
ALL = "all"
OTHER_SOURCE = "The saved position is from another source, so whatever was unread there is left out."


class Idle(enum.Enum):
    """Why a read brought no events. Only QUIET is evidence that nothing is happening."""

    QUIET = enum.auto()  # The source answered just now, and every shard held has been read to its end.
    WAITING = enum.auto()  # There may be more to read, or another member is reading it.
    UNREACHABLE = enum.auto()
    ENDED = enum.auto()


@dataclass(frozen=True)
class Events:
    shard: str
    batch: Batch


@dataclass(frozen=True)
class Assigned:
    """This member now owns the shard, one of `count` in all. Nothing of it is read until `resume`."""

    shard: str
    count: int = 1


@dataclass(frozen=True)
class Revoked:
    """The shard is moving to another member: save it now. If it is `lost` it has moved already: discard it."""

    shard: str
    lost: bool


@dataclass(frozen=True)
class Gap:
    """Events were removed from the source before they were read. `text` says so to the operator."""

    shard: str
    text: str


Read = Events | Idle | Assigned | Revoked | Gap


class Reader(Protocol):
    """No method raises because the source is away: `read` says so."""

    lag_unit: str = "events"  # or "bytes" or "seconds"

    def read(self) -> Read:
        """Return as soon as there is something to report, or an `Idle` after about READ_SECONDS."""

    def resume(self, shard: str, position: Position | None, history: float | None) -> None:
        """Read an assigned shard from a saved position.

        With none, begin `history` seconds back by the source's own timestamps, or with all it holds if that is None.
        No batch then straddles `end`.
        """

    def position(self, shard: str) -> Position:
        """Valid from `resume` until the `read` after Revoked."""

    def end(self, shard: str) -> Position:
        """Where the source ended when the shard was assigned, or a little later."""

    def has_passed(self, shard: str, position: Position) -> bool:
        """Whether all events up to that position have been returned, or are gone."""

    def commit(self, shard: str, position: Position) -> None:
        """Tell the source of a saved position, for tools that show lag. Reading never resumes from a commit."""
        return

    def has_commits(self, shard: str) -> bool:
        """Whether the source remembers a commit, from this monitor or an earlier one."""
        return False

    def quiet_shards(self) -> list[str]:
        """The shards known to have had nothing to read for the last READ_SECONDS, even while others are busy."""

    def is_partly_away(self) -> bool:
        """Whether some shard cannot be read just now, though others may be."""
        return False

    def lag(self) -> int | None:
        """How much the source holds that `read` has not returned, if it can tell."""
        return None

    def close(self) -> None: ...


class SingleReader(Reader):
    """The base of the readers that have one shard and no consumer group."""

    def __init__(self) -> None:
        self._reports: deque[Read] = deque([Assigned(ALL)])
        self._is_resumed = False
        self._is_quiet = False

    @abstractmethod
    def _start(self, position: Position | None, history: float | None) -> None: ...

    @abstractmethod
    def _next(self) -> Batch | Idle:
        """The next events. The batch may be empty, as when there is only a gap to report."""

    def _report_gap(self, text: str) -> None:
        self._reports.append(Gap(ALL, text))

    def read(self) -> Read:
        found: Batch | Idle = Idle.WAITING
        if self._is_resumed and not self._reports:
            found = self._next()
        self._is_quiet = found is Idle.QUIET
        if not isinstance(found, Idle) and len(found):
            return Events(ALL, found)
        if self._reports:
            return self._reports.popleft()
        return found if isinstance(found, Idle) else Idle.WAITING

    def resume(self, shard: str, position: Position | None, history: float | None) -> None:
        self._start(position, history)
        self._is_resumed = True

    def quiet_shards(self) -> list[str]:
        return [ALL] if self._is_quiet else []
