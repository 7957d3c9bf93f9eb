"""Real servers for tests, each on a free loopback port. A server that is missing fails the test."""

import importlib.resources
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice

import pytest
import urllib3

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120


def wait_for(condition, what=None):
    """Poll until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return found


# Servers get ports below the ephemeral range, since the system may give an ephemeral port to another socket before the
# server binds it. Each pytest worker has its own block of them, and the parent's pid keeps separate runs apart.
_BLOCK_SIZE = 350
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 10_000 + (os.getppid() + _WORKER) % 64 * _BLOCK_SIZE
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + _BLOCK_SIZE))


def free_port():
    for port in islice(_PORTS, _BLOCK_SIZE):
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise OSError("all the ports of this worker's block are in use")


def get(url, **fields):
    """The response, or None when nothing is listening."""
    try:
        return urllib3.request("GET", url, fields=fields or None, retries=False, timeout=30)
    except urllib3.exceptions.HTTPError:
        return None


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not installed; run the tests with scripts/test")


class Server:
    """A program that can be stopped, and started again on the same port and data."""

    ready_path = "/-/ready"

    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(self.command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        wait_for(lambda: self.process.poll() is not None or self.is_ready(), type(self).__name__)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def is_ready(self):
        return (response := get(self.url + self.ready_path)) and response.status == 200

    def configure(self, settings):
        path = self.directory / "config.yml"
        path.write_text(json.dumps(settings))
        return [f"--config.file={path}", f"--web.listen-address={self.address}"]


class Broker(Server):
    """noida-db, an independent implementation of Kafka's protocol."""

    def command(self):
        # The binary itself, since its Python wrapper does not pass on SIGTERM.
        binary = importlib.resources.files("noida_db") / "noida-db"
        place = ["--host", HOST, "--kafka-port", str(self.port), "--data-dir", self.directory / "data"]
        return [binary, "start", "--only", "kafka", *place]

    def is_ready(self):
        return self.is_listening()


@contextmanager
def any_kafka(directory):
    """The addresses in STREAMDETECT_TEST_KAFKA, or else that of a noida-db started here."""
    if address := os.environ.get("STREAMDETECT_TEST_KAFKA"):
        yield address
    else:
        with Broker(directory) as server:
            yield server.address


class Redis(Server):
    """Keeps its data when stopped or killed. `url` names database 0; `options` go to redis-server."""

    def __init__(self, directory, *options):
        import redis

        super().__init__(directory)
        self.options = options
        self.url = f"redis://{self.address}/0"
        self.client = redis.Redis(HOST, self.port, retry=None)

    def command(self):
        place = ["--bind", HOST, "--port", str(self.port), "--dir", self.directory]
        return [program("redis-server"), *place, "--save", "", "--appendonly", "yes", *self.options]

    def is_ready(self):
        import redis

        try:
            return self.is_listening() and self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:  # still loading its data
            return False

    def stop(self):
        self.client.close()
        super().stop()

    def add(self, stream, events):
        """Append events, each as JSON in one field, and return their ids."""
        with self.client.pipeline(transaction=False) as pipeline:
            for event in events:
                pipeline.xadd(stream, {"event": json.dumps(event)})
            return pipeline.execute()


class Sentinel(Redis):
    """Watches a Redis under the name `main`."""

    def __init__(self, directory, primary):
        super().__init__(directory)
        (directory / "sentinel.conf").write_text(f"sentinel monitor main {HOST} {primary.port} 1\n")

    def command(self):
        server, *options = super().command()
        return [server, self.directory / "sentinel.conf", "--sentinel", *options[:6]]


class Alertmanager(Server):
    """Notifies a receiver of each alert on its own, or as `group_by` says, a second after it first arrives."""

    def __init__(self, directory, receiver, group_by=("...",)):
        super().__init__(directory)
        self.receiver, self.group_by = receiver, list(group_by)

    def command(self):
        route = {"receiver": "test", "group_by": self.group_by, "group_wait": "1s", "group_interval": "1s"}
        receivers = [{"name": "test", "webhook_configs": [{"url": self.receiver.url}]}]
        settings = self.configure({"route": route, "receivers": receivers})
        storage = f"--storage.path={self.directory}"
        return [program("prometheus-alertmanager"), *settings, storage, "--cluster.listen-address="]

    def active(self):
        return get(f"{self.url}/api/v2/alerts").json()

    def notified(self, status="firing"):
        return [alert for body in self.receiver.bodies for alert in body["alerts"] if alert["status"] == status]


