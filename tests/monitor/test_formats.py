"""A `Monitor.save()` of each method, as format 1 stored it, opens whole. The samples never change."""

import lzma
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamdetect import Monitor
from tests.detectors.scenarios import scenario_for

SAMPLES = Path(__file__).parent / "formats"
LEARNED = 200


@cache
def stored(path):
    """For each method, a config and the state of a monitor that ran it."""
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()))


def after_learning(method, config):
    monitor = Monitor.from_config(config)
    monitor.process(scenario_for(method).ordinary(LEARNED))
    return monitor


def outline(state):
    """Names and types, without the values."""
    if isinstance(state, np.ndarray):
        return state.dtype, state.ndim
    return {key: outline(value) for key, value in state.items()} if isinstance(state, dict) else None


@pytest.mark.parametrize(
    ("path", "method"),
    [(path, method) for path in sorted(SAMPLES.glob("*.xz")) for method in stored(path)],
    ids=lambda each: getattr(each, "stem", each),
)
def test_stored_state_opens_whole(path, method):
    config, saved = stored(path)[method]
    monitor = Monitor.from_config(config, saved)
    assert (monitor.events, monitor.restarted) == (LEARNED, [])
    assert outline(monitor.state()) == outline(after_learning(method, config).state())
    assert np.isfinite(monitor.process(scenario_for(method).ordinary(600, 1, LEARNED)).score[-50:]).all()
