"""The scale on which a field varies evenly: linear for metrics, square root for counts, logarithmic for amounts."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

LINEAR, ROOT, LOG = range(3)
_CLEARLY_LIKELIER = 3.0  # log-likelihood


@kernel
def transform(value: float, field: Any) -> float:
    """`field.unit` is the size below which the scale is linear, so that zero and negative values have a place."""
    if field.kind == LINEAR:
        return value
    size = abs(value) / field.unit + 1.0
    return math.copysign(math.log(size) if field.kind == LOG else math.sqrt(size) - 1.0, value)


@kernel
def inverse(transformed: float, field: Any) -> float:
    if field.kind == LINEAR:
        return transformed
    size = math.exp(min(abs(transformed), 600.0)) if field.kind == LOG else (abs(transformed) + 1.0) ** 2
    return math.copysign((size - 1.0) * field.unit, transformed)


@kernel
def derivative(value: float, field: Any) -> float:
    """How far the transformed value moves for each unit of the value."""
    if field.kind == LINEAR:
        return 1.0
    size = abs(value) + field.unit
    return 1.0 / size if field.kind == LOG else 0.5 / math.sqrt(size * field.unit)


@kernel
def decimal_step(value: float, step: float) -> float:
    """The largest power of ten, up to `step`, of which the value is a multiple."""
    while step > 1e-100 and abs(value - step * np.rint(value / step)) > 1e-13 * abs(value):
        step /= 10
    return step


def choose(sample: Array, preferred: int) -> tuple[int, float]:
    """The kind and unit under which the sample is likeliest to be normal. It is trimmed by 1% at each end."""
    values = np.sort(sample[~np.isnan(sample)])
    trimmed, lowest = len(values) // 100, values[:1]
    values = values[trimmed : len(values) - trimmed]
    sizes = np.sort(np.abs(values[values != 0]))
    if not len(sizes):
        return preferred, 1.0
    whole = (values == values.round()).all()
    # The lower the unit, the more alike small and large entities vary. But values near zero must not become outliers.
    unit = float(sizes[len(sizes) // 20] if values[0] <= 0 else np.clip(sizes[0] - lowest[0], sizes[0] / 8, sizes[0]))
    if whole:
        unit = max(unit, 1.0)
    if whole and values[0] < values[-1]:
        # Tied counts would favour whichever scale stretches them most, so they are dithered by up to one unit.
        values = np.sort(values + np.arange(len(values)) * 0.618034 % 1)
    size = np.abs(values) / unit + 1
    views = {
        LINEAR: (values, np.zeros(1)),
        ROOT: (np.copysign(np.sqrt(size) - 1, values), -np.log(2 * unit * np.sqrt(size))),
        LOG: (np.copysign(np.log(size), values), -np.log(unit * size)),
    }
    if any(transformed[0] == transformed[-1] for transformed, _ in views.values()):
        return preferred, unit
    likelihood = {
        kind: len(values) * (log_derivative.mean() - math.log(transformed.std() + 1e-300))
        for kind, (transformed, log_derivative) in views.items()
    }
    likelihood[preferred] += _CLEARLY_LIKELIER
    return max(likelihood, key=likelihood.__getitem__), unit
