"""Labels from a second stream."""

import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from benchmarks import labels as benchmark
from streamdetect import Monitor
from streamdetect.config import load_config
from streamdetect.service.alerts import Alerts
from streamdetect.service.labels import LabelFeed
from tests.servers import wait_for
from tests.service.payments import Payments, append, keyed
from tests.service.running import Running
from tests.service.soak import saved_monitor

SHOP = {"fields": ["label_count(shop over 100d)"], "by": ["shop"], "method": "zscore", "statistic_threshold": 6}
SETTINGS = {"name": "payments", "time": "ts", "id": "id", "watches": {"disputed": SHOP}}


def numbered(stream, count):
    first = len(stream.events)
    return [event | {"id": first + place} for place, event in enumerate(stream.more(count))]


@pytest.fixture(params=["file", "redis", "kafka"])
def chargebacks(request, tmp_path):
    """A source, and a way to add to it."""
    if request.param == "redis":
        redis = request.getfixturevalue("redis")
        return f"{redis.url}/chargebacks", lambda labels: redis.add("chargebacks", labels)
    if request.param == "kafka":
        topic = request.getfixturevalue("new_topic")(2)
        return topic.url, lambda labels: topic.produce((place % 2, label) for place, label in enumerate(labels))
    (path := tmp_path / "chargebacks.jsonl").touch()
    return str(path), lambda labels: append(path, labels)


def test_each_label_counts_once_across_a_restart_and_pages(tmp_path, chargebacks):
    (source, report), path, stream = chargebacks, tmp_path / "payments.jsonl", Payments()
    settings = SETTINGS | {"name": tmp_path.name, "source": str(path)}
    settings["labels"] = {"source": source, "id": "payment", "field": "kind == 'fraud'", "wait": "1h"}
    # The history is longer than the wait, so its first labels are only of use if they are read before it.
    report([{"payment": 10, "kind": "goodwill"}])
    append(path, history := numbered(stream, 6000))
    disputed = [{"payment": event["id"], "kind": "fraud"} for event in history[-2000:] if event["shop"] == "s4"][:20]
    with Running(tmp_path, settings) as run:
        run.reach(6000)
        assert run.metric("labels_joined_later_total") == 1
        report([*disputed[:10], {"payment": "unheard of", "kind": "fraud"}, {"kind": "fraud"}])
        run.until(lambda: run.metric("labels_total") == 13)
        assert [run.metric("labels_total", outcome=each) for each in ("joined", "unmatched")] == [10, 2]
        assert not run.printed
        assert run.stop() == 0
    report(disputed[10:])
    append(path, numbered(stream, 300))
    with run:
        run.reach(6300)
        assert run.metric("labels_total") == run.metric("labels_total", outcome="joined") == 10
    (incident,) = {each["id"]: each for each in run.printed}.values()
    assert incident["entity"] == {"shop": "s4"}
    assert incident["evidence"]["fields"][0]["observed"] == pytest.approx(20, abs=0.01)


def test_a_label_reaches_the_shard_of_its_event(tmp_path, new_topic, redis):
    events, labels, stream = new_topic(4), new_topic(1), Payments()
    watch = {"fields": ["label_count(card over 7d)"], "by": ["card"]}
    settings = SETTINGS | {"name": events.name, "source": events.url, "state": redis.url, "shard_by": "card"}
    settings |= {"watches": {"disputed": watch}, "labels": {"source": labels.url}}
    events.produce(placed := keyed(numbered(stream, 2000)))
    with Running(tmp_path, settings) as run:
        run.reach(2000)
        labels.produce((0, {"id": event["id"]}) for _, event in placed[:200])
        run.until(lambda: run.metric("labels_total") == 4 * 200)
        assert run.stop() == 0
    for shard in range(4):
        joined = saved_monitor(settings, str(shard)).label_status().joined
        assert joined == sum(partition == shard for partition, _ in placed[:200]) > 0


def test_labels_that_cannot_be_had_raise_an_alert_and_stop_no_scoring(tmp_path):
    path, labels, stream = tmp_path / "payments.jsonl", tmp_path / "chargebacks.jsonl", Payments()
    append(path, numbered(stream, 500))
    with Running(tmp_path, SETTINGS | {"source": str(path), "labels": {"source": str(labels)}}) as run:
        run.reach(500)
        assert "Check `labels.source`" in run.alert("unread_labels")["summary"]
        append(labels, [{"id": 7}])
        run.alert("unread_labels", "resolved")
        append(labels, [{"ID": number} for number in range(30)])
        run.until(lambda: any("each needs id" in each["summary"] for each in run.printed))
        assert run.metric("labels_total", outcome="joined") == 1


def test_chargebacks_alone_give_the_example_the_same_good_scores_in_scan_and_on_a_broker():
    """Each day another terminal is compromised, for 28 days. No wait ends before the last ten days."""
    random, size = np.random.default_rng(0), 20_000
    days, terminal = np.sort(random.uniform(0, 40, size)), random.integers(0, 600, size)
    time = pd.Timestamp("2026-01-01") + pd.to_timedelta((days * 86_400).round(), unit="s")
    table = pd.DataFrame({"TRANSACTION_ID": range(size), "TX_DATETIME": time.astype(str), "TERMINAL_ID": terminal})
    table["CUSTOMER_ID"], table["TX_AMOUNT"] = random.integers(0, 300, size), random.lognormal(3, 0.4, size).round(2)
    table["TX_FRAUD"] = (terminal <= days) & (days < terminal + 28)
    scan, late = benchmark.scanned(table), days > 25
    assert average_precision_score(table["TX_FRAUD"][late], scan["fraud"][late]) > 0.5
    assert table["TX_FRAUD"][late & (scan["anomalous"] == 1)].mean() > 0.7
    np.testing.assert_allclose(benchmark.live(table), scan["fraud"], atol=1e-6)


def test_labels_whose_times_need_a_format_are_left_unread(tmp_path):
    append(labels := tmp_path / "chargebacks.jsonl", [{"id": 7, "at": 45365.63}])
    config = load_config(SETTINGS | {"labels": {"source": str(labels), "time": "at"}})
    monitor, alerts = Monitor.from_config(config), Alerts("payments", "all", None, [], {}, time.time)
    with closing(LabelFeed(config, "all", None, time.monotonic)) as feed:
        [alert] = wait_for(lambda: feed.give(monitor, alerts) or alerts.firing())
    assert 'set time_format to "spreadsheet"' in alert.summary
    assert feed.position is None
