"""Typed settings, read and checked from YAML, JSON or a mapping."""

from streamdetect.config.destinations import OWN_WATCH, Destination
from streamdetect.config.measures import Measure
from streamdetect.config.quantities import Budget, MinChange, format_duration
from streamdetect.config.reading import Plugin
from streamdetect.config.service import Storage, Web
from streamdetect.config.settings import Config, LabelsConfig, Maintenance, load_config
from streamdetect.config.sources import Address
from streamdetect.config.watches import WatchConfig

__all__ = [
    "OWN_WATCH",
    "Address",
    "Budget",
    "Config",
    "Destination",
    "LabelsConfig",
    "Maintenance",
    "Measure",
    "MinChange",
    "Plugin",
    "Storage",
    "WatchConfig",
    "Web",
    "format_duration",
    "load_config",
]
