"""Where events come from, and how to connect to it. A value may be a secret: no error or repr repeats one."""

import glob
import re
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from streamdetect import plugins
from streamdetect.config.quantities import parse_duration
from streamdetect.config.reading import (
    INLINE,
    Expanded,
    Node,
    Plugin,
    Settings,
    keys_of,
    read,
    read_plugin,
    unless_unset,
)
from streamdetect.errors import ConfigError

_KAFKA_PORT, _REDIS_PORT, _SENTINEL_PORT = 9092, 6379, 26379
_KAFKA_EXAMPLE = "kafka://localhost:9092/payments"
_REDIS_EXAMPLE = "redis://localhost:6379/0/payments"
_MAPPING_EXAMPLE = "{brokers: [localhost:9092], topics: [payments]} or {redis: redis://localhost/0, stream: payments}"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<bracketed>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_REDIS_URL = re.compile(
    r"redis(?P<tls>s?)://(?:(?P<username>[^:@/]*):(?P<password>[^/]*)@)?(?P<address>[^@/]+)"
    r"(?:/(?P<database>[0-9]{1,5})?|/(?P<numbered>[0-9]{1,5})/(?P<stream>[^?]*))?"
)


class Address(Struct, frozen=True):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, default_port: int | None) -> Address | None:
    match = _HOST_AND_PORT.fullmatch(text)
    port = int(match["port"]) if match and match["port"] else default_port
    return Address(match["bracketed"] or match["host"], port) if match and port is not None and port < 65536 else None


class Tls(Settings, frozen=True):
    """Paths of PEM files. With no `ca`, the system's authorities are trusted."""

    example = "{ca: ca.pem}"
    secrets = ("key_password",)

    ca: Expanded | None = None
    certificate: Expanded | None = None
    key: Expanded | None = None
    key_password: Expanded | None = None

    def completed(self, node: Node) -> Self:
        if not self.certificate and (self.key or self.key_password):
            raise node.error("a key needs its `certificate`.")
        return self

    def context(self) -> ssl.SSLContext:
        """A context that checks the server's certificate and name, or a ConfigError."""
        setting = "ca"
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.certificate:
                setting = "certificate, key and key_password"
                # With no password at all, OpenSSL would ask for one on the terminal and wait.
                context.load_cert_chain(self.certificate, self.key, self.key_password or "")
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot load a PEM file for `tls` ({error}). Check its {setting}.") from None
        return context


def read_tls(node: Node) -> Tls | None:
    if node.is_mapping:
        return read(node, Tls)
    if node.text().lower() not in ("true", "false"):
        raise node.error("write `tls: true`, or name its files, as in `tls: {ca: ca.pem}`.")
    return Tls() if node.flag() else None


def read_url(node: Node) -> str:
    url = unless_unset(Node.expanded)(node)
    if url is None:
        return node.text()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise node.error("this is not a URL. It must start with http:// or https://, name a host and have no spaces.")
    return url


def read_headers(node: Node) -> dict[str, str]:
    headers = {}
    for name, header in node.mapping('{Authorization: "Bearer ${TOKEN}"}').items():
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name) or header.value is None:
            raise node.error("write each header as `Name: value`, with a space after the colon and none in the name.")
        headers[name] = read_header(header)
    return headers


def read_header(node: Node) -> str:
    value = unless_unset(Node.expanded)(node) or node.text()
    if not (value.isascii() and value.isprintable()):
        raise node.error("this is sent as a header, so it must be one line of ASCII.")
    return value


def _read_base_url(node: Node) -> str:
    node.expanded()  # with an unset variable there is no source
    if re.search("[?#]", url := read_url(node)):
        raise node.error("give the server's own address, such as http://HOST:PORT, with no ?query.")
    return url.rstrip("/")


class SignIn(Settings, frozen=True):
    """How to connect to a server's HTTP API."""

    secrets = ("username", "password", "headers")

    username: Expanded | None = None
    password: Expanded | None = None
    headers: Annotated[dict[str, str], read_headers] = {}
    tls: Annotated[Tls | None, read_tls] = None

    def completed(self, node: Node) -> Self:
        if bool(self.username) != bool(self.password):
            raise node.error("`username` and `password` go together.")
        if self.tls and not node["url" if "url" in node else "prometheus"].expanded().lower().startswith("https:"):
            raise node["tls"].error("`tls` needs a URL that starts with https://.")
        return self


class RegistryServer(Settings, frozen=True):
    example = '{url: https://registry:8081, username: monitor, password: "${REGISTRY_PASSWORD}"}'
    secrets = ("url",)
    has_short_form = True

    url: Annotated[str, _read_base_url]
    sign_in: Annotated[SignIn, INLINE] = SignIn()


_WallDuration = Annotated[float, lambda node: node.parse(parse_duration, True)]


