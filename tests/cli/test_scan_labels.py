import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from streamdetect import Monitor
from tests import labelled
from tests.cli.calls import (
    AMOUNT,
    BURST,
    START,
    as_lines,
    call,
    payments,
    scanned,
    write_config,
    write_csv,
    write_lines,
)

ONE = {"time": "ts", "watches": {"amount": AMOUNT}}
LEARNING = {"time": "ts", "watches": {"w": {"method": "supervised", "fields": ["x", "y"]}}}


def row(summary, table, watch):
    return re.search(rf"^  {re.escape(watch)} (.*)", summary.partition(table)[2], re.MULTILINE)[1].split()


def with_episodes():
    """Card c1 goes wrong for four payments, of which the last two show. One of c2 never shows. c3's spike is fine."""
    events = [event | {"fraud": 0} for event in payments(spikes={})]
    for place, amount in {3000: 50, 3001: 50, 3002: 9000, 3003: 9000}.items():
        events[place] |= {"card": "c1", "amount": amount, "fraud": 1}
    events[4000] |= {"card": "c2", "fraud": 1}
    events[5000] |= {"card": "c3", "amount": 9000}
    return events


def as_events(columns):
    return [dict(zip(columns, each, strict=True)) for each in zip(*(v.tolist() for v in columns.values()), strict=True)]


@pytest.mark.parametrize("timed", [True, False])
def test_accuracy_by_event_and_by_incident(timed):
    events = with_episodes()
    found = scanned(
        write_csv(events), "--label", "fraud", config=ONE if timed else ONE | {"time": None, "budget": "1/1e6"}
    )
    labels, scores = [event["fraud"] for event in events], [float(each[0] or -1) for each in found.rows]
    ranking = [f"{each(labels, scores):.3f}" for each in (metrics.roc_auc_score, metrics.average_precision_score)]
    assert "5 of 6,000 are labelled anomalous" in found.summary
    assert row(found.summary, "By event", "amount") == ["3", "0.667", "0.400", "0.500", *ranking]
    delay = ["2s"] if timed else ["2", "events"]
    assert row(found.summary, "By incident", "amount") == ["2", "2", "0.500", "0.500", "0.500", *delay]


def test_a_windows_incident_covers_its_events_and_order_does_not_matter():
    burst = [{"ts": START + 4020 + n / 10, "card": "c9", "amount": 50, "kind": "flood"} for n in range(200)]
    events = [event | {"kind": "normal"} for event in payments(spikes={}) if not 4019 < event["ts"] - START < 4041]
    config = {"time": "ts", "watches": {"amount": AMOUNT, "burst": BURST}}
    summary = scanned(write_lines([*burst, "{", *events]), "--label", "kind != 'normal'", config=config).summary
    assert row(summary, "By incident", "burst")[:5] == ["1", "1", "1.000", "1.000", "1.000"]
    assert row(summary, "By incident", "amount") == ["0", "1", "-", "0.000", "0.000", "-"]
    assert row(summary, "By event", "(any)")[0] == row(summary, "By event", "burst")[0]


@pytest.mark.parametrize("delay", [0, 300])
def test_a_label_changes_no_score_before_it_is_due_and_none_without_a_delay(delay):
    config = labelled.config_with(w={"fields": ["x", "label_count(shop over 1d)"], "method": "zscore"})
    events = labelled.payments(1500) | {"shop": np.ones(1500, int)}

    def scores(fraud, *options):
        events["fraud"][1000] = fraud
        rows = scanned(write_csv(as_events(events)), "--label", "fraud", *options, config=config).rows
        return np.array([each[0] for each in rows])

    changed = scores(True, "--label-delay", f"{delay}m") != scores(False, "--label-delay", f"{delay}m")
    assert not changed[: 1000 + max(delay, 1)].any()
    assert changed[1000 + delay : 1020 + delay].any()
    assert (scores(True) == scores(False)).all()


