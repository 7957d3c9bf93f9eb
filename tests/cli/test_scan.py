import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamdetect.monitor import Monitor
from tests.cli.calls import (
    AMOUNT,
    COMMAND,
    CONFIG,
    SPIKES,
    as_lines,
    call,
    call_on_terminal,
    payments,
    scanned,
    write_config,
    write_csv,
    write_lines,
)


def test_scores_are_the_monitors_own_one_row_for_each_event():
    events = payments()
    scan = scanned(write_lines(events))
    result = Monitor.from_config(CONFIG).process(events)

    assert scan.header == ["score", "anomalous", "amount", "burst"]
    assert scan.rows[0] == ["", "0", "", ""]
    assert {scan.rows[index][1] for index in SPIKES} == {"1"}
    written = [[float(cell or "nan") for cell in row] for row in scan.rows]
    expected = np.column_stack([result.score, result.anomalous, result.scores["amount"], result.scores["burst"]])
    np.testing.assert_allclose(written, expected, rtol=0, atol=1e-7)


def test_each_incident_is_written_once_in_its_final_state():
    events = payments(spikes=SPIKES | {5999: 7_000.0})
    config = {"time": "ts", "watches": {"amount": AMOUNT | {"resolve_after": "1m"}}}
    scan = scanned(write_lines(events), config=config)

    assert [(found["position"], found["status"]) for found in scan.incidents] == [
        *((position, "resolved") for position in SPIKES),
        (5999, "firing"),
    ]
    latest = Monitor.from_config(config).process(events).incidents
    assert scan.incidents == json.loads(msgspec.json.encode(sorted(latest, key=lambda found: found.position)))
    assert f"{scan.incidents[-1]['summary']} (still firing)" in scan.summary


@pytest.mark.parametrize(("severity", "marked"), [("info", 3), ("warning", 0)])
def test_summary_marks_the_incidents_of_severity_info(severity, marked):
    watches = {name: watch | {"severity": severity} for name, watch in CONFIG["watches"].items()}
    assert scanned(write_lines(payments()), config=CONFIG | {"watches": watches}).summary.count("(info)") == marked


def test_summary_lists_the_highest_incidents_first():
    scan = scanned(write_lines(payments()), "--top", 2)
    first, second, third = (found["summary"] for found in sorted(scan.incidents, key=lambda found: -found["score"]))

    assert "Scanned 6,000 events" in scan.summary
    assert "3 incidents, the highest 2" in scan.summary
    assert scan.summary.index(first) < scan.summary.index(second)
    assert third not in scan.summary


def test_every_format_gives_the_same_result():
    events = payments()
    text = as_lines(events).encode()
    Path("events.gz").write_bytes(gzip.compress(text))
    plain = scanned(write_lines(events))

    for other in (
        scanned(write_csv(events)),
        scanned("events.gz"),
        scanned("-", stdin=text),
        scanned("-", stdin=gzip.compress(text)),
        scanned(write_csv(events[:2500]), write_lines(events[2500:])),
    ):
        assert (other.rows, other.incidents) == (plain.rows, plain.incidents)


def test_a_pipe_in_and_a_pipe_out_leave_the_summary_to_standard_error():
    command = [*COMMAND, "scan", "-", "-c", write_config(), "--incidents", "-"]
    done = subprocess.run(command, input=as_lines(payments()[::-1]), capture_output=True, text=True, check=True)

    assert [json.loads(line)["position"] for line in done.stdout.splitlines()] == list(SPIKES)
    assert "3 incidents" in done.stderr


def test_warming_up_is_not_reported_as_all_clear():
    summary = scanned(write_lines(payments(5))).summary

    assert "Nothing was scored" in summary
    assert "5 while warming up" in summary
    assert "Each of amount, burst is still warming up" in summary


def test_summary_accounts_for_every_event():
    events = payments()
    for index in (10, 20):
        del events[index]["amount"]
    events[30:33] = ["{broken", "{broken too", "[1, 2]"]
    watches = {"amount": AMOUNT, "none": AMOUNT | {"where": "amount < 0"}}
    scan = scanned(write_lines(events), config={"time": "ts", "watches": watches})

    assert len(scan.rows) == len(events)
    assert scan.rows[30:33] == [["", "0", "", ""]] * 3
    assert "2 missing a field, 3 rejected" in scan.summary
    assert "none had nothing to score: no event matched its `where`" in scan.summary
    assert re.search(r"2 +broken_json +events.jsonl, event 31: 7 bytes like \{a\n", scan.summary)
    assert re.search(r"1 +not_an_object +events.jsonl, event 33: 6 bytes like \[9, 9\]\n", scan.summary)


@pytest.mark.parametrize("content", ["", "ts,card,amount\n"])
def test_no_events_is_a_finished_job(content):
    Path("empty").write_text(content)
    scan = scanned("empty")

    assert "Scanned 0 events" in scan.summary
    assert (scan.rows, scan.incidents) == ([], [])


def test_without_time_an_incident_is_placed_by_its_event():
    assert "event 4,501" in scanned(write_lines(payments()), config={"watches": {"amount": AMOUNT}}).summary


def test_users_text_stays_text():
    hostile = "[red]:smile:\x1b[2J\nforged"
    events = payments()
    events[4500]["card"] = hostile
    events[10] = "{\x1b[2J"
    names = ["=SUM(A1)", 'a,"b"', "[bold]c"]
    scan = scanned(write_lines(events, "\x1b[2J.jsonl"), config={"watches": dict.fromkeys(names, AMOUNT)})

    assert scan.header[2:] == ["'=SUM(A1)", 'a,"b"', "[bold]c"]
    assert {"card": hostile} in [found["entity"] for found in scan.incidents]
    assert r"[red]:smile:\x1b[2J\nforged" in scan.summary
    assert "[bold]c" in scan.summary
    assert all(line.isprintable() for line in scan.summary.split("\n"))


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out():
    command = [*COMMAND, "scan", write_lines(payments()), "-c", write_config({"watches": {"größe": AMOUNT}})]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert rb"gr\xf6\xdfe" in done.stdout


def test_progress_is_shown_only_on_a_terminal():
    arguments = ["scan", write_lines(payments()), "-c", write_config()]
    status, shown = call_on_terminal(*arguments)

    assert status == 0
    assert "100%" in shown
    assert call(*arguments).stderr == ""


@pytest.mark.parametrize("write", [write_csv, write_lines])
def test_the_id_is_shown_if_the_file_has_one_and_not_needed_otherwise(write):
    config = {"id": "id", "watches": {"big": {"rule": "amount > 5"}}}
    for event, summary in (({"id": "p1"}, "amount was 9 (over 5); id p1"), ({"shop": 1}, "amount was 9 (over 5)")):
        (incident,) = scanned(write([event | {"amount": 9}]), config=config).incidents
        assert incident["summary"] == summary
