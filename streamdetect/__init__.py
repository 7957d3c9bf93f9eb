"""A streaming anomaly monitor: events in, explained incidents and metrics out."""

import importlib
from typing import TYPE_CHECKING, Any

from streamdetect.errors import ConfigError, InputError, StreamdetectError

if TYPE_CHECKING:
    from streamdetect.library.detector import Detector, Reason
    from streamdetect.library.river_detector import RiverDetector
    from streamdetect.monitor import Change, EventScore, Incident, Monitor, Result

__all__ = [
    "Change",
    "ConfigError",
    "Detector",
    "EventScore",
    "Incident",
    "InputError",
    "Monitor",
    "Reason",
    "Result",
    "RiverDetector",
    "StreamdetectError",
]
_MODULES = {"Detector": "library.detector", "Reason": "library.detector", "RiverDetector": "library.river_detector"}


def __getattr__(name: str) -> Any:
    # Loading the compiler takes a third of a second, and River a second, which `streamdetect --help` should not pay.
    if name in __all__:
        return getattr(importlib.import_module(f"streamdetect.{_MODULES.get(name, 'monitor')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
