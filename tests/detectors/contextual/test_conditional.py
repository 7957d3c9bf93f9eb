import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import LinearRegression

from streamdetect import ConfigError, Monitor
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from tests.detectors.planted import changed, only_incident, watching
from tests.streams import DAY, START, assert_same, replay, series

LOAD = {"method": "regression", "fields": ["x"], "context": ["temperature"]}


def power(size=4000):
    """Heating when it is cold and cooling when it is hot, so that no straight line fits."""
    random = np.random.default_rng(0)
    temperature = random.uniform(-5, 35, size)
    load = 20 + 3 * np.abs(temperature - 15) + random.normal(0, 2, size)
    return series(load, temperature=temperature, site=random.integers(0, 3, size))


def machines(size=4000):
    """When cold they idle or run flat out, and when warm they run at half speed."""
    random = np.random.default_rng(0)
    warm = random.random(size) < 0.5
    load = np.where(warm, 50, random.choice([20, 80], size)) + random.normal(0, 2, size)
    return series(load, temperature=np.where(warm, 25, 5) + random.normal(0, 2, size))


def on_table(method, *columns):
    detector = catalogue.build(method, Layout(len(columns), context=len(columns) - 1), {})
    return detector.fit_score(np.column_stack(columns), np.zeros((len(columns[0]), 0), np.uint64))


def test_regression_finds_a_winter_load_on_a_mild_day():
    incident = only_incident(LOAD, power(), changed(power(), 3500, x=70, temperature=20))
    load = incident.evidence.fields[0]
    assert (incident.position, load.field) == (3500, "x")
    assert (load.low, load.expected, load.high) == pytest.approx((31, 35, 39), abs=1.5)
    assert incident.summary.endswith("too high for this temperature")


def test_regression_serves_entities_of_unlike_sizes():
    clean = power(9000)
    clean["x"] *= 10.0 ** clean["site"]
    incident = only_incident(LOAD | {"by": ["site"]}, clean, changed(clean, 8500, x=700, temperature=17, site=1))
    assert incident.entity == {"site": "1"}


def test_regression_knows_each_category_its_level_and_spread():
    random = np.random.default_rng(0)
    kind = random.integers(0, 3, 4000)
    amount = (np.array([3, 40, 500])[kind] * random.lognormal(0, 0.25, 4000)).round(2)
    clean = series(amount, shop=np.array(["cafe", "grocer", "airline"], object)[kind])
    clean = changed(clean, [3000, 3100], x=400, shop=["never seen", None])
    watch = {"method": "regression", "fields": ["x"], "categories": ["shop"]}
    incident = only_incident(watch, clean, changed(clean, 3500, x=40, shop="cafe"))
    assert incident.evidence.fields[0].expected == pytest.approx(3, rel=0.1)
    assert "shop was cafe" in incident.summary


def test_residuals_on_a_plane_are_those_of_least_squares():
    random = np.random.default_rng(0)
    context = random.uniform(size=(3000, 2))
    target = context @ [3, -2] + random.normal(0, 0.2, 3000)
    residual = target - LinearRegression().fit(context, target).predict(context)
    assert np.abs(on_table("regression", target, *context.T) - residual / residual.std()).mean() < 0.1


@pytest.mark.parametrize(
    "model",
    [
        "river.linear_model.BayesianLinearRegression",
        "river.forest.AMFRegressor",
        "river.facto.FFMRegressor",
        {"river.ensemble.BaggingRegressor": {"model": "river.tree.HoeffdingTreeRegressor", "n_models": 2}},
        {"river.linear_model.LinearRegression": {"optimizer": {"river.optim.SGD": {"lr": 50}}}},  # which diverges
    ],
)
def test_rivers_regressors_serve_and_survive_a_restart(model):
    events = changed(power(700), 650, x=75, temperature=17)
    config = watching(**LOAD, params={"model": model, "sample": 256})
    outcome = replay(config, events)
    assert np.nanargmax(outcome.score) == 650
    assert_same(outcome, replay(config, events, [600], restart=True))


def test_rivers_tree_sees_a_joint_effect():
    random = np.random.default_rng(0)
    one, other = random.uniform(-1, 1, (2, 1500))
    events = series(10.0 * ((one > 0) & (other > 0)) + random.normal(0, 0.3, 1500), one=one, other=other)
    events = changed(events, 1450, x=4, one=0.7, other=-0.7)
    watch = {"method": "regression", "fields": ["x"], "context": ["one", "other"]}
    additive, forest = (
        replay(watching(**watch, params={"model": model}), events).score[1450]
        for model in ("additive", "river.tree.HoeffdingTreeRegressor")
    )
    assert additive < 1.5 < forest


def test_context_mixture_finds_a_usual_mode_in_the_wrong_context():
    planted = changed(machines(), 3500, x=50, temperature=5)  # just what a regression expects
    incident = only_incident(LOAD | {"method": "context_mixture"}, machines(), planted)
    assert incident.position == 3500
    assert replay(watching(**LOAD), planted).score[3500] < 1


def test_context_mixture_finds_six_deviations_from_a_mode():
    events = changed(machines(20_000), 19_000, x=62, temperature=25)
    assert replay(watching(**LOAD | {"method": "context_mixture"}), events).score[19_000] > 4.5


def test_context_mixture_gives_the_conditional_density():
    events = machines()
    load = events["x"]
    cold = (norm.pdf(load, 20, 2) + norm.pdf(load, 80, 2)) / 2
    true = np.where(events["temperature"] > 15, norm.pdf(load, 50, 2), cold)
    assert np.abs(on_table("context_mixture", load, events["temperature"]) + np.log(true)).mean() < 0.1


@pytest.mark.parametrize(("method", "stream"), [("regression", power), ("context_mixture", machines)])
def test_a_strange_or_missing_context_is_no_anomaly(method, stream):
    events = changed(stream(), [3000, 3100, 3200], x=80, temperature=[np.nan, 500, -1e90])
    assert not replay(watching(**LOAD | {"method": method}), events).incidents


@pytest.mark.parametrize(("direction", "rows"), [("up", [3000]), ("down", [3500]), ("both", [3000, 3500])])
def test_direction_is_that_of_the_residual(direction, rows):
    events = changed(power(), [3000, 3500], x=[45, 52], temperature=[17, -4])  # one under the median, and one over
    assert replay(watching(**LOAD, direction=direction), events).anomalous.nonzero()[0].tolist() == rows


@pytest.mark.parametrize("method", ["regression", "context_mixture"])
def test_a_watch_without_context_is_refused(method):
    with pytest.raises(ConfigError, match="`context`"):
        Monitor.from_config(watching(method=method, fields=["x"]))


@pytest.mark.parametrize("seed", [1, 2])
def test_regression_keeps_to_the_budget_on_the_windows_of_sparse_entities(seed):
    random, size, days = np.random.default_rng(seed), 30_000, 10
    events = {"key": random.zipf(1.3, size) % 300, "ts": START + np.sort(random.uniform(0, days * DAY, size))}
    watch = {"method": "regression", "window": "1h", "by": ["key"], "fields": ["sum(x)"], "context": ["count()"]}
    outcome = replay(watching({"budget": "1/d"}, **watch), events | {"x": random.lognormal(3, 1, size)})
    assert len(outcome.incidents) <= 1.3 * days
