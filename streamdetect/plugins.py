"""Methods, sources and destinations that other packages add through entry points.

Look here only for a name that is not built in: listing entry points reads the metadata of every installed package.
"""

import inspect
from importlib import metadata
from typing import Any, Literal

from streamdetect.errors import ConfigError

Group = Literal["methods", "sources", "destinations"]


def names(group: Group) -> list[str]:
    """The installed plug-ins of a group. None of them is imported."""
    return sorted(metadata.entry_points(group=f"streamdetect.{group}").names)


def load(group: Group, name: str) -> Any:
    """Import the object that is registered under `name`, or raise a ConfigError."""
    found = metadata.entry_points(group=f"streamdetect.{group}", name=name)
    targets = sorted({entry.value for entry in found})
    if not targets:
        raise ConfigError(f"no installed package adds {name!r} to the {group}. Install the one that does.")
    if len(targets) > 1:
        raise ConfigError(f"several packages add {name!r} to the {group}: {', '.join(targets)}. Uninstall all but one.")
    try:
        return found[name].load()
    except Exception as error:
        raise ConfigError(
            f"the plug-in {name!r} cannot be imported from {targets[0]} ({type(error).__name__}: {error}). "
            "Reinstall or upgrade its package."
        ) from error


def load_class(group: Group, name: str, base: type) -> Any:
    """The same for a class, which must implement `base`."""
    kind = load(group, name)
    if not (inspect.isclass(kind) and issubclass(kind, base)):
        public = ".".join([*base.__module__.split(".")[:2], base.__name__])
        raise ConfigError(f"the plug-in {name!r} must be a subclass of {public}, not {kind!r}.")
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        raise ConfigError(f"the plug-in {name!r} does not implement {' and '.join(missing)}.")
    return kind
