import random

import pytest

from streamdetect.backtest import sorting
from tests.cli.calls import as_lines, payments, scanned, write_lines

SORTED = "sorted by time"


@pytest.fixture(params=["in memory", "on disk"])
def either_sort(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(sorting, "RUN_ROWS", 512)
        monkeypatch.setattr(sorting, "BLOCK_ROWS", 64)


def assert_same(scan, expected, order):
    assert SORTED in scan.summary
    assert SORTED not in expected.summary
    assert expected.incidents
    assert scan.incidents == expected.incidents
    assert scan.rows == [expected.rows[index] for index in order]


@pytest.mark.usefixtures("either_sort")
@pytest.mark.parametrize("per_instant", [1, 7, 1500])
def test_newest_first_gives_the_sorted_result_ties_and_rejected_events_included(per_instant):
    events = payments(per_instant=per_instant)
    for index in (0, 1500, 3499, 5999):
        events[index] = "{broken"
    expected = scanned(write_lines(events))

    assert_same(scanned(write_lines(events[::-1])), expected, reversed(range(len(events))))


@pytest.mark.usefixtures("either_sort")
@pytest.mark.parametrize("disorder", ["by card", "shuffled", "only the last event"])
def test_any_order_gives_the_sorted_result(disorder):
    events = payments(40_000)
    order = list(range(len(events)))
    if disorder == "by card":
        order.sort(key=lambda index: events[index]["card"])
    elif disorder == "shuffled":
        random.Random(0).shuffle(order)
    else:
        order.append(order.pop(0))

    assert_same(scanned(write_lines(events[index] for index in order)), scanned(write_lines(events)), order)


def test_files_may_come_in_any_order_and_direction():
    events = payments(per_instant=7)
    parts = [range(4000, 6000), range(1999, -1, -1), range(2000, 4000)]
    files = [write_lines([events[index] for index in part], f"{name}.jsonl") for name, part in enumerate(parts)]

    assert_same(scanned(*files), scanned(write_lines(events)), [index for part in parts for index in part])


def test_overlapping_files_give_one_result_whichever_is_named_first():
    events = payments(per_instant=2)
    first, second = write_lines(events[::2], "a.jsonl"), write_lines(events[1::2], "b.jsonl")
    expected = scanned(write_lines(events))

    assert_same(scanned(first, second), expected, [*range(0, 6000, 2), *range(1, 6000, 2)])
    assert_same(scanned(second, first), expected, [*range(1, 6000, 2), *range(0, 6000, 2)])


def test_standard_input_is_sorted_too():
    events = payments(40_000)
    order = [1, 0, *range(2, len(events))]

    assert_same(scanned("-", stdin=as_lines(events[index] for index in order)), scanned(write_lines(events)), order)


def test_keep_order_replays_events_as_they_come():
    events = payments()
    events.append(events.pop(0))
    scan = scanned(write_lines(events), "--keep-order")

    assert "replayed as they came" in scan.summary
    assert "1 late" in scan.summary
    assert scan.rows[-1][2] != ""


def test_sorting_says_what_a_live_run_would_have_dropped():
    events = payments()
    events += [events.pop(0) for _ in range(3)]
    path = write_lines(events)

    assert "3 late" in scanned(path, "--keep-order").summary
    assert "`run` would have dropped 3 of them as late" in scanned(path).summary


def test_a_long_step_back_in_time_is_sorted_while_many_windows_are_open():
    times = [*range(100), *range(1_000_000, 1_000_100), *range(10_000, 11_100)]
    times[:2] = 1, 0
    path = write_lines({"ts": 1.7e9 + time, "card": f"c{time % 5}"} for time in times)
    rule = {"by": ["card"], "window": "1h", "early": False, "rule": "count() >= 1"}

    scan = scanned(path, config={"time": "ts", "watches": {"one": rule, "other": rule}})

    assert {each["entity"]["card"] for each in scan.incidents} == {f"c{number}" for number in range(5)}


def test_files_named_newest_first_are_not_said_to_lose_events_in_a_live_run():
    events = payments()
    summary = scanned(write_lines(events[3000:], "log"), write_lines(events[:3000], "log.1")).summary

    assert "sorted by time" in summary
    assert "as late" not in summary


def test_a_glob_stands_for_the_files_that_match():
    events = payments(200)
    names = [write_lines(events[first::2], f"part-{first}.jsonl") for first in (0, 1)]
    assert scanned("part-*.jsonl").rows == scanned(*names).rows
