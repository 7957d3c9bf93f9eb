"""The monitor: every watch of a config, on one clock."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config, load_config
from streamdetect.detectors.supervised.examples import LabelUpdates
from streamdetect.errors import ConfigError, VerdictError
from streamdetect.events import Batch, Column, Decoder, Rejection
from streamdetect.events.decoder import Events
from streamdetect.events.table import LookupTable
from streamdetect.monitor.clock import UNSET, Clock, Timeline
from streamdetect.monitor.duplicates import RecentIds
from streamdetect.monitor.event_scores import EventScore, WatchScore, decode_scores, encode_scores
from streamdetect.monitor.incident_store import IncidentStore
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import Change, Incident, Verdict, iso
from streamdetect.monitor.incidents.policy import Shard
from streamdetect.monitor.incidents.tracker import Report
from streamdetect.monitor.labels.labels import Labels, LabelStatus
from streamdetect.monitor.labels.reading import LabelBatch, label_arrays
from streamdetect.monitor.memory import labels_memory, memory_share
from streamdetect.monitor.mutes import Mutes
from streamdetect.monitor.result import Result
from streamdetect.monitor.saving import SavedMonitor, read_saved, restore_watches
from streamdetect.monitor.tables import TablesInForce, read_table
from streamdetect.monitor.training import train
from streamdetect.monitor.watch import Watch, WatchStatus, process_in_order
from streamdetect.state.migrations import FORMAT
from streamdetect.stateful import State, pack, under

_SAMPLES = 20
_MOST_FOLLOWED = 200  # a larger group is looked up as its members last reported, which is within 5% and a minute
_WHOLE = Shard()


class Monitor:
    """Scores and incidents depend on the sequence of events, labels and ticks, not on how it is cut into calls."""

    def __init__(self, config: Config, shard: Shard, mutes: Mutes | None = None) -> None:
        self.config, self.shard = config, shard
        self.mutes = {} if mutes is None else mutes  # a change to it counts from the next event on
        self.decoder = Decoder(config.schema)
        self.tables = TablesInForce(config)
        self.watches = {name: Watch(name, config, shard, self.mutes) for name in config.watches}
        self._scoring_order = [self.watches[name] for name in config.scoring_order()]
        self._is_copy = False  # from `copy_of`: it groups nothing, and so has no changes
        self._held: list[Report] | None = None  # a copy's reports, once they are kept for `take_over`
        self.labels = Labels(config, labels_memory(config, shard.count)) if config.labels else None
        latenesses = [watch.features.lateness for watch in self.watches.values() if watch.config.aggregated]
        self.clock = Clock(tolerance=min(latenesses, default=30.0))
        self._store = IncidentStore(config, shard.name, self.watches, self.clock)
        self.recent_ids = config.dedupe and RecentIds(config.dedupe.within, memory_share(config, shard.count))
        self._fields = config.schema.fields
        self.events = 0
        self.rejected = {reason.name.lower(): 0 for reason in Rejection if reason}
        self.samples: list[tuple[str, str]] = []  # of the latest rejected events: reason, then position and shape
        self.present: list[str] = []  # the fields that some event has held
        self.restarted: list[str] = []  # the watches that `restore` found edited
        self.added: list[str] = []  # those that it did not find
        self.leftovers: list[Change] = []  # from `restore`: they resolve the incidents of edited and removed watches

    @classmethod
    def from_config(
        cls, config: Config | Mapping[str, Any] | str | Path, saved: bytes | None = None, shard: Shard = _WHOLE,
        *, keep_tables: bool = False,
    ) -> "Monitor":  # fmt: skip
        """Watches go on from `saved` where they can. The others start afresh, on the config's `train` file if any.

        Tables are read from their files. To replay events, `keep_tables` goes on with those in `saved` instead.
        """
        monitor = cls(config if isinstance(config, Config) else load_config(config), shard)
        restored = monitor.restore(saved) if saved else []
        for name in monitor.config.tables:
            if not (saved and keep_tables):
                monitor.switch_table(name, read_table(monitor.config, name))
        if monitor.config.train and len(restored) < len(monitor.watches):
            monitor._train(Path(monitor.config.train), restored)
        return monitor

    @property
    def now(self) -> float | None:
        """The event time reached, in epoch seconds."""
        return watermark if (watermark := self.clock.watermark) > UNSET else None

    @property
    def scheduled_labels(self) -> int:
        """How many labels are waiting for event time to reach their `at`."""
        return len(self.labels.join.scheduled) if self.labels else 0

    def process(self, events: Events) -> Result:
        """Score one event (a dict), several (a list of dicts), or columns (a dict of arrays, or a data frame)."""
        batch = self.decoder.anything(events)
        if self.now is None and (event_time := self.decoder.schema.event_time):
            event_time.check_first(batch, self.config.name)
        self.tables.join(batch)
        self._count_input(batch)
        parts = []
        while len(batch):
            run, timeline = self._follow_clock(batch)
            steps = len(run)
            labels, columns = self._follow_labels(run, timeline)
            results = process_in_order(self._scoring_order, run, timeline, columns, labels)
            scores, flags, reports = {}, {}, []
            for name in self.watches:
                scores[name], flags[name], own = results[name]
                reports += own
            parts.append(Result(scores, flags, self._group(reports, timeline.watermark)))
            self.events += steps
            if self.clock.needs_reset:
                parts.append(self._reset_clock())
            if steps == len(batch):
                break
            batch = batch.slice(steps, len(batch))
        return parts[0] if len(parts) == 1 else Result.joined(self.watches, parts)

    def score(self, events: Events) -> list[EventScore]:
        """What each event would score if it alone came next. Nothing is learned or counted, and no incident opens."""
        batch = self.decoder.anything(events).adding({})
        self.tables.join(batch)
        found = [self._query(batch.slice(row, row + 1)) for row in range(len(batch))]
        scores = {name: np.array([each[name].score for each in found]) for name in self.watches}
        flags = {name: np.array([each[name].anomalous for each in found], np.bool_) for name in self.watches}
        reasons = {name: dict(enumerate(each[name].reason for each in found)) for name in self.watches}
        return decode_scores(encode_scores(batch, self.config.id, Result(scores, flags, []), reasons))

    def count_late(self, batch: Batch) -> None:
        """Score nothing, and only count each watch's `late` events. The monitor is of no other use after this."""
        windowed = [watch for watch in self.watches.values() if watch.config.aggregated]
        parts = [each.features for each in windowed if not (each.scores_read or each.config.tallies_read)]
        self.tables.join(batch)
        while parts and len(batch):
            run, timeline = self._follow_clock(batch)
            for features in parts:
                features.count_late(run, timeline)
            if self.clock.needs_reset:
                for windows in filter(None, (features.windows for features in parts)):
                    windows.clear()  # unscored, since their entities have no names
                self._reset_clock()
            batch = batch.slice(len(run), len(batch))

    def reload_tables(self) -> None:
        """Read the tables' files again. If one is broken, this raises InputError and keeps all the tables in force."""
        tables = {name: read_table(self.config, name, table) for name, table in self.tables.in_force.items()}
        for name, table in tables.items():
            self.switch_table(name, table)

    def switch_table(self, name: str, table: LookupTable) -> None:
        """Use this table from the next event on."""
        before, self.tables.in_force = self.tables.in_force.get(name), self.tables.in_force | {name: table}
        if before is not None and before.encoded != table.encoded:
            for watch in self.watches.values():
                watch.features.close_filtered(self.tables)

    def label(self, ids: Any, anomalous: Any = True, at: Any = None) -> None:
        """Say of earlier events, by their `id`, whether they were anomalous. Each argument is one value or several.

        A label counts from the next event on, or with `at`, once event time has reached that, in epoch seconds.
        """
        self.take_labels(label_arrays(ids, anomalous, at, self.config))

    def take_labels(self, batch: LabelBatch) -> None:
        """`label`, for labels that have already been read."""
        if not self.labels:
            raise ConfigError(
                "this monitor keeps no events to label. Add `id` and `labels: {wait: 30d}` to its config."
            )
        self.labels.schedule(batch)
        timeline = Timeline.idle(self.labels.join.watermark, self.events)
        labels, _ = self.labels.follow(self.decoder.records([]), timeline)
        for watch in self.watches.values():
            watch.learn_labels(labels, timeline)

    def label_status(self) -> LabelStatus | None:
        return self.labels.status() if self.labels else None

    def tick(self, time: float) -> Result:
        """Event time has reached `time`, in epoch seconds, and the stream held nothing more."""
        return self._idle(time, last=False)

    def finish(self) -> Result:
        """The stream has ended: open windows close as they stand. Firing incidents stay firing."""
        return self._idle(UNSET, last=True)

    def interrupt(self) -> None:
        """Resolve every firing incident, and announce none of that."""
        self._store.interrupt()

    def firing(self) -> list[Incident]:
        return [record.incident for record in self._store.firing()]

    def incidents(self) -> list[Incident]:
        """Those firing, and the resolved ones still kept, in the order in which they opened."""
        found = [record.incident for record in self._store.resolved()] + self.firing()
        return sorted(found, key=lambda incident: (incident.position, incident.id))

    def incident(self, incident: str) -> Incident:
        return self._store.find(incident).incident

    def headlines(self) -> list[Headline]:
        """Of all that `incidents` gives, in no order. Later events do not alter them."""
        return self._store.headlines()

    def look_up(self, incidents: Collection[str]) -> list[Incident]:
        """Those of them that are still kept. It is quick however many are firing."""
        return [record.incident for record in self._store.look_up(incidents, _MOST_FOLLOWED)]

    def mark(self, incident: str, verdict: Literal["normal", "real"], by: str = "", at: str | None = None) -> Result:
        """After "normal", the same behaviour of that entity no longer alerts. After "real", it is never adopted."""
        if verdict not in ("normal", "real"):
            raise VerdictError(f"a verdict is 'normal' or 'real', not {verdict!r}.")
        return self._give_verdict(incident, verdict, by, at)

    def undo(self, incident: str, by: str = "", at: str | None = None) -> Result:
        """Take back a verdict or an adoption."""
        return self._give_verdict(incident, "undone", by, at)

    def status(self) -> list[WatchStatus]:
        return [watch.status() for watch in self.watches.values()]

    def lost_to_memory(self) -> dict[str, int]:
        """What `max_memory` has cost this process: entities by watch, and events under "dedupe" and "labels"."""
        lost = Counter({name: watch.lost_to_memory for name, watch in self.watches.items()})
        lost["dedupe"] += self.recent_ids.forgotten if self.recent_ids else 0
        lost["labels"] += self.labels.lost_to_memory if self.labels else 0
        return dict(+lost)

    def absent_fields(self) -> list[str]:
        """The fields that the config reads and no event has held, unless they are `optional`."""
        present = {*self.present, *self.config.optional}
        return [field for field in self._fields if field not in present]

    def state(self) -> State:
        """A copy that later events do not alter, quick to take. `save` is this, packed."""
        stored = SavedMonitor(
            format=FORMAT,
            timed=self.config.time is not None,
            clock=self.clock.state(),
            events=self.events,
            rejected=dict(self.rejected),
            present=list(self.present),
            recent_ids=self.recent_ids.state() if self.recent_ids else None,
            labels=self.labels.state() if self.labels else None,
            watches={name: watch.state() for name, watch in self.watches.items()},
            tables=self.tables.state(),
            sensitive=self.config.sensitive.fields,
            sensitive_key=self.config.sensitive.key_to_store,
            grouping=self._store.grouping.state(),
            mutes=msgspec.to_builtins(self.mutes),
        )
        return msgspec.structs.asdict(stored)

    def save(self) -> bytes:
        """Everything learned so far, as data that `restore` reads without running any of it."""
        return pack(self.state())

    def restore(self, saved: bytes) -> list[str]:
        """Go on from where a monitor was saved. Returns the watches restored: those whose learning was not edited."""
        stored = read_saved(saved)
        self.events, self.present = stored.events, stored.present
        self.rejected |= stored.rejected
        self.mutes.clear()
        self.mutes.update(stored.mutes)
        self.config.sensitive.adopt(stored.sensitive_key)
        self.tables.restore(stored.tables)
        for name, part, state in (
            ("clock", self.clock, stored.clock),
            ("recent_ids", self.recent_ids, stored.recent_ids),
            ("labels", self.labels, stored.labels),
            ("grouping", self._store.grouping, stored.grouping),
        ):
            if part and state is not None:
                with under(name):
                    part.restore(state)
        restored, self.leftovers = restore_watches(stored, self.watches, self._store, self.tables, self.shard.name)
        self.restarted = [name for name in stored.watches if name in self.watches and name not in restored]
        self.added = [name for name in self.watches if name not in stored.watches]
        return restored

    def copy_of(self, names: Collection[str]) -> "Monitor":
        """A monitor at the start of the stream, with copies of these watches and new ones for the scores they read."""
        copy = Monitor(self.config, self.shard, self.mutes)
        copy.labels, copy.tables, copy._is_copy = None, self.tables, True
        copy._scoring_order = copy._with_scores_read(names)
        copy.watches = {watch.name: watch for watch in copy._scoring_order}
        for name in names:
            copy.watches[name].restore(self.watches[name].state())
        return copy

    def hold_reports(self) -> None:
        """On a copy: what its watches find from now on is kept for `take_over`."""
        self._held = []

    def take_over(self, copy: "Monitor", names: Collection[str]) -> list[Change]:
        """These paused watches go on from where their copies have come to. Returns the changes that those held."""
        for name in names:
            self.watches[name].take_over(copy.watches[name])
        return self._group(replace(each, step=0) for each in copy._held or () if each.record.incident.watch in names)

    def _query(self, event: Batch) -> dict[str, WatchScore]:
        timeline, found = deepcopy(self.clock).follow(event, self.events), dict[str, WatchScore]()
        event = event.adding(self.labels.query(event, timeline) if self.labels else {})
        for watch in self._scoring_order:
            for other, column in watch.scores_read.items():
                event.columns[column] = Column(np.array([found[other].score]))
            found[watch.name] = watch.query(event, timeline)
        return found

    def _group(self, reports: Iterable[Report], watermark: Array | None = None) -> list[Change]:
        if self._held is not None:
            self._held += reports
        return [] if self._is_copy else self._store.group(reports, watermark)

    def _with_scores_read(self, names: Collection[str]) -> list[Watch]:
        """These watches and those whose scores they need, in scoring order."""
        needed = set(names)
        for watch in reversed(self._scoring_order):
            needed.update(watch.scores_read if watch.name in needed else ())
        return [watch for watch in self._scoring_order if watch.name in needed]

    def _train(self, path: Path, restored: list[str]) -> None:
        """A restored watch whose scores are needed is left as it is, and a new one stands in for it."""
        needed = self._with_scores_read(self.watches.keys() - restored)
        watches = [Watch(each.name, self.config, self.shard, {}) if each.name in restored else each for each in needed]
        train(watches, path, self.decoder, self.tables, self.clock.tolerance)

    def _follow_clock(self, batch: Batch) -> tuple[Batch, Timeline]:
        """The events, with their timeline. They end early where the clock needs a reset, or labels a review."""
        if self.labels and (most := self.labels.until_review(self.events)) < len(batch):
            batch = batch.slice(0, most)
        timeline = self.clock.follow(batch, self.events)
        if len(timeline.time) < len(batch):
            batch = batch.slice(0, len(timeline.time))
        if self.recent_ids and self.config.dedupe:
            ids = batch.column(self.config.dedupe.field).codes
            timeline = timeline._replace(duplicate=self.recent_ids.find_duplicates(ids, timeline))
        return batch, timeline

    def _follow_labels(self, batch: Batch, timeline: Timeline) -> tuple[LabelUpdates | None, dict[str, Column]]:
        return self.labels.follow(batch, timeline) if self.labels else (None, {})

    def _give_verdict(
        self, incident: str, kind: Literal["normal", "real", "undone"], by: str, at: str | None
    ) -> Result:
        verdict = Verdict(kind, by, at or (iso(self.now) if self.now else None))
        return Result.joined(self.watches, [], self._store.give_verdict(incident, verdict))

    def _count_input(self, batch: Batch) -> None:
        if np.count_nonzero(batch.rejected):
            for reason, count in zip(*np.unique(batch.rejected[batch.rejected != 0], return_counts=True), strict=True):
                self.rejected[Rejection(reason).name.lower()] += int(count)
            for row, (rejection, shape) in zip(batch.sampled_rows, batch.samples, strict=True):
                self.samples.append((rejection.name.lower(), f"event {self.events + row + 1:,}: {shape}"))
            del self.samples[:-_SAMPLES]
        unseen = batch.columns.keys() - self.present
        self.present += [each for each in self._fields if each in unseen and not batch.column(each).missing.all()]

    def _idle(self, time: float, *, last: bool) -> Result:
        if self.config.time is None:
            return Result.joined(self.watches, [])
        timeline, empty = self.clock.tick(time, self.events), self.decoder.records([])
        self.tables.join(empty)
        labels, _ = self._follow_labels(empty, timeline)
        reports = [each for watch in self.watches.values() for each in watch.idle(empty, timeline, labels, last=last)]
        return Result.joined(self.watches, [], self._group(reports, timeline.watermark))

    def _reset_clock(self) -> Result:
        """The watermark was wrongly far ahead. Windows and incidents that wait for it to move end here."""
        changes = self.finish().changes
        changes += self._group(each for watch in self.watches.values() for each in watch.reset_clock())
        time = self.clock.reset()
        if self.recent_ids:
            self.recent_ids.reset_clock(time)
        if self.labels:
            self.labels.join.reset_clock(time)
        return Result.joined(self.watches, [], changes)
