"""A process's destinations: a worker thread for each, which sends from the outboxes of all its shards."""

import logging
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from streamdetect import plugins
from streamdetect.config import Destination
from streamdetect.destinations.alertmanager import Alertmanager
from streamdetect.destinations.grafana import Grafana
from streamdetect.destinations.outbox import Outbox
from streamdetect.destinations.pagerduty import PagerDuty
from streamdetect.destinations.queue import DeliveryQueue
from streamdetect.destinations.route import Route, identify
from streamdetect.destinations.schema import OutboxDelta
from streamdetect.destinations.sender import Notice, Receipt, RefusedError, Sender, SendError
from streamdetect.destinations.slack import Slack
from streamdetect.destinations.stdout import StandardOutput
from streamdetect.destinations.webhook import HttpSender, Webhook

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.1
MAX_RETRY_SECONDS = 10.0
MAX_RETRY_AFTER_SECONDS = 3600.0
IDLE_SECONDS = 1.0

URL_SENDERS: dict[str, type[HttpSender]] = {
    "webhook": Webhook,
    "alertmanager": Alertmanager,
    "pagerduty": PagerDuty,
    "slack": Slack,
    "grafana": Grafana,
}


def senders(destination: Destination) -> Iterator[tuple[object, Sender]]:
    """Each sender with its address. Every URL has its own, so that an instance that is down holds up no other."""
    if destination.kind == "stdout":
        yield None, StandardOutput(sys.stdout.fileno())
    if plugin := destination.plugin:
        yield plugin.settings, plugins.load_class("destinations", plugin.kind, Sender)(plugin.settings)
    if destination.connection:
        from streamdetect.destinations.kafka import KafkaTopic  # its client takes a while to import

        address: object = (sorted(destination.connection.brokers), destination.topic)
        yield address, KafkaTopic(destination.connection, destination.topic)
    for url in destination.urls:
        address = (url, destination.headers, destination.key, destination.dashboard)
        yield address, URL_SENDERS[destination.kind](url, destination)


class Dispatcher:
    def __init__(
        self, destinations: Sequence[Destination], clock: Callable[[], float] = time.monotonic, page: str | None = None
    ) -> None:
        """`page` is the address of the incident page, to which every alert then links."""
        self.workers: list[Worker] = []
        self._lock, self._clock = threading.Condition(), clock
        counts: Counter[str] = Counter()
        for destination in destinations:
            kind, match = destination.kind, destination.match
            for address, sender in senders(destination):
                counts[kind] += 1
                route = Route(f"{kind}-{counts[kind]}", identify(kind, address, match), match, sender)
                if all(route.identity != each.route.identity for each in self.workers):
                    self.workers.append(Worker(route, self._lock, clock, page))
        for worker in self.workers:
            threading.Thread(target=worker.run, name=worker.route.name, daemon=True).start()

    def open(self, shard: str, saved: OutboxDelta | None, journal: Iterable[OutboxDelta]) -> Outbox:
        """A shard's outbox, from its last `save()` and the deltas since. What was waiting goes out at once."""
        outbox = Outbox(shard, saved, journal, [worker.route for worker in self.workers], self._lock, self._clock)
        for worker, queue in zip(self.workers, outbox.queues, strict=True):
            worker.add(queue)
        return outbox

    def pending(self) -> int:
        """The changes that are waiting, summed over the destinations."""
        with self._lock:
            return sum(worker.pending for worker in self.workers)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


def draining(count_pending: Callable[[], int]) -> Iterator[float]:
    """Until nothing is pending, yield the seconds since the count last fell."""
    fewest, progressed = sys.maxsize, 0.0
    while True:
        if (pending := count_pending()) < fewest:
            fewest, progressed = pending, time.monotonic()
        yield time.monotonic() - progressed
        if not pending:
            return
        time.sleep(0.01)


class Backoff:
    """Exponential, with jitter."""

    def __init__(self) -> None:
        self.until, self._pause = 0.0, FIRST_RETRY_SECONDS

    def extend(self, now: float) -> None:
        self.until = now + self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, MAX_RETRY_SECONDS)


