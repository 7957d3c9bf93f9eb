"""Says what was observed against what was expected: an incident's evidence, examples and points."""

import math
from zoneinfo import ZoneInfo

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.config.measures import UNDERCOUNTED, FirstSeen, Formula, Measure
from streamdetect.config.rules import Rule
from streamdetect.detectors.contract import Detector, Explanation
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.features.names import cut_name
from streamdetect.monitor.features.readings import column_of
from streamdetect.monitor.incidents.archive import AnomalySample
from streamdetect.monitor.incidents.collectives import Footprint
from streamdetect.monitor.incidents.incident import Area, Evidence, Example, FieldEvidence, Point, Shown, Span, iso
from streamdetect.monitor.incidents.summary import Wording, stated, summary
from streamdetect.text import readable

_MOST_FIELDS = 10


class EvidencePlan:
    """What the config says of one watch's evidence. An example has only these fields, since others may be private."""

    def __init__(self, name: str, monitor: Config, method: str, kind: type[Detector]) -> None:
        self.config = config = monitor.watches[name]
        self.method, self.finds_collectives = method, kind.separates or kind.recognises
        self.is_timed = monitor.time is not None
        zone = ZoneInfo(monitor.timezone) if self.is_timed else None
        self.wording = Wording(config, monitor.labels.plural if monitor.labels else "", zone)
        read_as_names = [field for each in monitor.watches.values() for field in each.by + each.peers + each.categories]
        self.traits = list(dict.fromkeys(read_as_names + monitor.group_fields))
        # One clause serves all spans of a field: that of the shortest span in which there were labels.
        self.tallies = [] if config.aggregated else sorted(config.tallies_read.values(), key=lambda each: -each.span)

        distinct = [field for measure in config.inputs if measure.aggregate == "distinct" for field in measure.reads]
        self.texts = config.peers + config.categories + distinct
        self.numbers: dict[str, int | None] = {}  # each with its column, or None for a field of the event
        listed = [*["time"] * self.is_timed, *config.by, *self.texts]
        for column, measure in enumerate(config.inputs):
            if measure.field and measure.field not in listed and measure.aggregate != "distinct":
                if not isinstance(measure.computed, Formula | FirstSeen):
                    self.numbers[measure.field] = None
                elif not measure.aggregate:
                    self.numbers[measure.text] = column
        self.shown = [field for field in config.show if field not in listed and field not in self.numbers]


class _Texts(dict[str, list[str]]):
    """By field, its texts at some steps. A field is read when first asked for, and then for all steps at once."""

    def __init__(self, observed: Observed, rows: Array) -> None:
        self._batch, self._steps = observed.events.batch, observed.step[rows].astype(np.intp)

    def __missing__(self, field: str) -> list[str]:
        texts = self._batch.column(field).take(self._steps).texts
        return self.setdefault(field, list(map(cut_name, texts)))


