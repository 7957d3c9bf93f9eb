"""Every file that matches a glob, now or later, as one stream in time order.

Each name is followed by its own `FileReader`, which also reads what rotation makes of it. So a match that is a rotated
or renamed copy of another is not followed as well.
"""

import glob
import logging
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder
from streamdetect.sources.file import FileReader, Rotations, holds
from streamdetect.sources.merge import Partition, TimeMerge
from streamdetect.sources.positions import FileMark, FilePosition, FileProgress, FileSetPosition, Position
from streamdetect.sources.reader import ALL, NAP_SECONDS, OTHER_SOURCE, READ_SECONDS, Gap, Idle, SingleReader

LIST_SECONDS = 0.5  # less than LINGER_SECONDS, so that a rotation is noticed before any reader acts on it
AHEAD_EVENTS = 1_000  # a file is read on while fewer of its events than this wait in the merge
FILES_PER_NAP = 20

_NUMBERED = re.compile(r"(?=([._-])([0-9][0-9T:._-]*)(\.[A-Za-z]\w*)?$)")
_DATE = re.compile(r"20\d\d[._-]?[01]\d[._-]?[0-3]\d")

log = logging.getLogger(__name__)


class FollowedFile:
    """A reader runs ahead of the merge, so this keeps its positions until their events have been returned."""

    def __init__(self, reader: FileReader, partition: Partition, taken: int) -> None:
        self.reader = reader
        self.partition = partition
        self._taken = taken  # the events that an earlier run returned, which are read again and left out
        self._positions = deque([(0, reader.position(ALL))])  # each after that many events

    def read(self, merge: TimeMerge) -> bool:
        """False if there is nothing to do for now."""
        batch = self.reader.step()
        start = self._positions[-1][0]
        stop = start + len(batch or ())
        if stop == start:
            self._positions.pop()
        self._positions.append((stop, self.reader.position(ALL)))
        if batch and stop > self._taken:
            batch = batch.slice(max(0, self._taken - start), len(batch))
            times = np.zeros(len(batch)) if batch.time is None else batch.time
            merge.add(self.partition, batch, times, np.arange(stop - len(batch), stop))
        self.progress(merge)
        return batch is not None

    def waiting(self, merge: TimeMerge) -> int:
        offset = merge.next_offset(self.partition)
        return 0 if offset is None else self._positions[-1][0] - offset

    def gaps(self) -> list[Gap]:
        if gaps := self.reader.take_gaps():
            self._taken = 0  # those events are gone, and the next ones are new
        return gaps

    def progress(self, merge: TimeMerge) -> FileProgress:
        positions = self._positions
        returned = max(self._taken, positions[-1][0] - self.waiting(merge))
        while len(positions) > 1 and positions[1][0] <= returned:
            positions.popleft()
        count, start = positions[0]
        return FileProgress(
            start, returned - count, positions[1][1] if returned > count and len(positions) > 1 else start
        )


