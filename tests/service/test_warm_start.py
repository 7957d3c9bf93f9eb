"""`run` after `scan --state`."""

from pathlib import Path

import numpy as np
import pytest

from streamdetect import Monitor
from tests.cli.calls import CONFIG, call, payments, write_config, write_lines
from tests.service.running import Running
from tests.service.soak import saved_monitor


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_goes_on_from_a_scan_without_learning_twice_or_paging_for_it(tmp_path):
    events = payments(3600, spikes={2990: 9000.0, 3510: 90_000.0})
    settings = CONFIG | {"name": "shop", "source": str(tmp_path / "live.jsonl"), "state": str(tmp_path / "state")}
    result = call("scan", write_lines(events[:3000]), "-c", write_config(settings), "--state")
    assert "still firing" in " ".join(result.stdout.split())
    assert str(tmp_path / "state") in result.stdout

    write_lines(events[2000:3500], "live.jsonl")
    with Running(tmp_path, settings) as run:
        run.reach(3500)
        assert run.stop() == 0
    assert not run.printed
    whole, warm = Monitor.from_config(CONFIG).process(events), saved_monitor(settings).process(events[3500:])
    np.testing.assert_allclose(warm.score, whole.score[3500:], atol=1e-6)
    assert warm.anomalous[10]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, ["--state", "used"], "never overwrites"),
        ({"state": "none"}, ["--state"], "nowhere to write"),
        ({"shard_by": "card"}, ["--state", "new"], "`shard_by`"),
        ({}, ["-c", "monitor.yaml", "--state", "new"], "exactly one"),
    ],
)
def test_a_state_that_cannot_be_left_is_refused(settings, options, message):
    scan = ["scan", write_lines(payments(50)), "-c", write_config()]
    assert call(*scan, "--state", "used").exit_code == 0
    before = {path: path.read_bytes() for path in Path("used").iterdir()}
    write_config(CONFIG | {"name": "streamdetect", "source": "-"} | settings)
    result = call(*scan, *options)
    assert result.exit_code
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path("used").iterdir()} == before
