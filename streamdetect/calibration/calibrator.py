"""Keeps a histogram of a watch's raw scores, and looks each new one up in the table of scores last fitted to it."""

import math

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.calibration.tail import BINS_PER_OCTAVE, EDGES, SMALLEST, fit_tail
from streamdetect.compiled import kernel
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import Stateful, stored

# Metrics are calibrated by their kind of tail. Pooled, spiky ones would hide the faults of the others, and light-tailed
# ones would make the others' ordinary values look rare.
USUAL, SPIKY, LIGHT = _OF_METRICS = [0, 3, 4]
_ENOUGH = (100, 500, 1000, 100, 500)  # observations for each stratum to have a table of its own
_FIRST_GUARD = 8.0  # until the first fit, only the grossest values are kept out
_GUARD_KNOWN = 200  # observations needed to estimate the quantile that sets the guard
_SETTLED = 4096  # observations, after which becoming common does not make an anomaly normal
_PLAINLY_ANOMALOUS = 5.0  # a score past which a settled histogram's bins are left out of the fit
_MEMORY = 4_000_000  # observations
_CLUSTER_GAP = 12  # ordinary observations of an entity that end a cluster of extreme ones

# A real metric now and then jumps by far more than its everyday noise foretells, with nothing wrong. Such glitches
# follow a power law: a raw score of this size is reached with at least this chance, which falls by this power.
_GLITCH_SIZE, _GLITCH_CHANCE, _GLITCH_INDEX = 8.0, 2e-4, 5.0
_GLITCH_SCORES = _GLITCH_INDEX * np.log10(np.maximum(EDGES, SMALLEST) / _GLITCH_SIZE) - math.log10(_GLITCH_CHANCE)

# An entity's current cluster of extreme raw scores, and the histogram bin in which its peak was counted.
# `climb` is a bit mask of the 16 bins below that one, marking those counted as the raw scores rose toward it.
_CLUSTER = record(gap_left="u1", stratum="u1", side="u1", bin="u2", climb="u2")


class Calibrator(Stateful):
    """Pools all entities. Each stratum and each side (below, above what was expected) is calibrated separately.

    A detector puts rows in strata past 0 if their raw scores are distributed otherwise, as those of new entities are.
    """

    counts: Array = stored("counts")
    tables: Array = stored("tables")
    guards: Array = stored("guards")
    clusters: Array = stored("clusters", rows="entities")
    counted: int = stored("counted")
    fitted_at: int = stored("fitted_at")
    bytes_per_entity = _CLUSTER.itemsize

    def __init__(self, *, metrics: int = 0) -> None:
        """If `metrics` is not 0, the strata of metrics hold the largest forecast error among so many."""
        self._metrics = metrics
        self.counts = np.zeros((len(_ENOUGH), 2, len(EDGES)))
        self.tables = np.zeros_like(self.counts)
        self.guards = np.full(2, _FIRST_GUARD)
        self.clusters = np.zeros(0, _CLUSTER)
        self.counted = self.fitted_at = 0

    @property
    def is_fitted(self) -> bool:
        return bool(self.tables[0, 0, -1])

    def reserve(self, entities: int) -> None:
        self.clusters = grown(self.clusters, entities)

    def forget(self, entities: Array) -> None:
        self.clusters[entities] = 0

    def score(self, raw_score: Array, stratum: Array, entity: Array, counts: Array, due: int = 0) -> Array:
        """NaN before the first fit. The rows where `counts` is not zero go into the histogram.

        `due` is how many observations there will have been by the next refit.
        """
        score = np.empty(len(raw_score))
        # A guard estimated from few raw scores may be too low. Every later raw score would then join one cluster
        # and go uncounted, so the guard would never be corrected. If few have been counted, use the first guard.
        is_stalled = self.fitted_at < min(_GUARD_KNOWN, due / 8)
        guards = np.maximum(self.guards, _FIRST_GUARD) if is_stalled else self.guards
        self.counted += _look_up_and_count(
            raw_score, stratum, entity, counts, self.clusters, guards, self.tables, self.counts, score
        )
        return score

    def refit(self, least: int) -> None:
        """If the histogram holds at least this many raw scores, and has grown by a fifth since the last fit."""
        fresh = self.counted - self.fitted_at
        if self.counted < least or fresh < min(self.fitted_at / 5, _MEMORY / 8):
            return
        apart = (self.counts.sum(axis=(1, 2)) >= _ENOUGH) & self.counts[1:].any()
        fits = [([stratum], self.counts[stratum]) for stratum in np.flatnonzero(apart).tolist()]
        if not apart.all():
            fits.append((np.flatnonzero(~apart).tolist(), self.counts.sum(axis=0)))
        is_plausible, self.guards = np.maximum(self.guards, _FIRST_GUARD)[:, None] >= EDGES, np.zeros(2)
        for strata, whole in fits:
            counts = whole
            if self.fitted_at >= _SETTLED and whole.sum() >= _SETTLED / 2:
                counts = whole * (self.tables[strata[0]] < _PLAINLY_ANOMALOUS)
            elif self.fitted_at >= _SETTLED and not self._metrics:  # a metric's spikes are there to be learned
                counts = whole * is_plausible  # a small stratum's table is too wary to call anything anomalous
            for side in range(2):
                score, guard = fit_tail(counts[side], counts.sum(), whole[side], is_metric=self._metrics > 0)
                self.tables[strata, side], self.guards[side] = score, max(self.guards[side], guard)
        if self._metrics:  # any of them may glitch, so the chances add up (Bonferroni)
            most = np.maximum(_GLITCH_SCORES - math.log10(self._metrics), 0.0)
            self.tables[_OF_METRICS] = np.minimum(self.tables[_OF_METRICS], most)
        self.tables += 1e-4 * np.arange(len(EDGES))  # so that a larger raw score never ties with a smaller
        if self.fitted_at >= _SETTLED:  # the earliest raw scores came from a model that had learned little
            self.counts *= 1 - fresh / min(self.counted, _MEMORY)
        self.fitted_at = self.counted


