import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance
from streamdetect.calibration.extrapolation import EDGES

from streamdetect.calibration.tail import fit_tail
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import PEEK, Guard, Layout, Observations
from streamdetect.detectors.statistical import scales

OPEN = Guard(-np.inf, np.inf)


def statistic(method, sample, points, **params):
    detector = catalogue.build(method, Layout(sample.shape[1]), params)
    detector.reserve(1, 0)
    detector.assess(Observations.of(sample), OPEN)
    detector.refit()
    return detector.assess(Observations.of(points, PEEK), OPEN).statistic


def test_baseline_is_the_z_score_on_normal_data():
    sample = np.random.default_rng(0).normal(100, 3, (1500, 1))
    points = np.array([[90.0], [101.0], [130.0]])
    expected = (points[:, 0] - sample.mean()) / sample.std()
    np.testing.assert_allclose(statistic("baseline", sample, points), expected, rtol=1e-6)


def test_mahalanobis_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    mixing = (np.eye(4) + random.uniform(0, 0.7, (4, 4))) * [1, 1e3, 1e-3, 7]
    sample, points = random.normal(size=(800, 4)) @ mixing, random.normal(0, 3, (50, 4)) @ mixing
    expected = EmpiricalCovariance().fit(sample / sample.std(0)).mahalanobis(points / sample.std(0))
    np.testing.assert_allclose(statistic("mahalanobis", sample, points, support=1), expected, rtol=1e-6)


def test_a_missing_field_is_not_a_broken_relation():
    load = np.random.default_rng(0).normal(size=(800, 1))
    sample = load + np.random.default_rng(1).normal(0, 0.02, (800, 2))
    missing, broken = statistic("mahalanobis", sample, np.array([[2.0, np.nan], [2.0, 0.0]]))
    assert missing < 10
    assert broken > 1000


@pytest.mark.parametrize(
    ("draw", "kind"),
    [
        (lambda random: random.normal(100, 10, 2000), scales.LINEAR),
        (lambda random: random.normal(0, 10, 2000), scales.LINEAR),
        (lambda random: random.normal(10, 3, 2000) ** 2, scales.ROOT),
        (lambda random: random.lognormal(3, 1, 2000), scales.LOG),
    ],
)
def test_a_field_gets_the_scale_on_which_it_varies_evenly(draw, kind):
    assert scales.choose(draw(np.random.default_rng(0)), scales.LINEAR)[0] == kind


def test_an_earlier_anomaly_does_not_cap_the_next():
    sample = np.r_[stats.halfnorm.rvs(size=40_000, random_state=1), 10.4, 11.3]
    score, _ = fit_tail(np.r_[np.histogram(sample, EDGES)[0], 0.0], len(sample), len(EDGES))
    assert np.interp(7.0, EDGES, score) > 6.5


@pytest.mark.parametrize("law", [stats.halfnorm(), stats.expon(), stats.lomax(4, scale=3)])
@pytest.mark.parametrize("anomalies", [0, 300])
def test_the_tail_follows_the_true_law_past_the_data(law, anomalies):
    sample = np.r_[law.rvs(100_000, random_state=0), np.full(anomalies, 3 * law.isf(1e-7))]
    score, _ = fit_tail(np.r_[np.histogram(sample, EDGES)[0], 0.0], len(sample), len(EDGES))
    for level in (2, 4, 6):
        assert level - 0.25 * level < np.interp(law.isf(10.0**-level), EDGES, score) < level + 0.3


def histogram(raw_score):
    return np.r_[np.histogram(raw_score, EDGES)[0], 0].astype(float)


def test_a_broad_heap_past_a_narrow_valley_is_left_out_of_the_tail():
    random = np.random.default_rng(0)
    counts = histogram(np.r_[np.abs(random.normal(size=100_000)), random.normal(5.3, 0.8, 600)])
    assert np.interp(5.0, EDGES, fit_tail(counts, 2 * counts.sum(), len(EDGES))[0]) > 4  # 3 if the heap is let in


def test_one_value_that_recurs_in_a_heavy_tail_does_not_cut_it_short():
    raw_score = np.abs(np.random.default_rng(0).standard_t(4, 200_000))
    counts = histogram(np.r_[raw_score, np.full(250, 7.0)])
    expected = -np.log10(2 * stats.t.sf(15, 4))
    assert np.interp(15, EDGES, fit_tail(counts, 2 * counts.sum(), len(EDGES))[0]) < expected + 0.5


def test_a_heavy_tail_after_a_light_core_is_followed():
    random = np.random.default_rng(0)
    counts = histogram(np.r_[np.abs(random.normal(0, 0.8, 1_000_000)), 2.5 * (1 + random.pareto(3, 400))])
    assert np.interp(8, EDGES, fit_tail(counts, 2 * counts.sum(), len(EDGES))[0]) < 5.2


def test_a_newcomer_that_steps_back_to_its_peers_is_no_anomaly():
    random, detector = np.random.default_rng(0), catalogue.build("baseline", Layout(1, per_entity=True), {})
    detector.reserve(102, 0)
    entity = np.arange(3000, dtype=np.int32) % 100
    detector.assess(
        Observations.of(1000 + entity[:, None] + random.normal(size=(3000, 1)))._replace(entity=entity), OPEN
    )
    detector.refit()
    newcomers = Observations.of([[1130.0], [1050.0], [1050.0], [1130.0]])._replace(
        entity=np.int32([100, 100, 101, 101])
    )
    _, back, _, away = detector.assess(newcomers, Guard(-3.3, 3.3)).raw_score
    assert abs(back) < 1
    assert away > 20
