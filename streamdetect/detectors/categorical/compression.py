"""Rows of categories that a table of frequent patterns cannot code briefly (minimum description length)."""

from itertools import combinations
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, scrambled
from streamdetect.detectors.categorical.counting import CountingDetector, CountingParameters, history
from streamdetect.detectors.contract import PEEK, Assessment, Explanation, Guard, Inputs, Layout, Observations
from streamdetect.stateful import ANY, stored

Joins = list[list[int]]  # pairs of columns; each pair makes the next column, after the categories themselves

MOST_CATEGORIES = 100
_FIRST_ROWS = 2048  # the first observations are kept, to choose which categories to code together
_MOST_NAMED = 6


def _in_order(categories: int) -> Joins:
    return [[categories + step - 1 if step else 0, step + 1] for step in range(categories - 1)]


def _categories_of(joins: Joins) -> list[list[int]]:
    """The categories in each column."""
    columns = [[category] for category in range(len(joins) + 1)]
    for left, right in joins:
        columns.append(sorted(columns[left] + columns[right]))
    return columns


def pattern_codes(codes: Array, joins: Joins) -> Array:
    """A code for each column, which depends on its categories' values and not on how they were joined."""
    categories = codes.shape[1]
    parts = np.empty((categories + len(joins), len(codes)), np.uint64)
    parts[:categories] = np.where(codes, scrambled(codes + scrambled(np.arange(categories))), 0).T
    for column, (left, right) in enumerate(joins, categories):
        parts[column] = _joined(parts[left], parts[right])
    return parts.T


def choose_joins(codes: Array) -> Joins:
    """Greedily, as CompreX does (Akoglu, Tong, Vreeken and Faloutsos, 2012), but on until one column has them all."""
    categories = codes.shape[1]
    columns = list(scrambled(codes + scrambled(np.arange(categories))).T)  # here a gap is a value like any other
    row_bits = [_code_lengths(column)[0] for column in columns]
    open_columns, joins = list(range(categories)), Joins()
    savings: dict[tuple[int, int], float] = {}

    def cost(left: int, right: int) -> Array:
        """A pattern is spelled out once, from its parts, and has a code of its own from then on."""
        lengths, first = _code_lengths(columns[left] + columns[right])
        lengths[first] += row_bits[left][first] + row_bits[right][first]
        return lengths

    while len(open_columns) > 1:
        pairs = list(combinations(open_columns, 2))
        for left, right in set(pairs) - savings.keys():
            savings[left, right] = (row_bits[left] + row_bits[right] - cost(left, right)).sum()
        left, right = max(pairs, key=savings.__getitem__)
        row_bits.append(cost(left, right) if savings[left, right] > 0 else row_bits[left] + row_bits[right])
        columns.append(columns[left] + columns[right])
        open_columns = [*(each for each in open_columns if each not in (left, right)), len(columns) - 1]
        joins.append([left, right])
    return joins


def _joined(left: Array, right: Array) -> Array:
    return np.where((left != 0) & (right != 0), left + right, 0)


def _code_lengths(column: Array) -> tuple[Array, Array]:
    """Each row's bits under the best code for the column, and the rows in which a value first appears."""
    _, first, value, counts = np.unique(column, return_index=True, return_inverse=True, return_counts=True)
    return np.log2(len(column) / counts)[value], first


class CompressionParameters(CountingParameters, frozen=True):
    support: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 2


class Compression(CountingDetector):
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

    joins: Joins = stored("joins")
    first_rows: Array = stored("first_rows", rows=ANY)
    chosen_on: int = stored("chosen_on")  # how many rows the joins were chosen on

    def __init__(self, layout: Layout, params: CompressionParameters) -> None:
        super().__init__(layout, params, max(2 * layout.categories - 1, 0))
        self.joins = _in_order(layout.categories)
        self.first_rows = np.zeros((0, layout.categories), np.uint64)
        self.chosen_on = 0

    def fit_score(self, values: Array, codes: Array) -> Array:
        self.joins, self.chosen_on = choose_joins(codes[:: -(-len(codes) // (8 * _FIRST_ROWS))]), _FIRST_ROWS
        return super().fit_score(values, codes)

    def refit(self) -> None:
        super().refit()
        if len(self.first_rows) < min(max(1, 8 * self.chosen_on), _FIRST_ROWS):
            return
        before, self.joins = _categories_of(self.joins), choose_joins(self.first_rows)
        # A join that existed before keeps its counts. A new one starts empty, and so finds nothing rare at first.
        source = np.array([before.index(each) if each in before else -1 for each in _categories_of(self.joins)])
        for table in (self.ages, self.groups, self.entities, self.columns[None]):
            table[:] = table[:, source]
            table[:, source < 0] = 0
        self.chosen_on = len(self.first_rows)
        if self.chosen_on == _FIRST_ROWS:
            self.first_rows = self.first_rows[:0].copy()

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        joins = self.joins
        if self.chosen_on < _FIRST_ROWS:
            learned = observations.codes[observations.action != PEEK]
            self.first_rows = np.vstack([self.first_rows, learned[: _FIRST_ROWS - len(self.first_rows)]])
        raw_score, score, notes = self.count(pattern_codes(observations.codes, joins), observations, guard)
        bits, whole = self._cover(notes, joins)
        return Assessment(raw_score, bits, lambda row: self._explain(notes[row], whole[:, row], joins), score=score)

    def _cover(self, notes: Array, joins: Joins) -> tuple[Array, Array]:
        """Each row's bits, and for each column whether its pattern is coded whole rather than split."""
        # A value that was never seen counts as half a sighting, and a missing one costs nothing.
        bits = -np.log2(np.maximum(notes["share"], 0.5 / np.maximum(notes["events"], 0.5)).T, dtype=np.float64)
        whole = np.ones(bits.shape, np.bool_)
        for column, (left, right) in enumerate(joins, self.layout.categories):
            split = bits[left] + bits[right] - np.log2(notes["novelty"][:, column], dtype=np.float64)
            whole[column] = (notes["count"][:, column] >= self.params.support) & (bits[column] <= split)
            bits[column] = np.where(whole[column], bits[column], split)
        return np.abs(bits[-1]), whole

    def _explain(self, notes: Array, whole: Array, joins: Joins) -> Explanation:
        """Blames the smallest pattern that is about as rare as any: a new value makes all that hold it new too."""
        categories, members = self.layout.categories, _categories_of(joins)
        score = np.abs(np.log2(notes["p_value"]))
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
        return Explanation.without_ranges(0, weight, remark=f"this {name(culprit)} {seen} (patterns used: {listed})")
