"""The examples of today's docs and of the released ones work, and the docs' links lead somewhere."""

import ast
import json
import re
import shlex
import subprocess
from pathlib import Path

import msgspec
import pytest
import urllib3
import yaml

from streamdetect import Incident, Monitor
from streamdetect.cli import client
from streamdetect.config import Address, Config, WatchConfig, load_config
from streamdetect.config.reading import keys_of
from streamdetect.config.settings import Maintenance
from streamdetect.detectors import catalogue
from streamdetect.monitor.event_scores import EventScore
from streamdetect.service.standalone import StandalonePage
from streamdetect.web.server import bind, serving
from tests.cli.calls import COMMAND, call, payments, write_config, write_csv, write_lines
from tests.released_docs.record import checksum
from tests.servers import HOST, program

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED = ROOT / "tests" / "released_docs"
WITH_EXAMPLES = [*sorted(RELEASED.rglob("*.md")), *PAGES]
ARCHITECTURE = ROOT / "docs" / "architecture.md"
LEAST_CONFIG = {"name": "docs", "source": "-", "time": "ts", "watches": "{amount: {fields: amount}}"}


def blocks(language, pages=WITH_EXAMPLES):
    """A block that several pages hold is given once."""
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = {block: page.name for page in pages for block in pattern.findall(page.read_text())}
    return [pytest.param(block, id=name) for block, name in found.items()]


def test_the_released_examples_never_change():
    releases = {RELEASED / page.relative_to(RELEASED).parts[0] for page in RELEASED.rglob("*.md")}
    assert {each.name: checksum(each) for each in releases} == json.loads((RELEASED / "checksums.json").read_text())


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code):
    exec(code, {})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_configs_and_their_parts_are_fit_to_run(text, tmp_path, request):
    if "extending.md" in request.node.name:
        request.getfixturevalue("plugin")
    path, part = tmp_path / "config.yaml", yaml.safe_load(text)
    if "scrape_configs" in part:
        path.write_text(text)
        subprocess.run([program("promtool"), "check", "config", path], check=True, capture_output=True)
        return
    rest = "".join(f"{key}: {value}\n" for key, value in LEAST_CONFIG.items() if key not in part)
    path.write_text(rest + ("destinations:\n" if isinstance(part, list) else "") + text)
    secrets = {name: "https://example.com" if "URL" in name else "a" * 32 for name in re.findall(r"\$\{(\w+)", text)}
    assert Monitor.from_config(load_config(path, live=True, environment=secrets)).status()


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """A folder with the files that the docs speak of, and a monitor to ask. Gives what to put for the docs' words."""
    monkeypatch.chdir(tmp_path)
    events = [event | {"is_fraud": int(event["amount"] > 1000)} for event in payments(4000)]
    for name in ("export.csv", "payments.csv"):
        write_csv(events, name)
    write_lines(events, "payments.jsonl")
    monitor = Monitor.from_config(write_config())
    with bind(Address(HOST, 0)) as listener:
        page = StandalonePage(monitor, Address(*listener.getsockname()))
        [change, *_] = page.note(monitor.process(events).changes)
        monkeypatch.setattr(client, "DEFAULT_URL", page.access.url)
        with serving(page.app, listener):
            yield {"http://127.0.0.1:9464": page.access.url, "5f0c": change.incident.id}


@pytest.mark.parametrize("script", blocks("sh", [page for page in WITH_EXAMPLES if page.name != "benchmarks.md"]))
def test_commands_work(script, request):
    """Those for installing and deploying are not run, but the files that they name must be there."""
    for path in re.findall(r"\b(?:scripts|deploy)/[\w/.-]+", re.sub("#.*", "", script)):
        assert (ROOT / path).exists()
    for line in re.findall("^(?:streamdetect|curl) .*", script, re.MULTILINE):
        for written, actual in request.getfixturevalue("reader").items():
            line = line.replace(written, actual)
        match shlex.split(line, comments=True):
            case ["curl", url]:
                assert urllib3.request("GET", url).json()["incidents"]
            case ["curl", url, "--json", body]:
                assert urllib3.request("POST", url, json=json.loads(body)).json()[
                    "scores" if url.endswith("/score") else "verdicts"
                ]
            case [_, "run", config]:
                Path(config).write_text(Path(config).read_text() + f"source: -\nlisten: {HOST}:0\n")
                events = Path("export.csv").read_bytes()
                assert subprocess.run([*COMMAND, "run", config], input=events, capture_output=True, check=True).stdout
            case [_, *arguments, ">", file]:
                Path(file).write_text(output_of(arguments))
            case [_, *arguments, "|", "jq", key]:
                assert json.loads(output_of(arguments).splitlines()[0])[key.removeprefix(".")]
            case [_, *arguments]:
                assert output_of(arguments)


def output_of(arguments):
    result = call(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_functions_on_an_events_way_exist():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "streamdetect").rglob("*.py")]
    classes = [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    defined = {f"{each.name}.{node.name}" for each in classes for node in each.body if hasattr(node, "name")}
    assert set(re.findall(r"`([A-Z]\w+\.[a-z_]+)`", ARCHITECTURE.read_text())) <= defined


def test_links_lead_from_the_readme_to_every_page():
    reached = [PAGES[0]]
    for page in reached:
        linked = {(page.parent / path).resolve() for path in re.findall(r"\]\(([\w./-]+\.md)", page.read_text())}
        reached += linked - set(reached)
    assert not set(PAGES) - set(reached)


@pytest.mark.parametrize("text", blocks("json", [ROOT / "docs" / "reference" / "incidents.md"]))
def test_the_example_incident_has_every_key(text):
    assert msgspec.to_builtins(msgspec.json.decode(text, type=Incident)) == msgspec.json.decode(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("method", catalogue.names())
def test_every_method_is_on_the_page_for_choosing_one(method):
    assert f"`{method}`" in (ROOT / "docs" / "reference" / "methods.md").read_text()


@pytest.mark.parametrize("text", blocks("json", [ROOT / "docs" / "reference" / "outputs.md"]))
def test_the_example_score_has_every_key(text):
    assert msgspec.to_builtins(msgspec.json.decode(text, type=EventScore)) == msgspec.json.decode(text)


@pytest.mark.parametrize("settings", [Config, WatchConfig, Maintenance])
def test_every_key_is_on_the_config_page(settings):
    rows = re.findall(r"^\| (.*?) \|", (ROOT / "docs" / "reference" / "config.md").read_text(), re.MULTILINE)
    assert set(keys_of(settings)) <= set(re.findall(r"`(\w+)`", " ".join(rows)))
