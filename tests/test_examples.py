"""Each example config finds what is planted in generated events, and nothing else."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.calls import START, as_lines, call
from tests.cli.proposal.traffic import HOUR, PLANTED, as_zeek, connections

EXAMPLES = Path(__file__).parents[1] / "examples"


def found(events, example):
    config = ["-c", EXAMPLES / example] if example else []
    result = call("scan", "-", *config, "--incidents", "-", stdin=events)
    assert result.exit_code == 0, result.output
    incidents = map(json.loads, result.stdout.splitlines())
    return {(incident["watch"], " ".join(incident["entity"].values())) for incident in incidents}


@pytest.mark.parametrize("example", ["zeek-connections.yaml", None])
def test_zeek_connections(example):
    assert found(as_zeek(connections()), example) == PLANTED


def test_card_payments():
    random = np.random.default_rng(0)

    def payment(at, card, merchant=None, amount=None):
        country = ["DE", "FR"][card % 2]
        outage = country == "FR" and 40 * HOUR < at < 40.5 * HOUR
        return {
            "ts": START + at,
            "card": f"c{card}",
            "merchant": merchant or f"m{random.integers(30)}",
            "country": country,
            "amount": amount or round(random.lognormal(3, 0.8), 2),
            "status": "declined" if random.random() < (0.9 if outage else 0.03) else "ok",
        }

    events = [payment(at, int(random.integers(400))) for at in random.uniform(0, 48 * HOUR, 20_000)]
    events.append(payment(25 * HOUR, 7, amount=25_000))
    events += [payment(30 * HOUR + 20 * number, 8) for number in range(30)]
    events += [payment(35 * HOUR + card, card, "m3", 1) for card in range(100, 140)]

    assert found(as_lines(sorted(events, key=lambda event: event["ts"])), "card-payments.yaml") == {
        ("amount", "c7"),
        ("spree", "c8"),
        ("card-testing", "m3"),
        ("declines", "FR"),
    }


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
