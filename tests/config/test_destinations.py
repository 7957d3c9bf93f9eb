import pytest
from rich.pretty import pretty_repr

from streamdetect.config import load_config
from streamdetect.errors import ConfigError
from streamdetect.sources.kafka_login import client_settings

KEY = "hunter2" + "0" * 25
ENVIRONMENT = {"KEY": KEY, "URL": "https://host/hunter2", "SECRET": "hunter2"}
FORMS = [
    "pagerduty: ${KEY}",
    "pagerduty: {key: '${KEY}', url: '${URL}'}",
    "slack: ${URL}",
    "grafana: ${URL}",
    "grafana: {url: '${URL}', token: '${SECRET}', dashboard: pay-1}",
    "kafka: kafka://a:1,b/incidents",
    "kafka: {brokers: a, topic: t, tls: true, sasl: {mechanism: PLAIN, username: me, password: '${SECRET}'}}",
]


@pytest.fixture
def read(tmp_path):
    def load(*destinations, **options):
        path = tmp_path / "monitor.yaml"
        listed = "".join(f"- {each}\n" for each in destinations)
        path.write_text(f"name: n\nsource: '-'\nwatches: {{w: {{fields: [x]}}}}\ndestinations:\n{listed}")
        return load_config(path, **{"live": True, "environment": ENVIRONMENT} | options).destinations

    return load


def test_short_and_long_forms(read):
    pagerduty, moved, slack, grafana, dashboard, kafka, secured = everything = read(*FORMS)
    assert (pagerduty.key, pagerduty.urls) == (KEY, ["https://events.pagerduty.com/v2/enqueue"])
    assert moved.urls == slack.urls == grafana.urls == [ENVIRONMENT["URL"]]
    assert (dashboard.headers, dashboard.dashboard) == ({"Authorization": "Bearer hunter2"}, "pay-1")
    assert (kafka.connection.brokers, kafka.topic) == (["a:1", "b:9092"], "incidents")
    assert client_settings(secured.connection)["security_protocol"] == "SASL_SSL"
    assert "hunter2" not in repr(everything) + pretty_repr(everything)


def test_only_a_live_monitor_needs_the_variables(read):
    assert len(read(*FORMS, "kafka: ${URL}", live=False, environment={})) == len(FORMS) + 1
    with pytest.raises(ConfigError, match="variable KEY is not set"):
        read(*FORMS, environment={})


def test_a_key_of_digits_stays_text(read):
    assert read("pagerduty: " + "0" * 32)[0].key == "0" * 32


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("pagerduty:", "needs an integration key"),
        ("pagerduty: u+hunter2", "not a REST API key"),
        ("pagerduty: {url: '${URL}'}", "`key` is required"),
        ("{pagerduty: '${KEY}', url: '${URL}'}", "`url` goes inside `pagerduty`"),
        ("pagerduty: {kye: hunter2}", "nearest is 'key'"),
        ("slack: T0/B0/hunter2", "not a URL"),
        ("slack: []", "needs a URL"),
        ("grafana: http://host/d/pay?auth=hunter2", "Grafana's own address"),
        ("grafana: {url: 'http://host', dashboard: My board}", "UID"),
        ('grafana: {url: "http://host", token: "hunter2\\nX: y"}', "one line of ASCII"),
        ("kafka: incidents", "write kafka://"),
        ("kafka: kafka://me:hunter2@host/t", "no user or password"),
        ("kafka: kafka://host/a,b", "one topic"),
        ("kafka: {brokers: a}", "`topic` is required"),
        ("{kafka: 'kafka://host/t', headers: {A: hunter2}}", "takes no headers"),
    ],
)
def test_a_mistake_is_named_without_repeating_a_secret(read, text, advice):
    with pytest.raises(ConfigError, match=rf"line 5.*{advice}") as raised:
        read(text)
    assert "hunter2" not in str(raised.value)
