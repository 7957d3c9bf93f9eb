"""Any method on the code of an entity's latest observations, from a convolutional or a recurrent autoencoder."""

from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    PEEK,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    happened,
)
from streamdetect.detectors.embedding.dense import EmbeddingParameters
from streamdetect.detectors.embedding.embedder import Embedder
from streamdetect.detectors.reconstruction.autoencoder import squared_error
from streamdetect.detectors.reconstruction.pca import Bottleneck
from streamdetect.detectors.shared.network import SOFTSIGN, Layer, descend, run
from streamdetect.detectors.shared.points import Scaling, largest_field
from streamdetect.detectors.shared.sequence_layers import Convolution, Recurrent, SequenceLayer, SequenceTrainer
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.errors import InputError
from streamdetect.stateful import stored

_BATCH = 32
_RATE = 0.02
_AT_ONCE = 131_072  # the numbers in the sequences that are scored together, which then stay in the processor's cache
_LEAST_EXTREME = 5.0  # a normal score, past which a value is no part of a sequence, unless such peaks are usual
_SETTLED = 256  # observations; before the baseline has these, its normal scores bend the shapes too much to learn them
_FARTHEST = 1e6  # in training, so that squares stay finite in single precision


class SequenceParameters(EmbeddingParameters, frozen=True):
    length: Annotated[int, msgspec.Meta(ge=4, le=1024)] = 32


class SequenceAutoencoder(Bottleneck):
    """A sequence layer and a linear one give the code. Two dense layers rebuild the sequence from it."""

    def __init__(self, kind: type[SequenceLayer], params: SequenceParameters, sample: Array) -> None:
        random, (size, length, fields) = np.random.default_rng(0), sample.shape
        self.first, code = kind(length, fields, params.hidden), params.code_size(length * fields)
        layers = [
            self.first.initial(random),
            Layer.random(random, self.first.outputs, code),
            Layer.random(random, code, code + params.hidden, SOFTSIGN),
            Layer(np.zeros((code + params.hidden, length * fields)), np.median(sample, axis=0).ravel()),
        ]
        trainer = SequenceTrainer(self.first, layers, sample.clip(-_FARTHEST, _FARTHEST).astype(np.float32), _BATCH)
        batches = random.integers(0, size, (params.steps, _BATCH))
        descend(trainer, batches, squared_error(trainer.sample.reshape(size, -1)), _RATE)
        self.layers, self.shape = trainer.layers(), (-1, length, fields)
        self.measure(sample.reshape(size, -1), length * fields)

    def encode(self, points: Array) -> tuple[Array, Array]:
        codes = run(self.layers[1:2], self.first.forward(self.layers[0], points.reshape(self.shape))[0])
        rebuilt = run(self.layers[2:], codes)
        return codes, np.subtract(points, rebuilt, rebuilt)


