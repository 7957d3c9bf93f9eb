"""Events from a file as it grows, and as it is rotated."""

import glob
import gzip
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase, FileIO
from pathlib import Path

from msgspec.structs import replace

from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, Rejection, StreamReader
from streamdetect.sources.pipe import PipeReader
from streamdetect.sources.positions import FileMark, FilePosition, Position
from streamdetect.sources.reader import (
    CHUNK_BYTES,
    NAP_SECONDS,
    OTHER_SOURCE,
    READ_SECONDS,
    Gap,
    Idle,
    Reader,
    SingleReader,
)

LINGER_SECONDS = 1.0  # the old file is read this long after a rename, since a program's workers switch one by one
MOVED_SECONDS = 3600  # a file that was moved away, with none in its place, may be written to for this long
RECENT_BYTES = 256
UNREADABLE = (OSError, EOFError, zlib.error)


def follow(path: Path, decoder: Decoder) -> Reader:
    with _explained(path):
        if path.is_fifo() or path.is_char_device():
            return PipeReader(FileIO(path), str(path), decoder, follow=True)
    if path.suffix == ".gz":
        raise InputError(f"{path} is compressed, so it cannot be followed. Use `streamdetect scan`, or `source: -`.")
    return FileReader(path, decoder)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        name, cause = getattr(error, "filename", None) or path, getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name}: {cause}. Check `source` in the config.") from None


