"""A value that is new or rare."""

import numpy as np

from streamdetect.detectors.categorical.counting import CountingDetector, CountingParameters, history
from streamdetect.detectors.contract import MANY, Assessment, Explanation, Guard, Inputs, Layout, Observations


class Rare(CountingDetector):
    """Finds a value that is new or rare for its entity, given how often it meets new values.

    A new value scores high in a field whose values have settled, and low in one that keeps meeting
    them, such as ports. An entity is backed by its peers and by everyone. It takes each category alone, so it misses
    odd combinations. The statistic is -log2 of the chance of a value as rare as the rarest.

    `values` is how many values are remembered, and `values_per_entity` how many more, on average, for each entity
    and category. When there is no room, those seen least are forgotten first.
    """

    takes = Inputs(numbers=(0, 0), categories=(1, MANY))

    def __init__(self, layout: Layout, params: CountingParameters) -> None:
        super().__init__(layout, params, layout.categories)

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        raw_score, score, notes = self.count(observations.codes, observations, guard)

        def explain(row: int) -> Explanation:
            bits = np.abs(np.log2(notes["p_value"][row]))
            rarest = int(bits.argmax())
            seen = history(notes[row, rarest], per_entity=self.layout.per_entity)
            return Explanation.without_ranges(
                0, bits**2, remark=seen if len(bits) == 1 else f"this {{{rarest}}} {seen}"
            )

        return Assessment(raw_score, np.abs(np.log2(notes["p_value"].min(axis=1))), explain, score=score)
