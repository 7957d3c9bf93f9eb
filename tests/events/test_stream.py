import gzip
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect.config import load_config
from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, Schema, StreamReader, read_file
from tests.events.reading import contents, known, read_stream, reasons

FIELDS = ["shop_name", "amount"]
CLEAN = "ts,shop_name,amount\n2024-03-14 10:00,Café,1234.5\n2024-03-15 11:30,007,-2\n"

SAVED = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "no last line end": CLEAN.rstrip(),
    "header case": CLEAN.replace("ts,shop_name,amount", "TS, Shop Name ,AMOUNT"),
    "full-width letters": CLEAN.replace("shop_", "\uff33hop\uff3f").replace("Caf", "\uff23\uff41f"),
    "title": "\nPayments, March,\nAmount,in euros\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("5\n", "5\n\ufeffts,shop_name,amount\n"),
    "german": "sep=;\nts;shop_name;amount\n14.03.2024 10:00;Café;1.234,50 €\n15.03.2024 11:30;007;-2,000\n",
    "american": 'ts,shop_name,amount\n3/14/2024 10:00 AM,"Café" ,"$1,234.50"\n3/15/2024 11:30 AM,007,($2.00)\n',
    "line breaks": '"a\nnote",ts,shop_name,amount\n"x\r\n""y"",\n",2024-03-14 10:00,Café,1234.5\n'
    ",2024-03-15 11:30,007,-2",
    "json": '\ufeff\n{"ts": "2024-03-14 10:00", "shop_name": "Café", "amount": 1234.5}\r\n'
    '{"ts": "2024-03-15 11:30", "shop_name": "007", "amount": -2}',
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name, size):
    batch = read_stream(SAVED[name], FIELDS, size, time="ts")
    assert known(batch.time) == [1710410400, 1710502200]
    assert batch.column("shop_name").texts == ["Café", "007"]
    assert known(batch.column("amount").numbers) == [1234.5, -2]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'"open,1', "broken_csv"),
        (b"Smith, Jones,1", "broken_csv"),
        (b"Caf\xe9,1", "invalid_utf8"),
        pytest.param(b"x" * 1_100_000 + b",1", "oversized", id="oversized"),
    ],
)
@pytest.mark.parametrize("following", [2, 300])
def test_a_bad_row_costs_only_itself(line, reason, following):
    batch = read_stream(b"shop_name,amount\na,1\n" + line + b"\n" + b"b,2\n" * following, FIELDS, 500)
    assert reasons(batch) == [None, reason] + [None] * following
    assert batch.column("shop_name").texts == ["a", None] + ["b"] * following
    assert len(batch.samples) == 1


def test_bad_bytes_in_an_unused_column_and_missing_last_cells_cost_nothing():
    batch = read_stream(b"note,shop_name,amount\n\xe9,a,1\nx,b\n", FIELDS)
    assert reasons(batch) == [None, None]
    assert known(batch.column("amount").numbers) == [1, None]


ROWS = [b"a,1", b'"b\n",2.5', b'"c', b'd",3', b"", b",", b"e,1,2", b"\xff,4", b'f,"1,234.5"', b"g,1.234.567", b"h,5-"]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(ROWS)), st.integers(1, 30), st.sampled_from([b"\n", b"\r\n"]))
def test_where_csv_is_cut_makes_no_difference(rows, size, line_end):
    data = line_end.join([b"shop_name,amount", b"z,0.5", *rows])
    assert contents(read_stream(data, FIELDS, size)) == contents(read_stream(data, FIELDS))


CELLS = st.sampled_from(
    ["a", "", " ", " b ", "\u00a0é\t", "1.5", "-0", "5-", "$3", "x\0y", "1,2", "shop_name", "amount"]
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=3), st.sampled_from(["\n", "\r\n", "\r"]))
def test_csv_without_quotes_reads_like_csv_with_them(rows, line_end):
    bare, quoted = (
        read_stream("".join(f"{name},{amount},{last}{line_end}" for name, amount in [FIELDS, *rows]), FIELDS)
        for last in ("", '""')
    )
    assert contents(bare) == contents(quoted)


@pytest.mark.parametrize(
    ("text", "decimal", "amounts"),
    [
        ('x,amount\na,2.5\nb,"1,234"', None, [2.5, 1234]),
        ("x;amount\na;2,5\nb;1.234", None, [2.5, 1234]),
        ("x;amount\na;1,234", None, [1.234]),
        ("x;amount\na;1.234\nb;2.5", None, [1.234, 2.5]),
        ('x,amount\na,"1,234"', ".", [1234]),
        ("x;amount\na;1.234", ",", [1234]),
        ('amount\n2,5\n""\n1 234,5\n', None, [2.5, None, 1234.5]),
    ],
)
def test_the_decimal_mark_comes_from_the_setting_or_the_rows_above(text, decimal, amounts):
    assert known(read_stream(text, ["amount"], decimal=decimal).column("amount").numbers) == amounts