class Prometheus(Server):
    def __init__(self, directory, target):
        super().__init__(directory)
        self.target = target

    def command(self):
        job = {"job_name": "streamdetect", "scrape_interval": "1s", "static_configs": [{"targets": [self.target]}]}
        settings = self.configure({"scrape_configs": [job]})
        return [program("prometheus"), *settings, f"--storage.tsdb.path={self.directory / 'data'}"]

    def value(self, query):
        """The one value that a query gives, or None."""
        found = get(f"{self.url}/api/v1/query", query=query).json()["data"]["result"]
        return float(found[0]["value"][1]) if len(found) == 1 else None


class Receiver:
    """A webhook receiver. It answers with the statuses in `answers`, then with `status`, and keeps what it took."""

    def __init__(self, tls=None):
        self.bodies, self.headers, self.answers, self.status, self.attempts = [], [], [], 200, 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                size = int(self.headers["Content-Length"])
                if len(content := self.rfile.read(size)) < size:
                    raise ConnectionAbortedError("the request was cut short")
                body = json.loads(content)
                status = receiver.answers.pop(0) if receiver.answers else receiver.status
                receiver.attempts += 1
                if status == 200:
                    receiver.headers.append(self.headers)
                    receiver.bodies.append(body)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                if status == 429:
                    self.send_header("Retry-After", "7")
                self.end_headers()

            def handle(self):
                with suppress(ConnectionError):  # a monitor was killed
                    super().handle()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://{HOST}:{self._server.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Topic:
    """A new Kafka topic, and a producer for it. `settings` are those of `create_topics`."""

    def __init__(self, broker, name, partitions, **settings):
        from kafka import KafkaAdminClient, KafkaProducer

        name = name or f"streamdetect-test-{uuid.uuid4().hex}"
        self.broker, self.name, self.url = broker, name, f"kafka://{broker}/{name}"
        self.admin = lambda: closing(KafkaAdminClient(bootstrap_servers=broker))
        self.producer = lambda **settings: KafkaProducer(bootstrap_servers=broker, linger_ms=20, **settings)
        self._replicas = min(3, len(broker.split(",")))
        if "assignments" not in settings:
            settings |= {"num_partitions": partitions, "replication_factor": self._replicas}
        with self.admin() as admin:
            admin.create_topics({name: settings})
            placed = sum(map(len, settings.get("assignments", {}).values()))
            self._wait_for_replicas(admin, placed or partitions * self._replicas)

    def _wait_for_replicas(self, admin, count):
        """Each broker hears of a change in its own time, and until then tells clients what it knew before."""

        def count_replicas():
            brokers = admin.describe_log_dirs({self.name: range(64)})
            folders = [folder for broker in brokers for folder in broker["log_dirs"]]
            return sum(len(topic["partitions"]) for folder in folders for topic in folder["topics"])

        if self._replicas > 1:
            wait_for(lambda: count_replicas() == count, f"{count} replicas")
            admin.wait_for_topics([self.name] if count else [], PATIENCE_SECONDS * 1000)

    def grow(self, partitions):
        with self.admin() as admin:
            admin.create_partitions({self.name: partitions})
            self._wait_for_replicas(admin, partitions * self._replicas)

    def recreate(self, partitions):
        with self.admin() as admin:
            admin.delete_topics([self.name])
            self._wait_for_replicas(admin, 0)
        Topic(self.broker, self.name, partitions)

    def expire(self, partition, before):
        """Drop the events before an offset, as retention does."""
        from kafka import TopicPartition

        with self.admin() as admin:
            admin.delete_records({TopicPartition(self.name, partition): before})

    def members(self, group):
        with self.admin() as admin:
            return [member["member_id"] for member in admin.describe_groups([group])[group]["members"]]

    def evict(self, group):
        """Drop every member from the group."""
        from kafka.admin import MemberToRemove

        with self.admin() as admin:
            admin.remove_group_members(group, list(map(MemberToRemove, self.members(group))))

    def produce(self, placed, timestamp_ms=None, **settings):
        """Write (partition, event) pairs. An event is a dict, or the message's value as it is."""
        producer = self.producer(**settings)
        values = ((at, json.dumps(event).encode() if isinstance(event, dict) else event) for at, event in placed)
        sent = [producer.send(self.name, value, b"key", None, at, timestamp_ms) for at, value in values]
        producer.close()
        assert all(each.succeeded() for each in sent)
