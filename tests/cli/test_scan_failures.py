import gzip
import os
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.cli.calls import (
    AMOUNT,
    COMMAND,
    CONFIG,
    as_lines,
    call,
    payments,
    scanned,
    write_config,
    write_csv,
    write_lines,
)


def folder_content():
    return {path: path.read_bytes() for path in Path().iterdir()}


def failure(*arguments, config=CONFIG, status=1):
    """The message of a scan that must fail and change no file."""
    Path("scores.csv").write_text("from an earlier scan")
    settings = write_config(config)
    before = folder_content()
    result = call("scan", "-c", settings, "--scores", "scores.csv", "--incidents", "incidents.jsonl", *arguments)

    assert result.exit_code == status, result.output
    assert result.stdout == ""
    assert folder_content() == before
    return result.stderr


def test_with_no_file_the_source_s_files_are_scanned_and_never_overwritten():
    events = payments(200)
    whole = scanned(write_lines(events)).rows
    for name, part in (("a.log", events[:100]), ("b.log", events[100:])):
        Path(write_lines(part)).rename(name)
    assert scanned(config=CONFIG | {"source": "*.log"}).rows == whole
    assert scanned(config=CONFIG | {"source": "a.log"}).rows == whole[:100]
    assert "cannot read *.gone" in failure(config=CONFIG | {"source": "*.gone"})
    assert "would overwrite the input b.log" in failure(
        "--report", "b.log", config=CONFIG | {"source": "*.log"}, status=2
    )
    labelled = CONFIG | {"id": "card", "labels": {"source": "b*.log"}}
    assert "would overwrite the input b.log" in failure("a.log", "--report", "b.log", config=labelled, status=2)


def test_a_wrong_call_or_config_is_status_2():
    events = write_lines(payments(5))

    assert "absent.csv" in failure("absent.csv", status=2)
    assert "only once" in failure("-", "-", status=2)
    assert "fields" in failure(events, config={"watches": {"amount": {"feilds": ["amount"]}}}, status=2)
    assert "Cannot write absent/out.jsonl" in failure(events, "--incidents", "absent/out.jsonl", status=2)


def test_nearly_everything_rejected_fails_with_the_cause():
    events = payments(100)
    for event in events[3:]:
        event["ts"] = "yesterday"
    message = failure(write_lines(events))

    assert "97 of 100 events were rejected" in message
    assert "bad_time" in message
    assert "yesterday" in message
    assert "time_format" in message


def test_a_huge_unreadable_file_fails_early():
    Path("huge.jsonl").write_text('{"ts": "yesterday", "card": "c1", "amount": 1}\n' * 400_000)
    message = failure("huge.jsonl")

    assert "The first 1" in message


def test_a_bad_start_does_not_fail_a_good_file():
    assert "3,000 rejected events" in scanned(write_lines(["{broken"] * 3000 + payments())).summary


@pytest.mark.parametrize(("write", "hint"), [(write_csv, "the nearest is"), (write_lines, "Did you mean")])
@pytest.mark.parametrize(
    ("config", "wrong", "nearest"),
    [
        ({"time": "ts", "watches": {"amount": AMOUNT | {"fields": ["amuont"]}}}, "amuont", "amount"),
        ({"time": "tss", "watches": {"amount": AMOUNT}}, "tss", "ts"),
    ],
)
def test_a_field_that_never_appears_fails_with_the_nearest_name(write, hint, config, wrong, nearest):
    message = failure(write(payments()), config=config)

    assert repr(wrong) in message
    assert f"{hint} {nearest!r}" in message


def test_a_wrong_header_fails_before_a_huge_file_is_read_to_its_damaged_end():
    whole = gzip.compress(b"ts,card,amount\n" + b"1772409600,c1,5\n" * 600_000, compresslevel=0)
    Path("cut.csv.gz").write_bytes(whole[:-100])

    assert "no column 'amount'" in failure("cut.csv.gz", write_csv([{"ts": 1, "card": "c1"}]))