def test_names_that_look_like_numbers_are_left_alone():
    assert read_stream('id,x\n"1,234",1', ["id"], names=["id"]).column("id").texts == ["1,234"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ts,shop_name,ammount\n1,a,2\n", r"input has no column 'amount' \(the nearest is 'ammount'\)"),
        ("1,a,2\n" * 100, "no column 'ts'"),
        ("ts,shop_name,amount,amount\n", "columns 3 and 4 are both called 'amount'"),
        ('ts,shop_name,amount\n1,a,"1,234"\n', "column 'amount': '1,234' could have decimals or thousands"),
        ("ts;shop_name;amount\n1;a;1.234\n2;b;2,5\n", "'1.234' could .* Set decimal"),
        ("ts,shop_name,amount\n13/01/2024,a,1\n01/02/2024,a,1\n", 'set time_format to "%d/%m/%Y" or "%m/%d/%Y"'),
        (CLEAN.encode("utf-16"), "in UTF-8"),
        ('[\n  {\n    "ts": 1\n  }\n]\n', "one JSON array"),
        ("#separator \\x09\n#fields\tts\tshop_name\n", "no column 'amount'"),
        ("ts,shop_name,amount\n45365.5,a,1\n", 'set time_format to "spreadsheet"'),
        ("ts,shop_name,amount\n20240314,a,1\n", 'set time_format to "%Y%m%d"'),
        ("ts,shop_name,amount" + ",x" * 10_000 + "\n", "more than 10,000 columns"),
    ],
    ids=range(12),
)
@pytest.mark.parametrize("size", [3, 1000])
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_cause(data, message, size):
    with pytest.raises(InputError, match=message):
        read_stream(data, FIELDS, size, time="ts")


def test_a_live_stream_gives_events_and_errors_without_waiting_for_its_end():
    decoder = Decoder(Schema(FIELDS))
    assert len(StreamReader(decoder, "input").feed(b"shop_name,amount\na,1\nb,")) == 1
    assert len(StreamReader(decoder, "input").feed(b'{"amount": 1}\n{"amo')) == 1
    with pytest.raises(InputError, match="no column 'amount'"):
        StreamReader(decoder, "input").feed(b"ts,shop_name,total\n1,a,2\n2,b,3\n")


def test_json_lines_may_start_with_a_broken_line():
    assert reasons(read_stream('ount": 1}\n{"amount": 2}\n', FIELDS, 4)) == ["broken_json", None]


@pytest.mark.parametrize("data", ["", " \n" * 100_000, "shop_name,amount"], ids=["empty", "blank", "header"])
def test_input_with_no_events_gives_none(data):
    assert len(read_stream(data, FIELDS)) == 0


def test_an_endless_line_does_not_grow_memory():
    reader = StreamReader(Decoder(Schema(FIELDS)), "input")
    reader.feed(b"{}\n")
    chunk = b"x" * 1_000_000
    tracemalloc.start()
    for _ in range(50):
        reader.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000
    assert reasons(reader.feed(b"\n{}\n")) == ["oversized", None]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_is_read_to_its_last_byte(tmp_path, pack):
    path = tmp_path / "events"
    path.write_bytes(pack(b"amount\n" + b"\n".join(b"%d" % number for number in range(120_000))))
    batches, positions = zip(*read_file(path, Decoder(Schema(["amount"]))), strict=True)
    assert known(Batch.concat(batches).column("amount").numbers) == list(range(120_000))
    assert list(positions) == sorted(positions)
    assert positions[-1] == path.stat().st_size


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(CLEAN.encode())[:-12])
    for name, message in (("cut.gz", "cut.gz is a damaged or unfinished gzip"), ("absent", "absent: No such file")):
        with pytest.raises(InputError, match=message):
            list(read_file(tmp_path / name, Decoder(Schema(FIELDS))))


def test_an_event_in_place_of_a_header_is_not_quoted():
    reader = StreamReader(Decoder(Schema(["amount"])), "events.csv")
    with pytest.raises(InputError, match=r"first row \(24 bytes like a,9,9\) is no header"):
        reader.feed(b"Ann,4242424242424242,5.5\n" * 3), reader.finish()


SPELLINGS = ["17.0", "17", "-3.00", "1.10", "17.000", "10.0.0.0", "v2.0"]
AS_NAMES = ["17", "17", "-3", *SPELLINGS[3:]]


@pytest.mark.parametrize(
    ("watch", "names"),
    [
        ({"fields": ["x"], "by": ["shop"]}, AS_NAMES),
        ({"fields": ["x"], "by": ["shop"], "where": "shop > 0 and shop != 'test'"}, AS_NAMES),
        ({"fields": ["x"], "by": ["party"]}, AS_NAMES),
        ({"categories": ["shop"]}, AS_NAMES),
        ({"fields": ["distinct(shop)"], "window": "1m"}, AS_NAMES),
        ({"by": ["x"], "rule": "first_seen(shop)"}, AS_NAMES),
        ({"categories": ["shop"], "where": "shop != '17.0'"}, SPELLINGS),
        ({"categories": ["shop"], "where": "ends_with(shop, 0)"}, SPELLINGS),
    ],
)
def test_a_name_that_pandas_saved_as_a_float_is_the_whole_number_unless_its_spelling_is_read(watch, names):
    config = load_config({"time": "ts", "derive": {"party": "coalesce(shop, x)"}, "watches": {"w": watch}})
    text = "ts,x,shop\n" + "".join(f"1700000000,1,{each}\n" for each in SPELLINGS)
    assert StreamReader(Decoder(config.schema), "file").feed(text.encode()).column("shop").texts == names
