"""Where live events come from: standard input, a growing file, a Redis stream, Kafka, Prometheus or a plug-in."""

import sys
from io import FileIO
from pathlib import Path

from streamdetect import plugins
from streamdetect.arrays import keep_freed_memory
from streamdetect.config import Config, Plugin
from streamdetect.config.sources import FileSource, KafkaSource, PrometheusSource, RedisSource
from streamdetect.events import Decoder
from streamdetect.sources.file import follow
from streamdetect.sources.file_set import FileSetReader
from streamdetect.sources.pipe import PipeReader
from streamdetect.sources.plugin import MessageLog, MissedEventsError, PluginReader
from streamdetect.sources.positions import Position
from streamdetect.sources.reader import ALL, Assigned, Events, Gap, Idle, Read, Reader, Revoked

__all__ = [
    "ALL",
    "Assigned",
    "Events",
    "Gap",
    "Idle",
    "MessageLog",
    "MissedEventsError",
    "Position",
    "Read",
    "Reader",
    "Revoked",
    "open_source",
]


def open_source(config: Config, decoder: Decoder, *, in_group: bool = True) -> Reader:
    """Connect to the config's source, or raise an InputError that says why not.

    With `in_group` off, every Kafka partition is read, whoever else is reading it, and nothing is committed.
    """
    keep_freed_memory()
    source = config.source
    # The clients are slow to import.
    if isinstance(source, KafkaSource):
        from streamdetect.sources.kafka import KafkaReader
        from streamdetect.sources.kafka_group import Claim

        state = f"{config.name} in {config.storage.redis}" if config.storage.redis else None
        claim = Claim(config.shard_by is not None, [], state=state)
        return KafkaReader(source, (source.group or config.name) if in_group else None, claim, decoder)
    if isinstance(source, RedisSource):
        from streamdetect.sources.redis import RedisReader

        return RedisReader(source, decoder)
    if isinstance(source, PrometheusSource):
        from streamdetect.sources.prometheus import PrometheusReader

        return PrometheusReader(source, decoder)
    if isinstance(source, Plugin):
        kind = plugins.load_class("sources", source.kind, MessageLog)
        return PluginReader(source.kind, kind(source.settings), decoder)
    if isinstance(source, FileSource):
        return FileSetReader(source.path, decoder) if "*" in source.path else follow(Path(source.path), decoder)
    return PipeReader(FileIO(sys.stdin.fileno(), closefd=False), "standard input", decoder)
