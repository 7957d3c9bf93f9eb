"""The stored header and journal. tests/state/test_released.py opens whole states of format 1."""

import re
from pathlib import Path

import msgspec
import pytest
from msgspec.msgpack import encode

from streamdetect.destinations.schema import OutboxDelta
from streamdetect.errors import StateError
from streamdetect.monitor.traces import OpenTrace, StoredTraces, Trace
from streamdetect.service.schema import Bookmark, CheckpointHeader, GiveVerdict, JournalEntry, LoggedCommand
from streamdetect.sources.positions import KafkaPosition, PipePosition
from streamdetect.state import OwnedHeader, StoredStruct, checkpoints
from tests.state.saving import entry, header

KAFKA = {"offsets": {"payments/0": 7}, "stamps": {"payments/0": 9}, "history_ends": {"payments/0": 8}, "since": 5}
RULING = {"type": "Ruling", "shard": "all", "incident": "a1", "kind": "real", "by": "me", "at": "2027-01-01T00:00:00Z"}


def reread(written):
    return checkpoints.decode_checkpoint(b"".join(checkpoints.encode_checkpoint(written, {})), CheckpointHeader)[0]


def test_the_docs_give_every_stored_name():
    """So renaming a field fails here, and is seen to need a migration."""
    page = (Path(__file__).parents[2] / "docs" / "reference" / "state.md").read_text()
    rows = re.findall(r"^\| `([A-Z]\w+)` \| (.*?) \|", page, re.MULTILINE)
    kinds = {*StoredStruct.__subclasses__(), CheckpointHeader, StoredTraces, OpenTrace, Trace} - {OwnedHeader}
    assert {name: tuple(re.findall(r"`(\w+)`", fields)) for name, fields in rows} == {
        kind.__name__: kind.__struct_encode_fields__ for kind in kinds
    }


@pytest.mark.parametrize(
    ("old", "position"), [({}, PipePosition()), (KAFKA, KafkaPosition(**KAFKA))], ids=["pipe", "kafka"]
)
def test_a_format_1_checkpoint_from_within_a_replay_keeps_what_that_had_yet_to_reach(old, position, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT", 1)
    found = reread(
        {
            "monitor": "shop",
            "saved_at": 1.0,
            "position": old,
            "history_end": old,
            "paged": [[old, None], [old, 60.5]],
            "mailbox": encode({"number": 3, "marks": {}, "accounts": []}),
            "alerts": encode([]),
            "silence": [float("-inf"), 0.0],
            "labels": None,
            "traces": encode({}),
            "is_last": False,
            "verdicts": [encode({"ruling": RULING, "events": 40, "place": [old, 60.5]})],
        }
    )
    assert (found.position, found.history_end, found.outbox) == (position, position, OutboxDelta(3, {}, []))
    assert found.bookmarks == [Bookmark(position, None), Bookmark(position, 60.5)]
    assert found.commands == [
        LoggedCommand(GiveVerdict("a1", "real", "me", RULING["at"]), 40, Bookmark(position, 60.5))
    ]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"outbox": b"\x01"}, r"Expected `object`, got `bytes` - at `\$.outbox`"),
        ({"position": {"type": "kafka", "offsets": {"payments/0": "7"}}}, r"at `\$.position.offsets"),
        ({"extra": 1}, "unknown field `extra`"),
    ],
)
def test_a_header_of_another_shape_is_refused_with_the_place(change, error):
    with pytest.raises(StateError, match=error):
        reread(msgspec.to_builtins(header(0)) | change)


def test_a_journal_entry_of_a_later_format_is_refused(monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT", 99)
    with pytest.raises(StateError, match=r"format 99.*Upgrade"):
        checkpoints.decode_entries(checkpoints.encode_entry(entry(1)), JournalEntry)
