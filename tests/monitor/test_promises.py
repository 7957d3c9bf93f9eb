"""The promises, at length, for the main methods. The contract suite has them for every method."""

import numpy as np
import pytest

from streamdetect import Monitor
from tests.streams import START, assert_same, one_watch, part, replay, series

main_methods = pytest.mark.parametrize("method", ["baseline", "mahalanobis", "ensemble"])


def messy_payments(size=12_000):
    """Disorder, gaps, missing values, a pause, wild times, more cards than fit, and some anomalies."""
    random = np.random.default_rng(7)
    time = START + np.cumsum(random.exponential(3, size)) + random.uniform(-20, 20, size)
    time[size // 2 :] += 9000
    time[[3000, 3500, 4000]] = START + 3e7, 0, np.nan
    amount = random.lognormal(3, 0.4, size).round(2)
    amount[random.random(size) < 0.002] *= 1e4
    amount[random.random(size) < 0.01] = np.nan
    shop = random.integers(0, 12, size)
    shop[9000:9300] = 3
    time[9000:9300] = time[9000] + np.arange(300) / 10
    card = random.zipf(1.3, size) % 500
    return {"ts": time, "x": amount, "y": random.normal(5, 1, size), "card": card, "land": card % 3, "shop": shop}


def busy_config(method):
    watches = {
        "all": {"fields": ["x", "y"]},
        "card": {"fields": ["x", "gap"], "by": ["card"], "peers": ["land"], "max_entities": 100, "where": "y > 3"},
        "shop": {"fields": ["count()", "distinct(card)", "p95(x)"], "by": ["shop"], "window": "4m", "step": "2m"},
        "churn": {"fields": ["sum(x)"], "by": ["card"], "window": "10m", "max_entities": 150},
    }
    return {"time": "ts", "budget": "4/day", "watches": {name: w | {"method": method} for name, w in watches.items()}}


@main_methods
@pytest.mark.parametrize("restart", [False, True])
def test_batching_and_restarts_change_nothing(method, restart):
    events = messy_payments()
    cuts = sorted({*np.random.default_rng(1).integers(1, 12_000, 25), *range(28, 36), *range(5998, 6010)})
    whole = replay(busy_config(method), events)
    assert {change.kind for change in whole.changes} >= {"opened", "resolved"}
    assert_same(whole, replay(busy_config(method), events, cuts, restart))


@main_methods
def test_no_score_depends_on_a_later_event(method):
    events = messy_payments()
    whole, start = replay(busy_config(method), events), replay(busy_config(method), part(events, slice(7001)))
    np.testing.assert_allclose(whole.score[:7001], start.score, atol=1e-6)


@main_methods
def test_dicts_one_at_a_time_give_what_columns_give(method):
    events, config = part(messy_payments(), slice(600)), busy_config(method)
    monitor = Monitor.from_config(config)
    rows = [dict(zip(events, row, strict=True)) for row in zip(*(v.tolist() for v in events.values()), strict=True)]
    scores = np.concatenate([monitor.process(row).score for row in rows])
    assert np.isfinite(scores[-100:]).all()
    np.testing.assert_allclose(scores, replay(config, events).score, atol=1e-6)


@main_methods
def test_a_score_is_the_log_of_a_chance(method):
    score = replay(one_watch(method=method), series(np.random.default_rng(2).normal(50, 5, 60_000))).score
    for level in (1, 2, 3):
        assert 0.25 < np.mean(score > level) * 10**level < 1.3


@main_methods
def test_a_larger_departure_scores_higher(method):
    monitor = Monitor.from_config(one_watch(None, method=method))
    monitor.process({"x": np.random.default_rng(3).normal(0, 1, 3000)})
    saved, scores = monitor.save(), []
    for size in (4, 9, 100, 1e4, 1e30, 1e90):
        monitor.restore(saved)
        scores.append(monitor.process({"x": size}).score[0])
    assert np.isfinite(scores).all()
    assert (np.diff(scores) > 0).all()


SHAPES = {
    "lognormal": lambda random, size: random.lognormal(3, 1, size),
    "pareto": lambda random, size: 1 + random.pareto(2, size),
    "student": lambda random, size: random.standard_t(3, size),
    "poisson": lambda random, size: random.poisson(3, size),
    "few values": lambda random, size: random.choice([4.99, 9.99, 19.99, 99], size, p=[0.5, 0.3, 0.17, 0.03]),
    "mostly zero": lambda random, size: random.lognormal(3, 1, size) * (random.random(size) < 0.1),
}


@main_methods
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("entities", [1, 10_000])
def test_a_clean_stream_stays_within_the_budget(method, shape, entities):
    random, size = np.random.default_rng(4), 300_000
    events = {"x": SHAPES[shape](random, size), "key": random.integers(0, entities, size)}
    outcome = replay(one_watch(None, by=["key"], method=method), events)
    assert len(outcome.incidents) <= 1.3 * size / 10_000


@main_methods
def test_frequent_anomalies_are_not_rationed(method):
    random = np.random.default_rng(5)
    values, planted = random.normal(100, 10, 100_000), random.random(100_000) < 0.003
    values[planted] = random.uniform(300, 400, planted.sum())
    assert replay(one_watch(method=method), series(values)).anomalous[planted].mean() > 0.9


@main_methods
def test_the_budget_changes_no_score(method):
    events = messy_payments()
    loose, strict = (replay(busy_config(method) | {"budget": budget}, events) for budget in ("100/day", "1/50w"))
    np.testing.assert_array_equal(loose.score, strict.score)
    assert loose.anomalous.sum() > strict.anomalous.sum()


def test_watches_share_the_budget_equally():
    events = series(np.random.default_rng(6).normal(size=500), every=1)
    alone = replay(one_watch(), events).monitor.status()[0].threshold
    ten = replay({"time": "ts", "watches": {str(n): {"fields": ["x"]} for n in range(10)}}, events).monitor.status()
    assert [watch.threshold for watch in ten] == pytest.approx([alone + 1] * 10)


@main_methods
def test_an_attack_does_not_become_the_baseline(method):
    values = np.random.default_rng(7).normal(100, 10, 9000)
    values[3000:3400] += 200
    values[8000:8400] += 200
    outcome = replay(one_watch(method=method), series(values))
    assert [incident.anomalies for incident in outcome.incidents if incident.score > 8] == [400, 400]
    assert np.median(outcome.score[8000:8400]) > 0.8 * np.median(outcome.score[3000:3400])


def two_lands(size=20_000):
    random = np.random.default_rng(8)
    card = random.integers(0, 400, size)
    amount = np.where(card % 2, 2000, 20) * random.lognormal(0, 0.15, 400)[card] * random.lognormal(0, 0.15, size)
    return series(amount, card=card, land=np.where(card % 2, "dear", "cheap"))


@main_methods
def test_a_newcomer_is_scored_against_its_peers(method):
    monitor = replay(one_watch(by=["card"], peers=["land"], method=method), two_lands(), finish=False).monitor
    lands = ["cheap", "dear", "unheard of"]
    result = monitor.process([{"ts": monitor.now, "x": 2000, "card": f"new {land}", "land": land} for land in lands])
    assert result.anomalous.tolist() == [True, False, False]
    assert np.isfinite(result.score).all()
    assert "for its peers" in result.incidents[0].summary


@main_methods
def test_a_newcomer_comes_to_be_judged_by_its_own_history(method):
    monitor = replay(one_watch(by=["card"], peers=["land"], method=method), two_lands(), finish=False).monitor
    amounts = [*45 * np.random.default_rng(9).lognormal(0, 0.05, 150), 20]
    score = monitor.process([{"ts": monitor.now, "x": x, "card": "new", "land": "cheap"} for x in amounts]).score
    assert score[0] > 2.5
    assert np.median(score[100:150]) < 1
    assert score[-1] > 6


@main_methods
def test_memory_stops_growing(method):
    config = busy_config(method)
    monitor, random, sizes = Monitor.from_config(config), np.random.default_rng(10), []
    for round_ in range(8):
        number = round_ * 10_000 + np.arange(10_000)
        values = {"x": random.lognormal(size=10_000), "y": random.normal(5, 1, 10_000)}
        monitor.process({"ts": START + number, "card": number, "land": number % 3, "shop": number % 7, **values})
        sizes.append(len(monitor.save()))
    assert sizes[-1] < 1.1 * sizes[2]


@main_methods
def test_each_event_is_scored_or_counted_under_a_reason(method):
    events = messy_payments()
    events["ts"][8000] -= 3000
    events["id"] = np.r_[:11_999, 11_998]
    monitor = replay(busy_config(method) | {"id": "id", "dedupe": "1h"}, events).monitor
    assert all(sum(watch.outcomes.values()) == 12_000 for watch in monitor.status())
    assert all(any(watch.outcomes[name] > 0 for watch in monitor.status()) for name in monitor.status()[0].outcomes)
    assert all(min(watch.outcomes.values()) >= 0 for watch in monitor.status())
