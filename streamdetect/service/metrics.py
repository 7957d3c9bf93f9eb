"""The Prometheus metrics. They are read from counts that are kept anyway, so they cost nothing for each event."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamdetect.monitor import Monitor
from streamdetect.monitor.subscribers import ExportedEntity
from streamdetect.service.shard import LiveShard, MemberContext

PEAK_SECONDS = 60
DESCRIPTIONS = {
    "source_up": "1 while the source is answering.",
    "source_lag_events": "Events in the source that are not yet scored.",
    "shards": "Shards that this member holds, or whose state it is waiting for.",
    "events_total": "Events read, rejected ones included.",
    "events_rejected_total": "Events that could not be read.",
    "state_events": "Events that the state has taken in since its first start.",
    "event_timestamp_seconds": "The event time reached.",
    "in_history": "1 while a first start is learning from the history.",
    "own_alerts_firing": "The monitor's own alerts.",
    "watch_events_total": "What each watch did with each event.",
    "anomalies_total": "Observations that passed the threshold.",
    "incidents_opened_total": "Incidents opened.",
    "incidents_firing": "Incidents firing now.",
    "verdicts_total": "Verdicts given by people.",
    "adoptions_total": "Entities, or whole watches, whose lasting change was adopted as normal.",
    "entities": "Entities remembered.",
    "entities_evicted_total": "Entities forgotten to stay within max_entities and max_memory.",
    "warming_up": "1 while the watch is too new to open incidents.",
    "threshold": "The score from which an observation is anomalous.",
    "peak_score": "The highest score in the last minute.",
    "budget_incidents_total": "False incidents that the budget allows in the stream judged so far.",
    "labels_total": "Labels read.",
    "labels_joined_later_total": "Unmatched labels whose event came after them.",
    "events_awaiting_labels": "Events whose wait for a label has not ended.",
    "label_waits_lost_total": "Events that could not wait for a label.",
    "checkpoints_total": "Attempts to save a checkpoint.",
    "checkpoint_timestamp_seconds": "When the last checkpoint written was taken.",
    "checkpoint_size_bytes": "The size of the last checkpoint written.",
    "checkpoint_pause_seconds": "How long scoring paused for the last checkpoint written.",
    "checkpoint_duration_seconds": "How long the last checkpoint written took in all.",
    "destination_up": "0 while the last attempt to deliver has failed.",
    "deliveries_total": "Changes of incidents that a destination is done with.",
    "deliveries_pending": "Changes of incidents waiting for a destination.",
    "delivery_failures_total": "Attempts to deliver that failed.",
    "scores_up": "0 while the last attempt to write scores has failed.",
    "scores_total": "Events whose scores were written or dropped.",
    "scores_pending": "Events whose scores are waiting to be written.",
    "exported_entities": "Entities that a watch with export publishes.",
    "observed": "An exported entity's latest value.",
    "expected": "What was expected of that value.",
    "expected_low": "The low end of its usual range.",
    "expected_high": "The high end of its usual range.",
    "score": "An exported entity's latest score.",
    "firing": "1 while an exported entity has an incident of its own.",
}
OWN_LABELS = ("monitor", "watch", "field", "entity")


class MetricSample(NamedTuple):
    name: str
    value: float | None
    labels: Mapping[str, str] = {}


def by(name: str, label: str, values: Mapping[str, float], **labels: str) -> list[MetricSample]:
    return [MetricSample(name, value, {**labels, label: key}) for key, value in values.items()]


def shard_samples(shard: LiveShard) -> Iterator[MetricSample]:
    """Most of its counts go back to the first start."""
    monitor, saves = shard.monitor, shard.saver.saves
    yield MetricSample("events_total", monitor.events)
    yield from by("events_rejected_total", "reason", monitor.rejected)
    yield MetricSample("state_events", monitor.events)
    yield MetricSample("event_timestamp_seconds", monitor.now)
    yield MetricSample("in_history", shard.in_history)
    yield from by("own_alerts_firing", "problem", shard.alerts.counts())
    for watch in monitor.status():
        yield from by("watch_events_total", "outcome", watch.outcomes, watch=watch.name)
        labels = {"watch": watch.name}
        yield MetricSample("anomalies_total", watch.anomalous, labels)
        yield MetricSample("incidents_opened_total", watch.opened, labels)
        yield MetricSample("incidents_firing", watch.firing, labels)
        yield from by("verdicts_total", "verdict", shard.commands.verdict_counts[watch.name], **labels)
        yield MetricSample("adoptions_total", watch.adopted, labels)
        yield MetricSample("entities", watch.entities, labels)
        yield MetricSample("entities_evicted_total", watch.evicted, labels)
        yield MetricSample("warming_up", watch.warming_up, labels)
        yield MetricSample("threshold", watch.threshold, labels)
        yield MetricSample("budget_incidents_total", monitor.watches[watch.name].allowed_false_incidents, labels)
    if labelled := monitor.label_status():
        outcomes = {"joined": labelled.joined, "unmatched": labelled.unmatched, "unreadable": labelled.unreadable}
        yield from by("labels_total", "outcome", outcomes)
        yield MetricSample("labels_joined_later_total", labelled.joined_later)
        yield MetricSample("events_awaiting_labels", labelled.waiting)
        yield from by(
            "label_waits_lost_total", "reason", {"max_events": labelled.cut_short, "no_id": labelled.without_id}
        )
    yield from by("checkpoints_total", "outcome", {"written": saves.written, "failed": saves.failed})
    yield MetricSample("checkpoint_timestamp_seconds", saves.saved_at)
    yield MetricSample("checkpoint_size_bytes", saves.size)
    yield MetricSample("checkpoint_pause_seconds", saves.pause)
    yield MetricSample("checkpoint_duration_seconds", saves.duration)


def entity_labels(name: Mapping[str, str]) -> dict[str, str]:
    """Each field under a name that Prometheus allows, and all of them in `entity`, for dashboards."""
    labels = {"entity": ", ".join(f"{field} {value}" for field, value in name.items()) or "all"}
    for field, value in name.items():
        label = re.sub(r"\W", "_", field, flags=re.ASCII)
        while label in labels or label in OWN_LABELS or not label[0].isalpha():
            label = f"by_{label}"
        labels[label] = value
    return labels


def exported_samples(watch: str, entities: list[ExportedEntity]) -> Iterator[MetricSample]:
    # One entity may be on two shards, and Prometheus refuses a series that is given twice.
    distinct = {tuple(each.name.values()): each for each in entities}.values()
    yield MetricSample("exported_entities", len(distinct), {"watch": watch})
    for entity in distinct:
        labels = {"watch": watch} | entity_labels(entity.name)
        samples = [MetricSample("score", entity.score, labels), MetricSample("firing", entity.is_firing, labels)]
        for field, numbers in entity.fields.items():
            names = zip(("observed", "expected", "expected_low", "expected_high"), numbers, strict=True)
            samples += [MetricSample(name, number, labels | {"field": field}) for name, number in names]
        yield from (sample for sample in samples if math.isfinite(sample.value or 0.0))


class Peaks:
    """Each watch's highest recent score. With only the latest, an anomaly could fall between two scrapes."""

    def __init__(self, watches: Iterable[str]) -> None:
        self._recent: dict[str, deque[tuple[float, float]]] = {name: deque() for name in watches}

    def update(self, monitors: Sequence[Monitor], now: float) -> dict[str, float]:
        """Take in what the monitors have scored since the last call."""
        for name, recent in self._recent.items():
            peak = max((monitor.watches[name].incidents.threshold.take_peak() for monitor in monitors), default=0.0)
            while recent and recent[-1][1] <= peak:
                recent.pop()
            recent.append((now, peak))
            while recent[0][0] < now - PEAK_SECONDS:
                recent.popleft()
        return {name: recent[0][1] for name, recent in self._recent.items()}


