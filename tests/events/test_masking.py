import json
import re

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.config import load_config
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Column, Decoder
from streamdetect.events.masking import Masks
from streamdetect.events.siphash import siphash
from streamdetect.sources import Idle
from streamdetect.state import open_store
from tests.cli.calls import call
from tests.service.rig import Rig

CARD, EMAIL = "4000123456784242", "Ann.Lee@example.com"
SENSITIVE = {"card": "last4", "email": "hash"}
WATCHES = {"w": {"fields": "n", "by": "card"}}


def derived(expression, event, sensitive=SENSITIVE, **more):
    config = load_config(
        {"sensitive": sensitive, "derive": {"x": expression}, "watches": {"w": {"categories": "x"}}} | more
    )
    return Decoder(config.schema).records([event]).column("x").text(0)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("card", r"\.\.\.4242#\w{16}"),
        ("card * 1", r"\.\.\.4242#\w{16}"),
        ("join(card, email)", r"#\w{16}"),
        ("coalesce(none, card) if true else 0", r"\.\.\.4242#\w{16}"),
        ("substring(card, 0, 99)", r"\.\.\.4242#\w{16}"),
        ("extract(lower(email), '.*')", r"#\w{16}"),
        ("`Card`", r"\.\.\.4242#\w{16}"),
        ("email.home", None),
        ("substring(card, 0, 6)", "400012"),
        ("extract(email, '@(.*)')", "example.com"),
        (f"card == '{CARD}' and starts_with(lower(email), 'ann')", "1"),
        ("length(card)", "16"),
    ],
)
def test_an_expression_sees_the_full_value_and_never_gives_it_away(expression, expected):
    text = derived(expression, {"card": CARD, "Card": CARD, "email": EMAIL})
    assert re.fullmatch(expected, text) if expected else text is None


def test_siphash_gives_the_published_vectors():
    texts = Column([bytes(range(size)).decode() for size in (0, 1, 8, 15)]).packed()
    expected = [0x726FDB47DD0E0E31, 0x74F839C593DC67FD, 0x93F5F5799A932462, 0xA129CA6149BE45E5]
    assert siphash(bytes(range(16)), texts).tolist() == expected


def test_a_token_does_not_depend_on_its_neighbours():
    masks, values = Masks(SENSITIVE), [CARD, None, "a", 17, "1.50", "Müller-Lüß", "a\0bcdefg\0h", "#1", "", True]
    tokens = masks.apply("card", Column(values)).texts
    assert tokens == [masks.apply("card", Column([value])).text(0) for value in values]
    assert [len(token or "") for token in tokens] == [24, 0, 17, 17, 17, 17, 17, 17, 0, 17]
    assert masks.apply("card", Column(tokens)).texts == tokens
    assert masks.apply("card", Column([None])).texts == [None]


def test_tokens():
    token = derived("card", {"card": CARD})
    assert {derived("card", {"card": each}) for each in (int(CARD), float(CARD), f"{CARD}.0", token)} == {token}
    assert derived("card", {"card": "5" + CARD[1:]}) != token
    assert derived("card", {"card": "12345"}).startswith("#")
    assert derived("lower(email)", {"email": EMAIL}) == derived("email", {"email": EMAIL.lower()})
    assert derived("order", {"order": {"cards": [CARD]}}, {"order.cards[0]": "last4"}).startswith("#")


def test_the_key_follows_the_state_unless_the_config_gives_one(monkeypatch, tmp_path):
    def token(monitor):
        return monitor.decoder.records([{"card": CARD}]).column("card").text(0)

    config, secret = {"sensitive": SENSITIVE, "watches": WATCHES}, {"sensitive_key": "s" * 16}
    first, keyed = Monitor.from_config(config), Monitor.from_config(config | secret)
    expected = token(first)
    assert token(Monitor.from_config(config)) == expected != token(keyed)
    assert keyed.config.sensitive.key not in keyed.save()
    assert "s" * 16 not in repr(keyed.config)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))  # another machine
    assert token(Monitor.from_config(config)) != expected
    assert token(moved := Monitor.from_config(config, first.save())) == expected
    assert token(Monitor.from_config(config | secret)) == token(keyed)
    assert (moved.restarted, Monitor.from_config(config | secret, first.save()).restarted) == ([], ["w"])


def test_a_shard_takes_the_key_that_another_member_proposed_first(redis):
    store = open_store(load_config({"name": "keys", "state": redis.url, "watches": WATCHES}))
    store.agree_on_key(key := b"\xff" * 32)
    store.close()
    with Rig(redis.url, name="keys", more={"sensitive": SENSITIVE, "shard_by": "card"}, by="card") as rig:
        assert rig.monitor.config.sensitive.key == key


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ({"sensitive": {"crad": "last4"}}, "nothing reads 'crad', while 'card' is read"),
        ({"sensitive": {"card": "last5"}}, "not a choice"),
        ({"sensitive": {"n": "hash"}}, "shows the numbers"),
        ({"sensitive": {"ts": "hash"}, "time": "ts"}, "shows its time"),
    ],
)
def test_mistakes(more, problem):
    with pytest.raises(ConfigError, match=problem):
        load_config({"watches": WATCHES} | more)


