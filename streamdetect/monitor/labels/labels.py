"""A monitor's labels: the join and the counters, within their share of memory."""

import math

import msgspec
import numpy as np

from streamdetect.arrays import Array, scrambled
from streamdetect.config import Config
from streamdetect.config.measures import UNDERCOUNTED
from streamdetect.detectors.catalogue import LEARN_FROM_LABELS
from streamdetect.detectors.supervised.examples import LabelUpdates
from streamdetect.events import Batch, Column
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.labels.counter import LabelCounter
from streamdetect.monitor.labels.join import WAITING, LabelJoin
from streamdetect.monitor.labels.reading import LabelBatch, id_codes, repeated_fields
from streamdetect.stateful import State, Stateful, stored

_LONGEST_REVIEW = 65_536  # events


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


class Labels(Stateful):
    join: LabelJoin = stored("join")
    counters: dict[str, LabelCounter] = stored("counters")  # by "FIELD over SECONDS"
    share: float = stored("share")  # of the events, that methods keep as examples

    def __init__(self, config: Config, memory: float) -> None:
        assert config.labels
        readers = [watch for watch in config.watches.values() if watch.tallies_read]
        most = max((watch.max_entities for watch in readers), default=1)
        self.counters, self._columns = {}, dict[str, tuple[str, str]]()
        for watch in readers:
            for column, read in watch.tallies_read.items():
                key = f"{read.field} over {float(read.span)}"
                self.counters[key] = LabelCounter(read.field, read.span, most)
                self._columns |= {column: (key, read.kind), read.exact_column: (key, "exact")}
        self._fields = list(dict.fromkeys(counter.field for counter in self.counters.values()))
        self._id, self.join, self.share = config.id, LabelJoin(config.labels.wait, self._fields), 1.0
        self._dropped = 0  # events, since this process started
        self._is_capped, self._needs_events = bool(config.labels.max_events), not repeated_fields(config)

        # Examples get a quarter of the memory, since a fit needs only a sample. Both tables keep an eighth spare.
        learners = [watch for watch in config.watches.values() if watch.method in LEARN_FROM_LABELS]
        example = sum(14 + 8 * (len(each.fields) * (1 + bool(each.by)) + len(each.categories)) for each in learners)
        event, memory = WAITING.itemsize + 8 * (2 + len(self._fields)), memory * 8 / 9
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
        if self._id:
            ids = id_codes(batch.column(self._id))
        else:
            ids = scrambled(position + np.arange(len(batch))) | np.uint64(1)
        return np.asarray(ids * (batch.rejected == 0))

    def until_review(self, position: int) -> int:
        """The most events that `follow` takes at once. Room is made at fixed positions, whatever the batches."""
        return self._review_every - position % self._review_every

    def follow(self, batch: Batch, timeline: Timeline) -> tuple[LabelUpdates, dict[str, Column]]:
        """Also returns the events' `label_count` and `label_share`. An empty batch is a step without an event."""
        if len(batch) and timeline.position % self._review_every == 0:
            self._make_room(timeline.position)
        ids = self.ids_of(batch, timeline.position)
        keys = {field: id_codes(batch.column(field)) for field in self._fields}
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
        counts = {key: each.query(timeline, id_codes(event.column(each.field))) for key, each in self.counters.items()}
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
