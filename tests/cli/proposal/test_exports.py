"""Files as other tools write them give the config, and the values, that their plain form would."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest
import yaml

from streamdetect.cli.proposal import propose
from streamdetect.config import load_config
from streamdetect.events import Batch, Decoder, read_file
from tests.cli.calls import as_lines, call

ROWS = range(300)
TIMES = [datetime(2024, 3, 1) + timedelta(minutes=row) for row in ROWS]
VALUES = [400 + row * 7 % 53 for row in ROWS]
SHOPS = [f"Shop {row % 20}" for row in ROWS]


def table(header, *columns):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def read(content):
    """The proposed settings, and the events as they read them."""
    Path("export").write_text(content)
    settings = yaml.load(propose(Path("export"), "export").text(), yaml.BaseLoader)
    batch = Batch.concat([batch for batch, _ in read_file("export", Decoder(load_config(settings).schema))])
    return settings, batch.take(batch.rejected == 0)


@pytest.mark.parametrize(
    ("usual", "last", "unit", "value"),
    [
        ("{} ms", "4.80 s", "ms", 4800),
        ("{}.0%", "1000%", "%", 1000),
        ("{} MiB", "1.5 GiB", "MiB", 1536),
        ("{}", "1.2 K", "1", 1200),
        ("${}", "$1.2K", "$", 1200),
        ("CHF {}.00", "CHF 1'200.50", "CHF", 1200.5),
        ("₹{}", "₹9", "₹", 9),
    ],
)
def test_units_are_written_down(usual, last, unit, value):
    settings, events = read(table("time,x", TIMES, [*map(usual.format, VALUES[:-1]), last]))
    assert settings["units"] == {"x": unit}
    assert settings["watches"]["x"]["fields"] == ["x"]
    assert events.column("x").numbers.tolist() == [*VALUES[:-1], value]


def test_codes_that_look_like_quantities_stay_names():
    networks, orders = [f"{3 + row % 3}G" for row in ROWS], [f"INV{row}" for row in ROWS]
    settings, _ = read(table("time,x,network,order", TIMES, VALUES, networks, orders))
    assert "units" not in settings
    assert settings["watches"]["rare-network"]["categories"] == ["network"]


@pytest.mark.parametrize("odd", ["[TEST] Shop", "{new}", "x" * 120, "Outlier"])
def test_one_odd_name_does_not_lose_the_entity(odd):
    settings, _ = read(table("merchant,time,amount", [odd, *SHOPS[1:]], TIMES, VALUES))
    assert settings["watches"]["amount"]["by"] == ["merchant"]


@pytest.mark.parametrize(
    ("header", "number"),
    [
        ("Details,,Values\ntime,merchant,amount", "amount"),
        ("When,Who,What\ntime,merchant,amount", "amount"),
        ("time,merchant,amount\n[UTC],[name],[EUR]", "amount"),
        ("Report\n\ntime,merchant,\n,,amount", "amount"),
        (",,amount\n,,sum\ntime,merchant,", "amount sum"),
    ],
)
def test_a_header_may_have_several_rows(header, number):
    settings, events = read(table(header, TIMES, SHOPS, VALUES))
    assert settings["time"] == "time"
    assert [watch["by"] for watch in settings["watches"].values() if watch["fields"] == [number]] == [["merchant"]]
    assert events.column(number).numbers.tolist() == VALUES


@pytest.mark.parametrize("ports", ["sp,dp", "srcport,dstport", "L4_SRC_PORT,to"])
def test_ports_are_not_quantities(ports):
    hosts, services = [f"10.0.0.{row % 9}" for row in ROWS], [(80, 443, 53, 8000)[row % 4] for row in ROWS]
    settings, _ = read(table(f"ts,sa,{ports},size", TIMES, hosts, [40_000 + each for each in VALUES], services, VALUES))
    assert [watch["fields"] for watch in settings["watches"].values() if "fields" in watch] == [["size"]]


def test_a_few_words_among_numbers_are_missing_values():
    settings, _ = read(table("time,x", TIMES, ["timeout" if row % 5 == 0 else VALUES[row] for row in ROWS]))
    assert settings["watches"]["x"]["fields"] == ["x"]


def test_a_kind_of_event_called_anomaly_is_no_label():
    events = [{"time": str(at), "event_type": "flow" if at.minute else "anomaly"} for at in TIMES]
    assert read(as_lines(events))[0]["watches"]["rare-event-type"]["categories"] == ["event_type"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("combined", '10.0.0.1 - - [{0:%d/%b/%Y:%X} +0000] "GET / HTTP/1.1" 200 {1} "-" "curl, 8"'),
        ("syslog", "{0:%b %e %X} web job{1}[7]: hello, all"),
        ("syslog", "<34>1 {0:%FT%X}Z web sshd {1} - - hello"),
        ("logfmt", "time={0:%FT%X}Z took={1}ms"),
    ],
)
def test_text_logs_are_recognised(name, line):
    times = [at + timedelta(seconds=value % 50) for at, value in zip(TIMES, VALUES, strict=True)]
    settings, events = read("".join(line.format(*each) + "\n" for each in zip(times, VALUES, strict=True)))
    assert (settings["format"], settings["time"], len(events)) == (name, "time", len(ROWS))


def test_the_summary_names_what_was_left_out_and_looks_like_a_time_or_a_number():
    prices = [f"{value} {('EUR', 'USD')[value % 2]}" for value in VALUES]
    times = [f"{at:%Y年%m月%d日 %H時%M分}" for at in TIMES]
    Path("export").write_text(table("id,stamp,price,x,twice,twice", ROWS, times, prices, *[VALUES] * 3))
    lines = call("scan", "export").stdout.split("Not watched.")[1:]
    assert [line.split()[-1] for line in lines] == ["stamp.", "price.", "twice."]


def test_a_column_that_leaves_its_decimal_mark_open_follows_the_others():
    settings, events = read("x;y\n" + "".join(f"{value},5;1.{value}\n" for value in VALUES))
    assert settings["decimal"] == ","
    assert events.column("y").numbers.tolist() == [1000 + value for value in VALUES]
