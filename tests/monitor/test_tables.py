import gzip

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.errors import ConfigError, InputError

TIER = "lookup(shops, shop, 'tier')"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "shops.csv"


def config(file, expression=TIER, key="shop", **more):
    tables = {"shops": {"file": str(file), "key": key}}
    return {"tables": tables, "derive": {"found": expression}, "watches": {"w": {"categories": "found"}}} | more


def found(monitor, *shops):
    batch = monitor.decoder.records([{"shop": shop} for shop in shops])
    monitor.tables.join(batch)
    return batch.column("found").texts


@pytest.mark.parametrize(
    "content",
    [
        b"shop,tier\n3,a\n4.0,b\n007,c\n",
        b"\xef\xbb\xbfOur shops\r\n\r\nTier;Shop\r\na;3\r\nb; 4\r\nc;007\r\n;\r\nthree in all;",
        gzip.compress(b'{"shop":3.0,"tier":"a"}\n{"shop":"4","tier":"b"}\n{"shop":"007","tier":"c"}'),
    ],
    ids=["plain", "spreadsheet", "json"],
)
def test_keys_match_however_they_are_spelled(file, content):
    file.write_bytes(content)
    shops = (3, 3.0, "3", "3.00", 4, "007", 7, 30, None)
    assert found(Monitor.from_config(config(file)), *shops) == [*"aaaabc", None, None, None]


def test_keys_that_look_the_same_are_the_same(file):
    file.write_text("shop\xa0name,tier\nLa\xa0Paz,first\xa0class\nshop\xa0name,tier\nPotosi\u0301,b\n")
    monitor = Monitor.from_config(config(file, key="shop name"))
    shops = "La Paz", "La\xa0Paz", "Potosí", "shop name"
    assert found(monitor, *shops) == ["first class", "first class", "b", None]


def test_a_key_may_have_a_thousands_separator(file):
    file.write_text('shop,tier\n"1,234",a\n"1,234,567",b\n10.100.200.250,c\n')
    assert found(Monitor.from_config(config(file, decimal=".")), 1234, 1234567, "10.100.200.250") == [*"abc"]
    file.write_text("shop;tier;rate\n1.234;a;0,5\n")
    assert found(Monitor.from_config(config(file)), 1234) == ["a"]


def test_numbers_membership_and_keys_of_two_columns(file):
    file.write_text("shop;day;rate\n3;1;1,25\n3;2;1,5\n")
    rate = config(file, "2 * lookup(shops, join(shop, 2), 'rate')", ["shop", "day"])
    assert found(Monitor.from_config(rate), 3, 4) == ["3", None]
    assert found(Monitor.from_config(config(file, "not lookup(shops, shop)", "day")), 2, 3) == ["0", "1"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("shop,tier\n3,a\n4,b\n3.0,c\n", "rows 1 and 3 both have the key '3'"),
        ("shop,teir\n3,a\n", "no column 'tier'"),
        ('{"shop":3}\n', "no row has 'tier'"),
        ('shop,tier\n3,a\n4,"b\n', "cannot read row 2"),
        ("", "is empty"),
        ("shop,tier\n3,tru", "half-written"),
        ("shop,tier\n3,a\n4", "half-written"),
    ],
)
def test_a_broken_file_is_explained_and_changes_nothing(file, content, problem):
    file.write_text("shop,tier\n3,trusted\n4,new\n")
    monitor = Monitor.from_config(config(file))
    file.write_text(content)
    with pytest.raises(InputError, match=problem):
        monitor.reload_tables()
    assert found(monitor, 3) == ["trusted"]
    file.write_text("shop,tier\n3,new\n4,new")
    monitor.reload_tables()
    assert found(monitor, 3) == ["new"]


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ({"derive": {"found": "lookup(shop, shop, 'tier')"}}, "no table 'shop'. The nearest is 'shops'"),
        ({"derive": {"found": "lookup(shops, shop, tier)"}}, "column is text in quotes"),
        ({"derive": {"shop": TIER}}, "Rename it"),
        ({"time": "found"}, "cannot depend on a table"),
    ],
)
def test_mistakes_in_the_config(file, more, problem):
    with pytest.raises(ConfigError, match=problem):
        Monitor.from_config(config(file, **more))


def test_saved_tables_are_kept_only_for_a_replay_and_only_while_they_fit(file):
    file.write_text("shop,tier,size\n3,old,small\n")
    saved = Monitor.from_config(config(file)).save()
    file.write_text("shop,tier,size\n3,new,large\n")
    assert found(Monitor.from_config(config(file), saved, keep_tables=True), 3) == ["old"]
    assert found(monitor := Monitor.from_config(config(file), saved), 3) == ["new"]
    assert not monitor.restarted
    edited = config(file, "lookup(shops, shop, 'size')")
    assert found(Monitor.from_config(edited, saved, keep_tables=True), 3) == ["large"]


@pytest.mark.parametrize("sensitive", [{}, {"shop": "hash"}])
def test_an_entity_that_a_new_table_leaves_out_does_not_seem_to_fall_silent(file, sensitive):
    file.write_text("shop\n")
    watch = {"window": "1m", "fields": "count()", "by": "shop", "where": "not found"}
    monitor = Monitor.from_config(
        config(file, "lookup(shops, shop)", time="ts", watches={"w": watch}, sensitive=sensitive)
    )
    events = {"ts": 1.7e9 + np.arange(60_000) / 2, "shop": np.arange(60_000) % 3}
    monitor.process({name: values[:50_000] for name, values in events.items()})
    file.write_text("shop\n1\n")
    monitor.reload_tables()
    assert not monitor.process({name: values[50_000:] for name, values in events.items()}).incidents
    assert monitor.watches["w"].outcomes["filtered"] == 3333


def test_a_windows_rule_looks_up_its_limit_when_it_closes(file):
    file.write_text("shop,most\n3,10\n4,100\n")
    rule = r"mean(n) > lookup(shops, shop, 'most') and sum(extract(code, '\b\d+') > 5) > 0"
    watches = {"w": {"window": "1m", "by": "shop", "rule": rule}}
    monitor = Monitor.from_config(config(file, time="ts", derive={}, watches=watches, sensitive={"shop": "hash"}))
    monitor.process([{"ts": 1.7e9, "shop": shop, "n": 50, "code": "a1 7"} for shop in (3, 4)])
    (incident,) = monitor.finish().incidents
    assert "(over 10)" in incident.summary
    assert r"'\b\d+'" in incident.summary
