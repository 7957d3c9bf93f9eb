"""One member of an ensemble: a method, and the view of the data that it is given."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import PEEK, TRUST, Detector, Guard, Layout, Observations, Parameters
from streamdetect.detectors.fitted import Model
from streamdetect.detectors.points import softened
from streamdetect.detectors.reference import Reference, ReferenceParameters

_WILD = 1000.0  # spreads; a range stretched this far would blind the member to that field
_UNGUARDED = Guard(-np.inf, np.inf)


class Member(Parameters, frozen=True):
    method: str
    params: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    view: Literal["all", "subset", "projection"] = "all"
    copies: Annotated[int, msgspec.Meta(ge=1, le=100)] = 1
    scale: Literal["spread", "range"] = "spread"
    points: Annotated[int, msgspec.Meta(ge=32, le=100_000)] | None = None

    def widths(self, fields: int) -> tuple[int, int]:
        """The fewest and most columns of a view, as feature bagging and rotated bagging have them."""
        if self.view == "subset":
            return math.ceil(fields / 2), max(fields - 1, 1)
        width = min(fields, 2 + math.ceil(math.sqrt(fields) / 2)) if self.view == "projection" else fields
        return width, width

    def check(self, fields: int) -> None:
        """Raise ValueError, saying why, for a method that cannot serve."""
        if isinstance(catalogue.build(self.method, Layout(self.widths(fields)[0]), self.params), Reference):
            for name in set(ReferenceParameters.__struct_fields__) & set(self.params):
                raise ValueError(f"the members share one sample, so put `{name}` beside `members`")

    def fit(self, sample: Array) -> Model:
        detector = catalogue.build(self.method, Layout(sample.shape[1]), self.params)
        return detector.fit(sample) if isinstance(detector, Reference) else Frozen(detector, sample)


class Frozen(Model):
    """A running detector that has learned the sample, and learns no more."""

    def __init__(self, detector: Detector, sample: Array) -> None:
        self.detector = detector
        detector.reserve(1, 0)
        detector.assess(Observations.of(sample, TRUST), _UNGUARDED)
        detector.refit()

    def score(self, points: Array) -> tuple[Array, Array]:
        found = self.detector.assess(Observations.of(points, PEEK), _UNGUARDED)
        return np.nan_to_num(np.abs(found.raw_score)), found.statistic


class Viewed(Model):
    """One copy of a member, fitted."""

    def __init__(self, member: Member, sample: Array, seed: int) -> None:
        random, fields = np.random.default_rng(seed), sample.shape[1]
        width = int(random.integers(*member.widths(fields), endpoint=True))
        self.subset = np.sort(random.permutation(fields)[:width]) if member.view == "subset" else None
        self.projection = np.linalg.qr(random.normal(size=(fields, width)))[0] if member.view == "projection" else None
        self.units = _sixth_of_range(sample) if member.scale == "range" else None
        self.chosen = np.zeros(len(sample), np.bool_)
        self.chosen[random.permutation(len(sample))[: member.points]] = True
        self.model = member.fit(self._seen(sample[self.chosen]))

    def score(self, points: Array) -> tuple[Array, Array]:
        return self.model.score(self._seen(points))

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        points, scores = self._seen(sample), np.empty((2, len(sample)))
        scores[:, self.chosen] = self.model.score_sample(points[self.chosen])
        if not self.chosen.all():
            scores[:, ~self.chosen] = self.model.score(points[~self.chosen])
        return scores[0], scores[1]

    def _seen(self, points: Array) -> Array:
        if self.units is not None:
            points = softened(points) / self.units
        if self.projection is not None:
            # Equal points need equal images, and the last digits of `@` vary with the place in the batch.
            return np.asarray(np.einsum("ij,jk->ik", points, self.projection))
        return points if self.subset is None else points.take(self.subset, axis=1)


def extremes(sample: Array) -> tuple[Array, Array]:
    """Each field's lowest and highest value that is not wild."""
    tame = np.ascontiguousarray(np.where(np.abs(sample) < _WILD, sample, 0.0).T)
    return tame.min(axis=1), tame.max(axis=1)


def _sixth_of_range(sample: Array) -> Array:
    """About a spread, for a normal field."""
    low, high = extremes(sample)
    return np.asarray(np.maximum(softened(high) - softened(low), 1.0) / 6)
