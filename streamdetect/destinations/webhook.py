"""The webhook, which gets a POST of each change of an incident, and the base of all that send over HTTP."""

import re
import time
from collections.abc import Callable, Mapping, Sequence

import msgspec
import urllib3

from streamdetect.config import Destination
from streamdetect.destinations.sender import Notice, RefusedError, Sender, SendError
from streamdetect.http_client import HttpClient, NoResponseError

# Only these statuses blame the message. A 401 or 404 is about the set-up, which may be fixed while the message waits.
REFUSALS = {400, 413, 422}
PLAIN_HTTP = {rb"HTTP request .*HTTPS": "it wants https:// in its URL"}  # as Go and nginx put it
HINTS = {
    401: "check its key, token or login",
    403: "check its key, token or login",
    404: "check its URL",
    407: "check the login in HTTP_PROXY",
    410: "it is gone; check its URL",
    429: "it asks for fewer messages",
}


class HttpSender(Sender):
    """Sends JSON to a URL that must stay out of logs and errors."""

    path = ""  # of the service's API; it is added unless the URL ends with it
    # A 400 whose body matches one of these patterns blames the set-up, not the message, and gets that hint.
    setup_errors: Mapping[bytes, str] = {}

    def __init__(self, url: str, settings: Destination, clock: Callable[[], float] = time.time) -> None:
        url = url.rstrip("/").removesuffix(self.path) + self.path if self.path else url
        self._client = HttpClient(url, settings.headers, settings.tls.context() if settings.tls else None)
        self.settings, self.clock = settings, clock

    def request(self, method: str, message: object = None, suffix: str = "") -> bytes:
        try:
            response = self._client.request(method, suffix, None if message is None else msgspec.json.encode(message))
        except NoResponseError as error:
            raise SendError(str(error)) from None
        return check(response, self.setup_errors)


class Webhook(HttpSender):
    def send(self, notices: Sequence[Notice]) -> None:
        self.request("POST", notices[0].incident)


def check(response: urllib3.BaseHTTPResponse, setup_errors: Mapping[bytes, str] = {}) -> bytes:
    """The body of a successful response. That of a failure is never quoted, since it may echo a secret."""
    status = response.status
    for pattern, hint in {**PLAIN_HTTP, **setup_errors}.items():
        if status == 400 and re.search(pattern, response.data):
            raise SendError(f"HTTP 400 ({hint})")
    if status in REFUSALS:
        raise RefusedError(f"HTTP {status}")
    if status >= 300:
        try:
            wait = urllib3.Retry().get_retry_after(response) or 0.0
        except urllib3.exceptions.InvalidHeader:
            wait = 0.0
        raise SendError(f"HTTP {status} ({HINTS[status]})" if status in HINTS else f"HTTP {status}", wait)
    return response.data
