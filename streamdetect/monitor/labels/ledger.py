"""The events that are waiting for a label, and the labels that are waiting for their time or their event."""

from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.backlog import Backlog
from streamdetect.compiled import kernel
from streamdetect.detectors.supervised.examples import ANOMALOUS, LABEL_UPDATE, NORMAL, UNLABELLED
from streamdetect.monitor.clock import UNSET
from streamdetect.stateful import State, Stateful

_WAITING = record(id="u8", start="f8", previous="i8", labelled="f8", label="i1")
_LABEL = record(id="u8", at="f8", label="i1")
_COUNTS = record(joined="i8", unmatched="i8", joined_later="i8", unreadable="i8", cut_short="i8", without_id="i8")
_EARLY = (16_384, 8)  # buckets, and labels in each
_HINDSIGHT = 8  # events after which the clock has caught up with any time that was true


class Ledger(Stateful):
    """Turns events and labels into lessons: each says that an event's label has changed, and from which event on."""

    saved = ("waiting", "scheduled", "early", "counts", "now", "oldest")

    def __init__(self, wait: float, most: int) -> None:
        self.wait, self.most = wait, most
        self.waiting = Backlog(_WAITING)
        self.scheduled = np.zeros(0, _LABEL)  # by `at`
        # A label that finds no event may have overtaken it, as happens whenever the monitor is catching up.
        self.early = np.zeros(_EARLY, record(id="u8", label="i1"))
        self.counts = np.zeros(1, _COUNTS)
        self.now = UNSET
        self.oldest = 0  # the position of the first event still waiting
        self._latest = np.zeros(0, np.int64)  # by hash of the id: the position of the last event, which links to others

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
        """The lessons of a run of events, or with no ids, of one step without an event."""
        self.waiting.extend(position, len(ids))
        rows, first = self.waiting.rows, self.waiting.first
        if len(self._latest) <= len(rows):
            self._latest = np.full(1 << (len(rows).bit_length() + 1), -1, np.int64)
            _link_all(rows[: position - first], first, self._latest)
        lessons = np.empty(len(self.scheduled) + len(rows), LABEL_UPDATE)
        self.oldest, taken, found = _follow(
            ids, time, now, position, rows, first, self._latest, self.scheduled, self.early,
            self.wait, self.most, self.counts, lessons,
        )  # fmt: skip
        self.scheduled, self.now = self.scheduled[taken:], float(now[-1])
        self.waiting.drop_before(self.oldest)
        return lessons[:found]

    def rewind(self, time: float) -> None:
        """The clock was led far ahead. Events that came meanwhile must not wait for it to get there again."""
        np.minimum(self.waiting.rows["start"], time, out=self.waiting.rows["start"])
        self.now = time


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
def _teach(event: Any, position: int, label: int, before: int, now: float, lesson: Any) -> int:
    """Returns how many lessons that made: a label that is only repeated makes none."""
    if event.label == label:
        return 0
    lesson.position, lesson.before, lesson.label, lesson.at = position, before, label, now
    lesson.was, lesson.was_at = event.label, event.labelled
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
    early: Array, wait: float, most: int, all_counts: Array, lessons: Array,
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
                found += _teach(rows[match - first], match, label.label, here, clock, lessons[found])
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
                found += _teach(event, oldest, NORMAL, here, clock, lessons[found])
            oldest += 1

        if arriving:
            event = rows[here - first]
            event.id, event.start = ids[step], time[step] if time[step] > clock else clock
            _link(event, here, latest)
            known = _take_early(event.id, early[_home(event.id, len(early))])
            if known != UNLABELLED:
                found += _teach(event, here, known, here + 1, clock, lessons[found])
                counts.joined_later += 1
    return oldest, taken, found
