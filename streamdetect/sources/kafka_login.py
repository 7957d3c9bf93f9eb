"""The settings with which any of kafka-python's clients connects and logs in."""

import ssl
import time
import urllib.request
from base64 import b64encode
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamdetect.config.sources import KafkaConnection, Sasl
from streamdetect.errors import ConfigError

TOKEN_SECONDS = 5  # for the token endpoint to answer
RENEW_AFTER = 0.5  # of a token's life. The client logs in again at 85% of it, and must get a new one by then.


def client_settings(connection: KafkaConnection) -> dict[str, Any]:
    """Raises a ConfigError if a TLS file cannot be loaded, or AWS has no identity to offer."""
    transport = "SSL" if connection.tls else "PLAINTEXT"
    settings: dict[str, Any] = {"bootstrap_servers": connection.brokers, "security_protocol": transport}
    if connection.tls:
        settings["ssl_context"] = connection.tls.context()
    if sasl := connection.sasl:
        settings |= {"security_protocol": f"SASL_{transport}", "sasl_mechanism": sasl.mechanism}
        if sasl.mechanism == "OAUTHBEARER":
            settings["sasl_oauth_token_provider"] = TokenProvider(sasl, connection.tls.ca if connection.tls else None)
        elif sasl.mechanism == "AWS_MSK_IAM":
            _check_aws()
        else:
            settings |= {"sasl_plain_username": sasl.username, "sasl_plain_password": sasl.password}
    return settings


def _check_aws() -> None:
    """The client signs each login itself, but reports what it lacks only as a broker that does not answer."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session
    except ImportError:
        raise ConfigError("AWS_MSK_IAM needs botocore. Run: pip install 'streamdetect[aws]'") from None
    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise ConfigError("AWS_MSK_IAM needs the cluster's region. Set AWS_DEFAULT_REGION.")
        if not session.get_credentials():
            raise ConfigError("AWS_MSK_IAM found no credentials. Give the monitor an IAM role, or set AWS_PROFILE.")
    except (BotoCoreError, ClientError) as error:
        raise ConfigError(f"AWS_MSK_IAM cannot get its credentials ({error}).") from None


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """OAuth tokens: from a file that another program renews, or by the client credentials grant (RFC 6749, 4.4)."""

    def __init__(self, sasl: Sasl, ca: str | None) -> None:
        self._sasl, self._ca = sasl, ca
        self._token, self._renew_at = "", 0.0

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    def token(self) -> str:
        """A failure counts as a broken connection, which the client tries again."""
        try:
            if self._sasl.token_file:
                return Path(self._sasl.token_file).read_text().strip()
            if (now := time.monotonic()) >= self._renew_at:
                grant = self._request()
                self._token, self._renew_at = grant.access_token, now + RENEW_AFTER * grant.expires_in
            return self._token
        except (OSError, ValueError, HTTPException, msgspec.DecodeError) as error:
            place = "token_file" if self._sasl.token_file else "token_url"
            raise KafkaConnectionError(f"no token from `{place}`: {error}") from None

    def _request(self) -> _Grant:
        sasl = self._sasl
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        request = urllib.request.Request(str(sasl.token_url), urlencode(form).encode())
        login = ":".join(quote_plus(str(each)) for each in (sasl.client_id, sasl.client_secret))
        request.add_unredirected_header("Authorization", f"Basic {b64encode(login.encode()).decode()}")
        context = ssl.create_default_context()
        if self._ca:
            context.load_verify_locations(self._ca)
        with urllib.request.urlopen(request, timeout=TOKEN_SECONDS, context=context) as response:
            return msgspec.json.decode(response.read(), type=_Grant, strict=False)
