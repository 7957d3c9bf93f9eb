"""The live loop: read, and hand each read to the shard that it is for."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamdetect.config.sources import KafkaSource
from streamdetect.destinations.dispatcher import draining
from streamdetect.errors import FencedError, InputError
from streamdetect.service.alerts import Alerts
from streamdetect.service.loader import ShardLoader
from streamdetect.service.metrics import Metrics
from streamdetect.service.shard import LiveShard, MemberContext, Tick
from streamdetect.service.verdicts import carry_out
from streamdetect.sources import Assigned, Events, Gap, Idle, Reader, Revoked
from streamdetect.sources.reader import READ_SECONDS, Read
from streamdetect.state import Store
from streamdetect.web.messages import (
    ANSWER_SECONDS,
    NO_SHARD,
    Answer,
    ListQuery,
    MuteRequest,
    Query,
    ScoreQuery,
    ShardOverview,
    ShardRequest,
    VerdictBatch,
    count_missing,
)

if TYPE_CHECKING:
    from streamdetect.service.split_keys import SplitKeys  # it imports redis-py, which is slow

log = logging.getLogger(__name__)

REVIEW_SECONDS = 0.25
LOAD_WAIT_SECONDS = 1.0
# A shard that goes without a save gets so long for its deliveries, which its next owner would otherwise repeat.
HAND_OVER_SECONDS = 1.0
LOST_STALL_SECONDS = 0.1  # if it has moved already, only requests that are under way are worth waiting for
STUCK_SECONDS = 120  # without a review, after which /healthz fails


class LiveLoop:
    """Only the thread that calls `step` changes a monitor. Other threads use `ask` and `metrics`.

    A shard is fenced when the store refuses its writes, because another member has claimed it since.
    """

    def __init__(
        self, connect: Callable[[], Reader], store: Store, member: MemberContext, split_keys: "SplitKeys | None" = None
    ) -> None:
        self.config = member.config
        self.source_up = True
        self.is_loaded = False  # every shard that is assigned
        self.metrics = Metrics(member)
        self.events = self.rejected = 0
        self.shards: dict[str, LiveShard] = {}
        self.inbox = Inbox()
        self._connect, self._store, self._member, self._split_keys = connect, store, member, split_keys
        self._clock = member.clock
        self._loaders: dict[str, ShardLoader] = {}
        self._fenced: set[str] = set()  # the fenced shards that the source has not yet revoked
        self._lost: dict[str, int] = {}  # by destination, the lost changes already reported
        self._lag: int | None = None
        self._reader = connect()
        self._reviewed = self._clock()

    def is_alive(self) -> bool:
        return self._clock() - self._reviewed < STUCK_SECONDS

    def step(self) -> bool:
        """Handle one read. False once the input has ended."""
        started, scores = self._clock(), self._member.scores
        with self.inbox.lock:
            self._start_loaded()
            self._serve_requests()
        is_paused = scores is not None and not scores.has_room(REVIEW_SECONDS)
        read = Idle.WAITING if is_paused else self._reader.read()
        with self.inbox.lock:
            return self._handle(read, started, is_paused)

    def _handle(self, read: Read, started: float, is_paused: bool) -> bool:
        self._note_source(up=read is not Idle.UNREACHABLE and not self._reader.is_partly_away())
        match read:
            case Assigned(name):
                self._loaders[name] = ShardLoader(read, self.config, self._store, self._member.executor, self._clock)
            case Revoked(name, lost):
                self._release(name, lost)
            case Events(name) if name in self.shards:
                self._process(read)
            case Gap(name, text) if name in self.shards:
                self.shards[name].alerts.open("retention_gap", f"{self.config.name} has missed events: {text}")
            case Events(name) if name in self._fenced:
                self._rejoin()
            case Idle.ENDED:
                for shard in self.shards.values():
                    shard.finish()
                return False
        # Relearning gets as much time as the live stream took, so that neither starves the other.
        seconds = min(self._clock() - started, READ_SECONDS) / max(len(self.shards), 1)
        for name, shard in list(self.shards.items()):
            with self._unless_fenced(name):
                shard.relearn(seconds)
        if self._clock() - self._reviewed >= REVIEW_SECONDS:
            self._review(all_quiet=read is Idle.QUIET, is_paused=is_paused)
        return True

    def ask(self, request: ShardRequest, timeout: float = ANSWER_SECONDS) -> list[Answer]:
        """For other threads: the answers of this member's shards."""
        if not isinstance(request, Query):
            return self.inbox.ask(request, timeout) if self.shards else []
        # On the asker's own thread, since the loop may be waiting on a quiet source for a second.
        begun: list[Callable[[], Answer]] = []
        with self.inbox.reading(timeout) as is_open:
            for shard in self.shards.values() if is_open else ():
                begun.append(shard.read(request))
                if isinstance(request, ScoreQuery) and not count_missing(request, [each() for each in begun]):
                    break
        answers = [finish() for finish in begun]
        if isinstance(request, ListQuery) and (answers or not self.source_up):
            first, *others = answers or [Answer(NO_SHARD, 1)]
            overview = first.overview or ShardOverview(0, 0, None, None, [], [])
            overview = replace(overview, source_up=self.source_up, lag=self._lag, lag_unit=self._reader.lag_unit)
            return [replace(first, overview=overview), *others]
        return answers

    def flush(self, give_up: Callable[[float], bool]) -> None:
        """Wait until all changes are delivered, or until `give_up(seconds since the last delivery)`."""
        for stalled in draining(self._member.dispatcher.pending):
            for shard in self.shards.values():
                with suppress(FencedError):  # its outbox has closed, and the new owner delivers the rest
                    shard.journal_outbox()
            if give_up(stalled):
                return

    def save_last(self, names: Iterable[str]) -> bool:
        """Save shards for their next owner. Returns whether all were written."""
        saved = True
        for name in list(names):
            with self._unless_fenced(name):
                saved &= self.shards[name].hand_over()
        return saved

    def close(self) -> None:
        for name in [*self.shards, *self._loaders]:
            self._drop(name)
        self._reader.close()

    def _process(self, events: Events) -> None:
        name, batch = events.shard, events.batch
        self.events += len(batch)
        self.rejected += int((batch.rejected != 0).sum())
        if self._split_keys and self.config.shard_by:
            self._split_keys.note(name, batch.column(self.config.shard_by))
        try:
            with self._unless_fenced(name):
                self.shards[name].apply(events)
        except InputError:
            self._drop(name)  # its position is past this batch, so a last save would skip these events for good
            raise

    def _start_loaded(self) -> None:
        for name, loader in list(self._loaders.items()):
            with self._unless_fenced(name):
                # With no shard to read for, wait here instead of in the reader.
                if loaded := loader.poll(0 if self.shards else LOAD_WAIT_SECONDS / len(self._loaders)):
                    del self._loaders[name]
                    shard = self.shards[name] = LiveShard(name, loaded, self._reader, self._member)
                    self.metrics.add(shard)
                    shard.start(loaded)
                    self._update_status()

    def _serve_requests(self) -> None:
        for request, reply in self.inbox.take():
            answers: list[Answer] = []
            try:
                for name, shard in list(self.shards.items()):
                    with self._unless_fenced(name):
                        answers.append(carry_out(name, shard.monitor, request, shard.apply))
            finally:
                reply.set_result(answers)

    def _release(self, name: str, lost: bool) -> None:
        if name in self.shards:
            log.info("shard %s %s", name, "has moved to another member" if lost else "is being handed over")
            if lost:  # journalling its last deliveries is harmless: if there is a new owner, the store refuses it
                self._flush_for(HAND_OVER_SECONDS, LOST_STALL_SECONDS)
            else:
                self._hand_over([name])
        self._drop(name)
        self._fenced.discard(name)

    def _hand_over(self, names: Iterable[str]) -> None:
        """Wait for deliveries only if the save fails. Otherwise the next owner makes them."""
        self._flush_for(0 if self.save_last(names) else HAND_OVER_SECONDS)

    def _flush_for(self, seconds: float, most_stalled: float = math.inf) -> None:
        deadline = self._clock() + seconds
        self.flush(lambda stalled: stalled > most_stalled or self._clock() >= deadline)

    def _rejoin(self) -> None:
        """The group gives this member a shard that another has claimed. Joining afresh settles whose it is."""
        log.warning("joining the consumer group again")
        self._hand_over(self.shards)
        self.close()
        self._fenced.clear()
        self._reader = self._connect()

    @contextmanager
    def _unless_fenced(self, name: str) -> Iterator[None]:
        try:
            yield
        except FencedError as error:
            self._drop(name)
            if not isinstance(self.config.source, KafkaSource):
                raise FencedError(
                    f"{error}. Only Kafka can have several members: run one process, or rename one."
                ) from None
            log.warning("%s; dropping it here", error)
            self._fenced.add(name)

    def _drop(self, name: str) -> None:
        if loader := self._loaders.pop(name, None):
            loader.cancel()
        if shard := self.shards.pop(name, None):
            shard.close()

    def _note_source(self, up: bool) -> None:
        if up and not self.source_up:
            log.info("the source is answering again")
        elif self.source_up and not up:
            log.warning("the source is not answering; event time stands still until it does")
        self.source_up = up

    def _review(self, all_quiet: bool, is_paused: bool) -> None:
        elapsed, self._reviewed = self._clock() - self._reviewed, self._clock()
        quiet = set(self.shards if all_quiet else () if is_paused else self._reader.quiet_shards())
        if self._fenced and (all_quiet or quiet & self._fenced):
            self._rejoin()
        if self._split_keys:
            self._report_split_keys(self._split_keys)
        if self.shards:  # this concerns the whole member, so any shard may raise it
            self._report_lost_deliveries(next(iter(self.shards.values())).alerts)
        # The longest overdue first, and one at a time, so that the copies of many shards are never held at once.
        for name, shard in sorted(self.shards.items(), key=lambda item: item[1].saver.due):
            with self._unless_fenced(name):
                if name in quiet:
                    shard.apply(Tick(elapsed))
                shard.review(may_save=not any(each.saver.is_writing for each in self.shards.values()))
        self._update_status()

    def _report_split_keys(self, split_keys: "SplitKeys") -> None:
        if split := next((each for each in split_keys.review() if each.shard in self.shards), None):
            key, name, other = split
            self.shards[name].alerts.open(
                "split_key",
                f"{self.config.shard_by} {key[:100]} arrived on partitions {other} and {name}, so each sees only "
                f"a part of it; key the topic by {self.config.shard_by} in every producer, or remove shard_by",
            )

    def _report_lost_deliveries(self, alerts: Alerts) -> None:
        for route in (worker.route for worker in self._member.dispatcher.workers):
            if route.missed > self._lost.get(route.name, 0):
                self._lost[route.name] = route.missed
                summary = "refused changes of incidents, or had too many waiting; see the log and the page"
                alerts.open("lost_deliveries", f"{route.name} {summary}", route.name)

    def _update_status(self) -> None:
        self._lag, self.is_loaded = self._reader.lag(), not self._loaders
        lag_events = self._lag if self._reader.lag_unit == "events" else None
        self.metrics.update(list(self.shards.values()), len(self._loaders), self.source_up, lag_events)


