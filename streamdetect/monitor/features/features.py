"""A watch's first part: filters events, finds their entities' rows, and makes observations of events or windows."""

import math
from collections import deque
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, filled
from streamdetect.compiled import kernel
from streamdetect.config import WatchConfig
from streamdetect.config.rules import Rule
from streamdetect.detectors.contract import LEARN, PEEK, Observations
from streamdetect.events import Batch, combine_codes
from streamdetect.events.masking import clear_name
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.features.entities import EntityTable, ReadOnlyTable, entity_keys
from streamdetect.monitor.features.formulas import WindowFormulas
from streamdetect.monitor.features.names import CategoryNames, EntityNames
from streamdetect.monitor.features.readings import Readings
from streamdetect.monitor.features.shown import THIN_EVERY, ShownLog
from streamdetect.monitor.features.windows import CLOSED, PROVISIONAL, QUIET, Windows
from streamdetect.monitor.tables import TablesInForce
from streamdetect.stateful import Stateful, stored

OUTCOMES = ("scored", "warming_up", "filtered", "missing_field", "late", "duplicate", "rejected")
_MOST_GROUPS = 65_536  # later peer groups fall back on the next wider one
_NO_ROWS = np.zeros(0, np.int32)


class IndexedEvents(NamedTuple):
    """Consecutive steps whose events have been given entity rows. No entity is evicted among them."""

    batch: Batch
    timeline: Timeline
    entity: Array  # -1 where the watch does not take the event
    new: Array  # the event is its entity's first
    peers: Array
    values: Array
    codes: Array
    late: Array  # filled in by windows
    evicted: Array  # the rows that were freed just before these events, and may belong to other entities now
    keys: Array  # by entity row
    entity_names: EntityNames | None  # only with windows
    category_names: CategoryNames
    shown: ShownLog
    last: bool = False  # the stream ends here


class Observed(NamedTuple):
    """Observations, with the steps of `events` at which they were made."""

    events: IndexedEvents
    observations: Observations
    step: Array
    watermark: Array  # for a closed window, the time at which it was due to close
    of_event: Array | None  # which rows give their step's event its score (the rest are closed windows); None for all
    may_fire: Array | None  # None for all
    quiet: Array | None = None  # which rows are windows that lack events because the whole stream is quiet
    terms: Batch | None = None  # for a rule, the columns that it reads

    def between(self, start: int, stop: int) -> "Observed":
        rows = slice(start, stop)
        optional = (None if column is None else column[rows] for column in (self.of_event, self.may_fire, self.quiet))
        of_event, may_fire, quiet = optional
        return Observed(
            self.events, self.observations.take(rows), self.step[rows], self.watermark[rows], of_event, may_fire, quiet,
            None if self.terms is None else self.terms.slice(start, stop),
        )  # fmt: skip


