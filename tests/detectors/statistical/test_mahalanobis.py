import numpy as np
from sklearn.covariance import EmpiricalCovariance

from tests.detectors.samples import after


def test_mahalanobis_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    mixing = (np.eye(4) + random.uniform(0, 0.7, (4, 4))) * [1, 1e3, 1e-3, 7]
    sample, points = random.normal(size=(800, 4)) @ mixing, random.normal(0, 3, (50, 4)) @ mixing
    expected = EmpiricalCovariance().fit(sample / sample.std(0)).mahalanobis(points / sample.std(0))
    np.testing.assert_allclose(after("mahalanobis", sample, points, support=1).statistic, expected, rtol=1e-6)


def test_a_missing_field_is_not_a_broken_relation():
    load = np.random.default_rng(0).normal(size=(800, 1))
    sample = load + np.random.default_rng(1).normal(0, 0.02, (800, 2))
    missing, broken = after("mahalanobis", sample, [[2.0, np.nan], [2.0, 0.0]]).statistic
    assert missing < 10
    assert broken > 1000
