"""The stats that the loop copies out for the metrics' thread, since only the loop may touch a monitor."""

from collections import deque
from collections.abc import Iterable, Sequence

import msgspec

from streamdetect.monitor import LabelStatus, Monitor, WatchStatus
from streamdetect.monitor.subscribers import ExportedEntity
from streamdetect.service.saver import SaveStats
from streamdetect.service.shard import LiveShard

PEAK_SECONDS = 60


class ShardStats(msgspec.Struct, frozen=True):
    """One shard at one moment. Its counts go back to the first start."""

    events: int
    rejected: dict[str, int]
    watches: list[WatchStatus]
    event_time: float | None
    in_history: bool
    alerts: dict[str, int]
    saves: SaveStats
    labels: LabelStatus | None
    verdicts: dict[str, dict[str, int]]  # by watch and kind, since the shard was loaded
    allowed: dict[str, float]  # false incidents, by watch, since the shard was loaded

    @classmethod
    def of(cls, shard: LiveShard) -> "ShardStats":
        monitor = shard.monitor
        return cls(
            events=monitor.events,
            rejected=dict(monitor.rejected),
            watches=monitor.status(),
            event_time=monitor.now,
            in_history=shard.in_history,
            labels=monitor.label_status(),
            alerts=shard.alerts.counts(),
            saves=msgspec.structs.replace(shard.saver.saves),
            verdicts={watch: dict(counts) for watch, counts in shard.commands.verdict_counts.items()},
            allowed={name: watch.allowed_false_incidents for name, watch in monitor.watches.items()},
        )


class Snapshot(msgspec.Struct, frozen=True):
    shards: dict[str, tuple[ShardStats, ShardStats]] = {}  # as each was loaded, and as it is now
    waiting: int = 0  # shards assigned and not yet loaded
    peaks: dict[str, float] = {}  # by watch
    exported: dict[str, list[ExportedEntity]] = {}  # by watch
    lag: int | None = None
    lag_unit: str = "events"
    ready: bool = False


class Peaks:
    """Each watch's highest recent score. With only the latest, an anomaly could fall between two scrapes."""

    def __init__(self, watches: Iterable[str]) -> None:
        self._recent: dict[str, deque[tuple[float, float]]] = {name: deque() for name in watches}

    def update(self, monitors: Sequence[Monitor], now: float) -> dict[str, float]:
        """Take in what the monitors have scored since the last call."""
        for name, recent in self._recent.items():
            peak = max((monitor.watches[name].incidents.threshold.take_peak() for monitor in monitors), default=0.0)
            while recent and recent[-1][1] <= peak:
                recent.pop()
            recent.append((now, peak))
            while recent[0][0] < now - PEAK_SECONDS:
                recent.popleft()
        return {name: recent[0][1] for name, recent in self._recent.items()}
