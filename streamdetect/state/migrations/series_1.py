"""Format 1 to 2: `series` was a different model. Its levels, scales, seasonal shapes and schedules carry over."""

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.stateful import State

_TRACK = record(
    origin="f8", unit="f8", resolution="f8", lowest="f8", highest="f8",
    count="f8", changes="f8", position="f8", pace="f8", events="f8",
    level="f8", slow_variance="f8", fast_variance="f8", roughness="f8", sixth_moments="2f8", spike_rate="f8",
    views="7f8", view_variances="7f8",
    recent="5f8", short_mean="f8", long_mean="f8", recent_error="f8",
    inputs="7f8", weights="7f8", moments="7f8", gram="(7,7)f8",
    excursion="f8", excursion_start="f8", excursion_mean="f8", return_evidence="f8",
    fast_onset="f8", slow_onset="f8", onset_learned="f8", has_changed="i8",
)  # fmt: skip
_SEASONS = record(
    slot="i8", count="f8", total="f8", error="f8", square="f8", peak="f8", peak_error="f8", raw_score="f8",
    jump="f8",
    has_excursion="?", has_onset="?", was_lenient="?", overruns="i8", in_episode="?", episode_start="i8", onsets="f8",
    onset_size="f8", visits="f8", per_visit="f8", noise="f8", phase="f8", quietest="f8",
    day="i8", kind="i8", day_total="f8", day_expected="f8", excess="(3,2)f8",
    jobs=(record(jump="f4", day="i4", votes="u1"), 48),
)  # fmt: skip
_SLOT = record(mean="f4", variance="f4", peak="f4", visits="u1", flagged="?", lenient="u1", shared="u1")
_FOLLOWED = 32  # observations, under which format 1 left a field to its baseline
_AVERAGED = 512  # observations, from which the variance of a mean over 16 is known well enough
_ROUGHNESS_CV = 0.425  # the coefficient of variation of the root of a standard normal's size
_MONDAY = 96  # hours since 1970
_EDGES = np.r_[0.0, 2.0 ** (np.arange(1024) / 16 - 6)]


def detector(tree: State) -> State:
    followed, *tables = tracks(*(tree[key] for key in ("tracks", "ranges", "days", "weeks", "spells")))
    entities = np.zeros(len(followed), record(place="i4", seen="f4", events="f4"))
    entities["place"] = followed * followed.cumsum()
    entities["seen"] = np.minimum(tree["baseline"]["entities"]["count"].max(axis=1), 16)
    taken = np.ones(len(tables[0]), np.bool_)
    return {"entities": entities, "taken": taken} | dict(zip(("tracks", "seasons", "slots"), tables, strict=True))


def calibrator(tree: State) -> State:
    """Forecast errors are on a new scale, so they start from their prior. Rows left to `baseline` move up a stratum."""
    counts, tables = tree["counts"][[0, 0, 1, 3, 4]], tree["tables"][[0, 0, 1, 3, 4]]
    counts[0] = 0.0
    if tables.any():
        prior = np.maximum(4 + 5 * np.log10(np.maximum(_EDGES, 1e-9) / 8), 0.0)
        tables[[0, 3, 4]] = prior + 1e-4 * np.arange(len(_EDGES))
    return tree | {"counts": counts, "tables": tables}