def test_a_field_that_appears_late_is_no_failure():
    events = payments()
    early = [{"ts": event["ts"], "card": event["card"]} for event in events[:5000]]

    assert "5,000 missing a field" in scanned(write_lines(early + events[5000:])).summary


def test_a_cut_off_file_leaves_no_output():
    Path("cut.gz").write_bytes(gzip.compress(as_lines(payments(40_000)).encode())[:-100])

    assert "cut.gz" in failure("cut.gz")


def test_running_out_of_room_leaves_no_output():
    arguments = ["scan", write_lines(payments()), "-c", write_config()]
    call(*arguments)  # so that compiled code need not be written under the limit
    before = folder_content()
    limited = ["sh", "-c", 'ulimit -f 64; exec "$@"', "sh", *COMMAND, *arguments, "--scores", "scores.csv"]
    done = subprocess.run(limited, capture_output=True, text=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})

    assert done.returncode == 1
    assert "Make room" in done.stderr
    assert folder_content() == before


@pytest.mark.parametrize("output", ["events.jsonl", "./monitor.yaml", "link", "hard-link", "scores.csv"])
def test_an_output_never_overwrites_an_input_or_the_other_output(output):
    events = write_lines(payments(5))
    Path("link").symlink_to(events)
    Path("hard-link").hardlink_to(events)

    assert "would overwrite" in failure(events, "--incidents", output, status=2)


def test_an_output_never_overwrites_redirected_standard_input():
    events = write_lines(payments(5))
    with Path(events).open() as file:
        command = [*COMMAND, "scan", "-", "-c", write_config(), "--scores", events]
        done = subprocess.run(command, stdin=file, capture_output=True, text=True)

    assert done.returncode == 2
    assert "would overwrite standard input" in done.stderr


def test_an_output_keeps_what_it_is():
    os.mkfifo("pipe")
    Path("private.csv").touch(0o600)
    Path("link").symlink_to("private.csv")
    with ThreadPoolExecutor() as pool:
        piped = pool.submit(Path("pipe").read_text)
        call("scan", write_lines(payments()), "-c", write_config(), "--scores", "link", "--incidents", "pipe")

    assert len(piped.result().splitlines()) == 3
    assert Path("pipe").is_fifo()
    assert Path("link").is_symlink()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    assert len(Path("private.csv").read_text().splitlines()) == 6001


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_scan_leaves_no_output(stop):
    command = [*COMMAND, "scan", "-", "-c", write_config(), "--scores", "scores.csv"]
    before = folder_content()
    # Tests started in the background inherit an ignored SIGINT, and would pass that on.
    listen = partial(signal.signal, stop, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=listen
    ) as process:
        # More than a pipe holds, so the scan is under way once this returns.
        process.stdin.write(as_lines(payments(10_000)))
        process.stdin.flush()
        assert folder_content().keys() != before.keys()
        process.send_signal(stop)
        _, message = process.communicate()

    assert process.returncode != 0
    assert "Traceback" not in message
    assert folder_content() == before


def test_day_first_dates_in_json_do_not_lose_twelve_days_a_month():
    events = write_lines([event | {"ts": f"{1 + n // 10:02}/03/2024 10:00"} for n, event in enumerate(payments(300))])
    refused = call("scan", events, "-c", write_config())
    assert refused.exit_code == 1
    assert '"%d/%m/%Y %H:%M"' in refused.output


def test_day_numbers_in_json_are_not_taken_for_seconds():
    events = write_lines([event | {"ts": 45365.5 + index / 100} for index, event in enumerate(payments(300))])
    refused = call("scan", events, "-c", write_config())
    assert refused.exit_code == 1
    assert 'set time_format to "spreadsheet"' in refused.output
    assert (
        "2024-03-14 12:00" in call("scan", events, "-c", write_config(CONFIG | {"time_format": "spreadsheet"})).output
    )
