"""One watch, from a batch of events to scores and incident changes."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config, WatchConfig
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import LEARN, PEEK, TRUST, Detector, Layout, Observations
from streamdetect.detectors.scorer import Scorer
from streamdetect.detectors.supervised.base import SupervisedDetector
from streamdetect.detectors.supervised.examples import Examples
from streamdetect.detectors.wrappers import AgainstPeers
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Batch, Column, TimeReader
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.incidents.incident import Change, Incident
from streamdetect.monitor.intake import Intake
from streamdetect.monitor.lookback import Lookback
from streamdetect.monitor.meaning import meaning
from streamdetect.monitor.novelty.adoption import Adoption
from streamdetect.monitor.reporter import Reporter, Shard
from streamdetect.monitor.subjects import EachEvent, EachWindow, Placed, Subjects
from streamdetect.monitor.verdicts import Verdicts
from streamdetect.stateful import State, Stateful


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


class WatchResult(NamedTuple):
    score: Array
    anomalous: Array
    changes: list[tuple[int, Change]]  # each with its step


class Watch(Stateful):
    saved = ("intake", "subject", "scorer", "reporter", "adoption", "verdicts", "anomalous", "meaning", "examples")

    def __init__(self, name: str, monitor: Config, shard: Shard) -> None:
        self.name = name
        self.config = config = monitor.watches[name]
        self.scores_read = config.scores_read
        self.intake = Intake(config, self._forget)
        self.subject = EachEvent(config)
        if config.step and config.aggregated:
            self.subject = EachWindow(config, min(config.step, 30.0) if monitor.lateness is None else monitor.lateness)
        layout = _layout(config, monitor, self.subject.growing)
        self.method = catalogue.automatic(layout) if config.method == "auto" else config.method
        self.examples: Examples | None = None

        def new_scorer() -> Scorer:
            detector = catalogue.build(self.method, layout, config.params)
            if taught := _taught(detector):
                self.examples = taught.examples = self.examples or taught.examples
            return Scorer(detector)

        try:
            self.scorer = new_scorer()
        except ValueError as error:
            raise ConfigError(f"watches.{name}: {error}") from None
        self.reporter = Reporter(name, monitor, shard, self.method, self.subject)
        self.adoption = Adoption(config.adopt_after, self.scorer, new_scorer, self.intake.entities)
        self.reporter.grace = self.adoption.grace
        self.verdicts = Verdicts(self.reporter.tracker, self.adoption, self.reporter.recurrences, layout.growing_mask())
        self.meaning = meaning(monitor, name, self.method)
        self.lookback: Lookback | None = None  # set by whoever wants charts
        self.training = False
        self.anomalous = 0
        self._reserved = (0, 0)

    @property
    def outcomes(self) -> dict[str, int]:
        return self.intake.outcomes

    @property
    def threshold(self) -> float:
        return self.reporter.alarm.threshold

    @property
    def allowed_false_incidents(self) -> float:
        """How many the budget allows in the part of the stream seen since this process started."""
        return self.reporter.alarm.allowed

    def take_peak(self) -> float:
        """The highest score since the last call."""
        return self.reporter.alarm.take_peak()

    def resolved(self, containing: str = "") -> Iterator[Incident]:
        """The resolved incidents still kept, latest first. `containing` skips those without that text, undecoded."""
        return (record.incident for record in self.reporter.tracker.archive.latest(containing))

    def restore(self, state: State) -> None:
        super().restore(state)
        self._reserved = (0, 0)
        self._reserve()

    def status(self) -> WatchStatus:
        parts = (self.intake, self.subject, self.scorer, self.reporter.alarm, self.adoption.spells)
        taught = _taught(self.scorer.detector)
        return WatchStatus(
            name=self.name,
            method=self.method,
            bytes_per_entity=sum(part.bytes_per_entity for part in parts),
            entities=len(self.intake.entities),
            evicted=self.intake.entities.evicted,
            warming_up=self.scorer.warming_up,
            threshold=self.reporter.alarm.threshold,
            firing=self.reporter.tracker.count_firing(),
            opened=self.reporter.tracker.opened,
            adopted=self.adoption.adopted,
            anomalous=self.anomalous,
            outcomes=dict(self.outcomes),
            awaits_labels=taught is not None and not taught.has_learned,
        )

    def process(self, batch: Batch, timeline: Timeline) -> WatchResult:
        result, start = WatchResult(np.full(len(batch), np.nan), np.zeros(len(batch), np.bool_), []), 0
        for placed in self.intake.place(batch, timeline):
            run = slice(start, start + len(placed.entity))
            for step, change in self._score(placed, score := result.score[run], result.anomalous[run]):
                result.changes.append((start + step, change))
            self.intake.count_scores(placed, score)
            start = run.stop
        self.anomalous += int(np.count_nonzero(result.anomalous))
        return result

    def idle(self, nothing: Batch, timeline: Timeline, *, last: bool) -> list[tuple[int, Change]]:
        """One step without an event. With `last`, the stream has ended."""
        changes = self._score(self.intake.nobody(nothing, timeline, last=last), np.empty(1), np.zeros(1, np.bool_))
        if last:
            self.subject.clear()
        return changes

    def end_training(self) -> None:
        """Keep what was learned, and nothing of the training events' times or numbers."""
        self.training = False
        self.scorer.settle()
        self.intake.end_training()
        if self.scorer.warming_up and not self.config.learn:
            raise InputError(
                f"watch {self.name!r} has `learn: false`, but found too little in `train` to warm up. "
                "Give it at least 100 events, or windows, that it can use."
            )

    def _score(self, placed: Placed, score: Array, anomalous: Array) -> list[tuple[int, Change]]:
        self._reserve()
        self.reporter.members.note(placed)
        for subjects in self.subject.observe(placed):
            if self.training:
                _pass_on(self.scorer.score(self._as_allowed(subjects.observations)).score, subjects, score)
                continue
            while (review := int(subjects.now.searchsorted(self.adoption.next_review))) < len(subjects.now):
                if review:
                    self._judge(placed, subjects.between(0, review), score, anomalous)
                if self.examples:
                    self.examples.reached = placed.timeline.position + int(subjects.step[review])
                self.verdicts.review(float(subjects.now[review]), int(subjects.step[review]), placed.timeline)
                subjects = subjects.between(review, len(subjects.now))
            self._judge(placed, subjects, score, anomalous)
        return self.reporter.tracker.drain(placed.timeline)

    def _judge(self, placed: Placed, subjects: Subjects, score: Array, anomalous: Array) -> None:
        observations, step, of_event = self._as_allowed(subjects.observations), subjects.step, subjects.of_event
        observations = self.verdicts.holds.withhold(observations, placed.keys)
        if self.examples:
            # A window that is still open stands for its latest event, and is always only peeked at.
            wanted = observations.action == LEARN if of_event is None else of_event & self.config.learn
            self.examples.expect(placed.timeline.position + step, wanted)
        scores = self.scorer.score(observations)
        drift = self.adoption.note(observations, scores, subjects.now)
        self.verdicts.exemptions.lower(scores, observations, placed.keys)
        _pass_on(scores.score, subjects, score)
        if len(flagged := self.reporter.report(placed, subjects, scores, drift)):
            anomalous[step[flagged if of_event is None else flagged[of_event[flagged]]]] = True
        if self.lookback:
            self.lookback.add(subjects, scores, flagged)

    def _as_allowed(self, observations: Observations) -> Observations:
        """With the learning that training, `learn: false` and maintenance call for."""
        schedule, action = self.reporter.schedule, observations.action
        if self.training:
            action = np.where(action == LEARN, np.uint8(TRUST), action)
        elif not self.config.learn:
            action = np.full_like(action, PEEK)
        if schedule.pausing:
            action = np.where(schedule.covers(schedule.pausing, observations.time), np.uint8(PEEK), action)
        return observations if action is observations.action else observations._replace(action=action)

    def _reserve(self) -> None:
        entities, groups = needed = self.intake.entities.capacity, self.intake.groups.capacity
        if needed != self._reserved:
            self._reserved = needed
            self.scorer.reserve(entities, groups)
            self.adoption.reserve(entities, groups)
            for part in (self.subject, self.reporter.alarm):
                part.reserve(entities)

    def _forget(self, entities: Array) -> None:
        for part in (self.subject, self.scorer, self.reporter.alarm, self.adoption):
            part.forget(entities)
        if self.lookback:
            self.lookback.forget(entities)


def _layout(config: WatchConfig, monitor: Config, growing: tuple[int, ...]) -> Layout:
    times = TimeReader("s", monitor.timezone)
    local_time = np.copy if monitor.timezone == "UTC" else lambda time: times.local_seconds(Column(time))
    return Layout(
        numbers=len(config.fields),
        categories=len(config.categories),
        per_entity=bool(config.by),
        direction=config.direction,
        growing=growing,
        window=config.window or 0.0,
        step=config.step or 0.0,
        aggregated=config.aggregated,
        context=config.context,
        against_peers=config.against == "peers",
        local_time=local_time if monitor.time else None,
        code_of=lambda name: int(Column([name]).codes[0]),
        follows=True,
    )


def _taught(detector: Detector) -> SupervisedDetector | None:
    inner = detector.inner if isinstance(detector, AgainstPeers) else detector
    return inner if isinstance(inner, SupervisedDetector) else None


def _pass_on(scored: Array, subjects: Subjects, score: Array) -> None:
    """Give each event the score of its observation."""
    rows = slice(None) if subjects.of_event is None else subjects.of_event
    score[subjects.step[rows]] = scored[rows]