class Worker:
    """Sends to one destination, from the queues of every shard."""

    def __init__(self, route: Route, lock: threading.Condition, clock: Callable[[], float], page: str | None) -> None:
        self.route = route
        self._sender, self._lock, self._clock, self._page = route.sender, lock, clock, page
        self._queues: list[DeliveryQueue] = []  # replaced, never changed in place: metrics read it without the lock
        self._free_at = 0.0  # when the rate limit and any Retry-After allow the next request
        self._backoffs = {True: Backoff(), False: Backoff()}  # for the retry lanes, and for the main lanes
        self._is_closed = False

    @property
    def pending(self) -> int:
        return sum(len(queue) for queue in self._queues if not queue.is_closed)

    def add(self, queue: DeliveryQueue) -> None:
        with self._lock:
            self._queues = [*self._queues, queue]
            self._lock.notify_all()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._lock.notify_all()

    def run(self) -> None:
        while not self._is_closed:
            if self._sender.repeat_seconds:
                self._repeat()
            with self._lock:
                now = self._clock()
                if not (found := self._take(now)):
                    moments = [self._free_at, *(backoff.until for backoff in self._backoffs.values())]
                    self._lock.wait(min([IDLE_SECONDS, *(moment - now for moment in moments if moment > now)]))
                    continue
            self._deliver(*found)
        self._sender.close()

    def _take(self, now: float) -> tuple[DeliveryQueue, bool, list[Notice]] | None:
        self._queues = [queue for queue in self._queues if not queue.is_closed]
        for retries, backoff in self._backoffs.items():
            for queue in self._queues if now >= max(self._free_at, backoff.until) else ():
                if queue.may_send(now) and (notices := queue.take(retries)):
                    self._queues = [*(each for each in self._queues if each is not queue), queue]  # round robin
                    return queue, retries, notices
        return None

    def _deliver(self, queue: DeliveryQueue, retries: bool, notices: list[Notice]) -> None:
        keys = [notice.incident.id for notice in notices]
        try:
            receipts, outcome = self._send(notices), "delivered"
        except SendError as error:
            is_refusal = isinstance(error, RefusedError)
            if not is_refusal or len(keys) > 1:
                self.route.note_failure(f"{error}; will try again")
                self._backoffs[retries].extend(self._clock())
                with self._lock:
                    for key in keys:
                        queue.failed(key, suspect=is_refusal)
                return
            self.route.note_refusal(f"{error}; giving up on a change of incident {keys[0]}")
            receipts, outcome = None, "refused"
        self._backoffs[retries] = Backoff()
        with self._lock:
            self.route.count(outcome, len(keys), notices[0].incident)
            for place, key in enumerate(keys):
                queue.done(key, receipts[place] if receipts else None)

    def _repeat(self) -> None:
        for queue in self._queues:
            now = self._clock()
            if now < self._free_at or not queue.may_send(now):
                continue
            with self._lock:
                notices = queue.take_repeats(now)
            try:
                for start in range(0, len(notices), self._sender.batch_size):
                    if queue.may_send(self._clock()):
                        self._send(notices[start : start + self._sender.batch_size])
            except SendError as error:
                self.route.note_failure(f"{error}; will try again")

    def _send(self, notices: Sequence[Notice]) -> list[Receipt] | None:
        if self._page:  # added this late so that a change from before a restart links to the page's present address
            notices = [Notice(replace(each, url=f"{self._page}/incidents/{each.id}"), kept) for each, kept in notices]
        pause = self._sender.pause_seconds
        try:
            receipts = self._sender.send(notices)
        except SendError as error:
            pause = max(pause, min(error.retry_after, MAX_RETRY_AFTER_SECONDS))
            raise
        except Exception as error:
            # A bug in a sender must not end this thread, and so all paging. The error's text may quote a secret.
            raise SendError(f"an unexpected {type(error).__name__}") from None
        finally:
            self._free_at = self._clock() + pause
        self.route.note_success()
        return None if receipts is None else self._storable(receipts, len(notices))

    def _storable(self, receipts: object, count: int) -> list[Receipt] | None:
        """A plug-in may return anything, and a receipt that cannot be stored would stop the journal."""
        with suppress(TypeError, ValueError, OverflowError):
            copies = msgspec.msgpack.decode(msgspec.msgpack.encode(receipts), type=list[Receipt])
            if len(copies) == count:
                return copies
        log.error("%s: `send` must return None, or a dict of plain data for each notice", self.route.name)
        return None
