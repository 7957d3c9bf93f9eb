import numpy as np
import pytest

from streamdetect import Detector
from streamdetect.detectors.clustering.projected import ProjectedClusters, ProjectedParameters
from tests.detectors.samples import stands_out

OWN = [(0, 1, 2), (3, 4, 5), (6, 7, 8)]


def clusters(size=1500):
    """Each is tight in three of twenty fields, and anywhere in the others."""
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (size, 20))
    for cluster, fields in enumerate(OWN):
        points[cluster::3, fields] = random.normal([0.6, -0.6, 0.6], 0.02, (size // 3, 3))
    return points


@pytest.mark.parametrize("dimensions", [None, 3])
def test_it_recovers_each_clusters_fields_and_measures_in_them_alone(dimensions):
    points = clusters(900)
    model = ProjectedClusters(points, ProjectedParameters(dimensions=dimensions))
    assert {tuple(fields) for fields in model.fields} == set(OWN)
    expected = np.min([np.abs(points[:, fields] - [0.6, -0.6, 0.6]).mean(axis=1) for fields in OWN], axis=0)
    np.testing.assert_allclose(model.score(points)[1], expected, atol=0.02)


def test_it_finds_what_the_other_fields_hide_from_cluster_and_knn_and_names_the_fields():
    points = clusters()
    point = np.where(np.arange(20) == 4, -0.1, points[1])
    assert [stands_out(method, points, point) for method in ("projected_cluster", "cluster", "knn")] == [1, 0, 0]
    detector = Detector("projected_cluster")
    detector.score_and_learn(np.vstack([points, point]))
    assert detector.explain().remark.endswith("x3, x4, x5")
    assert next(iter(detector.explain().shares)) == "x4"