class FileReader(SingleReader):
    lag_unit = "bytes"

    def __init__(self, path: Path, decoder: Decoder, is_unrelated: Callable[[Path], bool] = lambda path: False) -> None:
        super().__init__()
        self._path = path
        self._rotated = Rotations(path, is_unrelated)
        self._decoder = decoder
        self._cursor: FileCursor | None = None  # None while waiting for a file to appear
        self._rotations = 0
        self._end = FilePosition(0, FileMark())
        self._history_end: int | None = None
        self._replaced_at: float | None = None
        self.is_at_end = False

    def _start(self, position: Position | None, history: float | None) -> None:
        self.close()
        self.is_at_end = False
        with _explained(self._path):
            if isinstance(position, FilePosition):
                self._rotations = position.rotations
                self._return_to(position.mark)
            else:
                self._cursor = FileCursor(self._path, self._decoder)
                if position is not None:
                    self._report_gap(OTHER_SOURCE)
            end = end_of_lines(self._path) if self._path.exists() else 0
            ahead = 1 + len(self._rotated.after(self._mark())) if self._is_replaced() else 0
            self._end = FilePosition(self._rotations + ahead, FileMark(offset=end))
            saved_end = position.history_end if isinstance(position, FilePosition) else None
            self._history_end = end if position is None else saved_end
            if self._cursor and position is None and history == 0:
                self._cursor.skip(end, end)

    def _return_to(self, mark: FileMark) -> None:
        self.close()
        if found := self._rotated.find(mark):
            self._cursor = FileCursor(found, self._decoder)
            self._cursor.skip(mark.boundary, mark.offset)
            if mark.finished or self._cursor.mark.offset < mark.offset:
                self._cursor.finish()
                self._cursor.mark = replace(mark, finished=True)
            return
        self._rotations += 1
        if later := self._rotated.after(mark):
            self._open(later[0])
        if mark.offset:
            self._report_gap(
                f"{self._path} was truncated or replaced after {mark.offset:,} bytes had been read, and no copy of it "
                "is in its directory. Any events from there to the start of the oldest later file are lost."
            )

    def _next(self) -> Batch | Idle:
        deadline = time.monotonic() + READ_SECONDS
        while not self._reports:
            if batch := self.step():
                return batch
            if time.monotonic() >= deadline:
                return Idle.UNREACHABLE if self._cursor is None else Idle.QUIET if self.is_at_end else Idle.WAITING
            if batch is None:
                time.sleep(NAP_SECONDS)
        return Idle.WAITING

    def step(self) -> Batch | None:
        """Read on, or move to the next file. None means that there is nothing to do for now."""
        with _explained(self._path):
            batch = self._advance()
        self.is_at_end = batch is None and self._replaced_at is None and not self._reports
        return batch

    def take_gaps(self) -> list[Gap]:
        """For a caller that uses `step` in place of `read`."""
        gaps = [report for report in self._reports if isinstance(report, Gap)]
        self._reports.clear()
        return gaps

    def is_gone(self) -> bool:
        """Whether the file was deleted or moved away, with none in its place, and has been read to its end."""
        if not self.is_at_end or self._path.exists():
            return False
        if self._cursor is None:
            return True
        status = self._cursor.status()
        is_left = not status.st_nlink or time.time() - status.st_mtime > MOVED_SECONDS
        return is_left and not self._cursor.has_grown()

    def _advance(self) -> Batch | None:
        cursor = self._cursor
        if cursor is None:
            return self._decoder.messages([]) if self._open(self._path) else None
        if self._history_end is not None and cursor.mark.offset >= self._history_end:
            self._history_end = None
        # Decided before reading, so that a line written to the old file at the last moment is still read.
        is_left = self._replaced_at is not None and time.monotonic() - self._replaced_at >= LINGER_SECONDS
        if (batch := cursor.advance(self._history_end)) is not None:
            return batch
        if not cursor.mark.finished and cursor.is_overwritten():
            self._return_to(cursor.mark)
        elif self._history_end is not None:
            self._history_end = None
        elif not is_left:
            self._replaced_at = (self._replaced_at or time.monotonic()) if self._is_replaced() else None
            return None
        elif not cursor.mark.finished:
            return cursor.finish()
        else:
            self._leave(cursor)
        return self._decoder.messages([])

    def _leave(self, cursor: "FileCursor") -> None:
        """Go on to the file that followed this one."""
        later = self._rotated.after(cursor.mark)
        # Each rotation deletes the oldest file. So if this one is gone, and a whole file has been written and rotated
        # since it went, then so is the one that followed it.
        is_gone = bool(later and cursor.mark.boundary) and not self._rotated.find(cursor.mark)
        has_gap = is_gone and self._rotated.relatives().get(later[-1], 0) > cursor.status().st_ctime_ns
        if not self._open(later[0] if later else self._path):
            self._replaced_at = None
            return
        self._rotations += 1
        if has_gap:
            self._report_gap(
                f"{self._path} went on rotating after the file being read was deleted. Any files between that one and "
                f"{later[0].name} were deleted unread. Keep more rotated files."
            )

    def _open(self, path: Path) -> bool:
        try:
            cursor = FileCursor(path, self._decoder)
        except FileNotFoundError:  # in the middle of a rotation
            return False
        self.close()
        self._cursor = cursor
        return True

    def _is_replaced(self) -> bool:
        """Whether the writer has moved on to another file. While the new file is empty, it may still use the old."""
        if self._cursor is None:
            return False
        try:
            newest = self._path.stat()
        except FileNotFoundError:
            return False
        if os.path.samestat(newest, self._cursor.status()):
            return self._mark().finished
        return newest.st_size > 0 or self._has_newer_rotation()

    def _has_newer_rotation(self) -> bool:
        """Checked only when the end of the file is first reached, since it lists the whole directory."""
        return not self.is_at_end and bool(self._rotated.after(self._mark()))

    def _mark(self) -> FileMark:
        return self._cursor.mark if self._cursor else FileMark(modified=time.time_ns())

    def position(self, shard: str) -> FilePosition:
        return FilePosition(self._rotations, self._mark(), self._history_end)

    def end(self, shard: str) -> FilePosition:
        return self._end

    def has_passed(self, shard: str, position: Position) -> bool:
        return self.is_at_end or not isinstance(position, FilePosition) or self.position(shard).place >= position.place

    def lag(self) -> int | None:
        with suppress(*UNREADABLE):  # in the middle of a rotation
            if cursor := self._cursor:
                later = [*self._rotated.after(cursor.mark), self._path] if self._is_replaced() else []
                unread = 0 if cursor.mark.finished else max(cursor.status().st_size - cursor.mark.offset, 0)
                return unread + sum(each.stat().st_size for each in later)
        return None

    def close(self) -> None:
        if self._cursor:
            self._cursor.close()
        self._cursor = self._replaced_at = None


