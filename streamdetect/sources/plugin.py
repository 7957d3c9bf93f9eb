"""What a package implements to add a source, and the reader that drives it."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from streamdetect.errors import InputError, StateError
from streamdetect.events import Batch, Decoder
from streamdetect.sources.positions import PluginPosition, Position
from streamdetect.sources.reader import OTHER_SOURCE, Idle, SingleReader

log = logging.getLogger(__name__)


class MissedEventsError(Exception):
    """The events that follow the offset asked for are gone. The monitor raises an alert, and reads on from `after`."""

    def __init__(self, text: str, after: Any) -> None:
        super().__init__(text)
        self.after = after


class MessageLog(ABC):
    """JSON messages in a fixed order, each with an offset greater than the one before. See docs/reference/extending.md.

    It is built from an instance of its `Settings`. While the source is away, its methods raise an OSError.
    """

    Settings: ClassVar[type[msgspec.Struct]]
    Offset: ClassVar[Any] = int  # any type that msgspec can store, and `<` can order
    poll_seconds = 0.2  # the rest after a read that found nothing

    @property
    @abstractmethod
    def stream(self) -> str:
        """What is read, such as a table's name. Offsets count only within it. It is saved, so it holds no secret."""

    @abstractmethod
    def read(self, after: Any) -> Sequence[tuple[Any, bytes]]:
        """The next offsets and messages after this offset, or from the start if it is None. Empty if there are none."""

    @abstractmethod
    def last(self) -> Any:
        """The offset of the newest message, or None if there is none."""

    def close(self) -> None:  # noqa: B027
        pass


class PluginReader(SingleReader):
    def __init__(self, kind: str, source: MessageLog, decoder: Decoder) -> None:
        super().__init__()
        self._kind, self._source, self._decoder = kind, source, decoder
        self._after: Any = None
        self._history_end: Any = None
        self._is_at_end = False
        try:
            self._last = source.last()
        except OSError as error:
            source.close()
            # The error's own text may quote a secret.
            raise InputError(
                f"cannot read {source.stream} from {kind} ({type(error).__name__}). Check `source`."
            ) from None

    def _start(self, position: Position | None, history: float | None) -> None:
        self._after, self._history_end, self._is_at_end = None, None, False
        if position is None:
            self._after, self._history_end = (self._last, None) if history == 0 else (None, self._last)
        elif saved := self._own(position):
            self._after, self._history_end = self._offset(saved.after), self._offset(saved.history_end)
        else:
            self._report_gap(OTHER_SOURCE)

    def _next(self) -> Batch | Idle:
        try:
            messages = self._source.read(self._after)
        except MissedEventsError as missed:
            self._after = missed.after
            self._report_gap(str(missed))
            return Idle.WAITING
        except OSError as error:
            log.debug("%s: %s", self._kind, type(error).__name__)
            time.sleep(self._source.poll_seconds)
            return Idle.UNREACHABLE
        self._is_at_end = not messages
        if not messages:
            time.sleep(self._source.poll_seconds)
            return Idle.QUIET
        if (end := self._history_end) is not None and end < messages[-1][0]:
            messages, self._history_end = [each for each in messages if not end < each[0]], None
        if messages:
            self._after = messages[-1][0]
        elif self._after is None or self._after < end:  # the last message of the history has since been removed
            self._after = end
        return self._decoder.messages([message for _, message in messages])

    def _own(self, position: Position) -> PluginPosition | None:
        """The position, if it is one in this stream."""
        own = self._kind, self._source.stream
        return position if isinstance(position, PluginPosition) and (position.kind, position.stream) == own else None

    def _offset(self, stored: Any) -> Any:
        try:
            return None if stored is None else msgspec.convert(stored, self._source.Offset)
        except msgspec.ValidationError as error:
            raise StateError(
                f"the source {self._kind} cannot use its saved offset: {error}. Install the version that saved it."
            ) from None

    def position(self, shard: str) -> Position:
        return PluginPosition(self._kind, self._source.stream, *msgspec.to_builtins([self._after, self._history_end]))

    def end(self, shard: str) -> Position:
        return PluginPosition(self._kind, self._source.stream, msgspec.to_builtins(self._last))

    def has_passed(self, shard: str, position: Position) -> bool:
        own = self._own(position)
        if self._is_at_end or own is None or own.after is None:
            return True
        return self._after is not None and not self._after < self._offset(own.after)

    def close(self) -> None:
        self._source.close()
