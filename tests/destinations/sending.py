"""A process that sends, as the live loop would drive it."""

import msgspec

from streamdetect.config import load_config
from streamdetect.destinations import Dispatcher
from streamdetect.destinations.dispatcher import draining
from streamdetect.destinations.schema import OutboxDelta
from tests.servers import wait_for

WATCHES = {"amount": {"fields": ["amount"]}, "items": {"fields": ["items"]}}


def configured(*destinations, **options):
    settings = {"name": "payments", "source": "-", "watches": WATCHES, "destinations": list(destinations)}
    return load_config(settings, live=True, **options).destinations


class Process:
    """With `after`, it starts from what that one had saved and recorded. Leaving it is a crash: nothing is saved."""

    def __init__(self, *destinations, after=None, **options):
        self.saved, self.journal = (after.saved, list(after.journal)) if after else (None, [])
        self.dispatcher = Dispatcher(configured(*destinations), **options)
        self.outbox = self.dispatcher.open("all", self.saved, list(self.journal))
        self.worker = self.dispatcher.workers[0]
        self.route = self.worker.route

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.outbox.close()
        self.dispatcher.close()

    def checkpoint(self):
        self.saved = stored(self.outbox.save())
        self.journal.clear()

    def write_journal(self):
        if delta := self.outbox.take_delta():
            self.journal.append(stored(delta))
            self.outbox.confirm()

    def put(self, changes):
        self.outbox.put(changes)
        self.write_journal()

    def deliver(self, changes=()):
        self.put(changes)
        for stalled in draining(self.dispatcher.pending):
            self.write_journal()
            assert stalled < 60

    def wait_for(self, condition):
        return wait_for(lambda: self.write_journal() or condition())


def stored(delta):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(delta), type=OutboxDelta)
