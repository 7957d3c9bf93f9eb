"""The webhook, which gets a POST of each change of an incident, and the HTTP client that other senders share."""

import ipaddress
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import msgspec
import urllib3

from streamdetect.config import Destination
from streamdetect.destinations.sender import Notice, RefusedError, Sender, SendError
from streamdetect.errors import ConfigError

_PORTS = {"http": 80, "https": 443}
TIMEOUT = urllib3.Timeout(connect=5, read=10)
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
FAILURES: dict[type[Exception], str] = {
    urllib3.exceptions.ProxyError: "the proxy is away or refuses; check HTTPS_PROXY, HTTP_PROXY and NO_PROXY",
    urllib3.exceptions.NameResolutionError: "its host name is not known",
    urllib3.exceptions.NewConnectionError: "cannot connect",
    urllib3.exceptions.TimeoutError: "no answer in time",
    urllib3.exceptions.SSLError: "TLS failed; check its certificate",
    urllib3.exceptions.HTTPError: "the connection broke",
    ValueError: "its URL or a header is not valid",
}


class Webhook(Sender):
    def __init__(self, url: str, settings: Destination) -> None:
        self._endpoint = Endpoint(url, settings)

    def send(self, notices: Sequence[Notice]) -> None:
        self._endpoint.post(notices[0].incident)


class Endpoint:
    """JSON requests to a URL that must stay out of logs and errors."""

    def __init__(self, url: str, settings: Destination) -> None:
        logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # it logs URLs, even in warnings
        self._url = url
        self._headers = urllib3.HTTPHeaderDict({"Content-Type": "application/json", "User-Agent": "streamdetect"})
        self._headers.update(settings.headers)
        tls = {"ssl_context": settings.tls.context()} if settings.tls else {}
        self._pool = _pool(url, retries=False, timeout=TIMEOUT, **tls)

    def post(self, message: object, setup_errors: Mapping[bytes, str] = {}) -> None:
        check(self.request("POST", message), setup_errors)

    def request(self, method: str, message: object = None, path: str = "") -> urllib3.BaseHTTPResponse:
        """The response, whatever its status. `path` is added to the URL."""
        body = None if message is None else msgspec.json.encode(message)
        try:
            return self._pool.request(
                method, self._url + path, body=body, headers={**_login(self._url, "basic_auth"), **self._headers}
            )
        except tuple(FAILURES) as error:
            # The error's own text can quote the URL or a header.
            raise SendError(next(text for kind, text in FAILURES.items() if isinstance(error, kind))) from None


def _login(url: str, header: str) -> dict[str, str]:
    login = urllib3.util.parse_url(url).auth
    arguments: dict[str, Any] = {header: unquote(login, "latin-1")} if login else {}
    return urllib3.make_headers(**arguments)


def _pool(url: str, **options: Any) -> urllib3.PoolManager:
    """Connections to the URL's host, through the proxy that the environment names for it."""
    parts, proxies = urlsplit(url), getproxies_environment()
    is_exempt = proxy_bypass(f"{parts.hostname}:{parts.port or _PORTS[parts.scheme]}")
    for network in proxies.get("no", "").split(","):
        with suppress(ValueError):  # one of the two is a name
            is_exempt |= ipaddress.ip_address(str(parts.hostname)) in ipaddress.ip_network(network.strip(), False)
    if is_exempt or not (proxy := proxies.get(parts.scheme)):
        return urllib3.PoolManager(**options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        return urllib3.ProxyManager(proxy, proxy_headers=_login(proxy, "proxy_basic_auth"), **options)
    except ValueError:  # its text would quote the proxy's password
        raise ConfigError(f"{parts.scheme.upper()}_PROXY must be http://[USER:PASSWORD@]HOST:PORT.") from None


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
