import os
import sys

import pytest
from kafka.errors import RetriableError

from streamdetect.config.sources import Sasl
from streamdetect.errors import ConfigError, InputError
from streamdetect.sources import kafka_client, kafka_login
from tests.servers import Broker, Topic
from tests.sources.certificates import certificates
from tests.sources.logins import AWS, CLIENT, MskFront, TokenServer
from tests.sources.reading import Reading, event


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka") / "broker") as broker:
        Topic(broker.address, "events", 1).produce([(0, event(1))])
        yield broker


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setitem(kafka_client.SETTINGS, "bootstrap_timeout_ms", 1000)


@pytest.fixture
def through_msk(server, tmp_path, monkeypatch):
    """AWS's library sees only the test's own settings, and may ask no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(tmp_path / "none"))
    for name, value in (AWS | files | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    tls = certificates(tmp_path)
    with MskFront(server, tls) as front:
        source = {"brokers": front.address, "topics": "events", "group": front.address, "tls": {"ca": tls["ca"]}}
        yield lambda: Reading(source | {"sasl": {"mechanism": "AWS_MSK_IAM"}})


def test_events_come_through_msk_with_the_right_key_only(through_msk, monkeypatch):
    with through_msk() as reading:
        assert reading.until() == [1]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wr0ng")
    monkeypatch.setitem(kafka_client.SETTINGS, "bootstrap_timeout_ms", 2000)
    with pytest.raises(InputError, match="login may have been refused"):
        through_msk()


def test_what_msk_lacks_is_named(through_msk, monkeypatch):
    for name, message in [("AWS_ACCESS_KEY_ID", "no credentials"), ("AWS_DEFAULT_REGION", "Set AWS_DEFAULT_REGION")]:
        monkeypatch.delenv(name)
        with pytest.raises(ConfigError, match=message):
            through_msk()
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(ConfigError, match=r"pip install 'streamdetect\[aws\]'"):
        through_msk()


@pytest.mark.parametrize(("lifetime", "requests"), [(3600, 1), (0, 2)])
def test_a_token_is_used_again_while_it_is_fresh(lifetime, requests):
    with TokenServer("monitor", lifetime) as server:
        provider = kafka_login.TokenProvider(Sasl("OAUTHBEARER", token_url=server.url, scope="a b", **CLIENT), None)
        assert len({provider.token(), provider.token()}) == requests
    assert server.forms == [{"grant_type": "client_credentials", "scope": "a b"}] * requests


def test_a_token_that_cannot_be_had_is_named_without_the_secret(tmp_path):
    with TokenServer("monitor", 60) as tokens:
        refused = Sasl("OAUTHBEARER", token_url=tokens.url, client_id="monitor", client_secret="wr0ng")
        missing = Sasl("OAUTHBEARER", token_file=str(tmp_path / "gone"))
        for sasl, message in [(refused, "`token_url`: HTTP Error 401"), (missing, "`token_file`.*No such file")]:
            with pytest.raises(RetriableError, match=message) as raised:
                kafka_login.TokenProvider(sasl, None).token()
            assert "wr0ng" not in str(raised.value)


def test_a_missing_pem_file_is_named(server, tmp_path):
    with pytest.raises(ConfigError, match=r"No such file.*Check its ca"):
        Reading({"brokers": server.address, "topics": "events", "tls": {"ca": tmp_path / "gone.pem"}})


def test_one_broker_of_several_is_enough(server, dead_address):
    with Reading({"brokers": [dead_address, server.address], "topics": "events"}) as reading:
        assert reading.until() == [1]


def test_a_missing_topic_is_named(server):
    with pytest.raises(InputError, match="has no topic 'paymnets'"):
        Reading(f"kafka://{server.address}/events,paymnets")


def test_a_wrong_address_is_named(dead_address, impatient):
    with pytest.raises(InputError, match=f"cannot reach Kafka at {dead_address}"):
        Reading(f"kafka://{dead_address}/payments")
