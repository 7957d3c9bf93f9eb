"""The monitor: every watch of a config, on one clock."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np

from streamdetect.arrays import Array
from streamdetect.config import Config, WatchConfig, load_config
from streamdetect.errors import ConfigError, UnknownIncidentError, VerdictError
from streamdetect.events import Batch, Column, Decoder, Rejection
from streamdetect.events.decoder import Events
from streamdetect.monitor.archive import Record
from streamdetect.monitor.chain import run_chain
from streamdetect.monitor.clock import UNSET, Clock, Timeline
from streamdetect.monitor.incidents.incident import Change, Incident, Verdict, iso
from streamdetect.monitor.labels.feedback import Feedback, LabelStatus
from streamdetect.monitor.labels.given import read_given
from streamdetect.monitor.reporter import Shard
from streamdetect.monitor.result import Result
from streamdetect.monitor.tracker import Tracker
from streamdetect.monitor.training import pupils_among, train
from streamdetect.monitor.watch import Watch, WatchStatus
from streamdetect.state.migrations import FORMAT, migrated
from streamdetect.stateful import State, pack, unpack

_SAMPLES = 20
_WHOLE = Shard()


class Monitor:
    """Scores and incidents depend on the sequence of events, labels and ticks, not on how it is cut into calls."""

    def __init__(self, config: Config, shard: Shard) -> None:
        self.config, self.shard = config, shard
        self.decoder = Decoder(config.schema)
        self.watches = {name: Watch(name, config, shard) for name in config.watches}
        self._chain = [self.watches[name] for name in config.scoring_order()]
        learners = [watch.examples for watch in self._chain if watch.examples]
        self.feedback = Feedback(config, learners) if config.labels else None
        delays = [watch.subject.delay for watch in self.watches.values() if watch.config.aggregated]
        self.clock = Clock(tolerance=min(delays, default=30.0))
        self._fields = config.schema.fields
        self.events = 0
        self.rejected = {reason.name.lower(): 0 for reason in Rejection if reason}
        self.samples: list[tuple[str, str]] = []  # of the latest rejected events, each with its reason
        self.present: list[str] = []  # the fields that some event has held
        self.restarted: list[str] = []  # the watches that `restore` found edited
        self.leftovers: list[Change] = []  # which resolve the incidents of edited and removed watches

    @classmethod
    def from_config(
        cls, config: Config | Mapping[str, Any] | str | Path, saved: bytes | None = None, shard: Shard = _WHOLE
    ) -> "Monitor":
        """Watches go on from `saved` where they can. The others start afresh, on the config's `train` file if any."""
        monitor = cls(config if isinstance(config, Config) else load_config(config), shard)
        restored = monitor.restore(saved) if saved else []
        if monitor.config.train and (pupils := pupils_among(monitor._chain, restored, monitor.config, shard)):
            train(pupils, Path(monitor.config.train), monitor.decoder, monitor.clock.tolerance)
        return monitor

    @property
    def now(self) -> float | None:
        """The event time reached, in epoch seconds."""
        return self.clock.now if self.clock.now > UNSET else None

    @property
    def scheduled_labels(self) -> int:
        """How many labels are waiting for event time to reach their `at`."""
        return len(self.feedback.ledger.scheduled) if self.feedback else 0

    def process(self, events: Events) -> Result:
        """Score one event (a dict), several (a list of dicts), or columns (a dict of arrays, or a data frame)."""
        batch = self.decoder.anything(events)
        self._take_stock(batch)
        parts = []
        while len(batch):
            timeline = self.clock.follow(batch, self.events)
            steps = len(timeline.now)
            run = batch if steps == len(batch) else batch.slice(0, steps)
            with self._labelled(run, timeline) as computed:
                results = run_chain(self._chain, run, timeline, computed)
            parts.append(Result.of({name: results[name] for name in self.watches}))
            self.events += steps
            if self.clock.misled:
                parts.append(self._rewind())
            if steps == len(batch):
                break
            batch = batch.slice(steps, len(batch))
        return parts[0] if len(parts) == 1 else Result.joined(self.watches, parts)

    def label(self, ids: Any, anomalous: Any = True, at: Any = None) -> None:
        """Say of earlier events, by their `id`, whether they were anomalous. Each argument is one value or several.

        A label counts from the next event on, or with `at`, once event time has reached that, in epoch seconds.
        """
        self.take_labels(*read_given(ids, anomalous, at))

    def take_labels(self, codes: Array, anomalous: Array, at: Array) -> None:
        """`label`, for ids that are already codes. `at` is minus infinity for a label that counts at once."""
        if not self.feedback:
            raise ConfigError(
                "this monitor keeps no events to label. Add `id` and `labels: {wait: 30d}` to its config."
            )
        self.feedback.ledger.schedule(codes, anomalous, at)
        standstill = Timeline(np.array([np.nan]), np.array([self.feedback.ledger.now]), np.array([False]), self.events)
        with self.feedback.following(self.decoder.records([]), standstill):
            pass

    def label_status(self) -> LabelStatus | None:
        return self.feedback.status() if self.feedback else None

    def tick(self, time: float) -> Result:
        """Event time has reached `time`, in epoch seconds, and the stream held nothing more."""
        return self._idle(time, last=False)

    def finish(self) -> Result:
        """The stream has ended: open windows close as they stand. Firing incidents stay firing."""
        return self._idle(UNSET, last=True)

    def firing(self) -> list[Incident]:
        return [incident for watch in self.watches.values() for incident in watch.reporter.tracker.firing()]

    def incidents(self) -> list[Incident]:
        """Those firing, and the resolved ones still kept, in the order in which they opened."""
        trackers = [watch.reporter.tracker for watch in self.watches.values()]
        resolved = [record.incident for tracker in trackers for record in tracker.archive.mentioning("")]
        return sorted(resolved + self.firing(), key=lambda incident: (incident.position, incident.id))

    def incident(self, incident: str) -> Incident:
        return self._find(incident)[1].incident

    def mark(self, incident: str, verdict: Literal["normal", "real"], by: str = "", at: str | None = None) -> Result:
        """After "normal", the same behaviour of that entity no longer alerts. After "real", it is never adopted."""
        if verdict not in ("normal", "real"):
            raise VerdictError(f"a verdict is 'normal' or 'real', not {verdict!r}.")
        return self._give(incident, verdict, by, at)

    def undo(self, incident: str, by: str = "", at: str | None = None) -> Result:
        """Take back a verdict or an adoption."""
        return self._give(incident, "undone", by, at)

    def status(self) -> list[WatchStatus]:
        return [watch.status() for watch in self.watches.values()]

    def absent_fields(self) -> list[str]:
        """The fields that the config reads and no event has held."""
        present = set(self.present)
        return [field for field in self._fields if field not in present]

    def state(self) -> State:
        """A copy that later events do not alter, quick to take. `save` is this, packed."""
        return {
            "format": FORMAT,
            "timed": self.config.time is not None,
            "clock": self.clock.state(),
            "events": self.events,
            "rejected": dict(self.rejected),
            "present": list(self.present),
            "labels": self.feedback.state() if self.feedback else None,
            "watches": {name: watch.state() for name, watch in self.watches.items()},
        }

    def save(self) -> bytes:
        """Everything learned so far, as data that `restore` reads without running any of it."""
        return pack(self.state())

    def restore(self, saved: bytes) -> list[str]:
        """Go on from where a monitor was saved. Returns the watches restored: those whose learning was not edited."""
        state = unpack(saved)
        state = migrated("monitor", state, state.get("format"))
        self.clock.restore(state["clock"])
        self.events, self.present = state["events"], state["present"]
        self.rejected |= state["rejected"]
        if self.feedback and state["labels"]:
            self.feedback.restore(state["labels"])
        restored = []
        for name, stored in state["watches"].items():
            if name in self.watches and stored["meaning"] == self.watches[name].meaning:
                self.watches[name].restore(stored)
                restored.append(name)
                continue
            self.restarted += [name] if name in self.watches else []
            tracker = Tracker(self.config.name, self.shard.name, name, WatchConfig(), timed=state["timed"])
            tracker.restore(stored["reporter"]["tracker"])
            self.leftovers += tracker.resolve_all()
        return restored

    def _labelled(self, batch: Batch, timeline: Timeline) -> AbstractContextManager[dict[str, Column]]:
        return self.feedback.following(batch, timeline) if self.feedback else nullcontext({})

    def _find(self, incident: str) -> tuple[Watch, Record]:
        for watch in self.watches.values():
            if record := watch.reporter.tracker.find(incident):
                return watch, record
        raise UnknownIncidentError(f"there is no incident {incident!r}, or it is too old to be kept.")

    def _give(self, incident: str, kind: Literal["normal", "real", "undone"], by: str, at: str | None) -> Result:
        watch, record = self._find(incident)
        watch.verdicts.give(record, Verdict(kind, by, at or (self.now and iso(self.now)) or None))
        return Result.joined(self.watches, [], watch.reporter.tracker.take_changes())

    def _take_stock(self, batch: Batch) -> None:
        if np.count_nonzero(batch.rejected):
            for reason, count in zip(*np.unique(batch.rejected[batch.rejected != 0], return_counts=True), strict=True):
                self.rejected[Rejection(reason).name.lower()] += int(count)
            self.samples = [*self.samples, *((reason.name.lower(), text) for reason, text in batch.samples)][-_SAMPLES:]
        self.present += [field for field in self.absent_fields() if not batch.column(field).missing.all()]

    def _idle(self, time: float, *, last: bool) -> Result:
        if self.config.time is None:
            return Result.joined(self.watches, [])
        timeline, nothing = self.clock.tick(time, self.events), self.decoder.records([])
        with self._labelled(nothing, timeline):
            changes = [each for watch in self.watches.values() for _, each in watch.idle(nothing, timeline, last=last)]
        return Result.joined(self.watches, [], changes)

    def _rewind(self) -> Result:
        """The clock was led far ahead. What waits for it to move would wait for ever, so that ends here."""
        changes = self.finish().changes
        for watch in self.watches.values():
            changes += watch.reporter.tracker.resolve_all()
            watch.adoption.start_over()
        if self.feedback:
            self.feedback.ledger.rewind(float(self.clock.latest.max()))
        self.clock.rewind()
        return Result.joined(self.watches, [], changes)
