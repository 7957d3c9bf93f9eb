"""Accuracy against the labels in a scanned file, by event and by incident.

An episode is an unbroken run of one entity's events that are labelled anomalous. A figure that the labels leave
undefined is NaN.
"""

import math
import re
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array, record
from streamdetect.backtest.incidents import IncidentLog
from streamdetect.config import Config, WatchConfig, format_duration
from streamdetect.config.quantities import Budget, parse_duration
from streamdetect.config.reading import Node
from streamdetect.config.settings import UNTIMED_WAIT, LabelsConfig, parse_label
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Batch, Expression
from streamdetect.events.rejection import sample_of
from streamdetect.monitor import Incident, LabelBatch, Monitor, Result, moment
from streamdetect.monitor.features.entities import entity_keys
from streamdetect.monitor.features.names import key_of_entity, texts_at
from streamdetect.monitor.watch import Watch

_ROUNDING = 1e-3  # seconds; an incident's times are rounded when they are written as text
_BUDGET_FACTORS = (0.1, 1.0, 10.0, 100.0, 1000.0)

MOST_MISSED = 200  # episodes that are listed for a watch
_MOST_NAMES = 100_000

_EVENT = record(time="f8", label="f4", accepted="?")
_SCORED = record(score="f8", key="u8", flagged="?")


@dataclass(frozen=True)
class GroundTruth:
    """The labels in a scanned file. They are hidden from the watches, and fed back after `delay` if it is set."""

    label: Expression
    delay: float | None = None

    @classmethod
    def from_options(cls, label: str, delay: str | None, config: Config) -> "GroundTruth":
        parse_delay = partial(parse_duration, has_time=config.time is not None)
        return cls(
            Node(label, "--label").parse(parse_label),
            None if delay is None else Node(delay, "--label-delay").parse(parse_delay),
        )

    def applied_to(self, config: Config) -> Config:
        """The config to replay."""
        if self.delay is not None:
            default = LabelsConfig() if config.time else LabelsConfig(wait=UNTIMED_WAIT)
            labels = config.labels or replace(default, wait=max(default.wait, self.delay))
            if self.delay > labels.wait:
                delay, wait = (
                    format_duration(each) if config.time else f"{each:g}" for each in (self.delay, labels.wait)
                )
                raise ConfigError(
                    f"--label-delay {delay} is longer than the config's `labels.wait` of {wait}. Raise that."
                )
            config = replace(config, labels=labels)
        self._refuse_leaks(config)
        return config

    def read(self, batch: Batch) -> Array:
        """1 for anomalous, 0 for normal, and NaN where there is no label."""
        column = self.label.evaluate(batch)
        labels = column.numbers
        if len(invalid := np.flatnonzero((labels != 0) & (labels != 1))):
            for row in invalid[~column.take(invalid).missing][:1].tolist():
                field, text = sample_of(self.label.fields[0]), sample_of(column.text(row) or "")
                raise InputError(
                    f"a label is 0 or 1, or false or true, but {field} holds {text!r}. Say which values are anomalous "
                    f'with a condition, such as --label "{field} != \'normal\'" or --label "{field} > 0".'
                )
        return labels

    def feed(self, monitor: Monitor, batch: Batch, labels: Array) -> None:
        """Call this before the batch is processed. The monitor holds each label until it is due.

        Only anomalies are reported, unless `labels.field` says that the live stream reports normal events too.
        """
        if self.delay is None or not (monitor.labels and monitor.config.labels):
            return
        time = monitor.events + np.arange(len(batch), dtype=np.float64) if batch.time is None else batch.time
        ids = monitor.labels.ids_of(batch, monitor.events)
        known = (ids != 0) & (~np.isnan(labels) if monitor.config.labels.field else labels == 1)
        monitor.take_labels(LabelBatch(ids[known], labels[known], time[known] + self.delay, {}))

    def _refuse_leaks(self, config: Config) -> None:
        for field in self.label.fields:
            if field in config.derive:
                raise ConfigError(
                    f"--label reads {field!r}, which is under `derive`, where watches can read it too. "
                    f'Remove it there, and give its condition instead: --label "{config.derive[field]}".'
                )
            for read in config.schema.fields:
                if f"{field}.".startswith(f"{read}.") or read.startswith(f"{field}."):
                    raise ConfigError(
                        f"the config reads {read!r}, which holds the label, so the scores would be given the answer. "
                        "Remove it from the config. Watches learn from labels through --label-delay."
                    )


