"""The checkpoint that `scan --state` leaves, from which `run` starts warm."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from streamdetect.config import Config
from streamdetect.destinations.schema import OutboxDelta
from streamdetect.errors import ConfigError, StateError
from streamdetect.monitor import Monitor
from streamdetect.service.schema import CheckpointHeader
from streamdetect.sources import ALL
from streamdetect.state import Checkpoints, open_store


@contextmanager
def new_state(config: Config) -> Iterator[tuple[str, Callable[[bytes], None]]]:
    """Check that the config's `state` is empty. Gives its place, and a function that stores a `Monitor.save` there."""
    if not config.storage.keep:
        raise ConfigError("--state has nowhere to write, since the config has `state: none`. Name a directory.")
    if config.shard_by:
        raise ConfigError(
            "--state cannot be used with `shard_by`, since a file does not say which partition each event is in. "
            "Let `run` read the topic's history, or set `train`."
        )
    with closing(open_store(config)) as store:

        def refuse_overwriting() -> None:
            if store.view(ALL).names():
                raise StateError(f"--state never overwrites, and {store.place} is not empty. Move it away first.")

        def write(saved: bytes) -> None:
            monitor = Monitor.from_config(config, saved)
            monitor.interrupt()  # or `run` would page for what the scan found
            header = CheckpointHeader(
                monitor=config.name,
                saved_at=time.time(),
                is_last=True,
                position=None,
                history_end=None,
                scanned_to=monitor.now,
                labels_position=None,
                quiet_seconds=0.0,
                bookmarks=[],
                commands=[],
                outbox=OutboxDelta(0, {}, []),
                alerts=[],
                traces={},
            )
            refuse_overwriting()  # nothing locks a state in Redis, so a monitor may have started meanwhile
            checkpoints = Checkpoints(store, config.name, ALL)
            checkpoints.write(checkpoints.begin(), header, monitor.state())

        refuse_overwriting()
        yield store.place, write
