"""One watch over a whole scan, in a few hundred points however many events there are."""

from collections.abc import Callable, Sequence
from datetime import tzinfo

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.scorer import Scores
from streamdetect.monitor.features.features import Observed
from streamdetect.monitor.watch import Watch
from streamdetect.web import Chart, Points, draw
from streamdetect.web.evidence import is_unbroken, narrowed
from streamdetect.web.wording import is_count

STRETCHES = 320
_MOST_FIELDS = 4
_MOST_SPANS = 1000
_TIME, _RANK, _ANOMALOUS, _DETAILS = range(4)
_FLAGGED_FIRST = 1e9  # above any score


class Thinned:
    """Of each stretch of time, the point of highest rank, and with `firsts` also the first, which is a usual one."""

    def __init__(self, details: int, *, firsts: bool) -> None:
        self.table = np.zeros((0, _DETAILS + details))
        self._firsts = firsts

    def add(self, time: Array, rank: Array, anomalous: Array, details: Callable[[Array], Array]) -> None:
        """`details` is asked only about the points that are kept."""
        if not len(time):
            return
        old = self.table
        times, ranks = np.concatenate([old[:, _TIME], time]), np.concatenate([old[:, _RANK], rank])
        # Widths that double keep each earlier stretch whole, so its peak is still among the points.
        width = 2.0 ** np.ceil(np.log2(max(np.ptp(times), 1e-3) / STRETCHES))
        stretch = np.floor(times / width)
        stretch = (stretch - stretch.min()).astype(np.intp)
        kept = _highest(stretch, ranks)
        if self._firsts:
            kept = np.union1d(kept, _highest(stretch, -times))
        new = kept[kept >= len(old)] - len(old)
        rows = np.column_stack([time[new], rank[new], anomalous[new], details(new)])
        self.table = np.concatenate([old[kept[kept < len(old)]], rows])

    def points(self, first: int) -> Points:
        """In time order, with the three details from `first` on as the value and its range."""
        table = self.table[np.argsort(self.table[:, _TIME], kind="stable")]
        value, low, high = table[:, _DETAILS + first :][:, :3].T
        return Points(table[:, _TIME], value, low, high, table[:, _ANOMALOUS])


def _highest(stretch: Array, rank: Array) -> Array:
    best = np.full(stretch.max() + 1, -np.inf)
    np.maximum.at(best, stretch, rank)
    tied = np.flatnonzero(rank == best[stretch])
    return tied[np.unique(stretch[tied], return_index=True)[1]]


class Overview:
    """Subscribes to a watch, to see every observation."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        watch.subscribe(self)
        # The values of many entities, each with a range of its own, would make no sense on one chart.
        is_one_series = not watch.config.by and len(watch.config.fields) <= _MOST_FIELDS
        self._fields = [measure.text for measure in watch.config.fields] if is_one_series else []
        self._scores, self._values = Thinned(3, firsts=False), Thinned(3 * len(self._fields), firsts=True)
        self._spans: list[tuple[float, float]] = []

    def observe(self, observed: Observed, scores: Scores, flagged: Array) -> None:
        observations, score, threshold = observed.observations, scores.score, self._watch.threshold
        anomalous = np.zeros(observations.size, np.bool_)
        anomalous[flagged] = True
        rank = np.nan_to_num(score) + _FLAGGED_FIRST * anomalous

        def keep(thinned: Thinned, rows: Array, details: Callable[[Array], Array]) -> None:
            thinned.add(observations.time[rows], rank[rows], anomalous[rows], lambda new: details(rows[new]))

        def against_threshold(rows: Array) -> Array:
            return np.column_stack([score[rows], np.zeros(len(rows)), np.full(len(rows), threshold)])

        def against_range(rows: Array) -> Array:
            details = np.full((len(rows), 3 * len(self._fields)), np.nan)
            details[:, ::3] = observations.values[rows]
            for place in np.flatnonzero(~np.isnan(score[rows])):
                explanation = scores.explain(int(rows[place]))
                details[place, 1::3], details[place, 2::3] = explanation.low, explanation.high
            return details

        # An open window can pass the threshold without alerting, which would look like a missed incident.
        whole = np.ones(len(score), np.bool_) if observed.of_event is None else ~observed.of_event
        keep(self._scores, np.flatnonzero((whole | anomalous) & ~np.isnan(score)), against_threshold)
        if self._fields:
            keep(self._values, np.flatnonzero(whole), against_range)

    def forget(self, entities: Array) -> None:
        """It keeps nothing by entity."""

    def shade(self, first: float, last: float) -> None:
        """Mark an incident's stretch of time."""
        self._spans.append((first, last))
        if len(self._spans) > _MOST_SPANS:
            self._spans = _merged(self._spans)

    def score_chart(self, zone: tzinfo | None, extent: Sequence[float]) -> Chart | None:
        return self._draw("score", self._scores.points(0), zone, extent)

    def field_charts(self, zone: tzinfo | None, extent: Sequence[float]) -> list[Chart]:
        charts = []
        for number, field in enumerate(self._fields):
            points = self._values.points(3 * number)
            if len(self._fields) > 1:  # one that kept to its range is not to blame
                strayed = (points.value < points.low) | (points.value > points.high)
                points = points._replace(anomalous=points.anomalous * strayed)
            points = narrowed(points)
            charts.append(
                self._draw(field, points._replace(low=points.low.clip(0)) if is_count(field) else points, zone, extent)
            )
        return list(filter(None, charts))

    def _draw(self, title: str, points: Points, zone: tzinfo | None, extent: Sequence[float]) -> Chart | None:
        return draw(title, points, _merged(self._spans), zone, joined=is_unbroken(points.time), extent=extent)


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Those that a chart could not tell apart become one."""
    gap = 2 * np.ptp(spans) / STRETCHES if spans else 0
    merged: list[tuple[float, float]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + gap:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
