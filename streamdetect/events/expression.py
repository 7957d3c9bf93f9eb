"""The expressions of `where`, `derive` and `time`, and the schema that lists what they read."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamdetect.errors import ConfigError, InputError
from streamdetect.events.batch import Batch
from streamdetect.events.column import Column, Mask, Numbers
from streamdetect.events.compiler import FUNCTIONS, Compiler, Step, parse
from streamdetect.events.date_formats import epoch_ambiguity, order_ambiguity
from streamdetect.events.masking import Masks, clear_name
from streamdetect.events.text_logs import LineFormat
from streamdetect.events.times import TimeReader

# Matches expressions such as `ts + duration` and `ts/1000`,
# but not fields called `event-time`, `Date/Time` or `Time (UTC+1)`.
_SIGN_OF_EXPRESSION = re.compile(rf"`|^[^(]*(?:[+*]| [-/] |/\d)|^\(|^(?:{'|'.join(FUNCTIONS)})\(")


class Expression:
    """Checked when it is made, so that evaluating it cannot fail. `times` serves hour(), weekday() and epoch().

    `home` are the networks that in_network() knows by that name.
    A `tree` is compiled in place of the text, for a caller that has replaced parts of it with columns of its own.
    """

    def __init__(
        self,
        text: str,
        times: TimeReader | None = None,
        home: Sequence[str] = ("private",),
        *,
        condition: bool = False,
        tree: ast.expr | None = None,
    ) -> None:
        compiler = Compiler(times or TimeReader(), home)
        self.text = text
        self._step = (compiler.number if condition else compiler.value)(tree or parse(text))
        self.uses = compiler.fields
        self.fields = list(self.uses)
        self.exposed, self.as_text, self.lookups = compiler.exposed, compiler.as_text, compiler.lookups

    def evaluate(self, batch: Batch) -> Column:
        with np.errstate(all="ignore"):
            return self._step(batch)

    def holds(self, batch: Batch) -> Mask:
        """False where the answer is unknown, and for rejected events."""
        return (np.abs(self.evaluate(batch).numbers) > 0) & (batch.rejected == 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"


class EventTime:
    """The `time` setting: a field, or an expression that starts with a time and adds to it."""

    def __init__(self, text: str, times: TimeReader) -> None:
        self._times = times
        self._shifts: list[tuple[int, Step]] = []
        self._start: Step = lambda batch: batch.column(text)
        self.fields = [text]
        if _SIGN_OF_EXPRESSION.search(text):
            compiler = Compiler(times)
            node = parse(text)
            compiler.number(node)  # notes the fields in the order written
            while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
                self._shifts.append((1 if isinstance(node.op, ast.Add) else -1, compiler.number(node.right)))
                node = node.left
            self._start = compiler.number(node)
            self.fields = list(compiler.fields)
            if compiler.lookups:
                raise ConfigError("an event's time cannot depend on a table. Remove lookup() from it.")
            if not self.fields:
                raise ConfigError(f"{text!r} names no field. Name the field that holds each event's time.")

    def start(self, batch: Batch) -> Column:
        """The times before anything is added."""
        with np.errstate(all="ignore"):
            return self._start(batch)

    def check_first(self, batch: Batch, place: str) -> None:
        """Raise if the first time has an ambiguous format, in which later times would be misread or rejected."""
        if not batch.columns.keys() >= set(self.fields):  # whoever dropped them has checked
            return
        first = "" if self._times.time_format else next(filter(None, self.start(batch).texts), "")
        if advice := epoch_ambiguity(first) or order_ambiguity(first):
            raise InputError(f"{place}: times such as {first!r} {advice}.")

    def seconds(self, batch: Batch) -> Numbers:
        shift: Numbers | float = 0.0
        with np.errstate(all="ignore"):
            for sign, step in self._shifts:
                # Zeek gives an unanswered connection no duration. Rejecting those would hide every port scan.
                shift = shift + sign * np.nan_to_num(step(batch).numbers)
            return self._times.seconds(self._start(batch), shift)


class Schema:
    """`fields` may name derived fields too; the attribute of that name lists only what the input must hold.

    `names` are the fields never read as numbers, whose text a CSV reader does not rewrite as one.
    `keys` are those that tell things apart, in which a CSV cell 17.0 is 17, as the JSON number is.
    `decimal` is the decimal mark in CSV files, if the config sets it. `units` are those in which to read fields.
    An input may lack the `optional` fields altogether.
    """

    def __init__(
        self,
        fields: Iterable[str] = (),
        derive: Mapping[str, Expression] | None = None,
        time: str | None = None,
        time_format: str | None = None,
        timezone: str = "UTC",
        names: Iterable[str] = (),
        decimal: str | None = None,
        line_format: LineFormat | None = None,
        year: int | None = None,
        units: Mapping[str, str] | None = None,
        masks: Masks | None = None,
        optional: Iterable[str] = (),
        keys: Iterable[str] = (),
    ) -> None:
        self.derive = dict(derive or {})
        self.time = time
        self.time_format = time_format
        self.timezone = timezone
        self.names, self.keys = frozenset(names), frozenset(keys)
        self.decimal = decimal
        self.line_format = line_format
        self.year = year
        self.units = dict(units or {})
        self.event_time = None if time is None else EventTime(time, TimeReader(time_format, timezone))

        fields = list(fields)
        wanted = [*(self.event_time.fields if self.event_time else ()), *fields]
        inputs = [field for field in wanted if field not in self.derive]
        derived: set[str] = set()
        for name, expression in self.derive.items():
            inputs += [field for field in expression.fields if field not in derived]
            derived.add(name)
        self.fields = list(dict.fromkeys(inputs))
        self.optional = frozenset(optional).intersection(self.fields)
        self.required = [field for field in self.fields if field not in self.optional]

        self.masks = masks or Masks()
        self.sensitive = [field for field in self.fields if self.masks.kind_of(field)]
        self.only_masked = self.names.intersection(self.sensitive)  # no expression needs their full values
        self.names = self.names.union(self.sensitive)
        # A monitor derives these itself, since each has its own tables, which change at its own place in the stream.
        self.derive_later: dict[str, Expression] = {}
        for name, expression in self.derive.items():
            if expression.lookups or not self.derive_later.keys().isdisjoint(expression.fields):
                self.derive_later[name] = expression
        # The columns that a monitor reads. The others only give the time or derived fields, and can then be dropped.
        read = [*fields, *(field for expression in self.derive_later.values() for field in expression.fields)]
        self.read_later = frozenset([*read, *map(clear_name, read)])
