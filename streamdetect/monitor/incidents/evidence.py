"""Says what was observed against what was expected, as evidence and as a sentence for someone just woken."""

import math
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Measure, WatchConfig, format_duration
from streamdetect.config.measures import UNDERCOUNTED, FirstSeen, Formula, is_comparison
from streamdetect.config.rules import Rule
from streamdetect.detectors.contract import Explanation
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.features.names import LONGEST_NAME, texts_at
from streamdetect.monitor.features.readings import column_of
from streamdetect.monitor.incidents.archive import AnomalySample
from streamdetect.monitor.incidents.collectives import Footprint
from streamdetect.monitor.incidents.incident import (
    Area,
    Evidence,
    Example,
    FieldEvidence,
    Point,
    Shown,
    Span,
    iso,
    shown_in_words,
)
from streamdetect.text import local, printable, readable, shortened, value_and_range

_MOST_FIELDS = 10
_MOST_MEMBERS = 8  # in a summary
_MOST_SHOWN = 160  # characters in a summary
_WORTH_NAMING = 0.15  # a field's share of the score
_SPANS = {3600.0: "hour", 86_400.0: "day", 604_800.0: "week"}
_WORDING = {
    "sum": "total {}",
    "mean": "average {}",
    "max": "highest {}",
    "min": "lowest {}",
    "p50": "median {}",
    "p95": "p95 of {}",
    "p99": "p99 of {}",
    "cv": "variation in {}",
}