class PrometheusSource(Settings, frozen=True, kw_only=True):
    example = "{prometheus: http://localhost:9090, queries: {rps: sum(rate(http_requests_total[5m]))}, step: 1m}"
    secrets = ("prometheus",)

    prometheus: Annotated[str, _read_base_url]
    queries: dict[str, str]
    step: _WallDuration = 60.0
    delay: _WallDuration | None = None
    sign_in: Annotated[SignIn, INLINE] = SignIn()

    def completed(self, node: Node) -> Self:
        if not self.queries:
            raise node["queries"].error("name at least one, as in {rps: sum(rate(http_requests_total[5m]))}.")
        if self.step < 1 or self.step % 1:
            raise node["step"].error("a step is a whole number of seconds, such as 15s or 1m.")
        return self


# For each mechanism, the ways to log in: the keys that a way needs, and those that it may have.
_PASSWORD_LOGIN = [(("username", "password"), ())]
_LOGINS: dict[str, Sequence[tuple[tuple[str, ...], tuple[str, ...]]]] = {
    "PLAIN": _PASSWORD_LOGIN,
    "SCRAM-SHA-256": _PASSWORD_LOGIN,
    "SCRAM-SHA-512": _PASSWORD_LOGIN,
    "OAUTHBEARER": [
        (("token_url", "client_id", "client_secret"), ("scope", "extensions")),
        (("token_file",), ("extensions",)),
    ],
    "AWS_MSK_IAM": [((), ())],
}


def _read_mechanism(node: Node) -> str:
    if (mechanism := node.text().upper()) not in _LOGINS:
        raise node.error(f"the choices are {', '.join(_LOGINS)}.")
    return mechanism


def _read_token_url(node: Node) -> str:
    url = node.expanded()
    if not re.fullmatch(r"(https://[^\s/@]+|http://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?)(/[!-~]*)?", url):
        raise node.error("write an https:// URL with no user or password. Plain http:// is for localhost only.")
    return url


class Sasl(Settings, frozen=True):
    example = '{mechanism: SCRAM-SHA-512, username: monitor, password: "${KAFKA_PASSWORD}"}'
    secrets = ("username", "password", "token_url", "client_id", "client_secret")

    mechanism: Annotated[str, _read_mechanism]
    username: Expanded | None = None
    password: Expanded | None = None
    token_url: Annotated[str | None, _read_token_url] = None
    client_id: Expanded | None = None
    client_secret: Expanded | None = None
    scope: Expanded | None = None
    token_file: Expanded | None = None
    extensions: dict[str, Expanded] = {}

    def completed(self, node: Node) -> Self:
        given, ways = {key for key in self.__struct_fields__[1:] if getattr(self, key)}, _LOGINS[self.mechanism]
        if not any({*needed} <= given <= {*needed, *optional} for needed, optional in ways):
            choices = ", or else ".join(" and ".join(f"`{key}`" for key in needed) for needed, _ in ways)
            wanted = choices or "its identity from the environment"
            raise node.error(f"{self.mechanism} takes {wanted}, and no other login.")
        return self


def _parse_brokers(text: str, node: Node) -> list[str]:
    addresses = [parse_address(broker.strip(), _KAFKA_PORT) for broker in text.split(",")]
    if not all(address and address.port for address in addresses):
        raise node.error(f"each broker must be HOST:PORT, with no user or password, as in {_KAFKA_EXAMPLE}.")
    return [str(address) for address in addresses]


def parse_topics(text: str, node: Node) -> list[str]:
    topics = list(dict.fromkeys(topic.strip() for topic in text.split(",")))
    if not all(re.fullmatch("[A-Za-z0-9._-]{1,249}", topic) for topic in topics):
        raise node.error(f"name a topic, of letters, digits, '.', '_' and '-', as in {_KAFKA_EXAMPLE}.")
    return topics


def _joined(node: Node) -> str:
    """A list may also be written with commas, so that one variable can hold it."""
    return ",".join(item.expanded() for item in node.items())


class KafkaConnection(Settings, frozen=True):
    brokers: Annotated[list[str], lambda node: _parse_brokers(_joined(node), node)]
    tls: Annotated[Tls | None, read_tls] = None
    sasl: Sasl | None = None

    def completed(self, node: Node) -> Self:
        mechanism = self.sasl.mechanism if self.sasl else None
        if mechanism in ("PLAIN", "OAUTHBEARER") and "tls" not in node:
            secret = "password" if mechanism == "PLAIN" else "token"
            raise node["sasl"].error(
                f"{mechanism} sends the {secret} as it is. Add `tls: true`, or `tls: false` to allow it."
            )
        if mechanism == "AWS_MSK_IAM" and not self.tls:
            raise node["sasl"].error("AWS_MSK_IAM works only over TLS. Add `tls: true`.")
        return self


class KafkaSource(Settings, frozen=True):
    example = _MAPPING_EXAMPLE

    connection: Annotated[KafkaConnection, INLINE]
    topics: Annotated[list[str], lambda node: parse_topics(_joined(node), node)]
    group: Expanded | None = None
    schema_registry: RegistryServer | None = None


def parse_kafka_url(url: str, node: Node) -> tuple[KafkaConnection, list[str]]:
    """The connection and the topics of kafka://BROKERS/TOPICS."""
    brokers, _, topics = url.removeprefix("kafka://").partition("/")
    return KafkaConnection(_parse_brokers(brokers, node)), parse_topics(topics.removesuffix("/"), node)


