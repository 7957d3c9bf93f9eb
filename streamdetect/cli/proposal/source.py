"""A first config, proposed from the oldest events of a source."""

import math
import tempfile
from collections.abc import Collection
from pathlib import Path

import yaml

from streamdetect.cli.proposal import propose
from streamdetect.cli.proposal.sample import SAMPLE_BYTES, find_line_format
from streamdetect.config import load_config
from streamdetect.config.sources import KafkaSource, RedisSource
from streamdetect.errors import ConfigError, InputError
from streamdetect.sources.history import SourceHistory


def propose_for_source(text: str, labels: Collection[str]) -> str:
    """`text` is the YAML of a `source`. The config gets it with each ${VARIABLE} left as it is."""
    try:
        written = {"source": yaml.load(text, yaml.BaseLoader)}
    except yaml.YAMLError:
        raise ConfigError('--source is not valid YAML. Within braces, write a variable in quotes: "${NAME}".') from None
    config = load_config(written | {"name": "init", "watches": {"any": {"fields": "any"}}}, live=True)
    source, history = config.source, SourceHistory(config)
    # A Redis entry with one field is either a line of a log, or an event that has only that field.
    as_text = isinstance(source, RedisSource) and bool(find_line_format(history.first_lines(1, as_text=True)))
    lines = history.first_lines(SAMPLE_BYTES, as_text=as_text)
    if not lines:
        raise InputError("the source holds no events that can be read. Framed messages need `schema_registry`.")
    name = source.topics[0] if isinstance(source, KafkaSource) else getattr(source, "stream", "source")
    with tempfile.TemporaryDirectory(prefix="streamdetect-") as folder:
        (sample := Path(folder, "sample")).write_bytes(lines)
        return propose(sample, name, labels).text() + yaml.safe_dump(written, sort_keys=False, width=math.inf)
