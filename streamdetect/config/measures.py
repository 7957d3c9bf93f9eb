"""The entries of a watch's `fields`: amount, gap, count(), cv(gap), score(amount), sum(declined) / count()."""

import ast
import copy
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from streamdetect.config.quantities import parse_duration
from streamdetect.config.reading import Scope, distinct
from streamdetect.errors import ConfigError, suggest
from streamdetect.events import Expression
from streamdetect.events.compiler import FUNCTIONS, field_name, parse, source_of

Aggregate = Literal["count", "sum", "mean", "min", "max", "distinct", "p50", "p95", "p99", "cv"]
Reading = Literal["value", "gap", "counter_rate"]

AGGREGATES = get_args(Aggregate)

UNDERCOUNTED = "labels(undercounted)"  # the monitor's column that is 1 once labels may have missed their events
_TALLIES = ("label_share", "label_count")
_READINGS = ("gap", "counter_rate", "score", *_TALLIES)
_TERMS = (*AGGREGATES, *_READINGS, "first_seen")  # the functions that need more than one event, or another watch
_USUAL_NAMES = {"avg": "mean", "average": "mean", "median": "p50", "unique": "distinct", "rate": "counter_rate"}
_CALL = re.compile(r"(\w+)\((.*)\)")
# A name holds no backtick, stray bracket or spaced comparison, and a call only after a word: `sepal length(cm)`.
_EXPRESSION = re.compile(rf"`|(?<!\w )\b(?:{'|'.join([*_TERMS, *FUNCTIONS])})\(|^[^(]*\)|\s[<>=!]+(?:\s|$)")
# `bytes/s` and `resp-bytes` are names. So is `CD4+`, because it cannot be read as an expression.
_OPERATOR = re.compile(r"[+*<>=,]|\s(?:[-/%]|//|and|or|if)\s|/\d|\sin\s\[|^not\s|^\w+\(")
# The argument of score() or of a tally is not an expression. Text in quotes is matched so that it is left alone.
_VERBATIM = re.compile(
    rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]+`|\b(score|{"|".join(_TALLIES)})\(((?:`[^`]+`|[^()`])*)\)"""
)


class ScoreOf(Struct, frozen=True):
    watch: str


class LabelTally(Struct, frozen=True):
    """The recent labels of the events that share a value of `field`."""

    kind: str
    field: str
    span: float

    @property
    def exact_column(self) -> str:
        """The monitor's column with the number of anomalous labels in the last `span`, without decay."""
        return f"labels({self.field} over {float(self.span)})"


class FirstSeen(Struct, frozen=True):
    """Whether the entity has never had these values together."""

    terms: tuple["Measure", ...]


class Formula(Struct, frozen=True):
    """An expression. It reads each of its `terms`, such as an aggregate, from a column named by that term's text."""

    expression: Expression
    terms: tuple["Measure", ...]

    @property
    def fields(self) -> list[str]:
        """The events' own fields that it reads, outside its terms."""
        return [field for field in self.expression.fields if all(field != term.text for term in self.terms)]


class Measure(Struct, frozen=True):
    """One entry of a watch's `fields`. If it is `computed`, `field` is how that is written, and no event's field."""

    text: str
    aggregate: Aggregate | None
    reading: Reading
    field: str | None
    computed: ScoreOf | LabelTally | FirstSeen | Formula | None = None

    @property
    def terms(self) -> tuple["Measure", ...]:
        return self.computed.terms if isinstance(self.computed, FirstSeen | Formula) else ()

    @property
    def aggregates(self) -> list["Measure"]:
        """What a window must keep for it."""
        return [self] if self.aggregate else [term for term in self.terms if term.aggregate]

    @property
    def reads(self) -> list[str]:
        """The events' own fields that it depends on."""
        own = [self.field] if self.field and not self.computed else []
        own += self.computed.fields if isinstance(self.computed, Formula) else []
        return own + [field for term in self.terms for field in term.reads]


def with_terms(measures: Iterable[Measure]) -> Iterator[Measure]:
    """These measures and all within them, each after its own terms."""
    for measure in measures:
        yield from with_terms(measure.terms)
        yield measure


def parse_name(text: str) -> str:
    """A field's name. Backticks are needed only where it could be taken for something else."""
    return text[1:-1] if re.fullmatch("`[^`]+`", text) else text


def parse_measure(text: str, scope: Scope) -> Measure:
    """A field, perhaps within a function, may have any name that does not look like an expression."""
    aggregate, inner = _split(text, AGGREGATES)
    function, name = _split(inner, _READINGS)
    if parse_name(name) != name or not _is_expression(name, text, verbatim=function not in (None, "counter_rate")):
        return _aggregated(aggregate, _reading(function, name, scope), text)
    try:
        return replace(measure_of(parse_terms(text), scope), text=text)
    except ConfigError as error:
        advice = "" if "backticks" in str(error) else " If this is a field's name, put it in backticks."
        raise ConfigError(f"{error}{advice}") from None


def parse_terms(text: str) -> ast.expr:
    """The tree of an expression that may have terms."""
    return parse(_VERBATIM.sub(lambda call: f"{call[1]}({call[2].strip()!r})" if call[1] else call[0], text))


def is_comparison(text: str) -> bool:
    return isinstance(parse_terms(text), ast.Compare)


def measure_of(node: ast.expr, scope: Scope, *, number: bool = True) -> Measure:
    if term := _term(node, scope):
        return term
    formula = formula_of(node, scope, number=number)
    text = formula.expression.text
    if not formula.expression.fields:
        raise ConfigError(f"{text} is the same for every event. Use a field in it.")
    return Measure(text, None, "value", name) if (name := field_name(node)) else _computed(text, formula)


def formula_of(node: ast.expr, scope: Scope, *, number: bool = True) -> Formula:
    terms: dict[str, Measure] = {}

    class TermsToNames(ast.NodeTransformer):
        def visit(self, node: Any) -> Any:
            if term := _term(node, scope):
                return ast.Name(terms.setdefault(term.text, term).text)
            return node if field_name(node) else self.generic_visit(node)

    tree = TermsToNames().visit(copy.deepcopy(node))
    expression = Expression(source_of(tree, None), scope.times, scope.home, condition=number, tree=tree)
    return Formula(expression, tuple(terms.values()))


def _split(text: str, functions: tuple[str, ...]) -> tuple[Any, str]:
    """The function around the whole text, if it is one of these, and what is within it."""
    call = _CALL.fullmatch(text)
    return (call[1], call[2].strip()) if call and call[1] in functions else (None, text)


def _is_expression(name: str, whole: str, *, verbatim: bool) -> bool:
    if verbatim:
        return bool(re.match(r"[^(]*\)", re.sub("`[^`]+`", "", name)))
    if _EXPRESSION.search(name):
        return True
    try:  # `Price, EUR` and `Research and Development` can be read, but not as numbers
        has_operator = _OPERATOR.search(re.sub(r"(?<=\w) \(.*\)$", "", name))  # outside a unit in brackets
        return bool(has_operator) and not isinstance(parse_terms(whole), ast.Tuple | ast.BoolOp)
    except ConfigError:
        return False


def _term(node: ast.expr, scope: Scope) -> Measure | None:
    """The measure that this node stands for, unless the expression engine can compute it from one event."""
    match node:
        case ast.Name("gap") | ast.Call(ast.Name("gap"), [], []):
            return _reading("gap", "", scope)
        case ast.Call(ast.Name("min" | "max"), [_, _, *_]):
            return None
        case ast.Call(ast.Name(function), arguments, []) if function in _TERMS:
            return _call(function, arguments, scope)
        case ast.Call(ast.Name(function)) if function not in (*FUNCTIONS, *_TERMS) and not field_name(node):
            known = dict.fromkeys([*_TERMS, *FUNCTIONS])
            raise ConfigError(f"unknown function {function!r}. {suggest(_USUAL_NAMES.get(function, function), known)}")
    return None


def _call(function: Any, arguments: list[ast.expr], scope: Scope) -> Measure:
    match arguments:
        case [ast.Constant(str(written))] if function in ("score", *_TALLIES):
            return _reading(function, written, scope)
    as_names = function in ("distinct", "first_seen")
    inner = [measure_of(argument, scope, number=not as_names) for argument in arguments]
    text = f"{function}({', '.join(each.text for each in inner)})"
    if nested := [term for each in inner for term in each.aggregates]:
        raise ConfigError(f"{nested[0].aggregate} cannot be used within another function, as it is in {text}.")
    if function == "first_seen" and inner:
        if not all(map(_is_of_one_event, with_terms(inner))):
            raise ConfigError(f"first_seen looks at the events' own fields, unlike {text}.")
        return _computed(text, FirstSeen(tuple(inner)))
    if function in AGGREGATES and len(inner) <= 1:
        return _aggregated(function, inner[0] if inner else _reading(None, "", scope), text)
    if function == "counter_rate" and len(inner) == 1 and not inner[0].computed and inner[0].reading == "value":
        return replace(inner[0], text=text, reading="counter_rate")
    raise ConfigError(f"{function} needs one field between its brackets, unlike {text}.")


def _is_of_one_event(measure: Measure) -> bool:
    return measure.reading == "value" and isinstance(measure.computed, Formula | None)


def _computed(text: str, how: ScoreOf | LabelTally | FirstSeen | Formula) -> Measure:
    return Measure(text, None, "value", text, how)


def _reading(function: str | None, written: str, scope: Scope) -> Measure:
    """What one event gives: a field as it is written, or one of the `_READINGS` of it."""
    name, text = parse_name(written), f"{function}({written})" if function else written
    if text in ("gap", "gap()"):
        return Measure("gap()", None, "gap", None)
    if function == "gap":
        raise ConfigError("gap takes no field: it is the time since the entity's previous event.")
    if function and not name:
        raise ConfigError(f"{text} needs a field between its brackets.")
    if function == "score":
        return _computed(f"score({name})", ScoreOf(name))
    if function in _TALLIES:
        field, _, span = (part.strip() for part in written.rpartition(" "))
        if not field.endswith(" over") or not (seconds := parse_duration(span, scope.has_time)):
            raise ConfigError(f"{function} needs a field and a duration, such as {function}(terminal over 7d).")
        return _computed(text, LabelTally(function, parse_name(field.removesuffix(" over").strip()), seconds))
    return Measure(text, None, "counter_rate" if function else "value", name or None)


def _aggregated(aggregate: Aggregate | None, inner: Measure, text: str) -> Measure:
    if aggregate == "count" and inner.text:
        raise ConfigError("count() takes no field. To count some events only, use sum(condition), or `where`.")
    if aggregate != "count" and not inner.text:
        raise ConfigError(f"{text} needs a field between its brackets.")
    if aggregate == "distinct" and not _is_of_one_event(inner):
        raise ConfigError("distinct counts the values of a field, such as distinct(card).")
    return replace(inner, text=text, aggregate=aggregate)


Name = Annotated[str, lambda node: node.parse(parse_name)]
Names = Annotated[list[str], distinct(lambda node: node.parse(parse_name))]
Measures = Annotated[list[Measure], distinct(lambda node: node.parse(parse_measure, node.scope))]
