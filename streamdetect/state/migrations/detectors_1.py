"""Format 1 to 2: what detectors and their calibration have learned.

Format 1 does not say which method a tree belongs to, so a part is known by names that only it has together.
"""

import sys
from collections.abc import Collection
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.state.migrations import series_1
from streamdetect.stateful import State, unpack

Renames = dict[tuple[str, ...], dict[str, str]]  # by the names that identify a part: its old names, and their new ones

_KEYS: Renames = {
    ("steps", "owners", "owned"): {"steps": "clock", "owned": "owners_numbered"},  # methods with their own window
    ("hands", "latest"): {"hands": "position"},  # their clock
    ("population", "habit"): {"habit": "pooled"},  # dense_subgraph
    ("table", "worst"): {"worst": "latest_anomaly"},  # cube
    ("joins", "opening"): {"opening": "first_rows"},  # compression
    ("stand_in", "baselines"): {"stand_in": "fallback"},  # methods that learn from labels
    ("taught", "corrected"): {"taught": "labelled"},  # their examples
}
_RECORD_FIELDS: Renames = {
    ("oddness",): {"oddness": "raw_score"},
    ("swing", "turn"): {"spread": "scale", "swing": "floored_scale", "turn": "phase"},  # zscore, mad, iqr, grubbs
    ("cooling",): {"cooling": "gap_left"},  # rare, compression, markov
    ("known", "last", "lately"): {"lately": "ewma"},  # ensemble
    ("latitude", "spread"): {"spread": "variance"},  # region
    ("leaning", "repeats"): {"leaning": "autocorrelation"},  # segment
    ("judged", "commonest"): {"judged": "scored", "swing": "deviation"},  # subsequence
    ("position", "lesson"): {"lesson": "serial"},  # labelled examples
    ("noted", "taught"): {"taught": "labelled"},  # examples that wait for a label
}
_EDGES = np.r_[0.0, 2 ** (np.arange(1024) / 16 - 6)]  # of the calibration's bins
_LONG_TAIL = 3.0  # the 99th percentile of a field's departures, in scales; a normal field's is 2.6
_BASELINE_FIELD = record(
    unit="f8", step="f8", lowest="f8", highest="f8", draws="i8", pairs="f8", past="f8", coming="f8", covariance="f8",
    strength="f8", second="f8", fourth="f8", kind="i2", law="i2", growing="i2", averaged="i2",
)  # fmt: skip
_BASELINE_ENTITY = record(
    mean="f8", variance="f8", latest="f8", recent="f8", seen="f4", count="f4", weight="f4", freedom="f4",
    events="f4", zeros="f4", drift="f4", drift_square="f4",
)  # fmt: skip
_BASELINE_GROUP = record(mean="f8", variance="f8", noise="f8", dispersion="f8", weight="f8", pairs="f8", members="f8")
_STEP_CLOCK = record(now="f8", step="i8", events="i8", is_wary="?")


# A pickle of format 1 names a class in a module that has since moved. It is loaded as a holder of attributes.
_moved = sys.modules.setdefault("streamdetect.monitor.entities", ModuleType("streamdetect.monitor.entities"))
vars(_moved)["EntityTable"] = SimpleNamespace


def library(attributes: State) -> State:
    """Format 1 pickled the attributes of a `streamdetect.Detector` as they were."""
    learned = None
    if attributes["_scorer"]:
        layout, packed = attributes["_scorer"]
        learned = {
            "fields": attributes["_fields"],
            "categories": attributes["_categories"],
            "per_entity": layout.per_entity,
            "entities": {key: vars(attributes["_entities"])[key] for key in ("rows", "free", "vacant", "evicted")},
            "model": model(unpack(packed)),
            "examples": None,
        }
    return {key: attributes[key] for key in ("method", "direction", "params")} | {"learned": learned}


def model(tree: State) -> State:
    """A detector with its calibration."""
    return _renamed(tree)


def entity(tree: State) -> State:
    """What a detector knew of one entity, kept so that an adoption can be undone."""
    rows = tree["rows"]
    if len(rows) == 7 and "common_swing" in (rows[1].dtype.names or ()):
        _, tracks, ranges, days, weeks, spells, baseline = rows
        return {"rows": [_renamed(baseline)], "track": series_1.tracks(tracks, ranges, days, weeks, spells)[1:]}
    return _renamed(tree)


