import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.servers import HOST, Alertmanager, Broker, Receiver, Redis, Topic

pytest.register_assert_rewrite("tests.service.payments", "tests.service.running", "tests.service.soak")

# Tests talk only to their own servers on loopback, and so do the programs that they start.
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """A monitor with no `state` must not meet another test's, or write to the real home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of a Kafka broker: STREAMDETECT_TEST_KAFKA (host:port), or else one started here."""
    if address := os.environ.get("STREAMDETECT_TEST_KAFKA"):
        yield address
    else:
        with Broker(tmp_path_factory.mktemp("kafka") / "broker") as server:
            yield server.address


@pytest.fixture
def new_topic(broker):
    return lambda partitions: Topic(broker, f"streamdetect-test-{uuid.uuid4().hex}", partitions)


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def alertmanager(tmp_path):
    with Receiver() as on_call, Alertmanager(tmp_path / "alertmanager", on_call) as server:
        yield server


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory):
    folder, package = tmp_path_factory.mktemp("plugin"), Path(__file__).parent / "plugin"
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", folder, package], check=True)
    return folder


@pytest.fixture
def plugin(plugin_folder, monkeypatch):
    """The package in tests/plugin, installed for this process and for the commands that it starts."""
    monkeypatch.syspath_prepend(plugin_folder)
    monkeypatch.setenv("PYTHONPATH", str(plugin_folder), prepend=os.pathsep)


@pytest.fixture
def dead_address():
    """A loopback port that refuses connections, held so that nothing else can take it."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield f"{HOST}:{holder.getsockname()[1]}"
