"""What a store must do: keep named files for each shard, for one owner at a time."""

from collections.abc import Sequence
from typing import Protocol

from streamdetect.errors import StateError
from streamdetect.stateful import Part


class UnavailableError(StateError):
    """The store is away or full. Trying again later may work."""


class ShardFiles(Protocol):
    """One shard's files. A change is durable once it returns, and raises FencedError after a later claim."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, parts: Sequence[Part]) -> None:
        """The file appears whole or not at all."""

    def append(self, name: str, data: bytes) -> None: ...

    def remove(self, name: str) -> None: ...


class Store(Protocol):
    place: str  # for messages, so never with a password

    def claim(self, shard: str) -> ShardFiles:
        """Become the shard's only owner."""

    def view(self, shard: str) -> ShardFiles:
        """The shard's files, only to be read. Their owner is not disturbed."""

    def shards(self) -> list[str]:
        """Those that have ever been claimed, in a store that can hold several."""

    def close(self) -> None: ...


class NullStore:
    """Keeps nothing, for `state: none`."""

    place = "memory only"

    def claim(self, shard: str) -> ShardFiles:
        return self

    view = claim

    def shards(self) -> list[str]:
        return []

    def names(self) -> list[str]:
        return []

    def read(self, name: str) -> bytes:
        return b""

    def write(self, name: str, parts: Sequence[Part]) -> None:
        pass

    def append(self, name: str, data: bytes) -> None:
        pass

    def remove(self, name: str) -> None:
        pass

    def close(self) -> None:
        pass
