from streamdetect.destinations.schema import OutboxDelta
from streamdetect.service.schema import Bookmark, CheckpointHeader, JournalEntry
from streamdetect.sources.positions import PluginPosition

WATCHES = {"watches": {"n": {"fields": ["n"]}}}


def position(at):
    return PluginPosition("test", "events", at)


def header(at):
    return CheckpointHeader(
        monitor="shop",
        saved_at=0.0,
        is_last=False,
        position=position(at),
        history_end=None,
        labels_position=None,
        quiet_seconds=0.0,
        bookmarks=[],
        commands=[],
        outbox=OutboxDelta(0, {}, []),
        alerts=[],
        traces={},
    )


def save(checkpoints, at, learned=None):
    checkpoints.write(checkpoints.begin(), header(at), learned or {})


def load(checkpoints):
    return checkpoints.load(CheckpointHeader, JournalEntry)


def entry(number):
    bookmark = Bookmark(position(number), None)
    return JournalEntry(saved_at=0.0, bookmark=bookmark, alerts=[], outbox=OutboxDelta(number, {}, []))


def numbers(found):
    return [each.outbox.number for each in found.journal]
