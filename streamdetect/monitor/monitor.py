"""The monitor: every watch of a config, on one clock."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config, load_config
from streamdetect.detectors.supervised.examples import LabelUpdates
from streamdetect.errors import ConfigError, InputError, UnknownIncidentError, VerdictError
from streamdetect.events import Batch, Column, Decoder, Rejection, read_file
from streamdetect.events.decoder import Events
from streamdetect.events.masking import Masking, Masks
from streamdetect.events.rejection import NEARLY_ALL
from streamdetect.events.table import LookupTable
from streamdetect.monitor.clock import UNSET, Clock, Timeline
from streamdetect.monitor.duplicates import RecentIds
from streamdetect.monitor.edits import Fingerprint
from streamdetect.monitor.event_scores import EventScore, WatchScore
from streamdetect.monitor.feedback.labels import LabelBatch, Labels, LabelStatus, label_arrays
from streamdetect.monitor.incidents.archive import IncidentRecord
from streamdetect.monitor.incidents.grouping import Grouping
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import Change, Incident, Verdict, current_verdict, iso
from streamdetect.monitor.incidents.policy import Shard
from streamdetect.monitor.incidents.tracker import Report
from streamdetect.monitor.memory import labels_memory, memory_share
from streamdetect.monitor.mutes import Mutes
from streamdetect.monitor.tables import TablesInForce, read_table
from streamdetect.monitor.watch import Watch, WatchResult, WatchStatus, resolve_stored
from streamdetect.state.migrations import FORMAT, migrated
from streamdetect.stateful import SchemaError, State, pack, under, unpack

_SAMPLES = 20
_TRAINING_BATCH = 20_000
_MOST_FOLLOWED = 200  # a larger group is looked up as its members last reported, which is within 5% and a minute
_WHOLE = Shard()


@dataclass
class Result:
    """What one call gave: a score for each event, NaN where it was not scored, and what happened to incidents."""

    scores: dict[str, Array]  # for each watch
    flags: dict[str, Array]  # for each watch, the events that it found anomalous
    changes: list[Change]

    @cached_property
    def anomalous(self) -> Array:
        """To any watch."""
        return reduce(np.logical_or, self.flags.values())

    @cached_property
    def score(self) -> Array:
        """The highest over the watches."""
        return reduce(np.fmax, self.scores.values())

    @property
    def incidents(self) -> list[Incident]:
        """The latest state of each incident that changed."""
        return list({change.incident.id: change.incident for change in self.changes}.values())

    @staticmethod
    def of(results: dict[str, WatchResult], changes: list[Change]) -> "Result":
        """From each watch's result for the same events."""
        return Result(
            {name: result.score for name, result in results.items()},
            {name: result.anomalous for name, result in results.items()},
            changes,
        )

    @staticmethod
    def joined(watches: Collection[str], parts: Sequence["Result"], changes: Sequence[Change] = ()) -> "Result":
        """One part after another, and then further changes."""
        return Result(
            {name: np.concatenate([np.zeros(0), *(part.scores[name] for part in parts)]) for name in watches},
            {name: np.concatenate([np.zeros(0, bool), *(part.flags[name] for part in parts)]) for name in watches},
            [*(change for part in parts for change in part.changes), *changes],
        )


class _StoredMonitor(msgspec.Struct, forbid_unknown_fields=True):
    """Each `State` is checked by the part that it belongs to."""

    format: int
    timed: bool
    clock: State
    events: int
    rejected: dict[str, int]
    present: list[str]
    recent_ids: State | None
    labels: State | None
    watches: dict[str, State]
    grouping: State
    tables: dict[str, bytes] = {}
    sensitive: dict[str, Masking] = {}
    sensitive_key: bytes | None = None
    mutes: Mutes = {}


