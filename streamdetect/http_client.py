"""HTTP requests to a URL that must stay out of logs and errors, since it may hold a secret."""

import ipaddress
import logging
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from streamdetect.errors import ConfigError

CONNECT_SECONDS = 5
_PORTS = {"http": 80, "https": 443}
FAILURES: dict[type[Exception], str] = {
    urllib3.exceptions.ProxyError: "the proxy is away or refuses; check HTTPS_PROXY, HTTP_PROXY and NO_PROXY",
    urllib3.exceptions.NameResolutionError: "its host name is not known",
    urllib3.exceptions.NewConnectionError: "cannot connect",
    urllib3.exceptions.TimeoutError: "no answer in time",
    urllib3.exceptions.SSLError: "TLS failed; check its certificate",
    urllib3.exceptions.HTTPError: "the connection broke",
    ValueError: "its URL or a header is not valid",
}


class NoResponseError(Exception):
    """The text says why, and is safe to log."""


class HttpClient:
    def __init__(self, url: str, headers: Mapping[str, str], tls: ssl.SSLContext | None, timeout: float = 10) -> None:
        logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # it logs URLs, even in warnings
        self._url = url
        self._headers = urllib3.HTTPHeaderDict({"Content-Type": "application/json", "User-Agent": "streamdetect"})
        self._headers.update(headers)
        options = {"ssl_context": tls} if tls else {}
        self._pool = _pool(
            url, retries=False, timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=timeout), **options
        )

    def request(self, method: str, path: str = "", body: bytes | None = None) -> urllib3.BaseHTTPResponse:
        """The response, whatever its status. `path` is added to the URL."""
        try:
            return self._pool.request(
                method, self._url + path, body=body, headers={**_login(self._url, "basic_auth"), **self._headers}
            )
        except tuple(FAILURES) as error:
            # The error's own text can quote the URL or a header.
            raise NoResponseError(next(text for kind, text in FAILURES.items() if isinstance(error, kind))) from None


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
