"""A line of JSON for each change of an incident."""

import errno
import json
import os
from collections.abc import Sequence

import msgspec

from streamdetect.destinations.sender import Notice, RefusedError, Sender, SendError
from streamdetect.monitor import Incident

PASSING_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EAGAIN}


def json_line(incident: Incident) -> str:
    line = msgspec.json.encode(incident).decode()
    if not line.isprintable():
        # JSON allows some terminal controls and line separators unescaped.
        line = "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in line)
    return line + "\n"


class StandardOutput(Sender):
    batch_size = 100
    is_pager = False

    def __init__(self, descriptor: int) -> None:
        # Not sys.stdout: a thread stuck on a full pipe would hold its lock, and the process could not exit.
        self._descriptor = descriptor
        self._torn = b""  # the rest of a line that a full disk cut short

    def send(self, notices: Sequence[Notice]) -> None:
        unwritten = self._torn + "".join(json_line(notice.incident) for notice in notices).encode()
        try:
            while unwritten:
                count = os.write(self._descriptor, unwritten)
                is_whole, unwritten = unwritten[:count].endswith(b"\n"), unwritten[count:]
                self._torn = b"" if is_whole else unwritten[: unwritten.index(b"\n") + 1]
        except OSError as error:
            raise (SendError if error.errno in PASSING_ERRORS else RefusedError)(str(error.strerror)) from None
