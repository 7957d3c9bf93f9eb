"""What the migration from format 1 must remove or add, beyond what the recorded states hold."""

import msgspec
from msgspec.msgpack import encode

from streamdetect.monitor import Evidence
from streamdetect.service.schema import JournalEntry
from streamdetect.state.migrations import migrated
from tests.destinations.incidents import incident


def test_rejected_events_are_scrubbed_and_pagerduty_is_known_to_have_been_told():
    examples = [{"reason": "broken_json", "text": '{"pan":"4242424242424242'}]
    alert = msgspec.to_builtins(incident(watch="streamdetect", evidence=Evidence("share", 1, 0.9, [], examples)))
    accounts = [[["pagerduty", "hash", "[]"], {alert["id"]: [[[1, alert]], alert, None]}]]
    outbox = encode({"number": 1, "marks": {}, "accounts": accounts})
    old = [outbox, [{}, None], encode([["rejected_events", "", alert, 0.0]]), None, 0.0]
    entry = msgspec.convert(migrated("entry", old, 1), JournalEntry)
    assert (encode(old).count(b"4242424242424242"), encode(entry).count(b"4242")) == (3, 0)
    assert entry.outbox.queues[0].states[alert["id"]].receipt == {"status": "firing"}
