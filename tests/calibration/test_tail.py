import numpy as np
import pytest
from scipy import stats

from streamdetect.calibration.tail import EDGES, fit_tail


def histogram(raw_score):
    return np.r_[np.histogram(raw_score, EDGES)[0], 0].astype(float)


def test_an_earlier_anomaly_does_not_cap_the_next():
    sample = np.r_[stats.halfnorm.rvs(size=40_000, random_state=1), 10.4, 11.3]
    score, _ = fit_tail(histogram(sample), len(sample))
    assert np.interp(7.0, EDGES, score) > 6.5


@pytest.mark.parametrize("law", [stats.halfnorm(), stats.expon(), stats.lomax(4, scale=3)])
@pytest.mark.parametrize("anomalies", [0, 300])
def test_the_tail_follows_the_true_law_past_the_data(law, anomalies):
    sample = np.r_[law.rvs(100_000, random_state=0), np.full(anomalies, 3 * law.isf(1e-7))]
    score, _ = fit_tail(histogram(sample), len(sample))
    for level in (2, 4, 6):
        assert level - 0.25 * level < np.interp(law.isf(10.0**-level), EDGES, score) < level + 0.3


def test_a_broad_heap_past_a_narrow_valley_is_left_out_of_the_tail():
    random = np.random.default_rng(0)
    counts = histogram(np.r_[np.abs(random.normal(size=100_000)), random.normal(5.3, 0.8, 600)])
    assert np.interp(5.0, EDGES, fit_tail(counts, 2 * counts.sum())[0]) > 4  # 3 if the heap is let in


@pytest.mark.parametrize("seed", range(5))
def test_anomalies_past_a_valley_do_not_make_the_tail_look_much_heavier(seed):
    random = np.random.default_rng(seed)
    counts = histogram(np.r_[random.exponential(1, 20_000), random.normal(12, 0.5, 100)])
    assert 4.6 < np.interp(12, EDGES, fit_tail(counts, 2 * counts.sum())[0]) < 5.2  # the truth


def test_the_foot_of_a_heap_that_was_left_out_does_not_pass_for_the_tail():
    random = np.random.default_rng(0)
    ordinary, heap = histogram(random.exponential(1, 100_000)), histogram(random.normal(13, 1.5, 500))
    score, _ = fit_tail(ordinary + heap * (EDGES < 10), 200_000, ordinary + heap)
    assert 5.2 < np.interp(13, EDGES, score) < 5.65  # the truth; 4.3 from the foot alone


def test_one_value_that_recurs_in_a_heavy_tail_does_not_cut_it_short():
    raw_score = np.abs(np.random.default_rng(0).standard_t(4, 200_000))
    counts = histogram(np.r_[raw_score, np.full(250, 7.0)])
    expected = -np.log10(2 * stats.t.sf(15, 4))
    assert np.interp(15, EDGES, fit_tail(counts, 2 * counts.sum())[0]) < expected + 0.5


@pytest.mark.parametrize(("heavy", "followed"), [(4000, True), (100, False)])
def test_a_heavy_tail_after_a_light_core_is_followed_unless_it_is_as_rare_as_faults_are(heavy, followed):
    random = np.random.default_rng(0)
    counts = histogram(np.r_[np.abs(random.normal(0, 0.8, 1_000_000)), 2.5 * (1 + random.pareto(3, heavy))])
    assert (np.interp(8, EDGES, fit_tail(counts, 2 * counts.sum())[0]) < 4.5) == followed


def test_a_tail_of_few_values_ends_where_they_do():
    random = np.random.default_rng(0)
    values = random.choice([0.4, 1.6, 3.1], 200_000, p=[0.6, 0.38, 0.02]) + random.normal(0, 0.03, 200_000)
    score, guard = fit_tail(histogram(np.r_[values, random.normal(6.7, 0.1, 1200)]), 400_000)
    assert np.interp(3.1, EDGES, score) < 2.1
    assert np.interp(6.7, EDGES, score) > 5
    assert 3.2 < guard < 6


@pytest.mark.parametrize(("share", "normal"), [(0.003, False), (0.03, True)])
def test_a_heap_is_normal_only_if_it_is_common(share, normal):
    random = np.random.default_rng(0)
    counts = histogram(np.r_[np.abs(random.normal(size=50_000)), random.normal(12, 1, int(100_000 * share))])
    score, guard = fit_tail(counts, 100_000)
    assert (np.interp(12, EDGES, score) < 2) == (guard > 12) == normal


def test_more_evidence_of_a_light_tail_raises_the_score():
    sample = np.abs(np.random.default_rng(0).normal(size=100_000))
    scores = [np.interp(8, EDGES, fit_tail(histogram(sample[:size]), 2 * size)[0]) for size in (30, 1000, 100_000)]
    assert 2 < scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize("sample", [[], [0.0] * 500, [2.0] * 500, [1e18], [0.0, 5.0, 1e9] * 100])
def test_any_histogram_gives_finite_scores_that_never_fall(sample):
    score, guard = fit_tail(histogram(np.array(sample)), len(sample))
    assert np.isfinite([*score, guard]).all()
    assert (np.diff(score) >= 0).all()


def test_a_common_heap_may_move_a_little():
    random = np.random.default_rng(0)
    score, _ = fit_tail(histogram(np.r_[np.abs(random.normal(size=50_000)), random.normal(12, 0.3, 3000)]), 100_000)
    assert np.interp(15, EDGES, score) < 3.5
