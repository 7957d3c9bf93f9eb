"""Replay files in time order, writing scores in input order and incidents in their final state."""

import errno
import math
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from streamdetect.arrays import keep_freed_memory
from streamdetect.backtest.evaluation import GroundTruth
from streamdetect.backtest.inputs import (
    InputFile,
    InputSource,
    RejectionCounts,
    explain_absent,
    first_names,
    gathered,
    open_input,
)
from streamdetect.backtest.outputs import staged
from streamdetect.backtest.replay import Replay
from streamdetect.backtest.result import ScanResult
from streamdetect.backtest.sorting import DiskSort, KeyedRows, TieBreak, TimeOrder, keyed_by_time, ranks
from streamdetect.config import Config
from streamdetect.config.sources import FileSource
from streamdetect.errors import InputError, StreamdetectError
from streamdetect.events import Batch, Decoder

# Takes the stage's name, the amount done and the total, which is None for a pipe.
Progress = Callable[[str, int, int | None], None]

LONG_READ_BYTES = 8 << 20  # a file of this size takes much longer to read than to open and sample


def scan(
    paths: Sequence[Path],
    config: Config,
    *,
    scores: Path | None = None,
    incidents: Path | IO[bytes] | None = None,
    report: Path | None = None,
    ranges: bool = False,
    top: int = 10,
    keep_order: bool = False,
    truth: GroundTruth | None = None,
    keep_state: Callable[[bytes], None] | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> ScanResult:
    """Replay `paths`, of which `-` is standard input, or else the source. Outputs are written only if all goes well."""
    reads_labels = _reads_label_source(config, truth, of_files=bool(paths))
    if config.labels and not reads_labels:
        config = replace(config, labels=replace(config.labels, source=None, name=config.labels.plural))
    spare_id = None
    if not (reads_labels or keep_state):  # no label will come by id, so it is only shown, and only if the files have it
        config, spare_id = replace(config, id=None), config.id
    config = truth.applied_to(config) if truth else config
    if not paths and isinstance(config.source, FileSource):
        paths = config.source.files()
        for path in paths:
            if path.is_dir() or not os.access(path, os.R_OK):
                raise InputError(f"cannot read {path}. Check `source` in the config, or name a FILE.")
    with _explaining_write_errors(), ExitStack() as stack:
        scores_file = stack.enter_context(staged(scores)) if scores else None
        incidents_file = stack.enter_context(staged(incidents)) if isinstance(incidents, Path) else incidents
        report_file = stack.enter_context(staged(report)) if report else None
        inputs = [stack.enter_context(open_input(path)) for path in paths] or [InputSource(config)]
        if spare_id and not all(_may_hold(file, spare_id, config) for file in inputs):
            config = _without_showing(config, spare_id)
        job = Scan(inputs, config, scores_file, truth, progress, charts=bool(report), ranges=ranges)
        stack.callback(job.close)
        job.run(keep_order)
        saved = job.replay.monitor.save() if keep_state else b""  # before the end closes the open windows
        job.finish()
        if incidents_file:
            job.replay.incidents.write(incidents_file)
        found = job.result(top)
        if report_file and job.replay.recorder:
            from streamdetect.backtest.report import render

            names = [file.name for file in inputs]
            report_file.write(render(names, config, found, job.replay.incidents, job.replay.recorder))
        # Flush all first, so that a full disk raises before any output has replaced an existing file.
        for file in filter(None, (scores_file, incidents_file, report_file)):
            file.flush()
        if keep_state:
            keep_state(saved)
        return found


def _reads_label_source(config: Config, truth: GroundTruth | None, *, of_files: bool) -> bool:
    """Not if the input's own labels are fed back instead. A scan of files also connects to no server."""
    if not (config.labels and config.labels.source) or (truth and truth.delay is not None):
        return False
    return isinstance(config.labels.source, FileSource) or not of_files


def _may_hold(file: InputFile, field: str, config: Config) -> bool:
    """Whether its first events have the field. A pipe or a server cannot be tried beforehand."""
    if not file.size or field in config.optional:
        return True
    try:
        batch, _ = next(file.read(Decoder(config.schema)), (None, 0))
    except InputError:  # a CSV header lacks it, or has another fault that the scan itself will report
        return False
    return batch is None or not batch.column(field).missing.all()


def _without_showing(config: Config, field: str) -> Config:
    watches = {name: replace(each, show=[f for f in each.show if f != field]) for name, each in config.watches.items()}
    return replace(config, watches=watches)


@contextmanager
def _explaining_write_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StreamdetectError(
            f"Cannot write: {error}. Make room for the outputs, and in {tempfile.gettempdir()}, where events are "
            "sorted and incidents are kept; TMPDIR chooses another folder for those."
        ) from None


class Scan:
    """Scores the input as it is read, trusting it to be in order.

    From the first event that is not, the rest goes into a sort, and the monitor only counts the events that `run` would
    drop as late. What came before is then read again and added to the sort, and a fresh monitor scores the result.
    """

    def __init__(
        self,
        inputs: Sequence[InputFile],
        config: Config,
        scores: IO[bytes] | None,
        truth: GroundTruth | None,
        progress: Progress,
        *,
        charts: bool,
        ranges: bool,
    ) -> None:
        self._new_replay = partial(Replay, config, scores, truth, charts=charts, ranges=ranges)
        self.replay = self._new_replay()
        self._decoder = Decoder(config.schema_with(truth.label.fields if truth else []))
        self._absent = list(self._decoder.schema.required)  # the fields that no event has held
        self._inputs = inputs
        self._config = config
        self._progress = progress
        self._stage = "Scoring"
        self._rejections = RejectionCounts()
        self._orders = [TimeOrder(file.name) for file in inputs]
        self._overall = TimeOrder("")
        self._sorting = False
        self._by_time = DiskSort()
        self._ties: dict[int, TieBreak] = {}  # by file, as guessed when its first events went into the sort
        self._late_unsorted: dict[str, int] = {}

    def run(self, keep_order: bool) -> None:
        keep_freed_memory()
        self._read_through(keep_order)
        if self._rejections.nearly_all:
            raise self._unreadable()
        if self._sorting:
            self._replay_sorted()

    def finish(self) -> None:
        self.replay.finish()
        if self._rejections.events and self._absent:
            raise InputError(explain_absent(self._absent, first_names(self._inputs[0], self._config.schema)))

    def result(self, top: int) -> ScanResult:
        monitor, incidents, evaluator = self.replay.monitor, self.replay.incidents, self.replay.evaluator
        times, replayed_in_order = self._overall, self._sorting or not self._overall.falls
        return ScanResult(
            events=monitor.events,
            span=(times.earliest, times.latest) if times.earliest <= times.latest else None,
            in_order=not times.falls,
            sorted=self._sorting,
            incidents=incidents.count,
            pages=incidents.pages,
            highest=incidents.highest(top),
            watches=monitor.status(),
            rejected=self._rejections.by_reason,
            evaluation=evaluator.evaluate(incidents, monitor) if evaluator else None,
            labels=monitor.label_status(),
            late_unsorted=self._late_unsorted,
            short_of_memory=list(monitor.lost_to_memory()),
            gaps=self.replay.gaps.count if replayed_in_order else 0,
            longest_gaps=self.replay.gaps.longest if replayed_in_order else [],
        )

    def close(self) -> None:
        self.replay.close()
        self._by_time.close()

    def _guess_ranks(self) -> list[int]:
        """Rank the files by their first events, or by name if they are so short that a second sort would cost little.

        Reading those events now also reports a wrong header before a long scan.
        """
        starts = [TimeOrder(file.name) for file in self._inputs]
        if 0 < LONG_READ_BYTES * (len(starts) - 1) < sum(file.size or 0 for file in self._inputs):
            for file, start in zip(self._inputs, starts, strict=True):
                for batch, _ in islice(file.read(self._decoder), 1 if file.size else 0):
                    if batch.time is not None:
                        start.extend(batch.time)
        return ranks(starts)

    def _read_through(self, keep_order: bool) -> None:
        for number, rank in enumerate(self._guess_ranks()):
            file, order, start = self._inputs[number], self._orders[number], self._rejections.events
            for batch in self._batches(file):
                position, previous = self._rejections.events, order.last
                self._check(batch, file.name, position - start)
                if batch.time is not None:
                    order.extend(batch.time)
                    self._overall.extend(batch.time)
                if self._overall.falls and not keep_order:
                    self._sorting, self._stage = True, "Reading"
                    if self._files_are_in_order:
                        self.replay.monitor.count_late(batch)
                    ties = self._ties.setdefault(number, TieBreak(rank, order.direction))
                    self._sort(batch, position, previous, ties)
                else:
                    result = self.replay.process(batch)
                    if scores := self.replay.scores:
                        scores.write(scores.rows_of(result))

    def _check(self, batch: Batch, name: str, before: int) -> None:
        """Note what is wrong with a batch that follows `before` events of the file called `name`."""
        self._rejections.add(batch, name, before)
        if self._rejections.unreadable:
            raise self._unreadable()
        if math.isnan(self._overall.last) and (event_time := self._decoder.schema.event_time):
            event_time.check_first(batch, name)

    def _sort(self, batch: Batch, position: int, previous: float, ties: TieBreak) -> None:
        self._by_time.add(keyed_by_time(batch.only(self._decoder.schema.read_later), position, previous, ties))

    def _sort_the_start(self, events: int) -> None:
        """Add the input's first `events` to the sort. If a guess about ties was wrong, sort all of it again."""
        ties = list(map(TieBreak, ranks(self._orders), (order.direction for order in self._orders)))
        if any(ties[number] != guess for number, guess in self._ties.items()):
            self._by_time.close()
            self._by_time, events = DiskSort(), self._rejections.events
        self._stage, position = "Sorting", 0
        for file, own in zip(self._inputs, ties, strict=True):
            order, batches = TimeOrder(file.name), self._batches(file)
            while position < events and (batch := next(batches, None)):
                batch = batch.slice(0, events - position)
                assert batch.time is not None
                self._sort(batch, position, order.last, own)
                order.extend(batch.time)
                position += len(batch)

    @property
    def _files_are_in_order(self) -> bool:
        """`run` merges files by time, so a step back from one file to the next would make no event late there."""
        return self._overall.falls == sum(order.falls for order in self._orders)

    def _replay_sorted(self) -> None:
        if self._files_are_in_order:
            watches = self.replay.monitor.watches.items()
            self._late_unsorted = {name: watch.outcomes["late"] for name, watch in watches if watch.outcomes["late"]}
        self._sort_the_start(self.replay.monitor.events)
        self.replay.close()
        self.replay = self._new_replay()
        scores, total = self.replay.scores, self._rejections.events
        with closing(DiskSort()) as by_position:
            for rows in self._counted(self._by_time, "Scoring", total):
                assert rows.events is not None
                result = self.replay.process(rows.events)
                if scores:
                    by_position.add(KeyedRows(rows.values, scores.rows_of(result)))
            if scores:
                for rows in self._counted(by_position, "Writing", total):
                    scores.write(rows.values)

    def _unreadable(self) -> InputError:
        schema = self._config.schema
        names = first_names(self._inputs[0], schema)
        misnamed = [field for field in schema.event_time.fields if field not in names] if schema.event_time else []
        if names and misnamed and self._rejections.by_reason[0].reason == "bad_time":
            return InputError(explain_absent(misnamed, names))
        return InputError(self._rejections.explain())

    def _batches(self, file: InputFile) -> Iterator[Batch]:
        sizes = [each.size for each in self._inputs]
        before = sum(filter(None, sizes[: self._inputs.index(file)]))
        total = None if None in sizes else sum(filter(None, sizes))
        for batch, done in gathered(self._chunks(file)):
            yield batch
            self._progress(self._stage, before + done, total)

    def _chunks(self, file: InputFile) -> Iterator[tuple[Batch, int]]:
        """Columns that a sort will not keep are dropped here already, which spares joining them."""
        for batch, done in file.read(self._decoder):
            self._absent = [field for field in self._absent if batch.column(field).missing.all()]
            yield batch.only(self._decoder.schema.read_later) if self._sorting else batch, done

    def _counted(self, parts: DiskSort, stage: str, total: int) -> Iterator[KeyedRows]:
        done = 0
        for rows in parts:
            yield rows
            done += len(rows)
            self._progress(stage, done, total)
