"""What every method that learns from labels shares: fitting a classifier, and turning its output into p-values."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import (
    MANY,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.shared.points import OneHot, Scaling, compressed
from streamdetect.detectors.shared.sampled import with_ranges_of
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.detectors.supervised.examples import ANOMALOUS, Examples, is_held_out
from streamdetect.stateful import State, checked_arrays, stored, under

_IN_TAIL = 16  # the highest examples, to which the exponential tail is fitted
_EDGES = 512  # of the histogram of the body
_TIE_BREAK = 1e-3

FEWEST_NORMAL = 300
_LEAST_RANGE = 6.0  # in scales
_SIGNIFICANT = 3.0  # a score
_ENTITY_GUARD = Guard(-5.0, 5.0)


class HeldOutPValues:
    """Turns a classifier's evidence into a score, by its distribution over normal examples that the fit never saw.

    The larger p-value of the samples counts: a long sample covers the seasons, and a recent one the drift.
    """

    def __init__(self, *samples: Array) -> None:
        self.distributions = [_Distribution(evidence) for evidence in samples if len(evidence) > _IN_TAIL]

    def score(self, evidence: Array) -> Array:
        return np.asarray(np.min([tail.score(evidence) for tail in self.distributions], axis=0))


class _Distribution:
    """An empirical body, and an exponential tail whose scale is at least 1, the bound for calibrated log odds."""

    def __init__(self, evidence: Array) -> None:
        ranked = np.sort(evidence)
        lowest, self.top = ranked[0] - 1e-6, ranked[-_IN_TAIL - 1] + 1e-6
        self.scale = max(float((ranked[-_IN_TAIL:] - self.top).mean()), 1.0)
        self.edges, step = np.linspace(lowest, self.top, _EDGES, retstep=True)
        # Counted from the edge below, so that a repeated value is never rarer than it was seen to be.
        self.body = np.log10(len(ranked) / np.maximum(len(ranked) - ranked.searchsorted(self.edges - step), _IN_TAIL))
        self.body += _TIE_BREAK * np.linspace(0, 1, _EDGES)

    def score(self, evidence: Array) -> Array:
        beyond = np.maximum(evidence - self.top, 0.0) / (self.scale * math.log(10))
        return np.asarray(np.interp(evidence, self.edges, self.body) + beyond)


class LabelledParameters(Parameters, frozen=True):
    sample: Annotated[int, msgspec.Meta(ge=2 * FEWEST_NORMAL, le=1_000_000)] = 32_768
    memory: Annotated[int, msgspec.Meta(ge=2 * FEWEST_NORMAL)] = 500_000
    refit_every: Annotated[int, msgspec.Meta(ge=32, le=131_072)] = 4096


class TrainingSet(NamedTuple):
    """Scaled points without gaps."""

    normal: Array
    anomalous: Array
    unlabelled: Array
    odds: float  # of an anomaly, among the events whose labels have had time to come


class Classifier(ABC):
    @abstractmethod
    def score(self, points: Array) -> tuple[Array, Array]:
        """For each point, evidence of an anomaly, in units like log odds, and the method's own statistic."""

    def remark(self, point: Array) -> str:
        return "like events that were labelled anomalous"


