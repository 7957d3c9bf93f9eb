"""Each example config finds what is planted in generated events, and nothing else."""

import itertools
import json
from pathlib import Path

import numpy as np

from streamdetect import Monitor
from tests.cli.calls import START, as_lines, call

EXAMPLES = Path(__file__).parents[1] / "examples"
HOUR = 3600


def found(events, example):
    result = call("scan", "-", "-c", EXAMPLES / example, "--incidents", "-", stdin=events)
    assert result.exit_code == 0, result.output
    incidents = map(json.loads, result.stdout.splitlines())
    return {(incident["watch"], " ".join(incident["entity"].values())) for incident in incidents}


def test_card_payments(monkeypatch):
    random, ids = np.random.default_rng(0), itertools.count()

    def payment(at, card, shop=None, amount=None, country=None):
        country = country or ["DE", "FR"][card % 2]
        outage = country == "FR" and 40 * HOUR < at < 40.5 * HOUR
        return {
            "id": f"p{next(ids)}",
            "ts": START + at,
            "card": f"400000000000{card:04d}",
            "shop": shop or int(random.integers(1, 31)),
            "country": country,
            "amount": amount or round(random.lognormal(3, 0.8), 2),
            "status": "declined" if random.random() < (0.9 if outage else 0.03) else "ok",
        }

    events = [payment(at, int(random.integers(400))) for at in random.uniform(0, 48 * HOUR, 20_000)]
    events += [payment(1, 5, 2, 12_000), payment(2, 6, 1, 12_000), payment(20 * HOUR, 9, country="BR")]
    events.append(abroad := payment(25 * HOUR, 7, 3, 9000, "BR"))
    events += [payment(30 * HOUR + 20 * number, 8) for number in range(30)]
    events += [payment(35 * HOUR + card, card, 3, 1) for card in range(100, 140)]
    events.sort(key=lambda event: event["ts"])

    monkeypatch.chdir(EXAMPLES.parent)
    monitor = Monitor.from_config(EXAMPLES / "card-payments.yaml")
    monitor.process(events[:-300])
    monitor.label([event["id"] for event in events[:-300] if event["shop"] == 17][-3:])
    monitor.process(events[-300:])

    incidents = {
        (each.watch, *(name.split("#")[0] for name in each.entity.values())): each for each in monitor.incidents()
    }
    assert incidents.keys() == {
        ("over-limit", "...0005"),
        ("amount", "...0007"),
        ("new-and-big", "...0007"),
        ("spree", "...0008"),
        ("card-testing", "3"),
        ("declines", "FR"),
        ("compromised-shop", "17"),
    }
    assert incidents["new-and-big", "...0007"].summary.endswith(f"; id {abroad['id']}; shop 3")
    assert incidents["compromised-shop", "17"].summary.startswith("shop 17 had 3 chargebacks in the last week")
    assert incidents["amount", "...0007"].group == incidents["new-and-big", "...0007"].id
    assert b"400000000000" not in monitor.save()


def test_service_metrics():
    random = np.random.default_rng(0)
    events, totals = [], np.zeros(12)
    for minute in range(1500):
        for host in range(12):
            is_failing = 1200 <= minute < 1230
            totals[host] += random.poisson(60 if host == 2 and is_failing else 600)
            event = {"ts": START + 60 * minute, "host": f"h{host}", "role": ["web", "db"][host % 2]} | {
                "cpu": random.normal(95 if host == 3 and is_failing else 30 + 20 * (host % 2), 3),
                "latency_ms": random.normal(400 if host == 1 and is_failing else 80, 5),
                "requests_total": totals[host],
            }
            if not (host == 4 and minute >= 1400):
                events.append(event)

    assert found(as_lines(events), "service-metrics.yaml") == {
        ("latency", "h1"),
        ("traffic", "h2"),
        ("odd-host", "h3"),
        ("silence", "h4"),
    }
