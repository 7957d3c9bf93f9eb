"""The same value behind ten incidents, over a long time, is more likely a new price than ten attacks."""

import math

import msgspec

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.monitor.incidents.incident import Evidence
from streamdetect.monitor.incidents.tracker import SharedCause
from streamdetect.stateful import State, Stateful, stored
from streamdetect.text import printable

_RECURRING = 10  # incidents with one value
_MOST_RECURRENCES = 1000
_LEAST_GAP = 15.0  # seconds between a value's incidents that count, so that one burst of them is no recurrence


class _Recurrence(msgspec.Struct):
    column: int
    value: float | int  # a number, or a category's code
    text: str
    first: float  # the time of its first incident
    opened_before: int  # how many incidents the watch had opened by then
    incidents: int = 0
    recurring: bool = False
    marked_real: bool = False
    counted: float = -math.inf  # the time of the latest incident that counted


class Recurrences(Stateful):
    """A recurring value's later anomalies share one incident, which a person can mark normal for everyone."""

    seen: dict[str, _Recurrence] = stored("seen")  # by text, the most recent last

    def __init__(self, watch: WatchConfig) -> None:
        self._names, self._numbers = watch.names, len(watch.fields)
        self.seen = {}
        self.recurring: list[_Recurrence] = []

    def restore(self, state: State) -> None:
        super().restore(state)
        self._list_recurring()

    def count(self, evidence: Evidence, codes: Array, time: float, opened: int, span: float) -> None:
        """Count the main field's value of a new incident. `opened` is how many the watch has opened in all."""
        field = evidence.fields[0]
        if span == math.inf or field.observed is None:
            return
        column, text = self._names.index(field.field), _main_value(evidence)
        value = _rounded(float(field.observed)) if column < self._numbers else int(codes[column - self._numbers])
        seen = self.seen[text] = self.seen.pop(text, _Recurrence(column, value, text, time, opened))
        if abs(time - seen.counted) >= _LEAST_GAP:
            seen.incidents, seen.counted = seen.incidents + 1, time
        # Among very many incidents some values repeat by chance, so it must also be behind a tenth of them.
        often = seen.incidents >= max(_RECURRING, (opened - seen.opened_before) / 10)
        was_recurring, seen.recurring = seen.recurring, often and time - seen.first >= span
        dropped = self.seen.pop(next(iter(self.seen))) if len(self.seen) > _MOST_RECURRENCES else None
        if seen.recurring != was_recurring or (dropped and dropped.recurring):
            self._list_recurring()

    def match(self, values: Array, codes: Array, main: int) -> SharedCause | None:
        """`main` is the column that drives the score. A recurring value must not hide an anomaly in another field."""
        value = _rounded(values[main]) if main < self._numbers else int(codes[main - self._numbers])
        for seen in self.recurring:
            if (seen.column, seen.value) == (main, value):
                advice = "keeps recurring; if it is new and normal, mark this normal. The worst: "
                return SharedCause({"pattern": seen.text}, f"{printable(seen.text)} {advice}")
        return None

    def mark(self, evidence: Evidence, *, real: bool) -> None:
        """A value that was marked real keeps its separate incidents."""
        if evidence.fields and (seen := self.seen.get(_main_value(evidence))):
            seen.marked_real = real
            self._list_recurring()

    def _list_recurring(self) -> None:
        self.recurring = [seen for _, seen in sorted(self.seen.items()) if seen.recurring and not seen.marked_real]


def _main_value(evidence: Evidence) -> str:
    field = evidence.fields[0]
    value = f"{_rounded(field.observed):g}" if isinstance(field.observed, float) else field.observed
    return f"{field.field} {value}"


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