class MatchCounts(NamedTuple):
    right: int  # alerts that match an anomaly
    raised: int  # all alerts
    found: int  # anomalies that an alert matches
    present: int  # all anomalies

    @property
    def precision(self) -> float:
        return self.right / self.raised if self.raised else math.nan

    @property
    def recall(self) -> float:
        return self.found / self.present if self.present else math.nan

    @property
    def f_measure(self) -> float:
        if self.right and self.found:
            return 2 / (1 / self.precision + 1 / self.recall)
        return 0.0 if self.raised or self.present else math.nan


class Ranking(NamedTuple):
    roc_auc: float
    average_precision: float


def hits(flagged: Array, anomalous: Array) -> MatchCounts:
    both = int(np.count_nonzero(flagged & anomalous))
    return MatchCounts(both, int(np.count_nonzero(flagged)), both, int(np.count_nonzero(anomalous)))


def ranking(score: Array, anomalous: Array) -> Ranking:
    """An event without a score ranks lowest. Equal scores count as one threshold."""
    score = np.where(np.isnan(score), -np.inf, score)
    anomalies, others = np.sort(score[anomalous]), np.sort(score[~anomalous])
    if not len(anomalies):
        return Ranking(math.nan, math.nan)
    lower, not_higher = others.searchsorted(anomalies), others.searchsorted(anomalies, "right")
    area = (lower + not_higher).mean() / (2 * len(others)) if len(others) else math.nan
    true, false = len(anomalies) - anomalies.searchsorted(anomalies), len(others) - lower
    return Ranking(float(area), float((true / (true + false)).mean()))


class Episode(NamedTuple):
    entity: dict[str, str]
    first: float
    last: float
    events: int
    score: float  # the highest, or NaN


class IncidentAccuracy(NamedTuple):
    hits: MatchCounts  # the alerts are incidents, and the anomalies are episodes
    time_to_detect: float  # the median over the episodes found, from an episode's first event to its first incident
    matched: set[str]  # the ids of the incidents that are not false
    episodes: Array  # each one's first and last time
    missed: list[Episode]  # some, the highest score first


