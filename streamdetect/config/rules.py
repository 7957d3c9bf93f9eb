"""A watch's `rule`, taken apart into the conditions that `and` and `or` join."""

import ast
import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from streamdetect.config.measures import (
    FirstSeen,
    Formula,
    Measure,
    formula_of,
    measure_of,
    parse_name,
    parse_terms,
    with_terms,
)
from streamdetect.config.reading import Scope
from streamdetect.errors import ConfigError

# A value's monotonicity as events are added to a window. For a condition, RISES is from false to true.
RISES, STAYS, FALLS = 1, 0, -1
_AGGREGATE_TRENDS = {"count": RISES, "sum": RISES, "distinct": RISES, "max": RISES, "min": FALLS}
_RELATIONS: dict[type, str] = {ast.Gt: "over", ast.GtE: "at least", ast.Lt: "under", ast.LtE: "at most"}
_MIRRORED: dict[type, type] = {ast.Gt: ast.Lt, ast.GtE: ast.LtE, ast.Lt: ast.Gt, ast.LtE: ast.GtE}


class RuleCondition(NamedTuple):
    """`numbers` and `names` are what it is about. If it compares one number with a `limit`, `relation` says how."""

    formula: Formula
    trend: int | None  # None if it can change either way
    numbers: list[Measure]
    names: list[str]
    limit: Formula | None = None
    relation: str = ""

    @property
    def is_upper_limit(self) -> bool:
        return self.relation in ("over", "at least")


class Junction(NamedTuple):
    """Parts joined by `and` or by `or`. A number stands for that one of the rule's conditions."""

    needs_all: bool
    parts: list["Junction | int"]
    conditions: slice  # all those within it


class Rule:
    def __init__(self, text: str, scope: Scope) -> None:
        self.text, self._scope, tree = text, scope, parse_terms(text)
        self.formula = formula_of(tree, scope)
        if not self.formula.expression.fields:
            raise ConfigError("this rule is the same for every event. Use a field in it, as in `amount > 10000`.")
        self.conditions: list[RuleCondition] = []
        self.shape = self._take_apart(tree)
        self.numbers = list(dict.fromkeys(number for each in self.conditions for number in each.numbers))
        self.names = list(dict.fromkeys(name for each in self.conditions for name in each.names))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def template(self, text: str, names: list[str]) -> list[str | Measure]:
        """Its words alternate with what stands in braces: one of the rule's numbers, or one of these names."""
        parts = re.split(r"\{([^{}]*)\}", text)
        if not text.strip() or re.search("[{}]", "".join(parts[::2])):
            raise ConfigError("this must be a phrase whose braces are in pairs, such as 'made {count()} payments'.")
        return [self._placeholder(part.strip(), names) if at % 2 else part for at, part in enumerate(parts)]

    def _placeholder(self, text: str, names: list[str]) -> str | Measure:
        with suppress(ConfigError):
            if (measure := measure_of(parse_terms(text), self._scope)) in self.numbers:
                return measure
        if parse_name(text) in names:
            return parse_name(text)
        known = ", ".join(f"{{{each}}}" for each in dict.fromkeys([*(each.text for each in self.numbers), *names]))
        raise ConfigError(f"the rule has no value {{{text}}}. It has {known}. To see another field, use `show`.")

    def _take_apart(self, node: ast.expr) -> Junction | int:
        first = len(self.conditions)
        match node:
            case ast.BoolOp(operator, operands):
                parts = list(map(self._take_apart, operands))
                return Junction(isinstance(operator, ast.And), parts, slice(first, len(self.conditions)))
            case ast.Compare(left, [_, _, *_] as operators, rights):
                links = zip(operators, pairwise([left, *rights]), strict=True)
                return self._take_apart(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for op, (a, b) in links]))
        self.conditions.append(self._condition(node))
        return first

    def _condition(self, node: ast.expr) -> RuleCondition:
        formula, trend = formula_of(node, self._scope), self._trend(node)
        match node:
            case ast.Compare(left, [operator], [right]) if type(operator) in _RELATIONS and formula.expression.fields:
                kind: type = type(operator)
                if self._precedence(right) > self._precedence(left):
                    left, right, kind = right, left, _MIRRORED[kind]
                number, limit = measure_of(left, self._scope), formula_of(right, self._scope)
                return RuleCondition(formula, trend, [number], [], limit, _RELATIONS[kind])
        new = [term for term in formula.terms if isinstance(term.computed, FirstSeen)]
        numbers = [term for term in formula.terms if term not in new]
        return RuleCondition(formula, trend, numbers, [*formula.fields, *(name for each in new for name in each.reads)])

    def _precedence(self, node: ast.expr) -> tuple[bool, bool]:
        """Of a comparison's two sides, the one that ranks higher is its subject: an aggregate, then a non-constant."""
        formula = formula_of(node, self._scope)
        return any(term.aggregate for term in formula.terms), bool(formula.expression.fields)

    def _trend(self, node: ast.expr) -> int | None:
        formula = formula_of(node, self._scope)
        aggregates = [term for term in with_terms(formula.terms) if term.aggregate]
        if not aggregates:
            return STAYS
        if formula.expression.text == aggregates[0].text:
            return _AGGREGATE_TRENDS.get(str(aggregates[0].aggregate))
        signed: list[tuple[int, ast.expr]]
        match node:
            case ast.Compare(a, [ast.Gt() | ast.GtE()], [b]) | ast.Compare(b, [ast.Lt() | ast.LtE()], [a]):
                signed = [(1, a), (-1, b)]
            case ast.BinOp(a, ast.Add() | ast.Sub() as operator, b):
                signed = [(1, a), (1 if isinstance(operator, ast.Add) else -1, b)]
            case ast.BinOp(a, ast.Mult() | ast.Div(), ast.Constant()) | ast.BinOp(ast.Constant(), ast.Mult(), a):
                signed = [(1, a)]  # a constant is never negative, since its minus sign is a node of its own
            case ast.UnaryOp(ast.USub(), a) | ast.UnaryOp(ast.Not(), ast.Compare() | ast.BoolOp() as a):
                signed = [(-1, a)]
            case ast.BoolOp(_, operands) | ast.Call(ast.Name("min" | "max"), operands):
                signed = [(1, each) for each in operands]
            case _:
                return None
        trends = {None if (trend := self._trend(each)) is None else sign * trend for sign, each in signed} - {STAYS}
        return trends.pop() if len(trends) == 1 else None
