"""The monitor's own alerts on the share of events that it can score."""

import json
import random

import pytest

from streamdetect.sources import Idle
from tests.service.rig import Rig

CARD = "4242424242424242"


class Stream:
    """Gives a rig 200 events a second, and collects the monitor's own alerts."""

    def __init__(self, rig):
        self._rig, self._time, self._random = rig, 1_700_000_000, random.Random(0)

    def run(self, seconds, spoil=None, share=1.0, pace=1):
        """`spoil` changes that share of the events. With `pace`, each read takes so many seconds."""
        sent = []
        for _ in range(seconds // pace):
            self._time += 1
            events = [{"ts": self._time, "n": self._random.random(), "kind": "sale", "pan": CARD} for _ in range(200)]
            events = [spoil(each) if spoil and self._random.random() < share else each for each in events]
            sent += self._rig.feed(
                [each if type(each) is bytes else json.dumps(each).encode() for each in events], pace
            )
        return [each for each in sent if each.watch == "streamdetect"]


def renamed(field):
    return lambda event: {"other" if key == field else key: value for key, value in event.items()}


def in_euros(event):
    return event | {"n": "12.5 EUR"}


def cut_short(event):
    return json.dumps(event).encode()[:-1]


def refund(event):
    return {"ts": event["ts"], "kind": "refund"}


WINDOW = {"window": "1s", "fields": ["count()", "mean(n)"]}
SALES = {"where": "kind == 'sale'"}


@pytest.mark.parametrize(
    ("watch", "spoil", "share", "entity", "cause"),
    [
        ({}, renamed("n"), 1, {"problem": "absent_field", "field": "n"}, "lack the field 'n' (usually 0%)"),
        (WINDOW, renamed("n"), 0.3, {"problem": "absent_field", "field": "n"}, "the watch 'n'"),
        ({"by": ["kind"]}, renamed("kind"), 1, {"problem": "absent_field", "field": "kind"}, "renamed"),
        (SALES, renamed("kind"), 1, {"problem": "absent_field", "field": "kind"}, "renamed"),
        ({}, in_euros, 1, {"problem": "not_a_number", "field": "n"}, "8 bytes like 9 a"),
        ({}, cut_short, 0.8, {"problem": "rejected_events"}, "mostly as broken_json"),
        ({}, cut_short, 0.2, {"problem": "rejected_events"}, "usually 0%"),
        (
            WINDOW,
            lambda event: event | {"ts": event["ts"] - 3000},
            0.25,
            {"problem": "late_events", "watch": "n"},
            "dropped",
        ),
    ],
)
def test_a_large_change_is_one_alert_that_names_its_cause_and_resolves(tmp_path, watch, spoil, share, entity, cause):
    with Rig(tmp_path, **watch) as rig:
        stream = Stream(rig)
        assert stream.run(10) == []
        [opened] = stream.run(10, spoil, share)
        assert opened.entity == entity
        assert cause in opened.summary
        rig.loop.save_last(["all"])
        rig.crash()
        assert stream.run(10, spoil, share) == []
        assert [(each.id, each.status) for each in stream.run(10)] == [(opened.id, "resolved")]


@pytest.mark.parametrize(("spoil", "share"), [(in_euros, 1), (renamed("n"), 1), (cut_short, 0.8)])
def test_a_fault_from_the_first_event_on_is_an_alert_for_as_long_as_it_lasts(tmp_path, spoil, share):
    with Rig(tmp_path) as rig:
        stream = Stream(rig)
        assert len(stream.run(8, spoil, share)) == 1
        assert stream.run(20 * 86_400, spoil, share, pace=86_400) == []


def test_a_partial_loss_becomes_usual_within_days(tmp_path):
    with Rig(tmp_path) as rig:
        stream = Stream(rig)
        stream.run(5)
        assert len(stream.run(8, renamed("n"), 0.5)) == 1
        assert [each.status for each in stream.run(86_400, renamed("n"), 0.5, pace=3600)] == ["resolved"]


def test_ids_that_stay_the_same_are_an_alert_but_a_resend_is_not(tmp_path):
    with Rig(tmp_path, more={"id": "kind", "dedupe": "10m"}) as rig:
        stream = Stream(rig)
        assert stream.run(600, pace=100) == []
        assert [each.entity for each in stream.run(600, pace=100)] == [{"problem": "repeated_ids"}]


def test_a_filter_may_take_any_share(tmp_path):
    with Rig(tmp_path, where="kind == 'sale' and n >= 0") as rig:
        stream = Stream(rig)
        assert [each for share in (0, 0.99, 0.1, 0.9) for each in stream.run(600, refund, share, pace=60)] == []


def test_an_optional_field_a_few_bad_events_and_a_short_burst_wake_nobody(tmp_path):
    with Rig(tmp_path) as rig:
        stream = Stream(rig)
        assert rig.feed([b"{"] * 3, 600) == []
        assert [each for share in (0.7, 0.9, 0.5) for each in stream.run(3000, refund, share, pace=300)] == []
        assert stream.run(3, cut_short) + stream.run(10) + stream.run(10, cut_short, 0.03) == []


def test_a_fault_that_comes_and_goes_does_not_flap(tmp_path):
    with Rig(tmp_path) as rig:
        stream = Stream(rig)
        sent = [each for _ in range(6) for each in stream.run(200, pace=50) + stream.run(100, in_euros, pace=50)]
        assert [each.status for each in sent] == ["firing", "resolved", "firing"]
        assert [each.status for each in stream.run(4000, pace=1000)] == ["resolved"]


def test_a_field_that_never_appears_in_a_slow_stream_gets_some_minutes(tmp_path):
    with Rig(tmp_path) as rig:
        assert rig.feed([b'{"ts": 1700000000}'] * 50) + rig.feed(Idle.WAITING, 200) == []
        assert [each.entity for each in rig.feed(Idle.WAITING, 100)] == [{"problem": "absent_field", "field": "n"}]


def test_a_short_input_is_judged_at_its_end(tmp_path):
    with Rig(tmp_path) as rig:
        rig.feed([b"{"] * 3)
        assert [change.entity for change in rig.feed(Idle.ENDED)] == [{"problem": "rejected_events"}]


def test_no_log_alert_or_state_holds_the_contents_of_a_rejected_event(tmp_path, caplog):
    with Rig(tmp_path) as rig:
        [alert] = Stream(rig).run(8, cut_short)
        rig.loop.save_last(["all"])
    assert "event 3: " in caplog.text
    assert '{"ts": 9, "n": 9, "a": "a", "a": "9"' in alert.evidence.examples[0]["text"]
    assert CARD not in f"{caplog.text} {alert} {[path.read_bytes() for path in tmp_path.iterdir()]}"


def test_running_out_of_memory_is_an_alert_until_it_stops(tmp_path):
    with Rig(tmp_path, more={"max_memory": "1MB"}, by=["kind"]) as rig:
        stream = Stream(rig)
        [opened] = stream.run(10, lambda event: event | {"kind": event["n"]})
        assert opened.entity == {"problem": "memory_full", "watch": "n"}
        assert [each.status for each in stream.run(1200, pace=60)] == ["resolved"]
