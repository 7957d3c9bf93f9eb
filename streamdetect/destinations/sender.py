"""What a kind of destination has to provide. Order, retries, routing and saving are done for it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamdetect.monitor import Incident

Receipt = dict[str, Any]  # what a sender must remember of an incident. It is saved: plain data, and no secrets


class Notice(NamedTuple):
    """An incident to send, with the receipt from the last time that it was sent."""

    incident: Incident
    receipt: Receipt | None = None


class SendError(Exception):
    """The destination did not take a message. The text is logged, so it never holds a URL, a key or a header."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class RefusedError(SendError):
    """The destination will never take this message, whatever the user changes."""


class Sender(ABC):
    batch_size = 1
    pause_seconds = 0.0  # between two sends: the service's rate limit
    is_pager = True  # a pager gets a group or a storm as one incident, without its members. Others get every change
    most_with_members = 0  # for a pager that groups alerts itself: it gets members while it has fewer incidents open
    ignores_unknown_resolves = False  # the service does nothing on the resolve of an incident that it never heard of
    repeat_seconds: float | None = None  # for a service that forgets an incident unless it is sent again this often

    @abstractmethod
    def send(self, notices: Sequence[Notice]) -> list[Receipt] | None:
        """Deliver up to `batch_size` different incidents and return any receipts, or raise a SendError."""

    def needs_repeating(self, receipt: Receipt) -> bool:
        """With `repeat_seconds`: whether the incident of this receipt must still be repeated."""
        return False

    def close(self) -> None:  # noqa: B027
        """Called on the worker's thread when it ends."""
