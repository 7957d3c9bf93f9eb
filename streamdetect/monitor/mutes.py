"""Mutes: for a while, the anomalies of a watch or an entity open no incident. Scores and learning go on as before."""

from collections.abc import Mapping

import msgspec

from streamdetect.monitor.incidents.incident import incident_id


class Mute(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`at` and `until` are on the wall clock. The monitor has none, so its owner must remove a mute when it is over."""

    id: str
    watch: str | None  # None for all
    entity: dict[str, str]  # it covers every entity that has these values
    by: str
    reason: str
    at: str
    until: str
    anomalies: int = 0  # that it has covered

    @staticmethod
    def id_of(watch: str | None, entity: Mapping[str, str]) -> str:
        """Muting the same thing again replaces its mute."""
        return incident_id("mute", watch, sorted(entity.items()))

    def covers(self, watch: str, entity: Mapping[str, str]) -> bool:
        return self.watch in (None, watch) and self.entity.items() <= entity.items()


class HeldMute(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mute: Mute
    # Events dated later are not covered. Otherwise a mute that ran out during an outage would hide the backlog.
    last_event_time: float


Mutes = dict[str, HeldMute]  # by id. A monitor's watches all share one


def count_muted(mutes: Mutes, watch: str, entity: Mapping[str, str], time: float) -> bool:
    """Whether an anomaly is muted. It is counted for the first mute that covers it."""
    for name, held in mutes.items():
        if time <= held.last_event_time and held.mute.covers(watch, entity):
            mutes[name] = HeldMute(
                msgspec.structs.replace(held.mute, anomalies=held.mute.anomalies + 1), held.last_event_time
            )
            return True
    return False
