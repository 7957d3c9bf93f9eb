"""An expression's text to a function of columns.

Python's parser reads the text, but nothing ever runs it as Python: whatever is not listed here is refused.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from streamdetect.errors import ConfigError, suggest
from streamdetect.events import operations, text_functions
from streamdetect.events.batch import Batch
from streamdetect.events.column import Column
from streamdetect.events.masking import clear_name
from streamdetect.events.patterns import compile_pattern
from streamdetect.events.times import TimeReader
from streamdetect.events.values import BOOLEANS, LARGEST_NUMBER, plain, text_of

MAX_LENGTH = 10_000
MAX_NESTING = 50

QUOTING_ADVICE = "Put text in quotes, and a field with an odd name in backticks: `bytes sent`."

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Text in quotes is matched too, so that a backtick within it is left alone.
_QUOTED = re.compile(rf"{_TEXT}|`([^`]+)`|[^\W\d]\w*|[#\n]")
_CALL_TOKEN = re.compile(rf",\s*(?P<argument>{_TEXT})|{_TEXT}|(?P<call>\w*)\(|\w+|\)")
_FIELD_CALL = "__field__"
_FOREIGN = {"&&": "and", "||": "or", "<>": "!=", " AND ": "and", " OR ": "or", "NOT ": "not", " IN ": "in"}

Step = Callable[[Batch], Column]

_NOT_LITERAL = object()
_NAMED_LITERALS: dict[str, Any] = {**BOOLEANS, "null": None}
_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_ORDERS: dict[type, Any] = {ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal}
_ON_NUMBERS: dict[str, Any] = {
    "abs": np.abs,
    "bucket": operations.bucket,
    "log": np.log,
    "max": lambda *numbers: reduce(np.maximum, numbers),
    "min": lambda *numbers: reduce(np.minimum, numbers),
    "sqrt": np.sqrt,
}
_ON_TEXTS: dict[str, Any] = {
    "ends_with": str.endswith,
    "entropy": operations.cached(text_functions.entropy),
    "join": text_functions.join,
    "length": len,
    "lower": str.lower,
    "registered_domain": operations.cached(text_functions.registered_domain),
    "starts_with": str.startswith,
    "substring": text_functions.substring,
}

# How each function is called; "..." stands for any number of further arguments, and [] for an optional one.
FUNCTIONS = {
    "abs": "number",
    "bucket": "number, width",
    "coalesce": "value, fallback, ...",
    "ends_with": "text, end",
    "entropy": "text",
    "epoch": "time",
    "extract": "text, 'pattern'",
    "hour": "time",
    "in_network": "address, '10.0.0.0/8', ...",
    "join": "text, text, ...",
    "length": "text",
    "log": "number",
    "lookup": "table, key[, 'column']",
    "lower": "text",
    "max": "number, number, ...",
    "min": "number, number, ...",
    "registered_domain": "name",
    "sqrt": "number",
    "starts_with": "text, start",
    "subnet": "address, bits[, IPv6 bits]",
    "substring": "text, from[, to]",
    "weekday": "time",
}

# These, and conditions, see the full value of a sensitive field, since they give away only a fact about it or a part.
_FACTS = {"ends_with", "entropy", "hour", "in_network", "length", "lookup", "starts_with", "weekday"}
_PARTS = {"extract", "registered_domain", "subnet", "substring"}


class Lookup(NamedTuple):
    table: str
    column: str | None
    key: str | None  # the field, if the key is just that


def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ConfigError(f"an expression may have {MAX_LENGTH:,} characters, and this one has {len(text):,}.")
    too_deep = ConfigError(f"an expression may nest {MAX_NESTING} levels deep. Move a part of it to `derive`.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_with_raw_patterns(_QUOTED.sub(_rewrite, text).strip()), mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep from None
    except (SyntaxError, ValueError):
        raise ConfigError(f"cannot read the expression {text[:200]!r}. {_advice(text)}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING + 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


def _rewrite(match: re.Match[str]) -> str:
    word = match[0]
    if match[1] or (word[0] not in "'\"" and not word.isascii()):  # Python would turn a name's µ into μ
        return f"{_FIELD_CALL}({match[1] or word!r})"
    return {"\n": " ", "#": "?"}.get(word, word)  # Python would silently drop all that follows a #


def _with_raw_patterns(text: str) -> str:
    r"""Make each pattern of extract() a raw string. Otherwise Python would silently turn its \b into a backspace."""
    calls: list[str] = []  # for each open bracket, the name before it

    def rewrite(token: re.Match[str]) -> str:
        if token["call"] is not None:
            calls.append(token["call"])
        elif token[0] == ")":
            del calls[-1:]
        elif token["argument"] and calls[-1:] == ["extract"]:
            return f", r{token['argument']}"
        return token[0]

    return _CALL_TOKEN.sub(rewrite, text)


def _advice(text: str) -> str:
    for foreign, ours in _FOREIGN.items():
        if foreign in text:
            return f"Write `{ours}` for `{foreign.strip()}`."
    return "Write `==` to compare." if re.search("(?<![=!<>])=(?!=)", text) else QUOTING_ADVICE


def field_name(node: ast.expr) -> str | None:
    """The field that this part of the tree names, if it names one."""
    match node:
        case ast.Name(name):
            return name
        case ast.Call(ast.Name(function), [ast.Constant(str(name))]) if function == _FIELD_CALL:
            return name
        case ast.Attribute(parent, name) if parent_name := field_name(parent):
            return f"{parent_name}.{name}"
        case ast.Subscript(parent, index) if (parent_name := field_name(parent)) and type(_literal(index)) is int:
            return f"{parent_name}[{_literal(index)}]"
    return None


def source_of(node: ast.expr, longest: int | None = 200) -> str:
    """A part of the tree as its user would write it."""
    text = re.sub(rf"{_FIELD_CALL}\('(.*?)'\)", r"`\1`", ast.unparse(node))
    return (text.replace("\\\\", "\\") if "extract(" in text else text)[:longest]  # a pattern is written raw


class Compiler:
    """Builds the steps of one expression, and counts the fields that they read."""

    def __init__(self, times: TimeReader, home: Sequence[str] = ("private",)) -> None:
        self._times, self._home = times, home
        self.fields: Counter[str] = Counter()
        self.exposed: set[str] = set()  # the fields whose whole value the result may hold
        self.as_text: set[str] = set()  # the fields whose spelling matters, so that 1.0 is not 1
        self.lookups: list[Lookup] = []
        self._in_clear: list[str] | None = None  # the fields read so far, within a part that sees full values

    def value(self, node: ast.expr) -> Step:
        """A sensitive field is read as its token, except within a condition, or a function that hides its value."""
        function = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""
        is_condition = isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)
        if self._in_clear is not None or not (is_condition or function in _FACTS | _PARTS):
            return self._value(node)
        self._in_clear = fields = list[str]()
        step = self._value(node)
        self._in_clear = None
        return partial(_unless_whole, step, fields) if function in _PARTS else step

    def _text(self, node: ast.expr) -> Step:
        """`value`, for a part whose fields are read as text."""
        before, step = self.fields.copy(), self.value(node)
        self.as_text.update(self.fields - before)
        return step

    def _among(self, node: ast.expr, choices: list[Any]) -> Step:
        read = self._text if any(isinstance(choice, str) and "." in choice for choice in choices) else self.value
        return _apply(operations.among(choices), read(node))

    def _field(self, name: str) -> Step:
        self.fields[name] += 1
        if self._in_clear is None:
            self.exposed.add(name)
            return lambda batch: batch.column(name)
        self._in_clear.append(name)
        clear = clear_name(name)
        return lambda batch: batch.column(clear if clear in batch.columns else name)

    def _value(self, node: ast.expr) -> Step:
        literal = _literal(node)
        if isinstance(literal, str) or (isinstance(literal, int) and float(literal) != literal):
            return lambda batch: Column([literal] * len(batch))
        if literal is not _NOT_LITERAL:
            return partial(operations.constant, literal)
        if name := field_name(node):
            return self._field(name)
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self._calculate(_ARITHMETIC[type(operator)], left, right)
            case ast.UnaryOp(ast.USub(), operand):
                return self._calculate(np.negative, operand)
            case ast.UnaryOp(ast.Not(), operand):
                return _apply(operations.negate, self.number(operand))
            case ast.BoolOp(operator, operands):
                join = operations.all_of if isinstance(operator, ast.And) else operations.any_of
                return _apply(join, *map(self.number, operands))
            case ast.Compare(left, operators, rights):
                steps = list(map(self._compare, [left, *rights], operators, rights))
                return steps[0] if len(steps) == 1 else _apply(operations.all_of, *steps)
            case ast.IfExp(condition, when_true, when_false):
                return _apply(operations.choose, self.number(condition), self.value(when_true), self.value(when_false))
            case ast.Call(ast.Name(function), arguments, []):
                return self._call(function, arguments)
            case ast.Subscript():
                raise ConfigError(
                    f"{source_of(node)!r} is not allowed. An index is a whole number after a field, as in answers[0] "
                    "or items[-1].price. For a part of a text, use substring(text, from, to)."
                )
        raise ConfigError(
            f"{source_of(node)!r} is not allowed in an expression. Use arithmetic, comparisons, and, or, not, in, "
            f"and the functions {', '.join(FUNCTIONS)}. {QUOTING_ADVICE}"
        )

    def number(self, node: ast.expr) -> Step:
        if isinstance(_literal(node), str):
            raise ConfigError(
                f"{source_of(node)} is text, where a number or a condition is needed. Text can be compared with "
                "==, != and in; a date becomes a number with epoch(); a field's name goes in backticks, not quotes."
            )
        return self.value(node)

    def _calculate(self, function: Any, *operands: ast.expr) -> Step:
        return _apply(partial(operations.calculate, function), *map(self.number, operands))

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Step:
        # A chain reads its middle part twice, so chains within chains would double the work at each level.
        if any(
            isinstance(node, ast.Compare) and len(node.ops) > 1 for side in (left, right) for node in ast.walk(side)
        ):
            raise ConfigError("a chain such as 1 < x < 5 cannot be compared again. Move it to `derive`.")
        if type(operator) in _ORDERS:
            return _apply(partial(operations.order, _ORDERS[type(operator)]), self.number(left), self.number(right))
        step = self._within(left, right) if isinstance(operator, ast.In | ast.NotIn) else self._equal(left, right)
        return _apply(operations.negate, step) if isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn) else step

    def _equal(self, left: ast.expr, right: ast.expr) -> Step:
        for one, other in ((left, right), (right, left)):
            if (literal := _literal(other)) is None:
                return _apply(operations.is_missing, self.value(one))
            if literal is not _NOT_LITERAL:
                return self._among(one, [literal])
        return _apply(operations.equal, self.value(left), self.value(right))

    def _within(self, left: ast.expr, right: ast.expr) -> Step:
        # In Python `x in ('abc')` looks for x as a substring; whoever writes it means a list of one.
        if isinstance(right, ast.List | ast.Tuple | ast.Set | ast.Constant):
            return self._among(left, _literals([right]))
        return self._on_texts(str.__contains__, right, left)

    def _call(self, function: str, arguments: list[ast.expr]) -> Step:
        if function not in FUNCTIONS:
            raise ConfigError(f"unknown function {function!r}. {suggest(function, FUNCTIONS)}")
        usage = FUNCTIONS[function]
        needed = usage.removesuffix(", ...").partition("[")[0].count(",") + 1
        if len(arguments) < needed or (len(arguments) > usage.count(",") + 1 and not usage.endswith("...")):
            raise ConfigError(f"{function} has the wrong number of arguments. Write {function}({usage}).")
        if function in _ON_NUMBERS:
            return self._calculate(_ON_NUMBERS[function], *arguments)
        if function in _ON_TEXTS:
            return self._on_texts(_ON_TEXTS[function], *arguments)
        if function == "in_network":
            named = [each for name in _literals(arguments[1:]) for each in (self._home if name == "home" else [name])]
            return _apply(operations.within(text_functions.read_networks(named)), self.value(arguments[0]))
        if function in _WITH_SETTINGS:
            return self._on_texts(operations.cached(_WITH_SETTINGS[function](arguments[1:])), arguments[0])
        if function == "lookup":
            return self._lookup(*arguments)
        times = self._times
        others: dict[str, Callable[..., Column]] = {
            "coalesce": operations.coalesce,
            "epoch": lambda column: Column(times.seconds(column)),
            "hour": lambda column: Column(times.local_seconds(column) // 3600 % 24),
            "weekday": lambda column: Column((times.local_seconds(column) // 86_400 + 3) % 7),  # 1970 began on Thursday
        }
        return _apply(others[function], *map(self.value, arguments))

    def _lookup(self, table: ast.expr, key: ast.expr, column: ast.expr | None = None) -> Step:
        name = field_name(table) or _quoted(table, "a table's name with a hyphen or a space")
        lookup = Lookup(name, _quoted(column, "a table's column") if column else None, field_name(key))
        self.lookups.append(lookup)
        keys = self.value(key)
        return lambda batch: batch.tables[name].look_up(keys(batch), lookup.column)

    def _on_texts(self, function: Callable[..., Any], *arguments: ast.expr) -> Step:
        """Constant arguments at the end are passed as they are, which saves making a column of each."""
        nodes, constants = list(arguments), list[str]()
        while len(nodes) > 1 and _literal(nodes[-1]) not in (_NOT_LITERAL, None, ""):
            constants.insert(0, text_of(_literal(nodes.pop())))
        bound = (lambda *texts: function(*texts, *constants)) if constants else function
        return _apply(partial(operations.on_texts, bound), *map(self._text, nodes))


def _apply(operation: Callable[..., Column], *steps: Step) -> Step:
    return lambda batch: operation(*[step(batch) for step in steps])


def _unless_whole(part: Step, fields: list[str], batch: Batch) -> Column:
    """Where a part of a sensitive field turns out to be all of it, the field's token stands in."""
    column = part(batch)
    for field in fields:
        if clear_name(field) in batch.columns:
            is_whole = operations.on_texts(text_functions.holds_whole, column, batch.column(clear_name(field)))
            if (mask := is_whole.numbers == 1).any():
                column = operations.pick(mask, batch.column(field), column)
    return column


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int(number) | float(number)):
            if abs(number) > LARGEST_NUMBER:
                raise ConfigError(f"a number in an expression may be at most {LARGEST_NUMBER:g}.")
            return number
        case ast.Constant(str() | None as value):
            return plain(value)
        case ast.Name(name) if name in _NAMED_LITERALS:
            return _NAMED_LITERALS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number_node):
            return -_literal(number_node)
    return _NOT_LITERAL


