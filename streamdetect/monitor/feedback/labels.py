"""Labels, for the whole monitor: joined by id to the events that wait for them, and counted by a field's values."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record, scrambled
from streamdetect.backlog import Backlog
from streamdetect.compiled import kernel
from streamdetect.config import Config
from streamdetect.detectors.supervised.examples import ANOMALOUS, LABEL_UPDATE, NORMAL, UNLABELLED
from streamdetect.errors import InputError
from streamdetect.events import Batch, Column
from streamdetect.events.values import plain
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.stateful import ANY, State, Stateful, stored

# An event's wait counts from `start`. `previous` is the position of the event before it with the same hash of the id.
_WAITING = record(id="u8", start="f8", previous="i8", labelled="f8", label="i1")
_LABEL = record(id="u8", at="f8", label="i1")
_COUNTS = record(joined="i8", unmatched="i8", joined_later="i8", unreadable="i8", cut_short="i8", without_id="i8")
_EARLY = (16_384, 8)  # buckets, and labels in each
_HINDSIGHT = 8  # events after which the watermark has caught up with any timestamp that was right
_SUMS = record(anomalous="f8", labelled="f8", at="f8")
_DECIMALS = 4  # a decayed count is rounded to 0, or methods would take their scale from remains such as 1e-40


class LabelStatus(msgspec.Struct, frozen=True):
    """Each label read is `joined`, `unmatched`, `unreadable` or still `scheduled`."""

    joined: int
    unmatched: int  # no waiting event had its id
    joined_later: int  # of the unmatched, those whose event came after all
    unreadable: int
    scheduled: int
    waiting: int  # events
    cut_short: int  # events whose wait `max_events` ended
    without_id: int  # events


class LabelUpdates(NamedTuple):
    """What the watches need to know of the labels that arrived among some events."""

    updates: Array  # each says that an event's label has changed, and from which event on that is known
    oldest_waiting: int  # the position of the first event that can still get a label
    columns: dict[str, Column]  # the events' `label_count` and `label_share`


def ids_by_position(position: int, count: int) -> Array:
    """For a replay in which each row brings its own label, and so needs no id."""
    return scrambled(np.arange(position, position + count)) | np.uint64(1)


def label_arrays(ids: Any, anomalous: Any, at: Any, config: Config) -> tuple[Array, Array, Array]:
    """The arguments of `Monitor.label`, as arrays of one length."""
    codes = config.sensitive.apply(str(config.id), _column(ids)).codes
    labels, times = _column(anomalous).numbers, _column(at).numbers
    for name, values in (("anomalous", labels), ("at", times)):
        if len(values) not in (1, len(codes)):
            raise InputError(f"there are {len(codes)} ids but {len(values)} in `{name}`. Give one, or one for each id.")
    if at is not None and np.isnan(times).any():
        raise InputError(
            "`at` must be epoch seconds, such as datetime.timestamp() gives. Without it, a label counts at once."
        )
    return codes, np.resize(labels, len(codes)), np.resize(np.nan_to_num(times, nan=-np.inf), len(codes))


def _column(given: Any) -> Column:
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    return Column([plain(value) for value in ([given] if is_one else given)])


class _LabelJoin(Stateful):
    """Keeps each event until its wait ends, when it counts as normal unless a label has said otherwise."""

    waiting: Backlog = stored("waiting")
    scheduled: Array = stored("scheduled", rows=ANY)  # the labels whose time has not come, in order of `at`
    # Labels that found no event. One may have overtaken its event, as happens whenever the monitor is catching up.
    early: Array = stored("early")
    counts: Array = stored("counts")
    watermark: float = stored("watermark")
    oldest: int = stored("oldest")  # the position of the first event still waiting

    def __init__(self, wait: float, most: int) -> None:
        self.wait, self.most = wait, most
        self.waiting = Backlog(_WAITING)
        self.scheduled = np.zeros(0, _LABEL)
        self.early = np.zeros(_EARLY, record(id="u8", label="i1"))
        self.counts = np.zeros(1, _COUNTS)
        self.watermark = UNSET
        self.oldest = 0
        self._latest = np.zeros(0, np.int64)  # by hash of the id, the head of a chain of events

    def restore(self, state: State) -> None:
        super().restore(state)
        self._latest = np.zeros(0, np.int64)

    def schedule(self, ids: Array, anomalous: Array, at: Array) -> None:
        """`anomalous` is 1 or 0. Anything else, or a missing id, makes the label unreadable."""
        readable = (ids != 0) & ((anomalous == 0) | (anomalous == 1))
        labels = np.empty(np.count_nonzero(readable), _LABEL)
        labels["id"], labels["at"] = ids[readable], at[readable]
        labels["label"] = np.where(anomalous[readable], ANOMALOUS, NORMAL)
        self.counts["unreadable"] += len(ids) - len(labels)
        self.counts["unmatched"] += max(len(self.scheduled) - self.most, 0)
        labels = np.concatenate([self.scheduled[-self.most :].view(np.uint8), labels.view(np.uint8)]).view(_LABEL)
        self.scheduled = labels.take(np.argsort(labels["at"], kind="stable"))

    def follow(self, position: int, ids: Array, time: Array, now: Array) -> Array:
        """The updates of a run of events, or with no ids, of one step without an event."""
        self.waiting.extend(position, len(ids))
        rows, first = self.waiting.rows, self.waiting.first
        if len(self._latest) <= len(rows):
            self._latest = np.full(1 << (len(rows).bit_length() + 1), -1, np.int64)
            _link_all(rows[: position - first], first, self._latest)
        updates = np.empty(len(self.scheduled) + len(rows), LABEL_UPDATE)
        self.oldest, taken, found = _follow(
            ids, time, now, position, rows, first, self._latest, self.scheduled, self.early,
            self.wait, self.most, self.counts, updates,
        )  # fmt: skip
        self.scheduled, self.watermark = self.scheduled[taken:], float(now[-1])
        self.waiting.drop_before(self.oldest)
        return updates[:found]

    def reset_clock(self, time: float) -> None:
        """The watermark was wrongly far ahead. Events that came meanwhile must not wait for it to get there again."""
        np.minimum(self.waiting.rows["start"], time, out=self.waiting.rows["start"])
        self.watermark = time


@kernel
def _home(code: np.uint64, size: int) -> int:
    return int(np.int64(code >> np.uint64(20)) & (size - 1))


@kernel
def _link(event: Any, position: int, latest: Array) -> None:
    if event.id:
        home = _home(event.id, len(latest))
        event.previous, latest[home] = latest[home], position


@kernel
def _link_all(rows: Array, first: int, latest: Array) -> None:
    for row in range(len(rows)):
        _link(rows[row], first + row, latest)


@kernel
def _set_label(event: Any, position: int, label: int, before: int, now: float, update: Any) -> int:
    """Give an event its label. Returns how many updates that wrote: none for a label that is only repeated."""
    if event.label == label:
        return 0
    update.position, update.before, update.label, update.at = position, before, label, now
    update.was, update.was_at = event.label, event.labelled
    event.label, event.labelled = label, now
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
    ids: Array, time: Array, now: Array, position: int, rows: Array, first: int, latest: Array, scheduled: Array,
    early: Array, wait: float, most: int, all_counts: Array, updates: Array,
) -> tuple[int, int, int]:  # fmt: skip
    counts, oldest, taken, found = all_counts[0], first, 0, 0
    for step in range(len(now)):
        here, clock, arriving = position + step, now[step], step < len(ids)
        while taken < len(scheduled) and scheduled[taken].at <= clock:
            label = scheduled[taken]
            match = latest[_home(label.id, len(latest))]
            while match >= oldest and rows[match - first].id != label.id:
                match = rows[match - first].previous
            if match >= oldest:
                found += _set_label(rows[match - first], match, label.label, here, clock, updates[found])
                counts.joined += 1
            else:
                _keep_early(label, early[_home(label.id, len(early))])
                counts.unmatched += 1
            taken += 1

        # One event dated years ahead must not keep all those behind it waiting.
        if arriving and here - _HINDSIGHT >= oldest and clock > UNSET:
            rows[here - _HINDSIGHT - first].start = min(rows[here - _HINDSIGHT - first].start, clock)
        while oldest < here:
            event = rows[oldest - first]
            if clock <= event.start + wait:
                if here + arriving - oldest <= most:
                    break
                counts.cut_short += 1
            if event.id and event.label == UNLABELLED:
                found += _set_label(event, oldest, NORMAL, here, clock, updates[found])
            oldest += 1

        if arriving:
            event = rows[here - first]
            event.id, event.start = ids[step], time[step] if time[step] > clock else clock
            _link(event, here, latest)
            known = _take_early(event.id, early[_home(event.id, len(early))])
            if known != UNLABELLED:
                found += _set_label(event, here, known, here + 1, clock, updates[found])
                counts.joined_later += 1
    return oldest, taken, found


class _LabelCounter(Stateful):
    """Exponentially decayed counts of labels for each value of a field, such as a terminal's share of fraud.

    A label's weight falls by a factor of e in each `span`, so a steady count equals that of one span. It ages from
    when it became known and not from its event, or prompt chargebacks would outweigh the normal events of the same
    day, which are only known at the end of the wait.
    """

    entities: EntityTable = stored("entities")
    sums: Array = stored("sums", rows=ANY)
    keys: Backlog = stored("keys")  # the field's value in each waiting event

    def __init__(self, field: str, span: float, most: int) -> None:
        self.field, self.span = field, span
        self.entities = EntityTable(most)
        self.sums = np.zeros(0, _SUMS)
        self.keys = Backlog(np.dtype(np.uint64))

    def follow(self, position: int, keys: Array, now: Array, updates: Array, oldest: int) -> dict[str, Array]:
        """Each event's `label_count` and `label_share`, from the updates that came before it."""
        self.keys.extend(position, len(keys))[:] = keys
        updates = updates.compress(updates["position"] >= self.keys.first)
        # Events and updates as one sequence, in which an event adds nothing.
        places = updates["before"] - position
        labelled_keys = self.keys.rows[updates["position"] - self.keys.first]
        all_keys, times = np.insert(keys, places, labelled_keys), np.insert(now, places, updates["at"])
        update_of = np.insert(np.full(len(keys), -1), places, np.arange(len(updates)))
        self.keys.drop_before(oldest)

        seen, start = np.full((len(all_keys), 2), np.nan), 0
        while True:
            rows, _ = self.entities.place(all_keys[start:], times[start:])
            self.sums, run = grown(self.sums, self.entities.capacity), slice(start, start + len(rows))
            _add_up(rows, times[run], update_of[run], updates, self.span, self.sums, seen[run])
            if (start := run.stop) == len(all_keys):
                break
            self.sums[self.entities.evict(times[start])] = 0
        anomalous, labelled = seen.compress(update_of < 0, axis=0).T
        # With less than one label's weight left, the share fades too.
        share = anomalous / np.maximum(labelled, 1.0)
        return {"label_count": anomalous.round(_DECIMALS), "label_share": share.round(_DECIMALS)}