def examples(tree: State) -> State:
    """The training examples of a method that learns from labels."""
    new = _renamed(tree)
    rows, first = new["waiting"]["rows"], new["waiting"]["first"]
    columns = {"position": first + np.arange(len(rows)), "seen": rows, "weight": np.ones(len(rows), np.float32)}
    totals = np.array([0, new["normal"]["offered"], new["anomalous"]["offered"]], np.float64)
    return new | {"waiting": {"columns": columns}, "share": 1.0, "totals": totals, "delays": np.zeros(0, np.int64)}


def _renamed(value: Any) -> Any:
    if isinstance(value, dict) and {"unsettled", "runs"} <= set(value):
        return _scorer(value)
    if isinstance(value, dict) and {"tracks", "ranges"} <= set(value):
        return series_1.detector(value) | {"baseline": _baseline(value["baseline"])}
    if isinstance(value, dict) and {"sample", "admitted"} <= set(value) and "drawn" not in value:
        return _renamed(value | {"drawn": 0})
    if isinstance(value, dict) and "stand_in" in value and "odds" not in value:
        return _renamed(value | {"odds": value["fitted_at"][1] / max(value["fitted_at"][0], 1)})
    if isinstance(value, dict) and {"fields", "entities", "groups", "opening"} <= set(value):
        return _baseline(value)
    if isinstance(value, np.ndarray) and "suspicion" in (value.dtype.names or ()):
        return _baseline_entities(value)
    if isinstance(value, np.ndarray) and value.dtype.names == ("now", "step", "events", "behind"):
        return np.array([(now, step, events, False) for now, step, events, _ in value.tolist()], _STEP_CLOCK)
    if isinstance(value, dict):
        return _extended(dict(zip(_new_names(value, _KEYS), map(_renamed, value.values()), strict=True)))
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if isinstance(value, np.ndarray) and (old := value.dtype.names):
        new = _new_names(old, _RECORD_FIELDS)
        return value.view([(name, value.dtype[place]) for place, name in enumerate(new)])
    return value


def _extended(part: State) -> State:
    """With what format 2 added to it, empty."""
    if {"clock", "cells", "totals"} <= set(part) and "latitude" in part["cells"].dtype.names:  # region
        for key, added in (("cells", {"held_until": "i8", "kept": "f8"}), ("totals", {"held_until": "i8"})):
            fields = {name: part[key].dtype[name].str for name in part[key].dtype.names}
            dtype = record(**added | fields)
            part[key] = _table(dtype, **{name: part[key][name] for name in fields})
        part["log"], part["logged"] = np.zeros(0, record(time="f8", owner="i8", latitude="f4", longitude="f4")), 0
    if {"clock", "graph", "widest"} <= set(part):  # subgraph, whose graph of repeated pairs begins now
        recent = {key: part.pop(key) for key in ("graph", "shapes", "totals")}
        edges, dtype = recent["graph"][4], record(clock="f8", time="f8", pair="u8", knot="u8")
        recent["graph"][4] = _table(dtype, **{name: edges[name] for name in edges.dtype.names})
        lasting = {key: np.zeros_like(recent[key]) for key in ("shapes", "totals")} | {"widest": np.r_[1.0, 1.0, 2.0]}
        lasting["graph"] = [*map(np.zeros_like, recent["graph"][:-1]), np.ones(2, np.int64)]
        part["recent"] = recent | {"widest": np.r_[part.pop("widest"), 2.0], "first_step": 0}
        part["partners"] = np.zeros(2 * len(recent["graph"][0]), recent["shapes"].dtype)
        part["lasting"] = lasting | {"first_step": int(part["clock"]["position"]["step"][0])}
    return part