def detection(
    watch: WatchConfig, incidents: Iterable[Incident], events: Array, time: Array, anomalous: Array,
    names: dict[int, list[str]],
) -> IncidentAccuracy:  # fmt: skip
    """Match a watch's incidents to its episodes.

    `events` are _SCORED records, in stream order. If the stream has no time, `time` holds positions. `names` are the
    texts of the anomalous entities, by key.

    An incident covers the events that it flagged, or in a watch with a window, all of its entity's in those windows.
    """
    order = np.argsort(events["key"], kind="stable")
    keys, bad = events["key"][order], anomalous[order]
    begins = bad & ~np.r_[False, bad[:-1] & (keys[1:] == keys[:-1])]
    # From here on, only the anomalous events that an incident could cover, by entity.
    eligible = bad if watch.window else bad & events["flagged"][order]
    episode, keys, positions = (np.cumsum(begins) - 1)[eligible], keys[eligible], order[eligible]
    times, detected = time[positions], np.full(np.count_nonzero(begins), np.inf)

    matched, raised = set(), 0
    following: dict[int | None, int] = {}  # by entity key, the position of the next later incident
    for incident in incidents:  # the latest first
        key, rows = None, slice(0, len(keys))  # a drift or a recurring pattern belongs to no one entity
        if list(incident.entity) == watch.by:
            key = key_of_entity(incident.entity.values())
            rows = slice(int(keys.searchsorted(np.uint64(key))), int(keys.searchsorted(np.uint64(key), "right")))
        opened = moment(incident.opened, incident.position)
        if watch.window:
            covered = times[rows] >= opened - watch.window - _ROUNDING
        else:
            covered = positions[rows] >= incident.position
        if incident.ended:
            covered &= times[rows] <= moment(incident.ended, opened) + _ROUNDING
        else:
            covered &= positions[rows] < following.get(key, math.inf)
        following[key] = incident.position
        detected[episode[rows][covered]] = np.minimum(detected[episode[rows][covered]], opened)
        raised += 1
        if covered.any():
            matched.add(incident.id)

    delays = np.maximum(detected - time[order[begins]], 0.0)[np.isfinite(detected)]
    starts, labelled = np.flatnonzero(begins[bad]), order[bad]
    sizes, highest = np.diff(starts, append=len(labelled)), np.fmax.reduceat(events["score"][labelled], starts)
    spans = np.column_stack([each.reduceat(time[labelled], starts) for each in (np.minimum, np.maximum)])
    missed = []
    for each in (undetected := np.flatnonzero(np.isinf(detected)))[np.argsort(-highest[undetected])[:MOST_MISSED]]:
        entity = dict(zip(watch.by, names.get(int(events["key"][labelled[starts[each]]]), ()), strict=False))
        missed.append(Episode(entity, spans.item(each, 0), spans.item(each, 1), sizes.item(each), highest.item(each)))
    counts = MatchCounts(len(matched), raised, len(delays), len(detected))
    return IncidentAccuracy(counts, float(np.median(delays)) if len(delays) else math.nan, matched, spans, missed)


class BudgetOutcome(NamedTuple):
    """What a watch's scores give at the threshold of one budget."""

    factor: float  # times the budget in the config
    budget: str  # as it would be written there
    threshold: float
    hits: MatchCounts  # by event
    incidents: int
    false_incidents: int  # those without an anomalous event


def other_budgets(
    watch: Watch, budget: Budget, events: Array, time: Array, anomalous: Array, incidents: MatchCounts
) -> list[BudgetOutcome]:
    """A score does not depend on the budget, so one replay serves them all. The threshold is that of the final rate.

    Incidents are estimated: one entity's flagged events are one incident while each comes before it would resolve.
    The estimates are then made to agree with the events that really were flagged, and with the real `incidents`.
    """
    thresholds = {factor: watch.incidents.threshold.score_at(factor) for factor in _BUDGET_FACTORS}
    order = np.lexsort((time, events["key"]))
    keys, times, scores, bad = events["key"][order], time[order], events["score"][order], anomalous[order]
    gaps = np.diff(times, prepend=times[:1]) * (keys == np.roll(keys, 1))
    deadlines = times + watch.durations.resolve(np.maximum(gaps, 0.0))

    def estimate(threshold: float) -> Array:
        """The true and the false events, and the true and the false incidents."""
        rows = np.flatnonzero(scores >= threshold)
        opens = np.ones(len(rows), np.bool_)
        opens[1:] = (keys[rows[1:]] != keys[rows[:-1]]) | (times[rows[1:]] > deadlines[rows[:-1]])
        caught, true = bad[rows].sum(), len(np.unique(opens.cumsum()[bad[rows]]))
        return np.array([caught, len(rows) - caught, true, opens.sum() - true])

    flagged, in_force = hits(events["flagged"], anomalous), estimate(thresholds[1.0])
    real = np.array(
        [flagged.right, flagged.raised - flagged.right, incidents.right, incidents.raised - incidents.right]
    )
    count, span = re.split("/| per ", budget.text, maxsplit=1)
    outcomes: list[BudgetOutcome] = []
    for factor, threshold in thresholds.items():
        if factor > 1 and threshold == outcomes[-1].threshold:
            break
        counts = estimate(threshold)
        if watch.config.statistic_threshold is None:
            # A smaller budget keeps the estimated share of what was found, and a larger one adds the estimated number.
            counts = real * counts / np.maximum(in_force, 1) if factor < 1 else np.maximum(real + counts - in_force, 0)
        caught, wrong, true, false = map(round, counts.tolist())
        caught = min(caught, flagged.present)
        found = MatchCounts(caught, caught + wrong, caught, flagged.present)
        text = f"{float(count) * factor:g}/{span.strip()}"
        outcomes.append(BudgetOutcome(factor, text, threshold, found, true + false, false))
    return outcomes


