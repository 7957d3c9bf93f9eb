"""Methods from other packages. The two that work are the examples in docs/reference/extending.md."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from streamdetect import ConfigError, Detector, Monitor
from streamdetect.cli import main
from streamdetect.detectors import catalogue
from tests.detectors.scenarios import scenario_for
from tests.streams import assert_same, replay

DOCS = (Path(__file__).parents[2] / "docs" / "reference" / "extending.md").read_text()
EXAMPLES = [code for code in re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL) if "streamdetect.detectors" in code]
FAULTY = """
class Unfinished(SampleDetector): ...

class Untyped(Chebyshev):
    seen = stored("seen")
"""
ENTRY_POINTS = """
[streamdetect.methods]
chebyshev = outside_methods:Chebyshev
ratio = outside_methods:Ratio
knn = outside_methods:Chebyshev
not_a_method = outside_methods:Centre
unfinished = outside_methods:Unfinished
untyped = outside_methods:Untyped
missing = no_such_module:Method
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "outside_methods.py").write_text("\n".join([*EXAMPLES, FAULTY]))
    (metadata := tmp_path / "outside_methods-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: outside-methods\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    catalogue.find.cache_clear()
    yield
    catalogue.find.cache_clear()
    sys.modules.pop("outside_methods", None)


@pytest.mark.parametrize("method", ["chebyshev", "ratio"])
def test_a_plugin_finds_an_anomaly_and_survives_restarts(method):
    scenario = scenario_for(method)
    config = {"time": "ts", "watches": {"w": scenario.watch(by=["key"])}}
    events = scenario.tampered(scenario.ordinary(1500), [1400], 100)
    whole = replay(config, events)
    assert np.flatnonzero(whole.anomalous).tolist() == [1400]
    assert_same(whole, replay(config, events, [20, 333, 1399], restart=True))


def test_a_plugin_is_imported_only_when_it_is_named_and_replaces_no_built_in_method():
    Monitor.from_config({"watches": {"w": {"fields": ["x"], "method": "knn"}}})
    assert "chebyshev, missing, not_a_method, ratio" in CliRunner().invoke(main, ["methods"]).stdout
    assert "outside_methods" not in sys.modules
    assert "far from its median" in CliRunner().invoke(main, ["methods", "chebyshev"]).stdout


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("chebyshef", "The nearest is 'chebyshev'"),
        ("missing", "cannot be imported from no_such_module:Method"),
        ("not_a_method", "must be a subclass of streamdetect.detectors.Detector"),
        ("unfinished", "'unfinished' does not implement fit"),
        ("untyped", "Untyped.seen is stored, so it needs a type annotation"),
    ],
)
def test_a_faulty_plugin_is_a_config_error(method, message):
    with pytest.raises(ConfigError, match=f"watches.w.*{message}"):
        Monitor.from_config({"watches": {"w": {"fields": ["x"], "method": method}}})
    with pytest.raises(ConfigError, match=message):
        Detector(method)