class Monitor:
    """Scores and incidents depend on the sequence of events, labels and ticks, not on how it is cut into calls."""

    def __init__(self, config: Config, shard: Shard, mutes: Mutes | None = None) -> None:
        self.config, self.shard = config, shard
        self.mutes = {} if mutes is None else mutes  # a change to it counts from the next event on
        self.decoder = Decoder(config.schema)
        self.tables = TablesInForce(config)
        self.watches = {name: Watch(name, config, shard, self.mutes) for name in config.watches}
        self._scoring_order = [self.watches[name] for name in config.scoring_order()]
        archives = {name: watch.incidents.tracker.archive for name, watch in self.watches.items()}
        self._grouping = Grouping(config, shard.name, archives)
        self._is_copy = False  # from `copy_of`: it groups nothing, and so has no changes
        self._held: list[Report] | None = None  # a copy's reports, once they are kept for `take_over`
        self.labels = Labels(config, labels_memory(config, shard.count)) if config.labels else None
        latenesses = [watch.features.lateness for watch in self.watches.values() if watch.config.aggregated]
        self.clock = Clock(tolerance=min(latenesses, default=30.0))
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
        return self.clock.watermark if self.clock.watermark > UNSET else None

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
            results = _process_in_order(self._scoring_order, run, timeline, columns, labels)
            changes = self._group([each for result in results.values() for each in result.reports], timeline)
            parts.append(Result.of({name: results[name] for name in self.watches}, changes))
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
        answers = []
        for event in (batch.slice(row, row + 1) for row in range(len(batch))):
            timeline, found = deepcopy(self.clock).follow(event, self.events), dict.fromkeys(self.watches, WatchScore())
            event = event.adding(self.labels.query(event, timeline) if self.labels else {})
            for watch in self._scoring_order:
                for other, column in watch.scores_read.items():
                    event.columns[column] = Column(np.array([found[other].score]))
                found[watch.name] = watch.query(event, timeline)
            answers.append(EventScore.of(event, self.config.id, found))
        return answers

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
        trackers = [watch.incidents.tracker for watch in self.watches.values()]
        for tracker in trackers:
            tracker.resolve_all("interrupted")
        self._group(report for tracker in trackers for report in tracker.take_reports())

    def firing(self) -> list[Incident]:
        return [record.incident for record in self._firing_records()]

    def incidents(self) -> list[Incident]:
        """Those firing, and the resolved ones still kept, in the order in which they opened."""
        resolved = [incident for watch in self.watches.values() for incident in watch.resolved()]
        return sorted(resolved + self.firing(), key=lambda incident: (incident.position, incident.id))

    def incident(self, incident: str) -> Incident:
        return self._find(incident).incident

    def headlines(self) -> list[Headline]:
        """Of all that `incidents` gives, in no order. Later events do not alter them."""
        trackers = [watch.incidents.tracker for watch in self.watches.values()]
        found = self._grouping.headlines([each for tracker in trackers for each in tracker.firing_headlines()])
        for tracker in trackers:
            found += tracker.archive.headlines.values()
        return found

    def look_up(self, incidents: Collection[str]) -> list[Incident]:
        """Those of them that are still kept. It is quick however many are firing."""
        return [record.incident for record in self._records(incidents, _MOST_FOLLOWED)]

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
        stored = _StoredMonitor(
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
            grouping=self._grouping.state(),
            mutes=msgspec.to_builtins(self.mutes),
        )
        return msgspec.structs.asdict(stored)

    def save(self) -> bytes:
        """Everything learned so far, as data that `restore` reads without running any of it."""
        return pack(self.state())

    def restore(self, saved: bytes) -> list[str]:
        """Go on from where a monitor was saved. Returns the watches restored: those whose learning was not edited."""
        state = unpack(saved)
        try:
            stored = msgspec.convert(migrated("monitor", state, state.get("format")), _StoredMonitor)
        except msgspec.ValidationError as error:
            raise SchemaError(str(error)) from None
        self.events, self.present = stored.events, stored.present
        self.rejected |= stored.rejected
        self.mutes.clear()
        self.mutes.update(stored.mutes)
        self.config.sensitive.adopt(stored.sensitive_key)
        self.tables.restore(stored.tables)
        with under("clock"):
            self.clock.restore(stored.clock)
        if self.recent_ids and stored.recent_ids:
            with under("recent_ids"):
                self.recent_ids.restore(stored.recent_ids)
        if self.labels and stored.labels:
            with under("labels"):
                self.labels.restore(stored.labels)
        with under("grouping"):
            self._grouping.restore(stored.grouping)
        restored, refiltered, exposed, ended = [], [], [], []
        for name, tree in stored.watches.items():
            with under("watches", name):
                old, watch = _fingerprint_in(tree), self.watches.get(name)
                is_exposed = watch is not None and self._has_shown_sensitive(watch, stored)
                if watch and watch.can_restore(old) and not is_exposed:
                    watch.restore(tree)
                    if old.filter != watch.fingerprint.filter:
                        refiltered.append(watch)
                    restored.append(name)
                    continue
                reports, records = resolve_stored(self.config.name, self.shard, name, tree, timed=stored.timed)
                if watch:
                    watch.inherit([] if is_exposed else records + [each.record for each in reports], old)
                    # Grouping archives these, once it has said what they are members of.
                    reports = [replace(each, record=watch.fingerprint.converted(each.record, old)) for each in reports]
                    for each in reports:
                        watch.incidents.tracker.archive.remove(each.record.incident.id)
                    self.restarted.append(name)
                    exposed += [watch] if is_exposed else []
                self._grouping.forget_recent(name)
                ended += reports
        for watch in refiltered:
            watch.features.close_filtered(self.tables)
        self._grouping.recall(record.incident for watch in self.watches.values() for record in watch.firing())
        self.leftovers = self._group(ended)
        for watch in exposed:
            watch.incidents.tracker.archive.restore({"records": {}})
        self.added = [name for name in self.watches if name not in stored.watches]
        return restored

    def copy_of(self, names: Collection[str]) -> "Monitor":
        """A monitor at the start of the stream, with copies of these watches and new ones for the scores they read."""
        copy, needed = Monitor(self.config, self.shard, self.mutes), set(names)
        for watch in reversed(self._scoring_order):
            needed.update(watch.scores_read if watch.name in needed else ())
        copy.labels, copy.tables, copy._is_copy = None, self.tables, True
        copy.watches = {name: watch for name, watch in copy.watches.items() if name in needed}
        copy._scoring_order = [watch for watch in copy._scoring_order if watch.name in needed]
        for name in names:
            copy.watches[name].restore(self.watches[name].state())
        return copy

    def _has_shown_sensitive(self, watch: Watch, stored: _StoredMonitor) -> bool:
        """Whether the watch's stored names and incidents hold the full values of a field that is now masked."""
        named = {*watch.config.by, *watch.config.peers, *watch.config.categories, *watch.config.show}
        read = named.union(self.config.group_fields).intersection([*stored.present, *self.config.derive])
        return any(self.config.sensitive.kind_of(each) and not Masks(stored.sensitive).kind_of(each) for each in read)

    def hold_reports(self) -> None:
        """On a copy: what its watches find from now on is kept for `take_over`."""
        self._held = []

    def take_over(self, copy: "Monitor", names: Collection[str]) -> list[Change]:
        """These paused watches go on from where their copies have come to. Returns the changes that those held."""
        for name in names:
            self.watches[name].take_over(copy.watches[name])
        return self._group(replace(each, step=0) for each in copy._held or () if each.record.incident.watch in names)

    def _group(self, reports: Iterable[Report], timeline: Timeline | None = None) -> list[Change]:
        """Without a timeline, the reports are of one step at the present watermark."""
        if self._held is not None:
            self._held += reports
        if self._is_copy:
            return []
        return self._grouping.apply(reports, timeline.watermark if timeline else np.array([self.clock.watermark]))

    def _train(self, path: Path, restored: list[str]) -> None:
        """Teach the other watches a file that is known to be normal. It has a clock of its own, and may be unsorted."""
        watches: list[Watch] = []
        for watch in reversed(self._scoring_order):
            if watch.name not in restored:
                watches.insert(0, watch)
            elif any(watch.name in reader.scores_read for reader in watches):
                watches.insert(0, Watch(watch.name, self.config, self.shard, {}))  # a stand-in, only for its scores

        events = Batch.concat([self.decoder.records([]), *(batch for batch, _ in read_file(path, self.decoder))])
        if np.count_nonzero(events.rejected) >= NEARLY_ALL * len(events):
            cause = next((f"{reason.name.lower()}: {text}" for reason, text in events.samples), "it is empty")
            raise InputError(f"cannot learn from `train` file {path} ({cause}).")
        if event_time := self.decoder.schema.event_time:
            event_time.check_first(events, f"`train` file {path}")
        order = np.arange(len(events)) if events.time is None else np.argsort(events.time, kind="stable")
        clock = Clock(self.clock.tolerance)
        for start in range(0, len(events), _TRAINING_BATCH):
            batch = events.take(order[start : start + _TRAINING_BATCH])
            self.tables.join(batch)
            no_labels = {name: Column(np.zeros(len(batch))) for watch in watches for name in watch.config.tallies_read}
            _process_in_order(watches, batch, clock.follow(batch, start), no_labels, None, training=True)
        self.tables.join(empty := events.slice(0, 0))
        for watch in watches:
            watch.end_training(empty, Timeline.idle(clock.watermark, len(events)))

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

    def _firing_records(self) -> list[IncidentRecord]:
        return self._grouping.firing([record for watch in self.watches.values() for record in watch.firing()])

    def _records(self, incidents: Collection[str], most_members: float = math.inf) -> list[IncidentRecord]:
        grouped = self._grouping.with_members(filter(self._grouping.involves, incidents), most_members)
        trackers = [watch.incidents.tracker for watch in self.watches.values()]
        firing = [tracker.find(each) for tracker in trackers for each in grouped if each in tracker.firing_ids()]
        found = {each.incident.id: each for each in self._grouping.firing(list(filter(None, firing)), grouped)}
        records = (
            found.get(each) or next(filter(None, (tracker.find(each) for tracker in trackers)), None)
            for each in incidents
        )
        return list(filter(None, records))

    def _find(self, incident: str) -> IncidentRecord:
        for record in self._records([incident]):
            return record
        raise UnknownIncidentError(f"there is no incident {incident!r}, or it is too old to be kept.")

    def _members(self, page: Incident, kind: str) -> list[IncidentRecord]:
        """The members that a verdict on this page is also on: all but those that a person has judged themselves."""
        if not page.members:
            return []
        archives = (watch.incidents.tracker.archive for watch in self.watches.values())
        records = [each for archive in archives for each in archive.latest(page.id)][::-1] + self._firing_records()

        def follows(member: Incident) -> bool:
            if (said := current_verdict(member)) == "adopted":
                return kind != "undone" or current_verdict(page) == "adopted"
            return member.verdicts[-1].through in (page.id, page.storm or page.id) if said else kind != "undone"

        members = [each for each in records if each.incident.parent == page.id and follows(each.incident)]
        leaders = {each.incident.id for each in members}
        return [each for each in records if each.incident.group in leaders and follows(each.incident)] + members

    def _give_verdict(
        self, incident: str, kind: Literal["normal", "real", "undone"], by: str, at: str | None
    ) -> Result:
        page, verdict = self._find(incident), Verdict(kind, by, at or (iso(self.now) if self.now else None))
        members, previous = self._members(page.incident, kind), current_verdict(page.incident)
        watched = [each for each in [*members, page] if each.incident.watch in self.watches]
        if kind == "undone" and previous is None:
            raise VerdictError(f"incident {incident} has no verdict to undo.")
        if (kind, previous) == ("undone", "adopted") and not any(
            self.watches[each.incident.watch].feedback.can_undo(each) for each in watched
        ):
            raise VerdictError(f"incident {incident} was adopted too long ago to undo.")
        reports = []
        for records, said in ((members, replace(verdict, through=incident)), ([page], verdict)):
            for record in records:
                self._grouping.add_verdict(record.incident.id, said)
            for name, watch in self.watches.items():
                if own := [each for each in records if each.incident.watch == name]:
                    reports += watch.give_verdict(own, said)
        changes = self._group(reports) + self._grouping.announce(each.incident.id for each in [*members, page])
        return Result.joined(self.watches, [], changes)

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
        return Result.joined(self.watches, [], self._group(reports, timeline))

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


def _fingerprint_in(watch: State) -> Fingerprint:
    try:
        return msgspec.convert(watch.get("fingerprint"), Fingerprint)
    except msgspec.ValidationError as error:
        raise SchemaError(str(error), "fingerprint") from None


def _process_in_order(
    watches: list[Watch], batch: Batch, timeline: Timeline, columns: dict[str, Column], labels: LabelUpdates | None,
    *, training: bool = False,
) -> dict[str, WatchResult]:  # fmt: skip
    """Each watch sees the batch with `columns` added, and with the scores that it reads of the watches before it."""
    batch = batch.adding(columns)
    results: dict[str, WatchResult] = {}
    for watch in watches:
        for other, column in watch.scores_read.items():
            batch.columns[column] = Column(results[other].score)
        results[watch.name] = watch.process(batch, timeline, labels, training=training)
    return results
