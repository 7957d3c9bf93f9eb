"""Where a live monitor keeps its checkpoints and journal: a directory or Redis."""

from pathlib import Path

from streamdetect.config import Config
from streamdetect.state.checkpoints import Checkpoints, OwnedHeader, StoredStruct
from streamdetect.state.directory import Directory, default_directory
from streamdetect.state.store import NullStore, Store, UnavailableError

__all__ = ["Checkpoints", "OwnedHeader", "Store", "StoredStruct", "UnavailableError", "open_store"]


def open_store(config: Config, *, read_only: bool = False) -> Store:
    storage = config.storage
    if not storage.keep:
        return NullStore()
    if storage.redis:
        from streamdetect.state.redis import RedisStore  # redis-py is slow to import

        return RedisStore(storage.redis, config.name)
    path = Path(storage.directory).expanduser() if storage.directory else default_directory(config.name)
    return Directory(path, read_only=read_only)
