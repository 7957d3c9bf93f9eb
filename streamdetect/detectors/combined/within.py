"""Numbers against those of the same category: 900 is little for a flight and much for a coffee."""

import numpy as np

from streamdetect.detectors.contract import (
    MANY,
    PEEK,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.numbering import STRANGER, Numbering
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters

_MOST_VALUES = 1023


class Within(Detector):
    """A baseline whose entities are the first values of one category. Later ones are judged against everyone."""

    takes = Inputs(categories=(1, MANY))
    saved = ("values", "baseline")

    def __init__(self, layout: Layout, category: int) -> None:
        super().__init__(layout, Parameters())
        self.category = category
        self.values = Numbering(_MOST_VALUES)
        self.baseline = Baseline(Layout(layout.numbers, 0, True, layout.direction), BaselineParameters())
        self.baseline.reserve(_MOST_VALUES + 1, 0)

    def refit(self) -> None:
        self.baseline.refit()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        codes, learning = observations.codes[:, self.category], observations.action != PEEK
        self.values.admit(codes[learning])
        rows = self.values.find(codes)
        action = np.where(rows == STRANGER, np.uint8(PEEK), observations.action)
        assessment = self.baseline.assess(observations._replace(entity=rows, action=action), guard)

        def explain(row: int) -> Explanation:
            explanation, share = assessment.explain(row), np.eye(self.layout.categories)[self.category] / 2
            return explanation._replace(
                weight=np.r_[explanation.weight, share * explanation.weight.max()],
                against_peers=False,
                remark=f"unusual for this {{{self.layout.numbers + self.category}}}",
            )

        return Assessment(assessment.raw_score, assessment.statistic, explain)
