"""How often `series` pages for one change, in simulated metrics of many shapes."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from benchmarks.budget import DAY, START
from benchmarks.figures import Figure, report
from streamdetect import Monitor
from streamdetect.arrays import Array

DAYS, SEEDS, INTERVALS = 44, range(20, 23), (15, 60, 300, 3600)  # the intervals are seconds between values


class Clock(NamedTuple):
    seconds: Array  # since a Monday
    random: np.random.Generator

    def between(self, first: float, last: float) -> Array:
        """Hours of the day."""
        return (self.seconds % DAY >= first * 3600) & (self.seconds % DAY < last * 3600)

    def wave(self) -> Array:
        return np.sin(2 * np.pi * self.seconds / DAY)

    def weekday(self) -> Array:
        return self.seconds // DAY % 7 < 5

    def office(self) -> Array:
        return np.where(self.weekday(), 1, 0.15) * np.exp(-(((self.seconds % DAY / 3600 - 13) / 3.6) ** 2))

    def noise(self, lasting: int = 1) -> Array:
        """Standard normal, and drawn anew after so many seconds."""
        periods, which = np.unique(self.seconds // lasting, return_inverse=True)
        return self.random.normal(size=len(periods))[which]

    def wander(self, seconds: float) -> Array:
        kept = np.exp(-self.seconds[1] / seconds)
        return lfilter([np.sqrt(1 - kept**2)], [1, -kept], self.noise())


SHAPES: dict[str, Callable[[Clock], Array]] = {
    "a daily wave": lambda at: 100 + 30 * at.wave() + 3 * at.noise(),
    "office traffic": lambda at: (40 + 300 * at.office()) * (1 + 0.06 * at.noise()),
    "small counts": lambda at: at.random.poisson(3 + 60 * at.office()).astype(float),
    "a smooth gauge": lambda at: 100 + 3 * at.wander(3 * 3600) + 0.1 * at.noise(),
    "a nightly job": lambda at: 100 + 15 * at.wave() + at.between(2, 3) * (150 + 15 * at.noise(DAY)) + 2 * at.noise(),
    "an hourly job": lambda at: 100 + (at.seconds % 3600 < 600) * (100 + 10 * at.noise(3600)) + 3 * at.noise(),
    "opening hours": lambda at: (
        (30 + at.between(9, 17) * at.weekday() * (170 + 14 * at.noise(DAY))) * (1 + 0.05 * at.noise())
    ),
}
# Given the values, their clock and the days since the change began, which are negative before it.
CHANGES: dict[str, Callable[[Array, Clock, Array], Array]] = {
    "none": lambda values, _, __: values,
    "a lasting rise of 150": lambda values, _, days: values + 150 * (days >= 0),
    "a lasting tripling": lambda values, _, days: values * (1 + 2 * (days >= 0)),
    "an outage of 4 hours": lambda values, _, days: values * (1 - 0.95 * ((days >= 0) & (days < 1 / 6))),
    "a new nightly job": lambda values, at, days: (
        values + (days >= 0) * at.between(21, 22) * (400 + 40 * at.noise(DAY))
    ),
}


def pages(shape: str, change: str, interval: int, seed: int) -> int:
    """From the change, which comes in the third week, to the end about four weeks later."""
    at = Clock(np.arange(0, DAYS * DAY, interval), np.random.default_rng([seed, interval]))
    days = at.seconds / DAY - at.random.uniform(14, 19)
    values = CHANGES[change](SHAPES[shape](at), at, days).round(3)
    monitor = Monitor.from_config({"time": "time", "watches": {"metric": {"fields": ["value"]}}})
    incidents = monitor.process({"time": START + at.seconds, "value": values}).incidents
    return sum(each.anomalies > 0 and days[each.position] >= 0 for each in incidents)


def figures() -> Iterator[Figure]:
    for shape, change in product(SHAPES, CHANGES):
        counts = [pages(shape, change, *run) for run in product(INTERVALS, SEEDS)]
        yield Figure(f"{shape}, {change}: mean pages", float(np.mean(counts)))
        yield Figure(f"{shape}, {change}: most", max(counts))


if __name__ == "__main__":
    report(figures())
