"""Labels, for the whole monitor: joined by id to the events that wait for them, and counted by a field's values."""

import math
import re
from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record, scrambled
from streamdetect.backlog import Backlog, is_sampled
from streamdetect.compiled import kernel
from streamdetect.config import Config
from streamdetect.config.measures import UNDERCOUNTED
from streamdetect.detectors.catalogue import LEARN_FROM_LABELS
from streamdetect.detectors.supervised.examples import ANOMALOUS, LABEL_UPDATE, NORMAL, UNLABELLED, LabelUpdates
from streamdetect.errors import InputError
from streamdetect.events import Batch, Column, Decoder, Schema
from streamdetect.events.operations import on_texts
from streamdetect.events.values import plain
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features.entities import EntityTable, row_copy
from streamdetect.stateful import ANY, State, Stateful, checked_array, stored, under

MOST_SCHEDULED = 1_000_000  # labels whose time has not come
# An event's wait counts from `start`, and its label came `delay` after that. `back` is how many rows before it the
# previous event with the same hash of the id is, or 0.
_WAITING = record(id="u8", start="f8", delay="f4", back="u4", label="i1")
_LONGEST_REVIEW = 65_536  # events
_LABEL = record(id="u8", at="f8", label="i1")
_COUNTS = record(joined="i8", unmatched="i8", joined_later="i8", unreadable="i8", cut_short="i8", without_id="i8")
_EARLY = (16_384, 8)  # buckets, and labels in each
_HINDSIGHT = 8  # events after which the watermark has caught up with any timestamp that was right
_SUMS = record(anomalous="f8", events="f8", at="f8", exact="i8")
# An anomalous label that is in the `exact` count of the entity in `row`, unless that is -1.
_COUNTED = record(position="i8", at="f8", row="i4")
_MOST_COUNTED = 1_000_000
_ZERO_DECIMALS, _WHOLE_NUMBER = re.compile(rb"\.0+\0"), re.compile(r"^(-?[0-9]+)\.0+$")
_DECIMALS = 4  # a decayed count is rounded to 0, or methods would take their scale from remains such as 1e-40


class LabelStatus(msgspec.Struct, frozen=True):
    """Each label read is `joined`, `unmatched`, `unreadable` or still `scheduled`."""

    joined: int
    unmatched: int  # no waiting event had its id
    joined_later: int  # of the unmatched, those whose event came after all
    unreadable: int
    scheduled: int
    waiting: int  # events
    cut_short: int  # events that there was no room to keep for the whole wait
    without_id: int  # events


class LabelBatch(NamedTuple):
    """The argument of `Monitor.take_labels`."""

    ids: Array  # codes
    anomalous: Array  # 1 or 0. Anything else, or a missing id, makes a label unreadable
    at: Array  # minus infinity for a label that counts at once
    keys: dict[str, Array]  # codes, of the fields that labels are counted by, where a label holds them

    @property
    def readable(self) -> Array:
        return np.asarray((self.ids != 0) & ((self.anomalous == 0) | (self.anomalous == 1)))


class LabelReader:
    """Turns the records of `labels.source` into labels."""

    def __init__(self, config: Config) -> None:
        assert config.labels
        self._id, self._field, time = config.labels.id or str(config.id), config.labels.field, config.labels.time
        self._masks, self._event_id, self._keys = config.sensitive, str(config.id), _repeated_fields(config)
        names = [self._id, *self._keys]
        fields = [*names, *(self._field.fields if self._field else [])]
        optional = set(self._keys) - {self._id}
        schema = Schema(fields, None, time, config.labels.time_format, config.timezone, names, optional=optional)
        self.decoder = Decoder(schema)
        self.needs = " and ".join(filter(None, [self._id, f"0 or 1 in {self._field}" if self._field else None, time]))

    def read(self, batch: Batch, *, is_first: bool) -> LabelBatch:
        if is_first and (event_time := self.decoder.schema.event_time):
            event_time.check_first(batch, "`labels.time`")
        anomalous = self._field.evaluate(batch).numbers if self._field else np.ones(len(batch))
        at = np.full(len(batch), -np.inf) if batch.time is None else batch.time
        keys = {field: _codes(self._masks.apply(field, batch.column(field))) for field in self._keys}
        return LabelBatch(_codes(self._masks.apply(self._event_id, batch.column(self._id))), anomalous, at, keys)


