"""Resolved incidents, kept for a while so that they can be listed and given a verdict."""

from collections.abc import Iterator

import msgspec

from streamdetect.monitor.incidents.collectives import Footprint
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import Incident
from streamdetect.stateful import SchemaError, State, Stateful, stored

EVERYONE = -1  # in place of an entity's key
MOST_KEPT = 25_000
_INDEX_BYTES = 780  # what Python holds for a record beside its bytes and its names: a headline and two dict entries
_NAME_BYTES = 50  # and for each name, beside its characters. Both take about twice the room if it is not ASCII


class AnomalySample(msgspec.Struct, omit_defaults=True, gc=False):
    """One anomalous observation of an incident."""

    values: list[float] = []
    codes: list[int] = []
    footprint: Footprint | None = None


class IncidentRecord(msgspec.Struct, gc=False):
    """An incident, with what a verdict on it needs to know."""

    incident: Incident
    key: int  # of its entity; EVERYONE for a storm, a drift or a recurring value
    samples: list[AnomalySample]  # for a collective, the last holds its whole footprint


_decode = msgspec.msgpack.Decoder(IncidentRecord).decode


class IncidentArchive(Stateful):
    """Records are kept as MessagePack, which makes them small and a checkpoint's copy of them quick."""

    records: dict[str, bytes] = stored("records")  # by id, the least recently written first

    def __init__(self, most_bytes: float) -> None:
        self.records, self._most_bytes = {}, most_bytes
        self.headlines: dict[str, Headline] = {}
        self._bytes = 0

    def restore(self, state: State) -> None:
        super().restore(state)
        self.headlines = {}
        for incident, encoded in self.records.items():
            try:
                self.headlines[incident] = Headline.of(_decode(encoded).incident)
            except ValueError as error:
                raise SchemaError(str(error), "records", incident) from None
        self._bytes = sum(map(self._size, self.records))

    def put(self, record: IncidentRecord) -> None:
        self.remove(incident := record.incident.id)
        self.records[incident], self.headlines[incident] = msgspec.msgpack.encode(record), Headline.of(record.incident)
        self._bytes += self._size(incident)
        while len(self.records) > MOST_KEPT or (self._bytes > self._most_bytes and len(self.records) > 1):
            self.remove(next(iter(self.records)))

    def remove(self, incident: str) -> None:
        if incident in self.records:
            self._bytes -= self._size(incident)
            del self.records[incident], self.headlines[incident]

    def get(self, incident: str) -> IncidentRecord | None:
        return _decode(self.records[incident]) if incident in self.records else None

    def oldest_first(self) -> list[IncidentRecord]:
        return list(map(_decode, self.records.values()))

    def latest(self, containing: str = "") -> Iterator[IncidentRecord]:
        """The most recently written first. Those in which the text appears nowhere are skipped without decoding."""
        wanted = containing.encode()
        return (_decode(encoded) for encoded in reversed(self.records.values()) if wanted in encoded)

    def _size(self, incident: str) -> int:
        """Not by `sys.getsizeof`, whose answer for a text grows once it has been encoded, and so differs by restart."""
        names = [*self.headlines[incident].entity.values(), *self.headlines[incident].involved]
        of_names = sum((_NAME_BYTES + len(name)) * (1 if name.isascii() else 2) for name in names)
        return len(self.records[incident]) + _INDEX_BYTES + of_names
