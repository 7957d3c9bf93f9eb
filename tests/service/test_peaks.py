import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.service.metrics import Peaks
from tests.service.payments import AMOUNT, START, Payments


def test_a_peak_of_any_shard_stands_for_a_minute():
    busy, idle = (Monitor.from_config({"time": "ts", "watches": {"amount": AMOUNT}}) for _ in range(2))
    peaks, payments = Peaks(["amount"]), Payments()
    assert peaks.update([], 0) == {"amount": 0}
    high = np.nanmax(busy.process(payments.more(3000, {2500: "c3"})).score)
    assert peaks.update([idle, busy], 1) == {"amount": high}
    low = np.nanmax(busy.process(payments.more(100)).score)
    assert 0 < low < high
    assert [peaks.update([idle, busy], now)["amount"] for now in (30, 61, 62, 91)] == [high, high, low, 0]


@pytest.mark.parametrize(("budget", "allowed"), [("1/10s", 150), ("1/100", 15)])
def test_the_allowance_is_a_watchs_share_of_the_budget_however_events_are_batched(budget, allowed):
    monitor = Monitor.from_config({"time": "ts", "budget": budget, "watches": {"one": AMOUNT, "other": AMOUNT}})
    events = [event | {"ts": START + second} for second, event in enumerate(Payments().more(3001))]
    for start in range(0, len(events), 700):
        monitor.process(events[start : start + 700])
    # The clock is set only by the eighth event.
    assert monitor.watches["one"].allowed_false_incidents == pytest.approx(allowed, rel=8 / 3000)
