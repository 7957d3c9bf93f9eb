import numpy as np
import pytest
from scipy import special, stats

from streamdetect.detectors.distributions import (
    count_z,
    fisher,
    jitter,
    log_tail,
    share_z,
    student_t,
    student_z,
    tail_z,
)


def exact_z(log_mass, value, u):
    below = special.logsumexp([*log_mass[:value], log_mass[value] + np.log(u)])
    above = special.logsumexp([*log_mass[value + 1 :], log_mass[value] + np.log(1 - u)])
    return special.ndtri_exp(below) if below < above else -special.ndtri_exp(above)


@pytest.mark.parametrize("z", [-6, -1, 0, 0.3, 2, 5, 29, 31, 1000])
def test_normal_scores_and_tails_are_inverses(z):
    assert log_tail(float(z)) == pytest.approx(stats.norm.logsf(z), rel=1e-5)
    assert tail_z(stats.norm.logsf(z)) == pytest.approx(z, abs=5e-4, rel=1e-4)


@pytest.mark.parametrize("freedom", [2.0, 5.0, 30.0, 2000.0])
def test_student_scores_match_scipy(freedom):
    for t in (-30.0, -1.0, 0.0, 0.2, 3.0, 8.0):
        exact = -np.sign(t) * special.ndtri_exp(stats.t.logsf(abs(t), freedom))
        assert student_z(t, freedom) == pytest.approx(exact, rel=0.05)
        assert student_t(student_z(t, freedom), freedom) == pytest.approx(t)


@pytest.mark.parametrize("mean", [1e-4, 0.05, 1.0, 7.0, 40.0, 3000.0])
@pytest.mark.parametrize("dispersion", [1.0, 1.5, 10.0, 100.0])
def test_count_scores_match_scipy(mean, dispersion):
    law = stats.poisson(mean) if dispersion == 1 else stats.nbinom(mean / (dispersion - 1), 1 / dispersion)
    log_mass = law.logpmf(np.arange(20_000))
    for count in {0, 1, 2, 5, 20, 32, 33, 100, int(mean), int(mean * 1.1), int(mean * 3)}:
        for u in (0.1, 0.5, 0.9):
            close = pytest.approx(exact_z(log_mass, count, u), abs=0.002, rel=0.001 if count <= 32 else 0.03)
            assert count_z(float(count), mean, mean * dispersion, u) == close, (count, u)


@pytest.mark.parametrize("trials", [1, 14, 590, 20_000])
@pytest.mark.parametrize("share", [1e-4, 0.06, 0.5, 0.999])
@pytest.mark.parametrize("overdispersion", [0.0, 0.002, 0.3])
def test_share_scores_match_scipy(trials, share, overdispersion):
    size = 1 / (overdispersion or 1) - 1
    law = stats.betabinom(trials, share * size, (1 - share) * size) if size else stats.binom(trials, share)
    log_mass = law.logpmf(np.arange(trials + 1))
    for successes in {0, 1, trials // 5, int(trials * share), trials}:
        for u in (0.1, 0.9):
            close = pytest.approx(exact_z(log_mass, successes, u), abs=0.002, rel=0.01)
            assert share_z(float(successes), float(trials), share, overdispersion, u) == close, (successes, u)


@pytest.mark.parametrize(("mean", "variance"), [(0.0, 0.0), (0.01, 5.0), (3.0, 3.0), (50.0, 5000.0)])
def test_larger_counts_score_higher(mean, variance):
    scores = [count_z(count, mean, variance, 0.5) for count in (0.0, 1.0, 9.0, 30.0, 40.0, 1e3, 1e9, 1e100)]
    assert np.isfinite(scores).all()
    assert (np.diff(scores) > 0).all()


def test_a_certain_value_is_ordinary_whatever_is_drawn():
    draws = [jitter(draw) for draw in range(5000)]
    assert stats.kstest(draws, "uniform").statistic < 0.05
    for u in (min(draws), max(draws)):
        assert abs(count_z(0.0, 0.0, 0.0, u)) < 1.9
        assert abs(share_z(40.0, 40.0, 1.0, 0.0, u)) < 1.9


def test_fishers_method_is_scipys_and_leaves_out_missing_scores():
    scores = np.random.default_rng(0).exponential(2, (50, 4))
    scores[::3, 1], scores[::4, 2:] = np.nan, np.nan
    expected = [-np.log10(stats.combine_pvalues(10 ** -row[~np.isnan(row)]).pvalue) for row in scores]
    assert fisher(scores) == pytest.approx(expected)
    assert fisher(np.array([[0, 0], [np.nan, np.nan], [900, np.nan]])) == pytest.approx([0, 0, 900], abs=1e-6)
