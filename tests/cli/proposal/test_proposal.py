import csv
import gzip
import io
import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import yaml

from streamdetect.cli.proposal import propose, sample
from streamdetect.config import load_config
from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, read_file
from streamdetect.monitor import Monitor
from tests.cli.calls import START, as_lines, payments


def as_csv(events, separator=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(events[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows(events)
    return text.getvalue()


@pytest.fixture
def proposed(tmp_path):
    """The settings proposed for a file's content, which must load and read every event of it."""

    def proposed(content, labels=()):
        path, saved = tmp_path / "events", tmp_path / "monitor.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        text = propose(path, "events\nsource: x", labels).text()
        assert text.replace("\n", "").isprintable()
        saved.write_text(text)
        Monitor.from_config(saved)
        batch = Batch.concat([batch for batch, _ in read_file(path, Decoder(load_config(saved).schema))])
        assert not batch.rejected.any()
        assert not any(column.missing.all() for column in batch.columns.values())
        settings = yaml.load(text, yaml.BaseLoader)
        assert "source" not in settings
        assert all("method" in watch for watch in settings["watches"].values())
        return settings

    return proposed


def purchases(**more):
    random = np.random.default_rng(0)
    times = START + random.exponential(10, 600).cumsum()
    return [
        {"TX_ID": number, "createdAt": round(at), "CUSTOMER_ID": customer, "country": "DE" if customer % 2 else "FR"}
        | {"merchant": f"m{random.integers(9)}", "amount": round(random.lognormal(3), 2)}
        | {name: values[number % len(values)] for name, values in more.items()}
        for number, (at, customer) in enumerate(zip(times, random.integers(30, size=600).tolist(), strict=True))
    ]


@pytest.mark.parametrize("write", [as_csv, as_lines, lambda events: gzip.compress(as_csv(events, "|").encode())])
def test_each_field_gets_its_role(proposed, write):
    settings = proposed(write(purchases(channel=["web", "shop"], note=[f"text {n}" for n in range(600)])))

    watches = settings["watches"]
    assert settings["time"] == "createdAt"
    assert list(watches) == ["amount", "rare-channel", "burst", "crowd-at-merchant"]
    assert watches["amount"] == {
        "fields": ["amount"],
        "by": ["CUSTOMER_ID"],
        "peers": ["country"],
        "direction": "up",
        "method": "baseline",
        "show": ["TX_ID", "merchant"],
    }
    assert watches["crowd-at-merchant"]["show"] == ["TX_ID", "CUSTOMER_ID"]


@pytest.mark.parametrize(
    "name", ["label", "isFraud", "TX_FRAUD_SCENARIO", "attack_cat", "Class", "is_anomaly", "target", "y", "given"]
)
def test_a_label_reaches_no_watch(proposed, name):
    assert proposed(as_csv(purchases(**{name: [0, 0, 1]})), ["given"]) == proposed(as_csv(purchases()))


def test_a_label_is_also_known_by_its_values(proposed):
    assert proposed(as_csv(purchases(kind=["Benign", "Mirai"]))) == proposed(as_csv(purchases()))


@pytest.mark.parametrize(
    "name",
    ["a: b # c", "gap", "count()", "null", "score", "${HOME}", "[x], {y}", 'it\'s "so"', "größe (kg)", "*a", "1"],
)
def test_any_name_stays_text(proposed, name):
    events = [{f"{name} + time": row["ts"], name: row["amount"], "x\x1b[2J\nsource: y": 1} for row in payments(200)]

    (watch,) = proposed(as_lines(events))["watches"].values()

    assert watch["fields"] in ([name], [f"`{name}`"])


def test_readings_get_series_and_counters_their_rate(proposed):
    events = [
        {"ts": START + minute * 60, "host": host, "cpu": minute * 7 % 13, "sent": minute * 1000 + len(host)}
        for minute in range(100)
        for host in ("a", "bb")
    ]

    assert proposed(as_csv(events[::-1]))["watches"] == {
        "cpu": {"fields": ["cpu"], "by": ["host"], "method": "series"},
        "sent": {"fields": ["counter_rate(sent)"], "by": ["host"], "method": "series"},
    }


def test_a_table_without_time_is_watched_as_a_whole(proposed):
    settings = proposed(as_csv([{"": n, "x0": n * 7 % 11, "x1": n * 5 % 13, "label": 0} for n in range(100)]))

    assert "time" not in settings
    assert settings["watches"] == {"numbers": {"fields": ["x0", "x1"], "method": "ensemble"}}


def test_a_bare_column_is_a_series(proposed):
    settings = proposed(as_csv([{"value": n * 7 % 11} for n in range(100)]))

    assert settings["watches"] == {"value": {"fields": ["value"], "method": "series"}}


@pytest.mark.parametrize(
    ("zone", "days", "written", "expected"),
    [
        ("Europe/Berlin", 50, as_csv, "Europe/Paris"),
        ("America/New_York", 30, as_lines, "America/New_York"),
        ("Europe/Helsinki", 50, as_lines, "Europe/Athens"),
        ("Australia/Adelaide", 50, as_csv, "Australia/Adelaide"),
        ("Asia/Kolkata", 50, as_csv, "UTC"),
    ],
)
@pytest.mark.parametrize("sampled", [100, 30_000], ids=["beyond the start", "within it"])
def test_changing_offsets_give_a_time_zone(proposed, monkeypatch, zone, days, written, expected, sampled):
    monkeypatch.setattr(sample, "SAMPLE_EVENTS", sampled)
    times = (datetime.fromtimestamp(1_740_787_200 + 3600 * hour, ZoneInfo(zone)) for hour in range(24 * days))

    assert proposed(written([{"time": time.isoformat(), "x": time.hour} for time in times]))["timezone"] == expected


def test_the_offsets_of_many_places_give_no_time_zone(proposed):
    events = [{"time": f"2025-03-01T10:{n:02}:00+0{n % 3}:00", "x": n % 7} for n in range(60)]

    assert proposed(as_csv(events))["timezone"] == "UTC"


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%Y%m%d%H%M%S"])
@pytest.mark.parametrize("hours", [100, 500])
def test_an_export_with_a_title_decimal_commas_and_local_dates(proposed, pattern, hours):
    times = (datetime(2024, 3, 1) + timedelta(hours=hour) for hour in range(hours))
    rows = "".join(f"{time:{pattern}};{time.hour % 7},5\r\n" for time in times)

    settings = proposed(f"\ufeffSales, by hour;\r\n\r\nDate;Net sales\r\n{rows}")

    assert (settings["time"], settings["time_format"]) == ("Date", pattern)
    assert settings["watches"]["net-sales"]["fields"] == ["Net sales"]


def test_day_numbers_and_an_open_decimal_mark_are_written_down(proposed):
    settings = proposed(as_csv([{"Date": 45365 + n / 4, "sold": f"1,{n * 37 % 900 + 100}"} for n in range(99)]))

    assert (settings["time_format"], settings["decimal"]) == ("spreadsheet", ".")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        ("a,b\n", "no events"),
        ("1.5,2\n3,4\n", "no header row"),
        ("id,label\n1,0\n2,1\n3,0\n", "nothing to watch.*labels: label"),
        ('[{"a": 1}]', "one JSON array"),
        ("a" * (2 << 20), "more than 1 MiB"),
        ('{"a":' * 100_000, "no named fields"),
        (json.dumps({f"x{n}": 1 for n in range(1001)}), "more than 1,000 fields"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
    ids=range(9),
)
def test_a_file_that_gives_no_config_says_why(proposed, content, message):
    with pytest.raises(InputError, match=message):
        proposed(content)


@pytest.mark.parametrize(("date", "time"), [("%Y-%m-%d", "%H:%M:%S"), ("%d/%m/%Y", "%H:%M"), ("%m/%d/%Y", "%I:%M %p")])
def test_a_date_and_a_time_of_day_are_joined(proposed, tmp_path, date, time):
    moments = [datetime(2024, 3, 1) + timedelta(minutes=17 * index) for index in range(2000)]
    events = [
        {"Sale Date": f"{moment:{date}}", "Time": f"{moment:{time}}", "amount": event["amount"]}
        for moment, event in zip(moments, payments(2000), strict=True)
    ]
    settings = proposed(as_csv(events))
    assert settings["time"] == "join(`Sale Date`, Time)"
    assert "Time" not in str(settings["watches"])
    batches = read_file(tmp_path / "events", Decoder(load_config(tmp_path / "monitor.yaml").schema))
    assert Batch.concat([batch for batch, _ in batches]).time.tolist() == list(range(1709251200, 1711291200, 1020))
