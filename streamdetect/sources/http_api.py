"""A source's HTTP API. Requests are made on other threads, so that a slow server never holds up the live loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

from streamdetect.config.sources import SignIn
from streamdetect.errors import InputError
from streamdetect.http_client import HttpClient, NoResponseError

Reply = TypeVar("Reply")


class HttpApi:
    def __init__(self, kind: str, url: str, sign_in: SignIn, timeout: float) -> None:
        self.name = f"{kind} at {urlsplit(url).netloc.rpartition('@')[2]}"
        login = f"{sign_in.username}:{sign_in.password}" if sign_in.username else None
        headers = urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8", accept_encoding="gzip")
        self._client = HttpClient(
            url, headers | sign_in.headers, sign_in.tls.context() if sign_in.tls else None, timeout
        )

    def get(self, path: str, reply: type[Reply], **query: Any) -> tuple[int, Reply]:
        """The status and the JSON body. Raises a NoResponseError if trying again may help."""
        response = self._client.request("GET", f"{path}?{urlencode(query)}" if query else path)
        if response.status in (401, 403):
            raise InputError(
                f"{self.name} refuses this user (HTTP {response.status}). "
                "Check its `username` and `password`, or its `headers`, in `source`."
            )
        try:
            return response.status, msgspec.json.decode(response.data, type=reply, strict=False)
        except (ValueError, RecursionError):
            hint = "" if response.status >= 429 else ", and not in its API's format; check its URL"
            raise NoResponseError(f"HTTP {response.status}{hint}") from None


def in_background(work: Callable[[], Reply]) -> Future[Reply]:
    """On a daemon thread. An executor's thread would hold up the exit until its request had timed out."""
    future: Future[Reply] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="source request", daemon=True).start()
    return future
