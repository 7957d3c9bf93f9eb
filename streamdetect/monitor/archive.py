"""Resolved incidents, kept for a while so that they can be listed and given a verdict."""

from collections.abc import Iterator

import msgspec

from streamdetect.monitor.incidents.incident import Incident
from streamdetect.monitor.novelty.patterns import Sample
from streamdetect.stateful import State, Stateful

MOST_KEPT = 25_000
_MOST_BYTES = 32 << 20


class Record(msgspec.Struct, array_like=True):
    incident: Incident
    key: int  # whose behaviour a verdict is about; EVERYONE for a storm, a drift or a recurring pattern
    samples: list[Sample]


class Archive(Stateful):
    """Records are kept encoded, which makes them small and a checkpoint's copy of them quick."""

    def __init__(self) -> None:
        self._records: dict[str, bytes] = {}  # the least recently written first
        self._bytes = 0

    def state(self) -> State:
        return {"records": dict(self._records)}

    def restore(self, state: State) -> None:
        self._records = dict(state["records"])
        self._bytes = sum(map(len, self._records.values()))

    def put(self, record: Record) -> None:
        self._bytes -= len(self._records.pop(record.incident.id, b""))
        encoded = self._records[record.incident.id] = msgspec.msgpack.encode(record)
        self._bytes += len(encoded)
        while len(self._records) > MOST_KEPT or self._bytes > _MOST_BYTES:
            self._bytes -= len(self._records.pop(next(iter(self._records))))

    def get(self, incident: str) -> Record | None:
        return _decoder.decode(self._records[incident]) if incident in self._records else None

    def mentioning(self, text: str) -> list[Record]:
        """A quick first sieve: the records in which this text appears anywhere."""
        return list(self.latest(text))[::-1]

    def latest(self, text: str) -> Iterator[Record]:
        """The same, the most recently written first, and decoded only when needed."""
        wanted = text.encode()
        return (_decoder.decode(encoded) for encoded in reversed(self._records.values()) if wanted in encoded)


_decoder = msgspec.msgpack.Decoder(Record)
