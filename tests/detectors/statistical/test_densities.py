import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance, MinCovDet
from sklearn.mixture import GaussianMixture

from streamdetect.detectors.statistical.mahalanobis import Gaussian
from tests.detectors.samples import after, on_table, ring, stands_out, two_clouds


def related(random, size):
    return random.normal(size=(size, 3)) @ [[1, 1, 0], [0, 0.2, 0], [0, 0, 1]]


def test_the_known_gaussian():
    mean, covariance, point = np.array([30, 50]), np.array([[25, 10], [10, 36]]), np.array([[80, 90]])
    assert Gaussian(mean, covariance).score(point)[1] == pytest.approx(112.5)
    assert np.exp(-Gaussian(mean, covariance, "density").score(point)[1]) == pytest.approx(2.095e-27, rel=1e-3, abs=0)


def test_mahalanobis_on_a_table_in_unlike_units():
    table = related(np.random.default_rng(0), 200) * [1e-6, 1, 1e5] + [0, 1e6, 0]
    standard = stats.zscore(table)
    squared = EmpiricalCovariance().fit(standard).mahalanobis(standard)
    density = stats.multivariate_normal(cov=np.cov(standard.T, bias=True)).pdf(standard) / table.std(axis=0).prod()
    np.testing.assert_allclose(on_table("mahalanobis", table), squared, rtol=1e-6)
    np.testing.assert_allclose(np.exp(-on_table("mahalanobis", table, statistic="density")), density, rtol=1e-6)


def test_constant_and_dependent_fields_add_no_distance_and_no_freedom():
    table = related(np.random.default_rng(0), 200)
    squared, singular = (
        EmpiricalCovariance().fit(table).mahalanobis(table),
        np.c_[table, table.sum(1), np.full(200, 0.1)],
    )
    np.testing.assert_allclose(on_table("mahalanobis", singular), squared, rtol=1e-6)
    chance = 10 ** -on_table("mahalanobis", singular, statistic="chi_squared")
    np.testing.assert_allclose(chance, stats.chi2(3).sf(squared), rtol=1e-6)


def test_the_robust_fit_unmasks_a_crowd_of_outliers():
    table = related(np.random.default_rng(0), 1000)
    table[:250] += [10, -10, 0]
    robust = on_table("mahalanobis", table, support=0.6)
    assert np.median(on_table("mahalanobis", table)[:250]) < 6
    assert robust[:250].min() > 100
    assert np.corrcoef(robust[250:], MinCovDet(random_state=0).fit(table).mahalanobis(table[250:]))[0, 1] > 0.95
    assert after("mahalanobis", table, [[1, -1, 0]], support=0.6).statistic[0] > 50


@pytest.mark.parametrize("support", [0.6, 0.98])
def test_the_robust_fit_still_follows_chi_squared(support):
    chance = 10 ** -on_table(
        "mahalanobis", related(np.random.default_rng(0), 20_000), support=support, statistic="chi_squared"
    )
    assert np.mean(chance < 0.05) == pytest.approx(0.05, abs=0.01)


def test_the_mixture_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    table = np.r_[related(random, 400), related(random, 200)[:, ::-1] * 2 + 7]
    expected = GaussianMixture(2, tol=1e-8, random_state=0).fit(table).score_samples(table)
    np.testing.assert_allclose(-on_table("mixture", table, components=2), expected, atol=0.02)


def test_the_known_bins():
    scores = on_table("histogram", np.repeat([0.0, 5, 10], [600, 398, 2]), bins=10)
    assert scores[[0, -1]] == pytest.approx([1.67, 500], abs=0.005)


def test_the_histogram_agrees_with_numpy():
    table = np.random.default_rng(0).lognormal(size=(500, 2))
    rarity = []
    for field in table.T:
        counts, edges = np.histogram(field, 12)
        rarity.append(500 / counts[np.digitize(field, edges[1:-1])])
    np.testing.assert_allclose(on_table("histogram", table, bins=12), stats.gmean(rarity))


def test_an_empty_bin_counts_as_half_a_point():
    assert after("histogram", two_clouds(np.random.default_rng(0), 1000, 1), [0, 99]).statistic == pytest.approx(2000)


@pytest.mark.parametrize("bandwidth", ["scott", "silverman", 0.3])
def test_kde_agrees_with_scipy(bandwidth):
    table = np.r_[np.random.default_rng(0).normal(1e4, 5, 200), 1e4 + 400]
    width = stats.gaussian_kde(table, bandwidth).factor * table.std()
    others = [np.delete(table, row) for row in range(len(table))]
    expected = [
        stats.gaussian_kde(rest, width / rest.std(ddof=1)).logpdf(x)[0] for rest, x in zip(others, table, strict=True)
    ]
    np.testing.assert_allclose(-on_table("kde", table, bandwidth=bandwidth), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "draw", "point", "simpler"),
    [
        ("mahalanobis", related, [1, -1, 0], "zscore"),
        ("mixture", two_clouds, [0, 0], "mahalanobis"),
        ("histogram", two_clouds, [0, 0], "iqr"),
        ("kde", lambda *_: ring(), [0, 0], "histogram"),
    ],
)
def test_it_finds_what_a_simpler_method_misses(method, draw, point, simpler):
    normal = draw(np.random.default_rng(0), 1500)
    assert stands_out(method, normal, point)
    assert not stands_out(simpler, normal, point)


@pytest.mark.parametrize("method", ["mixture", "cluster", "kde", "histogram", "mahalanobis", "exception"])
@pytest.mark.parametrize("size", [5, 99])
def test_a_tables_lone_outlier_is_not_fitted_as_normal(method, size):
    assert on_table(method, np.r_[np.random.default_rng(0).normal(50, 3, size), 250]).argmax() == size
