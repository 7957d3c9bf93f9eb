"""The entries of a watch's `fields`: amount, gap, counter_rate(bytes), count(), cv(gap), score(amount) and so on."""

import re
from typing import Annotated, Any, Literal, get_args

from msgspec import Struct

from streamdetect.config.quantities import parse_duration
from streamdetect.config.reading import distinct
from streamdetect.errors import ConfigError, suggest

Aggregate = Literal["count", "sum", "mean", "min", "max", "distinct", "p50", "p95", "p99", "cv"]
Reading = Literal["value", "gap", "counter_rate"]

AGGREGATES = get_args(Aggregate)

_TALLIES = ("label_share", "label_count")
_CALL = re.compile(r"(\w+)\((.*)\)")
_USUAL_NAMES = {"avg": "mean", "average": "mean", "median": "p50", "unique": "distinct", "rate": "counter_rate"}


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


class Measure(Struct, frozen=True):
    """One entry of a watch's `fields`. If it is `computed`, `field` names a column that the monitor itself adds."""

    text: str
    aggregate: Aggregate | None
    reading: Reading
    field: str | None
    computed: ScoreOf | LabelTally | None = None


def parse_name(text: str) -> str:
    """A field's name. Backticks are needed only where it could be taken for something else."""
    return text[1:-1] if re.fullmatch("`[^`]+`", text) else text


def parse_measure(text: str, has_time: bool = True) -> Measure:
    aggregate: Any = None
    inner = text
    if (call := _CALL.fullmatch(text)) and call[1] in AGGREGATES:
        aggregate, inner = call[1], call[2].strip()
    if aggregate == "count":
        if inner:
            raise ConfigError("count() takes no field. To count some events only, use `where`; or use distinct(field).")
        return Measure(text, aggregate, "value", None)
    if inner in ("gap", "gap()"):
        measure = Measure(text, aggregate, "gap", None)
    elif (call := _CALL.fullmatch(inner)) and call[1] == "counter_rate":
        measure = Measure(text, aggregate, "counter_rate", _field(call[2].strip(), text))
    elif call and call[1] == "score":
        watch = _field(call[2].strip(), text)
        measure = Measure(text, aggregate, "value", f"score({watch})", ScoreOf(watch))
    elif call and call[1] in _TALLIES:
        measure = Measure(text, aggregate, "value", inner, _tally(call[1], call[2], text, has_time))
    else:
        measure = Measure(text, aggregate, "value", _field(inner, text))
    if aggregate == "distinct" and (measure.reading != "value" or measure.computed):
        raise ConfigError("distinct counts the values of a field, such as distinct(card).")
    return measure


def _tally(kind: str, arguments: str, whole: str, has_time: bool) -> LabelTally:
    field, _, span = (part.strip() for part in arguments.rpartition(" "))
    if not field.endswith(" over") or not (seconds := parse_duration(span, has_time)):
        raise ConfigError(f"{kind} needs a field and a duration, such as {kind}(terminal over 7d).")
    return LabelTally(kind, _field(field.removesuffix(" over").strip(), whole), seconds)


def _field(name: str, whole: str) -> str:
    if not name:
        raise ConfigError(f"{whole} needs a field between its brackets.")
    if call := _CALL.fullmatch(name):
        functions = [*AGGREGATES, "counter_rate", "score", *_TALLIES]
        if call[1] in functions:
            raise ConfigError(f"{call[1]} cannot be used within another function, as it is in {whole}.")
        raise ConfigError(
            f"unknown function {call[1]!r}. {suggest(_USUAL_NAMES.get(call[1], call[1]), functions)} "
            "Compute other values under `derive`; if this is a field's name, put it in backticks."
        )
    return parse_name(name)


Name = Annotated[str, lambda node: node.parse(parse_name)]
Names = Annotated[list[str], distinct(lambda node: node.parse(parse_name))]
Measures = Annotated[list[Measure], distinct(lambda node: node.parse(parse_measure, node.scope.has_time))]
