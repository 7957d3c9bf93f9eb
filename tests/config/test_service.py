import pytest

from streamdetect.config import Address, Storage, load_config
from streamdetect.config.sources import RedisServer, Tls
from streamdetect.errors import ConfigError


def storage(**settings):
    config = {"watches": {"n": {"fields": ["n"]}}, **settings}
    return load_config(config, environment={"PASSWORD": "hunter/2"}).storage


def test_defaults_and_words():
    assert storage() == storage(history="all") == Storage()
    assert storage(state="none", history="none") == Storage(state="none", history=0)
    assert storage(state="/var/x", history="2d", checkpoint_every="1m") == Storage(
        state="/var/x", history=172_800, checkpoint_every=60
    )
    places = [storage(), storage(state="none"), storage(state="/var/x"), storage(state="redis://cache")]
    assert [each.keep for each in places] == [True, False, True, True]
    assert [each.directory for each in places] == [None, None, "/var/x", None]


def test_a_redis_address_never_shows_its_password():
    assert storage(state="redis://cache").redis == RedisServer(Address("cache", 6379))
    found = storage(state={"redis": "rediss://[::1]:7000/3", "username": "me", "password": "${PASSWORD}"})
    assert found.redis == RedisServer(Address("::1", 7000), 3, "me", "hunter/2", Tls())
    assert "hunter" not in repr(found)


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("state", "redis://:hunter2@cache/stream", "redis://"),
        ("state", "redis:/:hunter2@cache", "redis://"),
        ("state", "s3://hunter2/x", "a directory"),
        ("state", "redis://cache?password=hunter2", "redis://"),
        ("history", "everything", "all, or none"),
        ("checkpoint_every", "0", "above zero"),
        ("checkpoint_every", "30", "a number and a unit"),
    ],
)
def test_mistakes_say_what_to_write(key, value, advice):
    with pytest.raises(ConfigError, match=f"{key}: .*{advice}") as mistake:
        storage(**{key: value})
    assert "hunter2" not in str(mistake.value)
