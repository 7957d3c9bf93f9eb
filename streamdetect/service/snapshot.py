"""What other threads may know: a monitor itself is only ever touched by the loop."""

import msgspec

from streamdetect.monitor import LabelStatus, WatchStatus
from streamdetect.service.saver import Saves
from streamdetect.service.shard import LiveShard


class Figures(msgspec.Struct, frozen=True):
    """One shard at one moment. Its counts go back to the first start."""

    events: int
    rejected: dict[str, int]
    watches: list[WatchStatus]
    event_time: float | None
    in_history: bool
    alerts: dict[str, int]
    saves: Saves
    labels: LabelStatus | None
    verdicts: dict[str, dict[str, int]]  # by watch and kind, since the shard was loaded
    allowed: dict[str, float]  # false incidents, by watch, since the shard was loaded

    @classmethod
    def of(cls, shard: LiveShard) -> "Figures":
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
            verdicts={watch: dict(counts) for watch, counts in shard.clerk.counts.items()},
            allowed={name: watch.allowed_false_incidents for name, watch in monitor.watches.items()},
        )


class Snapshot(msgspec.Struct, frozen=True):
    shards: dict[str, tuple[Figures, Figures]] = {}  # as each was loaded, and as it is now
    waiting: int = 0  # shards assigned and not yet loaded
    peaks: dict[str, float] = {}  # by watch
    lag: int | None = None
    ready: bool = False
