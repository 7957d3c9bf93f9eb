from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect.events import Column, Decoder, Schema, TimeReader
from tests.events.reading import known

MOMENT = datetime(2024, 3, 14, 15, 9, tzinfo=UTC).timestamp()


def times(values, **schema):
    return known(Decoder(Schema(time="ts", **schema)).records([{"ts": value} for value in values]).time)


SPELLINGS = [
    *(int(MOMENT) * scale for scale in (1, 10**3, 10**6, 10**9)),
    *(str(int(MOMENT) * scale) for scale in (1, 10**3, 10**6, 10**9)),
    "2024-03-14T15:09:00Z",
    "2024-03-14 15:09",
    "2024-03-14t15:09:00.000000000z",
    "2024-03-14T20:39:00+05:30",
    "2024-03-14T10:09:00-0500",
    "2024-03-14 16:09:00+01",
    "2024-03-14 16:09:00 +0100",
    "2024-03-14 15:09:00 UTC",
    "20240314T150900Z",
    "2024/03/14 15:09:00",
    "14.03.2024 15:09",
    "14/03/2024 15:09",
    "3/14/24 3:09 PM",
    "14-Mar-2024 15:09",
    "March 14th, 2024, 3:09 pm",
    "Thu, 14 Mar 2024 15:09:00 GMT",
    "14/Mar/2024:08:09:00 -0700",
]


def test_every_spelling_is_the_same_moment_alone_or_mixed():
    assert [times([value])[0] for value in SPELLINGS] == [MOMENT] * len(SPELLINGS)
    assert times(SPELLINGS) == times(SPELLINGS[::-1]) == [MOMENT] * len(SPELLINGS)


@pytest.mark.parametrize(
    "value",
    [
        *(None, "", True, "false", "soon", [1], 1e30, float("nan"), "15:09", "01/02/2024", "0001-01-01", "9999-12-31"),
        *("2023-02-29", "2024-13-01", "2024-03-14T25:00", "2024-03-14T15:09+99:00", "2024-03-14 15:09 IST"),
    ],
)
def test_what_is_not_one_time_is_rejected(value):
    assert times([0, value, "1970-01-01"]) == [0, None, 0]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), st.integers(-1400, 1400))))
def test_iso_times_agree_with_the_standard_library(pairs):
    moments = [clock.replace(tzinfo=timezone(timedelta(minutes=minutes))) for clock, minutes in pairs]
    assert times([moment.isoformat() for moment in moments]) == [moment.timestamp() for moment in moments]


def test_local_times_follow_daylight_saving():
    local = ["2024-03-31 01:59", "2024-03-31 03:00", "2024-10-27 02:30", "2024-10-27 03:00", "2024-07-01T12:00Z", 5]
    utc = ["2024-03-31 00:59", "2024-03-31 01:00", "2024-10-27 00:30", "2024-10-27 02:00", "2024-07-01 12:00", 5]
    assert times(local, timezone="Europe/Berlin") == times(utc)


def test_time_format_settles_what_is_unclear():
    assert times(["01/02/2024 10:00", "junk"], time_format="%d/%m/%Y %H:%M") == times(["2024-02-01 10:00", None])
    assert times([20240314, "20240314"], time_format="%Y%m%d", timezone="Asia/Tokyo") == times(["2024-03-13 15:00"] * 2)
    assert times([1500], time_format="ms") == [1.5]


@pytest.mark.parametrize("text", ["01/02/2024", "1/2/24 3:09 PM", "01-02-2024 10:00:05.25 +0100"])
def test_the_advice_for_an_unclear_date_works(text):
    [(_, sample)] = Decoder(Schema(time="ts")).records([{"ts": text}]).samples
    day_first, month_first = sample.split('"')[1::2]
    assert times([text], time_format=day_first)[0] - times([text], time_format=month_first)[0] == 30 * 86_400


@pytest.mark.parametrize(
    ("time", "event", "seconds"),
    [
        ("ts + duration", {"ts": MOMENT, "duration": 2.5}, MOMENT + 2.5),
        ("ts+duration", {"ts": "2024-03-14T15:09Z", "duration": "2.5"}, MOMENT + 2.5),
        ("ts + duration", {"ts": MOMENT, "duration": "-"}, MOMENT),
        ("ts + duration", {"duration": 2.5}, None),
        ("ts + millis", {"ts": MOMENT * 1000, "millis": 500}, MOMENT + 0.5),
        ("`end time` - millis / 1000", {"end time": MOMENT, "millis": 500}, MOMENT - 0.5),
        ("(day - 25569) * 86400", {"day": 25570.5}, 129_600),
        ("coalesce(end, start)", {"start": "2024-03-14T15:09Z"}, MOMENT),
        *((name, {name: 7}, 7) for name in ("event-time", "event time", "@timestamp", "Date/Time", "Time (UTC+1)")),
    ],
)
def test_time_is_a_field_or_an_expression(time, event, seconds):
    assert known(Decoder(Schema(time=time)).records([event]).time) == [seconds]


def test_a_spreadsheets_day_numbers_are_on_the_local_clock():
    days = Column(["45365.4166666667", 45474, "2024-03-14T09:00Z"])

    seconds = TimeReader("spreadsheet", "Europe/Berlin").seconds(days)

    assert seconds.tolist() == [1_710_406_800, 1_719_784_800, 1_710_406_800]