class FileCursor:
    """Reads one file, and keeps a mark by which the place is found again after a rename, copy or compression."""

    def __init__(self, path: Path, decoder: Decoder) -> None:
        self._file = open_log(path)
        self._stream = StreamReader(decoder, str(path))
        self._recent = b""  # the bytes just before the mark's offset
        self._unfed = b""  # the bytes read from beyond the offset, and not yet parsed
        # Until its first event a file is found by having changed since the mark, so unread contents must count as that.
        self.mark = FileMark(modified=self.status().st_mtime_ns - bool(self.status().st_size))

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def has_grown(self) -> bool:
        """Whether the file has bytes that have not been read."""
        return not self.mark.finished and self.status().st_size > self.mark.offset + len(self._unfed)

    def advance(self, stop: int | None = None) -> Batch | None:
        """The events of the next whole lines before `stop`, or None if there is no such line."""
        if self.mark.finished:
            return None
        if len(self._unfed) < CHUNK_BYTES:
            chunk = self._file.read(CHUNK_BYTES - len(self._unfed))
            if self.is_overwritten():  # checked after reading, so that no byte of the new contents gets through
                return None
            self._unfed += chunk
        data = self._unfed if stop is None else self._unfed[: stop - self.mark.offset]
        # A CSV row can span lines. Until the end of a row is known, feed single lines to find one.
        is_between_events = 0 < self.mark.boundary == self.mark.offset
        length = (data.rfind(b"\n") if is_between_events else data.find(b"\n")) + 1
        length = length or data.rfind(b"\r") + 1 or (CHUNK_BYTES if len(data) == CHUNK_BYTES else 0)
        if not length:
            return None
        lines = data[:length]
        batch = self._feed(lines)
        is_one_each = lines.endswith(b"\n") and len(batch) == lines.count(b"\n")
        if is_one_each and (is_between_events or batch.rejected[0] != Rejection.BROKEN_CSV):
            self.mark = replace(self.mark, boundary=self.mark.offset)
        return batch

    def _feed(self, data: bytes) -> Batch:
        batch = self._stream.feed(data)
        self._unfed = self._unfed[len(data) :]
        self._recent = (self._recent + data[-RECENT_BYTES:])[-RECENT_BYTES:]
        mark = self.mark
        if not mark.boundary and mark.head < CHUNK_BYTES:
            mark = replace(mark, head=mark.head + len(data), head_sum=zlib.crc32(data, mark.head_sum))
        self.mark = replace(
            mark,
            offset=mark.offset + len(data),
            recent_sum=zlib.crc32(self._recent),
            modified=self.status().st_mtime_ns,
        )
        return batch

    def finish(self) -> Batch:
        """The events that are left in a file that will grow no more."""
        self.mark = replace(self.mark, finished=True, modified=self.status().st_mtime_ns)
        return Batch.concat([self._stream.feed(self._unfed), self._stream.finish()])

    def is_overwritten(self) -> bool:
        """Whether the file has been truncated, even if it has since grown past this place again."""
        if isinstance(self._file, gzip.GzipFile):
            return False
        known = self._recent + self._unfed[:RECENT_BYTES]
        return os.pread(self._file.fileno(), len(known), self.mark.offset - len(self._recent)) != known

    def skip(self, boundary: int, offset: int) -> None:
        """Pass over the events before `offset`, parsing only the file's start, for its header, and from `boundary`."""
        while self.mark.offset < boundary:
            if self.mark.offset >= CHUNK_BYTES and self.mark.offset == self.mark.boundary:
                self._file.seek(boundary - RECENT_BYTES)
                self._recent, self._unfed = self._file.read(RECENT_BYTES), b""
                self.mark = replace(self.mark, offset=boundary, boundary=boundary, recent_sum=zlib.crc32(self._recent))
            elif self.advance(boundary) is None:
                break
        while self.mark.offset < offset and self.advance(offset) is not None:
            pass

    def close(self) -> None:
        self._file.close()


