"""Writes JSON Lines to a Kafka topic or a Redis stream, a message for each line."""

from typing import Protocol

import msgspec

from streamdetect.config.service import ScoresOutput
from streamdetect.config.sources import KafkaConnection, RedisSource
from streamdetect.destinations.sender import SendError

REDIS_TIMEOUT_SECONDS = 5
# One call for many entries, since the client would take far longer over each than scoring its event did.
_ADD_LINES = """
for line in string.gmatch(ARGV[1], '[^\\n]+') do
    redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[2], '*', ARGV[3], line)
end
"""


class LineSender(Protocol):
    def send(self, lines: bytes) -> None:
        """Returns once the server has them all. Raises SendError otherwise, when it may have some."""

    def close(self) -> None: ...


def open_scores(output: ScoresOutput) -> LineSender:
    if output.stream:
        return RedisLines(output.stream, output.max_length)
    assert output.topic
    return KafkaLines(*output.topic)


class _Identified(msgspec.Struct):
    id: str | None = None


class KafkaLines:
    """Each message's key is its line's `id`."""

    def __init__(self, connection: KafkaConnection, topic: str) -> None:
        from streamdetect.destinations.kafka import KafkaTopic  # each client is slow to import

        self._topic = KafkaTopic(connection, topic, batch_size=256 << 10)
        self._decoder = msgspec.json.Decoder(_Identified)

    def send(self, lines: bytes) -> None:
        keys = [each.id.encode() if each.id else None for each in self._decoder.decode_lines(lines)]
        self._topic.produce(zip(keys, lines.splitlines(), strict=True))

    def close(self) -> None:
        self._topic.close()


class RedisLines:
    def __init__(self, stream: RedisSource, max_length: int) -> None:
        from streamdetect.state.redis import connect

        self._stream, self._max_length = stream, max_length
        self._client = connect(stream.server, REDIS_TIMEOUT_SECONDS)

    def send(self, lines: bytes) -> None:
        from redis import RedisError

        from streamdetect.state.redis import describe

        try:
            self._client.eval(
                _ADD_LINES, 1, self._stream.stream, lines, self._max_length, self._stream.json_field or "json"
            )
        except RedisError as error:
            self._client.connection_pool.disconnect()  # after a failover, the connection may be to a replica
            raise SendError(describe(error, self._stream.server)) from None

    def close(self) -> None:
        self._client.close()
