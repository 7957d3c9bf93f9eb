"""Who may use the API and the page: the token, and the checks against CSRF and DNS rebinding."""

import hmac
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import Request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from streamdetect.config import Address, Web

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    def __init__(self, web: Web, bound: Address) -> None:
        self._token = web.token
        self.off = None  # why the API and the page are turned off, if they are
        if not (web.token or _is_loopback(bound.host)):
            self.off = (
                f"the incident page and its API are off, since other machines can reach {bound} and the config has "
                "no `token`. Set one, such as `token: ${STREAMDETECT_TOKEN}`, or listen on 127.0.0.1."
            )
        is_everywhere = ip_address(bound.host).is_unspecified
        own = Address(socket.gethostname(), bound.port) if is_everywhere else bound
        self.url = None if self.off else web.public_url or f"http://{own}"
        public = urlsplit((web.public_url or "").lower())
        self._public_host = public.hostname
        self._public_origins = (
            [f"{public.scheme}://{public.netloc.removesuffix(_DEFAULT_PORTS[public.scheme])}"] if public.netloc else []
        )

    def check(self, request: Request) -> None:
        if self.off:
            raise Forbidden(self.off)
        if self._token:
            self._check_token(request, self._token)
        else:
            self._check_host(request)
        if request.method not in ("GET", "HEAD"):
            self._check_origin(request)

    def _check_token(self, request: Request, token: str) -> None:
        given = request.authorization
        offered = given and (given.password if given.type == "basic" else given.token)
        if not hmac.compare_digest((offered or "").encode(), token.encode()):
            raise Unauthorized(
                "this needs the monitor's `token`: in a browser as the password, with your name as the user; "
                "on the command line in STREAMDETECT_TOKEN; otherwise as a bearer token.",
                www_authenticate=WWWAuthenticate("basic", {"realm": "streamdetect", "charset": "UTF-8"}),
            )

    def _check_host(self, request: Request) -> None:
        """A site can point its own name at 127.0.0.1 (DNS rebinding), but cannot hide that name."""
        host = request.host.lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not (_is_loopback(name) or name == self._public_host):
            raise Forbidden("this monitor answers only as localhost. To use another name, set `public_url` or `token`.")

    def _check_origin(self, request: Request) -> None:
        own = [f"{scheme}://{request.host.lower()}" for scheme in _DEFAULT_PORTS] + self._public_origins
        # Any site can post a form without a preflight, so a form needs an Origin. The JSON API does not.
        is_own = request.origin in own if request.origin else request.blueprint == "api"
        if not is_own or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise Forbidden("this request came from another site. Behind a proxy, set `public_url`.")
