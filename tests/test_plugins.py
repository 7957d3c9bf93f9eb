"""A package outside the project, tests/plugin, is installed and adds a method, a source and a destination."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from streamdetect.config import load_config
from streamdetect.errors import ConfigError
from tests.service.payments import Payments, outline, unbroken
from tests.service.running import COMMAND, Running

ROOT = Path(__file__).parent.parent
WATCHES = {"amount": {"fields": ["amount"], "method": "chebyshev"}}
BROKEN = """
import msgspec
from streamdetect.sources import MessageLog

class Unrelated:
    class Settings(msgspec.Struct): ...

class Unfinished(Unrelated, MessageLog): ...
"""


def insert(path, events):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT)")
        database.executemany("INSERT INTO events (body) VALUES (?)", [[json.dumps(event)] for event in events])


def test_the_command_runs_with_all_three_and_goes_on_after_a_kill(plugin, tmp_path, monkeypatch):
    database, folder, stream = tmp_path / "events.db", tmp_path / "incidents", Payments()
    monkeypatch.setenv("DATABASE", str(database))
    settings = {"name": "payments", "time": "ts", "watches": WATCHES}
    edges = {
        "source": {"sqlite": {"path": "${DATABASE}", "rows": 700}},
        "destinations": [{"folder": {"path": str(folder)}}],
    }
    insert(database, history := stream.more(5000, {4000: "c1"}))
    with (run := Running(tmp_path, settings | edges)):
        run.reach(5000)
        insert(database, stream.more(500, {490: "c2"}))
        run.until(lambda: "folder-1: No such file or directory; will try again" in run.log)
    folder.mkdir()
    insert(database, stream.more(3000))
    with run:
        run.reach(8500)
        assert run.stop() == 0
    written = [json.loads(path.read_text()) for path in folder.iterdir()]
    assert [(each["position"], each["status"], each["evidence"]["method"]) for each in written] == [
        (5490, "resolved", "chebyshev")
    ]
    assert outline(written) == outline(unbroken(settings, history, stream.events[5000:])[1].values())


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            "source: {sqlite: {path: a.db, row: 5}}",
            "line 2, source.sqlite.row: unknown key 'row'. The nearest is 'rows'",
        ),
        ("source: {sqlit: {path: a.db}}", "The nearest is 'sqlite'"),
        ("destinations: [{folder: {}}]", "`path` is required"),
    ],
)
def test_a_mistake_in_a_plugins_settings_is_reported_like_any_other(plugin, tmp_path, text, error):
    (path := tmp_path / "monitor.yaml").write_text(f"watches: {{n: {{fields: [n]}}}}\n{text}\n")
    with pytest.raises(ConfigError, match=re.escape(error)):
        load_config(path)


def test_only_the_plugins_that_a_config_names_are_imported(plugin):
    config = {"watches": {"n": {"fields": ["n"]}}, "destinations": [{"folder": {"path": "."}}]}
    code = f"import sys, streamdetect; streamdetect.Monitor.from_config({config}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert [name for name in modules if name.startswith("streamdetect_example.")] == [
        "streamdetect_example.destination"
    ]


@pytest.mark.parametrize(
    ("edge", "entry_points", "error"),
    [
        ("source", ["no_such_module:Source"], "cannot be imported from no_such_module:Source"),
        ("source", ["json:loads", "json:dumps"], "several packages add 'odd' to the sources"),
        ("source", ["json:loads"], "declares no `Settings`"),
        ("source", ["odd:Unrelated"], "must be a subclass of streamdetect.sources.MessageLog"),
        ("source", ["odd:Unfinished"], "does not implement last and read and stream"),
        ("destination", ["odd:Unrelated"], "must be a subclass of streamdetect.destinations.Sender"),
    ],
)
def test_a_broken_plugin_is_a_plain_error(tmp_path, monkeypatch, edge, entry_points, error):
    for number, target in enumerate(entry_points):
        (package := tmp_path / f"odd{number}-1.0.dist-info").mkdir()
        (package / "METADATA").write_text(f"Name: odd{number}\nVersion: 1.0\n")
        (package / "entry_points.txt").write_text(f"[streamdetect.{edge}s]\nodd = {target}\n")
    (tmp_path / "odd.py").write_text(BROKEN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    used = {"source": {"odd": {}}} if edge == "source" else {"source": "-", "destinations": [{"odd": {}}]}
    run = Running(tmp_path, {"name": "odd", "watches": {"n": {"fields": ["n"]}}} | used)
    ended = subprocess.run([*COMMAND, "run", run.config], capture_output=True, text=True, input="")
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, False)
    assert error in " ".join(ended.stderr.split())


@pytest.mark.parametrize("name", ["pyproject.toml", "source.py", "destination.py"])
def test_the_docs_show_this_package(name):
    [path] = (ROOT / "tests" / "plugin").rglob(name)
    assert path.read_text() in (ROOT / "docs" / "reference" / "extending.md").read_text()
