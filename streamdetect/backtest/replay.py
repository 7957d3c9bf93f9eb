"""One pass of events through a fresh monitor."""

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from streamdetect.backtest.evaluation import Evaluator, GroundTruth
from streamdetect.backtest.gaps import GapFinder
from streamdetect.backtest.incidents import IncidentLog
from streamdetect.backtest.outputs import ScoresFile
from streamdetect.config import Config
from streamdetect.config.sources import FileSource, Source
from streamdetect.errors import InputError
from streamdetect.events import Batch, read_file
from streamdetect.events.rejection import NEARLY_ALL
from streamdetect.monitor import Change, LabelBatch, LabelReader, Monitor, Result
from streamdetect.sources.history import SourceHistory

if TYPE_CHECKING:
    from streamdetect.backtest.report import Recorder


def _schedule_labels(monitor: Monitor, source: Source) -> None:
    """Give the monitor all that the source holds, as `run` does at its start. It keeps each label until its time."""
    config, reader = monitor.config, LabelReader(monitor.config)
    if isinstance(source, FileSource):
        batches: Iterable[Batch] = (batch for file in source.files() for batch, _ in read_file(file, reader.decoder))
    else:
        everything = replace(config.storage, history=None)
        batches = SourceHistory(replace(config, source=source, storage=everything)).read(reader.decoder)
    try:
        parts = [reader.read(batch, is_first=not number) for number, batch in enumerate(batches)]
    except InputError as error:
        raise InputError(f"`labels.source`: {error}") from None
    if parts:
        ids, anomalous, at = (np.concatenate([part[column] for part in parts]) for column in range(3))
        keys = {field: np.concatenate([part.keys[field] for part in parts]) for field in parts[0].keys}
        if np.mean(~(labels := LabelBatch(ids, anomalous, at, keys)).readable) >= NEARLY_ALL:
            raise InputError(f"the labels in `labels.source` cannot be read: each needs {reader.needs}.")
        monitor.take_labels(labels)


class Replay:
    def __init__(
        self,
        config: Config,
        scores: IO[bytes] | None,
        truth: GroundTruth | None = None,
        *,
        charts: bool = False,
        ranges: bool = False,
    ) -> None:
        self.monitor = Monitor.from_config(config)
        if config.labels and config.labels.source:
            _schedule_labels(self.monitor, config.labels.source)
        self.incidents = IncidentLog()
        self.gaps = GapFinder(config)
        self.scores = ScoresFile(scores, self.monitor, ranges=ranges) if scores else None
        self.evaluator = Evaluator(config) if truth else None
        self._truth = truth
        self.recorder: Recorder | None = None
        if charts:
            from streamdetect.backtest import report

            self.recorder = report.Recorder(self.monitor)

    def process(self, batch: Batch) -> Result:
        if self._truth and self.evaluator:
            labels = self._truth.read(batch)
            self._truth.feed(self.monitor, batch, labels)
            self.evaluator.add(batch, labels, result := self.monitor.process(batch))
        else:
            result = self.monitor.process(batch)
        if batch.time is not None:
            self.gaps.extend(batch.time)
        self._keep_resolved(result.changes)
        return result

    def finish(self) -> None:
        self._keep_resolved(self.monitor.finish().changes)
        self.incidents.add(firing := self.monitor.firing())
        if self.recorder:
            self.recorder.note([Change("updated", incident) for incident in firing])
            self.recorder.keep(firing)

    def close(self) -> None:
        self.incidents.close()
        if self.evaluator:
            self.evaluator.close()

    def _keep_resolved(self, changes: list[Change]) -> None:
        self.incidents.add(change.incident for change in changes if change.kind == "resolved")
        if self.recorder:
            self.recorder.note(changes)