class Metrics(Collector):
    """Only the loop may touch a monitor, so it copies out the shards' samples with `update`, for the next scrape."""

    def __init__(self, member: MemberContext) -> None:
        self._member, self._peaks = member, Peaks(member.config.watches)
        self._at_load: dict[str, list[MetricSample]] = {}  # by shard
        self.update([], waiting=0, source_up=True, lag=None)

    def add(self, shard: LiveShard) -> None:
        """Its counters start at zero now. Prometheus would read a return to a saved count as a huge increase."""
        self._at_load[shard.name] = list(shard_samples(shard))

    def update(self, shards: Sequence[LiveShard], waiting: int, source_up: bool, lag: int | None) -> None:
        samples = [MetricSample("source_up", source_up), MetricSample("source_lag_events", lag)]
        samples += by("shards", "status", {"held": len(shards), "waiting": waiting})
        peaks = self._peaks.update([shard.monitor for shard in shards], self._member.clock())
        samples += by("peak_score", "watch", peaks)
        exported: dict[str, list[ExportedEntity]] = defaultdict(list)
        for shard in shards:
            own = {"shard": shard.name} if self._member.config.shard_by else {}
            for before, (name, value, labels) in zip(self._at_load[shard.name], shard_samples(shard), strict=True):
                value = (value or 0) - (before.value or 0) if name.endswith("_total") else value
                samples.append(MetricSample(name, value, {**own, **labels}))
            for watch, each in shard.exported.items():
                exported[watch] += each.entities(shard.monitor.clock.reached)
        self._copied = samples, exported

    def collect(self) -> Iterator[Metric]:
        samples = defaultdict(list)
        for sample in self._samples():
            samples[sample.name].append(sample)
        for name, description in DESCRIPTIONS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"streamdetect_{name}", description)
            for _, value, labels in samples[name]:
                if value is not None:
                    family.add_sample(
                        f"streamdetect_{name}", {"monitor": self._member.config.name, **labels}, float(value)
                    )
            yield family

    def _samples(self) -> Iterator[MetricSample]:
        samples, exported = self._copied
        yield from samples
        for watch, entities in exported.items():
            yield from exported_samples(watch, entities)
        if scores := self._member.scores:
            yield MetricSample("scores_up", scores.error is None)
            yield from by("scores_total", "outcome", {"written": scores.sent, "dropped": scores.dropped})
            yield MetricSample("scores_pending", scores.pending)
        for worker in self._member.dispatcher.workers:
            labels = {"destination": worker.route.name}
            yield MetricSample("destination_up", worker.route.error is None, labels)
            yield from by("deliveries_total", "outcome", worker.route.outcomes, **labels)
            yield MetricSample("deliveries_pending", worker.pending, labels)
            yield MetricSample("delivery_failures_total", worker.route.failures, labels)
