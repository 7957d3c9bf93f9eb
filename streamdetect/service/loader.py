"""Claims and loads a shard's state on another thread, and keeps trying while the store is away."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from typing import TYPE_CHECKING, NamedTuple, cast

from msgspec.structs import replace

from streamdetect.config import Config
from streamdetect.destinations.schema import OutboxDelta
from streamdetect.errors import StateError
from streamdetect.monitor import Monitor, Shard
from streamdetect.monitor.mutes import Mutes
from streamdetect.monitor.saving import read_saved
from streamdetect.service.labels import LabelFeed
from streamdetect.service.schema import CheckpointHeader, JournalEntry, SetMute, logged_commands
from streamdetect.sources import ALL, Assigned
from streamdetect.state import Checkpoints, Store, UnavailableError

if TYPE_CHECKING:
    from streamdetect.state.redis import RedisStore

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
REMIND_SECONDS = 60.0
LABELS_NAP_SECONDS = 0.02


class FormerShard(NamedTuple):
    """A shard from before `shard_by` was added or removed, which nobody will hold again."""

    checkpoints: Checkpoints
    outbox: OutboxDelta | None
    deltas: list[OutboxDelta]


class LoadedShard(NamedTuple):
    checkpoints: Checkpoints
    monitor: Monitor
    header: CheckpointHeader | None
    journal: list[JournalEntry]
    damaged: list[str]
    former: list[FormerShard]  # whose incidents this shard must resolve
    resharded: bool  # `shard_by` was added or removed at some time, so having no state is no fault
    labels: LabelFeed | None = None


class ShardLoader:
    def __init__(
        self, assigned: Assigned, config: Config, store: Store, executor: Executor, clock: Callable[[], float]
    ) -> None:
        self._assigned, self._config, self._store = assigned, config, store
        self._executor, self._clock = executor, clock
        self._retry_at = self._remind_at = clock()
        self._loading: Future[LoadedShard] | None = None
        self._labels: LabelFeed | None = None

    def poll(self, timeout: float) -> LoadedShard | None:
        """The shard's state, if it can be had within `timeout` seconds."""
        if self._loading is None:
            if (rest := self._retry_at - self._clock()) > 0:
                time.sleep(min(rest, timeout))
                return None
            self._loading = self._executor.submit(self._load)
        if not wait([self._loading], timeout).done:
            return None
        try:
            return self._with_labels(self._loading.result(), timeout)
        except UnavailableError as error:
            self._loading = None
            # Starting empty would forget what is firing, and then overwrite the real state.
            self._retry_at = self._clock() + RETRY_SECONDS
            if self._clock() >= self._remind_at:
                log.warning("%s; waiting for it, since nothing can be scored without the state", error)
                self._remind_at = self._clock() + REMIND_SECONDS
            return None

    def cancel(self) -> None:
        if self._loading:
            self._loading.cancel()
        if self._labels:
            self._labels.close()

    def _with_labels(self, loaded: LoadedShard, timeout: float) -> LoadedShard | None:
        if not (self._config.labels and self._config.labels.source):
            return loaded
        position = loaded.header.labels_position if loaded.header else None
        self._labels = self._labels or LabelFeed(self._config, self._assigned.shard, position, self._clock)
        if self._labels.is_ready():
            return loaded._replace(labels=self._labels)
        time.sleep(min(timeout, LABELS_NAP_SECONDS))
        return None

    def _load(self) -> LoadedShard:
        former = former_shards(self._config, self._store)
        inherited = [self._inherit(name) for name in former if self._store.view(name).names()]
        checkpoints = Checkpoints(self._store, self._config.name, self._assigned.shard)
        header, learned, journal, damaged = checkpoints.load(CheckpointHeader, JournalEntry)
        shard = Shard(self._assigned.shard, self._assigned.count) if self._config.shard_by else Shard()
        if self._config.shard_by and (key := self._config.sensitive.key_to_store):
            self._config.sensitive.adopt(cast("RedisStore", self._store).agree_on_key(key))
        try:
            monitor = Monitor.from_config(self._config, learned, shard, keep_tables=True)
        except StateError as error:
            raise StateError(f"cannot use the checkpoint in {checkpoints.place}: {error}") from None
        if not header:
            monitor.mutes.update(self._mutes_of_others())
        return LoadedShard(checkpoints, monitor, header, journal, damaged, inherited, bool(former))

    def _mutes_of_others(self) -> Mutes:
        """Every shard holds every mute, so a new one takes them from the first that has a checkpoint."""
        for name in self._store.shards():
            checkpoints = Checkpoints(self._store, self._config.name, name, read_only=True)
            header, learned, journal, _ = checkpoints.load(CheckpointHeader, JournalEntry)
            if header and learned:
                commands = (each.command for each in logged_commands(header, journal))
                later = {each.id: each.held for each in commands if isinstance(each, SetMute)}
                mutes = read_saved(learned).mutes | later
                return {key: replace(held, mute=replace(held.mute, anomalies=0)) for key, held in mutes.items() if held}
        return {}

    def _inherit(self, name: str) -> FormerShard:
        if self._assigned.shard not in (ALL, "0"):
            # Partition 0 resolves the former shard's incidents, which must happen before this one opens any again.
            raise UnavailableError("partition 0 has yet to take over the state from before `shard_by`")
        checkpoints = Checkpoints(self._store, self._config.name, name)
        header, _, journal, _ = checkpoints.load(CheckpointHeader, JournalEntry)
        deltas = [entry.outbox for entry in journal if entry.outbox]
        return FormerShard(checkpoints, header.outbox if header else None, deltas)


def former_shards(config: Config, store: Store) -> list[str]:
    """The shards that the store has had under the other setting of `shard_by`."""
    return [name for name in store.shards() if (name == ALL) == bool(config.shard_by)]