@dataclass
class EvidenceBuilder:
    """Looks up the details of single rows on demand, since doing so for every observation would be slow."""

    config: WatchConfig
    method: str
    trait_fields: list[str]  # the fields that any watch reads as names
    finds_collectives: bool
    observed: Observed
    scores: Scores
    thresholds: dict[int, float]  # by row
    labels_are: str  # what to call anomalous labels
    zone: tzinfo

    def entity(self, row: int) -> dict[str, str]:
        names = self.observed.events.entity_names
        name = names.name(self.observed.observations.entity[row]) if names else self._texts(self.config.by, row)
        return dict(zip(self.config.by, name, strict=True))

    def example(self, row: int) -> Example:
        """Only the fields that the watch reads or shows: the rest of an event may be private."""
        observations, batch, step = self.observed.observations, self.observed.events.batch, self.observed.step[row]
        example: Example = {} if batch.time is None else {"time": iso(observations.time.item(row))}
        example |= self.entity(row)
        if self._is_closed_window(row):
            values = zip(self.config.fields, observations.values[row].tolist(), strict=True)
            example |= {measure.text: _finite(value) for measure, value in values}
            return example | self.observed.events.shown.latest(self._logged(row)) if self.config.show else example
        texts, measures = self.config.peers + self.config.categories, self.config.inputs
        texts += [field for measure in measures if measure.aggregate == "distinct" for field in measure.reads]
        example |= zip(texts, self._texts(texts, row), strict=True)
        for measure in measures:
            if measure.field and measure.field not in example and measure.aggregate != "distinct":
                if not isinstance(measure.computed, Formula | FirstSeen):
                    example[measure.field] = _finite(float(batch.column(measure.field).numbers[step]))
                elif not measure.aggregate:
                    example[measure.text] = _finite(observations.values.item(row, measures.index(measure)))
        shown = [field for field in self.config.show if field not in example]
        return example | dict(zip(shown, self._texts(shown, row), strict=True))

    def explain(self, row: int) -> tuple[str, Evidence]:
        """The summary and the evidence of an incident whose highest score is at this row."""
        sentence, evidence = self.reason(row, self._shown(row))
        entity = self.entity(row)
        who = ", ".join(f"{name} {value}" for name, value in entity.items())
        said = [*entity, *(field.field for field in evidence.fields if field.share >= _WORTH_NAMING)]
        extra = ""
        for phrase in shown_in_words([each for each in evidence.shown if each.field not in said], 2):
            extra += f"; {phrase}" if len(extra) + len(phrase) <= _MOST_SHOWN else ""
        is_named = not who or sentence.startswith(f"{who} had ")
        return printable(sentence + extra if is_named else f"{who}: {sentence}{extra}"), evidence

    def reason(self, row: int, shown: list[Shown]) -> tuple[str, Evidence]:
        """The part of a summary that says what was unusual."""
        explanation, step = self.scores.explain(row), int(self.observed.step[row])
        values, texts = self.observed.observations.values[row], self._texts(self.config.categories, row)
        evidence = Evidence(
            self.method,
            _number(float(f"{self.scores.statistic[row]:.6g}")),
            round(self.thresholds[row], 4),
            _field_evidence(self.config, values, texts, explanation),
            examples=[],
            span=Span(*map(self._time_or_position, explanation.span)) if explanation.span else None,
            place=Area(*(round(float(number), 5) for number in explanation.place)) if explanation.place else None,
            members=[self.observed.events.category_names.text(code, step) for code in explanation.members],
            shown=shown,
        )
        if rule := self.config.rule:
            return self._reasons(rule, row, explanation), evidence
        said, when = self._label_clauses(row), self._when(*explanation.span) if explanation.span else ""
        return _finding(self.config, self.entity(row), evidence, explanation, said, when), evidence

    def _when(self, first: float, last: float) -> str:
        if self.observed.events.batch.time is None:
            return f", from event {int(first) + 1:,} to {int(last) + 1:,}"
        start, end = local(first, self.zone), local(last, self.zone)
        day = "" if end.date() == start.date() else f"{end:%Y-%m-%d} "
        zone = "" if end.tzname() == start.tzname() else f" {start:%Z}"  # the clocks changed in between
        return f", from {start:%Y-%m-%d %H:%M:%S}{zone} to {day}{end:%H:%M:%S %Z}"

    def _label_clauses(self, row: int) -> dict[str, str]:
        """For each label field, such as "terminal 4711 had 3 chargebacks in the last week", if it had any."""
        tallies = {} if self.config.aggregated else self.config.tallies_read
        batch, step, clauses = self.observed.events.batch, self.observed.step[row], {}
        # One clause serves all spans of a field: that of the shortest span in which there were labels.
        for tally in sorted(tallies.values(), key=lambda each: -each.span):
            if (count := batch.column(tally.exact_column).numbers[step]) > 0:
                span = _SPANS.get(tally.span, format_duration(tally.span))
                span = f"{tally.span:,.0f} events" if batch.time is None else span
                who = f"{tally.field} {self._texts([tally.field], row)[0]}"
                least = "at least " if batch.column(UNDERCOUNTED).numbers[step] else ""
                what = self.labels_are.removesuffix("s" if count == 1 else "")
                clauses[tally.field] = f"{who} had {least}{count:,.0f} {what} in the last {span}"
        return {column: clauses[tally.field] for column, tally in tallies.items() if tally.field in clauses}

    def footprint(self, row: int) -> Footprint | None:
        return Footprint.of(self.scores.explain(row)) if self.finds_collectives else None

    def sample(self, row: int) -> AnomalySample:
        observations = self.observed.observations
        return AnomalySample(observations.values[row].tolist(), observations.codes[row].tolist(), self.footprint(row))

    def point(self, row: int) -> Point:
        values = self.example(row)
        time = None if self.observed.events.batch.time is None else values.pop("time", None)
        step = int(self.observed.step[row])
        numbers = zip(self.config.fields, self.observed.observations.values[row].tolist(), strict=True)
        values |= {measure.text: _number(value) for measure, value in numbers}
        score = round(float(self.scores.score[row]), 4)
        return Point(str(time) if time else None, self.observed.events.timeline.position + step, score, values)

    def traits(self, row: int) -> dict[str, str]:
        """What this entity might share with others that go wrong at the same time."""
        if (names := self.observed.events.entity_names) and self._is_closed_window(row):
            known = names.known(self.observed.observations.entity[row], self.observed.step[row])
        else:
            known = dict(zip(self.trait_fields, self._texts(self.trait_fields, row), strict=True))
        return {field: value for field, value in known.items() if value}

    def _shown(self, row: int) -> list[Shown]:
        if not self.config.show:
            return []
        if self.observed.of_event is not None:
            return self.observed.events.shown.commonest(self._logged(row), int(self.observed.observations.events[row]))
        values = zip(self.config.show, self._texts(self.config.show, row), strict=True)
        return [Shown(field, value) for field, value in values if value]

    def _logged(self, row: int) -> Array:
        """Where in the log of `show` fields this window's events are."""
        events, observations, is_open = (
            self.observed.events,
            self.observed.observations,
            not self._is_closed_window(row),
        )
        panes, start = observations.time[row] / (self.config.step or 1.0), events.timeline.position
        return events.shown.find(
            observations.entity[row], math.floor(panes) if is_open else round(panes) - 1, int(observations.events[row]),
            start + self.observed.step[row], start + np.flatnonzero(events.late), is_open=is_open,
        )  # fmt: skip

    def _reasons(self, rule: Rule, row: int, explanation: Explanation) -> str:
        """Such as "country BR is new and amount was 12,000 (over 10,000)"."""
        values, step, clauses = self.observed.observations.values[row].tolist(), self.observed.step[row], []
        during = f" in {format_duration(self.config.window)}" if self.config.window else ""
        counts = {name: said for name, said in self._label_clauses(row).items() if name.startswith("label_count(")}
        for number, limit in explanation.conditions:
            condition = rule.conditions[number]
            for measure in condition.numbers:
                value = values[rule.numbers.index(measure)]
                # Enough digits to tell the value from its limit.
                resolution = min(abs(value) or 1.0, 1.0, 100 * abs(value - limit) or 1.0) / 10
                bound = f" ({condition.relation} {readable(limit, min(abs(limit) / 10, resolution))})"
                number_text = "missing" if math.isnan(value) else readable(value, resolution)
                clause = counts.get(measure.text) or _stated(measure, number_text)
                clauses.append(clause + during + bound if condition.limit else clause + during)
                during = ""
            match condition.formula.terms:
                case [Measure(text, computed=FirstSeen(terms))] if text == condition.formula.expression.text:
                    event = self.observed.events.batch.slice(step, step + 1)
                    seen = (shortened(str(column_of(term, event).text(0)), LONGEST_NAME) for term in terms)
                    new = [f"{term.field} {text}" for term, text in zip(terms, seen, strict=True)]
                    clauses.append(f"{' with '.join(new)} is new")
                case _ if not self.config.window:
                    names = [name for name in condition.names if name not in self.config.by]
                    texts = zip(names, self._texts(names, row), strict=True)
                    clauses += [f"{name} was {text or 'missing'}" for name, text in texts]
        return " and ".join(dict.fromkeys(clauses)) or f"{rule.text} is true"

    def _texts(self, fields: list[str], row: int) -> list[str]:
        return texts_at(fields, self.observed.events.batch, self.observed.step.item(row)) if fields else []

    def _time_or_position(self, time: float) -> str | int:
        return int(time) if self.observed.events.batch.time is None else iso(time)

    def _is_closed_window(self, row: int) -> bool:
        return self.observed.of_event is not None and not self.observed.of_event[row]


