from datetime import UTC, datetime

import pytest

from streamdetect import Monitor
from streamdetect.config import load_config
from streamdetect.errors import ConfigError
from streamdetect.events import Decoder, Schema
from streamdetect.events.date_formats import LogTimes
from streamdetect.events.text_logs import FORMATS, pattern_format
from tests.events.reading import contents, read_stream, reasons

GET = '203.0.113.9 - ann [14/Mar/2024:08:09:00 -0700] "GET /cart?item=7 HTTP/1.1" 200 512'
ODD = '::1 - - [14/Mar/2024:08:09:00 -0700] "{}" 400 - "-" "-"'
SAMPLES = [
    ("combined", GET, {"client": "203.0.113.9", "user": "ann", "path": "/cart", "query": "item=7", "agent": None}),
    ("combined", GET + r' "-" "a \"b\" rt=9" rt=0.25', {"referrer": None, "agent": r"a \"b\" rt=9", "rt": "0.25"}),
    ("combined", f'shop.example:443 {GET} "-" "cut off', {"host": "shop.example:443", "agent": "cut off"}),
    ("combined", GET.replace("ann", "ann lee"), {"client": "203.0.113.9", "user": "ann lee", "host": None}),
    ("combined", GET.replace("ann", "a [b c"), {"client": "203.0.113.9", "user": "a [b c", "host": None}),
    ("combined", ODD.format(r"\x16\x03"), {"request": r"\x16\x03", "method": None, "status": "400", "bytes": "0"}),
    ("combined", ODD.format("GET /a?b=1 or 1 HTTP/1.0"), {"path": "/a", "query": "b=1 or 1", "protocol": "HTTP/1.0"}),
    (
        "syslog",
        "Mar  4 08:09:00 web sshd[12]: bad: user=x host=forged severity=emerg",
        {"host": "web", "program": "sshd", "pid": "12", "user": "x", "severity": None},
    ),
    ("syslog", "\0\0Mar 14 08:09:00 web su: n=7\0", {"host": "web", "n": "7"}),
    ("syslog", "<38>Mar 14 08:09:00 su: no", {"host": None, "program": "su", "facility": "auth", "severity": "info"}),
    ("syslog", "Mar 14 08:09:00 web last message repeated", {"program": None, "message": "last message repeated"}),
    ("syslog", "2024-03-14T08:09:00.5+01:00 web postfix/smtpd[3]: hi", {"program": "postfix/smtpd", "message": "hi"}),
    (
        "syslog",
        '<165>1 2024-03-14T08:09:00Z web app - ID47 [a@1 code="3\\]"][b@1 zone="eu"] \ufeffhello',
        {"pid": None, "msgid": "ID47", "zone": "eu", "message": "hello", "facility": "local4", "severity": "notice"},
    ),
    (
        "logfmt",
        r'at=info msg="a \"b\" c=1" ok http.path=/?d=2 e=',
        {"msg": 'a "b" c=1', "c": None, "http.path": "/?d=2"},
    ),
]


@pytest.mark.parametrize(("name", "line", "expected"), SAMPLES)
def test_a_line_gives_its_fields_as_a_message_and_in_a_stream_cut_anywhere(name, line, expected):
    decoder = Decoder(Schema(expected, line_format=FORMATS[name]))
    batch = decoder.messages([line.encode(), b"\tat Main.run", line.encode() + b"\n"])
    assert reasons(batch) == [None, "unmatched", None]
    assert {field: column.text(0) for field, column in batch.columns.items()} == expected
    for size in (1, 1000):
        stream = read_stream(f"\ufeff{line}\r\n\n\tat Main.run\n{line}", expected, size, line_format=FORMATS[name])
        assert contents(stream) == contents(batch)


def test_a_pattern_reads_its_groups_and_times():
    pattern = pattern_format(r"\[(?P<at>.*?)\] (?P<job>\S+)(?: took (?P<seconds>\d+))?")
    lines = b"x [14/Mar/2024:08:09:00 -0700] caf\xc3\xa9\xff took 3\n[Mar 14 15:09:00] b\nother\n"
    batch = read_stream(lines, ["job", "seconds"], time="at", line_format=pattern, year=2024)
    assert reasons(batch) == [None, None, "unmatched"]
    assert batch.time[:2].tolist() == [1710428940] * 2
    assert batch.column("job").texts == ["café\\xff", "b", None]
    assert batch.column("seconds").texts == ["3", None, None]


@pytest.mark.parametrize("line_format", [*FORMATS.values(), pattern_format("^(?P<x>(a+)+)b$")], ids=lambda f: f.name)
def test_no_line_stalls_the_reader(line_format):
    starts = ["", GET[:50], ODD[:38] + "GET ", "Mar 14 08:09:00 ", "1 a b c d e "]
    lines = [f'{start}{piece * 100_000}" 200 1' for start in starts for piece in ("a", " ", "[", '="', "?", "a ")]
    decoder = Decoder(Schema(["x"], line_format=line_format))
    assert reasons(decoder.messages([*map(str.encode, lines), None, b"a=" * 2**20]))[-2:] == ["empty", "oversized"]


@pytest.mark.parametrize(
    ("today", "year", "days", "dates"),
    [
        ("2025-01-01", None, ["Dec 31", "Jan  1", "Jan  2"], ["2024-12-31", "2025-01-01", "2025-01-02"]),
        ("2025-06-10", None, ["Jun  1", "Jun 30", "Dec 24"], ["2025-06-01", "2025-06-30", "2024-12-24"]),
        ("2025-06-10", None, ["Jul  1", "Jan  5", "Jun 10"], ["2024-07-01", "2025-01-05", "2025-06-10"]),
        ("2025-06-10", 2019, ["Dec 31", "Dec 30", "Feb 29"], ["2019-12-31", "2019-12-30", "2020-02-29"]),
    ],
)
def test_times_with_no_year_keep_their_order(today, year, days, dates):
    times = LogTimes(year, datetime.fromisoformat(today).replace(tzinfo=UTC).timestamp)
    assert [times.in_iso([f"{day} 10:00:00"]).popitem()[1] for day in days] == [f"{each}T10:00:00" for each in dates]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"format": "sylog"}, "syslog"),
        ({"format": {"pattern": r"(\d+)"}}, "no named group"),
        ({"format": {"pattern": "(?P<n>a)(?=b)"}}, "RE2"),
        ({"format": {"pattern": "(?P<m>a)"}}, "no group named 'n'"),
        ({"format": "syslog", "year": 2019}, "old log"),
    ],
)
def test_a_wrong_format_is_explained(settings, problem):
    config = {"name": "a", "source": "-", "watches": {"n": {"fields": ["n"]}}} | settings
    with pytest.raises(ConfigError, match=problem):
        Monitor.from_config(load_config(config, live=True))


def test_a_monitor_trains_on_a_text_log(tmp_path):
    (path := tmp_path / "normal.log").write_text("".join(f"n={50 + at % 7}\n" for at in range(600)))
    monitor = Monitor.from_config({"format": "logfmt", "train": str(path), "watches": {"n": {"fields": ["n"]}}})
    assert [change.kind for change in monitor.process(monitor.decoder.lines(b"n=5000\n")).changes] == ["opened"]


@pytest.mark.parametrize("size", [1, 100])
def test_a_lone_return_ends_lines_only_if_it_ends_the_first(size):
    for data, values in {"n=1\rn=2\rn=3": ["1", "2", "3"], 'n=1\r\nn=2 text="\rn=3"\r\n': ["1", "2"]}.items():
        assert read_stream(data, ["n"], size, line_format=FORMATS["logfmt"]).column("n").texts == values
