"""Cells of a few fields that hold far fewer points than they should (Aggarwal and Yu, 2001)."""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import Explanation, Layout
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters

_LEAST_EXPECTED = 17  # points in a cell, so that an empty one has a sparsity under -4
_MOST_RANGES = 10
_MOST_CELLS = 10_000
_USUAL_REACH = 3.0  # in scales


def sparsity(count: Array, share: Array, total: int) -> Array:
    """The sparsity coefficient: the z-score of a cell's count, were it binomial with this `share` of the total."""
    return (count - total * share) / np.sqrt(np.maximum(total * share * (1 - share), 1e-12))


class Grid:
    """Each field of a sample, cut into ranges of equal depth. A subspace is a row of field numbers."""

    def __init__(self, sample: Array, ranges: int) -> None:
        self.ranges, self.total = ranges, len(sample)
        ordered = np.sort(sample, axis=0)
        tops = ordered[np.maximum(np.arange(1, ranges) * len(sample) // ranges - 1, 0)]
        # An edge lies midway to the next value, so that a repeated value is not at the very brink of its range.
        following = [
            np.r_[field, np.inf][field.searchsorted(top, "right")] for field, top in zip(ordered.T, tops.T, strict=True)
        ]
        self._edges = (tops.T + np.array(following)) / 2
        self._placed = self.place(sample)
        # Repeated values make ranges uneven, so each one's share is counted rather than taken to be 1 / ranges.
        self._shares = np.array([np.bincount(field, minlength=ranges) for field in self._placed]) / len(sample)

    def place(self, points: Array) -> Array:
        """The range that each value falls in, as [fields, points]."""
        values = np.ascontiguousarray(points.T)
        placed = np.zeros(values.shape, np.uint8)
        for edge in self._edges.T:
            placed += values > edge[:, None]
        return placed

    def cells(self, subspaces: Array) -> tuple[Array, Array]:
        """For each cell of each subspace, its count, and the share it would hold if the fields were independent."""
        shares = np.ones((len(subspaces), 1))
        for fields in subspaces.T:
            shares = (shares[:, :, None] * self._shares[fields, None, :]).reshape(len(subspaces), -1)
        counts = np.zeros(shares.shape)
        _count(self._placed, subspaces, self.ranges, np.empty(self.total, np.uint32), counts)
        return counts, shares

    def search(self, dimensions: int, width: int) -> Array:
        """A beam search: add a field to each subspace in every way, and keep the `width` with the sparsest cells."""
        fields = np.arange(len(self._placed))
        subspaces = fields[:, None]
        for size in range(2, dimensions + 1):
            longer = np.c_[np.repeat(subspaces, len(fields), axis=0), np.tile(fields, len(subspaces))]
            if size == 2:
                longer = longer[longer[:, 0] < longer[:, 1]]
            else:
                longer = np.unique(np.sort(longer[(longer[:, :-1] != longer[:, -1:]).all(axis=1)]), axis=0)
            parts = np.array_split(longer, min(math.ceil(len(longer) * self.ranges**size / 65_536), len(longer)))
            deficit = [(np.minimum(sparsity(*self.cells(part), self.total), 0) ** 2).sum(axis=1) for part in parts]
            subspaces = longer[np.argsort(-np.concatenate(deficit), kind="stable")[:width]]
        return np.ascontiguousarray(subspaces)

    def greatest(self, points: Array, subspaces: Array, table: Array) -> Array:
        """For each point, the greatest entry among its cells in a table of [subspaces, cells], or else 0."""
        greatest = np.zeros(len(points))
        _raise_to_cells(self.place(points), subspaces, self.ranges, np.empty(len(points), np.uint32), table, greatest)
        return greatest


@kernel
def _number(placed: Array, fields: Array, ranges: int, cells: Array) -> None:
    for row in range(len(cells)):
        cells[row] = 0
    for place in range(len(fields)):
        field = placed[fields[place]]
        for row in range(len(cells)):
            cells[row] = cells[row] * ranges + field[row]


@kernel
def _count(placed: Array, subspaces: Array, ranges: int, cells: Array, counts: Array) -> None:
    for subspace in range(len(subspaces)):
        _number(placed, subspaces[subspace], ranges, cells)
        for row in range(len(cells)):
            counts[subspace, cells[row]] += 1


@kernel
def _raise_to_cells(placed: Array, subspaces: Array, ranges: int, cells: Array, table: Array, greatest: Array) -> None:
    for subspace in range(len(subspaces)):
        _number(placed, subspaces[subspace], ranges, cells)
        for row in range(len(cells)):
            greatest[row] = max(greatest[row], table[subspace, cells[row]])


class SubspaceParameters(SampleParameters, frozen=True):
    ranges: Annotated[int, msgspec.Meta(ge=2, le=100)] | None = None
    dimensions: Annotated[int, msgspec.Meta(ge=1, le=6)] | None = None
    subspaces: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 64


class SparseCells(Model):
    def __init__(self, sample: Array, ranges: int, dimensions: int, width: int) -> None:
        self.grid = Grid(sample, ranges)
        self.subspaces = self.grid.search(dimensions, width)
        counts, shares = self.grid.cells(self.subspaces)
        # A point counts in its own cell, as those of the sample already do.
        self.sample_deficit, self.deficit = (-sparsity(counts + own, shares, len(sample)) for own in (0, 1))
        # All empty cells are equally sparse, so each also counts by how far it lies from a well-filled one.
        filled = (counts >= np.maximum(shares * len(sample) / 2, 1)).reshape(-1, *[ranges] * dimensions)
        self.steps = np.where(shares > 0, _steps_to(filled).reshape(counts.shape), 0.0)
        self.departure = self.deficit + self.steps

    def score(self, points: Array) -> tuple[Array, Array]:
        return self._scored(points, self.departure, self.deficit)

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._scored(sample, self.sample_deficit + self.steps, self.sample_deficit)

    def explain(self, point: Array, explanation: Explanation) -> Explanation:
        placed = self.grid.place(point[None])[:, 0]
        cells = np.ravel_multi_index(tuple(placed[self.subspaces].T), [self.grid.ranges] * self.subspaces.shape[1])
        departures = self.departure[np.arange(len(cells)), cells]
        fields = self.subspaces[departures.argmax()]
        if len(fields) < 2 or departures.max() <= _beyond(point[None])[0]:
            return explanation._replace(weight=point**2)
        names = [f"{{{field}}}" for field in fields]
        weight = np.isin(np.arange(len(point)), fields) * (1 + np.maximum(np.abs(point) - _USUAL_REACH, 0.0))
        return explanation._replace(
            weight=weight, remark=f"a rare combination of {', '.join(names[:-1])} and {names[-1]}"
        )

    def _scored(self, points: Array, departure: Array, deficit: Array) -> tuple[Array, Array]:
        distance = self.grid.greatest(points, self.subspaces, departure) + _beyond(points)
        return distance, 0.0 - self.grid.greatest(points, self.subspaces, deficit)


def _beyond(points: Array) -> Array:
    """The outermost ranges have no end, so there plain distance takes over."""
    return np.asarray(1.5 * np.abs(points).max(axis=1))


def _steps_to(filled: Array) -> Array:
    """For each cell of each grid, the steps along its axes to the nearest cell that is filled."""
    steps = np.where(filled, 0.0, sum(filled.shape[1:]))
    for axis in range(1, steps.ndim):
        for line in (steps.swapaxes(0, axis), steps.swapaxes(0, axis)[::-1]):
            for place in range(1, len(line)):
                np.minimum(line[place], line[place - 1] + 1, out=line[place])
    return steps


class Subspace(SampleDetector):
    """Finds a rare combination of a few fields that many irrelevant ones would drown, and names those fields.

    It sees only coarse ranges, so it misses a small break in a tight relation. The statistic is the sparsity of the
    point's sparsest cell: by how many deviations its count falls short of what independent fields would put there.
    It is negative, or else 0; under -3 is significant.

    Each field is cut into `ranges` of equal depth, and a cell spans `dimensions` fields. By default both follow from
    the sample's size, so that a cell should hold at least 17 points. The search keeps the best `subspaces`.
    """

    parameters = SubspaceParameters

    def __init__(self, layout: Layout, params: SubspaceParameters) -> None:
        super().__init__(layout, params)
        if (params.ranges or 2) ** (params.dimensions or 2) > _MOST_CELLS:
            raise ValueError(f"`params.ranges` to the power `params.dimensions` must not exceed {_MOST_CELLS:,} cells")

    def fit(self, sample: Array) -> SparseCells:
        cells, asked = min(len(sample) / _LEAST_EXPECTED, _MOST_CELLS), self.params.dimensions
        ranges = self.params.ranges or min(max(int(cells ** (1 / (asked or 2))), 2), _MOST_RANGES)
        dimensions = asked or max(int(math.log(cells, ranges) + 1e-9), 2)
        return SparseCells(sample, ranges, min(dimensions, sample.shape[1]), self.params.subspaces)
