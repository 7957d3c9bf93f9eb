"""The number that each event gives each of a watch's inputs: a value, a gap, a counter's rate or an expression's."""

import math
from copy import copy

import numpy as np

from streamdetect.arrays import Array, filled, grown, record
from streamdetect.compiled import kernel
from streamdetect.config import Measure, WatchConfig
from streamdetect.config.measures import FirstSeen, Formula, with_terms
from streamdetect.events import Batch, Column, combine_codes
from streamdetect.monitor.clock import Timeline
from streamdetect.monitor.features.entities import row_copy
from streamdetect.monitor.features.first_seen import SeenValues
from streamdetect.stateful import Stateful, stored

_PREVIOUS = record(time="f8", value="f8", known="?")


class Readings(Stateful):
    """Some measures depend on their entity's past, and so are completed only once events have their entity rows."""

    previous: Array = stored("previous", rows="entities")  # each entity's latest input, for gaps and rates
    seen: list[SeenValues] = stored("seen")  # for each first_seen()

    def __init__(self, config: WatchConfig) -> None:
        self._inputs = inputs = config.inputs
        within = [term for each in inputs for term in each.terms] + list(config.rule_terms)
        # The parts of expressions that depend on the past, and the numbers of the inputs that are or hold such a part.
        self._terms = list(dict.fromkeys(each for each in with_terms(within) if _recalls(each) and not each.aggregate))
        self._later = [column for column, each in enumerate(inputs) if any(map(_recalls, with_terms([each])))]
        recalling = [*filter(_recalls, inputs), *self._terms]
        self.previous = np.zeros((0, sum(each.reading != "value" for each in recalling)), _PREVIOUS)
        self.seen = [SeenValues(config.history, config.max_entities) for each in recalling if each.reading == "value"]
        self.look_back = bool(recalling)
        self.bytes_per_entity = _PREVIOUS.itemsize * self.previous.shape[1] + SeenValues.bytes_per_entity * len(
            self.seen
        )

    def reserve(self, entities: int) -> None:
        self.previous = grown(self.previous, entities)
        for each in self.seen:
            each.reserve(entities)

    def forget(self, entities: Array) -> None:
        self.previous[entities] = 0
        for each in self.seen:
            each.forget(entities)

    def copy_for(self, entity: int | None) -> "Readings":
        own = copy(self)
        own.previous, own.seen = row_copy(self.previous, entity), [each.copy_for(entity) for each in self.seen]
        return own

    def inputs(self, batch: Batch) -> Array:
        """What each input needs of each event, NaN where the event lacks it."""
        values = filled((len(batch), len(self._inputs)), 1.0)
        for column, measure in enumerate(self._inputs):
            if measure.field and not (column in self._later and measure.computed):
                values[:, column] = _numbers(measure, batch)
        return values

    def complete(self, values: Array, batch: Batch, entity: Array, keys: Array, timeline: Timeline) -> Batch:
        """Fill in the inputs that depend on the past. Returns the batch with a column for each term that does."""
        slots, memories = iter(range(self.previous.shape[1])), iter(self.seen)

        def recall(measure: Measure) -> Array:
            if isinstance(measure.computed, FirstSeen):
                codes = combine_codes([column_of(term, batch).codes for term in measure.terms])
                return next(memories).add(codes, entity, keys, np.fmax(timeline.time, timeline.watermark))
            numbers = batch.column(measure.field).numbers.copy() if measure.field else np.ones(len(batch))
            is_gap = measure.reading == "gap"
            _differences(numbers, is_gap, entity, timeline.time, timeline.watermark, self.previous, next(slots))
            return numbers

        for column in self._later:
            if _recalls(self._inputs[column]):
                values[:, column] = recall(self._inputs[column])
        batch = batch.adding({term.text: Column(recall(term)) for term in self._terms})
        for column in self._later:
            if not _recalls(self._inputs[column]):
                values[:, column] = _numbers(self._inputs[column], batch)
        return batch


def _recalls(measure: Measure) -> bool:
    """Whether it is a gap, a rate or a first_seen()."""
    return measure.reading != "value" or isinstance(measure.computed, FirstSeen)


def column_of(measure: Measure, batch: Batch) -> Column:
    if isinstance(measure.computed, Formula):
        return measure.computed.expression.evaluate(batch)
    return batch.column(str(measure.field))


def _numbers(measure: Measure, batch: Batch) -> Array:
    column = column_of(measure, batch)
    if measure.aggregate == "distinct":  # 53 bits of the code, which a float holds exactly
        return np.where(column.codes != 0, column.codes >> np.uint64(11), np.nan)
    return column.numbers


@kernel
def _differences(
    values: Array, gap: bool, entity: Array, time: Array, watermark: Array, table: Array, slot: int
) -> None:
    """Turn values into gaps or rates, in place."""
    for step in range(len(values)):
        value = values[step]
        if entity[step] < 0 or math.isnan(value):
            continue
        previous = table[entity[step], slot]
        elapsed = time[step] - previous.time
        values[step] = math.nan
        if previous.known and gap and elapsed >= 0:
            values[step] = elapsed
        elif previous.known and elapsed > 0 and value >= previous.value:  # a counter that fell was reset
            values[step] = (value - previous.value) / elapsed
        # An out-of-order event does not replace the latest one, unless that one is dated ahead of the watermark.
        if not previous.known or elapsed >= 0 or previous.time > watermark[step]:
            previous.time, previous.value, previous.known = time[step], value, True
