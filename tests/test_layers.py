"""Imports point down the layers, never up and never in a circle, and a class name has one meaning."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "streamdetect"
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "demo"},
    {"service", "backtest", "library"},
    {"web"},
    {"sources", "destinations"},
    {"monitor"},
    {"state"},
    {"config", "events"},
    {"detectors"},
    {"calibration"},
]
# The packages and the top-level modules.
PARTS = sorted({path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")})
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def depth(part):
    """The other top-level modules, such as `errors`, are below everything."""
    return next((number for number, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@cache
def needs(part):
    """The other parts that this one imports, each with a file that does."""
    found = {}
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for package, other, *_ in (f"{name}.".split(".") for name in imported(path)):
            if package == "streamdetect" and other != part:
                found[other if other in PARTS else "__init__"] = str(path.relative_to(PACKAGE))
    return found


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_nothing_above_it(part):
    assert depth(part) < len(LAYERS) or (PACKAGE / f"{part}.py").exists(), "give the package a layer"
    assert not {other: path for other, path in needs(part).items() if depth(other) < depth(part)}


def test_the_parts_of_one_layer_import_each_other_in_no_circle():
    assert sorted(TopologicalSorter({part: needs(part) for part in PARTS}).static_order()) == PARTS


def circle_in(modules):
    """Modules that import each other in a circle, if any do. Imports in functions and for type checking count."""
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported(path)}
        for module, path in modules.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def test_modules_import_each_other_in_no_circle():
    assert circle_in(MODULES) is None


@pytest.mark.parametrize(
    "text", ["import p.a", "from p import a", "def f():\n from p.a import x", "if TYPE_CHECKING:\n from p.a import x"]
)
def test_a_circle_is_found_however_it_is_imported(tmp_path, text):
    (tmp_path / "a.py").write_text("from p.b import y")
    (tmp_path / "b.py").write_text(text)
    assert set(circle_in({"p.a": tmp_path / "a.py", "p.b": tmp_path / "b.py"})) == {"p.a", "p.b"}


def test_no_two_classes_share_a_name():
    """A class within a class, such as a plug-in's `Settings`, is named by its owner and so does not count."""
    modules = defaultdict(list)
    for module, path in sorted(MODULES.items()):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                modules[node.name.lstrip("_")].append(module)
    shared = {name: found for name, found in modules.items() if len(found) > 1}
    # Users import both by this name: the base class of a method, and the wrapper that runs a method on arrays.
    assert shared == {"Detector": ["streamdetect.detectors.contract", "streamdetect.library.detector"]}


def test_the_docs_show_these_layers():
    cells = re.findall(r"^\| (`\w+/`.*?) \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    assert [set(re.findall(r"\w+", cell)) for cell in cells] == LAYERS[1:]


def test_migrations_import_none_of_the_classes_that_go_on_changing():
    allowed = ("streamdetect.state.migrations", "streamdetect.stateful", "streamdetect.errors", "streamdetect.arrays")
    names = {name for path in PACKAGE.glob("state/migrations/*.py") for name in imported(path)}
    assert not {name for name in names if name.startswith("streamdetect") and not name.startswith(allowed)}
