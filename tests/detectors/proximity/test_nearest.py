import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from streamdetect.detectors.proximity.lof import LocalDensity
from tests.detectors.samples import after, on_table, ring, stands_out

TABLE = np.random.default_rng(0).normal(size=(300, 5))
GRID = np.random.default_rng(1).integers(0, 9, (90, 2)).astype(float)  # full of ties and duplicates
each_metric = pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])


def between(table):
    return cdist(table, table) + np.diag(np.full(len(table), np.inf))


@each_metric
def test_knn_and_hilout_agree_with_scikit_learn(metric):
    distances = NearestNeighbors(n_neighbors=7, metric=metric).fit(TABLE).kneighbors()[0]
    np.testing.assert_allclose(on_table("knn", TABLE, k=7, metric=metric), distances[:, -1], rtol=1e-5)
    np.testing.assert_allclose(on_table("hilout", TABLE, k=7, metric=metric), distances.sum(axis=1), rtol=1e-5)


@pytest.mark.parametrize(("table", "radius", "share"), [(TABLE, 1.5, 0.02), (TABLE, 3, 0.4), (GRID, 1, 0.03)])
def test_distance_is_over_one_exactly_for_the_outliers(table, radius, share):
    expected = (between(table) <= radius).sum(axis=1) <= share * (len(table) - 1)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(on_table("distance", table, radius=radius, share=share) > 1, expected)


@each_metric
def test_lof_agrees_with_scikit_learn(metric):
    peer = LocalOutlierFactor(8, metric=metric, novelty=True).fit(TABLE)
    np.testing.assert_allclose(on_table("lof", TABLE, k=8, metric=metric), -peer.negative_outlier_factor_, rtol=1e-6)
    points = TABLE[:50] + 0.3
    np.testing.assert_allclose(LocalDensity(TABLE, 8, metric).score(points)[1], -peer.score_samples(points), rtol=1e-6)


def test_ties_enlarge_the_neighbourhood_and_lof_keeps_its_bounds():
    distances = between(GRID)
    k_distance = np.sort(distances)[:, 4]
    near, reach = distances <= k_distance[:, None], np.maximum(k_distance, distances)
    assert near.sum(axis=1).max() > 8
    density = np.array([1 / row[chosen].mean() for row, chosen in zip(reach, near, strict=True)])
    factors = on_table("lof", GRID, k=5)
    np.testing.assert_allclose(factors, near @ density / near.sum(axis=1) / density, rtol=1e-6)
    for point, factor in enumerate(factors):
        direct, indirect = reach[point, near[point]], reach[near[point]][near[near[point]]]
        assert direct.min() / indirect.max() - 1e-9 <= factor <= direct.max() / indirect.min() + 1e-9


def test_a_reach_is_at_least_the_neighbours_own_k_distance():
    """Both points have a k-distance, and so a reach, of 3. From 2.5 away the reach is 3 too."""
    factors = LocalDensity(np.array([[0.0], [3.0]]), 1, "euclidean").score(np.array([[-2.5], [-6.0]]))[1]
    assert factors == pytest.approx([3 / 3, 6 / 3])


@pytest.mark.parametrize("method", ["distance", "knn", "hilout", "lof"])
def test_the_middle_of_a_ring_is_found(method):
    assert stands_out(method, ring(), [0, 0])
    assert not stands_out("mahalanobis", ring(), [0, 0])


def test_lof_finds_a_point_beside_a_tight_cluster():
    random = np.random.default_rng(2)
    normal = np.where(
        random.random((1500, 1)) < 0.5, random.uniform(0, 10, (1500, 2)), random.normal(-1, 0.01, (1500, 2))
    )
    factors, distances = (on_table(method, np.vstack([normal, [-1.3, -1.3]])) for method in ("lof", "knn"))
    assert factors.argmax() == 1500
    assert distances.argmax() != 1500


@pytest.mark.parametrize("method", ["knn", "lof"])
def test_the_cosine_score_still_rises_with_distance(method):
    assert (np.diff(after(method, TABLE, np.outer([9, 100, 1e6], TABLE[0] * 1e3), metric="cosine").raw_score) > 0).all()
