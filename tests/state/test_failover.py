"""Redis as source and as state, through a failover between real servers."""

from contextlib import suppress

import pytest

from streamdetect.errors import ConfigError, InputError
from streamdetect.state import UnavailableError
from tests.servers import HOST, Redis, Sentinel, free_port, wait_for
from tests.sources.reading import Reading, event
from tests.state.saving import load, save
from tests.state.test_redis import claim, connect


def saves(checkpoints, number):
    with suppress(UnavailableError):
        save(checkpoints, number)
        return True


def test_a_demoted_primary_is_left_for_the_one_that_the_address_now_leads_to(redis, tmp_path):
    checkpoints = claim(redis.url)
    save(checkpoints, 1)
    with Redis(tmp_path / "new") as new:
        # The old primary keeps its connections, but gives up its port.
        redis.client.replicaof(HOST, new.port)
        redis.client.config_set("port", 0)
        new.client.config_set("port", redis.port)
        assert [saves(checkpoints, 2), saves(checkpoints, 3)] == [None, True]
        assert load(claim(redis.url)).header.position.after == 3


def test_sentinel_leads_source_and_state_to_the_new_primary(redis, tmp_path):
    redis.client.config_set("repl-diskless-sync-delay", 0)
    with Redis(tmp_path / "replica", "--replicaof", HOST, str(redis.port)) as replica:
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        with Sentinel(tmp_path / "sentinel", redis) as sentinel:
            server = {"redis": "redis://main/0", "sentinels": [sentinel.address]}
            checkpoints = claim(server)
            save(checkpoints, 1)
            redis.add("events", map(event, range(5)))
            with Reading(server | {"stream": "events"}) as reading:
                assert reading.take(5) == list(range(5))
                wait_for(
                    lambda: [each["master-port"] for each in sentinel.client.sentinel_slaves("main")] == [redis.port]
                )
                wait_for(lambda: replica.client.xlen("events") == 5)
                sentinel.client.sentinel_failover("main")
                # Sentinel is asked, because it resets the connections of the server that it promotes.
                wait_for(lambda: sentinel.client.sentinel_get_master_addr_by_name("main", True)[1] == replica.port)
                replica.client.connection_pool.disconnect()
                assert replica.client.info()["role"] == "master"
                redis.kill()
                replica.add("events", map(event, range(5, 10)))
                assert (reading.take(5), reading.gaps) == (list(range(5, 10)), [])
            assert load(claim(server)).header.position.after == 1
            assert replica.client.exists("streamdetect:shop:all:names")
            with pytest.raises(InputError, match="no Sentinel names a primary"):
                Reading(server | {"redis": "redis://other/0/events"})
            with pytest.raises(ConfigError, match="is a Sentinel"):
                connect(sentinel.url)


@pytest.mark.parametrize("database", [0, 3])
def test_a_cluster_is_refused_at_the_start(tmp_path, database):
    with Redis(tmp_path / "node", "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as node:
        url = f"redis://{node.address}/{database}"
        for start in (lambda: connect(url), lambda: Reading(f"{url}/events")):
            with pytest.raises(ConfigError, match="Redis Cluster, which is not supported"):
                start()
