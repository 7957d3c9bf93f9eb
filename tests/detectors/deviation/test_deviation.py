from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.deviation.subspace import Grid
from tests.detectors.samples import after, on_table, stands_out
from tests.streams import one_watch, replay, series


def fall(group, row):
    rest = np.delete(group, row, axis=0)
    return ((len(group) * group.var(axis=0) - len(rest) * rest.var(axis=0)) / group.var(axis=0)).sum()


def test_exceptions_are_removed_as_the_definition_says():
    table = np.random.default_rng(0).standard_t(2, (80, 2)) * [1, 1000]
    rows, expected = np.arange(80), np.empty(80)
    while True:
        expected[rows] = [fall(table[rows], row) for row in range(len(rows))]
        if expected[rows].max() < 10:
            break
        rows = np.delete(rows, expected[rows].argmax())
    assert 40 < len(rows) < 78
    np.testing.assert_allclose(on_table("exception", table, threshold=10), expected)


def test_a_new_point_gets_the_fall_that_its_removal_would_bring():
    sample, points = np.random.default_rng(0).uniform(size=(100, 2)), [[0.5, 0.9], [7, -3]]
    expected = [fall(np.vstack([sample, point]), -1) for point in points]
    np.testing.assert_allclose(after("exception", sample, points).statistic, expected)


def test_an_exception_hidden_by_a_greater_one_is_found():
    table = np.r_[np.random.default_rng(0).uniform(size=50), 10, 1000]
    assert abs(on_table("zscore", table)[50]) < 1
    assert np.flatnonzero(on_table("exception", table) > 9).tolist() == [50, 51]


def test_the_known_sparsity():
    counts = np.full((10, 10), 100)
    counts[:2, :2] += [[-98, 98], [98, -98]]
    table = np.repeat(np.argwhere(counts), counts.ravel(), axis=0)
    assert on_table("subspace", table, ranges=10, dimensions=2)[0] == pytest.approx(-9.849, abs=5e-4)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_sparsity_agrees_with_listing_every_cell(dimensions):
    table = np.random.default_rng(0).normal(size=(400, 5)).cumsum(axis=1)
    ranges, share, expected = (stats.rankdata(table, axis=0) - 1) // 100, 0.25**dimensions, np.zeros(400)
    for fields in combinations(range(5), dimensions):
        counts = (ranges[:, None, fields] == ranges[None, :, fields]).all(axis=2).sum(axis=1)
        expected = np.minimum(expected, (counts - 400 * share) / np.sqrt(400 * share * (1 - share)))
    np.testing.assert_allclose(on_table("subspace", table, ranges=4, dimensions=dimensions), expected, atol=1e-9)


def hidden_relation(size=1500):
    """Forty fields, of which only two are related, and those not along a line."""
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (size, 40))
    points[:, 31] = 2 * np.abs(points[:, 7]) - 1 + random.normal(0, 0.05, size)
    return points


BROKEN = 0.9 * np.eye(40)[31]


def test_a_narrow_search_finds_three_related_fields_among_forty():
    random = np.random.default_rng(0)
    table = random.normal(size=(2000, 40))
    table[:, 20] = table[:, 3] + table[:, 33] + random.normal(0, 0.3, 2000)
    assert Grid(table, 4).search(3, width=5)[0].tolist() == [3, 20, 33]


def test_it_finds_a_combination_that_other_fields_drown():
    assert stands_out("subspace", hidden_relation(), BROKEN)
    assert not stands_out("kde", hidden_relation(), BROKEN)
    assert not stands_out("mahalanobis", hidden_relation(), BROKEN)


def test_the_incident_names_the_subspace():
    points, names = np.vstack([hidden_relation(4000), BROKEN]), [f"f{n}" for n in range(40)]
    config = one_watch(fields=names, method="subspace", monitor={"budget": "1/2000"})
    outcome = replay(config, series(points[:, 0], **dict(zip(names, points.T, strict=True))))
    assert outcome.anomalous[-1]
    assert outcome.incidents[-1].summary.endswith("a rare combination of f7 and f31")
    assert [field.field for field in outcome.incidents[-1].evidence.fields[:2]] == ["f7", "f31"]


def test_too_fine_a_grid_is_refused():
    with pytest.raises(ValueError, match="must not exceed 10,000 cells"):
        catalogue.build("subspace", Layout(8), {"ranges": 50, "dimensions": 4})
