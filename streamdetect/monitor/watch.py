"""One watch: the path from events to scores and incidents, and the path of a verdict back to the model."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, filled
from streamdetect.config import Config
from streamdetect.detectors.contract import PEEK, Observations, usual_ranges
from streamdetect.detectors.scorer import Scores
from streamdetect.detectors.supervised.examples import LabelUpdates
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Batch, Column
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.durations import Durations
from streamdetect.monitor.edits import Fingerprint, format_1_hash
from streamdetect.monitor.event_scores import EXPLAINED_FROM, WatchScore
from streamdetect.monitor.features.features import Features, IndexedEvents, Observed
from streamdetect.monitor.feedback.feedback import Feedback
from streamdetect.monitor.incidents.archive import IncidentRecord
from streamdetect.monitor.incidents.incident import Verdict, current_verdict
from streamdetect.monitor.incidents.policy import IncidentPolicy, Shard
from streamdetect.monitor.incidents.tracker import Report
from streamdetect.monitor.memory import memory_share
from streamdetect.monitor.model import WatchModel
from streamdetect.monitor.mutes import Mutes
from streamdetect.stateful import SchemaError, State, Stateful, row_count, stored


class WatchStatus(msgspec.Struct, frozen=True):
    name: str
    method: str
    bytes_per_entity: int
    entities: int
    evicted: int
    warming_up: bool
    threshold: float
    firing: int
    opened: int
    adopted: int
    anomalous: int
    outcomes: dict[str, int]
    awaits_labels: bool = False  # its method learns from labels, and has not had enough
    most_entities: int = 1  # that `max_entities` and `max_memory` allow
    most_bytes: int = 0  # that so many entities take
    most_seen: int = 0  # pairs of an entity and a value that first_seen() keeps
    bytes_if_steady: int = 0  # that `series` adds for an entity that reports at a steady interval, under `auto`


class WatchResult(NamedTuple):
    score: Array
    anomalous: Array
    reports: list[Report]


class Subscriber:
    """Sees a watch's scored observations, to chart or export them. It changes nothing in the watch."""

    def __init__(self, watch: "Watch") -> None:
        self._watch = watch
        watch.subscribe(self)

    def observe(self, observed: Observed, scores: Scores, anomalous: Array) -> None:
        """`anomalous` are rows of `observed`."""

    def forget(self, entities: Array) -> None:
        """These entity rows now belong to other entities."""


