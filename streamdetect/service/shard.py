"""One shard while this member holds it: a monitor, its position in the source and its outbox, saved as one."""

import logging
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamdetect.config import Config
from streamdetect.destinations import Dispatcher
from streamdetect.errors import FencedError, InputError
from streamdetect.events import Batch
from streamdetect.monitor import Change, current_verdict
from streamdetect.monitor.subscribers import Exported, ScoreEncoder
from streamdetect.monitor.traces import Traces
from streamdetect.service.alerts import Alerts, FiringAlerts
from streamdetect.service.coverage import Coverage
from streamdetect.service.loader import LoadedShard
from streamdetect.service.relearning import Relearner, plan
from streamdetect.service.saver import Saver
from streamdetect.service.schema import (
    Bookmark,
    CheckpointHeader,
    Command,
    JournalEntry,
    LoggedCommand,
    SetMute,
    SwitchTable,
    logged_commands,
)
from streamdetect.service.scores import ScoreWriter
from streamdetect.service.tables import POLL_SECONDS, TableFiles
from streamdetect.service.verdicts import CommandLog, ends_of_mutes
from streamdetect.service.view import ShardView
from streamdetect.sources import Events, Position, Reader
from streamdetect.sources.positions import PipePosition
from streamdetect.state import UnavailableError
from streamdetect.web.messages import Answer, MuteRequest, Query, TryAgainError, VerdictRequest

log = logging.getLogger(__name__)

FAILURES_TO_ALERT = 4  # half a minute by default, which outlasts a restart of Redis
# The loop ticks about once a second. During a longer tick the process was frozen, and could not see any events.
LONGEST_TICK_SECONDS = 5.0


@dataclass(frozen=True)
class Tick:
    """The source has been quiet for so many seconds, or has ended."""

    seconds: float = 0.0
    is_final: bool = False


@dataclass(frozen=True)
class MemberContext:
    """What all the shards of one process share."""

    config: Config
    dispatcher: Dispatcher
    executor: Executor  # for the store's slow work
    clock: Callable[[], float]
    wall_clock: Callable[[], float]
    alerts: dict[str, FiringAlerts] = field(default_factory=dict)  # by shard
    scores: ScoreWriter | None = None

    @cached_property
    def table_files(self) -> TableFiles:
        return TableFiles(self.config, self.clock)


