import json
import re
import subprocess
import sys

from streamdetect.monitor import Monitor
from tests.cli.calls import AMOUNT, BURST, COMMAND, CONFIG, as_lines, call, payments, scanned, write_config, write_lines


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)

    assert done.returncode == 0
    assert all(command in done.stdout for command in ("check", "demo", "run", "scan"))
    assert not re.search(r"\b(numpy|numba|rich|kafka|flask)\b", done.stderr)


def test_check_says_what_each_watch_resolved_to():
    config = {
        "time": "ts",
        "watches": {
            "amount": AMOUNT | {"peers": ["country", "segment"]},
            "volume": {"fields": ["count()"], "window": "10m", "step": "1m", "where": "amount < 5"},
        },
    }
    result = call("check", write_config(config))

    assert result.exit_code == 0
    assert "its country and segment, then its country, then everyone" in result.stdout
    assert "count() of each 10m window, sliding by 1m" in result.stdout
    assert "amount < 5" in result.stdout
    for watch in Monitor.from_config(config).status():
        assert f"{watch.method} (chosen by auto)" in result.stdout
        assert f"{watch.bytes_per_entity:,} B per entity" in result.stdout


def test_check_gives_a_series_watch_no_more_memory_than_the_monitor_has():
    printed = call("check", write_config({"time": "ts", "max_memory": "1GB", "watches": {"burst": BURST}})).stdout
    assert 100 < float(re.search(r"up to [\d,]+ B per entity, ([\d.]+) MB", printed)[1]) < 500


def test_check_counts_the_memory_of_first_seen():
    watch = {"rule": "first_seen(country)", "max_entities": 100_000}
    printed = call("check", write_config({"watches": {"new": watch}})).stdout
    assert "33 B per value in first_seen, 3.3 MB at the cap of 100,000 values" in " ".join(printed.split())


def test_check_neither_needs_nor_shows_secrets():
    destinations = [{"webhook": "${UNSET_HOOK_URL}"}, {"webhook": "http://127.0.0.1:9/hunter2"}]
    result = call("check", write_config(CONFIG | {"destinations": destinations}))

    assert result.exit_code == 0
    assert "hunter2" not in result.output


def test_check_refuses_an_unknown_method():
    result = call("check", write_config({"watches": {"amount": AMOUNT | {"method": "baselin\x1b[2J"}}}))

    assert result.exit_code == 2
    assert "baseline" in result.stderr
    assert "\x1b" not in result.stderr


def test_run_needs_a_source():
    result = subprocess.run([*COMMAND, "run", write_config(CONFIG | {"name": "test"})], capture_output=True, text=True)

    assert result.returncode == 2
    assert "source" in result.stderr


def test_run_prints_the_incidents_that_scan_finds_and_logs_apart():
    config = CONFIG | {"name": "test", "source": "-", "listen": "127.0.0.1:0"}
    expected = scanned(write_lines(payments()), config=config).incidents
    command = [*COMMAND, "run", write_config(config)]
    done = subprocess.run(command, input=as_lines(payments()), capture_output=True, text=True, check=True)

    assert {json.loads(line)["id"] for line in done.stdout.splitlines()} == {found["id"] for found in expected}
    assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ INFO ", done.stderr)


def test_check_tells_of_peers_context_and_a_fixed_threshold():
    watches = {
        "odd": AMOUNT | {"against": "peers", "peers": "country", "statistic_threshold": 4},
        "fit": {"fields": "amount", "context": "items", "method": "regression"},
    }
    shown = " ".join(call("check", write_config({"watches": watches})).stdout.split())

    assert "the peers of each card, never its own past: its country, then everyone" in shown
    assert "past a statistic of 4" in shown
    assert "scores amount of each event given items" in shown


def test_a_scan_gives_no_all_clear_for_a_watch_that_scored_nothing():
    config = CONFIG | {"watches": {"amount": AMOUNT, "hourly": BURST | {"window": "1h"}}}

    summary = scanned(write_lines(payments(500)), config=config).summary

    assert "Nothing was scored by hourly, and the rest found nothing" in summary
