"""The number that each event gives each of a watch's fields: a value, a gap or a counter's rate."""

import math

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.config import Measure
from streamdetect.events import Batch
from streamdetect.stateful import Stateful, stored

_PREVIOUS = record(time="f8", value="f8", known="?")


class Readings(Stateful):
    previous: Array = stored("previous", rows="entities")  # each entity's latest input, for gaps and rates

    def __init__(self, measures: list[Measure]) -> None:
        self.measures = measures
        self.differenced = [column for column, measure in enumerate(measures) if measure.reading != "value"]
        self.previous = np.zeros((0, len(self.differenced)), _PREVIOUS)

    @property
    def bytes_per_entity(self) -> int:
        return _PREVIOUS.itemsize * len(self.differenced)

    def reserve(self, entities: int) -> None:
        self.previous = grown(self.previous, entities)

    def forget(self, entities: Array) -> None:
        self.previous[entities] = 0

    def inputs(self, batch: Batch) -> Array:
        """What each measure needs of each event, NaN where the event lacks it."""
        values = np.ones((len(batch), len(self.measures)))
        for column, measure in enumerate(self.measures):
            if measure.field and measure.aggregate == "distinct" and measure.reading == "value":
                codes = batch.column(measure.field).codes
                values[:, column] = np.where(codes != 0, codes >> np.uint64(11), np.nan)
            elif measure.field:
                values[:, column] = batch.column(measure.field).numbers
        return values

    def take_differences(self, values: Array, entity: Array, time: Array, watermark: Array) -> None:
        """Turn inputs into gaps and rates, in place."""
        for slot, column in enumerate(self.differenced):
            _differences(
                values, column, self.measures[column].reading == "gap", entity, time, watermark, self.previous, slot
            )


@kernel
def _differences(
    values: Array, column: int, gap: bool, entity: Array, time: Array, watermark: Array, table: Array, slot: int
) -> None:
    for step in range(len(values)):
        value = values[step, column]
        if entity[step] < 0 or math.isnan(value):
            continue
        previous = table[entity[step], slot]
        elapsed = time[step] - previous.time
        values[step, column] = math.nan
        if previous.known and gap and elapsed >= 0:
            values[step, column] = elapsed
        elif previous.known and elapsed > 0 and value >= previous.value:  # a counter that fell was reset
            values[step, column] = (value - previous.value) / elapsed
        # An out-of-order event does not replace the latest one, unless that one is dated ahead of the watermark.
        if not previous.known or elapsed >= 0 or previous.time > watermark[step]:
            previous.time, previous.value, previous.known = time[step], value, True
