import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamdetect.backtest.report import BUCKETS, MOST_LISTED, Downsampler
from tests.browser import chromium, pose
from tests.cli.calls import AMOUNT, CONFIG, SPIKES, START, call, payments, scanned, write_config, write_lines


def reported(events, config=CONFIG):
    scan = scanned(write_lines(events), "--report", "report.html", config=config)
    return scan, Path("report.html").read_text()


def test_a_report_charts_each_watch_and_incident_and_changes_no_score():
    scan, page = reported(payments())
    plain = scanned("events.jsonl")
    assert (scan.rows, scan.incidents) == (plain.rows, plain.incidents)
    overview, *details = page.split("<details")
    assert overview.count("<figure>") == overview.count("under the threshold") == 2
    assert overview.count('<circle class="anomalous"') == len(SPIKES)
    for found, shown in zip(sorted(scan.incidents, key=lambda found: -found["score"]), details, strict=True):
        assert found["summary"] in shown
        assert shown.count("<circle") > 50  # what the card did before


def test_a_file_out_of_order_gives_the_same_charts():
    charts = [re.findall("<circle class.*", reported(events)[1]) for events in (payments(), payments()[::-1])]
    assert charts[0]
    first, second = ([re.sub(r"cy=\S+", "", dot) for dot in dots] for dots in charts)
    assert first == second


@pytest.mark.parametrize("time", [{"time": "ts"}, {}])
def test_a_single_series_is_drawn_against_its_range(time):
    _, page = reported(payments(), time | {"watches": {"all": {"fields": ["amount"]}}})
    values, _ = page.split("<details")[0].split("<figure>")[1:]
    assert "<h2>amount" in values
    assert ": 900,000</title>" in values
    assert re.search(r'class="band" points="[^"]{500}', values)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_too_few_events_still_give_a_report(count):
    assert "nothing was scored" in reported(payments(count))[1]


def test_many_incidents_give_a_small_report_that_keeps_the_highest_and_every_watch():
    events = payments(60_000, spikes={index: 1e4 * index for index in range(5000, 60_000, 97)})
    events = [event | {"ts": START + 600 * index, "card": f"c{index % 500}"} for index, event in enumerate(events)]
    events = [event | {"fee": 1e4 if index == 40_000 else index % 7} for index, event in enumerate(events)]
    watches = {"amount": AMOUNT, "fee": {"fields": ["fee"]}}
    scan, page = reported(events, {"time": "ts", "budget": "1/day", "watches": watches})
    assert len(scan.incidents) > MOST_LISTED == page.count("<details")
    for watch in watches:
        own = [found for found in scan.incidents if found["watch"] == watch and not found["storm"]]
        assert max(own, key=lambda found: found["score"])["id"] in page
    assert len(page) < 2_000_000


def test_thinning_keeps_every_stretchs_peak_however_the_points_are_cut():
    time, rank = np.arange(50_000.0), np.random.default_rng(0).random(50_000)
    downsampler = Downsampler(0, firsts=False)
    for part in np.array_split(np.arange(len(time)), 37):
        downsampler.add(time[part], rank[part], np.zeros(len(part)), lambda new: np.zeros((len(new), 0)))
    assert len(downsampler.table) <= BUCKETS
    assert sorted(downsampler.table[:, 1]) == sorted(np.maximum.reduceat(rank, np.arange(0, len(time), 256)))


def test_a_report_never_replaces_an_input():
    result = call("scan", write_lines(payments(9)), "-c", write_config(), "--report", "events.jsonl")
    assert result.exit_code == 2
    assert "would overwrite" in result.output


def test_a_scan_without_a_report_loads_nothing_for_one():
    command = [sys.executable, "-X", "importtime", "-m", "streamdetect", "scan", write_lines(payments(9))]
    loaded = subprocess.run([*command, "-c", write_config()], capture_output=True, text=True, check=True).stderr
    assert "backtest.replay" in loaded
    assert "jinja2" not in loaded
    assert "backtest.report" not in loaded


def test_in_a_browser_text_stays_text_and_an_incident_opens_on_a_phone():
    markup = "</title><i>x</i>"
    events = [event | {"card": markup + event["card"]} for event in payments()]
    reported([*events, markup], {"time": "ts", "watches": {"amount": AMOUNT}})
    with chromium() as browser:
        pose(browser, 390, 800)
        browser.get(Path("report.html").resolve().as_uri())
        last = browser.find_elements("css selector", "details")[-1]
        assert not last.find_element("css selector", "figure").is_displayed()
        last.find_element("css selector", "summary").click()
        assert last.find_element("css selector", "figure").is_displayed()
        assert markup in last.text
        assert not browser.find_elements("css selector", "i, script")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        assert browser.get_log("browser") == []


def test_only_the_field_that_strayed_is_marked():
    _, page = reported(
        [event | {"fee": 2} for event in payments()], {"watches": {"all": {"fields": ["amount", "fee"]}}}
    )
    amount, fee, _ = page.split("<details")[0].split("<figure>")[1:]
    assert amount.count('<circle class="anomalous"') >= len(SPIKES)
    assert '<circle class="anomalous"' not in fee
    assert ">100,000</text>" in amount
