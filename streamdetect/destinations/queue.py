"""One shard's changes for one destination. Used only under the dispatcher's lock."""

import itertools
from collections import Counter, OrderedDict

from msgspec.structs import replace

from streamdetect.destinations.route import Route
from streamdetect.destinations.schema import DeliveryState, QueuedChange, QueueDelta
from streamdetect.destinations.sender import Notice, Receipt
from streamdetect.monitor import Incident, resolved

MOST_WAITING = 100_000
TRIES_IN_MAIN_LANE = 3

Lane = OrderedDict[tuple[int, str], None]  # each change's serial, and its incident's id


class DeliveryQueue:
    """Changes wait in the main lane. An incident that keeps failing moves to the retry lane, so as to block no other.

    A `key` is an incident's id.
    """

    def __init__(self, route: Route, states: dict[str, DeliveryState]) -> None:
        self.route, self.states = route, states
        self.is_closed = False
        self._sender = route.sender
        self._main: Lane = OrderedDict.fromkeys(
            sorted((change.serial, key) for key, state in states.items() for change in state.waiting)
        )
        self._retry: Lane = OrderedDict()
        self._serials = itertools.count(max((serial for serial, _ in self._main), default=0) + 1)
        self._sending: set[str] = set()
        self._tries: Counter[str] = Counter()
        # A restored incident never counts as untried: its change may have gone out just before the crash.
        self._untried: set[str] = set()
        self._droppable: OrderedDict[str, None] = OrderedDict()  # untried and resolved; a full queue drops these
        # The checkpoint may know of a delivery that the journal does not. That is journalled again, in case a later
        # start has to fall back on an older checkpoint.
        self._unjournalled = {key for key, state in states.items() if state.sent and state.waiting}
        self._awaits_journal = False  # nothing is taken until `confirm`
        self._lease_until = self._repeat_at = 0.0

    def __len__(self) -> int:
        return len(self._main) + len(self._retry)

    def has_work(self) -> bool:
        return bool(len(self) or (self._sender.repeat_seconds and self.states))

    def firing(self) -> dict[str, Incident]:
        """The incidents that this destination has yet to be given a resolve for."""
        latest = (state.versions()[-1] for state in self.states.values())
        return {incident.id: incident for incident in latest if incident.status == "firing"}

    def offer(self, incident: Incident) -> None:
        """Queue a change if it is for this destination. `match` decides only for an incident's first change."""
        key, resolves = incident.id, incident.status == "resolved"
        is_known = key in self.states
        if is_known and resolves and self.states[key].versions()[-1].status == "resolved":
            return
        if self.withholds(incident):
            if key in self._untried:
                self.route.count("withheld", self._forget(key) + 1)
            elif is_known and resolves:
                self._add(incident)
            elif is_known or self.route.matches(incident):
                self.route.count("withheld", 1)
        elif is_known or (self.route.matches(incident) and not (resolves and self._sender.is_pager)):
            self._add(incident)

    def withholds(self, incident: Incident) -> bool:
        """Whether it is a member of a group or storm, and this destination gets only their leader."""
        most = self._sender.most_with_members
        is_nested = most and not incident.storm and (incident.id in self.states or len(self.states) < most)
        return bool(self._sender.is_pager and incident.parent and not is_nested)

    def retract(self, ended: Incident) -> None:
        if self._sender.ignores_unknown_resolves and self.route.matches(ended) and ended.id not in self.states:
            self._add(ended)

    def inherit(self, state: DeliveryState) -> None:
        last = state.versions()[-1]
        if last.id in self.states:  # it was inherited before a crash
            return
        if state.sent:
            self._set(last.id, replace(state, waiting=()))
        for change in state.waiting:
            self._add(change.incident)
        if last.status == "firing":
            self._add(resolved(last, "watch_edited", last.opened))

    def take_delta(self) -> QueueDelta:
        """What has changed since the last call. If anything has, sending waits for `confirm`."""
        keys, self._unjournalled = self._unjournalled, set()
        self._awaits_journal |= bool(keys)
        return QueueDelta(self.route.identity, {key: self.states.get(key) for key in keys})

    def confirm(self, lease_until: float) -> None:
        """The last delta is in the journal, and changes may be sent until that time."""
        self._awaits_journal, self._lease_until = False, lease_until

    # The worker's side.

    def may_send(self, now: float) -> bool:
        return now < self._lease_until and not self.is_closed

    def take(self, retries: bool) -> list[Notice]:
        """The next changes of one lane, at most one for each incident. `done` or `failed` must follow for each."""
        if self._awaits_journal:
            return []
        notices: dict[str, Notice] = {}
        for _, key in self._retry if retries else self._main:
            if key in notices or len(notices) == (1 if retries else self._sender.batch_size):
                break
            # A crash repeats a delivery that is not yet journalled. Had its resolve gone out, that would page again.
            if not (self._sender.is_pager and key in self._unjournalled):
                state = self.states[key]
                notices[key] = Notice(state.waiting[0].incident, state.receipt)
                self._sending.add(key)
                self._untried.discard(key)
                self._droppable.pop(key, None)
        return list(notices.values())

    def done(self, key: str, receipt: Receipt | None) -> None:
        state = self.states[key]
        change = state.waiting[0]
        self._sending.discard(key)
        del self._lane(key)[change.serial, key]
        self._set(key, DeliveryState(state.waiting[1:], change.incident, receipt or state.receipt))
        if len(state.waiting) == 1:
            self._tries.pop(key, None)
            self._forget_if_over(key)

    def failed(self, key: str, suspect: bool = False) -> None:
        """A `suspect` was in a refused batch. It moves to the retry lane at once, where it is tried alone."""
        waiting, lane = self.states[key].waiting, self._lane(key)
        self._sending.discard(key)
        self._tries[key] += TRIES_IN_MAIN_LANE if suspect else 1
        if self._lane(key) is self._retry:
            for change in waiting:
                self._retry[change.serial, key] = lane.pop((change.serial, key))

    def take_repeats(self, now: float) -> list[Notice]:
        """Once in each `repeat_seconds`, the incidents that the destination would otherwise forget."""
        if now < self._repeat_at:
            return []
        self._repeat_at = now + (self._sender.repeat_seconds or 0)
        notices = []
        for key, state in list(self.states.items()):
            if state.sent and state.receipt and self._sender.needs_repeating(state.receipt):
                notices.append(Notice(state.sent, state.receipt))
            elif not state.waiting:
                self._forget_if_over(key)
        return notices

    def _add(self, incident: Incident) -> None:
        key, resolves = incident.id, incident.status == "resolved"
        state = self.states.get(key)
        if state and self._can_fold(state, resolves):
            *earlier, last = state.waiting
            self._set(key, replace(state, waiting=(*earlier, QueuedChange(last.serial, incident))))
            self.route.count("folded", 1)
        elif (state and resolves) or self._make_room(key):
            if state is None:
                state = DeliveryState()
                self._untried.add(key)
            change = QueuedChange(next(self._serials), incident)
            self._lane(key)[change.serial, key] = None
            self._set(key, replace(state, waiting=(*state.waiting, change)))
        else:
            self.route.count("dropped", 1, incident)
            return
        self._awaits_journal = True
        if resolves and key in self._untried:
            self._droppable[key] = None
        else:
            self._droppable.pop(key, None)

    def _can_fold(self, state: DeliveryState, resolves: bool) -> bool:
        """Whether a change may replace the last one waiting. A resolve never replaces the change that opens a page."""
        *earlier, last = state.versions()
        if len(state.waiting) <= (last.id in self._sending):
            return False
        is_update = bool(earlier) and earlier[-1].status == "firing"
        is_backed_up = len(self) >= MOST_WAITING or (self._sender.is_pager and self.route.is_slow)
        return is_backed_up and last.status == "firing" and (is_update or not resolves)

    def _make_room(self, key: str) -> bool:
        while len(self) >= MOST_WAITING and (oldest := next((each for each in self._droppable if each != key), None)):
            self.route.count("dropped", self._forget(oldest))
        return len(self) < MOST_WAITING

    def _lane(self, key: str) -> Lane:
        return self._retry if self._tries[key] >= TRIES_IN_MAIN_LANE else self._main

    def _set(self, key: str, state: DeliveryState) -> None:
        self.states[key] = state
        self._unjournalled.add(key)

    def _forget_if_over(self, key: str) -> None:
        state = self.states[key]
        is_repeated = state.receipt and self._sender.needs_repeating(state.receipt)
        if state.versions()[-1].status == "resolved" and not is_repeated:
            self._forget(key)

    def _forget(self, key: str) -> int:
        """Drop an incident that is over, or was never tried. Returns how many waiting changes go with it."""
        waiting = self.states.pop(key).waiting
        for change in waiting:
            del self._main[change.serial, key]
        self._untried.discard(key)
        self._droppable.pop(key, None)
        self._unjournalled.add(key)
        return len(waiting)
