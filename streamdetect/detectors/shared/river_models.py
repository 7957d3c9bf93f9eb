"""A River regressor or forecaster, made from its name and arguments in a config."""

import importlib
import inspect
from contextlib import suppress
from typing import Any

# A name, such as "river.tree.HoeffdingTreeRegressor", or {name: arguments}. An argument may be a ModelSpec too.
ModelSpec = str | dict[str, dict[str, Any]]

# Defaults for River's trees, whose own wait for far more points than a sample has before they split.
_EAGER = {"grace_period": 20, "delta": 0.1, "tau": 0.5}
_TRIAL = 64  # observations


def build(spec: Any) -> Any:
    """Only River's own model classes are called, so a config cannot run anything else."""
    if isinstance(spec, list):
        return [build(each) for each in spec]
    name, arguments = next(iter(spec.items())) if isinstance(spec, dict) and len(spec) == 1 else (spec, {})
    if not (isinstance(name, str) and name.startswith("river.")):
        return _typed(spec) if isinstance(spec, str) else spec
    module, _, attribute = name.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        kind = None
    if not (isinstance(kind, type) and issubclass(kind, importlib.import_module("river.base").Base)):
        raise ValueError(f"River has no model {name!r}")
    known = inspect.signature(kind).parameters
    defaults = {"seed": 0} | (_EAGER if "grace_period" in known and hasattr(kind, "predict_one") else {})
    defaults = {key: value for key, value in defaults.items() if key in known}
    return kind(**defaults | {key: build(value) for key, value in arguments.items()})


def _typed(text: str) -> Any:
    """A config file gives every argument as text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def is_forecaster(model: Any) -> bool:
    return isinstance(model, importlib.import_module("river.time_series.base").Forecaster)


def features(row: list[float]) -> dict[str, float]:
    """Named by text, since River's field-aware models split the names."""
    return {f"x{place}": value for place, value in enumerate(row)}


def check(spec: ModelSpec, *, forecasters: bool) -> None:
    """Raise ValueError, saying why, for a model that cannot serve. It is tried, since River checks few arguments."""
    try:
        model, base = build(spec), importlib.import_module("river.base")
        if isinstance(model, base.MultiTargetRegressor):
            raise ValueError(
                f"{type(model).__name__} predicts several targets, and here each field has a model of its own. "
                "Name a regressor of one target, such as river.tree.HoeffdingTreeRegressor"
            )
        if not (isinstance(model, base.Regressor) or (forecasters and is_forecaster(model))):
            wanted = "regressors or forecasters" if forecasters else "regressors (its forecasters serve `series`)"
            raise ValueError(f"it must name one of River's {wanted}, such as river.tree.HoeffdingTreeRegressor")
        for step in range(_TRIAL):
            value = 1 + step % 7 / 7
            model.learn_one(value) if is_forecaster(model) else model.learn_one(features([step % 2, 1.0]), value)
        if not is_forecaster(model):
            float(model.predict_one(features([0.0, 1.0])))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        hint = ". Give its arguments as `model: {NAME: {argument: value}}`" if isinstance(error, TypeError) else ""
        raise ValueError(f"`model` cannot serve: {error}{hint}") from None
