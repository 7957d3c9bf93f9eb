"""A watch's second part: its detector with the guard and calibration, and the ways in which it is relearned."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamdetect.arrays import Array
from streamdetect.calibration.calibrator import Calibrator
from streamdetect.config import Config, Measure, WatchConfig
from streamdetect.config.measures import ScoreOf
from streamdetect.detectors import catalogue
from streamdetect.detectors.combined.steady import SteadyEntities
from streamdetect.detectors.contract import LEARN, UNGUARDED, Detector, Layout, Observations
from streamdetect.detectors.scorer import Scorer, Scores
from streamdetect.detectors.shared.windowed import WindowedDetector
from streamdetect.detectors.supervised.base import SupervisedDetector
from streamdetect.detectors.supervised.examples import Examples, LabelUpdates
from streamdetect.detectors.wrappers import AgainstPeers
from streamdetect.events import Column, TimeReader
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.features.aggregates import growing
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.rules import WatchRule
from streamdetect.stateful import State, Stateful, parts_of, stored


class WatchModel(Stateful):
    scorer: Scorer = stored("scorer")
    steady: SteadyEntities | None = stored("steady")  # if `auto` chose a method that ignores the clock
    examples: Examples | None = stored("examples")  # for a supervised method. They outlive a relearning
    kept_calibration: State | None = stored("kept_calibration")  # from before any drift under way

    def __init__(self, config: WatchConfig, monitor: Config, pool_bytes: float) -> None:
        """Raises ValueError, saying why, if the method cannot serve this watch."""
        self._config, self.layout = config, _layout(config, monitor, pool_bytes)
        self.method = catalogue.automatic(self.layout) if config.method == "auto" else config.method
        self._rule = config.rule and WatchRule(self.layout, config.rule)
        self.scorer = Scorer(self._rule or catalogue.build(self.method, self.layout, config.params))
        self.steady = SteadyEntities(self.layout) if _may_have_metrics(config, self.layout, self.method) else None
        self.kind = WatchRule if self._rule else catalogue.variant(self.method, config.params)
        self._supervised = _supervised_in(self.scorer.detector)
        self._windowed = inner if isinstance(inner := _unwrapped(self.scorer.detector), WindowedDetector) else None
        self.examples = self._supervised.examples if self._supervised else None
        self.kept_calibration = None
        self._capacity = (1, 0)  # entities and peer groups

    def restore(self, state: State) -> None:
        """An edit between `auto` and the method that it stands for keeps the model, and adds or drops `steady`."""
        uses_steady = self.steady is not None
        self.steady = SteadyEntities(self.layout) if uses_steady and state.get("steady") else None
        super().restore(state if uses_steady else state | {"steady": None})
        if uses_steady and not self.steady:
            self.steady = SteadyEntities(self.layout)

    @property
    def warming_up(self) -> bool:
        return self.scorer.warming_up and not self._rule

    @property
    def awaits_labels(self) -> bool:
        return self._supervised is not None and not self._supervised.has_learned

    @property
    def bytes_per_entity(self) -> int:
        return self.scorer.bytes_per_entity + (self.steady.bytes_per_entity if self.steady else 0)

    @property
    def pooled_bytes_per_entity(self) -> int:
        return self.steady.scorer.bytes_per_entity if self.steady else self.scorer.detector.pooled_bytes_per_entity

    @property
    def refused(self) -> int:
        return (self.steady or self.scorer.detector).refused

    def reserve(self, entities: int, groups: int) -> None:
        self._capacity = entities, groups
        self.scorer.reserve(entities, groups)
        if self.steady:
            self.steady.reserve(entities)

    def forget(self, entities: Array) -> None:
        self.scorer.forget(entities)
        if self.steady:
            self.steady.forget(entities)

    def score(self, observed: Observed, *, is_query: bool = False) -> Scores:
        """Score each observation, and then learn it as its action says."""
        if self._rule:  # which needs neither guard nor calibration
            self._rule.expect(observed)
            found = self._rule.assess(observed.observations, UNGUARDED)
            return Scores(found.raw_score, found.statistic, np.zeros(len(observed.step), np.bool_), found.explain)
        if self.examples and not is_query:
            # An event's label goes with its own observation. With windows that is the open one, which is never learned.
            of_event = observed.of_event
            wanted = observed.observations.action == LEARN if of_event is None else of_event & self._config.learn
            self.examples.expect(observed.events.timeline.position + observed.step, wanted)
        if self._windowed:
            self._windowed.step_clock.expect(np.where(observed.watermark > UNSET, observed.watermark, np.inf))
        return self.score_observations(observed.observations)

    def score_observations(self, observations: Observations) -> Scores:
        return self.steady.score(observations, self.scorer) if self.steady else self.scorer.score(observations)

    @contextmanager
    def querying(self, blank: int | None, action: int) -> Iterator[None]:
        """Within this, scoring PEEK rows changes nothing. The entity row `blank` is as if never seen."""
        parts, tables = [*parts_of(self.scorer)], self.scorer.detector.entity_tables()
        if self.steady:
            parts, tables = [*parts, *parts_of(self.steady)], [*tables, self.steady.timings]
        attributes = [(part, vars(part).copy()) for part in parts]
        tables = [] if blank is None else [table[blank : blank + 1] for table in tables]
        borrowed = [(row.view(np.uint8), row.view(np.uint8).copy()) for row in tables]
        try:
            for row, _ in borrowed:
                row[:] = 0
            for part, _ in attributes:
                if isinstance(part, Detector):
                    part.begin_query(blank, action)
            yield
        finally:
            for row, before in borrowed:
                row[:] = before
            for part, values in attributes:
                part.__dict__ = values

    def refit(self) -> None:
        """Too few observations for a first fit leave the model warming up, as they would in a stream."""
        if self.scorer.seen >= self.scorer.detector.first_epoch or self.scorer.detector.warm_up:
            self.scorer.settle()

    def begin_labels(self, position: int, labels: LabelUpdates | None) -> None:
        """These updates arrived among the events from `position` on, which are to be scored before `end_labels`."""
        if labels and self.examples:
            self.examples.begin(position, labels)

    def end_labels(self, position: int, labels: LabelUpdates | None) -> None:
        if labels and self.examples:
            self.examples.end(position, labels.oldest_waiting)

    def reach(self, position: int) -> None:
        """A relearning may now use the labels that arrived before this position."""
        if self.examples:
            self.examples.reached = position

    def confirm_anomaly(self, entity: int, values: list[list[float]] | None) -> None:
        """These observations were marked real, so the detector must not get used to them. None takes that back."""
        self.scorer.detector.confirm_anomaly(entity, values)

    def keep_calibration(self) -> None:
        if not self.warming_up:
            self.kept_calibration = {name: each.state() for name, each in self._calibrators().items()}
            for state in self.kept_calibration.values():
                del state["clusters"]  # they are by entity, and no part of what has been learned

    def restore_calibration(self) -> None:
        """Only once, so that raw scores which have changed for good are calibrated in the end."""
        for name, calibrator in self._calibrators().items():
            if kept := (self.kept_calibration or {}).get(name):
                calibrator.restore(calibrator.state() | kept)
        self.kept_calibration = None

    def _calibrators(self) -> dict[str, Calibrator]:
        steady = {"steady": self.steady.scorer.calibrator} if self.steady and not self.steady.scorer.warming_up else {}
        return {"scorer": self.scorer.calibrator} | steady

    def relearn_entity(self, entity: int, sample: Observations) -> tuple[bool, State]:
        """Returns whether the method could do that, and the entity's earlier state for `revert_entity`."""
        before = self.scorer.detector.entity_state(entity)
        if self.steady:
            before["steady"] = self.steady.entity_state(entity)
            self.steady.adopt(sample)
        return bool(sample.size and self.scorer.detector.adopt(sample)), before

    def revert_entity(self, entity: int, before: State) -> None:
        self.scorer.detector.restore_entity(entity, before)
        if self.steady:
            self.steady.restore_entity(entity, before.get("steady"))

    def relearn_everyone(self, sample: Observations, unseen: Array) -> State:
        """Entity by entity, which keeps their seasons, if the method can. Returns the earlier state for `revert`.

        The `unseen` entities have probably moved too, so they start again from their peers.
        """
        before = self.scorer.state()
        if self.steady:
            before["steady"] = self.steady.state()
            self.steady.adopt(sample)
        if sample.size and self.scorer.detector.adopt(sample):
            self.forget(unseen)
        else:
            self._start_again(sample)
        return before

    def _start_again(self, sample: Observations) -> None:
        fresh = Scorer(catalogue.build(self.method, self.layout, self._config.params))
        if self.examples and (supervised := _supervised_in(fresh.detector)):
            supervised.examples = self.examples
        fresh.reserve(*self._capacity)
        if not fresh.detector.needs_every_event:
            fresh.score(sample)
            fresh.settle()
        self.scorer.restore(fresh.state())
        self.kept_calibration = None

    def revert(self, before: State, reused: Array) -> None:
        """`reused` are the rows that have since gone to other entities."""
        self.scorer.restore({key: part for key, part in before.items() if key != "steady"})
        if self.steady:
            self.steady.restore(before.get("steady") or SteadyEntities(self.layout).state())
        self.reserve(*self._capacity)
        self.forget(reused)