class Inbox:
    """How other threads reach the monitors: a query takes the lock, and a verdict or a mute waits for the loop."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[VerdictBatch | MuteRequest, Future[list[Answer]]]] = deque()
        self._is_closed = False
        self.lock = threading.Lock()  # the loop holds it, except while it waits for the source

    @contextmanager
    def reading(self, timeout: float) -> Iterator[bool]:
        """Hold the lock. Gives False if it was not free in time or the loop has ended: then read no monitor."""
        is_locked = self.lock.acquire(timeout=timeout)
        try:
            yield is_locked and not self._is_closed
        finally:
            if is_locked:
                self.lock.release()

    def ask(self, request: VerdictBatch | MuteRequest, timeout: float) -> list[Answer]:
        """A request that the loop has not taken in time is cancelled, so it never takes effect later."""
        reply: Future[list[Answer]] = Future()
        self._waiting.append((request, reply))
        wait([reply], 0 if self._is_closed else timeout)
        return [] if reply.cancel() else reply.result()

    def take(self) -> Iterator[tuple[VerdictBatch | MuteRequest, Future[list[Answer]]]]:
        """Only the requests already waiting, so that a flood of them cannot stop the scoring. Each needs a result."""
        for _ in range(len(self._waiting)):
            request, reply = self._waiting.popleft()
            if reply.set_running_or_notify_cancel():
                yield request, reply

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
        for _, reply in self.take():
            reply.set_result([])
