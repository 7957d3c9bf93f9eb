"""A seeded stream of payments, as columns or as JSON Lines."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdetect.demo.planted import PLANTS, START, Planted
from streamdetect.demo.world import DAY, HOUR, Payments, World
from streamdetect.monitor import Incident

QUIET_SHARE = 0.25
EVENTS_PER_WRITE = 50_000


@dataclass(frozen=True)
class Simulation:
    """Payments in time order, and what was planted among them. No event says whether it was planted."""

    world: World
    payments: Payments
    planted: list[Planted]

    def __len__(self) -> int:
        return len(self.payments)

    @property
    def times(self) -> NDArray[np.float64]:
        return START + self.payments["time"]

    def columns(self, start: int = 0, stop: int | None = None) -> dict[str, NDArray[Any]]:
        payments = self.payments[start:stop]
        instants = ((START + payments["time"]) * 1000).astype("datetime64[ms]")
        return {"ts": np.datetime_as_string(instants, timezone="UTC"), **self.world.describe(payments)}

    def records(self, start: int = 0, stop: int | None = None) -> list[dict[str, Any]]:
        columns = self.columns(start, stop)
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def write(self, path: Path) -> None:
        """Write the events as JSON Lines."""
        encoder = msgspec.json.Encoder()
        with path.open("wb") as file:
            for start in range(0, len(self), EVENTS_PER_WRITE):
                file.write(encoder.encode_lines(self.records(start, start + EVENTS_PER_WRITE)))

    def unexplained(self, incidents: Iterable[Incident]) -> list[Incident]:
        """The incidents that match nothing planted."""
        return [incident for incident in incidents if not any(each.found_by(incident) for each in self.planted)]


def simulate(seed: int = 1, days: int = 14, cards: int = 3000, merchants: int = 150, plant: bool = True) -> Simulation:
    """About three payments for each card and day. The first quarter of the days is left clean, to learn from."""
    world = World(np.random.default_rng(seed), cards, merchants)
    payments, planted = world.ordinary_days(days), []
    if plant:
        for make, day in zip(PLANTS, np.linspace(np.ceil(days * QUIET_SHARE), days - 1, len(PLANTS)), strict=True):
            daytime = int(world.random.integers(8 * HOUR, 19 * HOUR))
            payments, done = make(world, payments, int(day) * DAY + daytime)
            planted.append(done)
    planted.sort(key=lambda each: each.start)
    return Simulation(world, payments[np.argsort(payments["time"], kind="stable")], planted)
