"""Each watch's highest recent score. The latest score would not do: an anomaly would fall between two scrapes."""

from collections import deque
from collections.abc import Iterable, Sequence

from streamdetect.monitor import Monitor

PEAK_SECONDS = 60


class Peaks:
    def __init__(self, watches: Iterable[str]) -> None:
        self._recent: dict[str, deque[tuple[float, float]]] = {name: deque() for name in watches}

    def update(self, monitors: Sequence[Monitor], now: float) -> dict[str, float]:
        """Take in what the monitors have scored since the last call."""
        for name, recent in self._recent.items():
            peak = max((monitor.watches[name].take_peak() for monitor in monitors), default=0.0)
            while recent and recent[-1][1] <= peak:
                recent.pop()
            recent.append((now, peak))
            while recent[0][0] < now - PEAK_SECONDS:
                recent.popleft()
        return {name: recent[0][1] for name, recent in self._recent.items()}
