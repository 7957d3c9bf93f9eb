"""The webhook, which gets a POST of each change of an incident, and the HTTP client that other senders share."""

import logging
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

import msgspec
import urllib3

from streamdetect.destinations.sender import Notice, RefusedError, Sender, SendError

TIMEOUT = urllib3.Timeout(connect=5, read=10)
# Only these statuses blame the message. A 401 or 404 is about the set-up, which may be fixed while the message waits.
REFUSALS = {400, 413, 422}
PLAIN_HTTP = {rb"HTTP request .*HTTPS": "it wants https:// in its URL"}  # as Go and nginx put it
HINTS = {
    401: "check its key, token or login",
    403: "check its key, token or login",
    404: "check its URL",
    410: "it is gone; check its URL",
    429: "it asks for fewer messages",
}
FAILURES: dict[type[Exception], str] = {
    urllib3.exceptions.NameResolutionError: "its host name is not known",
    urllib3.exceptions.NewConnectionError: "cannot connect",
    urllib3.exceptions.TimeoutError: "no answer in time",
    urllib3.exceptions.SSLError: "TLS failed; check its certificate",
    urllib3.exceptions.HTTPError: "the connection broke",
    ValueError: "its URL or a header is not valid",
}


class Webhook(Sender):
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._endpoint = Endpoint(url, headers)

    def send(self, notices: Sequence[Notice]) -> None:
        self._endpoint.post(notices[0].incident)


class Endpoint:
    """JSON requests to a URL that must stay out of logs and errors."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # it logs URLs, even in warnings
        self._url = url
        self._headers = urllib3.HTTPHeaderDict({"Content-Type": "application/json", "User-Agent": "streamdetect"})
        self._headers.update(headers)
        self._pool = urllib3.PoolManager(retries=False, timeout=TIMEOUT)

    def post(self, message: object, setup_errors: Mapping[bytes, str] = {}) -> None:
        check(self.request("POST", message), setup_errors)

    def request(self, method: str, message: object = None, path: str = "") -> urllib3.BaseHTTPResponse:
        """The response, whatever its status. `path` is added to the URL."""
        body = None if message is None else msgspec.json.encode(message)
        try:
            return self._pool.request(method, self._url + path, body=body, headers={**self._login(), **self._headers})
        except tuple(FAILURES) as error:
            # The error's own text can quote the URL or a header.
            raise SendError(next(text for kind, text in FAILURES.items() if isinstance(error, kind))) from None

    def _login(self) -> dict[str, str]:
        login = urllib3.util.parse_url(self._url).auth
        return urllib3.make_headers(basic_auth=unquote(login, "latin-1")) if login else {}


def check(response: urllib3.BaseHTTPResponse, setup_errors: Mapping[bytes, str] = {}) -> bytes:
    """The body of a successful response. That of a failure is never quoted, since it may echo a secret.

    A 400 whose body matches one of `setup_errors` blames the set-up, not the message, and gets that hint.
    """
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
