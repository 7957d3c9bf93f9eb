"""Talks to the API of a running monitor, and shows its incidents, its mutes and the outcome of a verdict."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import click
import msgspec
import urllib3
from rich.text import Text

from streamdetect.cli.terminal import SEVERITY_STYLES, Indented, column, local_time, open_console, table, when
from streamdetect.destinations.stdout import json_line
from streamdetect.errors import ConfigError, StreamdetectError
from streamdetect.monitor import MEANINGS, UNDOINGS, Incident, Mute, current_verdict
from streamdetect.text import counted, printable
from streamdetect.web.incidents import IncidentList, VerdictOutcome
from streamdetect.web.overview import MonitorOverview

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

    def ask(
        self, shape: type[Shape], method: str, path: str, body: object = None, query: Mapping[str, object] = {}
    ) -> Shape:
        try:
            response = urllib3.request(
                method,
                f"{self._url}/api/{path}",
                fields={name: str(value) for name, value in query.items() if value},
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
    listed = client.ask(IncidentList, "GET", "incidents", query=query)
    if as_json:
        click.echo("".join(map(json_line, listed.incidents)).encode(), nl=False)
    elif listed.incidents:
        _show_table(listed.incidents, client.timezone)
    else:
        click.echo("No incidents.", err=True)
    if listed.more:
        click.echo(f"There are more, {listed.total:,} in all: use --limit or --offset, or narrow the list.", err=True)
    _check_complete(listed.shards_missing)


def _check_complete(shards_missing: int) -> None:
    if shards_missing:
        raise StreamdetectError(f"this list is incomplete: {counted(shards_missing, 'shard')} did not answer.")


def _show_table(incidents: list[Incident], timezone: str) -> None:
    console = open_console()
    is_narrow = console.width < 120  # then the summary gets a line of its own
    headers = ("id", "status", f"opened ({timezone})", "watch", "verdict")
    rows = table(*map(column, headers), *([] if is_narrow else [column("summary", wrap=True)]))
    for incident in incidents:
        style = SEVERITY_STYLES.get(incident.severity, "") if incident.status == "firing" else "dim"
        opened = when(incident.opened, incident.position, timezone)
        cells = (printable(incident.id), Text(incident.status, style), opened, printable(incident.watch))
        rows.add_row(*cells, current_verdict(incident) or "-", *([] if is_narrow else [printable(incident.summary)]))
    header, *lines = Indented(rows, by=0).__rich_console__(console, console.options)
    console.print(header)
    for place, line in enumerate(lines):
        console.print(line)
        if is_narrow:
            console.print(Indented(printable(incidents[place].summary)))


def give_verdict(client: Client, prefixes: Sequence[str], kind: str, by: str) -> None:
    """Those that are refused do not stop the others."""
    if len(prefixes) > 1:
        outcome = client.ask(VerdictOutcome, "POST", "verdicts", {"incidents": prefixes, "verdict": kind, "by": by})
    else:
        action, body = ("undo", {"by": by}) if kind == "undone" else ("mark", {"by": by, "verdict": kind})
        outcome = VerdictOutcome([client.ask(Incident, "POST", f"incidents/{_checked(prefixes[0])}/{action}", body)])
    console = open_console()
    for incident in outcome.incidents:
        console.print(printable(f"{incident.id}  {incident.summary}"))
        if kind == "undone":
            console.print(f"Undone. {UNDOINGS[incident.verdicts[-2].kind]}")
    if outcome.incidents and kind != "undone":
        console.print(f"Marked {kind}. {MEANINGS[kind]}")
    if outcome.refused:
        raise StreamdetectError("\n".join(f"{prefix}: {reason}" for prefix, reason in outcome.refused.items()))


def _checked(prefix: str) -> str:
    if not (prefix.isascii() and prefix.isalnum()):
        raise ConfigError(f"{prefix!r} is not an id. `streamdetect incidents` and `streamdetect mutes` list them.")
    return prefix


def start_mute(client: Client, body: Mapping[str, object]) -> None:
    mute = client.ask(Mute, "POST", "mutes", body)
    until = f"{local_time(mute.until, client.timezone)} {client.timezone}"
    click.echo(f"Muted {_scope(mute)} until {until}. `streamdetect unmute {mute.id[:8]}` ends that sooner.")


def end_mute(client: Client, prefix: str) -> None:
    mute = client.ask(Mute, "DELETE", f"mutes/{_checked(prefix)}")
    click.echo(f"No longer muted: {_scope(mute)}.")


def show_mutes(client: Client) -> None:
    overview = client.ask(MonitorOverview, "GET", "status")
    headers = ("id", "muted", f"until ({client.timezone})", "anomalies", "by", "reason")
    rows = table(*(column(header, wrap=header in ("muted", "reason")) for header in headers))
    for mute in overview.mutes:
        cells = mute.id, _scope(mute), local_time(mute.until, client.timezone), f"{mute.anomalies:,}", mute.by
        rows.add_row(*map(printable, (*cells, mute.reason)))
    open_console().print(Indented(rows, by=0) if overview.mutes else "Nothing is muted.")
    _check_complete(overview.shards_missing)


def _scope(mute: Mute) -> str:
    entity = ", ".join(f"{field} {value}" for field, value in mute.entity.items())
    return printable(" in ".join(filter(None, (entity, f"the watch {mute.watch}" if mute.watch else "every watch"))))
