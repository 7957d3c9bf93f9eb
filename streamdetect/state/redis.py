"""State in Redis, where it can follow a shard from member to member.

A file is a list of chunks, since a string holds at most 512 MB and a large command holds up every other client.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from typing import Any
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, ReadOnlyError, RedisError, ResponseError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from streamdetect.config.sources import RedisServer
from streamdetect.errors import ConfigError, FencedError, StateError
from streamdetect.state.store import ShardFiles, UnavailableError
from streamdetect.stateful import Part

CHUNK_BYTES = 1 << 20
TIMEOUT_SECONDS = 2.0  # also the longest that a page waits for its journal entry
KEY_TABLE_SECONDS = 86_400

# Fencing tokens rise with Redis's clock, so they keep their order even if Redis loses data or restores a snapshot.
# The DEL comes first: a script that has begun to write may finish in a Redis that is full.
_CLAIM = """
redis.call('DEL', KEYS[2])
local now = redis.call('TIME')
local token = string.format('%.0f', math.max(now[1] * 1e6 + now[2], (redis.call('GET', KEYS[1]) or 0) + 1))
redis.call('SET', KEYS[1], token)
return token
"""
_FENCE = """
local owner, names, unfinished, file = unpack(KEYS)
local token, name, data = unpack(ARGV)
local latest = tonumber(redis.call('GET', owner) or 0)
if latest > tonumber(token) then return 0 end
if latest < tonumber(token) then redis.call('SET', owner, token) end
"""
_CHANGES = {
    "discard": "redis.call('DEL', unfinished)",
    "extend": "redis.call('RPUSH', unfinished, data)",
    # Had Redis restarted without some of the chunks, a damaged checkpoint would count as saved.
    "finish": """
        if redis.call('LLEN', unfinished) ~= tonumber(data) then return redis.error_reply('ERR chunks were lost') end
        redis.call('SADD', names, name) redis.call('RENAME', unfinished, file)
    """,
    "append": "redis.call('RPUSH', file, data) redis.call('SADD', names, name)",
    "remove": "redis.call('SREM', names, name) redis.call('UNLINK', file)",
}


def connect(server: RedisServer, timeout: float) -> Any:
    """A client that does not retry. With Sentinel, each new connection goes to the primary of that moment."""
    options: dict[str, Any] = {"username": server.username, "password": server.password}
    if tls := server.tls:
        tls.context()  # redis-py loads the files itself, and would report a bad one as a server that is away
        options |= {"ssl": True, "ssl_check_hostname": True, "ssl_ca_certs": tls.ca}
        options |= {"ssl_certfile": tls.certificate, "ssl_keyfile": tls.key, "ssl_password": tls.key_password}
    options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    options |= {"retry": Retry(NoBackoff(), 0), "protocol": 2}  # the shape of replies depends on the protocol
    if not server.sentinels:
        return redis.Redis(server.address.host, server.address.port, server.database, **options)
    login = {"username": None, "password": server.sentinel_password}
    addresses = [(each.host, each.port) for each in server.sentinels]
    sentinel: Any = redis.Sentinel
    return sentinel(addresses, sentinel_kwargs=options | login).master_for(
        server.address.host, db=server.database, **options
    )


def refuse_unsupported(client: Any, server: RedisServer) -> None:
    """Raises a ConfigError for a Cluster node or a Sentinel, where some commands would work and others never."""
    try:
        greeting = client.execute_command("HELLO", 2)  # every user may ask this
    except ResponseError as error:
        greeting = [b"mode", b"cluster"] if "cluster mode" in str(error) else []  # it has no database but 0
    mode = dict(zip(greeting[::2], greeting[1::2], strict=True)).get(b"mode")
    if mode == b"cluster":
        raise ConfigError(f"{server} is part of a Redis Cluster, which is not supported. Use one Redis, or Sentinel.")
    if mode == b"sentinel":
        raise ConfigError(f"{server} is a Sentinel. Write {{redis: redis://NAME/0, sentinels: [{server.address}]}}.")


def describe(error: RedisError, server: RedisServer) -> str:
    if isinstance(error, MasterNotFoundError):  # its text lists each client's settings
        return "no Sentinel names a primary; check `sentinels`, `sentinel_password` and the name"
    reason = str(error).partition(" script: ")[0].rstrip(".")
    # A server's refusal can quote the command that it refused.
    return reason.replace(server.password, "***") if server.password else reason


class RedisStore:
    def __init__(self, server: RedisServer, monitor: str) -> None:
        self.place = str(server)
        self._server, self.database = server, server.database
        self.prefix = f"streamdetect:{quote(monitor, safe='')}"
        self.client = connect(server, TIMEOUT_SECONDS)
        # An unreachable Redis is waited for. A wrong login fails now, or a standby would find out only on taking over.
        try:
            refuse_unsupported(self.client, server)
            self.client.exists(self.prefix)
        except RedisError as error:
            if isinstance(error, AuthenticationError | NoPermissionError) or "DB index" in str(error):
                raise StateError(
                    f"{self._describe(error)}. Check the user, password and database in `state`."
                ) from None

    def claim(self, shard: str) -> ShardFiles:
        with self.reaching():  # it may have been away at the start
            refuse_unsupported(self.client, self._server)
        return RedisFiles(self, shard, claim=True)

    def view(self, shard: str) -> ShardFiles:
        return RedisFiles(self, shard, claim=False)

    def shards(self) -> list[str]:
        """Partitions are numbered from 0, so they are found without scanning a Redis that others share."""

        def exists(shard: str) -> bool:
            return bool(self.client.exists(f"{self.prefix}:{shard}:owner"))

        with self.reaching():
            return [*filter(exists, ["all"]), *takewhile(exists, map(str, count()))]

    def exchange(self, slots: list[int], values: list[int]) -> list[int]:
        """Put 64-bit values in a table that all members share, in order, and return those that they replaced."""
        key = f"{self.prefix}:keys"
        changes = [word for slot, value in zip(slots, values, strict=True) for word in ("SET", "i64", 64 * slot, value)]
        with self.reaching():
            before = self.client.execute_command("BITFIELD", key, *changes)
            self.client.expire(key, KEY_TABLE_SECONDS)
        return before

    def agree_on_key(self, proposed: bytes) -> bytes:
        """The key for sensitive fields that all shards use: the first that any member proposed."""
        with self.reaching():
            self.client.set(name := f"{self.prefix}:sensitive-key", proposed, nx=True)
            return self.client.execute_command("GET", name)

    def close(self) -> None:
        self.client.close()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            if isinstance(error, ReadOnlyError):
                # After a failover the address leads to the new primary, but open connections stay with the old one.
                self.client.connection_pool.update_active_connections_for_reconnect()
                self.client.connection_pool.disconnect(inuse_connections=False)
            raise UnavailableError(self._describe(error)) from None

    def _describe(self, error: RedisError) -> str:
        return f"cannot use {self.place}: {describe(error, self._server)}"


class RedisFiles:
    def __init__(self, store: RedisStore, shard: str, *, claim: bool) -> None:
        prefix = f"{store.prefix}:{shard}"
        self._store, self._shard, self._prefix = store, shard, prefix
        self._keys = owner, self._names, unfinished = [f"{prefix}:{key}" for key in ("owner", "names", "unfinished")]
        with store.reaching():
            self._token = store.client.eval(_CLAIM, 2, owner, unfinished) if claim else None

    def names(self) -> list[str]:
        with self._store.reaching():
            return [name.decode() for name in self._store.client.smembers(self._names)]

    def read(self, name: str) -> bytes:
        chunks: list[bytes] = []
        with self._store.reaching():
            while more := self._store.client.lrange(f"{self._prefix}:{name}", len(chunks), len(chunks) + 63):
                chunks += more
        if self._token:
            self._change("discard", name)  # a successor may have removed it in mid-read, which is not damage
        return b"".join(chunks)

    def write(self, name: str, parts: Sequence[Part]) -> None:
        self._change("discard", name)
        try:
            written = 0
            for chunk in _chunks(parts):
                self._change("extend", name, chunk)
                written += 1
            self._change("finish", name, written)
        except UnavailableError:
            with suppress(UnavailableError):
                self._change("discard", name)  # in a full Redis, the journal needs the room
            raise

    def append(self, name: str, data: bytes) -> None:
        self._change("append", name, data)

    def remove(self, name: str) -> None:
        self._change("remove", name)

    def _change(self, change: str, name: str, data: Part | int = 0) -> None:
        script, keys = f"{_FENCE} {_CHANGES[change]} return 1", [*self._keys, f"{self._prefix}:{name}"]
        with self._store.reaching():
            if not self._store.client.eval(script, len(keys), *keys, self._token, name, data):
                raise FencedError(f"another process has taken over the shard {self._shard} in {self._store.place}")


def _chunks(parts: Sequence[Part]) -> Iterator[bytes]:
    """Small parts are joined and large ones cut."""
    chunk = bytearray()
    for whole in parts:
        part = memoryview(whole)
        while part:
            room = CHUNK_BYTES - len(chunk)
            chunk += part[:room]
            part = part[room:]
            if len(chunk) == CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    if chunk:
        yield bytes(chunk)
