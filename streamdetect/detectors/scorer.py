"""A detector with its guard and its calibration: observations in, scores on the one scale out."""

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.calibration.calibrator import Calibrator
from streamdetect.detectors.contract import Detector, Explainer, Explanation, Guard, Observations, usual_ranges
from streamdetect.detectors.distributions import fisher
from streamdetect.stateful import Stateful, stored


class Scores(NamedTuple):
    score: Array  # -log10 of the chance of something this extreme; NaN while warming up
    statistic: Array
    excluded: Array  # kept out of the model
    explain: Callable[[int], Explanation]


class Scorer(Stateful):
    """Refits at counts that the stream fixes, and changes nothing in between, so batching cannot alter a score."""

    detector: Detector = stored("detector")
    calibrator: Calibrator = stored("calibrator")
    seen: int = stored("seen")
    epoch_end: int = stored("epoch_end")

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.calibrator = Calibrator(metrics=detector.layout.numbers if detector.glitches else 0)
        self.seen, self.epoch_end = 0, detector.first_epoch
        self.reserve(1, 0)

    @property
    def warming_up(self) -> bool:
        return not self.calibrator.is_fitted

    @property
    def bytes_per_entity(self) -> int:
        return self.calibrator.bytes_per_entity + self.detector.bytes_per_entity

    def reserve(self, entities: int, groups: int) -> None:
        self.calibrator.reserve(entities)
        self.detector.reserve(entities, groups)

    def forget(self, entities: Array) -> None:
        self.calibrator.forget(entities)
        self.detector.forget(entities)

    def score(self, observations: Observations) -> Scores:
        learning = np.count_nonzero(observations.action)
        if self.seen + learning < self.epoch_end:
            self.seen += int(learning)
            return self._score(observations)
        ends = np.flatnonzero(observations.action) + 1
        first, starts, parts = self.seen, [0], []
        while self.epoch_end - first <= learning:
            starts.append(int(ends[self.epoch_end - first - 1]))
            parts.append(self._score(observations.take(slice(*starts[-2:]))))
            self.epoch_end += min(max(self.detector.first_epoch, self.epoch_end // 4), self.detector.epoch)
            self.settle()
        self.seen = first + int(learning)
        parts.append(self._score(observations.take(slice(starts[-1], None))))
        return _joined(parts, starts, observations.values.shape[1])

    def settle(self) -> None:
        """Refit the detector now, and the calibration if enough is new."""
        self.detector.refit()
        self.calibrator.refit(self.detector.warm_up)

    def _score(self, observations: Observations) -> Scores:
        low, high = self.calibrator.guards.tolist()
        found = self.detector.assess(observations, Guard(-low, high))
        stratum = np.zeros(observations.size, np.uint8) if found.youth is None else found.youth
        counted = observations.action if found.uncounted is None else observations.action * ~found.uncounted
        score = self.calibrator.score(found.raw_score, stratum, observations.entity, counted, self.epoch_end)
        if found.score is not None and not self.warming_up:
            score[:] = found.score
        elif self.detector.layout.of_scores:  # their null distribution is known, so no model of them can be surer
            score = np.minimum(score, fisher(observations.values))
        excluded = (found.raw_score > high) | (found.raw_score < -low) if found.excluded is None else found.excluded
        return Scores(score, found.statistic, excluded, found.explain)


def _joined(parts: list[Scores], starts: list[int], numbers: int) -> Scores:
    def explain(row: int) -> Explanation:
        part = bisect_right(starts, row) - 1
        return parts[part].explain(row - starts[part])

    def ranges(rows: Array) -> Array:
        found, part_of = np.empty((len(rows), 3, numbers)), np.searchsorted(starts, rows, "right") - 1
        for part, start in enumerate(starts):
            found[part_of == part] = usual_ranges(parts[part].explain, rows[part_of == part] - start, numbers)
        return found

    score, statistic, excluded = (np.concatenate([part[column] for part in parts]) for column in range(3))
    return Scores(score, statistic, excluded, Explainer(explain, ranges))
