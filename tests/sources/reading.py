from collections import defaultdict

import msgspec

from streamdetect.config import load_config
from streamdetect.events import Decoder
from streamdetect.sources import ALL, Assigned, Events, Gap, Idle, Position, Revoked, open_source
from tests.servers import wait_for

START = 1_700_000_000


def decoder(**settings):
    """Decodes events with a time `ts` and a number `n`."""
    return Decoder(load_config({"watches": {"n": {"fields": ["n"]}}, **(settings or {"time": "ts"})}).schema)


def event(n):
    return {"ts": START + n, "n": n}


class Reading:
    """Drives a reader as the live loop does. `saved` holds each shard's position, and may be shared."""

    def __init__(self, source, position=None, history=None, saved=None, reader=None, in_group=True, **settings):
        watches = {"n": {"fields": ["n"], "by": ["n"]}}
        config = load_config({"name": "test", "source": source, "time": "ts", "watches": watches} | settings)
        self.reader = reader or open_source(config, Decoder(config.schema), in_group=in_group)
        self.saved = {ALL: position} if saved is None else saved
        self.history = history
        self.held, self.moves, self.gaps, self.batches = set(), [], [], []
        self.by_shard = defaultdict(list)
        self.numbers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()

    def position(self, shard=ALL):
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self.reader.position(shard)), type=Position)

    def step(self):
        match read := self.reader.read():
            case Assigned(shard):
                self.reader.resume(shard, self.saved.get(shard), self.history)
                self.held.add(shard)
                self.moves.append(read)
            case Revoked(shard, lost):
                if not lost:
                    self.saved[shard] = self.position(shard)
                self.held.remove(shard)
                self.moves.append(read)
            case Gap(_, text):
                self.gaps.append(text)
            case Events(shard, batch):
                self.batches.append(batch)
                numbers = batch.column("n").numbers[batch.rejected == 0].tolist()
                self.numbers += numbers
                self.by_shard[shard] += numbers
        return read

    def until(self, goal=Idle.QUIET):
        """The `n` of every event that comes before the reader says `goal`, or before `goal()` is true."""
        start = len(self.numbers)

        def is_reached():
            while True:
                read = self.step()
                if goal() if callable(goal) else read is goal:
                    return True
                if isinstance(read, Idle):
                    return False

        wait_for(is_reached, goal)
        return self.numbers[start:]

    def take(self, count):
        """Read until at least `count` more events have come."""
        wanted = len(self.numbers) + count
        return self.until(lambda: len(self.numbers) >= wanted)

    def start(self):
        self.until(lambda: self.held)
        return self
