import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import LocalOutlierFactor

from streamdetect import Monitor
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.reconstruction.autoencoder import AutoencoderModel, AutoencoderParameters
from tests.detectors.samples import after, on_table, shape, stands_out

every = pytest.mark.parametrize("method", ["pca", "robust_pca", "autoencoder", "embedding"])


def flat(rank, fields, size=500):
    """Points near a random subspace, and its axes as rows."""
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(fields, rank)))[0].T
    return random.normal(size=(size, rank)) @ axes + 0.02 * random.normal(size=(size, fields)), axes


def pca_error(fitted, table, components):
    pca = PCA(components, svd_solver="full").fit(fitted)
    return ((table - pca.inverse_transform(pca.transform(table))) ** 2).sum(axis=1)


def test_known_errors_of_an_uncentred_table():
    table = [[1, 1, 0, 0]] * 3 + [[0, 0, 1, 1]] * 2 + [[0, 1, 1, 1]]
    expected = [0.0056] * 3 + [0.0536] * 2 + [0.1828]
    np.testing.assert_allclose(on_table("pca", table, rank=2, centred=False), expected, atol=5e-5)


@pytest.mark.parametrize("params", [{"rank": 1}, {"rank": 4}, {"variance": 0.9}])
def test_pca_agrees_with_scikit_learn(params):
    table = flat(3, 6)[0] * [1, 2, 3, 4, 5, 6] + 1000
    table[0, 0] += 40
    np.testing.assert_allclose(on_table("pca", table, **params), pca_error(table, table, *params.values()), rtol=1e-6)


def test_pca_takes_categories_one_hot():
    codes = np.random.default_rng(0).choice([1, 2, 3], (200, 2), p=[0.5, 0.3, 0.2]).astype(np.uint64)
    table = np.hstack([codes == level for level in (1, 2, 3)]).astype(float)
    found = catalogue.build("pca", Layout(0, 2), {"rank": 2}).fit_score(np.zeros((200, 0)), codes)
    np.testing.assert_allclose(found, pca_error(table, table, 2), atol=1e-9)


@pytest.mark.parametrize("city", ["Paris", "Atlantis"])
def test_pca_finds_categories_that_do_not_go_together(city):
    kind = np.random.default_rng(0).integers(0, 3, 3000)
    events = {"country": np.array(["DE", "FR", "IT"], object)[kind]}
    events["city"] = np.array(["Berlin", "Paris", "Rome"], object)[kind]
    events["country"][-1], events["city"][-1] = "DE", city
    config = {"budget": "1/10000", "watches": {"w": {"method": "pca", "categories": ["country", "city"]}}}
    assert Monitor.from_config(config).process(events).anomalous.nonzero()[0].tolist() == [2999]


@every
def test_a_point_far_along_the_kept_subspace_is_seen(method):
    table, axes = flat(2, 6)
    result = after(method, table, np.outer([1, 10, 100, 1e6], axes[0])).raw_score
    assert result[0] < 3
    assert result[1] > 5
    assert (np.diff(result) > 0).all()


@every
def test_a_broken_relation_is_seen_though_each_field_is_ordinary(method):
    line = shape(lambda along: (along, along, -along), 0.03)
    assert stands_out(method, line, [0.4, -0.4, 0])


@every
def test_wild_values_in_the_sample_hide_nothing(method):
    line = shape(lambda along: (along, along, -along), 0.03)
    line[:2] = [1e14, 0, 0], [0, -1e14, 1e9]
    assert stands_out(method, line, [0.4, -0.4, 0])


@every
@pytest.mark.parametrize("fields", [1, 3])
def test_a_constant_may_move_a_little(method, fields):
    points = np.full((3, fields), 5.0)
    points[:, 0] = 5, 6, 300
    same, near, far = after(method, np.full((200, fields), 5.0), points).raw_score
    assert same < near < 3.3 < far


def test_robust_pca_recovers_the_subspace_that_outliers_take_from_pca():
    table, axes = flat(2, 8)
    off = np.eye(8)[0] - axes.T @ axes[:, 0]
    table[:40] += 5 * off / np.linalg.norm(off)
    found = on_table("robust_pca", table, rank=2, outliers=0.08)
    np.testing.assert_allclose(found, np.sqrt(pca_error(table[40:], table, 2)), rtol=1e-6)
    assert found[:40].min() > 20 * found[40:].max()
    plain = on_table("pca", table, rank=2)
    assert np.median(plain[:40]) < np.quantile(plain[40:], 0.9)


def test_robust_pca_is_the_pca_of_the_rows_that_fit_it_best():
    table = np.random.default_rng(0).standard_t(4, (300, 5)) * [5, 3, 1, 1, 1]
    found = on_table("robust_pca", table, rank=2, outliers=0.2)
    np.testing.assert_allclose(found**2, pca_error(table[np.argsort(found)[:240]], table, 2), rtol=1e-6)


@pytest.mark.parametrize(("rank", "fields"), [(2, 6), (8, 32), (8, 200)])
def test_on_straight_data_the_autoencoder_is_about_as_good_as_pca(rank, fields):
    table = flat(rank, fields)[0]
    table = 7 + 100 * (table + 0.1 * np.random.default_rng(1).normal(size=table.shape))
    assert on_table("autoencoder", table).mean() == pytest.approx(pca_error(table, table, rank).mean(), rel=0.15)


def test_the_autoencoder_follows_a_curve_that_pca_cannot():
    parabola = shape(lambda along: (along, along**2), 0.02)
    assert on_table("autoencoder", parabola).mean() < 0.05 * pca_error(parabola, parabola, 1).mean()
    assert stands_out("autoencoder", parabola, [0, 0.5])
    assert not stands_out("pca", parabola, [0, 0.5])


def test_embedding_is_the_method_run_on_the_code():
    table = flat(1, 6)[0]
    codes = AutoencoderModel(table, AutoencoderParameters(code=1)).encode(table)[0]
    found = on_table("embedding", table, code=1, method="lof", params={"k": 7})
    np.testing.assert_allclose(found, -LocalOutlierFactor(7).fit(codes).negative_outlier_factor_, rtol=1e-3)


def test_embedding_finds_a_gap_that_the_autoencoder_rebuilds():
    broken_line = shape(lambda along: [along + 0.3 * np.sign(along)] * 3, 0.05)
    assert stands_out("embedding", broken_line, [0, 0, 0])
    assert not stands_out("autoencoder", broken_line, [0, 0, 0])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"method": "lfo"}, "there is no method 'lfo'"),
        ({"method": "baseline"}, "baseline is not fitted to a sample"),
        ({"params": {"kk": 3}}, "knn has no parameter 'kk'"),
        ({"params": {"sample": 64}}, "put `sample` beside `method`"),
    ],
)
def test_embedding_refuses_a_wrong_method_at_load(params, message):
    with pytest.raises(ValueError, match=message):
        catalogue.build("embedding", Layout(4), params)
