"""What a start with this config would make of the saved state. Nothing is changed, and a running monitor goes on."""

from contextlib import closing

from streamdetect.config import Config
from streamdetect.monitor import Monitor
from streamdetect.service.loader import former_shards
from streamdetect.service.relearning import plan
from streamdetect.service.schema import CheckpointHeader, JournalEntry
from streamdetect.sources import ALL
from streamdetect.sources.positions import PipePosition
from streamdetect.state import Checkpoints, open_store


def preview(config: Config) -> list[str]:
    """In sentences. With `shard_by` it goes by the first partition, since all have had the same config."""
    with closing(open_store(config, read_only=True)) as store:
        if any(store.view(name).names() for name in former_shards(config, store)):
            return ["`shard_by` was added or removed: every watch restarts, and firing incidents resolve"]
        checkpoints = Checkpoints(store, config.name, "0" if config.shard_by else ALL, read_only=True)
        header, learned, _, _ = checkpoints.load(CheckpointHeader, JournalEntry)
    if not (header and learned):
        return ["none is saved, so this is a first start"]
    monitor = Monitor.from_config(config, learned)
    task = None if isinstance(header.position, PipePosition) else plan(monitor, header.relearning)
    lines = []
    for name in monitor.watches:
        learns = "from what the source still holds" if task and name in task.watches else "from new events"
        if name in monitor.restarted:
            lines.append(f"{name} restarts and learns {learns}; its incidents are kept, and those firing resolve")
        else:
            lines.append(f"{name} is new and learns {learns}" if name in monitor.added else f"{name} keeps its model")
    removed = [name for name in header.traces if name not in monitor.watches]
    return lines + [f"{name} is removed with its incidents, and those firing resolve" for name in removed]
