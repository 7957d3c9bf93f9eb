"""What a watch keeps when its config is edited: its model if that still fits, and its incidents in any case."""

import hashlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from streamdetect.config import Config, WatchConfig
from streamdetect.monitor.incidents.archive import AnomalySample, IncidentRecord


class Fingerprint(msgspec.Struct, frozen=True):
    """Hashes of the settings on which a watch's stored state depends. Changing a formula restarts every watch."""

    model: str  # all that the model depends on. A filter and a direction only choose among what it can judge
    filter: str
    unit: str  # what one observation is of: its entity and its window
    numbers: list[str]
    categories: list[str]

    @classmethod
    def of(cls, monitor: Config, watch: WatchConfig, method: str) -> "Fingerprint":
        def hashed(settings: object, fields: Iterable[str | None]) -> str:
            return _hash([settings, _derived(monitor, fields)])

        unit = hashed([watch.by, watch.window, monitor.time is not None], watch.by)
        numbers = [hashed([each.aggregate, each.reading, each.field], each.reads) for each in watch.fields]
        categories = [hashed(field, [field]) for field in watch.categories]
        learning = [watch.peers, watch.step, watch.context, watch.against, _method(watch, method)]
        learning += [hashed(term.text, term.reads) for term in watch.rule_terms]
        where = hashed(watch.where.text, watch.where.fields) if watch.where else ""
        return cls(hashed([unit, numbers, categories, learning], watch.peers), where, unit, numbers, categories)

    def converted(self, record: IncidentRecord, old: "Fingerprint") -> IncidentRecord:
        """An incident from before an edit, with its anomalies in today's columns, so that verdicts on it still work.

        It has none if they were of another unit, or had a field that is no longer scored.
        """
        if old.unit != self.unit or not {*old.numbers, *old.categories} <= {*self.numbers, *self.categories}:
            return replace(record, samples=[])

        def rearranged(sample: AnomalySample) -> AnomalySample:
            if not (sample.values or sample.codes):
                return sample
            values = dict(zip(old.numbers, sample.values, strict=True))
            codes = dict(zip(old.categories, sample.codes, strict=True))
            return replace(
                sample,
                values=[values.get(each, float("nan")) for each in self.numbers],
                codes=[codes.get(each, 0) for each in self.categories],
            )

        return replace(record, samples=list(map(rearranged, record.samples)))


def format_1_hash(monitor: Config, watch: WatchConfig, method: str) -> str:
    """Format 1 stored only this hash, which no migration can take apart. It stands in `model` until the next save."""
    read = [*(measure.field for measure in watch.fields), *watch.categories, *watch.by, *watch.peers]
    derived = _derived(monitor, [*read, *(watch.where.fields if watch.where else ())])
    return _hash([
        [(measure.aggregate, measure.reading, measure.field) for measure in watch.fields],
        [watch.categories, watch.by, watch.peers, watch.where and watch.where.text, derived],
        [watch.window, watch.step, watch.direction, watch.context, watch.against, monitor.time is not None],
        _method(watch, method),
    ])  # fmt: skip


def _method(watch: WatchConfig, method: str) -> object:
    return [method, sorted((key, str(value)) for key, value in watch.params.items())]


def _derived(monitor: Config, fields: Iterable[str | None]) -> list[tuple[str, str]]:
    """The definitions that these fields depend on."""
    read, derived = set(fields), []
    for field, expression in reversed(monitor.derive.items()):
        if field in read:
            read.update(expression.fields)
            derived.append((field, expression.text))
    masked = [(field, mask) for field in read if field and (mask := monitor.sensitive.fingerprint(field))]
    units = [(field, f"in {unit}") for field, unit in monitor.units.items() if field in read]
    return sorted(derived + masked + units)


def _hash(settings: object) -> str:
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:16]
