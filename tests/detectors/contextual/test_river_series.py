import numpy as np
import pytest
from river import time_series

from streamdetect import ConfigError, Detector, Monitor
from tests.detectors.planted import changed, only_incident, watching
from tests.streams import assert_same, replay, series

SEASONAL = {"alpha": 0.1, "beta": 0.01, "gamma": 0.3, "seasonality": 12}
MODELS = [
    {"river.time_series.HoltWinters": SEASONAL},
    {"river.time_series.HoltWinters": SEASONAL | {"multiplicative": True}},
    {"river.time_series.SNARIMAX": {"p": 1, "d": 0, "q": 0, "m": 12, "sd": 1}},
    "river.linear_model.BayesianLinearRegression",
]


def cycle(size=700):
    return series(np.random.default_rng(0).normal(100 + 20 * np.sin(np.arange(size) * np.pi / 6), 1))


@pytest.mark.parametrize("model", MODELS)
def test_a_usual_value_at_the_wrong_point_of_a_cycle_is_found_whatever_the_restarts(model):
    watch = {"method": "series", "fields": ["x"], "params": {"model": model, "memory": 300}}
    planted = changed(cycle(), 651, x=85)
    [field] = only_incident(watch, cycle(), planted).evidence.fields
    assert 110 < field.low < 120 < field.high < 130
    assert_same(replay(watching(**watch), planted), replay(watching(**watch), planted, [64, 299, 600], restart=True))


def test_the_forecast_is_rivers_own_after_each_value():
    values, twin = cycle(300)["x"], time_series.HoltWinters(**SEASONAL)
    detector = Detector("series", model=MODELS[0])
    detector.learn(values[:, None], normal=True)
    for value in values:
        twin.learn_one(value)
    detector.score([[0.0]])
    assert np.mean(detector.explain().usual["x0"]) == pytest.approx(twin.forecast(1)[0])


def test_entities_past_the_limit_are_judged_by_baseline():
    values, entities = cycle(400)["x"].repeat(2), ["first", "second"] * 400
    detector = Detector("series", model=MODELS[0], entities=2)  # a Detector keeps one row for unknown entities
    detector.learn(values, entities=entities)
    first, second = detector.score([110, 110], entities=entities[:2])
    assert first > 3 > 1 > second


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ("series", "os.system", "must name one of River's regressors or forecasters"),
        ("series", "river.tree.Nothing", "River has no model"),
        ("series", "river.datasets.Bikes", "River has no model"),
        ("series", "river.time_series.HoltWinters", "missing 1 required .* 'alpha'. Give its arguments"),
        ("series", {"river.time_series.HoltWinters": {"alpha": "much"}}, "cannot serve"),
        ("regression", "river.tree.HoeffdingTreeClassifier", "must name one of River's regressors"),
        ("regression", "river.tree.ISOUPTreeRegressor", "predicts several targets, and here each field has a model"),
        ("regression", MODELS[0], "its forecasters serve `series`"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_at_load(method, model, message):
    context = {"context": ["y"]} if method == "regression" else {}
    with pytest.raises(ConfigError, match=message):
        Monitor.from_config(watching(method=method, fields=["x"], params={"model": model}, **context))