def end_of_lines(path: Path) -> int:
    """Where the file's last whole line ends."""
    with path.open("rb") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - CHUNK_BYTES))
        return start + file.read(CHUNK_BYTES).rfind(b"\n") + 1


def holds(path: Path, mark: FileMark, whole: bool = True) -> bool:
    """Whether the mark was made in this file, or in one that it is a copy of. Unless `whole`, its start will do."""
    try:
        with open_log(path) as file:
            if _sum_of(file, 0, mark.head) != mark.head_sum:
                return False
            return not whole or _sum_of(file, max(0, mark.offset - RECENT_BYTES), mark.offset) == mark.recent_sum
    except UNREADABLE:
        return False


def _sum_of(file: BufferedIOBase, start: int, stop: int) -> int | None:
    file.seek(start)
    data = file.read(stop - start)
    return zlib.crc32(data) if len(data) == stop - start else None


def open_log(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


class Rotations:
    """Finds the files that rotation has made of a followed file, in its own directory."""

    def __init__(self, path: Path, is_unrelated: Callable[[Path], bool] = lambda path: False) -> None:
        self._path = path
        self._is_unrelated = is_unrelated

    def find(self, mark: FileMark) -> Path | None:
        """The file that `mark` was made in: the followed one, or what that has been rotated to."""
        if not mark.boundary:
            # Before the first event the checksums cannot tell files apart, so go by their times.
            return next((each for each in [*self._since(mark.modified), self._path] if holds(each, mark)), None)
        if holds(self._path, mark):
            return self._path
        newest_first = list(reversed(self.relatives()))
        # A copy made just before the last lines were read starts like the file, but stops short of the mark.
        return next((each for whole in (True, False) for each in newest_first if holds(each, mark, whole)), None)

    def after(self, mark: FileMark) -> list[Path]:
        """The files that came between the one of `mark` and the one now followed, oldest first."""
        found, relatives = self.find(mark), list(self.relatives())
        if found is None or not mark.boundary:
            return self._since(mark.modified)
        if found not in relatives:
            return []
        return [each for each in relatives[relatives.index(found) + 1 :] if self._scheme(each) == self._scheme(found)]

    def _since(self, modified: int) -> list[Path]:
        """The numbered or dated files that were written to after that time, oldest first."""
        name, stem, suffix = map(re.escape, (self._path.name, self._path.stem, self._path.suffix))
        numbered = re.compile(rf"{name}[._-]#|{stem}[._-]#{suffix}")
        return [
            each for each, at in self.relatives().items() if at > modified and numbered.fullmatch(self._scheme(each))
        ]

    def relatives(self) -> dict[Path, int]:
        """The other files whose names begin like this one's, with their times, oldest first."""
        found = {}
        for other in self._path.parent.glob(glob.escape(self._path.stem) + "*"):
            # While a file is being compressed there are two of it.
            is_twin = other.suffix == ".gz" and other.with_suffix("").exists()
            if other != self._path and other.is_file() and not is_twin and not self._is_unrelated(other):
                with suppress(FileNotFoundError):
                    found[other] = other.stat().st_mtime_ns
        return dict(sorted(found.items(), key=lambda item: (item[1], -_age(item[0]), item[0])))

    def _scheme(self, relative: Path) -> str:
        """A relative's name, with # for its number or date."""
        ending = relative.name.removeprefix(self._path.stem).removesuffix(".gz")
        return self._path.stem + re.sub("[0-9]([0-9T:._-]*[0-9])?", "#", ending)


def _age(relative: Path) -> int:
    """The 2 of events.log.2, which orders files written within one tick of the file system's clock."""
    number = re.search(r"\.([0-9]{1,3})(\.gz)?$", relative.name)
    return int(number[1]) if number else 0