def _scorer(tree: State) -> State:
    """The histogram keeps its bins. The tables stand until they are next fitted to it."""
    calibrator = {key: tree[key] for key in ("guards", "counted")} | {
        "counts": np.concatenate([tree["counts"], np.zeros_like(tree["counts"][:2])]),  # two strata for metrics
        "tables": tree["tables"][[0, 1, 2, 0, 0]],
        "fitted_at": tree["calibrated"],
        "clusters": np.zeros(
            len(tree["unsettled"]), record(gap_left="u1", stratum="u1", side="u1", bin="u2", climb="u2")
        ),
    }
    if "tracks" in tree["detector"].get("inner", tree["detector"]):
        calibrator = series_1.calibrator(calibrator)
    if "sample" in tree["detector"] and tree["detector"]["fitted_on"] and not tree["detector"]["baselines"]:
        calibrator = _for_long_tails(calibrator, tree["detector"])
    kept = {key: tree[key] for key in ("seen", "epoch_end")}
    return kept | {"detector": _renamed(tree["detector"]), "calibrator": calibrator}


def _for_long_tails(calibrator: State, detector: State) -> State:
    """Format 1 lowered the raw scores of sparse counts, and local methods' of skewed fields, so its tables would page.

    Where the sample has such a field they are held to a power law, until they are next fitted, to new counts alone.
    """
    sample, reach = detector["fitted_on"][0], 0.0
    for values in sample.T:
        apart = np.sort(np.abs((known := values[~np.isnan(values)]) - np.median(known if len(known) else 0)))
        if apart.any() and ("recent" not in detector or len(np.unique(apart)) < 10):  # an ensemble is not local
            scale = np.sqrt(np.mean(np.minimum(apart, apart[len(apart) * 98 // 100] or np.inf) ** 2))
            reach = max(reach, apart[len(apart) * 99 // 100] / scale)
    if reach < _LONG_TAIL or not calibrator["fitted_at"]:
        return calibrator
    power_law = np.maximum(2 + 3 * np.log10(np.maximum(_EDGES, _EDGES[1]) / (1.5 * reach)), 0.0)
    return calibrator | {
        "counts": np.zeros_like(calibrator["counts"]),
        "tables": np.minimum(calibrator["tables"], power_law),
        "guards": np.maximum(calibrator["guards"], 2 * reach),
        "counted": 0,
        "fitted_at": 0,
    }


def _baseline(tree: State) -> State:
    """Every field stays a measurement on the scale that it had, since that is what its levels were learned on."""
    fields, groups, opening = tree["fields"], tree["groups"], tree["opening"]
    tree = {key: value for key, value in tree.items() if key not in ("steps", "drawn")}
    kept = {name: fields[name] for name in ("unit", "step", "lowest", "kind", "growing")}
    return tree | {
        "fields": _table(_BASELINE_FIELD, **kept, highest=np.inf, strength=fields["borrowed"]),
        "entities": _baseline_entities(tree["entities"]),
        "groups": _table(
            _BASELINE_GROUP,
            **{name: groups[name] for name in ("mean", "variance", "weight", "members")},
            noise=1.0,
            dispersion=groups["within"],
            pairs=groups["within_weight"],
        ),
        "opening": opening and [*opening, np.ones(len(opening[0]))],  # the events behind each row
    }


def _baseline_entities(old: Array) -> Array:
    """The variance was over all values. Now it has lost a degree of freedom, and a repeated value counts an eighth."""
    count = old["count"].astype(np.float64)
    freedom = np.maximum(count - 1, 0.0)
    freedom -= 7 / 8 * np.minimum(old["repeats"], freedom)
    variance = old["variance"] * count / np.maximum(freedom, 1 / 8)
    return _table(
        _BASELINE_ENTITY,
        **dict.fromkeys(("mean", "recent"), old["mean"]),
        **dict.fromkeys(("seen", "count", "weight"), count),
        variance=variance,
        latest=old["latest"],
        freedom=freedom,
        events=count > 0,
    )


def _table(dtype: np.dtype[Any], **columns: Any) -> Array:
    """Records in the shape of the first column. Fields that are not given are zero."""
    table = np.zeros(next(iter(columns.values())).shape, dtype)
    for name, column in columns.items():
        table[name] = column
    return table


def _new_names(names: Collection[Any], renames: Renames) -> list[Any]:
    new = {old: name for marks, each in renames.items() if set(marks) <= set(names) for old, name in each.items()}
    return [new.get(name, name) for name in names]
