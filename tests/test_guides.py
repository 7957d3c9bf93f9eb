"""Follows the tutorial and each guide from top to bottom, in an empty folder that holds the scripts they link to.

A block marked `yaml file=NAME` is saved under that name, and one marked `yaml into=NAME` is merged into that file.
In a `console` block, each line after `$ ` is run. The lines below it must be in its output, in order, where `…` stands
for any text. `streamdetect run` goes on until the page ends. Other blocks are left to test_docs.py.
"""

import gzip
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from streamdetect.cli import client
from tests.cli.calls import COMMAND, START, call, payments
from tests.cli.proposal import traffic
from tests.cli.proposal.test_presets import lookups
from tests.servers import HOST, Prometheus, free_port, program, wait_for
from tests.sources.registry import Registry, record

DOCS = Path(__file__).parent.parent / "docs"
GUIDES = [DOCS / "tutorial.md", DOCS / "how-it-decides.md", *sorted((DOCS / "guides").glob("*.md"))]
BLOCK = re.compile(r"^```(?:console|yaml (file|into)=(\S+))\n(.*?)^```", re.DOTALL | re.MULTILINE)
# What a guide takes its reader to have, and the fixture that provides it and gives its real place.
SURROUNDINGS = {
    "/var/log/nginx": "nginx_logs",
    "/opt/zeek/logs": "zeek_logs",
    "http://localhost:9090": "prometheus_url",
    "http://localhost:9093": "alertmanager_url",
    "http://localhost:8081": "registry_url",
    "(?<=brokers: )localhost:9092": "broker",
    "(?<=topics: )payments": "avro_topic",
}


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_reader_can_follow(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    address = f"{HOST}:{free_port()}"
    monkeypatch.setattr(client, "DEFAULT_URL", f"http://{address}")
    text = page.read_text().replace("127.0.0.1:9464", address)
    for written, fixture in SURROUNDINGS.items():
        text = re.sub(written, lambda _, fixture=fixture: str(request.getfixturevalue(fixture)), text)
    for script in re.findall(r"\]\((\S+\.py)\)", text):
        shutil.copy(page.parent / script, tmp_path)

    assert "```console\n$ " in text
    with ExitStack() as running:
        for action, name, body in BLOCK.findall(text):
            if action == "file":
                Path(name).write_text(body)
            elif action == "into":
                config = merged(yaml.safe_load(Path(name).read_text()), yaml.safe_load(body))
                Path(name).write_text(yaml.safe_dump(config, sort_keys=False))
            else:
                before, *steps = re.split(r"(?m)^\$ ", body)
                assert not before
                for command, *shown in map(str.splitlines, steps):
                    output = run(command, address, running)
                    # A live monitor takes a moment to act on what the reader did last.
                    deadline = time.monotonic() + 30 * command.startswith(("cat ", "curl "))
                    while (missing := first_missing(shown, output)) and time.monotonic() < deadline:
                        time.sleep(0.1)
                        output = run(command, address, running)
                    assert not missing, f"$ {command}\n{output}"


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def first_missing(shown, output):
    lines = (" ".join(line.split()) for line in output.splitlines())
    for expected in shown:
        pattern = ".*".join(map(re.escape, " ".join(expected.split()).split("…")))
        if not any(re.fullmatch(pattern, line) for line in lines):
            return expected
    return None


def run(command, address, running):
    """What the terminal shows."""
    if not command.startswith("streamdetect "):
        return shell(command)
    command, _, file = command.partition(" > ")
    _, *arguments = shell(rf"printf '%s\n' {command}").splitlines()
    if arguments[0] == "run":
        return start_monitor(arguments[1], file or os.devnull, address, running)
    result = call(*arguments)
    assert result.exit_code == 0, result.output
    if file:
        Path(file).write_text(result.stdout)
    return result.stderr if file else result.output


def shell(command):
    return subprocess.run(["bash", "-O", "nullglob", "-c", command], stdout=subprocess.PIPE, text=True).stdout


def start_monitor(config, file, address, running):
    Path(config).write_text(f"{Path(config).read_text()}listen: {address}\n")
    log = Path("run.log")
    with Path(file).open("wb") as output, log.open("wb") as errors:
        monitor = running.enter_context(subprocess.Popen([*COMMAND, "run", config], stdout=output, stderr=errors))
    running.callback(monitor.kill)
    wait_for(lambda: "the history ends" in log.read_text() or monitor.poll() is not None, "the end of the history")
    assert monitor.poll() is None, log.read_text()
    return log.read_text()


@pytest.fixture
def nginx_logs(tmp_path):
    """A rotated and a current file, in which one client asks for 60 pages that do not exist."""
    requests = [(n * 10, f"198.51.100.{n % 23}", f"/page/{n % 7}", 200 if n % 11 else 404) for n in range(4000)]
    requests += [(30_000 + n, "203.0.113.9", f"/admin/{n}.php", 404) for n in range(60)]
    lines = [
        f'{ip} - - [{datetime.fromtimestamp(START + at, UTC):%d/%b/%Y:%T %z}] "GET {path} HTTP/1.1" {code} 9 "-" "a"\n'
        for at, ip, path, code in sorted(requests)
    ]
    (folder := tmp_path / "nginx").mkdir()
    (folder / "access.log.1.gz").write_bytes(gzip.compress("".join(lines[:1000]).encode()))
    (folder / "access.log").write_text("".join(lines[1000:]))
    return folder


@pytest.fixture
def zeek_logs(tmp_path):
    logs = {
        "capture_loss": [{"ts": START, "peer": "zeek", "gaps": 0}],
        "conn": [traffic.zeek(traffic.Flow(n * 3, "192.0.2.9", "10.0.1.1", n)) for n in range(1, 90)],
        "dns": [
            traffic.zeek_event(at, ip, "10.0.1.53", 53, query=name, rcode_name=code) for at, ip, name, code in lookups()
        ],
    }
    for folder, ending in (("2026-03-02", ".00:00:00-01:00:00.log"), ("current", ".log")):
        (tmp_path / "zeek" / folder).mkdir(parents=True)
        for name, events in logs.items():
            (tmp_path / "zeek" / folder / f"{name}{ending}").write_text(traffic.as_zeek(events))
    (tmp_path / "zeek" / "current" / "stderr.log").write_text("listening on eth0\n")
    return tmp_path / "zeek"


@pytest.fixture(scope="module")
def prometheus_url(tmp_path_factory):
    """It holds four hours of one host's steady requests, up to now."""
    server = Prometheus(tmp_path_factory.mktemp("prometheus") / "server", target=f"{HOST}:{free_port()}")
    rises = {"requests_total": 600, "request_duration_seconds_count": 600, "request_duration_seconds_sum": 48}
    start, samples = int(time.time()) - 240 * 60, server.directory / "samples"
    lines = [
        f'http_{name}{{service="shop",host="shop-2"}} {rise * minute} {start + 60 * minute}\n'
        for name, rise in rises.items()
        for minute in range(241)
    ]
    samples.write_text("".join(lines) + "# EOF\n")
    backfill = ["tsdb", "create-blocks-from", "openmetrics", samples, server.directory / "data"]
    subprocess.run([program("promtool"), *backfill], check=True, capture_output=True)
    with server:
        yield server.url


@pytest.fixture
def alertmanager_url(alertmanager):
    return alertmanager.url


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def registry_url(registry):
    return registry.url


@pytest.fixture
def avro_topic(new_topic, registry):
    topic, serialize = new_topic(1), registry.avro(record("Payment", ts="long", card="string", amount="double"))
    topic.produce((0, serialize(payment)) for payment in payments(1500, spikes={1400: 9000.0}))
    return topic.name
