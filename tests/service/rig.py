"""The live loop in this process, with a source and clocks that the test controls."""

from concurrent.futures import Future
from types import SimpleNamespace

import msgspec

from streamdetect import Incident
from streamdetect.config import load_config
from streamdetect.destinations import Dispatcher
from streamdetect.events import Decoder
from streamdetect.service.loop import LiveLoop
from streamdetect.service.scores import ScoreWriter
from streamdetect.service.shard import MemberContext
from streamdetect.service.verdicts import carry_out
from streamdetect.sources import Assigned, Events, Idle
from streamdetect.state import UnavailableError, open_store
from streamdetect.web.access import Access
from streamdetect.web.incidents import IncidentService
from streamdetect.web.messages import Query
from streamdetect.web.routes import build_app
from tests.servers import Receiver, wait_for
from tests.state.saving import position


class Rig:
    """The source is a list of batches, and a position is a count of them."""

    lag_unit = "events"

    def __init__(self, directory, history=(), name="shop", also=(), more=(), **watch):
        self.now, self.write_seconds, self.batches = 0.0, 0, list(history)
        self._receiver = Receiver().__enter__()
        settings = {"name": name, "time": "ts", "state": directory, "watches": {"n": {"fields": ["n"], **watch}}}
        self.config = load_config(settings | dict(more) | {"destinations": [{"webhook": self._receiver.url}, *also]})
        self._decoder, self._next = Decoder(self.config.schema), 0
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()
        self._receiver.__exit__()

    @property
    def monitor(self):
        return self.loop.shards["all"].monitor

    def client(self):
        """Of the API and the pages. A request that the loop must take is served at once."""

        def ask(request):
            if isinstance(request, Query):
                return self.loop.ask(request)
            return [carry_out("all", self.monitor, request, self.loop.shards["all"].apply)]

        service = IncidentService(SimpleNamespace(ask=ask), lambda: 1.8e9 + self.now)
        return build_app(service, Access(self.config.web, self.config.listen), self.config).test_client()

    def feed(self, read, seconds=1, tend=True):
        """One read that takes `seconds`. Returns what has been delivered since the last."""
        if isinstance(read, list):
            self.batches[self._next : self._next + 1] = [read]
            read = Events("all", self._decoder.messages(read))
        self._read, self._seconds = read, seconds
        self.loop.step()
        if tend:
            self.loop.flush(lambda _: False)
        else:
            wait_for(lambda: not any(worker.pending for worker in self._dispatcher.workers))
        sent, self._receiver.bodies = self._receiver.bodies, []
        return msgspec.convert(sent, list[Incident])

    def replay(self, batches=None):
        """Read what the source holds, in no time."""
        return [each for batch in self.batches[self._next :][:batches] for each in self.feed(batch, 0)]

    def crash(self):
        self._stop()
        self._start()

    def _start(self):
        self._store, self._dispatcher = open_store(self.config), Dispatcher(self.config.destinations)
        self.scores = self.config.scores and ScoreWriter(self.config.scores, lambda: self.now)
        member = MemberContext(
            self.config, self._dispatcher, self, lambda: self.now, lambda: 1.8e9 + self.now, scores=self.scores
        )
        self.loop = LiveLoop(lambda: self, self._store, member)
        for self._read in (Assigned("all"), Idle.WAITING):
            self._seconds = 0
            self.loop.step()

    def _stop(self):
        self.loop.close()
        self._dispatcher.close()
        self._store.close()
        if self.scores:
            self.scores.close()

    def submit(self, job):
        """As the executor."""
        future = Future()
        self.now += self.write_seconds
        try:
            future.set_result(job())
        except UnavailableError as error:
            future.set_exception(error)
        return future

    # As the reader:

    def read(self):
        self.now += self._seconds
        self._next += isinstance(self._read, Events)
        return self._read

    def resume(self, shard, position, history):
        self._next = position.after if position else 0

    def position(self, shard):
        return position(self._next)

    def end(self, shard):
        return position(len(self.batches))

    def has_passed(self, shard, position):
        return self._next >= position.after

    def has_commits(self, shard):
        return False

    def is_partly_away(self):
        return False

    def quiet_shards(self):
        return []

    def commit(self, shard, position):
        pass

    def lag(self):
        pass

    def close(self):
        pass
