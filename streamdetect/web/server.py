"""Serves an app on a thread of its own."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.server import create_server

from streamdetect.config import Address
from streamdetect.errors import StreamdetectError
from streamdetect.web.routes import MOST_AT_ONCE

MOST_BODY = 262_144  # under the size from which waitress would put a request, and its sensitive fields, on disk


def bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise StreamdetectError(
            f"cannot listen on {address}: {reason}. "
            "Stop what is using that address, or set `listen` in the config to another."
        ) from None


@contextmanager
def serving(app: Flask, listener: socket.socket) -> Iterator[None]:
    channels: dict[int, Any] = {}
    server: Any = create_server(
        app,
        map=channels,
        sockets=[listener],
        ident="streamdetect",
        threads=MOST_AT_ONCE + 4,
        max_request_body_size=MOST_BODY,
    )
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever two requests overlap
    thread = threading.Thread(target=server.run, name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        # On the server's own thread, since closing sockets under its select() raises there.
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join()
