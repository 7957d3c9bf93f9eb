import numpy as np
import pytest
from scipy.signal import lfilter

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from tests.streams import assert_same, one_watch, replay, series

FIELDS = ["x", "y", "z"]


def metrics(size, persistence=0.99, seed=0):
    """Three fields that wander with a standard deviation of 1."""
    noise = np.random.default_rng(seed).normal(size=(3, size))
    x, y, z = 100 + lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], noise)
    return series(x, y=y, z=z)


def watch(recent=True, **settings):
    return one_watch(None, fields=FIELDS, method="ensemble", params={"recent": recent}, **settings)


def test_independent_events_are_judged_alone_even_after_an_attack():
    events = metrics(8000, persistence=0)
    events["x"][2000:4000] += 30
    np.testing.assert_array_equal(replay(watch(), events).score, replay(watch(False), events).score)


def test_a_jump_that_ends_at_a_usual_value_raises_the_score_and_is_named():
    events = metrics(20_000, 0.999)
    events["y"] -= 2 * events["y"][:19_000].std() * np.sign(events["y"][19_000] - 100) * (np.arange(20_000) >= 19_000)
    detector = catalogue.build("ensemble", Layout(3), {})
    scores = Scorer(detector).score(Observations.of(np.column_stack([events[name] for name in FIELDS])))
    assert scores.score[19_000] > 2 * scores.score[18_990:19_000].max()
    assert scores.explain(19_000).weight.argmax() == 1
    assert scores.explain(19_000).remark == "after a sudden change"


def test_a_mild_departure_scores_higher_for_lasting():
    once, lasting = metrics(10_000, 0.95), metrics(10_000, 0.95)
    once["x"][-1] += 4
    lasting["x"][-30:] += 4
    assert replay(watch(), lasting).score[-1] > 1.2 * replay(watch(), once).score[-1]
    assert replay(watch(False), lasting).score[-1] == replay(watch(False), once).score[-1]


def test_an_attack_ends_with_its_last_event_and_a_spike_has_no_echo():
    events = metrics(20_000, 0.95)
    events["x"][[*range(15_000, 15_500), 18_000, 18_002]] += 40
    anomalous = replay(watch(), events).anomalous
    assert (14_990 + anomalous[14_990:15_520].nonzero()[0]).tolist() == list(range(15_000, 15_500))
    assert anomalous[18_000:18_005].tolist() == [True, False, True, False, False]


@pytest.mark.parametrize("by", [[], ["host"]])
def test_batching_and_restarts_change_nothing(by):
    events, random = metrics(6000), np.random.default_rng(1)
    events["host"] = np.arange(6000) // 50 % 7
    events["x"][[40, 3000, 4000]] = 1e99, 150, 60
    events["y"][random.random(6000) < 0.03] = np.nan
    whole = replay(watch(by=by, max_entities=6), events)
    assert not np.allclose(whole.score, replay(watch(False, by=by, max_entities=6), events).score, equal_nan=True)
    assert_same(whole, replay(watch(by=by, max_entities=6), events, [*range(1, 6000, 431), 5998, 5999], restart=True))


def test_a_long_clean_stream_stays_within_the_budget():
    assert len(replay(watch(), metrics(300_000)).incidents) <= 1.3 * 30


def test_each_entity_may_have_an_ensemble_of_its_own():
    events = metrics(3000) | {"host": np.arange(3000) // 500 % 3}
    events["x"][-1] += 50
    config = one_watch(None, fields=FIELDS, by=["host"], method="ensemble", params={"per_entity": True})
    assert replay(config, events).anomalous[-1]