class EvidenceBuilder:
    """Describes some observations, each only on demand, since that is slow. `at` is an index into `rows`."""

    def __init__(
        self, plan: EvidencePlan, observed: Observed, scores: Scores, rows: Array, thresholds: Array | None = None
    ) -> None:
        self._plan, self._config, self._scores = plan, plan.config, scores
        self._events, self._observations, self._texts = observed.events, observed.observations, _Texts(observed, rows)
        self._rows: list[int] = rows.tolist()
        self._steps: list[int] = observed.step[rows].tolist()
        self._thresholds = np.zeros(len(rows)) if thresholds is None else thresholds
        self._is_closed = [False] * len(rows) if observed.of_event is None else (~observed.of_event[rows]).tolist()

    def entity(self, at: int) -> dict[str, str]:
        if names := self._events.entity_names:
            return dict(zip(self._config.by, names.name(self._observations.entity[self._rows[at]]), strict=True))
        return self._named(self._config.by, at)

    def example(self, at: int) -> Example:
        plan, observations, row = self._plan, self._observations, self._rows[at]
        example: Example = {"time": iso(observations.time.item(row))} if plan.is_timed else {}
        example |= self.entity(at)
        if self._is_closed[at]:
            example |= zip(self._config.names, map(_finite, observations.values[row].tolist()), strict=False)
            return example | self._events.shown.latest(self._logged(at)) if self._config.show else example
        for field in plan.texts:
            example[field] = self._texts[field][at]
        for name, column in plan.numbers.items():
            example[name] = _finite(self._read(name, at) if column is None else observations.values.item(row, column))
        for field in plan.shown:
            example[field] = self._texts[field][at]
        return example

    def point(self, at: int) -> Point:
        values, row = self.example(at), self._rows[at]
        time = values.pop("time") if self._plan.is_timed else None
        for column, measure in enumerate(self._config.fields):
            values[measure.text] = _number(self._observations.values.item(row, column))
        position, score = self._events.timeline.position + self._steps[at], round(self._scores.score.item(row), 4)
        return Point(str(time) if time else None, position, score, values)

    def sample(self, at: int) -> AnomalySample:
        observations, row = self._observations, self._rows[at]
        return AnomalySample(observations.values[row].tolist(), observations.codes[row].tolist(), self.footprint(at))

    def footprint(self, at: int) -> Footprint | None:
        return Footprint.of(self._scores.explain(self._rows[at])) if self._plan.finds_collectives else None

    def traits(self, at: int) -> dict[str, str]:
        """What this entity might share with others that go wrong at the same time."""
        if (names := self._events.entity_names) and self._is_closed[at]:
            known = names.known(self._observations.entity[self._rows[at]], self._steps[at])
        else:
            known = self._named(self._plan.traits, at)
        return {field: value for field, value in known.items() if value}

    def explain(self, at: int) -> tuple[str, Evidence]:
        """The summary and the evidence of an incident whose highest score is this one."""
        reason, evidence = self.reason(at, self._shown(at) if self._config.show else [])
        if template := self._config.reason_template:
            named = [each if isinstance(each, str) else each.text for each in template[1::2]]
        else:
            named = [field.field for field in evidence.fields if field.is_driving]
        return summary(self.entity(at), reason, evidence, named), evidence

    def reason(self, at: int, shown: list[Shown]) -> tuple[str, Evidence]:
        """The part of a summary that says what was unusual."""
        explanation, names = self._scores.explain(row := self._rows[at]), self._events.category_names
        evidence = Evidence(
            explanation.method or self._plan.method,
            _number(self._scores.statistic.item(row), "%.6g"),
            round(self._thresholds.item(at), 4),
            self._fields(at, explanation),
            examples=[],
            span=Span(*map(self._time_or_position, explanation.span)) if explanation.span else None,
            place=Area(*(round(float(number), 5) for number in explanation.place)) if explanation.place else None,
            members=[names.text(code, self._steps[at]) for code in explanation.members],
            shown=shown,
        )
        said = self._label_clauses(at) if self._plan.tallies else {}
        if template := self._config.reason_template:
            return self._filled(template, at, explanation), evidence
        if rule := self._config.rule:
            return self._conditions(rule, at, explanation, said), evidence
        return self._plan.wording.finding(evidence, explanation, said), evidence

    def _fields(self, at: int, explanation: Explanation) -> list[FieldEvidence]:
        weights, values, fields = explanation.weight.tolist(), self._observations.values, []
        total = sum(weights) or 1.0
        shares = [round(weight / total * 1000, 0) / 1000 for weight in weights]
        for column in sorted(range(len(shares)), key=shares.__getitem__, reverse=True)[:_MOST_FIELDS]:
            name, share = self._config.names[column], shares[column]
            if column >= len(self._config.fields):
                fields.append(FieldEvidence(name, self._texts[name][at] or None, None, None, None, share))
            else:
                seen, expected = values.item(self._rows[at], column), explanation.expected.item(column)
                low, high = explanation.low.item(column), explanation.high.item(column)
                fields.append(FieldEvidence(name, _number(seen), _number(expected), _number(low), _number(high), share))
        return fields

    def _label_clauses(self, at: int) -> dict[str, str]:
        """By the column of each label field whose value has had any labels."""
        clauses = {}
        for tally in self._plan.tallies:
            if (count := self._read(tally.exact_column, at)) > 0:
                value, is_undercounted = self._texts[tally.field][at], bool(self._read(UNDERCOUNTED, at))
                clauses[tally.field] = self._plan.wording.labels(tally, value, count, is_undercounted=is_undercounted)
        return {name: clauses[each.field] for name, each in self._config.tallies_read.items() if each.field in clauses}

    def _shown(self, at: int) -> list[Shown]:
        if self._config.aggregated:
            return self._events.shown.commonest(self._logged(at), int(self._observations.events[self._rows[at]]))
        return [Shown(field, value) for field in self._config.show if (value := self._texts[field][at])]

    def _logged(self, at: int) -> Array:
        """Where in the log of `show` fields this window's events are."""
        events, observations, row, is_open = self._events, self._observations, self._rows[at], not self._is_closed[at]
        panes, start = observations.time[row] / (self._config.step or 1.0), events.timeline.position
        return events.shown.find(
            observations.entity[row], math.floor(panes) if is_open else round(panes) - 1, int(observations.events[row]),
            start + self._steps[at], start + np.flatnonzero(events.late), is_open=is_open,
        )  # fmt: skip

    def _filled(self, template: list[str | Measure], at: int, explanation: Explanation) -> str:
        """The watch's own `reason`, with the values in place of what it has in braces. None is rounded to its limit."""
        rule = self._config.rule
        limits = [(rule.conditions[number].numbers, limit) for number, limit in explanation.conditions] if rule else []

        def value_of(placeholder: str | Measure) -> str:
            if isinstance(placeholder, str):
                return (self.entity(at) | self._named(self._config.categories, at))[placeholder] or "missing"
            value = self._observations.values.item(self._rows[at], self._config.fields.index(placeholder))
            margins = [10 * abs(value - limit) for read, limit in limits if placeholder in read and value != limit]
            return "missing" if math.isnan(value) else readable(value, min([abs(value) / 100, *margins]))

        return "".join(value_of(part) if place % 2 else str(part) for place, part in enumerate(template))

    def _conditions(self, rule: Rule, at: int, explanation: Explanation, said: dict[str, str]) -> str:
        """Such as "country BR is new and amount was 12,000 (over 10,000)"."""
        values, step, during = self._observations.values[self._rows[at]], self._steps[at], self._plan.wording.during
        counts, clauses = {name: clause for name, clause in said.items() if name.startswith("label_count(")}, []
        for number, limit in explanation.conditions:
            condition = rule.conditions[number]
            for measure in condition.numbers:
                value = values.item(rule.numbers.index(measure))
                # Enough digits to tell the value from its limit.
                resolution = min(abs(value) or 1.0, 1.0, 100 * abs(value - limit) or 1.0) / 10
                bound = f" ({condition.relation} {readable(limit, min(abs(limit) / 10, resolution))})"
                number_text = "missing" if math.isnan(value) else readable(value, resolution)
                clause = counts.get(measure.text) or stated(measure, number_text)
                clauses.append(clause + during + bound if condition.limit else clause + during)
                during = ""
            match condition.formula.terms:
                case [Measure(text, computed=FirstSeen(terms))] if text == condition.formula.expression.text:
                    event = self._events.batch.slice(step, step + 1)
                    seen = (cut_name(column_of(term, event).text(0)) for term in terms)
                    new = [f"{term.field} {text}" for term, text in zip(terms, seen, strict=True)]
                    clauses.append(f"{' with '.join(new)} is new")
                case _ if not self._config.window:
                    names = [name for name in condition.names if name not in self._config.by]
                    clauses += [f"{name} was {self._texts[name][at] or 'missing'}" for name in names]
        return " and ".join(dict.fromkeys(clauses)) or f"{rule.text} is true"

    def _time_or_position(self, time: float) -> str | int:
        return iso(time) if self._plan.is_timed else int(time)

    def _named(self, fields: list[str], at: int) -> dict[str, str]:
        return {field: self._texts[field][at] for field in fields}

    def _read(self, field: str, at: int) -> float:
        return self._events.batch.columns[field].numbers.item(self._steps[at])


def _finite(value: float) -> float | None:
    return None if math.isnan(value) else value


def _number(value: float, digits: str = "%.12g") -> float | None:
    """Without the last digits, which depend on the order of arithmetic."""
    return float(digits % value) if math.isfinite(value) else None
