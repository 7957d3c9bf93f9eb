"""Divides `max_memory` between the tables that grow with the stream.

The shares follow from the config alone. Lending one watch's spare memory to another would make evictions, and so
scores, depend on how the stream is cut into batches.
"""

from streamdetect.config import Config

_PROGRAM_BYTES = 250e6  # Python, the libraries, the compiled kernels and a batch
_MOST_ARCHIVE_BYTES = 50e6


def memory_share(config: Config, shards: int) -> float:
    """The bytes that each watch with `by`, and `dedupe`, may hold in each shard."""
    users = sum(bool(watch.by) for watch in config.watches.values()) + bool(config.dedupe)
    return (_for_tables(config, shards) - labels_memory(config, shards)) / max(users, 1)


def labels_memory(config: Config, shards: int) -> float:
    """The bytes that the events which wait for a label may hold in each shard."""
    return _for_tables(config, shards) / 2 if config.labels else 0.0


def archive_memory(config: Config, shards: int) -> float:
    """The bytes that each watch's resolved incidents, with the index to search them by, may hold in each shard."""
    return min(_for_shard(config, shards) / 8 / len(config.watches), _MOST_ARCHIVE_BYTES)


def _for_tables(config: Config, shards: int) -> float:
    """Half of what the archives leave, because a checkpoint copies the tables."""
    return (_for_shard(config, shards) - len(config.watches) * archive_memory(config, shards)) / 2


def _for_shard(config: Config, shards: int) -> float:
    return max(config.max_memory - _PROGRAM_BYTES, config.max_memory / 4) / shards
