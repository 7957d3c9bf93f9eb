"""Notices when a table's file changes. All the shards of a member share what is read."""

from collections.abc import Callable, Mapping
from pathlib import Path

from streamdetect.config import Config
from streamdetect.errors import InputError
from streamdetect.events.table import LookupTable
from streamdetect.monitor.tables import read_table

POLL_SECONDS = 1.0

Version = tuple[int, ...]


class TableFiles:
    """A file is read once it has stayed the same from one poll to the next, so seldom while it is being written."""

    def __init__(self, config: Config, clock: Callable[[], float]) -> None:
        self._config, self._clock = config, clock
        self._poll_at = clock()
        self._polled: dict[str, Version] = {}
        self._read: dict[str, Version] = {}
        self._latest: dict[str, LookupTable | InputError] = {}

    def latest(self, in_force: Mapping[str, LookupTable]) -> Mapping[str, LookupTable | InputError]:
        """Each file's table, or what is wrong with it."""
        if self._clock() >= self._poll_at:
            for name, settings in self._config.tables.items():
                version = _version(settings.file)
                if version != self._read.get(name) and version == self._polled.get(name, version):
                    self._take(name, version, in_force[name])
                self._polled[name] = version
            self._poll_at = self._clock() + POLL_SECONDS
        return self._latest

    def _take(self, name: str, version: Version, before: LookupTable) -> None:
        found: LookupTable | InputError
        try:
            found = read_table(self._config, name, before)
        except InputError as error:
            found = error
        if _version(self._config.tables[name].file) == version:
            self._latest[name], self._read[name] = found, version


def _version(file: str) -> Version:
    """Follows links, since Kubernetes updates a mounted file by pointing a link at a new one."""
    try:
        status = Path(file).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
