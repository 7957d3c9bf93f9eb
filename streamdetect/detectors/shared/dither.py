"""Dithering: a discrete field is spread over its step before a model sees it, as a randomised p-value is.

A model of the bare values takes each for a tight cluster, and the next count up for an anomaly far from them all.
"""

import math

import numpy as np

from streamdetect.arrays import Array, record, scrambled
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.points import OneHot, Scaling, compressed

# `step` is 0 for a continuous field, and `width` is the share of it to dither by.
# `below` and `above` are the exponential rates at which values grow rarer, for each step from the median.
LATTICE = record(step="f8", width="f8", median="f8", below="f8", above="f8")

_RECURRING = 3  # times in the sample; a pair of equal values is too often chance, or one anomaly sent twice
_OFF_LATTICE = 0.02  # the share of a discrete field's values that may lie off its steps
_MOST_STEPS = 3.0  # from the median, on average; finer steps leave no gap that a model could see
_UNRELATED = 0.5  # an R² up to which a field is dithered in full


def lattices(sample: Array, codes: Array, context: int) -> Array:
    """A LATTICE for each field. The last `context` are not dithered, since that would blur what they predict."""
    ordered, found = np.array(sample.T, order="C"), np.zeros(sample.shape[1], LATTICE)
    ordered.sort()  # NaN sorts last
    _find_lattices(ordered, found)
    if found["step"].any():
        scaling = Scaling(sample, "both")
        found["step"] *= _MOST_STEPS * found["step"] >= scaling.scale  # a cent is no step for a fixed price
        found["width"] = _widths(scaling.apply(sample), codes) * (np.arange(len(found)) < len(found) - context)
    return found


@kernel
def _find_lattices(ordered: Array, found: Array) -> None:
    for field in range(len(ordered)):
        values, lattice = ordered[field], found[field]
        step, previous, known = math.inf, -math.inf, 0
        while known < len(values) and not math.isnan(values[known]):
            if known + 1 >= _RECURRING and previous < values[known] == values[known + 1 - _RECURRING]:
                step, previous = min(step, values[known] - previous), values[known]
            known += 1
        if step == math.inf:
            continue
        median, off_lattice, below, above = values[known // 2], 0, 0.0, 0.0
        for value in values[:known]:
            off_lattice += abs(value / step - np.rint(value / step)) > 1e-6
            apart = min(abs(value - median) / step, _MOST_STEPS**2) / known  # winsorised against outliers
            below, above = below + apart * (value < median), above + apart * (value > median)
        if off_lattice <= _OFF_LATTICE * known and below + above <= _MOST_STEPS:
            lattice.step, lattice.median = step, median
            lattice.below = math.log1p(1 / below) if below else 0.0  # as in a geometric distribution of that mean
            lattice.above = math.log1p(1 / above) if above else 0.0


def _widths(scaled: Array, codes: Array) -> Array:
    """The share of a step over which to spread each field, which falls to 0 as the other fields explain it.

    Dithering a flag that switches an amount would hide an event in which the two disagree.
    """
    points = OneHot(codes).append(compressed(scaled), codes)
    points -= points.mean(axis=0)
    points /= np.maximum(np.linalg.norm(points, axis=0), 1e-9)
    rows, columns = points.shape
    unexplained = 1 / np.linalg.inv(points.T @ points + 1e-6 * np.eye(columns)).diagonal()[: scaled.shape[1]]
    adjusted = unexplained * rows / max(rows - columns, 1e-9)  # many columns explain much of a few rows by chance
    return np.asarray(np.minimum(adjusted / (1 - _UNRELATED), 1.0))


def dithered(values: Array, lattices: Array, rows: Array, first_draw: int) -> Array:
    """Only these rows take a draw. Number the draws by the stream, so that batching changes nothing."""
    if len(fields := np.flatnonzero(lattices["step"] * lattices["width"])):
        values, draws = values.copy(), (first_draw + np.arange(len(rows)))[:, None] * len(lattices) + fields
        _dither(values, lattices, rows, fields, scrambled(draws) / 2.0**64)
    return values


@kernel
def _dither(values: Array, lattices: Array, rows: Array, fields: Array, uniform: Array) -> None:
    """The noise is a truncated exponential, so that the density falls smoothly and not in stairs."""
    for place, row in enumerate(rows):
        for column, field in enumerate(fields):
            value, lattice, u = values[row, field], lattices[field], uniform[place, column]
            rate = lattice.above * (value >= lattice.median) - lattice.below * (value <= lattice.median)
            place_in_step = -math.log1p(u * math.expm1(-rate)) / rate if rate else u
            values[row, field] += lattice.step * lattice.width * (place_in_step - 0.5)


def undithered(values: Array, lattices: Array) -> Array:
    """Rounded to its fields' steps."""
    steps = lattices["step"]
    return np.where(steps, np.rint(values / np.where(steps, steps, 1.0)) * steps + 0.0, values)
