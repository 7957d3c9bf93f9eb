import json
import ssl
import subprocess
import time

import pytest
import urllib3

from streamdetect.config import load_config
from streamdetect.errors import ConfigError, InputError
from streamdetect.sources import ALL, Idle, prometheus
from streamdetect.sources.positions import PrometheusPosition
from tests.cli.calls import scanned
from tests.servers import Server, program
from tests.sources.certificates import certificates
from tests.sources.reading import Reading

STEPS = 12_000  # more than one range query may have
START = int(time.time()) - STEPS - 400
PASSWORD_HASH = "$2b$04$XqzJaC2YCWcvDBNAVNw6Z.p2Hmd98Znk6OdJEuxKoMpTjHL5MJXf2"  # bcrypt of "secret"


class Backfilled(Server):
    """Holds `count`, which rises by one each second, and two hosts' `load`, for the first 600 seconds."""

    def __init__(self, directory, *options, is_empty=False):
        super().__init__(directory)
        self.options = options
        lines = [f"count {n} {START + n}" for n in range(STEPS)]
        lines += [f'load{{host="{host}"}} {n % 7} {START + n}' for host in "ab" for n in range(600)]
        (directory / "samples").write_text("\n".join([*lines, "# EOF\n"]))
        backfill = ["tsdb", "create-blocks-from", "openmetrics", directory / "samples", directory / "data"]
        if not is_empty:
            subprocess.run([program("promtool"), *backfill], check=True, capture_output=True)

    def command(self):
        storage = [f"--storage.tsdb.path={self.directory / 'data'}", "--query.lookback-delta=500ms"]
        return [program("prometheus"), *self.configure({}), *storage, *self.options]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Backfilled(tmp_path_factory.mktemp("prometheus") / "server", "--query.max-samples=1500") as running:
        yield running


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(prometheus, "READ_SECONDS", 0.05)
    monkeypatch.setattr(prometheus, "RETRY_SECONDS", 0.05)


def reading_of(server, query="count", position=None, history=None, **more):
    return Reading({"prometheus": server.url, "queries": {"n": query}, "step": "1s"} | more, position, history)


def to_the_end(reading):
    end = reading.start().reader.end(ALL)
    return reading.until(lambda: reading.reader.has_passed(ALL, end))


def test_all_history_comes_in_pages_that_fit_with_no_gap_or_repeat_across_restarts(server):
    numbers, position = [], None
    for count in (1, 100, 5000):
        with reading_of(server, position=position) as reading:
            numbers += reading.take(count)
            position = reading.position()
            assert not reading.gaps
    with reading_of(server, position=position) as reading:
        assert numbers + to_the_end(reading) == list(range(STEPS))
        reading.until(Idle.QUIET)  # the series has ended


def test_history_goes_back_as_far_as_it_says(server):
    with reading_of(server, "vector(time())", history=600, step="1m") as reading:
        end = reading.start().reader.end(ALL).after
        assert reading.reader.lag() in (600, 660)
        assert to_the_end(reading) == list(range(end - 540, end + 1, 60))
        assert reading.reader.lag() in (0, 60)


def test_a_server_that_gives_scalars_as_vectors_is_read(server, monkeypatch):
    def get(self, path, reply, real=prometheus.HttpApi.get, **query):
        return real(self, path, reply, **{"query": "vector(time())"} if query == {"query": "time()"} else query)

    monkeypatch.setattr(prometheus.HttpApi, "get", get)
    with reading_of(server, "vector(time())", history=60, step="1m") as reading:
        assert to_the_end(reading) == [reading.reader.end(ALL).after]


def test_a_step_is_read_only_once_its_samples_are_in_and_an_outage_skips_none(server):
    with reading_of(server, "vector(time())", history=0, delay="20s") as reading:
        [first, *_] = reading.take(1)
        assert first <= time.time() - 20
        server.stop()
        reading.until(Idle.UNREACHABLE)
        server.start()
        reading.take(2)
        assert reading.numbers == [first + n for n in range(len(reading.numbers))]


def test_steps_that_are_gone_or_fail_are_reported(server):
    # At one step the two sides match many to many, which is an error.
    query = "count + on() (count or (load and on() count == 40))"
    with reading_of(server, query, PrometheusPosition(START - 9000)) as reading:
        assert reading.take(50)[:50] == [2 * n for n in range(51) if n != 40]
        gone, failed = reading.gaps
    assert "no longer holds" in gone
    assert "is left out" in failed


def test_queries_are_joined_by_their_labels_and_scanned(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = {"prometheus": server.url, "queries": {"load": "load", "share": "load / load"}, "step": "10s"}
    config = {"source": source, "watches": {"both": {"fields": ["load", "share"], "by": ["host"]}}}
    assert len(scanned(config=config).rows) == 120
    with Reading(source, watches={"n": {"fields": ["n", "load", "share"], "by": ["host"]}}) as reading:
        batch = reading.take(14) and reading.batches[0]
    assert batch.column("host").texts[:4] == ["a", "b", "a", "b"]
    assert batch.column("load").numbers.tolist() == ((batch.time - START) % 7).tolist()
    assert batch.column("share").missing.tolist() == (batch.column("load").numbers == 0).tolist()


def test_mistakes_are_reported_at_the_start(server, dead_address):
    with pytest.raises(InputError, match=r"the query 'n' fails: .*parse error"):
        reading_of(server, "rate(")
    with pytest.raises(InputError, match="cannot connect") as failure:
        reading_of(server, prometheus=f"http://me:secret@{dead_address}")
    assert "secret" not in str(failure.value)
    for wrong, problem in [
        ({"step": "500ms"}, "whole number"),
        ({"tls": True}, "https"),
        ({"username": "a"}, "together"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            reading_of(server, **wrong)


def test_signing_in_over_tls(tmp_path):
    tls = certificates(tmp_path)
    files = {"cert_file": tls["certificate"], "key_file": tls["key"]}
    (tmp_path / "web.yml").write_text(
        json.dumps({"tls_server_config": files, "basic_auth_users": {"me": PASSWORD_HASH}})
    )
    login = {"username": "me", "password": "secret", "tls": {"ca": tls["ca"]}}

    class Guarded(Backfilled):
        def is_ready(self):
            headers = urllib3.make_headers(basic_auth="me:secret")
            pool = urllib3.PoolManager(headers=headers, ssl_context=ssl.create_default_context(cafile=tls["ca"]))
            return self.is_listening() and pool.request("GET", self.url + self.ready_path).status == 200

    server = Guarded(tmp_path / "server", f"--web.config.file={tmp_path / 'web.yml'}", is_empty=True)
    server.url = f"https://{server.address}"
    with server:
        with reading_of(server, "vector(7)", history=0, **login) as reading:
            assert reading.take(1)[0] == 7
        for wrong, problem in [({"password": "wrong"}, "refuses this user"), ({"tls": True}, "TLS failed")]:
            with pytest.raises(InputError, match=problem):
                reading_of(server, **login | wrong)
    assert "secret" not in repr(
        load_config(
            {"source": {"prometheus": server.url, "queries": {"n": "up"}} | login, "watches": {"n": {"fields": "n"}}}
        )
    )
