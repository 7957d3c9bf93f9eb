"""One shard's undelivered changes, kept so that neither a crash nor the replay after it loses or repeats a page."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from streamdetect.destinations.entries import Entry, Mark, hand_over, restore
from streamdetect.destinations.queue import Courier, Queue
from streamdetect.destinations.route import heirs
from streamdetect.errors import FencedError
from streamdetect.monitor import Change, Incident

log = logging.getLogger(__name__)

# A member that was frozen may have a successor. It sends nothing until an entry has shown that it is not fenced.
TRUST_SECONDS = 30.0
CONFIRM_SECONDS = 5.0
MOST_STRAY_MARKS = 20_000


class Mailbox:
    """For the loop's thread only. Whatever records passes on `record`'s FencedError, and closes."""

    def __init__(
        self,
        shard: str,
        saved: bytes | None,
        journal: Iterable[bytes],
        record: Callable[[bytes], None],
        couriers: Sequence[Courier],
        lock: threading.Condition,
        clock: Callable[[], float],
    ) -> None:
        self.is_closed = False
        self._record, self._lock, self._clock = record, lock, clock
        self._number, self._marks, before = restore(saved, journal)
        self._new_marks: dict[str, Mark | None] = {}
        self._is_replaying = True
        accounts = hand_over(before, [courier.route.identity for courier in couriers])
        self.queues = [Queue(courier, accounts[courier.route.identity]) for courier in couriers]
        self._confirm()
        for old, owed in before.items():
            if owed and not heirs(old, before, accounts):
                log.warning(
                    "shard %s: a %s destination was removed, and will hear no more of %d incident(s); "
                    "resolve them there by hand",
                    *(shard, old.kind, len(owed)),
                )

    def put(self, changes: Sequence[Change]) -> None:
        """Queue the changes that are news. They are recorded before any of them can be sent."""
        if changes:
            with self._lock:
                for change in changes:
                    self._take(change.incident)
                self.tend()

    def retract(self, resolved: Incident) -> None:
        """Resolve what may have been announced with no record, wherever that does no harm if it was not."""
        with self._lock:
            for queue in self.queues:
                queue.retract(resolved)
            self.tend()

    def tend(self) -> None:
        """Record what has been delivered. Sending waits for this, so call it a few times a second."""
        with self._lock:
            accounts = [(queue.route.identity, queue.changed()) for queue in self.queues]
            is_due = self._clock() - self._confirmed >= CONFIRM_SECONDS and any(map(Queue.has_work, self.queues))
            if self.is_closed or not (is_due or self._new_marks or any(changed for _, changed in accounts)):
                return
            self._number += 1
            marks, self._new_marks = self._new_marks, {}
            try:
                self._record(msgspec.msgpack.encode(Entry(self._number, marks, list(accounts))))
            except FencedError:
                self.close()
                raise
            self._confirm()
            self._lock.notify_all()

    def save(self) -> bytes:
        """Everything, for a checkpoint of the monitor as it is now. Records nothing, and works after `close` too."""
        with self._lock:
            accounts = [(queue.route.identity, queue.accounts) for queue in self.queues]
            return msgspec.msgpack.encode(Entry(self._number, self._marks, list(accounts)))

    def reconcile(self, firing: Sequence[Incident]) -> None:
        """Resolve what was announced and is not `firing`, and announce what is and was not. Safe to call again.

        Call it only once the replay has passed the furthest position ever recorded: any sooner, an incident that it
        has yet to reach is resolved and then paged again.
        """
        with self._lock:
            self._is_replaying = False
            self._resolve_all_but({incident.id for incident in firing})
            for incident in firing:
                if incident.id not in self._marks or self._marks[incident.id].resolved:
                    self._take(incident)
            for queue in self.queues:  # a destination that is new, or whose `match` has widened
                for incident in firing:
                    is_withheld = incident.storm and queue.route.sender.is_pager
                    if not (incident.id in queue.accounts or self._marks[incident.id].resolved or is_withheld):
                        queue.offer(incident)
            self.tend()

    def close(self) -> None:
        """Stop sending. A request that is under way still ends."""
        with self._lock:
            self.is_closed = True
            for queue in self.queues:
                queue.is_closed = True

    def _take(self, incident: Incident) -> None:
        old, new = self._marks.get(incident.id), Mark.of(incident)
        if old and old.resolved:
            # A tick that was not replayed had ended it. Anomalies since then would have opened another incident.
            is_news = new.anomalies > old.anomalies and not self._is_replaying
            if is_news and new.resolved:
                self._offer(replace(incident, status="firing", ended=None))
        else:
            is_news = old is None or new > old
        if is_news:
            self._offer(incident)
            self._marks[incident.id] = self._new_marks[incident.id] = new
        if new.resolved:
            # Only a replay from an earlier checkpoint can bring it up again, and that reads the mark in the journal.
            del self._marks[incident.id]

    def _offer(self, incident: Incident) -> None:
        for queue in self.queues:
            queue.offer(incident)

    def _resolve_all_but(self, firing: set[str]) -> None:
        for queue in self.queues:
            for key, incident in queue.firing().items():
                if key not in firing:
                    queue.offer(replace(incident, status="resolved", ended=incident.opened))
        gone = [key for key in self._marks if key not in firing]
        # Those that resolved stay known, since ticks yet to come may open and resolve them again.
        stray = set([key for key in gone if self._marks[key].resolved][-MOST_STRAY_MARKS:])
        for key in gone:
            if key not in stray:
                del self._marks[key]
                self._new_marks[key] = None

    def _confirm(self) -> None:
        self._confirmed = self._clock()
        for queue in self.queues:
            queue.trusted_until = self._confirmed + TRUST_SECONDS
