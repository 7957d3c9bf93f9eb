import os
import socket
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path

import pytest

from tests.servers import HOST, Alertmanager, Receiver, Redis, Topic, any_kafka

pytest.register_assert_rewrite("tests.service.payments", "tests.service.running", "tests.service.soak")

# Tests talk only to their own servers on loopback, and so do the programs that they start.
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """A monitor with no `state` must not meet another test's, or write to the real home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex))


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run the Kafka tests, and only those, on Apache Kafka")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        needs_cluster = item.get_closest_marker("cluster") or "apache_kafka" in item.fixturenames
        runs_on_both = "broker" in item.fixturenames and "kafka" in item.path.name
        return needs_cluster or runs_on_both if config.option.cluster else not needs_cluster

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def apache_kafka(tmp_path_factory):
    from tests.cluster.apache import Cluster

    with Cluster(tmp_path_factory.mktemp("kafka") / "cluster") as cluster:
        yield cluster


@pytest.fixture
def cluster(apache_kafka):
    """Apache Kafka, for a test that may leave brokers stopped."""
    yield apache_kafka
    apache_kafka.heal()


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    if request.config.option.cluster:
        yield request.getfixturevalue("apache_kafka").address
    else:
        with any_kafka(tmp_path_factory.mktemp("kafka") / "broker") as address:
            yield address


@pytest.fixture
def new_topic(broker):
    return partial(Topic, broker, None)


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
