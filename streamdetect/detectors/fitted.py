"""A model fitted to one sample, and how its distances become oddness."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import Explanation, Layout
from streamdetect.detectors.fringe import MOST_FIELDS, Fringe
from streamdetect.detectors.one_hot import OneHot
from streamdetect.detectors.points import largest_field
from streamdetect.detectors.scaling import Scaling


class Model(ABC):
    is_local = False  # it goes by the few points nearby

    @abstractmethod
    def score(self, points: Array) -> tuple[Array, Array]:
        """For each point, a distance from normal that never stops rising, and the method's own statistic."""

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        """The same for the points fitted. A neighbour method overrides this, since no point is its own neighbour."""
        return self.score(sample)

    def explain(self, point: Array, explanation: Explanation) -> Explanation:
        """Add what only this method knows about a scaled point: a remark, or better weights."""
        return explanation


def usual_and_spread(distance: Array) -> tuple[float, float]:
    """The middle of a sample's distances, and their spread above it."""
    size = len(distance)
    usual, far, farthest = np.sort(distance)[[size // 2, size * 9 // 10, max(size - 2 - size // 200, 0)]]
    # Where most points coincide, only the rare ones can set the scale, and a cent's change must not be a long way.
    least = 1.0 if far - usual <= 1e-6 * abs(usual) + 1e-12 else 0.02 * abs(usual)
    return usual, max((far - usual) / 1.28, (farthest - usual) / 4, least)


def _softplus(values: Array) -> Array:
    """Like the values above 2, and falling smoothly to 0 below."""
    return np.asarray(np.maximum(values, 0.0) + np.log1p(np.exp(-np.abs(values))))


class Fitted:
    """One epoch's model, with the scaling of its input and of its output."""

    def __init__(self, layout: Layout, fit: Callable[[Array], Model], sample: Array, codes: Array) -> None:
        self.growing = layout.growing_mask()
        self.scaling = Scaling(sample, layout.direction)
        self.one_hot = OneHot(codes)
        points = self.one_hot.append(self.scaling.apply(sample), codes)
        self.sample = sample
        self.model = fit(points)
        fringed = self.model.is_local and 0 < layout.numbers <= MOST_FIELDS
        self.fringe = Fringe(points[:, : layout.numbers]) if fringed else None
        # Measured against the sample's own distances, oddness means the same from one refit to the next.
        self.usual, self.spread = usual_and_spread(self.model.score_sample(points)[0])

    @cached_property
    def reach(self) -> float:
        """How far out the common points lie."""
        return float(np.quantile(np.fmax.reduce(np.abs(self.sample), axis=1, initial=0), 0.998))

    def assess(self, values: Array, codes: Array, partial: Array) -> tuple[Array, Array]:
        points = self._points(values, partial)
        raw_score, statistic = self._score(points, codes)
        if self.fringe:
            self.fringe.temper(points, raw_score, lambda rows, other: self._score(other, codes[rows])[0])
        if partial.any():
            # A half-filled window is an odd mix of its fields; only a field that is itself far out may speak for it.
            raw_score = np.where(partial, np.minimum(raw_score, largest_field(points)), raw_score)
        return raw_score, statistic

    def explain(self, values: Array, codes: Array, partial: bool) -> Explanation:
        """A field's weight is how much nearer to normal the point comes when that field is left to the others."""
        point, fields = self._points(values[None], np.array([partial])), len(values) + len(codes)
        left_out = np.eye(fields + 1, fields, -1, dtype=bool)  # nothing, then each field in turn
        numbers = self.scaling.fill(np.where(left_out[:, : len(values)], np.nan, point))
        distance = self.model.score(self.one_hot.append(numbers, codes * ~left_out[:, len(values) :]))[0]
        weight = np.maximum(distance[0] - distance[1:], 0.0)
        # Where several fields went out together, each covers for the others and only its own size shows.
        unexplained = max(distance[1:].min() - self.usual, 1e-9)
        weight[: len(values)] += np.abs(point[0]) / max(np.abs(point).sum(), 1e-12) * unexplained
        explanation = Explanation(self.scaling.centre, self.scaling.low, self.scaling.high, weight)
        return self.model.explain(self.one_hot.append(point, codes[None])[0], explanation)

    def _score(self, points: Array, codes: Array) -> tuple[Array, Array]:
        distance, statistic = self.model.score(self.one_hot.append(points, codes))
        return _softplus((distance - self.usual) / self.spread), statistic

    def _points(self, values: Array, partial: Array) -> Array:
        if partial.any():
            values = np.where(partial[:, None] & self.growing, np.maximum(values, self.scaling.centre), values)
        return self.scaling.apply(values)
