import subprocess
import sys
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from selenium.webdriver import ActionChains

from streamdetect.backtest.report import MOST_DETAILED, Downsampler
from streamdetect.web import Points
from tests.browser import chromium, pose
from tests.cli.calls import AMOUNT, CONFIG, SPIKES, START, call, payments, scanned, write_config, write_lines
from tests.servers import wait_for
from tests.web.reading import charts_in, table_after, text_of


def reported(events, config=CONFIG, *options):
    scan = scanned(write_lines(events), "--report", "report.html", *options, config=config)
    return scan, Path("report.html").read_text()


def overviews(page):
    return charts_in(page[page.index('id="watches"') :])


def entry(page, incident):
    return page.split(f' id="{incident["id"]}"')[1].split('class="entry"')[0].split('<header class="part"')[0]


def test_a_report_charts_each_watch_and_incident_and_changes_no_score():
    scan, page = reported(payments())
    plain = scanned("events.jsonl")
    assert (scan.rows, scan.incidents) == (plain.rows, plain.incidents)
    assert [chart.title for chart in overviews(page)] == ["score", "score"]
    assert sum(len(chart.anomalous) for chart in overviews(page)) == len(SPIKES)
    for found in scan.incidents:
        assert found["summary"] in entry(page, found)
        assert len(charts_in(entry(page, found))[0].time) > 50  # what the card did before
        assert page.index(f"<h3>card {found['entity']['card']} ") < page.index(found["id"]) < page.index('id="watches"')


def test_a_file_out_of_order_gives_the_same_charts():
    first, second = (overviews(reported(events)[1])[0] for events in (payments(), payments()[::-1]))
    assert first.anomalous == second.anomalous != []
    assert np.array_equal([first.time, first.value], [second.time, second.value])


@pytest.mark.parametrize("most", [4000, 1000])
def test_a_daily_series_keeps_its_extremes_and_each_point_has_its_own_range(most, monkeypatch):
    monkeypatch.setattr("streamdetect.backtest.report.MOST_VALUES", most)
    time = START + 1800 * np.arange(4000)
    level = 100 + 50 * np.sin(time * 2 * np.pi / 86_400)
    value = (level + np.random.default_rng(0).normal(0, 4, 4000)).round(2)
    value[[5, 6, 3000]] = 400, -200, 300  # two of them while it warms up
    events = [{"ts": int(ts), "x": x} for ts, x in zip(time, value.tolist(), strict=True)]
    chart, _ = overviews(reported(events, {"time": "ts", "watches": {"x": {"fields": ["x"]}}})[1])
    rows = time.searchsorted(chart.time)
    assert np.array_equal(chart.value, value[rows])
    assert {400, -200, 300} <= set(chart.value)
    assert chart.thinned == (len(rows) < 4000) == (most < 4000)
    rows, low, high = (column[rows > 1000] for column in (rows, chart.low, chart.high))
    assert np.median(high - low) < 25  # it follows the day, whose swing is 100
    assert ((low <= level[rows]) & (level[rows] <= high)).mean() > 0.99
    if not chart.thinned:  # thinning keeps the extremes, of which more lie outside
        assert 0.93 < ((low <= value[rows]) & (value[rows] <= high)).mean() < 0.98


def test_with_no_time_each_incident_is_shaded_alone_and_numbered_as_in_the_terminal():
    scan, page = reported(payments(), {"watches": {"all": {"fields": ["amount"]}}})
    numbers = [index + 1 for index in sorted(SPIKES)]
    values, _ = overviews(page)
    assert values.spans == [[number, number] for number in numbers]
    assert values.time[values.flagged].tolist() == numbers
    for found, number in zip(scan.incidents, numbers, strict=True):
        assert f"event {number:,}" in entry(page, found)
        assert charts_in(entry(page, found))[0].spans == [[number, number]]


@pytest.mark.parametrize("count", [0, 1, 5])
def test_too_few_events_give_a_report_that_does_not_reassure(count):
    said = text_of(reported(payments(count))[1])
    assert "Nothing was scored in events.jsonl" in said
    assert "No incidents" not in said


def test_a_report_names_no_folder():
    Path("secret-client").mkdir()
    file = Path(write_lines([*payments(200), "{oops"])).rename("secret-client/day.jsonl")
    scanned(file.resolve(), "--report", "report.html")
    page = Path("report.html").read_text()
    assert "day.jsonl, event 201" in page
    assert "secret-client" not in page


def test_every_one_of_many_incidents_is_listed_and_each_watchs_highest_has_a_chart():
    events = payments(60_000, spikes={index: 1e4 * index for index in range(5000, 60_000, 97)})
    events = [event | {"ts": START + 600 * index, "card": f"c{index % 500}"} for index, event in enumerate(events)]
    events = [event | {"fee": 1e4 if index == 40_000 else index % 7} for index, event in enumerate(events)]
    watches = {"amount": AMOUNT, "fee": {"fields": ["fee"]}}
    scan, page = reported(events, {"time": "ts", "budget": "1/day", "watches": watches})
    assert MOST_DETAILED < len(scan.incidents) == page.count('class="entry"')
    assert all(f' id="{found["id"]}"' in page for found in scan.incidents)
    for watch in watches:
        own = [found for found in scan.incidents if found["watch"] == watch and not found["storm"]]
        assert len(charts_in(entry(page, max(own, key=lambda found: found["score"])))[0].time) > 50
    assert len(page) < 3_000_000


