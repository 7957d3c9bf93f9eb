"""The loop with a real monitor and state directory, fed from a script of reads on a clock that the test moves."""

import random
from contextlib import closing

import pytest

from streamdetect.destinations import pagerduty
from streamdetect.errors import FencedError, InputError, StateError
from streamdetect.sources import Assigned, Gap, Idle, Revoked
from streamdetect.state import Checkpoints, UnavailableError
from streamdetect.state.directory import Directory
from tests.destinations.stand_ins import PagerDuty
from tests.service.rig import Rig
from tests.state.saving import save

START = 1_700_000_000


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def events(seconds, field="n"):
    return [f'{{"ts": {START + second}, "{field}": {random.Random(second).random()}}}'.encode() for second in seconds]


def test_only_time_known_to_be_quiet_moves_event_time(rig):
    rig.feed(Idle.QUIET, 50)
    assert rig.monitor.now is None
    rig.feed(events(range(100)))
    rig.feed(Idle.UNREACHABLE, 3600)
    rig.feed(Idle.WAITING, 3600)
    assert rig.monitor.now == START + 99
    rig.feed(Idle.QUIET, 2)
    rig.feed(Idle.QUIET, 3)
    assert rig.monitor.now == START + 104


def test_the_source_is_down_while_a_part_of_it_is_away_though_events_come(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rig, "is_partly_away", lambda: True)
        rig.feed(events(range(100)))
        assert (rig.loop.source_up, rig.loop.events) == (False, 100)
    rig.feed(Idle.QUIET)
    assert rig.loop.source_up


def test_a_wild_timestamp_is_not_where_silence_starts(rig):
    rig.feed(events(range(100)))
    rig.feed(events([365 * 86400]))
    rig.feed(events([-START]))
    rig.feed(Idle.QUIET, 2)
    assert rig.monitor.now == START + 101


def test_a_stream_that_resumes_delayed_catches_up_with_the_clock(rig):
    rig.feed(events(range(100)))
    for _ in range(20):
        rig.feed(Idle.QUIET, 3)
    for second in range(100, 200, 2):
        rig.feed(events([second]), 0)
        rig.feed(Idle.QUIET, 2)
    assert rig.monitor.now == START + 200


def test_a_loop_that_stops_turning_is_noticed(rig):
    rig.feed(Idle.UNREACHABLE, 3600)
    assert rig.loop.is_alive()
    rig.now += 3600
    assert not rig.loop.is_alive()


def test_neither_being_frozen_nor_being_down_is_silence(rig):
    rig.feed(events(range(100)))
    rig.feed(Idle.QUIET, 3600)
    assert rig.monitor.now <= START + 105
    before = rig.monitor.now
    rig.loop.save_last(["all"])
    rig.now += 3600
    rig.crash()
    rig.feed(Idle.QUIET, 2)
    assert rig.monitor.now == before + 2


def test_a_gap_is_one_alert_that_survives_a_crash_and_ends_by_itself(rig):
    [opened] = rig.feed(Gap("all", "offsets 3 to 9 have expired"))
    assert opened.entity == {"problem": "retention_gap"}
    assert rig.feed(Gap("all", "offsets 20 to 29 have expired"), 600) == []
    assert rig.feed(Idle.WAITING, 600) == []
    rig.crash()
    [resolved] = rig.feed(Idle.WAITING, 600)
    assert (resolved.id, resolved.status) == (opened.id, "resolved")


def test_a_refused_page_is_an_alert_that_ends_even_if_it_is_refused_too(tmp_path, receiver):
    receiver.status = 400
    with Rig(tmp_path, also=[{"webhook": receiver.url}]) as rig:
        rig.feed(events(range(3000)))
        reads = [[f'{{"ts": {START + 3000}, "n": 9000}}'.encode()], *[Idle.WAITING] * 8]
        sent = [each for read in reads for each in rig.feed(read, 400) if each.watch == "streamdetect"]
    assert [each.status for each in sent] == ["firing", "resolved"]
    assert sent[0].entity == {"problem": "lost_deliveries", "destination": "webhook-2"}


def test_a_window_that_quiet_had_closed_is_not_paged_again_after_a_crash(tmp_path):
    with Rig(tmp_path, window="10s", fields=["mean(n)"]) as rig:
        rig.feed(events(range(20_000)))
        rig.feed([f'{{"ts": {START + 20_000 + second}, "n": 500}}'.encode() for second in range(9)])
        [opened] = [each for _ in range(8) for each in rig.feed(Idle.QUIET, 3)]
        rig.crash()
        assert rig.replay() + [each for _ in range(8) for each in rig.feed(Idle.QUIET, 3)] == []
        assert [each.id for each in rig.monitor.firing()] == [opened.id]


