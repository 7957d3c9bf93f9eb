import json

import pytest

from streamdetect import Monitor
from streamdetect.errors import InputError
from streamdetect.events import Column, TimeReader
from tests.events.reading import known, read_stream

QUANTITIES = {
    "ms": {"412 ms": 412, "4.80 s": 4800, "250µs": 0.25, "2 mins": 120_000, "1m30s": 90_000, "7": 7, "3 MB": None},
    "h": {"1 days 01:30:00": 25.5, "00:45:00": 0.75, "1h 15m": 1.25, "2 weeks": 336, "timeout": None, "": None},
    "MiB": {"1.5 GiB": 1536, "512 KiB": 0.5, "1048576 bytes": 1, "8 Mb": None},
    "%": {"42.0%": 42, "-0.5 %": -0.5, "'-3%": -3, "(2.5%)": -2.5},
    "1": {"950": 950, "1.2 K": 1200, "3 Mil": 3e6, "250m": 0.25, "1Ki": 1024, "1e3": 1000},
    "USD": {"USD 1,234.50": 1234.5, "-12.5 USD": -12.5, "2K USD": 2000, "12 EUR": None},
    "kB/s": {"1.5 MB/s": 1500, "500 B/s": 0.5},
    "m": {"1.5 km": 1500, "20 cm": 0.2, "3 m": 3},
}


@pytest.mark.parametrize("unit", QUANTITIES)
def test_values_are_converted_to_the_fields_unit_in_csv_and_json(unit):
    cells = QUANTITIES[unit]
    as_csv = "id,x\n" + "".join(f'1,"{cell}"\n' for cell in cells)
    for text in (as_csv, "\n".join(json.dumps({"x": cell}) for cell in cells)):
        numbers = read_stream(text, ["x"], units={"x": unit}).column("x").numbers
        assert known(numbers) == pytest.approx(list(cells.values()))


def test_the_decimal_mark_of_a_quantity_follows_its_column():
    for settings in ({}, {"decimal": ","}):
        batch = read_stream("id;x\n1;4,80 s\n2;1,234 s\n3;1.234 ms\n", ["x"], units={"x": "s"}, **settings)
        assert known(batch.column("x").numbers) == pytest.approx([4.8, 1.234, 1.234])


def test_a_guard_against_formulas_is_no_part_of_a_number():
    assert known(read_stream("x\n'-47\n'+3.5\n=\"12\"\n'a\n", ["x"]).column("x").numbers) == [-47, 3.5, 12, None]


@pytest.mark.parametrize(
    "text",
    [
        "Mar 14, 2024 @ 15:09:00.000",
        "March 14th 2024, 15:09:00.000",
        "March 14, 2024 at 3:09 PM",
        "Thu Mar 14 15:09:00 2024",
        "Thu Mar 14 16:09:00 CET 2024",
        "Thu Mar 14 2024 16:09:00 GMT+0100 (Central European Standard Time)",
        "2024-03-14 08:09:00 -0700 PDT",
        "2024-03-14 11:09:00 EDT",
        "2024-03-14T16:09:00+01:00[Europe/Berlin]",
        "14-MAR-24 03.09.00.000000 PM",
        "[14/Mar/2024:15:09:00 +0000]",
        "'2024-03-14 15:09:00",
    ],
)
def test_times_as_other_tools_export_them(text):
    assert known(TimeReader().seconds(Column([text, "2024-03-14 15:09 IST"]))) == [1710428940, None]


def test_a_monitor_does_not_read_day_numbers_as_seconds():
    config = {"time": "day", "watches": {"x": {"fields": ["x"]}}}
    with pytest.raises(InputError, match="spreadsheet"):
        Monitor.from_config(config).process({"day": 45365.5, "x": 1})
    monitor = Monitor.from_config(config | {"time_format": "spreadsheet"})
    monitor.process({"day": 45365.5, "x": 1})
    assert monitor.events == 1
