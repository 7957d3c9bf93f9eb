import pytest
from rich.pretty import pretty_repr

from streamdetect.config import Address, load_config
from streamdetect.config.sources import KafkaConnection, KafkaSource, RedisServer, RedisSource, Sasl, Tls
from streamdetect.errors import ConfigError

SECRET = "s3cr3t"
HOST = Address("h", 6379)
KAFKA = {"brokers": "a", "topics": "t"}
LOGIN = {"username": "u", "password": "${PASSWORD}"}
OAUTH = {"mechanism": "OAUTHBEARER", "token_url": "https://h/token", "client_id": "c", "client_secret": "${PASSWORD}"}


def load(source, live=True):
    settings = {"name": "n", "source": source, "watches": {"w": {"fields": "x"}}}
    return load_config(settings, live, {"PASSWORD": SECRET} if live else {}).source


@pytest.mark.parametrize(
    ("written", "source"),
    [
        ("kafka://a:1,[::1]/x,y", KafkaSource(KafkaConnection(["a:1", "[::1]:9092"]), ["x", "y"])),
        (
            KAFKA | {"group": "g", "tls": {"ca": "ca.pem"}, "sasl": {"mechanism": "plain", **LOGIN}},
            KafkaSource(KafkaConnection(["a:9092"], Tls("ca.pem"), Sasl("PLAIN", "u", SECRET)), ["t"], "g"),
        ),
        (
            KAFKA | {"tls": True, "sasl": OAUTH | {"extensions": {"logicalCluster": "c"}}},
            KafkaSource(
                KafkaConnection(
                    ["a:9092"], Tls(), Sasl(**OAUTH | {"client_secret": SECRET}, extensions={"logicalCluster": "c"})
                ),
                ["t"],
            ),
        ),
        ("redis://h/0/a:b/c", RedisSource(RedisServer(HOST), "a:b/c")),
        ("rediss://:${PASSWORD}%2F@h/2/s", RedisSource(RedisServer(HOST, 2, None, f"{SECRET}/", Tls()), "s")),
        (
            {"redis": "redis://h", "stream": "s", "field": "f", "tls": True, **LOGIN},
            RedisSource(RedisServer(HOST, 0, "u", SECRET, Tls()), "s", "f"),
        ),
    ],
)
def test_sources_are_read_and_keep_their_secrets(written, source):
    assert load(written) == source
    assert SECRET not in repr(source) + pretty_repr(source)
    assert load(written, live=False) == (None if "${" in str(written) else source)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (f"redis://:{SECRET}@h/0", "name a stream"),
        (f"redis://:{SECRET}@h/payments", "DATABASE/STREAM"),
        (f"redis://:{SECRET}/x@h/0/s", "%2F"),
        ("redis://h/0/s?protocol=3", "no .options"),
        ({"stream": "s"}, "`redis` is required"),
        ({"redis": "redis://h/0/s", "username": "u"}, "needs a `password`"),
        ({"brokers": "a"}, "`topics` is required"),
        (KAFKA | {"ssl": True}, "unknown key 'ssl'"),
        (KAFKA | {"tls": "ca.pem"}, "name its files"),
        (KAFKA | {"tls": {"key": "k.pem"}}, "needs its `certificate`"),
        (KAFKA | {"sasl": LOGIN}, "`mechanism` is required"),
        (KAFKA | {"sasl": {"mechanism": SECRET, **LOGIN}}, "SCRAM-SHA-256"),
        (KAFKA | {"sasl": {"mechanism": "PLAIN", **LOGIN}}, "Add `tls: true`"),
        (KAFKA | {"sasl": {"mechanism": "SCRAM-SHA-256", "username": "u"}}, "takes `username` and `password`"),
        (KAFKA | {"sasl": OAUTH}, "sends the token as it is"),
        (KAFKA | {"sasl": OAUTH | {"token_url": f"http://h/{SECRET}"}}, "https:// URL"),
        (KAFKA | {"sasl": OAUTH | {"token_file": "t"}}, "or else `token_file`"),
        (KAFKA | {"sasl": {"mechanism": "AWS_MSK_IAM"}, "tls": False}, "only over TLS"),
        (KAFKA | {"sasl": {"mechanism": "AWS_MSK_IAM", **LOGIN}}, "from the environment"),
    ],
)
def test_mistakes_are_explained_without_the_secret(written, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load(written)
    assert SECRET not in str(raised.value)