class RedisServer(Settings, frozen=True):
    secrets = ("username", "password", "sentinel_password")

    address: Address  # with `sentinels`, its host is the name by which they know the primary
    database: int = 0
    username: str | None = None
    password: str | None = None
    tls: Tls | None = None
    sentinels: tuple[Address, ...] = ()
    sentinel_password: str | None = None

    def __str__(self) -> str:
        if self.sentinels:
            return f"Redis {self.address.host}/{self.database} of the Sentinel at {self.sentinels[0]}"
        return f"Redis at {self.address}/{self.database}"


class RedisSource(Struct, frozen=True):
    server: RedisServer
    stream: str
    json_field: str | None = None


def _read_sentinels(node: Node) -> tuple[Address, ...]:
    addresses = [parse_address(each.strip(), _SENTINEL_PORT) for each in _joined(node).split(",")]
    if not all(address and address.port for address in addresses):
        raise node.error("each Sentinel must be HOST:PORT, as in [sentinel-1:26379, sentinel-2:26379].")
    return tuple(filter(None, addresses))


class _RedisKeys(Settings, frozen=True):
    """A Redis server as it is written. These keys override what the URL says."""

    example = "{redis: redis://localhost:6379/0}"
    secrets = ("redis", "username", "password", "sentinel_password")
    has_short_form = True

    redis: Expanded
    username: Expanded | None = None
    password: Expanded | None = None
    tls: Annotated[Tls | None, read_tls] = None
    sentinels: Annotated[tuple[Address, ...], _read_sentinels] = ()
    sentinel_password: Expanded | None = None


class _RedisStreamKeys(_RedisKeys, frozen=True):
    stream: Expanded | None = None
    field: Expanded | None = None


def _redis_server(node: Node, keys: _RedisKeys, path: str) -> tuple[RedisServer, str]:
    """The server, and the stream that its URL names, if any."""
    parts = _REDIS_URL.fullmatch(keys.redis)
    address = parse_address(parts["address"], _REDIS_PORT) if parts else None
    if not (parts and address and address.port):
        raise (node["redis"] if node.is_mapping else node).error(
            f"write redis://[[USER]:PASSWORD@]HOST[:PORT]/{path}, or rediss:// for TLS. "
            "It takes no ?options, and a / in the password is written %2F."
        )
    username = keys.username or unquote(parts["username"] or "") or None
    password = keys.password or unquote(parts["password"] or "") or None
    if username and not password:
        raise node.error("a username needs a `password`.")
    database = int(parts["database"] or parts["numbered"] or 0)
    tls = keys.tls or (Tls() if parts["tls"] else None)
    server = RedisServer(address, database, username, password, tls, keys.sentinels, keys.sentinel_password)
    return server, unquote(parts["stream"] or "")


def read_redis_server(node: Node) -> RedisServer:
    server, stream = _redis_server(node, read(node, _RedisKeys), "DATABASE")
    if stream:
        raise node.error("this URL must end with the database's number, as in redis://localhost:6379/0.")
    return server


def read_redis_stream(node: Node) -> RedisSource:
    keys = read(node, _RedisStreamKeys)
    server, stream = _redis_server(node, keys, "DATABASE/STREAM")
    if not (stream := keys.stream or stream):
        raise node.error(f"name a stream, after the database's number as in {_REDIS_EXAMPLE}.")
    return RedisSource(server, stream, keys.field)


class FileSource(Struct, frozen=True):
    path: str

    def files(self) -> list[Path]:
        """Those that match it now, or else the path itself."""
        matches = glob.glob(self.path, recursive=True) if "*" in self.path else []  # noqa: PTH207 - may be absolute
        return sorted(filter(Path.is_file, map(Path, matches))) or [Path(self.path)]


class StandardInput(Struct, frozen=True):
    pass


Source = KafkaSource | RedisSource | PrometheusSource | FileSource | StandardInput | Plugin


@unless_unset
def read_source(node: Node) -> Source:
    if node.is_mapping:
        if "redis" in node.value or "stream" in node.value:
            return read_redis_stream(node)
        if "prometheus" in node.value or "queries" in node.value:
            return read(node, PrometheusSource)
        kafka_keys = keys_of(KafkaSource)
        if len(node.value) == 1 and (kind := str(*node.value)) not in kafka_keys:
            node.check_keys([*kafka_keys, "redis", "prometheus", *plugins.names("sources")], _MAPPING_EXAMPLE)
            return read_plugin(node, "sources", kind)
        return read(node, KafkaSource)
    text = node.expanded()
    if text == "-":
        return StandardInput()
    if text.startswith("kafka://"):
        return KafkaSource(*parse_kafka_url(text, node))
    if text.startswith(("redis://", "rediss://")):
        return read_redis_stream(node)
    if "://" in text or text.startswith(("kafka:", "redis:", "rediss:")) or "\0" in text:
        raise node.error(f"a source is {_KAFKA_EXAMPLE}, {_REDIS_EXAMPLE}, a file's path, or - for standard input.")
    return FileSource(text)
