"""A baseline whose departures are spread evenly over one step of the data."""

import math

import numpy as np

from streamdetect.arrays import Array, scrambled
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import PEEK, Guard, Layout, Observations
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.detectors.statistical.predictive import COUNT
from streamdetect.detectors.statistical.transforms import derivative, inverse
from streamdetect.stateful import stored

# Sizes of a step, in spreads.
GAPPED = 0.25  # it leaves gaps between the departures
NEARLY_FIXED = 2.4  # the entity seldom takes one


class Blurred(Baseline):
    """Standardised by each entity's own figures, small counts no longer fall on steps, but in narrow heaps.

    A model takes those for tight clusters, and calibration takes the next count up for an anomaly past a valley.
    Blurring hides a small break in a relation, so it spares context, and steps smaller than `least_step` spreads.
    """

    steps: Array = stored("steps")
    drawn: int = stored("drawn")

    def __init__(self, layout: Layout, least_step: float) -> None:
        super().__init__(Layout(layout.numbers, aggregates=layout.aggregates), BaselineParameters())
        self.steps = np.zeros(layout.numbers - layout.context)  # as of the latest refit, so no later value has a say
        self.least_step, self.drawn = least_step, 0

    def refit(self) -> None:
        super().refit()
        self.steps = self.fields["step"][: len(self.steps)].copy()

    def _run(self, observations: Observations, guard: Guard) -> tuple[Array, Array, Array, Array]:
        raw_score, statistic, notes, learned = super()._run(observations, guard)
        rows = np.flatnonzero(observations.action != PEEK)
        draws = self.drawn + np.arange(len(rows) * len(self.steps)).reshape(-1, len(self.steps))
        self.drawn += draws.size
        shifts = scrambled(draws) / 2.0**64 - 0.5
        _blur(observations.values, rows, shifts, self.steps, self.least_step, self.fields, notes)
        return raw_score, statistic, notes, learned


@kernel
def _blur(values: Array, rows: Array, shifts: Array, steps: Array, least: float, fields: Array, notes: Array) -> None:
    for place, row in enumerate(rows):
        for column, step in enumerate(steps):
            note, field = notes[row, column], fields[column]
            if (
                note.law < COUNT
                and least <= step * derivative(inverse(note.centre, field), field) / note.scale < math.inf
            ):
                note.z += shifts[place, column] * step * derivative(values[row, column], field) / note.scale