class Features(Stateful):
    entities: EntityTable = stored("entities")
    groups: EntityTable = stored("peer_groups", own_rows=True)
    readings: Readings = stored("readings")
    windows: Windows | None = stored("windows")
    entity_names: EntityNames | None = stored("entity_names")
    category_names: CategoryNames = stored("category_names")
    formulas: WindowFormulas = stored("formulas")
    shown: ShownLog = stored("shown", own_rows=True)
    outcomes: dict[str, int] = stored("outcomes")  # every event is counted under one of the OUTCOMES

    def __init__(
        self, config: WatchConfig, lateness: float | None, category_names: int, group_fields: list[str]
    ) -> None:
        self._config = config
        self.entities, self.groups = EntityTable(config.max_entities), EntityTable(_MOST_GROUPS)
        self.readings = Readings(config)
        self.formulas = formulas = WindowFormulas(config)
        self.shown = ShownLog()
        self.windows, self.entity_names = None, None
        self.category_names = CategoryNames(config.categories, category_names)
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        tallies = config.tallies_read.items() if config.rule else ()  # a rule's count of labels does not decay
        self._exact_counts = [(name, each.exact_column) for name, each in tallies if each.kind == "label_count"]
        # Entities evicted for lack of memory since this process started. Those idle for longer than `_needed_for`
        # seconds are not counted: a rule on a window loses nothing by forgetting them.
        self._evicted_early, self._needed_for = 0, np.inf
        self.lateness = 0.0  # how long after its end a window closes, at the least
        if config.aggregated and config.window and config.step:
            self.windows = Windows(
                [str(measure.aggregate) for measure in config.inputs], config.window, config.step, lateness,
                per_entity=bool(config.by), early=formulas.early, provisional=formulas.provisional,
                zeros=formulas.judge_empty_windows(), revises=bool(config.rule),
            )  # fmt: skip
            self.shown = ShownLog(config.show, config.step, round(config.window / config.step))
            self.lateness = self.windows.lateness
            if config.rule and not (self.readings.seen or formulas.judge_empty_windows()):
                self._needed_for = 2 * config.window + self.lateness
            self.entity_names = EntityNames(config, group_fields)
        self._tables = [each for each in (self.readings, self.windows, self.entity_names) if each]
        self._reserve()

    @property
    def bytes_per_entity(self) -> int:
        return self.entities.bytes_per_entity + sum(each.bytes_per_entity for each in self._tables)

    def limit_memory(self, entities: int, pool_bytes: float) -> None:
        """Call this before any event, or any stored state, is taken in. Panes and first_seen() get a pool each."""
        self.shown.max_bytes = pool_bytes / 8
        for seen in self.readings.seen:
            pairs = int(pool_bytes / len(self.readings.seen) / EntityTable.bytes_per_entity)
            seen.pairs.limit = max(pairs, seen.pairs.capacity)
        self.entities.limit = max(min(entities, self._config.max_entities), self.entities.capacity)
        if self.windows:
            self.windows.max_bytes = pool_bytes

    @property
    def lost_to_memory(self) -> int:
        """The entities that were forgotten, or lost their open windows or a value seen, because of `max_memory`."""
        values = sum(seen.forgotten for seen in self.readings.seen)
        return self._evicted_early + values + (self.windows.dropped if self.windows else 0)

    def index(self, batch: Batch, timeline: Timeline) -> Iterator[IndexedEvents]:
        """The batch, cut wherever the entity table must evict or the log of `show` is thinned.

        Finish with each part before the next.
        """
        if self._exact_counts:
            batch = batch.adding(
                {name: batch.columns.get(exact, batch.column(name)) for name, exact in self._exact_counts}
            )
        values, codes = self.readings.inputs(batch), np.empty((len(batch), len(self._config.categories)), np.uint64)
        for column, field in enumerate(self._config.categories):
            codes[:, column] = batch.column(field).codes
        keys = self._keys(batch, self._blank(values, codes), timeline.duplicate)
        peers, seen = self._peers(batch, keys), np.fmax(timeline.time, timeline.watermark)
        start, evicted = 0, _NO_ROWS
        while True:
            end = start + THIN_EVERY - (timeline.position + start) % THIN_EVERY if self.shown.fields else len(keys)
            entity, new = self.entities.place(keys[start:end], seen[start:end])
            self._reserve()
            stop = start + len(entity)
            if stop > start:
                is_whole, rows = len(entity) == len(keys), slice(start, stop)
                events = IndexedEvents(
                    batch if is_whole else batch.slice(start, stop),
                    timeline if is_whole else timeline.between(start, stop),
                    entity, new, peers[rows], values[rows], codes[rows], np.zeros(len(entity), np.bool_), evicted,
                    self.entities.rows["key"], self.entity_names, self.category_names, self.shown,
                )  # fmt: skip
                yield self._look_back(events) if self.readings.look_back else events
            if stop == len(keys):
                return
            start, evicted = stop, self._evict(timeline.watermark[stop]) if stop < end else _NO_ROWS

    def idle(self, empty: Batch, timeline: Timeline, *, last: bool) -> IndexedEvents:
        """One step without an event."""
        config, entity, false = self._config, np.full(1, -1, np.int32), np.zeros(1, np.bool_)
        peers, values = np.zeros((1, len(config.peers)), np.int32), np.zeros((1, len(config.inputs)))
        codes = np.zeros((1, len(config.categories)), np.uint64)
        return IndexedEvents(
            empty, timeline, entity, false, peers, values, codes, false, _NO_ROWS,
            self.entities.rows["key"], self.entity_names, self.category_names, self.shown, last,
        )  # fmt: skip

    def observe(self, events: IndexedEvents) -> Iterator[Observed]:
        self.category_names.add(events.batch, events.codes, events.entity)
        if self.windows and self.entity_names:
            return self._observe_windows(events, self.windows, self.entity_names)
        return _observe_events(events, self._config.rule)

    def rows_of(self, batch: Batch) -> Array:
        """Each event's entity row, or -1 if it has none yet."""
        return self.entities.find(self._entity_keys(batch))

    def copy_for(self, entity: int | None) -> "Features":
        """A copy that knows only this entity, in row 0, or none. It can take one event, and so changes nothing here."""
        own = copy(self)
        own.entities, own.groups = EntityTable(1), ReadOnlyTable(self.groups)
        if entity is not None:
            own.entities.place(self.entities.rows["key"][entity : entity + 1].copy(), np.zeros(1))
        own.readings, own.windows = self.readings.copy_for(entity), self.windows and self.windows.copy_for(entity)
        own.entity_names = self.entity_names and self.entity_names.copy_for(entity)
        own.category_names, own.formulas = copy(self.category_names), copy(self.formulas)
        own.category_names.newer, own.outcomes = dict(self.category_names.newer), dict(self.outcomes)
        own.shown = ShownLog()
        return own

    def release(self, events: IndexedEvents) -> None:
        """Call this once nothing more will be asked about these events' observations."""
        if events.last:
            self.shown.clear()
        elif self.windows and self.shown.fields and len(events.batch):
            self.shown.drop_late(events.late[events.entity >= 0])
            if (events.timeline.position + len(events.batch)) % THIN_EVERY == 0:
                self.shown.thin(self.windows.first_changeable)

    def count_late(self, batch: Batch, timeline: Timeline) -> None:
        """Only count the events that come too late for their windows. The watch can score nothing after this."""
        for events in self.index(batch, timeline):
            if self.windows:
                events.values[:] = np.nan  # they have no bearing on lateness, and so need not be aggregated
                deque(self.windows.observe(events.timeline, events.entity, events.values, events.late), maxlen=0)
            self.outcomes["late"] += _count(events.late)

    def count_outcomes(self, events: IndexedEvents, score: Array) -> None:
        scored = len(score) - _count(np.isnan(score))
        self.outcomes["scored"] += scored
        if scored < len(score):
            self.outcomes["late"] += (late := _count(events.late))
            self.outcomes["warming_up"] += _count(events.entity >= 0) - scored - late

    def close_filtered(self, tables: TablesInForce) -> None:
        """Drop the windows of entities that a new `where` or table leaves out, or they would seem to fall silent."""
        names, where = self.entity_names, self._config.where
        if not (self.windows and names and where):
            return
        columns = names.columns(self._config.by + self._config.peers, np.arange(len(names.peers)))
        tables.join(entities := Batch(columns, None, np.zeros(len(names.peers), np.uint8)))
        if set(where.fields) <= entities.columns.keys() and tables.config.works_on_tokens(where):
            self.windows.forget(np.flatnonzero(~where.holds(entities)).astype(np.int32))

    def end_training(self) -> None:
        """The stream does not continue the training file, so no gap, rate or count may span the two."""
        self.readings.previous[:] = 0
        self.outcomes = dict.fromkeys(OUTCOMES, 0)

    def _reserve(self) -> None:
        if len(self.readings.previous) < self.entities.capacity:
            for each in self._tables:
                each.reserve(self.entities.capacity)

    def _evict(self, now: float) -> Array:
        idle_seconds, evicted = now - self.entities.rows["seen"], self.entities.evict(now)
        if self.entities.limit < self._config.max_entities:
            self._evicted_early += len(evicted) - _count(idle_seconds[evicted] > self._needed_for)
        self.readings.forget(evicted)
        self.shown.forget(evicted)
        if self.windows:
            self.windows.forget(evicted)
        return evicted

    def _entity_keys(self, batch: Batch) -> Array:
        return entity_keys([batch.column(field).codes for field in self._config.by], len(batch))

    def _keys(self, batch: Batch, blank: Array, duplicate: Array | None) -> Array:
        """Each event's entity key. An event that the watch does not take gets 0, and is counted under the reason."""
        keys, where = self._entity_keys(batch), self._config.where
        unwanted = ~where.holds(batch) if where else batch.rejected.astype(np.bool_)
        if duplicate is not None:
            unwanted = unwanted | duplicate
        keys[unwanted | blank] = 0
        if untaken := len(keys) - _count(keys):
            rejected, left_out = _count(batch.rejected), _count(unwanted)
            duplicates = 0 if duplicate is None else _count(duplicate)
            self.outcomes["duplicate"] += duplicates
            self.outcomes["rejected"] += rejected
            self.outcomes["filtered"] += left_out - rejected - duplicates
            self.outcomes["missing_field"] += untaken - left_out
        return keys

    def _peers(self, batch: Batch, keys: Array) -> Array:
        """Each event's peer group at each level: by the first field of `peers`, by the first two, and so on."""
        if not self._config.peers:
            return np.empty((len(keys), 0), np.int32)
        codes = [batch.column(field).codes for field in self._config.peers]
        groups = np.empty((len(keys), len(codes)), np.uint64)
        for level in range(len(codes)):
            groups[:, level] = combine_codes(codes[: level + 1])
        groups[keys == 0] = 0
        rows, _ = self.groups.place(groups.ravel(), np.zeros(groups.size), stop_when_full=False)
        return rows.reshape(groups.shape)

    def _blank(self, values: Array, codes: Array) -> Array:
        """Which events hold none of the watch's fields. A rule on single events may test for null, so gets them."""
        blank = np.zeros(len(values), np.bool_)
        if self.windows or not self._config.rule:
            _mark_blank(values, codes, blank)
        return blank

    def _look_back(self, events: IndexedEvents) -> IndexedEvents:
        """Fill in the gaps, rates and first_seen(), now that each event has its entity."""
        batch = self.readings.complete(events.values, events.batch, events.entity, events.keys, events.timeline)
        if not self.windows:  # an entity's first event has no gap or rate, and nor has a counter's reset
            blank = (events.entity >= 0) & self._blank(events.values, events.codes)
            events.entity[blank] = -1
            self.outcomes["missing_field"] += _count(blank)
        return events._replace(batch=batch)

    def _observe_windows(self, events: IndexedEvents, windows: Windows, names: EntityNames) -> Iterator[Observed]:
        """An open window is scored without being learned. A closed one is learned, once, and dated by its end."""
        if events.new.any():
            steps = np.flatnonzero(events.new)
            names.add(events.batch, steps, events.entity[steps], events.peers[steps])
        names.add_grouped(events.batch, events.entity, events.new)
        timeline = events.timeline
        if self.shown.fields:
            self.shown.add(events.batch, events.entity, timeline.time, timeline.position)
        sums_fall_from = self.formulas.find_negatives(events.values, events.entity)
        for values, rows in windows.observe(timeline, events.entity, events.values, events.late, last=events.last):
            step, entity, kind, watermark = (rows[name].copy() for name in ("step", "entity", "kind", "watermark"))
            is_open, terms = kind < CLOSED, None
            for column, first in sums_fall_from.items():
                values[is_open & (step >= first), column] = np.nan
            if self.formulas.are_needed:
                terms = self.formulas.terms(values, events.batch, names, entity)
                values = self.formulas.fields(terms, kind)
            observations = Observations(
                values,
                np.zeros((len(rows), 0), np.uint64),
                np.where(is_open, timeline.time[step], (rows["window"] + 1) * windows.step),
                entity,
                names.peers.take(entity, axis=0),
                np.where(is_open | rows["repeated"], np.uint8(PEEK), np.uint8(LEARN)),
                (kind != CLOSED) & (kind != QUIET),
                rows["events"].astype(np.float64),
            )
            may_fire = kind != PROVISIONAL if self._config.early else ~is_open
            if self._config.min_count > 1:
                may_fire &= rows["events"] >= self._config.min_count
            yield Observed(events, observations, step, watermark, is_open, may_fire, kind == QUIET, terms)
        if events.last:
            windows.clear()


def _observe_events(events: IndexedEvents, rule: Rule | None) -> Iterator[Observed]:
    timeline, steps = events.timeline, (events.entity >= 0).nonzero()[0]
    if size := len(steps):
        columns = [events.values, events.codes, timeline.time, events.entity, events.peers, timeline.watermark]
        *columns, watermark = columns if size == len(events.entity) else [each[steps] for each in columns]
        observations = Observations._make(
            [*columns, filled(size, LEARN, np.uint8), np.zeros(size, np.bool_), filled(size, 1.0)]
        )
        terms = events.batch if rule else None
        if rule and size < len(events.entity):
            read = rule.formula.expression.fields
            terms = events.batch.only({*read, *map(clear_name, read)}).take(steps)
        yield Observed(events, observations, steps, watermark, None, None, None, terms)


@kernel
def _mark_blank(values: Array, codes: Array, blank: Array) -> None:
    for row in range(len(blank)):
        blank[row] = True
        for column in range(values.shape[1]):
            blank[row] &= math.isnan(values[row, column])
        for column in range(codes.shape[1]):
            blank[row] &= not codes[row, column]


def _count(marks: Array) -> int:
    return int(np.count_nonzero(marks))
