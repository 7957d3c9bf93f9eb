"""Teaches edited and added watches what the source still holds, while the other watches go on.

Copies of them read the source from its start with a reader of their own, and the watches themselves are paused. As on
a first start, the history pages nobody. What the copies find after the edit is sent once they have caught up, and
the watches then take over their state.
"""

import logging
from collections.abc import Callable

import numpy as np

from streamdetect.errors import StreamdetectError
from streamdetect.events import Batch
from streamdetect.monitor import Change, Monitor
from streamdetect.service.schema import Relearning
from streamdetect.sources import Assigned, Events, Idle, Position, Reader, Revoked, open_source

log = logging.getLogger(__name__)

# The copies have caught up once so many events in a row are later than the monitor. Fewer may have wrong timestamps.
AHEAD_EVENTS = 100
STALLED_SECONDS = 120.0


def plan(monitor: Monitor, unfinished: Relearning | None) -> Relearning | None:
    """The watches to relearn after a restart. Those that need labels cannot be, since labels are not read again."""
    wanted = {*monitor.restarted, *monitor.added, *(unfinished.watches if unfinished else ())}
    names = [
        name
        for name, watch in monitor.watches.items()
        if name in wanted and watch.config.learn
        if not (monitor.labels and (watch.model.examples or watch.config.tallies_read or watch.scores_read))
    ]
    if not names or monitor.config.storage.history == 0 or (reached := _reached(monitor)) is None:
        return None
    return Relearning(names, unfinished.since if unfinished else reached)


class Relearner:
    def __init__(self, monitor: Monitor, shard: str, task: Relearning, clock: Callable[[], float]) -> None:
        self.task = task
        self._monitor, self._shard, self._clock = monitor, shard, clock
        self._copy = monitor.copy_of(task.watches)
        self._reader: Reader | None = None
        self._end: Position | None = None  # of the source, once the shard has been assigned
        self._ahead = monitor.decoder.records([])  # read, and held back because the monitor has not come so far
        self._is_in_history = True
        self._progressed = clock()
        for name in task.watches:
            monitor.watches[name].is_paused = True

    def advance(self, seconds: float, target: Position) -> list[Change] | None:
        """Read for about so long, towards the monitor's own position. Once there, returns the changes to send."""
        deadline = self._clock() + seconds
        try:
            while not self._step(target):
                if self._clock() >= deadline:
                    return None
        except StreamdetectError as error:
            log.warning("cannot read the source again, so the edited watches learn from new events: %s", error)
        self.close()
        self._leave_history()
        if self._monitor.now is not None:
            self._copy.tick(self._monitor.now)
        for name in self.task.watches:
            log.info("the watch %r has relearned from %s events", name, f"{self._copy.events:,}")
        return self._monitor.take_over(self._copy, self.task.watches)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _step(self, target: Position) -> bool:
        """One read. Returns whether the copies have caught up."""
        reader = self._reader = self._reader or self._open()
        if self._end is not None and reader.has_passed(self._shard, target):
            return True
        match read := reader.read():
            case Assigned(self._shard):
                reader.resume(self._shard, None, self._monitor.config.storage.history)
                self._end = reader.end(self._shard)
            case Revoked(self._shard):
                raise StreamdetectError("Kafka took the partitions away")
            case Events(self._shard, batch):
                self._learn(Batch.concat([self._ahead, batch]))
                self._progressed = self._clock()
        if self._monitor.config.time is None and self._end is not None and reader.has_passed(self._shard, self._end):
            # Without event time the two are matched by their counts, and the source may have lost its oldest events.
            self._copy.events = max(self._copy.events, int(self.task.since))
        if self._clock() - self._progressed > STALLED_SECONDS:
            raise StreamdetectError("it gives no events")
        return len(self._ahead) >= AHEAD_EVENTS or (read is Idle.QUIET and self._end is not None)

    def _open(self) -> Reader:
        return open_source(self._monitor.config, self._copy.decoder, in_group=False)

    def _learn(self, batch: Batch) -> None:
        time = self._copy.events + 1 + np.arange(len(batch)) if batch.time is None else batch.time

        def count_up_to(moment: float) -> int:
            return int(np.flatnonzero(time <= moment).max(initial=-1)) + 1

        stop = count_up_to(_reached(self._monitor) or self.task.since)
        edit = min(count_up_to(self.task.since), stop) if self._is_in_history else 0
        self._copy.process(batch.slice(0, edit))
        if edit < stop:
            self._leave_history()
            self._copy.process(batch.slice(edit, stop))
        self._ahead = batch.slice(stop, len(batch))

    def _leave_history(self) -> None:
        if self._is_in_history:
            self._is_in_history = False
            self._copy.hold_reports()
            for name in self.task.watches:
                self._copy.watches[name].forget_history(self._monitor.watches[name])


def _reached(monitor: Monitor) -> float | None:
    """The event time, or without one, the count of events."""
    return monitor.now if monitor.config.time else monitor.events