def _finite(value: float) -> float | None:
    return None if math.isnan(value) else value


def _field_evidence(
    watch: WatchConfig, values: Array, texts: list[str], explanation: Explanation
) -> list[FieldEvidence]:
    shares = (explanation.weight / (explanation.weight.sum() or 1.0)).round(3)
    fields = []
    for column in (-shares).argsort(kind="stable")[:_MOST_FIELDS].tolist():
        share, category = float(shares[column]), column - len(values)
        if category >= 0:
            fields.append(FieldEvidence(watch.categories[category], texts[category] or None, None, None, None, share))
        else:
            seen, expected, low, high = (_number(numbers.item(column)) for numbers in (values, *explanation[:3]))
            fields.append(FieldEvidence(watch.fields[column].text, seen, expected, low, high, share))
    return fields


def _finding(
    watch: WatchConfig, entity: dict[str, str], evidence: Evidence, explanation: Explanation, said: dict[str, str],
    when: str,
) -> str:  # fmt: skip
    """Such as "amount was 4,900 (usually 12 to 85)". `said` has ready clauses for some fields."""
    names, members = [*(measure.text for measure in watch.fields), *watch.categories], _listed(evidence.members)
    window = format_duration(watch.window) if watch.window else ""
    finding = explanation.finding_text()
    sentence = finding.format(*names, members=members, window=window)
    sentence = sentence or _departures(watch, evidence.fields, explanation, said, of_entity=bool(entity))
    if explanation.remark:
        sentence += ", " + explanation.remark.format(*names, members=members, window=window)
    sentence += _where(evidence.place) + when
    if members and "{members}" not in finding + explanation.remark:
        sentence += f": {members}"
    return sentence


