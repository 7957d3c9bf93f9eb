import json
import time

import pytest

from streamdetect.errors import InputError
from streamdetect.events import Rejection
from streamdetect.sources import ALL, Idle
from streamdetect.sources import redis as source
from streamdetect.sources.positions import RedisPosition
from tests.cli.calls import call
from tests.servers import Redis, free_port
from tests.sources.certificates import certificates
from tests.sources.reading import START, Reading, event


@pytest.fixture(autouse=True)
def _small_reads(monkeypatch):
    monkeypatch.setattr(source, "READ_ENTRIES", 10)


def add(redis, numbers):
    return redis.add("events", map(event, numbers))


def reading_of(redis, position=None, history=None):
    return Reading(f"{redis.url}/events", position, history)


def test_a_stream_is_waited_for_and_resumed_exactly(redis):
    with reading_of(redis) as reading:
        assert reading.until() == []
        add(redis, range(35))
        assert reading.take(15) == list(range(20))
        assert reading.reader.lag() == 15
        position = reading.position()
        reading.until()
        later = reading.position()
    with reading_of(redis, position) as resumed:
        assert not resumed.start().reader.has_passed(ALL, later)
        assert resumed.until(lambda: resumed.reader.has_passed(ALL, later)) == list(range(20, 35))
        assert resumed.gaps == reading.gaps == []


def test_json_and_flat_entries_mix_and_bad_ones_spoil_only_themselves(redis):
    entries = [{"data": json.dumps(event(0))}, event(1), {"x": " " + json.dumps(event(2))}, event(3) | {"a": '{"n":9}'}]
    bad = [{"data": "{broken"}, {"n": b"\xff", "ts": START}, {"data": ""}]
    for entry in [entries[0], *bad, *entries[1:]]:
        redis.client.xadd("events", entry)
    with reading_of(redis) as reading:
        assert reading.until() == [0, 1, 2, 3]
        reasons = reading.batches[0].rejected[1:4].tolist()
        assert reasons == [Rejection.BROKEN_JSON, Rejection.INVALID_UTF8, Rejection.BAD_TIME]


def test_the_field_that_holds_the_json_can_be_named(redis):
    redis.client.xadd("events", {"kind": "payment", "payload": json.dumps(event(7))})
    with Reading({"redis": redis.url, "stream": "events", "field": "payload"}) as reading:
        assert reading.until() == [7]


@pytest.mark.parametrize(("history", "first"), [(None, 0), (10**12, 0), (12.5 * 3600, 13), (60, 25), (0, 25)])
def test_history_goes_back_by_entry_ids_and_ends_at_an_exact_event(redis, history, first):
    for n in range(25):
        redis.client.xadd("events", event(n), id=f"{int(time.time() - (25 - n) * 3600)}000-0")
    with reading_of(redis, history=history) as reading:
        end = reading.start().reader.end(ALL)
        add(redis, [25, 26])
        with reading_of(redis, reading.position()).start() as resumed:
            for each in (reading, resumed):
                while not each.reader.has_passed(ALL, end):
                    each.step()
                assert each.numbers == list(range(first, 25))
                assert (each.until(), each.gaps, each.reader.lag()) == ([25, 26], [], 0)


@pytest.mark.parametrize("kept", [25, 3, 0])
def test_entries_trimmed_unread_are_counted_in_one_gap(redis, kept):
    add(redis, range(5))
    with reading_of(redis) as reading:
        reading.until()
        position = reading.position()
        add(redis, range(5, 50))
        redis.client.xtrim("events", kept, approximate=False)
        with reading_of(redis, position) as resumed:
            for each in (reading, resumed):
                assert each.until() == list(range(50 - kept, 50))
                assert [gap.split()[0] for gap in each.gaps] == [str(45 - kept)]
                assert each.reader.has_passed(ALL, each.reader.end(ALL))


def test_only_entries_that_go_unread_are_a_gap(redis):
    add(redis, range(-5, 5))
    redis.client.xtrim("events", 5, approximate=False)
    with reading_of(redis) as reading:
        assert reading.until() == list(range(5))
        redis.client.xdel("events", redis.client.xrange("events")[2][0])
        add(redis, range(5, 30))
        redis.client.xtrim("events", 25, approximate=False)
        assert (reading.until(), reading.gaps) == (list(range(5, 30)), [])
        redis.client.xdel("events", add(redis, range(30, 33))[1])
        assert (reading.until(), len(reading.gaps)) == ([30, 32], 1)


def test_a_stream_that_is_deleted_is_a_gap_and_its_successor_is_read(redis):
    add(redis, range(5))
    with reading_of(redis) as reading:
        reading.until()
        redis.client.delete("events")
        assert (reading.until(), len(reading.gaps)) == ([], 1)
        add(redis, [5])
        assert (reading.until(), len(reading.gaps)) == ([5], 1)


def test_a_position_from_another_stream_is_a_gap(redis):
    add(redis, [0])
    with reading_of(redis, RedisPosition("other", f"{2**60}-0", 9, is_exact=True)) as reading:
        assert (reading.until(), len(reading.gaps)) == ([0], 1)


def test_a_server_that_is_away_is_never_taken_for_quiet(redis):
    add(redis, [0])
    with reading_of(redis) as reading:
        assert reading.until() == [0]
        redis.kill()
        assert [reading.step(), reading.step()] == [Idle.UNREACHABLE] * 2
        redis.start()
        add(redis, [1])
        assert (reading.until(), reading.gaps) == ([1], [])


def test_mistakes_are_named(redis, dead_address):
    redis.client.set("events", "text")
    with pytest.raises(InputError, match="'events' as a stream"):
        reading_of(redis)
    with pytest.raises(InputError, match=f"Redis at {dead_address}/0 .*refused"):
        Reading(f"redis://{dead_address}/0/events")


def test_tls_a_client_certificate_and_a_password(tmp_path):
    files, port = certificates(tmp_path), free_port()
    options = ["--tls-port", str(port), "--tls-ca-cert-file", files["ca"]]
    options += ["--tls-cert-file", files["certificate"], "--tls-key-file", files["key"]]
    with Redis(tmp_path / "redis", *options) as redis:
        add(redis, [1])
        commands = ["+multi", "+exec", "+xinfo", "+xrange", "+xread", "+select"]
        redis.client.execute_command("ACL", "SETUSER", "monitor", "on", ">s3/cr@t", "~events", *commands)
        good = {"redis": f"rediss://monitor:s3%2Fcr@t@127.0.0.1:{port}/0/events", "tls": files}
        with Reading(good) as reading:
            assert reading.until() == [1]
        for wrong, cause in [
            ({"password": "s3-wrong"}, "password"),
            ({"tls": None}, "certificate verify failed"),
            ({"tls": {"ca": files["ca"]}}, "cannot read"),
            ({"stream": "secret"}, "permissions"),
        ]:
            with pytest.raises(InputError, match=cause) as raised:
                Reading(good | wrong)
            assert "s3" not in str(raised.value)


def test_an_entry_may_be_a_line_of_a_text_log(redis):
    redis.client.xadd("events", {"line": f"ts={START} n=7"})
    with Reading(f"{redis.url}/events", format="logfmt") as reading:
        assert reading.until() == [7]


def test_init_recognises_a_text_log(redis):
    for n in range(60):
        line = f'10.0.0.{n % 5} - - [14/Mar/2024:08:{n:02}:00 +0000] "GET /{n % 3} HTTP/1.1" 200 {500 + n * n}'
        redis.client.xadd("access", {"line": line})
    assert "format: combined" in call("init", "--source", f"{redis.url}/access").stdout
