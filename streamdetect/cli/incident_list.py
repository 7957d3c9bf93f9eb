"""A running monitor's incidents, and the outcome of a verdict, on the terminal."""

from collections.abc import Mapping

import click
from rich.text import Text

from streamdetect.cli.client import Client
from streamdetect.cli.terminal import SEVERITY_STYLES, Indented, column, counted, local_time, open_console, table
from streamdetect.destinations.stdout import json_line
from streamdetect.errors import StreamdetectError
from streamdetect.monitor import MEANINGS, UNDOINGS, Incident, current_verdict
from streamdetect.service.desk.desk import Listed
from streamdetect.text import printable


def show_incidents(client: Client, query: Mapping[str, object], *, as_json: bool) -> None:
    listed = client.get(Listed, query)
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


def give(client: Client, prefix: str, action: str, body: Mapping[str, str]) -> None:
    incident = client.post(Incident, prefix, action, body)
    kind, console = incident.verdicts[-1].kind, open_console()
    console.print(printable(f"{incident.id}  {incident.summary}"))
    if kind == "undone":
        console.print(f"Undone. {UNDOINGS[incident.verdicts[-2].kind]}")
    else:
        console.print(f"Marked {kind}. {MEANINGS[kind]}")