def _listed(members: list[str]) -> str:
    if len(members) > _MOST_MEMBERS:
        members = [*members[: _MOST_MEMBERS - 1], f"{len(members) - _MOST_MEMBERS + 1} more"]
    return " and ".join(filter(None, [", ".join(members[:-1]), *members[-1:]]))


def _where(place: Area | None) -> str:
    if not place:
        return ""
    near = f"within {readable(place.radius_km, place.radius_km)} km of" if place.radius_km else "at"
    return f", {near} {place.latitude:.4f}, {place.longitude:.4f}"


def _departures(
    watch: WatchConfig, fields: list[FieldEvidence], explanation: Explanation, said: dict[str, str], *, of_entity: bool
) -> str:
    measures = {name: Measure(name, None, "value", name) for name in watch.categories}
    measures |= {measure.text: measure for measure in watch.fields}
    named = [field for field in fields[:3] if field.share >= _WORTH_NAMING] or fields[:1]
    during = f" in {format_duration(watch.window)}" if watch.window else ""
    peers = explanation.against_peers and of_entity
    means = [] if explanation.recent is None else zip(watch.fields, explanation.recent.tolist(), strict=False)
    recent = {measure.text: mean for measure, mean in means if not math.isnan(mean)}
    clauses = (
        said[field.field]
        if field.field in said
        else _running_clause(measures[field.field], field, recent[field.field], during)
        if field.field in recent
        else _clause(measures[field.field], field, during if field is named[0] else "", peers=peers)
        for field in named
    )
    sentence = " and ".join(dict.fromkeys(clauses))
    if not explanation.remark and all(field.field not in recent | said and _within_range(field) for field in named):
        sentence += ", an unusual combination" if len(watch.fields) > 1 else ", unusual at this point"
    return sentence


def _clause(measure: Measure, field: FieldEvidence, during: str, *, peers: bool) -> str:
    if not isinstance(field.observed, float):
        return f"{_name(measure)} was {field.observed or 'missing'}"
    if field.low is None or field.high is None:
        return _stated(measure, readable(field.observed, min(abs(field.observed), 0.1))) + during
    whole = measure.aggregate in ("count", "distinct")
    observed, usual = value_and_range(field.observed, field.low, field.high, whole=whole)
    return _stated(measure, observed) + during + (f" ({usual} for its peers)" if peers else f" (usually {usual})")


def _stated(measure: Measure, observed: str) -> str:
    plural = "" if observed == "1" else "s"
    if measure.aggregate == "count":
        return f"{observed} event{plural}"
    if measure.aggregate == "sum" and isinstance(measure.computed, Formula) and is_comparison(str(measure.field)):
        return f"{observed} event{plural} with {str(measure.field).replace('gap()', 'gap')}"
    if measure.aggregate == "distinct":
        return f"{observed} different {_name(measure)} value{plural}"
    return f"{_name(measure)} was {observed}"


def _running_clause(measure: Measure, field: FieldEvidence, recent: float, during: str) -> str:
    """For a running mean that was unusual. The usual range is that of single values, so it is left out."""
    expected = field.expected or 0.0
    level, usual = (readable(number, abs(recent - expected)) for number in (recent, expected))
    name = {"count": "the number of events", "distinct": f"the number of different {_name(measure)} values"}
    return (
        f"{name.get(measure.aggregate or '', _name(measure))}{during} has lately been about {level} (usually {usual})"
    )


def _name(measure: Measure) -> str:
    if isinstance(measure.computed, Formula | FirstSeen) and measure.aggregate != "distinct":
        return measure.text
    name = {"gap": "seconds between events", "counter_rate": f"{measure.field} per second"}.get(measure.reading)
    return _WORDING.get(measure.aggregate or "", "{}").format(name or measure.field)


def _within_range(field: FieldEvidence) -> bool:
    if not isinstance(field.observed, float) or field.low is None or field.high is None:
        return False
    return field.low <= field.observed <= field.high


def _number(value: float) -> float | None:
    """Without the last digits, which depend on the order of arithmetic."""
    return float(f"{value:.12g}") if math.isfinite(value) else None
