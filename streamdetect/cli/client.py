"""Talks to the API of a running monitor, and shows its incidents and the outcome of a verdict."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import click
import msgspec
import urllib3
from rich.text import Text

from streamdetect.cli.terminal import SEVERITY_STYLES, Indented, column, counted, local_time, open_console, table
from streamdetect.destinations.stdout import json_line
from streamdetect.errors import ConfigError, StreamdetectError
from streamdetect.monitor import MEANINGS, UNDOINGS, Incident, current_verdict
from streamdetect.text import printable
from streamdetect.web.incidents import IncidentList

DEFAULT_URL = "http://127.0.0.1:9464"
TOKEN_VARIABLE = "STREAMDETECT_TOKEN"
_TIMEOUT = urllib3.Timeout(connect=5, read=45)
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_WRONG_CALLS = {400, 404, 409}

Shape = TypeVar("Shape")


class _ErrorBody(msgspec.Struct):
    error: str


class Client:
    def __init__(self, url: str | None, config: Path | None) -> None:
        token, self.timezone = os.environ.get(TOKEN_VARIABLE, "").strip(), "UTC"
        if config:
            from streamdetect.config import Address, load_config

            settings = load_config(config)
            host, port = settings.listen.host, settings.listen.port
            url = url or f"http://{Address(_EVERYWHERE.get(host, host), port)}"
            token, self.timezone = settings.web.token or token, settings.timezone
        url = (url or DEFAULT_URL).rstrip("/")
        self._url = url if "://" in url else f"http://{url}"
        if not self._url.startswith(("http://", "https://")) or "@" in url:
            raise ConfigError(f"--url is an address such as {DEFAULT_URL}. A token goes in {TOKEN_VARIABLE}.")
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"{TOKEN_VARIABLE} holds characters that no token has.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def get(self, shape: type[Shape], query: Mapping[str, object]) -> Shape:
        fields = {name: str(value) for name, value in query.items() if value is not None}
        return self._request(shape, "GET", "/api/incidents", fields=fields)

    def post(self, shape: type[Shape], incident: str, action: str, body: Mapping[str, str]) -> Shape:
        if not (incident.isascii() and incident.isalnum()):
            raise ConfigError(f"{incident!r} is not an incident's id. `streamdetect incidents` lists them.")
        return self._request(shape, "POST", f"/api/incidents/{incident}/{action}", body=body)

    def _request(
        self, shape: type[Shape], method: str, path: str, fields: dict[str, str] | None = None, body: object = None
    ) -> Shape:
        try:
            response = urllib3.request(
                method,
                self._url + path,
                fields=fields,
                json=body,
                headers=self._headers,
                retries=False,
                timeout=_TIMEOUT,
            )
        except UnicodeError:
            raise ConfigError("an option holds bytes that are not text. Check the terminal's encoding.") from None
        except urllib3.exceptions.SSLError as error:
            raise StreamdetectError(f"TLS to {self._url} failed: {error}") from None
        except urllib3.exceptions.HTTPError:
            raise StreamdetectError(
                f"no monitor answers at {self._url}. Start one with `streamdetect run`, or say where it is with "
                "--url or --config."
            ) from None
        try:
            if response.status == 200:
                return msgspec.json.decode(response.data, type=shape)
            failure = msgspec.json.decode(response.data, type=_ErrorBody)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise StreamdetectError(
                f"{self._url} does not answer as a monitor does (HTTP {response.status}). Check the address."
            ) from None
        raise (ConfigError if response.status in _WRONG_CALLS else StreamdetectError)(failure.error)


def show_incidents(client: Client, query: Mapping[str, object], *, as_json: bool) -> None:
    listed = client.get(IncidentList, query)
    if as_json:
        click.echo("".join(map(json_line, listed.incidents)).encode(), nl=False)
    elif listed.incidents:
        _show_table(listed.incidents, client.timezone)
    else:
        click.echo("No incidents.", err=True)
    if listed.more:
        click.echo("There are more: raise --limit, or narrow the list with --status or --watch.", err=True)
    if listed.shards_missing:
        raise StreamdetectError(f"this list is incomplete: {counted(listed.shards_missing, 'shard')} did not answer.")


def _show_table(incidents: list[Incident], timezone: str) -> None:
    console = open_console()
    is_narrow = console.width < 120  # then the summary gets a line of its own
    headers = ("id", "status", f"opened ({timezone})", "watch", "verdict")
    rows = table(*map(column, headers), *([] if is_narrow else [column("summary", wrap=True)]))
    for incident in incidents:
        style = SEVERITY_STYLES.get(incident.severity, "") if incident.status == "firing" else "dim"
        opened = local_time(incident.opened, timezone) if incident.opened else f"event {incident.position:,}"
        cells = (printable(incident.id), Text(incident.status, style), opened, printable(incident.watch))
        rows.add_row(*cells, current_verdict(incident) or "-", *([] if is_narrow else [printable(incident.summary)]))
    header, *lines = Indented(rows, by=0).__rich_console__(console, console.options)
    console.print(header)
    for place, line in enumerate(lines):
        console.print(line)
        if is_narrow:
            console.print(Indented(printable(incidents[place].summary)))


def give_verdict(client: Client, prefix: str, action: str, body: Mapping[str, str]) -> None:
    incident = client.post(Incident, prefix, action, body)
    kind, console = incident.verdicts[-1].kind, open_console()
    console.print(printable(f"{incident.id}  {incident.summary}"))
    if kind == "undone":
        console.print(f"Undone. {UNDOINGS[incident.verdicts[-2].kind]}")
    else:
        console.print(f"Marked {kind}. {MEANINGS[kind]}")