class SequenceEmbedding(Detector):
    """One network serves all entities, on the normal scores that each entity's baseline gives its values.

    The baseline alone judges an extreme value, an open window, and an entity whose sequence is not yet `length` long.
    The statistic is then 0.
    """

    parameters = SequenceParameters
    takes = Inputs(own_peers=True)
    needs_every_event = True  # it would learn the jumps in a thinned sample as usual shapes
    layer: ClassVar[type[SequenceLayer]]

    baseline: Baseline = stored("baseline")
    embedder: Embedder = stored("embedder")
    recent: Array = stored("recent", rows=ENTITIES)  # a ring of the latest normal scores
    times: Array = stored("times", rows=ENTITIES)  # theirs
    seen: Array = stored("seen", rows=ENTITIES)

    def __init__(self, layout: Layout, params: SequenceParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers:
            raise ValueError("it follows each entity's own sequence; remove `against`")
        self.epoch = params.refit_every
        # Both sides, since an extreme value on an unwatched one would still distort the sequence.
        self.baseline = Baseline(replace(layout, direction="both"), BaselineParameters())
        self.embedder = Embedder(
            (params.length, layout.numbers), params, partial(SequenceAutoencoder, self.layer, params)
        )
        self.recent, self.times = np.zeros((0, params.length - 1, layout.numbers)), np.zeros((0, params.length - 1))
        self.seen = np.zeros(0, np.int64)

    def parts(self) -> list[Detector]:
        return [self.baseline]

    def refit(self) -> None:
        super().refit()
        self.embedder.refit()

    def adopt(self, sample: Observations) -> bool:
        """The shapes that all entities share can only be learned by starting again, since a sample is no sequence."""
        if not self.layout.per_entity or np.ptp(sample.entity):
            return False
        self.seen[sample.entity[0]] = 0
        return self.baseline.adopt(sample)

    def fit_score(self, values: Array, codes: Array) -> Array:
        """For the sequence that ends at each row. The first rows get that of the first whole one."""
        if len(values) < 2 * (length := self.params.length):
            raise InputError(f"fit_score needs at least {2 * length} rows, twice `length`, but X has {len(values)}.")
        points = Scaling(values, self.layout.direction).apply(values)
        sequences = np.lib.stride_tricks.sliding_window_view(points, length, axis=0).swapaxes(1, 2)
        return np.pad(self.embedder.fit(sequences.copy()).of_sample[1], (length - 1, 0), "edge")

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        extreme, size = max(_LEAST_EXTREME, 1.4 * self.embedder.peak), observations.size
        by_value, scores = self.baseline.standardise(observations, Guard(-extreme, extreme))
        watched = np.where(self.layout.is_watched(scores, observations.partial) | np.isnan(scores), scores, 0.0)
        alone = np.where(np.isnan(by_value.raw_score), np.nan, largest_field(np.nan_to_num(watched)))
        raw_score, errors = alone.copy(), np.zeros(scores.shape)
        statistic, start = np.full((2, size), np.nan)
        advances = happened(self.layout, observations) & ~np.isnan(alone)
        at_once = max(_AT_ONCE // self.embedder.sample[0].size, 32)
        for rows in (slice(first, first + at_once) for first in range(0, size, at_once)):
            sequences = np.empty((len(alone[rows]), *self.embedder.sample.shape[1:]))
            _follow(
                watched[rows], observations.time[rows], observations.entity[rows], advances[rows], extreme,
                self.recent, self.times, self.seen, sequences, start[rows],
            )  # fmt: skip
            whole = ~np.isnan(start[rows] + alone[rows]) & ~observations.partial[rows]
            if self.embedder.model and whole.any():
                together, own, errors[rows] = self.embedder.score(sequences)
                # A value's own raw score fades in only near `extreme`, since a periodic signal's peaks are far out too.
                together = np.maximum(together, np.minimum(alone[rows], 4 * (alone[rows] - 0.75 * extreme)))
                raw_score[rows], statistic[rows] = np.where(whole, [together, own], [alone[rows], statistic[rows]])
            action = np.where(whole & (self.baseline.fitted_on >= _SETTLED), observations.action[rows], PEEK)
            self.embedder.learn(sequences, action, raw_score[rows], guard.high)

        def explain(row: int) -> Explanation:
            explanation, end = by_value.explain(row), float(observations.time[row])
            if np.isnan(statistic[row]) or alone[row] >= min(raw_score[row], extreme):
                return explanation
            finding = f"{{{errors[row].argmax()}}} took an unusual course over {self.params.length} values"
            span = min(float(start[row]), end), max(float(start[row]), end)
            return explanation._replace(weight=errors[row], finding=finding, span=span, recent=None)

        # Raw scores from the baseline alone are distributed otherwise, so they are calibrated apart.
        youth = np.isnan(statistic) * (1 if by_value.youth is None else 1 + (by_value.youth > 0))
        return Assessment(raw_score, np.where(np.isnan(statistic), 0.0, statistic), explain, youth.astype(np.uint8))


@kernel
def _follow(
    scores: Array, time: Array, entity: Array, advances: Array, extreme: float,
    recent: Array, times: Array, seen: Array, sequences: Array, start: Array,
) -> None:  # fmt: skip
    """Write the sequence that ends at each row, and the time at which it starts, which is NaN if it is not whole.

    The previous value stands in for a missing one. In later sequences it also does for an extreme one, which would
    otherwise make them all anomalous.
    """
    kept, fields = recent.shape[1:]
    for row in range(len(scores)):
        own = entity[row]
        oldest = place = seen[own] % kept
        for step in range(kept):
            for field in range(fields):
                sequences[row, step, field] = recent[own, place, field]
            place = place + 1 if place + 1 < kept else 0
        start[row] = times[own, oldest] if seen[own] >= kept else np.nan
        for field in range(fields):
            score, previous = scores[row, field], sequences[row, kept - 1, field]
            sequences[row, kept, field] = previous if np.isnan(score) else score
            if advances[row]:
                recent[own, oldest, field] = score if abs(score) <= extreme else previous
        if advances[row]:
            times[own, oldest] = time[row]
            seen[own] += 1


class ConvolutionEmbedding(SequenceEmbedding):
    """Finds an unusual course of one or several fields over an entity's last `length` observations.

    The encoder is a convolution along the sequence with `hidden` channels. It goes by order and ignores time, so it
    misses a usual course at the wrong moment. Unlike `subsequence`, it sees fields that fall out of step with each
    other, and a new entity is judged by the shapes of all the others.
    """

    layer = Convolution


class RecurrentEmbedding(SequenceEmbedding):
    """Finds what `convolution` does, with an encoder that reads the sequence in order into a state of `hidden` units.

    It reads an eighth of the sequence at a step, and suits a course in which the latest part follows from the earlier.
    """

    layer = Recurrent
