"""An outbox whose sending is done by the test, a step at a time."""

import threading
from types import SimpleNamespace

from streamdetect.destinations import Outbox
from streamdetect.destinations.route import Route
from streamdetect.destinations.schema import DestinationId


class Place(Route):
    """A destination and all that it has heard. `edited` gives the same one under other settings."""

    is_slow = True

    def __init__(self, address, match=None, is_pager=True, heard=None):
        self.heard = [] if heard is None else heard
        sender = SimpleNamespace(batch_size=1, most_with_members=0, is_pager=is_pager, repeat_seconds=None)
        identity = DestinationId("pager" if is_pager else "record", address, repr(match))
        super().__init__(address, identity, match or {}, sender)

    def edited(self, address, match=None):
        return Place(address, match, self.sender.is_pager, self.heard)

    def story(self):
        return " ".join(("+" if each.status == "firing" else "-") + each.id for each in self.heard)


class ByHand:
    def __init__(self, *places, saved=None, journal=(), record=None):
        self.places, self.journal, self.now = places, list(journal), 0.0
        self._record = record or self.journal.append
        self.outbox = Outbox("all", saved, journal, places, threading.Condition(), lambda: self.now)

    def write_journal(self):
        if delta := self.outbox.take_delta():
            self._record(delta)
            self.outbox.confirm()

    def put(self, changes):
        self.outbox.put(changes)
        if changes:
            self.write_journal()

    def reconcile(self, firing):
        self.outbox.reconcile(firing)
        self.write_journal()

    def remembered(self):
        """The ids of the incidents that a checkpoint would hold."""
        saved = self.outbox.save()
        return {*saved.progress, *(key for queue in saved.queues for key in queue.states)}

    def attempt(self, index=0, arrives=True, answered=True):
        queue = self.outbox.queues[index]
        notices = queue.may_send(self.now) and (queue.take(retries=True) or queue.take(retries=False))
        for notice in notices or ():
            if arrives:
                self.places[index].heard.append(notice.incident)
            if arrives and answered:
                queue.done(notice.incident.id, None)
            else:
                queue.failed(notice.incident.id)
        return bool(notices)

    def deliver(self, changes=()):
        self.put(changes)
        self.write_journal()
        while sum(self.attempt(index) for index in range(len(self.places))):
            self.write_journal()
        return self
