"""How the whole monitor stands, put together from what its shards say."""

from collections import Counter
from itertools import zip_longest
from typing import get_args

import msgspec
from msgspec.structs import replace

from streamdetect.monitor import Mute, iso
from streamdetect.web.messages import ShardOverview, WatchOverview, WatchState


class MonitorOverview(msgspec.Struct, frozen=True):
    source_up: bool
    lag: int | None
    lag_unit: str
    events: int
    rejected: int
    last_event: str | None
    last_read: str | None
    watches: list[WatchOverview]
    mutes: list[Mute]
    shards_missing: int

    @classmethod
    def of(cls, shards: list[ShardOverview], missing: int) -> "MonitorOverview":
        watches: dict[str, list[WatchOverview]] = {}
        mutes: dict[str, Mute] = {}
        for shard in shards:
            for watch in shard.watches:
                watches.setdefault(watch.name, []).append(watch)
            for mute in shard.mutes:
                before = mutes[mute.id].anomalies if mute.id in mutes else 0
                mutes[mute.id] = replace(mute, anomalies=before + mute.anomalies)
        lags = [(shard.lag, shard.lag_unit) for shard in shards if shard.lag is not None]
        return cls(
            source_up=all(shard.source_up for shard in shards),
            lag=sum(lag for lag, _ in lags) if lags else None,
            lag_unit=lags[0][1] if lags else "events",
            events=sum(shard.events for shard in shards),
            rejected=sum(shard.rejected for shard in shards),
            last_event=_latest([shard.last_event for shard in shards]),
            last_read=_latest([shard.last_read for shard in shards]),
            watches=list(map(_added_up, watches.values())),
            mutes=sorted(mutes.values(), key=lambda mute: mute.until),
            shards_missing=missing,
        )


def _latest(times: list[float | None]) -> str | None:
    known = [time for time in times if time is not None]
    return iso(max(known)) if known else None


def _added_up(parts: list[WatchOverview]) -> WatchOverview:
    """Its state is that of the shard that is furthest behind, of those that have had events for it."""
    outcomes: Counter[str] = Counter()
    for part in parts:
        outcomes.update(part.outcomes)
    states: list[WatchState] = [part.state for part in parts if part.state != "no_events"]
    minutes = zip_longest(*(reversed(part.per_minute) for part in parts), fillvalue=0)
    return replace(
        parts[0],
        state=min(states, key=get_args(WatchState).index, default="no_events"),
        entities=sum(part.entities for part in parts),
        firing=sum(part.firing for part in parts),
        outcomes=dict(outcomes),
        per_minute=list(map(sum, minutes))[::-1],
        spent=sum(part.spent for part in parts),
        allowed=parts[0].allowed and sum(part.allowed or 0.0 for part in parts),
    )
