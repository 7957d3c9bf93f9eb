"""The model behind `baseline`. What holds for every method is in test_contract.py."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from streamdetect.detectors.contract import PEEK, UNGUARDED, Guard, Layout, Observations
from streamdetect.detectors.distributions import student_t, student_z
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.detectors.statistical.predictive import COUNT, INFLATED, MEASUREMENT, SHARE
from tests.streams import one_watch, replay, series

GUARD = Guard(-3.3, 3.3)


def rows(values, entity=0, events=1.0, peers=None):
    observations = Observations.of(np.reshape(values, (-1, 1)))
    size = observations.size
    return observations._replace(
        entity=np.full(size, entity, np.int32),
        events=np.full(size, events, np.float64),
        peers=observations.peers if peers is None else np.full(size, peers, np.int32)[:, None],
    )


def taught(observations, aggregate="", opening=2048, guard=GUARD, **params):
    layout = Layout(1, per_entity=True, aggregates=(aggregate,), growing=(0,) * (aggregate == "count"))
    baseline = Baseline(layout, BaselineParameters(**params))
    baseline.reserve(max(2001, observations.entity.max() + 1), 2)
    baseline.assess(observations.take(slice(opening)), guard)
    baseline.refit()
    baseline.assess(observations.take(slice(opening, None)), guard)
    return baseline


def peek(baseline, observations):
    return baseline.compare(observations._replace(action=np.full(observations.size, PEEK, np.uint8)), GUARD)


def raw(baseline, *given, **more):
    return peek(baseline, rows(*given, **more))[0].raw_score


def naive(values, entities):
    """The predictive mean and variance of each measurement, from whole lists of what came before."""
    history, pooled, squares, pairs, scores = defaultdict(list), [], [], [], []
    for value, entity in zip(values, entities, strict=True):
        own = history[entity]
        count, voice, mean, variance, z, dispersion = len(own), 8 / (8 + min(len(own), 100)), np.nan, np.nan, 0.0, 0.0
        if pooled:
            seen, voices = np.transpose(pooled)
            level, total = np.average(seen, weights=voices), np.cov(seen, aweights=voices, ddof=0)
            said = sum(weight for _, weight in squares)
            within = sum(square * weight for square, weight in squares) / said if said else 0.0
            dispersion = within + (total / 2 - within) / (1 + said**2)
            between = max(total - dispersion, 0) + total / np.sqrt(1 + voices.sum())
        if pooled and voices.sum() >= 4:
            strength = 4.0
            if pairs:
                past, coming, weights = np.transpose(pairs)
                means = np.average(past, weights=weights) * np.average(coming, weights=weights)
                unlike = max(np.average(past * coming, weights=weights) / means - 1, 0)
                strength = max(2 / (unlike * weights.sum() / (weights.sum() + 100) + (weights.sum() + 4) ** -0.5), 1)
            second, fourth = (
                (np.sum(np.power(scores, k)) + 100 * m) / (len(scores) + 100) for k, m in ((2, 1), (4, 3))
            )
            freedom = max(count - 1, 0) * 2 / max(fourth / second**2 - 1, 2)
            noise = dispersion
            if freedom:
                sample, error = np.var(own, ddof=1), 5 * np.sqrt(2 / (9 * freedom))
                plausible = np.clip(noise, sample / (1 + error) ** 3, sample / max(1 - error, 1e-9) ** 3)
                strength = strength if plausible == noise else min(strength, 4.0)
                noise = (strength * plausible + freedom * sample) / (strength + freedom)
            if own:
                between = max(between, (np.mean(own) - level) ** 2 - 25 * noise / count)
            evidence, freedom = count + noise / between, freedom + strength
            mean = (sum(own) + level * noise / between) / evidence
            variance = noise + noise / evidence
            if not own:
                members = len(history) - 1
                freedom = variance**2 / (noise**2 / freedom + between**2 / (members + 1))
            z = (value - mean) / np.sqrt(variance)
            if freedom <= 100:
                z = student_t(student_z(z, (freedom**-2 + 10.0**-2) ** -0.5), 10.0)
        yield mean, variance, z
        square = count and (value - np.mean(own)) ** 2 * count / (count + 1)
        if 2 < count <= 100:
            ratios = min(np.var(own[:-1], ddof=1) / dispersion, 4), min((value - own[-1]) ** 2 / 2 / dispersion, 16)
            pairs.append((*ratios, min((count - 1) / 8, 1)))
        squares += [(square, voice)] * bool(own)
        for kept, new in ((pooled, (value, voice)), (own, value), (scores, z)):
            kept.append(new)


def test_the_kernel_agrees_with_its_slow_twin():
    random = np.random.default_rng(0)
    entity = random.integers(0, 30, 600)
    values = random.normal(random.normal(0, 1, 30)[entity], random.uniform(0.8, 1.3, 30)[entity])
    observations = rows(values, entity)
    baseline = taught(observations.take(slice(16)), guard=UNGUARDED)
    assessment, forecasts = baseline.compare(observations.take(slice(16, None)), UNGUARDED)
    found = np.c_[forecasts["mean"], forecasts["variance"], assessment.statistic]
    np.testing.assert_allclose(found, list(naive(values, entity))[16:], rtol=1e-3, atol=1e-4)


def population(name, random, size=60_000):
    """Observations of 200 unequal entities, and their aggregate."""
    entity = random.integers(0, 200, size)
    scale, events = np.random.default_rng(9).lognormal(0, 0.7, 200)[entity], 1 + random.poisson(3, size) ** 2
    values, aggregate = {
        "normal": (random.normal(50 * scale, 3), ""),
        "amount": (scale * random.lognormal(3, 0.8, size), ""),
        "mostly zero": (scale * random.lognormal(3, 0.8, size) * (random.random(size) < 0.2), ""),
        "count": (random.negative_binomial(5, 5 / (5 + 8 * scale)), "count"),
        "rare count": (random.poisson(0.05 * scale), ""),
        "share": (random.binomial(events, 0.05 * scale) / events, "mean"),
        "mean": (random.normal(100, 10 / np.sqrt(events)), "mean"),
    }[name]
    return rows(values, entity, events if aggregate == "mean" else 1.0), aggregate


LAWS = {
    "normal": MEASUREMENT, "amount": MEASUREMENT, "mean": MEASUREMENT, "mostly zero": INFLATED,
    "count": COUNT, "rare count": COUNT, "share": SHARE,
}  # fmt: skip


@pytest.mark.parametrize("name", LAWS)
def test_scores_are_normal_and_the_usual_range_holds_most_values(name):
    random = np.random.default_rng(0)
    baseline, (fresh, _) = taught(*population(name, random)), population(name, random)
    assessment, z = baseline.standardise(fresh, GUARD)
    assert baseline.fields["law"] == LAWS[name]
    assert stats.kstest(z[:, 0], "norm").statistic < 0.06
    assert np.abs(assessment.raw_score).max() < 5.5
    low, high = np.transpose([[each.low[0], each.high[0]] for each in map(assessment.explain, range(2000))])
    assert 0.93 < np.mean((low <= fresh.values[:2000, 0]) & (fresh.values[:2000, 0] <= high)) < 0.997
    assert low.min() >= 0
    assert name != "share" or high.max() <= 1


def test_the_usual_range_keeps_to_100_if_the_data_does():
    baseline = taught(rows(np.minimum(np.random.default_rng(0).normal(99.5, 0.5, 3000), 100)))
    assert peek(baseline, rows([90.0]))[0].explain(0).high[0] == 100


@pytest.mark.parametrize(("unlike", "least", "most"), [(0.0, 100, 1000), (0.5, 1.5, 8), (1.2, 0, 1.5)])
def test_the_prior_is_as_strong_as_the_entities_are_alike(unlike, least, most):
    random = np.random.default_rng(0)
    entity = random.integers(0, 2000, 40_000)
    baseline = taught(rows(random.normal(0, random.lognormal(0, unlike, 2000)[entity]), entity))
    assert least < baseline.fields["strength"] < most


@pytest.mark.parametrize("scale", [0.001, 1000.0])
def test_an_entity_unlike_all_its_peers_stands_alone(scale):
    random = np.random.default_rng(0)
    baseline = taught(rows(random.normal(size=20_000), np.arange(20_000) % 1000))
    baseline.adopt(rows(random.normal(5000, scale, 200), 2000))
    assert raw(baseline, [5000.0, 5000 + 10 * scale], 2000) == pytest.approx([0, 10], abs=2)


def test_a_newcomer_is_judged_by_its_own_group():
    entity = np.arange(8000) % 200
    values = np.random.default_rng(0).normal(np.where(entity % 2, 100, -100), 1)
    baseline = taught(rows(values, entity, peers=entity % 2))
    among, astray, anywhere = raw(baseline, [100.0] * 3, 2000, peers=[1, 0, -1])
    assert max(abs(among), abs(anywhere)) < 1.2
    assert astray > 20


def test_an_odd_first_value_does_not_trap_a_newcomer():
    entity = np.arange(3000) % 100
    baseline = taught(rows(1000 + entity + np.random.default_rng(0).normal(size=3000), entity))
    _, back, stays, away = baseline.assess(rows([1130.0, 1050.0, 1051.0, 1130.0], 100), GUARD).raw_score
    assert max(abs(back), abs(stays)) < 1
    assert away > 10


@pytest.mark.parametrize("third", [-400.0, 200.0])
def test_a_third_value_decides_between_two_that_disagree(third):
    entity = np.arange(3000) % 100
    baseline = taught(rows(10 * entity - 500 + np.random.default_rng(0).normal(size=3000), entity))
    _, second, *rest = baseline.assess(rows([200.0, -400.0, third, third + 1, third - 1], 100), GUARD).raw_score
    assert second < -10
    assert np.abs(rest).max() < 2


def test_a_large_groups_dispersion_does_not_follow_the_time_of_day():
    random, hour = np.random.default_rng(0), np.arange(400_000) // 20_000
    observations = rows(random.normal(0, np.where(hour % 2, 1.0, 2.0)), random.integers(60_000, size=400_000))
    assert taught(observations, guard=UNGUARDED).groups["dispersion"][0, 0] == pytest.approx(2.5, rel=0.15)


def test_a_wave_of_newcomers_with_very_unequal_scales_keeps_to_the_budget():
    random, size = np.random.default_rng(1), 400_000
    is_new = (np.arange(size) > 0.7 * size) & (random.random(size) < 0.5)
    card = np.where(is_new, random.integers(20_000, size=size), random.integers(300, size=size))
    values = random.normal(random.normal(0, 5, 20_000)[card], random.lognormal(0, 1.2, 20_000)[card])
    score = replay(one_watch(by=["card"], statistic_threshold=1e6), series(values, 0.02, card=card)).score
    assert len(set(card[score > 4])) < 1.3 * size / 10**4


def test_a_share_is_judged_by_how_many_events_are_behind_it():
    random = np.random.default_rng(0)
    events = random.integers(1, 600, 3000)
    baseline = taught(rows(random.binomial(events, 0.06) / events, events=events), "mean")
    one, many = raw(baseline, [1.0, 115 / 590], events=[1, 590])
    assert one < 2.5
    assert many > 8


def test_an_average_of_few_events_may_stray_further():
    random = np.random.default_rng(0)
    baseline = taught(rows(random.normal(100, 1, 3000), events=100), "p50")
    assert raw(baseline, [110.0] * 3, events=[1, 100, 10_000]) == pytest.approx([1, 10, 10], rel=0.1)


def test_a_steady_count_is_missed_when_it_falls_a_little():
    baseline = taught(rows(np.random.default_rng(0).choice([59, 60, 61], 3000)), "count")
    assert raw(baseline, [50.0])[0] < -8


def test_a_rare_visitors_windows_are_not_taken_for_a_heartbeat():
    counts = 1 + (np.random.default_rng(0).random(6000) < 0.15)  # its empty windows are never scored
    rise, burst = raw(taught(rows(counts, np.arange(6000) % 300), "count"), [4.0, 12.0])
    assert rise < 3 < 5 < burst


def test_heavy_tails_are_not_taken_for_unlike_entities():
    random = np.random.default_rng(0)
    baseline = taught(rows(random.laplace(size=8000), random.integers(0, 2000, 8000)), guard=UNGUARDED)
    assert baseline.fields["strength"][0] > 20


def test_bursts_that_all_entities_have_are_learned_by_the_busiest_too():
    random = np.random.default_rng(0)
    entity, burst = random.integers(0, 100, 60_000), random.random(60_000) < 0.03
    observations = rows(random.poisson(random.lognormal(0, 1, 100)[entity] * np.where(burst, 10, 0.5)), entity)
    baseline = taught(observations.take(slice(40_000)), "count")
    assert np.mean(baseline.assess(observations.take(slice(40_000, None)), GUARD).raw_score > 6) < 1e-4


def test_a_first_event_does_not_make_counts_look_overdispersed():
    baseline = taught(rows(np.arange(3000) == 2500), "count")
    assert baseline.groups["dispersion"][0, 0] < 2


def test_a_rare_event_is_learned_however_rare():
    baseline = taught(rows(np.zeros(3000)), "count")
    assert baseline.assess(rows(np.arange(2000) % 50 == 0), GUARD).raw_score[-50] < 3.3


def test_a_zero_is_gross_only_for_an_entity_that_is_never_zero():
    entity = np.arange(6000) % 3
    random = np.random.default_rng(0)
    baseline = taught(rows(random.normal(100, 5, 6000) * ((entity > 0) | (random.random(6000) < 0.5)), entity))
    sometimes, never = raw(baseline, [0.0, 0.0], [0, 1])
    assert abs(sometimes) < 1
    assert never < -6


def test_a_value_at_its_expectation_is_not_blamed_for_a_drift():
    baseline = taught(rows(np.random.default_rng(0).poisson(0.01, 20_000)), "count")
    assert baseline.assess(rows(np.ones(100)), GUARD).raw_score.max() > 6
    assert np.abs(baseline.assess(rows(np.zeros(100)), GUARD).raw_score).max() < 2


def test_memory_is_how_soon_a_small_change_is_learned():
    values = np.random.default_rng(0).normal(np.repeat([10.0, 10.5], [3000, 400]))
    short, long = (peek(taught(rows(values), memory=memory), rows([0.0]))[1]["mean"].item() for memory in (100, 2000))
    assert long < 10.2 < 10.35 < short


def test_a_drift_of_ordinary_values_pages_and_its_summary_quotes_their_mean():
    values = np.random.default_rng(0).normal(np.repeat([50.0, 52.0], [20_000, 120]))
    (incident,) = replay(one_watch(method="baseline", by=["key"]), series(values, key=np.zeros(20_120, int))).incidents
    level, usual = incident.summary.removeprefix("key 0: x has lately been about ").rstrip(")").split(" (usually ")
    assert (float(level), float(usual)) == pytest.approx((52, 50), abs=0.8)  # a mean of about 15 values, at its peak


def test_a_run_of_large_values_pages_in_a_young_entity_although_none_would_alone():
    z = np.random.default_rng(0).normal(size=(300, 100))
    z[250:265, :10] = np.random.default_rng(1).uniform(2.5, 3.7, (15, 10))
    events = series(np.exp(3 + z.ravel() / 2), card=np.arange(z.size) % 100)
    anomalous = replay(one_watch(method="baseline", by=["card"]), events).anomalous.reshape(z.shape)
    assert anomalous[250:265, :10].any(axis=0).all()
    assert not anomalous[:253].any()
    assert not anomalous[:, 10:].any()


def test_nothing_is_left_of_an_outage_once_a_value_is_back():
    baseline = taught(rows(np.random.default_rng(0).normal(100, 5, 3000)))
    after = baseline.assess(rows([0.0] * 50 + [100.5, 87.5]), GUARD)
    assert after.raw_score[-1] == after.statistic[-1] == pytest.approx(-2.5, abs=0.2)


def test_the_statistic_is_the_z_score_on_normal_data():
    sample, points = np.random.default_rng(0).normal(100, 3, 1500), np.array([90.0, 101.0, 130.0])
    expected = (points - sample.mean()) / sample.std()
    assert peek(taught(rows(sample)), rows(points))[0].statistic == pytest.approx(expected, abs=0.01, rel=0.005)


def test_round_amounts_are_spread_over_their_step():
    amounts = np.random.default_rng(0).choice([5, 10, 20, 50], 3000, p=[0.6, 0.29, 0.1, 0.01])
    z = taught(rows(amounts)).standardise(rows(np.full(30, 10)), GUARD)[1]
    assert 0.4 < np.ptp(z) < 2


def test_tiny_values_are_not_taken_for_whole_numbers():
    baseline = taught(rows(np.random.default_rng(0).normal(1e-28, 1e-30, 3000)))
    assert raw(baseline, [1.1e-28]) == pytest.approx([10], rel=0.1)


@pytest.mark.parametrize("cards", [3000, 30_000])
@pytest.mark.parametrize(("share", "factor"), [(0.05, 100), (0.2, 1000)])
def test_an_attack_on_newcomers_does_not_widen_their_peers(share, factor, cards):
    random = np.random.default_rng(0)
    card, hit = random.integers(cards, size=90_000), (random.random(90_000) < share) & (np.arange(90_000) > 20_000)
    events = series(random.gamma(9, 2, 90_000) * (1 + card % 3) * np.where(hit, factor, 1), 0.02, card=card)
    is_high = replay(one_watch(by=["card"], statistic_threshold=1e6), events).score > 7  # with no incidents, for speed
    assert is_high[-20_000:][hit[-20_000:]].mean() > 0.9
    assert not is_high[~hit].any()