def _layout(config: WatchConfig, monitor: Config, pool_bytes: float) -> Layout:
    times = TimeReader("s", monitor.timezone)
    local_time = np.copy if monitor.timezone == "UTC" else lambda time: times.local_seconds(Column(time))
    are_scores = all(isinstance(measure.computed, ScoreOf) for measure in config.fields)
    return Layout(
        numbers=len(config.fields),
        categories=len(config.categories),
        per_entity=bool(config.by),
        direction=config.direction,
        growing=growing([measure.aggregate for measure in config.fields]),
        window=config.window or 0.0,
        step=config.step or 0.0,
        aggregated=config.aggregated,
        context=config.context,
        against_peers=config.against == "peers",
        local_time=local_time if monitor.time else None,
        is_holiday=monitor.holidays.include if monitor.holidays else None,
        code_of=lambda name: int(Column([name]).codes[0]),
        follows=True,
        of_scores=are_scores and not (config.window or config.categories),
        pool_bytes=pool_bytes,
        aggregates=tuple(map(_behaves_like, config.fields)),
    )


def _may_have_metrics(config: WatchConfig, layout: Layout, method: str) -> bool:
    """A `statistic_threshold` is in the method's own units, and peers and other watches' scores have no rhythm."""
    if config.method != "auto" or method not in ("baseline", "ensemble") or not layout.local_time:
        return False
    return config.statistic_threshold is None and not (layout.against_peers or layout.of_scores)


def _behaves_like(measure: Measure) -> str:
    """Its aggregate. Arithmetic on totals varies as a sum does, unless it divides by one, which makes it a mean."""
    if measure.aggregate or not measure.aggregates:
        return measure.aggregate or ""
    total = r"\b(count|sum|distinct)\("
    return "sum" if re.search(total, measure.text) and not re.search(f"/.*{total}", measure.text) else "mean"


def _unwrapped(detector: Detector) -> Detector:
    return detector.inner if isinstance(detector, AgainstPeers) else detector


def _supervised_in(detector: Detector) -> SupervisedDetector | None:
    inner = _unwrapped(detector)
    return inner if isinstance(inner, SupervisedDetector) else None
