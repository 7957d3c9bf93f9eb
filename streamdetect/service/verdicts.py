"""The verdict log. A verdict is journalled, then applied, and after a crash applied again after the same event.

The switch to a changed table is replayed in the same way.
"""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar, get_args

from streamdetect.errors import VerdictError
from streamdetect.events import Batch
from streamdetect.monitor import Change, Monitor, current_verdict
from streamdetect.service.schema import Bookmark, LoggedVerdict, TableSwitch
from streamdetect.sources import Reader
from streamdetect.web.incidents import TryAgainError, VerdictKind, VerdictRequest

log = logging.getLogger(__name__)

Logged = TypeVar("Logged", LoggedVerdict, TableSwitch)


def apply_verdict(monitor: Monitor, verdict: VerdictRequest | LoggedVerdict) -> list[Change]:
    if verdict.kind == "undone":
        return monitor.undo(verdict.incident, verdict.by, verdict.at).changes
    return monitor.mark(verdict.incident, verdict.kind, verdict.by, verdict.at).changes


class VerdictLog:
    def __init__(
        self, monitor: Monitor, reader: Reader, shard: str, journalled: Iterable[LoggedVerdict | TableSwitch]
    ) -> None:
        self._monitor, self._reader, self._shard = monitor, reader, shard
        # From before the restart, and not yet reached by the replay.
        self._pending = deque(journalled)
        self.counts: dict[str, dict[str, int]] = {
            watch: dict.fromkeys(get_args(VerdictKind), 0) for watch in monitor.watches
        }

    def prepare(self, request: VerdictRequest, bookmark: Bookmark) -> LoggedVerdict:
        """Check a new verdict, and return what to journal before `commit`."""
        if self._pending:
            # Otherwise the replay would apply an older verdict after this one, and so replace it.
            raise TryAgainError("the monitor is catching up with earlier verdicts after a restart. Try again.")
        incident = self._monitor.incident(request.incident)
        if request.kind == "undone" and not current_verdict(incident):
            raise VerdictError(f"incident {incident.id} has no verdict to undo.")
        return LoggedVerdict(incident.id, request.kind, request.by, request.at, self._monitor.events, bookmark)

    def commit(self, verdict: LoggedVerdict) -> list[Change]:
        watch = self._monitor.incident(verdict.incident).watch
        changes = apply_verdict(self._monitor, verdict)
        self.counts[watch][verdict.kind] += 1
        log.info("incident %s: %s, by %s", verdict.incident, verdict.kind, verdict.by)
        return changes

    def split(self, batch: Batch) -> Iterator[Batch]:
        """Cut a batch where pending verdicts were given. Score each part, and `replay`, before taking the next."""
        while self._pending and 0 < (ahead := self._pending[0].events - self._monitor.events) < len(batch):
            yield batch.slice(0, ahead)
            batch = batch.slice(ahead, len(batch))
        yield batch

    def replay(self, mid_batch: bool = False) -> list[Change]:
        """Apply the pending verdicts that the monitor has reached, by its count of events.

        A source may replay in another order, or have lost events, so a verdict is tried again until the reader has
        passed its bookmark. In `mid_batch` the reader is ahead of the monitor, and only the count is used.
        """
        changes: list[Change] = []
        while self._pending:
            verdict = self._pending[0]
            is_last_try = not mid_batch and self._reader.has_passed(self._shard, verdict.bookmark.position)
            if not (is_last_try or self._monitor.events >= verdict.events):
                break
            try:
                if verdict.bookmark.watermark is not None:
                    changes += self._monitor.tick(verdict.bookmark.watermark).changes
                if isinstance(verdict, LoggedVerdict):
                    changes += apply_verdict(self._monitor, verdict)
                elif (table := self._monitor.tables.decode(verdict.name, verdict.rows)) is not None:
                    self._monitor.switch_table(verdict.name, table)
            except VerdictError as error:
                if not is_last_try:
                    break
                log.warning("a verdict from before the restart no longer applies: %s", error)
            self._pending.popleft()
        return changes

    def pending(self, kind: type[Logged]) -> list[Logged]:
        """For a checkpoint. Those already applied are part of the monitor's state."""
        return [each for each in self._pending if isinstance(each, kind)]