class SupervisedDetector(Detector):
    """Keeps the examples, scales them, refits, measures p-values, explains and saves. A method supplies only `fit`.

    Until there are enough labels, the method `without_labels` scores in its place, and the statistic is 0.
    Under `by`, a model sees each number twice: as it is, and against the entity's baseline.
    """

    parameters = LabelledParameters
    takes = Inputs(categories=(0, MANY))
    without_labels: ClassVar[str] = "mahalanobis"
    fewest_anomalous: ClassVar[int] = 5
    most_unlabelled: ClassVar[int] = 0

    fallback: Detector = stored("fallback")
    baselines: Baseline | None = stored("baselines")
    # At the latest fit: the normal, anomalous, unlabelled and recent examples, and how many normal labels, anomalous
    # labels and corrections there had been.
    fitted_on: list[Array] = stored("fitted_on")
    fitted_at: tuple[int, int, int] = stored("fitted_at")
    odds: float = stored("odds")

    def __init__(self, layout: Layout, params: LabelledParameters) -> None:
        super().__init__(layout, params)
        self.epoch = params.refit_every
        self.fallback = catalogue.build(self.without_labels, replace(layout, categories=0, against_peers=False), {})
        self.baselines = Baseline(Layout(layout.numbers), BaselineParameters()) if layout.per_entity else None
        # Saved by the watch and not here, since labels must outlive a detector that adoption starts again.
        self.examples = Examples(
            layout.numbers * (1 + layout.per_entity), layout.categories, params.sample, params.memory
        )
        self.fitted_on, self.fitted_at, self.odds = [], (0, 0, 0), 0.0
        self._fitted: _FittedClassifier | None = None

    @abstractmethod
    def fit(self, training: TrainingSet) -> Classifier:
        """The same examples must give the same model: only the examples are saved."""

    @property
    def has_learned(self) -> bool:
        return self._fitted is not None

    def fit_score(self, values: Array, codes: Array) -> Array:
        """A table has no labels."""
        return self.fallback.fit_score(values, codes[:, :0])

    def parts(self) -> list[Detector]:
        return [self.fallback, self.baselines] if self.baselines else [self.fallback]

    def adopt(self, sample: Observations) -> bool:
        if self.baselines:
            self.baselines.adopt(sample)
        return self.fallback.adopt(sample._replace(codes=sample.codes[:, :0]))

    def restore(self, state: State) -> None:
        super().restore(state)
        if self.fitted_on:
            labelled, waiting = self.examples.normal.rows, self.examples.waiting["seen"]
            with under("fitted_on"):
                checked_arrays(self.fitted_on, [labelled, labelled, waiting, labelled], any_rows=True)
        self._fitted = _FittedClassifier(self) if self.fitted_on else None

    def refit(self) -> None:
        if self.baselines:
            self.baselines.refit()
        examples = self.examples
        examples.catch_up()
        counts = examples.normal.offered, examples.anomalous.offered, examples.corrected
        if self._needs_refit(*counts):
            (normal, events), anomalous = examples.normal_for_fit(), examples.anomalous.kept()
            if len(normal) >= FEWEST_NORMAL and len(anomalous) >= self.fewest_anomalous:
                self.fitted_on = [normal, anomalous, examples.unlabelled(self.most_unlabelled), examples.recent.kept()]
                self.fitted_at, self.odds = counts, float(examples.totals[ANOMALOUS] / events)
                self._fitted = _FittedClassifier(self)
        if not self._fitted:
            self.fallback.refit()

    def _needs_refit(self, normal: int, anomalous: int, corrected: int) -> bool:
        """A fit is costly, and a few more examples among many change little."""
        normal_before, anomalous_before, corrected_before = self.fitted_at
        enough = min(anomalous_before, self.examples.anomalous.size) // 16
        more_normal = normal - normal_before > min(normal_before // 2, self.params.sample)
        return more_normal or anomalous - anomalous_before + corrected - corrected_before > enough

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        values, codes, by_entity = observations.values, observations.codes, None
        if self.baselines:
            by_entity, standardised = self.baselines.standardise(observations, _ENTITY_GUARD)
            values = np.hstack([values, standardised])
        self.examples.note(values, codes)
        if not (fitted := self._fitted):
            return self._assess_without_labels(observations, guard)
        score, statistic = fitted.assess(values, codes)

        def explain(row: int) -> Explanation:
            explanation = fitted.explain(values[row], codes[row])
            return with_ranges_of(by_entity.explain(row), explanation) if by_entity else explanation

        # The raw score is about the z that has this p-value.
        return Assessment(np.sqrt(3.3 * score), statistic, explain, score=score)

    def _assess_without_labels(self, observations: Observations, guard: Guard) -> Assessment:
        found = self.fallback.assess(observations._replace(codes=observations.codes[:, :0]), guard)

        def explain(row: int) -> Explanation:
            explanation = found.explain(row)
            return explanation._replace(weight=np.r_[explanation.weight, np.zeros(self.layout.categories)])

        return found._replace(statistic=np.zeros(observations.size), explain=explain)


def _either(one: Array, other: Array) -> Array:
    """The two scores often have one cause, so their sum would count it twice. The lesser only breaks ties."""
    return np.asarray(np.maximum(one, other) + 0.01 * np.minimum(one, other))


class _FittedClassifier:
    """One fit's model, with the scaling of its input and the p-values of its output."""

    def __init__(self, detector: SupervisedDetector) -> None:
        normal, anomalous, *_ = detector.fitted_on
        self.numbers = detector.layout.numbers
        self.scaling = Scaling(normal["values"], detector.layout.direction)
        # Equally many of each, so that a category that is common only among anomalies gets a column.
        self.one_hot = OneHot(np.vstack([normal["codes"][: max(len(anomalous), FEWEST_NORMAL)], anomalous["codes"]]))
        scaled = [self.scaling.apply(examples["values"]) for examples in detector.fitted_on]
        self.low, self.high = scaled[0].min(axis=0), scaled[0].max(axis=0)
        self.range = np.maximum(self.high - self.low, _LEAST_RANGE)
        # A baseline that has seen nothing but one value finds any other vastly far out.
        self.range[self.numbers :][(self.high == self.low)[self.numbers :]] = np.inf
        self.steepness = 2 * math.log10(len(normal))
        points = [self._features(own, each["codes"]) for own, each in zip(scaled, detector.fitted_on, strict=True)]
        held = is_held_out(normal)
        self.classifier = detector.fit(TrainingSet(points[0][~held], points[1], points[2], detector.odds))
        self.p_values = HeldOutPValues(*(self.classifier.score(each)[0] for each in (points[0][held], points[3])))

    def assess(self, values: Array, codes: Array) -> tuple[Array, Array]:
        scaled = self.scaling.apply(values)
        evidence, statistic = self.classifier.score(self._features(scaled, codes))
        return _either(self.p_values.score(evidence), self._novelty(scaled)), statistic

    def explain(self, values: Array, codes: Array) -> Explanation:
        """A field's weight is how far the score falls when that field is given its usual value."""
        fields, numbers = self.numbers + len(codes), slice(self.numbers)
        usual = np.eye(fields + 1, fields, -1, dtype=bool)  # nothing, then each field in turn
        scaled = self.scaling.apply(values[None])
        varied = np.where(np.tile(usual[:, numbers], len(values) // self.numbers), 0.0, scaled)
        points = self._features(varied, codes * ~usual[:, self.numbers :])
        evidence, novelty = self.p_values.score(self.classifier.score(points)[0]), self._novelty(varied)
        score = _either(evidence, novelty)
        weight = np.maximum(score[0] - score[1:], 0.0)
        weight[numbers] += 1e-3 * np.abs(points[0, numbers])  # for fields that each cover for the others
        is_novel = novelty[0] > evidence[0] and evidence[0] < _SIGNIFICANT
        remark = "beyond all events known to be normal" if is_novel else self.classifier.remark(points[0])
        ranges = (self.scaling.centre[numbers], self.scaling.low[numbers], self.scaling.high[numbers])
        return Explanation(*ranges, weight, remark=remark)

    def _features(self, scaled: Array, codes: Array) -> Array:
        return self.one_hot.append(compressed(scaled), codes)

    def _novelty(self, scaled: Array) -> Array:
        """Labels say nothing of what lies far outside every normal example, and a model may well call it normal."""
        outside = np.maximum(scaled - self.high, self.low - scaled) / self.range
        return np.asarray(self.steepness * np.log10(1 + outside.max(axis=1, initial=0.0)))
