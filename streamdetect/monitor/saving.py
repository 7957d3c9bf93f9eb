"""What is saved of a monitor, and how its watches go on from that when the config may have been edited since."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from streamdetect.config import Config, WatchConfig
from streamdetect.events.masking import Masking, Masks
from streamdetect.monitor.durations import Durations
from streamdetect.monitor.edits import Fingerprint
from streamdetect.monitor.incident_store import IncidentStore
from streamdetect.monitor.incidents.incident import Change
from streamdetect.monitor.incidents.tracker import Report, Tracker
from streamdetect.monitor.mutes import Mutes
from streamdetect.monitor.tables import TablesInForce
from streamdetect.monitor.watch import Watch
from streamdetect.state.migrations import migrated
from streamdetect.stateful import SchemaError, State, under, unpack


class SavedMonitor(msgspec.Struct, forbid_unknown_fields=True):
    """Each `State` is checked by the part that it belongs to."""

    format: int
    timed: bool
    clock: State
    events: int
    rejected: dict[str, int]
    present: list[str]
    recent_ids: State | None
    labels: State | None
    watches: dict[str, State]
    grouping: State
    tables: dict[str, bytes] = {}
    sensitive: dict[str, Masking] = {}
    sensitive_key: bytes | None = None
    mutes: Mutes = {}


def read_saved(saved: bytes) -> SavedMonitor:
    """In today's format, whichever it was written in."""
    state = unpack(saved)
    try:
        return msgspec.convert(migrated("monitor", state, state.get("format")), SavedMonitor)
    except msgspec.ValidationError as error:
        raise SchemaError(str(error)) from None


def restore_watches(
    saved: SavedMonitor, watches: Mapping[str, Watch], incidents: IncidentStore, tables: TablesInForce, shard: str
) -> tuple[list[str], list[Change]]:
    """Returns those whose learning was not edited, and the changes that resolve the incidents of all the others."""
    config, restored, refiltered, exposed, ended = tables.config, [], [], [], []
    for name, state in saved.watches.items():
        with under("watches", name):
            old, watch = _fingerprint_in(state), watches.get(name)
            if watch and _has_shown_sensitive(config, watch.config, saved):
                exposed.append(watch)
            elif watch and watch.can_restore(old):
                watch.restore(state)
                restored.append(name)
                if old.filter != watch.fingerprint.filter:
                    refiltered.append(watch)
                continue
            tracker = _stored_tracker(config.name, shard, name, state, timed=saved.timed)
            tracker.resolve_all("watch_edited")
            ended += _hand_down(tracker, watch, old, keep=watch not in exposed) if watch else tracker.take_reports()
            incidents.grouping.forget_recent(name)
    for watch in refiltered:
        watch.features.close_filtered(tables)
    incidents.grouping.recall(each.incident for watch in watches.values() for each in watch.firing())
    changes = incidents.group(ended)
    for watch in exposed:
        watch.incidents.tracker.archive.restore({"records": {}})
    return restored, changes


def _fingerprint_in(watch: State) -> Fingerprint:
    try:
        return msgspec.convert(watch.get("fingerprint"), Fingerprint)
    except msgspec.ValidationError as error:
        raise SchemaError(str(error), "fingerprint") from None


def _has_shown_sensitive(config: Config, watch: WatchConfig, saved: SavedMonitor) -> bool:
    """Whether the watch's stored names and incidents hold the full values of a field that is now masked."""
    named = {*watch.by, *watch.peers, *watch.categories, *watch.show, *config.group_fields}
    read = named.intersection([*saved.present, *config.derive])
    return any(config.sensitive.kind_of(each) and not Masks(saved.sensitive).kind_of(each) for each in read)


def _stored_tracker(monitor: str, shard: str, name: str, state: State, *, timed: bool) -> Tracker:
    """Of a watch that has been edited or removed, so that its config is not known."""
    config, incidents = WatchConfig(), state.get("incidents")
    tracker = Tracker(monitor, shard, name, config, Durations(config, 0.0, timed=timed), timed=timed)
    with under("incidents", "tracker"):
        if not isinstance(incidents, dict) or "tracker" not in incidents:
            raise SchemaError("it is missing")
        tracker.restore(incidents["tracker"])
    return tracker


def _hand_down(tracker: Tracker, watch: Watch, old: Fingerprint, *, keep: bool) -> list[Report]:
    """Give an edited watch the incidents of its earlier form, if it may `keep` them. Returns the tracker's reports."""
    reports = tracker.take_reports()
    if keep:
        watch.inherit(tracker.archive.oldest_first() + [each.record for each in reports], old)
    for each in reports:  # grouping archives these, once it has said what they are members of
        watch.incidents.tracker.archive.remove(each.record.incident.id)
    return [replace(each, record=watch.fingerprint.converted(each.record, old)) for each in reports]
