"""Sends every event's scores at least once.

A checkpoint holds the scores that were unsent when it was taken, and a replay from it makes all later ones again.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable

from streamdetect.config.service import ScoresOutput
from streamdetect.destinations.lines import open_scores
from streamdetect.destinations.sender import SendError
from streamdetect.service.alerts import Alerts

log = logging.getLogger(__name__)

CHUNK_BYTES = 256 << 10
# Reading pauses when AHEAD_BYTES are waiting for an output that works, or MOST_BYTES for one that is failing.
AHEAD_BYTES, MOST_BYTES = 4 << 20, 64 << 20
RETRY_SECONDS, ALERT_SECONDS = 1.0, 30.0


class ScoreWriter:
    """Has a queue of JSON Lines for each shard held, and a thread that sends them."""

    def __init__(self, output: ScoresOutput, clock: Callable[[], float]) -> None:
        self.sent = self.dropped = self.pending = 0  # scores
        self.error: str | None = None  # of the last attempt
        self._sender, self._waits, self._clock = open_scores(output), output.when_full == "wait", clock
        self._queues: dict[str, deque[bytes]] = {}
        self._size = self._dropped_reported = 0
        self._failing_since, self._is_closed = 0.0, False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="scores", daemon=True)
        self._thread.start()

    def open(self, shard: str, unsent: Iterable[bytes]) -> None:
        with self._changed:
            self._queues[shard] = deque()
            for chunk in unsent:
                self._add(shard, chunk)

    def put(self, shard: str, lines: bytes) -> None:
        with self._changed:
            if self._size >= MOST_BYTES and not self._waits:
                self.dropped += lines.count(b"\n")
                return
            start = 0
            while start < len(lines):
                stop = lines.find(b"\n", start + CHUNK_BYTES) + 1 or len(lines)
                self._add(shard, lines[start:stop])
                start = stop

    def unsent(self, shard: str) -> list[bytes]:
        with self._changed:
            return list(self._queues[shard])

    def release(self, shard: str) -> None:
        """Forget a shard's queue. Its next owner sends the rest."""
        with self._changed:
            queue = self._queues.pop(shard)
            self._remove(queue, len(queue))

    def has_room(self, timeout: float) -> bool:
        """Whether more events may be read, after waiting so long for that."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_full(), timeout)

    def drain(self, timeout: float) -> bool:
        """Whether all has been sent, after waiting so long for that."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.pending, timeout)

    def report(self, monitor: str, alerts: Alerts) -> None:
        error = self.error
        if error and self._is_full():
            alerts.open(
                "paused_for_scores",
                f"{monitor} has stopped reading events, so NO INCIDENT CAN OPEN: it cannot write to `scores` ({error}) "
                "and has no room for more; mend that, or set `when_full: drop` in `scores`",
            )
        elif error and self._clock() - self._failing_since >= ALERT_SECONDS:
            then = "stops reading events" if self._waits else "drops new ones"
            summary = f"{monitor} cannot write to `scores` ({error}); it keeps {MOST_BYTES >> 20} MB, and then {then}"
            alerts.open("unsent_scores", summary)
        elif not (error or (self.pending and not self.sent)):  # after a restart, only a success ends an earlier alert
            alerts.resolve("paused_for_scores")
            alerts.resolve("unsent_scores")
        if self.dropped > self._dropped_reported:
            self._dropped_reported = self.dropped
            alerts.open("lost_scores", f"{monitor} is dropping scores, since `scores` cannot be written ({error})")

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join(RETRY_SECONDS)

    def _is_full(self) -> bool:
        if self.error:
            return self._waits and self._size >= MOST_BYTES
        return self._size >= AHEAD_BYTES

    def _add(self, shard: str, chunk: bytes) -> None:
        self._queues[shard].append(chunk)
        self._size, self.pending = self._size + len(chunk), self.pending + chunk.count(b"\n")
        self._changed.notify_all()

    def _remove(self, queue: deque[bytes], chunks: int) -> None:
        for chunk in (queue.popleft() for _ in range(min(chunks, len(queue)))):
            self._size, self.pending = self._size - len(chunk), self.pending - chunk.count(b"\n")
        self._changed.notify_all()

    def _run(self) -> None:
        while taken := self._take():
            lines = b"".join(chunk for _, chunks in taken for chunk in chunks)
            try:
                self._sender.send(lines)
            except Exception as error:  # whatever it is, the thread must live to report it
                self._fail(str(error) if isinstance(error, SendError) else type(error).__name__)
                continue
            if self.error:
                log.info("writing to `scores` again")
            with self._changed:
                self.error, self.sent = None, self.sent + lines.count(b"\n")
                for queue, chunks in taken:
                    self._remove(queue, len(chunks))
        self._sender.close()

    def _take(self) -> list[tuple[deque[bytes], list[bytes]]]:
        """Waits for some chunks from the front of each queue, which stay there. Empty once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self.pending or self._is_closed)
            taken = []
            for queue in [] if self._is_closed else filter(None, self._queues.values()):
                chunks, room = [], CHUNK_BYTES // len(self._queues)
                for chunk in queue:
                    chunks.append(chunk)
                    if (room := room - len(chunk)) <= 0:
                        break
                taken.append((queue, chunks))
            return taken

    def _fail(self, error: str) -> None:
        if not self.error:
            log.warning("cannot write to `scores` (%s); keeping them, and trying again", error)
            self._failing_since = self._clock()
        with self._changed:
            self.error = error
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_closed, RETRY_SECONDS)
