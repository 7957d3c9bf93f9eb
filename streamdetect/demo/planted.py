"""The things that go wrong in the simulated stream. Each takes the payments and returns them changed."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from streamdetect.demo.world import BANKS, HOUR, MINUTE, Payments, World
from streamdetect.monitor import Incident

START = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
# A share or a mean is only known when its window closes, and the demo's longest window is an hour.
GRACE = HOUR


@dataclass(frozen=True)
class Planted:
    """What was done to which entity, from `start` to `end` in epoch seconds."""

    kind: str
    entity: dict[str, str]
    start: float
    end: float
    story: str

    def found_by(self, incident: Incident) -> bool:
        if incident.entity != self.entity or incident.opened is None:
            return False
        return self.start <= datetime.fromisoformat(incident.opened).timestamp() <= self.end + GRACE


Plant = Callable[[World, Payments, float], tuple[Payments, Planted]]


def large_purchase(world: World, payments: Payments, time: float) -> tuple[Payments, Planted]:
    card = a_card(world)
    added = world.payments(np.array([time]), card)
    amount = round(world.usual_amounts[card] * world.random.uniform(150, 300)) - 0.01
    added["amount"] = amount
    name = str(world.card_names[card])
    story = f"card {name} pays {amount:,.2f}"
    return np.concatenate([payments, added]), Planted("large purchase", {"card": name}, *span(time, 0), story)


def spending_spree(world: World, payments: Payments, time: float) -> tuple[Payments, Planted]:
    card, count, minutes = a_card(world), int(world.random.integers(16, 26)), 8
    added = world.payments(time + world.random.uniform(0, minutes * MINUTE, count), card)
    name = str(world.card_names[card])
    story = f"card {name} pays {count} times in {minutes} minutes"
    return np.concatenate([payments, added]), Planted("spending spree", {"card": name}, *span(time, minutes), story)


def card_testing(world: World, payments: Payments, time: float) -> tuple[Payments, Planted]:
    count, minutes = int(world.random.integers(40, 70)), 12
    merchant = world.random.integers(len(world.merchant_names))
    added = world.payments(time + world.random.uniform(0, minutes * MINUTE, count))
    added["merchant"] = merchant
    added["amount"] = world.random.choice([0.5, 0.99, 1.0], count)
    name = str(world.merchant_names[merchant])
    story = f"{count} tiny payments at {name} in {minutes} minutes"
    return np.concatenate([payments, added]), Planted("card testing", {"merchant": name}, *span(time, minutes), story)


def bank_outage(world: World, payments: Payments, time: float) -> tuple[Payments, Planted]:
    bank, hours = str(world.random.choice(BANKS)), 3
    during = (payments["time"] >= time) & (payments["time"] < time + hours * HOUR)
    failing = during & (world.banks[payments["card"]] == bank) & (world.random.random(len(payments)) < 0.7)
    changed = payments.copy()
    changed["declined"][failing] = True
    story = f"bank {bank} declines most payments for {hours} hours"
    return changed, Planted("bank outage", {"bank": bank}, *span(time, hours * 60), story)


def a_card(world: World) -> int:
    return int(world.random.choice(len(world.paces), p=world.paces))


def span(time: float, minutes: float) -> tuple[float, float]:
    return START + time, START + time + minutes * MINUTE


PLANTS: tuple[Plant, ...] = (
    large_purchase,
    spending_spree,
    card_testing,
    bank_outage,
    large_purchase,
    card_testing,
    spending_spree,
)
