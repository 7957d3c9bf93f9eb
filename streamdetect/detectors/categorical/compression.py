"""Rows of categories that a table of frequent patterns cannot code briefly."""

from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.categorical import patterns
from streamdetect.detectors.categorical.counting import Counting, CountingParameters, explanation, history
from streamdetect.detectors.contract import PEEK, Assessment, Explanation, Guard, Inputs, Layout, Observations

MOST_CATEGORIES = 100
_OPENING = 2048  # the first observations are kept, to choose which categories to code together
_MOST_NAMED = 6


class CompressionParameters(CountingParameters, frozen=True):
    support: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 2


class Compression(Counting):
    """Finds a new value, or a combination of common values that does not occur, among several categories.

    Categories that go together are joined, in pairs and then in pairs of pairs, and the code table counts the value
    patterns of each join. A row is coded by the patterns that take fewest bits, with an escape wherever it has to be
    split. The statistic is those bits. The score follows how rare its patterns are among their kind, so a category
    that is always costly, such as a port, hides nothing in the others. Under `by`, the counts are the entity's own,
    backed by its peers and everyone. It can miss an odd pair of categories that were joined late.

    A pattern gets a code once it was seen `support` times. `values` and `values_per_entity` are as for `rare`.
    """

    parameters = CompressionParameters
    takes = Inputs(numbers=(0, 0), categories=(1, MOST_CATEGORIES))
    saved = (*Counting.saved, "joins", "opening", "chosen_on")

    def __init__(self, layout: Layout, params: CompressionParameters) -> None:
        super().__init__(layout, params, max(2 * layout.categories - 1, 0))
        self.joins = patterns.in_order(layout.categories)
        self.opening = np.zeros((0, layout.categories), np.uint64)
        self.chosen_on = 0

    def fit_score(self, values: Array, codes: Array) -> Array:
        self.joins, self.chosen_on = patterns.choose(codes[:: -(-len(codes) // (8 * _OPENING))]), _OPENING
        return super().fit_score(values, codes)

    def refit(self) -> None:
        super().refit()
        if len(self.opening) < min(max(1, 8 * self.chosen_on), _OPENING):
            return
        before, self.joins = patterns.members(self.joins), patterns.choose(self.opening)
        # A join keeps its counts if it was there before, and otherwise starts young, when nothing surprises it.
        source = np.array([before.index(each) if each in before else -1 for each in patterns.members(self.joins)])
        for table in (self.ages, self.groups, self.entities, self.columns[None]):
            table[:] = table[:, source]
            table[:, source < 0] = 0
        self.chosen_on = len(self.opening)
        if self.chosen_on == _OPENING:
            self.opening = self.opening[:0].copy()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        joins = self.joins
        if self.chosen_on < _OPENING:
            learned = observations.codes[observations.action != PEEK]
            self.opening = np.vstack([self.opening, learned[: _OPENING - len(self.opening)]])
        raw_score, score, notes = self.count(patterns.patterns(observations.codes, joins), observations, guard)
        bits, whole = self._cover(notes, joins)
        return Assessment(raw_score, bits, lambda row: self._explain(notes[row], whole[:, row], joins), score=score)

    def _cover(self, notes: Array, joins: patterns.Joins) -> tuple[Array, Array]:
        """Each row's bits, and for each column whether its pattern is coded whole rather than split."""
        # A value that was never seen counts as half a sighting, and a missing one costs nothing.
        bits = -np.log2(np.maximum(notes["share"], 0.5 / np.maximum(notes["events"], 0.5)).T, dtype=np.float64)
        whole = np.ones(bits.shape, np.bool_)
        for column, (left, right) in enumerate(joins, self.layout.categories):
            split = bits[left] + bits[right] - np.log2(notes["novelty"][:, column], dtype=np.float64)
            whole[column] = (notes["count"][:, column] >= self.params.support) & (bits[column] <= split)
            bits[column] = np.where(whole[column], bits[column], split)
        return np.abs(bits[-1]), whole

    def _explain(self, notes: Array, whole: Array, joins: patterns.Joins) -> Explanation:
        """Blames the smallest pattern that is about as rare as any: a new value makes all that hold it new too."""
        categories, members = self.layout.categories, patterns.members(joins)
        score = np.abs(np.log2(notes["chance"]))
        suspects = np.flatnonzero(score >= 0.75 * score.max()).tolist()
        culprit = min(suspects, key=lambda column: (len(members[column]), -score[column]))
        weight = score[:categories] ** 2
        if culprit >= categories:  # the two sides do not fit, and the smaller is the likelier to be wrong
            for side in joins[culprit - categories]:
                weight[members[side]] += score[culprit] ** 2 / len(members[side])

        def used(column: int) -> list[int]:
            return [column] if whole[column] else [each for side in joins[column - categories] for each in used(side)]

        def name(column: int) -> str:
            return "+".join(f"{{{category}}}" for category in members[column])

        cover = sorted(used(len(members) - 1), key=members.__getitem__)
        listed = ", ".join(map(name, cover[:_MOST_NAMED])) + (", ..." if len(cover) > _MOST_NAMED else "")
        seen = history(notes[culprit], per_entity=self.layout.per_entity)
        return explanation(weight, f"this {name(culprit)} {seen} (patterns used: {listed})")
