"""Joins labels by id to the events that wait for them."""

from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.backlog import Backlog, is_sampled
from streamdetect.compiled import kernel
from streamdetect.detectors.supervised.examples import ANOMALOUS, LABEL_UPDATE, NORMAL, UNLABELLED
from streamdetect.monitor.clock import UNSET, Timeline
from streamdetect.monitor.features.entities import home
from streamdetect.monitor.labels.reading import LabelBatch
from streamdetect.stateful import ANY, State, Stateful, checked_array, stored, under

MOST_SCHEDULED = 1_000_000  # labels whose time has not come
# An event's wait counts from `start`, and its label came `delay` after that. `back` is how many rows before it the
# previous event with the same hash of the id is, or 0.
WAITING = record(id="u8", start="f8", delay="f4", back="u4", label="i1")
_LABEL = record(id="u8", at="f8", label="i1")
_COUNTS = record(joined="i8", unmatched="i8", joined_later="i8", unreadable="i8", cut_short="i8", without_id="i8")
_EARLY = (16_384, 8)  # buckets, and labels in each
_HINDSIGHT = 8  # events after which the watermark has caught up with any timestamp that was right


class LabelJoin(Stateful):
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
        self.waiting = Backlog({"event": WAITING} | {f"by {field}": np.uint64 for field in fields})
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
def _link(rows: Array, row: int, dropped: int, heads: Array) -> None:
    if rows[row].id:
        slot = home(rows[row].id, heads)
        rows[row].back = row + dropped - heads[slot] if heads[slot] >= dropped else 0
        heads[slot] = row + dropped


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
            match = heads[home(label.id, heads)] - dropped
            while match >= oldest and rows[match].id != label.id:
                match = match - np.int64(rows[match].back) if rows[match].back else -1
            if match >= oldest:
                found += _set_label(rows, match, label.label, here, clock, updates[found])
                counts.joined += 1
            else:
                bucket = early[home(label.id, early)]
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
            known = _take_early(ids[step], early[home(ids[step], early)])
            if known != UNLABELLED:
                found += _set_label(rows, row, known, here + 1, clock, updates[found])
                counts.joined_later += 1
    return oldest, taken, found
