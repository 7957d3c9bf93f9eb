"""The settings that only a live monitor uses: its state, web server and scores. No error repeats a secret."""

import dataclasses
import re
from typing import Annotated, Literal

from msgspec.structs import replace

from streamdetect.config.destinations import read_topic
from streamdetect.config.quantities import parse_duration
from streamdetect.config.reading import Node, Settings, read, unless_unset
from streamdetect.config.sources import (
    Address,
    KafkaConnection,
    RedisServer,
    RedisSource,
    parse_address,
    read_redis_server,
    read_redis_stream,
)
from streamdetect.errors import ConfigError

_TOKEN = re.compile(r"[!-~]{16,512}")
_URL = re.compile(r"https?://(?P<address>[^/]+)(/[\w.~%-]+)*", re.ASCII)
_LONGEST_URL = 300


@unless_unset
def _read_state(node: Node) -> RedisServer | str:
    if node.is_mapping or re.match("rediss?:", text := node.expanded(), re.IGNORECASE):
        return read_redis_server(node)
    if "://" in text or "\0" in text:
        raise node.error("write a directory, redis://HOST:6379/0, or none.")
    return text


def _parse_history(text: str) -> float | None:
    try:
        return None if text == "all" else 0.0 if text == "none" else parse_duration(text, has_time=True)
    except ConfigError as error:
        raise ConfigError(f"{error} It may also be all, or none.") from None


def _parse_interval(text: str) -> float:
    if not (seconds := parse_duration(text, has_time=True)):
        raise ConfigError("this must be above zero, such as 30s. To save nothing, write `state: none`.")
    return seconds


class Storage(Settings, frozen=True, kw_only=True):
    """Durations are seconds on the wall clock, with or without event time."""

    state: Annotated[RedisServer | str | None, _read_state] = None  # None for the monitor's default directory
    history: Annotated[float | None, lambda node: node.parse(_parse_history)] = None  # None for all
    checkpoint_every: Annotated[float, lambda node: node.parse(_parse_interval)] | None = None  # None for automatic

    @property
    def keep(self) -> bool:
        return self.state != "none"

    @property
    def directory(self) -> str | None:
        return self.state if self.keep and isinstance(self.state, str) else None

    @property
    def redis(self) -> RedisServer | None:
        return self.state if isinstance(self.state, RedisServer) else None


def parse_listen(text: str) -> Address:
    address = parse_address(f"127.0.0.1:{text}" if text.isdigit() else text, None)
    if address is None:
        raise ConfigError("write HOST:PORT, such as 127.0.0.1:9464 for this machine alone or 0.0.0.0:9464 for any.")
    return address


@unless_unset
def read_secret(node: Node) -> str:
    if not _TOKEN.fullmatch(token := node.expanded()):
        raise node.error("this needs 16 to 512 ASCII characters and no spaces. Make one with `openssl rand -hex 16`.")
    return token


@unless_unset
def _read_public_url(node: Node) -> str:
    match = _URL.fullmatch(url := node.expanded().rstrip("/"))
    if not (match and parse_address(match["address"], 80) and len(url) <= _LONGEST_URL):
        raise node.error(
            "write the address at which people reach `listen`, such as https://monitor.example.com/payments, "
            "with no login and no query."
        )
    return url


class Web(Settings, frozen=True):
    """Who may use the incident page and its API, and the address that alerts link to."""

    secrets = ("token",)

    token: Annotated[str | None, read_secret] = None
    public_url: Annotated[str | None, _read_public_url] = None  # without a slash at its end


class ScoresOutput(Settings, frozen=True, kw_only=True):
    """Where each event's scores go: `topic` is a Kafka connection and a topic's name."""

    example = "kafka://localhost:9092/payment-scores or redis://localhost:6379/0/payment-scores"

    topic: tuple[KafkaConnection, str] | None = None
    stream: RedisSource | None = None
    when_full: Literal["wait", "drop"] = "wait"
    max_length: Annotated[int, lambda node: node.count(10**10)] = 1_000_000  # of a Redis stream


@unless_unset
def read_scores(node: Node) -> ScoresOutput:
    own = {key: node.value[key] for key in ("when_full", "max_length") if node.is_mapping and key in node.value}
    output: ScoresOutput = read(dataclasses.replace(node, value=own), ScoresOutput) if own else ScoresOutput()
    if node.is_mapping:
        node = dataclasses.replace(node, value={key: each for key, each in node.value.items() if key not in own})
    if "redis" in node.value if node.is_mapping else node.expanded().startswith("redis"):
        return replace(output, stream=read_redis_stream(node))
    if not (node.is_mapping or node.expanded().startswith("kafka://")):
        raise node.error(f"write {ScoresOutput.example}.")
    if "max_length" in own:
        raise node.error("`max_length` is for a Redis stream. A topic has its own retention.")
    return replace(output, topic=read_topic(node))
