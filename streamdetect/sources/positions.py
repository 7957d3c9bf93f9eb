"""How far each kind of source has been read. The field names are the stored names: changing one needs a migration.

A position says exactly which events `Reader.read` has returned. On a first start, what the source already holds is
the history. Its end is part of the position until it has been reached, so that no batch straddles it after a restart.
"""

from typing import Any

from msgspec import field

from streamdetect.state import StoredStruct


class PipePosition(StoredStruct, frozen=True, tag="pipe"):
    """A pipe cannot be read again."""


class FileMark(StoredStruct, frozen=True):
    """How far one file was read. Checksums identify the file, since rotation reuses names and inode numbers."""

    offset: int = 0  # all before it has been given to the parser
    boundary: int = 0  # the last offset known to lie between two events; 0 until the first event
    head: int = 0  # the length of the file's start, up to the first boundary
    head_sum: int = 0  # the CRC-32 of that start
    recent_sum: int = 0  # the CRC-32 of the bytes just before `offset`
    modified: int = 0  # the file's time when it was last read, in nanoseconds
    finished: bool = False  # the last line has been taken, even if it had no line end


class FilePosition(StoredStruct, frozen=True, tag="file"):
    rotations: int  # orders positions that lie in different files
    mark: FileMark
    history_end: int | None = None

    @property
    def place(self) -> tuple[int, int, bool]:
        return self.rotations, self.mark.offset, self.mark.finished


class FileProgress(StoredStruct, frozen=True):
    """One file of a glob. Of the events between `start` and `stop`, the first `taken` have been returned."""

    start: FilePosition
    taken: int
    stop: FilePosition


class FileSetPosition(StoredStruct, frozen=True, tag="files"):
    files: dict[str, FileProgress]
    listed: int = 0  # when the matches were last listed, in nanoseconds
    rotated: list[str] = field(default_factory=list)  # the names of rotated copies, with # for their numbers
    history_ends: dict[str, FilePosition] | None = None


class RedisPosition(StoredStruct, frozen=True, tag="redis"):
    stream: str
    after: str  # the id of the last entry returned
    passed: int  # how many entries had been added to the stream up to that one
    is_exact: bool  # otherwise `passed` may be too low, until the stream's end is reached
    history_end: str | None = None


class KafkaPosition(StoredStruct, frozen=True, tag="kafka"):
    """The keys are TOPIC/PARTITION, and times are Kafka's own timestamps, in milliseconds."""

    offsets: dict[str, int] = field(default_factory=dict)  # of the next event to return
    stamps: dict[str, int] = field(default_factory=dict)  # the time of the last event fetched
    history_ends: dict[str, int] | None = None
    since: int | None = None  # the time at which the history begins, until its offsets have been looked up
    topic_ids: dict[str, str] = field(default_factory=dict)  # by topic; offsets mean nothing under another id


class PrometheusPosition(StoredStruct, frozen=True, tag="prometheus"):
    """Times are epoch seconds."""

    after: int  # every step up to this time has been returned
    history_end: int | None = None


class PluginPosition(StoredStruct, frozen=True, tag="plugin"):
    """`after` and `history_end` are the plug-in's own offsets, as plain data."""

    kind: str
    stream: str
    after: Any
    history_end: Any = None


Position = (
    PipePosition | FilePosition | FileSetPosition | RedisPosition | KafkaPosition | PrometheusPosition | PluginPosition
)
