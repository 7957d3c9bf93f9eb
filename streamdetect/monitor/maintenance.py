"""Which observations fall in planned maintenance."""

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config, Maintenance
from streamdetect.events import Column, TimeReader


class MaintenanceSchedule:
    """The spans of maintenance that apply to one watch. A window is in a span if any part of it is."""

    def __init__(self, config: Config, watch: str) -> None:
        spans = [span for span in config.maintenance if not span.watches or watch in span.watches]
        self._muting = [span for span in spans if span.mute]
        self._pausing = [span for span in spans if not span.learn]
        self._window = config.watches[watch].window or 0.0
        self._times = TimeReader("s", config.timezone)

    def muted(self, time: Array) -> Array:
        return self._covered(self._muting, time)

    def learning_paused(self, time: Array) -> Array | None:
        """None if no span pauses learning."""
        return self._covered(self._pausing, time) if self._pausing else None

    def _covered(self, spans: list[Maintenance], time: Array) -> Array:
        if self._window:
            time = time - 1e-3  # a window is dated by its end, which is not part of it
        covered = np.zeros(len(time), np.bool_)
        for span in spans:
            since = time - span.start
            if span.every:
                local = self._times.local_seconds(Column(np.r_[span.start, time]))
                since = np.where(since < 0, since, (local[1:] - local[0]) % span.every)
            covered |= (since >= 0) & (since < span.end - span.start + self._window - 2e-3 * bool(self._window))
        return covered