@dataclass(frozen=True)
class EventAccuracy:
    hits: MatchCounts
    ranking: Ranking


@dataclass(frozen=True)
class Evaluation:
    """Rejected events are left out, and one without a label counts as normal."""

    events: int
    anomalous: int
    unlabelled: int
    overall: EventAccuracy
    by_event: dict[str, EventAccuracy]
    by_incident: dict[str, IncidentAccuracy]
    by_budget: dict[str, list[BudgetOutcome]]


class Evaluator:
    """Keeps each event's label, and each watch's score for it, on disk until the scan has ended."""

    def __init__(self, config: Config) -> None:
        self._watches = config.watches
        self._files = ExitStack()
        self._events, *scored = (
            self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (see `close`)
            for _ in range(1 + len(config.watches))
        )
        self._scored = dict(zip(config.watches, scored, strict=True))
        self._names: dict[str, dict[int, list[str]]] = {name: {} for name in config.watches}  # of anomalous entities

    def add(self, batch: Batch, labels: Array, result: Result) -> None:
        time = np.full(len(batch), np.nan) if batch.time is None else batch.time
        self._events.write(np.rec.fromarrays([time, labels, batch.rejected == 0], _EVENT).tobytes())
        for name, watch in self._watches.items():
            keys = entity_keys([batch.column(field).codes for field in watch.by], len(batch)) * (batch.rejected == 0)
            names, rows = self._names[name], np.flatnonzero(labels == 1)
            for row in rows[np.unique(keys[rows], return_index=True)[1]][: _MOST_NAMES - len(names)].tolist():
                if (key := keys.item(row)) not in names:
                    names[key] = texts_at(watch.by, batch, row)
            self._scored[name].write(
                np.rec.fromarrays([result.scores[name], keys, result.flags[name]], _SCORED).tobytes()
            )

    def evaluate(self, incidents: IncidentLog, monitor: Monitor) -> Evaluation:
        events = _read(self._events, _EVENT)
        accepted, anomalous = events["accepted"], events["accepted"] & (events["label"] == 1)
        time = np.where(np.isnan(events["time"]), np.arange(len(events)), events["time"])

        def measure(score: Array, flagged: Array) -> EventAccuracy:
            return EventAccuracy(hits(flagged, anomalous), ranking(score[accepted], anomalous[accepted]))

        highest, any_flag = np.full(len(events), np.nan), np.zeros(len(events), np.bool_)
        by_event, by_incident, by_budget = {}, {}, {}
        for name, watch in self._watches.items():
            scored = _read(self._scored[name], _SCORED)
            highest, any_flag = np.fmax(highest, scored["score"]), any_flag | scored["flagged"]
            by_event[name] = measure(scored["score"], scored["flagged"])
            by_incident[name] = detection(
                watch, incidents.latest_first(name), scored, time, anomalous, self._names[name]
            )
            if not watch.rule:
                budget = watch.budget or monitor.config.budget
                by_budget[name] = other_budgets(
                    monitor.watches[name], budget, scored, time, anomalous, by_incident[name].hits
                )
        unlabelled, overall = accepted & np.isnan(events["label"]), measure(highest, any_flag)
        return Evaluation(
            int(accepted.sum()), int(anomalous.sum()), int(unlabelled.sum()), overall, by_event, by_incident, by_budget
        )

    def close(self) -> None:
        self._files.close()


def _read(file: IO[bytes], dtype: np.dtype[np.void]) -> Array:
    file.seek(0)
    return np.frombuffer(file.read(), dtype)
