"""The live loop: read, and hand each read to the shard that it is for."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamdetect.config.sources import KafkaSource
from streamdetect.errors import FencedError, InputError
from streamdetect.monitor.subscribers import ExportedEntity
from streamdetect.service.loader import ShardLoader
from streamdetect.service.shard import LiveShard, MemberContext, Tick
from streamdetect.service.snapshot import Peaks, ShardStats, Snapshot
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
HAND_OVER_SECONDS = 1.0
LAST_ANSWER_SECONDS = 0.1
STUCK_SECONDS = 120


class LiveLoop:
    """Only the thread that calls `step` changes a monitor. Other threads use `ask` and `snapshot`."""

    def __init__(
        self, connect: Callable[[], Reader], store: Store, member: MemberContext, split_keys: "SplitKeys | None" = None
    ) -> None:
        self.config = member.config
        self.source_up = True
        self.snapshot = Snapshot()
        self.events = self.rejected = 0
        self.shards: dict[str, LiveShard] = {}
        self.inbox = Inbox()
        self._connect, self._store, self._member, self._split_keys = connect, store, member, split_keys
        self._clock = member.clock
        self._loaders: dict[str, ShardLoader] = {}
        self._stats_at_load: dict[str, ShardStats] = {}
        self._fenced: set[str] = set()  # taken over by another member, though the source has not said so
        self._lost: dict[str, int] = {}  # by destination, the lost changes already reported
        self._peaks = Peaks(self.config.watches)
        self._reader = connect()
        self._reviewed = self._clock()

    def is_alive(self) -> bool:
        return self._clock() - self._reviewed < STUCK_SECONDS

    def step(self) -> bool:
        """Handle one read. False once the input has ended."""
        started, scores = self._clock(), self._member.scores
        with self.inbox.turn:
            self._start_loaded()
            self._serve_requests()
        is_paused = scores is not None and not scores.has_room(REVIEW_SECONDS)
        read = Idle.WAITING if is_paused else self._reader.read()
        with self.inbox.turn:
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
        with self.inbox.between_turns(timeout) as is_open:
            for shard in self.shards.values() if is_open else ():
                begun.append(shard.read(request))
                if isinstance(request, ScoreQuery) and not count_missing(request, [each() for each in begun]):
                    break
        answers = [finish() for finish in begun]
        if isinstance(request, ListQuery) and (answers or not self.source_up):
            first, *others = answers or [Answer(NO_SHARD, 1)]
            overview = first.overview or ShardOverview(0, 0, None, None, [], [])
            overview = replace(
                overview, source_up=self.source_up, lag=self.snapshot.lag, lag_unit=self._reader.lag_unit
            )
            return [replace(first, overview=overview), *others]
        return answers

    def flush(self, give_up: Callable[[float], bool]) -> None:
        """Wait until all changes are delivered, or until `give_up(seconds since the last delivery)`."""
        for stalled in self._member.dispatcher.draining():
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
                    self._stats_at_load[name] = ShardStats.of(shard)
                    shard.start(loaded)
                    self._take_snapshot()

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
            if lost:
                # Journal the last deliveries, or they would be sent again. A new owner's fence makes this harmless.
                deadline = self._clock() + HAND_OVER_SECONDS
                self.flush(lambda stalled: stalled > LAST_ANSWER_SECONDS or self._clock() >= deadline)
            else:
                self._hand_over([name])
        self._drop(name)
        self._fenced.discard(name)

    def _hand_over(self, names: Iterable[str]) -> None:
        """Wait for deliveries only if the save fails. Otherwise the next owner makes them."""
        timeout = 0 if self.save_last(names) else HAND_OVER_SECONDS
        deadline = self._clock() + timeout
        self.flush(lambda _stalled: self._clock() >= deadline)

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
        self._report_lost_deliveries()
        # The longest overdue first, and one at a time, so that the copies of many shards are never held at once.
        for name, shard in sorted(self.shards.items(), key=lambda item: item[1].saver.due):
            with self._unless_fenced(name):
                if name in quiet:
                    shard.apply(Tick(elapsed))
                shard.review(may_save=not any(each.saver.is_writing for each in self.shards.values()))
        self._take_snapshot()

    def _report_split_keys(self, split_keys: "SplitKeys") -> None:
        for key, name, other in [split for split in split_keys.review() if split.shard in self.shards][:1]:
            self.shards[name].alerts.open(
                "split_key",
                f"{self.config.shard_by} {key[:100]} arrived on partitions {other} and {name}, so each sees only "
                f"a part of it; key the topic by {self.config.shard_by} in every producer, or remove shard_by",
            )

    def _report_lost_deliveries(self) -> None:
        for route in (worker.route for worker in self._member.dispatcher.workers if self.shards):
            if route.missed > self._lost.get(route.name, 0):
                self._lost[route.name] = route.missed
                summary = (
                    f"{route.name} refused changes of incidents, or had too many waiting; see the log and the page"
                )
                next(iter(self.shards.values())).alerts.open("lost_deliveries", summary, route.name)

    def _exported(self) -> dict[str, list[ExportedEntity]]:
        found: dict[str, list[ExportedEntity]] = {}
        for shard in self.shards.values():
            for watch, exported in shard.exported.items():
                found.setdefault(watch, []).extend(exported.entities(shard.monitor.clock.reached))
        return found

    def _take_snapshot(self) -> None:
        self.snapshot = Snapshot(
            shards={name: (self._stats_at_load[name], ShardStats.of(shard)) for name, shard in self.shards.items()},
            waiting=len(self._loaders),
            peaks=self._peaks.update([shard.monitor for shard in self.shards.values()], self._clock()),
            exported=self._exported(),
            lag=self._reader.lag(),
            lag_unit=self._reader.lag_unit,
            ready=not self._loaders,
        )


class Inbox:
    """Brings verdicts and mutes from the web's threads to the loop's."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[VerdictBatch | MuteRequest, Future[list[Answer]]]] = deque()
        self._is_closed = False
        self.turn = threading.Lock()  # the loop holds it, except while it reads

    @contextmanager
    def between_turns(self, timeout: float) -> Iterator[bool]:
        """Whether the monitors may be read within this."""
        has_turn = self.turn.acquire(timeout=timeout)
        try:
            yield has_turn and not self._is_closed
        finally:
            if has_turn:
                self.turn.release()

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
        with self.turn:
            self._is_closed = True
        for _, reply in self.take():
            reply.set_result([])
