"""Restarting with an edited config, on real sources."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pytest
from click.testing import CliRunner

from streamdetect.cli.commands import check
from streamdetect.config import load_config
from streamdetect.destinations import Dispatcher
from streamdetect.events import Decoder
from streamdetect.service.loop import LiveLoop
from streamdetect.service.preview import preview
from streamdetect.service.relearning import Relearner
from streamdetect.service.shard import MemberContext
from streamdetect.sources import open_source
from streamdetect.state import open_store
from tests.servers import wait_for
from tests.service.payments import START, append, latest


def events(start, stop, odd=()):
    """One a second, with a huge `x` at the `odd` seconds."""
    normal = random.Random(start).gauss
    return [
        {"ts": START + at, "host": f"h{at % 4}", "x": 9000 if at in odd else normal(100, 5), "y": normal(10, 1)}
        for at in range(start, stop)
    ]


@contextmanager
def running(settings):
    config = load_config(settings)
    with ExitStack() as stack:
        store = stack.enter_context(closing(open_store(config)))
        dispatcher = stack.enter_context(closing(Dispatcher(config.destinations)))
        member = MemberContext(
            config, dispatcher, stack.enter_context(ThreadPoolExecutor(1)), time.monotonic, time.time
        )
        loop = stack.enter_context(
            closing(LiveLoop(partial(open_source, config, Decoder(config.schema)), store, member))
        )
        yield loop
        loop.flush(lambda _: False)
        assert loop.save_last(loop.shards)


def read(loop, count):
    """Until the shards have taken in so many events, and no watch is relearning."""

    def is_done():
        monitors = [shard.monitor for shard in loop.shards.values()]
        is_paused = any(watch.is_paused for each in monitors for watch in each.watches.values())
        return sum(each.events for each in monitors) == count and not is_paused

    wait_for(lambda: loop.step() and is_done())


@pytest.fixture
def settings(tmp_path, receiver):
    watches = {"kept": {"fields": ["y"]}, "edited": {"fields": ["x"]}, "removed": {"fields": ["y"], "by": ["host"]}}
    return {
        "name": f"edits-{random.SystemRandom().getrandbits(48)}",
        "time": "ts",
        "source": tmp_path / "events.jsonl",
        "state": tmp_path / "state",
        "watches": watches,
        "destinations": [{"webhook": receiver.url}],
    }


@pytest.mark.parametrize("kind", ["file", "untimed", "kafka", "interrupted"])
def test_an_edited_watch_relearns_from_the_source_and_misses_nothing(settings, receiver, request, monkeypatch, kind):
    write = partial(append, settings["source"])
    if kind == "kafka":
        topic = request.getfixturevalue("new_topic")(1)
        settings["source"], write = topic.url, lambda some: topic.produce((0, each) for each in some)
    if kind == "untimed":
        del settings["time"]
    write(events(0, 3000, odd=[1500, 2999]))
    with running(settings) as loop:
        read(loop, 3000)
    [old] = latest(receiver.bodies)
    settings["watches"] = {"kept": {"fields": ["y"]}, "edited": {"fields": ["x"], "by": ["host"]}}
    if kind == "interrupted":
        with monkeypatch.context() as patch, running(settings) as loop:
            patch.setattr(Relearner, "advance", lambda *_: None)
            wait_for(lambda: loop.step() and loop.shards)
            assert loop.shards["all"].monitor.watches["edited"].is_paused
    write(events(3000, 3010, odd=[3001]))
    with running(settings) as loop:
        read(loop, 3010)
        monitor = loop.shards["all"].monitor
        assert monitor.incident(old).resolution == "watch_edited"
        assert monitor.watches["edited"].outcomes["scored"] == 10
        write(events(3010, 3020, odd=[3012]))
        read(loop, 3020)
        assert monitor.watches["edited"].outcomes["scored"] == 20
    assert [(each["position"], each["status"]) for each in latest(receiver.bodies).values()] == [
        (2999, "resolved"),
        (3001, "firing"),
        (3012, "firing"),
    ]


def test_check_says_what_will_restart_while_the_monitor_runs(settings, tmp_path):
    append(settings["source"], events(0, 100))
    edited = settings | {"watches": {"kept": {"fields": ["y"], "direction": "up"}, "edited": {"fields": ["y"]}}}
    edited["watches"]["added"] = {"fields": ["x"]}
    (tmp_path / "edited.yaml").write_text(json.dumps(edited, default=str))
    assert preview(load_config(edited)) == ["none is saved, so this is a first start"]
    assert not settings["state"].exists()
    with running(settings) as loop:
        read(loop, 100)
        loop.save_last(["all"])
        said = CliRunner().invoke(check, [str(tmp_path / "edited.yaml")]).output
    for line in ("kept keeps", "edited restarts and learns from what the source", "added is new", "removed is removed"):
        assert line in said


def test_adding_and_removing_shard_by_resolves_what_was_firing(settings, receiver, redis, new_topic):
    topic = new_topic(2)
    settings |= {"source": topic.url, "state": redis.url, "watches": {"x": {"fields": ["x"], "by": ["host"]}}}
    for turn, shard_by in enumerate([{}, {"shard_by": "host"}, {}]):
        said = preview(load_config(settings | shard_by))
        assert ("`shard_by`" in said[0]) == (turn > 0)
        stop = 3000 * turn + 3000
        topic.produce((each["ts"] % 2, each) for each in events(stop - 3000, stop, odd=[stop - 2, stop - 1]))
        with running(settings | shard_by) as loop:
            read(loop, stop)
        ends = [each["resolution"] for each in latest(receiver.bodies).values()]
        assert ends == ["watch_edited"] * 2 * turn + [None] * 2
