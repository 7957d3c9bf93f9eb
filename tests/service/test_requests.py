"""When a shard does not answer, nothing is guessed, and nothing is done behind the asker's back."""

import time
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest

from streamdetect.config import load_config
from streamdetect.service import relay
from streamdetect.service.loop import Inbox
from streamdetect.state import open_store
from streamdetect.web.incidents import IncidentService
from streamdetect.web.messages import (
    ANSWER_SECONDS,
    Answer,
    IdQuery,
    ListQuery,
    TryAgainError,
    VerdictBatch,
    VerdictRequest,
)
from tests.destinations.incidents import incident
from tests.service.payments import PAYMENTS

VERDICT = VerdictBatch([VerdictRequest("all", "a" * 16, "normal", "me", "2027-01-01T00:00:00Z")])


def test_with_a_shard_missing_only_a_whole_id_is_trusted():
    known = incident(id="a" * 16)
    service = IncidentService(SimpleNamespace(ask=lambda _request: [Answer("0", 2, [known])]), time.time)
    assert service.listed(ListQuery())[0].shards_missing == 1
    assert service.find(known.id)[0] == known
    with pytest.raises(TryAgainError):
        service.give(known.id[:8], "normal", "me")
    with pytest.raises(TryAgainError, match="not every shard"):
        service.mute("amount", {}, 60, "me", "")


def test_a_verdict_that_the_loop_did_not_reach_in_time_is_dropped():
    inbox = Inbox()
    assert inbox.ask(VERDICT, timeout=0) == []
    assert list(inbox.take()) == []


def test_a_member_ignores_a_verdict_whose_giver_has_given_up(redis):
    asked = []

    def answer(request, _timeout):
        asked.append(request)
        return [Answer("all", 1)]

    with closing(open_store(load_config(PAYMENTS | {"state": redis.url}))) as store:
        sent = round(1000 * (time.time() - ANSWER_SECONDS + relay.RETURN_SECONDS))
        letter = msgspec.msgpack.encode({"member": "gone", "reply_to": "nobody", "request": VERDICT})
        redis.client.xadd(f"{store.prefix}:questions", {"letter": letter}, id=sent)
        owner, standby = SimpleNamespace(ask=answer), SimpleNamespace(ask=lambda *_: [])
        with closing(relay.Relay(store, owner)), closing(relay.Relay(store, standby)) as asker:
            assert asker.ask(IdQuery(["a"])) == [Answer("all", 1)]
    assert asked == [IdQuery(["a"])]
