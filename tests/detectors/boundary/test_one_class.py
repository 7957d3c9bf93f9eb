import numpy as np
import pytest
from sklearn.svm import OneClassSVM

from streamdetect.detectors.boundary import ocnn
from tests.detectors.samples import after, on_table, ring, stands_out

TABLE = np.random.default_rng(0).normal(size=(600, 4)) * [1, 2, 3, 4] + 50
both = pytest.mark.parametrize("method", ["one_class_svm", "ocnn"])


# Where nu·n is whole, no point need lie on the boundary, and a range of levels is optimal: hence 0.901.
@pytest.mark.parametrize(("nu", "gamma"), [(0.1, None), (0.5, 0.01), (0.02, 0.5), (0.901, 0.1), (0.001, 0.02)])
@pytest.mark.parametrize("table", [TABLE, TABLE[:, :1], np.repeat(TABLE[:40], 10, axis=0)])
def test_the_svm_agrees_with_libsvm(table, nu, gamma):
    expected = OneClassSVM(nu=nu, gamma=gamma or 1 / table.var(axis=0).sum(), tol=1e-6).fit(table)
    found = on_table("one_class_svm", table, nu=nu, gamma=gamma)
    np.testing.assert_allclose(found, -expected.decision_function(table), atol=0.01)


@both
@pytest.mark.parametrize("nu", [0.05, 0.2, 0.5])
def test_nu_bounds_the_share_outside(method, nu):
    assert nu - 0.04 <= np.mean(on_table(method, TABLE, nu=nu) > 0) <= nu


@pytest.mark.parametrize(("method", "params"), [("one_class_svm", {"gamma": 3.0}), ("ocnn", {})])
def test_the_middle_of_a_ring_is_outside(method, params):
    assert stands_out(method, ring(), [0, 0], **params)
    assert not stands_out("mahalanobis", ring(), [0, 0])


@both
def test_wild_values_in_the_sample_hide_nothing(method):
    table = np.vstack([TABLE, [[1e14, 50, 50, 50], [50, -1e14, 1e14, 50]]])
    assert (on_table(method, table)[-2:] > 0).all()
    assert (after(method, table, [[60, 50, 50, 50], table[-1]]).raw_score > 5).all()


@both
def test_a_constant_may_move_a_little(method):
    same, near, far = after(method, np.full((200, 2), 5.0), [[5, 5], [6, 5], [300, 5]]).raw_score
    assert same < near < 3 < far


def test_training_lowers_the_one_class_objective():
    def objective(steps):
        model = ocnn.Boundary(ring(), ocnn.OcnnParameters(steps=steps))
        return np.maximum(model.score(ring())[1], 0).mean() / 0.1 - model.level

    assert objective(60) < objective(1) - 0.02
