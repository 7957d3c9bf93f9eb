"""Reads `labels.source`. Each shard reads all of it, at its own position, so labels need not be partitioned."""

import queue
import threading
from collections.abc import Callable
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from streamdetect.config import Config
from streamdetect.errors import StreamdetectError
from streamdetect.events import Batch
from streamdetect.monitor import LabelBatch, LabelReader, Monitor
from streamdetect.monitor.labels.join import MOST_SCHEDULED
from streamdetect.service.alerts import Alerts
from streamdetect.sources import ALL, Assigned, Events, Gap, Idle, Position, Reader, Revoked, open_source

HEAD_START_SECONDS = 30.0  # the longest that events wait for a backlog of labels to be read
AWAY_SECONDS = 30.0  # without an answer from the source, before an alert
RETRY_SECONDS = 2.0
_REST_SECONDS = 0.05
_UNREADABLE_TO_ALERT = 20  # in a row


class LabelFeed:
    """Reads on a thread of its own, since a read blocks, and events must not wait for labels."""

    def __init__(self, config: Config, shard: str, position: Position | None, clock: Callable[[], float]) -> None:
        assert config.labels
        self.position = position  # of the labels that the monitor has been given
        self._name, self._labels, self._clock = config.name, LabelReader(config), clock
        self._config = replace(config, source=config.labels.source, shard_by=None)
        self._queue: queue.SimpleQueue[tuple[LabelBatch, Position] | Gap] = queue.SimpleQueue()
        self._read_to, self._read, self._given = position, 0, 0
        self._started = self._answered = clock()
        self._failure = ""
        self._unreadable = 0
        self._has_backlog = True
        self._closing = threading.Event()
        threading.Thread(target=self._run, name=f"labels-{shard}").start()

    def is_ready(self) -> bool:
        """Whether events may be read. A backlog that was read ahead of its labels would all count as normal."""
        return not self._has_backlog or self._is_full() or self._clock() - self._started > HEAD_START_SECONDS

    def give(self, monitor: Monitor, alerts: Alerts) -> None:
        for _ in range(self._queue.qsize()):
            if monitor.scheduled_labels >= MOST_SCHEDULED:
                break
            if isinstance(item := self._queue.get(), Gap):
                alerts.open("retention_gap", f"{self._name} has missed labels: {item.text}")
                continue
            labels, self.position = item
            monitor.take_labels(labels)
            self._given += len(labels.ids)
        if trouble := self._trouble():
            effect = "until it does, events whose wait ends count as normal"
            alerts.open("unread_labels", f"{self._name} is not getting its labels ({trouble}); {effect}")
        elif not self._has_backlog:
            alerts.resolve("unread_labels")

    def close(self) -> None:
        self._closing.set()

    def _trouble(self) -> str:
        if self._unreadable >= _UNREADABLE_TO_ALERT:
            return f"the latest cannot be read; each needs {self._labels.needs}"
        return self._failure or ("`labels.source` is away" if self._clock() - self._answered > AWAY_SECONDS else "")

    def _is_full(self) -> bool:
        return self._read - self._given >= MOST_SCHEDULED

    def _is_wanted(self) -> bool:
        return not self._closing.is_set() and threading.main_thread().is_alive()

    def _run(self) -> None:
        """A failure raises an alert instead of stopping the monitor, since the watches can still page."""
        while self._is_wanted():
            try:
                with closing(open_source(self._config, self._labels.decoder, in_group=False)) as reader:
                    self._follow(reader)
            except StreamdetectError as error:
                self._failure, self._has_backlog = str(error).replace("`source`", "`labels.source`").rstrip("."), False
                self._closing.wait(RETRY_SECONDS)

    def _follow(self, reader: Reader) -> None:
        end = None
        while self._is_wanted():
            read = Idle.WAITING if self._is_full() else reader.read()
            match read:
                case Assigned():
                    reader.resume(ALL, self._read_to, None)
                    end = reader.end(ALL)
                case Events(_, batch):
                    self._keep(batch, reader.position(ALL))
                case Gap():
                    self._queue.put(read)
                case Idle.WAITING | Idle.ENDED:
                    self._closing.wait(_REST_SECONDS)
                case Idle():
                    self._has_backlog = False
                case Revoked():  # its topic was recreated, and it will be assigned again
                    end = None
            if isinstance(read, Events) or read is Idle.QUIET:
                self._failure = ""
            if read is not Idle.UNREACHABLE:
                self._answered = self._clock()
            if self._has_backlog and end is not None and reader.has_passed(ALL, end):
                self._has_backlog = False

    def _keep(self, batch: Batch, position: Position) -> None:
        labels = self._labels.read(batch, is_first=self._read_to is None)
        readable = np.flatnonzero(labels.readable)
        self._unreadable = len(batch) - 1 - int(readable[-1]) if len(readable) else self._unreadable + len(batch)
        self._read_to, self._read = position, self._read + len(batch)
        self._queue.put((labels, position))
