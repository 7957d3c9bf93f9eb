import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamdetect.detectors.shared.neighbours import Neighbours

METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine"}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("size", "fields", "k"), [(300, 7, 5), (300, 33, 150), (5000, 2, 3), (4, 3, 9)])
def test_every_way_of_searching_agrees_with_scipy(metric, size, fields, k):
    sample, points = np.split(np.random.default_rng(0).normal(size=(size + 270, fields)), [size])
    neighbours, expected = Neighbours(sample, metric), cdist(points, sample, METRICS[metric])
    distances, rows = neighbours.nearest(points, k)
    np.testing.assert_allclose(neighbours.distances(points), expected, atol=1e-12)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :k], atol=1e-9)
    np.testing.assert_allclose(np.take_along_axis(expected, rows, axis=1), distances, atol=1e-9)
    np.testing.assert_allclose(neighbours.nearest_distances(points, k), distances, rtol=1e-5, atol=1e-6)


def test_a_point_is_not_its_own_neighbour_even_among_duplicates():
    distances, rows = Neighbours(np.array([[0.0]] * 6 + [[5.0]])).nearest_others(2)
    assert (rows != np.arange(7)[:, None]).all()
    assert distances.tolist() == [[0, 0]] * 6 + [[5, 5]]


def test_an_offset_or_a_wild_point_costs_no_precision():
    sample = np.random.default_rng(1).normal(size=(200, 3))
    moved = np.vstack([sample + 1e9, np.full((1, 3), 1e60)])
    distances = Neighbours(moved).nearest_distances(moved, 3)
    np.testing.assert_allclose(distances[:-1], np.sort(cdist(sample, sample))[:, :3], atol=1e-5)
    assert 1e16 < distances[-1, 1] < np.inf


def test_a_result_does_not_depend_on_the_batch():
    sample, points = np.random.default_rng(2).normal(size=(2, 300, 9))
    neighbours = Neighbours(sample)
    singly = np.vstack([neighbours.nearest_distances(point[None], 4) for point in points])
    np.testing.assert_array_equal(singly, neighbours.nearest_distances(points, 4))
