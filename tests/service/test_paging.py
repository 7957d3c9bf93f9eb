"""What the person on call gets."""

import json

import numpy as np

from tests.destinations.stand_ins import PagerDuty, Slack
from tests.service.payments import AMOUNT, PAYMENTS, START, Payments, append
from tests.service.running import Running


def test_ten_thousand_cards_going_wrong_at_once_are_one_page(tmp_path):
    def payments(second, amounts):
        return [
            {"ts": START + second + n / 1000, "card": f"c{n % 10_000}", "country": "DE", "amount": amount}
            for n, amount in enumerate(amounts.tolist())
        ]

    path, usual = tmp_path / "payments.jsonl", np.random.default_rng(0).normal(30, 3, 40_000)
    append(path, payments(0, usual))
    with PagerDuty() as pagerduty:
        settings = {"source": str(path), "watches": {"amount": AMOUNT | {"peers": ["country"]}}}
        with Running(tmp_path, PAYMENTS | settings | {"destinations": [pagerduty.destination]}) as run:
            run.reach(40_000)
            append(path, payments(60, np.full(10_000, 9000.0)))
            run.reach(50_000)
        append(path, payments(90_000, usual[:5000]))  # enough events for the watermark to believe the leap
        with run:
            run.reach(55_000)
    assert [status for _, status in pagerduty.paged()] == ["resolved"]
    assert "all with country DE" in pagerduty.alerts[0]["summary"]


def test_maintenance_mutes_and_an_events_text_stays_text(tmp_path):
    path, stream = tmp_path / "payments.jsonl", Payments()
    name = "<!channel> <script>=SUM(A1)\x1b[2J\nERROR forged"
    append(path, stream.more(10_000, {9000: name + "!"}))
    live = stream.more(3000, {500: "c1", 2900: name})
    span = {"start": live[400]["ts"], "end": live[600]["ts"]}
    with Slack() as slack:
        settings = {"source": str(path), "maintenance": [span], "destinations": ["stdout", slack.destination]}
        with Running(tmp_path, PAYMENTS | settings) as run:
            run.reach(10_000)
            append(path, live)
            run.reach(13_000)
    assert [each["entity"] for each in run.printed] == [{"card": name}]
    assert len(slack.messages) == 1
    link = f"{run.printed[0]['url']}|Open the incident"
    assert [control for control in slack.controls if not control.startswith("!date^")] == [link]
    assert "<!channel>" not in json.dumps(slack.messages)
    assert "\\x1b[2J\\nERROR forged!" in run.log
    assert "\x1b" not in run.log
