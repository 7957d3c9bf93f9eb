"""What the outputs collect from a watch as it scores: reasons, expected ranges and each entity's latest values."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.detectors.contract import usual_ranges
from streamdetect.detectors.scorer import Scores
from streamdetect.events import Batch
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.event_scores import EXPLAINED_FROM, encode_scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.features.names import texts_at
from streamdetect.monitor.monitor import Monitor
from streamdetect.monitor.result import Result
from streamdetect.monitor.watch import Subscriber, Watch

PARTS = ("observed", "expected", "low", "high")
HOLD_SECONDS = 60.0  # an anomaly stays exported for this long, or a fast stream's would fall between two scrapes
IDLE_SECONDS, IDLE_GAPS = 3600.0, 3  # an entity is exported until it has been idle for both of these


def values_and_ranges(observed: Observed, scores: Scores, rows: Array) -> Array:
    """The PARTS of each field, as [rows, fields, 4]. An observation that has no score has no range."""
    values, is_scored = observed.observations.values, ~np.isnan(scores.score[rows])
    found = np.full((len(rows), values.shape[1], len(PARTS)), np.nan)
    found[:, :, 0] = values[rows]
    found[is_scored, :, 1:] = usual_ranges(scores.explain, rows[is_scored], values.shape[1]).transpose(0, 2, 1)
    return found


def _rows_of_events(observed: Observed) -> Array:
    """The observation that gives each event its score. In a window, an event may have two, and the later counts."""
    if observed.of_event is None:
        return np.arange(len(observed.step))
    rows = np.flatnonzero(observed.of_event)
    return rows[np.diff(observed.step[rows], append=-1) != 0]


class EventRanges(Subscriber):
    """The PARTS of each field, for every event."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.names = [f"{watch.name}.{field.text}.{part}" for field in watch.config.fields for part in PARTS]
        self._found: list[tuple[Array, Array]] = []

    def observe(self, observed: Observed, scores: Scores, anomalous: Array) -> None:
        rows = _rows_of_events(observed)
        positions = observed.events.timeline.position + observed.step[rows]
        self._found.append((positions, values_and_ranges(observed, scores, rows).reshape(len(rows), len(self.names))))

    def take(self, positions: range) -> Array:
        """A row for each of the events since the last call, and a column for each of `names`."""
        table = np.full((len(positions), len(self.names)), np.nan)
        for at, found in self._found:
            table[at - positions.start] = found
        self._found = []
        return table