@kernel
def _look_up_and_count(
    raw_score: Array, strata: Array, entity: Array, wanted: Array,
    clusters: Array, guards: Array, tables: Array, counts: Array, score: Array,
) -> int:  # fmt: skip
    """Declusters by runs: an entity's raw scores past the guard that lie close together count once, at their peak.

    They make one incident, and counted singly a long attack would make its like look common. What lies between them
    is no sample of normal behaviour either, and nor is the climb that led up to them. Only a spiky
    metric's all count, since its clusters are its normal behaviour.
    """
    counted, fitted = 0, tables[0, 0, -1] > 0
    for row in range(len(raw_score)):
        prefetch(clusters, entity[min(row + AHEAD, len(entity) - 1)])
        size = abs(raw_score[row])
        if math.isnan(size):
            score[row] = math.nan
            continue
        place = size / SMALLEST if size < SMALLEST else 1 + BINS_PER_OCTAVE * math.log2(min(size, 1e300) / SMALLEST)
        edge, stratum, side = min(int(place), tables.shape[2] - 2), strata[row], int(raw_score[row] >= 0)
        below, above = tables[stratum, side, edge], tables[stratum, side, edge + 1]
        score[row] = below + (above - below) * (place - edge) if fitted else math.nan
        if not wanted[row]:
            continue
        cluster, extreme = clusters[entity[row]], fitted and size > guards[side] and stratum != SPIKY
        under_way, cluster.gap_left = cluster.gap_left > 0, _CLUSTER_GAP if extreme else max(cluster.gap_left, 1) - 1
        if not under_way:
            counted += 1
        elif extreme and edge > cluster.bin:
            peak = counts[cluster.stratum, cluster.side]
            peak[cluster.bin] = max(peak[cluster.bin] - 1, 0.0)
        else:
            continue
        counts[stratum, side, edge] += 1
        if 2 * size <= guards[side]:
            cluster.bin = 0
            continue
        rise = edge - cluster.bin if cluster.stratum == stratum and cluster.side == side and not under_way else -1
        cluster.climb = (cluster.climb << rise | 1 << rise >> 1) & 0xFFFF if 0 <= rise <= BINS_PER_OCTAVE else 0
        cluster.stratum, cluster.side, cluster.bin = stratum, side, edge
        if extreme:
            for bit in range(BINS_PER_OCTAVE):
                climbed = counts[stratum, side, edge - 1 - bit]
                counts[stratum, side, edge - 1 - bit] = max(climbed - (cluster.climb >> bit & 1), 0.0)
    return counted
