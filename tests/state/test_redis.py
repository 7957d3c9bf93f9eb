from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamdetect.config import load_config
from streamdetect.errors import FencedError, StateError
from streamdetect.events import Column
from streamdetect.service.split_keys import SplitKeys
from streamdetect.state import Checkpoints, UnavailableError, open_store
from tests.servers import Redis, wait_for
from tests.state.saving import WATCHES, entry, load, numbers, position, save


def connect(url, name="shop"):
    return open_store(load_config({"name": name, "state": url, **WATCHES}))


def claim(url, name="shop", shard="all"):
    return Checkpoints(connect(url, name), name, shard)


def test_an_earlier_owner_can_change_nothing(redis):
    earlier = claim(redis.url)
    save(earlier, 1)
    others = [claim(redis.url, "shop:all"), claim(redis.url, shard="1")]
    assert [load(other).header for other in others] == [None, None]
    earlier.record([entry(1)])
    later = claim(redis.url)
    with pytest.raises(FencedError):
        save(earlier, 2)
    with pytest.raises(FencedError):
        earlier.record([entry(2)])
    found = load(later)
    assert (found.header.position, numbers(found)) == (position(1), [1])


def test_the_owner_saves_again_into_a_redis_that_lost_everything_and_still_fences_others(redis):
    earlier, later = claim(redis.url), claim(redis.url)
    redis.client.flushall()
    save(earlier, 1)
    save(later, 2)
    with pytest.raises(FencedError):
        save(earlier, 3)
    assert load(claim(redis.url)).header.position == position(2)


def test_a_full_redis_keeps_the_last_checkpoint_and_can_still_be_claimed(redis):
    checkpoints = claim(redis.url)
    save(checkpoints, 1)
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] + 4_000_000)
    with pytest.raises(UnavailableError, match="maxmemory"):
        save(checkpoints, 2, {"array": np.zeros(2_000_000)})
    wait_for(lambda: not redis.client.exists("streamdetect:shop:all:unfinished"))
    redis.client.config_set("maxmemory", 1)
    assert load(claim(redis.url)).header.position == position(1)


def test_a_wrong_password_or_database_is_an_error_at_once_that_shows_no_password(tmp_path):
    with Redis(tmp_path / "redis", "--requirepass", "hunter/2@") as redis:
        save(claim(f"redis://:hunter%2F2%40@{redis.address}"), 1)
        for url in (f"redis://:hunter3@{redis.address}", f"redis://:hunter%2F2@@{redis.address}/99", redis.url):
            with pytest.raises(StateError, match="Check the user, password and database") as refusal:
                connect(url)
            assert "hunter" not in str(refusal.value)


def test_members_find_the_one_key_among_many_that_is_on_two_partitions(redis):
    def splits(member, shard, keys):
        member.note(shard, Column(keys))
        member.review()
        worker.submit(int).result()
        return member.review()

    with ThreadPoolExecutor(1) as worker:
        one, other = (SplitKeys(connect(redis.url), worker, lambda: 0) for _ in range(2))
        for _ in range(21):
            assert splits(one, "0", [f"a{n}" for n in range(20_000)] + [None]) == []
            assert splits(other, "7", [f"b{n}" for n in range(20_000)] + [None]) == []
        assert splits(other, "0", ["a5"]) == []
        assert splits(other, "7", ["b1", "a19999", "b2"]) == [("a19999", "7", "0")]
        assert splits(one, "1", ["a17"]) == [("a17", "1", "0")]