def test_labels_teach_alike_when_fed_back_read_from_a_file_or_given_in_python():
    events = labelled.payments(4000)
    file = write_csv(as_events(events))
    found = scanned(file, "--label", "fraud", "--label-delay", "5h", config=LEARNING)
    monitor = Monitor.from_config(LEARNING | {"id": "id", "labels": {}})
    monitor.label(events["id"][events["fraud"]], at=events["ts"][events["fraud"]] + 5 * 3600)
    np.testing.assert_allclose(
        [float(each[0] or "nan") for each in found.rows], monitor.process(events).score, atol=1e-6
    )
    write_csv([{"id": each["id"], "at": each["ts"] + 5 * 3600} for each in as_events(events) if each["fraud"]], "l.csv")
    from_file = scanned(file, config=LEARNING | {"id": "id", "labels": {"source": "l.csv", "time": "at"}})
    assert from_file.rows == found.rows
    assert f"{events['fraud'].sum()} labels: {events['fraud'][:-300].sum()} joined" in from_file.summary
    assert "too few labels" not in found.summary
    assert "too few labels" in scanned(file, "--label", "fraud", config=LEARNING).summary


@pytest.mark.parametrize(
    ("options", "settings", "status", "message"),
    [
        (["--label", "amount"], {}, 2, "the config reads 'amount', which holds the label"),
        (["--label", "card == 'c1'"], {}, 2, "the config reads 'card'"),
        (["--label", "amount.is_fraud"], {}, 2, "the config reads 'amount'"),
        (["--label", "fraud"], {"derive": {"hint": "fraud * 2"}}, 2, "the config reads 'fraud'"),
        (["--label", "bad"], {"derive": {"bad": "fraud > 0"}}, 2, '--label "fraud > 0"'),
        (["--label-delay", "1d"], {}, 2, "needs --label"),
        (["--label", "fraud", "--label-delay", "7"], {}, 2, "--label-delay: '7' is not a duration"),
        (["--label", "fraud", "--label-delay", "2d"], {"id": "ts", "labels": {"wait": "1d"}}, 2, "longer than"),
        (["--label", "fraud =="], {}, 2, "--label: "),
        (["--label", ""], {}, 2, "--label: "),
        (["--label", "fraut"], {}, 1, "Did you mean 'fraud'"),
        (["--label", "kind"], {}, 1, "kind holds 'benign'"),
    ],
)
def test_a_wrong_label_is_explained(options, settings, status, message):
    file = write_lines([event | {"fraud": 0, "kind": "benign"} for event in payments(100)])
    result = call("scan", file, "-c", write_config(ONE | settings), *options)
    assert result.exit_code == status
    assert message in result.stderr


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (None, 1, "`labels.source`"),
        ('{"payment": 1}\n', 1, "each needs ts"),
        ("payment\n1\n", 1, "`labels.source`"),
        (f"ts\n{START + 5}\n", 0, "set `labels.time`"),
    ],
)
def test_a_file_of_labels_that_would_mislead_is_explained(content, status, message):
    if content:
        Path("labels").write_text(content)
    config = write_config(ONE | {"id": "ts", "labels": {"source": "labels"}})
    result = call("scan", write_csv(payments(100)), "-c", config)
    assert result.exit_code == status
    assert message in " ".join(result.output.split())


def test_labels_that_repeat_a_field_count_once_each_though_their_events_had_no_room():
    events = labelled.payments(3000) | {"shop": np.arange(3000) % 30}
    labels = [{"id": each, "shop": 7, "at": events["ts"][2500], "bad": 1} for each in range(7, 600, 30)]
    write_csv([*labels, *labels[:5], *(each | {"bad": 0} for each in labels[-3:])], "chargebacks.csv")
    config = labelled.config_with(w={"fields": ["label_count(shop over 1d)"]})
    config["labels"] = {"source": "chargebacks.csv", "time": "at", "field": "bad", "max_events": 600}
    found = scanned(write_csv(as_events(events)), config=config)
    assert found.incidents[0]["summary"] == "shop 7 had at least 17 chargebacks in the last day; id 2527"
    assert "without a waiting event" in found.summary


