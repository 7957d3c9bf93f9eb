"""A Kafka consumer, what it knows of the cluster, and why it failed."""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import (
    AuthorizationError,
    InconsistentGroupProtocolError,
    KafkaError,
    KafkaTimeoutError,
    LeaderNotAvailableError,
    RequestTimedOutError,
)
from kafka.net.compat import KafkaNetClient

from streamdetect.config.sources import KafkaConnection
from streamdetect.errors import InputError
from streamdetect.sources.kafka_login import client_settings

PROBE_MS = 2_000

SETTINGS = {
    "client_id": "streamdetect",
    "enable_auto_commit": False,
    "metrics_enabled": False,
    "bootstrap_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 2_000,
    "metadata_max_age_ms": 10_000,  # how long a new partition goes unnoticed
}


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Compaction can leave a control batch with no record, at which kafka-python 3.0.13 fails on every fetch.

    This is the one private part of the client that is used: no public call says where that batch is.
    """

    def _contains_abort_marker(self, batch: Any) -> bool:
        try:
            return super()._contains_abort_marker(batch)
        except StopIteration:
            return False


Fetcher.PartitionRecords = _PartitionRecords


def make_client(**settings: Any) -> KafkaNetClient:
    """kafka-python 3.0.13 ignores its `allow_auto_create_topics`, and so would create a misspelt or deleted topic."""
    client = KafkaNetClient(**settings)
    client.cluster.config["allow_auto_create_topics"] = False
    return client


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """`metadata` is the client's own view of the cluster, which it renews in the background."""

    def __init__(self, **settings: Any) -> None:
        def keep_metadata(**settings: Any) -> KafkaNetClient:
            client = make_client(**settings)
            self.metadata = client.cluster
            return client

        super().__init__(kafka_client=keep_metadata, **settings)

    def refresh(self) -> None:
        """Wait for new metadata, or raise a RetriableError."""
        is_done = threading.Event()
        self.metadata.request_update().add_both(lambda _: is_done.set())
        if not is_done.wait(PROBE_MS / 1000):
            raise KafkaTimeoutError("no metadata")

    def topic_id(self, topic: str) -> str | None:
        """It changes when the topic is recreated. None if the topic is gone, or its broker is older than Kafka 2.8."""
        found = self.metadata.topic_id(topic)
        return str(found) if found and found.int else None

    def has_leader(self, partition: TopicPartition) -> bool:
        return self.metadata.leader_for_partition(partition) not in (None, -1)

    def look_up(
        self, method: Callable[..., dict[TopicPartition, Any]], partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Any]:
        """Call one of the client's offset look-ups, or raise a RetriableError if a partition has no leader.

        The client leaves such a partition out, and then raises a KeyError or says that it holds no such offset.
        """
        with suppress(KeyError):
            if all(map(self.has_leader, partitions)):
                found = method(partitions, PROBE_MS)
                if all(map(self.has_leader, partitions)):
                    return found
        self.metadata.request_update()
        raise LeaderNotAvailableError


class _LastCause(logging.Handler):
    """The client raises a bare timeout for a wrong password or certificate. The cause is only in its log."""

    cause: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for each in record.args or ():
            # The last attempt is cut short by the deadline, and says nothing.
            if isinstance(each, Exception) and not isinstance(each, KafkaTimeoutError | RequestTimedOutError):
                self.cause = each


def connect(connection: KafkaConnection, **settings: Any) -> Consumer:
    client_log, last = logging.getLogger("kafka"), _LastCause()
    client_log.addHandler(last)
    try:
        return Consumer(**client_settings(connection), **SETTINGS | settings)
    except KafkaError as error:
        cause = str(last.cause or type(error).__name__)
        advice = "Check that the broker is running, and the address, `tls` and `sasl` in `source`."
        # The client drops a refusal that arrives together with the end of its connection.
        if connection.sasl and any(sign in cause for sign in ("disconnected", "Sasl", "no token")):
            login = "username, password and mechanism" if connection.sasl.username else "settings"
            advice = f"The login may have been refused: check the {login} in `sasl`, and `tls`."
        raise InputError(f"cannot reach {name_of(connection)} ({cause}). {advice}") from None
    finally:
        client_log.removeHandler(last)


def name_of(connection: KafkaConnection) -> str:
    return f"Kafka at {', '.join(connection.brokers)}"


def explain(error: KafkaError, connection: KafkaConnection) -> InputError:
    """For an error that trying again will not cure."""
    advice = ""
    if isinstance(error, AuthorizationError):
        advice = " Allow this user to describe and read the topics, and to read the group."
    elif isinstance(error, InconsistentGroupProtocolError):
        advice = " Another program reads in this consumer group. Give the monitor a `group` of its own."
    return InputError(f"cannot read from {name_of(connection)} ({error}).{advice}")