class FileSetReader(SingleReader):
    lag_unit = "bytes"

    def __init__(self, pattern: str, decoder: Decoder) -> None:
        super().__init__()
        folder = Path(re.split(r"[*?\[]", pattern)[0] + "name").parent
        if not folder.is_dir():
            raise InputError(f"cannot read {pattern}: there is no folder {folder}. Check `source` in the config.")
        self._pattern = pattern
        self._decoder = decoder
        self._files: dict[str, FollowedFile] = {}
        self._merge = TimeMerge()
        self._opened = 0
        self._listed = 0
        self._next_listing = 0.0
        self._rotated: set[str] = set()
        self._originals: set[Path] = set()  # no reader may take one of these for a rotated copy of its own
        self._unreadable: set[str] = set()
        self._ends: dict[str, FilePosition] = {}
        self._history_ends: dict[str, FilePosition] | None = None

    def _start(self, position: Position | None, history: float | None) -> None:
        self.close()
        saved = position if isinstance(position, FileSetPosition) else self._converted(position)
        self._listed, self._rotated = saved.listed, set(saved.rotated)
        self._list(saved.files, skip=position is None and history == 0)
        self._ends = {name: file.reader.end(ALL) for name, file in self._files.items()}
        self._history_ends = self._ends if position is None else saved.history_ends
        if not self._files:
            log.warning("no file matches %s yet", self._pattern)

    def _converted(self, position: Position | None) -> FileSetPosition:
        """When one path is widened to a glob, that file is not read again."""
        if isinstance(position, FilePosition) and position.mark.boundary:
            for name in self._matches():
                if Rotations(Path(name)).find(position.mark):
                    return FileSetPosition({name: FileProgress(position, 0, position)})
        if position is not None:
            self._report_gap(OTHER_SOURCE)
        return FileSetPosition({})

    def _matches(self) -> list[str]:
        return sorted(filter(os.path.isfile, glob.glob(self._pattern, recursive=True)))  # noqa: PTH207 - may be absolute

    def _list(self, saved: dict[str, FileProgress], skip: bool = False) -> None:
        """Follow the new matches, and those in `saved`. With `skip`, what they hold already is left out."""
        now, matches = time.time_ns(), self._matches()
        marks = {name: file.reader.position(ALL).mark for name, file in self._files.items()}
        marks |= {name: progress.start.mark for name, progress in saved.items()}
        renamed = self._find_moved(marks, matches)
        copies = self._find_rotated({*matches, *marks})
        self._originals = {Path(name) for name in matches if name not in copies and not name.endswith(".gz")}
        for name, new_name in renamed.items():
            if name in self._files:
                file = self._files[new_name] = self._files.pop(name)
                moved, file.reader = file.reader, self._open(new_name, file.reader.position(ALL))
                moved.close()
        saved = {renamed.get(name, name): progress for name, progress in saved.items()}
        for name in sorted({*matches, *saved}.difference(copies, self._files)):
            if name.endswith(".gz") or not self._can_read(name):
                continue
            progress = saved.get(name)
            # Start at the oldest rotated copy that matches too, or that was written since the last listing.
            is_first = not self._listed and name not in copies.values()
            start = None if skip or is_first else FilePosition(0, FileMark(modified=self._listed))
            reader = self._open(name, progress.start if progress else start, 0 if skip else None)
            self._files[name] = FollowedFile(reader, (name, self._opened), progress.taken if progress else 0)
            self._opened += 1
        for name, file in list(self._files.items()):
            if not file.waiting(self._merge) and (name in copies or file.reader.is_gone()):
                self._files.pop(name).reader.close()
        self._listed, self._next_listing = now, time.monotonic() + LIST_SECONDS

    def _find_moved(self, marks: dict[str, FileMark], matches: list[str]) -> dict[str, str]:
        """The new name of each file that was renamed. If that was a rotation, its scheme is noted instead."""
        renamed: dict[str, str] = {}
        for name, mark in marks.items():
            if not mark.boundary or holds(Path(name), mark):
                continue
            for other in matches:
                schemes = [scheme for scheme, origin, _ in _schemes(other) if origin == name]
                if (schemes or other not in marks) and not other.endswith(".gz") and holds(Path(other), mark):
                    self._rotated.update(schemes)
                    renamed |= {} if schemes else {name: other}
        return renamed

    def _find_rotated(self, names: set[str]) -> dict[str, str]:
        """The names that are rotated copies, each with that of its original."""
        copies, in_use = {}, set()
        for name in names:
            for scheme, origin, is_sure in _schemes(name):
                if scheme in self._rotated or (is_sure and origin in names):
                    copies[name] = origin
                    in_use.add(scheme)
        self._rotated = in_use
        return copies

    def _can_read(self, name: str) -> bool:
        """A file that turns up unreadable does not stop the others, and is tried again at each listing."""
        if not self._is_resumed or os.access(name, os.R_OK):
            self._unreadable.discard(name)
            return True
        if name not in self._unreadable and Path(name).exists():
            self._unreadable.add(name)
            self._report_gap(f"{name} is left out until this user is permitted to read it.")
        return False

    def _open(self, name: str, position: FilePosition | None, history: float | None = None) -> FileReader:
        reader = FileReader(Path(name), self._decoder, lambda path: path in self._originals)
        reader.resume(ALL, position, history)
        return reader

    def _next(self) -> Batch | Idle:
        deadline = time.monotonic() + READ_SECONDS
        while not self._reports:
            if time.monotonic() >= self._next_listing:
                self._list({})
            behind = [file.partition for name, file in self._files.items() if self._read_ahead(name, file)]
            if batch := self._merge.release(behind):
                return batch
            if not behind and self._history_ends is not None:
                self._history_ends = None
            elif time.monotonic() >= deadline:
                return Idle.WAITING if behind else Idle.QUIET
            else:
                time.sleep(min(LIST_SECONDS, NAP_SECONDS * (1 + len(self._files) // FILES_PER_NAP)))
        return Idle.WAITING

    def _read_ahead(self, name: str, file: FollowedFile) -> bool:
        """Returns whether the file may have more. Nothing past the history is read until all of that is returned."""
        ends = self._history_ends
        while ends is None or (name in ends and not file.reader.has_passed(ALL, ends[name])):
            self._reports += file.gaps()
            if file.waiting(self._merge) >= AHEAD_EVENTS or not file.read(self._merge):
                return not file.reader.is_at_end
        return False

    def position(self, shard: str) -> Position:
        files = {name: file.progress(self._merge) for name, file in self._files.items()}
        return FileSetPosition(files, self._listed, sorted(self._rotated), self._history_ends)

    def end(self, shard: str) -> Position:
        return FileSetPosition({name: FileProgress(end, 0, end) for name, end in self._ends.items()})

    def has_passed(self, shard: str, position: Position) -> bool:
        there = position.files if isinstance(position, FileSetPosition) else {}
        return all(self._has_returned(self._files[name], there[name]) for name in there.keys() & self._files)

    def _has_returned(self, file: FollowedFile, there: FileProgress) -> bool:
        here = file.progress(self._merge)
        if file.reader.is_at_end and not file.waiting(self._merge):
            return True
        if here.start.place == there.start.place:
            return here.taken >= there.taken
        return here.start.place >= there.stop.place

    def lag(self) -> int:
        return sum(file.reader.lag() or 0 for file in self._files.values())

    def close(self) -> None:
        for file in self._files.values():
            file.reader.close()
        self._files, self._merge = {}, TimeMerge()


def _schemes(name: str) -> Iterator[tuple[str, str, bool]]:
    """Each way in which this could be a rotated copy: its name with # for the number, and the original's name.

    The third item is whether the name alone shows that. app.log.1 does, but app-1.log may be another worker's log.
    """
    name = name.removesuffix(".gz")
    for match in _NUMBERED.finditer(name):
        stem, (mark, number, suffix) = name[: match.start()], match.groups("")
        is_dated = bool(_DATE.match(number))
        yield stem + mark + ("#date" if is_dated else "#") + suffix, stem + suffix, is_dated or not suffix