class _Reasons(Subscriber):
    """Explaining is slow, so ordinary events get no reason."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._by_position: dict[int, str] = {}

    def observe(self, observed: Observed, scores: Scores, anomalous: Array) -> None:
        rows = _rows_of_events(observed)
        flagged = anomalous if observed.of_event is None else anomalous[observed.of_event[anomalous]]
        if len(explained := np.concatenate([rows[scores.score[rows] >= EXPLAINED_FROM], flagged])):
            positions = observed.events.timeline.position + observed.step[explained]
            last = dict(zip(positions.tolist(), explained.tolist(), strict=True))
            reasons = self._watch.incidents.reasons(observed, scores, np.array(list(last.values())))
            self._by_position.update(zip(last, reasons, strict=True))

    def take(self, first: int) -> dict[int, str]:
        """Those since the last call, by row of the batch that began at position `first`."""
        found, self._by_position = self._by_position, {}
        return {position - first: reason for position, reason in found.items()}


class ScoreEncoder:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._reasons = monitor, {name: _Reasons(watch) for name, watch in monitor.watches.items()}

    def encode(self, batch: Batch, result: Result) -> bytes:
        """JSON Lines, for the batch that the monitor has just processed."""
        reasons = {name: each.take(self._monitor.events - len(batch)) for name, each in self._reasons.items()}
        return encode_scores(batch, self._monitor.config.id, result, reasons)


class ExportedEntity(NamedTuple):
    name: dict[str, str]
    fields: dict[str, list[float]]  # the PARTS of each
    score: float
    is_firing: bool = False


class _Slot(msgspec.Struct):
    key: int
    seen: float = math.nan  # the watermark at its latest observation
    gap: float = 0.0  # since the one before
    held_until: float = -math.inf
    latest: ExportedEntity | None = None


class Exported(Subscriber):
    """The latest observation of up to `most` entities: the first to come, and any that has an anomaly.

    Of a window, it is the latest closed one, since an open one's counts are still rising.
    """

    def __init__(self, watch: Watch, most: int) -> None:
        super().__init__(watch)
        self._most = most
        self._slots: dict[int, _Slot] = {}  # by entity row, the least recently seen first
        self._has_slot = np.zeros(0, np.bool_)
        self._unread: dict[int, tuple[Observed, Scores, int]] = {}  # explained only once `entities` is called

    def observe(self, observed: Observed, scores: Scores, anomalous: Array) -> None:
        entity, keys = observed.observations.entity, observed.events.keys
        if len(self._has_slot) < len(keys):
            self._has_slot = grown(self._has_slot, len(keys))
        wanted = np.ones(len(entity), np.bool_) if observed.of_event is None else ~observed.of_event
        anomalous = anomalous[wanted[anomalous]][-self._most :]
        room = self._most - len(self._slots)
        newcomers = list(dict.fromkeys(entity[wanted & ~self._has_slot[entity]].tolist()))[:room] if room else []
        for each in (*newcomers, *entity[anomalous].tolist()):
            self._slots[each] = self._slots.pop(each, _Slot(int(keys[each])))
            self._has_slot[each] = True
            if len(self._slots) > self._most:
                self.forget(np.array([next(iter(self._slots))]))
        rows = np.flatnonzero(wanted & self._has_slot[entity])
        last_rows = dict(zip(entity[rows].tolist(), rows.tolist(), strict=True))
        for each, row in zip(entity[anomalous].tolist(), anomalous.tolist(), strict=True):
            if slot := self._slots.get(each):
                slot.held_until, self._unread[each] = observed.watermark[row] + HOLD_SECONDS, (observed, scores, row)
        for each, row in last_rows.items():
            slot = self._slots[each] = self._slots.pop(each)
            now = (
                watermark
                if (watermark := observed.watermark.item(row)) > UNSET
                else observed.observations.time.item(row)
            )
            slot.gap, slot.seen = now - slot.seen if now > slot.seen else slot.gap, now
            if now >= slot.held_until:
                self._unread[each] = observed, scores, row

    def forget(self, entities: Array) -> None:
        entities = entities[entities < len(self._has_slot)]
        for each in entities[self._has_slot[entities]].tolist():
            del self._slots[each]
            self._unread.pop(each, None)
        self._has_slot[entities] = False

    def entities(self, now: float) -> list[ExportedEntity]:
        """`now` is the time that events have reached. An idle entity gives up its place here."""
        config, tracker = self._watch.config, self._watch.incidents.tracker
        for each, (observed, scores, row) in self._unread.items():
            names = observed.events.entity_names
            texts = names.name(each) if names else texts_at(config.by, observed.events.batch, observed.step[row])
            parts = values_and_ranges(observed, scores, np.array([row]))[0].tolist()
            fields = {measure.text: numbers for measure, numbers in zip(config.scored_fields, parts, strict=False)}
            name = dict(zip(config.by, texts, strict=True))
            self._slots[each].latest = ExportedEntity(name, fields, scores.score.item(row))
        self._unread = {}
        least = max(IDLE_SECONDS, IDLE_GAPS * (config.step or 0.0))
        idle = [each for each, slot in self._slots.items() if now - slot.seen > max(least, IDLE_GAPS * slot.gap)]
        self.forget(np.array(idle, np.intp))
        slots = self._slots.values()
        return [slot.latest._replace(is_firing=tracker.is_firing(slot.key)) for slot in slots if slot.latest]
