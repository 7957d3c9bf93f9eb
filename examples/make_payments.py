"""Writes four weeks of made-up card payments, for docs/guides/payments.md: payments.csv, chargebacks.csv, shops.csv."""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

START, CARDS, SHOPS = datetime(2026, 3, 2, tzinfo=UTC), 500, 40
AIRLINE, TESTED, CROOKED = 1, 7, 23

random = Random(1)
usual_amounts = [random.lognormvariate(3.2, 0.5) for _ in range(CARDS)]
payments = []


def pay(day, card=None, shop=None, amount=None, times_usual=None, country=None, is_fraud=0):
    card = card or random.randrange(CARDS)
    payments.append(
        {
            "ts": START + timedelta(seconds=int(day * 86_400)),
            "card": f"400000000000{card:04d}",
            "country": country or ["DE", "FR", "NL"][card % 3],
            "shop": f"s{shop or random.randint(2, SHOPS)}",
            "amount": round(amount or usual_amounts[card] * (times_usual or random.lognormvariate(0, 0.5)), 2),
            "is_fraud": is_fraud,
        }
    )


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


# Honest: two payments a day on each card, and a few flights.
for _ in range(2 * 28 * CARDS):
    pay(random.randrange(28) + random.triangular(0, 1, 0.6))
for day in (6.4, 13.5, 22.7):
    pay(day, shop=AIRLINE, amount=random.uniform(2500, 4000))

# Fraud: large purchases, a spree, card testing, and a shop that charges ordinary amounts to cards it has copied.
for day, card, times_usual in [(8.5, 11, 150), (12.3, 52, 60), (17.8, 93, 14), (21.4, 134, 11), (25.6, 175, 9)]:
    pay(day, card, times_usual=times_usual, is_fraud=1)
pay(19.2, 216, times_usual=80, country="BR", is_fraud=1)
for minute in range(12):
    pay(10.6 + minute / 1440, 257, is_fraud=1)
for second in range(0, 240, 8):
    pay(15.5 + second / 86_400, shop=TESTED, amount=1, is_fraud=1)
for hour in range(0, 72, 6):
    pay(20 + hour / 24, shop=CROOKED, is_fraud=1)

payments.sort(key=lambda payment: payment["ts"])
payments = [{"id": f"p{number}"} | payment for number, payment in enumerate(payments)]
disputed = [payment for payment in payments if payment["is_fraud"] and payment["amount"] > 1]
write("payments.csv", payments)
write("chargebacks.csv", [{"id": each["id"], "reported_at": each["ts"] + timedelta(days=3)} for each in disputed])
write(
    "shops.csv", [{"shop": f"s{n}", "category": "airline" if n == AIRLINE else "retail"} for n in range(1, SHOPS + 1)]
)