@kernel
def _add_up(rows: Array, now: Array, update_of: Array, updates: Array, span: float, table: Array, seen: Array) -> None:
    for step in range(len(rows)):
        if rows[step] < 0:
            continue
        sums = table[rows[step]]
        decay = math.exp(-max(now[step] - sums.at, 0.0) / span)
        sums.anomalous, sums.labelled, sums.at = sums.anomalous * decay, sums.labelled * decay, now[step]
        if update_of[step] >= 0:
            update = updates[update_of[step]]
            if update.was != UNLABELLED:
                weight = math.exp(-max(now[step] - update.was_at, 0.0) / span)
                sums.anomalous = max(sums.anomalous - weight * (update.was == ANOMALOUS), 0.0)
                sums.labelled = max(sums.labelled - weight, 0.0)
            sums.anomalous += update.label == ANOMALOUS
            sums.labelled += 1
        seen[step, 0], seen[step, 1] = sums.anomalous, sums.labelled


class Labels(Stateful):
    join: _LabelJoin = stored("join")
    counters: dict[str, _LabelCounter] = stored("counters")  # by "FIELD over SECONDS"

    def __init__(self, config: Config) -> None:
        assert config.labels
        self._id, self.join = config.id, _LabelJoin(config.labels.wait, config.labels.max_events)
        readers = [watch for watch in config.watches.values() if watch.tallies_read]
        most = max((watch.max_entities for watch in readers), default=1)
        self.counters, self._columns = {}, {}
        for watch in readers:
            for column, read in watch.tallies_read.items():
                key = f"{read.field} over {float(read.span)}"
                self.counters[key], self._columns[column] = _LabelCounter(read.field, read.span, most), (key, read.kind)

    def restore(self, state: State) -> None:
        """The config may have gained or lost counters. New ones start empty."""
        if isinstance(found := state.get("counters"), dict):
            state = state | {"counters": {key: found.get(key) or each.state() for key, each in self.counters.items()}}
        super().restore(state)

    def status(self) -> LabelStatus:
        join = self.join
        counts = dict(zip(join.counts.dtype.names or (), join.counts[0].item(), strict=True))
        return LabelStatus(**counts, scheduled=len(join.scheduled), waiting=join.waiting.end - join.oldest)

    def follow(self, batch: Batch, timeline: Timeline) -> LabelUpdates:
        """An empty batch is a step without an event."""
        position, size, accepted = timeline.position, len(batch), batch.rejected == 0
        ids = (batch.column(self._id).codes if self._id else ids_by_position(position, size)) * accepted
        self.join.counts["without_id"] += np.count_nonzero(accepted & (ids == 0))
        updates = self.join.follow(position, ids, timeline.time, timeline.watermark)
        oldest, watermark = self.join.oldest, timeline.watermark[:size]
        counts = {
            key: counter.follow(position, batch.column(counter.field).codes, watermark, updates, oldest)
            for key, counter in self.counters.items()
        }
        columns = {column: Column(counts[key][kind]) for column, (key, kind) in self._columns.items()}
        return LabelUpdates(updates, oldest, columns)
