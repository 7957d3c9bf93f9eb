from typing import Annotated, Literal

import msgspec
import pytest

from streamdetect import plugins
from streamdetect.config import Destination, Plugin, load_config
from streamdetect.errors import ConfigError

SECRET = "s3Cr3t\\"


class Queue:
    class Settings(msgspec.Struct):
        url: str = "localhost"
        topics: list[str] = []
        prefetch: Annotated[int, msgspec.Meta(ge=1)] = 10
        durable: bool = True
        timeout: float = 1.0
        mode: Literal["fast", "safe"] = "safe"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "names", lambda group: ["queue"])
    monkeypatch.setattr(plugins, "load", lambda group, name: Queue)

    def load(text, environment=None):
        path = tmp_path / "monitor.yaml"
        path.write_text(f"watches: {{w: {{fields: x}}}}\n{text}")
        return load_config(path, environment={"KEY": SECRET} if environment is None else environment)

    return load


def test_a_plugin_gets_its_own_settings_typed(load):
    config = load(
        "source: {queue: {url: 'h/${KEY}', topics: a, prefetch: 5}}\ndestinations: [{queue: , match: {watch: w}}]"
    )
    assert config.source == Plugin("queue", Queue.Settings(f"h/{SECRET}", ["a"], 5))
    assert config.destinations == [
        Destination("queue", match={"watch": ["w"]}, plugin=Plugin("queue", Queue.Settings()))
    ]
    assert "s3Cr3t" not in repr(config)


def test_only_a_live_monitor_needs_a_plugins_variables(load):
    config = load("source: {queue: {url: '${KEY}'}}\ndestinations: [queue: {url: '${KEY}'}]", environment={})
    assert (config.source, config.destinations) == (None, [Destination("queue")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: {queu: {}}", "source.queu: .* nearest is 'queue'"),
        ("destinations: [queu: {}]", "nearest is 'queue'"),
        ("source: {queue: {topic: a}}", "source.queue.topic: .* nearest is 'topics'"),
        ("source: {queue: {prefetch: 0}}", "source.queue.prefetch: .* >= 1"),
        ("source: {queue: {mode: fats}}", "nearest is 'fast'"),
        ("source: {queue: {timeout: '${KEY}'}}", "KEY.* is not a number"),
        ("source: {queue: {durable: '${KEY}'}}", "KEY.* is not a choice"),
        ("destinations: [{queue: {}, headers: {A: b}}]", "takes no headers"),
    ],
)
def test_a_mistake_in_a_plugins_settings_is_named_with_its_line(load, text, message):
    with pytest.raises(ConfigError, match=f"line 2, .*{message}") as raised:
        load(text)
    assert "s3cr3t" not in str(raised.value).lower()
