"""Expected ranges in bulk, and what `export` publishes."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from streamdetect import Monitor
from streamdetect.cli.commands import scan
from streamdetect.detectors.contract import usual_ranges
from streamdetect.monitor.subscribers import Exported
from streamdetect.service.metrics import entity_labels
from tests.service.payments import AMOUNT, BURST, PAYMENTS, Payments, lines


@pytest.mark.parametrize("watch", [AMOUNT, BURST, {"fields": ["amount"]}, AMOUNT | {"method": "mahalanobis"}])
def test_ranges_in_bulk_are_those_of_the_explanations(watch):
    monitor, compared = Monitor.from_config({"time": "ts", "watches": {"w": watch}}), []

    class Comparing:
        def observe(self, observed, scores, anomalous):
            rows = np.flatnonzero(~np.isnan(scores.score))[::7]
            one_by_one = usual_ranges(lambda row: scores.explain(row), rows, 1)
            np.testing.assert_array_equal(usual_ranges(scores.explain, rows, 1), one_by_one)
            compared.extend(rows)

    monitor.watches["w"].subscribe(Comparing())
    monitor.process(Payments().more(10_000))
    assert len(compared) > 1000


def test_scan_writes_each_events_range_in_input_order(tmp_path):
    events = Payments().more(3000)[::-1]
    (tmp_path / "in.jsonl").write_bytes(lines(events))
    (tmp_path / "config.json").write_text(json.dumps(PAYMENTS))
    arguments = [tmp_path / "in.jsonl", "-c", tmp_path / "config.json", "--ranges", "--scores", tmp_path / "out.csv"]
    assert CliRunner().invoke(scan, list(map(str, arguments))).exit_code == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [float(row["amount.amount.observed"]) for row in rows] == [event["amount"] for event in events]
    low, seen, high = (
        np.array([float(row[f"amount.amount.{part}"]) for row in rows[:1500]]) for part in ("low", "observed", "high")
    )
    assert 0.92 < np.mean((low <= seen) & (seen <= high)) < 0.99
    assert (rows[-1]["amount.amount.low"], rows[-1]["burst.count().observed"]) == ("", "1.0")


def test_export_is_bounded_holds_an_anomaly_and_lets_idle_entities_go():
    monitor, payments = Monitor.from_config(PAYMENTS), Payments()
    amounts, counts = (Exported(monitor.watches[name], 5) for name in ("amount", "burst"))
    (incident,) = monitor.process(events := payments.more(5000, {4995: "c77"})).incidents
    monitor.process(events[-1] | {"card": "c77"})
    found = {each.name["card"]: each for each in amounts.entities(monitor.now)}
    assert (len(found), [card for card, each in found.items() if each.is_firing]) == (5, ["c77"])
    (field,) = incident.evidence.fields
    assert found["c77"].fields["amount"] == pytest.approx([field.observed, field.expected, field.low, field.high])

    end = (monitor.now - 30) // 300 * 300
    for each in counts.entities(monitor.now):
        closed = [event for event in events if event["shop"] == each.name["shop"] and end - 300 <= event["ts"] < end]
        assert each.fields["count()"][0] == len(closed)
    assert amounts.entities(monitor.now + 86_400) == []


def test_an_entitys_labels_are_valid_and_distinct():
    labels = entity_labels({"host.name": "a", "host_name": "b", "watch": "c", "__name__": "d"})
    assert list(labels) == ["entity", "host_name", "by_host_name", "by_watch", "by___name__"]
