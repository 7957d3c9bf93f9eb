"""Divides `max_memory` between the tables that grow with the stream.

The shares follow from the config alone. Lending one watch's spare memory to another would make evictions, and so
scores, depend on how the stream is cut into batches.
"""

from streamdetect.config import Config

_PROGRAM_BYTES = 250e6  # Python, the libraries, the compiled kernels and a batch


def memory_share(config: Config, shards: int) -> float:
    """The bytes that each watch with `by`, and `dedupe`, may hold in each shard."""
    users = sum(bool(watch.by) for watch in config.watches.values()) + bool(config.dedupe)
    return (_for_tables(config) / shards - labels_memory(config, shards)) / max(users, 1)


def labels_memory(config: Config, shards: int) -> float:
    """The bytes that the events which wait for a label may hold in each shard."""
    return _for_tables(config) / shards / 2 if config.labels else 0.0


def _for_tables(config: Config) -> float:
    """Half of what the program leaves, because a checkpoint copies the tables."""
    return max(config.max_memory - _PROGRAM_BYTES, config.max_memory / 4) / 2
