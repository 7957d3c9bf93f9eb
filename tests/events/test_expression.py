import math

import pytest

from streamdetect.errors import ConfigError
from streamdetect.events import Decoder, Expression, Schema, TimeReader
from tests.events.reading import known, read_stream

EVENT = {
    "amount": 12.5,
    "code": 200,
    "ok": True,
    "status": "declined",
    "agent": "007",
    "seven": 7,
    "id": 1234567890123456789,
    "next_id": 1234567890123456790,
    "bytes sent": 4,
    "µs": 3,
    "id.host": "10.1.2.3",
    "ts": "2024-03-31T22:30:00Z",
    "gone": None,
}
CSV = ",".join(EVENT) + "\n" + ",".join("" if value is None else str(value) for value in EVENT.values())

ANSWERS = {
    "-amount * 2 + 2 ** 3 - 7 // 2 % 2": -18,
    "amount / 0": None,
    "gone ** 0": None,
    "status + 1": None,
    "10 < amount <= 12.5": 1,
    "gone < 5": None,
    "code == 200 and code == '200' and code == 200.0": 1,
    "status != 'ok'": 1,
    "status != 200": 1,
    "gone != 'ok'": None,
    "ok and ok == true and not ok == False": 1,
    "gone > 1 or ok": 1,
    "gone > 1 and not ok": 0,
    "gone > 1 and ok": None,
    "not gone": None,
    "gone == null and gone is None and gone == '' and status != null and status != ''": 1,
    "agent == '7' or agent == seven": 0,
    "amount == `bytes sent` + 8.5": 1,
    "status == status": 1,
    "status == gone": None,
    "id == 1234567890123456789": 1,
    "id == 1234567890123456790 or id == next_id": 0,
    "code in [200, 'x'] and status not in ('ok', 'held') and status in ('declined')": 1,
    "'cli' in status": 1,
    "status == '`#'": 0,
    "`bytes sent` * µs": 12,
    "log(amount)": math.log(12.5),
    "log(0)": None,
    "bucket(amount, 5) + bucket(0.3, 0.1)": 10.3,
    "max(amount, code, 3) + min(1, 2) + abs(-1) + sqrt(4)": 204,
    "in_network(id.host, '192.168.0.0/16', '10.0.0.0/8')": 1,
    "in_network(id.host, ['fd00::/8'])": 0,
    "in_network(status, '10.0.0.0/8')": None,
    "hour(ts)": 0,
    "weekday(ts)": 0,
    "hour(gone)": None,
    "epoch(ts) - epoch('2024-03-31T22:00Z')": 1800,
    "coalesce(gone, amount, 1)": 12.5,
    "('big' if amount > 10 else 'small') == 'big'": 1,
    "1 if gone else 2": None,
    "starts_with(status, 'de') and ends_with(status, 'ed') and lower('AB') == 'ab' and length(agent) == 3": 1,
    "amount > 1\nand ok": 1,
}


@pytest.mark.parametrize("text", ANSWERS)
def test_json_and_csv_give_the_answer(text):
    expression = Expression(text, TimeReader(timezone="Europe/Berlin"))
    decoder = Decoder(Schema(expression.fields))
    for batch in (decoder.records([EVENT]), read_stream(CSV, expression.fields)):
        assert known(expression.evaluate(batch).numbers) == [pytest.approx(ANSWERS[text])]
        assert expression.holds(batch).tolist() == [bool(ANSWERS[text])]
    assert len(expression.evaluate(decoder.records([]))) == 0


def test_derived_fields_build_on_earlier_ones_and_on_the_input_they_replace():
    schema = Schema(["big"], {"amount": Expression("amount / 100"), "big": Expression("amount > limit")})
    assert schema.fields == ["amount", "limit"]
    batch = Decoder(schema).records([{"amount": 500, "limit": 4}, {"amount": 500, "limit": 6}])
    assert known(batch.column("big").numbers) == [1, 0]


def test_nothing_holds_for_a_rejected_event():
    batch = Decoder(Schema(["x"])).lines(b"{}\n{")
    assert Expression("x == null").holds(batch).tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print('x')", "unknown function 'print'"),
        ("logg(x)", "nearest is 'log'"),
        ("x.upper()", "not allowed"),
        ("x[0.5]", "not allowed"),
        ("[y for y in x]", "not allowed"),
        ("lambda: 1", "not allowed"),
        ("bucket(x)", r"bucket\(number, width\)"),
        ("x = 1", "`==`"),
        ("x > 1 && y", "`and` for `&&`"),
        ("bytes sent > 1", "backticks"),
        ("x > 1 # and y", "cannot read"),
        ("x > '5'", "is text"),
        ("country in [DE]", "in quotes"),
        ("in_network(x, 'office')", "not a network"),
        ("x > 1e999", "at most"),
        ("1 < (1 < x < 2) < 2", "chain"),
        ("", "cannot read"),
        pytest.param("x" * 10_001, "10,000 characters", id="long"),
        pytest.param("-" * 9000 + "x", "levels deep", id="very deep"),
        pytest.param("x" + "+x" * 60, "levels deep", id="deep"),
    ],
)
def test_a_mistake_is_refused_with_advice(text, message):
    with pytest.raises(ConfigError, match=message):
        Expression(text)
