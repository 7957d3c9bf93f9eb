"""streamdetect init, and the config of a scan that was given none."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamdetect.cli.arguments import INPUT

if TYPE_CHECKING:
    from streamdetect.config import Config


@click.command()
@click.argument("file", type=INPUT)
@click.option("--label", "labels", metavar="FIELD", multiple=True, help="Keep this field out of every watch.")
def init(file: Path, labels: tuple[str, ...]) -> None:
    """Propose a config for the events in a file.

    FILE is CSV, JSON Lines or a Zeek log, gzipped or not; - is standard input. The config is printed, with every
    guess written down: streamdetect init events.csv > monitor.yaml
    """
    from streamdetect.cli.proposal import propose
    from streamdetect.cli.proposal.sample import SAMPLE_BYTES

    # In bytes, since a config is UTF-8 whatever the terminal's encoding.
    click.echo(propose(_on_disk(file, 2 * SAMPLE_BYTES), _name_of(file), labels).encode(), nl=False)


def show_proposal(files: tuple[Path, ...], label: str | None) -> tuple[tuple[Path, ...], "Config"]:
    """The files to scan, and what `init` proposes for the first. `label` is a field or a condition."""
    import yaml

    from streamdetect.cli.proposal import propose
    from streamdetect.config import load_config

    first = _on_disk(files[0])
    labels = [label, *re.findall(r"(?<=`)[^`]+(?=`)|[\w.]+", label)] if label else []
    text = propose(first, _name_of(files[0]), labels)
    click.echo(
        "No config was given, so this one is used. `streamdetect init FILE > monitor.yaml` saves it.\n", err=True
    )
    click.echo(text, err=True)
    return (first, *files[1:]), load_config(yaml.load(text, yaml.BaseLoader))


def _name_of(file: Path) -> str:
    return "standard input" if file == Path("-") else str(file)


def _on_disk(file: Path, most: int | None = None) -> Path:
    """The file itself; or of a pipe, which can be read only once, a copy that lasts as long as the command."""
    if file != Path("-") and file.is_file():
        return file
    folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="streamdetect-"))
    copy = Path(folder, "piped-input")
    with click.open_file(file, "rb") as pipe, copy.open("wb") as kept:
        if most:
            kept.write(pipe.read(most))
        else:
            shutil.copyfileobj(pipe, kept)
    return copy
