"""When one shard is saved, and what happens while it cannot be."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import NamedTuple

import msgspec

from streamdetect.service.schema import CheckpointHeader, JournalEntry
from streamdetect.sources import Position
from streamdetect.state import Checkpoints, UnavailableError
from streamdetect.stateful import State

log = logging.getLogger(__name__)

# By default saving takes a fiftieth of the time, within these bounds.
SHORTEST_SECONDS, LONGEST_SECONDS, REST_PER_SECOND = 10.0, 300.0, 50


class SaveStats(msgspec.Struct):
    """For the metrics. All but the counts describe the last checkpoint written."""

    written: int = 0
    failed: int = 0
    saved_at: float | None = None
    size: int | None = None
    pause: float | None = None
    duration: float | None = None


class _Written(NamedTuple):
    header: CheckpointHeader
    size: int
    pause: float
    duration: float


class Saver:
    def __init__(
        self,
        checkpoints: Checkpoints,
        kept_at: float,
        every: float | None,
        executor: Executor,
        clock: Callable[[], float],
    ) -> None:
        self.kept_at = kept_at  # the wall clock at the latest checkpoint or entry that a later owner will find
        self.saves = SaveStats()
        self.failures = 0  # in a row
        self.error = ""
        self._checkpoints = checkpoints
        self._every = every
        self._executor = executor
        self._clock = clock
        self.due = clock()
        self.retry_seconds = min(every or SHORTEST_SECONDS, SHORTEST_SECONDS)
        self._writing: Future[_Written] | None = None
        # None while the journal works. After a failure, entries wait here until a checkpoint succeeds, so that pages
        # do not wait for time-outs.
        self._unrecorded: list[JournalEntry] | None = None

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    def hurry(self) -> None:
        """Make the next checkpoint due now."""
        self.due = self._clock()

    def record(self, *entries: JournalEntry) -> None:
        if self._unrecorded is not None:
            self._unrecorded += entries
            return
        try:
            self._append(list(entries))
        except UnavailableError as error:
            self._report(error)
            self._unrecorded = list(entries)
            self.hurry()

    def record_or_refuse(self, entry: JournalEntry) -> None:
        """For what must not take effect unless it is durable. Raises UnavailableError."""
        if self._unrecorded is not None:
            raise UnavailableError(self.error)
        self._append([entry])
        self.hurry()  # a pipe cannot be replayed up to this entry, so only a checkpoint keeps its effect

    def begin(self, header: CheckpointHeader, learned: State, started: float) -> None:
        """Start writing a checkpoint."""
        # 1. The shard has copied its state. Scoring has been paused for that since `started`.
        pause = self._clock() - started

        # 2. The copy holds all that was recorded so far. Later entries go to a new journal.
        number = self._checkpoints.begin()
        if self._unrecorded:
            self._unrecorded.clear()

        # 3. On another thread: pack, write if this is still the owner, and only then remove older checkpoints.
        def write() -> _Written:
            size = self._checkpoints.write(number, header, learned)
            return _Written(header, size, pause, self._clock() - started)

        # 4. `collect` hands back the position, which the source may then be told.
        self._writing = self._executor.submit(write)

    def collect(self, wait: bool = False) -> Position | None:
        """The position of a checkpoint that has just been written."""
        if self._writing is None or not (wait or self._writing.done()):
            return None
        writing, self._writing = self._writing, None
        try:
            header, size, pause, duration = writing.result()
        except UnavailableError as error:
            self._report(error)
            self.failures += 1
            self.saves.failed += 1
            self.due = self._clock() + self.retry_seconds
            return None
        if self.error:
            log.info("saving to %s again", self._checkpoints.place)
        self.failures, self.error = 0, ""
        self.saves = SaveStats(self.saves.written + 1, self.saves.failed, header.saved_at, size, pause, duration)
        self.kept_at = max(self.kept_at, header.saved_at)
        rest = min(max(REST_PER_SECOND * duration, SHORTEST_SECONDS), LONGEST_SECONDS)
        self.due = self._clock() + (self._every or rest)
        unrecorded, self._unrecorded = self._unrecorded, None
        if unrecorded:
            self.record(*unrecorded)
        return header.position

    def _append(self, entries: list[JournalEntry]) -> None:
        self._checkpoints.record(entries)
        self.kept_at = max(self.kept_at, *(entry.saved_at for entry in entries))

    def _report(self, error: UnavailableError) -> None:
        if not self.error:
            log.warning("%s; scoring and paging go on, and saving will be tried again", error)
        self.error = str(error)
