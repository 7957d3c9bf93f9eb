"""Streams to test with, and a monitor's whole answer to one."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamdetect import Monitor

START = 1_700_006_400.0  # midnight, UTC
HOUR, DAY = 3600.0, 86_400.0


@dataclass
class Outcome:
    monitor: Monitor
    score: np.ndarray
    anomalous: np.ndarray
    changes: list

    @property
    def incidents(self):
        """Each in its final state, in the order in which they opened."""
        states = [change.incident for change in self.changes] + self.monitor.firing()
        return list({incident.id: incident for incident in states}.values())

    @property
    def outcomes(self):
        return self.monitor.status()[0].outcomes


def one_watch(time="ts", monitor=None, **watch):
    return {"watches": {"w": {"fields": ["x"], **watch}}, **({"time": time} if time else {}), **(monitor or {})}


def series(values, every=60.0, **columns):
    return {"ts": START + every * np.arange(len(values)), "x": values, **columns}


def part(columns, rows):
    return {
        name: values[rows] if isinstance(rows, slice) else np.asarray(values)[rows] for name, values in columns.items()
    }


def interleaved(*streams):
    joined = {name: np.concatenate([stream[name] for stream in streams]) for name in streams[0]}
    return part(joined, np.argsort(joined["ts"], kind="stable"))


def replay(config, columns, cuts=(), restart=False, finish=True):
    """Feed the columns in pieces, with a new monitor restored from the last at each cut, or at those in `restart`."""
    monitor, results = Monitor.from_config(config), []
    for start, stop in zip([0, *cuts], [*cuts, len(next(iter(columns.values())))], strict=True):
        results.append(monitor.process(part(columns, slice(start, stop))))
        if restart is True or stop in (restart or ()):
            saved, monitor = monitor.save(), Monitor.from_config(config)
            monitor.restore(saved)
    if finish:
        results.append(monitor.finish())
    return Outcome(
        monitor,
        np.concatenate([result.score for result in results]),
        np.concatenate([result.anomalous for result in results]),
        [change for result in results for change in result.changes],
    )


def assert_same(one, other):
    np.testing.assert_allclose(one.score, other.score, atol=1e-6, rtol=1e-9)
    assert (one.anomalous == other.anomalous).all()
    assert _rounded(one.changes) == _rounded(other.changes)
    assert _rounded(one.incidents) == _rounded(other.incidents)
    assert one.monitor.status() == other.monitor.status()


def _rounded(structs):
    return msgspec.json.Decoder(float_hook=lambda text: f"{float(text):.4g}").decode(msgspec.json.encode(structs))