def _repeated_fields(config: Config) -> list[str]:
    """The fields that labels are counted by. A label that holds them counts even if its event has been dropped.

    There are none without `labels.time`, since a label could then count before its event is scored.
    """
    counted_by = {read.field for watch in config.watches.values() for read in watch.tallies_read.values()}
    return sorted(counted_by) if config.labels and config.labels.time else []


def label_arrays(ids: Any, anomalous: Any, at: Any, config: Config) -> LabelBatch:
    """The arguments of `Monitor.label`, as arrays of one length."""
    codes = _codes(config.sensitive.apply(str(config.id), _column(ids)))
    labels, times = _column(anomalous).numbers, _column(at).numbers
    for name, values in (("anomalous", labels), ("at", times)):
        if len(values) not in (1, len(codes)):
            raise InputError(f"there are {len(codes)} ids but {len(values)} in `{name}`. Give one, or one for each id.")
    if at is not None and np.isnan(times).any():
        raise InputError(
            "`at` must be epoch seconds, such as datetime.timestamp() gives. Without it, a label counts at once."
        )
    times = np.resize(np.nan_to_num(times, nan=-np.inf), len(codes))
    return LabelBatch(codes, np.resize(labels, len(codes)), times, {})


def _codes(column: Column) -> Array:
    """17.0 is 17 here, since pandas writes a column of ids that way as soon as one of them is missing."""
    if column.is_numbers or not _ZERO_DECIMALS.search(column.packed().chars.data):
        return column.codes
    return on_texts(lambda text: _WHOLE_NUMBER.sub(r"\1", text), column).codes


def _column(given: Any) -> Column:
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    return Column([plain(value) for value in ([given] if is_one else given)])


