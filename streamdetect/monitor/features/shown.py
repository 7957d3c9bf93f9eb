"""Keeps the `show` fields of the events in open windows, to tell a window's commonest values when it is anomalous.

An event costs one append, and all counting waits for an incident. When the log is too long, the entities with the most
events are sampled, and each event that stays counts for 1 / its chance of staying (Horvitz and Thompson, 1952).
"""

from collections.abc import Sequence

import numpy as np

from streamdetect.arrays import Array, grown, record, scrambled
from streamdetect.compiled import kernel
from streamdetect.events import Batch, Column
from streamdetect.events.column import PackedTexts, TextColumn
from streamdetect.monitor.features.names import LONGEST_NAME, cut_name
from streamdetect.monitor.incidents.incident import Shown
from streamdetect.stateful import SchemaError, State, Stateful, stored

THIN_EVERY = 1 << 16  # events of the stream
_MOST_BYTES = 16e6  # that a thinning leaves
_MOST_COUNTED = 4096  # events of one window, roughly
_COMMONEST = 5
# An event's texts are those numbered `text`, `text + stride` and so on, one for each field.
_EVENT = record(pane="i8", position="i8", chance="f4", text="i4", stride="i4")


class ShownLog(Stateful):
    """Events in the order of the stream. Its arrays have spare room at their ends, except when they are stored."""

    fields: list[str] = stored("fields")
    entity: Array = stored("entity", rows="events")  # -1 for a late event, and once the entity is evicted
    events: Array = stored("events", rows="events")
    chars: Array = stored("chars", rows="bytes")
    ends: Array = stored("ends", rows="texts")

    def __init__(self, fields: Sequence[str] = (), step: float = 0.0, span: int = 0) -> None:
        self.fields, self._step, self._span = list(fields), step, span
        self.max_bytes = _MOST_BYTES
        self.clear()

    def clear(self) -> None:
        self.entity, self.events = np.zeros(0, np.int32), np.zeros(0, _EVENT)
        self.chars, self.ends, self._size = np.zeros(0, np.uint8), np.zeros(0, np.intp), 0

    def state(self) -> State:
        self.entity, self.events = self.entity[: self._size], self.events[: self._size]
        self.chars, self.ends = self.chars[: len(self._texts.chars)], self._texts.ends
        return super().state()

    def restore(self, state: State) -> None:
        """After an edit of `show`, the open windows start again with nothing to show."""
        if not self.fields or state.get("fields") != self.fields:
            self.clear()
            return
        super().restore(state)
        self._size, sizes = len(self.events), np.diff(self.ends, prepend=-1, append=len(self.chars))
        if len(self.ends) != self._size * len(self.fields) or sizes.min() < 1:
            raise SchemaError("it does not fit the events and their texts", "ends")

    def forget(self, entities: Array) -> None:
        self.entity[np.isin(self.entity, entities)] = -1

    def add(self, batch: Batch, entity: Array, time: Array, position: int) -> None:
        steps = np.flatnonzero(entity >= 0)
        if not len(steps):
            return
        added = PackedTexts.concat([_packed(batch.column(field), steps) for field in self.fields])
        texts, events = self._texts, np.empty(len(steps), _EVENT)
        events["pane"], events["position"], events["chance"] = np.floor(time[steps] / self._step), position + steps, 1
        events["text"], events["stride"] = len(texts.ends) + np.arange(len(steps)), len(steps)
        self.entity = _appended(self.entity, self._size, entity[steps])
        self.events = _appended(self.events, self._size, events)
        self.ends = _appended(self.ends, len(texts.ends), added.ends + len(texts.chars))
        self.chars = _appended(self.chars, len(texts.chars), added.chars)
        self._size += len(steps)

    def drop_late(self, late: Array) -> None:
        """`late` has an entry for each of the events last added."""
        self.entity[self._size - len(late) : self._size][late] = -1

    def thin(self, first_window: Array) -> None:
        """Drop the events that lie before each entity's `first_window`, and sample the rest if they do not fit."""
        entity, events = self.entity[: self._size], self.events[: self._size]
        rows = np.flatnonzero((entity >= 0) & (events["pane"] + self._span > first_window[entity]))
        bytes_per_event = 4 + _EVENT.itemsize + sum(part.nbytes for part in self._texts) / max(self._size, 1)
        chance, room = events["chance"][rows], min(self.max_bytes, _MOST_BYTES) / bytes_per_event
        if len(rows) > room:
            totals = np.bincount(entity[rows], 1 / chance)
            quota = totals.max()
            while np.minimum(totals, quota).sum() > room:
                quota /= 2
            chance = np.minimum(chance, quota / totals[entity[rows]])
            stays = _uniform(events["position"][rows]) < chance
            rows, chance = rows[stays], chance[stays]
        self.chars, self.ends = self._texts_of(rows)
        self.entity, self.events, self._size = entity[rows], events.take(rows), len(rows)
        self.events["chance"], self.events["text"], self.events["stride"] = chance, np.arange(len(rows)), len(rows)

    def find(self, entity: int, window: int, count: int, position: int, late: Array, *, is_open: bool) -> Array:
        """The rows of a window that had `count` events at this position. `late` are the positions not yet dropped."""
        rows = np.empty(self._size, np.intp)
        rows = rows[: _select(self.entity, self.events, int(entity), window - self._span, window, rows)]
        at = self.events["position"][rows]
        within = ~np.isin(at, late)
        # The event at this position may have come just after its window closed.
        has_latest = is_open or np.count_nonzero(within & (at < position)) == count - 1
        return np.asarray(rows[within & (at < position + has_latest)])

    def latest(self, rows: Array) -> dict[str, str | None]:
        return dict(zip(self.fields, TextColumn(self._texts_of(rows[-1:])).texts, strict=False))

    def commonest(self, rows: Array, count: int) -> list[Shown]:
        """Of a field in which nothing repeats, such as an id, only the latest value."""
        if not len(rows):
            return []
        chance = np.minimum(self.events["chance"][rows], _MOST_COUNTED / count)
        counted = _uniform(self.events["position"][rows]) < chance
        counted[-1] = True
        rows, weight, shown = rows[counted], 1 / chance[counted], []
        texts, is_sample = TextColumn(self._texts_of(rows)), len(rows) < count
        for number, field in enumerate(self.fields):
            column = texts.slice(number * len(rows), (number + 1) * len(rows))
            present = np.flatnonzero(column.codes)[::-1]
            _, latest, value, repeats = np.unique(column.codes[present], True, True, True)
            counts = np.bincount(value, weight[present]) * (count / weight.sum())
            counts[repeats == 1] = 1  # in a sample, nothing shows that it stands for more
            for each in np.lexsort((latest, -counts))[: 1 if len(latest) == len(present) else _COMMONEST]:
                text = str(column.text(present[latest[each]]))
                shown.append(Shown(field, text, round(float(counts[each])), is_sample))
        return shown

    @property
    def _texts(self) -> PackedTexts:
        ends = self.ends[: self._size * len(self.fields)]
        chars = self.chars[: ends[-1] + 1 if len(ends) else 0]
        chars.flags.writeable = False  # as the kernels are compiled for
        return PackedTexts(chars, ends)

    def _texts_of(self, rows: Array) -> PackedTexts:
        """Field by field."""
        fields = np.arange(len(self.fields))[:, None]
        return self._texts.take((self.events["text"][rows] + self.events["stride"][rows] * fields).ravel())


@kernel
def _select(entities: Array, events: Array, entity: int, after: int, last: int, rows: Array) -> int:
    """Fill `rows` with the entity's events in the panes from `after` + 1 to `last`, and return how many they are."""
    count = 0
    for row in range(len(rows)):
        if entities[row] == entity and after < events[row].pane <= last:
            rows[count], count = row, count + 1
    return count


def _packed(column: Column, steps: Array) -> PackedTexts:
    column = column if len(steps) == len(column) else column.take(steps)
    packed = column.packed()
    sizes = np.diff(packed.ends, prepend=-1) - 1
    if sizes.max() <= LONGEST_NAME and np.count_nonzero(packed.chars == 0) <= len(steps):
        return packed
    return Column([cut_name(text).replace("\0", "\\0") for text in column.texts]).packed()


def _appended(table: Array, used: int, rows: Array) -> Array:
    if used + len(rows) > len(table):
        table = grown(table, 2 * (used + len(rows)))
    table[used : used + len(rows)].view(np.uint8)[:] = rows.view(np.uint8)  # quicker than field by field
    return table


def _uniform(positions: Array) -> Array:
    """A pseudo-random number from 0 to 1 for each event. An event is sampled while that is below its chance."""
    return scrambled(positions) / 2.0**64
