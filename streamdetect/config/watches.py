"""The settings of one watch. Durations are seconds, or numbers of events when there is no `time`."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from streamdetect.config.destinations import OWN_WATCH, Severity
from streamdetect.config.measures import FirstSeen, Formula, LabelTally, Measure, Measures, Names, ScoreOf, with_terms
from streamdetect.config.quantities import (
    Duration,
    MinChange,
    Rate,
    format_duration,
    parse_min_change,
    read_duration,
    require_time,
)
from streamdetect.config.reading import Count, Node, Settings, or_never, read
from streamdetect.config.rules import Rule
from streamdetect.detectors.catalogue import LEARN_FROM_LABELS
from streamdetect.events import Expression

MAX_STEPS = 60
EXPORTED, MOST_EXPORTED = 100, 10_000  # entities of a watch

RESERVED_NAMES = {"score": "a column of --scores", "anomalous": "a column of --scores", OWN_WATCH: "the monitor's own"}
# A rule says by itself what is anomalous, so it has no use for these.
_KEYS_OF_MODELS = (
    "fields", "context", "categories", "against", "direction", "method", "params", "budget", "min_change",
    "statistic_threshold", "adopt_after", "learn",
)  # fmt: skip


class History(Struct, frozen=True):
    """What an entity must have behind it before anything counts as first seen."""

    events: int = 5
    seconds: float = 0.0


def _read_history(node: Node) -> History:
    if node.text().isdecimal():
        return History(events=0 if node.text() == "0" else node.count())
    require_time(node, "a history in time")
    return History(seconds=read_duration(node))


def _read_span(node: Node) -> float:
    require_time(node, "a window")
    if (seconds := read_duration(node)) < 0.001:
        raise node.error("this must be at least 1ms.")
    return seconds


def _read_export(node: Node) -> int:
    return node.count(MOST_EXPORTED) if node.text().isdecimal() else EXPORTED * node.flag()


def _read_params(node: Node) -> dict[str, Any]:
    """The method checks these itself, once it is imported."""
    return {name: child.value for name, child in node.mapping("{k: 20}").items()}


Condition = Annotated[
    Expression, lambda node: node.parse(Expression, node.scope.times, node.scope.home, condition=True)
]


class WatchConfig(Settings, frozen=True, kw_only=True, dict=True):
    example = "`fields: [amount]`"

    scored_fields: Measures = field(name="fields", default=[])
    context_fields: Measures = field(name="context", default=[])
    categories: Names = []
    rule: Annotated[Rule, lambda node: node.parse(Rule, node.scope)] | None = None
    reason: str | None = None
    history: Annotated[History, _read_history] = History()
    show: Names = []
    against: Literal["own", "peers"] = "own"
    by: Names = []
    peers: Names = []
    where: Condition | None = None
    direction: Literal["up", "down", "both"] = "both"
    window: Annotated[float, _read_span] | None = None
    step: Annotated[float, _read_span] | None = None
    method: str = "auto"
    params: Annotated[dict[str, Any], _read_params] = {}
    severity: Severity = "warning"
    runbook: str | None = None
    budget: Rate | None = None
    min_change: Annotated[MinChange, lambda node: node.parse(parse_min_change)] | None = None
    min_count: Count = 1
    early: bool = True
    for_: Duration = field(name="for", default=0.0)
    resolve_after: Duration | None = None
    max_entities: Count = 1_000_000
    statistic_threshold: float | None = None
    adopt_after: Annotated[float | None, or_never(lambda node: max(read_duration(node), 0.001), math.inf)] = None
    learn: bool = True
    export: Annotated[int, _read_export] = 0  # the most entities
    storm: Annotated[int | None, or_never(lambda node: max(2, node.count(10_000)))] = 20

    @cached_property
    def fields(self) -> list[Measure]:
        """Every number that the detector is given: the scored fields, then their context."""
        return self.scored_fields + self.context_fields

    @property
    def context(self) -> int:
        return len(self.context_fields)

    @cached_property
    def aggregated(self) -> bool:
        """Whether windows are what is scored. A few methods take the events and gather the window themselves."""
        return any(measure.aggregates for measure in self.fields)

    @cached_property
    def names(self) -> list[str]:
        """Of an observation's columns: its numbers, and then its categories."""
        return [measure.text for measure in self.fields] + self.categories

    @property
    def rule_terms(self) -> tuple[Measure, ...]:
        return self.rule.formula.terms if self.rule else ()

    @cached_property
    def reason_template(self) -> list[str | Measure]:
        """Empty if the rule's conditions are to speak for themselves."""
        if not self.rule or self.reason is None:
            return []
        return self.rule.template(self.reason, self.categories + self.by)

    @cached_property
    def inputs(self) -> list[Measure]:
        """What is read of each event: the fields, or in a window the aggregates that they and the rule are made of."""
        aggregates = [each for measure in (*self.fields, *self.rule_terms) for each in measure.aggregates]
        return list(dict.fromkeys(aggregates)) or self.fields

    @property
    def measures(self) -> list[Measure]:
        """The fields, and every term within them or within the rule."""
        return list(with_terms([*self.fields, *self.rule_terms]))

    @property
    def formulas(self) -> list[Formula]:
        formulas = [each.computed for each in self.measures if isinstance(each.computed, Formula)]
        return [*formulas, self.rule.formula] if self.rule else formulas

    @property
    def expressions(self) -> list[Expression]:
        return [formula.expression for formula in self.formulas] + ([self.where] if self.where else [])

    @property
    def scores_read(self) -> dict[str, str]:
        """The other watches whose scores this one reads, each with its column."""
        return {each.computed.watch: str(each.field) for each in self.measures if isinstance(each.computed, ScoreOf)}

    @cached_property
    def tallies_read(self) -> dict[str, LabelTally]:
        return {str(each.field): each.computed for each in self.measures if isinstance(each.computed, LabelTally)}

    def completed(self, node: Node) -> Self:
        watch = replace(
            self, step=self.step or self.window, adopt_after=self.adopt_after or self._default_adopt_after()
        )
        if self.rule:
            watch = watch._with_rule(self.rule, node)
        watch._check_entities(node)
        watch._check_window(node)
        watch._check_fields(node)
        watch._check_reason(node)
        return watch

    def _with_rule(self, rule: Rule, node: Node) -> Self:
        """What its conditions are about takes the place of `fields` and `categories`, in evidence and verdicts."""
        for key in filter(node.__contains__, _KEYS_OF_MODELS):
            advice = "To see a field in incidents, use `show`." if key in _KEYS_OF_MODELS[:3] else "Remove it."
            raise node[key].error(f"a rule says by itself what is anomalous, so it takes no `{key}`. {advice}")
        names = [] if self.window else rule.names
        return replace(self, scored_fields=rule.numbers, categories=names, method="rule", adopt_after=math.inf)

    def _default_adopt_after(self) -> float | None:
        # Behaviour that labels call anomalous must not become normal just because it lasts.
        return math.inf if self.against == "peers" or self.method in LEARN_FROM_LABELS or self.tallies_read else None

    def _check_entities(self, node: Node) -> None:
        if self.against == "peers" and not self.by:
            raise node["against"].error("peers are other entities, so the watch needs `by`, such as `by: [card]`.")
        if self.against == "peers" and self.adopt_after != math.inf:
            raise node["adopt_after"].error("an entity judged against its peers has no normal of its own to replace.")
        if self.peers and not self.by:
            raise node["peers"].error("peers are groups of entities, so the watch needs `by`, such as `by: [card]`.")

    def _check_window(self, node: Node) -> None:
        if "early" in node and not self.aggregated:
            raise node["early"].error("this is for a watch that scores windows. Remove it.")
        if self.step is None:
            return
        if self.window is None:
            raise node["step"].error("a step slides a window. Set `window` too.")
        if self.categories and self.aggregated:
            raise node["categories"].error("aggregates are numbers. Use distinct(field) in `fields`, or `by`.")
        steps = self.window / self.step
        if not math.isclose(steps, round(steps)) or round(steps) > MAX_STEPS:
            raise node["step"].error(
                f"the step must divide the window of {format_duration(self.window)} into at most {MAX_STEPS} "
                f"equal parts, as {format_duration(self.window / 5)} does."
            )

    def _check_fields(self, node: Node) -> None:
        if set(self.scored_fields) & set(self.context_fields):
            raise node["context"].error("a field is either scored or its context. Remove it from one of the two.")
        if "history" in node and not any(isinstance(each.computed, FirstSeen) for each in self.measures):
            raise node["history"].error("this is for first_seen(), which the watch does not use. Remove it.")
        if self.rule:
            self._check_terms(node["rule"], self.rule.formula.terms, self.rule.formula.fields)
            if self.window and not self.aggregated:
                raise node["rule"].error("a window needs an aggregate, as in `count() > 5`.")
            return
        if not self.scored_fields and not self.categories:
            example = "count()" if self.window else "amount"
            raise node.error(
                f"a watch needs `fields` (numbers), `categories` (names) or a `rule`, such as `fields: [{example}]`."
            )
        for measure in self.fields:
            place = node["fields" if measure in self.scored_fields else "context"]
            if isinstance(measure.computed, Formula) and measure.aggregates and not measure.aggregate:
                self._check_terms(place, measure.terms, measure.computed.fields)
            else:
                self._check_terms(place, (measure,), [])

    def _check_reason(self, node: Node) -> None:
        if self.reason is None:
            return
        if not self.rule:
            raise node["reason"].error("this is for a `rule`, since a method words its own findings. Remove it.")
        node["reason"].parse(self.rule.template, self.categories + self.by)

    def _check_terms(self, place: Node, terms: tuple[Measure, ...], fields: list[str]) -> None:
        for term in with_terms(terms):
            if term.reading != "value":
                require_time(place, term.text)
            if term.aggregate and not self.window:
                raise place.error(f"{term.text} needs a window. Add one, such as `window: 5m`.")
        if self.window and (self.aggregated or self.method in ("auto", "rule")):
            single = [term.text for term in terms if not term.aggregate]
            for text in single + [name for name in fields if name not in self.by + self.peers]:
                example = f"sum({text})" if text.startswith("first_seen(") else f"mean({text})"
                raise place.error(f"a window needs an aggregate of {text}, such as {example}.")


def read_watches(node: Node) -> dict[str, WatchConfig]:
    if not (watches := node.mapping("`amount: {fields: [amount]}`")):
        raise node.error("there must be at least one watch, such as `amount: {fields: [amount]}`.")
    for name, use in RESERVED_NAMES.items():
        if name in watches:
            raise watches[name].error(f"no watch may be called {name!r}, which is {use}. Rename it.")
    return read(node, dict[str, WatchConfig])
