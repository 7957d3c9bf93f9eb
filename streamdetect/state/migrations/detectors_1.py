"""Format 1 to 2: what detectors and their calibration have learned. Only names change.

Format 1 does not say which method a tree belongs to, so a part is known by names that only it has together.
"""

import sys
from collections.abc import Collection
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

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
        }
    return {key: attributes[key] for key in ("method", "direction", "params")} | {"learned": learned}


def model(tree: State) -> State:
    """A detector with its calibration."""
    return _renamed(tree)


def entity(tree: State) -> State:
    """What a detector knew of one entity, kept so that an adoption can be undone."""
    return _renamed(tree)


def examples(tree: State) -> State:
    """The training examples of a method that learns from labels."""
    return _renamed(tree)


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(zip(_new_names(value, _KEYS), map(_renamed, value.values()), strict=True))
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if isinstance(value, np.ndarray) and (old := value.dtype.names):
        new = _new_names(old, _RECORD_FIELDS)
        return value.view([(name, value.dtype[place]) for place, name in enumerate(new)])
    return value


def _new_names(names: Collection[Any], renames: Renames) -> list[Any]:
    new = {old: name for marks, each in renames.items() if set(marks) <= set(names) for old, name in each.items()}
    return [new.get(name, name) for name in names]
