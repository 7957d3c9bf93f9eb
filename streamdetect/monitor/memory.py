"""Divides `max_memory` between the tables that grow with the stream.

The shares follow from the config alone. Lending one watch's spare memory to another would make evictions, and so
scores, depend on how the stream is cut into batches.
"""

from streamdetect.config import Config

_PROGRAM_BYTES = 250e6  # Python, the libraries, the compiled kernels and a batch


def memory_share(config: Config, shards: int) -> float:
    """The bytes that each watch with `by`, and `dedupe`, may hold in each shard."""
    # Half, because a checkpoint copies the tables.
    tables = max(config.max_memory - _PROGRAM_BYTES, config.max_memory / 4) / 2
    users = sum(bool(watch.by) for watch in config.watches.values()) + bool(config.dedupe)
    return tables / max(users, 1) / shards
