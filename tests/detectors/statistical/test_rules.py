import numpy as np
import pytest
from scipy import stats

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import LEARN, PEEK, Guard, Layout, Observations
from streamdetect.detectors.statistical.rules import critical
from tests.detectors.samples import after, on_table, rows
from tests.streams import one_watch, replay, series

every_rule = pytest.mark.parametrize("method", ["zscore", "mad", "iqr", "grubbs"])
COURSE = [45, 48, 50, 52, 51, 250]


def tukey(sample, values):
    lower, upper = np.quantile(sample, [0.25, 0.75])
    return (values - np.clip(values, lower, upper)) / (upper - lower)


def trimmed(sample, values):
    centre = stats.trim_mean(sample, 0.1)
    return (values - centre) / np.median(np.abs(sample - centre)) * stats.norm.ppf(0.75)


TWINS = [
    ("zscore", {}, lambda sample, values: stats.zmap(values, sample)),
    (
        "mad",
        {},
        lambda sample, values: (values - np.median(sample)) / stats.median_abs_deviation(sample, scale="normal"),
    ),
    ("mad", {"trim": 0.1}, trimmed),
    ("iqr", {}, tukey),
]


@pytest.mark.parametrize(("method", "params", "twin"), TWINS)
@pytest.mark.parametrize("size", [6, 7, 30, 501])
def test_a_table_gets_the_textbook_statistic(method, params, twin, size):
    for seed in range(10):
        table = np.random.default_rng(seed).lognormal(3, 1, size).round()
        np.testing.assert_allclose(on_table(method, table, **params), twin(table, table), atol=1e-9)


@pytest.mark.parametrize(
    ("method", "params", "twin"),
    [*TWINS, ("grubbs", {}, lambda sample, values: [abs(stats.zscore([*sample, x], ddof=1)[-1]) for x in values])],
)
def test_under_by_the_statistic_is_the_entitys_own(method, params, twin):
    histories = np.random.default_rng(0).normal([10, 500], [1, 40], (30, 2))
    detector = catalogue.build(method, Layout(1, per_entity=True), params | {"min_history": 30})
    detector.reserve(2, 0)
    feed(detector, histories.ravel(), np.tile([0, 1], 30))
    for entity, points in enumerate([np.array([5.0, 10.2, 14]), np.array([300.0, 900])]):
        found = feed(detector, points, entity, action=PEEK).statistic
        np.testing.assert_allclose(found, twin(histories[:, entity], points), atol=1e-9)


def feed(detector, values, entity, group=-1, action=LEARN, guard=np.inf):
    observations = Observations.of(rows(values), action)._replace(peers=np.full((len(values), 1), group, np.int32))
    observations.entity[:] = entity
    return detector.assess(observations, Guard(-guard, guard))


def test_the_known_values():
    assert on_table("zscore", COURSE)[-1] == pytest.approx((250 - 82.667) / 82.014 * np.sqrt(6 / 5), abs=1e-4)
    assert on_table("zscore", COURSE)[-1] < 3
    assert on_table("grubbs", COURSE)[-1] == pytest.approx(2.040, abs=5e-4)
    assert critical(6, 0.05) == pytest.approx(1.887, abs=5e-4)
    assert (on_table("grubbs", COURSE, statistic="ratio") > 1).tolist() == [False] * 5 + [True]
    assert on_table("iqr", COURSE)[-1] == pytest.approx((250 - 51.75) / (51.75 - 48.5))


@pytest.mark.parametrize("method", ["mad", "iqr"])
def test_outliers_that_mask_each_other_from_the_mean_are_found(method):
    table = np.r_[np.random.default_rng(0).normal(size=85), np.full(15, 40.0)]
    assert on_table("zscore", table)[-1] < 3
    assert on_table(method, table)[-1] > 10


def test_a_table_reports_each_rows_farthest_known_field():
    table = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1e6, 0]
    table[3, 0], table[4] = np.nan, np.nan
    z = np.nan_to_num(stats.zscore(table[:, :2], nan_policy="omit"))
    expected = z[np.arange(50), np.abs(z).argmax(axis=1)]
    expected[4] = np.nan
    np.testing.assert_allclose(on_table("zscore", table), expected)


def test_a_newcomer_is_judged_by_its_peers_or_else_by_everyone():
    random, detector = np.random.default_rng(0), catalogue.build("zscore", Layout(1, per_entity=True), {})
    detector.reserve(201, 3)
    for group, level in enumerate([10, 1000]):
        feed(detector, random.normal(level, 1, 100), 100 * group + np.arange(100), group)
    among_small, among_large, alone = (feed(detector, [1000], 200, group, PEEK) for group in range(3))
    assert among_small.statistic[0] > 500
    assert abs(among_large.statistic[0]) < 0.5
    assert alone.statistic[0] == pytest.approx(1, abs=0.01)
    assert among_small.explain(0).against_peers


@pytest.mark.parametrize(("level", "learned"), [(4.5, True), (50, False)])
def test_a_newcomer_builds_a_history_unless_it_is_far_from_all_its_peers(level, learned):
    random, detector = np.random.default_rng(0), catalogue.build("zscore", Layout(1, per_entity=True), {})
    detector.reserve(251, 0)
    feed(detector, random.normal(size=250), np.arange(250))
    assert (abs(feed(detector, random.normal(level, 0.1, 40), 250, guard=3.3).statistic[-1]) < 3) == learned


@every_rule
def test_a_full_history_forgets_without_bias(method):
    random = np.random.default_rng(0)
    sample = np.r_[random.normal(0, 1, 500), random.normal(20, 2, 15_000)]
    assert after(method, sample, [12, 28]).raw_score == pytest.approx([-4, 4], rel=0.1)


def test_three_sigma_is_three_of_each_entitys_sigmas():
    random = np.random.default_rng(0)
    key = random.integers(0, 2, 3000)
    values = np.array([10, 500])[key] + np.array([1, 50])[key] * random.uniform(-1, 1, 3000)
    key[[2000, 2500]], values[[2000, 2500]] = (0, 1), (12.5, 560)
    outcome = replay(one_watch(method="zscore", by=["key"], statistic_threshold=3), series(values, key=key))
    assert (np.flatnonzero(outcome.anomalous[200:]) + 200).tolist() == [2000]


def test_grubbs_quotes_its_critical_value():
    assert after("grubbs", COURSE[:5], [250], min_history=5).explain(0).remark == "G 2.04 against a critical 1.89"


def test_a_history_too_short_to_be_used_is_refused():
    with pytest.raises(ValueError, match=r"`params.memory` must be at least"):
        catalogue.build("mad", Layout(1), {"memory": 10})
