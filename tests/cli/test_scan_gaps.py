from pathlib import Path

import numpy as np
import pytest

from streamdetect.backtest.gaps import GapFinder
from streamdetect.config import load_config
from tests.cli.calls import CONFIG, START, payments, scanned, write_lines


def with_gaps(seconds_before):
    events = payments(spikes={})
    for row, seconds in seconds_before.items():
        for event in events[row:]:
            event["ts"] += seconds - 1
    return events


@pytest.mark.parametrize("direction", [1, -1])
def test_the_summary_and_the_report_name_a_gap(direction):
    events = with_gaps({3000: 3600})
    events.insert(3000, "{broken")
    scan = scanned(write_lines(events[::direction]), "--report", "report.html")

    assert "1 gap with no events:\n  1h from 2026-03-02 00:49:59" in scan.summary
    assert "1, the longest 1h from" in Path("report.html").read_text()
    assert not scan.incidents


def test_of_many_gaps_the_longest_are_named():
    summary = scanned(write_lines(with_gaps({1000: 300, 2000: 7200, 3000: 120, 4000: 45, 5999: 600}))).summary

    assert "4 gaps with no events, the longest 3 below" in summary
    assert [line.split()[0] for line in summary.splitlines()[2:5]] == ["2h", "10m", "5m"]


def test_a_wrong_timestamp_in_the_order_given_is_no_gap():
    events = payments()
    events[3000]["ts"] += 3600
    assert "gap" not in scanned(write_lines(events), "--keep-order").summary


@pytest.mark.parametrize("batches", [1, 5000])
@pytest.mark.parametrize("pace", [1.0, 600.0, 86_400.0])
def test_chance_makes_no_gap_at_any_pace_and_batches_hide_none(pace, batches):
    intervals = np.random.default_rng(0).exponential(pace, 20_000)
    intervals[10_000] = 100 * pace
    times, finder = START + np.cumsum(intervals), GapFinder(load_config(CONFIG))
    for batch in np.array_split(times, batches):
        finder.extend(batch)

    assert (finder.count, finder.longest) == (1, [(times[10_000] - times[9999], times[9999])])
