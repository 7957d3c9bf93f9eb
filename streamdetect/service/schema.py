"""A checkpoint's header and a journal entry. The field names are the stored names: changing one needs a migration."""

from msgspec import field

from streamdetect.destinations.schema import OutboxDelta
from streamdetect.monitor import Incident
from streamdetect.monitor.mutes import HeldMute
from streamdetect.monitor.traces import StoredTraces
from streamdetect.sources.positions import Position
from streamdetect.state import OwnedHeader, StoredStruct
from streamdetect.web.messages import VerdictKind


class Bookmark(StoredStruct, frozen=True):
    """A moment in a shard's input, which a replay can come back to."""

    position: Position
    watermark: float | None  # the event time reached by idle ticks after that position, if there were any


class OwnAlert(StoredStruct, frozen=True):
    problem: str
    about: str
    incident: Incident
    until: float  # the wall-clock time at which it resolves by itself, or infinity


class UsualShare(StoredStruct, frozen=True):
    """Of the events that pass one step on the way to being scored."""

    share: float
    spans: int  # how many it was learned from


class Relearning(StoredStruct, frozen=True):
    """Watches that are paused while copies of them read the source again."""

    watches: list[str]
    since: float  # the event time of the edit, or without one, the count of events


class GiveVerdict(StoredStruct, frozen=True, tag="verdict"):
    incident: str
    kind: VerdictKind
    by: str
    at: str


class SetMute(StoredStruct, frozen=True, tag="mute"):
    id: str
    held: HeldMute | None  # None ends it


class SwitchTable(StoredStruct, frozen=True, tag="table"):
    name: str
    rows: bytes  # the whole table, since its file may have changed again before a replay


Command = GiveVerdict | SetMute | SwitchTable  # whatever changes a monitor and does not come from its source


class LoggedCommand(StoredStruct, frozen=True):
    command: Command
    events: int  # how many the monitor had taken in before it
    bookmark: Bookmark


class CheckpointHeader(OwnedHeader, frozen=True, kw_only=True):
    """All that a checkpoint holds beside what the monitor has learned."""

    saved_at: float
    is_last: bool  # its owner then stopped, or handed the shard over
    position: Position | None  # None if `scan` left this state, and no source has been read
    history_end: Position | None  # None once it has been passed
    scanned_to: float | None = None  # the event time up to which that scan has covered the history
    labels_position: Position | None
    quiet_seconds: float  # for how long since the latest events the source is known to have been quiet
    # These two are empty unless the checkpoint was taken during a replay. They hold what that had yet to reach.
    bookmarks: list[Bookmark]
    commands: list[LoggedCommand]
    outbox: OutboxDelta
    alerts: list[OwnAlert]
    traces: dict[str, StoredTraces]  # by watch, for the incidents' charts
    usual_shares: dict[str, UsualShare] = field(default_factory=dict)
    relearning: Relearning | None = None
    unsent_scores: list[bytes] = field(default_factory=list)  # JSON Lines
    past_alerts: list[Incident] = field(default_factory=list)


class JournalEntry(StoredStruct, frozen=True, kw_only=True):
    """A change of the outbox, or a command. With neither, it marks how far reading came."""

    saved_at: float
    bookmark: Bookmark
    alerts: list[OwnAlert]  # all that were firing
    outbox: OutboxDelta | None = None
    command: LoggedCommand | None = None


def logged_commands(header: CheckpointHeader | None, journal: list[JournalEntry]) -> list[LoggedCommand]:
    """Those that the checkpoint's monitor has yet to execute."""
    return [*(header.commands if header else []), *filter(None, (entry.command for entry in journal))]