def test_the_history_ends_where_it_did_at_the_first_start_whatever_came_since(tmp_path, caplog):
    def spike(second):
        return [f'{{"ts": {START + second}, "n": 9000}}'.encode()]

    caplog.set_level("INFO")
    history = [events(range(3000)) + spike(3000), events(range(3001, 6000)) + spike(6000)]
    with Rig(tmp_path, history) as rig:
        assert rig.replay(1) == []
        rig.batches += [events(range(6001, 9000)) + spike(9000) + events(range(9001, 12_000))]
        rig.crash()
        sent = rig.replay()
    assert sorted((each.position, each.status) for each in sent) == [
        (position, status) for position in (6000, 9000) for status in ("firing", "resolved")
    ]
    assert "in the history, n at 2023-11-14T23:03:20Z" in caplog.text


def test_checkpoints_come_every_ten_seconds_unless_they_cost_more(rig):
    saver = rig.loop.shards["all"].saver
    for _ in range(35):
        rig.feed(Idle.WAITING)
    assert saver.saves.written == 4

    rig.write_seconds = 2
    for _ in range(200):
        rig.feed(Idle.WAITING)
    assert saver.saves.written == 6


def test_a_monitor_refuses_the_state_of_another(tmp_path):
    with Rig(tmp_path), pytest.raises(StateError, match="another process is using"):
        Rig(tmp_path)
    with pytest.raises(StateError, match="belongs to the monitor 'shop', not 'bank'"):
        Rig(tmp_path, name="bank")


def test_state_of_another_shape_is_refused(tmp_path):
    with closing(Directory(tmp_path)) as store:
        save(Checkpoints(store, "shop", "all"), 0, {"format": 1})
    with pytest.raises(StateError, match=f"cannot use the checkpoint in {tmp_path}: the saved state is not valid"):
        Rig(tmp_path)


@pytest.mark.parametrize(
    ("written", "advice"), [("45365.63", "spreadsheet"), ("20240314", "%Y%m%d"), ('"14/03/2024"', "%d/%m/%Y")]
)
def test_times_that_need_a_format_stop_the_monitor_before_it_has_passed_them(rig, written, advice):
    with pytest.raises(InputError, match=f'set time_format to "{advice}"'):
        rig.feed([b"{", f'{{"ts": {written}, "n": 1}}'.encode()])
    rig.loop.save_last(rig.loop.shards)
    rig.crash()
    assert rig.position("all").after == 0


def test_a_clock_that_starts_at_zero_may_pass_through_day_numbers(rig):
    rig.feed(events(range(-START, 100 - START)))
    rig.feed(events(range(45_365 - START, 45_400 - START)))
    assert rig.monitor.now == 45_399


def full(*_):
    raise UnavailableError("the disk is full")


def test_a_fenced_shard_sends_nothing(rig, monkeypatch):
    def fenced(*_):
        raise FencedError("taken over")

    rig.feed(events(range(3000)))
    monkeypatch.setattr(Directory, "append", fenced)
    with pytest.raises(FencedError):
        rig.feed([f'{{"ts": {START + 3000}, "n": 9000}}'.encode()])
    assert rig.feed(Idle.WAITING) == []


def test_saves_that_still_fail_after_a_restart_are_a_new_alert(rig, monkeypatch):
    def alerts():
        return [each.id for _ in range(9) for each in rig.feed(Idle.WAITING, 10) if each.status == "firing"]

    monkeypatch.setattr(Directory, "write", full)
    [first] = alerts()
    assert not rig.loop.save_last(["all"])
    rig.crash()
    [second] = alerts()
    assert first != second


def test_pagerduty_hears_the_end_of_an_alert_on_saves_that_could_not_be_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(pagerduty.PagerDuty, "pause_seconds", 0)
    with PagerDuty() as pager, Rig(tmp_path, also=[pager.destination]) as rig:
        with monkeypatch.context() as disk:
            disk.setattr(Directory, "write", full)
            disk.setattr(Directory, "append", full)
            [alert] = [each for _ in range(9) for each in rig.feed(Idle.WAITING, 10)]
        assert pager.paged() == [(alert.id, "triggered")]
        rig.crash()
        assert rig.feed(Idle.WAITING) == []
        assert pager.paged() == [(alert.id, "resolved")]

        rig.loop.save_last(["all"])
        rig.now += 3600
        rig.crash()
        rig.feed(Idle.WAITING)
        assert len(pager.events) == 2


def test_a_shard_that_is_lost_and_comes_back_repeats_no_page(rig):
    rig.feed(events(range(3000)))
    assert len(rig.feed([f'{{"ts": {START + 3000}, "n": 9000}}'.encode()], 0, tend=False)) == 1
    for read in (Revoked("all", lost=True), Assigned("all"), Idle.WAITING):
        assert rig.feed(read, 0) == []
    assert rig.replay() == []
    assert len(rig.monitor.firing()) == 1