class Watch(Stateful):
    """Owns four parts, and is the only one to call them or to pass one to another."""

    fingerprint: Fingerprint = stored("fingerprint")
    features: Features = stored("features")
    model: WatchModel = stored("model", own_rows=True)
    feedback: Feedback = stored("feedback")
    incidents: IncidentPolicy = stored("incidents")
    durations: Durations = stored("durations")  # which feedback and incidents read
    anomalous: int = stored("anomalous")  # events

    def __init__(self, name: str, monitor: Config, shard: Shard, mutes: Mutes) -> None:
        self.name, self.config = name, monitor.watches[name]
        self.scores_read = self.config.scores_read
        # Panes, a method's pool and first_seen() get a quarter of the watch's memory each, and rows by entity the rest.
        memory = memory_share(monitor, shard.count) if self.config.by else math.inf
        self._pool_bytes = memory / 4
        try:
            self.model = WatchModel(self.config, monitor, pool_bytes=self._pool_bytes)
        except ValueError as error:
            raise ConfigError(f"watches.{name}: {error}") from None
        self.method = method = self.model.method
        self.features = Features(self.config, monitor.lateness, self.model.kind.names, monitor.group_fields)
        self.durations = durations = Durations(self.config, self.features.lateness, timed=monitor.time is not None)
        self.feedback = Feedback(
            name, monitor, self.model.kind, self.model.layout.growing_mask(), durations, self.features.entities
        )
        self.incidents = IncidentPolicy(name, monitor, shard, method, self.model.kind, durations, mutes)
        self.fingerprint, self.anomalous = Fingerprint.of(monitor, self.config, method), 0
        self._format_1_hash = format_1_hash(monitor, self.config, method)
        self.is_paused = False  # it takes no events, because a copy of it is relearning and will take them
        self._subscribers: list[Subscriber] = []
        self._reserve()
        if self.config.by:
            pooled = self.model.pooled_bytes_per_entity
            for_rows = memory * (1 - (self.config.aggregated + bool(pooled) + bool(self.features.readings.seen)) / 4)
            self.features.limit_memory(int(for_rows / (self._bytes_per_entity - pooled)), memory / 4)

    def restore(self, state: State) -> None:
        fingerprint = self.fingerprint
        super().restore(state)
        self.fingerprint = fingerprint
        # A model that has seen no entity may have been saved before it made room for any.
        entities, rows = self.features.entities, row_count(self.model, "entities")
        if len(entities) and rows not in (None, entities.capacity):
            raise SchemaError(f"it has rows for {rows} entities, but the watch has {entities.capacity}", "model")
        self._reserve()

    # After an edit of the config.

    def can_restore(self, old: Fingerprint) -> bool:
        return old.model in (self.fingerprint.model, self._format_1_hash)

    def inherit(self, records: Iterable[IncidentRecord], old: Fingerprint) -> None:
        """Keep the resolved incidents of this watch's earlier form, and obey the verdicts that people gave on them."""
        for record in (self.fingerprint.converted(each, old) for each in records):
            self.incidents.tracker.archive.put(record)
            if record.samples and current_verdict(record.incident) in ("normal", "real"):
                self.feedback.apply_verdict([record], record.incident.verdicts[-1], self.model)

    def forget_history(self, start: "Watch") -> None:
        """Keep what was learned, but go back to the incidents and counts of `start`."""
        self.incidents.tracker.restore(start.incidents.tracker.state())
        self.features.outcomes, self.anomalous = dict(start.outcomes), start.anomalous
        self.feedback.adopted = start.feedback.adopted

    def take_over(self, relearned: "Watch") -> None:
        """End a pause, and go on from where a copy has come to."""
        records = self.incidents.tracker.archive.oldest_first()
        self.restore(relearned.state())
        self.inherit(records, self.fingerprint)  # verdicts may have been given meanwhile
        self.is_paused = False

    # The path of an event.

    def process(
        self, batch: Batch, timeline: Timeline, labels: LabelUpdates | None, *, training: bool = False
    ) -> WatchResult:
        """With `training`, the events are known to be normal: they are learned, and open no incident."""
        size = len(batch)
        result = WatchResult(filled(size, np.nan), np.zeros(size, np.bool_), [])
        if self.is_paused:
            return result
        self.model.begin_labels(timeline.position, labels)
        for events in self.features.index(batch, timeline):
            start = events.timeline.position - timeline.position
            steps = slice(start, start + len(events.entity))
            for report in self._process(events, score := result.score[steps], result.anomalous[steps], training):
                report.step += start
                result.reports.append(report)
            self.features.count_outcomes(events, score)
        self.model.end_labels(timeline.position + size, labels)
        self.anomalous += int(np.count_nonzero(result.anomalous))
        return result

    def idle(
        self, empty: Batch, timeline: Timeline, labels: LabelUpdates | None, *, last: bool, training: bool = False
    ) -> list[Report]:
        """One step without an event. With `last`, the stream has ended."""
        if self.is_paused:
            return []
        events = self.features.idle(empty, timeline, last=last)
        self.model.begin_labels(timeline.position, labels)
        reports = self._process(events, np.empty(1), np.zeros(1, np.bool_), training)
        self.model.end_labels(timeline.position, labels)
        return reports

    def query(self, event: Batch, timeline: Timeline) -> WatchScore:
        """What `process` would find of this one event. It changes nothing."""
        known = int(self.features.rows_of(event)[0])
        features = self.features.copy_for(known if known >= 0 else None)
        for events in () if self.is_paused else features.index(event, timeline):
            for observed in features.observe(events):
                # Of a window, only the open one's observations are the event's own. Those of closed ones come first.
                own = range(len(observed.step)) if observed.of_event is None else np.flatnonzero(observed.of_event)
                if len(own):
                    return self._query(observed.between(own[0], own[-1] + 1), known)
        return WatchScore()

    def _query(self, observed: Observed, known: int) -> WatchScore:
        """`observed` has the entity in row 0, and the model has it in row `known`, or -1 if it is new."""
        size, row = len(observed.step), known if known >= 0 else self.features.entities.next_row
        asked = observed.observations._replace(
            entity=np.full(size, row, np.int32), action=np.full(size, PEEK, np.uint8)
        )
        action = self.feedback.limit_learning(observed, training=False).observations.action.item(-1)
        with self.model.querying(None if known >= 0 else row, action):
            scores = self.model.score(observed._replace(observations=asked), is_query=True)
            suppressions = copy(self.feedback.suppressions)
            suppressions.used = {}
            suppressions.apply(scores, observed.observations, observed.events.keys)
            flagged = [each for each in range(size) if self.incidents.is_anomalous(observed, scores, each)]
            score, main = scores.score.item(-1), flagged[-1] if flagged else size - 1
            is_explained = flagged or score >= EXPLAINED_FROM
            reason = self.incidents.reasons(observed, scores, np.array([main]))[0] if is_explained else None
        return WatchScore(score, bool(flagged), reason)

    def expect(self, row: int, time: float) -> Array:
        """The expected, low and high of each field, for this entity row at this time, as [3, fields]."""
        layout, ranges = self.model.layout, np.full((3, self.model.layout.numbers), np.nan)
        # A method with several forecasts gives the range of the one that a value is furthest from. So first find what
        # it expects, and then ask about that value.
        for _ in range(0 if self.config.rule or self.model.warming_up or not layout.numbers else 2):
            values, codes = np.nan_to_num(ranges[:1], nan=1.0), np.zeros((1, layout.categories), np.uint64)
            asked = Observations.of(values, PEEK, codes)._replace(
                time=np.array([time]),
                entity=np.array([row], np.int32),
                peers=np.full((1, len(self.config.peers)), -1, np.int32),
            )
            with self.model.querying(None, PEEK):
                scores = self.model.score_observations(asked)
                if not np.isnan(scores.score[0]):
                    ranges = usual_ranges(scores.explain, np.zeros(1, np.intp), layout.numbers)[0]
        # A field with no expected value was made up, and the others' ranges may depend on it.
        is_known = np.full(layout.numbers, np.isfinite(ranges).all())
        if self.config.aggregated:  # the range of any other aggregate depends on how many events the window will have
            is_known &= np.array(layout.aggregates) == "count"
        return np.where(is_known, ranges, np.nan)

    def _process(self, events: IndexedEvents, score: Array, anomalous: Array, training: bool) -> list[Report]:
        """Fills in `score` and `anomalous`, and returns the reports."""
        self._update_rows(events.evicted)
        timeline = events.timeline
        for observed in self.features.observe(events):
            # A review may replace the model, so the observations are cut at each one.
            rest = observed
            while not training and (cut := self._before_review(rest)) < len(rest.step):
                if cut:
                    self._score(rest.between(0, cut), score, anomalous, training)
                self._review(float(rest.watermark[cut]), int(rest.step[cut]), timeline)
                rest = rest.between(cut, len(rest.step))
            self._score(rest, score, anomalous, training)
        self.incidents.tracker.expire(timeline.watermark.item(-1), timeline)
        reports = self.incidents.tracker.take_reports()
        self.features.release(events)
        return reports

    def _score(self, observed: Observed, score: Array, anomalous: Array, training: bool) -> None:
        learning = self.feedback.limit_learning(observed, training=training)
        scores = self.model.score(learning)
        if not training:
            changes = self.feedback.apply(learning, scores)
            flagged = self.incidents.update(observed, scores, changes)
            if len(flagged):
                of_events = flagged if observed.of_event is None else flagged[observed.of_event[flagged]]
                anomalous[observed.step[of_events]] = True
            for subscriber in self._subscribers:
                subscriber.observe(observed, scores, flagged)
        if observed.of_event is None:
            score[observed.step] = scores.score
        else:
            score[observed.step[observed.of_event]] = scores.score[observed.of_event]

    def _update_rows(self, evicted: Array) -> None:
        """Keep every part's per-entity tables in step with the entity index."""
        if (self.features.entities.capacity, self.features.groups.capacity) != self._reserved:
            self._reserve()
        if len(evicted):
            self.model.forget(evicted)
            self.feedback.adoption.forget(evicted)
            self.incidents.threshold.forget(evicted)
            for subscriber in self._subscribers:
                subscriber.forget(evicted)

    def _reserve(self) -> None:
        entities, groups = self._reserved = self.features.entities.capacity, self.features.groups.capacity
        self.model.reserve(entities, groups)
        self.feedback.adoption.excursions.reserve(entities)
        self.incidents.threshold.reserve(entities)

    def end_training(self, empty: Batch, timeline: Timeline) -> None:
        """Keep what was learned, and nothing of the training events' times or numbers."""
        self.idle(empty, timeline, None, last=True, training=True)
        self.model.refit()
        self.features.end_training()
        if self.model.warming_up and not self.config.learn:
            raise InputError(
                f"watch {self.name!r} has `learn: false`, but found too little in `train` to warm up. "
                "Give it at least 100 events, or windows, that it can use."
            )

    # The path of a verdict, an adoption or a label.

    def give_verdict(self, records: list[IncidentRecord], verdict: Verdict) -> list[Report]:
        """A verdict replaces the one before it."""
        tracker = self.incidents.tracker
        reverted = self.feedback.apply_verdict(records, verdict, self.model)
        self.incidents.add_verdict(records, verdict)
        # Reverting the model may also have undone the adoptions of other incidents, which must say so too.
        others = [each for each in map(tracker.find, reverted) if each and current_verdict(each.incident) == "adopted"]
        for other in others:
            self.feedback.suppressions.remove(other)
        tracker.add_verdict([other.incident.id for other in others], msgspec.structs.replace(verdict, kind="undone"))
        return tracker.take_reports()

    def _before_review(self, observed: Observed) -> int:
        """How many of these observations come before the next review."""
        count = bisect_left(observed.watermark.data, self.durations.next_review)
        if (step := self.durations.next_position - observed.events.timeline.position) < math.inf:
            count = min(count, int(observed.step.searchsorted(step)))
        return count

    def _review(self, now: float, step: int, timeline: Timeline) -> None:
        """Adopt the changes that have lasted long enough, with incidents that say so, and plan the next review."""
        feedback, tracker, position = self.feedback, self.incidents.tracker, timeline.position + step
        adoption, durations = feedback.adoption, self.durations
        self.model.reach(position)
        tracker.expire(now, timeline)
        durations.measure(self.incidents.threshold.gaps, position, len(self.features.entities))
        feedback.review_blocks(now, tracker.firing_ids(), [record for record, _ in tracker.firing_collectives()])
        adoption.drop_undo_points(now)

        notices = self.incidents.take_notices(now, position, drift_is_due=now - adoption.drift.since >= durations.adopt)
        if adopted := feedback.adopt_changes(now, notices, tracker.firing_records() if notices else [], self.model):
            tracker.adopt(adopted, feedback.adopted_verdict(now), step)
        collectives = tracker.firing_collectives()
        if adopted := feedback.adopt_collectives([each for each, lasted in collectives if lasted >= durations.adopt]):
            tracker.adopt(adopted, feedback.adopted_verdict(now), step)
        adoption.protect_calibration(self.model)

        longest = max((lasted for _, lasted in collectives), default=0.0)
        durations.plan_review(now, min(adoption.excursions.earliest(now - longest), adoption.drift.since))

    def learn_labels(self, labels: LabelUpdates, timeline: Timeline) -> None:
        """Labels that arrived between two events, with no step of time."""
        self.model.begin_labels(timeline.position, labels)
        self.model.end_labels(timeline.position, labels)

    def reset_clock(self) -> list[Report]:
        """The watermark was wrongly far ahead, so every deadline and review planned by it would never come."""
        self.feedback.adoption.reset()
        self.durations.review_now()
        self.incidents.tracker.resolve_all("interrupted")
        return self.incidents.tracker.take_reports()

    # What others may ask.

    @property
    def outcomes(self) -> dict[str, int]:
        return self.features.outcomes

    @property
    def threshold(self) -> float:
        return self.incidents.threshold.score

    @property
    def allowed_false_incidents(self) -> float:
        """How many the budget allows in the part of the stream seen since this process started."""
        return self.incidents.threshold.allowed

    def firing(self) -> list[IncidentRecord]:
        """Each as it would be alone, whatever its group."""
        return self.incidents.tracker.firing_records()

    def entity_row(self, key: int) -> int | None:
        return self.features.entities.row_of(key)

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.append(subscriber)

    @property
    def lost_to_memory(self) -> int:
        """How often `max_memory` has cost an entity its history, its open windows or a model of its own."""
        return self.features.lost_to_memory + self.model.refused

    @property
    def _bytes_per_entity(self) -> int:
        parts = (self.features, self.model, self.feedback.adoption.excursions, self.incidents.threshold)
        return sum(part.bytes_per_entity for part in parts)

    def status(self) -> WatchStatus:
        limit, pooled = self.features.entities.limit, self.model.pooled_bytes_per_entity
        if_steady = pooled if self.model.steady else 0
        return WatchStatus(
            name=self.name,
            method=self.method,
            bytes_per_entity=self._bytes_per_entity - if_steady,
            entities=len(self.features.entities),
            evicted=self.features.entities.evicted,
            warming_up=self.model.warming_up,
            threshold=self.threshold,
            firing=self.incidents.tracker.count_firing(),
            opened=self.incidents.tracker.opened,
            adopted=self.feedback.adopted,
            anomalous=self.anomalous,
            outcomes=dict(self.outcomes),
            awaits_labels=self.model.awaits_labels,
            most_entities=limit,
            most_bytes=int(limit * (self._bytes_per_entity - pooled) + min(limit * pooled, self._pool_bytes)),
            most_seen=sum(seen.pairs.limit for seen in self.features.readings.seen),
            bytes_if_steady=if_steady,
        )


def process_in_order(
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
