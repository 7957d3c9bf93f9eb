"""Several methods, each on its own view of the data, with their distances normalised and combined."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.combined.autocorrelated import REFIT_SHARE, Autocorrelated
from streamdetect.detectors.contract import (
    PEEK,
    TRUST,
    UNGUARDED,
    Assessment,
    Detector,
    Guard,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.shared.points import Scaling, compressed
from streamdetect.detectors.shared.sampled import FittedModel, Model, SampleDetector, SampleParameters, median_and_scale
from streamdetect.stateful import stored

_EXTREME = 1000.0  # in scales; a range stretched this far would blind the member to that field

_KNEE = 2.0  # a consensus is like an arithmetic mean below this, and like a geometric mean above
# A distance this many scales out, admitted before there was a guard, must not stretch its member's normalisation.
_EXTREME_DISTANCE = 100.0
_LEAST_VOTE = -1.0  # the empty middle of a ring is very ordinary to a Gaussian, which must not veto the others
_LEAST_EXTENT = 3.0  # in scales; a field's extent is the farthest from its median that the sample goes
_PER_EXTENT = 5.0  # a consensus is at least this for each whole extent by which one field lies beyond its extent
_VOTE_MARGIN = 2.0  # a vote must pass this multiple of the sample's largest, since relations between fields drift
_LEAST_VARIANCE = 0.5  # of normal scores winsorised at 2. Ordinary ones have more, so no noise blurs their relations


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
        if isinstance(catalogue.build(self.method, Layout(self.widths(fields)[0]), self.params), SampleDetector):
            for name in set(SampleParameters.__struct_fields__) & set(self.params):
                raise ValueError(f"the members share one sample, so put `{name}` beside `members`")

    def fit(self, sample: Array) -> Model:
        detector = catalogue.build(self.method, Layout(sample.shape[1]), self.params)
        return detector.fit(sample) if isinstance(detector, SampleDetector) else _FrozenDetector(detector, sample)


class _FrozenDetector(Model):
    """A running detector that has learned the sample, and learns no more."""

    def __init__(self, detector: Detector, sample: Array) -> None:
        self.detector = detector
        detector.reserve(1, 0)
        detector.assess(Observations.of(sample, TRUST), UNGUARDED)
        detector.refit()

    def score(self, points: Array) -> tuple[Array, Array]:
        found = self.detector.assess(Observations.of(points, PEEK), UNGUARDED)
        return np.nan_to_num(np.abs(found.raw_score)), found.statistic


class _MemberModel(Model):
    """One copy of a member, fitted to its view of the sample."""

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
            points = compressed(points) / self.units
        if self.projection is not None:
            # Equal points need equal images, and the last digits of `@` vary with the place in the batch.
            return np.asarray(np.einsum("ij,jk->ik", points, self.projection))
        return points if self.subset is None else points.take(self.subset, axis=1)


def _extremes(sample: Array) -> tuple[Array, Array]:
    """Each field's lowest and highest value, ignoring extreme ones."""
    kept = np.ascontiguousarray(np.where(np.abs(sample) < _EXTREME, sample, 0.0).T)
    return kept.min(axis=1), kept.max(axis=1)


def _extent(sample: Array) -> Array:
    return np.asarray(np.abs(_extremes(sample)).max(axis=0, initial=_LEAST_EXTENT))


def _sixth_of_range(sample: Array) -> Array:
    """About a standard deviation, for a normal field."""
    low, high = _extremes(sample)
    return np.asarray(np.maximum(compressed(high) - compressed(low), 1.0) / 6)


def _with_least_variance(normal_scores: Array) -> Array:
    """With noise added to each field that has varied much less than its baselines allow.

    That is so for a field that seldom moves, or whose baselines once learned a burst. Fitted as it is, the model would
    take a value well within the field's usual range for an anomaly.
    """
    variance = np.ma.masked_invalid(normal_scores.clip(-2, 2)).var(axis=0).filled(1.0)
    noise = np.random.default_rng(0).normal(size=normal_scores.shape)
    return np.asarray(normal_scores + noise * np.sqrt(np.maximum(_LEAST_VARIANCE - variance, 0.0)))


_DEFAULT = (
    Member(method="knn", params={"k": 8, "metric": "manhattan"}, scale="range", points=256),
    Member(method="mahalanobis", params={"support": 0.75}),
)


class EnsembleParameters(SampleParameters, frozen=True):
    members: Annotated[tuple[str | Member, ...], msgspec.Meta(min_length=1, max_length=20)] = _DEFAULT
    normalise: Literal["robust", "z", "min_max"] = "robust"
    combine: Literal["mean", "max", "consensus"] = "consensus"
    recent: bool = True