def test_with_labels_it_says_what_was_caught_missed_and_false():
    unlabelled, *caught = sorted(SPIKES)
    events = [event | {"fraud": int(index in (*caught, 1500))} for index, event in enumerate(payments())]
    scan, page = reported(events, {"time": "ts", "watches": {"amount": AMOUNT}}, "--label", "fraud")
    count = len(caught)
    assert f"Caught {count} of {count + 1} labelled events Missed 1 flagged by no watch False 1 of" in text_of(page)
    for found in scan.incidents:
        assert ("False" if found["position"] == unlabelled else "Caught") in text_of(entry(page, found))
    ((entity, _, size, _, _),) = table_after("1 missed episode", page)
    assert (entity, size) == (f"card {events[1500]['card']}", "1")
    budgets = table_after("What other budgets", page)
    assert [row[1:4] for row in budgets if "in force" in row[0]] == [[str(count), str(count + 1), "1"]]
    assert len(budgets) > 2
    assert len(overviews(page)[0].labelled) == count + 1


def test_thinning_keeps_every_stretchs_peak_however_the_points_are_cut():
    time, rank = np.arange(50_000.0), np.random.default_rng(0).random(50_000)
    downsampler = Downsampler(320, 1)
    for part in np.array_split(np.arange(len(time)), 37):
        table = np.array([time[part], *[rank[part]] * 4])
        downsampler.add(time[part], [rank[part]], lambda new, table=table: Points(*table[:, new]))
    assert sorted(downsampler.points().value) == sorted(np.maximum.reduceat(rank, np.arange(0, len(time), 256)))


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


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def view(figure):
    return [float(end) for end in figure.get_attribute("data-view").split(",")]


def test_on_a_phone_text_stays_text_and_an_incident_is_found_opened_and_pinched(browser):
    markup = "</title><i>x</i>'"
    events = [event | {"card": markup + event["card"]} for event in payments()]
    scan, _ = reported([*events, markup], {"time": "ts", "watches": {"amount" + markup: AMOUNT}})
    pose(browser, 390, 800)
    browser.get(Path("report.html").resolve().as_uri())
    browser.find_element("css selector", "input").send_keys(scan.incidents[-1]["id"])
    (found,) = browser.find_elements("css selector", ".entry:not([hidden])")
    assert not found.find_elements("css selector", "canvas")
    found.find_element("css selector", "summary").click()
    wait_for(lambda: found.find_elements("css selector", "figure[data-view]"))
    figure = found.find_element("css selector", "figure")
    before = view(figure)
    top = browser.execute_script("arguments[0].scrollIntoView(); return arguments[0].getBoundingClientRect().y", figure)
    for kind, apart in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", None)):
        fingers = [{"x": 210 + side * apart, "y": top + 120, "id": side + 1} for side in (-1, 1) if apart]
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    wait_for(lambda: np.ptp(view(figure)) == pytest.approx(np.ptp(before) / 3, rel=0.15))  # the axis changes width
    assert "usually" in figure.find_element("css selector", ".tip").text
    assert markup in found.text
    assert not browser.find_elements("css selector", "i")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    assert browser.get_log("browser") == []


def test_a_watchs_charts_zoom_together_and_a_tooltip_has_the_points_own_value_and_time(browser):
    events = payments()
    reported(events, {"time": "ts", "timezone": "Asia/Kolkata", "watches": {"all": {"fields": ["amount"]}}})
    pose(browser, 1000, 2000)
    browser.get(Path("report.html").resolve().as_uri())
    values, scores = browser.find_elements("css selector", ".overview figure")
    whole, plot = view(values), values.find_element("css selector", ".u-over")
    ActionChains(browser, 0).move_to_element(plot).click_and_hold().move_by_offset(80, 0).release().perform()
    wait_for(lambda: view(scores) == view(values) != whole)
    assert np.ptp(view(values)) == pytest.approx(np.ptp(whole) * 80 / plot.rect["width"], rel=0.05)
    ActionChains(browser, 0).move_to_element(plot).perform()
    value, _, time = values.find_element("css selector", ".tip").text.splitlines()
    time = datetime.strptime(time.replace(",", ""), "%a %d %b %Y %H:%M:%S GMT+5:30").replace(
        tzinfo=ZoneInfo("Asia/Kolkata")
    )
    assert [event["amount"] for event in events if event["ts"] == time.timestamp()] == [
        pytest.approx(float(value), rel=1e-3)
    ]
    values.find_elements("css selector", "button")[-1].click()
    wait_for(lambda: view(scores) == whole)
    assert browser.get_log("browser") == []


def test_only_the_field_that_strayed_is_marked():
    _, page = reported(
        [event | {"fee": 2} for event in payments()], {"watches": {"all": {"fields": ["amount", "fee"]}}}
    )
    amount, fee, _ = overviews(page)
    assert len(amount.anomalous) >= len(SPIKES)
    assert fee.anomalous == []
