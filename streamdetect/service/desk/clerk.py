"""Answers for one shard. A verdict is journalled, then applied, and after a crash applied again at the same event."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from streamdetect.errors import VerdictError
from streamdetect.events import Batch
from streamdetect.monitor import Change, Incident, Monitor, current_verdict
from streamdetect.monitor.traces import Traces
from streamdetect.service.desk.questions import KINDS, Answer, Lookup, Question, Ruling, TryAgainError
from streamdetect.service.desk.search import search
from streamdetect.state import UnavailableError
from streamdetect.state.format import Place

log = logging.getLogger(__name__)


class _Given(msgspec.Struct, frozen=True):
    ruling: Ruling
    events: int
    place: Place


class Clerk:
    def __init__(self, shard: str, monitor: Monitor, traces: Traces, journalled: Iterable[bytes] = ()) -> None:
        self._shard, self._monitor, self._traces = shard, monitor, traces
        self._owed = deque(msgspec.msgpack.decode(each, type=_Given) for each in journalled if each)
        self._changes: list[Change] = []
        self.counts: dict[str, dict[str, int]] = {name: dict.fromkeys(KINDS, 0) for name in monitor.watches}

    def save(self) -> list[bytes]:
        """The verdicts that a replay has yet to reach. The others are in the monitor."""
        return [msgspec.msgpack.encode(given) for given in self._owed]

    def drain(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def answer(
        self, question: Question, own_alerts: Sequence[Incident], place: Place, record: Callable[[bytes], None]
    ) -> list[Answer]:
        """`record` must make its entry durable, or raise. Afterwards `drain` has the changes to send."""
        shard, count = self._shard, self._monitor.shard.count
        if not isinstance(question, Ruling):
            found = search(self._monitor, question, own_alerts)
            trace = self._traces.of(found[0]) if isinstance(question, Lookup) and len(found) == 1 else None
            return [Answer(shard, count, found, trace)]
        if question.shard != shard:
            return []
        try:
            return [Answer(shard, count, [self._take(question, place, record)])]
        except (VerdictError, TryAgainError) as error:
            return [Answer(shard, count, refusal=(type(error).__name__, str(error)))]

    def cut_at_verdicts(self, batch: Batch) -> Iterator[Batch]:
        """The whole batch, unless a replay must stop within it. Process each part before asking for the next."""
        while self._owed and 0 < (ahead := self._owed[0].events - self._monitor.events) < len(batch):
            yield batch.slice(0, ahead)
            batch = batch.slice(ahead, len(batch))
        yield batch

    def catch_up(self, has_passed: Callable[[Place], bool] = lambda _place: False) -> list[Change]:
        """Apply the verdicts that the replay has reached. `has_passed` is for a source that replays differently."""
        while self._owed:
            given = self._owed[0]
            is_last_chance = has_passed(given.place)
            if not (is_last_chance or self._monitor.events >= given.events):
                break
            try:
                if given.place.ticked is not None:
                    self._changes += self._monitor.tick(given.place.ticked).changes
                self._apply(given.ruling)
            except VerdictError as error:
                if not is_last_chance:
                    break
                log.warning("a verdict from before the restart no longer applies: %s", error)
            self._owed.popleft()
        return self.drain()

    def _take(self, ruling: Ruling, place: Place, record: Callable[[bytes], None]) -> Incident:
        if self._owed:
            # Otherwise the earlier verdict would come later, and replace this one.
            raise TryAgainError("the monitor is catching up with earlier verdicts after a restart. Try again.")
        incident = self._monitor.incident(ruling.incident)
        if ruling.kind == "undone" and not current_verdict(incident):
            raise VerdictError(f"incident {incident.id} has no verdict to undo.")
        try:
            record(msgspec.msgpack.encode(_Given(ruling, self._monitor.events, place)))
        except UnavailableError as error:
            raise TryAgainError(f"the verdict could not be saved, so it was not applied: {error}.") from None
        self._apply(ruling)
        self.counts[incident.watch][ruling.kind] += 1
        log.info("incident %s: %s, by %s", incident.id, ruling.kind, ruling.by)
        return self._monitor.incident(incident.id)

    def _apply(self, ruling: Ruling) -> None:
        if ruling.kind == "undone":
            self._changes += self._monitor.undo(ruling.incident, ruling.by, ruling.at).changes
        else:
            self._changes += self._monitor.mark(ruling.incident, ruling.kind, ruling.by, ruling.at).changes
