"""One shard's changes for one destination. Used only under the outbox's lock."""

import itertools
from collections import Counter, OrderedDict
from typing import Protocol

from msgspec.structs import replace

from streamdetect.destinations.entries import Account, Letter
from streamdetect.destinations.route import Route
from streamdetect.destinations.sender import Notice, Receipt
from streamdetect.monitor import Incident

MOST_WAITING = 100_000
TRIES_IN_LINE = 3

Lane = OrderedDict[tuple[int, str], None]  # each letter's serial, and its incident's id


class Courier(Protocol):
    """The side that sends, as a queue sees it."""

    route: Route

    def is_behind(self) -> bool: ...
    def count(self, outcome: str, changes: int) -> None: ...


class Queue:
    """Changes wait in a line. Those of an incident that keeps failing are set aside, so that the line moves on."""

    def __init__(self, courier: Courier, accounts: dict[str, Account]) -> None:
        self.route = courier.route
        self.accounts = accounts
        self.is_closed = False
        self.trusted_until = 0.0
        self.repeat_at = 0.0
        self._courier = courier
        self._sender = courier.route.sender
        self._line: Lane = OrderedDict.fromkeys(
            sorted((letter.serial, key) for key, account in accounts.items() for letter in account.waiting)
        )
        self._aside: Lane = OrderedDict()
        self._serials = itertools.count(max((serial for serial, _ in self._line), default=0) + 1)
        self._sending: set[str] = set()
        self._tries: Counter[str] = Counter()
        # Never in a restored account: its letter may have gone out just before the crash.
        self._untried: set[str] = set()
        self._spare: OrderedDict[str, None] = OrderedDict()  # untried and already over: the first to make room
        # A checkpoint can know of a delivery that the journal does not, and may yet be given up for an older one.
        self._unrecorded = {key for key, account in accounts.items() if account.told and account.waiting}

    def __len__(self) -> int:
        return len(self._line) + len(self._aside)

    def may_send(self, now: float) -> bool:
        return now < self.trusted_until and not self.is_closed

    def has_work(self) -> bool:
        return bool(len(self) or (self._sender.repeat_seconds and self.accounts))

    def firing(self) -> dict[str, Incident]:
        """The incidents that are owed a resolve."""
        latest = (account.story()[-1] for account in self.accounts.values())
        return {incident.id: incident for incident in latest if incident.status == "firing"}

    def offer(self, incident: Incident) -> None:
        """Queue a change if this destination should hear of it. Once it has heard, `match` no longer counts."""
        key, resolves = incident.id, incident.status == "resolved"
        is_known = key in self.accounts
        if is_known and resolves and self.accounts[key].story()[-1].status == "resolved":
            return
        if self._sender.is_pager and incident.storm:
            if key in self._untried:
                self._courier.count("withheld", self._forget(key) + 1)
            elif is_known and resolves:
                self._add(incident)
            elif is_known or self.route.matches(incident):
                self._courier.count("withheld", 1)
        elif is_known or (self.route.matches(incident) and not (resolves and self._sender.is_pager)):
            self._add(incident)

    def retract(self, resolved: Incident) -> None:
        if self._sender.drops_stray_resolves and self.route.matches(resolved) and resolved.id not in self.accounts:
            self._add(resolved)

    def changed(self) -> dict[str, Account | None]:
        """The accounts to record, which the caller must do before it lets go of the lock."""
        keys, self._unrecorded = self._unrecorded, set()
        return {key: self.accounts.get(key) for key in keys}

    def take(self, aside: bool) -> list[Notice]:
        """The next changes to send, each of another incident. `done` or `failed` must follow."""
        notices: dict[str, Notice] = {}
        for _, key in self._aside if aside else self._line:
            if key in notices or len(notices) == (1 if aside else self._sender.batch_size):
                break
            # Until the last delivery is recorded a crash repeats it, and a trigger after its resolve pages again.
            if not (self._sender.is_pager and key in self._unrecorded):
                account = self.accounts[key]
                notices[key] = Notice(account.waiting[0].incident, account.receipt)
                self._sending.add(key)
                self._untried.discard(key)
                self._spare.pop(key, None)
        return list(notices.values())

    def done(self, key: str, receipt: Receipt | None) -> None:
        account = self.accounts[key]
        letter = account.waiting[0]
        self._sending.discard(key)
        del self._lane(key)[letter.serial, key]
        self._keep(key, Account(account.waiting[1:], letter.incident, receipt or account.receipt))
        if len(account.waiting) == 1:
            self._tries.pop(key, None)
            self._forget_if_over(key)

    def failed(self, key: str, suspect: bool = False) -> None:
        """A `suspect` was in a refused batch, and is set aside at once to be tried alone."""
        waiting, lane = self.accounts[key].waiting, self._lane(key)
        self._sending.discard(key)
        self._tries[key] += TRIES_IN_LINE if suspect else 1
        if self._lane(key) is self._aside:
            for letter in waiting:
                self._aside[letter.serial, key] = lane.pop((letter.serial, key))

    def standing(self) -> list[Notice]:
        """What the destination must be told again."""
        notices = []
        for key, account in list(self.accounts.items()):
            if account.told and account.receipt and self._sender.needs_repeating(account.receipt):
                notices.append(Notice(account.told, account.receipt))
            elif not account.waiting:
                self._forget_if_over(key)
        return notices

    def _add(self, incident: Incident) -> None:
        key, resolves = incident.id, incident.status == "resolved"
        account = self.accounts.get(key)
        if account and self._can_fold(account, resolves):
            *earlier, last = account.waiting
            self._keep(key, replace(account, waiting=(*earlier, Letter(last.serial, incident))))
            self._courier.count("folded", 1)
        elif (account and resolves) or self._make_room(key):
            if account is None:
                account = Account()
                self._untried.add(key)
            letter = Letter(next(self._serials), incident)
            self._lane(key)[letter.serial, key] = None
            self._keep(key, replace(account, waiting=(*account.waiting, letter)))
        else:
            self._courier.count("dropped", 1)
            return
        if resolves and key in self._untried:
            self._spare[key] = None
        else:
            self._spare.pop(key, None)

    def _can_fold(self, account: Account, resolves: bool) -> bool:
        """Whether a change may replace the last one waiting. A resolve never replaces the page itself."""
        *earlier, last = account.story()
        if len(account.waiting) <= (last.id in self._sending):
            return False
        is_update = bool(earlier) and earlier[-1].status == "firing"
        is_pressed = len(self) >= MOST_WAITING or (self._sender.is_pager and self._courier.is_behind())
        return is_pressed and last.status == "firing" and (is_update or not resolves)

    def _make_room(self, key: str) -> bool:
        while len(self) >= MOST_WAITING and (oldest := next((each for each in self._spare if each != key), None)):
            self._courier.count("dropped", self._forget(oldest))
        return len(self) < MOST_WAITING

    def _lane(self, key: str) -> Lane:
        return self._aside if self._tries[key] >= TRIES_IN_LINE else self._line

    def _keep(self, key: str, account: Account) -> None:
        self.accounts[key] = account
        self._unrecorded.add(key)

    def _forget_if_over(self, key: str) -> None:
        account = self.accounts[key]
        is_repeated = account.receipt and self._sender.needs_repeating(account.receipt)
        if account.story()[-1].status == "resolved" and not is_repeated:
            self._forget(key)

    def _forget(self, key: str) -> int:
        """Close an account that is over, or was never tried. Returns how many changes go with it."""
        waiting = self.accounts.pop(key).waiting
        for letter in waiting:
            del self._line[letter.serial, key]
        self._untried.discard(key)
        self._spare.pop(key, None)
        self._unrecorded.add(key)
        return len(waiting)
