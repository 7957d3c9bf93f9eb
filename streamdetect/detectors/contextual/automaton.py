"""A fixed list of the steps that a sequence may take."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamdetect.arrays import Array, scrambled
from streamdetect.detectors.categorical.counting import explanation
from streamdetect.detectors.contract import Assessment, Layout

START = np.uint64(1)  # the state before an entity's first
_FORBIDDEN = 30.0  # a surprise past any budget's threshold


class Automaton:
    def __init__(self, allowed: Mapping[str, Sequence[str]], layout: Layout) -> None:
        if layout.code_of is None:
            raise ValueError("`allowed` works only in a Monitor's watch")
        steps = [(layout.code_of(state), layout.code_of(then)) for state in allowed for then in allowed[state]]
        if not steps:
            raise ValueError("`allowed` lists no step. Give each state its next ones, such as {created: [paid]}")
        before, after = np.array(steps, np.uint64).T
        self.steps = scrambled(before) ^ after
        self.states = np.union1d(after, np.array([layout.code_of(state) for state in allowed], np.uint64))

    def assess(self, before: Array, after: Array) -> Assessment:
        """Oddness stays 0, so that no forbidden step is ever adopted. The step out of an unlisted state is free."""
        fine = np.where(
            np.isin(before, self.states), np.isin(scrambled(before) ^ after, self.steps), np.isin(after, self.states)
        )
        score = np.where(fine, 0.0, _FORBIDDEN)
        said = [explanation(np.ones(1), f"a step that is {word}") for word in ("not allowed", "allowed")]
        return Assessment(np.zeros(len(after)), score * np.log2(10), lambda row: said[int(fine[row])], None, score)
