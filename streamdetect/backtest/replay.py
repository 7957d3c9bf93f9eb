"""One pass of events through a fresh monitor."""

from typing import IO, TYPE_CHECKING

from streamdetect.backtest.evaluation import Evaluator, GroundTruth
from streamdetect.backtest.gaps import GapFinder
from streamdetect.backtest.incidents import IncidentLog
from streamdetect.backtest.outputs import ScoresFile
from streamdetect.config import Config
from streamdetect.events import Batch
from streamdetect.monitor import Change, Monitor, Result

if TYPE_CHECKING:
    from streamdetect.backtest.report import Recorder


class Replay:
    def __init__(
        self, config: Config, scores: IO[bytes] | None, truth: GroundTruth | None = None, *, charts: bool = False
    ) -> None:
        self.monitor = Monitor.from_config(config)
        self.incidents = IncidentLog()
        self.gaps = GapFinder(config)
        self.scores = ScoresFile(scores, list(config.watches)) if scores else None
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
