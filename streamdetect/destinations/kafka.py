"""A Kafka message for each change of an incident, keyed by its id so that its changes stay in order."""

from collections.abc import Iterable, Sequence

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError

from streamdetect.config.sources import KafkaConnection
from streamdetect.destinations.sender import Notice, RefusedError, Sender, SendError
from streamdetect.sources.kafka_client import make_client
from streamdetect.sources.kafka_login import client_settings

TIMEOUT_MS = 10_000

SETTINGS = {
    "client_id": "streamdetect",
    "acks": "all",
    # The outbox retries, in order. A client that did so too could deliver a change after its successor.
    "retries": 0,
    "max_in_flight_requests_per_connection": 1,  # keeps the order when the client splits a batch that is too large
    "enable_idempotence": False,
    "kafka_client": make_client,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 2_000,
}


class KafkaTopic(Sender):
    batch_size = 500
    is_pager = False

    def __init__(self, connection: KafkaConnection, topic: str, **settings: int) -> None:
        timeouts = dict.fromkeys(("bootstrap_timeout_ms", "max_block_ms", "request_timeout_ms"), TIMEOUT_MS)
        timeouts["delivery_timeout_ms"] = TIMEOUT_MS + 1
        self._settings = client_settings(connection) | SETTINGS | timeouts | settings
        self._topic = topic
        self._producer: KafkaProducer | None = None  # made when first needed: a dead broker must not stop the start

    def send(self, notices: Sequence[Notice]) -> None:
        self.produce((incident.id.encode(), msgspec.json.encode(incident)) for incident, _ in notices)

    def produce(self, messages: Iterable[tuple[bytes | None, bytes]]) -> None:
        """Each is a key and a value. Returns once the brokers have them all."""
        try:
            producer = self._producer = self._producer or KafkaProducer(**self._settings)
            sent = [producer.send(self._topic, key=key, value=value) for key, value in messages]
            for message in sent:
                message.get()
        except KafkaError as error:
            self.close()
            if isinstance(error, MessageSizeTooLargeError):
                raise RefusedError("the message is too large for the topic") from None
            raise SendError(
                f"{type(error).__name__} (check its brokers, `tls`, `sasl`, and that the topic exists)"
            ) from None

    def close(self) -> None:
        """Waits until the client's messages are sent or have expired: with a timeout it would live on and send them."""
        producer, self._producer = self._producer, None
        if producer:
            producer.close()
