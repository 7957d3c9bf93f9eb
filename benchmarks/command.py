"""Run the `streamdetect` command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def python(*arguments: str | Path, interpreter: str = sys.executable, **environment: str) -> None:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment  # an installed package has its bytecode
    done = subprocess.run([interpreter, *arguments], capture_output=True, text=True, env=environment)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, arguments))} exited with {done.returncode}:\n{done.stderr}")


def scan(events: Path, config: dict[str, Any] | None, *options: str | Path, **environment: str) -> None:
    """The config is written beside the events. With none, `scan` guesses one."""
    if config:
        (settings := events.with_name("monitor.yaml")).write_text(json.dumps(config))
        options = ("-c", settings, *options)
    python("-m", "streamdetect", "scan", events, *options, **environment)