def tracks(old: Array, ranges: Array, days: Array, weeks: Array, spells: Array) -> list[Array]:
    """Which entities were followed, and the tracks, seasons and slots of those."""
    followed = np.asarray((old["count"] >= _FOLLOWED).any(axis=1))
    old, value, days, weeks, spells = (table[followed] for table in (old, ranges[:, :, 0], days, weeks, spells))
    centre, spread = value["centre"].astype(np.float64), value["spread"].astype(np.float64)
    track, seasons = np.zeros(old.shape, _TRACK), np.zeros(old.shape, _SEASONS)
    track["origin"], track["unit"], track["resolution"] = old["origin"] + old["unit"] * centre, old["unit"], old["step"]
    track["lowest"] = track["origin"] - old["unit"] * value["reach"][..., 0]
    track["highest"] = track["origin"] + old["unit"] * value["reach"][..., 1]
    track["count"] = track["changes"] = np.where(old["count"] >= _FOLLOWED, old["count"], 0)
    track["slow_variance"] = np.where(old["compared"] >= _FOLLOWED, old["day_variance"], spread**2)
    track["fast_variance"], track["roughness"] = old["usual_jumps"], 0.8
    track["view_variances"], track["sixth_moments"] = _view_variances(ranges[followed]), 2.6**6
    track["short_mean"] = track["long_mean"] = old["previous"] - centre
    track["recent"] = track["short_mean"][..., None]
    track["position"] = np.where(old["latest"], 2 * (old["latest"] - _MONDAY), 0.0)

    slots = np.zeros((*old.shape, 2 * (days.shape[2] + weeks.shape[2])), _SLOT)
    if slots.size:
        halves = np.concatenate([_half_hours(days, 0), _half_hours(weeks, _MONDAY)], axis=2)
        slots["visits"], slots["variance"] = halves["visits"], 1.0
        slots["mean"] = np.where(halves["visits"], halves["mean"] - centre[..., None], 0.0)
        seasons["slot"], seasons["phase"], seasons["quietest"] = (
            track["position"],
            old["phase"],
            slots["mean"].min(axis=2),
        )
        seasons["visits"], seasons["per_visit"], seasons["noise"] = 48, 1.0, 0.1
        for place in np.ndindex(old.shape):
            _keep_schedules(spells[place], slots[place])
    return [followed, track, seasons, slots]


def _view_variances(ranges: Array) -> Array:
    """How far errors average out. Where format 1 did not measure that, they are taken not to, until they are seen to.

    Its views 0, 5 and 6 were the value's means over 1, 4 and 16, views 1, 8 and 9 the same less the time of day's usual
    value, and view 11 the mean roughness over 16.
    """
    variances = np.ones((*ranges.shape[:2], 7))
    for place in np.ndindex(ranges.shape[:2]):
        old, new = ranges[place], variances[place]
        means = old[[1, 8, 9] if old["count"][9] >= _AVERAGED else [0, 5, 6]]
        if means["count"].min() >= _AVERAGED and means["spread"].all():
            shares = 2 * np.log(means["spread"] / means["spread"][0])
            new[2:6] = np.exp(np.interp(np.log([1, 3, 10, 40]), np.log([1, 4, 16]), shares))  # of the slow error
        if old["count"][11] >= _AVERAGED and old["centre"][11]:
            new[6] = (old["spread"][11] / old["centre"][11] / _ROUGHNESS_CV) ** 2
    return np.minimum(variances, 1.0)


def _half_hours(hours: Array, first: int) -> Array:
    """From hour `first` on. Each half leans toward its neighbour, as the line between two hours' means did."""
    hours = np.roll(hours[["mean", "visits"]].astype(record(mean="f8", visits="u1")), -first, axis=2)
    halves = hours.repeat(2, axis=2)
    for half, shift in enumerate((1, -1)):
        beside = np.roll(hours, shift, axis=2)
        halves["mean"][..., half::2] += np.where(beside["visits"], (beside["mean"] - hours["mean"]) / 4, 0.0)
    return halves


def _keep_schedules(spells: Array, slots: Array) -> None:
    """An excursion that came a day or a week after another was excused, and its slots now expect it."""
    for spell in spells[spells["peak"] != 0]:
        for first, hours in ((0, 24), (48, 168)):
            if (np.abs(spell["start"] - hours - spells["start"]) <= 0.25).any():
                start = 2 * (spell["start"] - _MONDAY)
                covered = first + np.arange(int(start), int(start + 2 * spell["hours"]) + 1) % (2 * hours)
                slots["peak"][covered], slots["lenient"][covered] = spell["peak"], 3
