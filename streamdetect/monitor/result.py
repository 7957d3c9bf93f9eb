"""What a monitor returns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from streamdetect.arrays import Array
from streamdetect.monitor.incidents.incident import Change, Incident


@dataclass
class Result:
    """What one call gave: a score for each event, NaN where it was not scored, and what happened to incidents."""

    scores: dict[str, Array]  # for each watch
    flags: dict[str, Array]  # for each watch, the events that it found anomalous
    changes: list[Change]

    @cached_property
    def anomalous(self) -> Array:
        """To any watch."""
        return reduce(np.logical_or, self.flags.values())

    @cached_property
    def score(self) -> Array:
        """The highest over the watches."""
        return reduce(np.fmax, self.scores.values())

    @property
    def incidents(self) -> list[Incident]:
        """The latest state of each incident that changed."""
        return list({change.incident.id: change.incident for change in self.changes}.values())

    @staticmethod
    def joined(watches: Collection[str], parts: Sequence["Result"], changes: Sequence[Change] = ()) -> "Result":
        """One part after another, and then further changes."""
        return Result(
            {name: np.concatenate([np.zeros(0), *(part.scores[name] for part in parts)]) for name in watches},
            {name: np.concatenate([np.zeros(0, bool), *(part.flags[name] for part in parts)]) for name in watches},
            [*(change for part in parts for change in part.changes), *changes],
        )
