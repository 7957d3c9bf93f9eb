"""The verdict log. A verdict is journalled, then applied, and after a crash applied again after the same event.

A mute, its end, and the switch to a changed table are replayed in the same way.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, get_args

from streamdetect.errors import VerdictError
from streamdetect.events import Batch
from streamdetect.monitor import Change, Monitor, current_verdict, moment
from streamdetect.monitor.mutes import HeldMute
from streamdetect.service.schema import Bookmark, LoggedMute, LoggedVerdict, Replayed, TableSwitch
from streamdetect.sources import Reader
from streamdetect.web.messages import (
    Answer,
    MuteRequest,
    Refusal,
    TryAgainError,
    VerdictBatch,
    VerdictKind,
    VerdictRequest,
)

log = logging.getLogger(__name__)

MOST_MUTES = 200  # each anomaly is compared with them all

Logged = TypeVar("Logged", LoggedVerdict, LoggedMute, TableSwitch)


def carry_out(
    shard: str,
    monitor: Monitor,
    request: VerdictBatch | MuteRequest,
    apply: Callable[[VerdictRequest | MuteRequest], None],
) -> Answer:
    """Apply the parts of the request that are for this shard. One that is refused does not stop the others."""
    parts: dict[str, VerdictRequest | MuteRequest] = (
        {request.id: request}
        if isinstance(request, MuteRequest)
        else {each.incident: each for each in request.verdicts if each.shard == shard}
    )
    refusals = {}
    for name, part in parts.items():
        try:
            apply(part)
        except (VerdictError, TryAgainError) as error:
            refusals[name] = Refusal(type(error).__name__, str(error))
    incidents = monitor.look_up([name for name in parts if name not in refusals])
    return Answer(shard, monitor.shard.count, incidents, refusals=refusals)


def is_new_verdict(monitor: Monitor, request: VerdictRequest) -> bool:
    """False for a repeat, such as a double tap. It is refused if it would replace one that its giver has not seen."""
    incident = monitor.incident(request.incident)
    if request.seen not in (None, len(incident.verdicts)) and incident.verdicts:
        if (latest := incident.verdicts[-1]).kind == request.kind:
            return bool(latest.through) and latest.kind != "undone"  # its group's verdict now becomes its own
        did = {"undone": "undid its verdict", "adopted": "adopted it"}.get(latest.kind, f"marked it {latest.kind}")
        raise VerdictError(
            f"your verdict was not applied: {latest.by or 'someone'} {did} after you had loaded it. "
            "Look at it again, and repeat yours if it still holds."
        )
    if request.kind == "undone" and not current_verdict(incident):
        raise VerdictError(f"incident {incident.id} has no verdict to undo.")
    return True


def held_mute(monitor: Monitor, request: MuteRequest) -> HeldMute | None:
    if not (mute := request.mute):
        return None
    if len(monitor.mutes) >= MOST_MUTES and mute.id not in monitor.mutes:
        raise VerdictError(f"there are {MOST_MUTES} mutes already. End some, or mute the whole watch.")
    at, until = moment(mute.at, 0.0), moment(mute.until, 0.0)
    ahead = max((monitor.now or at) - at, 0.0)  # of the wall clock, as when producers give local time as UTC
    return HeldMute(mute, until + ahead if monitor.config.time else math.inf)


def apply_mute(monitor: Monitor, name: str, held: HeldMute | None) -> None:
    monitor.mutes.pop(name, None)
    if held:
        monitor.mutes[name] = held


def expired_mutes(monitor: Monitor, wall_clock: float) -> list[str]:
    return [name for name, held in monitor.mutes.items() if moment(held.mute.until, 0.0) <= wall_clock]


def apply_verdict(monitor: Monitor, verdict: VerdictRequest | LoggedVerdict) -> list[Change]:
    if verdict.kind == "undone":
        return monitor.undo(verdict.incident, verdict.by, verdict.at).changes
    return monitor.mark(verdict.incident, verdict.kind, verdict.by, verdict.at).changes


class VerdictLog:
    def __init__(
        self,
        monitor: Monitor,
        reader: Reader,
        shard: str,
        journalled: Iterable[Replayed],
    ) -> None:
        self._monitor, self._reader, self._shard = monitor, reader, shard
        # From before the restart, and not yet reached by the replay.
        in_order = sorted(journalled, key=lambda each: (each.events, each.bookmark.watermark or -math.inf))
        self._pending = deque(in_order)
        self.counts: dict[str, dict[str, int]] = {
            watch: dict.fromkeys(get_args(VerdictKind), 0) for watch in monitor.watches
        }

    def prepare(self, request: VerdictRequest | MuteRequest, bookmark: Bookmark) -> LoggedVerdict | LoggedMute | None:
        """Check it, and return what to journal before `commit`, if anything."""
        if self._pending:
            # Otherwise the replay would apply an older verdict after this one, and so replace it.
            raise TryAgainError("the monitor is catching up with earlier verdicts after a restart. Try again.")
        if isinstance(request, MuteRequest):
            return LoggedMute(request.id, held_mute(self._monitor, request), self._monitor.events, bookmark)
        if not is_new_verdict(self._monitor, request):
            return None
        return LoggedVerdict(request.incident, request.kind, request.by, request.at, self._monitor.events, bookmark)

    def commit(self, verdict: LoggedVerdict | LoggedMute) -> list[Change]:
        if isinstance(verdict, LoggedMute):
            apply_mute(self._monitor, verdict.id, verdict.held)
            mute = verdict.held and verdict.held.mute
            log.info("mute %s: %s", verdict.id, f"until {mute.until}, by {mute.by}" if mute else "ended")
            return []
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
                elif isinstance(verdict, LoggedMute):
                    apply_mute(self._monitor, verdict.id, verdict.held)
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
