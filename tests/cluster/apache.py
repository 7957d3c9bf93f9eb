"""Apache Kafka on loopback: three brokers, and a KRaft controller of its own so that any of them can be stopped."""

import os
import signal
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from kafka import KafkaAdminClient

from tests.servers import HOST, Server, free_port, program, wait_for
from tests.sources.certificates import certificates

USERNAME, PASSWORD = "monitor", "s3cr3t"  # may do nothing until an ACL allows it
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")  # each broker has a listener for each
CLUSTER_ID = "c3RyZWFtZGV0ZWN0LXRlcw"
JVM = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]

SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{each}:{each}" for each in PROTOCOLS)]),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS;User:CN=test",
    "auto.create.topics.enable": "false",
    "auto.leader.rebalance.enable": "false",
    "min.insync.replicas": 1,
    # Small and quick. How the brokers treat a client is left at Kafka's defaults, but for a new group's wait.
    "num.network.threads": 1,
    "num.io.threads": 2,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.cleaner.backoff.ms": 200,
    "log.index.size.max.bytes": 1 << 20,
    "replica.fetch.backoff.ms": 100,
    "replica.fetch.wait.max.ms": 100,
    "broker.heartbeat.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
}

LOGINS = {
    "plain": f'plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}"',
    "scram-sha-256": "scram.ScramLoginModule required",
    "scram-sha-512": "scram.ScramLoginModule required",
    # Takes a JSON Web Token that is not signed, and checks its subject and expiry.
    "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
}


def install():
    """Have Maven fetch the broker into the virtual environment, once, and return the class path."""
    pom = Path(__file__).with_name("pom.xml")
    folder = Path(sys.prefix, "servers", f"kafka-{zlib.crc32(pom.read_bytes()):x}")
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        subprocess.run([program("mvn"), "-B", "-q", "-f", pom, goal, f"-DoutputDirectory={partial}"], check=True)
        partial.rename(folder)
    return f"{folder}/*"


class Node(Server):
    def __init__(self, directory, number):
        super().__init__(directory)
        self.number = number
        self.java = [program("java"), *JVM, "-cp", install()]
        self.data, self._properties = directory / "data", directory / "server.properties"

    def format(self, settings, *options):
        settings = settings | {"node.id": self.number, "log.dirs": self.data}
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        command = [*self.java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._properties, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def command(self):
        (self.directory / "log").write_text("")
        return [*self.java, "kafka.Kafka", self._properties]

    def is_ready(self):
        return "Kafka Server started" in (self.directory / "log").read_text()

    def is_running(self):
        return hasattr(self, "process") and self.process.poll() is None


class Cluster:
    """`address` lists the brokers' plain listeners, `addresses` those of each protocol, and `tls` the PEM files."""

    def __init__(self, directory):
        directory.mkdir()
        self.tls = certificates(directory)
        self._keystore = directory / "keystore.pem"
        self._keystore.write_text(Path(self.tls["key"]).read_text() + Path(self.tls["certificate"]).read_text())
        self._controller = Node(directory / "controller", 3)
        self.brokers = [Node(directory / f"broker-{number}", number) for number in range(3)]
        self._nodes = [self._controller, *self.brokers]
        self._listeners = {protocol: [f"{HOST}:{free_port()}" for _ in self.brokers] for protocol in PROTOCOLS[1:]}
        self._listeners["PLAINTEXT"] = [broker.address for broker in self.brokers]
        self.addresses = {protocol: ",".join(each) for protocol, each in self._listeners.items()}
        self.address = self.addresses["PLAINTEXT"]

    def __enter__(self):
        with ExitStack() as failing:
            failing.push(self)
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._format, self._nodes))
            self.heal()
            failing.pop_all()
        return self

    def __exit__(self, *_):
        for node in filter(Node.is_running, self._nodes):
            node.kill()

    def _format(self, node):
        settings = SETTINGS | {"controller.quorum.voters": f"{self._controller.number}@{self._controller.address}"}
        if node is self._controller:
            users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USERNAME},password={PASSWORD}]" for bits in (256, 512)]
            node.format(settings | {"process.roles": "controller", "listeners": f"CONTROLLER://{node.address}"}, *users)
            return
        settings |= {
            "process.roles": "broker",
            "listeners": ",".join(f"{protocol}://{each[node.number]}" for protocol, each in self._listeners.items()),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.tls["ca"],
            "ssl.client.auth": "required",  # of the SSL listener only
            "sasl.enabled.mechanisms": ",".join(LOGINS).upper(),
            "oauthbearer.connections.max.reauth.ms": 3_600_000,  # a session ends with its token
        }
        for listener in ("sasl_plaintext", "sasl_ssl"):
            for mechanism, login in LOGINS.items():
                key = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                settings[key] = f"org.apache.kafka.common.security.{login};"
        node.format(settings)

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def heal(self):
        """Start whatever is stopped, and wait until every replica is in sync."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.start, [node for node in self._nodes if not node.is_running()]))

        def is_whole():
            partitions = [each for topic in admin.describe_topics() for each in topic["partitions"]]
            in_sync = all(len(each["isr_nodes"]) == len(each["replica_nodes"]) for each in partitions)
            return in_sync and all(each["leader_id"] >= 0 for each in partitions)

        with self.admin() as admin:
            wait_for(is_whole, "every replica to be in sync")


def main(command):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch, "kafka")) as cluster:
        if command:
            return subprocess.call(command, env=os.environ | {"STREAMDETECT_TEST_KAFKA": cluster.address})
        for protocol, addresses in cluster.addresses.items():
            print(f"{protocol:15} {addresses}")
        print(f"Logs and PEM files are in {scratch}/kafka. Ctrl-C stops the cluster and deletes its data.", flush=True)
        with suppress(KeyboardInterrupt):
            signal.pause()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
