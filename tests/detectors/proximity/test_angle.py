from itertools import combinations

import numpy as np
import pytest

from tests.detectors.samples import after, on_table, ring, stands_out

TABLE = np.random.default_rng(0).normal(size=(40, 5))


def slow_factor(table, row, k):
    arms = sorted(np.delete(table, row, axis=0) - table[row], key=np.linalg.norm)[:k]
    pairs = list(combinations([arm for arm in arms if arm.any()], 2))
    lengths = np.array([np.linalg.norm(a) * np.linalg.norm(b) for a, b in pairs])
    angles = np.array([a @ b for a, b in pairs]) / lengths**2
    return np.average((angles - np.average(angles, weights=1 / lengths)) ** 2, weights=1 / lengths)


@pytest.mark.parametrize("k", [5, 17, 1000])
@pytest.mark.parametrize("table", [TABLE, TABLE[:, :1], np.vstack([TABLE, TABLE[:5], np.full(5, 1e5)])])
def test_it_agrees_with_the_definition(table, k):
    expected = [slow_factor(table, row, k) for row in range(len(table))]
    np.testing.assert_allclose(on_table("angle", table, k=k), expected, rtol=1e-6)


def test_duplicates_leave_no_angles_and_are_normal():
    table = np.full((100, 2), 5.0)
    assert np.isposinf(on_table("angle", table)).all()
    same, near, far = after("angle", table, [[5, 5], [6, 5], [300, 5]]).raw_score
    assert same < near < 3 < far


def test_it_finds_the_middle_of_a_ring():
    assert stands_out("angle", ring(), [0, 0])
    assert not stands_out("mahalanobis", ring(), [0, 0])
