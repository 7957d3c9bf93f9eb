"""One shard while this member holds it: a monitor, its place in the source and its mailbox, saved as one."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

from streamdetect.config import Config
from streamdetect.destinations import Outbox
from streamdetect.events import Batch
from streamdetect.monitor import Change, Monitor, current_verdict
from streamdetect.monitor.traces import Traces
from streamdetect.service.alerts import Alerts
from streamdetect.service.desk.clerk import Clerk
from streamdetect.service.desk.questions import Answer, Question
from streamdetect.service.input_alerts import InputAlerts
from streamdetect.service.opening import Opened
from streamdetect.service.saver import Saver
from streamdetect.service.silence import Silence
from streamdetect.sources import Position, Reader
from streamdetect.state.format import Entry, Header, Place
from streamdetect.stateful import State

log = logging.getLogger(__name__)

FAILURES_TO_ALERT = 4  # half a minute by default, which outlasts a restart of Redis


class Surroundings(NamedTuple):
    """What all the shards of a member share."""

    config: Config
    outbox: Outbox
    worker: Executor
    clock: Callable[[], float]
    wall_clock: Callable[[], float]


class LiveShard:
    """Any method may raise FencedError, after which the shard must only be closed."""

    def __init__(self, name: str, opened: Opened, reader: Reader, around: Surroundings) -> None:
        self.name = name
        self.monitor: Monitor = opened.monitor
        self._reader, self._around, self._labels = reader, around, opened.labels
        config, header, journal = around.config, opened.header, opened.journal
        self._title = f"{config.name}, partition {name}" if config.shard_by else config.name

        reader.resume(name, header.position if header else None, config.storage.history)
        self._history_end = header.history_end if header else reader.end(name)
        self._paged = deque([*(header.paged if header else []), *(entry.place for entry in journal)])
        self._reconciled = self._is_leaving = False
        self._silence = Silence(*header.silence) if header else Silence()
        latest = journal[-1] if journal else header
        self.alerts = Alerts(config.name, name, latest.alerts if latest else None, around.wall_clock)
        self._input_alerts = InputAlerts(self.monitor, self.alerts, around.clock)
        kept_at = max([header.saved_at if header else 0.0, *(entry.saved_at for entry in journal)])
        self.saver = Saver(opened.archive, kept_at, config.storage.checkpoint_every, around.worker, around.clock)
        verdicts = [*(header.verdicts if header else []), *(entry.verdict for entry in journal)]
        self._traces = Traces(self.monitor, header.traces if header else b"")
        self.clerk = Clerk(name, self.monitor, self._traces, verdicts)
        mail = [entry.mail for entry in journal if entry.mail]
        self._mailbox = around.outbox.open(name, header.mailbox if header else None, mail, self._record)

    @property
    def in_history(self) -> bool:
        return self._history_end is not None

    def start(self, opened: Opened) -> None:
        """Say what was found, and send what follows from it."""
        place = opened.archive.place
        if opened.header:
            log.info("%s: going on after %s events, from %s", self._title, f"{self.monitor.events:,}", place)
        else:
            log.info("%s: first start; state is kept in %s", self._title, place)
        if opened.damaged:
            self.alerts.open(
                "damaged_checkpoint",
                f"{self._title} found {', '.join(opened.damaged)} damaged in {place}, and went back to the checkpoint "
                "before; it reads the events since then again, but check the storage",
            )
        if not opened.header and self._around.config.storage.keep and self._reader.has_commits(self.name):
            self.alerts.open(
                "missing_state",
                f"{self._title} has run before, since its consumer group has commits, but {place} holds no state; "
                "it is learning afresh and cannot resolve its earlier incidents, so check `state`",
            )
        if opened.header:
            self._end_unrecorded_alert(opened.header)
        for watch in self.monitor.restarted:
            log.warning("%s: the watch %r was edited, so it starts learning again", self._title, watch)
        self._take_labels()
        self._advance(self.monitor.leftovers)
        if not opened.header:
            # Before any event is read: a crash must not move where the history begins or ends.
            self.save()

    def process(self, batch: Batch) -> None:
        if self.monitor.now is None and (event_time := self.monitor.decoder.schema.event_time):
            event_time.check_first(batch, self._title)
        changes = []
        for part in self.clerk.cut_at_verdicts(batch):
            changes += self.monitor.process(part).changes + self.clerk.catch_up()
        self._silence.broken_by(batch, self.monitor.now)
        self._advance(changes)

    def answer(self, question: Question) -> list[Answer]:
        def record(verdict: bytes) -> None:
            self.saver.record_or_refuse(self._entry(verdict=verdict))

        answers = self.clerk.answer(question, self.alerts.firing(), self._place(), record)
        self._advance(self.clerk.drain())
        return answers

    def stay_quiet(self, seconds: float) -> None:
        self._silence.extend(seconds)
        self._advance(self._tick(self._silence.event_time))

    def finish(self) -> None:
        self._take_labels()
        self._advance(self.monitor.finish().changes)
        self._input_alerts.review(ended=True)
        self._send_alerts()

    def review(self, may_save: bool) -> None:
        """Called a few times a second."""
        self._take_labels()
        self._advance([])
        self._input_alerts.review()
        self._collect()
        self._mailbox.tend()
        if may_save and self._around.clock() >= self.saver.due:
            self.saver.begin(self._copy)

    def save(self) -> bool:
        """Take a checkpoint and wait for it. Returns whether it was written."""
        self._collect(wait=True)
        self.saver.begin(self._copy)
        self._collect(wait=True)
        return not self.saver.failures

    def hand_over(self) -> bool:
        """The last save. If it fails, no later owner will know of the alert on saves, so that ends here."""
        self._is_leaving = True
        saved = self.save()
        self.alerts.resolve("failing_saves")
        self._send_alerts()
        return saved

    def close(self) -> None:
        self._mailbox.close()
        if self._labels:
            self._labels.close()

    def _end_unrecorded_alert(self, header: Header) -> None:
        """An owner that was killed while it could not save may have said so, and could not record that it had."""
        had_time = self._around.wall_clock() - header.saved_at >= (FAILURES_TO_ALERT - 1) * self.saver.retry_seconds
        if had_time and not header.is_last:
            self._mailbox.retract(self.alerts.unrecorded("failing_saves", since=self.saver.kept_at))

    def _take_labels(self) -> None:
        if self._labels:
            self._labels.give(self.monitor, self.alerts)
        else:
            self.alerts.resolve("unread_labels")  # from before `labels.source` was removed

    def _advance(self, changes: list[Change]) -> None:
        """Send the changes that reading has led to, and see whether it has come to the end of something."""
        changes = changes + self.clerk.catch_up(lambda place: self._reader.has_passed(self.name, place.position))
        if self._history_end is None:
            self._mailbox.put(changes)
        else:
            self._follow_history(changes, self._history_end)
        if not (self.in_history or self._reconciled):
            self._follow_replay()
        self._traces.note(changes)  # last, so that no page waits for its chart

    def _follow_history(self, changes: list[Change], end: Position) -> None:
        """Its incidents are only listed, except those still firing at its end."""
        for change in changes:
            if change.kind == "opened" or current_verdict(change.incident) == "adopted":
                incident = change.incident
                when = incident.opened or f"event {incident.position:,}"
                log.info("in the history, %s at %s: %s (%s)", incident.watch, when, incident.summary, incident.id)
        if not self._reader.has_passed(self.name, end):
            return
        self._history_end, firing = None, self.monitor.firing()
        if events := self.monitor.events:
            log.info("%s: the history ends after %s events, with %d firing", self._title, f"{events:,}", len(firing))
            self.saver.hurry()
        self._mailbox.put([Change("opened", incident) for incident in firing])

    def _follow_replay(self) -> None:
        """Once reading is past every place at which an earlier owner paged, settle what that one had announced."""
        while self._paged and self._reader.has_passed(self.name, self._paged[0].position):
            # Otherwise a window that quiet had closed would be resolved as not firing, and then page again.
            ticked = self._tick(self._paged.popleft().ticked)
            self._traces.note(ticked)
            self._mailbox.put(ticked)
        if not self._paged:
            self._send_alerts()
            self._mailbox.reconcile([*self.monitor.firing(), *self.alerts.firing()])
            self._reconciled = True

    def _tick(self, event_time: float | None) -> list[Change]:
        return [] if event_time is None else self.monitor.tick(event_time).changes

    def _collect(self, wait: bool = False) -> None:
        if (position := self.saver.collect(wait)) is not None:
            self.alerts.resolve("failing_saves")
            self._reader.commit(self.name, position)
        elif self.saver.failures >= FAILURES_TO_ALERT:
            self.alerts.open(
                "failing_saves",
                f"{self._around.config.name} cannot save its state ({self.saver.trouble}); it goes on scoring, "
                "but a restart now would go back to the last checkpoint and could repeat pages",
                since=self.saver.kept_at,
            )
        self._send_alerts()

    def _send_alerts(self) -> None:
        self._mailbox.put(self.alerts.drain())

    def _place(self) -> Place:
        return Place(self._reader.position(self.name), self._silence.event_time)

    def _record(self, mail: bytes) -> None:
        self.saver.record(self._entry(mail))

    def _entry(self, mail: bytes = b"", verdict: bytes = b"") -> Entry:
        return Entry(mail, self._place(), self.alerts.save(), verdict, self._around.wall_clock())

    def _copy(self) -> tuple[Header, State]:
        header = Header(
            monitor=self._around.config.name,
            saved_at=self._around.wall_clock(),
            position=self._reader.position(self.name),
            history_end=self._history_end,
            paged=list(self._paged),
            mailbox=self._mailbox.save(),
            alerts=self.alerts.save(),
            silence=self._silence.save(),
            labels=self._labels.position if self._labels else None,
            verdicts=self.clerk.save(),
            traces=self._traces.save(),
            is_last=self._is_leaving,
        )
        return header, self.monitor.state()
