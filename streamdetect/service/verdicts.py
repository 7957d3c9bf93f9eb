"""The command log. A verdict, a mute or a changed table is journalled, and then executed.

After a crash it is executed again after the same event, so that the replay gives the same incidents.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from streamdetect.errors import VerdictError
from streamdetect.events import Batch
from streamdetect.monitor import Change, Monitor, current_verdict, moment
from streamdetect.monitor.mutes import HeldMute, Mute
from streamdetect.service.schema import Command, GiveVerdict, LoggedCommand, SetMute, SwitchTable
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


def command_for(monitor: Monitor, request: VerdictRequest | MuteRequest) -> GiveVerdict | SetMute | None:
    """None if there is nothing to do. Raises VerdictError if the request is refused."""
    if isinstance(request, MuteRequest):
        return SetMute(request.id, _held(monitor, request.mute) if request.mute else None)
    is_new = _is_new_verdict(monitor, request)
    return GiveVerdict(request.incident, request.kind, request.by, request.at) if is_new else None


def ends_of_mutes(monitor: Monitor, wall_clock: float) -> list[SetMute]:
    """For those whose time is up."""
    return [SetMute(name, None) for name, held in monitor.mutes.items() if moment(held.mute.until, 0.0) <= wall_clock]


def execute(monitor: Monitor, command: Command) -> list[Change]:
    match command:
        case GiveVerdict(incident, kind, by, at):
            result = monitor.undo(incident, by, at) if kind == "undone" else monitor.mark(incident, kind, by, at)
            return result.changes
        case SetMute(name, held):
            monitor.mutes.pop(name, None)
            if held:
                monitor.mutes[name] = held
        case SwitchTable(name, rows):
            if (table := monitor.tables.decode(name, rows)) is not None:
                monitor.switch_table(name, table)
    return []


def _is_new_verdict(monitor: Monitor, request: VerdictRequest) -> bool:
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


def _held(monitor: Monitor, mute: Mute) -> HeldMute:
    if len(monitor.mutes) >= MOST_MUTES and mute.id not in monitor.mutes:
        raise VerdictError(f"there are {MOST_MUTES} mutes already. End some, or mute the whole watch.")
    at, until = moment(mute.at, 0.0), moment(mute.until, 0.0)
    ahead = max((monitor.now or at) - at, 0.0)  # of the wall clock, as when producers give local time as UTC
    return HeldMute(mute, until + ahead if monitor.config.time else math.inf)


class CommandLog:
    def __init__(self, monitor: Monitor, reader: Reader, shard: str, journalled: Iterable[LoggedCommand]) -> None:
        self._monitor, self._reader, self._shard = monitor, reader, shard
        # From before the restart, and not yet reached by the replay. The others are part of the monitor's state.
        self.pending = deque(sorted(journalled, key=lambda each: (each.events, each.bookmark.watermark or -math.inf)))
        self.verdict_counts = {watch: dict.fromkeys(get_args(VerdictKind), 0) for watch in monitor.watches}

    def prepare(self, request: VerdictRequest | MuteRequest) -> GiveVerdict | SetMute | None:
        """Check it, and return what to journal before `commit`, if anything."""
        if self.pending:
            # Otherwise the replay would apply an older verdict after this one, and so replace it.
            raise TryAgainError("the monitor is catching up with earlier verdicts after a restart. Try again.")
        return command_for(self._monitor, request)

    def commit(self, command: GiveVerdict | SetMute) -> list[Change]:
        """Execute it for the first time, which unlike a replay is counted and logged."""
        if isinstance(command, SetMute):
            mute = command.held and command.held.mute
            log.info("mute %s: %s", command.id, f"until {mute.until}, by {mute.by}" if mute else "ended")
            return execute(self._monitor, command)
        watch = self._monitor.incident(command.incident).watch
        changes = execute(self._monitor, command)
        self.verdict_counts[watch][command.kind] += 1
        log.info("incident %s: %s, by %s", command.incident, command.kind, command.by)
        return changes

    def split(self, batch: Batch) -> Iterator[Batch]:
        """Cut a batch where pending commands were given. Score each part, and `replay`, before taking the next."""
        while self.pending and 0 < (ahead := self.pending[0].events - self._monitor.events) < len(batch):
            yield batch.slice(0, ahead)
            batch = batch.slice(ahead, len(batch))
        yield batch

    def replay(self, mid_batch: bool = False) -> list[Change]:
        """Execute the pending commands that the monitor has reached, by its count of events.

        A source may replay in another order, or have lost events, so a verdict is tried again until the reader has
        passed its bookmark. In `mid_batch` the reader is ahead of the monitor, and only the count is used.
        """
        changes: list[Change] = []
        while self.pending:
            logged = self.pending[0]
            is_last_try = not mid_batch and self._reader.has_passed(self._shard, logged.bookmark.position)
            if not (is_last_try or self._monitor.events >= logged.events):
                break
            try:
                if logged.bookmark.watermark is not None:
                    changes += self._monitor.tick(logged.bookmark.watermark).changes
                changes += execute(self._monitor, logged.command)
            except VerdictError as error:
                if not is_last_try:
                    break
                log.warning("a verdict from before the restart no longer applies: %s", error)
            self.pending.popleft()
        return changes
