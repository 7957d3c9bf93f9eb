"""Where incidents go. A value may be a secret: no error or repr repeats one."""

import re
from typing import Annotated, Literal, get_args

from msgspec.structs import replace

from streamdetect import plugins
from streamdetect.config.reading import (
    INLINE,
    Node,
    Plugin,
    Settings,
    UnsetVariableError,
    read,
    read_plugin,
    unless_unset,
)
from streamdetect.config.sources import (
    KafkaConnection,
    Tls,
    parse_kafka_url,
    parse_topics,
    read_header,
    read_headers,
    read_tls,
    read_url,
)

Severity = Literal["critical", "error", "warning", "info"]

OWN_WATCH = "streamdetect"  # the `watch` of the alerts that the monitor raises about itself
PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"

_KINDS = ("stdout", "webhook", "alertmanager", "pagerduty", "slack", "grafana", "kafka")
_COMMON_KEYS = ("headers", "tls", "match")


class Destination(Settings, frozen=True):
    secrets = ("urls", "headers", "key", "topic")

    kind: str
    urls: list[str] = []
    headers: dict[str, str] = {}
    tls: Tls | None = None
    match: dict[str, list[str]] = {}
    key: str = ""  # PagerDuty's
    dashboard: str | None = None  # Grafana's
    connection: KafkaConnection | None = None
    topic: str = ""
    plugin: Plugin | None = None

    def matches(self, watch: str, severity: str) -> bool:
        return watch in self.match.get("watch", [watch]) and severity in self.match.get("severity", [severity])


def _read_match(node: Node) -> dict[str, list[str]]:
    choices = {"severity": get_args(Severity), "watch": [*node.scope.watches, OWN_WATCH]}
    node.check_keys(choices, "{severity: critical}")
    match = {key: [item.choice(choices[key]) for item in node[key].items()] for key in node.value if key in node}
    for key, values in match.items():
        if not values:
            raise node[key].error("an empty list matches no incident. Name at least one, or remove it.")
    return match


def _read_pagerduty_key(node: Node) -> str:
    key = unless_unset(Node.expanded)(node)
    if key is not None and not re.fullmatch("[A-Za-z0-9]{32}", key):
        raise node.error(
            "a PagerDuty key has 32 letters and digits. Use the integration key of a service's Events API v2 "
            "integration, not a REST API key."
        )
    return key or ""


def _read_grafana_url(node: Node) -> str:
    if re.search("[?#]", url := read_url(node)):
        raise node.error("give Grafana's own address, such as http://HOST:3000, not that of a page in it.")
    return url


def _read_dashboard(node: Node) -> str:
    if not re.fullmatch("[A-Za-z0-9_-]{1,40}", node.text()):
        raise node.error("give the dashboard's UID, which follows /d/ in its address.")
    return node.text()


class _PagerDutyKeys(Settings, frozen=True):
    example = 'pagerduty: {key: "${KEY}", url: "https://events.eu.pagerduty.com/v2/enqueue"}'
    has_short_form = True

    key: Annotated[str, _read_pagerduty_key]
    url: Annotated[str, read_url] = PAGERDUTY_URL


class _GrafanaKeys(Settings, frozen=True):
    example = 'grafana: {url: "http://HOST:3000", token: "${TOKEN}"}'
    has_short_form = True

    url: Annotated[str, _read_grafana_url]
    token: Annotated[str, read_header] | None = None
    dashboard: Annotated[str, _read_dashboard] | None = None


class _KafkaKeys(Settings, frozen=True):
    example = "kafka://localhost:9092/incidents or {brokers: [localhost:9092], topic: incidents}"

    connection: Annotated[KafkaConnection, INLINE]
    topic: Annotated[list[str], lambda node: parse_topics(node.expanded(), node)]


def read_topic(node: Node) -> tuple[KafkaConnection, str]:
    if node.is_mapping:
        keys = read(node, _KafkaKeys)
    elif (url := node.expanded()).startswith("kafka://"):
        keys = _KafkaKeys(*parse_kafka_url(url, node))
    else:
        raise node.error(f"write {_KafkaKeys.example}.")
    if len(keys.topic) > 1:
        raise node.error("name one topic. For incidents, add another destination for each further one.")
    return keys.connection, keys.topic[0]


def read_destination(node: Node) -> Destination:
    if node.value == "stdout":
        return Destination("stdout")
    kind = _read_kind(node)
    destination = Destination(kind, match=_read_match(node["match"]) if "match" in node else {})
    try:
        destination = _with_settings(destination, node)
    except UnsetVariableError:
        return destination
    if destination.tls and any(url.lower().startswith("http://") for url in destination.urls):
        raise node["tls"].error("an http:// URL is not encrypted. Write https://, or remove `tls`.")
    return destination


def _read_kind(node: Node) -> str:
    example = "`webhook: URL`, `pagerduty: KEY` or plain `stdout`"
    written = node.mapping(example).keys()
    if {"pagerduty", "url"} <= written:
        raise node.error(f"`url` goes inside `pagerduty`, as in {_PagerDutyKeys.example}.")
    kinds = _KINDS if written <= {*_KINDS, *_COMMON_KEYS} else (*_KINDS, *plugins.names("destinations"))
    node.check_keys((*kinds, *_COMMON_KEYS), example)
    if len(chosen := written - set(_COMMON_KEYS)) != 1:
        raise node.error(f"each destination is exactly one of {', '.join(kinds)}. Start each with its own '- '.")
    return chosen.pop()


def _with_settings(destination: Destination, node: Node) -> Destination:
    kind = destination.kind
    settings = node[kind]
    if "tls" in node and (kind in ("stdout", "kafka") or kind not in _KINDS):
        raise node["tls"].error(f"`tls` here is for HTTP destinations. Any settings of {kind} go inside `{kind}`.")
    if kind == "stdout":
        if "headers" in node or settings.value not in (None, True, "true", {}):
            raise node.error("stdout takes no value and no headers, only `match`.")
        return destination
    if kind not in _KINDS:
        if "headers" in node:
            raise node["headers"].error(f"{kind} takes no headers. Its settings go inside `{kind}`.")
        return replace(destination, plugin=read_plugin(node, "destinations", kind))
    if kind not in node or not settings.items():
        raise node.error(f"{kind} needs {'an integration key' if kind == 'pagerduty' else 'a URL'}.")
    if kind == "kafka":
        if "headers" in node:
            raise node["headers"].error("a Kafka topic takes no headers. To log in, use `sasl` inside `kafka`.")
        connection, topic = read_topic(settings)
        return replace(destination, connection=connection, topic=topic)
    headers = read_headers(node["headers"]) if "headers" in node else {}
    destination = replace(destination, tls=read_tls(node["tls"]) if "tls" in node else None)
    if kind == "pagerduty":
        keys = read(settings, _PagerDutyKeys)
        return replace(destination, urls=[keys.url], headers=headers, key=keys.key)
    if kind == "grafana":
        grafana = read(settings, _GrafanaKeys)
        headers |= {"Authorization": f"Bearer {grafana.token}"} if grafana.token else {}
        return replace(destination, urls=[grafana.url], headers=headers, dashboard=grafana.dashboard)
    return replace(destination, urls=[read_url(item) for item in settings.items()], headers=headers)
