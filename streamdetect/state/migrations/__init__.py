"""The number of the stored format, and the steps that bring older state up to it.

One number covers checkpoints, journals and `Monitor.save()`. A step takes plain data (dicts, lists, numbers, text and
arrays) and returns plain data. It imports nothing from the classes that load the result, since those go on changing.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from streamdetect.errors import StateError
from streamdetect.state.migrations import detectors_1, monitor_1, service_1
from streamdetect.stateful import SchemaError

Step = Callable[[Any], Any]


class Migration(NamedTuple):
    """From one format to the next: a step for each thing that is stored on its own."""

    monitor: Step  # what `Monitor.state()` gives
    library: Step  # the pickled state of a `streamdetect.Detector`
    header: Step  # the rest of a checkpoint
    entry: Step  # one entry of a journal


# By the format that each starts from.
MIGRATIONS = {
    1: Migration(monitor_1.monitor, detectors_1.library, service_1.header, service_1.entry),
}
FORMAT = max(MIGRATIONS) + 1


def migrated(what: Literal["monitor", "library", "header", "entry"], data: Any, number: object) -> Any:
    """`data`, which was stored in format `number`, in today's format. It may be changed in place."""
    if not isinstance(number, int) or number < min(MIGRATIONS):
        raise SchemaError(f"expected the number of a format, found {number!r}", "format")
    if number > FORMAT:
        raise StateError(f"it is of format {number}, and this version reads up to {FORMAT}. Upgrade streamdetect.")
    for older in range(number, FORMAT):
        try:
            data = getattr(MIGRATIONS[older], what)(data)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise SchemaError(f"it is marked as format {number}, but is not laid out so ({error!r})") from error
    return data