class LiveShard:
    """Any method may raise FencedError, after which the shard must only be closed.

    A first start reads the history, which pages nobody. A later one replays the events since the checkpoint, and
    then reconciles what is firing with what was sent.
    """

    def __init__(self, name: str, loaded: LoadedShard, reader: Reader, member: MemberContext) -> None:
        self.name, self.monitor = name, loaded.monitor
        self._reader, self._member, self._labels = reader, member, loaded.labels
        config, header, journal = member.config, loaded.header, loaded.journal
        self._title = f"{config.name}, partition {name}" if config.shard_by else config.name

        position, self._scanned_to = (header.position, header.scanned_to) if header else (None, None)
        # Without event time nothing tells which events of the history a scan has already learned, so none is read.
        reader.resume(name, position, 0.0 if header and not (position or config.time) else config.storage.history)
        self._history_end = header.history_end if header and position else reader.end(name)
        # Where earlier owners wrote to the journal. Until reading has passed them all, this is a replay.
        self._bookmarks = deque([*(header.bookmarks if header else []), *(entry.bookmark for entry in journal)])
        self._is_reconciled = False
        self._quiet_seconds = header.quiet_seconds if header else 0.0
        self.alerts = Alerts(config.name, name, header, journal, member.alerts, member.wall_clock)
        self._coverage = Coverage(self.monitor, self.alerts, header.usual_shares if header else {}, member.clock)
        kept_at = max([header.saved_at if header else 0.0, *(entry.saved_at for entry in journal)])
        self.saver = Saver(loaded.checkpoints, kept_at, config.storage.checkpoint_every, member.executor, member.clock)
        self.commands = CommandLog(self.monitor, reader, name, logged_commands(header, journal))
        self._marked_events, self._mark_at = self.monitor.events, 0.0
        self._traces = Traces(self.monitor, header.traces if header else None)
        self._view = ShardView(name, self.monitor, self._traces, member.wall_clock)
        deltas = [entry.outbox for entry in journal if entry.outbox]
        self._outbox = member.dispatcher.open(name, header.outbox if header else None, deltas)
        if member.scores:
            self._encoder = ScoreEncoder(self.monitor)
            member.scores.open(name, header.unsent_scores if header else [])
        self.exported = {
            watch.name: Exported(watch, math.ceil(watch.config.export / self.monitor.shard.count))
            for watch in self.monitor.watches.values()
            if watch.config.export
        }
        self._former = list(loaded.former)
        self._relearner: Relearner | None = None
        if header and not isinstance(reader.position(name), PipePosition):
            task = plan(self.monitor, header.relearning)
            self._relearner = Relearner(self.monitor, name, task, member.clock) if task else None

    @property
    def in_history(self) -> bool:
        return self._history_end is not None

    def apply(self, step: Events | Tick | VerdictRequest | MuteRequest) -> None:
        """Move the monitor on by one input, and send the changes of incidents that follow from it.

        A verdict or a mute that is refused raises VerdictError or TryAgainError.
        """
        match step:
            case Events(batch=batch):
                changes = self._score(batch)
            case Tick(is_final=True):
                changes = self.monitor.finish().changes
            case Tick(seconds):
                self._quiet_seconds += min(seconds, LONGEST_TICK_SECONDS)
                changes = self._move_to(self._idle_watermark())
            case VerdictRequest() | MuteRequest():
                changes = self._give(step)
        self._publish(changes)

    def relearn(self, seconds: float) -> None:
        """Give so much time to the watches that are relearning, if any."""
        if self._relearner:
            changes = self._relearner.advance(seconds, self._reader.position(self.name))
            if changes is not None:
                self._relearner = None
                self._publish(changes)
                self.saver.hurry()

    def read(self, query: Query) -> Callable[[], Answer]:
        return self._view.read(query, self.alerts.kept(), self.in_history)

    def _score(self, batch: Batch) -> list[Change]:
        if self.in_history and self._scanned_to is not None and batch.time is not None:
            batch = batch.take(~(batch.time <= self._scanned_to))
        changes = []
        for part in self.commands.split(batch):  # one part, except in a replay
            result = self.monitor.process(part)
            if self._member.scores:
                self._member.scores.put(self.name, self._encoder.encode(part, result))
            changes += result.changes + self.commands.replay(mid_batch=True)
            self._coverage.note(part)  # after `process`, which adds the fields that come from tables
        if batch.time is not None and not np.isnan(batch.time).all():
            self._quiet_seconds = 0.0
        return changes

    def _idle_watermark(self) -> float | None:
        """The time that events reached, plus the time for which the source is known to have been quiet since.

        An outage or a backlog adds nothing, so the monitor's own trouble never looks like silence. Counting on from the
        watermark instead would add up the quiet periods, and run ahead of a delayed stream.
        """
        is_idle = self._quiet_seconds and self.monitor.now is not None
        return self.monitor.clock.reached + self._quiet_seconds if is_idle else None

    def _move_to(self, watermark: float | None) -> list[Change]:
        return [] if watermark is None else self.monitor.tick(watermark).changes

    def _give(self, request: VerdictRequest | MuteRequest) -> list[Change]:
        if not (command := self.commands.prepare(request)):
            return []
        try:
            self.saver.record_or_refuse(self._command_entry(command))
        except UnavailableError as error:
            kind = "mute" if isinstance(command, SetMute) else "verdict"
            raise TryAgainError(f"the {kind} could not be saved, so it was not applied: {error}.") from None
        return self.commands.commit(command)

    def _follow_tables(self) -> None:
        """Switch to each table whose file has changed. A replay first ends, with the tables that it had before."""
        if self._bookmarks or not self.monitor.config.tables:
            return
        for name, found in self._member.table_files.latest(self.monitor.tables.in_force).items():
            if isinstance(found, InputError):
                self.alerts.open("broken_table", f"{self._title} goes on with the table that it had: {found}", name)
                continue
            self.alerts.resolve("broken_table", name)
            if found.encoded != self.monitor.tables.in_force[name].encoded:
                self.saver.record(self._command_entry(SwitchTable(name, found.encoded)))
                self.saver.hurry()
                log.info("%s: the table %r has changed (rows: %d)", self._title, name, len(found))
            self.monitor.switch_table(name, found)

    def _end_mutes(self) -> None:
        """End the mutes whose time is up, but not during a replay, which must see the mutes that it had before."""
        for end in () if self._bookmarks else ends_of_mutes(self.monitor, self._member.wall_clock()):
            self.saver.record(self._command_entry(end))
            self.commands.commit(end)

    def _mark_progress(self) -> None:
        """Journal how far reading has come, about once a second.

        If a table changes or a mute runs out while the monitor is down, the replay then keeps the old one up to there.
        """
        is_needed = (self.monitor.config.tables or self.monitor.mutes) and not self._bookmarks
        if is_needed and self.monitor.events > self._marked_events and self._member.clock() >= self._mark_at:
            self.saver.record(self._entry())
            self._marked_events, self._mark_at = self.monitor.events, self._member.clock() + POLL_SECONDS

    # From changes to the outbox.

    def _publish(self, changes: list[Change]) -> None:
        """Send the changes, and notice whether reading has come to the end of the history or of a replay."""
        changes = changes + self.commands.replay()
        if self._history_end is None:
            self._send(changes)
        else:
            self._follow_history(changes, self._history_end)
        if not (self.in_history or self._is_reconciled):
            self._follow_replay()
        self._traces.note(changes)  # last, so that no page waits for its chart

    def _send(self, changes: list[Change]) -> None:
        if changes:
            self._outbox.put(changes)
            self.journal_outbox()

    def journal_outbox(self) -> None:
        """Record what was queued or delivered, and only then let the workers go on."""
        if delta := self._outbox.take_delta():
            try:
                self.saver.record(self._entry(outbox=delta))
            except FencedError:
                self._outbox.close()  # the new owner sends the rest
                raise
            self._outbox.confirm()

    def _follow_history(self, changes: list[Change], end: Position) -> None:
        """Incidents in the history are only logged. Those still firing at its end are sent."""
        for change in changes:
            if change.kind == "opened" or current_verdict(change.incident) == "adopted":
                incident = change.incident
                when = incident.opened or f"event {incident.position + 1:,}"
                log.info("in the history, %s at %s: %s (%s)", incident.watch, when, incident.summary, incident.id)
        if not self._reader.has_passed(self.name, end):
            return
        self._history_end, firing = None, self.monitor.firing()
        if events := self.monitor.events:
            log.info("%s: the history ends after %s events, with %d firing", self._title, f"{events:,}", len(firing))
            self.saver.hurry()
        self._send([Change("opened", incident) for incident in firing])

    def _follow_replay(self) -> None:
        """Once the replay has passed every bookmark, make what earlier owners sent agree with what is firing."""
        while self._bookmarks and self._reader.has_passed(self.name, self._bookmarks[0].position):
            # Repeat the idle ticks. Otherwise the incident of a window that they closed would be resolved here, as
            # not firing, and page again when the window closes.
            changes = self._move_to(self._bookmarks.popleft().watermark)
            self._traces.note(changes)
            self._send(changes)
        if not self._bookmarks:
            self._send(self.alerts.drain())
            self._outbox.reconcile([*self.monitor.firing(), *self.alerts.firing()])
            self.journal_outbox()
            self._is_reconciled = True

    # The life cycle.

    def start(self, loaded: LoadedShard) -> None:
        """Log and alert on what loading found, and send what follows from it."""
        place = loaded.checkpoints.place
        if loaded.header:
            log.info("%s: going on after %s events, from %s", self._title, f"{self.monitor.events:,}", place)
            self._end_unrecorded_alert(loaded.header)
        else:
            log.info("%s: first start; state is kept in %s", self._title, place)
        if loaded.damaged:
            self.alerts.open(
                "damaged_checkpoint",
                f"{self._title} found {', '.join(loaded.damaged)} damaged in {place}, and went back to the checkpoint "
                "before; it reads the events since then again, but check the storage",
            )
        is_new = not (loaded.header or loaded.resharded)
        if is_new and self._member.config.storage.keep and self._reader.has_commits(self.name):
            self.alerts.open(
                "missing_state",
                f"{self._title} has run before, since its consumer group has commits, but {place} holds no state; "
                "it is learning afresh and cannot resolve its earlier incidents, so check `state`",
            )
        for watch in self.monitor.restarted:
            log.warning("%s: the watch %r was edited, so it starts learning again", self._title, watch)
        self._end_obsolete_alerts()
        self._take_labels()
        self._publish(self.monitor.leftovers)
        self._follow_tables()
        self._end_mutes()
        for former in loaded.former:
            log.warning("%s: `shard_by` was added or removed, so the incidents from before are resolved", self._title)
            self._outbox.inherit(former.outbox, former.deltas)
        self.journal_outbox()
        if not (loaded.header and loaded.header.position):
            # Before any event is read: a crash must not move where the history begins or ends.
            self.save()

    def review(self, may_save: bool) -> None:
        """The periodic work, a few times a second: labels, the monitor's own alerts, the journal and checkpoints."""
        self._take_labels()
        self._publish([])
        self._follow_tables()
        self._end_mutes()
        self._mark_progress()
        self._view.count_volume()
        self._coverage.review()
        if self._member.scores:
            self._member.scores.report(self._member.config.name, self.alerts)
        self._collect_checkpoint()
        self.journal_outbox()
        if may_save and self._member.clock() >= self.saver.due:
            self._begin_checkpoint()

    def finish(self) -> None:
        """The input has ended."""
        self._take_labels()
        self.apply(Tick(is_final=True))
        self._coverage.review(ended=True)
        self._send(self.alerts.drain())

    def save(self, is_last: bool = False) -> bool:
        """Take a checkpoint and wait for it. Returns whether it was written."""
        self._collect_checkpoint(wait=True)
        self._begin_checkpoint(is_last)
        self._collect_checkpoint(wait=True)
        return not self.saver.failures

    def hand_over(self) -> bool:
        """The last save. It resolves `failing_saves` even if it fails, since no later owner would know of it."""
        saved = self.save(is_last=True)
        self.alerts.resolve("failing_saves")
        self._send(self.alerts.drain())
        return saved

    def close(self) -> None:
        self._outbox.close()
        self.alerts.close()
        if self._member.scores:
            self._member.scores.release(self.name)
        if self._labels:
            self._labels.close()
        if self._relearner:
            self._relearner.close()

    def _end_obsolete_alerts(self) -> None:
        """Nothing else would resolve an alert about something that has been removed from the config."""
        self.alerts.resolve_except("broken_table", self.monitor.config.tables)
        if not self._member.scores:
            self.alerts.resolve("unsent_scores")
            self.alerts.resolve("paused_for_scores")
        if not self._labels:
            self.alerts.resolve("unread_labels")

    def _end_unrecorded_alert(self, header: CheckpointHeader) -> None:
        """An owner that was killed while it could not save may have sent `failing_saves`, and left no record of it."""
        had_time = self._member.wall_clock() - header.saved_at >= (FAILURES_TO_ALERT - 1) * self.saver.retry_seconds
        if had_time and not header.is_last:
            self._outbox.retract(self.alerts.unrecorded("failing_saves", since=self.saver.kept_at))
            self.journal_outbox()

    def _take_labels(self) -> None:
        if self._labels:
            self._labels.give(self.monitor, self.alerts)

    # What is stored.

    def _begin_checkpoint(self, is_last: bool = False) -> None:
        """The copy is taken between two reads, so that the monitor, the position and the outbox agree."""
        started = self._member.clock()
        header = CheckpointHeader(
            monitor=self._member.config.name,
            saved_at=self._member.wall_clock(),
            is_last=is_last,
            position=self._reader.position(self.name),
            history_end=self._history_end,
            scanned_to=self._scanned_to,
            labels_position=self._labels.position if self._labels else None,
            quiet_seconds=self._quiet_seconds,
            bookmarks=list(self._bookmarks),
            commands=list(self.commands.pending),
            past_alerts=list(self.alerts.past),
            outbox=self._outbox.save(),
            alerts=self.alerts.save(),
            traces=self._traces.save(),
            usual_shares=self._coverage.save(),
            relearning=self._relearner.task if self._relearner else None,
            unsent_scores=self._member.scores.unsent(self.name) if self._member.scores else [],
        )
        self.saver.begin(header, self.monitor.state(), started)

    def _collect_checkpoint(self, wait: bool = False) -> None:
        if (position := self.saver.collect(wait)) is not None:
            self.alerts.resolve("failing_saves")
            self._reader.commit(self.name, position)
            self._remove_former()
        elif self.saver.failures >= FAILURES_TO_ALERT:
            self.alerts.open(
                "failing_saves",
                f"{self._member.config.name} cannot save its state ({self.saver.error}); it goes on scoring, "
                "but a restart now would go back to the last checkpoint and could repeat pages",
                since=self.saver.kept_at,
            )
        self._send(self.alerts.drain())

    def _remove_former(self) -> None:
        """A checkpoint now holds what was inherited from them."""
        with suppress(UnavailableError):  # the next checkpoint tries again
            while self._former:
                self._former[-1].checkpoints.remove()
                self._former.pop()

    def _bookmark(self) -> Bookmark:
        return Bookmark(self._reader.position(self.name), self._idle_watermark())

    def _command_entry(self, command: Command) -> JournalEntry:
        return self._entry(command=LoggedCommand(command, self.monitor.events, self._bookmark()))

    def _entry(self, **content: Any) -> JournalEntry:
        now, bookmark = self._member.wall_clock(), self._bookmark()
        return JournalEntry(saved_at=now, bookmark=bookmark, alerts=self.alerts.save(), **content)