class _LabelJoin(Stateful):
    """Keeps each event until its wait ends, when it counts as normal unless a label has said otherwise.

    If more than `most` would wait, the latest are all kept, and of the older ones a random sample. An event that is
    dropped gets no label at all. A method's examples come from that same sample, so both classes are thinned alike.
    """

    waiting: Backlog = stored("waiting")  # with a column of codes for each field that labels are summed over
    scheduled: Array = stored("scheduled", rows=ANY)  # the labels whose time has not come, in order of `at`
    scheduled_keys: dict[str, Array] = stored("scheduled_keys")  # their own codes for those fields, or 0
    # Labels that found no event. One may have overtaken its event, as happens whenever the monitor is catching up.
    early: Array = stored("early")
    counts: Array = stored("counts")
    watermark: float = stored("watermark")

    def __init__(self, wait: float, fields: list[str]) -> None:
        self.wait = wait
        self.waiting = Backlog({"event": _WAITING} | {f"by {field}": np.uint64 for field in fields})
        self.scheduled = np.zeros(0, _LABEL)
        self.scheduled_keys = {field: np.zeros(0, np.uint64) for field in fields}
        self.early = np.zeros(_EARLY, record(id="u8", label="i1"))
        self.counts = np.zeros(1, _COUNTS)
        self.watermark = UNSET
        self._heads = np.zeros(0, np.int64)  # by hash of the id, the latest row of a chain, plus `_dropped`
        self._dropped = 0

    def restore(self, state: State) -> None:
        """The config may have gained or lost fields. The events that were waiting have no value in a new one."""
        if isinstance(waiting := state.get("waiting"), dict) and isinstance(found := waiting.get("columns"), dict):
            blank = np.zeros(np.size(found.get("position", ())), np.uint64)
            state = state | {"waiting": {"columns": {name: found.get(name, blank) for name in self.waiting.columns}}}
        fields = list(self.scheduled_keys)
        super().restore(state)
        blank = np.zeros(len(self.scheduled), np.uint64)
        with under("scheduled_keys"):
            self.scheduled_keys = {
                field: checked_array(self.scheduled_keys.get(field, blank), blank) for field in fields
            }
        self._heads = self._heads[:0]

    def schedule(self, batch: LabelBatch) -> None:
        (ids, anomalous, at, keys), readable = batch, batch.readable
        labels = np.empty(np.count_nonzero(readable), _LABEL)
        labels["id"], labels["at"] = ids[readable], at[readable]
        labels["label"] = np.where(anomalous[readable], ANOMALOUS, NORMAL)
        self.counts["unreadable"] += len(ids) - len(labels)
        self.counts["unmatched"] += max(len(self.scheduled) - MOST_SCHEDULED, 0)
        labels = np.concatenate([self.scheduled[-MOST_SCHEDULED:].view(np.uint8), labels.view(np.uint8)]).view(_LABEL)
        self.scheduled = labels.take(order := np.argsort(labels["at"], kind="stable"))
        for field, codes in self.scheduled_keys.items():
            own = keys[field] if field in keys else np.zeros_like(ids)
            self.scheduled_keys[field] = np.r_[codes[-MOST_SCHEDULED:], own[readable]][order]

    def follow(self, timeline: Timeline, ids: Array, keys: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """The updates of a run of events, or of one step without any, and the `keys` of the events that they are of.

        A label whose event may have been dropped has its own keys, and a negative position that stands for its id.
        """
        added = self.waiting.extend(np.arange(timeline.position, timeline.position + len(ids)))
        for field, codes in keys.items():
            self.waiting[f"by {field}"][added] = codes
        rows, positions = self.waiting["event"], self.waiting["position"]
        if 2 * len(self._heads) <= len(rows):
            self._heads, self._dropped = np.full(1 << max(len(rows).bit_length() - 1, 10), -1, np.int64), 0
            _link_all(rows[: added.start], self._heads)
        updates = np.empty(len(self.scheduled) + len(rows), LABEL_UPDATE)
        ended, taken, found = _follow(
            ids, timeline.time, timeline.watermark, timeline.position, rows, self._dropped, self._heads,
            self.scheduled, self.early, self.wait, self.counts, updates,
        )  # fmt: skip
        due, self.scheduled, self.watermark = self.scheduled, self.scheduled[taken:], float(timeline.watermark[-1])
        updates, labelled_keys = updates[:found], {}
        joined = (at := updates["position"].copy()) >= 0
        for field, own in self.scheduled_keys.items():
            labelled_keys[field], self.scheduled_keys[field] = np.empty(found, np.uint64), own[taken:]
            labelled_keys[field][joined], labelled_keys[field][~joined] = (
                self.waiting[f"by {field}"][at[joined]],
                own[~at[~joined]],
            )
        updates["position"][joined] = positions[at[joined]]
        updates["position"][~joined] = ~(due["id"][~at[~joined]] >> np.uint64(1)).astype(np.int64)
        self.waiting.drop_first(ended)
        self._dropped += ended
        return updates, labelled_keys

    def thin(self, before: int, share: float) -> int:
        """Keep only this share of the events before that position. Returns how many were dropped."""
        positions = self.waiting["position"]
        self.waiting.keep((positions >= before) | is_sampled(positions, share))
        self.counts["cut_short"] += (dropped := len(positions) - len(self.waiting))
        self._heads = self._heads[:0]
        return dropped

    def reset_clock(self, time: float) -> None:
        """The watermark was wrongly far ahead. Events that came meanwhile must not wait for it to get there again."""
        np.minimum(self.waiting["event"]["start"], time, out=self.waiting["event"]["start"])
        self.watermark = time


@kernel
def _home(code: np.uint64, size: int) -> int:
    return int(np.int64(code >> np.uint64(20)) & (size - 1))


@kernel
def _link(rows: Array, row: int, dropped: int, heads: Array) -> None:
    if rows[row].id:
        home = _home(rows[row].id, len(heads))
        rows[row].back = row + dropped - heads[home] if heads[home] >= dropped else 0
        heads[home] = row + dropped


@kernel
def _link_all(rows: Array, heads: Array) -> None:
    for row in range(len(rows)):
        _link(rows, row, 0, heads)


@kernel
def _set_label(rows: Array, row: int, label: int, before: int, now: float, update: Any) -> int:
    """Returns how many updates that wrote: none for a label that is only repeated. Its `position` is still the row."""
    event = rows[row]
    if event.label == label:
        return 0
    update.position, update.before, update.label, update.at = row, before, label, now
    update.was, update.was_at = event.label, event.start + event.delay
    event.label, event.delay = label, now - event.start
    return 1


@kernel
def _keep_early(label: Any, bucket: Array) -> None:
    for slot in range(len(bucket) - 1, 0, -1):
        bucket[slot].id, bucket[slot].label = bucket[slot - 1].id, bucket[slot - 1].label
    bucket[0].id, bucket[0].label = label.id, label.label


@kernel
def _take_early(code: np.uint64, bucket: Array) -> int:
    label = UNLABELLED
    for slot in range(len(bucket) - 1, -1, -1):
        if code and bucket[slot].id == code:
            label, bucket[slot].id = bucket[slot].label, 0
    return label


@kernel
def _follow(
    ids: Array, time: Array, now: Array, position: int, rows: Array, dropped: int, heads: Array, scheduled: Array,
    early: Array, wait: float, all_counts: Array, updates: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Returns how many waits ended, how many scheduled labels were taken, and how many updates were written."""
    counts, oldest, taken, found = all_counts[0], 0, 0, 0
    for step in range(len(now)):
        here, row, clock, arriving = position + step, len(rows) - len(ids) + step, now[step], step < len(ids)
        while taken < len(scheduled) and scheduled[taken].at <= clock:
            label = scheduled[taken]
            match = heads[_home(label.id, len(heads))] - dropped
            while match >= oldest and rows[match].id != label.id:
                match = match - np.int64(rows[match].back) if rows[match].back else -1
            if match >= oldest:
                found += _set_label(rows, match, label.label, here, clock, updates[found])
                counts.joined += 1
            else:
                bucket = early[_home(label.id, len(early))]
                was = _take_early(label.id, bucket)
                if was != label.label and counts.cut_short:
                    update, found = updates[found], found + 1
                    update.position, update.before, update.label, update.at = ~taken, here, label.label, clock
                    update.was, update.was_at = was, clock
                _keep_early(label, bucket)
                counts.unmatched += 1
            taken += 1

        # One event dated years ahead must not keep all those behind it waiting.
        if arriving and row - _HINDSIGHT >= oldest and clock > UNSET:
            rows[row - _HINDSIGHT].start = min(rows[row - _HINDSIGHT].start, clock)
        while oldest < row and clock > rows[oldest].start + wait:
            if rows[oldest].id and rows[oldest].label == UNLABELLED:
                found += _set_label(rows, oldest, NORMAL, here, clock, updates[found])
            oldest += 1

        if arriving:
            rows[row].id, rows[row].start = ids[step], time[step] if time[step] > clock else clock
            _link(rows, row, dropped, heads)
            known = _take_early(ids[step], early[_home(ids[step], len(early))])
            if known != UNLABELLED:
                found += _set_label(rows, row, known, here + 1, clock, updates[found])
                counts.joined_later += 1
    return oldest, taken, found


class _LabelCounter(Stateful):
    """Exponentially decayed counts of events and of anomalous labels for each value of a field, such as a terminal.

    A weight falls by a factor of e in each `span`, so a steady count equals that of one span. A label ages from when
    it became known. Incidents quote the exact count of the last span, which `counted` keeps.
    """

    entities: EntityTable = stored("entities")
    sums: Array = stored("sums", rows=ANY)
    counted: Array = stored("counted", rows=ANY)

    def __init__(self, field: str, span: float, most: int) -> None:
        self.field, self.span = field, span
        self.entities = EntityTable(most)
        self.sums, self.counted = np.zeros(0, _SUMS), np.zeros(0, _COUNTED)

    def follow(self, timeline: Timeline, keys: Array, updates: Array, labelled_keys: Array) -> dict[str, Array]:
        """Each event's `label_count`, `label_share` and exact count, from the events and updates before it."""
        matters = (updates["label"] == ANOMALOUS) | (updates["was"] == ANOMALOUS)
        now = np.where(timeline.watermark > UNSET, timeline.watermark, np.fmax(timeline.time, UNSET))
        all_keys, times, update_of = keys, now[: len(keys)], np.full(len(keys), -1)
        updates, added, first = updates.compress(matters), len(self.counted), 0
        if len(updates):  # events and updates as one sequence
            places = updates["before"] - timeline.position
            all_keys, times = np.insert(keys, places, labelled_keys[matters]), np.insert(times, places, updates["at"])
            update_of = np.insert(update_of, places, np.arange(len(updates)))
            self.counted = grown(self.counted, added + len(updates))

        seen, start = np.full((len(all_keys), 3), np.nan), 0
        while True:
            rows, _ = self.entities.place(all_keys[start:], times[start:])
            self.sums, run = grown(self.sums, self.entities.capacity), slice(start, start + len(rows))
            first, added = _add_up(
                rows, times[run], update_of[run], updates, self.span, self.sums, self.counted, first, added, seen[run]
            )
            if (start := run.stop) == len(all_keys):
                break
            self.sums[evicted := self.entities.evict(times[start])] = 0
            self.counted["row"][np.isin(self.counted["row"], evicted)] = -1
        self.counted = self.counted[first:added]
        anomalous, events, exact = seen.compress(update_of < 0, axis=0).T
        # With less than one event's weight left, the share fades too. Labels are late, and so may outweigh the events.
        share = np.minimum(anomalous / np.maximum(events, 1.0), 1.0)
        return {"label_count": anomalous.round(_DECIMALS), "label_share": share.round(_DECIMALS), "exact": exact}

    def query(self, timeline: Timeline, key: Array) -> dict[str, Array]:
        """What `follow` would give one event, without counting it."""
        own, row = copy(self), self.entities.row_of(int(key[0]))
        own.entities, own.sums = EntityTable(1), row_copy(self.sums, row) if len(self.sums) else self.sums
        own.counted = self.counted[self.counted["row"] == row]
        own.counted["row"] = 0
        return own.follow(timeline, key, np.zeros(0, LABEL_UPDATE), key[:0])


@kernel
def _uncount(label: Any, table: Array) -> None:
    if label.row >= 0:
        table[label.row].exact -= 1
        label.row = -1


@kernel
def _add_up(
    rows: Array, now: Array, update_of: Array, updates: Array, span: float, table: Array,
    counted: Array, first: int, added: int, seen: Array,
) -> tuple[int, int]:  # fmt: skip
    for step in range(len(rows)):
        while first < added and (counted[first].at + span < now[step] or added - first > _MOST_COUNTED):
            _uncount(counted[first], table)
            first += 1
        if rows[step] < 0:
            continue
        sums = table[rows[step]]
        decay = math.exp(-max(now[step] - sums.at, 0.0) / span)
        sums.anomalous, sums.events, sums.at = sums.anomalous * decay, sums.events * decay, now[step]
        seen[step, 0], seen[step, 1], seen[step, 2] = sums.anomalous, sums.events, sums.exact
        if update_of[step] < 0:
            sums.events += 1
            continue
        update = updates[update_of[step]]
        if update.label == ANOMALOUS:
            sums.anomalous, sums.exact = sums.anomalous + 1, sums.exact + 1
            counted[added].position, counted[added].at, counted[added].row = update.position, now[step], rows[step]
            added += 1
        else:
            sums.anomalous = max(sums.anomalous - math.exp(-max(now[step] - update.was_at, 0.0) / span), 0.0)
            for earlier in range(added - 1, first - 1, -1):
                if counted[earlier].position == update.position:
                    _uncount(counted[earlier], table)
                    break
    return first, added


class Labels(Stateful):
    join: _LabelJoin = stored("join")
    counters: dict[str, _LabelCounter] = stored("counters")  # by "FIELD over SECONDS"
    share: float = stored("share")  # of the events, that methods keep as examples

    def __init__(self, config: Config, memory: float) -> None:
        assert config.labels
        readers = [watch for watch in config.watches.values() if watch.tallies_read]
        most = max((watch.max_entities for watch in readers), default=1)
        self.counters, self._columns = {}, dict[str, tuple[str, str]]()
        for watch in readers:
            for column, read in watch.tallies_read.items():
                key = f"{read.field} over {float(read.span)}"
                self.counters[key] = _LabelCounter(read.field, read.span, most)
                self._columns |= {column: (key, read.kind), read.exact_column: (key, "exact")}
        self._fields = list(dict.fromkeys(counter.field for counter in self.counters.values()))
        self._id, self.join, self.share = config.id, _LabelJoin(config.labels.wait, self._fields), 1.0
        self._dropped = 0  # events, since this process started
        self._is_capped, self._needs_events = bool(config.labels.max_events), not _repeated_fields(config)

        # Examples get a quarter of the memory, since a fit needs only a sample. Both tables keep an eighth spare.
        learners = [watch for watch in config.watches.values() if watch.method in LEARN_FROM_LABELS]
        example = sum(14 + 8 * (len(each.fields) * (1 + bool(each.by)) + len(each.categories)) for each in learners)
        event, memory = _WAITING.itemsize + 8 * (2 + len(self._fields)), memory * 8 / 9
        self.most = config.labels.max_events or int(memory * (0.75 if learners else 1) / event) + 1
        self._most_examples = config.labels.max_events or int(memory / 4 / max(example, 1)) + 1
        self._review_every = min(max(min(self.most, self._most_examples) // 8, 1), _LONGEST_REVIEW)

    def restore(self, state: State) -> None:
        """The config may have gained or lost counters. New ones start empty."""
        if isinstance(found := state.get("counters"), dict):
            state = state | {"counters": {key: found.get(key) or each.state() for key, each in self.counters.items()}}
        super().restore(state)

    def status(self) -> LabelStatus:
        join = self.join
        counts = dict(zip(join.counts.dtype.names or (), join.counts[0].item(), strict=True))
        return LabelStatus(**counts, scheduled=len(join.scheduled), waiting=len(join.waiting))

    @property
    def lost_to_memory(self) -> int:
        """The events that `max_memory` has dropped, unless every label has been countable without its event."""
        return self._dropped if self._needs_events and not self._is_capped else 0

    def schedule(self, batch: LabelBatch) -> None:
        self._needs_events |= any(np.any(batch.readable & (batch.keys.get(field, 0) == 0)) for field in self._fields)
        self.join.schedule(batch)

    def ids_of(self, batch: Batch, position: int) -> Array:
        """Without an `id`, as in a replay in which each row brings its own label, an event is known by its position."""
        ids = _codes(batch.column(self._id)) if self._id else scrambled(position + np.arange(len(batch))) | np.uint64(1)
        return np.asarray(ids * (batch.rejected == 0))

    def until_review(self, position: int) -> int:
        """The most events that `follow` takes at once. Room is made at fixed positions, whatever the batches."""
        return self._review_every - position % self._review_every

    def follow(self, batch: Batch, timeline: Timeline) -> tuple[LabelUpdates, dict[str, Column]]:
        """Also returns the events' `label_count` and `label_share`. An empty batch is a step without an event."""
        if len(batch) and timeline.position % self._review_every == 0:
            self._make_room(timeline.position)
        ids = self.ids_of(batch, timeline.position)
        keys = {field: _codes(batch.column(field)) for field in self._fields}
        self.join.counts["without_id"] += np.count_nonzero((batch.rejected == 0) & (ids == 0))
        if timeline.duplicate is not None:  # the label belongs to the copy that was scored
            ids, keys = ids * ~timeline.duplicate, {field: codes * ~timeline.duplicate for field, codes in keys.items()}
        updates, labelled_keys = self.join.follow(timeline, ids, keys)
        counts = {
            key: counter.follow(timeline, keys[counter.field], updates, labelled_keys[counter.field])
            for key, counter in self.counters.items()
        }
        columns = self._as_columns(counts, len(batch))
        return LabelUpdates(updates, ids != 0, self._oldest(timeline.position + len(batch)), self.share), columns

    def query(self, event: Batch, timeline: Timeline) -> dict[str, Column]:
        """One event's `label_count` and `label_share`. It changes nothing."""
        counts = {key: each.query(timeline, _codes(event.column(each.field))) for key, each in self.counters.items()}
        return self._as_columns(counts, 1)

    def _as_columns(self, counts: dict[str, dict[str, Array]], size: int) -> dict[str, Column]:
        columns = {column: Column(counts[key][kind]) for column, (key, kind) in self._columns.items()}
        return columns | {UNDERCOUNTED: Column(np.full(size, float(self.join.counts["cut_short"][0] > 0)))}

    def _oldest(self, end: int) -> int:
        return int(self.join.waiting["position"][0]) if len(self.join.waiting) else end

    def _make_room(self, position: int) -> None:
        """For the events up to the next review. Shares are powers of two, so that they seldom change."""
        in_wait = position - self._oldest(position) + self._review_every

        def share_that_fits(most: float) -> float:
            return 2.0 ** min(math.floor(math.log2(most / in_wait)), 0)

        older = share_that_fits(self.most / 3) if in_wait > self.most else 1.0
        self.share = min(older, share_that_fits(self._most_examples))
        if len(self.join.waiting) + self._review_every > self.most:
            self._dropped += self.join.thin(position - self.most // 2, older)