class EnsembleModel(Model):
    def __init__(self, members: list[_MemberModel], sample: Array, params: EnsembleParameters) -> None:
        self.members, self.params = members, params
        self.own = np.array([member.score_sample(sample)[0] for member in members])
        self.centre, self.scale = np.array([_normalisation(each, params.normalise) for each in self.own]).T[:, :, None]
        self.extent, self.vote_extent = _extent(sample), _VOTE_MARGIN * _extent(self._votes(self.own).T)

    def score(self, points: Array) -> tuple[Array, Array]:
        votes = self._votes(np.array([member.score(points)[0] for member in self.members]))
        distance, statistic = self._combined(votes)
        # One field, or one member's vote, that is far past all that was seen must not be averaged away.
        if self.params.combine == "consensus":
            for sizes, extent in ((np.abs(points), self.extent), (votes.T, self.vote_extent)):
                rows, columns = np.divmod(np.flatnonzero(sizes > extent), len(extent))
                np.maximum.at(distance, rows, _PER_EXTENT * (sizes[rows, columns] / extent[columns] - 1))
        return distance, statistic

    def score_sample(self, sample: Array) -> tuple[Array, Array]:
        return self._combined(self._votes(self.own))

    def _votes(self, distances: Array) -> Array:
        return np.asarray((distances - self.centre) / self.scale)

    def _combined(self, votes: Array) -> tuple[Array, Array]:
        if self.params.combine == "consensus":
            combined = _KNEE * np.sinh(np.arcsinh(np.maximum(votes, _LEAST_VOTE) / _KNEE).mean(axis=0))
        else:
            combined = votes.mean(axis=0) if self.params.combine == "mean" else votes.max(axis=0)
        return combined.copy(), combined


def _normalisation(distances: Array, normalise: str) -> tuple[float, float]:
    """What to take from a member's distances, and what to divide them by."""
    centre, scale = median_and_scale(distances)
    kept = distances[distances <= centre + _EXTREME_DISTANCE * scale]
    if normalise == "robust" or np.ptp(kept) < 0.1 * scale:
        return centre, scale
    return (kept.mean(), kept.std()) if normalise == "z" else (kept.min(), np.ptp(kept))


class Ensemble(SampleDetector):
    """Finds what several methods agree on: by default, odd values, odd combinations and broken relations.

    A point that only one member finds odd must be further out than that member alone would need. The statistic is the
    members' combined score. The default members are `knn`, which follows any shape, and a robust `mahalanobis`; on a
    single field, only the second.

    Each of `members` is the name of any method for numbers, or a mapping of `method` and any of: its `params`; `view`,
    which is `all` fields, a random `subset` or a random orthonormal `projection`; `copies`, each with its own view;
    `points`, to fit it to only so many of the sample; and `scale: range`, to measure each field by its range and not
    its spread, so that one given to bursts counts for less.

    `normalise` puts the members on one footing: `robust` (median and spread), `z` or `min_max`. `combine` is `mean`,
    `max`, or `consensus`, a mean in which no member can drown the others, though a field or a member far past its whole
    range still counts in full.

    With `recent`, a stream whose observations resemble the ones before, as a server's metrics do, is also judged by the
    step from its recent level and by how odd it has lately been. A jump that ends at usual values raises the score, but
    seldom enough to open an incident. Independent events are judged alone.

    A refit is skipped while less than a fifth of the sample is new and nothing drifts.
    """

    parameters = EnsembleParameters
    refit_share, has_fixed_ranges = REFIT_SHARE, True
    recent: Autocorrelated | None = stored("recent")

    def __init__(self, layout: Layout, params: EnsembleParameters) -> None:
        super().__init__(layout, params)
        members = [Member(method=each) if isinstance(each, str) else each for each in params.members]
        if params.members == _DEFAULT and layout.numbers == 1:
            del members[0]  # on a line neighbours lie so close that their tail would hide an extreme value
        for member in members:
            member.check(layout.numbers)
        self.members = [member for member in members for _ in range(member.copies)]
        self.recent = Autocorrelated(layout, params) if params.recent else None

    def fit(self, sample: Array) -> EnsembleModel:
        members = [_MemberModel(member, sample, seed) for seed, member in enumerate(self.members)]
        return EnsembleModel(members, sample, self.params)

    def fitted(self, sample: Array, codes: Array) -> FittedModel:
        """Under `by`, adds noise to quiet fields. Not to `score()` fields, whose result Fisher's method caps anyway."""
        is_padded = self.baselines and not self.layout.of_scores
        return super().fitted(_with_least_variance(sample) if is_padded else sample, codes)

    def fit_score(self, values: Array, codes: Array) -> Array:
        """On scaled values, so that every view weighs the fields alike."""
        return super().fit_score(Scaling(values, "both").apply(values), codes)

    def reconsider(self, observations: Observations, alone: Assessment, guard: Guard) -> Assessment:
        return self.recent.assess(observations, alone, guard) if self.recent else alone

    def refit(self) -> None:
        super().refit()
        if self.recent:
            self.recent.refit()

    def reserve(self, entities: int, groups: int) -> None:
        super().reserve(entities, groups)
        if self.recent:
            self.recent.reserve(entities)

    def entity_tables(self) -> list[Array]:
        return super().entity_tables() + (self.recent.entity_tables() if self.recent and self.baselines else [])