@pytest.mark.parametrize("more", [{}, {"shop": 7}])
def test_dropped_events_are_a_lack_of_memory_only_if_a_label_needs_its_event(more):
    events = labelled.payments(3000) | {"shop": np.arange(3000) % 30}
    write_csv([{"id": 7, "at": events["ts"][2500]} | more], "chargebacks.csv")
    config = labelled.config_with(w={"fields": ["label_count(shop over 1d)"]})
    config |= {"labels": {"source": "chargebacks.csv", "time": "at"}, "max_memory": "1MB"}
    found = scanned(write_csv(as_events(events)), config=config)
    assert ("too little for labels" in found.summary) == (not more)


def test_other_budgets_are_what_scans_with_them_find():
    events = [event | {"fraud": place % 50 == 0} for place, event in enumerate(payments(spikes={}))]
    for place in range(1000, 6000, 50):
        events[place]["amount"] = 60 + place % 700 / 20
    file, config = write_csv(events), ONE | {"budget": "1/1e5"}
    lines = scanned(file, "--label", "fraud", config=config).summary.partition("By budget")[2].splitlines()
    estimates = {line.split()[-6]: line.split()[-5:] for line in lines[2:] if line.strip()}
    assert list(estimates) == ["0.1/1e5", "1/1e5", "10/1e5", "100/1e5", "1000/1e5"]
    for budget in ("1/1e5", "100/1e5"):
        summary = scanned(file, "--label", "fraud", config=config | {"budget": budget}).summary
        assert estimates[budget][1:3] == row(summary, "By event", "amount")[2:0:-1]
        assert int(estimates[budget][3]) == pytest.approx(int(row(summary, "By incident", "amount")[0]), rel=0.1)


def test_the_budget_in_force_has_the_real_counts_even_with_a_window():
    events = [event | {"fraud": place % 50 == 0} for place, event in enumerate(payments())]
    watch = {"window": "1h", "fields": ["max(amount)"], "by": ["card"], "early": False}
    config = {"time": "ts", "budget": "10/day", "watches": {"most": watch}}
    summary = scanned(write_csv(events), "--label", "fraud", config=config).summary
    rows = [line.split()[-5:] for line in summary.partition("By budget")[2].splitlines()[2:] if line.strip()]
    incidents, _, precision = row(summary, "By incident", "most")[:3]
    assert (rows[1][1], rows[1][3]) == (row(summary, "By event", "most")[2], incidents) != ("0.000", "0")
    assert int(rows[1][4]) == round(int(incidents) * (1 - float(precision)))
    assert int(rows[0][3]) <= int(incidents)


def test_an_incident_of_a_name_that_is_cut_is_matched_to_its_labels():
    events = [event | {"card": event["card"] * 200} for event in with_episodes()]
    summaries = [scanned(write_csv(each), "--label", "fraud", config=ONE).summary for each in (events, with_episodes())]
    assert row(summaries[0], "By incident", "amount") == row(summaries[1], "By incident", "amount")


def test_several_configs_are_compared_and_each_writes_its_own_outputs():
    events = as_lines(with_episodes())
    Path("blind.yaml").write_text(json.dumps({"time": "ts", "watches": {"burst": BURST}}))
    options = ["-c", "blind.yaml", "-c", write_config(ONE), "--label", "fraud", "--scores"]
    lines = call("scan", "-", *options, "out.csv", stdin=events).stdout.splitlines()
    table = [" ".join(line.split()) for line in lines]
    assert {"blind monitor", "incidents 0 2", "by amount - 2", "false incidents 0 1"} <= set(table)
    assert "anomalous events caught 0 of 5 2 of 5" in table
    assert Path("out.blind.csv").read_text().startswith("score,anomalous,burst")
    scanned("-", config=ONE, stdin=events)
    assert Path("out.monitor.csv").read_text() == Path("scores.csv").read_text()
    assert call("scan", "-", *options, "-", stdin=events).exit_code == 2


def test_the_example_is_valid():
    result = call("check", Path(__file__).parents[2] / "examples" / "payments-with-labels.yaml")
    assert result.exit_code == 0
    assert "joined on TRANSACTION_ID for 30d" in result.stdout
