import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamdetect import ConfigError, Monitor
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.shared.points import Scaling
from tests.detectors.samples import after, on_table, ring, shape, stands_out
from tests.monitor.test_promises import SHAPES
from tests.streams import one_watch, replay, series

TABLE = np.random.default_rng(0).normal(size=(400, 16))


@pytest.mark.parametrize("combine", ["mean", "max"])
@pytest.mark.parametrize("normalise", ["z", "min_max"])
def test_members_are_normalised_then_combined(normalise, combine):
    scaled = Scaling(TABLE, "both").apply(TABLE)
    nearest = np.sort(cdist(scaled, scaled))[:, 1:]
    scores = [nearest[:, 2], nearest[:, :10].sum(axis=1)]
    votes = [(s - s.mean()) / s.std() if normalise == "z" else (s - s.min()) / np.ptp(s) for s in scores]
    members = [{"method": "knn", "params": {"k": 3}}, "hilout"]
    found = on_table("ensemble", TABLE, members=members, normalise=normalise, combine=combine)
    np.testing.assert_allclose(found, getattr(np, combine)(votes, axis=0), atol=1e-4)


def copies(view):
    members = [{"method": "knn", "view": view, "copies": 8}]
    return catalogue.build("ensemble", Layout(16), {"members": members}).fit(TABLE).members


def test_each_copy_has_its_own_subset_of_at_least_half_the_fields():
    subsets = {frozenset(copy.subset) for copy in copies("subset")}
    assert len(subsets) == 8
    assert all(8 <= len(subset) <= 15 for subset in subsets)


def test_each_copy_has_its_own_orthonormal_projection():
    projections = [copy.projection for copy in copies("projection")]
    assert not np.allclose(projections[0], projections[1])
    for projection in projections:
        np.testing.assert_allclose(projection.T @ projection, np.eye(4), atol=1e-12)


def test_projections_let_a_method_of_single_fields_see_a_broken_relation():
    table = np.vstack([shape(lambda along: (along, along), 0.02), [0.5, -0.5]])
    members = [{"method": "zscore", "view": "projection", "copies": 40}]
    assert on_table("ensemble", table, members=members, combine="max").argmax() == 1500
    assert abs(on_table("zscore", table)[1500]) < 1


def test_the_default_finds_what_either_member_alone_misses():
    summed = np.random.default_rng(1).normal(size=(1500, 12))
    summed[:, 0] = summed[:, 1:].sum(axis=1)
    assert stands_out("ensemble", ring(), [0, 0])
    assert not stands_out("mahalanobis", ring(), [0, 0])
    assert stands_out("ensemble", summed, np.eye(12)[0] * 4)
    assert not stands_out("knn", summed, np.eye(12)[0] * 4)


@pytest.mark.parametrize("normalise", ["robust", "z", "min_max"])
def test_a_wild_point_in_the_sample_mutes_no_member(normalise):
    sample = np.vstack([TABLE[:, :3], [1e99, 0, 0]])
    assert after("ensemble", sample, [[15, 0, 0]], normalise=normalise).raw_score[0] > 8


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("knm", "The nearest is 'knn'"),
        ("rare", "rare: it takes no `fields`"),
        ({"method": "knn", "params": {"sample": 64}}, "put `sample` beside `members`"),
        ({"method": "knn", "view": "some"}, r"members\[0\].view"),
    ],
)
def test_a_wrong_member_is_refused_at_load(member, message):
    with pytest.raises(ConfigError, match=message):
        Monitor.from_config(one_watch(method="ensemble", params={"members": [member]}))


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("entities", [1, 10_000])
def test_a_long_clean_stream_stays_within_the_budget(kind, entities):
    random, size = np.random.default_rng(4), 200_000
    events = {name: SHAPES[kind](random, size) for name in "xyz"} | {"key": random.integers(0, entities, size)}
    outcome = replay(one_watch(None, fields=list("xyz"), by=["key"] * (entities > 1), method="ensemble"), events)
    assert len(outcome.incidents) <= 1.3 * size / 10_000


@pytest.mark.parametrize("fields", [1, 2, 8, 30])
def test_one_field_far_out_among_many_is_an_anomaly(fields):
    values = np.random.default_rng(2).normal(size=(fields, 3000))
    values[0, -1] = 12
    events = {f"x{number}": column for number, column in enumerate(values)}
    assert replay(one_watch(None, fields=list(events), method="ensemble"), events).score[-1] > 5


def test_a_relation_that_is_grossly_broken_pages_though_both_values_are_usual():
    random = np.random.default_rng(0)
    x = random.normal(100, 10, 40_000)
    y = 3 * x + random.normal(0, 0.9, len(x))
    x[39_000], y[39_000] = 95, 321
    assert replay(one_watch(fields=["x", "y"]), series(x, 15, y=y)).anomalous[39_000]
