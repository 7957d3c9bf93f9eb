"""A seeded stream of card payments: cards and merchants, their ordinary days, and the incidents planted in them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdetect.monitor import Incident

MINUTE, HOUR, DAY = 60, 3600, 86_400

# A payment refers to its card and its merchant by number; `time` is seconds from the first midnight, a Monday.
PAYMENT = np.dtype([("time", "f8"), ("card", "i8"), ("merchant", "i8"), ("amount", "f8"), ("declined", "?")])
Payments = NDArray[np.void]

# Each segment's share of the cards, and its usual amount.
SEGMENTS = {"student": (0.2, 12.0), "standard": (0.55, 25.0), "premium": (0.17, 50.0), "business": (0.08, 90.0)}
# Each trade's share of the merchants, and the factor by which it scales a card's usual amount.
TRADES = {"cafe": (0.25, 0.3), "grocer": (0.3, 1.0), "fuel": (0.1, 1.3), "diner": (0.15, 1.1), "webshop": (0.2, 1.4)}
BANKS = ("alder", "birch", "cedar", "maple")

TRAFFIC_BY_HOUR = (2, 1.4, 1, 1, 1, 1.6, 3, 5, 7, 7, 7, 8, 10, 9, 8, 8, 9, 10, 10, 9, 7, 5, 4, 3)
TRAFFIC_BY_WEEKDAY = (0.95, 0.95, 1.0, 1.0, 1.15, 1.2, 0.75)
PAYMENTS_PER_CARD_AND_DAY = 3
DECLINED_SHARE = 0.03
LATE_JOINERS = 0.1

START = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
# A share or a mean is only known when its window closes, and the demo's longest window is an hour.
GRACE = HOUR

QUIET_SHARE = 0.25
EVENTS_PER_WRITE = 50_000


class World:
    """Each card has its own pace and its own spending; a few merchants take much of the trade."""

    def __init__(self, random: np.random.Generator, cards: int, merchants: int) -> None:
        self.random = random
        segment_shares, usual_amounts = np.array(list(SEGMENTS.values())).T
        trade_shares, prices = np.array(list(TRADES.values())).T
        segments = random.choice(len(SEGMENTS), cards, p=segment_shares)
        trades = random.choice(len(TRADES), merchants, p=trade_shares)

        self.card_names = np.array([f"c{number}" for number in range(cards)])
        self.segments = np.array(list(SEGMENTS))[segments]
        self.banks = random.choice(BANKS, cards)
        self.usual_amounts = usual_amounts[segments] * random.lognormal(0, 0.35, cards)
        self.log_scales = random.uniform(0.3, 0.6, cards)
        self.activity = shares(random.lognormal(0, 0.5, cards))

        self.trades = np.array(list(TRADES))[trades]
        self.merchant_names = np.array([f"{trade}-{number}" for number, trade in enumerate(self.trades)])
        self.prices = prices[trades]
        self.popularity = shares(random.lognormal(0, 0.8, merchants))

    def ordinary_days(self, days: int) -> Payments:
        random, cards = self.random, len(self.activity)
        traffic = shares(np.outer(np.resize(TRAFFIC_BY_WEEKDAY, days), TRAFFIC_BY_HOUR).ravel())
        count = cards * days * PAYMENTS_PER_CARD_AND_DAY
        times = (random.choice(len(traffic), count, p=traffic) + random.random(count)) * HOUR
        payments = self.payments(times)
        joined = np.where(random.random(cards) < LATE_JOINERS, random.uniform(0, days * DAY, cards), 0)
        return payments[times >= joined[payments["card"]]]

    def payments(self, times: NDArray[np.float64], card: int | None = None) -> Payments:
        """Ordinary payments at `times`, by one card or by any."""
        random, count = self.random, len(times)
        payments = np.empty(count, PAYMENT)
        cards = random.choice(len(self.activity), count, p=self.activity) if card is None else np.full(count, card)
        merchants = random.choice(len(self.popularity), count, p=self.popularity)
        payments["time"], payments["card"], payments["merchant"] = times, cards, merchants
        usual = self.usual_amounts[cards] * self.prices[merchants]
        payments["amount"] = np.maximum(0.5, usual * random.lognormal(0, self.log_scales[cards])).round(2)
        payments["declined"] = random.random(count) < DECLINED_SHARE
        return payments

    def describe(self, payments: Payments) -> dict[str, NDArray[Any]]:
        """The fields of the events, but for their time."""
        cards = payments["card"]
        return {
            "card": self.card_names[cards],
            "segment": self.segments[cards],
            "bank": self.banks[cards],
            "merchant": self.merchant_names[payments["merchant"]],
            "amount": payments["amount"],
            "status": np.where(payments["declined"], "declined", "ok"),
        }


def shares(weights: NDArray[Any]) -> NDArray[np.float64]:
    return weights / weights.sum()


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
    return int(world.random.choice(len(world.activity), p=world.activity))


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