def test_a_label_finds_a_sensitive_id():
    monitor = Monitor.from_config({"sensitive": SENSITIVE, "id": "email", "labels": {"wait": 99}, "watches": WATCHES})
    monitor.process({"email": EMAIL, "card": CARD, "n": 1})
    monitor.label(EMAIL)
    assert monitor.label_status().joined == 1


@pytest.mark.parametrize("content", [f"{EMAIL}\nb@example.com\n", f"email\n{EMAIL}\n{EMAIL}\n"])
def test_errors_about_a_table_show_no_key(tmp_path, content):
    (file := tmp_path / "t.csv").write_text(content)
    more = {"tables": {"t": {"file": str(file), "key": "email"}}, "sensitive": SENSITIVE}
    with pytest.raises(InputError) as error:
        Monitor.from_config({"watches": {"w": {"fields": "n", "where": "lookup(t, email)"}}} | more)
    assert "Lee" not in str(error.value)


def payments():
    """Cards end in 4242 and no other text holds 123456 or Lee. Card 7 is robbed, and so is the trusted card 8."""
    random = np.random.default_rng(0)
    events = [
        {"ts": 1.7e9 + 60 * row, "card": f"40{row % 20:02}123456784242", "email": f"Lee{row % 20}@example.com", "n": n}
        for row, n in enumerate(random.normal(100, 5, 3000).round(2).tolist())
    ]
    events[2907]["n"] = events[2908]["n"] = 9000
    events[5]["ts"] = f"card {CARD}"
    return [json.dumps(event).encode() for event in events] + [b'{"card": "%b' % CARD.encode()]


def assert_clean(folder, *texts):
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()] + [text.encode() for text in texts]
    unkeyed = Column(["4007123456784242"]).codes.tobytes()
    assert len(contents) > len(texts)
    assert not [secret for secret in (b"12345678424", b"Lee", unkeyed) if any(secret in each for each in contents)]


@pytest.mark.parametrize("key", ["by", "show"])
def test_masking_a_field_later_removes_it_from_the_state(key):
    config = {"watches": {"big": {"rule": "n > 1", key: "card"}, "other": {"rule": "n > 1"}}}
    before = Monitor.from_config(config)
    before.process({"card": CARD, "n": 2})
    assert CARD.encode() in before.save()
    after = Monitor.from_config(config | {"sensitive": SENSITIVE}, before.save())
    assert CARD.encode() not in after.save()
    assert (after.restarted, [change.kind for change in after.leftovers]) == (["big"], ["resolved"])
    assert not Monitor.from_config(config | {"sensitive": SENSITIVE}, after.save()).restarted


def test_no_output_or_state_of_a_live_monitor_holds_a_full_value(tmp_path, caplog):
    (table := tmp_path / "cards.csv").write_text("card,email\n4001123456784242,Lee1@example.com\n")
    more = {
        "sensitive": SENSITIVE,
        "tables": {"cards": {"file": str(table), "key": "card"}},
        "derive": {"owner": "lookup(cards, card, 'email')", "mail": "lower(email)"},
        "watches": {
            "n": {"fields": "n", "by": "card", "where": "not lookup(cards, card)"},
            "rule": {"rule": "n > 5000 and (first_seen(email) or card != '1')", "by": "card", "show": "email"},
            "mail": {"categories": ["mail", "owner"]},
            "crowd": {"window": "1h", "fields": "distinct(email)", "by": "card"},
        },
    }
    caplog.set_level("INFO")
    with Rig(str(tmp_path / "state"), more=more) as rig:
        table.write_text("card,email\n4008123456784242,Lee8@example.com\n")
        sent = [each for read in [Idle.WAITING] * 3 + [payments()] for each in rig.feed(read)]
        rig.loop.shards["all"].save()
    assert {(each.position, each.entity["card"][:8]) for each in sent if each.watch == "n"} == {(2907, "...4242#")}
    assert_clean(tmp_path / "state", repr(sent), caplog.text)


def test_a_scan_with_no_config_masks_by_itself(tmp_path):
    (file := tmp_path / "events.jsonl").write_bytes(b"\n".join(payments()).replace(b'"card"', b'"paid_with"'))
    (out := tmp_path / "out").mkdir()
    done = call("scan", file, "--incidents", out / "i", "--scores", out / "s", "--report", out / "r")
    assert done.exit_code == 0
    assert re.search(r"paid_with: last4\n  email: hash\n", done.stderr)
    assert "fields: [paid_with" not in done.stderr
    assert (out / "i").read_text()
    assert_clean(out, done.stdout, done.stderr)
