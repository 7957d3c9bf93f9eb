"""One shard's undelivered changes, kept so that neither a crash nor the replay after it loses or repeats a page."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from streamdetect.destinations.queue import DeliveryQueue
from streamdetect.destinations.route import Route, successors
from streamdetect.destinations.schema import DeliveryState, DestinationId, OutboxDelta, Progress, QueueDelta
from streamdetect.monitor import Change, Incident, resolved

log = logging.getLogger(__name__)

# A member that was frozen may have lost its shard to another. So it sends only for LEASE_SECONDS after a journal
# entry, whose success shows that it is still the owner. While it has work, it writes one every RENEW_SECONDS.
LEASE_SECONDS = 30.0
RENEW_SECONDS = 5.0
MOST_KEPT_RESOLVED = 20_000

States = dict[DestinationId, dict[str, DeliveryState]]
Value = TypeVar("Value")


class Outbox:
    """Nothing is sent before it is in the journal: after `put`, journal what `take_delta` gives, and then `confirm`.

    For the loop's thread only.
    """

    def __init__(
        self,
        shard: str,
        saved: OutboxDelta | None,
        journal: Iterable[OutboxDelta],
        routes: Sequence[Route],
        lock: threading.Condition,
        clock: Callable[[], float],
    ) -> None:
        self._lock, self._clock = lock, clock
        self._number, self._progress, before = _replay(saved, journal)
        self._new_progress: dict[str, Progress | None] = {}
        self._is_replaying, self._is_closed = True, False
        states = _reassign(before, [route.identity for route in routes])
        self.queues = [DeliveryQueue(route, states[route.identity]) for route in routes]
        self.confirm()
        for old, incidents in before.items():
            if incidents and not successors(old, before, states):
                log.warning(
                    "shard %s: a %s destination was removed, and will hear no more of %d incident(s); "
                    "resolve them there by hand",
                    *(shard, old.kind, len(incidents)),
                )

    def put(self, changes: Sequence[Change]) -> None:
        """Queue the changes, except those that a replay has brought up again."""
        with self._lock:
            for change in changes:
                self._offer_if_new(change.incident)

    def retract(self, resolved: Incident) -> None:
        """Resolve an incident that may or may not have been sent, at the destinations that ignore unknown resolves."""
        with self._lock:
            for queue in self.queues:
                queue.retract(resolved)

    def inherit(self, saved: OutboxDelta | None, journal: Iterable[OutboxDelta]) -> None:
        """Take over the outbox of a shard that no longer exists: deliver what waits, and resolve what was firing."""
        _, _, before = _replay(saved, journal)
        states = _reassign(before, [queue.route.identity for queue in self.queues])
        with self._lock:
            for queue in self.queues:
                for state in states[queue.route.identity].values():
                    queue.inherit(state)

    def reconcile(self, firing: Sequence[Incident]) -> None:
        """Resolve what was sent and is not `firing`, and send what is `firing` and was not. Safe to call again.

        Call it only once the replay has passed the furthest position ever journalled: any sooner, an incident that it
        has yet to reach is resolved and then paged again.
        """
        with self._lock:
            self._is_replaying = False
            self._resolve_all_but({incident.id for incident in firing})
            for incident in firing:
                if incident.id not in self._progress or self._progress[incident.id].resolved:
                    self._offer_if_new(incident)
            for queue in self.queues:  # for a destination that is new, or whose `match` has widened
                for incident in sorted(firing, key=lambda each: bool(each.group)):  # leaders first
                    if incident.id in queue.states or self._progress[incident.id].resolved:
                        continue
                    if not queue.withholds(incident):
                        queue.offer(incident)
                    elif incident.group and not incident.storm and incident.group not in queue.states:
                        # `match` was edited, and takes the member but not its leader.
                        queue.offer(replace(incident, group=None))

    def take_delta(self) -> OutboxDelta | None:
        """What to journal, if anything. That includes finished deliveries, so call this a few times a second."""
        with self._lock:
            queues = [queue.take_delta() for queue in self.queues]
            needs_lease = self._clock() - self._confirmed >= RENEW_SECONDS and any(q.has_work() for q in self.queues)
            if self._is_closed or not (needs_lease or self._new_progress or any(each.states for each in queues)):
                return None
            self._number += 1
            progress, self._new_progress = self._new_progress, {}
            return OutboxDelta(self._number, progress, queues)

    def confirm(self) -> None:
        """The last delta is in the journal, so its changes may be sent."""
        with self._lock:
            self._confirmed = self._clock()
            for queue in self.queues:
                queue.confirm(self._confirmed + LEASE_SECONDS)
            self._lock.notify_all()

    def save(self) -> OutboxDelta:
        """A copy of everything, for a checkpoint. It works after `close` too."""
        with self._lock:
            queues = [QueueDelta(queue.route.identity, dict(queue.states)) for queue in self.queues]
            return OutboxDelta(self._number, dict(self._progress), queues)

    def close(self) -> None:
        """Stop sending. A request that is under way still ends."""
        with self._lock:
            self._is_closed = True
            for queue in self.queues:
                queue.is_closed = True

    def _offer_if_new(self, incident: Incident) -> None:
        old, new = self._progress.get(incident.id), Progress.of(incident)
        if old and old.resolved:
            # Before the restart, a tick resolved this incident, and the replay has not repeated that tick. Anomalies
            # since then would have opened another incident, so they page again.
            is_new = new.anomalies > old.anomalies and not self._is_replaying
            if is_new and new.resolved:
                self._offer(replace(incident, status="firing", ended=None))
        else:
            is_new = old is None or new > old
        if is_new:
            self._offer(incident)
            self._progress[incident.id] = self._new_progress[incident.id] = new
        if new.resolved:
            # Only a replay from an earlier checkpoint can bring it up again, and the journal has its progress.
            del self._progress[incident.id]

    def _offer(self, incident: Incident) -> None:
        for queue in self.queues:
            queue.offer(incident)

    def _resolve_all_but(self, firing: set[str]) -> None:
        for queue in self.queues:
            for key, incident in queue.firing().items():
                if key not in firing:
                    queue.offer(resolved(incident, "interrupted", incident.opened))
        gone = [key for key in self._progress if key not in firing]
        # Resolved incidents stay known, since later ticks may open and resolve them once more.
        kept = set([key for key in gone if self._progress[key].resolved][-MOST_KEPT_RESOLVED:])
        for key in gone:
            if key not in kept:
                del self._progress[key]
                self._new_progress[key] = None


def _replay(saved: OutboxDelta | None, journal: Iterable[OutboxDelta]) -> tuple[int, dict[str, Progress], States]:
    """The last delta's number, and the progress and delivery states after it."""
    saved = saved or OutboxDelta(0, {}, [])
    deltas = [saved, *(delta for delta in journal if delta.number > saved.number)]
    progress: dict[str, Progress] = {}
    states: States = {}
    for delta in deltas:
        _update(progress, delta.progress)
        if (destinations := [queue.destination for queue in delta.queues]) != list(states):
            states = _reassign(states, destinations)
        for queue in delta.queues:
            _update(states[queue.destination], queue.states)
    return max(delta.number for delta in deltas), progress, states


def _reassign(before: States, now: Collection[DestinationId]) -> States:
    """Give the delivery states to the destinations of a config that may have been edited."""
    after: States = {destination: {} for destination in now}
    for old, states in before.items():
        for new in successors(old, before, now):
            for key, state in states.items():
                after[new][key] = max(after[new].get(key, state), state, key=lambda each: len(each.waiting))
    return after


def _update(values: dict[str, Value], changed: Mapping[str, Value | None]) -> None:
    for key, value in changed.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value
