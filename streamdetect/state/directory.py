"""State in a directory, which one process holds locked for as long as it lives."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from streamdetect.errors import StateError
from streamdetect.paths import state_home
from streamdetect.state.store import ShardFiles, UnavailableError
from streamdetect.stateful import Part

_UNFINISHED = "checkpoint-unfinished"


def default_directory(name: str) -> Path:
    return state_home() / quote(name, safe="").replace(".", "%2E")


def _private(path: str, flags: int) -> int:
    """Only the owner may read the files, since state holds entities' names and example events."""
    return os.open(path, flags, 0o600)


class Directory:
    """It holds one shard: `shard_by` needs Redis."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._path = path.absolute()
        self.place, self._read_only = str(self._path), read_only
        if read_only:
            return
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            self._handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise self._unusable(str(error.strerror)) from None
        try:
            if not os.access(path, os.W_OK):
                raise self._unusable("it is not writable")
            # The kernel drops this lock when the process dies, so a crash leaves nothing to clean up.
            fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StateError(
                f"another process is using the state in {self.place}. Stop it, or give this monitor its own `name` "
                "and `state`. Several members of one monitor need `state: redis://...`."
            ) from None

    def claim(self, shard: str) -> ShardFiles:
        return self

    view = claim

    def shards(self) -> list[str]:
        return []

    def names(self) -> list[str]:
        return [path.name for path in self._path.glob("*")]

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def write(self, name: str, parts: Sequence[Part]) -> None:
        unfinished = self._path / _UNFINISHED
        with self._changing():
            try:
                with open(unfinished, "wb", opener=_private) as file:
                    file.writelines(parts)
                    file.flush()
                    os.fsync(file.fileno())
                unfinished.replace(self._path / name)
            finally:
                unfinished.unlink(missing_ok=True)  # on a full disk, the journal needs the room
            os.fsync(self._handle)

    def append(self, name: str, data: bytes) -> None:
        with self._changing(), open(self._path / name, "ab", buffering=0, opener=_private) as file:
            size, rest = file.tell(), memoryview(data)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)  # half an entry would hide every later one
                raise
            if not size:
                os.fsync(self._handle)

    def remove(self, name: str) -> None:
        with self._changing():
            (self._path / name).unlink(missing_ok=True)

    def close(self) -> None:
        if not self._read_only:
            os.close(self._handle)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"cannot write to {self.place}: {error.strerror}") from None

    def _unusable(self, reason: str) -> StateError:
        return StateError(
            f"cannot keep state in {self.place}: {reason}. Set `state` to a directory that can be written."
        )