def _literals(nodes: list[ast.expr]) -> list[Any]:
    """The numbers and texts written here, singly or in lists."""
    items = [item for node in nodes for item in getattr(node, "elts", [node])]
    for item in items:
        if _literal(item) in (_NOT_LITERAL, None):
            raise ConfigError(f"a list holds numbers and text in quotes, such as ['DE', 'FR'], not {source_of(item)}.")
    return [_literal(item) for item in items]


def _quoted(node: ast.expr, what: str) -> str:
    if not isinstance(text := _literal(node), str):
        raise ConfigError(f"{what} is text in quotes, not {source_of(node)}.")
    return text


def _extract(settings: list[ast.expr]) -> Callable[[str], Any]:
    return partial(text_functions.extract, compile_pattern(_quoted(settings[0], "a pattern")))


def _subnet(settings: list[ast.expr]) -> Callable[[str], Any]:
    bits = list(map(_literal, settings))
    if not all(type(each) is int and 0 <= each <= 128 for each in bits):
        raise ConfigError("a subnet's bits are a whole number from 0 to 128, as in subnet(address, 24).")
    return partial(text_functions.subnet, bits[0], bits[-1])


# Functions of one text, whose other arguments are constants that are checked and prepared once.
_WITH_SETTINGS = {"extract": _extract, "subnet": _subnet}
