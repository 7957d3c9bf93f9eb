"""Moves an entity's forecasts to a new normal, from a sample of it. The seasons keep their shape."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contextual.series.forecasts import CLIP, PRIOR_COUNT
from streamdetect.detectors.contextual.series.seasons import DAY, WEEK, expect

_FLAT = 0.05  # of the seasons' variance. A sample that spans less, such as a weekend's, says little of their size.
_MOVED = 0.1  # the share of a field's sample that must be plainly unusual, which is more than spikes make up
_WHOLE_DAY = 0.8 * DAY  # a sample that spans this many slots holds both day and night


def relearn(sample: Array, positions: Array, tracks: Array, seasons: Array, slots: Array, are_totals: Array) -> None:
    """Only the fields that have moved, or all if none has. The others know their scale better than a sample does."""
    moved: list[tuple[Any, ...]] = []
    unmoved = moved.copy()
    for values, track, season, own_slots, is_total in zip(sample.T, tracks, seasons, slots, are_totals, strict=True):
        if not (track["count"] and (known := ~np.isnan(values)).any()):
            continue
        values, own_positions, variance = values[known], positions[known], track["slow_variance"]
        old, relative = np.zeros(len(values)), np.ones(len(values))
        if len(own_slots):
            old, relative = np.array([expect(season, own_slots, at, variance)[:2] for at in own_positions.tolist()]).T
        error = (values - track["origin"]) / track["unit"] - track["level"] - old
        has_moved = track["excursion"] > 1 or np.mean(np.abs(error) > CLIP * np.sqrt(relative * variance)) > _MOVED
        field = values, own_positions, old, relative, track, season, own_slots, is_total
        (moved if has_moved else unmoved).append(field)
    for field in moved or unmoved:
        _refit(*field)


def _refit(
    values: Array, positions: Array, old: Array, relative: Array, track: Any, season: Any, slots: Array, is_total: bool
) -> None:
    """Regress the new values on the `old` seasons. The slope rescales the seasons, and the residuals give the scale."""
    track["lowest"], track["highest"] = min(track["lowest"], values.min()), max(track["highest"], values.max())
    new = (values - track["origin"]) / track["unit"]
    weight = 1 / np.maximum(relative, 1.0)  # a job or a noisy hour says less
    bounds = np.quantile(new - old, [0.02, 0.98], method="nearest")
    new = old + np.clip(new - old, *bounds)  # a spike among them is no part of the change
    old_mean, new_mean = np.average(old, weights=weight), np.average(new, weights=weight)
    (old_variance, covariance), (_, new_variance) = np.cov(old, new, aweights=weight, ddof=0)
    # Seasons no larger than the noise say nothing of the slope, which is then left at one.
    doubt = (new_variance + track["slow_variance"]) / len(new) + 1e-300
    if slots["visits"].any():
        doubt += old_variance * (_FLAT * slots["mean"][slots["visits"] > 0].var() / (old.var() + doubt)) ** 2
    slope = max((covariance + doubt) / (old_variance + doubt), 0.0)
    # Part of a day shows the level, but neither the size of the seasons nor the scale at the other hours.
    if is_partial := len(slots) and np.ptp(positions) < _WHOLE_DAY:
        before, after = (track["origin"] + track["unit"] * each for each in (track["level"] + old_mean, new_mean))
        slope = after / before if is_total and min(before, after) > 0 else 1.0
    level = new_mean - slope * old_mean
    squares = (new - level - slope * old) ** 2
    # The calm hours stay calmer than the rest only if the residuals are likelier so.
    if not is_partial and _deviance(squares, 1 / weight) < _deviance(squares, relative):
        slots["variance"], relative = np.maximum(slots["variance"], 1.0), 1 / weight
    variance = max(np.mean(squares / relative), track["slow_variance"] * (slope if is_partial else 1 / len(new)))
    stretch = math.sqrt(variance) or 1.0

    track["origin"] += track["unit"] * level
    track["unit"] *= stretch
    track["fast_variance"] = min(track["fast_variance"] / (track["slow_variance"] or 1.0), 1.0) or 1.0
    track["slow_variance"] = variance / stretch**2
    track["recent"] = track["short_mean"] = track["long_mean"] = (new[-1] - level) / stretch
    track["count"] = track["changes"] = PRIOR_COUNT + len(new)  # so that what was guessed wrongly is soon put right
    for name in ("level", "recent_error", "views", "excursion"):
        track[name] = 0
    slots["mean"] *= slope / stretch
    slots["visits"] = np.minimum(slots["visits"], 2)
    slots["peak"] *= max(slope, 1.0) / stretch
    season["jobs"]["jump"] *= max(slope, 1.0) / stretch
    if len(slots):  # the change itself is no job, but a weekly one on another day still is
        covered = math.floor(positions.min()) + np.arange(min(int(np.ptp(positions)) + 2, WEEK))
        covered = np.r_[covered % DAY, DAY + covered % WEEK]
        slots["flagged"][covered] = slots["lenient"][covered] = 0
    for name in ("count", "total", "error", "square", "jump", "has_excursion"):  # the visit under way
        season[name] = 0


def _deviance(squares: Array, relative: Array) -> float:
    """Of normal errors with these relative variances and the best common scale, for each error."""
    return float(np.log(np.mean(squares / relative) + 1e-300) + np.log(relative).mean())
