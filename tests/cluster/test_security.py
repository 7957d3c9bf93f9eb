"""The brokers' own TLS, logins and ACLs."""

import time

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from streamdetect.errors import InputError
from streamdetect.sources import kafka_client
from tests.cluster.apache import PASSWORD, USERNAME
from tests.destinations.incidents import opened
from tests.destinations.sending import Process
from tests.destinations.test_kafka import statuses
from tests.servers import Topic
from tests.sources.logins import CLIENT, TokenServer, token
from tests.sources.reading import Reading, event


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setitem(kafka_client.SETTINGS, "bootstrap_timeout_ms", 3000)


@pytest.fixture
def topic(cluster):
    topic = Topic(cluster.address, None, 1)
    topic.produce([(0, event(1))])
    return topic


def allow(topic, operation, *kinds):
    """The group is named after the topic."""
    patterns = [ResourcePattern(ResourceType[kind], topic.name) for kind in kinds]
    acls = [ACL(f"User:{USERNAME}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, each) for each in patterns]
    with topic.admin() as admin:
        assert not admin.create_acls(acls)["failed"]
    Topic(topic.broker, None, 1)  # brokers apply changes in order, so once all have this topic, they have the ACLs


def password(mechanism="SCRAM-SHA-512", password=PASSWORD):
    return {"mechanism": mechanism, "username": USERNAME, "password": password}


def connection(cluster, protocol, sasl=None):
    tls = {"SSL": cluster.tls, "SASL_SSL": {"ca": cluster.tls["ca"]}}.get(protocol, False)
    return {"brokers": cluster.addresses[protocol], "tls": tls, "sasl": sasl}


def reading_of(topic, settings):
    return Reading({"topics": topic.name} | settings, name=topic.name)


@pytest.mark.parametrize(
    ("protocol", "sasl"),
    [
        ("SSL", None),
        ("SASL_SSL", password("PLAIN")),
        ("SASL_SSL", password("SCRAM-SHA-512")),
        ("SASL_PLAINTEXT", password("SCRAM-SHA-256")),
    ],
)
def test_events_come_in_and_incidents_go_out_with_the_documented_rights(cluster, topic, protocol, sasl):
    allow(topic, "READ", "TOPIC", "GROUP")
    with reading_of(topic, connection(cluster, protocol, sasl)) as reading:
        assert reading.until() == [1]
    incidents = Topic(cluster.address, None, 1)
    allow(incidents, "WRITE", "TOPIC")
    with Process({"kafka": connection(cluster, protocol, sasl) | {"topic": incidents.name}}) as process:
        process.deliver(opened("a"))
    assert statuses(incidents) == {("a", 0): ["firing"]}


def test_each_missing_right_is_explained(cluster, topic):
    def assert_refused(message):
        with pytest.raises(InputError, match=message), reading_of(topic, settings) as reading:
            reading.until()

    settings = connection(cluster, "SASL_PLAINTEXT", password())
    assert_refused("that this user may see")
    allow(topic, "DESCRIBE", "TOPIC")
    assert_refused("GroupAuthorizationFailed.*Allow this user")
    allow(topic, "READ", "GROUP")
    assert_refused("TopicAuthorizationFailed.*Allow this user")


def test_an_incident_waits_for_the_right_to_write(cluster):
    incidents = Topic(cluster.address, None, 1)
    allow(incidents, "DESCRIBE", "TOPIC")
    with Process({"kafka": connection(cluster, "SASL_PLAINTEXT", password()) | {"topic": incidents.name}}) as process:
        process.put(opened("a"))
        assert "TopicAuthorizationFailed" in process.wait_for(lambda: process.route.error)
        allow(incidents, "WRITE", "TOPIC")
        process.deliver()
    assert statuses(incidents) == {("a", 0): ["firing"]}


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_named_and_not_shown(cluster, topic, impatient, mechanism):
    with pytest.raises(InputError, match="username, password") as raised:
        reading_of(topic, connection(cluster, "SASL_PLAINTEXT", password(mechanism, "wr0ng")))
    assert "wr0ng" not in str(raised.value)


def test_a_broker_must_have_a_trusted_certificate_in_its_own_name(cluster, topic, impatient):
    settings = connection(cluster, "SSL")
    with pytest.raises(InputError, match="certificate verify failed"):
        reading_of(topic, settings | {"tls": True})
    with pytest.raises(InputError, match="mismatch"):
        reading_of(topic, settings | {"brokers": settings["brokers"].replace("127.0.0.1", "localhost")})


def test_oauth_tokens_are_renewed_before_the_broker_ends_their_sessions(cluster, topic):
    allow(topic, "READ", "TOPIC", "GROUP")
    with TokenServer(USERNAME, lifetime=8) as server:
        sasl = {"mechanism": "OAUTHBEARER", "token_url": server.url, **CLIENT}
        with reading_of(topic, connection(cluster, "SASL_SSL", sasl)) as reading:
            assert reading.until() == [1]
            expired = time.monotonic() + server.lifetime
            reading.until(lambda: time.monotonic() > expired)
            topic.produce([(0, event(2))])
            assert (reading.take(1), len(reading.moves)) == ([2], 1)


def test_a_token_in_a_file_is_used_or_refused(cluster, topic, tmp_path, monkeypatch):
    allow(topic, "READ", "TOPIC", "GROUP")
    path = tmp_path / "token"
    settings = connection(cluster, "SASL_PLAINTEXT", {"mechanism": "OAUTHBEARER", "token_file": str(path)})
    path.write_text(token(USERNAME, 600) + "\n")
    with reading_of(topic, settings) as reading:
        assert reading.until() == [1]
    path.write_text(token(USERNAME, -600))
    monkeypatch.setitem(kafka_client.SETTINGS, "bootstrap_timeout_ms", 3000)
    with pytest.raises(InputError, match="login may have been refused") as raised:
        reading_of(topic, settings)
    assert path.read_text() not in str(raised.value)
