"""/metrics, /healthz and /ready. Metrics are read at each scrape from counts that are kept anyway."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from streamdetect.destinations import Dispatcher
from streamdetect.monitor.subscribers import ExportedEntity
from streamdetect.service.loop import LiveLoop
from streamdetect.service.scores import ScoreWriter
from streamdetect.service.snapshot import ShardStats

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


def shard_samples(shard: ShardStats) -> Iterator[MetricSample]:
    yield MetricSample("events_total", shard.events)
    yield from by("events_rejected_total", "reason", shard.rejected)
    yield MetricSample("state_events", shard.events)
    yield MetricSample("event_timestamp_seconds", shard.event_time)
    yield MetricSample("in_history", shard.in_history)
    yield from by("own_alerts_firing", "problem", shard.alerts)
    for watch in shard.watches:
        yield from by("watch_events_total", "outcome", watch.outcomes, watch=watch.name)
        labels = {"watch": watch.name}
        yield MetricSample("anomalies_total", watch.anomalous, labels)
        yield MetricSample("incidents_opened_total", watch.opened, labels)
        yield MetricSample("incidents_firing", watch.firing, labels)
        yield from by("verdicts_total", "verdict", shard.verdicts[watch.name], **labels)
        yield MetricSample("adoptions_total", watch.adopted, labels)
        yield MetricSample("entities", watch.entities, labels)
        yield MetricSample("entities_evicted_total", watch.evicted, labels)
        yield MetricSample("warming_up", watch.warming_up, labels)
        yield MetricSample("threshold", watch.threshold, labels)
        yield MetricSample("budget_incidents_total", shard.allowed[watch.name], labels)
    if labelled := shard.labels:
        outcomes = {"joined": labelled.joined, "unmatched": labelled.unmatched, "unreadable": labelled.unreadable}
        yield from by("labels_total", "outcome", outcomes)
        yield MetricSample("labels_joined_later_total", labelled.joined_later)
        yield MetricSample("events_awaiting_labels", labelled.waiting)
        yield from by(
            "label_waits_lost_total", "reason", {"max_events": labelled.cut_short, "no_id": labelled.without_id}
        )
    yield from by("checkpoints_total", "outcome", {"written": shard.saves.written, "failed": shard.saves.failed})
    yield MetricSample("checkpoint_timestamp_seconds", shard.saves.saved_at)
    yield MetricSample("checkpoint_size_bytes", shard.saves.size)
    yield MetricSample("checkpoint_pause_seconds", shard.saves.pause)
    yield MetricSample("checkpoint_duration_seconds", shard.saves.duration)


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


def since(loaded: ShardStats, now: ShardStats) -> Iterator[MetricSample]:
    """Counters start at zero on loading. Prometheus would read a return to a saved count as a huge increase."""
    for before, sample in zip(shard_samples(loaded), shard_samples(now), strict=True):
        is_counter = sample.name.endswith("_total")
        yield sample._replace(value=(sample.value or 0) - (before.value or 0)) if is_counter else sample


class MonitorCollector(Collector):
    def __init__(self, loop: LiveLoop, dispatcher: Dispatcher, scores: ScoreWriter | None) -> None:
        self._loop, self._dispatcher, self._scores = loop, dispatcher, scores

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
                        f"streamdetect_{name}", {"monitor": self._loop.config.name, **labels}, float(value)
                    )
            yield family

    def _samples(self) -> Iterator[MetricSample]:
        now = self._loop.snapshot
        yield MetricSample("source_up", self._loop.source_up)
        yield MetricSample("source_lag_events", now.lag if now.lag_unit == "events" else None)
        yield from by("shards", "status", {"held": len(now.shards), "waiting": now.waiting})
        yield from by("peak_score", "watch", now.peaks)
        for name, stats in now.shards.items():
            shard = {"shard": name} if self._loop.config.shard_by else {}
            yield from (sample._replace(labels={**shard, **sample.labels}) for sample in since(*stats))
        for watch, entities in now.exported.items():
            yield from exported_samples(watch, entities)
        if scores := self._scores:
            yield MetricSample("scores_up", scores.error is None)
            yield from by("scores_total", "outcome", {"written": scores.sent, "dropped": scores.dropped})
            yield MetricSample("scores_pending", scores.pending)
        for worker in self._dispatcher.workers:
            labels = {"destination": worker.route.name}
            yield MetricSample("destination_up", worker.route.error is None, labels)
            yield from by("deliveries_total", "outcome", worker.route.outcomes, **labels)
            yield MetricSample("deliveries_pending", worker.pending, labels)
            yield MetricSample("delivery_failures_total", worker.route.failures, labels)


def add_probes(app: Flask, loop: LiveLoop, dispatcher: Dispatcher, scores: ScoreWriter | None) -> None:
    registry = CollectorRegistry()
    registry.register(MonitorCollector(loop, dispatcher, scores))
    ProcessCollector(registry=registry)

    @app.get("/metrics")
    def metrics() -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), content_type=content_type)

    @app.get("/healthz")
    def healthz() -> Response:
        # An absent source is no reason to restart, which would not bring it back.
        return _health(loop.is_alive(), "the loop is stuck")

    @app.get("/ready")
    def ready() -> Response:
        if not loop.source_up:
            return _health(False, "the source is not answering")
        return _health(loop.snapshot.ready, "waiting for the state")


def _health(fine: bool, trouble: str) -> Response:
    return Response("ok\n" if fine else f"{trouble}\n", 200 if fine else 503, mimetype="text/plain")
