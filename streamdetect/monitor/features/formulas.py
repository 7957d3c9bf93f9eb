"""From a window's aggregates to the watch's fields, and to the columns that its rule reads."""

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import WatchConfig
from streamdetect.config.measures import Formula
from streamdetect.events import Batch, Column
from streamdetect.monitor.features.aggregates import ADDITIVE, KINDS, growing
from streamdetect.monitor.features.names import EntityNames
from streamdetect.monitor.features.windows import SO_FAR
from streamdetect.stateful import Stateful, stored


class WindowFormulas(Stateful):
    signed: list[int] = stored("signed")  # the rule's sums that have had a negative value, and so may fall

    def __init__(self, config: WatchConfig) -> None:
        self._config, self._inputs, self._fields = config, config.inputs, config.fields
        self.are_needed = config.rule is not None or self._inputs != self._fields  # else the aggregates are the fields
        rising = [self._fields[column] for column in growing([each.aggregate for each in self._fields])]
        # A rule decides for itself which of its conditions an open window can settle.
        self.early = [column for column, each in enumerate(self._inputs) if config.rule or each in rising]
        self.provisional = not config.rule and len(rising) < len(self._fields)
        formulas = [each for each in config.formulas if any(term.aggregate for term in each.terms)]
        self._names = {name for each in formulas for name in each.fields}
        self._reads_names_or_tables = any(each.fields or each.expression.lookups for each in formulas)
        self._sums = [column for column, each in enumerate(self._inputs) if config.rule and each.aggregate == "sum"]
        self.signed = []

    def judge_empty_windows(self) -> bool:
        """Whether a window without events could give a field a value, or make the rule true."""
        is_zero = [KINDS.index(str(each.aggregate)) in ADDITIVE for each in self._inputs]
        if self._reads_names_or_tables:  # so the answer differs by entity
            return any(is_zero)
        terms = Batch(self._columns(np.where([is_zero], 0.0, np.nan)), None, np.zeros(1, np.uint8))
        if rule := self._config.rule:
            return bool(rule.formula.expression.holds(terms)[0])
        return not np.isnan(self.fields(terms, np.ones(1))).all()

    def find_negatives(self, values: Array, entity: Array) -> dict[int, int]:
        """For each of the rule's sums that may fall, the step from which that is known."""
        found = dict.fromkeys(self.signed, 0)
        for column in self._sums:
            if column not in found and len(steps := np.flatnonzero((values[:, column] < 0) & (entity >= 0))):
                found[column] = int(steps[0])
        self.signed = sorted(found)
        return found

    def terms(self, values: Array, events: Batch, names: EntityNames, entity: Array) -> Batch:
        """A row for each window, with its aggregates and those of its entity's fields that are read."""
        columns = self._columns(values) | names.columns(self._names, entity)
        return Batch(columns, None, np.zeros(len(values), np.uint8), tables=events.tables)

    def fields(self, terms: Batch, kind: Array) -> Array:
        """A learned formula has no value in a SO_FAR row, since it may fall again before the window closes."""
        values = np.empty((len(terms), len(self._fields)))
        for column, measure in enumerate(self._fields):
            if measure.aggregate or not isinstance(measure.computed, Formula):
                values[:, column] = terms.column(measure.text if measure.aggregate else str(measure.field)).numbers
            else:
                values[:, column] = measure.computed.expression.evaluate(terms).numbers
                if not self._config.rule:
                    values[kind == SO_FAR, column] = np.nan
        return values

    def _columns(self, values: Array) -> dict[str, Column]:
        return {each.text: Column(values[:, column]) for column, each in enumerate(self._inputs)}
